//! Gives back what the scratch manager borrowed: the ownership of fields, and a retention policy.

use serde_json::{Value, json};

use crate::model::{
    FieldSet, RETENTION,
    fields::{self, SCRATCH},
    prelude::*,
};

/// The write that ends the scratch manager's part in an object, if it has one. The server gives a
/// changed field to whoever changes it, so where the retention policy differs this takes two rounds.
pub fn put_back(live: &Object, model: &Object) -> Option<Write> {
    fields::has_manager(live, SCRATCH).then(|| {
        let restored = restored(live, model);
        let mut patch =
            json!({"metadata": {"managedFields": fields::for_patch(fields::entries(&restored))}});
        if restored["spec"] != live["spec"] {
            patch["spec"][RETENTION] = restored["spec"][RETENTION].clone();
        }
        Write::patch_unchanged(live, patch)
    })
}

/// `live` with the retention policy and the owners of `model`, and any owner that has come since.
pub fn restored(live: &Object, model: &Object) -> Object {
    let (scratch, mut entries): (Vec<Value>, Vec<Value>) = fields::entries(live)
        .iter()
        .cloned()
        .partition(|entry| entry["manager"] == SCRATCH);
    let borrowed = scratch.iter().fold(FieldSet::default(), |all, entry| {
        all.union(FieldSet::of(entry))
    });
    for original in fields::entries(model)
        .iter()
        .filter(|entry| entry["manager"] != SCRATCH && entry["subresource"] != "status")
    {
        let present = entries
            .iter()
            .position(|entry| fields::same_writer(entry, original))
            .map(|at| entries.remove(at));
        let others = entries.iter().filter(|entry| {
            !fields::entries(model)
                .iter()
                .any(|old| fields::same_writer(old, entry))
        });
        let taken = others.fold(FieldSet::default(), |all, entry| {
            all.union(FieldSet::of(entry))
        });
        let set = FieldSet::of(original)
            .minus(&taken)
            .union(present.as_ref().map(FieldSet::of).unwrap_or_default());
        entries.extend(fields::with_set(original, &set));
    }
    live.edit(|body| {
        body["metadata"]["managedFields"] = entries.into();
        let policy = &model["spec"][RETENTION]["whenDeleted"];
        if borrowed.holds(&["spec", RETENTION]) && !policy.text().is_empty() {
            body["spec"][RETENTION]["whenDeleted"] = policy.clone();
        }
    })
}
