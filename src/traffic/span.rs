//! Finds a selector under which a budget or a policy covers the same pods throughout a rollout.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{PodChange, forms::WAIVER, pod_change::impasse};
use crate::model::{labels, prelude::*};

/// Where the selector for the rollout comes from, in the order of preference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    /// The two forms.
    Early,
    /// The two forms, once the pods are relabelled.
    Late,
    /// The pods' own labels.
    Spanning,
}

pub struct Search<'a> {
    pub pod_changes: &'a [PodChange],
    pub way: Way,
    /// The workloads whose pods change under any of the selectors.
    pub awaited: BTreeSet<ObjectId>,
}

fn states(pod: &PodChange) -> impl Iterator<Item = &Labels> {
    let present = pod.before.iter().map(|shape| &shape.labels);
    present.chain(&pod.relabelled).chain([&pod.after.labels])
}

fn covered_before(pod: &PodChange, selector: &Selector) -> bool {
    pod.before
        .as_ref()
        .is_some_and(|shape| selector.matches(&shape.labels))
}

impl Search<'_> {
    fn changing(&self, selector: &Selector) -> impl Iterator<Item = &PodChange> {
        let changes = |pod: &&PodChange| {
            pod.before.as_ref().is_some_and(|before| {
                *before != pod.after || pod.relabelled.as_ref() != Some(&before.labels)
            })
        };
        let changing = self.pod_changes.iter().filter(changes);
        changing.filter(move |pod| !pod.waived && covered_before(pod, selector))
    }

    /// A peer that a changed policy no longer names is one that Git means to shut out.
    pub fn hold_peer(&mut self, old: &Value, successors: &[&Value]) -> Result<Value, Finding> {
        let selector = labels::selector(old);
        let follows = |successor: &&&Value| {
            self.changing(&selector)
                .any(|pod| labels::selector(successor).matches(&pod.after.labels))
        };
        let follower = successors.iter().find(follows);
        match follower.or_else(|| successors.iter().find(|successor| **successor == old)) {
            Some(new) => self.hold(old, new),
            None => Ok(old.clone()),
        }
    }

    /// A selector that covers the same pods throughout.
    pub fn hold(&mut self, old_json: &Value, new_json: &Value) -> Result<Value, Finding> {
        let (old, new) = (labels::selector(old_json), labels::selector(new_json));
        let changing: Vec<_> = self.changing(&old).collect();
        // Until it is changed, a workload makes pods of its present template, whatever pods it has now.
        let has_pods = |pod: &&PodChange| {
            self.pod_changes
                .iter()
                .any(|other| other.name.is_some() && other.owner == pod.owner)
        };
        if !changing.iter().any(has_pods) {
            return Ok(new_json.clone());
        }
        let is_wanted = |pod: &PodChange| new.matches(&pod.after.labels);
        if let Some(lost) = changing.iter().find(|pod| !is_wanted(pod))
            && (old_json == new_json || !self.pod_changes.iter().any(is_wanted))
        {
            let remedy =
                format!("make it match the new pods' labels, in the same revision; {WAIVER}");
            let cause = format!("its selector {new} would lose {}", lost.describe());
            return Err(Reason::SelectorMissesPods.finding(cause).remedy(remedy));
        }

        let held = self.widen(old_json, new_json, &changing)?;
        let owners: Vec<_> = changing
            .iter()
            .filter_map(|pod| pod.owner.clone())
            .collect();
        self.awaited.extend(owners);
        Ok(held)
    }

    /// The first selector that keeps the changing pods throughout, and takes no others.
    fn widen(
        &self,
        old_json: &Value,
        new_json: &Value,
        changing: &[&PodChange],
    ) -> Result<Value, Finding> {
        let (old, new) = (labels::selector(old_json), labels::selector(new_json));
        let is_wanted = |pod: &PodChange| new.matches(&pod.after.labels);
        let stranger = |candidate: &Value| {
            let held = labels::selector(candidate);
            self.pod_changes.iter().find(|pod| {
                !covered_before(pod, &old)
                    && !is_wanted(pod)
                    && states(pod).any(|labels| held.matches(labels) && !old.matches(labels))
            })
        };
        let is_safe = |candidate: &Value| {
            let held = labels::selector(candidate);
            let keeps = |pod: &&PodChange| {
                let present = pod.before.iter().map(|shape| &shape.labels);
                let mut early = present.chain(&pod.relabelled);
                early.all(|labels| held.matches(labels))
                    && (!is_wanted(pod) || held.matches(&pod.after.labels))
            };
            changing.iter().all(keeps) && stranger(candidate).is_none()
        };
        let widest = widened(old_json, new_json);
        let candidates = [new_json.clone(), widest.clone(), old_json.clone()];
        let own = (self.way == Way::Spanning).then(|| spanning(changing));
        let held = candidates.into_iter().chain(own).find(is_safe);
        let taken = |candidate| Some((labels::selector(candidate), stranger(candidate)?));
        held.ok_or_else(|| impasse(taken(new_json).or_else(|| taken(&widest))))
    }
}

/// What both selectors demand, with either's values.
fn widened(old: &Value, new: &Value) -> Value {
    let values = |selector: &Value| {
        let mut values = BTreeMap::<String, BTreeSet<String>>::new();
        let rules = selector["matchExpressions"].items();
        for rule in rules.iter().filter(|rule| rule["operator"] == "In") {
            values.insert(
                rule["key"].text().to_owned(),
                rule["values"]
                    .items()
                    .iter()
                    .map(|value| value.text().to_owned())
                    .collect(),
            );
        }
        values.extend(
            labels::read(&selector["matchLabels"])
                .into_iter()
                .map(|(key, value)| (key, [value].into())),
        );
        values
    };
    let theirs = values(new);
    let either = values(old).into_iter().filter_map(|(key, ours)| {
        Some(json!({"key": key, "operator": "In", "values": &ours | theirs.get(&key)?}))
    });
    let both = old["matchExpressions"]
        .items()
        .iter()
        .filter(|rule| rule["operator"] != "In" && new["matchExpressions"].items().contains(rule));
    all_of(either.chain(both.cloned()))
}

/// The keys that the pods have throughout, with every value that they take.
fn spanning(pod_changes: &[&PodChange]) -> Value {
    let all: Vec<_> = pod_changes.iter().flat_map(|pod| states(pod)).collect();
    let keys = all.first().into_iter().flat_map(|labels| labels.keys());
    all_of(keys.filter_map(|key| {
        let values: Option<BTreeSet<_>> = all.iter().map(|labels| labels.get(key)).collect();
        Some(json!({"key": key, "operator": "In", "values": values?}))
    }))
}

fn all_of(rules: impl Iterator<Item = Value>) -> Value {
    match rules.collect::<Vec<_>>() {
        // An empty selector would take every pod that is yet to come.
        rules if rules.is_empty() => Value::Null,
        rules => json!({"matchExpressions": rules}),
    }
}
