//! Holds a change until its window is open, or a person has approved it.
//!
//! An approval is a Lease that is named after the change, so a gate reads it like anything else.

use serde::Serialize;

use crate::model::{Procedure, Setting, digest, fields, prelude::*, window::Windows};

/// The label of every approval. Its value is the name that was given with it.
pub const LABEL: &str = "repot.dev/approval-for";
/// The command that each hold's remedy gives.
pub const APPROVE: &str = "repot approve";
const DIGEST_LENGTH: usize = 12;

/// What one change of one object waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit {
    pub object: ObjectId,
    pub window: Option<String>,
    pub needs_approval: bool,
    /// What an approval names. It covers where the change starts too, so no later change has it again.
    pub digest: String,
    /// The namespace and the name to give `repot approve`: those of the sync, or under the guard, of the set.
    pub namespace: String,
    pub name: String,
}

/// Reads a digest as a person has typed it.
pub fn digest_of(text: &str) -> Result<String, String> {
    let is_digest = text.len() == DIGEST_LENGTH && hex::decode(text).is_ok();
    let remedy = || format!("use the {DIGEST_LENGTH} characters that `repot plan` prints");
    is_digest.then(|| text.to_lowercase()).ok_or_else(remedy)
}

/// The Lease that approves a digest.
pub fn approval(namespace: &str, digest: &str) -> Target {
    Kind::LEASE.at(namespace, &format!("repot-approval.{digest}"))
}

impl Permit {
    /// `change` is all that tells this change of the object from another.
    pub fn new(
        live: &Object,
        procedure: &Procedure,
        change: &impl Serialize,
        manager: &str,
    ) -> Self {
        let sync = fields::sync_of(manager).and_then(|sync| sync.split_once('/'));
        let (namespace, name) = sync.unwrap_or((live.namespace(), live.name()));
        Self {
            object: live.id(),
            window: procedure.get(Setting::Window).map(str::to_owned),
            needs_approval: procedure.has(Setting::Approval),
            digest: digest(&(live.uid(), change))[..DIGEST_LENGTH].to_owned(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// For a custom resource that is going to be `next`, or is. It has the same digest before and
    /// after the write, so one approval covers what its operator then does to its sets.
    pub fn of_resource(live: &Object, next: &Object, procedure: &Procedure, manager: &str) -> Self {
        Self::new(
            live,
            procedure,
            &(next.generation(), &next["spec"]),
            manager,
        )
    }

    pub fn is_needed(&self) -> bool {
        self.needs_approval || self.window.is_some()
    }

    pub fn is_cause_of(&self, wait: &Finding) -> bool {
        wait.reason.is_hold() && wait.object.as_deref() == Some(&self.object)
    }

    pub fn approval(&self) -> Target {
        approval(&self.namespace, &self.digest)
    }

    pub fn is_approved(&self, seen: &Observed) -> Reading<bool> {
        Ok(seen.get(&self.approval())?.is_some())
    }

    /// The reason to wait, while there is one. An approval opens a closed window too.
    pub fn wait(&self, seen: &Observed) -> Reading<Option<Wait>> {
        let (reason, cause, verb) = if self.needs_approval {
            (
                Reason::ApprovalMissing,
                "it needs an approval".to_owned(),
                "run",
            )
        } else {
            let Some(window) = &self.window else {
                return Ok(None);
            };
            let windows: Windows = window.parse().map_err(|remedy: String| {
                let invalid = Reason::InvalidAnnotation.finding("its window is not valid");
                invalid.remedy(remedy).on(self.object.clone())
            })?;
            let Some(opening) = windows.closed_until(seen.now()?) else {
                return Ok(None);
            };
            let cause = format!("its window opens on {opening}");
            (Reason::WindowClosed, cause, "to go on now, run")
        };
        let Self {
            name,
            digest,
            namespace,
            ..
        } = self;
        let remedy = format!("{verb} `{APPROVE} {name} {digest} -n {namespace}`");
        let wait = Wait::new(self.object.clone(), cause).by_person(reason, remedy);
        Ok((!self.is_approved(seen)?).then_some(wait))
    }
}
