//! What is refused before any write.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    Repot, SETS, Site,
    objects::{budget, object, service},
    redis::Redis,
};

fn larger() -> Redis {
    Redis::new().size("2Gi").orphan()
}

fn set_quota(site: &Site, resource: &str, hard: &str, used: &str) {
    site.create(&object(
        "v1",
        "ResourceQuota",
        "ration",
        json!({"hard": {resource: hard}}),
    ));
    site.wait_until(
        "resourcequotas",
        "ration",
        &format!("/status/used/{}", resource.replace('/', "~1")),
        used,
    );
}

#[test]
fn a_class_that_cannot_grow_is_named() {
    let site = Redis::new()
        .claim("storageClassName", "fixed")
        .deploy("fixed");
    site.refuse(&larger().claim("storageClassName", "fixed").objects())
        .says(r#"of class "fixed" cannot grow to 2Gi"#)
        .says("repot.dev/volumes: keep");
}

#[test]
fn a_quota_that_covers_only_some_claims_is_named() {
    let site = Redis::new().deploy("quota");
    set_quota(&site, "requests.storage", "5Gi", "3Gi");
    for next in [larger(), Redis::new().volumes(&["data", "log"]).orphan()] {
        site.refuse(&next.objects())
            .says("the quota ration has 2Gi of requests.storage left, and the migration needs 3Gi")
            .says("raise it by 1Gi");
    }
}

#[test]
fn a_quota_without_room_for_the_probe_is_named() {
    let site = Redis::new().deploy("probe-quota");
    set_quota(&site, "services", "1", "1");
    site.refuse(&Redis::new().select("app", "cache").orphan().objects())
        .says("the quota ration has 0 of services left");
}

#[test]
fn a_full_quota_of_sets_does_not_stop_a_replacement() {
    let site = Redis::new().deploy("count-quota");
    set_quota(&site, "count/statefulsets.apps", "1", "1");
    // Where the quota controller misses the deletion, it counts again only after five minutes.
    let (repot, proxy) = site.hold_at(
        site.applying(&larger().objects()),
        ["POST", "/statefulsets"],
    );
    site.ns.patch(
        "resourcequotas",
        "ration",
        json!({"spec": {"hard": {"pods": "9"}}}),
    );
    proxy.resume();

    repot.finish().succeeded();
    assert_eq!(site.capacities(), ["2Gi"; 3]);
}

/// Makes repot act as a service account that is bound to a role.
fn acting_as(site: &Site, role: &str) -> impl Fn(Repot) -> Repot + use<> {
    let account = format!("{}:default", site.ns.name());
    site.ns.kubectl(
        &[
            "create",
            "rolebinding",
            "repot",
            role,
            "--serviceaccount",
            &account,
        ],
        "",
    );
    wait_for("the binding", || {
        site.ns
            .try_kubectl(
                &[
                    "auth",
                    "can-i",
                    "get",
                    "secrets",
                    "--as",
                    &format!("system:serviceaccount:{account}"),
                ],
                "",
            )
            .ok()
    });
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(site.lab.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = format!("system:serviceaccount:{account}").into();
    move |repot| {
        repot
            .file(".config", config.to_string())
            .env("KUBECONFIG", ".config")
    }
}

#[test]
fn a_missing_permission_is_named() {
    let site = Redis::new().deploy("permission");
    let resources = json!([
        "secrets",
        "leases",
        "services",
        "statefulsets",
        "pods",
        "persistentvolumeclaims",
        "resourcequotas",
        "poddisruptionbudgets",
        "networkpolicies",
        "horizontalpodautoscalers"
    ]);
    let readable = json!([
        "daemonsets",
        "replicasets",
        "replicationcontrollers",
        "jobs"
    ]);
    let rules = json!([{"apiGroups": ["*"], "resources": resources, "verbs": ["*"]}, {"apiGroups": ["*"], "resources": readable, "verbs": ["list"]}]);
    site.create(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "few"}, "rules": rules}));
    let limited = acting_as(&site, "--role=few");

    let refused = site.refuse_run(limited(site.applying(&Redis::new().hardest().objects())));
    refused
        .says("permission to create pods/eviction, list endpointslices")
        .says("grant it");
}

#[test]
fn the_admin_role_is_enough_for_the_hardest_migration() {
    let site = Redis::new().deleting_claims().deploy("admin");
    let (admin, witness) = (acting_as(&site, "--clusterrole=admin"), site.ns.witness());
    admin(site.applying(&Redis::new().deleting_claims().hardest().objects()))
        .run()
        .succeeded();

    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_selector_that_takes_another_pod_is_refused() {
    let site = Redis::new().deploy("stranger");
    site.ns
        .kubectl(&["run", "stray", "--image=a", "--labels=app=cache"], "");
    site.refuse(&Redis::new().select("app", "cache").orphan().objects())
        .says("also takes the pod stray, which has no controller");
}

#[test]
fn a_controller_that_would_adopt_the_orphans_is_named() {
    for (kind, app) in [("ReplicaSet", "redis"), ("DaemonSet", "cache")] {
        let site = Redis::new().deploy("adopter");
        let pod =
            json!({"nodeSelector": {"no": "node"}, "containers": [{"name": "a", "image": "a"}]});
        let mut spec = json!({"selector": {"matchLabels": {"app": app}}, "template": {"metadata": {"labels": {"app": app}}, "spec": pod}});
        if kind == "ReplicaSet" {
            spec["replicas"] = 0.into();
        }
        site.create(&object("apps/v1", kind, "greedy", spec));
        site.refuse(&Redis::new().select("app", "cache").orphan().objects())
            .says(&format!(
                "{kind} {}/greedy selects its pods too",
                site.ns.name()
            ));
    }
}

#[test]
fn a_finalizer_that_would_hold_the_deletion_is_named() {
    let site = Redis::new().deploy("finalizer");
    site.ns.patch(
        SETS,
        "redis",
        json!({"metadata": {"finalizers": ["example.com/backup"]}}),
    );
    site.refuse(&larger().objects())
        .says("the finalizer example.com/backup would hold its deletion");
}

#[test]
fn a_terminating_set_is_waited_for_and_not_written() {
    let site = Redis::new().deploy("terminating");
    site.ns.patch(
        SETS,
        "redis",
        json!({"metadata": {"finalizers": ["example.com/backup"]}}),
    );
    site.ns.delete(SETS, "redis", "Orphan");
    let mut repot = site
        .applying(&Redis::new().image("redis:8").objects())
        .spawn();
    repot
        .wait_until_it_says("being deleted; held by example.com/backup")
        .omits("configured");

    site.ns
        .patch(SETS, "redis", json!({"metadata": {"finalizers": null}}));
    repot.finish().succeeded();
    assert_eq!(
        site.column("pods", "/spec/containers/0/image"),
        ["redis:8"; 3]
    );
}

#[test]
fn a_partition_blocks_unless_the_new_template_is_that_of_the_pods_it_holds() {
    let site = Redis::new().deploy("partition");
    let canary = Redis::new().image("redis:8").partition(2);
    site.apply(&canary.objects())
        .says("its partition holds redis-0, redis-1");

    site.refuse(&canary.size("2Gi").orphan().objects()).says(
        "its partition holds redis-0, redis-1 on a template that the replacement would forget",
    );
    assert_eq!(
        site.migrate(&larger().partition(2)).restarted_pods(),
        ["redis-2"]
    );
}

#[test]
fn a_service_outside_the_revision_may_not_lose_its_pods() {
    let site = Redis::new().deploy("outside");
    site.create(&service("metrics", json!({"app": "redis"})));
    let next = Redis::new().select("app", "cache").orphan();
    site.refuse(&next.objects())
        .says("/metrics: its selector app=redis would lose the pods of StatefulSet")
        .says("repot.dev/services: immediate");

    site.apply(&next.annotate("services", "immediate").objects())
        .omits("temporary label");
}

#[test]
fn a_renamed_set_may_not_take_over_the_service_unasked() {
    let site = Redis::new().deploy("rename");
    let moved = Redis::new().named("cache").select("app", "cache");
    let refuse = |redis: &Redis| {
        site.refuse(&redis.objects())
            .says("the data stays with the StatefulSet redis")
            .says("keep the name redis, or")
    };
    refuse(&Redis::new().named("cache"));
    refuse(&moved);
    refuse(&moved.edit(|it| it.service["metadata"]["name"] = "cache".into()));
    site.apply(&Redis::new().with(moved.set.clone()).objects());
    refuse(&moved);

    site.apply(&moved.annotate("volumes", "detach").objects());
    assert_eq!(site.ns.list(SETS).len(), 2);
}

#[test]
fn a_set_that_kubectl_made_may_not_be_renamed_unasked_either() {
    let site = Site::new("rename-adopted");
    site.apply_with_kubectl(&Redis::new().objects(), &[]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    site.refuse(&Redis::new().named("cache").objects())
        .says("the data stays with the StatefulSet redis");
}

#[test]
fn an_admission_policy_that_would_stop_a_later_step_is_named() {
    for (resource, operation, probe) in [
        (
            "statefulsets",
            "DELETE",
            &["delete", "statefulset/redis"][..],
        ),
        ("pods", "UPDATE", &["label", "pod/redis-0", "a=b"]),
    ] {
        let site = Redis::new().deploy("admission");
        site.forbid(operation, resource, "'hands off'", probe);
        site.refuse(&larger().select("app", "cache").objects())
            .says("hands off");
    }
}

#[test]
fn a_limit_that_would_keep_a_pod_from_coming_back_is_named() {
    let limited = |cpu: &str| Redis::new().container("resources", json!({"limits": {"cpu": cpu}}));
    let site = limited("1").deploy("limits");
    let limits = json!([{"type": "PersistentVolumeClaim", "max": {"storage": "5Gi"}}, {"type": "Container", "max": {"cpu": "2"}}]);
    site.create(&object(
        "v1",
        "LimitRange",
        "limits",
        json!({"limits": limits}),
    ));
    wait_for("the limits", || {
        site.ns
            .try_kubectl(
                &["run", "a", "--image=a", "--dry-run=server", "-o", "json"],
                "",
            )
            .ok()
            .filter(|it| it.contains("limit-ranger"))
    });

    site.refuse(
        &limited("1")
            .volumes(&["log", "data"])
            .size("10Gi")
            .orphan()
            .objects(),
    )
    .says("maximum storage usage");
    site.refuse(&limited("4").volumes(&["log", "data"]).orphan().objects())
        .says("maximum cpu usage");
}

#[test]
fn a_claim_template_may_not_displace_a_claim_that_is_mounted_by_name() {
    let claim = Redis::new().set["spec"]["volumeClaimTemplates"][0]["spec"].clone();
    let by_name = Redis::new()
        .spec("volumeClaimTemplates", json!([]))
        .with(object("v1", "PersistentVolumeClaim", "mine", claim));
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "mine"}}]);
    let site = by_name
        .edit(|it| it.set["spec"]["template"]["spec"]["volumes"] = volumes)
        .deploy("displace");

    site.refuse(&Redis::new().orphan().objects())
        .says("would take the place of mine")
        .says("repot.dev/volumes: detach");
}

#[test]
fn a_replacement_that_unmounts_a_volume_is_refused() {
    let site = Redis::new().deploy("unmount");
    site.refuse(
        &Redis::new()
            .container("volumeMounts", json!([]))
            .spec("serviceName", "peers")
            .orphan()
            .objects(),
    )
    .says("would lose the volumes");
}

#[test]
fn an_eviction_that_could_never_be_made_blocks_before_the_set_is_replaced() {
    let named = |name: &str| {
        let mut budget = budget("redis", 1);
        budget["metadata"]["name"] = name.into();
        budget
    };
    let old = Redis::new().spec("replicas", 1).with(named("first"));
    let (site, next) = (
        old.deploy("evictions"),
        old.spec("serviceName", "peers").orphan(),
    );
    let is_allowed = |next: &Redis| site.planning(&next.objects()).run().succeeded();
    let both = "more than one PodDisruptionBudget selects it: first, second";

    // The revision brings the second, or it is there already.
    site.refuse(&next.with(named("second")).objects())
        .says(both);
    site.create(&named("second"));
    site.refuse(&next.objects()).says(both);
    is_allowed(&next.annotate("restart", "manual"));
    is_allowed(&old.size("2Gi").orphan());
    site.ns.kubectl(&["delete", "pdb", "second"], "");
    is_allowed(&next);

    site.forbid("CREATE", "pods/eviction", "'not today'", &[]);
    wait_for("the policy", || {
        let plan = site.planning(&next.objects()).run();
        plan.has("not today").then_some(())
    });
    site.refuse(&next.objects())
        .says("redis-0 could not be evicted");
    assert_eq!(site.evictions(), [""; 0]);

    // The evictions that a migration by hand still owes are tried too.
    site.ns.delete(SETS, "redis", "Orphan");
    wait_for("the set to go", || {
        site.ns.get(SETS, "redis").is_none().then_some(())
    });
    site.apply_with_kubectl(&[&next.set], &["--server-side"]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 1);
    site.refuse(&next.objects())
        .says("redis-0 could not be evicted");
}
