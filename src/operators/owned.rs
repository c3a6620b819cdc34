//! A plan's part in a custom resource's workloads.

use std::sync::{Arc, LazyLock};

use crate::{
    model::{Entry, OwnedWorkload, Pending, Policy, prelude::*},
    rollout::{Journal, foreign, permit::Permit},
};

#[derive(Clone, Default)]
pub struct Owned {
    pub pending: Option<Pending>,
    pub members: Vec<OwnedWorkload>,
    /// What must be written before the resource is.
    pub precautions: Vec<Task>,
    pub journals: Vec<Journal>,
    /// Why a migration cannot be made. It fails the revision, but keeps none of it from being applied.
    pub refusals: Vec<Finding>,
    /// That of the resource's change, until its operator has carried it out.
    pub permit: Option<Permit>,
    /// The same, while it keeps the resource from being written.
    pub hold: Option<Permit>,
    pub notes: Vec<Finding>,
}

impl Owned {
    /// Most objects have nothing here, and share one.
    pub fn stored(entry: Option<&Entry>) -> Arc<Self> {
        static EMPTY: LazyLock<Arc<Owned>> = LazyLock::new(Arc::default);
        match entry.filter(|entry| entry.pending.is_some() || !entry.members.is_empty()) {
            Some(entry) => Arc::new(Self {
                pending: entry.pending.as_deref().cloned(),
                members: entry.members.clone(),
                ..Self::default()
            }),
            None => EMPTY.clone(),
        }
    }

    /// Notes the sets that the journals replace, so that no operator is fought over one.
    pub(super) fn take_on(&mut self, journals: Vec<Journal>) {
        if let Some(pending) = &mut self.pending {
            let sets = journals
                .iter()
                .flat_map(Journal::swaps)
                .map(|swap| &swap.old);
            (pending.replaced)
                .extend(sets.map(|set| (set.name().to_owned(), set.uid().to_owned())));
        }
        self.journals = journals;
    }
}

/// The policy of one of a resource's workloads.
pub fn policy(
    seen: &Observed,
    settings: &Settings,
    set: &Object,
    resource: &Object,
) -> Reading<Policy> {
    foreign::policy(
        seen,
        set,
        Some(resource),
        settings.strategy,
        &settings.rules,
        &settings.profiles,
    )
}
