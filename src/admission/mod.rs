//! The guard's decisions.

mod agenda;
mod claims;
mod holds;
mod notices;
pub mod review;
pub mod rolls;
mod services;

pub use agenda::{Agenda, Trust, agenda, orders};
pub use holds::tidy;
pub use notices::notices;
