//! What an absent workload has left: the pods and claims that carry a StatefulSet's name, or a
//! Deployment's ReplicaSets.

use std::ops::Range;

use kube::core::Expression;
use serde_json::json;

use super::replica_sets;
use crate::{
    model::{json::containers, prelude::*},
    traffic::{IDENTITY, MARK},
};

/// They are found by name, since their labels are those of whichever selector the set last had.
pub fn pods<'a>(seen: &'a Observed, set: &Workload) -> Reading<Vec<&'a Pod>> {
    let of_any_set = Expression::Exists(IDENTITY[1].to_owned());
    let pods = seen.select_pods(set.namespace(), of_any_set.into())?;
    let is_orphan = |pod: &&Pod| pod.controller().is_none() && set.runs(pod);
    let orphans = pods.iter().filter(is_orphan);
    Ok(orphans.filter(|pod| !pod.is_terminating()).collect())
}

/// The count that the set needs to keep its pods and claims, if that is more than it has.
pub fn count(seen: &Observed, set: &Workload) -> Reading<Option<i64>> {
    // A sync that may not list claims still counts the pods.
    let claims = Halt::catch(set.claims(seen))?.unwrap_or_default();
    reaching(seen, set, claims.iter().map(|claim| claim.ordinal))
}

/// As `count`, for a set whose own count is known. Under `whenScaled: Retain` its claims may then
/// be those of an earlier scale-down.
pub fn count_since(seen: &Observed, set: &Workload) -> Reading<Option<i64>> {
    if set.deletes_claims_when_scaled() {
        return count(seen, set);
    }
    reaching(seen, set, std::iter::empty())
}

fn reaching(
    seen: &Observed,
    set: &Workload,
    claimed: impl Iterator<Item = i64>,
) -> Reading<Option<i64>> {
    let pods = pods(seen, set)?.into_iter();
    let running = pods.filter_map(|pod| set.ordinal_of(pod));
    let (last, wanted) = (running.chain(claimed).max(), set.ordinals());
    Ok(last
        .filter(|last| *last >= wanted.end)
        .map(|last| last + 1 - wanted.start))
}

/// From the lowest of these ordinals to the highest.
pub fn span(ordinals: &(impl Iterator<Item = i64> + Clone)) -> Option<Range<i64>> {
    Some(ordinals.clone().min()?..ordinals.clone().max()? + 1)
}

/// The set with the containers and volumes that one of its orphans has. What was injected is left out.
pub fn as_run_by(set: &Workload, pod: &Pod) -> Workload {
    let is_written = |container: &serde_json::Value| {
        let mut written = containers(set.template());
        written.any(|other| other["name"] == container["name"])
    };
    set.edit(|body| {
        let spec = &mut body["spec"]["template"]["spec"];
        spec["volumes"] = pod["spec"]["volumes"].clone();
        for key in ["containers", "initContainers"] {
            let containers = pod["spec"][key].items().iter();
            let written = containers.filter(|container| is_written(container));
            spec[key] = written.cloned().collect();
        }
    })
}

/// An absent Deployment with the template and the count of the ReplicaSets that it is going to adopt.
pub fn deployment(seen: &Observed, deployment: &Workload) -> Reading<Option<Workload>> {
    let mut running = replica_sets::owned(seen, deployment)?;
    let count = |set: &&Workload| set.replicas().unwrap_or_default();
    running.retain(|set| set.controller().is_none() && count(set) > 0);
    let total: i64 = running.iter().map(count).sum();
    Ok(running.into_iter().max_by_key(count).map(|largest| {
        deployment.edit(|body| {
            body["spec"]["replicas"] = total.into();
            body["spec"]["template"] = largest.template().clone();
            body["spec"]["template"]["metadata"]["labels"].forget("pod-template-hash");
        })
    }))
}

/// The set with the labels that its orphans share, if its own selector misses any of them.
pub fn former(set: &Workload, pods: &[&Pod]) -> Option<Workload> {
    let selector = set.selector();
    let missed = pods.iter().find(|pod| !selector.matches(&pod.labels()))?;
    let mut shared: Labels = missed.labels();
    shared.retain(|key, value| {
        let is_given = IDENTITY.contains(&key.as_str())
            || key == "controller-revision-hash"
            || key.starts_with(MARK);
        !is_given && pods.iter().all(|pod| pod.labels().get(key) == Some(value))
    });
    Some(Workload(set.portable()).edit(|body| {
        body["spec"]["selector"] = json!({"matchLabels": shared});
        body["spec"]["template"]["metadata"]["labels"] = json!(shared);
    }))
}
