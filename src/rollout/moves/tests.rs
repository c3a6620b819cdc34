use serde_json::{Value, json};

use super::{Goal, fit, renames};
use crate::{
    model::{LabelPatch, prelude::*},
    rollout::journal::Swap,
};

fn spec(size: &str, mode: &str) -> Value {
    json!({"accessModes": [mode], "resources": {"requests": {"storage": size}}})
}

/// A claim of 2Gi in the class `slow`, whose size that manager has set.
fn claim(sizer: &str) -> Claim {
    let size = json!({"f:spec": {"f:resources": {"f:requests": {"f:storage": {}}}}});
    let owners = json!([
        {"manager": "maker", "fieldsV1": {"f:spec": {"f:accessModes": {}}}},
        {"manager": sizer, "fieldsV1": size},
    ]);
    let mut spec = spec("2Gi", "ReadWriteOnce");
    (spec["storageClassName"], spec["volumeName"]) = ("slow".into(), "disk".into());
    Claim(Object::new(
        json!({"metadata": {"managedFields": owners}, "spec": spec}),
    ))
}

#[test]
fn only_what_cannot_change_in_place_is_copied() {
    let plain = Goal::default;
    let fast = || Goal {
        class: Some("fast".into()),
        ..plain()
    };
    let rigid = || Goal {
        rigid_classes: ["slow".into()].into(),
        ..plain()
    };
    let lowered = || Goal {
        lowered_to: Some("1Gi".into()),
        ..plain()
    };
    for (sizer, size, mode, goal, expected) in [
        ("maker", "2048Mi", "ReadWriteOnce", plain(), ""),
        ("maker", "3Gi", "ReadWriteOnce", plain(), ""),
        ("maker", "3Gi", "ReadWriteOnce", rigid(), "slow 3Gi"),
        ("maker", "2Gi", "ReadWriteOnce", rigid(), ""),
        ("maker", "2Gi", "ReadWriteMany", plain(), "slow 2Gi"),
        ("maker", "3Gi", "ReadWriteOnce", fast(), "fast 3Gi"),
        ("maker", "1Gi", "ReadWriteOnce", plain(), "slow 1Gi"),
        ("repot/claims", "1Gi", "ReadWriteOnce", plain(), "slow 1Gi"),
        ("resizer", "1Gi", "ReadWriteOnce", plain(), ""),
        ("repot/grown", "1Gi", "ReadWriteOnce", plain(), ""),
        ("resizer", "1Gi", "ReadWriteOnce", fast(), "fast 2Gi"),
        ("resizer", "1Gi", "ReadWriteOnce", lowered(), "slow 1Gi"),
    ] {
        let successor = fit::successor(&claim(sizer), &spec(size, mode), &goal);
        let found = successor.map(|spec| {
            let size = &spec["resources"]["requests"]["storage"];
            format!("{} {}", spec["storageClassName"].text(), size.text())
        });
        assert_eq!(
            found.unwrap_or_default(),
            expected,
            "{sizer} {size} {mode} {goal:?}"
        );
    }
}

/// `KIND NAME VOLUME…`. A Deployment's volumes are claims of their own names.
fn workload(words: &str) -> Workload {
    let words: Vec<_> = words.split(' ').collect();
    let each =
        |make: fn(&str) -> Value| words[2..].iter().map(|name| make(name)).collect::<Value>();
    let mounts = each(|name| json!({"name": name, "mountPath": name}));
    let mut spec = json!({"template": {"spec": {"containers": [{"volumeMounts": mounts}]}}});
    if words[0] == "StatefulSet" {
        spec["volumeClaimTemplates"] = each(|name| json!({"metadata": {"name": name}}));
    } else {
        spec["template"]["spec"]["volumes"] =
            each(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}}));
    }
    let metadata = json!({"name": words[1]});
    Workload(Object::new(
        json!({"apiVersion": "apps/v1", "kind": words[0], "metadata": metadata, "spec": spec}),
    ))
}

#[test]
fn a_volume_passes_on_only_where_its_heir_is_beyond_doubt() {
    for (old, new, expected) in [
        ("StatefulSet db a b", "StatefulSet db a b", ""),
        ("StatefulSet db a b", "StatefulSet db a c", "b>c"),
        ("StatefulSet db a b", "StatefulSet db c d", ""),
        ("StatefulSet db a", "StatefulSet db c d", ""),
        ("StatefulSet db a b", "StatefulSet new b a", "a>a b>b"),
        ("StatefulSet db a b", "StatefulSet new a c", "a>a b>c"),
        ("Deployment db a", "StatefulSet db b", "a>b"),
        ("StatefulSet db a", "Deployment db b", "a>b"),
        ("Deployment db a", "Deployment db b", ""),
    ] {
        let swap = Swap {
            old: workload(old),
            new: workload(new),
            fields: Vec::new(),
            relabel: LabelPatch::default(),
            relabels_revisions: false,
            keeps_pods: true,
            replica_sets: Vec::new(),
            stale_pods: Vec::new(),
        };
        let pairs = renames::pairs(&swap).into_iter();
        let found: Vec<_> = pairs.map(|(old, new)| format!("{old}>{new}")).collect();
        assert_eq!(found.join(" "), expected, "{old} to {new}");
    }
}
