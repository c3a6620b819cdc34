//! What may keep repot from taking a pod down. Every eviction and every deletion passes this list.

use super::restarts::{Due, Reason};
use crate::{
    health::{pods, rollout::Rollout},
    model::{
        annotations,
        next::{Next, Wait},
        object::{Json, Kind, Object},
        observed::{Observed, Reading},
        request::Write,
        workload::{self, is_ready},
    },
};

/// A pod that is next, among all that are due.
#[derive(Clone, Copy)]
pub struct Candidate<'a> {
    pub workload: &'a Object,
    pub first: Due<'a>,
    pub due: &'a [Due<'a>],
}

/// A gate gives its reason while it is closed.
type Gate = fn(&Observed, Candidate) -> Reading<Option<Wait>>;

const GATES: [Gate; 2] = [paused, peers];

pub fn closed(seen: &Observed, candidate: Candidate) -> Reading<Option<Wait>> {
    for gate in GATES {
        if let Some(wait) = gate(seen, candidate)? {
            return Ok(Some(wait));
        }
    }
    Ok(None)
}

/// The last gate is the budget. The server checks it together with the eviction, and a refusal
/// becomes the reason to wait. It refuses to evict from a set that is down, however little the pod
/// does, so a failing pod is deleted.
pub fn take_down(due: Due) -> Next {
    if due.reason == Reason::Failing {
        let words = format!("delete the outdated, failing {}", pods::explain(due.pod));
        return Next::write(Write::delete(due.pod), words);
    }
    Next::write(Write::evict(due.pod), format!("evict {}", due.pod.name()))
}

#[expect(clippy::unnecessary_wraps, reason = "it has the type of a gate")]
fn paused(_: &Observed, candidate: Candidate) -> Reading<Option<Wait>> {
    Ok(annotations::pause(candidate.workload, None, ""))
}

/// Every other pod is available. A failing pod serves nobody, and waits for none.
fn peers(seen: &Observed, candidate: Candidate) -> Reading<Option<Wait>> {
    if candidate.first.reason == Reason::Failing {
        return Ok(None);
    }
    if !candidate.workload.is(&Kind::STATEFUL_SET) {
        return shortfall(seen, candidate.workload, candidate.due.len());
    }
    let (set, pod) = (candidate.workload, candidate.first.pod);
    let (rollout, now) = (Rollout::read(seen, set)?, seen.now()?);
    // Two outdated pods that are not ready would wait for each other.
    let is_down_too = |other: &Object| {
        let is_due = candidate.due.iter().any(|due| due.pod.uid() == other.uid());
        is_due && !is_ready(other) && !is_ready(pod)
    };
    let awaited: Vec<_> = rollout
        .wanted()
        .map(|(_, other)| other)
        .filter(|other| other.uid() != pod.uid() && !is_down_too(other))
        .filter(|other| !pods::is_available(other, set, now))
        .collect();
    // An ordered set creates no pod above one that is not ready.
    let waits_for_it = |missing: &i64| {
        let is_above = Some(*missing) > workload::ordinal(set.name(), pod.name());
        is_above && workload::is_ordered(set) && !is_ready(pod)
    };
    let missing = rollout.missing().find(|missing| !waits_for_it(missing));
    if awaited.is_empty() && missing.is_none() {
        return Ok(None);
    }
    let reason = format!(
        "{} is next to restart, once the other pods are available",
        pod.name()
    );
    let missing = missing.map(|ordinal| format!("pod {}-{ordinal} does not exist", set.name()));
    let why = missing.or_else(|| pods::explain_worst(awaited));
    Ok(Some(Wait::new(set.id(), reason).because(why)))
}

/// The wait of a Deployment or a DaemonSet that lacks a pod. Its status does not show an eviction at once.
pub fn shortfall(seen: &Observed, live: &Object, left: usize) -> Reading<Option<Wait>> {
    let selected = seen.select(&Kind::POD, live.namespace(), workload::selector(live))?;
    let own = || selected.iter().filter(|pod| workload::runs(live, pod));
    let now = seen.now()?;
    let available = own()
        .filter(|pod| pods::is_available(pod, live, now))
        .count();
    let scheduled = live["status"]["desiredNumberScheduled"].number();
    let wanted = live["spec"]["replicas"].as_i64().unwrap_or(scheduled);
    let is_short = usize::try_from(wanted).is_ok_and(|wanted| available < wanted);
    let reason = format!("{left} pods are left to restart, and one is not back yet");
    Ok(is_short.then(|| Wait::new(live.id(), reason).because(pods::explain_worst(own()))))
}
