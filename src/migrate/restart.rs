//! Restarts the pods of a Deployment or a DaemonSet under `restart: all`.

use crate::{
    health::{self, pods},
    model::{
        next::{Next, Wait},
        object::{Json, Kind, Object},
        observed::{Observed, Reading},
        request::Write,
        workload,
    },
};

/// Evicts one of `stale_pods` at a time, once Kubernetes has finished its own roll.
pub fn next(seen: &Observed, live: &Object, stale_pods: &[String]) -> Reading<Next> {
    let wait = health::check(seen, live)?;
    if wait.is_some() || stale_pods.is_empty() {
        return Ok(wait.into());
    }
    let selected = seen.select(&Kind::POD, live.namespace(), workload::selector(live))?;
    let own: Vec<_> = selected
        .iter()
        .filter(|pod| workload::runs(live, pod))
        .collect();
    // The workload's status does not show an eviction at once.
    let now = seen.now()?;
    let available = own
        .iter()
        .filter(|pod| pods::is_available(pod, live, now))
        .zip(1..)
        .last()
        .map_or(0, |(_, count)| count);
    let wanted = live["spec"]["replicas"]
        .as_i64()
        .unwrap_or_else(|| live["status"]["desiredNumberScheduled"].number());
    let stale: Vec<_> = own
        .iter()
        .filter(|pod| workload::is_active(pod) && stale_pods.iter().any(|uid| uid == pod.uid()))
        .collect();
    if available < wanted {
        let wait = Wait::new(
            live.id(),
            format!(
                "{} pods are left to restart, and one is not back yet",
                stale.len()
            ),
        );
        return Ok(Next::Wait(wait.because(pods::explain_worst(own))));
    }
    Ok(stale.first().map_or(Next::Done, |pod| {
        Next::write(Write::evict(pod), format!("evict {}", pod.name()))
    }))
}
