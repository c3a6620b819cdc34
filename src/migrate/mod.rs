//! Replaces a workload under its running pods. Nothing here knows of Git.
//!
//! [`classify`] names what Kubernetes forbids, [`replacement`] builds the new object, and
//! [`preflight`] refuses what cannot end well. A [`Journal`] records the intent, and [`steps`]
//! derives from it and from the cluster what to do next.

pub mod amend;
mod claims;
pub mod classify;
mod evictions;
pub mod forecast;
mod gates;
pub mod journal;
mod mounts;
pub mod orphans;
pub mod pace;
pub mod permissions;
pub mod preflight;
mod quota;
pub mod replacement;
mod replica_sets;
pub mod restarts;
pub mod roll;
pub mod sample;
mod scratch;
pub mod steps;
pub mod storage;
mod swap;

pub use journal::Journal;
