//! The guard does for Helm and kubectl what a sync does: other workloads, ports, budgets and policies.

use lab::{browse, wait_for};
use serde_json::{Value, json};

use crate::support::{
    SETS, Site, documents, managers,
    objects::{budget, object},
    redis::Redis,
    tools::chart,
};

const BUDGETS: &str = "policy/v1/poddisruptionbudgets";
const POLICIES: &str = "networking.k8s.io/v1/networkpolicies";

fn upgrade(site: &Site, objects: &[&Value], flags: &[&str]) -> crate::support::Output {
    let arguments = [&["upgrade", "--install", "app", "."], flags].concat();
    site.helm(&arguments, &chart("1.0.0", "", &documents(objects)))
}

/// A Redis with a budget and a policy, all of which select by this label.
fn covered(app: &str, port: &str) -> Redis {
    let selector = json!({"matchLabels": {"app": app}});
    let fence =
        json!({"podSelector": selector, "ingress": [{"from": [{"podSelector": selector}]}]});
    let ports = json!([{"name": port, "containerPort": 6379}]);
    let redis = Redis::new()
        .select("app", app)
        .orphan()
        .container("ports", ports);
    redis
        .edit(|redis| redis.service["spec"]["ports"][0]["targetPort"] = port.into())
        .with(budget(app, 1))
        .with(object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "fence",
            fence,
        ))
}

fn selected_apps(selector: &Value) -> String {
    let apps = ["redis", "cache"].into_iter();
    apps.filter(|app| selector.to_string().contains(app))
        .collect::<Vec<_>>()
        .join(" ")
}

/// What the budget, the policy and its peers select.
fn coverage(site: &Site) -> [String; 3] {
    let (budget, fence) = (site.get(BUDGETS, "guard"), site.get(POLICIES, "fence"));
    [
        &budget["spec"]["selector"],
        &fence["spec"]["podSelector"],
        &fence["spec"]["ingress"],
    ]
    .map(selected_apps)
}

#[track_caller]
fn assert_arrived(site: &Site, writer: &str) {
    site.wait_until_settled();
    assert_eq!(coverage(site), ["cache"; 3]);
    assert_eq!(
        site.column("services", "/spec/ports/0/targetPort"),
        ["resp"]
    );
    for live in [
        site.get(BUDGETS, "guard"),
        site.get(POLICIES, "fence"),
        site.get("services", "redis"),
    ] {
        let mut managers = managers(&live);
        managers.retain(|it| *it != "kube-controller-manager");
        assert_eq!(managers, [writer], "{live}");
    }
}

#[test]
fn helm_waits_while_a_port_is_held_and_the_budget_and_the_policy_cover_both_generations() {
    let site = Site::new("guard-covers");
    let (mut guard, _port) = site.guarded();
    upgrade(&site, &covered("redis", "redis").objects(), &["--wait"]).succeeded();
    let (witness, next) = (site.ns.witness(), covered("cache", "resp"));

    upgrade(
        &site,
        &next.image("redis:broken").objects(),
        &["--wait", "--timeout=3s"],
    )
    .failed();
    site.wait_for_notice("ImagePullBackOff");
    for kind in ["NetworkPolicy", "PodDisruptionBudget"] {
        guard.wait_until_it_says(&format!("cover the old pods and the new object=\"{kind}"));
    }
    assert_eq!(site.column("services", "/spec/ports/0/targetPort"), [6379]);

    upgrade(&site, &next.objects(), &["--wait"]).succeeded();
    site.assert_is(&next);
    assert_eq!(coverage(&site), ["cache"; 3]);
    assert_arrived(&site, "helm");
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
}

#[test]
fn what_a_writer_that_stops_at_the_set_has_written_follows_the_pods() {
    let site = Site::new("guard-follow");
    site.apply_with_kubectl(&covered("redis", "redis").objects(), &["--server-side"]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    let (_guard, witness, next) = (site.guarded(), site.ns.witness(), covered("cache", "resp"));
    site.apply_with_kubectl(&[&next.set], &["--server-side"]);
    assert_arrived(&site, "kubectl");
    assert_eq!(witness.finish().min_endpoints("redis"), 2);

    // Its rules are its own again, so it can remove them.
    let mut closed = next.others[1].clone();
    closed["spec"].as_object_mut().unwrap().remove("ingress");
    site.apply_with_kubectl(&[&closed], &["--server-side"]);
    assert_eq!(site.get(POLICIES, "fence")["spec"]["ingress"], Value::Null);
}

#[test]
fn an_allowed_update_of_a_port_and_a_label_is_bridged_while_both_generations_run() {
    let site = Site::new("guard-port");
    let _guard = site.guarded();
    let labelled = |app: &str, port: &str| {
        covered(app, port).label("name", "db").edit(|redis| {
            redis.set["spec"]["selector"]["matchLabels"] = json!({"name": "db"});
            redis.service["spec"]["selector"] = json!({"name": "db"});
        })
    };
    upgrade(&site, &labelled("redis", "redis").objects(), &["--wait"]).succeeded();
    let (witness, next) = (site.ns.witness(), labelled("cache", "resp"));
    upgrade(&site, &next.image("redis:broken").objects(), &[]).succeeded();
    site.wait_until("services", "redis", "/spec/ports/0/targetPort", 6379);
    wait_for("the wider selectors", || {
        (coverage(&site) == ["redis cache"; 3]).then_some(())
    });
    upgrade(&site, &next.objects(), &[]).succeeded();
    // The guard replaces the pod that never became ready.
    assert_arrived(&site, "helm");
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_change_that_no_rollout_follows_is_held_for_a_while_only() {
    let site = Site::new("guard-lapse");
    site.apply_with_kubectl(&covered("redis", "redis").objects(), &["--server-side"]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    let (_guard, next) = (site.guarded(), covered("cache", "redis"));
    let mut service = covered("redis", "redis").service;
    service["spec"]["ports"][0]["targetPort"] = 7000.into();
    site.apply_with_kubectl(&[&service, &next.others[1]], &["--server-side"]);
    site.wait_for_notice("it keeps its old selectors");
    assert_eq!(coverage(&site), ["redis"; 3]);
    assert_eq!(
        site.column("services", "/spec/ports/0/targetPort"),
        ["redis"]
    );
    // Time passes by the hold's own record.
    for (resource, name) in [("services", "redis"), (POLICIES, "fence")] {
        let key = "guard.repot.dev/held-spec";
        let mut held: Value = site.get(resource, name)["metadata"]["annotations"][key]
            .as_str()
            .unwrap()
            .parse()
            .unwrap();
        held["since"] = 0.into();
        site.ns.patch(
            resource,
            name,
            json!({"metadata": {"annotations": {key: held.to_string()}}}),
        );
    }
    site.wait_until_settled();
    assert_eq!(coverage(&site), ["redis", "cache", "cache"]);
    assert_eq!(site.column("services", "/spec/ports/0/targetPort"), [7000]);
}

#[test]
fn helm_waits_for_a_deployment_and_a_daemon_set_that_keep_their_pods_and_the_page_shows_it() {
    for (kind, resource, replicas) in [
        ("Deployment", "apps/v1/deployments", 3),
        ("DaemonSet", "apps/v1/daemonsets", 1),
    ] {
        let site = Site::new("guard-workload");
        let _guard = site.guarded();
        let web = |app: &str| crate::workloads::web(kind, "web:1", &json!({"app": app}));
        upgrade(&site, &web("web").each_ref(), &["--wait"]).succeeded();
        let witness = site.ns.witness();
        upgrade(&site, &web("shop").each_ref(), &["--wait"]).succeeded();
        assert_eq!(
            site.get(resource, "web")["spec"]["selector"]["matchLabels"]["app"],
            "shop"
        );
        assert_eq!(
            site.get("services", "web")["spec"]["selector"]["app"],
            "shop"
        );
        site.wait_until_settled();
        assert_eq!(managers(&site.get("services", "web")), ["helm"]);
        assert!(
            witness.finish().min_endpoints("web") >= replicas - usize::from(kind == "DaemonSet")
        );

        let mut ui = site.repot(&["ui", "--listen", "127.0.0.1:0"]).spawn();
        let page = browse(&format!("http://{}", ui.address()), &[]).unwrap();
        for text in [
            "The guard's migrations",
            "delete it and keep its pods",
            "web endpoints",
            "done in",
        ] {
            assert!(page.contains(text), "no {text} in {page}");
        }
    }
}

#[test]
fn a_set_shows_no_updated_pod_and_reconciling_from_its_capture_to_the_end_of_its_migration() {
    let site = Site::new("guard-status");
    let first = Redis::new().orphan().annotate("approval", "required");
    site.apply_with_kubectl(&first.objects(), &["--server-side"]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    let _guard = site.guarded();
    let shown = || {
        let status = &site.get(SETS, "redis")["status"];
        (
            status["updatedReplicas"].as_i64(),
            status["conditions"][0]["type"].clone(),
        )
    };
    // A PUT meets no conflict with the guard's own write.
    site.ns
        .kubectl(&["replace", "-f", "-"], &first.size("2Gi").set.to_string());
    assert_eq!(shown(), (None, json!("Reconciling")));
    site.wait_for_notice("repot approve");
    // Its controller has written the status since.
    site.ns
        .kubectl(&["scale", "sts", "redis", "--replicas=4"], "");
    site.wait_until(SETS, "redis", "/status/readyReplicas", 4);
    assert_eq!(shown(), (None, json!("Reconciling")));

    site.ns.kubectl(
        &["annotate", "sts", "redis", "guard.repot.dev/capture-"],
        "",
    );
    wait_for("the true status", || {
        (shown() == (Some(4), Value::Null)).then_some(())
    });
}
