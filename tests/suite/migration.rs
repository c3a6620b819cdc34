//! Forbidden updates of a StatefulSet, each under a witness.

use lab::{Record, wait_for};
use serde_json::json;

use crate::support::{CLAIMS, SETS, Site, managers, redis::Redis};

#[test]
fn a_larger_claim_template_grows_every_claim_and_restarts_no_pod() {
    let site = Redis::new().deploy("grow");
    let record = site.migrate(&Redis::new().size("2Gi").orphan());

    assert_eq!(site.capacities(), ["2Gi"; 3]);
    assert_eq!(record.restarted_pods(), [""; 0]);
    assert_eq!(record.min_endpoints("redis"), 3);
    assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);
}

#[test]
fn a_label_added_to_the_selector_keeps_two_endpoints() {
    let site = Redis::new().deploy("added-label");
    let record = site.migrate(&Redis::new().select("tier", "cache").orphan());

    assert_eq!(record.min_endpoints("redis"), 2);
    assert_eq!(record.restarted_pods(), ["redis-2", "redis-1", "redis-0"]);
    assert_eq!(site.column(CLAIMS, "/metadata/labels/tier"), ["cache"; 3]);
}

#[test]
fn a_new_selector_value_is_bridged_and_leaves_no_label() {
    let site = Redis::new().deploy("new-value");
    let record = site.migrate(&Redis::new().select("app", "cache").orphan());

    assert_eq!(record.min_endpoints("redis"), 2);
    assert_eq!(site.column("pods", "/metadata/labels/app"), ["cache"; 3]);
    assert_eq!(
        site.column("apps/v1/controllerrevisions", "/metadata/labels/app"),
        ["cache"; 2]
    );
}

#[test]
fn without_the_annotation_a_new_selector_changes_nothing() {
    let site = Redis::new().deploy("blocked");
    let witness = site.ns.witness();
    site.refuse(&Redis::new().select("app", "cache").objects())
        .says("Kubernetes forbids changing spec.selector")
        .says("spec.selector: app=redis -> app=cache")
        .says("repot.dev/strategy: orphan")
        .says("not applied");

    assert_eq!(
        site.get("services", "redis")["spec"]["selector"],
        json!({"app": "redis"})
    );
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn ignore_applies_a_new_image_and_names_the_dropped_change_every_time() {
    let site = Redis::new().deploy("ignore");
    let (witness, set) = (site.ns.witness(), site.uids(SETS));
    let next = Redis::new()
        .size("2Gi")
        .image("redis:8")
        .annotate("strategy", "ignore");
    for _ in 0..2 {
        site.apply(&next.objects())
            .says("ignored the change of spec.volumeClaimTemplates")
            .says("storage: 1Gi -> 2Gi");
    }

    assert_eq!(
        site.column("pods", "/spec/containers/0/image"),
        ["redis:8"; 3]
    );
    assert_eq!(site.capacities(), ["1Gi"; 3]);
    assert_eq!(site.uids(SETS), set);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn ignore_blocks_where_the_rest_depends_on_the_ignored_field() {
    let site = Redis::new().deploy("ignore-depends");
    let ignoring = Redis::new().annotate("strategy", "ignore");
    site.refuse(&ignoring.select("app", "cache").objects())
        .says("the rest depends on the ignored change of spec.selector");
}

#[test]
fn the_strategy_flag_is_the_default_and_an_annotation_wins() {
    let site = Redis::new().deploy("flag");
    let witness = site.ns.witness();
    let larger = Redis::new().size("2Gi");
    site.refuse_run(
        site.applying(&larger.annotate("strategy", "block").objects())
            .args(&["--strategy", "orphan"]),
    );
    site.applying(&larger.objects())
        .args(&["--strategy", "orphan"])
        .run()
        .succeeded();

    assert_eq!(site.capacities(), ["2Gi"; 3]);
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn an_invalid_replacement_is_refused_before_anything_is_deleted() {
    let site = Redis::new().deploy("invalid");
    let (witness, set) = (site.ns.witness(), site.uids(SETS));
    let larger = Redis::new().size("2Gi").orphan();

    site.refuse(&larger.spec("podManagementPolicy", "Sideways").objects())
        .says("podManagementPolicy");
    site.refuse(
        &larger
            .spec("selector", json!({"matchLabels": {"app": "other"}}))
            .objects(),
    )
    .says("does not match template");
    site.refuse(
        &larger
            .container("volumeMounts", json!([{"name": "gone", "mountPath": "/x"}]))
            .objects(),
    )
    .says("gone");
    site.refuse(&larger.spec("serviceName", "Not_A_Name").objects())
        .says("Not_A_Name");

    assert_eq!(site.uids(SETS), set);
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

fn scaled_by_someone_else(prefix: &str) -> (Site<'static>, Redis) {
    let redis = Redis::new().without_replicas().deleting_claims();
    let site = redis.deploy(prefix);
    site.ns
        .patch(SETS, "redis", json!({"spec": {"replicas": 4}}));
    (site, redis.size("2Gi").orphan())
}

#[track_caller]
fn assert_four_of_everything(site: &Site, record: &Record) {
    let set = site.get(SETS, "redis");
    assert_eq!(set["spec"]["replicas"], 4);
    assert_eq!(
        set["spec"]["persistentVolumeClaimRetentionPolicy"],
        json!({"whenDeleted": "Delete", "whenScaled": "Delete"})
    );
    assert_eq!(managers(&set), [&site.manager(), "someone-else"]);
    assert_eq!(site.capacities(), ["2Gi"; 4]);
    assert_eq!(site.uids("pods").len(), 4);
    assert_eq!(record.restarted_pods(), [""; 0]);
}

#[test]
fn a_set_that_someone_scaled_keeps_its_pods_and_claims() {
    let (site, larger) = scaled_by_someone_else("scaled");
    wait_for("four ready pods", || {
        (site.get(SETS, "redis")["status"]["readyReplicas"] == 4).then_some(())
    });
    let record = site.migrate(&larger);

    assert_four_of_everything(&site, &record);
    assert_eq!(record.min_endpoints("redis"), 4);
}

#[test]
fn a_set_keeps_its_claims_right_after_a_scale_up() {
    let (site, larger) = scaled_by_someone_else("scaling");
    let record = site.migrate(&larger);

    assert_four_of_everything(&site, &record);
}

/// The loss is a race, which a run can win. So this checks the order that excludes it.
#[test]
fn a_set_is_deleted_only_once_its_controller_has_seen_that_claims_are_retained() {
    let lab = lab::Lab::start().unwrap();
    let (site, redis) = (Site::on(&lab, "retain"), Redis::new().deleting_claims());
    site.apply(&redis.objects());
    // Unlike the shared one, this cluster has no snapshots.
    let careful = redis
        .size("2Gi")
        .orphan()
        .annotate("snapshot-class", "standard");
    site.refuse(&careful.objects())
        .says("the cluster has no snapshot.storage.k8s.io/v1");
    let witness = site.ns.witness();
    lab.stall_controllers();

    let mut repot = site.applying(&redis.size("2Gi").orphan().objects()).spawn();
    repot.wait_until_it_says("its controller has not seen that claims are to be retained");
    let set = site.get(SETS, "redis");
    assert_eq!(
        set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"],
        "Retain"
    );
    assert!(set["metadata"]["deletionTimestamp"].is_null());

    lab.resume_controllers();
    repot.finish().succeeded();
    assert_eq!(
        site.get(SETS, "redis")["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"],
        "Delete"
    );
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn a_broken_image_times_out_with_its_pod_and_reason_and_a_plain_revert_repairs_it() {
    let site = Redis::new().deploy("revert");
    let witness = site.ns.witness();
    let broken = Redis::new().size("2Gi").image("redis:broken").orphan();
    let mut repot = site.applying(&broken.objects()).spawn();
    repot.wait_until_it_says("pod redis-2: ImagePullBackOff");
    repot.terminate();
    repot.finish().failed().says("interrupted");
    site.applying(&broken.objects())
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("no progress for 1s")
        .says("pod redis-2: ImagePullBackOff");

    site.apply(&Redis::new().objects()).says("claims stay larger than their template: data-redis-0 (2Gi), data-redis-1 (2Gi), data-redis-2 (2Gi)");
    let record = witness.finish();
    assert_eq!(
        site.column("pods", "/spec/containers/0/image"),
        ["redis:7"; 3]
    );
    assert_eq!(record.restarted_pods(), ["redis-2"]);
    assert_eq!(record.min_endpoints("redis"), 2);
}

#[test]
fn an_ordinary_rollout_holds_the_selector_of_its_service_until_the_end() {
    let versioned = |version: &str| {
        Redis::new().edit(|it| {
            it.set["spec"]["template"]["metadata"]["labels"]["version"] = version.into();
            it.service["spec"]["selector"]["version"] = version.into();
        })
    };
    let site = versioned("1").deploy("ordinary");
    let witness = site.ns.witness();
    site.apply(&versioned("2").objects());

    let record = witness.finish();
    assert_eq!(record.min_endpoints("redis"), 2);
    assert_eq!(record.marks(), [""; 0]);
    assert_eq!(
        site.get("services", "redis")["spec"]["selector"],
        json!({"app": "redis", "version": "2"})
    );
}
