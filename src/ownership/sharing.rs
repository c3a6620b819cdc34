//! Two syncs that hold one object.
//!
//! They do not change at the same moment, and neither can know what the other is about to apply. So one of
//! them goes first. The other then no longer holds those fields, and cannot take them back: nobody fights.

use std::{cmp::Reverse, collections::BTreeSet};

use crate::model::{FieldSet, fields, prelude::*};

/// Refuses to change what another sync holds, unless this one goes first. The notes name those that must follow.
pub fn check(
    seen: &Observed,
    live: &Object,
    next: &Object,
    settings: &Settings,
) -> Reading<Vec<Finding>> {
    let manager = &settings.manager();
    let notes = all(fields::other_syncs(live, manager).into_iter().map(|sync| {
        let other = &format!("repot/{sync}");
        let lost = FieldSet::applied_by(live, other).minus(&FieldSet::applied_by(next, other));
        // An atomic list with defaults, as the claim templates are, changes hands at every apply.
        let lost = lost.differing(live, next);
        if lost.is_empty() {
            return Ok(None);
        }
        let names = list(lost.names());
        let refusal = Reason::SharedObject.finding(format!(
            "the sync {sync} holds it too, and differs in {names}"
        ));
        let remedy = "make the two manifests agree, or keep the object in one sync";
        if !lost.overlaps(&FieldSet::applied_by(live, manager)) {
            return Err(refusal.remedy(remedy).into());
        }
        if rank(live, manager) < rank(live, other) && !depends_on(seen, sync, &settings.id)? {
            let remedy =
                format!("if it has the same change, let {sync} apply it first; or {remedy}");
            return Err(refusal.remedy(remedy).into());
        }
        let cause =
            format!("the sync {sync} holds it too, and fails until it has the same {names}");
        Ok(Some(Reason::SharedObject.finding(cause).remedy(remedy)))
    }))?;
    Ok(notes.into_iter().flatten().collect())
}

/// The sync that has last changed the object is the highest. One that has only joined has no time.
fn rank<'a>(live: &'a Object, manager: &'a str) -> (Option<&'a str>, Reverse<&'a str>) {
    let time = fields::applied_entry(live, manager).and_then(|entry| entry["time"].as_str());
    (time, Reverse(manager))
}

/// Whether the other sync, as `NAMESPACE/NAME`, waits for this one, and so could never go first.
fn depends_on(seen: &Observed, other: &str, own: &SyncId) -> Reading<bool> {
    let Some(other) = other.strip_prefix(&format!("{}/", own.namespace)) else {
        return Ok(false);
    };
    let syncs = Halt::catch(seen.list(&Kind::GIT_SYNC, &own.namespace))?.unwrap_or_default();
    let (mut reached, mut open) = (BTreeSet::new(), vec![other]);
    while let Some(name) = open.pop() {
        let sync = syncs.iter().filter(|sync| sync.name() == name);
        let needs = sync.flat_map(|sync| sync["spec"]["dependsOn"].items());
        let is_near = |dependency: &&serde_json::Value| {
            (dependency["namespace"].as_str()).is_none_or(|namespace| namespace == own.namespace)
        };
        let names = needs
            .filter(is_near)
            .map(|dependency| dependency["name"].text());
        open.extend(names.filter(|name| reached.insert(*name)));
    }
    Ok(reached.contains(&*own.name))
}
