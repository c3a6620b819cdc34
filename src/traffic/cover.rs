//! Keeps disruption budgets and network policies over their pods while the pods' labels change.
//!
//! One that is merely held covers nothing once the pods are relabelled. So it is widened first, and
//! narrowed last. A network policy meanwhile has its old rules beside its new ones.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Life, Subject, WAIVER, life::Shape};
use crate::model::{
    fields::changes_nothing,
    finding::Finding,
    labels::{self, Labels, Selector, SelectorExt},
    object::{Json, Kind, Object, ObjectId},
    observed::{Observed, Reading},
    request::Write,
};

/// The fields of a spec that say which pods it covers, and how.
const FIELDS: [&str; 5] = [
    "selector",
    "podSelector",
    "policyTypes",
    "ingress",
    "egress",
];

/// The lists of a policy's rules, each with the key of a rule's peers.
const DIRECTIONS: [(&str, &str); 2] = [("ingress", "from"), ("egress", "to")];

/// The forms that a budget or a policy takes around a rollout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cover {
    /// The spec that it had.
    pub old: Value,
    /// What is applied before the rollout.
    pub first: Object,
    /// Set where `first` follows the relabelling, because only the old form covers the pods before it.
    pub is_late: bool,
    /// What is applied after the rollout: the manifest.
    pub last: Object,
}

impl Cover {
    pub fn widen(&self, seen: &Observed, manager: &str) -> Reading<Option<Write>> {
        if self.narrow(seen, manager)?.is_none() {
            Ok(None)
        } else {
            write(seen, &self.first, manager)
        }
    }

    pub fn narrow(&self, seen: &Observed, manager: &str) -> Reading<Option<Write>> {
        write(seen, &self.last, manager)
    }

    pub fn reversed(&self) -> Self {
        let last = covering(&self.first, &self.old);
        let first = if self.is_late { &last } else { &self.first }.clone();
        Self {
            old: self.old.clone(),
            first,
            is_late: false,
            last,
        }
    }
}

fn write(seen: &Observed, body: &Object, manager: &str) -> Reading<Option<Write>> {
    let live = seen.get(&body.target())?;
    let predicted = seen.dry_run(Write::apply(body, None, manager))?;
    let is_done = live
        .zip(predicted.ok())
        .is_some_and(|(live, predicted)| changes_nothing(live, predicted, manager));
    Ok((!is_done).then(|| Write::apply(body, live, manager)))
}

fn covering(object: &Object, spec: &Value) -> Object {
    object.edit(|body| {
        for key in FIELDS {
            body["spec"].forget(key);
            if !spec[key].is_null() {
                body["spec"][key] = spec[key].clone();
            }
        }
    })
}

/// As `route`, for a budget or a policy.
pub fn cover(subject: &Subject, lives: &[Life]) -> Result<Option<(Cover, Vec<ObjectId>)>, Finding> {
    find(subject, lives, false).or_else(|finding| {
        // Relabelled pods may satisfy both forms for a while, as when a key is renamed.
        let spec = &subject.live["spec"];
        let peers = DIRECTIONS.iter().flat_map(|(direction, peers)| {
            spec[direction]
                .items()
                .iter()
                .flat_map(move |rule| rule[peers].items())
        });
        let selectors: Vec<_> = peers
            .chain([spec])
            .flat_map(|it| [&it["selector"], &it["podSelector"]])
            .map(labels::selector)
            .collect();
        let relabelled = |life: &Life| match (life.before.clone(), life.relabelled.clone()) {
            (Some(before), Some(labels)) => {
                let is_kept = selectors
                    .iter()
                    .all(|it| !it.matches(&before.labels) || it.matches(&labels));
                is_kept.then(|| Life {
                    before: Some(Shape { labels, ..before }),
                    ..life.clone()
                })
            }
            _ => Some(life.clone()),
        };
        let later: Option<Vec<_>> = lives.iter().map(relabelled).collect();
        later
            .and_then(|lives| find(subject, &lives, true).ok().flatten())
            .map(Some)
            .ok_or(finding)
    })
}

fn find(
    subject: &Subject,
    lives: &[Life],
    is_late: bool,
) -> Result<Option<(Cover, Vec<ObjectId>)>, Finding> {
    let (manifest, next) = subject.change.unwrap_or((subject.live, subject.live));
    if subject.is_waived {
        return Ok(None);
    }
    let (old, new) = (&subject.live["spec"], &next["spec"]);
    let key = if next.is(&Kind::BUDGET) {
        "selector"
    } else {
        "podSelector"
    };
    let mut search = Search {
        lives,
        awaited: BTreeSet::new(),
    };
    let mut held = new.clone();
    held[key] = search.hold(&old[key], &new[key])?;

    for (direction, peers) in DIRECTIONS {
        let is_local = |peer: &Value| {
            let namespace = Labels::from([(
                "kubernetes.io/metadata.name".to_owned(),
                next.namespace().to_owned(),
            )]);
            peer["podSelector"].is_object()
                && peer
                    .get("namespaceSelector")
                    .is_none_or(|it| labels::selector(it).matches(&namespace))
        };
        let new_peers = new[direction]
            .items()
            .iter()
            .flat_map(|rule| rule[peers].items());
        let successors: Vec<_> = new_peers
            .filter(|it| is_local(it))
            .map(|it| &it["podSelector"])
            .collect();
        for mut rule in old[direction].items().iter().cloned() {
            for peer in rule
                .get_mut(peers)
                .and_then(Value::as_array_mut)
                .into_iter()
                .flatten()
                .filter(|it| is_local(it))
            {
                peer["podSelector"] = search.hold_peer(&peer["podSelector"], &successors)?;
            }
            if !held[direction].items().contains(&rule) {
                held[direction] = held[direction]
                    .items()
                    .iter()
                    .cloned()
                    .chain([rule])
                    .collect();
            }
        }
    }
    // A direction that only one form restricts stays open, or its rules would miss a generation.
    let restricted: Vec<_> = new["policyTypes"]
        .items()
        .iter()
        .filter(|it| old["policyTypes"].items().contains(it))
        .cloned()
        .collect();
    if !restricted.is_empty() {
        held["policyTypes"] = restricted.into();
    }

    let is_needed =
        !search.awaited.is_empty() && (is_late || FIELDS.iter().any(|key| held[key] != new[key]));
    let cover = || Cover {
        old: old.clone(),
        first: covering(manifest, &held),
        is_late,
        last: manifest.clone(),
    };
    Ok(is_needed.then(|| (cover(), search.awaited.into_iter().collect())))
}

struct Search<'a> {
    lives: &'a [Life],
    /// The workloads whose pods change under any of the selectors.
    awaited: BTreeSet<ObjectId>,
}

fn states(life: &Life) -> impl Iterator<Item = &Labels> {
    life.before
        .iter()
        .map(|it| &it.labels)
        .chain(&life.relabelled)
        .chain([&life.after.labels])
}

fn covered_before(life: &Life, selector: &Selector) -> bool {
    life.before
        .as_ref()
        .is_some_and(|it| selector.matches(&it.labels))
}

impl Search<'_> {
    fn changing(&self, selector: &Selector) -> impl Iterator<Item = &Life> {
        let changes = |life: &&Life| {
            life.before.as_ref().is_some_and(|before| {
                *before != life.after || life.relabelled.as_ref() != Some(&before.labels)
            })
        };
        self.lives
            .iter()
            .filter(changes)
            .filter(move |life| !life.waived && covered_before(life, selector))
    }

    /// A peer that a changed policy no longer names is one that Git means to shut out.
    fn hold_peer(&mut self, old: &Value, successors: &[&Value]) -> Result<Value, Finding> {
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
    fn hold(&mut self, old_json: &Value, new_json: &Value) -> Result<Value, Finding> {
        let (old, new) = (labels::selector(old_json), labels::selector(new_json));
        let changing: Vec<_> = self.changing(&old).collect();
        // Until it is changed, a workload makes pods of its present template, whatever pods it has now.
        let has_pods = |life: &&Life| {
            self.lives
                .iter()
                .any(|it| it.pod.is_some() && it.owner == life.owner)
        };
        if !changing.iter().any(has_pods) {
            return Ok(new_json.clone());
        }
        let is_wanted = |life: &Life| new.matches(&life.after.labels);
        if let Some(lost) = changing.iter().find(|life| !is_wanted(life))
            && (old_json == new_json || !self.lives.iter().any(is_wanted))
        {
            let remedy =
                format!("make it match the new pods' labels, in the same revision; {WAIVER}");
            return Err(
                Finding::new(format!("its selector {new} would lose {}", lost.describe()))
                    .remedy(remedy),
            );
        }
        let is_safe = |candidate: &Value| {
            let held = labels::selector(candidate);
            let keeps = |life: &&Life| {
                let mut early = life
                    .before
                    .iter()
                    .map(|it| &it.labels)
                    .chain(&life.relabelled);
                early.all(|it| held.matches(it))
                    && (!is_wanted(life) || held.matches(&life.after.labels))
            };
            let is_stranger = |life: &Life| {
                !covered_before(life, &old)
                    && !is_wanted(life)
                    && states(life).any(|it| held.matches(it) && !old.matches(it))
            };
            changing.iter().all(keeps) && !self.lives.iter().any(is_stranger)
        };
        let candidates = [
            new_json.clone(),
            widened(old_json, new_json),
            old_json.clone(),
            spanning(&changing),
        ];
        let held = candidates.into_iter().find(is_safe).ok_or_else(|| {
            let remedy = format!("first commit a pod label that stays and that no other workload has, and select by it; {WAIVER}");
            Finding::new("no selector covers its pods, and only them, during the rollout").remedy(remedy)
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
fn spanning(lives: &[&Life]) -> Value {
    let all: Vec<_> = lives.iter().flat_map(|it| states(it)).collect();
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
