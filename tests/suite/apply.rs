//! `repot apply` on ordinary objects.

use lab::{Lab, wait_for};
use serde_json::{Value, json};

use crate::support::{
    Repot, SETS, Site, documents, managers,
    objects::{config_map, crd, deployment, job},
    redis::Redis,
};

#[test]
fn objects_that_need_each_other_are_applied_in_any_order() {
    let site = Site::new("order");
    let (group, inner) = (
        format!("{}.example.com", site.ns.name()),
        format!("{}-inner", site.ns.name()),
    );
    let rbac = "rbac.authorization.k8s.io";
    let metadata = json!({"name": "a", "namespace": inner});
    let pot = json!({"apiVersion": format!("{group}/v1"), "kind": "Pot", "metadata": metadata, "spec": {"size": 1}});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"serviceAccountName": "a", "containers": [{"name": "a", "image": "a"}]}});
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata});
    let role = json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": format!("system:{inner}"), "namespace": "ignored"}});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": inner}});

    site.apply(&[&pot, &pod, &account, &role, &crd(&group), &namespace])
        .says(&format!("Pot {inner}/a created"))
        .says(&format!("ClusterRole system:{inner} created"))
        .says("applied but not verified")
        .says("6 objects are healthy");
    assert_eq!(
        site.ns.kubectl(
            &[
                "get",
                &format!("pots.{group}"),
                "-n",
                &inner,
                "-o",
                "jsonpath={.items[0].spec.size}"
            ],
            ""
        ),
        "1"
    );
}

#[test]
fn the_namespace_of_the_sync_is_created_only_for_a_valid_revision() {
    let site = Site::new("home");
    let home = format!("{}-new", site.ns.name());
    let apply = |object: &Value| {
        let repot = Repot::new(&["apply", "-", "--name", "app", "-n", &home])
            .env("KUBECONFIG", site.lab.kubeconfig());
        repot.stdin(&object.to_string()).run()
    };
    let exists = || {
        !site
            .ns
            .kubectl(&["get", "namespace", &home, "--ignore-not-found"], "")
            .is_empty()
    };

    apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "date": {}}))
        .failed()
        .says("unknown field date");
    assert!(!exists());
    apply(&config_map("a", json!({})))
        .succeeded()
        .says(&format!("Namespace {home} created"))
        .says(&format!("ConfigMap {home}/a created"));
    assert!(exists());
}

#[test]
fn an_unchanged_revision_costs_no_write_and_no_dry_run() {
    let site = Site::new("unchanged");
    let maps: Vec<_> = (0..20)
        .map(|n| config_map(&format!("map-{n}"), json!({"n": n.to_string()})))
        .collect();
    let redis = Redis::new();
    let objects: Vec<_> = maps.iter().chain(redis.objects()).collect();
    site.apply(&objects);
    let (requests, writes) = (site.ns.requests().len(), site.writes().len());

    site.applying(&objects)
        .unplanned()
        .run()
        .succeeded()
        .says("22 objects are healthy")
        .omits("configured");
    let again = &site.ns.requests()[requests..];
    assert_eq!(site.writes().len(), writes);
    assert!(!again.iter().any(|it| it.dry_run), "{again:#?}");
    assert_eq!(
        again
            .iter()
            .filter(|it| it.resource == "configmaps")
            .count(),
        1
    );
}

#[test]
fn an_edited_a_removed_and_a_deleted_thing_are_restored() {
    let site = Site::new("drift");
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"k": "v"}});
    let [edited, removed, deleted] =
        ["edited", "removed", "deleted"].map(|name| config_map(name, json!({"k": "v"})));
    site.apply(&[&secret, &edited, &removed, &deleted]);
    site.ns
        .patch("secrets", "s", json!({"data": {"k": "eA=="}}));
    site.ns
        .patch("configmaps", "edited", json!({"data": {"k": "x"}}));
    site.ns
        .patch("configmaps", "removed", json!({"data": {"k": null}}));
    site.ns.delete("configmaps", "deleted", "Background");

    site.apply(&[&secret, &edited, &removed, &deleted]);
    assert_eq!(site.get("secrets", "s")["data"]["k"], "dg==");
    for name in ["edited", "removed", "deleted"] {
        assert_eq!(site.get("configmaps", name)["data"]["k"], "v");
    }
}

#[test]
fn a_field_that_kubectl_applied_disappears_once_git_drops_it() {
    for flag in ["--server-side=false", "--server-side=true"] {
        let site = Site::new("takeover");
        site.ns.kubectl(
            &["apply", flag, "-f", "-"],
            &config_map("a", json!({"old": "1", "kept": "1"})).to_string(),
        );
        site.ns
            .patch("configmaps", "a", json!({"data": {"theirs": "1"}}));

        site.apply(&[&config_map("a", json!({"kept": "1"}))]);
        let live = site.get("configmaps", "a");
        assert_eq!(live["data"], json!({"kept": "1", "theirs": "1"}));
        assert_eq!(live["metadata"]["annotations"], Value::Null);
        assert_eq!(managers(&live), [&site.manager(), "someone-else"]);
    }
}

#[test]
fn a_takeover_keeps_the_pods_and_a_replica_count_that_git_does_not_set() {
    let site = Site::new("takeover-set");
    site.apply_with_kubectl(
        &Redis::new()
            .image("redis:latest")
            .deleting_claims()
            .objects(),
        &[],
    );
    site.ns
        .kubectl(&["rollout", "status", "statefulset/redis"], "");
    let witness = site.ns.witness();
    let renumbered = Redis::new()
        .image("redis:latest")
        .deleting_claims()
        .without_replicas()
        .edit(|it| it.service["spec"]["ports"][0]["port"] = 6380.into());

    site.apply(&renumbered.objects());
    assert_eq!(site.get(SETS, "redis")["spec"]["replicas"], 3);
    assert_eq!(site.column("services", "/spec/ports/0/port"), [6380]);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
}

#[test]
fn dropping_replicas_from_git_does_not_scale_down() {
    let redis = Redis::new().deleting_claims();
    let site = redis.deploy("drop-replicas");
    let witness = site.ns.witness();
    site.apply(&redis.without_replicas().objects());

    assert_eq!(site.get(SETS, "redis")["spec"]["replicas"], 3);
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn replicas_yield_to_an_autoscaler() {
    let site = Site::new("autoscaler");
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 5});
    let autoscaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "up"}, "spec": spec});
    site.apply(&[&deployment("web:1"), &autoscaler]);
    site.ns
        .kubectl(&["scale", "deployment/web", "--replicas=3"], "");

    site.apply(&[&deployment("web:2"), &autoscaler])
        .says("spec.replicas is left to the autoscaler up");
    assert_eq!(site.column("apps/v1/deployments", "/spec/replicas"), [3]);
}

#[test]
fn a_defaulted_rolling_update_gives_way_to_another_strategy() {
    let site = Site::new("strategy");
    let (redis, mut web) = (Redis::new(), deployment("web:1"));
    site.apply(&[&redis.set, &web]);
    let uids = site.uids(SETS);
    web["spec"]["strategy"] = json!({"type": "Recreate"});

    site.apply(&[
        &redis
            .spec("updateStrategy", json!({"type": "OnDelete"}))
            .set,
        &web,
    ]);
    assert_eq!(
        site.column(SETS, "/spec/updateStrategy"),
        [json!({"type": "OnDelete"})]
    );
    assert_eq!(
        site.column("apps/v1/deployments", "/spec/strategy"),
        [json!({"type": "Recreate"})]
    );
    assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);
    assert_eq!(site.uids(SETS), uids);
}

#[test]
fn a_deployment_is_healthy_only_with_its_pods() {
    let site = Site::new("health");
    site.apply(&[&deployment("web:1")]);
    assert_eq!(
        site.column("apps/v1/deployments", "/status/availableReplicas"),
        [2]
    );

    let mut repot = site.applying(&[&deployment("web:crash")]).spawn();
    assert_eq!(
        repot
            .wait_until_it_says("CrashLoopBackOff")
            .omits("\u{1b}")
            .code,
        None
    );
}

#[test]
fn a_custom_resource_is_judged_by_its_conditions() {
    let site = Site::new("conditions");
    let group = format!("{}.example.com", site.ns.name());
    let pot = |conditions: Value| json!({"apiVersion": format!("{group}/v1"), "kind": "Pot", "metadata": {"name": "a"}, "status": {"conditions": conditions}});
    let run = |conditions: Value| site.applying(&[&crd(&group), &pot(conditions)]);

    run(json!([{"type": "Ready", "status": "True"}]))
        .run()
        .succeeded()
        .omits("not verified");
    run(json!([{"type": "Ready", "status": "False", "message": "dry"}]))
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("not ready; dry");
    run(json!([{"type": "Stalled", "status": "True", "message": "cracked"}]))
        .run()
        .failed()
        .says("failed: cracked")
        .says("partly applied");
}

#[test]
fn an_object_that_left_the_manifests_is_named_and_kept() {
    let site = Site::new("left");
    let [a, b] = ["a", "b"].map(|name| config_map(name, json!({"k": "v"})));
    site.apply(&[&a, &b]);
    site.apply(&[&a]).says("/b: no longer in the manifests");

    site.ns.delete("configmaps", "b", "Background");
    site.apply(&[&a]).omits("no longer");
}

#[test]
fn two_syncs_share_an_object_only_while_they_agree() {
    let site = Site::new("shared");
    let other = |value: &str| {
        site.repot(&["apply", "-", "--name", "other"])
            .stdin(&config_map("a", json!({"k": value})).to_string())
    };
    site.apply(&[&config_map("a", json!({"k": "1"}))]);
    other("1").run().succeeded();

    site.refuse_run(other("2")).says(&format!(
        "the sync {}/app holds it too, and differs in data.k",
        site.ns.name()
    ));
}

#[test]
fn the_kubeconfig_flag_and_the_contexts_namespace_are_honoured() {
    let site = Site::new("context");
    let repot = Repot::new(&[
        "--kubeconfig",
        "config",
        "apply",
        "-",
        "--name",
        "app",
        "--context",
        "other",
    ]);
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(Lab::shared().kubeconfig()).unwrap()).unwrap();
    let mut context = config["contexts"][0].clone();
    context["name"] = "other".into();
    context["context"]["namespace"] = site.ns.name().into();
    config["contexts"].as_array_mut().unwrap().push(context);

    repot
        .env("KUBECONFIG", "absent")
        .file("config", config.to_string())
        .stdin(&documents(&[&config_map("a", json!({"k": "v"}))]))
        .run()
        .succeeded();
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "v");
}

#[test]
fn a_job_that_its_time_to_live_removes_runs_once() {
    let (site, mut job) = (Site::new("ttl"), job("job:1"));
    job["spec"]["ttlSecondsAfterFinished"] = 0.into();
    let repot = site.applying(&[&job]).spawn();
    site.end_job("job:1", "Succeeded");
    repot.finish().succeeded();
    wait_for("the Job to go", || {
        site.ns.list("batch/v1/jobs").is_empty().then_some(())
    });

    site.apply(&[&job]).says("it has run and is gone");
    assert_eq!(
        site.writes()
            .iter()
            .filter(|it| it.resource == "jobs")
            .count(),
        1
    );
}

#[test]
fn every_unknown_field_of_a_custom_resource_is_named_with_its_right_place() {
    let site = Site::new("unknown");
    let group = format!("{}.example.com", site.ns.name());
    let mut crd = crd(&group);
    let soil = json!({"type": "object", "properties": {"depth": {"type": "integer"}}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"]["soil"] =
        soil;
    let pot = format!(
        "apiVersion: {group}/v1\nkind: Pot\nmetadata: {{name: a}}\nspec:\n  depth: 1\n  soil:\n    size: 1\n    dept: 1\nstatus: {{any: 1}}\n"
    );
    let refuse = || {
        site.refuse_run(site.applying(&[&crd]).file("pot.yaml", &pot))
            .says("pot.yaml:5: Pot")
            .says(
                "unknown field spec.depth\n  remedy: the schema has that field at spec.soil.depth",
            )
            .says("pot.yaml:7: Pot")
            .says("unknown field spec.soil.size\n  remedy: the schema has that field at spec.size")
            .says("unknown field spec.soil.dept\n  remedy: did you mean depth?")
            .omits("status.any")
    };

    refuse().omits("created");
    site.apply(&[&crd]);
    wait_for("the schema to be published", || {
        site.ns
            .try_kubectl(
                &["get", "--raw", &format!("/openapi/v3/apis/{group}/v1")],
                "",
            )
            .ok()
    });
    refuse();
}
