//! A busy or silent server gets a bounded load, and holds up no work that cannot wait.

use std::{
    collections::HashSet,
    sync::mpsc,
    time::{Duration, Instant},
};

use lab::{Fault, Proxy, wait_for};
use serde_json::json;

use crate::support::{
    LEASES, Site, Tenant,
    objects::{config_map, maps},
    redis::Redis,
};

#[test]
fn at_most_sixteen_writes_are_under_way_and_each_waits_for_as_long_as_the_server_asks() {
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
fn a_server_that_stays_busy_is_not_sent_the_rest_of_a_stage() {
    let (site, maps) = (Site::new("overloaded"), maps("1"));
    let proxy = Proxy::start(site.lab, |it| {
        it.line.contains("/configmaps/").then_some(Fault::Busy(0))
    });
    let repot = site.applying(&maps.iter().collect::<Vec<_>>()).unplanned();
    let _repot = repot.env("KUBECONFIG", proxy.kubeconfig()).spawn();
    wait_for("two rounds", || {
        (proxy.struck().len() >= 2 * 16 * 5).then_some(())
    });
    let lines: HashSet<_> = proxy.struck().into_iter().map(|it| it.line).collect();
    assert_eq!(lines.len(), 16);
}

#[test]
fn a_signal_ends_a_stage_after_the_writes_that_are_under_way() {
    let (site, maps) = (Site::new("stage-signal"), maps("1"));
    let apply = || site.applying(&maps.iter().collect::<Vec<_>>()).unplanned();
    let (mut repot, proxy) = site.hold_at(apply(), ["PATCH", "/configmaps/"]);
    wait_for("the writes", || (proxy.struck().len() == 16).then_some(()));
    repot.terminate();
    repot.wait_until_it_says("stopping at the next safe point");
    proxy.resume();
    repot
        .finish()
        .failed()
        .says("interrupted")
        .omits("not sent");
    assert_eq!(proxy.struck().len(), 16);
    apply().run().succeeded().says("30 objects are healthy");
}

#[test]
fn a_write_is_not_repeated_once_the_lease_is_lost() {
    let site = Site::new("late-write");
    let mut faults = [Fault::Busy(10), Fault::HoldRequest].into_iter();
    let proxy = Proxy::start(site.lab, move |it| {
        it.line.contains("/configmaps/").then(|| faults.next())?
    });
    let repot = site.applying(&[&config_map("a", json!({}))]).unplanned();
    let mut repot = repot.env("KUBECONFIG", proxy.kubeconfig()).spawn();
    wait_for("the refusal", || proxy.struck().pop());
    let rival = json!({"spec": {"holderIdentity": "rival"}});
    site.ns.patch(LEASES, "repot.app", rival);
    wait_for("it to stand back", || {
        assert_eq!(proxy.struck().len(), 1);
        repot.output().has("another runner holds it").then_some(())
    });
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
    wait_for("four writes", || (proxy.struck().len() == 4).then_some(()));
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
    let redis = Redis::new();
    let files = [
        ("held/app.yaml", &*maps),
        ("free/app.yaml", &*others),
        ("free/redis.yaml", &*redis.text()),
    ];
    tenant.repository.push("Add", &files);
    let proxy = Proxy::start(tenant.site.lab, |it| {
        let is_relabelling = it.line.contains("/pods/") && it.body.contains("cache");
        (it.line.contains("/configmaps/m") || is_relabelling).then_some(Fault::HoldRequest)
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
    wait_for("the writes", || {
        (proxy.struck().len() >= most).then_some(())
    });
    declare("d", "free");
    tenant.wait_until_ready("d");
    assert_eq!(proxy.struck().len(), most);

    // Pods without their controller are all relabelled at once.
    let next = redis.select("app", "cache").orphan().text();
    tenant
        .repository
        .push("Move", &[("free/redis.yaml", &next)]);
    let count = |path: &str| {
        proxy
            .struck()
            .iter()
            .filter(|it| it.line.contains(path))
            .count()
    };
    wait_for("the pods", || (count("/pods/") >= 3).then_some(()));
    assert_eq!(count("/configmaps/"), most);
}
