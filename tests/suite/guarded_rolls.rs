//! Rolls that the guard drives for other writers.

use lab::{Behaviour, Port, wait_for};
use serde_json::json;

use crate::support::{
    CLAIMS, LEASES, SETS, Site,
    database::{Database, OWN_STRATEGY},
    guard::{example, with},
    managers,
    objects::annotated,
    redis::Redis,
};

#[test]
fn an_image_change_and_a_capture_by_kubectl_take_the_leader_last() {
    let site = Site::new("guard-led");
    let _guard = site.guarded();
    let database = Database::led_by("redis-2", &site);
    let send = |redis: &Redis| site.apply_with_kubectl(&redis.objects(), &["--server-side"]);
    let old = Redis::new().led().orphan();
    send(&old);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);

    let witness = site.ns.witness();
    send(&old.image("redis:8"));
    site.wait_until_settled();
    site.assert_is_given_back("redis");
    assert_eq!(
        witness.finish().restarted_pods(),
        ["redis-1", "redis-0", "redis-2"]
    );

    database.members().leader = "redis-1".into();
    let witness = site.ns.witness();
    // A second capture overtakes the first in the middle of its roll.
    database.members().lagging = "redis-0".into();
    send(&old.image("redis:8").select("app", "cache"));
    site.wait_until(SETS, "redis", "/spec/selector/matchLabels/app", "cache");
    site.wait_until(SETS, "redis", "/status/replicas", 3);
    site.wait_for_notice("the ready-command exits with 1");
    send(&old.image("redis:8").select("app", "cache").size("2Gi"));
    site.wait_until(CLAIMS, "data-redis-0", "/status/capacity/storage", "2Gi");
    database.members().lagging.clear();
    site.wait_until_settled();
    site.assert_is_given_back("redis");
    assert_eq!(
        witness.finish().restarted_pods(),
        ["redis-2", "redis-0", "redis-1"]
    );
    assert_eq!(database.members().handovers, ["redis-2", "redis-1"]);
    assert_eq!(managers(&site.get(SETS, "redis")), ["kubectl"]);
}

#[test]
fn the_guard_runs_commands_for_nobody_who_may_not_and_waits_for_an_approval() {
    let site = Site::new("guard-exec");
    let _guard = site.guarded();
    let database = Database::led_by("redis-1", &site);
    let old = Redis::new().spec("replicas", 2);
    site.apply_with_kubectl(&old.objects(), &[]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 2);
    let kubectl = |line: &str| site.ns.kubectl(&line.split(' ').collect::<Vec<_>>(), "");
    kubectl("create role writer --verb=* --resource=statefulsets");
    kubectl("create rolebinding writer --role=writer --user=writer");
    let send = |redis: &Redis| {
        site.ns
            .try_kubectl(&["apply", "--as=writer", "-f", "-"], &redis.set.to_string())
    };
    wait_for("the role", || send(&old).ok());
    let refusal = |redis: &Redis| send(redis).unwrap_err().to_string();
    assert!(refusal(&old.led().image("redis:8")).contains("writer may not create pods/exec"));

    let annotate = |pair| kubectl(&format!("annotate namespace {} {pair}", site.ns.name()));
    annotate("repot.dev/ready-command=true");
    assert!(refusal(&old.image("redis:8")).contains("runs no command that comes from"));
    annotate("repot.dev/ready-command-");

    // A manager of repot's passes the webhook, as any writer does while the guard is down.
    let marks = json!({"guard.repot.dev/roll": "forged", OWN_STRATEGY: "{}", "repot.dev/ready-command": "true"});
    let patch = |marks| {
        let patch = json!({"metadata": {"annotations": marks}}).to_string();
        kubectl(&format!(
            "patch sts redis --field-manager=repot/forger -p {patch}"
        ));
    };
    patch(marks);
    site.wait_for_notice("did not come with an update that the guard has seen");
    patch(
        json!({"guard.repot.dev/roll": null, OWN_STRATEGY: null, "repot.dev/ready-command": null}),
    );
    assert_eq!(database.members().asked, [""; 0]);

    let misspelt = old.image("redis:8").annotate("windw", "x").set.to_string();
    let warned = site.ns.try_kubectl(
        &[
            "apply",
            "--dry-run=server",
            "--warnings-as-errors",
            "-f",
            "-",
        ],
        &misspelt,
    );
    assert!(
        warned
            .unwrap_err()
            .to_string()
            .contains("did you mean repot.dev/window?")
    );

    let careful = old.annotate("approval", "required");
    send(&careful).unwrap();
    assert!(refusal(&old.image("redis:8")).contains("in an update of its own"));
    send(&careful.image("redis:8")).unwrap();
    site.wait_for_notice("it needs an approval");
    let status = site.repot(&["status"]).run().stdout;
    let words: Vec<_> = status
        .split('`')
        .nth(1)
        .unwrap()
        .split(' ')
        .skip(1)
        .take(3)
        .collect();
    assert_eq!(site.images(), ["redis:7"; 2]);
    let canary = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 1}}}});
    site.ns.patch(SETS, "redis", canary);
    site.repot(&words).run().succeeded();
    site.wait_until_settled();
    assert_eq!(site.images(), ["redis:7", "redis:8"]);
    wait_for("the approval to go", || {
        (!json!(site.ns.list(LEASES))
            .to_string()
            .contains("repot-approval"))
        .then_some(())
    });
}

#[test]
fn a_profile_gives_an_operators_set_its_leader_and_without_the_guard_the_plan_says_so() {
    let (site, druid) = (Site::new("guard-profile"), example("druid-labels"));
    let _operator = site.operator(Behaviour::Druid);
    let set = "druid-shop-historicals";
    let database = Database::led_by(&format!("{set}-2"), &site);
    site.apply(&[&druid]);
    let next = with(&druid, "/spec/image", "druid:new");
    let led = annotated(&next, "leader-selector", "role=leader");
    site.planning(&[&led])
        .run()
        .says("Kubernetes rolls them, past every gate");

    let profile = "group: druid.apache.org\nkind: Druid\nsets: []\nleaderCommand: is-leader\nhandoverCommand: hand-over\n";
    let port = Port::reserve().unwrap();
    let guard = site.guard(&port, &port).file("p.yaml", profile);
    let mut guard = guard.args(&["--profiles", "p.yaml"]).spawn();
    guard.wait_until_it_says("leading");
    site.wait_for_guard();
    let witness = site.ns.witness();
    site.apply(&[&next]);
    site.wait_until_settled();
    assert_eq!(
        witness.finish().restarted_pods(),
        [1, 0, 2].map(|ordinal| format!("{set}-{ordinal}"))
    );
    assert_eq!(database.members().handovers, [format!("{set}-2")]);
    site.assert_is_given_back(set);
}
