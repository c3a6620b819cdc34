//! Where the fields of a custom resource go in the StatefulSets that its operator writes.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value, json};

use super::{
    FieldPath, Json, Object,
    json::{at, put},
    procedure::with_procedure,
    settings,
};

/// How long an operator may do nothing before it is taken to have finished.
pub const PATIENCE: Duration = Duration::from_secs(30);

with_procedure! {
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
        #[serde(default)]
        sets: Vec<String>,
        /// Without this key, they are inferred.
        fields: Option<Vec<Mapping>>,
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Mapping {
    from: String,
    /// Those of the profile's sets that it concerns, if not all.
    sets: Option<Vec<String>>,
    /// A field of the resource without which `from` counts as absent.
    when: Option<String>,
    /// Fields of the resource, each with a value at which the mapping says nothing.
    #[serde(default)]
    unless: Map<String, Value>,
    /// A path in the set.
    to: Option<String>,
    /// The name of a claim template, whose spec is meant. It may hold `{set}` too.
    claim: Option<String>,
    /// The keys of a map that the operator sets itself.
    #[serde(default)]
    own: Vec<String>,
    /// Whether a map has no other keys.
    #[serde(default)]
    exact: bool,
}

fn duration<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Duration>, D::Error> {
    settings::duration(&String::deserialize(source)?)
        .map(Some)
        .map_err(D::Error::custom)
}

const TEMPLATES: &str = "spec.volumeClaimTemplates";

/// Of two for a resource's kind, the later counts.
pub fn of<'a>(profiles: &'a [Profile], resource: &Object) -> Option<&'a Profile> {
    let fits = |profile: &&Profile| resource.group_kind() == (&profile.group, &profile.kind);
    profiles.iter().rfind(fits)
}

impl Profile {
    /// What is wrong with it, if anything is.
    pub fn fault(&self) -> Option<String> {
        let has_target = |mapping: &Mapping| match &mapping.to {
            Some(to) => to.starts_with("spec.") && mapping.claim.is_none(),
            None => mapping.claim.is_some(),
        };
        if !self.mappings().all(has_target) {
            return Some("give each field either claim, or a path under spec in to".to_owned());
        }
        if self.sets.is_empty() && self.mappings().next().is_some() {
            return Some("name in sets the StatefulSets that its fields go to".to_owned());
        }
        let mut concerned = self
            .mappings()
            .flat_map(|mapping| mapping.sets.iter().flatten());
        if let Some(stranger) = concerned.find(|set| !self.sets.contains(set)) {
            return Some(format!(
                "a field names {stranger}, which is not among its sets"
            ));
        }
        let claims = self
            .mappings()
            .flat_map(|mapping| mapping.claim.iter().chain(&mapping.to));
        let claims = claims.map(|claim| claim.replace("{set}", ""));
        let mut names = self.sets.iter().cloned().chain(claims);
        let unfilled = names.find(|name| fill(name, "", "").contains(['{', '}']))?;
        Some(format!(
            "{unfilled} has an unknown placeholder: use {{name}}, {{key}} or, in claim and to, {{set}}"
        ))
    }

    fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.fields.iter().flatten()
    }

    /// Whether it says where the resource's fields go, if only that none goes anywhere.
    pub fn maps_fields(&self) -> bool {
        self.fields.is_some()
    }

    /// The name of each workload that the resource asks for, and its `{key}`.
    pub fn workloads<'a>(&self, resource: &'a Object) -> Vec<(String, &'a str)> {
        let keys: Vec<_> = match &self.each {
            Some(path) => {
                let pools = at(resource, path).as_object().into_iter().flatten();
                pools.map(|(key, _)| key.as_str()).collect()
            }
            None => vec![""],
        };
        keys.into_iter()
            .flat_map(|key| {
                let names = self.sets.iter();
                names.map(move |name| (fill(name, resource.name(), key), key))
            })
            .collect()
    }

    /// A live set with the resource's values in the mapped fields.
    pub fn intended(&self, resource: &Object, set: &Object) -> Option<Object> {
        let workloads = self.workloads(resource);
        let (_, key) = workloads.into_iter().find(|(name, _)| name == set.name())?;
        let filled = |text: &str| fill(text, resource.name(), key).replace("{set}", set.name());
        let path = |text: &str| {
            let steps = FieldPath::parse(text).steps;
            let steps = steps.iter().map(|step| filled(step)).collect();
            FieldPath { steps }
        };
        let read = |text: &str| path(text).read(resource);
        let applies = |mapping: &&Mapping| {
            let is_this = |name: &String| filled(name) == set.name();
            let mut exceptions = mapping.unless.iter();
            (mapping.sets.as_ref()).is_none_or(|sets| sets.iter().any(is_this))
                && !exceptions.any(|(path, value)| read(path) == value)
        };
        Some(set.edit(|body| {
            for mapping in self.mappings().filter(applies) {
                let is_on = (mapping.when.as_deref()).is_none_or(|path| !is_blank(read(path)));
                let value = Some(read(&mapping.from)).filter(|value| is_on && !is_blank(value));
                match (&mapping.to, &mapping.claim) {
                    (Some(to), _) => mapping.apply(body, &path(to), value),
                    (_, claim) => {
                        set_claim(body, &filled(claim.as_deref().unwrap_or_default()), value);
                    }
                }
            }
        }))
    }
}

fn fill(pattern: &str, name: &str, key: &str) -> String {
    pattern.replace("{name}", name).replace("{key}", key)
}

impl Mapping {
    fn apply(&self, body: &mut Value, path: &FieldPath, value: Option<&Value>) {
        match value {
            Some(Value::Array(templates)) if path.to_string() == TEMPLATES => {
                for template in templates {
                    set_claim(
                        body,
                        template["metadata"]["name"].text(),
                        Some(&template["spec"]),
                    );
                }
            }
            _ if self.exact || value.is_some_and(Value::is_object) => {
                let mut merged = path.read(body).as_object().cloned().unwrap_or_default();
                merged.retain(|key, _| !self.exact || self.own.contains(key));
                merged.extend(
                    value
                        .and_then(Value::as_object)
                        .cloned()
                        .into_iter()
                        .flatten()
                        .filter(|(key, _)| !self.own.contains(key)),
                );
                path.write(body, &merged.into());
            }
            Some(value) => path.write(body, value),
            None => {}
        }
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
        .position(|template| template["metadata"]["name"] == name);
    match (spec.filter(|spec| spec.is_object()), position) {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn with_claim(claim: &str) -> Profile {
        let fields = json!([{"from": "spec.pools.{key}.disk", "claim": claim}]);
        let profile = json!({"group": "a", "kind": "B", "each": "spec.pools", "sets": ["{name}-{key}"], "fields": fields});
        serde_json::from_value(profile).unwrap()
    }

    #[test]
    fn a_claim_has_every_placeholder_filled_or_is_refused() {
        let pools = json!({"hot": {"disk": {"storageClassName": "fast"}}});
        let resource = Object::new(json!({"metadata": {"name": "db"}, "spec": {"pools": pools}}));
        let set = Object::new(json!({"metadata": {"name": "db-hot"}}));
        for (claim, name) in [
            ("{name}-data", "db-data"),
            ("{key}-data", "hot-data"),
            ("{set}-data", "db-hot-data"),
        ] {
            let profile = with_claim(claim);
            let intended = profile.intended(&resource, &set).unwrap();
            assert_eq!(at(&intended, TEMPLATES)[0]["metadata"]["name"], name);
            assert_eq!(profile.fault(), None);
        }
        let fault = with_claim("{pool}-data").fault().unwrap();
        assert!(fault.starts_with("{pool}-data has an unknown placeholder"));
    }
}
