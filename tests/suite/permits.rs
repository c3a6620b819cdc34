//! Windows and approvals.

use lab::{Behaviour, wait_for};
use serde_json::{Value, json};

use crate::support::{
    LEASES, Project, SETS, Site,
    database::{CLOSED, OPEN},
    guard::{example, hasty, with},
    objects::{annotated, config_map, deployment, object},
    redis::Redis,
};

fn digest(site: &Site, objects: &[&Value]) -> String {
    site.plan(objects)["approval"].as_str().unwrap().to_owned()
}

#[test]
fn a_closed_window_holds_one_workload_and_what_follows_it_while_the_rest_lands() {
    let project = Project::new("window");
    let (site, old) = (&project.site, Redis::new().annotate("window", CLOSED));
    let other = Redis::new()
        .named("other")
        .select("app", "other")
        .spec("replicas", 1)
        .orphan();
    let map = |name, value| config_map(name, json!({"k": value}));
    let late = |value| annotated(&map("late", value), "wave", "1");
    let all = |redis: &Redis, other: &Redis, value| {
        redis
            .with(other.set.clone())
            .with(map("a", value))
            .with(late(value))
    };
    let first = project.push(&all(&old, &other, "1").with(map("gone", "1")).text());
    let _sync = project
        .sync()
        .args(&["--prune", "--timeout", "30s"])
        .spawn();
    project.wait_until(&first, "success");

    let before = [site.get(SETS, "redis"), site.get("services", "redis")];
    let next = old.select("app", "cache").orphan();
    let held = project.push(&all(&next, &other, "2").text());
    let status = wait_for("the window in the status", || {
        let status = project.repository.statuses(&held).pop()?;
        status
            .description
            .contains("its window opens on")
            .then_some(status)
    });
    assert!(status.state == "pending" && status.description.contains("-02-29 00:00 UTC"));
    let other = other.spec("serviceName", "peers");
    let held = project.push(&all(&next, &other, "2").text());
    site.wait_until("pods", "other-0", "/spec/subdomain", "peers");
    site.ns
        .patch("configmaps", "a", json!({"data": {"k": "drift"}}));
    project.wait_for_value("2");
    site.repot(&["status"]).run().says("its window opens on");
    assert_eq!(
        [site.get(SETS, "redis"), site.get("services", "redis")],
        before
    );
    assert_eq!(site.get("configmaps", "late")["data"]["k"], "1");
    assert_eq!(site.names("configmaps"), ["a", "gone", "late"]);

    // A revert of a change that has not begun needs no window.
    project.wait_until(&project.push(&all(&old, &other, "2").text()), "success");
    assert!(
        project
            .wait_until(&held, "failure")
            .description
            .contains("overtaken")
    );
    assert_eq!(
        [site.get(SETS, "redis"), site.get("services", "redis")],
        before
    );
    assert_eq!(site.evictions(), ["other-0"]);
}

#[test]
fn when_the_window_closes_the_rest_waits_and_so_do_the_restarts_of_a_revert() {
    let old = Redis::new().annotate("window", CLOSED);
    let site = old.deploy("closing");
    let apply = |redis: &Redis| site.applying(&redis.objects()).run();
    // These restart no pod.
    site.apply(&old.spec("replicas", 4).objects());
    site.apply(&old.objects());

    let next = old.image("redis:8");
    let open = site.applying(&next.annotate("window", OPEN).objects());
    site.crash(site.hold_at(open, ["POST", "/redis-1/eviction"]).0);
    apply(&next).failed().says("its window opens on");
    assert_eq!(site.images(), ["redis:7", "redis:7", "redis:8"]);

    let image = "/spec/template/spec/containers/0/image";
    apply(&old.image("redis:9")).failed();
    assert_eq!(site.column(SETS, image), ["redis:8"]);
    apply(&old).failed().says("its window opens on");
    assert_eq!(site.column(SETS, image), ["redis:7"]);
    assert_eq!(site.evictions(), ["redis-2"]);

    let approved = site
        .applying(&old.objects())
        .args(&["--approve", &digest(&site, &old.objects())]);
    approved.run().succeeded().says("admin has approved");
    assert_eq!(site.images(), ["redis:7"; 3]);
    site.assert_is_given_back("redis");
}

#[test]
fn an_approval_is_for_one_change_and_is_used_once() {
    let old = Redis::new()
        .spec("replicas", 1)
        .annotate("approval", "required");
    let site = old.deploy("approval");
    let apply = |redis: &Redis| site.applying(&redis.objects());
    let approve = |digest: &str| site.repot(&["approve", "app", digest]).run();
    let (eight, nine) = (old.image("redis:8"), old.image("redis:9"));
    let first = digest(&site, &eight.objects());
    apply(&eight)
        .run()
        .failed()
        .says(&format!("repot approve app {first} -n {}", site.ns.name()));
    approve("0123456789ab").failed().says(&first);
    approve(&first).succeeded();

    // Another change voids it, also for the change's return.
    apply(&nine)
        .args(&["--approve", &first])
        .run()
        .failed()
        .says("approves nothing");
    apply(&eight).run().failed().says("it needs an approval");
    apply(&eight.annotate("approval", "none"))
        .run()
        .failed()
        .says("it needs an approval");
    assert_eq!(site.images(), ["redis:7"]);

    approve(&first).succeeded();
    let beside = eight.with(config_map("a", json!({})));
    site.apply(&beside.objects()).says("admin has approved");
    assert_eq!(
        (site.images(), site.ns.list(LEASES).len()),
        (vec![json!("redis:8")], 0)
    );

    let back = digest(&site, &old.objects());
    apply(&old).args(&["--approve", &back]).run().succeeded();
    apply(&eight)
        .args(&["--approve", &first])
        .run()
        .failed()
        .says("it needs an approval");
    assert_eq!(site.images(), ["redis:7"]);
}

#[test]
fn a_sync_goes_on_once_a_deployment_is_approved_and_repairs_its_drift_without() {
    let project = Project::new("approve-sync");
    let site = &project.site;
    let web = |image| annotated(&deployment(image), "approval", "required").to_string();
    let first = project.push(&web("web:1"));
    let _sync = project.sync().spawn();
    project.wait_until(&first, "success");
    let name = deployment("")["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    let (resource, image) = (
        "apps/v1/deployments",
        "/spec/template/spec/containers/0/image",
    );
    site.ns.kubectl(
        &["set", "image", &format!("deployment/{name}"), "*=web:drift"],
        "",
    );
    site.wait_until(resource, &name, image, "web:1");

    let held = project.push(&web("web:2"));
    let command = wait_for("the command in the status", || {
        let status = project.repository.statuses(&held).pop()?;
        Some(status.description.split('`').nth(1)?.to_owned())
    });
    assert_eq!(site.column(resource, image), ["web:1"]);
    let words: Vec<_> = command.split(' ').skip(1).take(3).collect();
    site.repot(&words).run().succeeded();
    project.wait_until(&held, "success");
    assert_eq!(site.column(resource, image), ["web:2"]);
}

#[test]
fn one_approval_covers_a_custom_resource_and_what_follows_in_its_sets() {
    let site = Site::new("approve-resource");
    let _operator = site.operator(Behaviour::Dragonfly);
    let old = annotated(&example("dragonfly-storage"), "approval", "required");
    let apply = |resource: &Value| hasty(site.applying(&[resource]));
    apply(&old).run().succeeded();
    let pointer = "/spec/snapshot/persistentVolumeClaimSpec/resources/requests/storage";
    let next = with(&old, pointer, "2Gi");
    let digest = digest(&site, &[&next]);
    apply(&next).run().failed().says(&digest);
    assert_eq!(
        site.column("dragonflydb.io/v1alpha1/dragonflies", pointer),
        ["1Gi"]
    );
    apply(&next).args(&["--approve", &digest]).run().succeeded();
    assert_eq!(
        (site.capacities(), site.ns.list(LEASES).len()),
        (vec![json!("2Gi"); 3], 0)
    );
}

#[test]
fn neither_a_dropped_setting_nor_a_deleted_set_gets_past_an_approval() {
    let old = Redis::new()
        .spec("replicas", 1)
        .annotate("approval", "required");
    let manual = old.annotate("restart", "manual");
    let site = manual.deploy("no-way-past");
    let next = manual.image("redis:8");
    let approval = digest(&site, &next.objects());
    let mut repot = site
        .applying(&next.objects())
        .args(&["--approve", &approval])
        .spawn();
    repot.wait_until_it_says("left to you");
    site.crash(repot);
    let next = old.image("redis:8");
    site.applying(&next.objects())
        .run()
        .failed()
        .says("it needs an approval");
    assert_eq!(site.column(SETS, "/spec/updateStrategy/type"), ["OnDelete"]);

    site.ns
        .kubectl(&["delete", "sts", "redis", "--cascade=orphan"], "");
    for _ in 0..2 {
        site.applying(&next.objects())
            .run()
            .failed()
            .says("it needs an approval");
        assert_eq!(site.column(SETS, "/spec/updateStrategy/type"), ["OnDelete"]);
        assert_eq!(site.images(), ["redis:7"]);
    }
}

#[test]
fn an_annotation_overrides_a_rules_approval_only_for_later_commits_and_a_mend_needs_none() {
    let old = Redis::new().spec("replicas", 2);
    let site = old.deploy("rule-approval");
    let spec =
        json!({"repo": "x", "rules": [{"match": {"kind": "StatefulSet"}, "approval": "required"}]});
    let spec = object("repot.dev/v1alpha1", "GitSync", "app", spec).to_string();
    let apply = |redis: &Redis| {
        site.applying(&redis.objects())
            .file(".spec", &spec)
            .args(&["--spec", ".spec"])
    };
    let broken = old.image("redis:broken");
    apply(&broken.annotate("approval", "none"))
        .run()
        .failed()
        .says("it needs an approval");

    let told = apply(&broken).run().failed().stderr;
    let approval = told.split("repot approve app ").nth(1).unwrap();
    let mut repot = apply(&broken).args(&["--approve", &approval[..12]]).spawn();
    repot.wait_until_it_says("ImagePullBackOff");
    site.crash(repot);
    apply(&old).unplanned().run().succeeded();
}
