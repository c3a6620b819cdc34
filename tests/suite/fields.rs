//! What the server keeps of a `GitSync`.

use serde_json::{Value, json};

use crate::support::{GITSYNCS, Tenant};

fn secret(name: &str) -> Value {
    json!({"name": name})
}

fn edits() -> Value {
    let target = json!({
        "group": "apps", "version": "v1", "kind": "Deployment", "name": "a", "namespace": "b",
        "labelSelector": "c=d", "annotationSelector": "e=f",
    });
    json!({
        "patches": [{"patch": "[]", "target": target}],
        "images": [{"name": "a", "newName": "b", "newTag": "c", "digest": "d"}],
    })
}

fn spec() -> Value {
    let mut spec = core();
    let data = json!({"kind": "Secret", "name": "a", "namespace": "b", "optional": true});
    let (mut values, mut overlay) = (data.clone(), edits());
    (values["valuesKey"], values["targetPath"]) = ("c".into(), "d".into());
    let helm = json!({"path": "db", "valuesFrom": [values], "postRenderers": [{"kustomize": edits()}], "skipCrds": true});
    let extend = |map: &mut Value, more: Value| {
        map.as_object_mut()
            .unwrap()
            .extend(serde_json::from_value::<serde_json::Map<_, _>>(more).unwrap());
    };
    extend(&mut spec["helm"], helm);
    extend(
        &mut overlay,
        json!({
            "components": ["a"], "namePrefix": "b", "nameSuffix": "c", "namespace": "d", "commonAnnotations": {"e": "f"},
            "labels": [{"pairs": {"g": "h"}, "includeSelectors": true, "includeTemplates": true}],
            "replicas": [{"name": "i", "count": 2}],
        }),
    );
    let more = json!({
        "semver": "1.x",
        "createNamespace": true,
        "kubeConfig": {"secretRef": {"name": "production", "key": "config"}},
        "charts": [spec["helm"]],
        "ignore": ["/docs/"],
        "kustomize": overlay,
        "postBuild": {"substitute": {"a": "b"}, "substituteFrom": [data]},
        "exclude": [{"group": "a", "kind": "B", "namespace": "c", "name": "d", "labels": {"e": "f"}}],
        "allowDependents": ["*"],
        "notify": [{"provider": "slack", "secretRef": secret("chat")}],
    });
    extend(&mut spec, more);
    spec
}

fn core() -> Value {
    json!({
        "repo": "https://git.example.com/shop.git",
        "ref": "main",
        "path": "deploy",
        "interval": "2m",
        "secretRef": secret("git"),
        "verify": {"secretRef": secret("signers")},
        "serviceAccountName": "deployer",
        "targetNamespace": "shop",
        "prune": true,
        "adopt": false,
        "helm": {
            "releaseName": "shop",
            "beside": ["staging"],
            "valuesFiles": ["prod.yaml"],
            "values": {
                "replicas": 3,
                "primary": {"persistence": {"size": "8Gi", "enabled": false}, "ratio": 0.5},
                "users": [{"name": "app", "grants": [{"on": "orders"}]}],
                "probe": null,
                "resources": {"limits": null, "requests": {}},
                "extra": {"kind": "Secret", "metadata": {"name": "a", "custom": []}},
            },
            "hooks": "skip",
            "repo": "oci://registry.example.com/charts",
            "chart": "db",
            "version": "1.0.0",
            "secretRef": secret("charts"),
        },
        "decryption": {"secretRef": secret("age")},
        "timeout": "1h",
        "strategy": "orphan",
        "moverImage": "repot:1",
        "moverBandwidth": "50Mi",
        "rules": [{
            "match": {"group": "apps", "kind": "StatefulSet", "namespace": "shop", "name": "db"},
            "strategy": "recreate",
            "restart": "manual",
            "volumes": "keep",
            "services": "immediate",
            "conflicts": "yield",
            "prune": "enabled",
            "wave": -1,
            "movedFrom": "Deployment/db",
            "leaderSelector": "role=master",
            "leaderCommand": "",
            "handoverCommand": "hand-over",
            "readyCommand": "caught-up",
            "commandContainer": "db",
            "window": "0 2 * * sat for 4h",
            "approval": "required",
            "snapshotClass": "standard",
        }],
        "dependsOn": [{"name": "base", "namespace": "platform"}],
        "commitStatus": {
            "provider": "gitea",
            "secretRef": secret("forge"),
            "apiUrl": "https://git.example.com/api/v1",
            "context": "shop",
            "targetUrl": "https://shop.example.com",
            "planPullRequests": true,
        },
        "webhook": {"secretRef": secret("hook")},
    })
}

fn status() -> Value {
    json!({
        "observedGeneration": 1,
        "appliedRevision": "a",
        "attemptedRevision": "b",
        "reconcileRequest": "c",
        "runBy": {
            "controller": "repot-system/repot-controller",
            "serviceAccountName": "deployer",
            "alsoSelectedBy": "shop/repot-controller",
            "isQuestioned": true,
        },
        "charts": [{
            "name": "db",
            "repo": "oci://registry.example.com/charts",
            "range": "1.x",
            "version": "1.2.0",
        }],
        "migrations": [{"workloads": ["StatefulSet shop/db"], "held": ["Service shop/db"]}],
        "conditions": [{
            "type": "Ready",
            "status": "False",
            "reason": "Progressing",
            "message": "fetching",
            "observedGeneration": 1,
            "lastTransitionTime": "2020-01-01T00:00:00Z",
        }],
    })
}

/// The fields of a schema that a value lacks.
fn left_out(schema: &Value, value: &Value, path: &str) -> Vec<String> {
    if value.is_null() {
        return vec![path.to_owned()];
    }
    if let Some(items) = schema.get("items") {
        return left_out(items, &value[0], &format!("{path}[0]"));
    }
    let fields = schema["properties"].as_object().into_iter().flatten();
    fields
        .flat_map(|(key, inner)| left_out(inner, &value[key], &format!("{path}.{key}")))
        .collect()
}

#[test]
fn every_field_of_a_gitsync_comes_back_from_the_server_as_it_was_sent() {
    let tenant = Tenant::new("fields");
    let sent = json!({"spec": spec(), "status": status()});
    let crd = tenant.kubectl(&["get", "crd", "gitsyncs.repot.dev", "-o", "json"]);
    let crd: Value = serde_json::from_str(&crd).unwrap();
    let schema = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    assert_eq!(
        left_out(schema, &sent, ""),
        [""; 0],
        "add these to the test"
    );

    let mut sync = sent.clone();
    sync["apiVersion"] = "repot.dev/v1alpha1".into();
    sync["kind"] = "GitSync".into();
    sync["metadata"] = json!({"name": "app"});
    for flags in [
        &["--server-side"][..],
        &["--server-side", "--subresource=status"],
    ] {
        tenant.site.apply_with_kubectl(&[&sync], flags);
    }

    let stored = tenant.site.get(GITSYNCS, "app");
    assert_eq!(stored["spec"], sent["spec"]);
    assert_eq!(stored["status"], sent["status"]);
}
