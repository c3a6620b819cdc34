//! Work follows change, and what is skipped hides no drift.

use serde_json::json;

use crate::support::{
    CLAIMS, Project, SETS, Site, documents,
    objects::{config_map, crd, maps, object},
    redis::Redis,
};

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

#[test]
fn drift_is_found_among_neighbours_on_a_later_page_and_among_too_many_to_list() {
    let site = Site::new("neighbours");
    let own = &maps("1")[..8];
    let own: Vec<_> = own.iter().collect();
    site.apply(&own);
    // Their names come first.
    let repair_among = |neighbours: std::ops::Range<usize>| {
        let items: Vec<_> = neighbours
            .map(|it| config_map(&format!("a{it}"), json!({})))
            .collect();
        site.create(&json!({"apiVersion": "v1", "kind": "List", "items": items}));
        site.ns
            .patch("configmaps", "m7", json!({"data": {"k": "edited"}}));
        let before = site.ns.requests().len();
        site.applying(&own).unplanned().run().succeeded();
        assert_eq!(site.get("configmaps", "m7")["data"]["k"], "1");
        let mut requests = site.ns.requests().split_off(before);
        requests.retain(|it| it.resource == "configmaps" && it.name != "m7");
        ["list", "get"].map(|verb| requests.iter().filter(|it| it.verb == verb).count())
    };
    assert_eq!(repair_among(0..40), [2, 0]);
    assert_eq!(repair_among(40..170), [1, 7]);
}

#[test]
fn one_list_of_pods_serves_many_sets_and_each_finds_its_pods_and_only_its_claims() {
    let site = Site::new("many-sets");
    let sets = ["db", "db-0", "db-1", "db2", "a", "b", "c", "z"].map(|name| {
        let mut set = Redis::new().named(name).label("set", name).set;
        set["spec"]["replicas"] = 1.into();
        set["spec"]["selector"] = match name {
            "z" => {
                json!({"matchExpressions": [{"key": "set", "operator": "In", "values": [name]}]})
            }
            _ => json!({"matchLabels": {"app": "redis", "set": name}}),
        };
        set
    });
    let apply = || {
        site.applying(&sets.each_ref())
            .unplanned()
            .run()
            .succeeded()
    };
    apply();
    for claim in ["data-db-0-0", "data-z-0"] {
        let larger = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
        site.ns.patch(CLAIMS, claim, larger);
    }
    let before = site.ns.requests().len();
    apply()
        .says("/db-0: claims stay larger than their template: data-db-0-0 (2Gi)")
        .says("/z: claims stay larger than their template: data-z-0 (2Gi)")
        .omits("/db: claims");
    let requests = site.ns.requests().split_off(before);
    // The plan looks for restarts that are owed, and then health is judged.
    assert_eq!(
        requests.iter().filter(|it| it.resource == "pods").count(),
        2
    );
}

#[test]
fn an_object_that_cannot_be_parsed_stops_only_its_own_sync_and_is_named() {
    let site = Site::new("unreadable-pot");
    let group = format!("{}.example.com", site.ns.name());
    let pot = |name: &str, size| {
        let mut pot = object(&format!("{group}/v1"), "Pot", name, json!({"size": size}));
        pot["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
        pot
    };
    site.apply_with_kubectl(&[&crd(&group)], &["--server-side"]);
    let resource = format!("pots.{group}");
    lab::wait_for("the CRD", || {
        site.ns.try_kubectl(&["get", &resource], "").ok()
    });
    let mut stranger = pot("stranger", 1);
    stranger["status"]["deep"] = (0..130).fold(json!(1), |inner, _| json!({"a": inner}));
    site.ns
        .kubectl(&["create", "-f", "-"], &stranger.to_string());
    for size in [1, 2] {
        let own: Vec<_> = (0..8).map(|it| pot(&format!("p{it}"), size)).collect();
        site.apply(&own.iter().collect::<Vec<_>>());
    }
    let is_get = |it: &lab::Request| it.resource == "pots" && it.verb == "get";
    assert!(!site.ns.requests().iter().any(is_get));
    let live = site.get(&format!("{group}/v1/pots"), "p7");
    assert_eq!(live["spec"]["size"], 2);

    // It is read by a get, and then by a list.
    for count in [1, 8] {
        let mut own: Vec<_> = (1..count).map(|it| pot(&format!("p{it}"), 3)).collect();
        own.push(pot("stranger", 2));
        let own: Vec<_> = own.iter().collect();
        let mut repot = site.applying(&own).unplanned().spawn();
        repot.wait_until_it_says("/stranger: it cannot be read: it is nested too deeply");
        site.crash(repot);
    }
}
