//! Promise 2, for pods: a StatefulSet's go down one at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use serde_json::Value;

use super::state::History;
use crate::object::{Kind, Object};

pub(super) fn pods_down_together(history: &History) -> Vec<String> {
    let workloads = history.workloads();
    let mut were_ready: BTreeMap<&str, BTreeSet<String>> = BTreeMap::new();
    // Kept while a set is absent, between its delete and its create.
    let mut wanted = HashMap::new();
    let mut findings = Vec::new();
    history.replay(|_, state| {
        for set in state.all(Kind::StatefulSet) {
            wanted.insert(set.name().to_owned(), ordinals(set));
        }
        for pod in state.all(Kind::Pod).filter(|pod| pod.is_serving()) {
            let workload = &workloads[pod.uid()];
            if workload.kind == "StatefulSet" {
                let pods = were_ready.entry(&workload.name).or_default();
                pods.insert(pod.name().to_owned());
            }
        }
        for (set, pods) in &mut were_ready {
            // A pod that was scaled away is not down. Promise 1 covers the scaling.
            if let Some(wanted) = wanted.get(*set) {
                pods.retain(|pod| ordinal(pod).is_some_and(|ordinal| wanted.contains(&ordinal)));
            }
            let down: Vec<_> = pods
                .iter()
                .map(String::as_str)
                .filter(|pod| !state.get(Kind::Pod, pod).is_some_and(Object::is_serving))
                .collect();
            if down.len() > 1 {
                let down = down.join(", ");
                findings.push(format!(
                    "pods {down} of StatefulSet {set} were down at once"
                ));
            }
        }
    });
    findings
}

fn ordinals(set: &Value) -> Range<u64> {
    let first = set["spec"]["ordinals"]["start"].as_u64().unwrap_or(0);
    first..first + set["spec"]["replicas"].as_u64().unwrap_or(1)
}

fn ordinal(pod: &str) -> Option<u64> {
    pod.rsplit_once('-')?.1.parse().ok()
}
