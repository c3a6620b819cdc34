//! Why a pod is not ready.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::Value;

use crate::model::prelude::*;

/// The reasons for which a container waits that time alone is unlikely to mend.
const FAILING: [&str; 8] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

/// The state, with its `reason` and `message`, that shows a pod to be failing and not merely slow.
fn failure(pod: &Pod) -> Option<&Value> {
    let unschedulable = pod
        .condition("PodScheduled")
        .filter(|condition| condition["reason"] == "Unschedulable");
    unschedulable.or_else(|| waiting(pod).find(|state| FAILING.contains(&state["reason"].text())))
}

fn waiting(pod: &Pod) -> impl Iterator<Item = &Value> {
    let statuses =
        ["initContainerStatuses", "containerStatuses"].map(|key| pod["status"][key].items());
    let containers = statuses.into_iter().flatten();
    containers.filter_map(|status| status["state"].get("waiting"))
}

pub fn is_failing(pod: &Pod) -> bool {
    !pod.is_terminating() && !pod.is_ready() && failure(pod).is_some()
}

/// Whether a pod has been ready for its workload's `minReadySeconds`.
pub fn is_available(pod: &Pod, workload: &Workload, now: Timestamp) -> bool {
    let least = SignedDuration::from_secs(workload["spec"]["minReadySeconds"].number());
    let since = pod.ready_since();
    pod.is_ready()
        && (least.is_zero() || since.is_some_and(|since| now.duration_since(since) >= least))
}

/// Says what keeps a pod from being ready.
pub fn explain(pod: &Pod) -> String {
    let state = failure(pod).or_else(|| waiting(pod).next());
    let reason = match state.map(|state| (state["reason"].text(), state["message"].text())) {
        _ if pod.is_terminating() => "terminating".to_owned(),
        Some((reason, "")) => reason.to_owned(),
        Some((reason, message)) => format!("{reason} ({message})"),
        None if pod.phase() == "Running" => "running, but not ready".to_owned(),
        None => pod.phase().to_lowercase(),
    };
    format!("pod {}: {reason}", pod.name())
}

/// Explains the pod that most deserves attention, if any is not ready.
pub fn explain_worst<'a>(pods: impl IntoIterator<Item = &'a Pod>) -> Option<String> {
    let unready = pods.into_iter().filter(|pod| !pod.is_ready());
    unready.min_by_key(|pod| !is_failing(pod)).map(explain)
}
