//! Finds the earlier form of each workload, for the storage check.

use serde_json::json;

use crate::{
    model::{
        Finding, Halt, Kind, Object, Observed, Reading, Volumes,
        workload::{self, is_workload, ordinals},
    },
    plan::{assessed::Assessed, input::Input, resolve::last_manifest},
    rollout::{
        Journal, orphans,
        storage::{self, Consent},
    },
};

/// Checks a workload against its own earlier form.
pub fn check(seen: &Observed, input: Input, assessed: &Assessed) -> Reading<Vec<Finding>> {
    let Some(new) = assessed.next().filter(|new| is_workload(new)) else {
        return Ok(Vec::new());
    };
    let (mut new, entry) = (new.opened(), input.inventory.get(&assessed.id));
    let writes_replicas = !assessed.manifest.object.opened()["spec"]["replicas"].is_null();
    let live = assessed.live.as_ref().filter(|live| !live.uid().is_empty());
    let standing = live.or(assessed.former.as_ref());
    let Some(old) = standing.map_or_else(
        || remains(seen, input, assessed, &new),
        |old| Ok(Some(old.clone())),
    )?
    else {
        return Ok(Vec::new());
    };
    // A count that was raised to reach the old claims would hide that the ordinals have moved.
    if standing.is_none() && !writes_replicas && ordinals(&old).start != ordinals(&new).start {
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
    new: &Object,
) -> Reading<Option<Object>> {
    let entry = input.inventory.get(&assessed.id);
    let is_unchanged = entry.is_some_and(|entry| entry.manifest.as_ref() == Some(&assessed.digest));
    let last = match entry {
        Some(_) if !is_unchanged => last_manifest(seen, input, &assessed.id)?,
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
    let claims = Halt::catch(workload::claims(seen, &form))?.unwrap_or_default();
    let running = pods
        .iter()
        .filter_map(|pod| workload::ordinal(new.name(), pod.name()));
    let claimed = claims.iter().map(|claim| claim.ordinal);
    let Some(span) = orphans::span(&running).or_else(|| orphans::span(&claimed)) else {
        return Ok(last);
    };
    // The lowest pod or claim may have been deleted, so a gap before them moves no ordinal that they keep.
    let start = match last {
        Some(last) => ordinals(&last).start,
        None if ordinals(new).contains(&span.start) && ordinals(new).end >= span.end => {
            ordinals(new).start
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
fn may_go_back(seen: &Observed, input: Input, old: &Object, new: &Object) -> Reading<bool> {
    if ordinals(old).start != ordinals(new).start {
        return Ok(false);
    }
    if Journal::migrating(input.journals, &old.id()).is_some() {
        return Ok(true);
    }
    let lost = storage::unseen(&storage::stored(seen, old.namespace())?, old, &[new]);
    let pods = seen.select(&Kind::POD, old.namespace(), workload::selector(old))?;
    let has_new_storage = |pod: &&Object| {
        let form = old.edit(|body| body["spec"]["template"]["spec"] = pod["spec"].clone());
        !storage::unseen(&lost, &form, &[new]).is_empty()
    };
    let mut users = pods.iter().filter(has_new_storage);
    Ok(!pods.is_empty() && !users.any(workload::is_ready))
}
