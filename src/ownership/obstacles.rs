//! Clears the way for an apply that would be refused, or would keep a field that Git has dropped,
//! through no fault of the manifest.
//!
//! Where it can, it only takes a field over. The apply then removes it, together with the rest of
//! its change, so no pod restarts twice and a blocked revision has removed nothing.

use serde_json::Value;

use super::{
    managers::{self, Groundwork},
    strategy,
};
use crate::model::{Conflicts, FieldSet, Predictor, fields, json::at, prelude::*};

fn removing(base: &Object, removed: &FieldSet, manifest: &Object, manager: &str) -> Groundwork {
    Groundwork {
        prepared: managers::with_taken(base, removed, manifest, manager),
        words: format!(
            "take over {}, which is in the way of its manifest",
            list(removed.names())
        ),
    }
}

pub fn needed(
    seen: &Observed,
    manifest: &Object,
    conflicts: Conflicts,
    live: &Object,
    manager: &str,
) -> Reading<Option<Groundwork>> {
    let manifest = &manifest.opened();
    let mut groundwork = managers::groundwork(live, manifest, manager);
    let mut base = groundwork
        .as_ref()
        .map_or(live, |needed| &needed.prepared)
        .clone();
    // Whoever began to drive its roll, this sync now has to end it.
    if base.as_workload().is_driven()
        && let Some(taken) = strategy::groundwork(&base, manager)
    {
        base = taken.prepared.clone();
        groundwork = Some(taken);
    }
    if let Some(alias) = stale_alias(&base, manifest, manager) {
        let taken = removing(&base, &alias, manifest, manager);
        base = taken.prepared.clone();
        groundwork = Some(taken);
    }
    let predictor = Predictor {
        prepared: groundwork.as_ref().map(|_| &base),
        ..Predictor::new(live, manager)
    };
    let Err(refusal) = predictor.apply(seen, manifest)? else {
        return Ok(groundwork);
    };
    if refusal.is_forbidden_update() || !refusal.may_be_of_the_merge() {
        return Ok(groundwork);
    }
    if refusal.is_of_another_version() {
        return Ok(at_version(&base, manifest).or(groundwork));
    }
    Ok(match obstacles(seen, predictor, manifest)? {
        None => groundwork,
        Some(none) if none.is_empty() => emptied(&base, manifest, manager).or(groundwork),
        Some(obstacles) => {
            check_owners(&base, &obstacles, conflicts, manager)?;
            Some(removing(&base, &obstacles, manifest, manager))
        }
    })
}

/// The fewest fields without which the merged object is valid. `None` if the manifest is at fault:
/// it is refused with nothing left beside it.
fn obstacles(
    seen: &Observed,
    predictor: Predictor,
    manifest: &Object,
) -> Reading<Option<FieldSet>> {
    let (base, manager) = (predictor.base(), predictor.manager);
    let is_valid_without = |removed: &FieldSet| {
        let prepared = managers::with_taken(base, removed, manifest, manager);
        let predictor = Predictor {
            prepared: Some(&prepared),
            ..predictor
        };
        let refusal = predictor.apply(seen, manifest)?.err();
        Reading::Ok(refusal.is_none_or(Refusal::is_forbidden_update))
    };
    let mut removed = FieldSet::beyond(base, manifest);
    if !is_valid_without(&removed)? {
        return Ok(None);
    }
    for field in removed.clone().each() {
        let rest = removed.minus(&field);
        if is_valid_without(&rest)? {
            removed = rest;
        }
    }
    Ok(Some(removed))
}

/// Only `conflicts: force` removes another manager's field. The server's defaults have no manager.
fn check_owners(
    base: &Object,
    obstacles: &FieldSet,
    conflicts: Conflicts,
    manager: &str,
) -> Result<(), Finding> {
    let held = |entry: &Value| FieldSet::of(entry).inside(obstacles);
    let mut others = fields::entries(base)
        .iter()
        .filter(|entry| entry["manager"] != manager && !held(entry).is_empty())
        .map(|entry| entry["manager"].text());
    let other = match conflicts {
        Conflicts::Force => others.find(|other| fields::sync_of(other).is_some()),
        Conflicts::Yield | Conflicts::Fail => others.next(),
    };
    let Some(other) = other else {
        return Ok(());
    };
    let cause = format!(
        "the manifest is valid, but not together with {}, which belongs to the field manager {other}",
        list(obstacles.names())
    );
    Err(Reason::FieldConflict
        .finding(cause)
        .remedy(if conflicts == Conflicts::Force {
            "first drop that field from the other sync's manifest, or keep the object in one sync"
        } else {
            "remove that field, or set repot.dev/conflicts: force"
        }))
}

/// A pod's account has two names, and the server copies whichever is set to the other. So the one
/// that Git never wrote would bring back the account that Git has dropped.
fn stale_alias(base: &Object, manifest: &Object, manager: &str) -> Option<FieldSet> {
    const NAMES: [&str; 2] = ["serviceAccountName", "serviceAccount"];
    let pod = match base.group_kind() {
        ("batch", "CronJob") => "spec.jobTemplate.spec.template.spec",
        _ if !base.kind().is_custom() && !base.is(&Kind::POD) => "spec.template.spec",
        _ => return None,
    };
    let path = |name| pod.split('.').chain([name]).collect::<Vec<_>>();
    let written = NAMES.map(|name| at(manifest, pod)[name].text());
    let account = at(base, pod)[NAMES[0]].text();
    if !written[0].is_empty() || account.is_empty() || written[1] == account {
        return None;
    }
    let owners = NAMES.map(|name| fields::owners(base, &path(name)));
    let is_ours = owners.concat().iter().all(|owner| *owner == manager) && owners != [[""; 0]; 2];
    let unowned = owners.iter().position(Vec::is_empty)?;
    is_ours.then(|| FieldSet::at(&path(NAMES[unowned])))
}

/// An apply converts the object to each version that its owners wrote, and fails on a field that
/// an older one lacks.
fn at_version(base: &Object, manifest: &Object) -> Option<Groundwork> {
    let mut entries = fields::entries(base).to_vec();
    for entry in &mut entries {
        entry["apiVersion"] = manifest["apiVersion"].clone();
    }
    (entries != fields::entries(base)).then(|| Groundwork {
        prepared: base.edit(|body| body["metadata"]["managedFields"] = entries.into()),
        words: format!(
            "record its field managers at {}",
            manifest["apiVersion"].text()
        ),
    })
}

/// An apply that removes the last entry of a map or a list leaves `null` in its place.
fn emptied(base: &Object, manifest: &Object, manager: &str) -> Option<Groundwork> {
    let dropped = FieldSet::dropped(base, manifest, manager).within(base);
    let without = |removed: &FieldSet| base.edit(|body| removed.remove_from(body));
    let last = dropped.clone().in_empty_parents(&without(&dropped));
    (!last.is_empty()).then(|| Groundwork {
        prepared: without(&last),
        words: format!("remove {}, which has left its manifest", list(last.names())),
    })
}
