//! The guard's decisions.

mod agenda;
mod holds;
mod notices;
pub mod review;
mod services;

pub use agenda::{agenda, orders};
pub use holds::tidy;
pub use notices::notices;
