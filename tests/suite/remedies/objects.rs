//! What the server makes of a manifest, and the fields that others hold.

use serde_json::{Value, json};

use super::{blocked, kubectl, passes};
use crate::support::{
    Site, documents,
    objects::{annotated, config_map, crd, deployment, object, service},
};

fn with_spec(object: &Value, key: &str, value: impl Into<Value>) -> Value {
    let mut changed = object.clone();
    changed["spec"][key] = value.into();
    changed
}

/// A Deployment without pods.
fn with_container(key: &str, value: Value) -> Value {
    let mut web = with_spec(&deployment("web:1"), "replicas", 0);
    web["spec"]["template"]["spec"]["containers"][0][key] = value;
    web
}

#[track_caller]
fn apply_as_another_sync(site: &Site, objects: &[&Value]) {
    let repot = site.repot(&["apply", "-", "--name", "other"]);
    repot.stdin(&documents(objects)).run().succeeded();
}

#[test]
fn a_field_is_spelt_placed_and_written_as_told() {
    let site = Site::new("schema");
    let limit = |memory: &str| with_container("resources", json!({"limits": {"memory": memory}}));
    blocked(&site, &[&limit("1GB")], "write it like 500m, 2G or 2Gi");
    passes(&site, &[&limit("2G")]);

    let group = format!("{}.example.com", site.ns.name());
    let pot = |spec| object(&format!("{group}/v1"), "Pot", "a", spec);
    let (definition, mut misplaced) = (crd(&group), pot(json!({})));
    misplaced["size"] = 1.into();
    for (faulty, remedy) in [
        (pot(json!({"sise": 1})), "did you mean size?"),
        (pot(json!({"size": 1, "xyz": 1})), "remove it: the schema"),
        (misplaced, "the schema has that field at spec.size"),
    ] {
        blocked(&site, &[&definition, &faulty], remedy);
    }
    passes(&site, &[&definition, &pot(json!({"size": 1}))]);
}

#[test]
fn a_value_that_the_server_would_drop_or_keep_is_completed_reverted_or_ignored() {
    let site = Site::new("answers");
    let ignoring = |object: &Value| annotated(object, "strategy", "ignore");
    let plain = service("a", json!({"app": "a"}));
    let dual = with_spec(&plain, "ipFamilyPolicy", "PreferDualStack");
    let space = |finalizer: &str| {
        let finalizers = json!({"finalizers": [finalizer, "kubernetes"]});
        let name = format!("{}-annex", site.ns.name());
        object("v1", "Namespace", &name, finalizers)
    };
    site.apply(&[&dual, &space("a.example/x")]);

    let affinity = json!({"clientIP": {"timeoutSeconds": 60}});
    let dropped = with_spec(&dual, "sessionAffinityConfig", affinity);
    let completed = with_spec(&dropped, "sessionAffinity", "ClientIP");
    let written = with_spec(&plain, "ipFamilyPolicy", "SingleStack");
    for (faulty, remedy, mended) in [
        (dropped, "whether it needs another field", completed),
        (plain, "write out the value that you want", written),
        (space("b.example/x"), "revert it, or", space("a.example/x")),
    ] {
        blocked(&site, &[&faulty], remedy);
        passes(&site, &[&mended]);
        passes(&site, &[&ignoring(&faulty)]);
    }
}

#[test]
fn what_kubectl_wrote_is_agreed_with_taken_into_git_or_removed() {
    let site = Site::new("by-kubectl");
    let map = |data| annotated(&config_map("a", data), "conflicts", "fail");
    let web = |variable| {
        let web = with_container("env", json!([variable]));
        annotated(&web, "conflicts", "fail")
    };
    let first = map(json!({"k": "1"}));
    site.apply(&[&first, &web(json!({"name": "A", "value": "1"}))]);

    kubectl(&site, r#"patch configmap a -p {"data":{"k":"2","l":"2"}}"#);
    blocked(&site, &[&first], "make the two agree, or");
    let remedy = "add it to the manifest";
    passes(&site, &[&map(json!({"k": "2"}))]).says(remedy);
    passes(&site, &[&map(json!({"k": "2", "l": "2"}))]).omits(remedy);

    kubectl(&site, "set env deployment/web A=2");
    let from = json!({"fieldRef": {"fieldPath": "metadata.name"}});
    let next = web(json!({"name": "A", "valueFrom": from}));
    blocked(&site, &[&next], "remove that field, or");
    kubectl(&site, "set env deployment/web A-");
    passes(&site, &[&next]);
}

#[test]
fn two_syncs_agree_on_an_object_or_one_gives_it_up() {
    let site = Site::new("two-syncs");
    let (theirs, filler) = (
        |value: &str| config_map("a", json!({"theirs": value})),
        config_map("b", json!({})),
    );
    apply_as_another_sync(&site, &[&theirs("1")]);
    site.apply(&[&config_map("a", json!({"ours": "1"}))]);
    let remedy = "make the two manifests agree, or keep the object in one sync";
    blocked(&site, &[&theirs("2")], remedy);
    passes(&site, &[&theirs("1")]);
    apply_as_another_sync(&site, &[&filler]);
    passes(&site, &[&theirs("2")]);
}

#[test]
fn a_field_of_another_sync_that_is_in_the_way_leaves_its_manifest_first() {
    let site = Site::new("sync-in-the-way");
    let web = |variable| with_container("env", json!([variable]));
    let from = json!({"fieldRef": {"fieldPath": "metadata.name"}});
    let (old, next) = (
        web(json!({"name": "A", "value": "1"})),
        web(json!({"name": "A", "valueFrom": from})),
    );
    site.apply(&[&old]);
    for theirs in [web(json!({"name": "A"})), config_map("a", json!({}))] {
        apply_as_another_sync(&site, &[&old]);
        let remedy = "first drop that field from the other sync's manifest, or keep the object";
        blocked(&site, &[&next], remedy);
        apply_as_another_sync(&site, &[&theirs]);
        passes(&site, &[&next]);
    }
}

#[test]
fn an_object_is_recreated_once_its_finalizer_is_gone() {
    let site = Site::new("held-map");
    let frozen = |value: &str| {
        let mut map = config_map("a", json!({"k": value}));
        map["immutable"] = true.into();
        annotated(&map, "strategy", "recreate")
    };
    let hold = |finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        site.ns.patch("configmaps", "a", patch);
    };
    site.apply(&[&frozen("1")]);
    hold(json!(["example.com/backup"]));
    blocked(&site, &[&frozen("2")], "the finalizer's owner remove it");
    hold(Value::Null);
    passes(&site, &[&frozen("2")]);
}
