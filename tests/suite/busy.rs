//! Reads, dry runs, watches and the Lease outlast a server that is busy.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
        mpsc,
    },
};

use lab::{Fault, Proxy, wait_for};
use serde_json::json;

use crate::support::{LEASES, Running, Site, objects::config_map};

/// Refuses each of these requests so many times.
fn busy(site: &Site, times: usize, is_chosen: fn(&str) -> bool) -> Proxy {
    let mut counts = HashMap::new();
    Proxy::of_all(site.lab, move |request| {
        let count = counts.entry(request.line.clone()).or_insert(0);
        *count += 1;
        (is_chosen(&request.line) && *count <= times).then_some(Fault::Busy(0))
    })
}

fn sync(site: &Site, proxy: &Proxy) -> Running {
    let mut repot = site
        .repot(&["sync", "--name", "app", "--interval", "1h", "--dir", "app"])
        .file("app/a.yaml", config_map("a", json!({"k": "1"})).to_string())
        .env("KUBECONFIG", proxy.kubeconfig())
        .spawn();
    repot.wait_until_it_says("healthy");
    repot
}

#[test]
fn reads_and_dry_runs_are_repeated_as_often_as_kubectl_repeats_them() {
    let site = Site::new("busy-reads");
    let proxy = busy(&site, 10, |line| {
        line.starts_with("GET") || line.contains("dryRun")
    });
    for command in ["plan", "apply"] {
        let repot = site.repot(&[command, ".", "--name", "app"]);
        let repot = repot.file("a.yaml", config_map("a", json!({})).to_string());
        let output = repot.env("KUBECONFIG", proxy.kubeconfig()).run();
        output.omits("busy:").omits("error").says("/a");
    }
    site.get("configmaps", "a");
    let struck = proxy.struck();
    assert!(struck.iter().any(|request| request.line.contains("dryRun")));
}

#[test]
fn a_server_that_stays_busy_is_named() {
    let site = Site::new("busy-ever");
    let proxy = busy(&site, usize::MAX, |_| true);
    let repot = site.applying(&[&config_map("a", json!({}))]).unplanned();
    let output = repot.env("KUBECONFIG", proxy.kubeconfig()).run();
    output.failed().says("is busy: 429");
}

#[test]
fn a_charts_lookup_waits_for_a_busy_server() {
    let site = Site::new("busy-lookup");
    let proxy = busy(&site, 3, |line| line.contains("kube-root-ca.crt"));
    let lookup = "{{ (lookup `v1` `ConfigMap` .Release.Namespace `kube-root-ca.crt`).kind }}";
    let files = [
        (
            "app/Chart.yaml",
            "{apiVersion: v2, name: app, version: 1.0.0}".to_owned(),
        ),
        (
            "app/templates/a.yaml",
            format!("{:#}", config_map("a", json!({"k": lookup}))),
        ),
    ];
    let repot = site.repot(&["apply", "app", "--name", "app"]).equipped();
    let repot = repot.files(&files).env("KUBECONFIG", proxy.kubeconfig());
    repot.run().succeeded();
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "ConfigMap");
}

#[test]
fn the_lease_is_renewed_in_time_though_the_server_asks_for_a_longer_wait() {
    let site = Site::new("busy-lease");
    let mut faults = [Fault::Busy(30)].into_iter();
    let proxy = Proxy::of_all(site.lab, move |request| {
        let is_write = request.line.starts_with("PATCH") && !request.line.contains("dryRun");
        match &request.line {
            line if is_write && line.contains("/configmaps/") => Some(Fault::HoldRequest),
            line if is_write && line.contains("/leases/") => faults.next(),
            _ => None,
        }
    });
    let repot = site.applying(&[&config_map("a", json!({}))]).unplanned();
    let repot = repot.env("KUBECONFIG", proxy.kubeconfig()).spawn();
    let renewed = || Some(site.ns.get(LEASES, "repot.app")?["spec"]["renewTime"].clone());
    let (first, since) = (wait_for("the Lease", renewed), std::time::Instant::now());
    wait_for("its renewal", || renewed().filter(|time| *time != first));
    assert!(since.elapsed().as_secs() < 12);
    let struck = proxy.struck();
    assert!(
        struck
            .iter()
            .any(|request| request.line.contains("/leases/"))
    );
    proxy.resume();
    repot.finish().succeeded();
}

/// Has the watch end, and fail so at its next starts while an object drifts. Gives the number of lists
/// that it took to find that.
fn lists_after(faults: Vec<Fault>) -> usize {
    let site = Site::new("watch-place");
    let (sender, faults_to_come) = mpsc::channel();
    let [lists, watches] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
    let (list_count, watch_count) = (lists.clone(), watches.clone());
    let proxy = Proxy::of_all(site.lab, move |request| {
        request.line.contains("/configmaps?").then_some(())?;
        if !request.line.contains("watch=true") {
            let is_its_list = request
                .line
                .split(['?', '&'])
                .any(|pair| pair == "limit=250");
            list_count.fetch_add(is_its_list.into(), SeqCst);
            return None;
        }
        watch_count.fetch_add(1, SeqCst);
        faults_to_come.try_recv().ok()
    });
    let _repot = sync(&site, &proxy);
    wait_for("the watch", || (watches.load(SeqCst) > 0).then_some(()));
    let drift = |value: &str| {
        (site.ns).patch("configmaps", "a", json!({"data": {"k": value}}));
        site.wait_until("configmaps", "a", "/data/k", "1");
    };
    drift("2");

    let (before, count) = (lists.load(SeqCst), faults.len());
    for fault in faults {
        sender.send(fault).unwrap();
    }
    proxy.cut_watches();
    wait_for("a fault", || proxy.struck().pop());
    drift("3");
    wait_for("the next watch", || {
        (watches.load(SeqCst) > 1 + count).then_some(())
    });
    drift("4");
    assert!(before > 0);
    lists.load(SeqCst) - before
}

#[test]
fn a_watch_that_fails_goes_on_from_its_place() {
    assert_eq!(lists_after(vec![Fault::Busy(1), Fault::Refuse(500)]), 0);
}

#[test]
fn a_watch_whose_place_the_server_has_forgotten_lists_again() {
    assert_eq!(lists_after(vec![Fault::Refuse(410)]), 1);
}
