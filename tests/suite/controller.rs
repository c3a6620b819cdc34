//! `repot controller` and the `GitSync`.

use lab::{Gitea, Lab, wait_for};
use serde_json::{Value, json};

use crate::support::{GITSYNCS, Tenant, documents, http, objects::config_map, redis::Redis};

fn file(name: &str, value: &str) -> String {
    config_map(name, json!({"k": value})).to_string()
}

#[test]
fn a_gitsync_becomes_ready_for_kubectl_and_shows_each_commit() {
    let tenant = Tenant::new("ready");
    let first = tenant.push_value("1");
    tenant.declare("app", &json!({}));
    assert_eq!(
        tenant.site.get(GITSYNCS, "app")["status"],
        json!({"observedGeneration": -1})
    );
    let mut controller = tenant.controller().args(&["--log-format", "json"]).spawn();

    tenant.kubectl(&[
        "wait",
        "--for=condition=Ready",
        "gitsync/app",
        "--timeout=80s",
    ]);
    let table = tenant.kubectl(&["get", "gitsync", "app", "--no-headers"]);
    assert_eq!(
        table.split_whitespace().take(4).collect::<Vec<_>>(),
        ["app", "True", "Healthy", &first]
    );
    tenant.wait_until(&first, "success");
    tenant.wait_for_event("Healthy", "1 object is healthy");

    let bad = tenant.push("kind: ConfigMap\ndata: a: b\n");
    let status =
        tenant.wait_for_reason("app", "NotApplied", "app.yaml:2: syntax error")["status"].take();
    assert_eq!(
        [&status["appliedRevision"], &status["attemptedRevision"]],
        [&first, &bad]
    );
    assert_eq!(
        [
            &status["conditions"][1]["type"],
            &status["conditions"][1]["status"]
        ],
        ["Stalled", "True"]
    );
    tenant.wait_until(&bad, "failure");
    tenant.wait_for_event("NotApplied", "app.yaml:2");

    controller.terminate();
    let folder = controller.folder().to_owned();
    let log = wait_for("the controller to end", || {
        Some(controller.output()).filter(|it| it.code.is_some())
    });
    assert!(
        !std::fs::read_dir(folder)
            .unwrap()
            .any(|it| it.unwrap().path().is_dir()),
        "a clone is left"
    );
    let log = log.succeeded().omits(tenant.gitea.token()).stderr;
    let records: Vec<Value> = log
        .lines()
        .map(|it| serde_json::from_str(it).unwrap())
        .collect();
    let error = records.iter().find(|it| it["level"] == "ERROR").unwrap();
    assert_eq!(
        [&error["sync"], &error["file"]],
        [&format!("{}/app", tenant.namespace()), "app.yaml:2"]
    );
}

#[test]
fn the_server_refuses_a_gitsync_that_cannot_work() {
    let tenant = Tenant::new("crd");
    let refusal = |name: &str, fields: Value| {
        let text = tenant.manifest(name, &fields).to_string();
        format!(
            "{:#}",
            tenant
                .site
                .ns
                .try_kubectl(&["create", "--dry-run=server", "-f", "-"], &text)
                .unwrap_err()
        )
    };
    for (fields, words) in [
        (json!({"repo": null}), "spec.repo is required"),
        (
            json!({"repo": "https://me:pw@example.com/a.git"}),
            "credentials belong",
        ),
        (json!({"interval": "0s"}), "from 1s up to a year"),
        (json!({"timeout": "soon"}), "spec.timeout"),
        (json!({"path": "a/../../b"}), "without a leading / or .."),
        (json!({"strategy": "recreate"}), "never a default"),
        (
            json!({"serviceAccountName": "other:admin"}),
            "spec.serviceAccountName",
        ),
        (
            json!({"rules": [{"match": {"name": "a"}}]}),
            "match.kind: Required",
        ),
        (
            json!({"rules": [{"match": {"kind": "A"}, "volumes": "shrink"}]}),
            "Unsupported value",
        ),
        (json!({"prun": true}), "unknown field"),
    ] {
        let refusal = refusal("app", fields);
        assert!(refusal.contains(words), "{refusal}");
    }
    for name in ["a.b".to_owned(), "a".repeat(53)] {
        assert!(refusal(&name, json!({})).contains("at most 52 characters"));
    }
}

#[test]
fn a_sync_waits_for_its_dependency_to_be_ready_at_the_same_commit() {
    let tenant = Tenant::new("depends");
    let push = |base: &str, value: &str| {
        tenant.repository.push(
            "Change",
            &[("base/a.yaml", base), ("app/a.yaml", &file("a", value))],
        )
    };
    let first = push(&file("base", "1"), "1");
    tenant.declare(
        "app",
        &json!({"path": "app", "dependsOn": [{"name": "base"}]}),
    );
    let _controller = tenant.controller().spawn();
    tenant.wait_for_reason("app", "DependencyNotReady", "base, which does not exist");
    wait_for("the reason on the commit", || {
        tenant
            .repository
            .statuses(&first)
            .pop()
            .filter(|it| it.description.contains("does not exist"))
    });
    assert_eq!(tenant.site.names("configmaps"), [""; 0]);

    // It learns of each commit only from the sync that waits for it.
    tenant.declare(
        "base",
        &json!({"path": "base", "interval": "1h", "commitStatus": null}),
    );
    tenant.wait_until(&first, "success");

    push("a: [", "2");
    tenant.wait_for_reason("app", "DependencyNotReady", "base, which is not ready");
    tenant.site.ns.delete("configmaps", "a", "Background");
    tenant.wait_for_value("1");

    tenant.wait_until(&push(&file("base", "3"), "3"), "success");
    tenant.wait_for_value("3");
}

#[test]
fn a_cycle_is_an_error_until_it_is_broken() {
    let tenant = Tenant::new("cycle");
    tenant.push_value("1");
    let declare = |name: &str, next: Value| {
        tenant.declare(name, &json!({"dependsOn": next, "commitStatus": null}));
    };
    for (name, next) in [("a", "b"), ("b", "c"), ("c", "a"), ("d", "a")] {
        declare(name, json!([{"name": next}]));
    }
    let _controller = tenant.controller().spawn();
    tenant.wait_for_reason(
        "b",
        "NotApplied",
        "dependsOn forms a cycle: b -> c -> a -> b",
    );
    tenant.wait_for_reason("d", "DependencyNotReady", "a, which is not ready");
    assert_eq!(tenant.site.names("configmaps"), [""; 0]);

    declare("c", Value::Null);
    tenant.wait_until_ready("d");
}

#[test]
fn a_stuck_sync_times_out_and_delays_no_other() {
    let tenant = Tenant::new("stuck");
    let push = |image: &str, value: &str| {
        let set = Redis::new().spec("replicas", 1).image(image).text();
        tenant.repository.push(
            "Change",
            &[("stuck/a.yaml", &set), ("app/a.yaml", &file("a", value))],
        )
    };
    push("redis:broken", "1");
    // A remote that accepts a connection, and never answers.
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    tenant.declare("hung", &json!({"repo": format!("http://{}/a/b.git", silent.local_addr().unwrap()), "commitStatus": null}));
    tenant.declare(
        "stuck",
        &json!({"path": "stuck", "timeout": "2s", "commitStatus": null}),
    );
    let _controller = tenant.start(&json!({"path": "app"}));

    tenant.wait_for_reason("stuck", "TimedOut", "ImagePullBackOff");
    tenant.wait_until(&push("redis:broken", "2"), "success");
    push("redis:7", "2");
    tenant.wait_until_ready("stuck");
}

#[test]
fn a_sync_may_hold_its_own_gitsync_and_waits_for_another() {
    let tenant = Tenant::new("bootstrap");
    let own = tenant.manifest("app", &json!({"path": "root"}));
    let child = tenant.manifest("child", &json!({"path": "child", "commitStatus": null}));
    tenant.repository.push(
        "Bootstrap",
        &[
            ("root/a.yaml", &documents(&[&own, &child])),
            ("child/a.yaml", &file("a", "1")),
        ],
    );
    let _controller = tenant.start(&json!({"path": "root"}));

    assert_eq!(tenant.site.names("configmaps"), ["a"]);
}

#[test]
fn a_shard_runs_only_its_syncs_and_hands_one_over_with_its_state() {
    let tenant = Tenant::new("shard");
    tenant.push_value("1");
    let mut first = tenant.start(&json!({}));
    let other = format!("shard={}-other", tenant.namespace());
    let mut second = tenant
        .whole_controller()
        .args(&["--selector", &other])
        .spawn();
    second.wait_until_it_says("leading").omits("checking");
    let state = tenant.site.get("secrets", "repot.app")["metadata"]["uid"].take();

    tenant.kubectl(&["label", "gitsync", "app", "--overwrite", &other]);
    second.wait_until_it_says("1 object is healthy");
    let address = first.address();
    wait_for("the first shard to drop it", || {
        (!http::get(&address, "/metrics")
            .1
            .contains("repot_sync_phase"))
        .then_some(())
    });
    tenant.wait_until(&tenant.push_value("2"), "success");

    assert_eq!(first.output().stderr.matches("checking").count(), 1);
    assert_eq!(
        tenant.site.get("secrets", "repot.app")["metadata"]["uid"],
        state
    );
}

#[test]
fn an_idle_controller_sends_only_watches_and_renewals_and_a_restart_changes_nothing() {
    let lab = Lab::start().unwrap();
    let tenant = Tenant::on(&lab, Gitea::shared(), "idle");
    let sha = tenant.push(&Redis::new().with(config_map("a", json!({"k": "1"}))).text());
    tenant.declare(
        "app",
        &json!({"prune": true, "webhook": {"secretRef": {"name": "git"}}}),
    );
    let mut controller = tenant.whole_controller().spawn();
    let address = controller.address();
    tenant.wait_until(&sha, "success");
    tenant.wait_for_event("Healthy", "");
    let let_pass = |address: &str, fetches: u64| {
        let count = || http::metric(address, &["repot_fetches_total"]);
        let until = count() + fetches;
        wait_for("more fetches", || (count() >= until).then_some(()));
    };
    let_pass(&address, 2);

    let before = lab.requests().len();
    tenant.kubectl(&["label", "configmap", "kube-root-ca.crt", "another=object"]);
    let_pass(&address, 8);
    let mut requests: Vec<_> = lab.requests()[before..]
        .iter()
        .filter(|it| it.verb != "watch")
        .map(|it| format!("{} {} {}", it.verb, it.resource, it.name))
        .collect();
    requests.dedup();
    assert_eq!(requests, ["patch leases repot-controller"]);
    assert_eq!(tenant.site.names(crate::support::LEASES), [""; 0]);

    controller.terminate();
    controller.finish().succeeded();
    let writes = tenant.site.writes().len();
    let mut controller = tenant.whole_controller().spawn();
    controller.wait_until_it_says("3 objects are healthy");
    let_pass(&controller.address(), 2);
    assert_eq!(tenant.site.writes()[writes..], []);
}
