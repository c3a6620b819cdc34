//! Keeps one sync going: a source announces candidates, and a follower gives them to the engine.

mod candidate;
mod folder;
mod follower;
mod poll;
mod position;
mod repository;
mod slow_render;
mod wiring;

pub use candidate::{Candidate, Content, Home, Newest};
pub use follower::Follower;
pub use poll::{Location, Source};
pub use repository::Repository;
pub use wiring::Wiring;
