//! Services, budgets and network policies around a rollout.

use serde_json::{Value, json};

use crate::support::{
    SETS, Site,
    objects::{budget, object, service},
    redis::Redis,
};

const BUDGETS: &str = "policy/v1/poddisruptionbudgets";
const POLICIES: &str = "networking.k8s.io/v1/networkpolicies";
const SLICES: &str = "discovery.k8s.io/v1/endpointslices";

#[test]
fn several_services_on_one_set_each_keep_their_pods() {
    let with = |app: &str| {
        let mut peers = service("peers", json!({"app": app}));
        peers["spec"]["clusterIP"] = "None".into();
        let first = service(
            "first",
            json!({"app": app, "statefulset.kubernetes.io/pod-name": "redis-0"}),
        );
        Redis::new().select("app", app).with(peers).with(first)
    };
    let site = with("redis").deploy("several");
    let record = site.migrate(&with("cache").orphan());

    assert_eq!(
        [record.min_endpoints("redis"), record.min_endpoints("peers")],
        [2, 2]
    );
    assert_eq!(
        record
            .endpoints("first")
            .iter()
            .map(|it| it.1)
            .collect::<Vec<_>>(),
        [1, 0, 1]
    );
    assert_eq!(site.column("services", "/spec/selector/app"), ["cache"; 3]);
}

#[test]
fn a_primary_only_service_never_selects_a_replica() {
    let with = |app: &str| {
        Redis::new()
            .select("app", app)
            .with(service("primary", json!({"app": app, "role": "master"})))
    };
    let site = with("redis").deploy("primary");
    for (pod, role) in [
        ("redis-0", "master"),
        ("redis-1", "replica"),
        ("redis-2", "replica"),
    ] {
        site.ns
            .patch("pods", pod, json!({"metadata": {"labels": {"role": role}}}));
    }
    let record = site.migrate(&with("cache").orphan());

    // Nothing here makes another pod the master when that one restarts, which it does last.
    assert_eq!(
        record
            .endpoints("primary")
            .iter()
            .map(|it| it.1)
            .collect::<Vec<_>>(),
        [1, 0]
    );
}

#[test]
fn leader_and_follower_sets_that_share_labels_keep_their_own_services() {
    let with = |app: &str| {
        let [leader, follower] = ["leader", "follower"].map(|role| {
            Redis::new()
                .select("app", app)
                .select("role", role)
                .orphan()
        });
        let follower_service = service("follower", follower.service["spec"]["selector"].clone());
        leader
            .with(follower.named("follower").set)
            .with(follower_service)
            .with(service("all", json!({"app": app})))
    };
    let site = with("redis").deploy("leader");
    let record = site.migrate(&with("cache"));

    for own in ["redis", "follower"] {
        assert!(
            record
                .endpoints(own)
                .iter()
                .all(|(_, count)| (2..=3).contains(count)),
            "{own}"
        );
    }
    assert!(record.min_endpoints("all") >= 4);
}

#[test]
fn a_renamed_port_is_bridged_by_its_number_and_a_renumbered_one_by_its_name() {
    let with = |name: &str, number: u16, target: Value| {
        Redis::new()
            .container("ports", json!([{"name": name, "containerPort": number}]))
            .edit(|it| it.service["spec"]["ports"][0]["targetPort"] = target)
    };
    for (old, new, held) in [
        (
            with("redis", 6379, json!("redis")),
            with("resp", 6379, json!("resp")),
            json!(6379),
        ),
        (
            with("redis", 6379, json!(6379)),
            with("redis", 6380, json!(6380)),
            json!("redis"),
        ),
    ] {
        let site = old.deploy("ports");
        let witness = site.ns.witness();
        let mut canary = site.applying(&new.partition(2).objects()).spawn();
        canary.wait_until_it_says("its partition holds redis-0, redis-1 on an earlier template, so these stay held: Service");
        assert_eq!(site.column("services", "/spec/ports/0/targetPort"), [held]);
        assert!(
            site.ns
                .list(SLICES)
                .iter()
                .all(|it| it["ports"][0]["port"].is_number() || it["endpoints"][0].is_null())
        );
        site.crash(canary);

        site.apply(&new.partition(0).objects());
        assert_eq!(
            site.column("services", "/spec/ports/0/targetPort"),
            [new.service["spec"]["ports"][0]["targetPort"].clone()]
        );
        let record = witness.finish();
        assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    }
}

#[test]
fn a_port_that_is_renamed_and_renumbered_at_once_is_blocked() {
    let site = Redis::new().deploy("no-port");
    let next = Redis::new()
        .container("ports", json!([{"name": "tls", "containerPort": 6380}]))
        .edit(|it| it.service["spec"]["ports"][0]["targetPort"] = "tls".into());
    site.refuse(&next.objects())
        .says("no target of port 6379 reaches both")
        .says("remedy: first commit");
}

#[test]
fn an_added_port_goes_first_and_a_removed_one_last() {
    let with = |port: Value| {
        Redis::new().edit(|it| {
            it.service["spec"]["ports"]
                .as_array_mut()
                .unwrap()
                .push(port);
        })
    };
    let site = with(json!({"name": "old", "port": 1})).deploy("port-order");
    let names = || {
        site.get("services", "redis")["spec"]["ports"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].clone())
            .collect::<Vec<_>>()
    };
    let next = with(json!({"name": "new", "port": 2})).image("redis:8");

    let (repot, proxy) = site.hold_at(site.applying(&next.objects()), ["PATCH", "/statefulsets/"]);
    assert_eq!(names(), ["redis", "old", "new"]);
    proxy.resume();
    repot.finish().succeeded();
    assert_eq!(names(), ["redis", "new"]);
}

fn policy(app: &str) -> Value {
    let pods = json!({"matchLabels": {"app": app}});
    object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        "fence",
        json!({"podSelector": pods, "ingress": [{"from": [{"podSelector": pods}]}]}),
    )
}

fn covered(app: &str) -> Redis {
    Redis::new()
        .select("app", app)
        .with(budget(app, 1))
        .with(policy(app))
}

#[test]
fn a_budget_and_a_policy_are_widened_first_and_narrowed_last() {
    let site = covered("redis").deploy("covers");
    let (witness, before) = (site.ns.witness(), site.writes().len());
    let either = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["cache", "redis"]}]});
    let next = covered("cache")
        .spec("serviceName", "peers")
        .volumes(&["data", "log"])
        .orphan();

    let (repot, proxy) = site.hold_at(site.applying(&next.objects()), ["DELETE", "/statefulsets/"]);
    assert_eq!(site.get(BUDGETS, "guard")["spec"]["selector"], either);
    let fence = site.get(POLICIES, "fence");
    assert_eq!(
        [
            &fence["spec"]["podSelector"],
            &fence["spec"]["ingress"][1]["from"][0]["podSelector"]
        ],
        [&either; 2]
    );
    proxy.resume();
    repot.finish().succeeded();

    assert_eq!(
        site.get(BUDGETS, "guard")["spec"],
        budget("cache", 1)["spec"]
    );
    assert_eq!(
        site.get(POLICIES, "fence")["spec"]["ingress"],
        policy("cache")["spec"]["ingress"]
    );
    let order: Vec<_> = site
        .writes()
        .split_off(before)
        .into_iter()
        .map(|it| it.resource)
        .filter(|it| ["poddisruptionbudgets", "networkpolicies", "pods"].contains(&it.as_str()))
        .collect();
    assert!(
        order[2..order.len() - 2].iter().all(|it| it == "pods"),
        "{order:?}"
    );
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_budget_and_a_policy_follow_a_renamed_key_once_the_pods_have_both() {
    let site = covered("redis").deploy("renamed-key");
    let witness = site.ns.witness();
    let next = covered("redis")
        .orphan()
        .text()
        .replace(r#""app":"#, r#""app.kubernetes.io/name":"#);
    let selector = || site.get(BUDGETS, "guard")["spec"]["selector"]["matchLabels"].clone();

    site.crash(
        site.hold_at(site.applying_text(&next), ["PATCH", "/pods/"])
            .0,
    );
    assert_eq!(selector(), json!({"app": "redis"}));
    let (repot, proxy) = site.hold_at(site.applying_text(&next), ["POST", "/statefulsets"]);
    assert_eq!(selector(), json!({"app.kubernetes.io/name": "redis"}));
    proxy.resume();
    repot.finish().succeeded();
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn an_external_name_with_a_selector_is_not_waited_for() {
    let with = |app: &str| {
        Redis::new().select("app", app).with(object("v1", "Service", "alias", json!({"type": "ExternalName", "externalName": "db.example.com", "selector": {"app": app}})))
    };
    let site = Site::new("external");
    site.apply(&with("redis").objects());
    site.apply(&with("cache").orphan().objects())
        .says("alias configured");
}

#[test]
fn a_budget_or_a_policy_that_would_lose_its_pods_blocks() {
    let mut peer_only = policy("redis");
    peer_only["spec"]["podSelector"] = json!({});
    let site = Redis::new().deploy("uncovered");
    for cover in [budget("redis", 1), policy("redis"), peer_only] {
        site.create(&cover);
        site.refuse(&Redis::new().select("app", "cache").orphan().objects())
            .says(cover["kind"].as_str().unwrap())
            .says("would lose the pods of StatefulSet");
        site.ns.kubectl(&["delete", "-f", "-"], &cover.to_string());
    }
}

#[test]
fn a_bridge_waits_for_proof_while_the_controllers_stall() {
    let lab = lab::Lab::start().unwrap();
    let site = Site::on(&lab, "proof");
    site.apply(&Redis::new().objects());
    let witness = site.ns.witness();
    let next = Redis::new().select("app", "cache").orphan();
    let (mut repot, proxy) = site.hold_at(site.applying(&next.objects()), ["PATCH", "/pods/"]);
    lab.stall_controllers();
    proxy.resume();

    repot.wait_until_it_says("the EndpointSlice controller has not seen the last step");
    assert_eq!(
        site.get("services", "redis")["spec"]["selector"],
        json!({"app": "redis"})
    );
    assert_eq!(site.column("pods", "/metadata/labels/app"), ["redis"; 3]);
    assert_eq!(site.ns.list(SETS).len(), 0);
    lab.resume_controllers();
    repot.finish().succeeded();
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}
