//! Empty values in a manifest that a controller fills in.

use super::managers;
use crate::model::{FieldSet, fields, prelude::*};

/// Leaves an empty value to the controller that has filled it in, unless it means something.
pub fn leave(manifest: &mut Object, live: &Object, manager: &str) -> Vec<Finding> {
    let mut notes = Vec::new();
    // There, empty means "nothing is allowed" or "everything is covered".
    if matches!(
        live.group_kind(),
        (
            "rbac.authorization.k8s.io" | "admissionregistration.k8s.io",
            _
        ) | (_, "NetworkPolicy" | "PodDisruptionBudget")
    ) {
        return notes;
    }
    let body = manifest.opened();
    let ours = FieldSet::applied_by(live, manager);
    for entry in fields::entries(live) {
        let writer = entry["manager"].text();
        let deploys = writer.starts_with("repot/") || managers::tool_of(writer).is_some();
        if deploys || writer.starts_with("kubectl") || entry["subresource"] == "status" {
            continue;
        }
        let filled = FieldSet::of(entry)
            .leaves()
            .minus(&ours)
            .without(&["spec", "storageClassName"])
            .without(&["spec", "selector"])
            .where_value(&body, fields::is_empty)
            .where_value(live, |value| !fields::is_empty(value));
        if !filled.is_empty() {
            *manifest = manifest.edit(|body| filled.remove_from(body));
            let cause = format!(
                "{} is empty in the manifest, and is left to the field manager {writer}, which has filled it in",
                list(filled.names())
            );
            notes.push(Reason::FieldLeft.finding(cause));
        }
    }
    notes
}
