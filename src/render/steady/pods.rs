//! Spares pods the restart that `.Release.IsUpgrade` alone would cause.

use serde_json::Value;

use super::by_id;
use crate::model::{
    Manifest,
    workload::{is_workload, template},
};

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
    for it in manifests.iter_mut().filter(|it| is_workload(&it.object)) {
        let [Some(as_install), Some(old)] = [&as_install, &before]
            .map(|all| all.get(&it.object.id()).map(|it| template(&it.object)))
        else {
            continue;
        };
        if template(&it.object) != old && is_by_mode(template(&it.object), as_install, old) {
            it.object = it
                .object
                .edit(|body| body["spec"]["template"] = old.clone());
            it.notes.push(
                "its pods keep the form of the first install until something else restarts them"
                    .to_owned(),
            );
        }
    }
}
