//! Custom resources whose operators drop a change, are away, or lose a set.

use lab::{Behaviour, Operator};
use serde_json::{Value, json};

use super::{as_account, grant, kubectl, soon_says, soon_succeeds, wait_until_gone, with_spec};
use crate::support::{
    CLAIMS, Repot, SETS, Site,
    guard::{example, hasty, with},
    objects::{annotated, object},
};

const CLAIM: &str = "data-db-hot-0";

fn store(pool: &str, disk: &str) -> Value {
    let pools = json!({pool: {"replicas": 1, "image": "store:1", "disk": disk}});
    let spec = json!({"cascade": "Orphan", "pools": pools});
    object("recreator.example.com/v1", "Store", "db", spec)
}

/// With a profile that only shortens the waits.
fn apply(site: &Site, store: &Value) -> Repot {
    let profile = "{group: recreator.example.com, kind: Store, patience: 2s, each: spec.pools, sets: ['{name}-{key}'], fields: []}";
    (site
        .applying(&[store])
        .args(&["--profiles", ".profile.yaml"]))
    .file(".profile.yaml", profile)
}

fn operate(site: &Site) -> Operator {
    site.operator(Behaviour::Recreator)
}

/// Its operator has made the set, and has stopped.
fn unattended(prefix: &str) -> Site<'static> {
    let site = Site::new(prefix);
    let _operator = operate(&site);
    apply(&site, &store("hot", "1Gi")).run().succeeded();
    site
}

#[test]
fn a_dropped_change_arrives_under_orphan_by_a_rule() {
    let site = Site::new("by-rule");
    let _operator = site.operator(Behaviour::Dragonfly);
    let old = with(&example("dragonfly-storage"), "/spec/replicas", 1);
    let old = with(&old, "/metadata/annotations", json!({}));
    hasty(site.applying(&[&old])).run().succeeded();
    let request = "/spec/snapshot/persistentVolumeClaimSpec/resources/requests/storage";
    let larger = with(&old, request, "2Gi");
    let plan = |resource: &Value| site.planning(&[resource]).run().succeeded();
    plan(&larger).says("annotate it with repot.dev/strategy: orphan");
    plan(&annotated(&larger, "strategy", "orphan")).says("repot will, and keep its pods");

    let applying = || hasty(site.applying(&[&larger]));
    (applying().run().failed()).says("give it the strategy orphan, by a rule");
    let rule = json!({"match": {"kind": "Dragonfly"}, "strategy": "orphan"});
    (with_spec(applying(), json!({"rules": [rule]})).run()).succeeded();
    assert_eq!(site.capacities(), ["2Gi"]);
}

#[test]
fn a_change_that_awaits_its_operator_is_reverted_or_carried_out() {
    let site = unattended("awaited");
    let stall = |disk: &str| {
        let mut repot = apply(&site, &store("hot", disk)).spawn();
        repot.wait_until_it_says("has yet to carry");
        repot
    };
    site.crash(stall("2Gi"));
    apply(&site, &store("hot", "1Gi")).run().succeeded();

    let repot = stall("2Gi");
    let _operator = operate(&site);
    repot.finish().succeeded();
}

#[test]
fn a_change_that_awaits_its_operator_is_ignored() {
    let (site, larger) = (unattended("not-awaited"), store("hot", "2Gi"));
    let mut repot = apply(&site, &larger).spawn();
    repot.wait_until_it_says("revert the change, or set repot.dev/strategy: ignore");
    site.crash(repot);
    let ignoring = annotated(&larger, "strategy", "ignore");
    apply(&site, &ignoring).run().succeeded();
}

#[test]
fn claims_that_cannot_be_sheltered_are_retained_or_repot_may_patch_them() {
    let site = unattended("unsheltered");
    grant(&site, "Role", "get,list", "*");
    grant(&site, "Role", "patch", "stores");
    let limited = as_account(&site);
    let plan = || limited(site.planning(&[&store("hot", "2Gi")]));
    let retain = |when_deleted: &str| {
        let policy = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted}});
        site.ns.patch(SETS, "db-hot", json!({"spec": policy}));
    };
    soon_says(plan, "first have the set retain them, outside Git");
    retain("Retain");
    soon_succeeds(plan);

    retain("Delete");
    plan().run().failed().says("let repot patch claims");
    grant(&site, "Role", "patch", CLAIMS);
    soon_succeeds(plan);
}

#[test]
fn a_vanished_set_is_created_again_and_a_renamed_one_is_accepted() {
    let site = unattended("vanished");
    site.ns.delete(SETS, "db-hot", "Orphan");
    wait_until_gone(&site, SETS, "db-hot");
    let hurried = apply(&site, &store("hot", "1Gi")).args(&["--timeout", "1s"]);
    (hurried.run().failed()).says("have its operator create it again");
    let _operator = operate(&site);
    apply(&site, &store("hot", "1Gi")).run().succeeded();

    let renamed = with(&store("warm", "1Gi"), "/spec/cascade", "Background");
    (apply(&site, &renamed).run().failed()).says("or accept that with repot.dev/volumes: detach");
    let (detached, remedy) = (
        annotated(&renamed, "volumes", "detach"),
        "delete those claims when they are not needed",
    );
    apply(&site, &detached).run().succeeded().says(remedy);
    kubectl(&site, &format!("delete pvc {CLAIM}"));
    apply(&site, &detached).run().succeeded().omits(remedy);
}

#[test]
fn a_lost_claim_is_bound_to_its_old_volume_and_a_set_that_is_meant_to_be_gone_is_accepted() {
    let (site, store) = (unattended("rebound"), store("hot", "1Gi"));
    let spec = site.get(CLAIMS, CLAIM)["spec"].take();
    let patch_volume = |spec_patch: Value| {
        let (name, patch) = (&spec["volumeName"], json!({"spec": spec_patch}));
        kubectl(
            &site,
            &format!("patch pv {} -p {patch}", name.as_str().unwrap()),
        );
    };
    let lose = || {
        site.ns.delete(SETS, "db-hot", "Background");
        wait_until_gone(&site, CLAIMS, CLAIM);
    };
    let restore = || {
        let _operator = operate(&site);
        site.wait_until(SETS, "db-hot", "/status/readyReplicas", 1);
        apply(&site, &store).run()
    };
    patch_volume(json!({"persistentVolumeReclaimPolicy": "Retain"}));
    lose();
    (restore().failed()).says("bind claims of those names to the old volumes");
    lose();
    patch_volume(json!({"claimRef": {"uid": null, "resourceVersion": null}}));
    site.create(&object("v1", "PersistentVolumeClaim", CLAIM, spec.clone()));
    restore().succeeded();

    site.ns.delete(SETS, "db-hot", "Background");
    let plan = site.planning(&[&store]).run();
    (plan.failed()).says("if only by an annotation, and set repot.dev/volumes: detach");
    let profile = "{group: recreator.example.com, kind: Store, sets: [], fields: []}";
    let accepting = apply(&site, &annotated(&store, "volumes", "detach"));
    accepting.file(".profile.yaml", profile).run().succeeded();
}
