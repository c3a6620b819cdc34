//! What the bridges of a lost journal have left: labels on pods, and probes.

use std::collections::BTreeSet;

use super::{
    FORM,
    forms::selectors,
    pod_change::MARK,
    steps::{PROBE, is_held_by, proof, unmarking},
};
use crate::model::{
    fields::{self, SCRATCH},
    prelude::*,
};

#[derive(Default)]
pub struct Remains {
    /// What clears away all that no Service needs.
    pub writes: Vec<Write>,
    pub waits: Vec<Wait>,
    /// Whether a Service still selects by its temporary label, which only a rollout can end.
    pub is_needed: bool,
}

/// The remains of `manager`'s bridges, and of those whose Service is gone. None of its journals
/// may be in its critical steps.
pub fn remains(seen: &Observed, namespace: &str, manager: &str) -> Reading<Remains> {
    let services = seen.services(namespace)?;
    let pods = seen.pods(namespace)?;
    let is_ours = |service: &Service| {
        fields::has_manager(service, manager)
            && (!service.labels().contains_key(FORM) || is_held_by(service, manager))
    };
    let is_spare = |service: Option<&Service>| {
        service.is_none_or(|service| is_ours(service) && !is_on_a_bridge(service))
    };

    let (mut writes, mut waits) = (Vec::new(), Vec::new());
    let all_keys = pods.iter().flat_map(|pod| pod.labels().into_keys());
    let keys: BTreeSet<_> = all_keys.collect();
    for (key, name) in keys
        .iter()
        .filter_map(|key| Some((key, key.strip_prefix(MARK)?)))
    {
        let service = services.iter().find(|service| service.name() == name);
        if !is_spare(service) {
            continue;
        }
        let marked = pods.iter().filter(|pod| pod.labels().contains_key(key));
        match lag(seen, service)? {
            Some(wait) => waits.push(wait),
            None => writes.extend(marked.map(|pod| unmarking(pod, key))),
        }
    }
    for probe in services {
        if let Some(uid) = probed(probe)
            && !probe.is_terminating()
            && is_spare(
                services
                    .iter()
                    .find(|service| service.uid().starts_with(uid)),
            )
        {
            writes.push(Write::delete(probe));
        }
    }
    let is_needed = services
        .iter()
        .any(|service| is_ours(service) && is_on_a_bridge(service));
    Ok(Remains {
        writes,
        waits,
        is_needed,
    })
}

/// If this is a bridge's probe, the start of the UID of the Service that it is for.
pub fn probed(service: &Service) -> Option<&str> {
    let uid = service.name().strip_prefix(PROBE)?;
    fields::has_manager(service, SCRATCH).then_some(uid)
}

fn is_on_a_bridge(service: &Service) -> bool {
    let selector = service.selector();
    selector.keys().any(|key| key.starts_with(MARK))
}

/// The controller must know the Service's new selector before the pods lose the label.
fn lag(seen: &Observed, service: Option<&Service>) -> Reading<Option<Wait>> {
    let has_slices =
        |service: &&Service| !selectors(service).is_empty() && !service.is_external_name();
    let proven = service
        .filter(has_slices)
        .map(|service| proof(seen, service, &[]));
    Ok(match proven.transpose()? {
        Some(Next::Wait(wait)) => Some(wait),
        _ => None,
    })
}
