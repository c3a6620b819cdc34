//! Pruning leaves what is still in use.

use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Output, Site,
    objects::{annotated, budget, config_map, deployment, job, object, service},
    redis::Redis,
};

const RBAC: &str = "rbac.authorization.k8s.io/v1";

fn prune(site: &Site, objects: &[&Value]) -> Output {
    site.applying(objects).args(&["--prune"]).run().succeeded()
}

fn bare(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

fn map(name: &str) -> Value {
    config_map(name, json!({"k": "1"}))
}

fn reading(mut workload: Value, map: &str) -> Value {
    workload["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": map}}]);
    workload
}

fn in_use(site: &Site, name: &str, kind: &str, user: &str) -> String {
    let namespace = site.ns.name();
    format!(
        "/{name}: no longer in the manifests, and left in the cluster: it is in use by {kind} {namespace}/{user}"
    )
}

#[test]
fn what_any_remaining_workload_or_pod_refers_to_is_left_and_named() {
    let site = Site::new("in-use");
    let password =
        json!([{"name": "P", "valueFrom": {"secretKeyRef": {"name": "password", "key": "p"}}}]);
    let redis = Redis::new()
        .spec("replicas", 0)
        .spec("serviceName", "peers")
        .container("env", password)
        .edit(|redis| redis.set["spec"]["template"]["spec"]["serviceAccountName"] = "db".into());
    let mut account = bare("ServiceAccount", "db");
    account["imagePullSecrets"] = json!([{"name": "pull"}]);
    let mut peers = service("peers", json!({"app": "redis"}));
    peers["spec"]["clusterIP"] = "None".into();
    let claim = redis.set["spec"]["volumeClaimTemplates"][0]["spec"].clone();
    let claim = object("v1", "PersistentVolumeClaim", "data-redis-0", claim);
    let mut all = vec![account, peers, annotated(&claim, "prune", "enabled")];
    all.extend(["password", "pull", "unused"].map(|name| bare("Secret", name)));
    all.extend(["nightly", "once", "by-hand", "history"].map(map));
    prune(
        &site,
        &all.iter().chain(redis.objects()).collect::<Vec<_>>(),
    );

    let nightly = json!({"schedule": "0 0 1 1 *", "jobTemplate": {"spec": reading(job("job:1"), "nightly")["spec"]}});
    site.create(&object("batch/v1", "CronJob", "backup", nightly));
    site.create(&reading(job("job:1"), "once"));
    let pod = |map: &str| reading(job(map), map)["spec"]["template"]["spec"].take();
    site.create(&object("v1", "Pod", "shell", pod("by-hand")));
    site.create(&object("v1", "Pod", "done", pod("history")));
    site.end_job("history", "Succeeded");

    let output = prune(&site, &[&redis.set]);
    for (name, kind, user) in [
        ("password", "StatefulSet", "redis"),
        ("db", "StatefulSet", "redis"),
        ("pull", "StatefulSet", "redis"),
        ("peers", "StatefulSet", "redis"),
        ("data-redis-0", "StatefulSet", "redis"),
        ("nightly", "CronJob", "backup"),
        ("once", "Job", "job"),
        ("by-hand", "Pod", "shell"),
    ] {
        assert!(
            output.has(&in_use(&site, name, kind, user)),
            "{name}: {output}"
        );
    }
    assert_eq!(site.names("secrets"), ["password", "pull", "repot.app"]);
    assert_eq!(site.names("configmaps"), ["by-hand", "nightly", "once"]);
    assert_eq!(site.names("services"), ["peers"]);
    assert_eq!(site.names("serviceaccounts"), ["db"]);
    assert_eq!(site.names(CLAIMS), ["data-redis-0"]);
}

#[test]
fn what_only_old_pods_use_goes_after_them_unless_a_partition_holds_them() {
    let site = Site::new("old-pods");
    let objects = |version: &str, partition: u32| {
        let (for_web, for_redis) = (format!("web-{version}"), format!("redis-{version}"));
        let redis = Redis::new().spec("replicas", 2).partition(partition);
        [
            reading(deployment("web:1"), &for_web),
            reading(redis.set, &for_redis),
            map(&for_web),
            map(&for_redis),
        ]
    };
    prune(&site, &objects("a", 0).each_ref());
    let pod = site.names("pods").pop().unwrap();
    let pod = pod.as_str().unwrap();
    let hold = |finalizers: Value| {
        site.ns
            .patch("pods", pod, json!({"metadata": {"finalizers": finalizers}}))
    };
    hold(json!(["example.com/drain"]));

    let next = objects("b", 1);
    let plan = site.planning(&next.each_ref()).args(&["--prune"]).run();
    let still_used = in_use(&site, "redis-a", "Pod", "redis-0");
    plan.says("web-a: it is pruned once these no longer use it")
        .says(&still_used);
    let mut repot = site.applying(&next.each_ref()).args(&["--prune"]).spawn();
    repot.wait_until_it_says(&format!("no longer use it: Pod {}/{pod}", site.ns.name()));
    assert!(site.ns.get("configmaps", "web-a").is_some());
    hold(Value::Null);
    let output = repot.finish().succeeded();
    output
        .says("web-a pruned")
        .says(&still_used)
        .omits("web-a: no longer");

    // The Deployment leaves together with its ConfigMap.
    let [_, set, _, for_redis] = objects("b", 0);
    prune(&site, &[&set, &for_redis]).omits("no longer in the manifests");
    assert_eq!(site.names("configmaps"), ["redis-b"]);
}

#[test]
fn a_spared_set_keeps_all_that_it_needs_until_it_goes_too() {
    let site = Site::new("spared");
    let role = json!({"apiVersion": RBAC, "kind": "Role", "metadata": {"name": "peers"}});
    let binding = json!({
        "apiVersion": RBAC, "kind": "RoleBinding", "metadata": {"name": "peers"},
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "peers"},
        "subjects": [{"kind": "ServiceAccount", "name": "default"}],
    });
    let redis = Redis::new()
        .spec("replicas", 1)
        .container("envFrom", json!([{"secretRef": {"name": "password"}}]))
        .with(bare("Secret", "password"))
        .with(service("reader", json!({"app": "redis"})))
        .with(service("other", json!({"app": "other"})))
        .with(budget("redis", 1))
        .with(role)
        .with(binding);
    prune(&site, &redis.objects());

    let output = prune(&site, &[&map("a")]).says("other pruned");
    assert_eq!(output.stdout.matches(" pruned\n").count(), 1, "{output}");
    for name in ["password", "redis", "reader", "guard", "peers"] {
        assert!(
            output.has(&in_use(&site, name, "StatefulSet", "redis")),
            "{name}"
        );
    }

    site.ns.kubectl(
        &[
            "annotate",
            "statefulset",
            "redis",
            "repot.dev/prune=enabled",
        ],
        "",
    );
    prune(&site, &[&map("a")]).omits("no longer in the manifests");
    assert_eq!(site.names("secrets"), ["repot.app"]);
    assert_eq!(site.names("services"), [""; 0]);
}

#[test]
fn a_sync_that_may_not_see_the_workloads_prunes_only_what_is_enabled() {
    let site = Site::new("blind");
    for command in [
        "create serviceaccount blind",
        "create role blind --verb=* --resource=configmaps,secrets,leases",
        &format!(
            "create rolebinding blind --role=blind --serviceaccount={}:blind",
            site.ns.name()
        ),
    ] {
        site.ns.kubectl(&command.split(' ').collect::<Vec<_>>(), "");
    }
    prune(
        &site,
        &[
            &map("a"),
            &map("b"),
            &annotated(&map("c"), "prune", "enabled"),
        ],
    );

    site.applying(&[&map("a")])
        .args(&["--prune"])
        .env("KUBECONFIG", site.ns.kubeconfig_of(site.ns.name(), "blind"))
        .run()
        .succeeded()
        .says("b: no longer in the manifests, and left in the cluster: repot cannot tell whether it is in use");
    assert_eq!(site.names("configmaps"), ["a", "b"]);
}
