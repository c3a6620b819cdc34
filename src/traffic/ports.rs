//! Finds the ports that a Service can hold while its pods change.

use serde_json::Value;

use super::{forms::WAIVER, pod_change::Shape, selector::Choice};
use crate::model::{Finding, Json, Object};

/// The ports for the time of the rollout, or `None` if the manifest's can be applied before it.
///
/// Added ports go first. Every old port stays as it is, with a target that reaches both
/// generations of pods.
pub fn hold(
    live: &Object,
    manifest: &Object,
    next: &Object,
    choice: &Choice,
) -> Result<Option<Vec<Value>>, Finding> {
    let (old, new) = (live["spec"]["ports"].items(), next["spec"]["ports"].items());
    let mut held = Vec::new();
    let mut successors = Vec::new();
    let mut must_wait = false;
    for port in old {
        let successor = new
            .iter()
            .find(|it| it["name"] == port["name"])
            .or_else(|| new.iter().find(|it| collide(it, port)));
        let mut kept = port.clone();
        if let Some(successor) = successor {
            kept["targetPort"] = bridge(port, &successor["targetPort"], choice)?;
            successors.push(successor);
        }
        must_wait |= successor.is_none_or(|it| {
            ["name", "port", "targetPort"]
                .iter()
                .any(|key| it[key] != kept[key])
        });
        // The server keeps a node port by the port's name. Sending it would make it repot's own.
        kept.forget("nodePort");
        held.push((kept, successor));
    }
    if !must_wait {
        return Ok(None);
    }

    let written = |port: &Value| {
        manifest["spec"]["ports"]
            .items()
            .iter()
            .find(|it| it["name"] == port["name"])
    };
    let added = new
        .iter()
        .filter(|port| !successors.contains(port) && !old.iter().any(|it| collide(it, port)));
    let added: Vec<_> = added.filter_map(written).cloned().collect();
    let several = held.len() + added.len() > 1;
    let finish = |(mut kept, successor): (Value, Option<&Value>)| {
        if several && kept["name"].is_null() {
            kept["name"] = successor
                .and_then(|it| it["name"].as_str())
                .unwrap_or("held")
                .into();
        }
        if let Some(node_port) = successor
            .and_then(written)
            .and_then(|it| it.get("nodePort"))
        {
            kept["nodePort"] = node_port.clone();
        }
        kept
    };
    Ok(Some(held.into_iter().map(finish).chain(added).collect()))
}

/// A Service's ports, with the number in place of each target's name that its pods are losing.
pub fn following(live: &Object, choice: &Choice) -> Vec<Value> {
    let follow = |port: &Value| {
        let (target, mut port) = (&port["targetPort"], port.clone());
        let mut losing = choice
            .served()
            .filter(|life| resolve(target, &life.after).is_none());
        if let Some(number) = losing.find_map(|life| resolve(target, life.before.as_ref()?)) {
            port["targetPort"] = number.into();
        }
        port
    };
    live["spec"]["ports"].items().iter().map(follow).collect()
}

fn collide(a: &Value, b: &Value) -> bool {
    a["port"] == b["port"] && a["protocol"] == b["protocol"]
}

/// A target that reaches the right port of the old pods and of the new: a renamed port's number,
/// or a renumbered port's name.
fn bridge(port: &Value, new: &Value, choice: &Choice) -> Result<Value, Finding> {
    let old = &port["targetPort"];
    let staying = choice
        .served()
        .filter(|life| choice.wants(life) && life.rolls);
    let passages: Vec<_> = staying
        .filter_map(|life| {
            let before = life.before.as_ref()?;
            Some((life, before, resolve(old, before)?))
        })
        .collect();

    if let Some((life, ..)) = passages
        .iter()
        .find(|(life, ..)| resolve(new, &life.after).is_none())
    {
        let cause = format!(
            "port {} would lose {}, which have no port named {new}",
            port["port"],
            life.describe()
        );
        return Err(Finding::new(cause).remedy(format!(
            "change its targetPort in the same revision; {WAIVER}"
        )));
    }
    let works = |target: &Value| {
        passages.iter().all(|(life, before, from)| {
            let to = resolve(new, &life.after).unwrap_or(*from);
            reaches(target, before, *from, to) && reaches(target, &life.after, to, *from)
        })
    };
    let aliases = passages
        .first()
        .into_iter()
        .flat_map(|(_, before, number)| {
            let names = before
                .ports
                .iter()
                .filter(move |(name, it)| it == number && !name.is_empty());
            names
                .map(|(name, _)| Value::from(name.as_str()))
                .chain([Value::from(*number)])
        });
    [old.clone(), new.clone()]
        .into_iter()
        .chain(aliases)
        .find(works)
        .ok_or_else(|| {
            Finding::new(format!(
                "no target of port {} reaches both the old pods ({old}) and the new ({new})",
                port["port"]
            ))
            .remedy(format!(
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
        pod.ports
            .iter()
            .find(|(name, _)| target == name)
            .map(|(_, number)| *number)
    })
}
