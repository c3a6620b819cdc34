//! What is noted and secured before a custom resource is changed.

use super::{
    edit,
    inference::Family,
    losses::{self, Losses},
    owned::{Owned, policy},
    patience, shelter,
    survey::{self, children},
};
use crate::{
    health::rollout::Rollout,
    model::{OwnedWorkload, Pending, SetBefore, Volumes, WORKLOADS, prelude::*},
};

pub struct Change<'a> {
    pub live: &'a Object,
    pub next: &'a Object,
    pub manifest: &'a Object,
    /// Whether it only undoes drift. A new manifest also accepts an outage that is over.
    pub is_repair: bool,
}

impl Change<'_> {
    pub fn prepare(&self, seen: &Observed, settings: &Settings, owned: Owned) -> Reading<Owned> {
        let workloads = children(seen, self.live, &WORKLOADS)?;
        let mut sets = shelter::sets(seen, self.live)?;
        let open = owned.pending.as_ref();
        let earlier = open.map_or(&[][..], |open| &open.expectations);
        let inferred = Family::read(seen, self.live)?.infer(self.next, earlier);
        let is_idle = workloads.is_empty() && sets.is_empty() && owned.members.is_empty();
        if is_idle && inferred.expectations.is_empty() {
            return Ok(owned);
        }
        let workloads = survey::workloads(seen, self.live, &inferred.expectations)?;
        let is_other = |set: &&Workload| sets.iter().all(|known| known.uid() != set.uid());
        let others = workloads
            .iter()
            .copied()
            .filter(|set| set.is_set() && !set.is_terminating());
        sets.extend(others.filter(is_other).collect::<Vec<_>>());
        let review = Losses::read(seen, settings, self.live, &owned.members, open)?;
        let members = self.members(seen, settings, &review, &sets)?;
        let (exposed, precautions) = shelter::prepare(seen, &sets)?;

        // The operator may still be answering an earlier change, so this one adds to it.
        let mut pending = review.pending.unwrap_or_default();
        pending.expectations = inferred.expectations;
        pending.is_foreseen = inferred.is_complete && open.is_none_or(|open| open.is_foreseen);
        // An operator has nothing to report of a new annotation.
        if open.is_none() || self.live["spec"] != self.next["spec"] {
            pending.reported = patience::reported(self.live);
        }
        pending
            .replaced
            .retain(|_, uid| sets.iter().any(|set| set.uid() == uid));
        pending.since = seen.now()?.as_millisecond();
        pending.workloads = workloads.iter().map(|child| generation(child)).collect();
        self.forget_answered(&sets, &mut pending);
        let immutable = edit::immutable(self.live, self.next, &sets);
        self.note_sets(seen, &sets, &mut pending, !immutable.is_empty())?;
        pending.sheltered.retain(|claim| !exposed.contains(claim));
        pending.sheltered.extend(exposed);
        let is_undone = |pointer: &str, old: &str| self.next.pointer(pointer) == Some(&old.into());
        (pending.immutable).retain(|pointer, old| !is_undone(pointer, old));
        pending.immutable.extend(immutable);
        (pending.dispensable).extend(edit::dispensable(self.live, self.next, &members));
        pending.lowers_count |= edit::lowers_count(self.live, self.manifest, &sets);
        Ok(Owned {
            pending: Some(pending),
            members,
            precautions,
            ..owned
        })
    }

    /// A new manifest accepts that a workload is gone: one with claims, only under `volumes: detach`.
    fn members(
        &self,
        seen: &Observed,
        settings: &Settings,
        review: &Losses,
        sets: &[&Workload],
    ) -> Reading<Vec<OwnedWorkload>> {
        let detaches = policy(seen, settings, self.next, self.next)?.volumes == Volumes::Detach;
        let may_go =
            |member: &OwnedWorkload| !self.is_repair && (detaches || member.volumes.is_empty());
        let mut members = review.members.clone();
        members.retain(|member| !(may_go(member) && review.has_vanished(member)));
        for set in sets {
            if members.iter().all(|member| member.target != set.target()) {
                members.push(losses::member(seen, self.live, set)?);
            }
        }
        Ok(members)
    }

    /// The new snapshots will not show how the operator has answered the earlier change: by a write
    /// to a set, or by removing one together with its fields. So that answer is awaited no longer.
    fn forget_answered(&self, sets: &[&Workload], pending: &mut Pending) {
        let is_changed = |set: &&Workload| {
            let before = pending.sets.get(set.name());
            before.is_some_and(|before| (before.uid.clone(), before.generation) != generation(set))
        };
        if sets.iter().any(is_changed) {
            pending.immutable.clear();
        } else if !pending.retired.is_empty() {
            (pending.immutable).retain(|pointer, _| self.live.pointer(pointer).is_some());
        }
    }

    /// A set that an earlier change has removed stays known, so that it is no newcomer after a revert.
    /// Claims that have grown since an earlier change stay an answer, unless this one needs its own.
    fn note_sets(
        &self,
        seen: &Observed,
        sets: &[&Workload],
        pending: &mut Pending,
        needs_answer: bool,
    ) -> Reading<()> {
        if !self.is_repair {
            for former in pending.sets.values_mut() {
                former.pods.clear();
                former.has_lost_pods = false;
            }
        }
        let snapshots = all(sets.iter().map(|set| snapshot(seen, set)))?;
        for (set, mut snapshot) in sets.iter().zip(snapshots) {
            let former = pending.sets.get(set.name());
            snapshot.has_lost_pods = former.is_some_and(|former| former.has_lost_pods);
            if let Some(former) = former.filter(|_| !needs_answer) {
                snapshot.sizes.clone_from(&former.sizes);
            }
            pending.sets.insert(set.name().to_owned(), snapshot);
        }
        Ok(())
    }
}

fn generation(workload: &Workload) -> (String, i64) {
    let generation = workload.generation();
    (workload.uid().to_owned(), generation)
}

fn snapshot(seen: &Observed, set: &Workload) -> Reading<SetBefore> {
    let rollout = Rollout::read(seen, set)?;
    let size = |claim: &Claim| (claim.name().to_owned(), claim.requested().to_string());
    let sizes = rollout.claims.iter().map(|used| size(used.claim)).collect();
    let pods = rollout.pods.into_values();
    let revision = match set.update_revision().unwrap_or_default() {
        name if name.is_empty() || set["spec"]["revisionHistoryLimit"] == 0 => None,
        name => Halt::catch(seen.metadata(&Kind::REVISION.at(set.namespace(), name)))?
            .unwrap_or_default(),
    };
    Ok(SetBefore {
        uid: set.uid().to_owned(),
        generation: set.generation(),
        ordinals: set.ordinals(),
        pods: pods
            .filter(|pod| pod.is_ready())
            .map(|pod| pod.uid().to_owned())
            .collect(),
        revision: revision.map(|revision| (revision.name().to_owned(), revision.uid().to_owned())),
        has_lost_pods: false,
        sizes,
    })
}
