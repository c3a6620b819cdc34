//! Brings the inventory in line with a revision.

use std::collections::BTreeSet;

use super::{
    Input,
    assess::{Assessed, Verdict},
    group,
};
use crate::model::{
    digest, fields,
    finding::Finding,
    inventory::{Inventory, Seal},
    object::Object,
    observed::{Observed, Reading, all},
};

/// The metadata of the sync's objects that the revision no longer has, and that still exist.
pub fn left_behind(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Object>> {
    let present: BTreeSet<_> = assessed.iter().map(Assessed::id).collect();
    let absent = input
        .inventory
        .entries()
        .filter(|entry| !present.contains(&entry.target.id()));
    let live = all(absent.map(|entry| seen.metadata(&entry.target)))?;
    let manager = input.settings.manager();
    Ok(live
        .into_iter()
        .flatten()
        .filter(|it| fields::has_manager(it, &manager))
        .cloned()
        .collect())
}

pub fn note(left: &Object) -> Finding {
    Finding::new("no longer in the manifests, and left in the cluster")
        .on(left.id())
        .remedy("delete it when it is not needed")
}

pub fn next(input: Input, assessed: &[Assessed], left: &[Object]) -> Inventory {
    let kept: BTreeSet<_> = assessed
        .iter()
        .map(Assessed::id)
        .chain(left.iter().map(Object::id))
        .collect();
    let mut inventory = input.inventory.clone();
    inventory.retain(|id| kept.contains(id));
    for object in left {
        inventory.enter(&object.target()).manifest = None;
    }
    for it in assessed {
        let entry = inventory.enter(&it.body.target());
        let manifest = Some(digest(&it.manifest.object));
        let is_forbidden = matches!(it.verdict, Verdict::Replace(_) | Verdict::Recreate(_));
        // A revert stays one until it has landed, and attempts to mend an open migration before it
        // do not count.
        if entry.manifest != manifest && !(is_forbidden && entry.previous == manifest) {
            let replaced = std::mem::replace(&mut entry.manifest, manifest);
            if is_forbidden || group::predecessor(input, &it.id()).is_none() {
                entry.previous = replaced;
            }
        }
        // The seal is all that tells a Job which has run from one which has not.
        if matches!(it.verdict, Verdict::Spent)
            || it.live.as_ref().is_some_and(Object::is_terminating)
        {
            continue;
        }
        let matches =
            matches!(it.verdict, Verdict::Unchanged) && it.groundwork.is_none() && !it.is_held;
        let sealed = it.whole().zip(it.live.as_ref()).filter(|_| matches);
        entry.seal =
            sealed.map(|(manifest, live)| Seal::new(manifest, live, &input.settings.manager()));
    }
    inventory
}
