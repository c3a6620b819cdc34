//! Keeps disruption budgets and network policies over their pods while the pods' labels change.
//!
//! One that is merely held covers nothing once the pods are relabelled. So it is widened first, and
//! narrowed last. A network policy meanwhile has its old rules beside its new ones.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    PodChange,
    forms::{DIRECTIONS, Subject, pod_selectors},
    pod_change::Shape,
    span::{Search, Way},
};
use crate::model::{fields::changes_nothing, guard, labels, prelude::*};

/// The fields of a spec that say which pods it covers, and how.
pub const COVERING: [&str; 5] = [
    "selector",
    "podSelector",
    "policyTypes",
    "ingress",
    "egress",
];

/// The forms that a budget or a policy takes around a rollout.
#[derive(Clone, Debug, PartialEq, Eq)]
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

/// The apply of `body`, unless it would change nothing.
pub fn write(seen: &Observed, body: &Object, manager: &str) -> Reading<Option<Write>> {
    let live = seen.get(&body.target())?;
    let predicted = seen.dry_run(Write::apply(body, None, manager))?;
    // The guard gives the fields back to their writer at once.
    let is_done = live
        .zip(predicted.ok())
        .is_some_and(|(live, predicted)| match manager {
            guard::MANAGER => live["spec"] == predicted["spec"],
            _ => changes_nothing(live, predicted, manager),
        });
    Ok((!is_done).then(|| Write::apply(body, live, manager)))
}

/// The object with the coverage of another spec.
pub fn covering(object: &Object, spec: &Value) -> Object {
    object.edit(|body| {
        for key in COVERING {
            body["spec"].forget(key);
            if !spec[key].is_null() {
                body["spec"][key] = spec[key].clone();
            }
        }
    })
}

/// As `route`, for a budget or a policy.
pub fn cover(
    subject: &Subject,
    pod_changes: &[PodChange],
) -> Result<Option<(Cover, Vec<ObjectId>)>, Finding> {
    find(subject, pod_changes, Way::Early).or_else(|finding| {
        // Relabelled pods may satisfy both forms for a while, as when a key is renamed.
        let selectors: Vec<_> = pod_selectors(&subject.live["spec"])
            .map(labels::selector)
            .collect();
        let relabelled = |pod: &PodChange| match (pod.before.clone(), pod.relabelled.clone()) {
            (Some(before), Some(labels)) => {
                let is_kept = selectors
                    .iter()
                    .all(|selector| !selector.matches(&before.labels) || selector.matches(&labels));
                is_kept.then(|| PodChange {
                    before: Some(Shape { labels, ..before }),
                    ..pod.clone()
                })
            }
            _ => Some(pod.clone()),
        };
        let later: Option<Vec<_>> = pod_changes.iter().map(relabelled).collect();
        later
            .and_then(|pod_changes| find(subject, &pod_changes, Way::Late).ok().flatten())
            .or_else(|| find(subject, pod_changes, Way::Spanning).ok().flatten())
            .map(Some)
            .ok_or(finding)
    })
}

/// A cover, unless the manifest can be applied before the rollout like any other.
fn find(
    subject: &Subject,
    pod_changes: &[PodChange],
    way: Way,
) -> Result<Option<(Cover, Vec<ObjectId>)>, Finding> {
    let next = subject.change.map_or(subject.live, |(_, next)| next);
    let is_needed = |cover: &Cover| {
        cover.is_late
            || COVERING
                .iter()
                .any(|key| cover.first["spec"][key] != next["spec"][key])
    };
    Ok(forms(subject, pod_changes, way)?.filter(|(cover, _)| is_needed(cover)))
}

/// The forms around the rollouts that concern it, if any does. The first may be the last.
pub fn forms(
    subject: &Subject,
    pod_changes: &[PodChange],
    way: Way,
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
        pod_changes,
        way,
        awaited: BTreeSet::new(),
    };
    let mut held = new.clone();
    held[key] = search.hold(&old[key], &new[key])?;

    hold_rules(&mut search, old, next, &mut held)?;
    // A direction that only one form restricts stays open, or its rules would miss a generation.
    let mut restricted = new["policyTypes"].items().to_vec();
    restricted.retain(|direction| old["policyTypes"].items().contains(direction));
    if !restricted.is_empty() {
        held["policyTypes"] = restricted.into();
    }

    let awaited: Vec<_> = search.awaited.into_iter().collect();
    let cover = || Cover {
        old: old.clone(),
        first: covering(manifest, &held),
        is_late: way == Way::Late,
        last: manifest.clone(),
    };
    Ok((!awaited.is_empty()).then(|| (cover(), awaited)))
}

/// Adds to `held` each old rule of a network policy, with peers that span the old pods and the new.
fn hold_rules(
    search: &mut Search,
    old: &Value,
    next: &Object,
    held: &mut Value,
) -> Result<(), Finding> {
    let name = "kubernetes.io/metadata.name".to_owned();
    let namespace = Labels::from([(name, next.namespace().to_owned())]);
    let is_local = |peer: &Value| {
        let namespaces = peer.get("namespaceSelector").map(labels::selector);
        peer["podSelector"].is_object()
            && namespaces.is_none_or(|selector| selector.matches(&namespace))
    };
    for (direction, peers) in DIRECTIONS {
        let rules = next["spec"][direction].items().iter();
        let new_peers = rules.flat_map(|rule| rule[peers].items());
        let local = new_peers.filter(|peer| is_local(peer));
        let successors: Vec<_> = local.map(|peer| &peer["podSelector"]).collect();
        for mut rule in old[direction].items().iter().cloned() {
            let old_peers = rule.get_mut(peers).and_then(Value::as_array_mut);
            let old_peers = old_peers.into_iter().flatten();
            for peer in old_peers.filter(|peer| is_local(peer)) {
                peer["podSelector"] = search.hold_peer(&peer["podSelector"], &successors)?;
            }
            if !held[direction].items().contains(&rule) {
                held[direction] = [held[direction].items(), &[rule]].concat().into();
            }
        }
    }
    Ok(())
}
