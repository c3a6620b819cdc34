//! Finds the ports that a Service can hold while its pods change.

use serde_json::Value;

use super::{forms::WAIVER, pod_change::Shape, selector::Choice};
use crate::model::prelude::*;

/// The ports for the time of the rollout, or `None` if the manifest's can be applied before it.
///
/// Added ports go first. Every old port stays as it is, with a target that reaches both
/// generations of pods.
pub fn hold(
    live: &Service,
    manifest: &Service,
    next: &Service,
    choice: &Choice,
) -> Result<Option<Vec<Value>>, Finding> {
    let (old, new) = (live.ports(), next.ports());
    let mut held = Vec::new();
    let mut successors = Vec::new();
    let mut must_wait = false;
    for port in old {
        let successor = namesake(new, port).or_else(|| new.iter().find(|new| collide(new, port)));
        let mut kept = port.clone();
        if let Some(successor) = successor {
            kept["targetPort"] = bridge(port, &successor["targetPort"], choice)?;
            successors.push(successor);
        }
        must_wait |= successor.is_none_or(|successor| {
            ["name", "port", "targetPort"]
                .iter()
                .any(|key| successor[key] != kept[key])
        });
        // The server keeps a node port by the port's name. Sending it would make it repot's own.
        kept.forget("nodePort");
        held.push((kept, successor));
    }
    if !must_wait {
        return Ok(None);
    }

    let written = |port: &Value| namesake(manifest.ports(), port);
    let added = new
        .iter()
        .filter(|port| !successors.contains(port) && !old.iter().any(|old| collide(old, port)));
    let added: Vec<_> = added.filter_map(written).cloned().collect();
    let several = held.len() + added.len() > 1;
    let finish = |(mut kept, successor): (Value, Option<&Value>)| {
        if several && kept["name"].is_null() {
            let name = successor.and_then(|successor| successor["name"].as_str());
            kept["name"] = name.unwrap_or("held").into();
        }
        if let Some(node_port) = successor.and_then(|port| written(port)?.get("nodePort")) {
            kept["nodePort"] = node_port.clone();
        }
        kept
    };
    Ok(Some(held.into_iter().map(finish).chain(added).collect()))
}

/// A Service's ports, with the number in place of each target's name that its pods are losing.
pub fn following(live: &Service, choice: &Choice) -> Vec<Value> {
    let follow = |port: &Value| {
        let (target, mut port) = (&port["targetPort"], port.clone());
        let mut losing = choice
            .served()
            .filter(|pod| resolve(target, &pod.after).is_none());
        if let Some(number) = losing.find_map(|pod| resolve(target, pod.before.as_ref()?)) {
            port["targetPort"] = number.into();
        }
        port
    };
    live.ports().iter().map(follow).collect()
}

fn collide(a: &Value, b: &Value) -> bool {
    a["port"] == b["port"] && a["protocol"] == b["protocol"]
}

/// A target that reaches the right port of the old pods and of the new: a renamed port's number,
/// or a renumbered port's name.
fn bridge(port: &Value, new: &Value, choice: &Choice) -> Result<Value, Finding> {
    let old = &port["targetPort"];
    let staying = choice.served().filter(|pod| choice.wants(pod) && pod.rolls);
    let passages: Vec<_> = staying
        .filter_map(|pod| {
            let before = pod.before.as_ref()?;
            Some((pod, before, resolve(old, before)?))
        })
        .collect();

    if let Some((pod, ..)) = passages
        .iter()
        .find(|(pod, ..)| resolve(new, &pod.after).is_none())
    {
        let cause = format!(
            "port {} would lose {}, which have no port named {new}",
            port["port"],
            pod.describe()
        );
        let remedy = format!("change its targetPort in the same revision; {WAIVER}");
        return Err(Reason::SelectorMissesPods.finding(cause).remedy(remedy));
    }
    let works = |target: &Value| {
        passages.iter().all(|(pod, before, from)| {
            let to = resolve(new, &pod.after).unwrap_or(*from);
            reaches(target, before, *from, to) && reaches(target, &pod.after, to, *from)
        })
    };
    let aliases = passages
        .first()
        .into_iter()
        .flat_map(|(_, before, number)| {
            let ports = before.ports.iter();
            let names = ports.filter(move |(name, other)| other == number && !name.is_empty());
            names
                .map(|(name, _)| Value::from(name.as_str()))
                .chain([Value::from(*number)])
        });
    let mut candidates = [old.clone(), new.clone()].into_iter().chain(aliases);
    candidates.find(works).ok_or_else(|| {
        let cause = format!(
            "no target of port {} reaches both the old pods ({old}) and the new ({new})",
            port["port"]
        );
        Reason::SelectorMissesPods.finding(cause).remedy(format!(
            "first commit a name for the container port, and keep it in this change; {WAIVER}"
        ))
    })
}

/// Whether a target leads to a pod's own port, or to the other generation's if the pod has that too.
fn reaches(target: &Value, pod: &Shape, own: i64, other: i64) -> bool {
    let has_other = pod.ports.iter().any(|(_, number)| *number == other);
    resolve(target, pod).is_some_and(|number| number == own || (number == other && has_other))
}

fn resolve(target: &Value, pod: &Shape) -> Option<i64> {
    target.as_i64().or_else(|| {
        let named = pod.ports.iter().find(|(name, _)| target == name);
        named.map(|(_, number)| *number)
    })
}

fn namesake<'a>(ports: &'a [Value], port: &Value) -> Option<&'a Value> {
    ports.iter().find(|other| other["name"] == port["name"])
}
