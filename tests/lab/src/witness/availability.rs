//! Promise 2, for pods: a StatefulSet's go down one at a time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use serde_json::Value;

use super::state::{History, is_mover};
use crate::object::{Kind, Object};

pub(super) fn pods_down_together(history: &History) -> Vec<String> {
    let workloads = history.workloads();
    let mut were_ready: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    // Kept while a set is absent, between its delete and its create.
    let mut wanted = HashMap::new();
    let mut findings = Vec::new();
    history.replay(|_, state| {
        for set in state.all(Kind::StatefulSet) {
            wanted.insert(set.name().to_owned(), ordinals(set));
        }
        let mut serving = BTreeSet::new();
        for pod in state.all(Kind::Pod).filter(|pod| pod.is_serving()) {
            let (workload, name) = (&workloads[pod.uid()], history.renamed(pod.name()));
            if workload.kind == "StatefulSet" && !is_mover(pod) {
                let pods = were_ready.entry(history.renamed(&workload.name));
                pods.or_default().insert(name.clone());
            }
            serving.insert(name);
        }
        for (set, pods) in &mut were_ready {
            let ranges: Vec<_> = (wanted.iter())
                .filter(|(name, _)| history.renamed(name) == *set)
                .map(|(_, range)| range)
                .collect();
            let is_wanted = |ordinal| ranges.iter().any(|range| range.contains(&ordinal));
            // A pod that was scaled away is not down. Promise 1 covers the scaling.
            if !ranges.is_empty() {
                pods.retain(|pod| ordinal(pod).is_some_and(is_wanted));
            }
            let down: Vec<_> = pods.difference(&serving).map(String::as_str).collect();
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
