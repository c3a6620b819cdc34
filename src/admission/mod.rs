//! The guard's decisions.

mod agenda;
mod holds;
mod notices;
pub mod review;

pub use agenda::{agenda, orders};
pub use holds::tidy;
pub use notices::notices;
