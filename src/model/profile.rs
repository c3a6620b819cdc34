//! Where the fields of a custom resource go in the StatefulSets that its operator writes.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Value, json};

use super::{
    object::{Json, Object, at, put},
    settings,
};

/// How long an operator may do nothing before it is taken to have finished.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    group: String,
    kind: String,
    #[serde(default, deserialize_with = "duration")]
    pub patience: Option<Duration>,
    /// A map in the resource. Each of its keys gives `{key}` a value.
    each: Option<String>,
    /// The workloads' names. `{name}` is the resource's.
    sets: Vec<String>,
    fields: Vec<Mapping>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "WrittenMapping")]
struct Mapping {
    from: String,
    /// A field of the resource without which `from` counts as absent.
    when: Option<String>,
    goal: Goal,
}

#[derive(Clone, Debug)]
enum Goal {
    Field(String),
    /// The spec of the claim template of this name. `{set}` is the set's.
    Claim(String),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenMapping {
    from: String,
    when: Option<String>,
    to: Option<String>,
    claim: Option<String>,
}

impl TryFrom<WrittenMapping> for Mapping {
    type Error = &'static str;

    fn try_from(
        WrittenMapping {
            from,
            when,
            to,
            claim,
        }: WrittenMapping,
    ) -> Result<Self, Self::Error> {
        let goal = match (to, claim) {
            (Some(to), None) if to.starts_with("spec.") => Goal::Field(to),
            (None, Some(claim)) => Goal::Claim(claim),
            _ => return Err("give either claim, or a path under spec in to"),
        };
        Ok(Self { from, when, goal })
    }
}

fn duration<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Duration>, D::Error> {
    settings::duration(&String::deserialize(source)?)
        .map(Some)
        .map_err(D::Error::custom)
}

const TEMPLATES: &str = "spec.volumeClaimTemplates";

impl Profile {
    pub fn fits(&self, resource: &Object) -> bool {
        resource.group_kind() == (&self.group, &self.kind)
    }

    /// The name of each workload that the resource asks for, and its `{key}`.
    pub fn workloads<'a>(&self, resource: &'a Object) -> Vec<(String, &'a str)> {
        let keys: Vec<_> = match &self.each {
            Some(path) => at(resource, path)
                .as_object()
                .into_iter()
                .flatten()
                .map(|(key, _)| key.as_str())
                .collect(),
            None => vec![""],
        };
        keys.into_iter()
            .flat_map(|key| {
                self.sets.iter().map(move |it| {
                    (
                        it.replace("{name}", resource.name()).replace("{key}", key),
                        key,
                    )
                })
            })
            .collect()
    }

    /// A live set with the resource's values in the mapped fields.
    pub fn intended(&self, resource: &Object, set: &Object) -> Option<Object> {
        let (_, key) = self
            .workloads(resource)
            .into_iter()
            .find(|(name, _)| name == set.name())?;
        let read = |path: &str| {
            path.split('.').fold(&**resource, |value, it| {
                &value[if it == "{key}" { key } else { it }]
            })
        };
        Some(set.edit(|body| {
            for Mapping { from, when, goal } in &self.fields {
                let is_on = when.as_deref().is_none_or(|it| !is_blank(read(it)));
                let value = Some(read(from)).filter(|it| is_on && !is_blank(it));
                match (goal, value) {
                    (Goal::Claim(name), spec) => {
                        set_claim(body, &name.replace("{set}", set.name()), spec);
                    }
                    (Goal::Field(path), Some(Value::Array(templates))) if path == TEMPLATES => {
                        for it in templates {
                            set_claim(body, it["metadata"]["name"].text(), Some(&it["spec"]));
                        }
                    }
                    (Goal::Field(path), Some(Value::Object(entries))) => {
                        let mut merged = at(body, path).as_object().cloned().unwrap_or_default();
                        merged.extend(entries.clone());
                        put(body, path, &merged.into());
                    }
                    (Goal::Field(path), Some(value)) => put(body, path, value),
                    (Goal::Field(_), None) => {}
                }
            }
        }))
    }
}

/// An operator that writes its resource back leaves empty maps where nothing was.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Object(map) => map.values().all(is_blank),
        other => other.is_null() || other == false || other == "",
    }
}

fn set_claim(set: &mut Value, name: &str, spec: Option<&Value>) {
    let mut templates = at(set, TEMPLATES).items().to_vec();
    let position = templates
        .iter()
        .position(|it| it["metadata"]["name"] == name);
    match (spec.filter(|it| it.is_object()), position) {
        (None, None) => return,
        (None, Some(index)) => drop(templates.remove(index)),
        (Some(spec), _) => {
            let index = position.unwrap_or_else(|| {
                templates.push(
                    json!({"metadata": {"name": name}, "spec": {"accessModes": ["ReadWriteOnce"]}}),
                );
                templates.len() - 1
            });
            let old = std::mem::replace(&mut templates[index]["spec"], spec.clone());
            for key in ["accessModes", "volumeMode"]
                .into_iter()
                .filter(|key| spec[key].is_null() && !old[key].is_null())
            {
                templates[index]["spec"][key] = old[key].clone();
            }
        }
    }
    put(set, TEMPLATES, &templates.into());
}
