//! The record of an intent. It holds no progress: that is read from the cluster.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    moves::{self, Moves, renames},
    permit::Permit,
    snapshots::Snapshots,
};
use crate::{
    model::{LabelPatch, Migration, Procedure, Restart, SetClaim, prelude::*},
    traffic::{Cover, Move, Prerequisite},
};

/// A group of workloads that roll out together, and the Services that move with them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Journal {
    /// The field manager that wrote the journal, and the only one that may run it.
    pub manager: String,
    /// The highest wave of its workloads.
    pub wave: i32,
    pub members: Vec<Member>,
    pub services: Vec<Move>,
    /// The budgets and network policies that select the same pods.
    pub covers: Vec<Cover>,
    /// What other rollouts must have done before this one begins.
    pub prerequisites: Vec<Prerequisite>,
    /// Set where pods may have been relabelled although the old workloads stand.
    pub has_begun: bool,
    /// Set where the journal restores what a refused migration had changed: the refusal.
    pub undoing: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub target: Target,
    /// What is applied once the workload can take it. An undoing has none, nor has someone else's workload.
    pub manifest: Option<Workload>,
    /// Whether that takes the fields of other managers.
    pub forces: bool,
    pub swap: Option<Swap>,
    /// Whether an earlier journal replaced the workload, and its pods have yet to follow.
    pub inherits: bool,
    pub restart: Restart,
    /// The UIDs of pods that are to be replaced although nothing in them shows it.
    pub stale_pods: Vec<String>,
    /// Whether the existing claims follow their templates.
    pub updates_claims: bool,
    pub pod_work: Option<PodWork>,
    pub terms: Terms,
    pub moves: Option<Moves>,
}

/// What a workload's procedure makes of its change. Without settings they are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms {
    pub procedure: Procedure,
    /// A digest of what is wanted. A later journal with the same keeps the approval and the snapshots.
    pub change: String,
    /// The update strategy to give back, if repot drives the roll under `OnDelete`.
    pub drives: Option<Value>,
    pub permit: Option<Permit>,
    /// Whether the permit holds the first write, and not only each eviction.
    pub holds_write: bool,
    pub snapshots: Option<Snapshots>,
}

impl Terms {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// What is to be done to the pods of a set that repot has not replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodWork {
    /// Delete those that are outdated and failing.
    Mend,
    /// Evict those that a change cannot otherwise reach.
    Restart,
}

/// The replacement of one object by another, which has its name unless that is what changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Swap {
    pub old: Workload,
    /// The finished replacement, with the `managedFields` that it is to have.
    pub new: Workload,
    /// The immutable fields in which the two differ.
    pub fields: Vec<String>,
    /// What the pods need to satisfy the new selector.
    pub relabel: LabelPatch,
    pub relabels_revisions: bool,
    /// False under `recreate`.
    pub keeps_pods: bool,
    /// The swaps of a Deployment's ReplicaSets.
    pub replica_sets: Vec<Swap>,
    /// The UIDs of the pods that `restart: all` replaces once the swap is made.
    pub stale_pods: Vec<String>,
}

impl Swap {
    pub fn is_rename(&self) -> bool {
        self.old.target() != self.new.target()
    }
}

/// The Lease that a sync holds while it migrates a workload.
pub fn lease(workload: &Target) -> Target {
    let name = format!(
        "repot.{}.{}",
        workload.kind.name.to_lowercase(),
        workload.name
    );
    Kind::LEASE.at(&workload.namespace, &name)
}

impl Member {
    pub fn migrates(&self) -> bool {
        self.inherits || self.swap.is_some()
    }

    /// Whether repot may take its ready pods down. Only one such journal runs at a time.
    pub fn evicts(&self) -> bool {
        self.migrates() || self.pod_work == Some(PodWork::Restart)
    }

    /// Whether one of its claims is to grow in place.
    pub fn grows(&self, used: &SetClaim) -> bool {
        self.updates_claims && used.can_grow() && !moves::is_misfit(*used, self.moves.as_ref())
    }

    /// The workload as it is now, which before a rename has another name.
    pub fn live<'a>(&self, seen: &'a Observed) -> Reading<Option<&'a Workload>> {
        match (seen.workload(&self.target)?, &self.swap) {
            (None, Some(swap)) => seen.workload(&swap.old.target()),
            (live, _) => Ok(live),
        }
    }

    /// Whether its procedure's commands may run.
    pub fn may_ask_pods(&self) -> bool {
        self.evicts() || self.terms.drives.is_some()
    }

    /// What is left to do once the swap is made.
    pub fn after_swap(&self) -> Self {
        let own = self.swap.iter().flat_map(|swap| &swap.stale_pods);
        let stale_pods = self.stale_pods.iter().chain(own).cloned().collect();
        Self {
            swap: None,
            inherits: self.migrates(),
            stale_pods,
            ..self.clone()
        }
    }
}

impl Journal {
    /// Every object that these journals hold.
    pub fn ids(journals: &[Self]) -> BTreeSet<ObjectId> {
        let objects = journals.iter().flat_map(Self::objects);
        let renamed = journals.iter().flat_map(Self::renamed);
        objects
            .map(|(target, _)| target.id())
            .chain(renamed)
            .collect()
    }

    /// The workloads that go with its renames, and the plain claims that go or come with them.
    pub fn renamed(&self) -> Vec<ObjectId> {
        let mut ids = Vec::new();
        for swap in self.swaps().filter(|swap| swap.is_rename()) {
            let (gone, come): (Vec<_>, Vec<_>) = renames::pairs(swap).into_iter().unzip();
            let claims = [(&swap.old, gone), (&swap.new, come)]
                .map(|(workload, volumes)| renames::plain_claims(workload, volumes.iter()));
            let claims = claims.concat().into_iter();
            ids.extend(claims.map(|name| Kind::CLAIM.at(swap.old.namespace(), name).id()));
            ids.push(swap.old.id());
        }
        ids
    }

    /// The workload's part in a migration among these journals.
    pub fn migrating<'a>(journals: &'a [Self], id: &ObjectId) -> Option<&'a Member> {
        let mut members = journals.iter().filter_map(|journal| journal.member(id));
        members.find(|member| member.migrates())
    }

    /// Names those that a run has left open, if there are any.
    pub fn still_open(journals: &[Self]) -> Option<Finding> {
        let open = list(Self::ids(journals));
        (!journals.is_empty())
            .then(|| Reason::MigrationOpen.finding(format!("a rollout is still open: {open}")))
    }

    /// Whether it only deletes failing pods. It then waits for no health, which may need a later hook.
    pub fn only_mends(&self) -> bool {
        let first = &self.members[0];
        self.objects().count() == 1
            && first.pod_work == Some(PodWork::Mend)
            && first.moves.is_none()
    }

    pub fn has_swaps(&self) -> bool {
        self.swaps().next().is_some()
    }

    /// Whether a run that has died may have left pods without their controller, or a replica held down.
    pub fn may_be_exposed(&self) -> bool {
        self.has_swaps() || self.members.iter().any(|member| member.moves.is_some())
    }

    pub fn swaps(&self) -> impl Iterator<Item = &Swap> {
        self.members
            .iter()
            .filter_map(|member| member.swap.as_ref())
    }

    /// Every object that the journal applies, with the manifest that it ends as.
    pub fn objects(&self) -> impl Iterator<Item = (Target, Option<&Object>)> {
        let members = self.members.iter();
        let workloads = members.map(|member| (member.target.clone(), member.manifest.as_deref()));
        let services = self.services.iter().map(|service| &service.last);
        let others = services.chain(self.covers.iter().map(|cover| &cover.last));
        workloads.chain(others.map(|object| (object.target(), Some(object))))
    }

    /// Whether it lets other journals take pods down meanwhile. It has none down, and may wait for days.
    pub fn stands_aside(&self, wait: &Wait) -> bool {
        let reason = wait.finding.reason;
        let has_terms = self.members.iter().any(|member| !member.terms.is_empty());
        reason.is_hold() || reason.is_of_the_database() || (has_terms && reason == Reason::Paused)
    }

    pub fn permits(&self) -> impl Iterator<Item = &Permit> {
        self.members
            .iter()
            .filter_map(|member| member.terms.permit.as_ref())
    }

    /// Names the snapshots of its members.
    pub fn notes(&self) -> impl Iterator<Item = Finding> {
        let members = self.members.iter();
        members.filter_map(|member| member.terms.snapshots.as_ref()?.note(&member.target))
    }

    pub fn summary(&self) -> Migration {
        let objects = self.objects();
        let mut workloads: Vec<_> = objects.map(|(target, _)| target.id().to_string()).collect();
        let held = workloads.split_off(self.members.len());
        Migration { workloads, held }
    }

    pub fn member(&self, id: &ObjectId) -> Option<&Member> {
        self.members.iter().find(|member| member.target.id() == *id)
    }
}
