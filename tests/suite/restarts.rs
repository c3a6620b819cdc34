//! The plan's restarts are the run's, in its order, however they came to be owed.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    SETS, Site,
    objects::{budget, deployment},
    redis::Redis,
};

/// Each as `POD by WHOM`.
fn restarts(plan: &Value) -> Vec<String> {
    let inside = |value: &Value, key: &str| value[key].as_array().unwrap().clone();
    let workloads = inside(plan, "migrations")
        .into_iter()
        .flat_map(|rollout| inside(&rollout, "workloads"));
    let words =
        |restart: Value| format!("{} by {}", restart["pod"], restart["by"]).replace('"', "");
    workloads
        .flat_map(|workload| inside(&workload, "restarts"))
        .map(words)
        .collect()
}

fn replace_by_hand(site: &Site, set: &Value) {
    let name = set["metadata"]["name"].as_str().unwrap();
    site.ns.delete(SETS, name, "Orphan");
    wait_for("the set to go", || {
        site.ns.get(SETS, name).is_none().then_some(())
    });
    let manager = format!("--field-manager={}", site.manager());
    site.apply_with_kubectl(&[set], &["--server-side", &manager]);
    site.wait_until(SETS, name, "/status/observedGeneration", 1);
}

fn make_unready(site: &Site, pod: &str) {
    let unready = json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}});
    let patch = [
        "patch",
        "pod",
        pod,
        "--subresource=status",
        "-p",
        &unready.to_string(),
    ];
    site.ns.kubectl(&patch, "");
}

#[test]
fn restarts_that_a_migration_by_hand_has_left_are_planned_and_go_one_set_at_a_time() {
    let first = Redis::new().spec("replicas", 2).orphan();
    let second = first.named("second").select("app", "second");
    let site = first.with(second.set.clone()).deploy("left-by-hand");
    let (first, second) = (
        first.spec("serviceName", "peers"),
        second.volumes(&["data", "log"]),
    );
    replace_by_hand(&site, &first.set);
    replace_by_hand(&site, &second.set);

    let next = first.with(second.set);
    let order = ["redis-1", "redis-0", "second-0", "second-1"];
    assert_eq!(
        restarts(&site.plan(&next.objects())),
        order.map(|pod| format!("{pod} by repot"))
    );
    site.apply(&next.objects()).omits("replaced");
    assert_eq!(site.evictions(), order);
}

#[test]
fn an_ordinary_roll_is_in_the_plan_and_its_revert_spares_the_pods_that_it_has_not_reached() {
    let site = Redis::new().deploy("ordinary-roll");
    let broken = Redis::new().image("redis:broken");
    assert_eq!(
        restarts(&site.plan(&broken.objects())),
        ["redis-2", "redis-1", "redis-0"].map(|pod| format!("{pod} by Kubernetes"))
    );
    let mut repot = site.applying(&broken.objects()).spawn();
    repot.wait_until_it_says("ImagePullBackOff");
    site.crash(repot);

    assert_eq!(
        restarts(&site.plan(&Redis::new().objects())),
        ["redis-2 by repot"]
    );
    let revert = site.applying(&Redis::new().objects());
    let (repot, proxy) = site.hold_at(revert, ["DELETE", "/pods/"]);
    site.planning(&Redis::new().objects())
        .run()
        .says("a rollout is still open");
    proxy.resume();
    repot.finish().succeeded();
}

#[test]
fn the_plan_of_an_open_rollout_has_the_restarts_that_are_still_owed() {
    let old = Redis::new().spec("updateStrategy", json!({"type": "OnDelete"}));
    let site = old.deploy("owed");
    let next = old.select("tier", "db").image("redis:8").orphan();
    let mut repot = site.applying(&next.objects()).spawn();
    repot.wait_until_it_says("left to you: redis-2, redis-1, redis-0");
    site.ns.delete("pods", "redis-2", "Background");
    site.wait_until("pods", "redis-2", "/spec/containers/0/image", "redis:8");

    assert_eq!(
        restarts(&site.plan(&next.objects())),
        ["redis-1 by you", "redis-0 by you"]
    );
}

#[test]
fn two_unready_pods_do_not_wait_for_each_other() {
    let parallel = Redis::new().spec("podManagementPolicy", "Parallel");
    for (old, image) in [
        (parallel, "redis:7"),
        (Redis::new(), "redis:7"),
        (Redis::new(), "redis:8"),
    ] {
        let site = old.deploy("two-unready");
        make_unready(&site, "redis-1");
        make_unready(&site, "redis-2");
        let next = old.spec("serviceName", "peers").image(image).orphan();
        assert_eq!(
            restarts(&site.plan(&next.objects()))[..2],
            ["redis-1 by repot", "redis-2 by repot"]
        );
        assert_eq!(
            site.migrate(&next).restarted_pods(),
            ["redis-1", "redis-2", "redis-0"]
        );
    }
}

#[test]
fn a_ready_pod_waits_for_an_unready_peer_whose_budget_holds_it() {
    let site = Redis::new().with(budget("redis", 0)).deploy("peer-gate");
    make_unready(&site, "redis-0");
    site.wait_until(
        "policy/v1/poddisruptionbudgets",
        "guard",
        "/status/currentHealthy",
        2,
    );
    let next = Redis::new()
        .with(budget("redis", 0))
        .spec("serviceName", "peers")
        .orphan();
    site.applying(&next.objects())
        .spawn()
        .wait_until_it_says("next: evict redis-0; The disruption budget guard");
    assert_eq!(site.evictions(), [""; 0]);
}

#[test]
fn the_plan_names_the_outage_of_a_deployment_that_recreates_its_pods() {
    let site = Site::new("outage");
    let web = |image| {
        let mut web = deployment(image);
        web["spec"]["strategy"] = json!({"type": "Recreate"});
        web
    };
    site.apply(&[&deployment("web:1")]);
    site.apply(&[&web("web:1")]).omits("an outage");
    site.planning(&[&web("web:2")])
        .run()
        .says("an outage: its strategy Recreate");
}
