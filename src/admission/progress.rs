//! Shows an open migration in the status of its object, so that `helm --wait` and Flux go on waiting.
//!
//! Those that follow kstatus wait on the condition `Reconciling`. Helm 3 reads no condition, so it is
//! told that no pod is updated, or that the spec has not been seen. An operator's object is left as
//! it is: nothing waits for it but the operator, which might act on that.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::agenda::workloads;
use crate::{
    model::{
        guard::{CAPTURE, MIGRATING, ROLLING},
        prelude::*,
    },
    rollout::Journal,
};

pub const CONDITION: &str = "Reconciling";
/// The reason before the update that is captured has landed, and afterwards.
const CAPTURING: &str = "RepotCapturing";
const OPEN: &str = "RepotMigrating";
/// Longer than an update takes from the webhook to etcd.
const LANDING: SignedDuration = SignedDuration::from_secs(10);

fn is_ours(condition: &Value) -> bool {
    condition["type"] == CONDITION && [CAPTURING, OPEN].contains(&condition["reason"].text())
}

fn condition(object: &Object) -> Option<&Value> {
    let mut conditions = object["status"]["conditions"].items().iter();
    conditions.find(|condition| is_ours(condition))
}

fn is_open(object: &Object) -> bool {
    let is_marked = [CAPTURE, ROLLING]
        .iter()
        .any(|key| object.annotation(key).is_some());
    is_marked || !object.label(MIGRATING).is_empty()
}

pub fn is_awaited(object: &Object) -> bool {
    object.owners().is_empty()
}

/// Whether its status was changed for an update that has yet to land.
pub fn is_capturing(object: &Object) -> bool {
    condition(object).is_some() && !is_open(object)
}

fn others(object: &Object) -> Vec<Value> {
    let conditions = object["status"]["conditions"].items().iter();
    conditions
        .filter(|condition| !is_ours(condition))
        .cloned()
        .collect()
}

fn waiting(object: &Object, condition: Value, is_captured: bool) -> Value {
    let mut status = object["status"].clone();
    status["conditions"] = [others(object), vec![condition]].concat().into();
    if object.is(&Kind::STATEFUL_SET) {
        status["updatedReplicas"] = 0.into();
    } else if is_captured && object.is_workload() {
        status["observedGeneration"] = (object.generation() - 1).into();
    }
    status
}

fn fresh(reason: &str, now: Timestamp) -> Value {
    json!({
        "type": CONDITION,
        "status": "True",
        "reason": reason,
        "message": "repot's guard is carrying out an update of it",
        "lastTransitionTime": format!("{now:.0}"),
    })
}

/// The patch of the status that has to precede a capture. No update can change the status along with the spec.
pub fn before_capture(live: &Object, now: Timestamp) -> Option<Value> {
    let is_needed = is_awaited(live) && condition(live).is_none();
    is_needed.then(|| {
        let status = waiting(live, fresh(CAPTURING, now), true);
        json!({"metadata": {"resourceVersion": live.resource_version()}, "status": status})
    })
}

/// The status to store in place of the one that a controller has sent, if any.
pub fn in_place_of(old: &Object, new: &Object, now: Timestamp) -> Option<Value> {
    let mut kept = match condition(old) {
        Some(condition) => condition.clone(),
        None if is_open(old) && is_awaited(old) => fresh(OPEN, now),
        None => return None,
    };
    if is_open(old) {
        kept["reason"] = OPEN.into();
    }
    Some(waiting(
        new,
        kept,
        is_capturing(old) || old.annotation(CAPTURE).is_some(),
    ))
}

/// The writes that take the marks of finished migrations off the objects of a namespace.
pub fn unmark(
    seen: &Observed,
    namespace: &str,
    journals: &[Journal],
) -> Reading<Vec<(ObjectId, Next)>> {
    let (workloads, open) = (workloads(seen, namespace)?, Journal::ids(journals));
    let done = workloads
        .iter()
        .filter(|live| !live.label(MIGRATING).is_empty() && !open.contains(&live.id()));
    let labelled = done.map(|live| (&live.0, json!({"metadata": {"labels": {MIGRATING: null}}})));
    // A Deployment's controller copies its annotations, and removes none.
    let is_stale = |set: &&Object| {
        let copy = set.annotation(CAPTURE);
        copy.is_some()
            && workloads
                .iter()
                .all(|live| live.annotation(CAPTURE) != copy)
    };
    let replica_sets = seen.list(&Kind::REPLICA_SET, namespace)?.iter();
    let stale = replica_sets.filter(|set| journals.is_empty() && is_stale(set));
    let annotated = stale.map(|set| (set, json!({"metadata": {"annotations": {CAPTURE: null}}})));
    let chore = |(live, patch): (&Object, Value)| {
        let write = Write::patch_unchanged(live, patch);
        (live.id(), Next::write(write, "remove the guard's mark"))
    };
    Ok(labelled.chain(annotated).map(chore).collect())
}

/// The objects whose status shows a migration that is not open, each with the patch that ends that.
pub fn endings(seen: &Observed, namespace: &str) -> Reading<Vec<(Object, Value)>> {
    let now = seen.now()?;
    let workloads = workloads(seen, namespace)?.into_iter().map(|live| &live.0);
    let objects = workloads.chain(seen.list(&Kind::CLAIM, namespace)?);
    let ending = |live: &Object| {
        let condition = condition(live).filter(|_| !is_open(live))?;
        let since = condition["lastTransitionTime"].time().unwrap_or_default();
        let may_land = condition["reason"] == CAPTURING && now.duration_since(since) < LANDING;
        let metadata = json!({"resourceVersion": live.resource_version()});
        let patch = json!({"metadata": metadata, "status": {"conditions": others(live)}});
        (!may_land).then(|| (live.clone(), patch))
    };
    Ok(objects.filter_map(ending).collect())
}
