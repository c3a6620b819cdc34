//! Rolls that repot drives: followers first, one handover, and the update strategy given back.

use lab::{browse, wait_for};
use serde_json::json;

use crate::support::{
    Project, SETS, Site,
    database::{Database, OWN_STRATEGY},
    managers,
    objects::{annotated, deployment},
    page,
    redis::Redis,
};

const LEADER_LAST: [&str; 3] = ["redis-1", "redis-0", "redis-2"];

#[test]
fn an_image_change_restarts_the_followers_first_and_hands_over_once() {
    let old = Redis::new().led();
    let site = old.deploy("led");
    let database = Database::led_by("redis-2", &site);
    let (next, witness) = (old.image("redis:8"), site.ns.witness());
    (site.planning(&next.objects()).run())
        .says("restarted by repot, for a changed template: redis-1, redis-0, redis-2")
        .says("leads now: redis-2")
        .says("gate Ready")
        .says("or is the last and has handed over");
    site.apply(&next.objects()).says("have redis-2 hand over");

    let record = witness.finish();
    assert_eq!(record.restarted_pods(), LEADER_LAST);
    assert_eq!(
        (record.min_endpoints("redis"), record.marks().len()),
        (2, 0)
    );
    assert_eq!(database.members().handovers, ["redis-2"]);
    site.assert_is_given_back("redis");
    assert_eq!(managers(&site.get(SETS, "redis")), [site.manager()]);

    database.members().asked.clear();
    site.apply(&next.spec("replicas", 4).objects());
    assert_eq!(database.members().asked, [""; 0]);
}

#[test]
fn a_migration_takes_the_leader_last_even_where_the_controller_stops_at_it() {
    let old = Redis::new().led();
    let site = old.deploy("led-migration");
    let database = Database::led_by("redis-0", &site);
    let record = site.migrate(&old.hardest());
    assert_eq!(record.restarted_pods(), ["redis-1", "redis-2", "redis-0"]);
    assert_eq!(record.min_endpoints("redis"), 2);
    assert_eq!(database.members().handovers, ["redis-0"]);
    site.assert_is_given_back("redis");
}

#[test]
fn a_leader_that_changes_by_itself_still_goes_last_and_each_pod_catches_up_first() {
    let old = Redis::new().led();
    let site = old.deploy("failover");
    let database = Database::led_by("redis-0", &site);
    let applying = site.applying(&old.image("redis:8").objects());
    let (mut repot, proxy) = site.hold_at(applying, ["POST", "/redis-2/eviction"]);
    database.members().leader = "redis-1".into();
    database.members().lagging = "redis-2".into();
    proxy.resume();
    repot.wait_until_it_says("the ready-command exits with 1 in redis-2");
    wait_for("the status to name the gate", || {
        site.repot(&["status"])
            .run()
            .has("exits with 1 in redis-2")
            .then_some(())
    });
    let mut ui = site.repot(&["ui", "--listen", "127.0.0.1:0"]).spawn();
    let shown = browse(&format!("http://{}", ui.address()), &[]).unwrap();
    for text in [
        "redis-0 leads",
        "Waiting: StatefulSet",
        "exits with 1 in redis-2",
    ] {
        assert!(shown.contains(text), "no {text} in {shown}");
    }
    assert_eq!(site.evictions(), ["redis-2"]);

    // The last pod has to catch up too.
    database.members().lagging.clear();
    wait_for("the handover", || {
        database.members().handovers.first().cloned()
    });
    wait_for("the last eviction", || {
        (site.evictions().len() == 3).then_some(())
    });
    database.members().lagging = "redis-1".into();
    repot.wait_until_it_says("the ready-command exits with 1 in redis-1");
    database.members().lagging.clear();
    repot.finish().succeeded();
    assert_eq!(site.evictions(), ["redis-2", "redis-0", "redis-1"]);
    assert_eq!(database.members().handovers, ["redis-1"]);
}

#[test]
fn a_selector_finds_the_leader_and_git_gets_its_own_strategy_back() {
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"partition": 1}});
    let plain = Redis::new().spec("updateStrategy", strategy);
    let old = plain.annotate("leader-selector", "role in (master, primary)");
    let site = old.deploy("leader-label");
    let next = old.image("redis:8");
    let mut repot = site.applying(&next.objects()).spawn();
    repot.wait_until_it_says("no pod leads");
    site.ns
        .kubectl(&["label", "pod", "redis-2", "role=master"], "");
    repot
        .finish()
        .succeeded()
        .says("its partition holds redis-0");
    assert_eq!(site.evictions(), ["redis-1", "redis-2"]);
    assert_eq!(site.images(), ["redis:7", "redis:8", "redis:8"]);
    assert_eq!(
        site.column(SETS, "/spec/updateStrategy/rollingUpdate/partition"),
        [1]
    );

    // A value that is not Git's could not be given back.
    let silent = Redis::new()
        .image("redis:8")
        .annotate("leader-selector", "role=master");
    site.ns
        .kubectl(&["label", "pod", "redis-2", "role=master"], "");
    site.apply(&silent.objects());
    let canary = json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 2}}}});
    site.ns.patch(SETS, "redis", canary);
    site.refuse(&silent.image("redis:9").objects())
        .says("could not give back the partition of 2");
}

#[test]
fn a_command_that_fails_hangs_or_floods_closes_its_gate_and_tells_the_forge_no_output() {
    let project = Project::new("commands");
    let (site, old) = (&project.site, Redis::new().led());
    let database = Database::led_by("redis-2", site);
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}, "stringData": {"password": "hunter2-hunter2"}});
    let old = old
        .with(secret)
        .container("envFrom", json!([{"secretRef": {"name": "db"}}]));
    let first = project.push(&old.text());
    let mut sync = project.sync().spawn();
    project.wait_until(&first, "success");
    let wait_for_status = |key, command, words: &str| {
        let sha = project.push(&old.image("redis:8").annotate(key, command).text());
        wait_for(words, || {
            let status = project.repository.statuses(&sha).pop()?;
            assert!(!status.description.contains("not found"));
            (status.state == "pending" && status.description.contains(words)).then_some(())
        });
    };
    wait_for_status(
        "leader-command",
        "typo",
        "the leader-command exits with 127 in redis-0",
    );
    sync.wait_until_it_says("not found, password ***")
        .omits("hunter2");
    wait_for_status(
        "ready-command",
        "flood",
        "the ready-command prints without end",
    );
    wait_for_status(
        "leader-command",
        "hang",
        "the leader-command has not ended in 10s",
    );
    let hangs = |asked: &&String| *asked == "redis hang";
    assert_eq!(database.members().asked.iter().filter(hangs).count(), 3);
    assert_eq!(site.evictions(), [""; 0]);

    wait_for_status(
        "handover-command",
        "true",
        "redis-2 still leads after its handover-command",
    );
    wait_for_status(
        "handover-command",
        "typo",
        "the handover-command exits with 127 in redis-2",
    );
    assert_eq!(site.evictions(), ["redis-1", "redis-0"]);
    let tries = |asked: &&String| *asked == "redis true";
    assert_eq!(database.members().asked.iter().filter(tries).count(), 1);
    project.wait_until(&project.push(&old.image("redis:8").text()), "success");
    site.assert_is_given_back("redis");
}

#[test]
fn a_revert_mends_a_broken_image_whatever_the_commands_say() {
    let old = Redis::new().led();
    let site = old.deploy("led-revert");
    let database = Database::led_by("redis-2", &site);
    let mut repot = site.applying(&old.image("redis:broken").objects()).spawn();
    repot.wait_until_it_says("ImagePullBackOff");
    site.crash(repot);
    database.members().leader.clear();
    site.apply(&old.objects())
        .says("delete the outdated, failing pod redis-1");
    assert_eq!(site.evictions(), ["redis-1"]);
    site.assert_is_given_back("redis");
}

#[test]
fn under_manual_an_image_change_is_left_to_you_and_under_auto_on_delete_is_rolled() {
    let manual = Redis::new()
        .annotate("restart", "manual")
        .annotate("leader-command", "is-leader");
    let site = manual.deploy("manual-image");
    let _database = Database::led_by("redis-2", &site);
    let mut repot = site.applying(&manual.image("redis:8").objects()).spawn();
    repot.wait_until_it_says("left to you: redis-1, redis-0, redis-2");
    assert_eq!(site.images(), ["redis:7"; 3]);
    site.ns.kubectl(&["delete", "pods", "--all"], "");
    repot.finish().succeeded();
    assert_eq!(site.evictions(), [""; 0]);
    site.assert_is_given_back("redis");

    let on_delete = manual.spec("updateStrategy", json!({"type": "OnDelete"}));
    site.apply(
        &on_delete
            .annotate("restart", "auto")
            .image("redis:9")
            .objects(),
    );
    assert_eq!(site.evictions(), LEADER_LAST);
    assert_eq!(site.column(SETS, "/spec/updateStrategy/type"), ["OnDelete"]);
}

#[test]
fn the_strategy_comes_back_without_the_state_and_by_hand() {
    let old = Redis::new().led();
    let site = old.deploy("give-back");
    let _database = Database::led_by("redis-2", &site);
    let interrupt = |redis: &Redis| {
        let applying = site.applying(&redis.objects());
        site.crash(site.hold_at(applying, ["POST", "/redis-1/eviction"]).0);
        assert!(site.get(SETS, "redis")["metadata"]["annotations"][OWN_STRATEGY].is_string());
    };
    interrupt(&old.image("redis:8"));
    site.ns.kubectl(&["delete", "secret", "repot.app"], "");
    site.ns
        .patch(SETS, "redis", json!({"metadata": {"managedFields": [{}]}}));
    site.apply(&Redis::new().image("redis:8").objects());
    site.assert_is_given_back("redis");

    interrupt(&old.image("redis:9"));
    let script = page::shell_blocks("by-hand.md").pop().unwrap();
    page::run(&site, &script, tempfile::tempdir().unwrap().path());
    assert_eq!(
        site.column(SETS, "/spec/updateStrategy/type"),
        ["RollingUpdate"]
    );
    site.apply(&old.image("redis:9").objects());
    site.assert_is_given_back("redis");
}

#[test]
fn a_plan_runs_no_command_that_is_new_and_a_run_uses_the_chosen_container() {
    let containers = json!([{"name": "redis", "image": "redis:7", "volumeMounts": [{"name": "data", "mountPath": "/data"}]}, {"name": "tools", "image": "tools"}]);
    let old =
        Redis::new().edit(|redis| redis.set["spec"]["template"]["spec"]["containers"] = containers);
    let old = old.edit(|redis| redis.service["spec"]["ports"][0]["targetPort"] = 6379.into());
    let site = old.spec("replicas", 2).deploy("new-command");
    let database = Database::led_by("redis-1", &site);
    let next = old
        .spec("replicas", 2)
        .image("redis:8")
        .annotate("leader-command", "is-leader");
    let next = next.annotate("command-container", "tools");
    site.planning(&next.objects())
        .run()
        .says("a plan does not run a command that is new");
    assert_eq!(database.members().asked, [""; 0]);
    site.apply(&next.objects());
    assert_eq!(site.evictions(), ["redis-0", "redis-1"]);
    assert!(
        database
            .members()
            .asked
            .iter()
            .all(|asked| asked == "tools is-leader")
    );
}

#[test]
fn a_bad_setting_is_refused_with_its_file_and_line() {
    let site = Site::new("bad-settings");
    for (key, value, words) in [
        ("leader-selector", "role: master", "use a label selector"),
        ("window", "0 25 * * * for 1h", "no cron line"),
        ("window", "0 2 * * * for 1h in Mars", "no time zone"),
        ("approval", "yes", "use required or none"),
        ("command-container", "db", "no container db"),
        ("handover-command", "x", "nothing tells which pod leads"),
        (
            "leader-comand",
            "x",
            "did you mean repot.dev/leader-command?",
        ),
    ] {
        let redis = Redis::new().annotate(key, value);
        let line = redis
            .text()
            .lines()
            .position(|line| line.contains(key))
            .unwrap()
            + 1;
        site.refuse(&redis.objects())
            .says(words)
            .says(&format!("app.yaml:{line}:"));
    }
    let both = Redis::new().led().annotate("leader-selector", "a");
    site.refuse(&both.objects())
        .says("both a leader-selector and a leader-command");
    let web = annotated(&deployment("web:1"), "ready-command", "true");
    site.refuse(&[&web]).says("has no effect on this kind");

    let spec = "apiVersion: repot.dev/v1alpha1\nkind: GitSync\nmetadata: {name: app}\nspec:\n  repo: x\n  rules:\n    - match: {kind: StatefulSet}\n      window: saturday\n";
    let applying = || site.applying(&Redis::new().objects());
    site.refuse_run(applying().file(".spec", spec).args(&["--spec", ".spec"]))
        .says(".spec:8:");
    let profile = "group: a\nkind: B\nsets: []\nleaderSelector: a b\n";
    let with_profile = applying()
        .file(".p/a.yaml", profile)
        .args(&["--profiles", ".p"]);
    site.refuse_run(with_profile).says("a.yaml:4:");
}

#[test]
fn drift_is_repaired_and_told_while_another_set_waits_for_a_person() {
    let led = Redis::new()
        .spec("replicas", 2)
        .annotate("ready-command", "true");
    let manual = Redis::new()
        .named("manual")
        .select("app", "manual")
        .spec("replicas", 1)
        .annotate("restart", "manual");
    let site = led.with(manual.set.clone()).deploy("drift-beside");
    let _database = Database::led_by("", &site);
    let next = led.image("redis:8").with(manual.image("redis:8").set);
    let sync = site.repot(&["sync", "--name", "app", "--interval", "1h", "--dir", "app"]);
    let mut sync = sync.file("app/app.yaml", next.text()).spawn();
    sync.wait_until_it_says("redis configured");
    site.ns
        .kubectl(&["set", "image", "sts/redis", "redis=redis:drift"], "");
    wait_for("the repair", || {
        let is_told = sync.output().stderr.matches("evict redis-1").count() == 2;
        (is_told && site.images()[1..] == ["redis:8"; 2]).then_some(())
    });
}
