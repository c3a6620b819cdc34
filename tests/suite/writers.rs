//! What others have written, before a migration and in the middle of one.

use serde_json::{Value, json};

use crate::support::{
    SETS, Site, managers,
    objects::{annotated, config_map, object},
    redis::Redis,
};

#[test]
fn what_a_restart_an_autoscaler_and_an_injector_set_survives_and_restarts_no_pod() {
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "redis"});
    let autoscaler = object(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "up",
        json!({"scaleTargetRef": target, "maxReplicas": 5}),
    );
    // The tag makes the server default `imagePullPolicy` to `Always`, which outlives the tag.
    let site = Redis::new().image("redis:latest").deploy("writers");
    let old = Redis::new()
        .container("env", json!([{"name": "A", "value": "1"}]))
        .with(autoscaler);
    site.apply(&old.objects());
    let sidecar = json!({"spec": {"template": {"spec": {"containers": [{"name": "proxy", "image": "proxy:1"}]}}}}).to_string();
    site.ns.kubectl(
        &[
            "patch",
            "statefulset",
            "redis",
            "--field-manager=injector",
            "-p",
            &sidecar,
        ],
        "",
    );
    site.ns
        .kubectl(&["scale", "statefulset", "redis", "--replicas=4"], "");
    site.ns
        .kubectl(&["rollout", "restart", "statefulset/redis"], "");
    site.ns
        .kubectl(&["rollout", "status", "statefulset/redis"], "");
    site.apply(&old.objects());
    let before = site.get(SETS, "redis");

    let larger = old.size("2Gi").orphan();
    assert_eq!(site.migrate(&larger).restarted_pods(), [""; 0]);
    let after = site.get(SETS, "redis");
    assert_eq!(after["spec"]["template"], before["spec"]["template"]);
    assert_eq!(after["spec"]["replicas"], 4);
    assert_eq!(managers(&after), managers(&before));

    site.apply(
        &larger
            .edit(|it| {
                drop(
                    it.set["spec"]["template"]["spec"]["containers"][0]
                        .as_object_mut()
                        .unwrap()
                        .remove("env"),
                );
            })
            .objects(),
    );
    let containers = site.get(SETS, "redis")["spec"]["template"]["spec"]["containers"]
        .as_array()
        .unwrap()
        .clone();
    assert_eq!(
        containers.iter().map(|it| &it["env"]).collect::<Vec<_>>(),
        [&Value::Null; 2]
    );
}

#[test]
fn a_set_that_another_manager_created_is_migrated() {
    let site = Site::new("created");
    site.create(&Redis::new().set);
    site.create(&Redis::new().service);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);

    site.refuse(&Redis::new().size("2Gi").objects())
        .says("Kubernetes forbids changing spec.volumeClaimTemplates");
    assert_eq!(
        site.migrate(&Redis::new().hardest()).min_endpoints("redis"),
        2
    );
}

#[test]
fn a_scale_up_just_before_the_deletion_is_kept_and_retain_does_not_leak() {
    let old = Redis::new().without_replicas().deleting_claims();
    let site = old.deploy("late-scale");
    let (witness, next) = (site.ns.witness(), old.size("2Gi").orphan());
    let (repot, proxy) = site.hold_at(site.applying(&next.objects()), ["DELETE", "/statefulsets/"]);
    site.ns
        .patch(SETS, "redis", json!({"spec": {"replicas": 3}}));
    proxy.resume();

    repot.finish().succeeded();
    site.assert_is(&next);
    assert_eq!(site.capacities(), ["2Gi"; 3]);
    assert_eq!(
        managers(&site.get(SETS, "redis")),
        [&site.manager(), "someone-else"]
    );
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
}

#[test]
fn a_set_that_someone_else_creates_first_is_compared_with_the_replacement() {
    let next = Redis::new().select("app", "cache").size("2Gi").orphan();
    for (theirs, deletions) in [(next.clone(), 1), (next.size("1Gi"), 2)] {
        let site = Redis::new().deploy("raced");
        let witness = site.ns.witness();
        let (repot, proxy) =
            site.hold_at(site.applying(&next.objects()), ["POST", "/statefulsets"]);
        site.create(&theirs.set);
        proxy.resume();

        repot.finish().succeeded();
        site.assert_is(&next);
        assert_eq!(
            site.writes()
                .iter()
                .filter(|it| it.verb == "delete" && it.resource == "statefulsets")
                .count(),
            deletions
        );
        assert_eq!(witness.finish().min_endpoints("redis"), 2);
    }
}

#[test]
fn another_managers_field_is_forced_yielded_or_refused() {
    let site = Site::new("conflicts");
    let map = |choice: &str, other: &str| {
        annotated(
            &config_map("a", json!({"app.conf": "git", "other": other})),
            "conflicts",
            choice,
        )
    };
    site.apply(&[&map("fail", "1")]);
    site.ns
        .patch("configmaps", "a", json!({"data": {"app.conf": "theirs"}}));

    site.refuse(&[&map("fail", "2")])
        .says("data.app.conf belongs to the field manager someone-else");
    site.apply(&[&map("yield", "2")])
        .says("data.app.conf is left to the field manager someone-else");
    assert_eq!(
        site.get("configmaps", "a")["data"],
        json!({"app.conf": "theirs", "other": "2"})
    );
    site.apply(&[&map("force", "2")]);
    assert_eq!(site.get("configmaps", "a")["data"]["app.conf"], "git");
}

#[test]
fn a_conflict_that_comes_after_the_plan_is_not_forced_either() {
    let site = Site::new("late-conflict");
    let map = |other: &str| {
        annotated(
            &config_map("a", json!({"k": "git", "other": other})),
            "conflicts",
            "yield",
        )
    };
    site.apply(&[&map("1")]);
    let (repot, proxy) = site.hold_at(site.applying(&[&map("2")]), ["PATCH", "/configmaps/"]);
    site.ns
        .patch("configmaps", "a", json!({"data": {"k": "theirs"}}));
    proxy.resume();

    repot.finish().succeeded();
    assert_eq!(
        site.get("configmaps", "a")["data"],
        json!({"k": "theirs", "other": "2"})
    );
}

#[test]
fn a_yielded_image_survives_a_migration() {
    let old = Redis::new().annotate("conflicts", "yield");
    let site = old.deploy("yield-image");
    site.ns.kubectl(
        &["set", "image", "statefulset/redis", "redis=redis:hotfix"],
        "",
    );
    site.ns
        .kubectl(&["rollout", "status", "statefulset/redis"], "");

    let record = site.migrate_saying(
        &old.size("2Gi").orphan(),
        "image is left to the field manager kubectl-set",
    );
    assert_eq!(record.restarted_pods(), [""; 0]);
}
