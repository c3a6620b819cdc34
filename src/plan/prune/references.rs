//! The objects that a workload, a pod, an account or a claim names, and cannot do without.

use serde_json::Value;

use crate::model::{ClaimTemplate, json::at, ordinal, prelude::*};

pub const ACCOUNT: Kind = Kind::of("v1", "ServiceAccount");
const CRON_JOB: Kind = Kind::of("batch/v1", "CronJob");
const DEVICE_CLAIM: Kind = Kind::of("resource.k8s.io/v1", "ResourceClaim");
const DEVICE_TEMPLATE: Kind = Kind::of("resource.k8s.io/v1", "ResourceClaimTemplate");
const PRIORITY_CLASS: Kind = Kind::of("scheduling.k8s.io/v1", "PriorityClass");
const RUNTIME_CLASS: Kind = Kind::of("node.k8s.io/v1", "RuntimeClass");

/// The kinds that hold a pod's spec.
pub const USERS: [Kind; 8] = [
    Kind::STATEFUL_SET,
    Kind::DEPLOYMENT,
    Kind::DAEMON_SET,
    CRON_JOB,
    Kind::JOB,
    Kind::REPLICA_SET,
    Kind::REPLICATION_CONTROLLER,
    Kind::POD,
];

const NAMESPACED: [Kind; 7] = [
    Kind::SECRET,
    Kind::CONFIG_MAP,
    ACCOUNT,
    Kind::CLAIM,
    Kind::SERVICE,
    DEVICE_CLAIM,
    DEVICE_TEMPLATE,
];
const CLUSTER_WIDE: [Kind; 4] = [
    PRIORITY_CLASS,
    RUNTIME_CLASS,
    Kind::STORAGE_CLASS,
    Kind::VOLUME,
];

/// Where the names of a kind stand. A path passes through every item of a list, and `*` is any key.
type Place = (Kind, &'static str);

const IN_A_POD: &[Place] = &[
    (Kind::SECRET, "imagePullSecrets.name"),
    (Kind::SECRET, "*.env.valueFrom.secretKeyRef.name"),
    (Kind::SECRET, "*.envFrom.secretRef.name"),
    (Kind::SECRET, "volumes.*.secretName"),
    (Kind::SECRET, "volumes.*.secretRef.name"),
    (Kind::SECRET, "volumes.csi.nodePublishSecretRef.name"),
    (Kind::SECRET, "volumes.projected.sources.secret.name"),
    (Kind::CONFIG_MAP, "*.env.valueFrom.configMapKeyRef.name"),
    (Kind::CONFIG_MAP, "*.envFrom.configMapRef.name"),
    (Kind::CONFIG_MAP, "volumes.configMap.name"),
    (Kind::CONFIG_MAP, "volumes.projected.sources.configMap.name"),
    (Kind::CLAIM, "volumes.persistentVolumeClaim.claimName"),
    (Kind::SERVICE, "subdomain"),
    (DEVICE_CLAIM, "resourceClaims.resourceClaimName"),
    (DEVICE_TEMPLATE, "resourceClaims.resourceClaimTemplateName"),
    (PRIORITY_CLASS, "priorityClassName"),
    (RUNTIME_CLASS, "runtimeClassName"),
];

const IN_AN_ACCOUNT: &[Place] = &[
    (Kind::SECRET, "imagePullSecrets.name"),
    (Kind::SECRET, "secrets.name"),
];

/// Whether anything that this module reads can name an object of its kind.
pub fn can_be_named(object: &Object) -> bool {
    let mut kinds = NAMESPACED.into_iter().chain(CLUSTER_WIDE);
    kinds.any(|kind| object.is(&kind))
}

pub fn has_pods(object: &Object) -> bool {
    USERS.iter().any(|kind| object.is(kind))
}

/// A pod, or the template of an object's pods.
pub fn pod_of(object: &Object) -> &Value {
    if object.is(&Kind::POD) {
        object
    } else if object.is(&CRON_JOB) {
        &object["spec"]["jobTemplate"]["spec"]["template"]
    } else {
        object.as_workload().template()
    }
}

/// The name of the account that an object's pods run as.
pub fn account(object: &Object) -> &str {
    let spec = &pod_of(object)["spec"];
    let names = ["serviceAccountName", "serviceAccount"].map(|key| spec[key].text());
    let written = names.into_iter().find(|name| !name.is_empty());
    written.unwrap_or("default")
}

/// All that an object names. A StatefulSet's own claims are not among them: see [`is_claim_of`].
pub fn of(object: &Object) -> Vec<Target> {
    let named = if object.is(&ACCOUNT) {
        names(object, IN_AN_ACCOUNT)
    } else if object.is(&Kind::CLAIM) {
        names(object, &[(Kind::VOLUME, "spec.volumeName")])
    } else {
        named_for_pods(object)
    };
    let placed = |(kind, name): (Kind, &str)| {
        let is_namespaced = NAMESPACED.contains(&kind);
        kind.at(
            if is_namespaced {
                object.namespace()
            } else {
                ""
            },
            name,
        )
    };
    let present = named.into_iter().filter(|(_, name)| !name.is_empty());
    present.map(placed).collect()
}

/// Whether a StatefulSet would give this claim to one of its replicas.
pub fn is_claim_of(set: &Workload, claim: &Claim) -> bool {
    let has_its_name =
        |template: &ClaimTemplate| ordinal(&set.claim_stem(template), claim.name()).is_some();
    claim.is(&Kind::CLAIM)
        && claim.namespace() == set.namespace()
        && set.claim_templates().iter().any(has_its_name)
}

fn named_for_pods(object: &Object) -> Vec<(Kind, &str)> {
    let spec = &pod_of(object)["spec"];
    let mut named = names(spec, IN_A_POD);
    named.push((ACCOUNT, account(object)));
    named.push((Kind::SERVICE, object.as_workload().service_name()));

    let mut templates = find(spec, "volumes.ephemeral.volumeClaimTemplate");
    templates.extend(at(object, "spec.volumeClaimTemplates").items());
    for claim in templates.into_iter().map(|template| &template["spec"]) {
        named.push((Kind::STORAGE_CLASS, claim["storageClassName"].text()));
        named.push((Kind::VOLUME, claim["volumeName"].text()));
        for source in [&claim["dataSource"], &claim["dataSourceRef"]] {
            if source["kind"] == *Kind::CLAIM.name {
                named.push((Kind::CLAIM, source["name"].text()));
            }
        }
    }
    named
}

fn names<'a>(body: &'a Value, places: &[Place]) -> Vec<(Kind, &'a str)> {
    let named = |(kind, path): &Place| -> Vec<_> {
        let found = find(body, path).into_iter();
        found.map(|name| (kind.clone(), name.text())).collect()
    };
    places.iter().flat_map(named).collect()
}

fn find<'a>(body: &'a Value, path: &str) -> Vec<&'a Value> {
    let mut found = vec![body];
    for step in path.split('.') {
        let fields = found.into_iter().filter_map(Value::as_object).flatten();
        found = fields
            .filter(|(key, _)| step == "*" || step == *key)
            .flat_map(|(_, value)| match value {
                Value::Array(items) => items.as_slice(),
                single => std::slice::from_ref(single),
            })
            .collect();
    }
    found
}

#[test]
fn every_way_of_a_pod_to_name_an_object_is_found_in_every_kind_of_workload() {
    use serde_json::json;

    let container = |prefix: &str| {
        let named = |suffix: &str| json!({"name": format!("{prefix}-{suffix}")});
        json!([{
            "env": [{"valueFrom": {"secretKeyRef": named("key")}}, {"valueFrom": {"configMapKeyRef": named("key")}}],
            "envFrom": [{"secretRef": named("all")}, {"configMapRef": named("all")}],
        }])
    };
    let seed = json!({"storageClassName": "fast", "dataSource": {"kind": "PersistentVolumeClaim", "name": "seed"}});
    let pod = json!({"spec": {
        "containers": container("main"),
        "initContainers": container("init"),
        "ephemeralContainers": container("debug"),
        "serviceAccount": "alias",
        "imagePullSecrets": [{"name": "pull"}],
        "priorityClassName": "high",
        "volumes": [
            {"secret": {"secretName": "file"}},
            {"azureFile": {"secretName": "azure"}},
            {"rbd": {"secretRef": {"name": "ceph"}}},
            {"csi": {"nodePublishSecretRef": {"name": "csi"}}},
            {"configMap": {"name": "file"}},
            {"projected": {"sources": [{"secret": {"name": "part"}}, {"configMap": {"name": "part"}}]}},
            {"persistentVolumeClaim": {"claimName": "data"}},
            {"ephemeral": {"volumeClaimTemplate": {"spec": seed}}},
        ],
    }});
    let shared = "debug-all debug-key file init-all init-key main-all main-key part";
    let secrets =
        "azure ceph csi debug-all debug-key file init-all init-key main-all main-key part pull";
    for (version, kind, spec) in [
        ("v1", "Pod", pod["spec"].clone()),
        ("apps/v1", "DaemonSet", json!({"template": pod})),
        (
            "batch/v1",
            "CronJob",
            json!({"jobTemplate": {"spec": {"template": pod}}}),
        ),
    ] {
        let named = of(&Object::new(
            json!({"apiVersion": version, "kind": kind, "spec": spec}),
        ));
        for (kind, expected) in [
            (Kind::SECRET, secrets),
            (Kind::CONFIG_MAP, shared),
            (ACCOUNT, "alias"),
            (Kind::CLAIM, "data seed"),
            (Kind::STORAGE_CLASS, "fast"),
            (PRIORITY_CLASS, "high"),
        ] {
            let of_kind = named.iter().filter(|target| target.kind == kind);
            let mut found: Vec<_> = of_kind.map(|target| target.name.as_str()).collect();
            found.sort_unstable();
            assert_eq!(found.join(" "), expected);
        }
    }
}
