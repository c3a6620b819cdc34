//! Storage classes, and the life of a claim: it gets a volume, then follows its spec.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Latest, Node, Pods, insist, once};
use crate::api::{Api, collection, member};
use crate::feed::Change;
use crate::object::Object;

pub(super) const DRIVER: &str = "disk.lab.test";
const GROW: Duration = Duration::from_millis(200);
const RESIZE_PENDING: &str = "FileSystemResizePending";
const ATTRIBUTES: &str = "/spec/volumeAttributesClassName";
const REQUEST: &str = "/spec/resources/requests/storage";

pub(super) async fn create_classes(api: &Api) -> Result<()> {
    let classes = collection("storage.k8s.io/v1/storageclasses", None);
    for (name, expandable) in [("standard", true), ("fixed", false), ("offline", true)] {
        let default = (name == "standard").to_string();
        let class = json!({
            "metadata": {
                "name": name,
                "annotations": {"storageclass.kubernetes.io/is-default-class": default},
            },
            "provisioner": DRIVER,
            "allowVolumeExpansion": expandable,
        });
        api.create(&classes, &class).await?;
    }
    Ok(())
}

pub(super) async fn tend(node: Arc<Node>, mut latest: Latest) -> Option<()> {
    // The binder asks for a volume with this annotation, once it has found the claim's class.
    let asked = "/metadata/annotations/volume.kubernetes.io~1storage-provisioner";
    let claim = once(&mut latest, |claim| !claim.text(asked).is_empty()).await?;
    let volumes = collection("persistentvolumes", None);
    let volume = volume(&claim, node.pods);
    insist(|| node.api.create(&volumes, &volume)).await;

    let due = |claim: &Value| {
        lacks_attributes(claim) || (is_too_small(claim) && !claim.has_condition(RESIZE_PENDING))
    };
    loop {
        once(&mut latest, due).await?;
        tokio::time::sleep(GROW).await;
        let claim = latest.borrow_and_update().clone();
        if !due(&claim) {
            continue;
        }
        if lacks_attributes(&claim) {
            let status = json!({"currentVolumeAttributesClassName": claim.text(ATTRIBUTES)});
            write_status(&node, &claim, status).await;
        } else if is_offline(&claim) {
            let conditions = json!([{"type": RESIZE_PENDING, "status": "True"}]);
            write_status(&node, &claim, json!({"conditions": conditions})).await;
        } else {
            grow(&node, &claim).await;
        }
        // The write changed the claim, or lost to one that did.
        latest.changed().await.ok()?;
    }
}

pub(super) fn note_binding(node: &Node, change: &Change) {
    let claim = &change.object;
    let key = (claim.namespace().to_owned(), claim.name().to_owned());
    let usable = is_bound(claim) && !claim.is_terminating() && !change.deleted;
    node.bound_claims.send_if_modified(|bound| {
        if usable {
            bound.insert(key)
        } else {
            bound.remove(&key)
        }
    });
}

pub(super) async fn wait_until_bound(node: &Node, pod: &Value) {
    let needed: Vec<_> = claim_names(pod)
        .map(|name| (pod.namespace().to_owned(), name.to_owned()))
        .collect();
    let mut bound = node.bound_claims.subscribe();
    let all_bound = bound.wait_for(|bound| needed.iter().all(|claim| bound.contains(claim)));
    all_bound.await.expect("the node holds the sender");
}

/// Finishes the offline resizes of a pod that is starting. It reads the live claims and does not
/// ask for the condition, so a restart right after a resize always counts.
pub(super) async fn mount(node: &Node, pod: &Value) {
    for name in claim_names(pod) {
        let path = member("persistentvolumeclaims", pod.namespace(), name);
        while let Some(claim) = insist(|| node.api.get(&path)).await
            && is_offline(&claim)
            && is_too_small(&claim)
        {
            grow(node, &claim).await;
        }
    }
}

async fn grow(node: &Node, claim: &Value) {
    let capacity = json!({"storage": claim.text(REQUEST)});
    let volumes = collection("persistentvolumes", None);
    let path = format!("{volumes}/{}", volume_name(claim));
    let changes = json!({"spec": {"capacity": capacity}});
    insist(|| node.api.merge(&path, &changes)).await;
    write_status(
        node,
        claim,
        json!({"capacity": capacity, "conditions": null}),
    )
    .await;
}

/// Holds only for this very version, so the condition cannot land on a claim that just grew.
async fn write_status(node: &Node, claim: &Value, status: Value) {
    let path = member("persistentvolumeclaims", claim.namespace(), claim.name()) + "/status";
    let version = claim.revision().to_string();
    let changes = json!({"metadata": {"resourceVersion": version}, "status": status});
    insist(|| node.api.merge(&path, &changes)).await;
}

fn volume(claim: &Value, pods: Pods) -> Value {
    let name = volume_name(claim);
    let (kind, source) = match pods {
        Pods::Simulated => ("csi", json!({"driver": DRIVER, "volumeHandle": name})),
        Pods::Real => {
            let path = format!("/var/lib/volumes/{name}");
            (
                "hostPath",
                json!({"path": path, "type": "DirectoryOrCreate"}),
            )
        }
    };
    json!({
        "metadata": {"name": name},
        "spec": {
            "claimRef": {"namespace": claim.namespace(), "name": claim.name(), "uid": claim.uid()},
            "capacity": {"storage": claim.text(REQUEST)},
            "accessModes": claim["spec"]["accessModes"],
            "volumeMode": claim["spec"]["volumeMode"],
            "storageClassName": claim["spec"]["storageClassName"],
            "volumeAttributesClassName": claim["spec"]["volumeAttributesClassName"],
            kind: source,
        },
    })
}

fn volume_name(claim: &Value) -> String {
    format!("pvc-{}", claim.uid())
}

fn claim_names(pod: &Value) -> impl Iterator<Item = &str> {
    let volumes = pod.items("/spec/volumes").iter();
    volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
}

pub(super) fn is_bound(claim: &Value) -> bool {
    claim.text("/status/phase") == "Bound"
}

fn lacks_attributes(claim: &Value) -> bool {
    is_bound(claim)
        && !claim.text(ATTRIBUTES).is_empty()
        && claim.text(ATTRIBUTES) != claim.text("/status/currentVolumeAttributesClassName")
}

fn is_offline(claim: &Value) -> bool {
    claim.text("/spec/storageClassName") == "offline"
}

/// The capacity of a volume made here is a copy of an earlier request, and the server refuses a
/// request below the capacity. So any difference is growth.
fn is_too_small(claim: &Value) -> bool {
    is_bound(claim)
        && claim.text("/spec/volumeName") == volume_name(claim)
        && claim.text(REQUEST) != claim.text("/status/capacity/storage")
}
