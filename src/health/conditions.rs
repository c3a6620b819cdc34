//! The health of a resource by what its operator reports.
//!
//! A false condition is a wait, since an ordinary rollout passes through many. Only a refusal fails
//! a revision, and only once it has stood for a while: an operator reports a lost write or a missing
//! Secret in the same words, and tries again.

use std::borrow::Cow;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::model::{fields, prelude::*};

/// How long a refusal must stand.
const FIRM: SignedDuration = SignedDuration::from_secs(5);
/// The same for one that may be left from the spec before.
const FIRM_IF_OLD: SignedDuration = SignedDuration::from_secs(30);

const ZALANDO: &str = "PostgresClusterStatus";

/// The parts of a reason by which an operator says that it is still at work.
const AT_WORK: [&str; 22] = [
    "applying",
    "changing",
    "creating",
    "deploying",
    "expanding",
    "initialisation",
    "initialising",
    "initialization",
    "initializing",
    "migrating",
    "pending",
    "progress",
    "provisioning",
    "reconciling",
    "resizing",
    "restarting",
    "rolling",
    "scaling",
    "starting",
    "updating",
    "upgrading",
    "waiting",
];

/// What a condition says of an object's health.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Refusal,
    Stalled,
    Unmet,
    Met,
}

pub fn tells_of_work(reason: &str) -> bool {
    let reason = reason.to_lowercase();
    let has_any = |words: &[&str]| words.iter().any(|word| reason.contains(word));
    has_any(&AT_WORK) && !has_any(&["error", "fail"])
}

/// `None` for a condition that decides nothing.
fn sign(live: &Object, condition: &Value) -> Option<Sign> {
    let (status, reason) = (condition["status"].text(), condition["reason"].text());
    let is_gateway_api = live.group_kind().0 == "gateway.networking.k8s.io";
    let is_at_work = tells_of_work(reason);
    let needed = if status == "True" {
        Sign::Met
    } else {
        Sign::Unmet
    };
    Some(match (condition["type"].text(), status) {
        ("Reconciled" | "ReconcileSuccess", "False") if !is_at_work => Sign::Refusal,
        // Strimzi drops `Ready` for this one, and also reports timeouts with it.
        ("NotReady", "True") if reason.starts_with("Invalid") => Sign::Refusal,
        ("Stalled", "True") => Sign::Stalled,
        ("Reconciling" | "NotReady", "True") => Sign::Unmet,
        ("Synced", _) if reason == "ReconcilePaused" => return None,
        ("Ready" | "Available" | "Reconciled" | "ReconcileSuccess" | "Synced", _) => needed,
        ("Accepted" | "Programmed" | "ResolvedRefs", _) if is_gateway_api => needed,
        _ => return None,
    })
}

/// An object's conditions, with those of a route's parents, and Zalando's phase as one.
fn all(live: &Object) -> impl Iterator<Item = Cow<'_, Value>> {
    let status = &live["status"];
    let identity = |parent: &Value| {
        let namespace = parent["namespace"].as_str().unwrap_or(live.namespace());
        json!([
            namespace,
            parent["name"],
            parent["sectionName"],
            parent["port"]
        ])
    };
    let is_wanted = move |parent: &&Value| {
        let mut wanted = live["spec"]["parentRefs"].items().iter();
        wanted.any(|reference| identity(reference) == identity(&parent["parentRef"]))
    };
    let phase = status[ZALANDO].as_str().map(|phase| match phase {
        "Running" => json!({"type": "Reconciled", "status": "True"}),
        "CreateFailed" | "UpdateFailed" | "SyncFailed" | "Invalid" => {
            json!({"type": "Reconciled", "status": "False", "reason": phase})
        }
        _ => json!({"type": "Ready", "status": "False", "reason": phase}),
    });
    let parents = status["parents"].items().iter().filter(is_wanted);
    [status]
        .into_iter()
        .chain(parents)
        .flat_map(|holder| holder["conditions"].items())
        .map(Cow::Borrowed)
        .chain(phase.map(Cow::Owned))
}

/// The generation that a condition is about. An operator that keeps none may write 0.
fn generation(condition: &Value) -> Option<i64> {
    let generation = condition["observedGeneration"].as_i64();
    generation.filter(|generation| *generation > 0)
}

fn is_stale(live: &Object, condition: &Value) -> bool {
    generation(condition).is_some_and(|seen| seen < live.generation())
}

/// The gravest of the conditions that are not known to be about an earlier spec.
fn gravest(live: &Object) -> Option<(Sign, Cow<'_, Value>)> {
    all(live)
        .filter(|condition| !is_stale(live, condition))
        .filter_map(|condition| Some((sign(live, &condition)?, condition)))
        .min_by_key(|(sign, condition)| (*sign, condition["message"].text().is_empty()))
}

/// Whether its status is about the present spec, where it names a generation.
pub fn is_current(live: &Object) -> Option<bool> {
    let of_conditions = all(live).filter_map(|condition| generation(&condition));
    let newest = of_conditions.chain(generation(&live["status"])).max()?;
    Some(newest >= live.generation())
}

/// Whether a condition is unmet for a reason that is work under way.
pub fn is_at_work(live: &Object) -> bool {
    gravest(live).is_some_and(|(sign, condition)| {
        let mut words = ["type", "reason"]
            .into_iter()
            .map(|key| condition[key].text());
        sign == Sign::Unmet && words.any(tells_of_work)
    })
}

/// The words of a condition that is not met, if it has any.
pub fn unmet(live: &Object) -> Option<String> {
    let (_, condition) = gravest(live).filter(|(sign, _)| *sign != Sign::Met)?;
    Some(explain(&condition)).filter(|words| !words.is_empty())
}

/// Whether any condition decides the object's health.
pub fn decide(live: &Object) -> bool {
    all(live).any(|condition| sign(live, &condition).is_some())
}

/// The words of an operator that refuses its resource, if it does.
pub fn refusal(live: &Object) -> Option<String> {
    let (_, condition) = gravest(live).filter(|(sign, _)| *sign == Sign::Refusal)?;
    let words = match explain(&condition) {
        words if words.is_empty() => format!("{} is False", condition["type"].text()),
        words => words,
    };
    Some(format!("its operator reports {words}"))
}

/// `workloads` are those that it owns.
pub fn check(seen: &Observed, live: &Object, workloads: &[&Workload]) -> Reading<Option<Wait>> {
    let wait = |reason: &str| Wait::new(live.id(), reason);
    let is_behind = live.reports_generation() && !live.is_observed();
    let has_stale =
        all(live).any(|condition| is_stale(live, &condition) && sign(live, &condition).is_some());
    Ok(match gravest(live) {
        // Some operators move `status.observedGeneration` only when they succeed.
        Some((Sign::Refusal, condition)) => {
            if is_firm(live, &condition, workloads, seen.now()?) {
                let cause = format!("failed: {}", refusal(live).unwrap_or_default());
                return Err(Reason::Unhealthy.finding(cause).on(live.id()).into());
            }
            Some(wait("not reconciled").because(refusal(live)))
        }
        _ if is_behind => Some(wait(UNSEEN)),
        Some((Sign::Stalled, condition)) => return Err(failure(live, &condition).into()),
        Some((Sign::Unmet, condition)) => {
            let words = Some(explain(&condition)).filter(|words| !words.is_empty());
            Some(wait(&lack(condition["type"].text())).because(words))
        }
        Some((Sign::Met, _)) | None => has_stale.then(|| wait(UNSEEN)),
    })
}

fn lack(condition: &str) -> String {
    match condition {
        "Reconciling" => "reconciling".to_owned(),
        "NotReady" => "not ready".to_owned(),
        "ReconcileSuccess" => "not reconciled".to_owned(),
        "ResolvedRefs" => "its references are not resolved".to_owned(),
        other => format!("not {}", other.to_lowercase()),
    }
}

/// Whether the operator has had time to take a refusal back, since it made it, and since the spec or
/// a workload last changed: the end of a rollout or a migration may be what it has waited for.
fn is_firm(live: &Object, condition: &Value, workloads: &[&Workload], now: Timestamp) -> bool {
    let [asked, answered] = ["spec", "status"].map(|part| fields::last_write(live, part));
    let refused = condition["lastTransitionTime"].time().or(answered);
    let is_current = generation(condition).is_some()
        || answered >= asked
        || (live.reports_generation() && live.is_observed());
    let patience = if is_current { FIRM } else { FIRM_IF_OLD };
    let writes = workloads.iter().flat_map(|owned| fields::entries(owned));
    let worked = writes.filter_map(|entry| entry["time"].time()).max();
    let latest = asked.max(refused).max(worked);
    latest.is_some_and(|since| now.duration_since(since) >= patience)
}

pub const UNSEEN: &str = "its controller has not seen the change";

pub fn explain(condition: &Value) -> String {
    let parts = [condition["reason"].text(), condition["message"].text()];
    let present = parts.into_iter().filter(|part| !part.is_empty());
    present.collect::<Vec<_>>().join(": ")
}

pub fn failure(live: &Object, condition: &Value) -> Finding {
    let cause = format!("failed: {}", explain(condition));
    Reason::Unhealthy.finding(cause).on(live.id())
}
