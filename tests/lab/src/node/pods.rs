//! The life of a pod. The names of its images decide how it goes.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::{Latest, NAME, Node, claims, insist, now, once};
use crate::api::member;
use crate::object::Object;

const START: Duration = Duration::from_millis(300);
const SLOW_START: Duration = Duration::from_secs(5);
const STOP: Duration = Duration::from_millis(100);

/// From the range set aside for benchmarks, which routes nowhere. An EndpointSlice would refuse
/// a loopback address.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

#[derive(Clone, Copy, PartialEq)]
enum Container {
    Creating,
    Unpullable,
    Crashing,
    Ready,
}

impl Container {
    fn outcome(image: &str) -> Self {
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

pub(super) async fn tend(node: Arc<Node>, mut latest: Latest) -> Option<()> {
    let pod = latest.borrow().clone();
    let path = member("pods", pod.namespace(), pod.name());
    tokio::select! {
        biased;
        _ = once(&mut latest, Object::is_terminating) => {}
        () = start(&node, &pod, &path) => {}
    }
    once(&mut latest, Object::is_terminating).await?;
    sleep(STOP).await;
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
    insist(|| node.api.delete(&path, &options)).await.map(drop)
}

/// Every write names the UID, since a StatefulSet's next pod has the same name.
async fn start(node: &Node, pod: &Value, path: &str) {
    claims::wait_until_bound(node, pod).await;
    if pod.text("/spec/nodeName").is_empty() {
        let path = format!("{path}/binding");
        let binding = json!({
            "metadata": {"name": pod.name(), "uid": pod.uid()},
            "target": {"name": NAME},
        });
        insist(|| node.api.create(&path, &binding)).await;
    }
    claims::mount(node, pod).await;

    let path = format!("{path}/status");
    let number = node.pods_started.fetch_add(1, Ordering::Relaxed);
    let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number).to_string();
    let mut creating = status(pod, |_| Container::Creating);
    creating["status"]["podIP"] = json!(address);
    creating["status"]["podIPs"] = json!([{"ip": address}]);
    creating["status"]["startTime"] = json!(now());
    insist(|| node.api.merge(&path, &creating)).await;

    let mut containers = pod.items("/spec/containers").iter();
    let slow = containers.any(|container| container.text("/image").contains("slow"));
    sleep(if slow { SLOW_START } else { START }).await;
    let started = status(pod, Container::outcome);
    insist(|| node.api.merge(&path, &started)).await;
}

fn status(pod: &Value, state_of: impl Fn(&str) -> Container) -> Value {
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
    let conditions = [
        ("PodScheduled", true),
        ("Initialized", true),
        ("ContainersReady", ready),
        ("Ready", ready),
    ]
    .map(|(name, holds)| {
        let value = if holds { "True" } else { "False" };
        json!({"type": name, "status": value, "lastTransitionTime": now})
    });
    json!({
        "metadata": {"uid": pod.uid()},
        "status": {
            "phase": if pending { "Pending" } else { "Running" },
            "conditions": conditions,
            "containerStatuses": statuses,
        },
    })
}
