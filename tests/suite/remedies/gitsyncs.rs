//! The controller, and the spec of a `GitSync`.

use lab::{Lab, wait_for};
use serde_json::{Value, json};

use super::{
    between,
    git::{commit, link},
    kubectl, lone_redis,
};
use crate::support::{
    GITSYNCS, Repot, Running, Site, Tenant,
    objects::{config_map, object},
};

/// It posts no statuses, and fetches only when its spec changes.
fn declare(tenant: &Tenant, name: &str, mut fields: Value) {
    fields["commitStatus"] = Value::Null;
    fields["interval"] = "1h".into();
    tenant.declare(name, &fields);
}

#[track_caller]
fn stop(controller: Running) {
    controller.terminate();
    controller.finish().succeeded();
}

#[test]
fn a_spec_is_ready_once_it_is_mended_as_told() {
    let tenant = Tenant::new("specs");
    tenant.push_value("1");
    declare(&tenant, "app", json!({}));
    let allowing = |host: &str| tenant.controller().args(&["--allow-host", host]).spawn();
    let controller = allowing("git.invalid");
    let refused = tenant.wait_for_reason("app", "SourceFailed", "--allow-host");
    stop(controller);
    let _controller = allowing(&between(&refused.to_string(), "or have ", " added"));
    tenant.wait_until_ready("app");

    let local = tenant.repository.work_tree();
    #[rustfmt::skip]
    let cases = [
        (json!({"repo": "https://git.invalid/a.git"}), "SourceFailed", "use another"),
        (json!({"repo": local}), "SourceFailed", "use the repository's clone URL"),
        (json!({"secretRef": {"name": "gti"}}), "SourceFailed", "or correct the secretRef"),
        (json!({"serviceAccountName": "nobody"}), "ClusterFailed", "or name another"),
    ];
    for (fields, reason, remedy) in cases {
        declare(&tenant, "app", fields);
        tenant.wait_for_reason("app", reason, remedy);
        declare(&tenant, "app", json!({"serviceAccountName": "default"}));
        tenant.wait_until_ready("app");
    }
}

#[test]
fn a_tenant_gives_a_chart_its_own_sync_and_commits_or_links_a_remote_base() {
    let tenant = Tenant::new("tenant-overlay");
    let remote = format!("resources: ['{}//base']", tenant.repository.url());
    let [first, second] = ["a", "b"].map(|name| config_map(name, json!({})).to_string());
    #[rustfmt::skip]
    let pinned = commit(&tenant, &[
        ("base/kustomization.yaml", "resources: [a.json]"),
        ("base/a.json", &first),
        ("remote/kustomization.yaml", &remote),
        ("committed/kustomization.yaml", "resources: [../base]"),
        ("linked/kustomization.yaml", "resources: [../vendor/base]"),
        ("inflating/kustomization.yaml", "helmCharts: [{name: db}]"),
        ("inflating/charts/db/Chart.yaml", "{apiVersion: v2, name: db, version: 1.0.0}"),
        ("inflating/charts/db/templates/b.yaml", &second),
    ]);
    let url = format!("url = ../{}.git", tenant.namespace());
    link(&tenant, &pinned, &url);
    tenant.repository.git(&["push"]);
    let _controller = tenant.controller().equipped().spawn();
    #[rustfmt::skip]
    let cases = [
        ("remote", "commit those files, or add them as a submodule", &["committed", "linked"][..]),
        ("inflating", "give the chart a GitSync of its own", &["inflating/charts/db"]),
    ];
    for (name, remedy, paths) in cases {
        declare(&tenant, name, json!({"path": name}));
        tenant.wait_for_reason(name, "NotApplied", remedy);
        for path in paths {
            declare(&tenant, name, json!({"path": path}));
            tenant.wait_until_ready(name);
        }
    }
    assert_eq!(tenant.site.names("configmaps"), ["a", "b"]);
}

#[test]
fn the_state_of_a_sync_that_lost_its_access_goes_with_the_printed_command() {
    let tenant = Tenant::new("state-left");
    tenant.push_value("1");
    let mut controller = tenant.start(&json!({"commitStatus": null}));
    kubectl(&tenant.site, "delete rolebinding admin");
    let account = format!("--as=system:serviceaccount:{}:default", tenant.namespace());
    wait_for("the access to end", || {
        (tenant
            .site
            .ns
            .try_kubectl(&["get", "secrets", &account], ""))
        .err()
    });
    kubectl(&tenant.site, "delete gitsync app");
    let log = controller.wait_until_it_says("`repot leave").stderr;
    let command = between(&log, "run `repot ", "`");
    Repot::new(&command.split(' ').collect::<Vec<_>>())
        .env("KUBECONFIG", tenant.site.lab.kubeconfig())
        .run()
        .succeeded();
    assert_eq!(tenant.site.names("secrets"), ["git"]);
}

#[test]
fn a_service_that_a_deleted_sync_held_is_applied_by_hand_after_the_roll() {
    let tenant = Tenant::new("left-held");
    let site = &tenant.site;
    let old = lone_redis().spec("updateStrategy", json!({"type": "OnDelete"}));
    let next = (old.label("tier", "db"))
        .edit(|redis| redis.service["spec"]["selector"]["tier"] = "db".into());
    site.apply(&old.objects());
    tenant.push(&next.text());
    declare(&tenant, "app", json!({}));
    let mut controller = tenant.controller().spawn();
    tenant.wait_for_reason("app", "WaitingForYou", "left to you");
    kubectl(site, "delete gitsync app");
    controller.wait_until_it_says("apply their manifests once the pods have rolled");

    site.ns.delete("pods", "redis-0", "Background");
    site.wait_until("pods", "redis-0", "/metadata/labels/tier", "db");
    site.apply_with_kubectl(&next.objects(), &[]);
    site.assert_is(&next);
}

#[test]
fn controllers_that_overlap_are_given_a_shard_each() {
    let tenant = Tenant::new("two-shards");
    let home = ["-n", tenant.namespace()];
    tenant.push_value("1");
    declare(&tenant, "app", json!({}));
    let _first = tenant.controller().args(&home).spawn();
    tenant.wait_until_ready("app");
    let second = |flags: &[&str]| {
        let watching = ["--watch-namespace", tenant.namespace()];
        let controller = tenant.whole_controller().args(&home).args(&watching);
        controller.args(flags).spawn()
    };
    let mut overlapping = second(&[]);
    overlapping.wait_until_it_says("give them a --selector or --watch-namespace each");
    stop(overlapping);

    let mut apart = second(&["--selector", "shard=other"]);
    declare(&tenant, "other", json!({}));
    kubectl(&tenant.site, "label gitsync other --overwrite shard=other");
    let log = apart.wait_until_it_says("1 object is healthy");
    log.omits(&format!("{}/app", tenant.namespace()));
}

/// Waits until the server keeps `status.runBy`, or drops it.
fn wait_for_the_crd(site: &Site, keeps: bool) {
    let patch = r#"patch gitsync probe --subresource=status --type=merge --dry-run=server -o json -p {"status":{"runBy":{"controller":"a"}}}"#;
    wait_for("the CRD", || {
        (kubectl(site, patch).contains("runBy") == keeps).then_some(())
    });
}

/// The CRD is one for the whole cluster.
#[test]
fn a_controller_starts_without_impersonation_and_with_the_crd_that_repot_prints() {
    let lab = Lab::start().unwrap();
    let site = Site::on(&lab, "no-crd");
    let controller = || site.repot(&["controller", "--selector", "shard=a"]);
    let mut config: Value =
        serde_json::from_slice(&std::fs::read(lab.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "someone".into();
    let impersonating = controller().file("config", config.to_string());
    (impersonating.env("KUBECONFIG", "config").run().failed()).says("use one without `as`");

    let mut controller = controller().spawn();
    let log = controller.wait_until_it_says("cannot watch the GitSyncs");
    let command = between(&log.stderr, "apply the output of `repot ", "`");
    let crd = Repot::new(&command.split(' ').collect::<Vec<_>>()).run();
    let apply = || site.ns.kubectl(&["apply", "-f", "-"], &crd.stdout);
    let create = |name: &str, shard: &str| {
        let mut sync = object("repot.dev/v1alpha1", "GitSync", name, json!({"repo": "a"}));
        sync["metadata"]["labels"] = json!({"shard": shard});
        wait_for("the CRD", || {
            (site
                .ns
                .try_kubectl(&["create", "-f", "-"], &sync.to_string()))
            .ok()
        });
    };
    apply();
    create("probe", "none");

    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/runBy";
    let older = json!([{"op": "remove", "path": field}]);
    kubectl(
        &site,
        &format!("patch crd gitsyncs.repot.dev --type=json -p {older}"),
    );
    wait_for_the_crd(&site, false);
    create("early", "a");
    controller.wait_until_it_says("the CRD is older than this controller");
    apply();
    wait_for_the_crd(&site, true);
    create("late", "a");
    wait_for("the controller's claim", || {
        let sync = site.get(GITSYNCS, "late");
        sync.pointer("/status/runBy/controller").cloned()
    });
}
