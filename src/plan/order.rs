//! Sorts writes so that an object comes after those that it may need.

use std::collections::BTreeMap;

use crate::model::{Kind, Task};

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Definitions,
    Identity,
    Configuration,
    Workloads,
    /// Until its server runs, a webhook can refuse everything else.
    Extensions,
}

pub fn tier(kind: &Kind) -> Tier {
    match (kind.group(), &*kind.name) {
        ("", "Namespace") | ("apiextensions.k8s.io", _) => Tier::Definitions,
        ("", "ServiceAccount" | "ResourceQuota" | "LimitRange")
        | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
        | ("scheduling.k8s.io" | "node.k8s.io" | "storage.k8s.io", _)
        | ("networking.k8s.io", "IngressClass") => Tier::Identity,
        ("", "ConfigMap" | "Secret" | "Service" | "PersistentVolume" | "PersistentVolumeClaim")
        | ("rbac.authorization.k8s.io" | "policy", _)
        | ("networking.k8s.io", "NetworkPolicy") => Tier::Configuration,
        ("admissionregistration.k8s.io" | "apiregistration.k8s.io", _) => Tier::Extensions,
        _ => Tier::Workloads,
    }
}

pub fn stages(tasks: impl IntoIterator<Item = Task>) -> Vec<Vec<Task>> {
    let mut stages = BTreeMap::<Tier, Vec<Task>>::new();
    for task in tasks {
        let stage = stages.entry(tier(&task.write.target.kind));
        stage.or_default().push(task);
    }
    stages.into_values().collect()
}
