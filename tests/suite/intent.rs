//! What a manifest means, against what the server's merge makes of it.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, SETS, Site,
    objects::{annotated, config_map, crd, deployment, object},
    redis::Redis,
};

const DEPLOYMENTS: &str = "apps/v1/deployments";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

impl Site<'_> {
    #[track_caller]
    fn lands(&self, objects: &[&Value]) {
        self.apply(objects);
        self.has_nothing_to_do(objects);
    }

    #[track_caller]
    fn has_nothing_to_do(&self, objects: &[&Value]) {
        let plan = self.plan(objects);
        assert_eq!([&plan["changes"], &plan["blocked"]], [&json!([]); 2]);
    }
}

fn with_container(key: &str, value: Value) -> Value {
    let mut web = deployment("web:1");
    web["spec"]["template"]["spec"]["containers"][0][key] = value;
    web
}

#[test]
fn a_placeholder_yields_to_whoever_fills_it_in_and_an_empty_value_with_a_meaning_does_not() {
    let site = Site::new("placeholders");
    let (name, rule) = (
        site.ns.name(),
        json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]),
    );
    let granting = |kind: &str, name: &str, rules: &Value| json!({"apiVersion": RBAC, "kind": kind, "metadata": {"name": name}, "rules": rules});
    let mut whole = granting("ClusterRole", name, &json!([]));
    whole["aggregationRule"] =
        json!({"clusterRoleSelectors": [{"matchLabels": {"part-of": name}}]});
    let mut part = granting("ClusterRole", &format!("{name}-part"), &rule);
    part["metadata"]["labels"] = json!({"part-of": name});
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "volumeName": "", "storageClassName": "standard"});
    let mut claim = object("v1", "PersistentVolumeClaim", "files", spec);
    let (none, map) = (
        granting("Role", "none", &json!([])),
        config_map("map", json!({"ca": "", "mode": ""})),
    );
    site.apply(&[&whole, &part, &claim, &none, &map]);
    let rules = || {
        site.ns
            .kubectl(&["get", "clusterrole", name, "-o", "jsonpath={.rules}"], "")
    };
    wait_for("the aggregation", || rules().contains("pods").then_some(()));
    site.ns
        .patch("configmaps", "map", json!({"data": {"ca": "injected"}}));
    site.ns.kubectl(
        &[
            "patch",
            "configmap",
            "map",
            "-p",
            r#"{"data": {"mode": "by-hand"}}"#,
        ],
        "",
    );
    site.ns
        .patch(&format!("{RBAC}/roles"), "none", json!({"rules": rule}));

    claim["metadata"]["labels"] = json!({"backup": "daily"});
    claim["spec"]["storageClassName"].take();
    let objects = [&whole, &part, &claim, &none, &map];
    site.apply(&objects)
        .says("data.ca is empty in the manifest")
        .omits("ClusterRole");
    site.has_nothing_to_do(&objects);
    assert_eq!(
        site.get("configmaps", "map")["data"],
        json!({"ca": "injected", "mode": ""})
    );
    assert_eq!(
        site.get(&format!("{RBAC}/roles"), "none")["rules"],
        Value::Null
    );
    assert_eq!(
        site.get(CLAIMS, "files")["metadata"]["labels"]["backup"],
        "daily"
    );
}

#[test]
fn an_export_lands_elsewhere_and_takes_a_later_change() {
    let (origin, site) = (Site::new("exported"), Site::new("imported"));
    origin.apply(&[&deployment("web:1"), &Redis::new().service]);
    let [mut web, service] =
        [(DEPLOYMENTS, "web"), ("services", "redis")].map(|(resource, name)| {
            let mut export = origin.get(resource, name);
            export["metadata"]["namespace"].take();
            export
        });
    site.lands(&[&web, &service]);
    web["spec"]["template"]["spec"]["containers"][0]["image"] = "web:2".into();
    site.lands(&[&web, &service]);
}

#[test]
fn an_account_that_git_drops_goes_with_one_restart_in_an_update_and_in_a_migration() {
    let account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "old"}});
    let old = Redis::new()
        .with(account)
        .edit(|redis| redis.set["spec"]["template"]["spec"]["serviceAccountName"] = "old".into());
    for next in [Redis::new(), Redis::new().select("tier", "db").orphan()] {
        let site = old.deploy("account");
        let plan = site.plan(&next.objects());
        assert_eq!(
            plan["migrations"][0]["workloads"][0]["restarts"][2]["pod"],
            "redis-0"
        );
        site.applying(&next.objects())
            .args(&["--prune"])
            .run()
            .succeeded();
        assert_eq!(
            site.column("pods", "/spec/serviceAccountName"),
            ["default"; 3]
        );
        assert_eq!(site.ns.list("apps/v1/controllerrevisions").len(), 2);
        assert_eq!(site.names("serviceaccounts"), [""; 0]);
    }
}

#[test]
fn a_value_that_the_server_would_drop_or_keep_is_never_green() {
    let site = Site::new("dropped-value");
    let mut service = Redis::new().service;
    let plain = service.clone();
    service["spec"]["sessionAffinityConfig"] = json!({"clientIP": {"timeoutSeconds": 60}});
    site.applying(&[&service])
        .run()
        .failed()
        .says("the server would drop spec.sessionAffinityConfig");
    site.apply(&[&plain]);
    site.refuse(&[&service])
        .says("the server would drop spec.sessionAffinityConfig");
    site.apply(&[&annotated(&service, "strategy", "ignore")])
        .says("the server would drop");

    let mut dual = plain.clone();
    dual["spec"]["ipFamilyPolicy"] = "PreferDualStack".into();
    site.apply(&[&dual]);
    site.refuse(&[&plain])
        .says("spec.ipFamilyPolicy has left the manifest, and the server would keep it");

    let mut space = object(
        "v1",
        "Namespace",
        &format!("{}-held", site.ns.name()),
        json!({"finalizers": ["a.example/x", "kubernetes"]}),
    );
    site.apply(&[&space]);
    space["spec"]["finalizers"][0] = "b.example/x".into();
    site.applying(&[&space])
        .run()
        .failed()
        .says("would not change spec.finalizers[0]");
}

#[test]
fn what_kubectl_has_put_in_the_way_is_removed_under_force_and_named_otherwise() {
    let site = Site::new("in-the-way");
    let service = Redis::new().service;
    site.apply(&[
        &with_container("env", json!([{"name": "LEVEL", "value": "info"}])),
        &service,
    ]);
    site.ns.kubectl(
        &["set", "env", "deployment/web", "LEVEL=debug", "EXTRA=1"],
        "",
    );
    let port = r#"[{"op": "replace", "path": "/spec/ports/0/port", "value": 6380}]"#;
    site.ns.kubectl(
        &["patch", "service", "redis", "--type=json", "-p", port],
        "",
    );

    let from = json!({"fieldRef": {"fieldPath": "metadata.name"}});
    let web = with_container("env", json!([{"name": "LEVEL", "valueFrom": from}]));
    site.refuse(&[&annotated(&web, "conflicts", "fail"), &service])
        .says("env[name=LEVEL].value, which belongs to the field manager kubectl-set")
        .omits("may not be specified");
    let invalid = with_container(
        "env",
        json!([{"name": "LEVEL", "value": "a", "valueFrom": from}]),
    );
    site.refuse(&[&invalid, &service])
        .says("may not be specified");

    site.lands(&[&web, &service]);
    assert_eq!(site.column("services", "/spec/ports/0/port"), [6379]);
    let env = &site.get(DEPLOYMENTS, "web")["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(
        [&env[0]["value"], &env[1]["name"]],
        [&Value::Null, &json!("EXTRA")]
    );
}

#[test]
fn a_takeover_is_judged_by_what_it_will_remove() {
    let site = Site::new("takeover-storage");
    site.apply_with_kubectl(&Redis::new().objects(), &[]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    site.refuse(
        &Redis::new()
            .container("volumeMounts", Value::Null)
            .objects(),
    )
    .says("would lose the volumes");
}

#[test]
fn a_custom_resource_lands_with_an_emptied_map_a_blank_key_or_another_version() {
    let site = Site::new("custom-merge");
    let group = format!("{}.example", site.ns.name());
    let mut definition = crd(&group);
    let versions = &mut definition["spec"]["versions"];
    let fields = "/schema/openAPIV3Schema/properties/spec/properties";
    let map = json!({"type": "object", "additionalProperties": {"type": "string"}});
    let free = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    *versions[0].pointer_mut(fields).unwrap() =
        json!({"size": {"type": "integer"}, "limits": map, "tags": map, "values": free});
    let mut second = versions[0].clone();
    second["name"] = "v2".into();
    second.pointer_mut(fields).unwrap()["policy"] = json!({"type": "string", "default": "deny"});
    versions[0]["storage"] = false.into();
    versions.as_array_mut().unwrap().push(second);
    let pot = |version: &str, spec: Value| {
        let mut pot = object(&format!("{group}/{version}"), "Pot", "a", spec);
        pot["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        pot
    };
    site.apply(&[
        &definition,
        &pot(
            "v1",
            json!({"size": 1, "limits": {"a": "1"}, "tags": {"b": "2"}}),
        ),
    ]);
    site.lands(&[
        &definition,
        &pot(
            "v2",
            json!({"size": 2, "limits": {"a": "1"}, "tags": {"b": "2"}}),
        ),
    ]);

    let operator = object(&format!("{group}/v2"), "Pot", "a", json!({"tags": {}}));
    site.apply_with_kubectl(&[&operator], &["--server-side", "--field-manager=operator"]);
    site.lands(&[
        &definition,
        &pot(
            "v2",
            json!({"size": null, "limits": {}, "values": {"off": null}}),
        ),
    ]);
    assert_eq!(
        site.get(&format!("{group}/v2/pots"), "a")["spec"],
        json!({"limits": {}, "tags": {}, "policy": "deny", "values": {"off": null}})
    );
}
