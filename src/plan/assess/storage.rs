//! Finds the earlier form of each workload, for the storage check.

use serde_json::json;

use crate::{
    model::{Volumes, prelude::*},
    plan::{
        assessed::{Assessed, Verdict},
        input::Input,
        resolve::last_manifest,
    },
    rollout::{
        Journal,
        moves::renames,
        orphans,
        storage::{self, Consent},
    },
};

/// Checks a workload against its own earlier form.
pub fn check(seen: &Observed, input: Input, assessed: &Assessed) -> Reading<Vec<Finding>> {
    let Some(new) = assessed.next().filter(|new| new.is_workload()) else {
        return Ok(Vec::new());
    };
    let mut new = match &assessed.verdict {
        Verdict::Replace(swap) => renames::as_before(swap, assessed.policy.volumes),
        _ => Workload(new.opened()),
    };
    let entry = input.inventory.get(&assessed.id);
    let writes_replicas = assessed.manifest.object.opened().has_replicas();
    let live = assessed.live.as_ref().filter(|live| !live.uid().is_empty());
    let existing = live.or(assessed.former.as_ref());
    let Some(old) = existing.map_or_else(
        || remains(seen, input, assessed, &new),
        |old| Ok(Some(Workload(old.clone()))),
    )?
    else {
        return Ok(Vec::new());
    };
    // A count that was raised to reach the old claims would hide that the ordinals have moved.
    if existing.is_none() && !writes_replicas && old.ordinals().start != new.ordinals().start {
        new = new.edit(|body| body["spec"]["replicas"] = old["spec"]["replicas"].clone());
    }
    let new = &new;
    let check = |volumes| {
        storage::check(
            seen,
            &old,
            new,
            Consent {
                volumes,
                writes_replicas,
            },
        )
    };
    let is_revert = entry.is_some_and(|entry| entry.previous.as_ref() == Some(&assessed.digest));
    match check(assessed.policy.volumes) {
        Err(Halt::Refuse(_)) if is_revert && may_go_back(seen, input, &old, new)? => {
            check(Volumes::Detach)
        }
        checked => checked,
    }
}

/// The earlier form of an absent workload: its last manifest, or what its pods or claims tell.
fn remains(
    seen: &Observed,
    input: Input,
    assessed: &Assessed,
    new: &Workload,
) -> Reading<Option<Workload>> {
    let entry = input.inventory.get(&assessed.id);
    let is_unchanged = entry.is_some_and(|entry| entry.manifest.as_ref() == Some(&assessed.digest));
    let last = match entry {
        Some(_) if !is_unchanged => last_manifest(seen, input, &assessed.id)?.map(Workload),
        _ => None,
    };
    if !new.is(&Kind::STATEFUL_SET) {
        return Ok(last);
    }
    let pods = Halt::catch(orphans::pods(seen, new))?.unwrap_or_default();
    let form = match (&last, pods.first()) {
        (Some(last), _) => last.clone(),
        (None, Some(pod)) => orphans::as_run_by(new, pod),
        (None, None) if is_unchanged => return Ok(None),
        (None, None) => new.clone(),
    };
    let claims = Halt::catch(form.claims(seen))?.unwrap_or_default();
    let running = pods.iter().filter_map(|pod| new.ordinal_of(pod));
    let claimed = claims.iter().map(|claim| claim.ordinal);
    let Some(span) = orphans::span(&running).or_else(|| orphans::span(&claimed)) else {
        return Ok(last);
    };
    // The lowest pod or claim may have been deleted, so a gap before them moves no ordinal that they keep.
    let start = match last {
        Some(last) => last.ordinals().start,
        None if new.ordinals().contains(&span.start) && new.ordinals().end >= span.end => {
            new.ordinals().start
        }
        None => span.start,
    };
    Ok(Some(form.edit(|body| {
        body["spec"]["ordinals"] = json!({"start": start});
        body["spec"]["replicas"] = (span.end - start).max(0).into();
    })))
}

/// A revert takes away the annotation that would allow it. It may drop what a migration that is
/// still open has added, or claims on which no pod is ready.
fn may_go_back(seen: &Observed, input: Input, old: &Workload, new: &Workload) -> Reading<bool> {
    if old.ordinals().start != new.ordinals().start {
        return Ok(false);
    }
    if Journal::migrating(input.journals, &old.id()).is_some() {
        return Ok(true);
    }
    let lost = storage::unseen(&storage::stored(seen, old.namespace())?, old, &[new]);
    let pods = old.selected(seen)?;
    let has_new_storage = |pod: &&Pod| {
        let form = old.edit(|body| body["spec"]["template"]["spec"] = pod["spec"].clone());
        !storage::unseen(&lost, &form, &[new]).is_empty()
    };
    let mut users = pods.iter().filter(has_new_storage);
    Ok(!pods.is_empty() && !users.any(Pod::is_ready))
}
