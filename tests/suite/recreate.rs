//! `repot.dev/strategy: recreate`

use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Site,
    objects::{annotated, config_map, crd, deployment, job, object, service},
    redis::Redis,
};

fn recreating(object: &Value) -> Value {
    annotated(object, "strategy", "recreate")
}

#[test]
fn a_statefulset_loses_its_pods_and_keeps_its_claims_and_its_count() {
    let old = Redis::new().deleting_claims();
    let site = old.deploy("recreate-set");
    let (witness, claims) = (site.ns.witness(), site.uids(CLAIMS));
    let next = old
        .without_replicas()
        .select("app", "cache")
        .annotate("strategy", "recreate");
    site.apply(&next.objects())
        .says("delete its pods and keep their claims");

    let record = witness.record();
    site.assert_is(&next);
    assert!(
        !record.broken().iter().any(|it| it.starts_with("promise 1")),
        "{:?}",
        record.broken()
    );
    assert_eq!((record.restarted_pods().len(), record.marks()), (3, vec![]));
    assert_eq!(site.uids(CLAIMS), claims);
    assert_eq!(site.column("pods", "/metadata/labels/app"), ["cache"; 3]);
}

#[test]
fn a_deployment_goes_with_its_pods() {
    let site = Site::new("recreate-deployment");
    let mut web = deployment("web:1");
    site.apply(&[&web]);
    web["spec"]["selector"]["matchLabels"]["app"] = "shop".into();
    web["spec"]["template"]["metadata"]["labels"]["app"] = "shop".into();
    site.apply(&[&recreating(&web)])
        .says("delete it with its pods");

    assert_eq!(site.column("pods", "/metadata/labels/app"), ["shop"; 2]);
    assert_eq!(site.ns.list("apps/v1/replicasets").len(), 1);
}

#[test]
fn a_job_is_run_anew_once_its_old_pod_is_gone() {
    let site = Site::new("recreate-job");
    let first = site.applying(&[&job("job:1")]).spawn();
    site.end_job("job:1", "Succeeded");
    first.finish().succeeded();
    site.refuse(&[&job("job:2")])
        .says("image: job:1 -> job:2")
        .says("repot.dev/strategy: recreate");

    let second = site.applying(&[&recreating(&job("job:2"))]).spawn();
    site.end_job("job:2", "Succeeded");
    second.finish().succeeded();
    assert_eq!(site.column("pods", "/spec/containers/0/image"), ["job:2"]);
}

#[test]
fn an_object_is_recreated_before_the_workloads_and_a_plain_revert_lands() {
    let site = Site::new("recreate-map");
    let frozen = |value: &str| {
        let mut map = config_map("a", json!({"k": value}));
        map["immutable"] = true.into();
        map
    };
    site.apply(&[&frozen("1"), &deployment("web:1")]);
    site.refuse(&[&annotated(&frozen("2"), "strategy", "orphan")])
        .says("Kubernetes forbids changing data");
    site.refuse(&[&recreating(&frozen("2")), &deployment("")]);

    let stdout = site
        .apply(&[&recreating(&frozen("2")), &deployment("web:2")])
        .stdout;
    assert!(stdout.find("/a replaced").unwrap() < stdout.find("/web configured").unwrap());
    site.apply(&[&frozen("1"), &deployment("web:1")]);
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "1");
}

#[test]
fn a_service_gains_and_loses_its_address_only_by_recreation() {
    let site = Site::new("recreate-service");
    let ordinary = service("a", json!({"app": "a"}));
    let mut headless = ordinary.clone();
    headless["spec"]["clusterIP"] = "None".into();
    site.apply(&[&headless]);

    site.refuse(&[&ordinary])
        .says("Kubernetes forbids changing spec.clusterIP");
    site.apply(&[&recreating(&ordinary)]);
    assert_ne!(site.column("services", "/spec/clusterIP"), ["None"]);
    site.refuse(&[&annotated(&headless, "strategy", "block")])
        .says("spec.clusterIP");
    site.apply(&[&recreating(&headless)]);
    assert_eq!(site.column("services", "/spec/clusterIP"), ["None"]);
}

#[test]
fn a_quota_blocks_unless_the_old_object_gives_back_enough() {
    let site = Site::new("recreate-quota");
    let mut service = recreating(&service("a", json!({"app": "a"})));
    service["spec"]["clusterIP"] = "None".into();
    site.apply(&[&service]);
    site.create(&object(
        "v1",
        "ResourceQuota",
        "ration",
        json!({"hard": {"services": "1", "services.loadbalancers": "0"}}),
    ));
    site.wait_until("resourcequotas", "ration", "/status/used/services", "1");

    service["spec"].as_object_mut().unwrap().remove("clusterIP");
    let mut balanced = service.clone();
    balanced["spec"]["type"] = "LoadBalancer".into();
    balanced["spec"]["clusterIP"] = "10.96.0.77".into();
    site.refuse(&[&balanced]).says("exceeded quota: ration");
    site.hold_at(site.applying(&[&service]), ["DELETE", "/services/"]);
}

#[test]
fn a_role_binding_gets_its_new_role_also_after_a_crash_between_the_two_writes() {
    let site = Site::new("recreate-binding");
    let binding = |role: &str| {
        let role =
            json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": role});
        recreating(
            &json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "a"}, "roleRef": role}),
        )
    };
    site.apply(&[&binding("view")]);
    site.crash(
        site.hold_at(
            site.applying(&[&binding("edit")]),
            ["PATCH", "/rolebindings/"],
        )
        .0,
    );

    site.apply(&[&binding("edit")]);
    assert_eq!(
        site.column("rbac.authorization.k8s.io/v1/rolebindings", "/roleRef/name"),
        ["edit"]
    );
}

#[test]
fn a_claim_and_a_custom_resource_are_never_recreated() {
    let site = Site::new("recreate-never");
    let group = format!("{}.example.com", site.ns.name());
    let mut crd = crd(&group);
    let rule = json!([{"rule": "self == oldSelf", "message": "size is immutable"}]);
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["size"]
        ["x-kubernetes-validations"] = rule;
    let pot = |size: u32| {
        recreating(&object(
            &format!("{group}/v1"),
            "Pot",
            "a",
            json!({"size": size}),
        ))
    };
    let claim = |mode: &str| {
        recreating(&object(
            "v1",
            "PersistentVolumeClaim",
            "a",
            json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}}),
        ))
    };
    site.apply(&[&crd, &pot(1), &claim("ReadWriteOnce")]);

    site.refuse(&[&crd, &pot(2), &claim("ReadWriteOnce")])
        .says("never recreated");
    site.refuse(&[&crd, &pot(1), &claim("ReadWriteMany")])
        .says("never recreated");
}

#[test]
fn a_signal_does_not_leave_an_object_deleted() {
    let site = Site::new("recreate-signal");
    let frozen = |value: &str| {
        let mut map = recreating(&config_map("a", json!({"k": value})));
        map["immutable"] = true.into();
        map
    };
    site.apply(&[&frozen("1")]);
    let repot = site.applying(&[&frozen("2")]).unplanned();
    let (mut repot, proxy) = site.hold_at(repot, ["DELETE", "/configmaps/"]);
    repot.terminate();
    repot.wait_until_it_says("stopping at the next safe point");
    proxy.resume();
    repot.finish();
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "2");
}
