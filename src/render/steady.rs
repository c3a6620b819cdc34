//! Keeps a chart from changing what nobody has asked it to.

use std::collections::HashMap;

use serde_json::Value;

use super::Job;
use crate::{
    model::{
        finding::{Finding, list},
        manifest::Manifest,
        object::{Json, ObjectId},
        observed::all,
        workload::{is_workload, template},
    },
    observe::decide,
    plan,
};

impl Job<'_> {
    /// Gives each field that differs between two renders the value that it has, or else the one that it had.
    pub(super) fn steady(
        &self,
        first: &mut [Manifest],
        second: &[Manifest],
        earlier: &[&Manifest],
    ) -> Result<(), Finding> {
        let Some(cluster) = &self.renderer.cluster else {
            return Ok(());
        };
        let (second, earlier) = (by_id(second), by_id(earlier.iter().copied()));
        let twin = |it: &Manifest| {
            let twin = *second.get(&it.object.id())?;
            (twin.object != it.object).then_some(twin)
        };
        let restless: Vec<_> = first
            .iter_mut()
            .filter_map(|it| Some((twin(it)?, it)))
            .collect();
        let live = Self::wait(decide(cluster, |seen| {
            all(restless.iter().map(|(twin, _)| {
                Ok(seen
                    .get(&plan::placed(seen, &twin.object, &self.renderer.namespace)?.target())?
                    .cloned())
            }))
        }))?;
        let mut pairs: Vec<_> = restless.into_iter().zip(live).collect();
        pairs.sort_by_key(|((twin, _), _)| is_workload(&twin.object));
        let mut has_new_data = false;
        for ((twin, manifest), live) in pairs {
            let mut kept = live.or_else(|| {
                earlier
                    .get(&twin.object.id())
                    .map(|it| it.object.clone().folded())
            });
            // A checksum over random values differs at every render, and must still restart the pods for a real change.
            if let Some(metadata) = kept
                .as_mut()
                .filter(|_| has_new_data)
                .and_then(|it| it.body_mut().pointer_mut("/spec/template/metadata"))
            {
                metadata.forget("annotations");
            }
            let mut fields = Vec::new();
            manifest.object = manifest.object.clone().folded().edit(|body| {
                keep(
                    body,
                    &twin.object.clone().folded(),
                    kept.as_deref().unwrap_or(&Value::Null),
                    "",
                    &mut fields,
                );
            });
            has_new_data |= kept.is_some_and(|it| it["data"] != manifest.object["data"]);
            manifest.notes.push(format!("the chart gives another value at each render, so once it is set, Git does not change {}", list(fields)));
        }
        Ok(())
    }
}

fn by_id<'a>(manifests: impl IntoIterator<Item = &'a Manifest>) -> HashMap<ObjectId, &'a Manifest> {
    manifests
        .into_iter()
        .map(|it| (it.object.id(), it))
        .collect()
}

fn keep(value: &mut Value, twin: &Value, kept: &Value, path: &str, fields: &mut Vec<String>) {
    match value {
        _ if value == twin => {}
        Value::Object(map) => map.iter_mut().for_each(|(key, it)| {
            keep(it, &twin[key], &kept[key], &format!("{path}.{key}"), fields);
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let named = item.get("name").map(|name| {
                    kept.items()
                        .iter()
                        .find(|it| it["name"] == *name)
                        .unwrap_or(&Value::Null)
                });
                keep(
                    item,
                    &twin[index],
                    named.unwrap_or(&kept[index]),
                    &format!("{path}[{index}]"),
                    fields,
                );
            }
        }
        _ => {
            fields.push(path.trim_start_matches('.').to_owned());
            if !kept.is_null() {
                *value = kept.clone();
            }
        }
    }
}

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
