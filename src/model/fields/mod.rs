//! Who owns which field of an object, as `metadata.managedFields` records it.

mod merge;

use std::{borrow::Cow, collections::BTreeSet};

use serde_json::{Map, Value, json};

use super::Digest;
use super::{Json, Object};

pub use merge::{merged, patch_between};

/// The manager of writes that are only a means to an end. Its entry marks unfinished work.
pub const SCRATCH: &str = "repot/scratch";
/// The managers of what a migration writes on claims and pods, which no manifest describes.
pub const CLAIMS: &str = "repot/claims";
pub const PODS: &str = "repot/pods";
/// The managers that make the claim of an old volume, and one with the size that someone else had given its forerunner.
pub const KEPT: &str = "repot/kept";
pub const GROWN: &str = "repot/grown";
/// The manager that gives someone else's set its update strategy back.
pub const ROLL: &str = "repot/roll";

/// Whether an entry of `managedFields` is a migration's.
pub fn is_migration(entry: &Value) -> bool {
    [SCRATCH, CLAIMS, GROWN, PODS, ROLL].contains(&entry["manager"].text())
}

/// A set of fields. Each is a path of `FieldsV1` segments, such as `f:spec` or `k:{"name":"a"}`.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct FieldSet(BTreeSet<Vec<String>>);

impl FieldSet {
    /// The fields of one entry of `managedFields`.
    pub fn of(entry: &Value) -> Self {
        fn walk(node: &Value, path: &mut Vec<String>, into: &mut BTreeSet<Vec<String>>) {
            for (segment, inner) in node.as_object().into_iter().flatten() {
                if segment == "." {
                    into.insert(path.clone());
                    continue;
                }
                path.push(segment.clone());
                if inner.as_object().is_some_and(Map::is_empty) {
                    into.insert(path.clone());
                }
                walk(inner, path, into);
                path.pop();
            }
        }
        let mut paths = BTreeSet::new();
        walk(&tree(entry), &mut Vec::new(), &mut paths);
        Self(paths)
    }

    /// A digest of the fields that a manager has applied. The server writes equal sets alike.
    pub fn digest(object: &Object, manager: &str) -> Digest {
        match applied_entry(object, manager).map(|entry| &entry["fieldsV1"]) {
            Some(Value::String(text)) => Digest::of(text),
            tree => Digest::of(&tree.map(Value::to_string)),
        }
    }

    /// The fields that a manager has applied.
    pub fn applied_by(object: &Object, manager: &str) -> Self {
        applied_entry(object, manager)
            .map(Self::of)
            .unwrap_or_default()
    }

    /// The set in `FieldsV1` form.
    pub fn to_json(&self) -> Value {
        let mut root = json!({});
        // In reverse order a field's members come before the field itself.
        for path in self.0.iter().rev() {
            match path
                .iter()
                .fold(&mut root, |node, segment| &mut node[segment])
            {
                leaf @ Value::Null => *leaf = json!({}),
                parent => parent["."] = json!({}),
            }
        }
        root
    }

    /// Whether the set holds the field under these map keys, or anything inside it.
    pub fn holds(&self, keys: &[&str]) -> bool {
        let prefix = segments(keys);
        self.0.iter().any(|path| path.starts_with(&prefix))
    }

    pub fn without(mut self, keys: &[&str]) -> Self {
        let prefix = segments(keys);
        self.0.retain(|path| !path.starts_with(&prefix));
        self
    }

    pub fn union(mut self, other: Self) -> Self {
        self.0.extend(other.0);
        self
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        !self.0.is_disjoint(&other.0)
    }

    /// Without the fields that only hold others of the set.
    pub fn leaves(&self) -> Self {
        let next = self.0.iter().skip(1).map(Some).chain([None]);
        let pairs = self.0.iter().zip(next);
        let leaves = pairs.filter(|(path, next)| !next.is_some_and(|next| next.starts_with(path)));
        Self(leaves.map(|(path, _)| path.clone()).collect())
    }

    pub fn minus(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    /// Those of the fields that `body` mentions.
    pub fn within(mut self, body: &Value) -> Self {
        self.0.retain(|path| value_at(body, path).is_some());
        self
    }

    /// Those of the fields whose values differ between two objects.
    pub fn differing(mut self, a: &Value, b: &Value) -> Self {
        self.0.retain(|path| value_at(a, path) != value_at(b, path));
        self
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Each field as a person would write it, such as `spec.containers[name=redis].image`.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|path| {
            let parts = path.iter().map(|segment| match segment.split_once(':') {
                Some(("f", key)) => format!(".{key}"),
                Some((_, item)) => {
                    format!("[{}]", item.replace(['{', '}', '"'], "").replace(':', "="))
                }
                None => segment.clone(),
            });
            parts.collect::<String>().trim_start_matches('.').to_owned()
        })
    }
}

/// In the items of a list, an entry's `fieldsV1` is kept as text, which takes far less memory.
fn tree(entry: &Value) -> Cow<'_, Value> {
    match &entry["fieldsV1"] {
        Value::String(text) => Cow::Owned(serde_json::from_str(text).unwrap_or_default()),
        tree => Cow::Borrowed(tree),
    }
}

pub fn compact(body: &mut Value) {
    let entries = body.pointer_mut("/metadata/managedFields");
    for entry in entries.and_then(Value::as_array_mut).into_iter().flatten() {
        entry["fieldsV1"] = entry["fieldsV1"].to_string().into();
    }
}

fn expanded(entry: &Value) -> Value {
    let mut expanded = entry.clone();
    expanded["fieldsV1"] = tree(entry).into_owned();
    expanded
}

/// Whether a value is an empty string, list or map.
pub fn is_empty(value: &Value) -> bool {
    *value == "" || *value == json!([]) || *value == json!({})
}

fn segments(keys: &[&str]) -> Vec<String> {
    keys.iter().map(|key| format!("f:{key}")).collect()
}

fn value_at<'a>(body: &'a Value, path: &[String]) -> Option<&'a Value> {
    path.iter()
        .try_fold(body, |value, segment| follow(value, segment))
}

fn follow<'a>(value: &'a Value, segment: &str) -> Option<&'a Value> {
    let (form, rest) = segment.split_once(':')?;
    if form == "f" {
        return value.get(rest);
    }
    let wanted: Value = serde_json::from_str(rest).ok()?;
    let mut items = value.items().iter();
    let Some(keys) = wanted.as_object().filter(|_| form == "k") else {
        return items.find(|item| **item == wanted);
    };
    let has_all = |item: &&Value| keys.iter().all(|(key, value)| item[key] == *value);
    // A manifest may leave a key to its default, as it does a port's protocol.
    let has_or_defaults = |item: &&Value| {
        keys.iter().all(|(key, value)| match item.get(key) {
            Some(written) => written == value,
            None => key != "protocol" || value == "TCP",
        })
    };
    let whole = items.clone().find(has_all);
    whole.or_else(|| items.find(has_or_defaults))
}

pub fn entries(object: &Object) -> &[Value] {
    object.server_set("managedFields").items()
}

/// When a manager of the `spec` or of the `status` last wrote.
pub fn last_write(object: &Object, part: &str) -> Option<k8s_openapi::jiff::Timestamp> {
    let writers = entries(object).iter();
    let of_part = writers.filter(|entry| FieldSet::of(entry).holds(&[part]));
    of_part.filter_map(|entry| entry["time"].time()).max()
}

pub fn applied_entry<'a>(object: &'a Object, manager: &str) -> Option<&'a Value> {
    entries(object)
        .iter()
        .find(|entry| entry["manager"] == manager && entry["operation"] == "Apply")
}

/// The `NAMESPACE/NAME` of the sync that a field manager is, if it is one.
pub fn sync_of(manager: &str) -> Option<&str> {
    manager
        .strip_prefix("repot/")
        .filter(|sync| sync.contains('/'))
}

/// The syncs that hold the object, apart from that of `manager`.
pub fn other_syncs<'a>(object: &'a Object, manager: &str) -> Vec<&'a str> {
    let managers = entries(object).iter().map(|entry| entry["manager"].text());
    let others = managers.filter(|other| *other != manager);
    others.filter_map(sync_of).collect()
}

/// The fields that a person has added with kubectl, by the manager of each command.
pub fn added_by_hand<'a>(object: &'a Object, manager: &str) -> Vec<(&'a str, FieldSet)> {
    // `kubectl create` owns the server's defaults too, and `rollout restart` means no change.
    const COMMANDS: [&str; 7] = [
        "annotate",
        "client-side-apply",
        "edit",
        "label",
        "patch",
        "replace",
        "set",
    ];
    let is_by_hand = |entry: &&Value| {
        let name = entry["manager"].text();
        entry["subresource"].is_null()
            && (name == "kubectl"
                || name
                    .strip_prefix("kubectl-")
                    .is_some_and(|verb| COMMANDS.contains(&verb)))
    };
    let added = entries(object).iter().filter(is_by_hand).map(|entry| {
        let mut set = FieldSet::of(entry)
            .leaves()
            .minus(&FieldSet::applied_by(object, manager));
        set.0.retain(|path| {
            !path.iter().any(|key| {
                key.starts_with("f:repot.dev/") || key.starts_with("f:kubectl.kubernetes.io/")
            })
        });
        // A map stays in the set when its last key has been taken or removed.
        set.0.retain(|path| {
            path.last()
                .is_none_or(|key| !["f:annotations", "f:labels", "f:data"].contains(&key.as_str()))
        });
        (entry["manager"].text(), set)
    });
    added.filter(|(_, set)| !set.is_empty()).collect()
}

/// The managers that own the field under these map keys.
pub fn owners<'a>(object: &'a Object, keys: &[&str]) -> Vec<&'a str> {
    entries(object)
        .iter()
        .filter(|entry| FieldSet::of(entry).holds(keys))
        .map(|entry| entry["manager"].text())
        .collect()
}

/// The object as it could be created, with the owners that its fields have.
pub fn with_owners(object: &Object) -> Object {
    let entries = entries(object)
        .iter()
        .filter(|entry| entry["subresource"] != "status");
    object
        .portable()
        .edit(|body| body["metadata"]["managedFields"] = entries.map(expanded).collect())
}

pub fn has_manager(object: &Object, manager: &str) -> bool {
    entries(object)
        .iter()
        .any(|entry| entry["manager"] == manager)
}

/// Whether an apply would change neither an object's content nor the manager's share of it.
pub fn changes_nothing(live: &Object, predicted: &Object, manager: &str) -> bool {
    let owned = FieldSet::applied_by(live, manager);
    live.portable() == predicted.portable()
        && owned == FieldSet::applied_by(predicted, manager)
        && (!owned.holds(&["status"]) || live["status"] == predicted["status"])
}

/// An entry with other fields, or `None` if it is left with none.
pub fn with_set(entry: &Value, set: &FieldSet) -> Option<Value> {
    let mut entry = entry.clone();
    entry["fieldsV1"] = set.to_json();
    (!set.is_empty()).then_some(entry)
}

/// Whether two entries record the same manager's same kind of write.
pub fn same_writer(a: &Value, b: &Value) -> bool {
    ["manager", "operation", "subresource"]
        .iter()
        .all(|key| a[key] == b[key])
}

/// A value for `managedFields` in a patch. The server reads an empty list as "no change", and a
/// list of one empty entry as "none".
pub fn for_patch(entries: &[Value]) -> Value {
    if entries.is_empty() {
        json!([{}])
    } else {
        entries.iter().map(expanded).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ports() -> Value {
        json!({"fieldsV1": {"f:spec": {"f:type": {}, "f:ports": {
            r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:protocol": {}},
            r#"k:{"port":81,"protocol":"TCP"}"#: {".": {}, "f:port": {}},
        }}}})
    }

    #[test]
    fn a_port_without_a_protocol_is_the_tcp_one() {
        let ports = json!([{"port": 53}, {"port": 53, "protocol": "UDP"}]);
        let port = |protocol| {
            follow(
                &ports,
                &format!(r#"k:{{"port":53,"protocol":"{protocol}"}}"#),
            )
        };
        assert_eq!(
            ["TCP", "UDP", "SCTP"].map(port),
            [Some(&ports[0]), Some(&ports[1]), None]
        );
    }

    #[test]
    fn a_set_survives_the_round_trip() {
        assert_eq!(FieldSet::of(&ports()).to_json(), ports()["fieldsV1"]);
    }

    #[test]
    fn a_manifest_mentions_a_list_item_without_its_defaulted_key() {
        let mentioned = FieldSet::of(&ports()).within(&json!({"spec": {"ports": [{"port": 80}]}}));
        assert_eq!(
            mentioned.names().collect::<Vec<_>>(),
            [
                "spec.ports[port=80,protocol=TCP]",
                "spec.ports[port=80,protocol=TCP].port"
            ]
        );
    }
}
