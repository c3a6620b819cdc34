//! Clears away the marks of a migration whose journal is lost, with the state that held it.
//!
//! A plan needs no journal to take the pods and Services on from where they stand, but it would not
//! look for the marks. The workload's Lease tells that there may be some, so it is the last to go.

use std::collections::BTreeSet;

use super::{
    assessed::{Assessed, by_namespace},
    hooks::HookWork,
    input::Input,
};
use crate::{
    model::prelude::*,
    rollout::{Journal, journal},
    traffic::{self, FORM, Remains},
};

/// A workload that this sync was migrating, and its Lease.
pub type Lost<'a> = (&'a Assessed, &'a Object);

/// The migrations in one namespace that no stored journal knows of. It asks nothing where
/// watches show that the workloads and Services are as an earlier plan of this process left them.
pub fn lost<'a>(
    seen: &'a Observed,
    input: Input,
    assessed: &[&'a Assessed],
) -> Reading<Vec<Lost<'a>>> {
    let (manager, has_marks) = (&input.settings.manager(), has_marks(assessed));
    let is_suspect = |entry: &&&Assessed| {
        entry.body.is_workload()
            && (has_marks || input.looks.is_empty() || !entry.has_matched || entry.next().is_some())
            && Journal::migrating(input.journals, &entry.id).is_none()
    };
    let leases = all(assessed.iter().filter(is_suspect).map(|entry| {
        let lease = seen.get_if_permitted(&journal::lease(&entry.body.target()))?;
        let own = lease.filter(|lease| lease["spec"]["holderIdentity"] == **manager);
        Ok(own.map(|lease| (*entry, lease)))
    }))?;
    Ok(leases.into_iter().flatten().collect())
}

/// The workloads of lost migrations.
pub fn suspects(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Target>> {
    let namespaces = by_namespace(assessed);
    let lost = all(namespaces
        .values()
        .map(|assessed| lost(seen, input, assessed)))?;
    let lost = lost.into_iter().flatten();
    Ok(lost.map(|(workload, _)| workload.body.target()).collect())
}

/// What is to be cleared away before the revision's `journals` begin, if anything is.
pub fn sweep(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    journals: &[Journal],
) -> Reading<Option<HookWork>> {
    let namespaces = by_namespace(assessed);
    let chores = namespaces
        .iter()
        .map(|(namespace, assessed)| chores(seen, input, namespace, assessed, journals));
    let (mut tasks, mut waits) = (Vec::new(), Vec::new());
    for remains in all(chores)? {
        let task = |write| Task::groundwork(write, "clear away a mark of a lost migration");
        tasks.extend(remains.writes.into_iter().map(task));
        waits.extend(remains.waits);
    }
    Ok((!tasks.is_empty() || !waits.is_empty()).then_some((tasks, waits)))
}

fn chores(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
    journals: &[Journal],
) -> Reading<Remains> {
    let (manager, lost) = (&input.settings.manager(), lost(seen, input, assessed)?);
    if lost.is_empty() && !has_marks(assessed) {
        return Ok(Remains::default());
    }
    let mut remains = traffic::remains(seen, namespace, manager)?;
    let mut known: BTreeSet<_> = Journal::ids(journals);
    known.extend(assessed.iter().map(|entry| entry.id()));
    let forgotten = seen.services(namespace)?.iter().filter(|service| {
        let id = service.id();
        traffic::is_held_by(service, manager)
            && !known.contains(&id)
            && input.inventory.get(&id).is_none()
    });
    remains.writes.extend(forgotten.filter_map(traffic::unmark));
    if remains.writes.is_empty() && remains.waits.is_empty() && !remains.is_needed {
        let idle = lost
            .iter()
            .filter(|(entry, _)| Journal::migrating(journals, &entry.id).is_none());
        remains.writes = idle.map(|(_, lease)| Write::delete(lease)).collect();
    }
    Ok(remains)
}

/// Names the pods and ReplicaSets that a lost migration has left beside a Deployment or a
/// DaemonSet. Those of a StatefulSet are known by their names, and taken in.
pub fn notes(seen: &Observed, input: Input, assessed: &[&Assessed]) -> Reading<Vec<Finding>> {
    let mut lost = lost(seen, input, assessed)?;
    lost.retain(|(entry, _)| entry.live.is_none() && !entry.body.is(&Kind::STATEFUL_SET));
    let notes = all(lost.iter().map(|(entry, _)| {
        let strays = strays(seen, &entry.body.opened())?;
        let note = Reason::StateLost
            .finding(format!(
                "the journal of its migration is lost, and it will not adopt {}",
                list(strays.iter().map(|stray| stray.id()))
            ))
            .remedy("delete them once its own pods are ready");
        Ok((!strays.is_empty()).then(|| entry.manifest.blame(note)))
    }))?;
    Ok(notes.into_iter().flatten().collect())
}

fn strays<'a>(seen: &'a Observed, owner: &Object) -> Reading<Vec<&'a Object>> {
    let is_deployment = owner.is(&Kind::DEPLOYMENT);
    let adopted_kind = if is_deployment {
        Kind::REPLICA_SET
    } else {
        Kind::POD
    };
    let lists =
        all([&Kind::POD, &Kind::REPLICA_SET].map(|kind| seen.list(kind, owner.namespace())))?;
    let is_stray = |object: &&Object| {
        let stem = match object["metadata"]["labels"]["pod-template-hash"].as_str() {
            Some(hash) if is_deployment => format!("{}-{hash}", owner.name()),
            _ => owner.name().to_owned(),
        };
        let generated_from = object["metadata"]["generateName"].text().strip_suffix('-');
        object.controller().is_none()
            && generated_from.unwrap_or(object.name()) == stem
            && !(object.is(&adopted_kind)
                && owner.as_workload().selector().matches(&object.labels()))
    };
    Ok(lists.into_iter().flatten().filter(is_stray).collect())
}

fn has_marks(assessed: &[&Assessed]) -> bool {
    let read = assessed.iter().filter(|entry| entry.look.is_none());
    read.filter_map(|entry| entry.live.as_ref())
        .any(|live| live.is(&Kind::SERVICE) && live.labels().contains_key(FORM))
}
