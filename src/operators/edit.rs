//! What an edit of a custom resource tells of its workloads, whatever the operator.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeInclusive,
};

use serde_json::Value;

use crate::model::{ClaimTemplate, OwnedWorkload, Quantity, json::at, prelude::*};

/// The most numbered workloads, such as shards, that a lower count is taken to remove.
const MOST_NUMBERED: usize = 1000;

struct Difference<'a> {
    pointer: String,
    old: &'a Value,
    new: &'a Value,
}

impl Difference<'_> {
    /// From the new number to the old, if it fell.
    fn lowered(&self) -> Option<RangeInclusive<u64>> {
        let (old, new) = (self.old.as_u64()?, self.new.as_u64()?);
        (new < old).then_some(new..=old)
    }

    fn is_switched_off(&self) -> bool {
        let is_off = |value: &Value| *value == false || *value == 0;
        let is_switch = |key: &str| is_off(&self.new[key]) && !is_off(&self.old[key]);
        self.new.is_null() || is_off(self.new) || is_switch("enabled") || is_switch("replicas")
    }

    /// A size or a class is known by its value, and anything else by its key too.
    fn stands_in(&self, set: &Workload) -> bool {
        let last = self.pointer.rsplit('/').next().unwrap_or_default();
        let (key, spec) = (&last.replace("~1", "/").replace("~0", "~"), &set["spec"]);
        let is_of_claims = |template: &ClaimTemplate| {
            let (size, claim) = (template.requested(), &template["spec"]);
            claim["storageClassName"] == *self.old
                || claim["accessModes"].items().contains(self.old)
                || claim["volumeMode"] == *self.old
                || (Quantity::read(self.old) == size && Quantity::read(self.new) != size)
        };
        spec["selector"]["matchLabels"][key] == *self.old
            || (["podManagementPolicy", "serviceName"].contains(&&**key) && spec[key] == *self.old)
            || (self.is_of_disk() && set.claim_templates().iter().any(is_of_claims))
    }

    /// Memory and scratch space may merely equal a disk's size.
    fn is_of_disk(&self) -> bool {
        let path = self.pointer.to_lowercase();
        let has_any = |words: &[&str]| words.iter().any(|word| path.contains(word));
        has_any(&["storage", "disk", "volume", "persist"]) && !has_any(&["memory", "ephemeral"])
    }
}

/// The key that tells the items of a list apart: their name, or else one whose value stands in a workload's name.
pub fn identifying_key<'a>(old: &'a [Value], new: &[Value], workloads: &[&str]) -> Option<&'a str> {
    let tells_apart = |key: &&str| {
        [old, new].into_iter().all(|items| {
            let values = items.iter().filter_map(|item| at(item, key).as_str());
            values.collect::<BTreeSet<_>>().len() == items.len()
        })
    };
    let is_in_a_name =
        |value: &Value| (workloads.iter()).any(|name| is_named_after(name, value.text()));
    let entries = old.iter().filter_map(Value::as_object).flatten();
    let naming = entries.filter(|(_, value)| is_in_a_name(value));
    let keys = ["name", "metadata.name"].into_iter();
    keys.chain(naming.map(|(key, _)| key.as_str()))
        .find(tells_apart)
}

fn walk<'a>(
    old: &'a Value,
    new: &'a Value,
    pointer: &str,
    workloads: &[&str],
    found: &mut Vec<Difference<'a>>,
) {
    if old == new {
        return;
    }
    found.push(Difference {
        pointer: pointer.to_owned(),
        old,
        new,
    });
    for (key, inner) in old.as_object().into_iter().flatten() {
        let segment = key.replace('~', "~0").replace('/', "~1");
        walk(
            inner,
            &new[key],
            &format!("{pointer}/{segment}"),
            workloads,
            found,
        );
    }
    let key = identifying_key(old.items(), new.items(), workloads);
    for (index, item) in old.items().iter().enumerate() {
        let is_same = |other: &&Value| {
            *other == item || key.is_some_and(|key| at(other, key) == at(item, key))
        };
        let counterpart = match (new.items().iter().find(is_same), key) {
            (Some(found), _) => found,
            (None, None) if item.is_object() => &new[index],
            (None, _) => &Value::Null,
        };
        walk(
            item,
            counterpart,
            &format!("{pointer}/{index}"),
            workloads,
            found,
        );
    }
}

/// The JSON pointer and both values of everything in the old spec that differs in the new.
fn differences<'a>(old: &'a Object, new: &'a Object, workloads: &[&str]) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    walk(&old["spec"], &new["spec"], "/spec", workloads, &mut found);
    found
}

/// Whether `word` stands in a name between hyphens or its ends.
pub fn is_named_after(name: &str, word: &str) -> bool {
    !word.is_empty() && format!("-{name}-").contains(&format!("-{}-", word.to_lowercase()))
}

fn names<'a>(sets: &[&'a Workload]) -> Vec<&'a str> {
    sets.iter().map(|set| set.name()).collect()
}

pub fn lowers_count(old: &Object, manifest: &Object, sets: &[&Workload]) -> bool {
    let differences = differences(old, manifest, &names(sets));
    differences.iter().any(|field| field.lowered().is_some())
}

/// The workloads that the edit may mean to take away. One with claims has to be named after what
/// the edit removes or switches off, such as a pool, a component or the last shard.
pub fn dispensable(old: &Object, new: &Object, members: &[OwnedWorkload]) -> BTreeSet<String> {
    let mut words = Vec::new();
    let workloads: Vec<_> = members.iter().map(|member| &*member.target.name).collect();
    for field in differences(old, new, &workloads) {
        let numbers = field.lowered().into_iter().flatten().take(MOST_NUMBERED);
        words.extend(numbers.map(|number| number.to_string()));
        if field.is_switched_off() {
            let key = field.pointer.rsplit('/').next();
            let names = [key, field.old["name"].as_str(), field.old.as_str()];
            words.extend(names.into_iter().flatten().map(str::to_owned));
        }
    }
    let is_meant = |member: &&OwnedWorkload| {
        let own_part = member.target.name.replacen(old.name(), "", 1);
        let fits = |word: &String| member.volumes.is_empty() || is_named_after(&own_part, word);
        words.iter().any(fits)
    };
    let meant = members.iter().filter(is_meant);
    meant.map(|member| member.target.name.to_string()).collect()
}

/// The changed fields whose old value stands in an immutable field of a set that takes its claims along.
pub fn immutable(old: &Object, new: &Object, sets: &[&Workload]) -> BTreeMap<String, String> {
    let exposed = || sets.iter().filter(|set| set.takes_claims_along());
    let of_a_set = |field: Difference| {
        let text = field.old.as_str()?;
        let stands_in_one = exposed().any(|set| field.stands_in(set));
        stands_in_one.then(|| (field.pointer, text.to_owned()))
    };
    let differences = differences(old, new, &names(sets)).into_iter();
    differences.filter_map(of_a_set).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::Kind;

    fn resource(spec: &Value) -> Object {
        Object::new(json!({"metadata": {"name": "db"}, "spec": spec}))
    }

    #[test]
    fn a_field_is_immutable_where_its_old_value_stands_in_an_immutable_field_of_the_set() {
        let claim = json!({"spec": {"storageClassName": "fast", "resources": {"requests": {"storage": "1Gi"}}}});
        let set = Object::new(json!({"spec": {
            "volumeClaimTemplates": [claim],
            "selector": {"matchLabels": {"example.com/tier": "db"}},
            "podManagementPolicy": "Parallel",
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"},
        }}));
        for (key, old, new, is_immutable) in [
            ("disk", "1Gi", "2Gi", true),
            ("storageClass", "fast", "slow", true),
            ("disk", "1Gi", "1024Mi", false),
            ("disk", "5Gi", "6Gi", false),
            ("example.com/tier", "db", "cache", true),
            ("podManagementPolicy", "Parallel", "OrderedReady", true),
            ("user", "db", "admin", false),
            ("memory", "1Gi", "2Gi", false),
            ("ephemeral-storage", "1Gi", "2Gi", false),
        ] {
            let [before, after] = [old, new].map(|value| resource(&json!({key: value})));
            let fields = immutable(&before, &after, &[set.as_workload()]);
            assert_eq!(!fields.is_empty(), is_immutable, "{key}: {old} to {new}");
        }
    }

    #[test]
    fn a_set_may_go_only_with_what_it_is_named_after() {
        let members = ["db", "db-hot", "db-shard-2"].map(|name| OwnedWorkload {
            target: Kind::STATEFUL_SET.at("", name),
            uid: String::new(),
            volumes: [(String::new(), String::new())].into(),
            is_owned: true,
        });
        for (old, new, gone) in [
            (
                json!({"pools": {"hot": {"a": 1}}}),
                json!({"pools": {}}),
                "db-hot",
            ),
            (
                json!({"pools": [{"name": "hot"}, {"name": "b"}]}),
                json!({"pools": [{"name": "b"}]}),
                "db-hot",
            ),
            (
                json!({"hot": {"enabled": true}}),
                json!({"hot": {"enabled": false}}),
                "db-hot",
            ),
            (
                json!({"pools": [{"role": "hot"}, {"role": "b"}]}),
                json!({"pools": [{"role": "b"}]}),
                "db-hot",
            ),
            (json!({"shards": 3}), json!({"shards": 2}), "db-shard-2"),
            (
                json!({"hot": {"size": "1Gi"}}),
                json!({"hot": {"size": "2Gi"}}),
                "",
            ),
            (json!({"db": {"debug": true}}), json!({}), ""),
        ] {
            let names = dispensable(&resource(&old), &resource(&new), &members);
            assert_eq!(Vec::from_iter(names).join(" "), gone, "{old} to {new}");
        }
    }
}
