//! As much of `snapshot.storage.k8s.io/v1` as a client that takes snapshots of claims can see.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::claims::DRIVER;
use crate::api::{Api, collection};
use crate::object::Object;

const GROUP: &str = "snapshot.storage.k8s.io";
const CLASSES: &str = "snapshot.storage.k8s.io/v1/volumesnapshotclasses";
pub(super) const SNAPSHOTS: &str = "snapshot.storage.k8s.io/v1/volumesnapshots";
pub(super) const DEFAULT_CLASS: &str = "standard";

pub(super) async fn define(api: &Api) -> Result<()> {
    let definitions = collection("apiextensions.k8s.io/v1/customresourcedefinitions", None);
    for definition in [snapshot_definition(), class_definition()] {
        let path = format!("{definitions}/{}", definition.name());
        api.apply(&path, &definition).await?;
    }
    Ok(())
}

/// The list of groups and the list of a group's kinds are filled in by different controllers.
pub(super) async fn is_served(api: &Api) -> Result<()> {
    let groups = api.get("/apis").await?;
    let mut groups = groups.items("/groups").iter();
    ensure!(groups.any(|group| group["name"] == GROUP), "no group yet");
    let kinds = api.get(&format!("/apis/{GROUP}/v1")).await?;
    for resource in [SNAPSHOTS, CLASSES] {
        let mut listed = kinds.items("/resources").iter();
        let is_listed = listed.any(|kind| resource.ends_with(kind.text("/name")));
        ensure!(is_listed, "no {resource} yet");
        api.get(&collection(resource, None)).await?;
    }
    Ok(())
}

/// By apply, since the server holds up a create for 2 s while the definition is new.
pub(super) async fn create_classes(api: &Api) -> Result<()> {
    for name in [DEFAULT_CLASS, "broken", "stuck"] {
        let default = (name == DEFAULT_CLASS).to_string();
        let class = json!({
            "apiVersion": format!("{GROUP}/v1"),
            "kind": "VolumeSnapshotClass",
            "metadata": {
                "name": name,
                "annotations": {"snapshot.storage.kubernetes.io/is-default-class": default},
            },
            "driver": DRIVER,
            "deletionPolicy": "Delete",
        });
        let path = format!("{}/{name}", collection(CLASSES, None));
        api.apply(&path, &class).await?;
    }
    Ok(())
}

fn snapshot_definition() -> Value {
    let name = json!({"type": "string", "minLength": 1});
    let time = json!({"type": "string", "format": "date-time"});
    let source = json!({
        "type": "object",
        "required": ["persistentVolumeClaimName"],
        "properties": {"persistentVolumeClaimName": name},
        "x-kubernetes-validations": [{"rule": "self == oldSelf", "message": "cannot be changed"}],
    });
    let spec = json!({
        "type": "object",
        "required": ["source"],
        "properties": {"source": source, "volumeSnapshotClassName": name},
    });
    let status = json!({"type": "object", "properties": {
        "readyToUse": {"type": "boolean"},
        "creationTime": time,
        "restoreSize": {"x-kubernetes-int-or-string": true},
        "error": {"type": "object", "properties": {"message": {"type": "string"}, "time": time}},
    }});
    let schema = json!({
        "type": "object",
        "required": ["spec"],
        "properties": {"spec": spec, "status": status},
    });
    let mut definition = definition("VolumeSnapshot", "volumesnapshots", "Namespaced", &schema);
    definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    definition
}

fn class_definition() -> Value {
    let schema = json!({
        "type": "object",
        "required": ["driver", "deletionPolicy"],
        "properties": {
            "driver": {"type": "string"},
            "deletionPolicy": {"type": "string", "enum": ["Delete", "Retain"]},
        },
    });
    definition(
        "VolumeSnapshotClass",
        "volumesnapshotclasses",
        "Cluster",
        &schema,
    )
}

fn definition(kind: &str, plural: &str, scope: &str, schema: &Value) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            // A group under k8s.io is refused without it.
            "annotations": {"api-approved.kubernetes.io": "unapproved, a stand-in for tests"},
        },
        "spec": {
            "group": GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}
