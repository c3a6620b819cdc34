//! Syncs that apply to another cluster, and that wait for one in another namespace.

use std::{fs, net::TcpListener};

use lab::{Fault, Lab, Proxy, wait_for};
use serde_json::{Value, json};

use crate::support::{GITSYNCS, SETS, Site, Tenant, redis::Redis};

fn elsewhere(secret: &str) -> Value {
    json!({"kubeConfig": {"secretRef": {"name": secret}}})
}

fn kubeconfig(cluster: &Value, user: &Value) -> Value {
    let config = json!({
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "current-context": "it",
    });
    json!({"value": config.to_string()})
}

#[test]
fn one_commit_goes_through_staging_first_and_its_migration_in_production_outlives_the_controller() {
    let (tenant, lab) = (Tenant::new("staging"), Lab::start().unwrap());
    let production = Site::on(&lab, "production");
    let mut creations = 0;
    let proxy = Proxy::start(&lab, move |it| {
        let is_creation = it.line.starts_with("POST") && it.line.ends_with("/statefulsets");
        creations += usize::from(is_creation);
        (is_creation && creations == 1).then_some(Fault::HoldRequest)
    });
    tenant.secret(
        "production",
        json!({"value": fs::read_to_string(proxy.kubeconfig()).unwrap()}),
    );
    let mut fields = elsewhere("production");
    fields["targetNamespace"] = production.ns.name().into();
    fields["dependsOn"] = json!([{"name": "app"}]);
    tenant.push(&Redis::new().text());
    tenant.declare("production", &fields);
    let controller = tenant.start(&json!({}));
    tenant.wait_until_ready("production");

    let pods = production.uids("pods");
    tenant.push(&Redis::new().image("redis:broken").text());
    tenant.wait_for_reason("production", "DependencyNotReady", "which is not ready");
    assert_eq!(production.uids("pods"), pods);

    let (witness, next) = (production.ns.witness(), Redis::new().size("2Gi").orphan());
    let sha = tenant.push(&next.text());
    wait_for("the creation", || proxy.struck().pop());
    assert_eq!(
        tenant.site.get(GITSYNCS, "app")["status"]["appliedRevision"],
        sha
    );
    assert_eq!(production.names(SETS), [""; 0]);
    drop(controller);

    let flattened = production.ns.kubectl(&["config", "view", "--flatten"], "");
    tenant.secret("production", json!({"value": flattened}));
    let _successor = tenant.controller().spawn();
    tenant
        .site
        .wait_until(GITSYNCS, "production", "/status/appliedRevision", sha);
    production.assert_is(&next);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
    assert!(tenant.site.ns.get("secrets", "repot.production").is_none());
    let state = [
        "get",
        "secret",
        "repot.production",
        "-n",
        tenant.namespace(),
    ];
    production.ns.kubectl(&state, "");
    let plan = tenant
        .site
        .repot(&["plan", "--name", "production", "--exit-code"]);
    plan.run().succeeded().says("no changes");

    tenant.kubectl(&["delete", "gitsync", "production"]);
    wait_for("its state to go", || {
        production.ns.try_kubectl(&state, "").err()
    });
    assert_eq!(production.uids("pods"), pods);
}

#[test]
fn a_tenants_kubeconfig_names_no_plugin_no_file_and_no_forbidden_host() {
    let tenant = Tenant::new("kubeconfig");
    tenant.push_value("1");
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace");
    let server = json!({"server": "https://127.0.0.1:1"});
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "touch", "args": [trace]}});
    tenant.declare("app", &elsewhere("other"));
    let _controller = tenant
        .controller()
        .args(&["--allow-host", "127.0.0.1"])
        .spawn();
    tenant.wait_for_reason("app", "ClusterFailed", "it does not exist");
    for (cluster, user, words) in [
        (&server, json!({"tokenFile": trace}), "and has tokenFile"),
        (&server, json!({"client-key": trace}), "and has client-key"),
        (
            &json!({"server": "https://127.0.0.1:1", "certificate-authority": trace}),
            json!({}),
            "and has certificate-authority",
        ),
        (
            &json!({"server": "https://localhost:1"}),
            json!({}),
            "https://localhost:1 is not allowed",
        ),
        (
            &json!({"server": "https://127.0.0.1:1", "proxy-url": "http://localhost:2"}),
            json!({}),
            "http://localhost:2 is not allowed",
        ),
        (&server, exec, "and has exec"),
    ] {
        tenant.secret("other", kubeconfig(cluster, &user));
        tenant.wait_for_reason("app", "ClusterFailed", words);
    }
    tenant
        .site
        .repot(&["plan", "--name", "app"])
        .run()
        .failed()
        .says("and has exec");
    assert!(!trace.exists() && tenant.site.ns.get("configmaps", "a").is_none());

    let spec = tenant.manifest("app", &elsewhere("other")).to_string();
    let by_hand = tenant
        .site
        .repot(&["sync", "--once", "--spec", "spec.json"])
        .file("spec.json", spec);
    let by_hand = by_hand.env("REPOT_COMMIT_STATUS_TOKEN", "unused");
    by_hand
        .run()
        .failed()
        .says("name that cluster with --context or --kubeconfig");
}

#[test]
fn a_cluster_that_hangs_holds_up_no_other() {
    let tenant = Tenant::new("hanging");
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = json!({"server": format!("http://{}", silent.local_addr().unwrap())});
    tenant.secret("silent", kubeconfig(&server, &json!({})));
    tenant.push_value("1");
    for number in 0..6 {
        tenant.declare(&format!("silent-{number}"), &elsewhere("silent"));
    }
    let mut controller = tenant.start(&json!({}));
    tenant.push_value("2");
    tenant.wait_for_value("2");
    // No request to it has even timed out by now.
    controller.output().omits("cannot reach");
    assert!(silent.accept().is_ok());
}

#[test]
fn a_sync_of_another_namespace_is_a_dependency_only_where_it_allows_that() {
    let (platform, team) = (Tenant::new("platform"), Tenant::new("team"));
    platform.push_value("1");
    team.push_value("1");
    let _first = platform.start(&json!({}));
    team.declare(
        "app",
        &json!({"dependsOn": [{"name": "app", "namespace": platform.namespace()}]}),
    );
    let _second = team.controller().spawn();
    team.wait_for_reason(
        "app",
        "DependencyNotReady",
        "lacks this namespace in allowDependents",
    );
    platform.declare("app", &json!({"allowDependents": [team.namespace()]}));
    team.wait_until_ready("app");
}
