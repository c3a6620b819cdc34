//! The ReplicaSets of a Deployment whose selector changes.
//!
//! Their selectors are immutable too, and the pods that they make during the roll must have the new
//! labels. So each is replaced in the same way as its Deployment, and before it.

use serde_json::json;

use super::{journal::Swap, swap::Occupant};
use crate::model::{fields, labels, prelude::*};

/// The swaps that a Deployment's swap needs now. Its controller makes, scales and deletes
/// ReplicaSets for as long as it stands, so only those that are under way are taken from the journal.
pub fn swaps(seen: &Observed, outer: &Swap, manager: &str) -> Reading<Vec<Swap>> {
    if !outer.old.is(&Kind::DEPLOYMENT) || !outer.keeps_pods || outer.relabel.is_empty() {
        return Ok(Vec::new());
    }
    let mut swaps = Vec::new();
    match outer.occupant(seen, manager)? {
        Occupant::Replaced(_) => return Ok(outer.replica_sets.clone()),
        occupant => {
            let inner = all(outer
                .replica_sets
                .iter()
                .map(|swap| swap.occupant(seen, manager)))?;
            let is_under_way = |found: &Occupant| match found {
                Occupant::Old(_) => false,
                Occupant::Absent | Occupant::Terminating => !matches!(occupant, Occupant::Old(_)),
                Occupant::Replaced(_) => true,
            };
            let pairs = outer.replica_sets.iter().zip(inner);
            swaps.extend(
                pairs
                    .filter(|(_, occupant)| is_under_way(occupant))
                    .map(|(swap, _)| swap.clone()),
            );
        }
    }
    for live in owned(seen, &outer.old)? {
        let is_stale = [live.labels(), live.template_labels()]
            .iter()
            .any(|labels| outer.relabel.would_change(labels));
        if is_stale && !swaps.iter().any(|swap| swap.old.name() == live.name()) {
            swaps.push(swap(live, outer));
        }
    }
    swaps.sort_by(|a, b| a.old.name().cmp(b.old.name()));
    Ok(swaps)
}

/// The ReplicaSets that a Deployment has, or has just let go of.
pub fn owned<'a>(seen: &'a Observed, deployment: &Workload) -> Reading<Vec<&'a Workload>> {
    if !deployment.is(&Kind::DEPLOYMENT) {
        return Ok(Vec::new());
    }
    let selected = seen.select(
        &Kind::REPLICA_SET,
        deployment.namespace(),
        deployment.selector(),
    )?;
    let is_its_own = |set: &&Object| set.controller().is_none() || set.is_controlled_by(deployment);
    Ok(selected
        .iter()
        .filter(|set| !set.is_terminating())
        .filter(is_its_own)
        .map(Object::as_workload)
        .collect())
}

fn swap(live: &Workload, outer: &Swap) -> Swap {
    // With its owner, a ReplicaSet that is created again would be collected, and its pods with it.
    let old = fields::with_owners(live).edit(|body| {
        body["metadata"].forget("ownerReferences");
        body["metadata"]["uid"] = live.uid().into();
    });
    let new = old.edit(|body| {
        body["metadata"]["labels"] = json!(outer.relabel.applied_to(&live.labels()));
        body["spec"]["template"]["metadata"]["labels"] =
            json!(outer.relabel.applied_to(&live.template_labels()));
        body["spec"]["selector"] = outer.new["spec"]["selector"].clone();
        for (key, value) in labels::read(&live["spec"]["selector"]["matchLabels"]) {
            if key == "pod-template-hash" {
                body["spec"]["selector"]["matchLabels"][key] = value.into();
            }
        }
    });
    Swap {
        old: Workload(old),
        new: Workload(new),
        fields: vec!["spec.selector".to_owned()],
        relabel: outer.relabel.clone(),
        keeps_pods: true,
        relabels_revisions: false,
        stale_pods: Vec::new(),
        replica_sets: Vec::new(),
    }
}
