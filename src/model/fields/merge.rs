//! What a server-side apply does with an object's fields, for when the server cannot be asked.
//!
//! The owners' field sets show which lists have keys and which values are replaced whole, so this
//! needs no schema.

use serde_json::{Map, Value, json};

use super::{entries, follow, segments, value_at};
use crate::model::{FieldSet, Json, Object};

impl FieldSet {
    pub fn of_all<'a>(entries: impl IntoIterator<Item = &'a Value>) -> Self {
        let sets = entries.into_iter().map(Self::of);
        sets.fold(Self::default(), Self::union)
    }

    /// The one field under these map keys.
    pub fn at(keys: &[&str]) -> Self {
        Self([segments(keys)].into())
    }

    /// Each field as a set of its own.
    pub fn each(&self) -> impl Iterator<Item = Self> {
        self.0.iter().map(|path| Self([path.clone()].into()))
    }

    /// Those of the fields that are one of `roots`, or inside one.
    pub fn inside(mut self, roots: &Self) -> Self {
        self.0
            .retain(|path| roots.0.iter().any(|root| path.starts_with(root)));
        self
    }

    /// Those of the fields that `body` has, with a value that passes the test.
    pub fn where_value(mut self, body: &Value, test: impl Fn(&Value) -> bool) -> Self {
        self.0
            .retain(|path| value_at(body, path).is_some_and(&test));
        self
    }

    /// Those of the fields whose map or list is empty in `body`.
    pub fn in_empty_parents(mut self, body: &Value) -> Self {
        self.0
            .retain(|path| value_at(body, &path[..path.len() - 1]).is_some_and(super::is_empty));
        self
    }

    pub fn remove_from(&self, body: &mut Value) {
        for path in &self.0 {
            remove(body, path);
        }
    }

    /// The outermost fields that an apply of `manifest` removes: those that the manager has applied,
    /// that the manifest lacks, and that nobody else holds.
    pub fn dropped(live: &Object, manifest: &Value, manager: &str) -> Self {
        let others = entries(live).iter();
        let others = Self::of_all(others.filter(|entry| entry["manager"] != manager));
        let is_held = |path: &[String]| {
            let is_item = path.last().is_some_and(|last| !last.starts_with("f:"));
            others.0.contains(path)
                || (!is_item && others.0.iter().any(|other| other.starts_with(path)))
        };
        let outermost = |path: &Vec<String>| {
            let prefixes = (1..=path.len()).map(|length| &path[..length]);
            let mut gone = prefixes.filter(|prefix| value_at(manifest, prefix).is_none());
            gone.find(|prefix| !is_held(prefix)).map(<[String]>::to_vec)
        };
        let ours = Self::applied_by(live, manager);
        Self(ours.0.iter().filter_map(outermost).collect())
    }

    /// The outermost fields of `live` that the manifest lacks, apart from its metadata and status.
    pub fn beyond(live: &Object, manifest: &Value) -> Self {
        let mut found = Self::default();
        let owned = Self::of_all(entries(live)).to_json();
        collect_beyond(live, manifest, &owned, &mut Vec::new(), &mut found);
        found.without(&["metadata"]).without(&["status"])
    }
}

fn collect_beyond(
    live: &Value,
    manifest: &Value,
    owned: &Value,
    path: &mut Vec<String>,
    found: &mut FieldSet,
) {
    let inner: Vec<_> = match live.as_object() {
        _ if *owned == json!({}) => return,
        Some(map) => map.keys().map(|key| format!("f:{key}")).collect(),
        None => item_segments(owned).cloned().collect(),
    };
    for segment in inner {
        let values = (follow(live, &segment), follow(manifest, &segment));
        let owned = &owned[&segment];
        path.push(segment);
        match values {
            (Some(live), Some(manifest)) => collect_beyond(live, manifest, owned, path, found),
            (Some(_), None) => drop(found.0.insert(path.clone())),
            (None, _) => {}
        }
        path.pop();
    }
}

fn item_segments(owned: &Value) -> impl Iterator<Item = &String> {
    let segments = owned.as_object().into_iter().flat_map(Map::keys);
    segments.filter(|segment| segment.starts_with("k:") || segment.starts_with("v:"))
}

fn remove(value: &mut Value, path: &[String]) {
    let Some((segment, rest)) = path.split_first() else {
        return;
    };
    let found = follow(value, segment).cloned();
    match (value, segment.strip_prefix("f:")) {
        (map, Some(key)) if rest.is_empty() => map.forget(key),
        (map, Some(key)) if found.is_some() => remove(&mut map[key], rest),
        (Value::Array(items), None) => {
            match items.iter().position(|item| Some(item) == found.as_ref()) {
                Some(index) if rest.is_empty() => drop(items.remove(index)),
                Some(index) => remove(&mut items[index], rest),
                None => {}
            }
        }
        _ => {}
    }
}

/// `live` with every value of the manifest. Nothing is removed.
pub fn merged(live: &Object, manifest: &Value) -> Object {
    let owned = FieldSet::of_all(entries(live)).to_json();
    Object::new(merge(live, manifest, &owned))
}

fn merge(live: &Value, manifest: &Value, owned: &Value) -> Value {
    match (live, manifest) {
        (Value::Object(kept), Value::Object(written)) if *owned != json!({}) => {
            let mut map = kept.clone();
            for (key, value) in written {
                let inner = merge(&live[key], value, &owned[format!("f:{key}")]);
                map.insert(key.clone(), inner);
            }
            map.into()
        }
        (Value::Array(kept), Value::Array(written)) if item_segments(owned).next().is_some() => {
            let (mut items, mut rest) = (written.clone(), kept.clone());
            for segment in item_segments(owned) {
                let (Some(old), Some(new)) = (follow(live, segment), follow(manifest, segment))
                else {
                    continue;
                };
                rest.retain(|item| item != old);
                if let Some(index) = written.iter().position(|item| item == new) {
                    items[index] = merge(old, new, &owned[segment]);
                }
            }
            items.into_iter().chain(rest).collect()
        }
        _ => manifest.clone(),
    }
}

/// The JSON merge patch that gives `live` the content and the owners of `wanted`.
pub fn patch_between(live: &Object, wanted: &Object) -> Value {
    fn difference(old: &Value, new: &Value) -> Value {
        let (Some(before), Some(after)) = (old.as_object(), new.as_object()) else {
            return new.clone();
        };
        let keys = before.keys().chain(after.keys());
        let changed = keys.filter(|key| old[key] != new[key]);
        Value::Object(
            changed
                .map(|key| (key.clone(), difference(&old[key], &new[key])))
                .collect(),
        )
    }
    let mut patch = difference(&live.portable(), &wanted.portable());
    patch["metadata"]["managedFields"] = super::for_patch(entries(wanted));
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    fn live() -> Object {
        let entry = |manager: &str, operation: &str, spec: Value| json!({"manager": manager, "operation": operation, "fieldsV1": {"f:spec": spec}});
        let item = json!({".": {}, "f:port": {}, "f:name": {}});
        let ours = json!({"f:selector": {}, "f:probe": {"f:path": {}}, "f:ports": {r#"k:{"port":80}"#: item}});
        let theirs = json!({"f:ports": {r#"k:{"port":81}"#: item}});
        Object::new(json!({
            "metadata": {"managedFields": [entry("us", "Apply", ours), entry("them", "Update", theirs)]},
            "spec": {
                "selector": {"a": "1", "b": "2"},
                "probe": {"path": "/", "period": 10},
                "ports": [{"port": 80, "name": "x", "protocol": "TCP"}, {"port": 81, "name": "y"}],
            },
        }))
    }

    #[test]
    fn a_merge_follows_the_keys_and_the_atoms_that_the_owners_show() {
        let manifest =
            json!({"spec": {"selector": {"a": "1"}, "ports": [{"port": 80, "name": "z"}]}});
        let outcome = merged(&live(), &manifest)
            .edit(|body| FieldSet::dropped(&live(), &manifest, "us").remove_from(body));
        let ports =
            json!([{"port": 80, "name": "z", "protocol": "TCP"}, {"port": 81, "name": "y"}]);
        assert_eq!(
            outcome["spec"],
            json!({"selector": {"a": "1"}, "ports": ports})
        );
        assert_eq!(
            FieldSet::beyond(&live(), &manifest)
                .names()
                .collect::<Vec<_>>(),
            [
                "spec.ports[port=80].protocol",
                "spec.ports[port=81]",
                "spec.probe"
            ]
        );
    }
}
