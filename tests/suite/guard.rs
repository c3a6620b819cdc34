//! The guard, between the API server and operators or Helm.

use lab::{Behaviour, Port, wait_for};
use serde_json::{Value, json};

use crate::support::{
    Project, SETS, Site,
    guard::{example, hasty, with},
    managers,
    objects::annotated,
    redis::Redis,
    tools::chart,
};

const HISTORICALS: &str = "druid-shop-historicals";

fn labelled(druid: &Value) -> Value {
    with(druid, "/spec/podLabels/team", "data")
}

#[test]
fn a_service_that_is_written_first_and_once_is_held_and_follows_the_set() {
    let (site, druid) = (Site::new("druid"), example("druid-labels"));
    let (_operator, _guard) = (site.operator(Behaviour::Druid), site.guarded());
    site.apply(&[&druid]);
    let witness = site.ns.witness();
    site.apply(&[&labelled(&druid)]);
    assert_eq!(
        site.get("services", HISTORICALS)["spec"]["selector"]["team"],
        "data"
    );
    assert_eq!(
        site.get(SETS, HISTORICALS)["spec"]["selector"]["matchLabels"]["team"],
        "data"
    );
    site.wait_until_settled();
    let record = witness.finish();
    assert_eq!(
        (record.min_endpoints(HISTORICALS), record.marks()),
        (2, vec![])
    );
}

#[test]
fn under_block_the_service_keeps_its_endpoints_and_the_commit_says_why_it_is_red() {
    let project = Project::new("druid-block");
    let (site, druid) = (
        &project.site,
        annotated(&example("druid-labels"), "strategy", "block"),
    );
    let (_operator, _guard) = (site.operator(Behaviour::Druid), site.guarded());
    let first = project.push(&druid.to_string());
    let _sync = hasty(project.sync()).spawn();
    project.wait_until(&first, "success");
    let witness = site.ns.witness();
    let status = project
        .wait_until(&project.push(&labelled(&druid).to_string()), "failure")
        .description;
    assert!(
        status.contains("forbids changing spec.selector")
            && status.contains(&format!("the Service {HISTORICALS} is held")),
        "{status}"
    );
    site.wait_for_notice("held.druid");
    site.repot(&["status"])
        .run()
        .succeeded()
        .says("Refused: StatefulSet")
        .says("Held: Service");
    wait_for("the Event", || {
        site.ns
            .list("events")
            .into_iter()
            .find(|it| it["reason"] == "Refused" && it["message"].to_string().contains("team=data"))
    });

    project.wait_until(&project.push(&druid.to_string()), "success");
    site.wait_until_settled();
    assert_eq!(witness.finish().min_endpoints(HISTORICALS), 3);
}

#[test]
fn an_upgraded_operator_that_loops_gets_both_sets_migrated_and_they_never_mix() {
    let site = Site::new("redis-upgrade");
    let (operator, _guard) = (site.operator(Behaviour::Redis9), site.guarded());
    site.apply(&[&example("redis-storage")]);
    site.set_strategy("orphan");
    let (witness, sets) = (site.ns.witness(), site.uids(SETS));
    drop(operator);
    for behaviour in [Behaviour::Redis13AsLogged, Behaviour::Redis13Unmounted] {
        site.ns.kubectl(
            &["delete", "configmap", "repot-guard", "--ignore-not-found"],
            "",
        );
        let _operator = site.operator(behaviour);
        site.wait_for_notice("its pods would lose the volumes");
        assert_eq!(site.uids(SETS), sets);
    }
    let _operator = site.operator(Behaviour::Redis13);
    for name in ["cache-leader", "cache-follower"] {
        site.wait_until(SETS, name, "/spec/serviceName", format!("{name}-headless"));
        site.wait_until(
            "services",
            name,
            "/spec/selector/managed-by",
            "redis-operator",
        );
    }
    site.wait_until_settled();
    assert!(
        site.column("pods", "/spec/subdomain")
            .iter()
            .all(|it| it.to_string().contains("headless"))
    );
    let record = witness.finish();
    assert_eq!(
        (
            ["cache-leader", "cache-follower"].map(|it| record.min_endpoints(it)),
            record.marks()
        ),
        ([2, 2], vec![])
    );
}

#[test]
fn a_rule_lets_the_guard_grow_the_volumes_of_an_operator_that_loops() {
    let tenant = crate::support::Tenant::new("redis-rule");
    let (site, redis) = (&tenant.site, example("redis-storage"));
    let (_operator, _guard) = (site.operator(Behaviour::Redis9), site.guarded());
    tenant.kubectl(&[
        "create",
        "rolebinding",
        "resources",
        "--role=operator",
        &format!("--serviceaccount={}:default", tenant.namespace()),
    ]);
    tenant.push(&redis.to_string());
    let _controller = tenant
        .start(&json!({"rules": [{"match": {"kind": "RedisCluster"}, "strategy": "orphan"}]}));
    let witness = site.ns.witness();
    let grown = with(
        &redis,
        "/spec/storage/volumeClaimTemplate/spec/resources/requests/storage",
        "2Gi",
    );
    tenant.wait_until(&tenant.push(&grown.to_string()), "success");
    assert_eq!(site.capacities(), ["2Gi"; 6]);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
    assert!(
        site.writes().iter().any(|it| it.verb == "delete"
            && it.resource == "statefulsets"
            && it.acting_as.is_empty())
    );
}

#[test]
fn helm_upgrades_a_selector_and_a_volume_and_then_upgrades_again() {
    let site = Site::new("helm-guard");
    let _guard = site.guarded();
    let upgrade = |redis: &Redis, flags: &[&str]| {
        site.helm(
            &[&["upgrade", "--install", "redis", "."], flags].concat(),
            &chart("1.0.0", "", &redis.text()),
        )
    };
    upgrade(&Redis::new(), &["--wait"]).succeeded();
    let (witness, changed) = (
        site.ns.witness(),
        Redis::new().select("app", "cache").size("2Gi").orphan(),
    );

    let before = site.writes();
    upgrade(&changed, &["--dry-run=server"]).succeeded();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": changed.objects()}).to_string();
    let predicted = site.ns.kubectl(
        &[
            "apply",
            "--server-side",
            "--field-manager=helm",
            "--dry-run=server",
            "-o",
            "json",
            "-f",
            "-",
        ],
        &list,
    );
    assert!(predicted.contains("guard.repot.dev/capture") && !predicted.contains("held-selector"));
    let captures = site.ns.kubectl(
        &[
            "get",
            "secrets",
            "-n",
            "repot-system",
            "-o",
            "name",
            "-l",
            &format!("guard.repot.dev/capture-in={}", site.ns.name()),
        ],
        "",
    );
    assert_eq!((captures, site.writes()), (String::new(), before));

    for redis in [
        changed.clone(),
        changed.select("app", "store").image("redis:8"),
    ] {
        upgrade(&redis, &[]).succeeded();
        site.wait_until_settled();
        site.assert_is(&redis);
        assert_eq!(
            [
                managers(&site.get(SETS, "redis")),
                managers(&site.get("services", "redis"))
            ],
            [["helm"]; 2]
        );
    }
    assert_eq!(site.capacities(), ["2Gi"; 3]);
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
}

/// Has kubectl write a Redis that is ready.
fn by_kubectl(prefix: &str) -> Site<'static> {
    let site = Site::new(prefix);
    site.apply_with_kubectl(&Redis::new().objects(), &["--server-side"]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    site
}

fn send(site: &Site, object: &Value, flags: &[&str]) -> Result<String, String> {
    site.ns
        .try_kubectl(
            &[&["apply", "--server-side", "-f", "-"], flags].concat(),
            &object.to_string(),
        )
        .map_err(|it| it.to_string())
}

#[test]
fn a_request_without_the_token_or_the_permission_starts_nothing_and_a_dead_guard_changes_nothing() {
    let site = by_kubectl("guard-access");
    let (guard, port) = site.guarded();
    let (sets, grown) = (site.uids(SETS), Redis::new().size("2Gi").orphan().set);
    let server = format!("--server=https://{}", port.address());
    let review =
        json!({"request": {"uid": "1", "object": grown, "oldObject": site.get(SETS, "redis")}})
            .to_string();
    let forged = site.ns.try_kubectl(
        &[
            "create",
            "--raw",
            "/admit/guess",
            "-f",
            "-",
            &server,
            "--insecure-skip-tls-verify",
            "--token=none",
        ],
        &review,
    );
    assert!(forged.unwrap_err().to_string().contains("logged in"));

    site.ns.kubectl(
        &[
            "create",
            "role",
            "editor",
            "--verb=get,patch,create",
            "--resource=statefulsets,pvc",
        ],
        "",
    );
    site.ns.kubectl(
        &[
            "create",
            "rolebinding",
            "editor",
            "--role=editor",
            "--user=editor",
        ],
        "",
    );
    wait_for("the refusal", || {
        send(&site, &grown, &["--as=editor"])
            .unwrap_err()
            .contains("editor may not delete statefulsets")
            .then_some(())
    });

    // The annotation alone is no capture.
    site.ns.kubectl(
        &["annotate", "sts", "redis", "guard.repot.dev/capture=0123"],
        "",
    );
    site.wait_for_notice("its captured update is lost");
    drop(guard);
    assert!(
        send(&site, &grown, &[])
            .unwrap_err()
            .contains("updates to statefulset spec")
    );
    send(&site, &Redis::new().select("app", "other").service, &[]).unwrap();
    assert_eq!(
        site.get("services", "redis")["spec"]["selector"]["app"],
        "other"
    );
    assert_eq!(site.uids(SETS), sets);
}

#[test]
fn a_hold_that_no_rollout_follows_is_shown_until_a_person_releases_it() {
    let site = by_kubectl("guard-hold");
    let _guard = site.guarded();
    let namespace = site.ns.name();
    for release in [
        &[
            "annotate",
            "service",
            "redis",
            "repot.dev/services=immediate",
        ],
        &["label", "namespace", namespace, "repot.dev/guard-"],
    ] {
        send(&site, &Redis::new().select("app", "typo").service, &[]).unwrap();
        site.wait_for_notice("app=typo");
        assert_eq!(
            site.get("services", "redis")["spec"]["selector"]["app"],
            "redis"
        );
        site.ns.kubectl(release, "");
        site.wait_until("services", "redis", "/spec/selector/app", "typo");
        site.wait_until_settled();
        send(&site, &Redis::new().service, &[]).unwrap();
        site.ns
            .kubectl(&["annotate", "service", "redis", "repot.dev/services-"], "");
    }
}

#[test]
fn a_second_replica_finishes_the_migration_of_a_killed_one_whose_writer_stopped_at_the_set() {
    let site = by_kubectl("guard-kill");
    let ports = [(); 2].map(|()| Port::reserve().unwrap());
    // The first leads, and the API server asks the second.
    let proxy = lab::Proxy::start(site.lab, |it| {
        (it.line.starts_with("POST") && it.line.contains("/statefulsets"))
            .then_some(lab::Fault::HoldRequest)
    });
    let mut first = site
        .guard(&ports[0], &ports[1])
        .env("KUBECONFIG", proxy.kubeconfig())
        .args(&["-n", "repot-system"])
        .spawn();
    first.wait_until_it_says("leading");
    let _second = site.guard(&ports[1], &ports[1]).spawn();
    site.wait_for_guard();
    let (witness, hardest) = (site.ns.witness(), Redis::new().hardest());
    send(&site, &hardest.set, &[]).unwrap();
    wait_for("the creation", || proxy.struck().pop());
    drop(first);
    assert!(
        send(&site, &Redis::new().set, &[])
            .unwrap_err()
            .contains("try again in a moment")
    );
    site.wait_until_settled();
    site.assert_is(&hardest);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_rollback_interrupts_a_migration_whose_pods_fail() {
    let site = by_kubectl("guard-rollback");
    let _guard = site.guarded();
    site.set_strategy("orphan");
    let witness = site.ns.witness();
    site.apply_with_kubectl(
        &Redis::new()
            .select("app", "cache")
            .image("redis:broken")
            .objects(),
        &["--server-side"],
    );
    site.wait_for_notice("ImagePullBackOff");
    site.apply_with_kubectl(&Redis::new().objects(), &["--server-side"]);
    site.wait_until_settled();
    site.assert_is(&Redis::new());
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn the_guard_refuses_where_argo_cd_would_prune_the_orphans() {
    let site = Site::new("guard-argo");
    let redis = Redis::new().label("app.kubernetes.io/instance", site.ns.name());
    site.apply_with_kubectl(&[&redis.set], &["--server-side"]);
    crate::adopt::application(&site);
    let _guard = site.guarded();
    assert!(
        send(&site, &redis.spec("serviceName", "b").orphan().set, &[])
            .unwrap_err()
            .contains("would prune them")
    );
}

#[test]
fn the_guard_answers_throughout_the_rotation_of_its_certificate() {
    let (site, port) = (Site::new("guard-rotation"), Port::reserve().unwrap());
    let _guard = site
        .guard(&port, &port)
        .args(&["--certificate-lifetime", "16s"])
        .spawn();
    site.wait_for_guard();
    let name = format!("repot-guard.{}.repot-system", site.ns.name());
    let trusted = || {
        site.ns.kubectl(
            &[
                "get",
                "mutatingwebhookconfiguration",
                &name,
                "-o",
                "jsonpath={.webhooks[0].clientConfig.caBundle}",
            ],
            "",
        )
    };
    let first = trusted();
    wait_for("the first certificate to go", || {
        assert!(site.is_guard_asked());
        (trusted()[..400] != first[..400]).then_some(())
    });
    assert!(site.is_guard_asked());
}

#[test]
fn the_guard_reads_at_a_priority_level_of_its_own() {
    let site = by_kubectl("guard-priority");
    let _guard = site.guarded();
    let metrics = site.ns.kubectl(&["get", "--raw", "/metrics"], "");
    assert!(metrics.contains(
        r#"dispatched_requests_total{flow_schema="repot-guard",priority_level="repot-guard"}"#
    ));
}
