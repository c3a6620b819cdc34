//! The one stream of events that feeds every report.

use std::{fmt, sync::Arc, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Health, Resolution, prelude::*};

/// Where events go. It must not block.
pub type Sink = Arc<dyn Fn(Event) + Send + Sync>;

#[derive(Clone, Debug)]
pub enum Event {
    /// Work on a revision begins.
    Started(Revision),
    /// Work on a revision may not begin yet.
    Held(Revision, Health),
    /// A revision passed validation, and is from now on the one that is enforced.
    Accepted {
        revision: Revision,
        overtaken: Option<Revision>,
    },
    /// An object of the revision was written.
    Changed(ObjectId, Change),
    /// An object that had matched its manifest no longer did, and was restored.
    Drifted(Finding),
    /// The journals that are open now.
    Migrations(Vec<Migration>),
    /// A journal has been run to its end.
    Migrated(Migration),
    /// The versions that the ranges of the enforced revision have given.
    Charts(Vec<Resolution>),
    /// A step of a migration or a repair was taken, as these words describe.
    Acted(ObjectId, String),
    /// One of a journal's steps is done, in the words of its plan.
    Passed(ObjectId, String),
    Waiting(Vec<Wait>),
    /// A database has kept a gate closed for a while, or with `None`, no gate is closed any more.
    Gate(Revision, Option<Finding>),
    /// The timeout has passed in steps that cannot be left.
    Overdue(Finding),
    /// A revision has for a while been waiting for nothing but a person.
    AwaitsPerson(Conclusion),
    /// Something that does not decide the outcome, but should be known at once.
    Warning(Finding),
    /// A party that a sync depends on has failed, or with `None`, has answered.
    Reachability(Party, Option<Finding>),
    /// The verdict on a revision. A sync may later reach another.
    Concluded(Conclusion),
    /// The health of a revision that was green has changed. This holds until the next verdict on what is enforced.
    Relapsed(Relapse),
}

/// What is unhealthy in a revision that was green. It is empty after a recovery.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Relapse {
    pub objects: usize,
    pub findings: Vec<Finding>,
    /// Whether an object has failed, or has been unhealthy for the timeout.
    pub is_stalled: bool,
}

/// A rollout that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Migration {
    pub workloads: Vec<String>,
    /// The Services, budgets and network policies that take their final form when it ends.
    pub held: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Party {
    Cluster,
    Remote,
    Forge,
    Webhook,
    /// Of pull requests.
    Planner,
    /// Of notifications.
    Receiver,
}

impl fmt::Display for Party {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Change {
    Created,
    Configured,
    Replaced,
    Pruned,
    /// The sync has let go of it, and it stays.
    Released,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conclusion {
    pub revision: Revision,
    /// Whether it is the newest revision that passed, enforced for want of a better one.
    pub is_fallback: bool,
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
