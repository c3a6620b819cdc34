//! The life of a pod. The names of its images decide how it goes.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use super::programs::Launch;
use super::status::{self, Container, Ending};
use super::{Latest, Node, claims, insist, now, once, scheduler};
use crate::api::member;
use crate::object::Object;
use crate::process::Job;

const START: Duration = Duration::from_millis(300);
const SLOW_START: Duration = Duration::from_secs(5);
const STOP: Duration = Duration::from_millis(100);
/// A pod with this finalizer stands for one that takes long to stop.
const DRAINING: &str = "example.com/drain";

/// From the range set aside for benchmarks, which routes nowhere. An EndpointSlice would refuse
/// a loopback address.
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 18, 0, 1);

pub(super) async fn tend(node: Arc<Node>, mut latest: Latest) -> Option<()> {
    let mut job = None;
    let updates = latest.clone();
    tokio::select! {
        biased;
        _ = once(&mut latest, Object::is_terminating) => {}
        _ = live(&node, updates, &mut job) => {}
    }
    let pod = once(&mut latest, Object::is_terminating).await?;
    // The API server ends a pod that is on no node.
    if pod.text("/spec/nodeName").is_empty() {
        return None;
    }
    let tenant = node.tenant(pod.namespace());
    tenant.until_reachable().await;
    if let Some(job) = &mut job {
        job.kill().await;
    }
    sleep(STOP).await;
    let pod = latest.borrow().clone();
    let finalizers = pod.items("/metadata/finalizers");
    // Without a finalizer the pod is gone before anyone could read this.
    if !finalizers.is_empty() && !finalizers.contains(&DRAINING.into()) && !pod.is_finished() {
        report(
            &node,
            &pod,
            &status::ended(&pod, &Ending::on_deletion(&pod)),
        )
        .await;
    }
    tenant.until_reachable().await;
    let path = member("pods", pod.namespace(), pod.name());
    let options = json!({"gracePeriodSeconds": 0, "preconditions": {"uid": pod.uid()}});
    insist(|| node.api.delete(&path, &options)).await.map(drop)
}

/// Takes the pod as far as it gets without being deleted.
async fn live(node: &Node, mut latest: Latest, job: &mut Option<Job>) -> Option<()> {
    let is_ungated = |pod: &Value| pod.items("/spec/schedulingGates").is_empty();
    let pod = once(&mut latest, is_ungated).await?;
    if pod.text("/spec/nodeName").is_empty() {
        scheduler::schedule(node, &pod).await;
    }
    let tenant = node.tenant(pod.namespace());
    tenant.until_reachable().await;
    let claims = scheduler::mountable_claims(node, &pod).await;
    claims::mount(node, &claims).await;

    let number = node.pods_started.fetch_add(1, Ordering::Relaxed);
    let address = Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + number).to_string();
    let mut creating = status::started(&pod, |_| Container::Creating);
    creating["status"]["podIP"] = json!(address);
    creating["status"]["podIPs"] = json!([{"ip": address}]);
    creating["status"]["startTime"] = json!(now());
    report(node, &pod, &creating).await;

    let mut containers = pod.items("/spec/containers").iter();
    let slow = containers.any(|container| container.text("/image").contains("slow"));
    sleep(if slow { SLOW_START } else { START }).await;
    let pod = latest.borrow().clone();
    let Some(launch) = Launch::of(&tenant, &pod).await else {
        let started = status::started(&pod, Container::outcome);
        return report(node, &pod, &started).await.map(drop);
    };
    // Before the process starts, so that it runs only while its pod is seen to run.
    let running = status::started(&pod, |_| Container::Ready);
    let answer = report(node, &pod, &running).await?;
    let ending = launch.finish(node, &claims, job).await;
    report(node, &pod, &status::ended(&answer, &ending)).await;
    Some(())
}

async fn report(node: &Node, pod: &Value, status: &Value) -> Option<Value> {
    node.tenant(pod.namespace()).until_reachable().await;
    let path = member("pods", pod.namespace(), pod.name()) + "/status";
    insist(|| node.api.merge(&path, status)).await
}
