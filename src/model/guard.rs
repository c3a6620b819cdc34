//! What the guard leaves in a workload's namespace, for itself, for syncs and for people.

use std::{collections::BTreeMap, fmt};

use k8s_openapi::jiff::Timestamp;
use serde::Serialize;

use super::{History, labels, prelude::*};

/// The label of a guarded namespace, with the value `enabled`.
pub const LABEL: &str = "repot.dev/guard";
pub const MANAGER: &str = "repot/guard";
/// On a workload or a claim, the digest of the update that is to replace it.
pub const CAPTURE: &str = "guard.repot.dev/capture";
/// On a StatefulSet whose roll the guard drives, the name of the voucher for its commands, if they need one.
pub const ROLLING: &str = "guard.repot.dev/roll";
/// On a Service, the selector that its writer asked for, as JSON.
pub const HELD: &str = "guard.repot.dev/held-selector";
/// On a Service, a budget or a policy, the target ports or the coverage that its writer asked for, and since when.
pub const HELD_SPEC: &str = "guard.repot.dev/held-spec";
/// On a budget or a policy that the guard has changed, the field manager that gets those fields back.
pub const WRITER: &str = "guard.repot.dev/writer";
/// The label of a replacement, until its migration has ended.
pub const MIGRATING: &str = "guard.repot.dev/migrating";
/// On the Secret with a sync's state, its strategy and its rules, as in a `GitSync`.
pub const DEFAULTS: &str = "guard.repot.dev/defaults";
/// What the user name of every service account begins with.
pub const SERVICE_ACCOUNTS: &str = "system:serviceaccount:";
/// The label of the ConfigMap that holds a namespace's timelines, and their key, which names the format.
pub const TIMELINES: &str = "guard.repot.dev/timelines";
pub const HISTORY: &str = "history.v1";
/// The label of the ConfigMap that holds a namespace's notices.
pub const BOARD: &str = "guard.repot.dev/notices";

/// A forbidden update that was admitted without effect.
#[derive(Clone)]
pub struct Capture {
    /// The set as its writer would have left it, with its `managedFields`.
    pub set: Object,
    /// The live count at that time, by which a later change is known.
    pub replicas: i64,
    /// The user who sent it, if that is an operator.
    pub operator: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    /// A forbidden update was turned away.
    Refused,
    /// It was captured, and cannot go on.
    Blocked,
    Migrating,
    /// A Service, a budget or a policy has its old selector, or its old target ports.
    Held,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Notice {
    pub kind: NoticeKind,
    pub object: Target,
    pub uid: String,
    pub owner: Option<Owner>,
    /// One that a release stored may have none.
    pub reason: Option<Reason>,
    pub message: String,
    pub details: Vec<String>,
    pub remedy: Option<String>,
    /// Of a refusal of an operator's update.
    pub attempts: Option<Attempts>,
}

/// Who has sent a forbidden update, and when, in seconds since 1970.
#[derive(Clone, PartialEq, Eq)]
pub struct Attempts {
    pub user: String,
    pub first: i64,
    pub last: i64,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Owner {
    pub uid: String,
    /// A refusal says nothing of the owner's later specs.
    pub generation: i64,
}

impl fmt::Display for NoticeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Attempts {
    /// Whether the operator may still be acting on the answer, whatever its resource has become since.
    pub fn is_recent(&self, now: Timestamp) -> bool {
        now.as_second() - self.last < 10
    }
}

impl Owner {
    pub fn of(owner: &Object) -> Self {
        Self {
            uid: owner.uid().to_owned(),
            generation: owner.generation(),
        }
    }
}

impl Notice {
    pub fn new(
        kind: NoticeKind,
        object: &Object,
        owner: Option<&Object>,
        finding: Finding,
    ) -> Self {
        Self {
            kind,
            owner: owner.map(Owner::of),
            reason: Some(finding.reason),
            message: Finding {
                object: finding.object.clone().filter(|id| **id != object.id()),
                ..finding.clone()
            }
            .headline(),
            details: finding.details,
            remedy: finding.remedy,
            attempts: None,
            object: object.target(),
            uid: object.uid().to_owned(),
        }
    }

    /// Its key on the board, which tells apart the kinds that often share a name.
    pub fn key(kind: NoticeKind, object: &Target) -> String {
        let is_plain = [Kind::STATEFUL_SET, Kind::SERVICE, Kind::CLAIM].contains(&object.kind);
        let ending = if is_plain {
            String::new()
        } else {
            format!(".{}", object.kind.name)
        };
        format!("{kind}.{}{ending}", object.name).to_lowercase()
    }

    pub fn finding(&self) -> Finding {
        let reason = self.reason.unwrap_or(Reason::UpdateForbidden);
        Finding {
            remedy: self.remedy.clone(),
            ..reason
                .finding(&self.message)
                .on(self.object.id())
                .details(self.details.clone())
        }
    }
}

pub fn board(namespace: &str) -> Target {
    Kind::CONFIG_MAP.at(namespace, "repot-guard")
}

pub fn timelines(namespace: &str) -> Target {
    Kind::CONFIG_MAP.at(namespace, "repot-guard-timelines")
}

/// What that ConfigMap holds.
pub fn history(timelines: &Object) -> History {
    serde_json::from_str(timelines["data"][HISTORY].text()).unwrap_or_default()
}

/// The notices of a board, by their keys.
pub fn notices(board: Option<&Object>) -> BTreeMap<String, Notice> {
    let entries = board
        .into_iter()
        .flat_map(|board| labels::read(&board["data"]));
    entries
        .filter_map(|(key, text)| Some((key, serde_json::from_str(&text).ok()?)))
        .collect()
}

pub fn held_selector(service: &Object) -> Option<Labels> {
    serde_json::from_str(service.annotation(HELD)?)
        .ok()
        .filter(|selector: &Labels| !selector.is_empty())
}
