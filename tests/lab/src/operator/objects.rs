//! What each operator makes of its custom resource, in the order in which it writes it.

use serde_json::{Value, json};

use super::Behaviour;
use crate::object::Object;

impl Behaviour {
    pub(super) fn objects(self, resource: &Value) -> Vec<Value> {
        match self {
            Self::Druid => druid(resource),
            Self::Dragonfly => dragonfly(resource),
            Self::Recreator => pools(resource),
            _ => ["leader", "follower"]
                .into_iter()
                .flat_map(|role| self.redis(resource, role))
                .collect(),
        }
    }

    /// The fields of a set's spec that it copies from the live one.
    pub(super) fn pinned(self) -> &'static [&'static str] {
        match self {
            Self::Redis10 => &["volumeClaimTemplates"],
            Self::Dragonfly => &[
                "volumeClaimTemplates",
                "selector",
                "serviceName",
                "podManagementPolicy",
            ],
            _ => &[],
        }
    }

    fn redis(self, resource: &Value, role: &str) -> Vec<Value> {
        let (name, spec) = (format!("{}-{role}", resource.name()), &resource["spec"]);
        let is_upgraded = matches!(
            self,
            Self::Redis13 | Self::Redis13AsLogged | Self::Redis13Unmounted
        );
        let labels = if is_upgraded {
            json!({"app": resource.name(), "managed-by": "redis-operator", "role": role})
        } else {
            json!({"app": name, "role": role})
        };
        let claims = json!([{"metadata": {"name": name}, "spec": spec["storage"]["volumeClaimTemplate"]["spec"]}]);
        let claims = if self == Self::Redis13AsLogged || spec["persistenceEnabled"] == false {
            json!([])
        } else {
            claims
        };
        let mut set = set(
            &name,
            &labels,
            &spec["clusterSize"],
            &spec["kubernetesConfig"]["image"],
            &claims,
        );
        if is_upgraded {
            set["spec"]["serviceName"] = format!("{name}-headless").into();
            set["spec"]["template"]["spec"]["containers"][0]["env"] =
                json!([{"name": "MODE", "value": "a"}, {"name": "MODE", "value": "b"}]);
        }
        if self == Self::Redis13Unmounted {
            set["spec"]["template"]["spec"]["containers"][0]["volumeMounts"] = json!([]);
        }
        vec![set, service(&name, &labels)]
    }
}

fn druid(resource: &Value) -> Vec<Value> {
    let nodes = resource["spec"]["nodes"].as_object().into_iter().flatten();
    let objects = nodes.flat_map(|(key, node)| {
        let name = format!("druid-{}-{key}", resource.name());
        let mut labels = resource["spec"]["podLabels"].clone();
        labels["app"] = "druid".into();
        labels["nodeSpecUniqueStr"] = name.as_str().into();
        let mut set = set(
            &name,
            &labels,
            &node["replicas"],
            &resource["spec"]["image"],
            &node["volumeClaimTemplates"],
        );
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        [service(&name, &labels), set]
    });
    objects.collect()
}

fn dragonfly(resource: &Value) -> Vec<Value> {
    let (name, spec) = (resource.name(), &resource["spec"]);
    let claims = json!([{"metadata": {"name": "df"}, "spec": spec["snapshot"]["persistentVolumeClaimSpec"]}]);
    let mut set = set(
        name,
        &json!({"app": name}),
        &spec["replicas"],
        &spec["image"],
        &claims,
    );
    set["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    vec![set, service(name, &json!({"app": name, "role": "master"}))]
}

fn pools(resource: &Value) -> Vec<Value> {
    let pools = resource["spec"]["pools"].as_object().into_iter().flatten();
    let sets = pools.map(|(key, pool)| {
        let name = format!("{}-{key}", resource.name());
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": pool["disk"]}}});
        let claims = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        let mut set = set(&name, &json!({"app": name}), &pool["replicas"], &pool["image"], &claims);
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        set["spec"]["persistentVolumeClaimRetentionPolicy"] =
            json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
        set
    });
    sets.collect()
}

pub(super) fn set(
    name: &str,
    labels: &Value,
    replicas: &Value,
    image: &Value,
    claims: &Value,
) -> Value {
    let mounts: Value = claims
        .items("")
        .iter()
        .map(|it| json!({"name": it.name(), "mountPath": format!("/{}", it.name())}))
        .collect();
    json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name},
        "spec": {
            "replicas": replicas, "serviceName": name, "selector": {"matchLabels": labels}, "volumeClaimTemplates": claims,
            "template": {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "main", "image": image, "volumeMounts": mounts}]}},
        },
    })
}

fn service(name: &str, selector: &Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": {"selector": selector, "ports": [{"port": 6379}]}})
}
