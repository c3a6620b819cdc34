//! A write of a plan, and what it means to the sync.

use super::{Change, Digest, Finding, Write};

#[derive(Clone)]
pub struct Task {
    pub write: Write,
    pub effect: Effect,
}

#[derive(Clone)]
pub enum Effect {
    /// Clears the way for an apply, as these words describe.
    Groundwork(String),
    /// Applies a manifest, or with `is_whole` unset, part of it.
    Apply {
        change: Change,
        /// A digest of the manifest.
        desired: Digest,
        is_whole: bool,
        /// What someone else has done that makes this necessary.
        drift: Option<Box<Finding>>,
    },
    /// Starts the hook with this key.
    Hook(String),
    /// Ends the sync's part in an object.
    Removal(Change),
    /// Deletes an object. If it is gone at once, this task follows at once.
    Recreate(Box<Task>),
}

impl Task {
    pub fn groundwork(write: Write, words: &str) -> Self {
        Self {
            write,
            effect: Effect::Groundwork(words.to_owned()),
        }
    }
}
