//! Work follows change, and what is skipped hides no drift.

use serde_json::{Value, json};

use crate::support::{
    Project, SETS, Site, documents,
    objects::{config_map, crd, object},
    redis::Redis,
};

fn maps(first: &str) -> Vec<Value> {
    (0..30)
        .map(|number| {
            config_map(
                &format!("m{number}"),
                json!({"k": if number == 0 { first } else { "1" }}),
            )
        })
        .collect()
}

#[test]
fn the_next_apply_finds_drift_of_every_sort() {
    let site = Site::new("shortcuts");
    let redis = maps("1")
        .into_iter()
        .fold(Redis::new(), |redis, it| redis.with(it));
    site.apply(&redis.objects());
    let apply = || site.applying(&redis.objects()).run().succeeded();
    let before = site.ns.requests().len();
    apply().omits("configured");
    assert!(
        site.ns.requests()[before..]
            .iter()
            .all(|it| !it.name.starts_with('m'))
    );

    site.ns
        .patch("configmaps", "m1", json!({"data": {"k": "edited"}}));
    site.ns
        .patch("configmaps", "m2", json!({"data": {"k": null}}));
    site.ns
        .kubectl(&["scale", "sts", "redis", "--replicas=4"], "");
    let mut copy = site.get("configmaps", "m3");
    site.ns.delete("configmaps", "m3", "Background");
    site.create(&config_map("m3", json!({"k": "anew"})));
    site.ns.patch(
        "configmaps",
        "m3",
        json!({"metadata": {"managedFields": copy["metadata"]["managedFields"].take()}}),
    );
    apply();
    assert_eq!(
        ["m1", "m2", "m3"].map(|it| site.get("configmaps", it)["data"]["k"].clone()),
        ["1"; 3]
    );
    assert_eq!(site.get(SETS, "redis")["spec"]["replicas"], 3);
}

#[test]
fn a_crd_that_has_dropped_a_field_is_found_although_no_resource_was_written() {
    let site = Site::new("changed-crd");
    let group = format!("{}.example.com", site.ns.name());
    let (mut definition, pots) = (crd(&group), format!("{group}/v1/pots"));
    let mut pot = object(&format!("{group}/v1"), "Pot", "pot", json!({"size": 1}));
    pot["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    site.apply_with_kubectl(&[&definition], &["--server-side"]);
    lab::wait_for("the CRD", || {
        site.ns
            .try_kubectl(&["get", &format!("pots.{group}")], "")
            .ok()
    });
    site.apply(&[&pot]);
    definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"] =
        json!({"depth": {"type": "integer"}});
    site.apply_with_kubectl(&[&definition], &["--server-side"]);
    lab::wait_for("the field to be pruned", || {
        site.ns.get(&pots, "pot")?["spec"]["size"]
            .is_null()
            .then_some(())
    });
    site.applying(&[&pot])
        .run()
        .failed()
        .says("unknown field spec.size");
}

#[test]
fn a_sync_reads_only_what_a_commit_changes_and_still_sees_drift_that_came_with_it() {
    let project = Project::new("vouched");
    let (site, text) = (&project.site, |first| {
        documents(&maps(first).iter().collect::<Vec<_>>())
    });
    let first = project.push(&text("1"));
    let sync = project.sync().spawn();
    project.wait_until(&first, "success");
    // Its watch may start after the first verdict.
    site.ns.delete("configmaps", "m1", "Background");
    site.wait_until("configmaps", "m1", "/data/k", "1");
    project.wait_until(&project.push(&text("2")), "success");
    let before = site.ns.requests().len();
    project.wait_until(&project.push(&text("3")), "success");
    assert!(
        site.ns.requests()[before..]
            .iter()
            .all(|it| it.resource != "configmaps" || it.name == "m0")
    );

    sync.signal("STOP");
    site.ns
        .patch("configmaps", "m2", json!({"data": {"k": "edited"}}));
    project.push(&text("4"));
    sync.signal("CONT");
    site.wait_until("configmaps", "m0", "/data/k", "4");
    site.wait_until("configmaps", "m2", "/data/k", "1");
}
