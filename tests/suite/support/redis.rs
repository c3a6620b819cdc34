//! A StatefulSet of three replicas behind a Service, and the changes that people make to it.

use serde_json::{Value, json};

use super::{Site, documents};

#[derive(Clone)]
pub struct Redis {
    pub set: Value,
    pub service: Value,
}

pub fn claim_template(name: &str) -> Value {
    json!({
        "metadata": {"name": name},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    })
}

impl Redis {
    pub fn new() -> Self {
        let set = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": "redis"},
            "spec": {
                "replicas": 3,
                "serviceName": "redis",
                "selector": {"matchLabels": {"app": "redis"}},
                "template": {
                    "metadata": {"labels": {"app": "redis"}},
                    "spec": {"containers": [{
                        "name": "redis",
                        "image": "redis:7",
                        "ports": [{"name": "redis", "containerPort": 6379}],
                        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
                    }]},
                },
                "volumeClaimTemplates": [claim_template("data")],
            },
        });
        let service = json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"name": "redis"},
            "spec": {"selector": {"app": "redis"}, "ports": [{"name": "redis", "port": 6379, "targetPort": "redis"}]},
        });
        Self { set, service }
    }

    /// Applies it in a new namespace.
    #[track_caller]
    pub fn deploy(&self, prefix: &str) -> Site<'static> {
        let site = Site::new(prefix);
        site.apply(&self.objects());
        site
    }

    pub fn objects(&self) -> [&Value; 2] {
        [&self.set, &self.service]
    }

    pub fn text(&self) -> String {
        documents(&self.objects())
    }

    pub fn edit(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }

    pub fn spec(&self, key: &str, value: impl Into<Value>) -> Self {
        self.edit(|it| it.set["spec"][key] = value.into())
    }

    pub fn without_replicas(&self) -> Self {
        self.edit(|it| drop(it.set["spec"].as_object_mut().unwrap().remove("replicas")))
    }

    pub fn deleting_claims(&self) -> Self {
        self.spec(
            "persistentVolumeClaimRetentionPolicy",
            json!({"whenDeleted": "Delete", "whenScaled": "Delete"}),
        )
    }

    pub fn annotate(&self, key: &str, value: &str) -> Self {
        self.edit(|it| it.set["metadata"]["annotations"][format!("repot.dev/{key}")] = value.into())
    }

    pub fn orphan(&self) -> Self {
        self.annotate("strategy", "orphan")
    }

    pub fn container(&self, key: &str, value: impl Into<Value>) -> Self {
        self.edit(|it| it.set["spec"]["template"]["spec"]["containers"][0][key] = value.into())
    }

    pub fn image(&self, image: &str) -> Self {
        self.container("image", image)
    }

    pub fn size(&self, size: &str) -> Self {
        self.edit(|it| {
            it.set["spec"]["volumeClaimTemplates"][0]["spec"]["resources"]["requests"]["storage"] =
                size.into();
        })
    }

    /// Sets a label in the selector, the template and the Service.
    pub fn select(&self, key: &str, value: &str) -> Self {
        self.edit(|it| {
            it.set["spec"]["selector"]["matchLabels"][key] = value.into();
            it.set["spec"]["template"]["metadata"]["labels"][key] = value.into();
            it.service["spec"]["selector"][key] = value.into();
        })
    }
}
