//! What blocks a migration, and what is left of one that has stopped.

use lab::{Fault, Proxy};
use serde_json::{Value, json};

use super::{
    as_account, between, blocked, follow, git::commit, grant, kubectl, lone_redis, passes,
    soon_says, soon_succeeds,
};
use crate::support::{
    Project, SETS, Site,
    objects::{annotated, deployment, object, service},
    redis::Redis,
};

#[test]
fn what_stands_in_the_way_of_a_migration_is_cleared_as_told() {
    let old = lone_redis();
    let site = old.deploy("cleared");
    let next = old.select("app", "cache").orphan();

    let hold = |finalizers: Value| {
        let patch = json!({"metadata": {"finalizers": finalizers}});
        site.ns.patch(SETS, "redis", patch);
    };
    hold(json!(["example.com/backup"]));
    blocked(&site, &next.objects(), "the finalizer's owner remove it");
    hold(Value::Null);

    // Its selector differs from the set's, and takes the same pods.
    let rival = |app: &str| {
        let either = json!({"key": "app", "operator": "In", "values": [app, "other"]});
        let mut rival = deployment("web:1");
        rival["kind"] = "ReplicaSet".into();
        rival["spec"]["replicas"] = 0.into();
        rival["spec"]["selector"] = json!({"matchExpressions": [either]});
        rival["spec"]["template"]["metadata"]["labels"]["app"] = app.into();
        site.create(&rival);
    };
    rival("cache");
    let remedy = "first delete that one, or give it a selector that misses these pods";
    blocked(&site, &next.objects(), remedy);
    kubectl(&site, "delete replicaset web");
    passes(&site, &next.objects());
    rival("web");
    passes(&site, &next.objects());

    kubectl(&site, "run stray --image=a --labels=app=cache");
    let remedy = "add to the selector a label that only this workload's pods have";
    follow(&site, &next, remedy, &[&next.select("tier", "db")]);
}

#[test]
fn an_ignored_change_is_reverted_or_gets_another_strategy() {
    let old = lone_redis().annotate("strategy", "ignore");
    let site = old.deploy("ignored");
    let (remedy, mounted) = (
        "or choose another repot.dev/strategy",
        old.volumes(&["data", "log"]),
    );
    blocked(&site, &mounted.objects(), remedy);
    passes(&site, &old.size("2Gi").objects()).says(remedy);
    for mended in [old.clone(), mounted.size("2Gi").orphan()] {
        passes(&site, &mended.objects()).omits(remedy);
    }
}

#[test]
fn a_quota_is_raised_by_the_named_amount_in_an_earlier_commit() {
    let with = |redis: &Redis, gibibytes: u32| {
        let hard = json!({"hard": {"requests.storage": format!("{gibibytes}Gi")}});
        redis.with(object("v1", "ResourceQuota", "ration", hard))
    };
    let (old, larger) = (
        lone_redis(),
        lone_redis().volumes(&["log", "data"]).size("3Gi").orphan(),
    );
    let site = with(&old, 2).deploy("raised");
    let wait_until = |pointer: &str, amount: &str| {
        let pointer = format!("/status/{pointer}/requests.storage");
        site.wait_until("resourcequotas", "ration", &pointer, amount);
    };
    wait_until("used", "1Gi");
    let message = blocked(&site, &with(&larger, 2).objects(), "in an earlier commit").stdout;
    let raised = 2 + between(&message, "raise it by ", "Gi")
        .parse::<u32>()
        .unwrap();
    site.apply(&with(&old, raised).objects());
    wait_until("hard", &format!("{raised}Gi"));
    soon_succeeds(|| site.planning(&with(&larger, raised).objects()));
}

#[test]
fn the_named_permissions_are_granted() {
    let site = lone_redis().deploy("granted");
    let next = lone_redis().spec("serviceName", "peers").orphan();
    let limited = as_account(&site);
    let plan = || limited(site.planning(&next.objects()));
    (plan().run().failed()).says("grant that permission to that service account");
    grant(&site, "Role", "get,list", "*");
    grant(&site, "Role", "*", "services,statefulsets,pods");
    let message = soon_says(plan, "grant it to the user that repot runs as").stdout;
    for permission in between(&message, "permission to ", " in the namespace").split(", ") {
        let (verb, resource) = permission.split_once(' ').unwrap();
        grant(&site, "Role", verb, resource);
    }
    soon_succeeds(plan);

    let mut config: Value =
        serde_json::from_slice(&std::fs::read(site.lab.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["as"] = "anna".into();
    let plan = || {
        let repot = site.planning(&lone_redis().objects());
        (repot.file(".config", config.to_string())).env("KUBECONFIG", ".config")
    };
    (plan().run().failed()).says("grant that permission to the user");
    kubectl(
        &site,
        "create rolebinding anna --clusterrole=edit --user=anna",
    );
    soon_succeeds(plan);
}

#[test]
fn a_partitioned_rollout_is_reverted_or_finished() {
    let old = Redis::new().spec("replicas", 2);
    let site = old.deploy("canary");
    let narrower = (old.label("tier", "db"))
        .edit(|redis| redis.service["spec"]["selector"]["tier"] = "db".into());
    let mut canary = site.applying(&narrower.partition(1).objects()).spawn();
    canary.wait_until_it_says("finish or revert the rollout");
    site.crash(canary);
    site.apply(&old.objects());
    site.assert_is(&old);

    let canary = old.image("redis:8").partition(1);
    site.apply(&canary.objects());
    let larger = canary.size("2Gi").orphan();
    blocked(&site, &larger.objects(), "the partitioned rollout first");
    site.apply(&canary.partition(0).objects());
    passes(&site, &larger.objects());
}

#[test]
fn an_open_rollout_is_finished_by_a_valid_revision_and_may_then_be_left() {
    let (site, next) = (
        lone_redis().deploy("still-open"),
        lone_redis().size("2Gi").orphan(),
    );
    let applying = |redis: &Redis| site.applying(&redis.objects()).unplanned();
    // With no pod to wait for, the replacement alone could end the rollout.
    let stuck = applying(&next.image("redis:broken"));
    site.crash(site.hold_at(stuck, ["POST", "/statefulsets"]).0);
    (site.applying_text("a: [").run().failed()).says("apply a valid revision to finish it");
    let leave = || site.repot(&["leave", "app"]).run();
    leave().failed().says("finish or revert it first");
    applying(&next).run().succeeded();
    leave().succeeded();
    assert_eq!(site.capacities(), ["2Gi"]);
}

#[test]
fn the_pods_that_a_lost_journal_has_left_are_deleted() {
    let revision = |app: &str| {
        let mut web = annotated(&deployment("web:1"), "strategy", "orphan");
        web["spec"]["replicas"] = 1.into();
        web["spec"]["selector"]["matchLabels"]["app"] = app.into();
        web["spec"]["template"]["metadata"]["labels"]["app"] = app.into();
        [web, service("web", json!({"app": app}))]
    };
    let (site, next) = (Site::new("strays"), revision("shop"));
    site.apply(&revision("web").each_ref());
    let applying = || site.applying(&next.each_ref()).unplanned();
    site.crash(site.hold_at(applying(), ["DELETE", "/replicasets/"]).0);
    site.ns.delete("secrets", "repot.app", "Background");
    let output = applying().run().succeeded();
    let output = output.says("delete them once its own pods are ready");

    let witness = site.ns.witness();
    let text = output.stdout + &output.stderr;
    for stray in between(&text, "it will not adopt ", "\n").split(", ") {
        let (kind, id) = stray.split_once(' ').unwrap();
        let (_, name) = id.split_once('/').unwrap();
        kubectl(&site, &format!("delete {kind} {name} --cascade=foreground"));
    }
    assert_eq!(site.names("pods").len(), 1);
    assert_eq!(witness.record().min_endpoints("web"), 1);
}

/// It waits out two refusals of a critical step, and takes little processor time.
#[test]
fn a_migration_that_could_be_neither_finished_nor_undone_lands_once_the_cause_is_gone() {
    let (project, next) = (
        Project::new("no-creation"),
        lone_redis().size("2Gi").orphan(),
    );
    let site = &project.site;
    site.apply(&lone_redis().objects());
    let proxy = Proxy::start(site.lab, |write| {
        let is_creation = write.line.starts_with("POST") && write.line.ends_with("/statefulsets");
        is_creation.then_some(Fault::Refuse(403))
    });
    commit(&project, &[("app.yaml", &next.text())]);
    let sync = |flags: &[&str]| {
        let repo = project.repository.work_tree().to_str().unwrap();
        site.repot(&["sync", "--name", "app", "--repo", repo])
            .args(flags)
    };
    let refused = sync(&["--once"])
        .env("KUBECONFIG", proxy.kubeconfig())
        .run();
    refused
        .failed()
        .says("remove the cause and run repot again");

    let mut again = sync(&["--interval", "200ms", "--timeout", "3s"]).spawn();
    again.wait_until_it_says("a sync tries again at the next commit, or after its timeout");
    let request = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
    site.wait_until(SETS, "redis", request, "2Gi");
    again.wait_until_it_says("2 objects are healthy");
}
