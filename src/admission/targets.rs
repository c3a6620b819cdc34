//! Keeps a Service's target ports until its pods have the new ones.

use serde_json::{Value, json};

use super::{
    held::Held,
    holds::is_moving,
    review::{Response, Update},
};
use crate::{
    model::{Services, fields, guard::HELD_SPEC, json::containers, labels::includes, prelude::*},
    rollout::foreign,
    traffic::PodChange,
};

/// Each port with no more than what names it, and its target.
pub fn targets(ports: &[Value]) -> Vec<Value> {
    let target = |port: &Value| json!({"port": port["port"], "protocol": port["protocol"], "targetPort": port["targetPort"]});
    ports.iter().map(target).collect()
}

fn is_same_port(a: &Value, b: &Value) -> bool {
    a["port"] == b["port"] && a["protocol"] == b["protocol"]
}

/// The Service with these targets, for those of their ports that it has.
pub fn retargeted(service: &Object, targets: &[Value]) -> Object {
    service.edit(|body| {
        let ports = body["spec"].get_mut("ports").and_then(Value::as_array_mut);
        for port in ports.into_iter().flatten() {
            if let Some(target) = targets.iter().find(|target| is_same_port(target, port)) {
                port["targetPort"] = target["targetPort"].clone();
            }
        }
    })
}

/// The number of the container port that a target means, if the pod declares one.
fn declared(pod: &Pod, target: &Value) -> Option<i64> {
    let mut ports = containers(pod).flat_map(|container| container["ports"].items());
    let port = ports.find(|port| port["name"] == *target || port["containerPort"] == *target)?;
    port["containerPort"].as_i64()
}

/// The ready pods of a selector that declare the old target and not the new.
fn lost<'a>(
    seen: &'a Observed,
    service: &Service,
    old: &Value,
    new: &Value,
) -> Reading<Vec<&'a Pod>> {
    let (selector, pods) = (service.selector(), seen.pods(service.namespace())?.iter());
    let served = pods
        .filter(|pod| !selector.is_empty() && pod.is_ready() && includes(&pod.labels(), &selector));
    Ok(served
        .filter(|pod| declared(pod, old).is_some() && declared(pod, new).is_none())
        .collect())
}

/// Whether the Service can have these targets now. A pod may listen on a number that it does not declare.
pub fn are_due(seen: &Observed, live: &Service, held: &Held) -> Reading<bool> {
    let verdicts =
        all(held.spec["ports"].items().iter().map(|wanted| {
            let Some(port) = live.ports().iter().find(|port| is_same_port(port, wanted)) else {
                return Ok(true);
            };
            let lost = lost(seen, live, &port["targetPort"], &wanted["targetPort"])?;
            Ok(lost.is_empty()
                || (wanted["targetPort"].is_number() && held.has_lapsed(seen, &lost)?))
        }))?;
    Ok(!verdicts.contains(&false))
}

/// The targets with the name, or else the number, that each port has in the pod's successor.
pub fn translation(live: &Service, pod: &PodChange) -> Option<Vec<Value>> {
    let before = &pod.before.as_ref()?.ports;
    let mut translated = targets(live.ports());
    for port in &mut translated {
        let target = port["targetPort"].text();
        let is_kept = pod.after.ports.iter().any(|(name, _)| name == target);
        if let Some((_, number)) = before.iter().find(|(name, _)| name == target && !is_kept) {
            let (name, _) = pod.after.ports.iter().find(|(_, other)| other == number)?;
            port["targetPort"] = if name.is_empty() {
                json!(number)
            } else {
                json!(name)
            };
        }
    }
    Some(translated)
}

impl Update {
    /// Adds the hold of target ports to the answer about the selector.
    pub(super) fn with_targets(&self, seen: &Observed, answer: Response) -> Reading<Response> {
        let (admitted, warning) = match &answer {
            Response::Admit(admitted, warning) => (admitted, warning.clone()),
            _ => (&self.new, None),
        };
        let old = self.old.as_service();
        let former = |port: &Value| {
            let mut ports = old.ports().iter();
            let same = ports.clone().find(|old| is_same_port(old, port));
            same.or_else(|| ports.find(|old| old["name"] == port["name"]))
        };
        let (mut kept, mut is_changed) = (Vec::new(), false);
        for port in admitted.as_service().ports() {
            let Some(former) = former(port).filter(|old| old["targetPort"] != port["targetPort"])
            else {
                continue;
            };
            is_changed = true;
            let (from, to) = (&former["targetPort"], &port["targetPort"]);
            if is_moving(old) || !lost(seen, admitted.as_service(), from, to)?.is_empty() {
                kept.push(
                    json!({"port": port["port"], "protocol": port["protocol"], "targetPort": from}),
                );
            }
        }
        let is_apply = (self.manager.as_deref())
            .is_some_and(|manager| fields::applied_entry(&self.new, manager).is_some());
        let is_restated = is_moving(old) && is_apply && self.is_by_writer();
        let is_held = is_restated
            || (!kept.is_empty()
                && foreign::policy_by_cluster(seen, &self.new, &[])?.services
                    != Services::Immediate);
        if is_held {
            let wanted = json!({"ports": targets(admitted.as_service().ports())});
            let admitted = Held::note(seen, old, &retargeted(admitted, &kept), &wanted)?;
            let own = (!kept.is_empty()).then(|| Held::explain(old));
            return Ok(Response::Admit(admitted, warning.or(own)));
        }
        let supersedes = is_changed || (self.is_by_writer() && !is_moving(old));
        Ok(match admitted.annotation(HELD_SPEC) {
            Some(_) if supersedes => Response::Admit(admitted.annotated(HELD_SPEC, None), warning),
            _ => answer,
        })
    }
}
