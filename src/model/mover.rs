//! What a move and its mover know of each other. The mover is `repot mover`, in a pod.

use serde::{Deserialize, Serialize};

/// The name of the one container of a mover's pod.
pub const CONTAINER: &str = "mover";

/// How a sync's movers run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mover {
    /// An image of repot. Nothing can be copied without one.
    pub image: Option<String>,
    /// The most bytes a second of a warm copy.
    pub bandwidth: Option<u64>,
}

/// A line of a mover's log. A later line differs from it only if the work has advanced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MoverProgress {
    pub activity: Activity,
    /// What this activity has got through.
    pub files: u64,
    pub bytes: u64,
    /// The bytes that it has to get through, once that is known.
    pub total: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Activity {
    Scanning,
    Copying,
    Verifying,
}

/// The failures that have an exit status of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MoverFailure {
    Full = 10,
    Unreadable = 11,
    Differs = 12,
    Overlaps = 13,
}
