//! Takes out of a manifest what it does not mean: blank keys, placeholders, and what an export carries.

use serde_json::Value;

use super::schema::Schema;
use crate::model::{object::SERVER_SET, prelude::*};

/// The maps of strings in which a key without a value has the empty string.
const STRING_MAPS: [&str; 5] = [
    "annotations",
    "data",
    "labels",
    "matchLabels",
    "nodeSelector",
];

/// The annotations and finalizers that Kubernetes or kubectl put on an object for their own use.
const BOOKKEEPING: [&str; 13] = [
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "deployment.kubernetes.io/revision",
    "deprecated.daemonset.template.generation",
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubernetes.io/pv-protection",
    "kubernetes.io/pvc-protection",
    "pv.kubernetes.io/bind-completed",
    "pv.kubernetes.io/bound-by-controller",
    "service.kubernetes.io/load-balancer-cleanup",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
];

/// The labels by which the server ties a Job's pods to its UID.
const JOB_LABELS: [&str; 2] = ["batch.kubernetes.io/controller-uid", "controller-uid"];

pub fn has_blanks(value: &Value) -> bool {
    let mut entries = value.as_object().into_iter().flat_map(|map| map.values());
    entries.any(|inner| inner.is_null() || has_blanks(inner))
        || value.items().iter().any(has_blanks)
}

pub fn is_export(manifest: &Object) -> bool {
    let metadata = &manifest["metadata"];
    SERVER_SET.iter().any(|key| !metadata[key].is_null())
}

/// A custom resource needs its `schema`, since that may give `null` a meaning.
pub fn of(mut manifest: Object, is_export: bool, schema: Option<Schema>) -> Object {
    let kind = manifest.kind();
    let body = manifest.body_mut();
    if !kind.is_custom() {
        let is_selector_a_map = kind == Kind::SERVICE || kind == Kind::REPLICATION_CONTROLLER;
        drop_blanks(body, &|key| {
            STRING_MAPS.contains(&key) || (is_selector_a_map && key == "selector")
        });
    } else if let Some(schema) = schema {
        drop_blanks(&mut body["metadata"], &|key| STRING_MAPS.contains(&key));
        schema.drop_blanks(body);
    }
    drop_what_an_export_carries(body, &kind, is_export);
    drop_known_placeholders(body, &kind);
    manifest
}

fn drop_blanks(value: &mut Value, is_string_map: &dyn Fn(&str) -> bool) {
    for item in value.as_array_mut().into_iter().flatten() {
        drop_blanks(item, is_string_map);
    }
    let Some(map) = value.as_object_mut() else {
        return;
    };
    map.retain(|_, inner| !inner.is_null());
    for (key, inner) in map {
        // A CRD's schema has such names too, over maps.
        if is_string_map(key)
            && let Some(strings) = inner.as_object_mut()
            && !strings.values().any(Value::is_object)
        {
            for blank in strings.values_mut().filter(|text| text.is_null()) {
                *blank = "".into();
            }
        } else if key != "default" {
            drop_blanks(inner, is_string_map);
        }
    }
}

fn drop_what_an_export_carries(body: &mut Value, kind: &Kind, is_export: bool) {
    // A custom resource's status may be an ordinary field.
    if is_export || !kind.is_custom() {
        body.forget("status");
    }
    for key in BOOKKEEPING {
        forget(body, "/metadata/annotations", key);
    }
    if !is_export {
        return;
    }
    body["metadata"].forget("ownerReferences");
    if let Some(Value::Array(finalizers)) = body.pointer_mut("/metadata/finalizers") {
        finalizers.retain(|finalizer| !BOOKKEEPING.contains(&finalizer.text()));
    }
    if *kind == Kind::SERVICE && body["spec"]["clusterIP"] != "None" {
        forget(body, "/spec", "clusterIP");
        forget(body, "/spec", "clusterIPs");
    }
    if *kind == Kind::VOLUME {
        forget(body, "/spec/claimRef", "uid");
        forget(body, "/spec/claimRef", "resourceVersion");
    }
    if *kind == Kind::JOB && body["spec"]["manualSelector"] != true {
        forget(body, "/spec", "selector");
        for key in JOB_LABELS {
            forget(body, "/metadata/labels", key);
            forget(body, "/spec/template/metadata/labels", key);
        }
    }
}

/// These are placeholders whoever fills them in, and before anyone has.
fn drop_known_placeholders(body: &mut Value, kind: &Kind) {
    let (places, key) = match (kind.group(), &*kind.name) {
        ("rbac.authorization.k8s.io", "ClusterRole") if body["aggregationRule"].is_object() => {
            return body.forget("rules");
        }
        ("", "PersistentVolumeClaim") => (vec!["/spec".to_owned()], "volumeName"),
        ("", "Service") => (vec!["/spec".to_owned()], "clusterIP"),
        ("", "Pod") => (vec!["/spec".to_owned()], "nodeName"),
        ("apiregistration.k8s.io", _) => (vec!["/spec".to_owned()], "caBundle"),
        ("apiextensions.k8s.io", _) => (
            vec!["/spec/conversion/webhook/clientConfig".to_owned()],
            "caBundle",
        ),
        ("admissionregistration.k8s.io", _) => {
            let webhooks = 0..body["webhooks"].items().len();
            let places = webhooks.map(|index| format!("/webhooks/{index}/clientConfig"));
            (places.collect(), "caBundle")
        }
        _ => return,
    };
    for place in places {
        if body.pointer(&place).is_some_and(|map| map[key] == "") {
            forget(body, &place, key);
        }
    }
}

fn forget(body: &mut Value, pointer: &str, key: &str) {
    if let Some(map) = body.pointer_mut(pointer) {
        map.forget(key);
    }
}
