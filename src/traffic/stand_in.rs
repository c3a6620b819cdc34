//! Manifests for the objects that have to move, and whose own cannot be applied: one that is to be
//! recreated, and one that has left Git.

use serde_json::json;

use super::{FORM, PodChange, cover, forms::routed, ports, selector::Choice};
use crate::model::{FieldSet, Json, Object, json::put};

/// The existing object, with the pods and ports of the manifest that is going to replace it.
pub fn until_recreated(live: &Object, manifest: &Object, manager: &str) -> Object {
    manifest.edit(|body| {
        let wanted = body["spec"].take();
        body["spec"] = applied(live, manager)["spec"].clone();
        for key in cover::COVERING {
            put(&mut body["spec"], key, &wanted[key]);
        }
        let mut ports = wanted["ports"].items().to_vec();
        if live["spec"]["type"] == "ClusterIP" {
            for port in &mut ports {
                port.forget("nodePort");
            }
        }
        if !ports.is_empty() {
            body["spec"]["ports"] = ports.into();
        }
    })
}

/// The forms in which a Service would keep the very pods that it has, the closest to its own first.
pub fn following(live: &Object, pod_changes: &[PodChange], manager: &str) -> Vec<Object> {
    let selector = live.as_service().selector();
    let choice = Choice::new(&selector, &selector, pod_changes);
    let existing = applied(live, manager);
    let ports = ports::following(live.as_service(), &choice);
    let form = |selector| {
        routed(
            existing.as_service(),
            &json!({"selector": selector, "ports": ports}),
        )
    };
    choice.successors().into_iter().map(form).collect()
}

/// A manifest that leaves the object as it is, and takes nothing from its other managers.
fn applied(live: &Object, manager: &str) -> Object {
    let owned = FieldSet::applied_by(live, manager);
    let mut body = live.stub();
    body["metadata"].forget("uid");
    for path in [
        &["spec"][..],
        &["metadata", "labels"],
        &["metadata", "annotations"],
    ] {
        let existing = path.iter().fold(&**live, |value, key| &value[key]);
        for (key, value) in existing.as_object().into_iter().flatten() {
            if key != FORM && owned.holds(&[path, &[key]].concat()) {
                path.iter().fold(&mut body, |value, key| &mut value[key])[key] = value.clone();
            }
        }
    }
    Object::new(body)
}
