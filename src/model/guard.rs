//! What the guard leaves in a workload's namespace, for itself, for syncs and for people.

use std::{collections::BTreeMap, fmt};

use serde::Serialize;

use super::{labels, prelude::*};

/// The label of a guarded namespace, with the value `enabled`.
pub const LABEL: &str = "repot.dev/guard";
pub const MANAGER: &str = "repot/guard";
/// On a StatefulSet, the digest of the update that is to replace it.
pub const CAPTURE: &str = "guard.repot.dev/capture";
/// On a StatefulSet whose roll the guard drives, the name of the voucher for its commands, if they need one.
pub const ROLLING: &str = "guard.repot.dev/roll";
/// On a Service, the selector that its writer asked for, as JSON.
pub const HELD: &str = "guard.repot.dev/held-selector";
/// The label of the ConfigMap that holds a namespace's notices.
pub const BOARD: &str = "guard.repot.dev/notices";

/// A forbidden update that was admitted without effect.
#[derive(Clone)]
pub struct Capture {
    /// The set as its writer would have left it, with its `managedFields`.
    pub set: Object,
    /// The live count at that time, by which a later change is known.
    pub replicas: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    /// A forbidden update was turned away.
    Refused,
    /// It was captured, and cannot go on.
    Blocked,
    Migrating,
    /// A Service has its old selector.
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
            object: object.target(),
            uid: object.uid().to_owned(),
        }
    }

    pub fn key(kind: NoticeKind, name: &str) -> String {
        format!("{kind}.{name}").to_lowercase()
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
