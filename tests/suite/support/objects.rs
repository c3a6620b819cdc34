//! Small manifests.

use serde_json::{Value, json};

pub fn config_map(name: &str, data: Value) -> Value {
    let mut object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
    object["data"] = data;
    object
}

pub fn deployment(image: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web"},
        "spec": {
            "replicas": 2,
            "selector": {"matchLabels": {"app": "web"}},
            "template": {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}},
        },
    })
}

pub fn crd(group: &str) -> Value {
    let schema = json!({"type": "object", "properties": {
        "spec": {"type": "object", "properties": {"size": {"type": "integer"}}},
        "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    }});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("pots.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Pot", "plural": "pots"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    })
}

pub fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}});
    object["spec"] = spec;
    object
}

pub fn service(name: &str, selector: Value) -> Value {
    let mut service = object("v1", "Service", name, json!({"ports": [{"port": 6379}]}));
    service["spec"]["selector"] = selector;
    service
}

pub fn budget(app: &str, max_unavailable: u32) -> Value {
    object(
        "policy/v1",
        "PodDisruptionBudget",
        "guard",
        json!({"maxUnavailable": max_unavailable, "selector": {"matchLabels": {"app": app}}}),
    )
}

pub fn job(image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]});
    object(
        "batch/v1",
        "Job",
        "job",
        json!({"backoffLimit": 0, "template": {"spec": pod}}),
    )
}

pub fn annotated(object: &Value, key: &str, value: &str) -> Value {
    marked(object, &format!("repot.dev/{key}"), value)
}

/// With another tool's annotation.
pub fn marked(object: &Value, key: &str, value: &str) -> Value {
    let mut object = object.clone();
    object["metadata"]["annotations"][key] = value.into();
    object
}

/// Thirty `ConfigMap`s. `first` is the value in the first.
pub fn maps(first: &str) -> Vec<Value> {
    (0..30)
        .map(|number| {
            config_map(
                &format!("m{number}"),
                json!({"k": if number == 0 { first } else { "1" }}),
            )
        })
        .collect()
}
