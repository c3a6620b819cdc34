//! The provisioner: a volume and its folder for each claim that asks, until it is reclaimed.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde_json::{Value, json};
use tokio::time::timeout;

use super::claims::{self, DRIVER, REQUEST, SELECTED_NODE};
use super::{Latest, Node, Pods, insist, lock, once};
use crate::api::collection;
use crate::object::Object;

/// The binder asks for a volume with this annotation, once it has found the claim's class.
const ASKED: &str = "/metadata/annotations/volume.kubernetes.io~1storage-provisioner";
/// Without it the controller manager looks for a deleter of its own, and fails the volume.
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// Several passes of the binder. A reserved volume that it has not taken by then does not fit.
const BINDING: Duration = Duration::from_secs(5);
/// On a file system that ends with the real node's mount namespace.
const REAL_FOLDERS: &str = "/var/lib/volumes";

/// Returns once the claim has a volume, made here or not.
pub(super) async fn provide(node: &Node, latest: &mut Latest) -> Option<()> {
    let has_volume = |claim: &Value| !claim.text("/spec/volumeName").is_empty();
    let claim = once(latest, |it| has_volume(it) || !it.text(ASKED).is_empty()).await?;
    if has_volume(&claim) {
        return Some(());
    }
    let class = claims::class(node, &claim).await.unwrap_or_default();
    if claims::binds_late(&class) {
        let is_placed = |claim: &Value| claim["metadata"]["annotations"][SELECTED_NODE].is_string();
        once(latest, |claim| has_volume(claim) || is_placed(claim)).await?;
    }
    if is_expected(node, &claim) {
        let _ = timeout(BINDING, once(latest, has_volume)).await;
    }
    if !has_volume(&latest.borrow()) {
        let volumes = collection("persistentvolumes", None);
        let volume = volume(node, &claim, &class);
        insist(|| node.api.create(&volumes, &volume)).await;
    }
    Some(())
}

/// Like a real provisioner, it acts on what it has seen, and does not look again.
pub(super) async fn reclaim(node: Arc<Node>, mut latest: Latest) -> Option<()> {
    let is_due = |volume: &Value| {
        volume["metadata"]["annotations"][PROVISIONED_BY] == DRIVER
            && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
            && volume["status"]["phase"] == "Released"
    };
    let volume = once(&mut latest, is_due).await?;
    if node.pods == Pods::Simulated {
        let _ = fs::remove_dir_all(folder(&node, volume.name()));
    }
    let path = collection("persistentvolumes", None) + "/" + volume.name();
    let options = json!({"preconditions": {"uid": volume.uid()}});
    insist(|| node.api.delete(&path, &options)).await.map(drop)
}

/// A volume's folder, which is made when it is first needed.
pub(super) fn open(node: &Node, volume: &str) -> io::Result<PathBuf> {
    let folder = folder(node, volume);
    fs::create_dir_all(&folder)?;
    Ok(folder)
}

fn folder(node: &Node, volume: &str) -> PathBuf {
    match node.pods {
        Pods::Simulated => node.folder.path().join("volumes").join(volume),
        Pods::Real => PathBuf::from(REAL_FOLDERS).join(volume),
    }
}

/// Whether a volume is reserved for the claim.
fn is_expected(node: &Node, claim: &Value) -> bool {
    lock(&node.volumes).values().any(|volume| {
        volume["spec"]["claimRef"]["namespace"] == claim.namespace() && volume.refers_to(claim)
    })
}

fn volume(node: &Node, claim: &Value, class: &Value) -> Value {
    let name = format!("pvc-{}", claim.uid());
    let (kind, source) = match node.pods {
        Pods::Simulated => ("csi", json!({"driver": DRIVER, "volumeHandle": name})),
        Pods::Real => (
            "hostPath",
            json!({"path": folder(node, &name), "type": "DirectoryOrCreate"}),
        ),
    };
    json!({
        "metadata": {"name": name, "annotations": {PROVISIONED_BY: DRIVER}},
        "spec": {
            "claimRef": {"namespace": claim.namespace(), "name": claim.name(), "uid": claim.uid()},
            "capacity": {"storage": claim.text(REQUEST)},
            "accessModes": claim["spec"]["accessModes"],
            "volumeMode": claim["spec"]["volumeMode"],
            "storageClassName": claim["spec"]["storageClassName"],
            "volumeAttributesClassName": claim["spec"]["volumeAttributesClassName"],
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
            kind: source,
        },
    })
}
