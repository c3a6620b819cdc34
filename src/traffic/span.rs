//! Finds a selector under which a budget or a policy covers the same pods throughout a rollout.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{PodChange, forms::WAIVER, pod_change::impasse};
use crate::model::{Finding, Json, Labels, ObjectId, Selector, SelectorExt, labels};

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

fn states(life: &PodChange) -> impl Iterator<Item = &Labels> {
    life.before
        .iter()
        .map(|it| &it.labels)
        .chain(&life.relabelled)
        .chain([&life.after.labels])
}

fn covered_before(life: &PodChange, selector: &Selector) -> bool {
    life.before
        .as_ref()
        .is_some_and(|it| selector.matches(&it.labels))
}

impl Search<'_> {
    fn changing(&self, selector: &Selector) -> impl Iterator<Item = &PodChange> {
        let changes = |life: &&PodChange| {
            life.before.as_ref().is_some_and(|before| {
                *before != life.after || life.relabelled.as_ref() != Some(&before.labels)
            })
        };
        self.pod_changes
            .iter()
            .filter(changes)
            .filter(move |life| !life.waived && covered_before(life, selector))
    }

    /// A peer that a changed policy no longer names is one that Git means to shut out.
    pub fn hold_peer(&mut self, old: &Value, successors: &[&Value]) -> Result<Value, Finding> {
        let selector = labels::selector(old);
        let follows = |it: &&&Value| {
            self.changing(&selector)
                .any(|life| labels::selector(it).matches(&life.after.labels))
        };
        match successors
            .iter()
            .find(follows)
            .or_else(|| successors.iter().find(|it| **it == old))
        {
            Some(new) => self.hold(old, new),
            None => Ok(old.clone()),
        }
    }

    /// A selector that covers the same pods throughout.
    pub fn hold(&mut self, old_json: &Value, new_json: &Value) -> Result<Value, Finding> {
        let (old, new) = (labels::selector(old_json), labels::selector(new_json));
        let changing: Vec<_> = self.changing(&old).collect();
        // Until it is changed, a workload makes pods of its present template, whatever pods it has now.
        let has_pods = |life: &&PodChange| {
            self.pod_changes
                .iter()
                .any(|it| it.name.is_some() && it.owner == life.owner)
        };
        if !changing.iter().any(has_pods) {
            return Ok(new_json.clone());
        }
        let is_wanted = |life: &PodChange| new.matches(&life.after.labels);
        if let Some(lost) = changing.iter().find(|life| !is_wanted(life))
            && (old_json == new_json || !self.pod_changes.iter().any(is_wanted))
        {
            let remedy =
                format!("make it match the new pods' labels, in the same revision; {WAIVER}");
            return Err(
                Finding::new(format!("its selector {new} would lose {}", lost.describe()))
                    .remedy(remedy),
            );
        }
        let stranger = |candidate: &Value| {
            let held = labels::selector(candidate);
            self.pod_changes.iter().find(|life| {
                !covered_before(life, &old)
                    && !is_wanted(life)
                    && states(life).any(|labels| held.matches(labels) && !old.matches(labels))
            })
        };
        let is_safe = |candidate: &Value| {
            let held = labels::selector(candidate);
            let keeps = |life: &&PodChange| {
                let mut early = life
                    .before
                    .iter()
                    .map(|it| &it.labels)
                    .chain(&life.relabelled);
                early.all(|it| held.matches(it))
                    && (!is_wanted(life) || held.matches(&life.after.labels))
            };
            changing.iter().all(keeps) && stranger(candidate).is_none()
        };
        let candidates = [
            new_json.clone(),
            widened(old_json, new_json),
            old_json.clone(),
        ];
        let own = (self.way == Way::Spanning).then(|| spanning(&changing));
        let held = candidates
            .into_iter()
            .chain(own)
            .find(is_safe)
            .ok_or_else(|| {
                let widest = widened(old_json, new_json);
                let taken = [new_json, &widest].into_iter().find_map(|candidate| {
                    Some((labels::selector(candidate), stranger(candidate)?))
                });
                impasse(taken)
            })?;
        let awaited: Vec<_> = changing
            .iter()
            .filter_map(|life| life.owner.clone())
            .collect();
        self.awaited.extend(awaited);
        Ok(held)
    }
}

/// What both selectors demand, with either's values.
fn widened(old: &Value, new: &Value) -> Value {
    let values = |selector: &Value| {
        let mut values = BTreeMap::<String, BTreeSet<String>>::new();
        for rule in selector["matchExpressions"]
            .items()
            .iter()
            .filter(|it| it["operator"] == "In")
        {
            values.insert(
                rule["key"].text().to_owned(),
                rule["values"]
                    .items()
                    .iter()
                    .map(|it| it.text().to_owned())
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
        .filter(|it| it["operator"] != "In" && new["matchExpressions"].items().contains(it));
    all_of(either.chain(both.cloned()))
}

/// The keys that the pods have throughout, with every value that they take.
fn spanning(pod_changes: &[&PodChange]) -> Value {
    let all: Vec<_> = pod_changes.iter().flat_map(|it| states(it)).collect();
    all_of(
        all.first()
            .into_iter()
            .flat_map(|it| it.keys())
            .filter_map(|key| {
                let values: Option<BTreeSet<_>> = all.iter().map(|it| it.get(key)).collect();
                Some(json!({"key": key, "operator": "In", "values": values?}))
            }),
    )
}

fn all_of(rules: impl Iterator<Item = Value>) -> Value {
    match rules.collect::<Vec<_>>() {
        // An empty selector would take every pod that is yet to come.
        rules if rules.is_empty() => Value::Null,
        rules => json!({"matchExpressions": rules}),
    }
}
