//! Names what others have done to the sync's objects.

use super::managers;
use crate::model::{FieldSet, fields, prelude::*};

/// How `live` has come to differ from an unchanged manifest, whose apply would leave `next`.
pub fn found(live: &Object, next: &Object, manager: &str) -> Option<Finding> {
    let lost = FieldSet::applied_by(next, manager).minus(&FieldSet::applied_by(live, manager));
    let lost = lost.differing(live, next).leaves();
    let takers: Vec<_> = fields::entries(live)
        .iter()
        .filter(|entry| FieldSet::of(entry).overlaps(&lost))
        .map(|entry| entry["manager"].text())
        .collect();
    let names = list(lost.names());
    let cause = match takers[..] {
        _ if lost.is_empty() => return None,
        [] => format!("{names} was removed"),
        _ => format!("{names} was changed by the field manager {}", list(takers)),
    };
    Some(Reason::Drift.finding(cause))
}

/// The fields that a person has added, which no apply removes.
pub fn additions(
    manifest: &Object,
    live: Option<&Object>,
    next: Option<&Object>,
    manager: &str,
) -> Vec<Finding> {
    let added = next
        .or(live)
        .map(|object| fields::added_by_hand(object, manager));
    let note = |(by, set): (&str, FieldSet)| {
        // A field that the manifest has is in the hands of `repot.dev/conflicts`.
        let set = set.minus(&set.clone().within(manifest));
        (!set.is_empty()).then(|| {
            let cause = format!("{} was added by {by}, and is left", list(set.names()));
            let remedy = "add it to the manifest, or remove it with kubectl";
            Reason::FieldLeft.finding(cause).remedy(remedy)
        })
    };
    // What is taken over goes with the apply.
    let taken = live
        .map(|live| managers::taken_over(live, manager))
        .unwrap_or_default();
    let is_left = |(by, _): &(&str, FieldSet)| taken.iter().all(|entry| entry["manager"] != *by);
    let additions = added.into_iter().flatten();
    additions.filter(is_left).filter_map(note).collect()
}
