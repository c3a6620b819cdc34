//! Drift is found by watches: no sync here fetches or plans at an interval.

use lab::{Gitea, Lab, wait_for};
use serde_json::json;

use crate::support::{
    CLAIMS, Project, Repot, SETS, Site, Tenant, documents,
    objects::{annotated, config_map, service},
    redis::Redis,
};

fn edit(project: &Project, value: &str) {
    project
        .site
        .ns
        .patch("configmaps", "a", json!({"data": {"k": value}}));
}

#[test]
fn an_edited_a_removed_and_a_deleted_thing_are_restored_while_git_is_down() {
    let gitea = Gitea::start().unwrap();
    let tenant = Tenant::on(Lab::shared(), &gitea, "drift");
    tenant.push_value("1");
    let controller = tenant.start(&json!({"interval": "1h"}));
    edit(&tenant, "2");
    tenant.wait_for_value("1");
    tenant.wait_for_event(
        "DriftRepaired",
        "data.k was changed by the field manager someone-else",
    );

    gitea.stop();
    controller.terminate();
    controller.finish().succeeded();
    let mut controller = tenant.controller().spawn();
    controller.wait_until_it_says("the last that passed, stays enforced");
    tenant.wait_for_reason("app", "SourceFailed", "cannot fetch");
    tenant
        .site
        .ns
        .patch("configmaps", "a", json!({"data": {"k": null}}));
    tenant.wait_for_value("1");
    tenant.wait_for_event("DriftRepaired", "data.k was removed");
    tenant.site.ns.delete("configmaps", "a", "Background");
    tenant.wait_for_value("1");
}

#[test]
fn a_paused_object_is_left_until_the_pause_ends_and_others_are_still_restored() {
    let tenant = Tenant::new("drift-paused");
    let sha = tenant.push(&documents(&[
        &config_map("a", json!({"k": "1"})),
        &config_map("b", json!({"k": "1"})),
    ]));
    let _controller = tenant.start(&json!({"interval": "1h"}));

    tenant.site.ns.patch(
        "configmaps",
        "b",
        json!({"metadata": {"annotations": {"repot.dev/paused": "true"}}, "data": {"k": "mine"}}),
    );
    tenant.wait_for_reason("app", "WaitingForYou", "/b: paused");
    tenant.wait_until(&sha, "pending");
    edit(&tenant, "2");
    tenant.wait_for_value("1");
    assert_eq!(tenant.site.get("configmaps", "b")["data"]["k"], "mine");

    tenant.kubectl(&["annotate", "configmap", "b", "repot.dev/paused-"]);
    tenant.wait_until(&sha, "success");
    assert_eq!(tenant.site.get("configmaps", "b")["data"]["k"], "1");
}

#[test]
fn a_selector_that_a_failover_moved_stays_under_yield() {
    let tenant = Tenant::new("failover-selector");
    tenant.push(
        &annotated(
            &service("primary", json!({"pod": "redis-0"})),
            "conflicts",
            "yield",
        )
        .to_string(),
    );
    let _controller = tenant.start(&json!({"interval": "1h"}));

    tenant.site.ns.patch(
        "services",
        "primary",
        json!({"spec": {"selector": {"pod": "redis-1"}}}),
    );
    tenant.wait_for_reason(
        "app",
        "Healthy",
        "spec.selector is left to the field manager someone-else",
    );
    tenant.site.ns.patch("services", "primary", json!({"spec": {"ports": [{"port": 6379, "name": "a"}], "type": "ClusterIP"}, "metadata": {"annotations": {"repot.dev/conflicts": null}}}));
    tenant.wait_for_event("DriftRepaired", "was removed");
    assert_eq!(
        tenant.site.get("services", "primary")["spec"]["selector"],
        json!({"pod": "redis-1"})
    );
}

#[test]
fn a_key_that_is_added_with_kubectl_edit_is_left_and_named() {
    let tenant = Tenant::new("added");
    tenant.push_value("1");
    let _controller = tenant.start(&json!({"interval": "1h"}));
    let edit = |patch: &str| {
        tenant.kubectl(&[
            "patch",
            "configmap",
            "a",
            "--field-manager=kubectl-edit",
            "-p",
            patch,
        ])
    };

    edit(r#"{"data": {"extra": "hunter2"}}"#);
    let sync = tenant.wait_for_reason(
        "app",
        "Healthy",
        "data.extra was added by kubectl-edit, and is left",
    );
    assert!(!sync.to_string().contains("hunter2"));
    assert_eq!(
        tenant.site.get("configmaps", "a")["data"],
        json!({"k": "1", "extra": "hunter2"})
    );

    edit(r#"{"data": {"extra": null}}"#);
    tenant.site.wait_until(
        crate::support::GITSYNCS,
        "app",
        "/status/conditions/0/message",
        "1 object is healthy",
    );
}

#[test]
fn a_fight_backs_off_and_names_the_field_and_the_other_manager() {
    let tenant = Tenant::new("fight");
    tenant.push(&documents(&[
        &config_map("a", json!({"k": "1"})),
        &config_map("b", json!({})),
    ]));
    let _controller = tenant.start(&json!({"interval": "1h"}));
    let repairs = || {
        tenant
            .site
            .writes()
            .iter()
            .filter(|it| it.resource == "configmaps" && it.name == "a")
            .count()
            - 1
    };

    for _ in 0..5 {
        edit(&tenant, "theirs");
        tenant.wait_for_value("1");
    }
    edit(&tenant, "theirs");
    tenant.wait_for_reason(
        "app",
        "WaitingForYou",
        "data.k was changed by the field manager someone-else, again after each repair",
    );
    // The repair of another object passes it by.
    tenant.site.ns.delete("configmaps", "b", "Background");
    tenant.wait_for_event("DriftRepaired", "/b: it was deleted");
    assert_eq!(repairs(), 5);

    tenant.wait_until_ready("app");
    assert_eq!(repairs(), 6);
}

#[test]
fn drift_is_repaired_in_the_middle_of_a_stuck_migration_whose_own_changes_are_none() {
    let tenant = Tenant::new("drift-migrating");
    let old = Redis::new().with(config_map("a", json!({"k": "1"})));
    tenant.push(&old.text());
    let mut controller = tenant.start(&json!({"interval": "1h"}));
    let witness = tenant.site.ns.witness();
    tenant.push(
        &old.select("tier", "db")
            .image("redis:broken")
            .orphan()
            .text(),
    );
    tenant.kubectl(&["annotate", "gitsync", "app", "request.repot.dev/fetch=now"]);
    let sync = tenant.wait_for_reason("app", "Progressing", "ImagePullBackOff");
    assert_eq!(
        sync["status"]["migrations"][0]["held"],
        json!([format!("Service {}/redis", tenant.namespace())])
    );

    edit(&tenant, "2");
    tenant.wait_for_value("1");
    assert_eq!(
        controller
            .wait_until_it_says("drift:")
            .stderr
            .matches("drift:")
            .count(),
        1
    );
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_set_that_someone_orphaned_is_restored_with_all_its_pods_and_claims() {
    let tenant = Tenant::new("drift-orphaned");
    let policy = json!({"whenDeleted": "Retain", "whenScaled": "Delete"});
    tenant.push(
        &Redis::new()
            .without_replicas()
            .spec("persistentVolumeClaimRetentionPolicy", policy)
            .text(),
    );
    let _controller = tenant.start(&json!({"interval": "1h"}));
    tenant.kubectl(&["scale", "statefulset", "redis", "--replicas=3"]);
    tenant
        .site
        .wait_until(SETS, "redis", "/status/readyReplicas", 3);
    let witness = tenant.site.ns.witness();

    tenant.site.ns.delete(SETS, "redis", "Orphan");
    tenant.wait_for_reason("app", "Healthy", "it was created with 3 replicas");
    assert_eq!(tenant.site.get(SETS, "redis")["spec"]["replicas"], 3);
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn a_sidecar_that_may_not_watch_says_so_and_polls() {
    let project = Project::new("no-watch");
    let (ns, name) = (&project.site.ns, project.site.ns.name());
    ns.kubectl(
        &[
            "create",
            "role",
            "blind",
            "--verb=get,list,create,patch,delete",
            "--resource=configmaps,secrets,leases.coordination.k8s.io",
        ],
        "",
    );
    ns.kubectl(
        &[
            "create",
            "rolebinding",
            "blind",
            "--role=blind",
            &format!("--serviceaccount={name}:default"),
        ],
        "",
    );
    project.push_value("1");
    let repot = Repot::new(&[
        "sync",
        "--name",
        "app",
        "--interval",
        "1h",
        "--repo",
        project.repository.work_tree().to_str().unwrap(),
    ]);
    let mut repot = repot
        .env("KUBECONFIG", ns.kubeconfig_of(name, "default"))
        .spawn();
    repot.wait_until_it_says("cannot watch ConfigMap");
    repot.wait_until_it_says("is healthy");

    edit(&project, "2");
    project.wait_for_value("1");
}

#[test]
fn drift_from_while_the_api_server_was_out_of_reach_is_found() {
    let lab = Lab::start().unwrap();
    let tenant = Tenant::on(&lab, Gitea::shared(), "drift-outage");
    tenant.push_value("1");
    let controller = tenant.start(&json!({"interval": "1h"}));
    wait_for("the watch", || {
        lab.requests()
            .into_iter()
            .find(|it| it.verb == "watch" && it.resource == "configmaps")
    });

    controller.signal("STOP");
    lab.stop_api_server();
    lab.start_api_server();
    edit(&tenant, "2");
    controller.signal("CONT");
    tenant.wait_for_value("1");
}

#[test]
fn an_object_that_cannot_be_restored_holds_up_no_other() {
    let site = crate::support::Site::new("unrepairable");
    let objects = [
        &config_map("a", json!({"k": "1"})),
        &config_map("b", json!({"k": "1"})),
    ];
    site.apply(&objects);
    site.ns.patch(
        "configmaps",
        "a",
        json!({"immutable": true, "data": {"k": "2"}}),
    );
    site.ns.delete("configmaps", "b", "Background");
    site.applying(&objects)
        .run()
        .failed()
        .says("forbids changing data")
        .says("b created");
}

#[test]
fn drift_is_repaired_while_the_first_fetch_hangs() {
    let site = crate::support::Site::new("hanging");
    site.apply(&[&config_map("a", json!({"k": "1"}))]);
    site.ns.delete("configmaps", "a", "Background");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/a/b.git", silent.local_addr().unwrap());
    site.repot(&["sync", "--name", "app", "--repo", &url])
        .spawn()
        .wait_until_it_says("a created")
        .omits("cannot fetch");
}

#[test]
fn a_field_that_goes_with_a_takeover_is_not_said_to_stay() {
    let site = Site::new("taken");
    site.apply_with_kubectl(&[&config_map("a", json!({"p": "1", "q": "2"}))], &[]);
    site.apply(&[&config_map("a", json!({"p": "1"}))])
        .omits("is left");
    assert_eq!(site.get("configmaps", "a")["data"], json!({"p": "1"}));
}

#[test]
fn a_claim_that_is_being_deleted_under_its_pod_is_named() {
    let redis = Redis::new();
    let site = redis.deploy("doomed");
    site.ns.delete(CLAIMS, "data-redis-1", "Background");
    site.apply(&redis.objects())
        .says("claims are being deleted, and go when their pods do: data-redis-1");
}

#[test]
fn a_fight_backs_off_too_while_another_object_cannot_be_restored() {
    let site = Site::new("fight-blocked");
    let maps = ["a", "b"].map(|name| config_map(name, json!({"k": "1"})));
    let mut repot = site
        .repot(&["sync", "--name", "app", "--interval", "1h", "--dir", "app"])
        .file("app/app.yaml", documents(&maps.each_ref()))
        .spawn();
    repot.wait_until_it_says("healthy");
    let frozen = json!({"immutable": true, "data": {"k": "2"}});
    site.ns.patch("configmaps", "b", frozen);
    repot.wait_until_it_says("forbids changing data");

    let fight = || {
        let began = std::time::Instant::now();
        (site.ns).patch("configmaps", "a", json!({"data": {"k": "theirs"}}));
        site.wait_until("configmaps", "a", "/data/k", "1");
        began
    };
    let third = std::iter::repeat_with(fight).nth(2).unwrap();
    fight();
    assert!(third.elapsed().as_secs() >= 2);
    repot.wait_until_it_says("again after each repair");
}

#[test]
fn a_fight_backs_off_too_where_each_repair_recreates_the_object() {
    let site = Site::new("fight-recreated");
    let map = annotated(&config_map("a", json!({"k": "1"})), "strategy", "recreate");
    let mut repot = site
        .repot(&["sync", "--name", "app", "--interval", "1h", "--dir", "app"])
        .file("app/app.yaml", documents(&[&map]))
        .spawn();
    repot.wait_until_it_says("healthy");
    for _ in 0..4 {
        let frozen = json!({"immutable": true, "data": {"k": "2"}});
        site.ns.patch("configmaps", "a", frozen);
        site.wait_until("configmaps", "a", "/data/k", "1");
    }
    repot.wait_until_it_says("no update can undo, again after each repair");
}
