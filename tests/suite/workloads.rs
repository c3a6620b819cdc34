//! Deployments and DaemonSets through a change of selector.

use serde_json::{Value, json};

use crate::support::{
    Site, managers,
    objects::{annotated, deployment, service},
};

const REPLICA_SETS: &str = "apps/v1/replicasets";

pub fn web(kind: &str, image: &str, labels: &Value) -> [Value; 2] {
    let mut workload = annotated(&deployment(image), "strategy", "orphan");
    workload["kind"] = kind.into();
    workload["spec"]["replicas"] = 3.into();
    if kind == "DaemonSet" {
        workload["spec"].as_object_mut().unwrap().remove("replicas");
    }
    workload["spec"]["selector"]["matchLabels"] = labels.clone();
    workload["spec"]["template"]["metadata"]["labels"] = labels.clone();
    [workload, service("web", labels.clone())]
}

#[test]
fn a_deployment_keeps_its_pods_and_its_history_through_a_new_selector() {
    for labels in [
        json!({"app": "web", "tier": "front"}),
        json!({"app": "shop"}),
    ] {
        let site = Site::new("deployment");
        for image in ["web:1", "web:2"] {
            site.apply(&web("Deployment", image, &json!({"app": "web"})).each_ref());
        }
        lab::wait_for("the old pods to go", || {
            (site.ns.list("pods").len() == 3).then_some(())
        });
        let witness = site.ns.witness();
        site.apply(&web("Deployment", "web:2", &labels).each_ref())
            .says("web replaced");

        let (record, live) = (witness.finish(), site.get("apps/v1/deployments", "web"));
        assert_eq!(
            (
                record.min_endpoints("web"),
                record.restarted_pods(),
                record.marks()
            ),
            (3, vec![], vec![])
        );
        assert_eq!(
            site.column(REPLICA_SETS, "/metadata/ownerReferences/0/uid"),
            vec![live["metadata"]["uid"].clone(); 2]
        );
        assert!(
            site.ns
                .list(REPLICA_SETS)
                .iter()
                .chain([&live])
                .all(|it| !managers(it).contains(&"repot/scratch"))
        );
    }
}

#[test]
fn a_deployment_with_a_new_selector_and_image_loses_no_endpoint_and_leaves_no_pod() {
    let site = Site::new("deployment-roll");
    site.apply(&web("Deployment", "web:1", &json!({"app": "web"})).each_ref());
    let witness = site.ns.witness();
    site.apply(&web("Deployment", "web:2", &json!({"app": "shop"})).each_ref());

    lab::wait_for("the old pods to go", || {
        (site.column("pods", "/spec/containers/0/image") == ["web:2"; 3]).then_some(())
    });
    assert_eq!(witness.finish().min_endpoints("web"), 3);
}

#[test]
fn a_deployment_that_is_killed_between_its_replica_sets_is_finished() {
    let site = Site::new("deployment-crash");
    site.apply(&web("Deployment", "web:1", &json!({"app": "web"})).each_ref());
    let (witness, next) = (
        site.ns.witness(),
        web("Deployment", "web:1", &json!({"app": "shop"})),
    );
    for write in [
        ["DELETE", "/replicasets/"],
        ["POST", "/replicasets"],
        ["POST", "/deployments"],
    ] {
        site.crash(site.hold_at(site.applying(&next.each_ref()), write).0);
    }
    site.apply(&next.each_ref());

    let record = witness.finish();
    assert_eq!(
        (record.min_endpoints("web"), record.restarted_pods()),
        (3, vec![])
    );
}

#[test]
fn restart_all_evicts_the_pods_of_a_deployment_one_at_a_time() {
    let site = Site::new("deployment-restart");
    site.apply(&web("Deployment", "web:1", &json!({"app": "web"})).each_ref());
    let witness = site.ns.witness();
    let [workload, service] = web("Deployment", "web:1", &json!({"app": "shop"}));
    site.apply(&[&annotated(&workload, "restart", "all"), &service]);

    let record = witness.finish();
    assert_eq!(
        (record.min_endpoints("web"), record.restarted_pods().len()),
        (2, 3)
    );
}

#[test]
fn a_paused_deployment_keeps_its_service_held() {
    let versioned = |version: &str| {
        let [mut workload, mut service] = web("Deployment", "web:1", &json!({"app": "web"}));
        workload["spec"]["template"]["metadata"]["labels"]["version"] = version.into();
        workload["spec"]["paused"] = (version == "2").into();
        service["spec"]["selector"]["version"] = version.into();
        [workload, service]
    };
    let site = Site::new("deployment-paused");
    site.apply(&versioned("1").each_ref());
    let witness = site.ns.witness();

    site.applying(&versioned("2").each_ref())
        .spawn()
        .wait_until_it_says("its rollout is paused, so these stay held");
    assert_eq!(witness.finish().min_endpoints("web"), 3);
}

#[test]
fn the_pods_of_a_daemon_set_are_adopted_and_do_roll() {
    let site = Site::new("daemons");
    let surging = |labels: Value| {
        let [mut workload, service] = web("DaemonSet", "web:1", &labels);
        workload["spec"]["updateStrategy"] =
            json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        [workload, service]
    };
    site.apply(&surging(json!({"app": "web"})).each_ref());
    for labels in [
        json!({"app": "web", "tier": "front"}),
        json!({"app": "shop", "tier": "front"}),
    ] {
        lab::wait_for("one pod", || {
            (site.ns.list("pods").len() == 1).then_some(())
        });
        let witness = site.ns.witness();
        site.apply(&surging(labels).each_ref()).says("web replaced");

        let record = witness.finish();
        assert_eq!(
            (
                record.min_endpoints("web"),
                record.restarted_pods().len(),
                record.marks()
            ),
            (1, 1, vec![])
        );
    }
}
