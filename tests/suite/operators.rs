//! Custom resources, judged by their workloads and their profiles, without a guard.

use lab::{Behaviour, wait_for};
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Project, Repot, SETS, Site,
    guard::{example, hasty, with},
};

const REDIS_SIZE: &str = "/spec/storage/volumeClaimTemplate/spec/resources/requests/storage";
const DRAGONFLY_SIZE: &str = "/spec/snapshot/persistentVolumeClaimSpec/resources/requests/storage";

fn apply(site: &Site, resource: &Value) -> Repot {
    hasty(site.applying(&[resource]))
}

#[test]
fn a_commit_turns_green_only_when_the_operator_has_reacted_and_the_pods_have_rolled() {
    let project = Project::new("reaction");
    let (site, redis) = (&project.site, example("redis-storage"));
    let operator = site.operator(Behaviour::Redis10);
    let first = project.push(&redis.to_string());
    let mut sync = project.sync().spawn();
    project.wait_until(&first, "success");
    assert_eq!(site.names("pods").len(), 6);

    drop(operator);
    let sha = project.push(&with(&redis, "/spec/kubernetesConfig/image", "redis:8").to_string());
    sync.wait_until_it_says("its operator has changed 0 of its 2 workloads");
    assert_eq!(project.states(&sha), ["pending"]);
    let _operator = site.operator(Behaviour::Redis10);
    project.wait_until(&sha, "success");
    assert_eq!(
        site.column("pods", "/spec/containers/0/image"),
        ["redis:8"; 6]
    );
}

#[test]
fn a_change_that_reaches_no_workload_is_named_and_a_broken_one_can_be_reverted() {
    let (site, redis) = (Site::new("no-reaction"), example("redis-storage"));
    let _operator = site.operator(Behaviour::Redis10);
    apply(&site, &redis).run().succeeded().omits("not verified");
    apply(&site, &with(&redis, "/spec/unused", 1))
        .run()
        .succeeded()
        .says("its operator changed none of its workloads in 3s");
    let broken = with(&redis, "/spec/kubernetesConfig/image", "redis:broken");
    apply(&site, &broken)
        .args(&["--timeout", "4s"])
        .run()
        .failed()
        .says("ImagePullBackOff");
    apply(&site, &redis).run().succeeded();
    assert!(!json!(site.ns.list("pods")).to_string().contains("broken"));
}

#[test]
fn a_dropped_change_is_red_under_block_and_reaches_both_sets_under_orphan() {
    let project = Project::new("dropped");
    let (site, redis) = (&project.site, example("redis-storage"));
    let _operator = site.operator(Behaviour::Redis10);
    let first = project.push(&redis.to_string());
    let mut sync = hasty(project.sync()).spawn();
    project.wait_until(&first, "success");
    let (witness, sets) = (site.ns.witness(), site.uids(SETS));
    let source =
        json!({"apiGroup": "snapshot.storage.k8s.io", "kind": "VolumeSnapshot", "name": "seed"});
    let changed = with(
        &with(&redis, REDIS_SIZE, "2Gi"),
        "/spec/storage/volumeClaimTemplate/spec/dataSource",
        source,
    );
    let sha = project.push(&changed.to_string());
    let status = project.wait_until(&sha, "failure").description;
    assert!(
        status.contains("not propagated") && status.contains("spec.volumeClaimTemplates"),
        "{status}"
    );
    sync.wait_until_it_says("storage: 1Gi -> 2Gi");
    assert_eq!(site.uids(SETS), sets);

    site.set_strategy("orphan");
    project.wait_until(&sha, "success");
    assert_eq!(site.capacities(), ["2Gi"; 6]);
    assert_eq!(
        site.column(SETS, "/spec/volumeClaimTemplates/0/spec/dataSource/name"),
        ["seed"; 2]
    );
    let record = witness.finish();
    assert_eq!((record.restarted_pods(), record.marks()), (vec![], vec![]));
}

#[test]
fn under_on_delete_the_claims_grow_and_repot_evicts_nothing() {
    let (site, dragonfly) = (Site::new("dragonfly"), example("dragonfly-storage"));
    let _operator = site.operator(Behaviour::Dragonfly);
    apply(&site, &dragonfly).run().succeeded();
    let witness = site.ns.witness();
    let changed = with(
        &with(&dragonfly, DRAGONFLY_SIZE, "2Gi"),
        "/spec/image",
        "dragonfly:2",
    );
    let mut repot = apply(&site, &changed).spawn();
    repot.wait_until_it_says("its operator has yet to restart");
    wait_for("the claims to grow", || {
        (site.capacities() == ["2Gi"; 3]).then_some(())
    });
    let record = witness.finish();
    assert_eq!(
        (record.restarted_pods(), record.min_endpoints("cache")),
        (vec![], 1)
    );
    site.ns.kubectl(&["delete", "pods", "--all"], "");
    repot.finish().succeeded();
    assert_eq!(site.evictions(), [""; 0]);
}

#[test]
fn a_dropped_change_that_cannot_be_migrated_fails_its_commit_and_holds_up_nothing_else() {
    let (site, dragonfly) = (Site::new("unmigratable"), example("dragonfly-storage"));
    let _operator = site.operator(Behaviour::Dragonfly);
    apply(&site, &dragonfly).run().succeeded();
    let claims = site.uids(CLAIMS);
    let changed = with(
        &dragonfly,
        "/spec/snapshot/persistentVolumeClaimSpec/storageClassName",
        "fixed",
    );
    let plan = || hasty(site.planning(&[&changed])).run();
    plan()
        .succeeded()
        .says("it changes spec.volumeClaimTemplates of StatefulSet");
    apply(&site, &changed)
        .run()
        .failed()
        .says("changes storageClassName");
    plan().failed().says("Fails after the apply");
    let other = crate::support::objects::config_map("a", json!({}));
    hasty(site.applying(&[&changed, &other]))
        .run()
        .failed()
        .says("a created");
    apply(
        &site,
        &crate::support::objects::annotated(&changed, "strategy", "ignore"),
    )
    .run()
    .succeeded()
    .says("not propagated");
    assert_eq!(site.uids(CLAIMS), claims);
}

#[test]
fn a_profile_that_is_not_valid_is_named() {
    for (text, words) in [
        (
            "group: a\nkind: B\nsets: []\nfields: [{from: spec.a}]",
            "p.yaml:1: the profile is not valid: give each field either claim",
        ),
        ("group: a\nkind: B\nset: []", "unknown field `set`"),
    ] {
        Repot::new(&["apply", ".", "--name", "a", "--profiles", "p.yaml"])
            .file("p.yaml", text)
            .run()
            .failed()
            .says(words);
    }
}

#[test]
fn the_profiles_know_what_the_operators_leave_out_and_what_they_set_themselves() {
    let site = Site::new("profiles");
    let operator = site.operator(Behaviour::Redis10);
    apply(
        &site,
        &with(&example("redis-storage"), "/spec/persistenceEnabled", false),
    )
    .run()
    .succeeded();
    drop(operator);

    let (_operator, druid) = (
        site.operator(Behaviour::Druid),
        crate::support::objects::annotated(&example("druid-labels"), "strategy", "block"),
    );
    apply(&site, &with(&druid, "/spec/podLabels/app", "mine"))
        .run()
        .succeeded();
    apply(&site, &with(&druid, "/spec/podLabels", json!({})))
        .run()
        .failed()
        .says("has not changed spec.selector");
}
