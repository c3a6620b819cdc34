//! A run that waits for a person, or cannot use its state.

use std::fs;

use serde_json::{Value, json};

use super::{between, kubectl, wait_until_gone, with_spec};
use crate::support::{
    LEASES, Site, documents,
    objects::{annotated, config_map, deployment, job, object},
};

const JOBS: &str = "batch/v1/jobs";

fn map(name: &str) -> Value {
    config_map(name, json!({"k": "1"}))
}

#[test]
fn corrupt_state_is_deleted_and_a_secret_in_its_place_is_avoided() {
    let site = Site::new("no-state");
    let apply = |name: &str| {
        let repot = site.repot(&["apply", "-", "--name", name]);
        repot.stdin(&map("a").to_string()).run()
    };
    kubectl(&site, "create secret generic repot.taken");
    apply("taken").failed().says("give the sync another name");
    apply("app").succeeded();

    let garbage = json!({"data": {"state": "AAAA"}});
    site.ns.patch("secrets", "repot.app", garbage);
    apply("app").failed().says("delete it to start afresh");
    site.ns.delete("secrets", "repot.app", "Background");
    apply("app").succeeded();
}

#[test]
fn a_misspelt_pause_ends_with_the_annotation_that_is_named() {
    let site = Site::new("pause-key");
    site.apply(&[&map("a")]);
    kubectl(&site, "annotate configmap a repot.dev/pause=true");
    let changed = config_map("a", json!({"k": "2"}));
    let mut repot = site.applying(&[&changed]).spawn();
    let message = repot.wait_until_it_says(" annotation").stderr;
    let key = between(&message, "remove its ", " annotation");
    assert_eq!(key, "repot.dev/pause");
    kubectl(&site, &format!("annotate configmap a {key}-"));
    repot.finish().succeeded();
}

#[test]
fn the_lease_of_a_sync_that_is_gone_is_deleted() {
    let (site, name) = (Site::new("dead-lease"), "repot.deployment.web");
    let holder = json!({"holderIdentity": "repot/gone/app"});
    site.create(&object("coordination.k8s.io/v1", "Lease", name, holder));
    let mut web = deployment("web:1");
    web["spec"]["replicas"] = 0.into();
    let mut repot = site.applying(&[&web]).spawn();
    repot.wait_until_it_says(&format!("delete the Lease {}/{name}", site.ns.name()));
    site.ns.delete(LEASES, name, "Background");
    repot.finish().succeeded();
}

#[test]
fn files_that_another_runner_has_overtaken_are_applied_again() {
    let site = Site::new("overtaken");
    let objects = [&map("a"), &job("job:1")];
    let mut slow = with_spec(site.applying(&objects), json!({"interval": "1s"})).spawn();
    slow.wait_until_it_says("not complete");
    slow.signal("STOP");
    kubectl(&site, "delete lease repot.app --ignore-not-found");
    site.apply(&[&config_map("a", json!({"k": "2"}))]);
    slow.signal("CONT");
    slow.finish().failed().says("apply again");

    site.end_job("job:1", "Succeeded");
    site.apply(&objects);
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "1");
}

#[test]
fn a_fight_ends_when_git_drops_the_field_or_yields_it() {
    let (site, folder) = (Site::new("truce"), tempfile::tempdir().unwrap());
    let write = |objects: &[&Value]| {
        let draft = folder.path().join(".draft");
        fs::write(&draft, documents(objects)).unwrap();
        fs::rename(draft, folder.path().join("app.yaml")).unwrap();
    };
    let edit = || {
        for name in ["a", "b"] {
            (site.ns).patch("configmaps", name, json!({"data": {"k": "theirs"}}));
        }
    };
    write(&[&map("a"), &map("b")]);
    let path = folder.path().to_str().unwrap();
    let mut sync = site
        .repot(&["sync", "--name", "app", "--dir", path])
        .spawn();
    sync.wait_until_it_says("2 objects are healthy");
    for _ in 0..3 {
        edit();
        site.wait_until("configmaps", "a", "/data/k", "1");
        site.wait_until("configmaps", "b", "/data/k", "1");
    }
    edit();
    sync.wait_until_it_says("take the field out of Git, or set repot.dev/conflicts: yield");

    let yielding = annotated(&map("b"), "conflicts", "yield");
    write(&[&config_map("a", json!({"l": "1"})), &yielding, &map("c")]);
    sync.wait_until_it_says("3 objects are healthy");
    edit();
    site.ns.delete("configmaps", "c", "Background");
    site.wait_until("configmaps", "c", "/data/k", "1");
    assert_eq!(site.column("configmaps", "/data/k")[..2], ["theirs"; 2]);
}

#[test]
fn a_job_that_is_gone_runs_again_when_changed_and_a_failed_one_may_leave_git() {
    let site = Site::new("spent");
    let mut first = job("job:1");
    first["spec"]["ttlSecondsAfterFinished"] = 3600.into();
    let run = |job: &Value, phase: &str| {
        let repot = site.applying(&[job]).unplanned().spawn();
        site.end_job("job:1", phase);
        let output = repot.finish();
        site.ns.delete(JOBS, "job", "Foreground");
        wait_until_gone(&site, JOBS, "job");
        output
    };
    run(&first, "Succeeded").succeeded();
    (site.planning(&[&first]).run().succeeded()).says("change its manifest to run it again");

    let mut second = first.clone();
    second["metadata"]["labels"] = json!({"attempt": "2"});
    run(&second, "Failed").failed();
    let again = site.applying(&[&second]).unplanned().run();
    again.failed().says("or take it out of Git");
    site.apply(&[&map("a")]);
}

#[test]
fn the_old_pod_of_a_daemon_set_under_on_delete_is_deleted() {
    let site = Site::new("on-delete");
    let agent = |image: &str| {
        let mut agent = deployment(image);
        agent["kind"] = "DaemonSet".into();
        agent["spec"].as_object_mut().unwrap().remove("replicas");
        agent["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
        agent
    };
    site.apply(&[&agent("agent:1")]);
    let mut repot = site.applying(&[&agent("agent:2")]).spawn();
    repot.wait_until_it_says("delete its old pods");
    kubectl(&site, "delete pods --all --wait=false");
    repot.finish().succeeded();
}
