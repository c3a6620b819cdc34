//! Decides how a Service gets through a revision.

use serde_json::{Value, json};

use super::{
    PodChange,
    forms::{Move, Subject, WAIVER, routed, routing, selectors},
    ports, selector,
};
use crate::model::{labels, prelude::*};

/// Refuses a manifest that takes the selector off a Service with pods. Its endpoints would freeze,
/// and be wrong from the first restart on.
pub fn check_selector_stays(service: &Subject, pod_changes: &[PodChange]) -> Result<(), Finding> {
    let Some((_, next)) = service.change else {
        return Ok(());
    };
    let old = service.live.as_service().selector();
    let is_dropped = next.is(&Kind::SERVICE) && selectors(next).is_empty();
    if !is_dropped || service.is_waived || next.as_service().is_external_name() {
        return Ok(());
    }
    let choice = selector::Choice::new(&old, &Labels::new(), pod_changes);
    let served = choice
        .served()
        .find(|pod| pod.name.is_some() && !pod.waived);
    served.map_or(Ok(()), |pod| {
        let cause = format!("without a selector it would lose {}", pod.describe());
        let remedy = format!("keep the selector {}; {WAIVER}", labels::show(&old));
        Err(Reason::SelectorMissesPods.finding(cause).remedy(remedy))
    })
}

/// Decides how a Service gets through a revision, given the changes of all pods in its namespace.
///
/// The answer is the move and the workloads whose rollout it waits for, or `None` where the Service
/// can be applied like any other object.
pub fn route(
    service: &Subject,
    pod_changes: &[PodChange],
) -> Result<Option<(Move, Vec<ObjectId>)>, Finding> {
    let (manifest, next) = service.change.unwrap_or((service.live, service.live));
    let (live, next) = (service.live.as_service(), next.as_service());
    let (old, new) = (live.selector(), next.selector());
    let choice = selector::Choice::new(&old, &new, pod_changes);

    let waived = service.is_waived || choice.related().any(|pod| pod.waived);
    // An ExternalName Service has no endpoints, whatever its selector says.
    if waived || live.is_external_name() || next.is_external_name() || !choice.serves_a_pod() {
        return Ok(None);
    }
    choice.check_the_end()?;
    // Pods that all go at once leave nothing to hold on to, and their successors may need the Service.
    let goes_at_once = choice.served().all(|pod| pod.is_recreated);
    let ((held, bridge), ports) = if goes_at_once {
        ((new.clone(), None), None)
    } else {
        (
            choice.decide()?,
            ports::hold(live, manifest.as_service(), next, &choice)?,
        )
    };

    let rolling = choice.related().filter(|pod| pod.rolls);
    let mut awaited: Vec<_> = rolling.filter_map(|pod| pod.owner.clone()).collect();
    awaited.sort();
    awaited.dedup();
    if awaited.is_empty() || (old == new && ports.is_none()) {
        return Ok(None);
    }
    let ports = ports.map_or_else(|| manifest["spec"]["ports"].clone(), Value::from);
    let first = routed(
        manifest.as_service(),
        &json!({"selector": held, "ports": ports}),
    );
    let uid = service.live.uid().to_owned();
    let old = routing(service.live.as_service());
    Ok(Some((
        Move {
            uid,
            old,
            first,
            bridge,
            last: manifest.clone(),
        },
        awaited,
    )))
}
