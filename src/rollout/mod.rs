//! Replaces a workload under its running pods. Nothing here knows of Git.
//!
//! [`classify`] names what Kubernetes forbids, [`replacement`] builds the new object, and
//! [`preflight`] refuses what cannot end well. [`build`] records the intent in a [`Journal`],
//! [`sections`] lists its steps, and [`next_step`] finds in the cluster the one that is next.

/// Returns what a step asks for, unless that is `Done`.
macro_rules! finish {
    ($next:expr) => {
        match $next {
            Next::Done => {}
            open => return Ok(open),
        }
    };
}

pub mod amend;
mod build;
mod claims;
pub mod classify;
pub mod drive;
mod evictions;
pub mod forecast;
pub mod foreign;
mod gates;
mod intent;
pub mod journal;
mod leaders;
mod member;
mod mounts;
pub mod moves;
mod next_step;
pub mod orphans;
mod outlook;
pub mod pace;
pub mod permissions;
pub mod permit;
pub mod preflight;
mod quota;
pub mod replacement;
mod replica_sets;
pub mod restarts;
pub mod roll;
pub mod sample;
mod scratch;
mod sections;
mod snapshots;
mod steps;
pub mod storage;
mod swap;
pub mod terms;
#[cfg(test)]
mod tests;

pub use build::{Context, build};
pub use intent::Intent;
pub use journal::Journal;
pub use next_step::{Demand, NextStep, next_step};
pub use sections::steps;
pub use snapshots::Snapshots;
pub use steps::Step;
