//! A manifest, and what it would do to its object.

use std::{collections::BTreeMap, sync::Arc};

use super::spent::Spent;
use crate::{
    model::{
        Change, Conflicts, Digest, Effect, Policy, Resolved, Strategy, fields::changes_nothing,
        prelude::*,
    },
    operators::{Owned, Resource},
    ownership::drift,
    rollout::{Intent, journal::Swap, moves::Moves, pace},
    traffic::{self, selects_pods},
};

#[derive(Clone)]
#[expect(clippy::struct_excessive_bools, reason = "they are facts, not states")]
pub struct Assessed {
    pub id: Arc<ObjectId>,
    pub manifest: Arc<Manifest>,
    /// A digest of the manifest.
    pub digest: Digest,
    pub policy: Policy,
    /// Its look, where that shows it unchanged. The manifest then stands in for `live`.
    pub look: Option<SmolStr>,
    /// Whether the object has matched this very manifest before, so that any difference is drift.
    pub has_matched: bool,
    /// As `has_matched`, also while a journal has the object.
    pub was_matched_last: bool,
    /// What is applied: the manifest, less what is ignored or left to others.
    pub body: Object,
    /// Only its metadata, where a seal shows that it is unchanged.
    pub live: Option<Object>,
    /// What an absent workload was: the one whose data it takes over, or a Deployment as its orphans show it.
    pub former: Option<Object>,
    pub verdict: Verdict,
    /// A write that must come first. The verdict is then that of the apply which follows it.
    pub groundwork: Option<Box<Task>>,
    /// Whether the object is paused, being deleted or a resource without its permit, and so cannot be written yet.
    pub is_held: bool,
    /// Whether another tool's mark keeps the manifest from an object that exists.
    pub is_left_alone: bool,
    pub notes: Vec<Finding>,
    pub owned: Arc<Owned>,
    /// For a plain claim that a journal has to move, or to clear up after.
    pub moves: Option<Box<Moves>>,
    /// The Services that have to give up a node port before this one can have it.
    pub port_holders: Vec<ObjectId>,
}

#[derive(Clone)]
pub enum Verdict {
    Unchanged,
    /// A Job that has run, and that its time to live has removed.
    Spent(Spent),
    /// An apply would leave this. A new object is known only by its manifest.
    Apply(Object),
    Replace(Box<Swap>),
    /// It is created anew after this deletion.
    Recreate(Box<Write>),
    /// It can be validated only once this other object of the revision is ready.
    Deferred(Box<ObjectId>),
    /// These are problems, unless an earlier wave has yet to mend them.
    Doubtful(Vec<Finding>),
    /// `all_of` turns this into a deferral or a problem.
    Refused(Box<Refusal>),
}

impl Assessed {
    /// One of which nothing is known yet.
    pub fn new(resolved: &Resolved, policy: Policy) -> Self {
        Self {
            id: resolved.id.clone(),
            manifest: resolved.manifest.clone(),
            policy,
            has_matched: false,
            was_matched_last: false,
            digest: resolved.digest,
            look: None,
            body: resolved.manifest.object.clone(),
            live: None,
            former: None,
            verdict: Verdict::Unchanged,
            groundwork: None,
            is_held: false,
            is_left_alone: false,
            notes: Vec::new(),
            owned: Owned::stored(None),
            moves: None,
            port_holders: Vec::new(),
        }
    }

    /// One commit cannot both drop the approval of a live object and go unapproved.
    pub fn keep_approval_of(&mut self, live: &Object, settings: &Settings) {
        let procedure = std::mem::take(&mut self.policy.procedure);
        self.policy.procedure = procedure.keeping_approval(&settings.policy(live).procedure);
    }

    pub fn id(&self) -> ObjectId {
        ObjectId::clone(&self.id)
    }

    /// What the revision makes of the object, if it changes it.
    pub fn next(&self) -> Option<&Object> {
        match &self.verdict {
            Verdict::Apply(predicted) => Some(predicted),
            Verdict::Replace(swap) => Some(&swap.new),
            _ => None,
        }
    }

    /// Whether all of the manifest is applied. Only then can a seal stand for a dry run.
    pub fn is_whole(&self) -> bool {
        self.manifest.object == self.body && self.notes.is_empty()
    }

    pub fn task(&self, manager: &str) -> Option<Task> {
        let apply = |live: Option<&Object>, change: Change| Task {
            write: Write::apply(&self.body, live, manager)
                .forced(self.policy.conflicts == Conflicts::Force),
            effect: Effect::Apply {
                change,
                desired: self.digest,
                is_whole: self.is_whole(),
                drift: self.drift(manager).map(Box::new),
            },
        };
        match (&self.verdict, &self.live) {
            _ if self.is_held => None,
            (Verdict::Apply(_), None) => Some(apply(None, Change::Created)),
            (Verdict::Apply(_), Some(live)) => Some(apply(Some(live), Change::Configured)),
            (Verdict::Recreate(deletion), _) => Some(Task {
                write: Write::clone(deletion),
                effect: Effect::Recreate(Box::new(apply(None, Change::Replaced))),
            }),
            _ => None,
        }
    }

    /// What someone else has done to an object whose manifest has not changed.
    pub fn drift(&self, manager: &str) -> Option<Finding> {
        let drift = match (&self.live, &self.verdict) {
            _ if !self.has_matched => return None,
            (None, _) => Reason::Drift.finding("it was deleted"),
            (_, Verdict::Recreate(_)) => {
                Reason::Drift.finding("it was changed in a way that no update can undo")
            }
            (Some(live), _) => drift::found(live, self.next()?, manager)?,
        };
        Some(self.manifest.blame(drift))
    }

    /// For a workload, or a claim that moves.
    pub fn intent(&self) -> Intent<'_> {
        let (swap, predicted) = match &self.verdict {
            Verdict::Replace(swap) => (Some(&**swap), None),
            _ => (None, self.next().map(Object::as_workload)),
        };
        let is_plain = matches!(self.verdict, Verdict::Unchanged | Verdict::Apply(_));
        // Its journal waits out a pause, and keeps its approval and its snapshots.
        let is_kept = !self.policy.procedure.is_empty()
            && !self.live.as_ref().is_some_and(Object::is_terminating);
        Intent {
            workload: self.body.as_workload(),
            written: Some(&self.manifest),
            applies: !self.is_left_alone,
            swap,
            predicted,
            may_restart: is_plain && (is_kept || !self.is_held),
            restores: self.was_matched_last,
            owner_is_approved: false,
            lowered: &[],
            policy: &self.policy,
            moves: self.moves.as_deref(),
        }
    }

    /// For a custom resource.
    pub fn resource(&self) -> Option<Resource<'_>> {
        (self.body.kind().is_custom()).then(|| Resource {
            written: &self.manifest,
            body: &self.body,
            live: self.live.as_ref(),
            next: self.next(),
            is_repair: self.has_matched,
            wave: self.policy.wave,
        })
    }

    pub fn can_move_traffic(&self) -> bool {
        match (&self.live, self.next()) {
            (Some(live), Some(next)) if live.is_workload() => {
                traffic::changes_shape(live.as_workload(), next.as_workload())
                    || matches!(self.verdict, Verdict::Replace(_))
            }
            _ if self.moves.is_some() => false,
            (Some(live), Some(next)) => live["spec"] != next["spec"],
            _ if matches!(self.verdict, Verdict::Replace(_)) => true,
            _ => matches!(self.verdict, Verdict::Recreate(_)) && selects_pods(&self.body),
        }
    }

    /// Lowers a `maxUnavailable` that Git writes. The first plan after the migration gives it back.
    pub fn roll_singly(&mut self) {
        let Some(body) = pace::singly(self.body.as_workload()) else {
            return;
        };
        self.body = body.0;
        if let Verdict::Replace(swap) = &mut self.verdict
            && let Some(new) = pace::singly(&swap.new)
        {
            swap.new = new;
        }
        let cause = "its maxUnavailable is 1 for as long as it migrates, so that its pods restart one at a time";
        self.notes.push(Reason::Advice.finding(cause));
    }

    /// Whether `recreate` is about to delete the object, or may have. A repair that has not begun does
    /// not count: it may be put off, and must hold up nothing else.
    pub fn is_being_recreated(&self) -> bool {
        let asks_for_it = |policy: &Policy| policy.strategy() == Strategy::Recreate;
        match &self.live {
            Some(live) if live.is_terminating() => {
                asks_for_it(&Policy::of(live)) || asks_for_it(&self.policy)
            }
            _ => matches!(self.verdict, Verdict::Recreate(_)) && !self.is_held && !self.has_matched,
        }
    }
}

impl Verdict {
    pub fn of(live: &Object, predicted: &Object, manager: &str) -> Self {
        if changes_nothing(live, predicted, manager) {
            Self::Unchanged
        } else {
            Self::Apply(predicted.clone())
        }
    }
}

/// The workloads, the objects that select pods, and the claims that move.
pub fn by_namespace(assessed: &[Assessed]) -> BTreeMap<&str, Vec<&Assessed>> {
    let mut namespaces = BTreeMap::<_, Vec<_>>::new();
    for entry in assessed {
        if entry.body.is_workload() || selects_pods(&entry.body) || entry.moves.is_some() {
            let group = namespaces.entry(entry.body.namespace());
            group.or_default().push(entry);
        }
    }
    namespaces
}
