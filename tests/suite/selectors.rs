//! Selectors around a rollout whose object is recreated, has left Git, or would take a sibling.

use serde_json::{Value, json};

use crate::support::{
    Site,
    objects::{annotated, budget, deployment, object, service},
    redis::Redis,
};

const BUDGETS: &str = "policy/v1/poddisruptionbudgets";

fn redis() -> Redis {
    Redis::new().spec("replicas", 2)
}

fn headless(name: &str, app: &str) -> Value {
    let mut service = service(name, json!({"app": app}));
    service["spec"]["clusterIP"] = "None".into();
    service
}

#[test]
fn a_service_is_recreated_only_once_its_new_selector_and_port_reach_the_pods() {
    let old = redis().edit(|redis| redis.service["spec"]["clusterIP"] = "None".into());
    let site = old.deploy("held-recreation");
    let next = redis()
        .label("component", "db")
        .container("ports", json!([{"name": "resp", "containerPort": 6379}]))
        .edit(|redis| {
            redis.service = annotated(&redis.service, "strategy", "recreate");
            redis.service["spec"]["selector"]["component"] = "db".into();
            redis.service["spec"]["ports"][0]["targetPort"] = "resp".into();
        });
    let witness = site.ns.witness();
    let mut stuck = site.applying(&next.image("redis:broken").objects()).spawn();
    stuck.wait_until_it_says("ImagePullBackOff");
    assert_eq!(site.column("services", "/spec/ports/0/targetPort"), [6379]);
    site.crash(stuck);

    let mended = site.applying(&next.objects());
    let (repot, proxy) = site.hold_at(mended, ["DELETE", "/services/"]);
    assert_eq!(witness.finish().min_endpoints("redis"), 1);
    proxy.resume();
    repot.finish().succeeded();
    site.assert_is(&next);
    assert_ne!(site.column("services", "/spec/clusterIP"), ["None"]);
}

/// A set and a Deployment. Once `is_shared`, both have `app: redis`, and a component tells them apart.
fn beside_a_sibling(is_shared: bool) -> Redis {
    let (mut set, mut web, mut selector) = (redis(), deployment("web:1"), json!({"app": "redis"}));
    web["spec"]["replicas"] = 1.into();
    web["spec"]["selector"]["matchLabels"] = json!({"name": "web"});
    web["spec"]["template"]["metadata"]["labels"] = json!({"name": "web"});
    if is_shared {
        set = set.label("component", "db");
        selector["component"] = "db".into();
        web["spec"]["template"]["metadata"]["labels"]["app"] = "redis".into();
    }
    set.service["spec"]["selector"] = selector.clone();
    let mut budget = budget("redis", 1);
    budget["spec"]["selector"]["matchLabels"] = selector.clone();
    let fence = json!({"podSelector": {"matchLabels": selector}});
    set.with(annotated(&web, "wave", if is_shared { "-1" } else { "1" }))
        .with(budget)
        .with(object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "fence",
            fence,
        ))
}

#[test]
fn a_sibling_rolls_after_a_selector_narrows_and_before_it_widens_whatever_its_wave() {
    let site = beside_a_sibling(false).deploy("sibling");
    let tied = |is_shared| {
        let rule = json!([{"ports": [{"port": if is_shared { 1 } else { 2 }}]}]);
        let all = json!({"podSelector": {}, "ingress": rule});
        beside_a_sibling(is_shared).with(object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            "all",
            all,
        ))
    };
    site.apply(&tied(false).objects());
    site.refuse(&tied(true).objects())
        .says("roll one after another")
        .says(&format!("Deployment {}/web", site.ns.name()));

    for is_shared in [true, false] {
        let (witness, before) = (site.ns.witness(), site.writes().len());
        let next = beside_a_sibling(is_shared);
        site.apply(&next.objects());
        site.assert_is(&next);
        let mut order: Vec<_> = site.writes().split_off(before);
        order.retain(|write| write.resource != "secrets");
        let sibling = if is_shared {
            order.last()
        } else {
            order.first()
        };
        assert_eq!(sibling.unwrap().name, "web", "{order:?}");
        let record = witness.finish();
        assert_eq!((record.min_endpoints("redis"), record.marks()), (1, vec![]));
    }
}

#[test]
fn a_budget_alone_is_enough_to_order_a_sibling() {
    let only_budget = |is_shared| {
        let mut all = beside_a_sibling(is_shared);
        all.others.truncate(2);
        all.others[0]["metadata"] = json!({"name": "web"});
        [all.others, vec![all.set]].concat()
    };
    let site = Site::new("budget-sibling");
    site.apply(&only_budget(false).iter().collect::<Vec<_>>());
    let next = only_budget(true);
    let repot = site.applying(&next.iter().collect::<Vec<_>>());
    let (repot, proxy) = site.hold_at(repot, ["PATCH", "/deployments/"]);
    assert_eq!(
        site.column(BUDGETS, "/spec/selector/matchLabels/component"),
        ["db"]
    );
    proxy.resume();
    repot.finish().succeeded();
}

#[test]
fn a_service_that_has_left_git_follows_its_pods_until_it_is_pruned() {
    let revision = |name: &str, app: &str| {
        let mut budget = budget(app, 1);
        budget["metadata"]["name"] = name.into();
        let set = redis()
            .select("app", app)
            .spec("serviceName", name)
            .orphan()
            .set;
        [set, headless(name, app), budget]
    };
    for flags in [&["--prune"][..], &[]] {
        let site = Site::new("departed");
        site.apply(&revision("old", "redis").each_ref());
        let witness = site.ns.witness();
        site.applying(&revision("peers", "cache").each_ref())
            .args(flags)
            .run()
            .succeeded()
            .says("old: it has left the manifests, and follows its pods to app=cache")
            .says("old: it has left the manifests, and is not kept on its pods: its selector app=redis would lose");

        let record = witness.finish();
        assert_eq!(record.marks(), [""; 0]);
        if flags.is_empty() {
            assert_eq!(record.min_endpoints("old"), 1);
            assert_eq!(site.column("services", "/spec/selector/app"), ["cache"; 2]);
            assert_eq!(site.column("services", "/spec/clusterIP"), ["None"; 2]);
        } else {
            assert_eq!(
                [site.names("services"), site.names(BUDGETS)],
                [["peers"]; 2]
            );
        }
    }
}

#[test]
fn a_budget_that_has_left_git_and_stays_blocks_the_loss_of_its_pods() {
    let site = redis().with(budget("redis", 1)).deploy("left-budget");
    site.refuse(&redis().select("app", "cache").orphan().objects())
        .says("guard: its selector app=redis would lose")
        .says("delete it, or put it back");
}
