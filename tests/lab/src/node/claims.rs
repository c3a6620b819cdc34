//! Storage classes, and the life of a claim: it gets a volume, then follows its spec.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Latest, Node, insist, once, volumes};
use crate::api::{Api, collection, member};
use crate::object::Object;

pub(super) const DRIVER: &str = "disk.lab.test";
const GROW: Duration = Duration::from_millis(200);
const RESIZE_PENDING: &str = "FileSystemResizePending";
const ATTRIBUTES: &str = "/spec/volumeAttributesClassName";
pub(super) const REQUEST: &str = "/spec/resources/requests/storage";
pub(super) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
const CLASSES: &str = "storage.k8s.io/v1/storageclasses";
const LATE: &str = "WaitForFirstConsumer";

pub(super) async fn create_classes(api: &Api) -> Result<()> {
    let classes = collection(CLASSES, None);
    for name in ["standard", "fast", "fixed", "offline", "late"] {
        let default = (name == "standard").to_string();
        let class = json!({
            "metadata": {
                "name": name,
                "annotations": {"storageclass.kubernetes.io/is-default-class": default},
            },
            "provisioner": DRIVER,
            "allowVolumeExpansion": name != "fixed",
            "volumeBindingMode": if name == "late" { LATE } else { "Immediate" },
        });
        api.create(&classes, &class).await?;
    }
    Ok(())
}

pub(super) async fn class(node: &Node, claim: &Value) -> Option<Value> {
    let name = claim["spec"]["storageClassName"].as_str();
    let path = collection(CLASSES, None) + "/" + name.filter(|name| !name.is_empty())?;
    insist(|| node.api.get(&path)).await
}

pub(super) fn binds_late(class: &Value) -> bool {
    class["volumeBindingMode"] == LATE
}

pub(super) async fn tend(node: Arc<Node>, mut latest: Latest) -> Option<()> {
    volumes::provide(&node, &mut latest).await?;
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

/// Finishes the offline resizes of a pod that is starting. It reads the live claims and does not
/// ask for the condition, so a restart right after a resize always counts.
pub(super) async fn mount(node: &Node, claims: &[Value]) {
    for claim in claims.iter().filter(|claim| is_offline(claim)) {
        let path = member("persistentvolumeclaims", claim.namespace(), claim.name());
        while let Some(claim) = insist(|| node.api.get(&path)).await
            && is_too_small(&claim)
        {
            grow(node, &claim).await;
        }
    }
}

async fn grow(node: &Node, claim: &Value) {
    let capacity = json!({"storage": claim.text(REQUEST)});
    let volumes = collection("persistentvolumes", None);
    let path = format!("{volumes}/{}", claim.text("/spec/volumeName"));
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

fn lacks_attributes(claim: &Value) -> bool {
    claim.is_bound()
        && !claim.text(ATTRIBUTES).is_empty()
        && claim.text(ATTRIBUTES) != claim.text("/status/currentVolumeAttributesClassName")
}

fn is_offline(claim: &Value) -> bool {
    claim.text("/spec/storageClassName") == "offline"
}

fn is_too_small(claim: &Value) -> bool {
    claim.is_bound() && bytes(claim.text(REQUEST)) > bytes(claim.text("/status/capacity/storage"))
}

/// Of a quantity as the API server writes it.
fn bytes(quantity: &str) -> f64 {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let suffix = &quantity[number.len()..];
    let base: f64 = if suffix.ends_with('i') { 1024. } else { 1000. };
    let power = (-1..)
        .zip(["m", "", "k", "M", "G", "T", "P", "E"])
        .find(|(_, unit)| *unit == suffix.trim_end_matches('i').replace('K', "k"))
        .map_or(0, |(power, _)| power);
    number.parse().unwrap_or(0.) * base.powi(power)
}
