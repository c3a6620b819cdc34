//! Work follows change, and what is skipped hides no drift.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

use lab::{Fault, Proxy};
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Project, SETS, Site, Tenant, documents,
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
    assert_eq!(
        requests.iter().filter(|it| it.resource == "pods").count(),
        1
    );
}

#[test]
fn at_most_sixteen_writes_are_under_way_and_a_busy_server_is_left_alone_for_as_long_as_it_asks() {
    let (site, maps) = (Site::new("busy"), maps("1"));
    let maps: Vec<_> = maps.iter().collect();
    let (arrival, arrivals) = mpsc::channel();
    let mut busy = 16;
    let proxy = Proxy::start(site.lab, move |it| {
        it.line.contains("/configmaps/").then_some(())?;
        arrival.send(Instant::now()).unwrap();
        busy -= 1;
        (busy >= 0).then_some(Fault::Busy(2))
    });
    let repot = site.applying(&maps).unplanned();
    repot
        .env("KUBECONFIG", proxy.kubeconfig())
        .run()
        .succeeded();
    let arrivals: Vec<_> = arrivals.try_iter().collect();
    assert_eq!(arrivals.len(), 30 + 16);
    assert!(arrivals[16] - arrivals[0] >= Duration::from_secs(2));
}

#[test]
fn four_syncs_work_at_once_and_one_that_is_suspended_while_it_waits_for_its_turn_writes_nothing() {
    let tenant = Tenant::new("turns");
    tenant.push_value("1");
    let proxy = Proxy::start(tenant.site.lab, |it| {
        it.line
            .contains("/configmaps/")
            .then_some(Fault::HoldRequest)
    });
    let declare = |name| tenant.declare(name, &json!({"commitStatus": null}));
    ["a", "b", "c", "d"].into_iter().for_each(declare);
    let _controller = tenant
        .controller()
        .env("KUBECONFIG", proxy.kubeconfig())
        .spawn();
    lab::wait_for("four writes", || (proxy.struck().len() == 4).then_some(()));
    declare("e");
    tenant.wait_for_reason("e", "Progressing", "applying");
    tenant.kubectl(&["annotate", "gitsync", "e", "repot.dev/paused=true"]);
    tenant.wait_for_reason("e", "Paused", "");
    assert_eq!(proxy.struck().len(), 4);
    assert_eq!(tenant.site.ns.get("secrets", "repot.e"), None);
}

#[test]
fn syncs_share_their_requests_and_those_that_hang_stop_no_other() {
    let tenant = Tenant::new("slots");
    let maps = json!({"apiVersion": "v1", "kind": "List", "items": maps("1")}).to_string();
    let others = ["x", "y", "z"].map(|it| config_map(it, json!({})));
    let others = json!({"apiVersion": "v1", "kind": "List", "items": others}).to_string();
    let files = [("held/app.yaml", &*maps), ("free/app.yaml", &*others)];
    tenant.repository.push("Add", &files);
    let proxy = Proxy::start(tenant.site.lab, |it| {
        it.line
            .contains("/configmaps/m")
            .then_some(Fault::HoldRequest)
    });
    let declare = |name, path| tenant.declare(name, &json!({"path": path, "commitStatus": null}));
    for name in ["a", "b", "c"] {
        declare(name, "held");
    }
    let _controller = tenant
        .controller()
        .env("KUBECONFIG", proxy.kubeconfig())
        .spawn();
    let most = 32 + 3;
    lab::wait_for("the writes", || {
        (proxy.struck().len() >= most).then_some(())
    });
    declare("d", "free");
    tenant.wait_until_ready("d");
    assert_eq!(proxy.struck().len(), most);
}
