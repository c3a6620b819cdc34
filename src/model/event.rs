//! The one stream of events that feeds every report.

use std::{fmt, sync::Arc, time::Duration};

use serde::Serialize;

use super::{finding::Finding, manifest::Revision, next::Wait, object::ObjectId};

/// Where events go. It must not block.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Debug)]
pub enum Event {
    /// Work on a revision begins.
    Started(Revision),
    /// A revision passed validation, and is from now on the one that is enforced.
    Accepted {
        revision: Revision,
        overtaken: Option<Revision>,
    },
    /// An object of the revision was written.
    Changed(ObjectId, Change),
    /// A step of a migration or a repair was taken, as these words describe.
    Acted(ObjectId, String),
    Waiting(Vec<Wait>),
    /// The timeout has passed in steps that cannot be left.
    Overdue(Finding),
    /// A revision has for a while been waiting for nothing but a person.
    AwaitsPerson(Revision, Finding),
    /// Something that does not decide the outcome, but should be known at once.
    Warning(Finding),
    /// A party that a sync depends on has failed, or with `None`, has answered.
    Reachability(Party, Option<Finding>),
    /// The verdict on a revision. A sync may later reach another.
    Concluded(Conclusion),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Party {
    Cluster,
    Remote,
    Forge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Change {
    Created,
    Configured,
    Replaced,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Created => "created",
            Self::Configured => "configured",
            Self::Replaced => "replaced",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conclusion {
    pub revision: Revision,
    pub outcome: Outcome,
    /// Everything that was ignored, left, or could not be verified.
    pub notes: Vec<Finding>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// All of this many objects match the revision and are healthy.
    Healthy(usize),
    /// `partial` tells that some of the revision had been written by then.
    Failed {
        problems: Vec<Finding>,
        partial: bool,
    },
    TimedOut {
        after: Duration,
        waits: Vec<Finding>,
    },
    /// Nothing is wrong, but a person has to act.
    AwaitingPerson(Vec<Finding>),
}
