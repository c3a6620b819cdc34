//! Sorts writes so that an object comes after those that it may need.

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

pub fn stages(mut tasks: Vec<Task>) -> Vec<Vec<Task>> {
    let tier_of = |task: &Task| tier(&task.write.target.kind);
    // In place, since a first plan has a task for every object.
    tasks.sort_by_cached_key(tier_of);
    let mut stages = Vec::new();
    while let Some(last) = tasks.last().map(tier_of) {
        let stage = match tasks.partition_point(|task| tier_of(task) < last) {
            0 => std::mem::take(&mut tasks),
            start => tasks.split_off(start),
        };
        stages.insert(0, stage);
    }
    stages
}

#[test]
fn each_tier_is_a_stage_whose_tasks_keep_their_order() {
    use crate::model::{Object, Write};
    let task = |(kind, name): (&str, &str)| {
        let body =
            serde_json::json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        Task::groundwork(Write::delete(&Object::new(body)), "")
    };
    let objects = [
        ("Pod", "d"),
        ("Service", "c"),
        ("Namespace", "n"),
        ("Pod", "a"),
        ("Secret", "b"),
    ];
    let names = |stage: Vec<Task>| -> String {
        stage.iter().map(|task| &*task.write.target.name).collect()
    };
    let stages = stages(objects.map(task).into()).into_iter();
    assert_eq!(stages.map(names).collect::<Vec<_>>(), ["n", "cb", "da"]);
}
