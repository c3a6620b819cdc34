//! Which pods repot takes down, and what stops it.

use lab::wait_for;
use serde_json::json;

use crate::support::{
    CLAIMS, SETS, Site,
    objects::{budget, job},
    redis::Redis,
};

const BUDGETS: &str = "policy/v1/poddisruptionbudgets";

fn renamed_peers() -> Redis {
    Redis::new().spec("serviceName", "peers").orphan()
}

#[test]
fn a_budget_that_allows_nothing_stops_the_evictions_and_is_named() {
    let site = Redis::new().deploy("budget");
    site.create(&budget("redis", 0));
    site.wait_until(BUDGETS, "guard", "/status/currentHealthy", 3);
    let witness = site.ns.witness();
    let mut repot = site.applying(&renamed_peers().objects()).spawn();
    repot.wait_until_it_says("disruption budget guard");
    site.crash(repot);
    site.applying(&renamed_peers().objects())
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("error: StatefulSet")
        .says("disruption budget guard");
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);

    site.ns
        .patch(BUDGETS, "guard", json!({"spec": {"maxUnavailable": 1}}));
    site.apply(&renamed_peers().objects());
    assert_eq!(site.column("pods", "/spec/subdomain"), ["peers"; 3]);
}

#[test]
fn a_set_whose_pods_all_fail_under_a_budget_takes_the_change_that_mends_them() {
    let failing = Redis::new()
        .spec("podManagementPolicy", "Parallel")
        .image("redis:crash")
        .with(budget("redis", 1));
    let site = Site::new("all-failing");
    site.applying(&failing.objects())
        .args(&["--timeout", "1s"])
        .run()
        .failed();
    site.wait_until(
        "pods",
        "redis-2",
        "/status/containerStatuses/0/state/waiting/reason",
        "CrashLoopBackOff",
    );

    site.migrate(&failing.image("redis:7").size("2Gi").orphan());
    assert_eq!(
        site.column("pods", "/spec/containers/0/image"),
        ["redis:7"; 3]
    );
    assert_eq!(site.capacities(), ["2Gi"; 3]);
}

#[test]
fn a_pod_that_is_merely_slow_is_not_deleted() {
    let site = Redis::new().deploy("slow");
    let repot = site
        .applying(&Redis::new().image("redis:slow").objects())
        .spawn();
    site.wait_until("pods", "redis-2", "/spec/containers/0/image", "redis:slow");
    site.crash(repot);

    site.apply(&Redis::new().objects());
    assert!(!site.writes().iter().any(|it| it.resource == "pods"));
}

fn finish_resize(site: &Site, claim: &str) {
    let grown = json!({"status": {"capacity": {"storage": "2Gi"}, "conditions": null}}).to_string();
    site.ns.kubectl(
        &[
            "patch",
            "pvc",
            claim,
            "--subresource=status",
            "--type=merge",
            "-p",
            &grown,
        ],
        "",
    );
}

#[test]
fn a_slow_online_resize_restarts_no_pod() {
    let old = Redis::new().claim("storageClassName", "offline");
    let site = old.deploy("slow-resize");
    let witness = site.ns.witness();
    let mut repot = site.applying(&old.size("2Gi").orphan().objects()).spawn();
    repot
        .wait_until_it_says(
            "file systems have yet to grow: data-redis-0, data-redis-1, data-redis-2",
        )
        .says("repot.dev/restart: all");
    for ordinal in 0..3 {
        finish_resize(&site, &format!("data-redis-{ordinal}"));
    }

    repot.finish().succeeded();
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
}

#[test]
fn restart_all_replaces_each_pod_once_and_so_ends_an_offline_resize() {
    let old = Redis::new().claim("storageClassName", "offline");
    let site = old.deploy("restart-all");
    let record = site.migrate(&old.size("2Gi").orphan().annotate("restart", "all"));

    assert_eq!(site.evictions(), ["redis-2", "redis-1", "redis-0"]);
    assert_eq!(site.capacities(), ["2Gi"; 3]);
    assert_eq!(record.min_endpoints("redis"), 2);
}

#[test]
fn under_manual_and_on_delete_the_pods_are_listed_and_left() {
    let on_delete = Redis::new().spec("updateStrategy", json!({"type": "OnDelete"}));
    for (old, next) in [
        (Redis::new(), Redis::new().annotate("restart", "manual")),
        (on_delete.clone(), on_delete),
    ] {
        let site = old.deploy("manual");
        let witness = site.ns.witness();
        let mut repot = site
            .applying(&next.volumes(&["data", "log"]).orphan().objects())
            .spawn();
        repot.wait_until_it_says("left to you: redis-0, redis-1, redis-2");
        for pod in ["redis-0", "redis-1", "redis-2"] {
            site.ns.delete("pods", pod, "Background");
            site.wait_until("pods", pod, "/spec/containers/0/volumeMounts/1/name", "log");
            site.wait_until("pods", pod, "/status/containerStatuses/0/ready", true);
        }
        repot.finish().succeeded();
        assert_eq!(site.evictions(), [""; 0]);
        assert_eq!(witness.finish().min_endpoints("redis"), 2);
    }
}

#[test]
fn evictions_keep_min_ready_seconds_between_them() {
    let next = renamed_peers().spec("minReadySeconds", 2);
    let site = Redis::new().deploy("min-ready");
    site.migrate(&next);

    let time = |pod: &str, pointer: &str| {
        site.get("pods", pod)
            .pointer(pointer)
            .unwrap()
            .as_str()
            .unwrap()
            .parse::<k8s_openapi::jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    for (earlier, later) in [("redis-2", "redis-1"), ("redis-1", "redis-0")] {
        assert!(
            time(later, "/metadata/creationTimestamp")
                >= time(earlier, "/status/conditions/3/lastTransitionTime") + 2
        );
    }
}

#[test]
fn a_pause_in_the_middle_of_a_roll_stops_the_evictions_until_it_is_removed() {
    let site = Redis::new().deploy("pause");
    let witness = site.ns.witness();
    let (mut repot, proxy) = site.hold_at(
        site.applying(&renamed_peers().objects()),
        ["POST", "/eviction"],
    );
    site.ns.kubectl(
        &["annotate", "statefulset", "redis", "repot.dev/paused=true"],
        "",
    );
    proxy.resume();
    site.wait_until("pods", "redis-2", "/spec/subdomain", "peers");
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    repot.wait_until_it_says("redis: paused");
    let requests = site.ns.requests().len();
    wait_for("repot to look again and again", || {
        (site.ns.requests().len() > requests + 20).then_some(())
    });
    assert_eq!(site.evictions(), ["redis-2"]);

    site.ns.kubectl(
        &["annotate", "statefulset", "redis", "repot.dev/paused-"],
        "",
    );
    repot.finish().succeeded();
    assert_eq!(site.evictions(), ["redis-2", "redis-1", "redis-0"]);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_paused_set_is_not_migrated_however_true_is_spelt() {
    let site = Redis::new().deploy("paused-before");
    site.ns.kubectl(
        &["annotate", "statefulset", "redis", "repot.dev/paused=True"],
        "",
    );
    let sets = site.uids(SETS);

    site.applying(&Redis::new().hardest().objects())
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("waiting for you");
    assert_eq!(site.uids(SETS), sets);
    assert_eq!(
        site.column(CLAIMS, "/spec/resources/requests/storage"),
        ["1Gi"; 3]
    );
}

#[test]
fn a_change_that_a_pause_held_back_is_applied_when_the_pause_ends() {
    let site = Redis::new().deploy("unpause");
    site.ns.kubectl(
        &["annotate", "statefulset", "redis", "repot.dev/paused=true"],
        "",
    );
    let mut repot = site
        .applying(&Redis::new().image("redis:8").objects())
        .spawn();
    repot
        .wait_until_it_says("redis: paused")
        .omits("configured");

    site.ns.kubectl(
        &["annotate", "statefulset", "redis", "repot.dev/paused-"],
        "",
    );
    repot.finish().succeeded();
    assert_eq!(
        site.column("pods", "/spec/containers/0/image"),
        ["redis:8"; 3]
    );
}

#[test]
fn a_migration_behind_a_stuck_one_waits_and_is_named() {
    let second = Redis::new().named("second").select("app", "second");
    let site = Redis::new().with(second.set.clone()).deploy("queue");
    let next = Redis::new()
        .size("2Gi")
        .image("redis:broken")
        .orphan()
        .with(second.size("2Gi").orphan().set);

    let mut repot = site.applying(&next.objects()).spawn();
    repot
        .wait_until_it_says("ImagePullBackOff")
        .says("second: its migration follows that of StatefulSet");
    assert_eq!(
        site.get(CLAIMS, "data-second-0")["spec"]["resources"]["requests"]["storage"],
        "1Gi"
    );
}

#[test]
fn another_objects_failure_does_not_leave_a_migration_half_done() {
    let site = Redis::new().deploy("failed-job");
    let (repot, proxy) = site.hold_at(
        site.applying(&renamed_peers().with(job("job:1")).objects()),
        ["POST", "/eviction"],
    );
    site.end_job("job:1", "Failed");
    site.wait_until("batch/v1/jobs", "job", "/status/failed", 1);
    proxy.resume();

    repot
        .finish()
        .failed()
        .says("job: failed")
        .says("partly applied");
    assert_eq!(site.evictions(), ["redis-2", "redis-1", "redis-0"]);
}

#[test]
fn no_pod_is_evicted_for_a_claim_that_does_not_bind() {
    let site = Redis::new().deploy("no-class");
    let witness = site.ns.witness();
    let with = |class: &str| {
        Redis::new()
            .volumes(&["log", "data"])
            .claim("storageClassName", class)
            .orphan()
    };
    let mut repot = site.applying(&with("standrad").objects()).spawn();
    repot.wait_until_it_says(
        r#"the claim log-redis-0 is not bound; its class "standrad" does not exist"#,
    );
    site.crash(repot);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);

    site.applying(&with("standard").objects())
        .run()
        .failed()
        .says("never had a volume: revert");
    site.migrate(&Redis::new());
    site.ns.kubectl(&["delete", "pvc", "log-redis-0"], "");
    site.migrate(&with("standard"));
}

#[test]
fn an_outdated_pod_that_is_not_ready_goes_first() {
    for (next, pod) in [
        (renamed_peers(), "redis-0"),
        (Redis::new().volumes(&["data", "log"]).orphan(), "redis-2"),
    ] {
        let site = Redis::new().deploy("unready");
        let unready =
            json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}).to_string();
        site.ns.kubectl(
            &["patch", "pod", pod, "--subresource=status", "-p", &unready],
            "",
        );

        assert_eq!(site.migrate(&next).min_endpoints("redis"), 2);
        assert_eq!(site.evictions()[0], pod);
    }
}

#[test]
fn under_manual_a_pod_that_is_lost_is_still_brought_back() {
    let site = Redis::new().deploy("manual-gap");
    let next = Redis::new()
        .volumes(&["data", "log"])
        .orphan()
        .annotate("restart", "manual");
    let mut repot = site.applying(&next.objects()).spawn();
    repot.wait_until_it_says("left to you");
    site.ns.delete("pods", "redis-2", "Background");

    repot.wait_until_it_says("create the missing pod redis-2");
}
