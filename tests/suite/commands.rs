//! `status`, `reconcile`, `suspend`, `resume` and `--spec`.

use serde_json::{Value, json};

use crate::support::{
    Repot, Site, Tenant, documents,
    objects::{config_map, object},
    redis::Redis,
};

#[test]
fn suspend_keeps_commits_pending_and_reconcile_waits_for_the_verdict() {
    let tenant = Tenant::new("steer");
    let repot = |arguments: &[&str]| tenant.site.repot(arguments).run();
    tenant.push_value("1");
    repot(&["suspend", "app"])
        .failed()
        .says("there is no GitSync");
    tenant.declare("app", &json!({"interval": "1h"}));
    repot(&["reconcile", "app", "--timeout", "1s"])
        .failed()
        .says("no controller has taken up the request");
    let _controller = tenant.start(&json!({"interval": "1h"}));

    tenant.push_value("2");
    repot(&["reconcile", "app"])
        .succeeded()
        .says("1 object is healthy");
    assert_eq!(tenant.site.get("configmaps", "a")["data"]["k"], "2");
    tenant.push("a: [");
    repot(&["reconcile", "app"]).failed().says("app.yaml:");

    repot(&["suspend", "app"]).succeeded();
    tenant.wait_for_reason("app", "Paused", "");
    tenant.site.ns.delete("configmaps", "a", "Background");
    let sha = tenant.push_value("3");
    repot(&["reconcile", "app"]).failed().says("paused");
    assert!(
        tenant
            .wait_until(&sha, "pending")
            .description
            .contains("paused")
    );
    assert_eq!(tenant.site.names("configmaps"), [""; 0]);

    repot(&["resume", "app"]).succeeded();
    tenant.wait_until(&sha, "success");
}

#[test]
fn status_shows_gitsyncs_and_other_syncs_with_what_they_hold() {
    let tenant = Tenant::new("status");
    let (site, name) = (&tenant.site, tenant.namespace());
    site.repot(&["status"])
        .run()
        .succeeded()
        .says("there is no sync");
    let sha = tenant.push_value("1");
    tenant.declare("shop", &json!({}));
    let _controller = tenant.controller().spawn();
    tenant.wait_until_ready("shop");
    site.apply(&Redis::new().objects());
    let mut stuck = site
        .applying(
            &Redis::new()
                .select("tier", "db")
                .image("redis:broken")
                .orphan()
                .objects(),
        )
        .args(&["--timeout", "2s"])
        .spawn();
    stuck.wait_until_it_says("ImagePullBackOff");
    stuck.finish().failed();

    let table = site
        .repot(&["status"])
        .run()
        .succeeded()
        .says(&format!("held until then: Service {name}/redis"))
        .says("ImagePullBackOff")
        .stdout;
    let row: Vec<_> = table
        .lines()
        .nth(2)
        .unwrap()
        .split_whitespace()
        .take(5)
        .collect();
    assert_eq!(row, [name, "shop", "Ready", &sha[..8], &sha[..8]]);
    let listed: Value = serde_json::from_str(
        &site
            .repot(&["status", "app", "-o", "json"])
            .run()
            .succeeded()
            .stdout,
    )
    .unwrap();
    let app = &listed["syncs"][0];
    assert_eq!(
        [
            &app["runBy"],
            &app["phase"],
            &app["reason"],
            &app["migrations"][0]["workloads"][0]
        ],
        [
            "command",
            "Stalled",
            "TimedOut",
            &format!("StatefulSet {name}/redis")
        ]
    );
    site.repot(&["status", "absent"])
        .run()
        .failed()
        .says("there is no sync absent");

    // Whoever may only view has the GitSyncs, through the aggregated role.
    tenant.kubectl(&["create", "serviceaccount", "viewer"]);
    tenant.kubectl(&[
        "create",
        "rolebinding",
        "viewer",
        "--clusterrole=view",
        &format!("--serviceaccount={name}:viewer"),
    ]);
    let viewer = |command: &[&str]| {
        Repot::new(command)
            .env("KUBECONFIG", site.ns.kubeconfig_of(name, "viewer"))
            .run()
    };
    viewer(&["status"])
        .succeeded()
        .says("shop")
        .says("syncs without a GitSync are not shown");
    viewer(&["suspend", "shop"]).failed().says("forbidden");
}

#[test]
fn spec_gives_apply_and_sync_their_settings_and_a_flag_wins() {
    let (tenant, other) = (Tenant::new("spec"), Site::new("spec-target"));
    let mut sync = tenant.manifest("shop", &json!({"path": "prod", "prune": true, "targetNamespace": other.ns.name(), "serviceAccountName": "a"}));
    sync["metadata"]["namespace"] = tenant.namespace().into();
    let maps = ["a", "b"].map(|name| config_map(name, json!({})));
    let sha = tenant.repository.push(
        "Add",
        &[
            ("prod/a.yaml", &documents(&maps.each_ref())),
            ("b.yaml", "a: ["),
        ],
    );
    let repot = |arguments: &[&str]| {
        Repot::new(arguments)
            .args(&["--spec", "sync.yaml"])
            .file("sync.yaml", sync.to_string())
            .env("KUBECONFIG", tenant.site.lab.kubeconfig())
    };

    let token = tenant.gitea.token();
    repot(&["sync", "--once"])
        .env("REPOT_GIT_PASSWORD", token)
        .env("REPOT_COMMIT_STATUS_TOKEN", token)
        .run()
        .succeeded()
        .says("only the controller follows the GitSync's serviceAccountName");
    assert_eq!(tenant.states(&sha), ["pending", "success"]);
    assert_eq!(
        (
            other.names("configmaps").len(),
            tenant.site.names("secrets")
        ),
        (2, vec!["git".into(), "repot.shop".into()])
    );

    repot(&["apply", "-", "--prune=false"])
        .stdin(&maps[0].to_string())
        .run()
        .succeeded()
        .omits("pruned");
    repot(&["apply", "-"])
        .stdin(&maps[0].to_string())
        .run()
        .succeeded()
        .says("b pruned");
}

#[test]
fn a_bad_spec_is_named_at_its_line() {
    let head =
        "apiVersion: repot.dev/v1alpha1\nkind: GitSync\nmetadata: {name: a}\nspec:\n  repo: a\n";
    let two =
        ["a", "b"].map(|name| object("repot.dev/v1alpha1", "GitSync", name, json!({"repo": "a"})));
    for (text, words) in [
        (
            format!("{head}  prun: true\n"),
            "sync.yaml:6: GitSync a: spec.prun: unknown field `prun`",
        ),
        (
            format!("{head}  interval: often\n"),
            "sync.yaml:6: GitSync a: spec.interval: use a duration",
        ),
        (format!("{head}  strategy: recreate\n"), "never a default"),
        (
            format!("{head}  targetNamespace: A/b\n"),
            "sync.yaml:6: GitSync a: spec.targetNamespace",
        ),
        (
            format!("{head}  rules:\n    - match: {{kind: A}}\n      volumes: shrink\n"),
            "sync.yaml:8: GitSync a: spec.rules[0].volumes: unknown variant",
        ),
        (
            config_map("a", json!({})).to_string(),
            "sync.yaml: it holds no GitSync",
        ),
        (documents(&two.each_ref()), "choose one with --name"),
    ] {
        Repot::new(&["apply", "-", "--spec", "sync.yaml"])
            .file("sync.yaml", text)
            .run()
            .failed()
            .says(words);
    }
}
