//! The statuses that the node writes for a pod, as merge patches.
//!
//! Each names the UID, since a StatefulSet's next pod has the same name.

use serde_json::{Value, json};

use super::now;
use crate::object::Object;

const KILLED: i32 = 137;
const EVICTION: &str = "The node was low on resource: ephemeral-storage.";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Container {
    Creating,
    Unpullable,
    Crashing,
    Ready,
}

impl Container {
    pub fn outcome(image: &str) -> Self {
        if image.contains("broken") {
            Self::Unpullable
        } else if image.contains("crash") {
            Self::Crashing
        } else {
            Self::Ready
        }
    }

    fn status(self, spec: &Value, now: &str) -> Value {
        let state = match self {
            Self::Creating => json!({"waiting": {"reason": "ContainerCreating"}}),
            Self::Unpullable => json!({"waiting": {
                "reason": "ImagePullBackOff",
                "message": format!("Back-off pulling image {}", spec["image"]),
            }}),
            Self::Crashing => json!({"waiting": {
                "reason": "CrashLoopBackOff",
                "message": "back-off 10s restarting failed container",
            }}),
            Self::Ready => json!({"running": {"startedAt": now}}),
        };
        json!({
            "name": spec["name"],
            "image": spec["image"],
            "imageID": "",
            "state": state,
            "ready": self == Self::Ready,
            "started": self == Self::Ready,
            "restartCount": if self == Self::Crashing { 3 } else { 0 },
        })
    }
}

pub(super) enum Ending {
    /// With the exit code and the termination message.
    Exit(i32, String),
    Evicted,
}

impl Ending {
    /// A server that is asked to stop ends well. Anything else is cut short.
    pub fn on_deletion(pod: &Value) -> Self {
        let is_server = pod["spec"]["restartPolicy"] == "Always" && pod.has_condition("Ready");
        Self::Exit(if is_server { 0 } else { KILLED }, String::new())
    }
}

pub(super) fn unschedulable(pod: &Value, reason: &str) -> Value {
    let mut condition = condition("PodScheduled", false);
    condition["reason"] = "Unschedulable".into();
    condition["message"] = format!("0/1 nodes are available: {reason}.").into();
    json!({"metadata": {"uid": pod.uid()}, "status": {"conditions": [condition]}})
}

pub(super) fn started(pod: &Value, state_of: impl Fn(&str) -> Container) -> Value {
    let now = now();
    let (states, statuses): (Vec<_>, Vec<_>) = pod
        .items("/spec/containers")
        .iter()
        .map(|spec| {
            let state = state_of(spec.text("/image"));
            (state, state.status(spec, &now))
        })
        .unzip();
    let pending = states.contains(&Container::Creating) || states.contains(&Container::Unpullable);
    let ready = states.iter().all(|state| *state == Container::Ready);
    let phase = if pending { "Pending" } else { "Running" };
    patch(pod, phase, ready, &statuses)
}

/// `pod` has the status that this one follows.
pub(super) fn ended(pod: &Value, ending: &Ending) -> Value {
    let (code, message) = match ending {
        Ending::Exit(code, message) => (*code, message.as_str()),
        Ending::Evicted => (KILLED, ""),
    };
    let (phase, reason) = match code {
        0 => ("Succeeded", "Completed"),
        _ => ("Failed", "Error"),
    };
    let now = now();
    let terminated = |(index, spec)| {
        let before = &pod["status"]["containerStatuses"][index];
        let mut status = Container::Creating.status(spec, &now);
        status["restartCount"] = before["restartCount"].as_u64().unwrap_or(0).into();
        status["state"] = json!({"terminated": {
            "exitCode": code,
            "reason": reason,
            "message": message,
            "startedAt": before["state"]["running"]["startedAt"],
            "finishedAt": now,
        }});
        status
    };
    let containers = pod.items("/spec/containers").iter().enumerate();
    let statuses: Vec<_> = containers.map(terminated).collect();
    let mut changes = patch(pod, phase, false, &statuses);
    if matches!(ending, Ending::Evicted) {
        changes["status"]["reason"] = "Evicted".into();
        changes["status"]["message"] = EVICTION.into();
    }
    changes
}

fn patch(pod: &Value, phase: &str, ready: bool, containers: &[Value]) -> Value {
    let own = [
        ("PodScheduled", true),
        ("Initialized", true),
        ("ContainersReady", ready),
        ("Ready", ready),
    ];
    let mut conditions = pod.items("/status/conditions").to_vec();
    conditions.retain(|other| own.iter().all(|(name, _)| other["type"] != *name));
    conditions.extend(own.map(|(name, holds)| condition(name, holds)));
    json!({
        "metadata": {"uid": pod.uid()},
        "status": {"phase": phase, "conditions": conditions, "containerStatuses": containers},
    })
}

fn condition(name: &str, holds: bool) -> Value {
    let value = if holds { "True" } else { "False" };
    json!({"type": name, "status": value, "lastTransitionTime": now()})
}
