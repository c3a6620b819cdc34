//! An operator that deletes its sets, and their claims with them.

use lab::{Behaviour, Operator, wait_for};
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Repot, SETS, Site,
    guard::with,
    managers,
    objects::{annotated, object},
};

fn store() -> Value {
    let pool = json!({"replicas": 2, "image": "store:1", "disk": "1Gi"});
    object(
        "recreator.example.com/v1",
        "Store",
        "db",
        json!({"pools": {"hot": pool}}),
    )
}

fn start(prefix: &str, store: &Value) -> (Site<'static>, Operator) {
    let site = Site::new(prefix);
    let operator = site.operator(Behaviour::Recreator);
    apply(&site, store).run().succeeded();
    (site, operator)
}

/// With a profile that knows nothing, and only shortens the waits.
fn apply(site: &Site, store: &Value) -> Repot {
    let profile = "{group: recreator.example.com, kind: Store, patience: 3s, each: spec.pools, sets: ['{name}-{key}'], fields: []}";
    site.applying(&[store])
        .args(&["--profiles", ".profile.yaml"])
        .file(".profile.yaml", profile)
}

#[track_caller]
fn assert_unmarked(site: &Site) {
    for claim in site.ns.list(CLAIMS) {
        let marks = json!([claim["metadata"]["ownerReferences"], managers(&claim)]).to_string();
        assert!(
            !marks.contains("PersistentVolumeClaim") && !marks.contains("repot"),
            "{marks}"
        );
        assert_eq!(claim["metadata"]["deletionTimestamp"], Value::Null);
    }
}

#[test]
fn claims_outlive_the_set_that_an_operator_deletes_and_the_lost_pods_stay_red() {
    let (site, operator) = start("deleted-set", &store());
    let claims = site.uids(CLAIMS);
    let larger = with(&store(), "/spec/pools/hot/disk", "2Gi");

    site.planning(&[&larger])
        .run()
        .says("repot will first keep data-db-hot-0, data-db-hot-1 from going");

    // It has no profile, and its operator acts while repot is away.
    drop(operator);
    let mut repot = site.applying(&[&larger]).spawn();
    repot.wait_until_it_says("db configured");
    site.crash(repot);
    let _operator = site.operator(Behaviour::Recreator);
    wait_for("the new set's pods", || {
        let set = site.ns.get(SETS, "db-hot")?;
        (set.to_string().contains("2Gi") && set["status"]["readyReplicas"] == 2).then_some(())
    });
    for _ in 0..2 {
        site.applying(&[&larger])
            .run()
            .failed()
            .says("/db-hot: its pods were lost");
        assert_eq!(site.uids(CLAIMS), claims);
        assert_unmarked(&site);
    }
    let failures = site.plan(&[&larger])["failures"].to_string();
    assert!(failures.contains("its pods were lost"), "{failures}");
    apply(
        &site,
        &with(&larger, "/metadata/labels", json!({"checked": "yes"})),
    )
    .run()
    .succeeded();
}

#[test]
fn edits_that_lose_nothing_land_and_leave_no_mark() {
    let first = with(
        &store(),
        "/spec/pools/cold",
        json!({"replicas": 1, "image": "store:1", "disk": "1Gi"}),
    );
    let (site, _operator) = start("harmless", &first);
    let claims = site.uids(CLAIMS);

    let orphaning = with(&first, "/spec/cascade", "Orphan");
    let rolled = with(&orphaning, "/spec/pools/cold/image", "store:2");
    let rolled = with(&rolled, "/spec/pools/hot/image", "store:2");
    let rolled = with(&rolled, "/spec/pools/hot/disk", "2Gi");
    apply(&site, &rolled).run().succeeded();
    assert_eq!(site.uids(CLAIMS), claims);
    assert_unmarked(&site);

    let mut smaller = with(&rolled, "/spec/pools/hot/replicas", 1);
    smaller["spec"]["cascade"] = "Background".into();
    smaller["spec"]["pools"]
        .as_object_mut()
        .unwrap()
        .remove("cold");
    apply(&site, &smaller)
        .run()
        .succeeded()
        .says("no pod mounts data-db-cold-0");
    wait_for("the scale-down to take its claim", || {
        (site.names(CLAIMS) == ["data-db-cold-0", "data-db-hot-0"]).then_some(())
    });
    assert_unmarked(&site);
}

#[test]
fn a_dropped_count_and_a_renamed_pool_keep_their_claims_and_the_revert_lands() {
    let (site, _operator) = start("renamed-pool", &store());
    let claims = site.uids(CLAIMS);
    let mut uncounted = store();
    uncounted["spec"]["pools"]["hot"]["replicas"].take();
    apply(&site, &uncounted).run().succeeded();
    assert_eq!(site.names("pods"), ["db-hot-0"]);
    assert_eq!(site.uids(CLAIMS), claims);

    let pool = &store()["spec"]["pools"]["hot"];
    let renamed = with(&store(), "/spec/pools", json!({"warm": pool}));
    apply(&site, &renamed)
        .run()
        .failed()
        .says("no pod mounts data-db-hot-0, while")
        .says("/db-warm starts on empty volumes");
    apply(&site, &store())
        .run()
        .succeeded()
        .says("no pod mounts data-db-warm-0");
    assert_eq!(site.uids(CLAIMS)[..2], claims);
    assert_unmarked(&site);
}

#[test]
fn a_set_that_has_vanished_or_is_back_on_other_volumes_is_red_until_that_is_accepted() {
    let (site, operator) = start("other-volumes", &store());
    drop(operator);
    site.ns.delete(SETS, "db-hot", "Background");
    wait_for("the claims to go", || {
        site.names(CLAIMS).is_empty().then_some(())
    });
    site.applying(&[&store()])
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("/db-hot: it has vanished");

    let _operator = site.operator(Behaviour::Recreator);
    site.wait_until(SETS, "db-hot", "/status/readyReplicas", 2);
    for store in [store(), with(&store(), "/spec/pools/hot/image", "store:2")] {
        apply(&site, &store)
            .run()
            .failed()
            .says("no longer have the volumes of data-db-hot-0, data-db-hot-1");
    }
    apply(&site, &annotated(&store(), "volumes", "detach"))
        .run()
        .succeeded();
}

#[test]
fn claims_stay_sheltered_while_a_larger_disk_awaits_its_operator_and_no_longer_than_the_sync() {
    let (site, operator) = start("late-operator", &store());
    drop(operator);
    // That an autoresizer has been there before is no answer.
    let grown = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
    site.ns.patch(CLAIMS, "data-db-hot-0", grown);
    let larger = with(&store(), "/spec/pools/hot/disk", "2Gi");
    let mut repot = apply(&site, &larger).spawn();
    repot.wait_until_it_says("has yet to carry spec.pools.hot.disk");
    site.crash(repot);
    assert!(
        json!(site.column(CLAIMS, "/metadata/ownerReferences"))
            .to_string()
            .contains("data-db-hot-1")
    );

    site.repot(&["leave", "app"]).run().succeeded();
    assert_unmarked(&site);
}

#[test]
fn a_change_is_blocked_if_the_claims_cannot_be_sheltered() {
    let (site, _operator) = start("no-shelter", &store());
    let probe = ["label", "pvc", "data-db-hot-0", "a=b"];
    site.forbid("UPDATE", CLAIMS, "'claims are frozen'", &probe);
    site.refuse(&[&with(&store(), "/spec/pools/hot/disk", "2Gi")])
        .says("the claim data-db-hot-0 goes too")
        .says("claims are frozen");
}
