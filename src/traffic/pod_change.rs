//! What a Service sees of each pod before, during and after a revision's rollouts.

use std::collections::BTreeSet;

use serde_json::Value;

use super::forms::WAIVER;
use crate::model::{FieldSet, LabelPatch, fields, json::containers, prelude::*};

/// What a bridge's label on pods has before the name of its Service.
pub const MARK: &str = "bridge.repot.dev/";

/// The labels that a StatefulSet gives a pod and each of its successors.
pub const IDENTITY: [&str; 2] = [
    "apps.kubernetes.io/pod-index",
    "statefulset.kubernetes.io/pod-name",
];
/// The labels by which controllers tell one template's pods from another's.
const GENERATION: [&str; 3] = [
    "controller-revision-hash",
    "pod-template-generation",
    "pod-template-hash",
];

/// A workload of the revision.
pub struct WorkloadChange {
    pub live: Option<Workload>,
    pub next: Workload,
    /// What a migration does to the labels of the running pods.
    pub relabel: LabelPatch,
    /// Whether its pods are known to be replaced or adopted anew.
    pub rolls: bool,
    /// Whether all its pods are deleted before the first new one is made.
    pub is_recreated: bool,
    /// Whether `services: immediate` holds for it.
    pub is_waived: bool,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Shape {
    pub labels: Labels,
    /// Each container port's name, which may be empty, and number.
    pub ports: BTreeSet<(String, i64)>,
}

/// A pod and its successor. A workload's template has one too, for the pods that it may yet make.
#[derive(Clone)]
pub struct PodChange {
    /// The pod's name, or `None` for a template.
    pub name: Option<String>,
    pub owner: Option<ObjectId>,
    /// `None` for the template of a new workload.
    pub before: Option<Shape>,
    pub relabelled: Option<Labels>,
    pub after: Shape,
    /// The keys of the labels that come from no template.
    pub run_time: BTreeSet<String>,
    pub rolls: bool,
    pub is_recreated: bool,
    /// Whether its workload has `repot.dev/services: immediate`.
    pub waived: bool,
}

impl PodChange {
    /// Whether a selector can rely on a label of this key. That of a bridge is about to be taken off.
    pub fn keeps(&self, key: &str) -> bool {
        !self.run_time.contains(key) && !key.starts_with(MARK)
    }

    pub fn describe(&self) -> String {
        match (&self.owner, &self.name) {
            (Some(owner), _) => format!("the pods of {owner}"),
            (None, pod) => format!("pod {}", pod.as_deref().unwrap_or_default()),
        }
    }
}

/// The changes of all the pods of a namespace, and of the templates of the revision's workloads in it.
pub fn pod_changes(pods: &[Pod], workloads: &[WorkloadChange]) -> Vec<PodChange> {
    let of_pod = |pod: &Pod| {
        let before = Shape {
            labels: pod.labels(),
            ports: ports(containers(pod)),
        };
        let owner = workloads.iter().find(|workload| workload.runs(pod));
        let change = match owner {
            Some(workload) => workload.change_of(pod, before),
            None => PodChange {
                name: None,
                owner: None,
                relabelled: Some(before.labels.clone()),
                after: before.clone(),
                before: Some(before),
                run_time: GENERATION.map(str::to_owned).into(),
                rolls: false,
                is_recreated: false,
                waived: false,
            },
        };
        PodChange {
            name: Some(pod.name().to_owned()),
            ..change
        }
    };
    let of_template = |workload: &WorkloadChange| {
        let before = workload.live.as_ref().map(shape);
        workload.change(before, shape(&workload.next), BTreeSet::new())
    };
    let running = pods.iter().filter(|pod| pod.is_active()).map(of_pod);
    running.chain(workloads.iter().map(of_template)).collect()
}

/// Whether a workload's change can matter to a Service.
pub fn changes_shape(live: &Workload, next: &Workload) -> bool {
    shape(live) != shape(next)
}

impl WorkloadChange {
    /// A workload that is absent runs the orphans that it is going to adopt.
    fn runs(&self, pod: &Pod) -> bool {
        if let Some(live) = &self.live {
            return live.runs(pod);
        }
        let takes_any_orphan = self.next.is(&Kind::DAEMON_SET) && pod.controller().is_none();
        (takes_any_orphan || self.next.runs(pod)) && self.next.selector().matches(&pod.labels())
    }

    fn change(&self, before: Option<Shape>, after: Shape, run_time: BTreeSet<String>) -> PodChange {
        PodChange {
            name: None,
            owner: Some(self.next.id()),
            relabelled: before
                .as_ref()
                .map(|shape| self.relabel.applied_to(&shape.labels)),
            rolls: self.rolls || before.as_ref() != Some(&after),
            is_recreated: self.is_recreated,
            waived: self.is_waived,
            before,
            after,
            run_time,
        }
    }

    fn change_of(&self, pod: &Pod, before: Shape) -> PodChange {
        let live = self.live.as_ref().unwrap_or(&self.next);
        let (old, mut after) = (live.template_labels(), shape(&self.next));
        let from_a_template = template_fields(pod);
        let is_run_time = |key: &str, value: &String| {
            !IDENTITY.contains(&key)
                && old.get(key) != Some(value)
                && old.get(key) == after.labels.get(key)
                && (GENERATION.contains(&key)
                    || !from_a_template.holds(&["metadata", "labels", key]))
        };
        let mut run_time = before.labels.clone();
        run_time.retain(|key, value| is_run_time(key, value));
        after.labels.extend(run_time.clone());
        let labels = before.labels.clone().into_iter();
        after
            .labels
            .extend(labels.filter(|(key, _)| IDENTITY.contains(&key.as_str())));
        if let Some(ordinal) = live.ordinal_of(pod).filter(|_| self.next.is_set()) {
            after.labels.insert(
                IDENTITY[1].to_owned(),
                format!("{}-{ordinal}", self.next.name()),
            );
        }

        let is_injected = |container: &&Value| {
            !containers(live.template()).any(|other| other["name"] == container["name"])
        };
        after
            .ports
            .extend(ports(containers(pod).filter(is_injected)));
        self.change(Some(before), after, run_time.into_keys().collect())
    }
}

/// The fields that a pod was created with, or that repot copied to it from a template. The creator
/// is known by what it owns, since distributions name their controller manager as they like.
fn template_fields(pod: &Pod) -> FieldSet {
    let sets = fields::entries(pod)
        .iter()
        .map(|entry| (entry["manager"].text(), FieldSet::of(entry)));
    sets.filter(|(manager, set)| {
        manager.starts_with("repot/") || set.holds(&["spec", "restartPolicy"])
    })
    .fold(FieldSet::default(), |all, (_, set)| all.union(set))
}

fn shape(workload: &Workload) -> Shape {
    Shape {
        labels: workload.template_labels(),
        ports: ports(containers(workload.template())),
    }
}

fn ports<'a>(containers: impl Iterator<Item = &'a Value>) -> BTreeSet<(String, i64)> {
    let all = containers.flat_map(|container| container["ports"].items());
    all.map(|port| {
        (
            port["name"].text().to_owned(),
            port["containerPort"].number(),
        )
    })
    .collect()
}

/// Refuses a rollout that has no safe selector. `taken` is one that was tried, and a stranger in its way.
pub fn impasse(taken: Option<(Selector, &PodChange)>) -> Finding {
    let cause = "no selector covers its pods, and only them, during the rollout";
    let Some((selector, stranger)) = taken else {
        return Reason::NoSafeOrder.finding(cause).remedy(format!(
            "first commit a pod label that stays and that no other workload has, and select by it; {WAIVER}"
        ));
    };
    let cause = format!(
        "{cause}: {selector} would also take {}",
        stranger.describe()
    );
    Reason::NoSafeOrder.finding(cause).remedy(format!(
        "first commit a pod label that stays and that those pods never have, and select by it; {WAIVER}"
    ))
}
