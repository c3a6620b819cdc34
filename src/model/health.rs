//! How a sync stands, in the terms of kstatus, and how a Job did.

use super::{Finding, Reason};
use std::fmt;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Health {
    pub phase: Phase,
    /// One word in camel case, from a fixed set.
    pub reason: String,
    pub message: String,
    /// The reason of the finding that decides it.
    pub finding: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Ready,
    Reconciling,
    Stalled,
    Paused,
}

impl Phase {
    pub const ALL: [Self; 4] = [Self::Ready, Self::Reconciling, Self::Stalled, Self::Paused];
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Health {
    pub fn new(phase: Phase, reason: &str, message: impl Into<String>) -> Self {
        Self {
            phase,
            reason: reason.to_owned(),
            message: message.into(),
            finding: None,
        }
    }

    pub fn due_to(self, finding: Option<&Finding>) -> Self {
        let finding = finding.map(|finding| finding.reason);
        Self { finding, ..self }
    }
}

/// What is known of a Job's result.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobRun {
    Running,
    /// It was found gone, with no result, at this many milliseconds since 1970.
    Missed(i64),
    Succeeded,
    Failed(String),
}
