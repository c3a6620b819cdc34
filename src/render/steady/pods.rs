//! Spares pods the restart that `.Release.IsUpgrade` alone would cause.

use std::collections::HashMap;

use serde_json::Value;

use crate::model::{Manifest, ObjectId};

/// Keeps each pod template that differs from its last only because the chart now renders an upgrade.
pub fn spare_pods(manifests: &mut [Manifest], as_install: &[Manifest], before: &[Manifest]) {
    fn is_by_mode(new: &Value, as_install: &Value, old: &Value) -> bool {
        new == old
            || as_install == old
            || match (new, old) {
                (Value::Object(a), Value::Object(b)) => a
                    .keys()
                    .chain(b.keys())
                    .all(|key| is_by_mode(&new[key], &as_install[key], &old[key])),
                (Value::Array(a), Value::Array(b)) => {
                    a.len() == b.len()
                        && (0..a.len()).all(|at| is_by_mode(&new[at], &as_install[at], &old[at]))
                }
                _ => false,
            }
    }
    let (as_install, before) = (by_id(as_install), by_id(before));
    for manifest in manifests
        .iter_mut()
        .filter(|manifest| manifest.object.is_workload())
    {
        let [Some(as_install), Some(old)] = [&as_install, &before].map(|all| {
            all.get(&manifest.object.id())
                .map(|manifest| manifest.object.as_workload().template())
        }) else {
            continue;
        };
        if manifest.object.as_workload().template() != old
            && is_by_mode(manifest.object.as_workload().template(), as_install, old)
        {
            manifest.object = manifest
                .object
                .edit(|body| body["spec"]["template"] = old.clone());
            manifest.notes.push(
                "its pods keep the form of the first install until something else restarts them"
                    .to_owned(),
            );
        }
    }
}

pub fn by_id<'a>(
    manifests: impl IntoIterator<Item = &'a Manifest>,
) -> HashMap<ObjectId, &'a Manifest> {
    manifests
        .into_iter()
        .map(|manifest| (manifest.object.id(), manifest))
        .collect()
}
