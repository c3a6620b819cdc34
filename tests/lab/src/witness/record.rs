//! What a witness has to say.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use serde_json::Value;

use super::state::{History, State};
use super::{availability, services, storage};
use crate::object::{Kind, Object};

/// The `repot.dev/` annotations that users write.
const SETTINGS: [&str; 17] = [
    "strategy",
    "restart",
    "volumes",
    "services",
    "conflicts",
    "prune",
    "wave",
    "paused",
    "leader-selector",
    "leader-command",
    "handover-command",
    "ready-command",
    "command-container",
    "window",
    "approval",
    "snapshot-class",
    "moved-from",
];

/// What happened in a namespace while a [`Witness`](super::Witness) watched it.
#[derive(Clone, Debug)]
pub struct Record {
    broken: Vec<String>,
    endpoints: BTreeMap<String, Vec<(Duration, usize)>>,
    restarted_pods: Vec<String>,
    marks: Vec<String>,
}

impl Record {
    pub(super) fn of(history: &History) -> Self {
        let services: BTreeSet<_> = history.versions(Kind::Service).map(Object::name).collect();
        let counts = |name: &str| (name.to_owned(), services::endpoint_counts(history, name));
        let first_pods: HashSet<_> = history.start.all(Kind::Pod).map(Object::uid).collect();
        let deleted_pods = history.deletions(Kind::Pod).into_iter();
        Self {
            broken: broken_promises(history),
            endpoints: services.into_iter().map(counts).collect(),
            restarted_pods: deleted_pods
                .filter(|pod| first_pods.contains(pod.uid()))
                .map(|pod| pod.name().to_owned())
                .collect(),
            marks: marks(&history.end),
        }
    }

    /// One sentence for each breach, starting with `promise 1: ` or `promise 2: `.
    pub fn broken(&self) -> &[String] {
        &self.broken
    }

    /// The fewest ready pods that the Service's EndpointSlices listed at any moment.
    #[track_caller]
    pub fn min_endpoints(&self, service: &str) -> usize {
        let counts = self.endpoints(service).into_iter();
        counts.map(|(_, count)| count).min().unwrap_or(0)
    }

    /// The number of ready pods at the start and after each change, with the time since the start.
    #[track_caller]
    pub fn endpoints(&self, service: &str) -> Vec<(Duration, usize)> {
        let Some(counts) = self.endpoints.get(service) else {
            panic!("the witness saw no Service {service}");
        };
        counts.clone()
    }

    /// The pods of the start that were deleted or marked for deletion, in that order.
    pub fn restarted_pods(&self) -> Vec<String> {
        self.restarted_pods.clone()
    }

    /// The keys of repot's own that are left at the end, as `Kind/name key`: in labels and
    /// annotations, a pod template's too, in a Service's selector, and among the finalizers.
    pub fn marks(&self) -> Vec<String> {
        self.marks.clone()
    }
}

fn broken_promises(history: &History) -> Vec<String> {
    let mut data = storage::lost_data(history);
    data.extend(storage::lowered_replicas(history));
    let mut disruption = availability::pods_down_together(history);
    for service in history.start.all(Kind::Service).map(Object::name) {
        disruption.extend(services::unselected_pods(history, service));
        disruption.extend(services::dropped_endpoints(history, service));
        disruption.extend(services::foreign_pods(history, service));
    }
    // A breach that lasts is found again in every state.
    let mut seen = HashSet::new();
    (data.iter().map(|finding| format!("promise 1: {finding}")))
        .chain(
            disruption
                .iter()
                .map(|finding| format!("promise 2: {finding}")),
        )
        .filter(|finding| seen.insert(finding.clone()))
        .collect()
}

fn marks(state: &State) -> Vec<String> {
    let mut marks = BTreeSet::new();
    // A slice has the labels of its Service, and loses them only some time after it.
    for kind in Kind::ALL
        .into_iter()
        .filter(|kind| *kind != Kind::EndpointSlice)
    {
        for object in state.all(kind) {
            let finalizers = object.items("/metadata/finalizers").iter();
            let own = keys_but_settings(object)
                .map(String::as_str)
                .chain(finalizers.filter_map(Value::as_str))
                .filter(|key| key.contains("repot"));
            marks.extend(own.map(|key| format!("{kind:?}/{} {key}", object.name())));
        }
    }
    marks.into_iter().collect()
}

/// The label and annotation keys of an object, less the users' settings.
fn keys_but_settings(object: &Value) -> impl Iterator<Item = &String> {
    let keys = |pointer| object.pointer(pointer).and_then(Value::as_object);
    let labels = [
        "/metadata/labels",
        "/spec/template/metadata/labels",
        "/spec/selector",
    ];
    let labels = labels
        .into_iter()
        .filter_map(keys)
        .flat_map(|map| map.keys());
    let annotations = [
        "/metadata/annotations",
        "/spec/template/metadata/annotations",
    ];
    let annotations = annotations
        .into_iter()
        .filter_map(keys)
        .flat_map(|map| map.keys());
    labels.chain(annotations.filter(|key| {
        !key.strip_prefix("repot.dev/")
            .is_some_and(|name| SETTINGS.contains(&name))
    }))
}
