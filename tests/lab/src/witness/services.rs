//! Promise 2, for Services: each keeps the pods that it served, and takes no others.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use serde_json::Value;

use super::state::{History, State, Workload, is_mover};
use crate::object::{Kind, Object};

/// By pod name, so that a pod's replacement must be selected too. One that lacks a label which no
/// template gives, such as `role: master`, is excused: that is for its operator to give.
pub(super) fn unselected_pods(history: &History, service: &str) -> Vec<String> {
    let keys = |map: &Value| -> BTreeSet<String> {
        map.as_object()
            .into_iter()
            .flat_map(|it| it.keys().cloned())
            .collect()
    };
    let templates = history
        .versions(Kind::StatefulSet)
        .map(|set| &set["spec"]["template"]["metadata"]["labels"]);
    let from_templates: BTreeSet<_> = templates.flat_map(keys).collect();
    let labels = |pod: &Value| keys(&pod["metadata"]["labels"]);
    let selectors = history
        .start
        .get(Kind::Service, service)
        .map(|it| keys(&it["spec"]["selector"]));
    let at_run_time = &selectors.unwrap_or_default() - &from_templates;
    let first_pods: HashSet<_> = history.start.all(Kind::Pod).map(Object::uid).collect();
    let is_excused =
        |pod: &Value| !first_pods.contains(pod.uid()) && !at_run_time.is_subset(&labels(pod));

    let name = |pod: &Value| history.renamed(pod.name());
    let mut served: BTreeSet<_> = selected(&history.start, service).map(name).collect();
    let mut findings = Vec::new();
    history.replay(|_, state| {
        if is_retired(history, state, service) {
            return;
        }
        for pod in state.all(Kind::Pod).filter(|pod| pod.is_serving()) {
            if selects(state, service, pod) {
                served.insert(name(pod));
            } else if served.contains(&name(pod)) && !is_excused(pod) {
                findings.push(format!(
                    "Service {service} did not select the ready pod {}, which it had served ({})",
                    pod.name(),
                    describe_selector(state, service),
                ));
            }
        }
    });
    findings
}

pub(super) fn dropped_endpoints(history: &History, service: &str) -> Vec<String> {
    let mut listed = BTreeMap::new();
    let mut serving = HashSet::new();
    // The slices lag: they may drop a pod for a lapse from which it has already recovered.
    let mut lapsed = HashSet::new();
    let mut findings = Vec::new();
    history.replay(|_, state| {
        let pods = state.all(Kind::Pod).filter(|pod| pod.is_serving());
        let serving_now: HashSet<_> = pods.map(|pod| pod.uid().to_owned()).collect();
        lapsed.extend(serving.difference(&serving_now).cloned());
        serving = serving_now;

        let listed_now = ready_endpoints(state, service);
        for (uid, pod) in &listed {
            if !listed_now.contains_key(uid)
                && !lapsed.remove(uid)
                && serving.contains(uid)
                && !is_retired(history, state, service)
            {
                findings.push(format!(
                    "the EndpointSlices of Service {service} dropped the ready pod {pod}"
                ));
            }
        }
        listed = listed_now;
    });
    findings
}

pub(super) fn foreign_pods(history: &History, service: &str) -> Vec<String> {
    let workloads = history.workloads();
    let renamed = |workload: &Workload| (workload.kind.clone(), history.renamed(&workload.name));
    let meant: BTreeSet<_> = selected(&history.start, service)
        .chain(selected(&history.end, service))
        .map(|pod| renamed(&workloads[pod.uid()]))
        .collect();
    let mut findings = Vec::new();
    history.replay(|_, state| {
        for pod in selected(state, service).filter(|pod| !pod.is_finished()) {
            let workload = &workloads[pod.uid()];
            if !meant.contains(&renamed(workload)) {
                findings.push(format!(
                    "Service {service} selected pod {} of {workload}, \
                     which it served neither at the start nor at the end ({})",
                    pod.name(),
                    describe_selector(state, service),
                ));
            }
        }
    });
    findings
}

/// The number of ready pods in the Service's slices: at the start, and after each change of it.
pub(super) fn endpoint_counts(history: &History, service: &str) -> Vec<(Duration, usize)> {
    let mut counts = Vec::new();
    history.replay(|time, state| {
        let pods: BTreeSet<_> = ready_endpoints(state, service).into_values().collect();
        counts.push((time, pods.len()));
    });
    counts.dedup_by_key(|(_, count)| *count);
    counts
}

/// Whether the slices list every ready pod that their Services select.
pub(super) fn are_settled(state: &State) -> bool {
    let mut services = state.all(Kind::Service);
    services.all(|service| {
        let listed = ready_endpoints(state, service.name());
        selected(state, service.name())
            .all(|pod| !pod.is_serving() || listed.contains_key(pod.uid()))
    })
}

/// A Service that is removed for good owes its pods nothing more. One that comes back does.
fn is_retired(history: &History, state: &State, service: &str) -> bool {
    let is_gone = |state: &State| {
        let service = state.get(Kind::Service, service);
        service.is_none_or(Object::is_terminating)
    };
    is_gone(state) && is_gone(&history.end)
}

fn selected<'a>(state: &'a State, service: &'a str) -> impl Iterator<Item = &'a Value> {
    let pods = state.all(Kind::Pod);
    pods.filter(move |pod| selects(state, service, pod))
}

fn selects(state: &State, service: &str, pod: &Value) -> bool {
    let labels = &pod["metadata"]["labels"];
    state
        .get(Kind::Service, service)
        .filter(|service| service["spec"]["type"] != "ExternalName")
        .and_then(|service| service["spec"]["selector"].as_object())
        .is_some_and(|selector| selector.iter().all(|(key, value)| labels[key] == *value))
        && !is_mover(pod)
}

fn describe_selector(state: &State, service: &str) -> String {
    match state.get(Kind::Service, service) {
        Some(service) => format!("its selector was {}", service["spec"]["selector"]),
        None => "it was absent".to_owned(),
    }
}

/// Pod names by UID.
fn ready_endpoints(state: &State, service: &str) -> BTreeMap<String, String> {
    state
        .all(Kind::EndpointSlice)
        .filter(|slice| slice["metadata"]["labels"]["kubernetes.io/service-name"] == service)
        .flat_map(|slice| slice.items("/endpoints"))
        .filter(|endpoint| endpoint["conditions"]["ready"] != false)
        .filter_map(|endpoint| endpoint.get("targetRef"))
        .filter(|pod| {
            !state
                .get(Kind::Pod, pod.text("/name"))
                .is_some_and(is_mover)
        })
        .map(|pod| (pod.text("/uid").to_owned(), pod.text("/name").to_owned()))
        .collect()
}
