//! A StatefulSet of three replicas behind a Service, and the changes that people make to it.

use serde_json::{Value, json};

use super::{Site, documents};

#[derive(Clone)]
pub struct Redis {
    pub set: Value,
    pub service: Value,
    pub others: Vec<Value>,
}

fn claim_template(name: &str) -> Value {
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
        Self {
            set,
            service,
            others: Vec::new(),
        }
    }

    /// Applies it in a new namespace.
    #[track_caller]
    pub fn deploy(&self, prefix: &str) -> Site<'static> {
        let site = Site::new(prefix);
        site.apply(&self.objects());
        site
    }

    pub fn objects(&self) -> Vec<&Value> {
        [&self.set, &self.service]
            .into_iter()
            .chain(&self.others)
            .collect()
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

    pub fn with(&self, other: Value) -> Self {
        self.edit(|it| it.others.push(other))
    }

    /// Sets a field of the first claim template's spec.
    pub fn claim(&self, key: &str, value: impl Into<Value>) -> Self {
        self.edit(|it| it.set["spec"]["volumeClaimTemplates"][0]["spec"][key] = value.into())
    }

    /// Gives it these claim templates, and mounts them.
    pub fn volumes(&self, names: &[&str]) -> Self {
        let mounts: Value = names
            .iter()
            .map(|name| json!({"name": name, "mountPath": format!("/{name}")}))
            .collect();
        self.spec(
            "volumeClaimTemplates",
            names
                .iter()
                .map(|name| claim_template(name))
                .collect::<Value>(),
        )
        .container("volumeMounts", mounts)
    }

    /// Sets a label in the template alone.
    pub fn label(&self, key: &str, value: &str) -> Self {
        self.edit(|it| it.set["spec"]["template"]["metadata"]["labels"][key] = value.into())
    }

    pub fn named(&self, name: &str) -> Self {
        self.edit(|it| it.set["metadata"]["name"] = name.into())
    }

    pub fn partition(&self, partition: u32) -> Self {
        self.spec(
            "updateStrategy",
            json!({"rollingUpdate": {"partition": partition}}),
        )
    }

    /// A new selector value and `serviceName`, a larger claim and one more.
    pub fn hardest(&self) -> Self {
        self.volumes(&["data", "log"])
            .size("2Gi")
            .select("app", "cache")
            .spec("serviceName", "peers")
            .orphan()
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
