//! Whatever interrupts a migration leaves it in a safe state.

use lab::{Fault, Gitea, Lab, Proxy, wait_for};
use serde_json::json;

use crate::support::{LEASES, Project, SETS, Site, managers, objects::budget, redis::Redis};

/// A write at which the pods have no controller, and the Service is on its bridge.
const ORPHANED: [&str; 2] = ["DELETE", "/services/repot-probe"];

fn old() -> Redis {
    Redis::new().deleting_claims()
}

#[track_caller]
fn assert_adopted(site: &Site) {
    let set = site.get(SETS, "redis");
    assert!(
        site.column("pods", "/metadata/ownerReferences/0/uid")
            .iter()
            .all(|it| *it == set["metadata"]["uid"])
    );
    assert_eq!(managers(&set), [site.manager()]);
}

#[test]
fn sigterm_lets_the_pods_get_their_controller_back_first() {
    let site = old().deploy("sigterm");
    let witness = site.ns.witness();
    let (mut repot, proxy) = site.hold_at(
        site.applying(&old().hardest().objects()),
        ["DELETE", "/statefulsets/"],
    );
    repot.terminate();
    repot.wait_until_it_says("stopping at the next safe point");
    proxy.resume();

    repot.finish().failed().says("interrupted");
    assert_adopted(&site);
    assert_eq!(site.ns.list(LEASES).len(), 0);
    site.apply(&old().hardest().objects());
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_timeout_takes_back_a_migration_that_has_not_begun_and_waits_for_one_that_has() {
    let lab = Lab::start().unwrap();
    let site = Site::on(&lab, "timeout");
    site.apply(&old().objects());
    let (witness, larger) = (site.ns.witness(), old().size("2Gi").orphan());
    lab.stall_controllers();
    site.applying(&larger.objects())
        .args(&["--timeout", "1s"])
        .run()
        .failed()
        .says("no progress for 1s");
    site.assert_is(&old());

    lab.resume_controllers();
    let (mut repot, proxy) = site.hold_at(
        site.applying(&larger.objects()).args(&["--timeout", "3s"]),
        ["DELETE", "/statefulsets/"],
    );
    // Nothing changes the set from now on, so the deletion is not stale.
    lab.stall_controllers();
    proxy.resume();
    repot.wait_until_it_says("no progress for 3s, but");
    lab.resume_controllers();
    repot.finish();
    assert_adopted(&site);
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn a_revert_half_way_lands() {
    for write in [
        ["DELETE", "/statefulsets/"],
        ORPHANED,
        ["POST", "/pods/redis-1/eviction"],
    ] {
        let site = old().deploy("half-way");
        let witness = site.ns.witness();
        site.crash(
            site.hold_at(site.applying(&old().hardest().objects()), write)
                .0,
        );
        site.apply(&old().objects());

        site.assert_is(&old());
        assert_eq!(site.column("pods", "/spec/subdomain"), ["redis"; 3]);
        let record = witness.finish();
        assert!(
            record.min_endpoints("redis") >= 2 && record.marks().is_empty(),
            "{write:?}: {record:?}"
        );
    }
}

#[test]
fn a_newer_commit_waits_for_the_critical_steps_and_inherits_the_pods_to_replace() {
    let project = Project::new("newer");
    let site = &project.site;
    site.apply(&old().objects());
    let (witness, first) = (
        site.ns.witness(),
        old().size("2Gi").orphan().annotate("restart", "all"),
    );
    let overtaken = project.push(&first.text());
    let (_repot, proxy) = site.hold_at(project.sync(), ["POST", "/statefulsets"]);
    let newer = project.push(
        &first
            .annotate("restart", "needed")
            .spec("minReadySeconds", 1)
            .text(),
    );
    site.create(&budget("redis", 0));
    proxy.resume();

    project.wait_until(&overtaken, "failure");
    site.ns
        .delete("policy/v1/poddisruptionbudgets", "guard", "Background");
    project.wait_until(&newer, "success");
    assert_eq!(site.evictions(), ["redis-2", "redis-1", "redis-0"]);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn after_a_crash_the_next_run_finishes_whatever_has_become_of_git() {
    let next = old().hardest();
    for head in [
        None,
        Some("a: [".to_owned()),
        Some(next.image("redis:8").text()),
    ] {
        let project = Project::new("moved-on");
        let site = &project.site;
        site.apply(&old().objects());
        let witness = site.ns.witness();
        project.push(&next.text());
        site.crash(site.hold_at(project.fetching(), ORPHANED).0);

        let again = project.fetching().args(&["--once"]);
        match &head {
            Some(text) => drop((
                project.push(text),
                again.run().says("2 objects are healthy"),
            )),
            None => drop(
                again
                    .env("REPOT_GIT_PASSWORD", "wrong")
                    .run()
                    .failed()
                    .says("stays enforced: 2 objects are healthy"),
            ),
        }
        site.assert_is(&next);
        assert_eq!(site.column("pods", "/spec/subdomain"), ["peers"; 3]);
        let record = witness.finish();
        assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    }
}

#[test]
fn apply_with_bad_files_still_gives_the_pods_their_controller_back() {
    let site = old().deploy("rescue");
    let witness = site.ns.witness();
    site.crash(
        site.hold_at(site.applying(&old().hardest().objects()), ORPHANED)
            .0,
    );

    site.applying_text("a: [")
        .run()
        .failed()
        .says("a rollout is still open");
    assert_adopted(&site);
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn a_second_runner_takes_over_from_one_that_died_with_the_pods_orphaned() {
    let site = old().deploy("second");
    let (witness, next) = (site.ns.witness(), old().hardest());
    let (first, _proxy) = site.hold_at(site.applying(&next.objects()), ORPHANED);
    let mut second = site.applying(&next.objects()).spawn();
    second.wait_until_it_says("another runner holds it");
    assert_eq!(site.ns.list(SETS).len(), 0);

    drop(first);
    second.finish().succeeded();
    site.assert_is(&next);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_runner_that_loses_its_lease_stops_writing_even_in_the_critical_steps() {
    let site = old().deploy("lost-lease");
    let (witness, next) = (site.ns.witness(), old().hardest());
    let (mut repot, proxy) = site.hold_at(site.applying(&next.objects()), ORPHANED);
    site.ns.patch(
        LEASES,
        "repot.app",
        json!({"spec": {"holderIdentity": "rival"}}),
    );
    let is_refused = |it: &lab::Request| it.resource == "leases" && it.code == 409;
    wait_for("a renewal to fail", || {
        site.ns.requests().iter().any(is_refused).then_some(())
    });
    proxy.resume();
    repot.wait_until_it_says("another runner holds it: rival");
    assert_eq!(site.ns.list(SETS).len(), 0);

    site.ns.delete(LEASES, "repot.app", "Background");
    repot.finish().succeeded();
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn another_sync_does_not_create_a_set_that_is_absent_under_migration() {
    let redis = old().without_replicas();
    let site = old().deploy("other-sync");
    let (witness, next) = (site.ns.witness(), redis.size("2Gi").orphan());
    let (first, proxy) = site.hold_at(site.applying(&next.objects()), ["POST", "/statefulsets"]);
    let mut other = site
        .repot(&["apply", "-", "--name", "other"])
        .stdin(&next.text())
        .spawn();
    other.wait_until_it_says(&format!("{} is migrating it", site.manager()));

    proxy.resume();
    first.finish().succeeded();
    other.finish().succeeded();
    assert_eq!(witness.finish().min_endpoints("redis"), 3);
}

#[test]
fn a_refused_step_restores_the_labels_the_service_and_the_old_set_and_is_not_repeated() {
    for (method, path, body) in [("POST", "/statefulsets", "peers"), ("PATCH", "/pods/", "")] {
        let project = Project::on(Lab::shared(), Gitea::shared(), "undo");
        let site = &project.site;
        site.apply(&old().objects());
        let (witness, sha) = (site.ns.witness(), project.push(&old().hardest().text()));
        let is_refused = move |it: &lab::Attempt| {
            it.line.starts_with(method) && it.line.contains(path) && it.body.contains(body)
        };
        let proxy = Proxy::start(site.lab, move |it| {
            is_refused(it).then_some(Fault::Refuse(403))
        });
        let _repot = project.sync().env("KUBECONFIG", proxy.kubeconfig()).spawn();

        assert!(
            project
                .wait_until(&sha, "failure")
                .description
                .contains("the migration was undone")
        );
        let runs = || {
            site.ns
                .requests()
                .iter()
                .filter(|it| it.verb == "delete" && it.name == "repot.app")
                .count()
        };
        let before = runs();
        wait_for("two more runs", || (runs() > before + 2).then_some(()));
        assert_eq!(
            site.writes()
                .iter()
                .filter(|it| it.verb == "delete" && it.resource == "statefulsets")
                .count(),
            1
        );
        site.assert_is(&old());
        assert_adopted(site);
        let record = witness.finish();
        assert_eq!(
            (
                record.min_endpoints("redis"),
                record.restarted_pods(),
                record.marks()
            ),
            (3, vec![], vec![])
        );
    }
}

#[test]
fn a_migration_outlasts_a_restart_of_the_api_server() {
    let lab = Lab::start().unwrap();
    let site = Site::on(&lab, "api-restart");
    site.apply(&old().objects());
    let (witness, next) = (site.ns.witness(), old().hardest());
    let (mut repot, proxy) = site.hold_at(site.applying(&next.objects()), ["PATCH", "/pods/"]);
    lab.stop_api_server();
    proxy.resume();
    repot.wait_until_it_says("cannot reach the cluster");
    lab.start_api_server();

    repot.finish().succeeded();
    site.assert_is(&next);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_migration_outlasts_a_controller_manager_that_stalls_at_every_write() {
    let lab = Lab::start().unwrap();
    let site = Site::on(&lab, "stalling");
    site.apply(&old().objects());
    let (witness, next) = (site.ns.witness(), old().hardest());
    let mut repot = site.applying(&next.objects()).spawn();
    // The controllers run only once repot has read the cluster several times without writing.
    while repot.output().code.is_none() {
        lab.stall_controllers();
        let seen = site.ns.requests().len();
        wait_for("repot to wait", || {
            let requests = site.ns.requests();
            let reads = requests[seen..].iter().rev().take_while(|it| {
                it.dry_run || ["get", "list"].contains(&&*it.verb) || it.resource == "leases"
            });
            (reads
                .filter(|it| it.verb == "get" && it.resource == "statefulsets")
                .count()
                > 2
                || repot.output().code.is_some())
            .then_some(())
        });
        lab.resume_controllers();
        let (writes, pods) = (site.writes().len(), site.ns.list("pods"));
        wait_for("progress", || {
            (site.writes().len() > writes
                || site.ns.list("pods") != pods
                || repot.output().code.is_some())
            .then_some(())
        });
    }

    repot.finish().succeeded();
    site.assert_is(&next);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn drift_is_repaired_during_a_long_wait() {
    let project = Project::new("long-wait");
    project.push(&Redis::new().image("redis:broken").text());
    let mut repot = project.fetching().spawn();
    repot.wait_until_it_says("ImagePullBackOff");
    project.site.ns.patch(
        "services",
        "redis",
        json!({"spec": {"selector": {"app": "other"}}}),
    );

    project
        .site
        .wait_until("services", "redis", "/spec/selector/app", "redis");
}

#[test]
fn a_revert_restores_the_labels_of_pods_that_never_restarted() {
    let old = Redis::new().label("tier", "a");
    let site = old.deploy("labels-back");
    let next = old.select("tier", "b").orphan().image("redis:broken");
    let mut repot = site.applying(&next.objects()).spawn();
    repot.wait_until_it_says("ImagePullBackOff");
    site.crash(repot);

    assert_eq!(site.migrate(&old).restarted_pods(), ["redis-2"]);
    assert_eq!(site.column("pods", "/metadata/labels/tier"), ["a"; 3]);
}
