//! Takes a StatefulSet's roll out of Kubernetes' hands, and gives it back.
//!
//! A driven set has `OnDelete`, and its own strategy in an annotation. Both come and go in one
//! write, so the set alone always tells what it is owed, whatever has become of the journal.

use serde_json::{Value, json};

use super::restarts::{self, RestartRules};
use crate::{
    model::{
        FieldSet, OWN_STRATEGY, Policy,
        fields::{self, ROLL},
        guard,
        json::put,
        prelude::*,
    },
    ownership::strategy,
};

pub const GIVE_BACK: &str = "give its update strategy back";

/// The driven form of a set that `manager` is going to create with its `managedFields`.
pub fn replacement(set: &Workload, own: &Value, manager: &str, is_in_git: bool) -> Workload {
    let set = set.driven(own);
    match strategy::groundwork(&set, manager).filter(|_| is_in_git) {
        Some(groundwork) => Workload(groundwork.prepared),
        None if manager == guard::MANAGER => Workload(set.annotated(guard::ROLLING, Some(""))),
        None => set,
    }
}

/// The strategy that someone else means after their update. They may keep `OnDelete`, and drop the
/// annotation or patch in a partition.
pub fn own_after(old: &Workload, new: &Workload) -> Value {
    if !old.is_driven() || !new.is_on_delete() {
        return new.own_strategy();
    }
    let mut own = if new.is_driven() { new } else { old }.own_strategy();
    let limits = new["spec"]["updateStrategy"]["rollingUpdate"].as_object();
    for (key, value) in limits.into_iter().flatten() {
        put(&mut own, &format!("rollingUpdate.{key}"), value);
    }
    own
}

/// Whether a pod of `current` has another template than that of `next`.
pub fn is_owed(seen: &Observed, current: &Workload, next: &Workload) -> Reading<bool> {
    let policy = Policy::default();
    let due = restarts::due(seen, current, next, RestartRules::of(&policy))?;
    Ok(due.iter().any(|due| due.has_old_template))
}

/// Refuses to drive a set whose strategy has a value that an apply of its manifest would not bring back.
pub fn check(manifest: &Workload, own: &Value) -> Result<(), Finding> {
    let written = &manifest["spec"]["updateStrategy"]["rollingUpdate"];
    for (key, default) in [("partition", 0), ("maxUnavailable", 1)] {
        let value = &own["rollingUpdate"][key];
        if !value.is_null() && *value != default && written[key].is_null() {
            let cause = format!(
                "repot would drive its roll, and could not give back the {key} of {value} that someone else has set"
            );
            let remedy =
                "write it in the manifest's updateStrategy, or remove it from the live set";
            return Err(Reason::FieldConflict.finding(cause).remedy(remedy));
        }
    }
    Ok(())
}

/// For a set that someone else writes. Its writer may have put a strategy back already.
pub fn give_back(live: &Workload) -> Next {
    if !live.is_driven() {
        return Next::writes(
            return_fields(live),
            "return its update strategy to its writer",
        );
    }
    let patch = json!({
        "metadata": {
            "resourceVersion": live.resource_version(),
            "annotations": {OWN_STRATEGY: null, guard::ROLLING: null},
        },
        "spec": {"updateStrategy": live.own_strategy()},
    });
    Next::write(Write::patch(live, ROLL, patch), GIVE_BACK)
}

/// Whether `give_back` has a write left.
pub fn is_open(live: &Workload) -> bool {
    live.is_driven() || fields::has_manager(live, ROLL)
}

/// The server gives a field to whoever changes it. The set's writer is the owner of its selector.
fn return_fields(live: &Workload) -> Option<Write> {
    let entries = fields::entries(live).iter();
    let (ours, others): (Vec<_>, Vec<_>) = entries.partition(|entry| entry["manager"] == ROLL);
    let mut taken = Some(FieldSet::of(ours.first()?));
    let returned = others.into_iter().filter_map(|entry| {
        let own = FieldSet::of(entry);
        let more = taken.take_if(|_| own.holds(&["spec", "selector"]));
        fields::with_set(entry, &own.union(more.unwrap_or_default()))
    });
    let owners = fields::for_patch(&returned.collect::<Vec<_>>());
    let patch = json!({"metadata": {"managedFields": owners}});
    Some(Write::patch_unchanged(live, patch))
}
