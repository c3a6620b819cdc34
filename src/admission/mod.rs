//! The guard's decisions.

mod agenda;
mod claims;
mod covers;
pub mod deletion;
mod held;
mod holds;
mod notices;
pub mod progress;
pub mod review;
pub mod rolls;
mod services;
mod targets;
mod tidy;

pub use agenda::{Agenda, Trust, agenda, orders};
pub use notices::notices;
pub use tidy::tidy;
