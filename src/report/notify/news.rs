//! Picks from a sync's events what is worth a message, once.

use serde::Serialize;

use crate::{
    model::{Outcome, Phase, prelude::*},
    report::{SyncStatus, printable},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Failure,
    Recovery,
    Gate,
    Migration,
}

impl Topic {
    pub fn words(self) -> &'static str {
        match self {
            Self::Failure => "has failed",
            Self::Recovery => "has recovered",
            Self::Gate => "is held",
            Self::Migration => "has finished a migration",
        }
    }
}

pub struct Item {
    pub topic: Topic,
    pub revision: Option<Revision>,
    pub reason: String,
    pub message: String,
}

#[derive(Default)]
pub struct Desk {
    status: SyncStatus,
    /// The revision and the reason of the failure that has been told, and still stands.
    failure: Option<(Option<String>, String)>,
    /// The gates of the newest revision that have been told.
    gates: Vec<(Revision, Reason, Option<ObjectId>)>,
}

impl Desk {
    /// One that takes this failure, of this revision and with this reason, as told.
    pub fn knowing(failure: Option<(Option<String>, String)>) -> Self {
        Self {
            failure,
            ..Self::default()
        }
    }

    /// A sync that starts afresh tells anew how it stands.
    pub fn begin_again(&mut self) {
        self.status = SyncStatus::default();
    }

    pub fn read(&mut self, event: &Event) -> Option<Item> {
        self.status.show(event);
        let item = match event {
            Event::Migrated(migration) => Some(Item {
                topic: Topic::Migration,
                revision: self.status.attempted.clone(),
                reason: "Migrated".to_owned(),
                message: migration.workloads.join(", "),
            }),
            Event::Gate(revision, Some(gate)) => self.gate(revision, gate),
            Event::Concluded(conclusion) | Event::AwaitsPerson(conclusion)
                if let Outcome::AwaitingPerson(waits) = &conclusion.outcome =>
            {
                self.gate(&conclusion.revision, waits.first()?)
            }
            _ => None,
        };
        item.or_else(|| self.change_of_health())
    }

    fn gate(&mut self, revision: &Revision, gate: &Finding) -> Option<Item> {
        let key = (
            revision.clone(),
            gate.reason,
            gate.object.as_deref().cloned(),
        );
        self.gates.retain(|(told, ..)| told == revision);
        (!self.gates.contains(&key)).then(|| {
            self.gates.push(key);
            Item {
                topic: Topic::Gate,
                revision: Some(revision.clone()),
                reason: format!("{:?}", gate.reason),
                message: printable(&gate.brief()),
            }
        })
    }

    fn change_of_health(&mut self) -> Option<Item> {
        let (health, revision) = (self.status.health()?, self.status.attempted.clone());
        let topic = match health.phase {
            Phase::Stalled => {
                let id = revision.as_ref().map(|revision| revision.id().to_owned());
                // After a start, a source that is down has given no revision yet.
                let id = id.or_else(|| self.failure.as_ref()?.0.clone());
                let standing = Some((id, health.reason.clone()));
                (std::mem::replace(&mut self.failure, standing.clone()) != standing)
                    .then_some(Topic::Failure)?
            }
            Phase::Ready => self.failure.take().map(|_| Topic::Recovery)?,
            Phase::Reconciling | Phase::Paused => return None,
        };
        Some(Item {
            topic,
            revision,
            reason: health.reason,
            message: health.message,
        })
    }
}
