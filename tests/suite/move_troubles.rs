//! Whatever goes wrong in a move, every replica ends up running on its newest data, and a message names the cause.

use lab::{Fault, Proxy, Run, wait_for};
use serde_json::json;

use crate::{
    moves::KEPT,
    support::{
        CLAIMS, Project, Running, SETS, Site,
        moving::{DATA, IMAGE},
        objects::object,
        page,
        redis::Redis,
    },
};

const PODS: [&str; 2] = ["redis-0", "redis-1"];
const PROTECTION: &str = "kubernetes.io/pvc-protection";

fn two() -> Redis {
    Redis::new().spec("replicas", 2)
}

fn fast() -> Redis {
    two().class("fast").moving()
}

fn try_again(site: &Site) {
    site.ns.on_run(|_| Run::Program);
    site.ns.kubectl(
        &[
            "annotate",
            "pvc",
            &site.copy_of(DATA[1]),
            "move.repot.dev/failed-",
        ],
        "",
    );
    site.moving(&fast().objects()).run().succeeded();
    site.assert_data(&DATA[..2], &DATA[..2], &KEPT[..2]);
}

/// A run in whose last copy of this replica nothing happens.
fn hanging(site: &Site, replica: &str, timeout: &str) -> Running {
    site.on_last_copy(replica, || Run::Hang);
    let repot = site
        .moving(&fast().objects())
        .args(&["--timeout", timeout])
        .spawn();
    site.wait_for_last_copy(replica);
    repot
}

#[test]
fn data_that_does_not_fit_ends_the_move_with_no_pod_restarted_and_a_revert_clears_up() {
    let site = two().deploy_with_data("move-full");
    site.write(DATA[1], "large", &"x".repeat(2 << 20));
    let (witness, claims) = (site.ns.witness(), site.uids(CLAIMS));
    let output = site
        .moving(&two().size("1Mi").moving().objects())
        .run()
        .failed();
    output.says("the warm copy of redis-1 has found that the data does not fit the new volume, which asks for 1Mi");

    site.moving(&two().objects()).run().succeeded();
    site.assert_data(&DATA[..2], &DATA[..2], &[]);
    let record = witness.finish();
    assert_eq!(
        (record.restarted_pods(), record.marks(), site.uids(CLAIMS)),
        (vec![], vec![], claims)
    );
}

#[test]
fn a_last_copy_that_fails_or_is_evicted_gives_the_replica_back_and_is_not_repeated_unasked() {
    let unreadable: fn() -> Run = || Run::Exit(11, "/from/secret-name: permission denied".into());
    for (run, words) in [
        (unreadable, "cannot read a file"),
        (|| Run::Evicted, "has lost its mover: Evicted"),
    ] {
        let site = two().deploy_with_data("move-fails");
        site.on_last_copy("redis-1", run);
        let witness = site.ns.witness();
        for _ in 0..2 {
            let output = site.moving(&fast().objects()).run().failed();
            output.says(&format!(
                "data-redis-1 stays on its volume: the last copy of redis-1 {words}"
            ));
            site.wait_for_pods(&PODS);
            assert_eq!(site.evictions(), ["redis-1"]);
        }
        site.write(DATA[1], "later", "written after the failure");
        try_again(&site);
        assert_eq!(site.read(DATA[1], "later"), "written after the failure");
        assert_eq!(witness.finish().min_endpoints("redis"), 1);
    }
}

#[test]
fn a_mover_that_someone_evicts_starts_again() {
    let site = two().deploy_with_data("move-drained");
    let witness = site.ns.witness();
    let repot = hanging(&site, "redis-1", "1m");
    site.ns.on_run(|_| Run::Program);
    site.ns.delete("pods", "repot-mover-redis-1", "Background");
    repot.finish().succeeded();
    witness.finish();
    assert_eq!(site.evictions(), ["redis-1", "redis-0"]);
    site.assert_data(&DATA[..2], &DATA[..2], &KEPT[..2]);
}

#[test]
fn a_node_that_is_lost_in_the_last_copy_keeps_no_hold_beyond_the_timeout() {
    let site = two().deploy_with_data("move-lost");
    let witness = site.ns.witness();
    let mut repot = hanging(&site, "redis-1", "4s");
    site.ns.lose_node();
    repot.wait_until_it_says("take the hold off redis-1");
    site.ns.regain_node();
    repot
        .finish()
        .failed()
        .says("no progress for 4s: the last copy of redis-1");
    site.wait_for_pods(&PODS);
    try_again(&site);
    witness.finish();
}

#[test]
fn a_pause_ends_the_last_copy_and_status_shows_each_replica() {
    let site = two().deploy_with_data("move-paused");
    let witness = site.ns.witness();
    let mut repot = hanging(&site, "redis-0", "1m");
    wait_for("the status", || {
        let status = site.repot(&["status"]).run();
        status
            .has("the last copy of redis-0 runs; in place: redis-1")
            .then_some(())
    });
    site.ns.kubectl(
        &["annotate", "statefulset", "redis", "repot.dev/paused=true"],
        "",
    );
    repot.wait_until_it_says("paused");
    site.wait_for_pods(&PODS);
    assert_eq!(site.classes(&DATA[..2]), ["standard", "fast"]);

    site.write(DATA[0], "later", "written in the pause");
    site.ns.on_run(|_| Run::Program);
    site.ns.kubectl(
        &["annotate", "statefulset", "redis", "repot.dev/paused-"],
        "",
    );
    repot.finish().succeeded();
    witness.finish();
    assert_eq!(site.read(DATA[0], "later"), "written in the pause");
    site.assert_data(&DATA[..2], &DATA[..2], &KEPT[..2]);
}

#[test]
fn a_newer_commit_and_a_revert_half_way_wait_for_the_replica_in_hand() {
    let project = Project::new("move-commits");
    let site = &project.site;
    let first = project.push(&two().text());
    let _sync = project.sync().args(&["--mover-image", IMAGE]).spawn();
    project.wait_until(&first, "success");
    site.fill();
    let witness = site.ns.witness();
    let push_in_last_copy = |replica: &str, before: &Redis, after: &Redis| {
        site.on_last_copy(replica, || Run::Hang);
        project.push(&before.text());
        site.wait_for_last_copy(replica);
        let sha = project.push(&after.text());
        site.ns.on_run(|_| Run::Program);
        site.ns
            .delete("pods", &format!("repot-mover-{replica}"), "Background");
        project.wait_until(&sha, "success");
    };

    push_in_last_copy("redis-1", &fast(), &two());
    assert_eq!(site.classes(&DATA[..2]), ["standard"; 2]);
    push_in_last_copy("redis-1", &fast(), &two().class("late").moving());
    assert_eq!(site.classes(&DATA[..2]), ["late"; 2]);
    assert_eq!(
        DATA[..2]
            .iter()
            .map(|claim| site.read(claim, "origin"))
            .collect::<Vec<_>>(),
        DATA[..2]
    );
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (1, vec![]));
}

/// The pod starts again between the last check and the write, and so has newer data than the copy.
#[test]
fn a_hold_that_someone_takes_off_at_the_last_moment_loses_nothing() {
    for (method, path) in [
        ("PATCH", "/persistentvolumes/"),
        ("DELETE", "/persistentvolumeclaims/data-redis-1"),
    ] {
        let site = two().deploy_with_data("move-stripped");
        let witness = site.ns.witness();
        let proxy = Proxy::start(site.lab, move |it| {
            (it.line.starts_with(method) && it.line.contains(path)).then_some(Fault::HoldRequest)
        });
        let repot = site
            .moving(&fast().objects())
            .env("KUBECONFIG", proxy.kubeconfig())
            .spawn();
        let write = wait_for("the write", || proxy.struck().pop());
        site.crash(repot);
        site.ns
            .patch("pods", "redis-1", json!({"metadata": {"finalizers": null}}));
        site.wait_until(SETS, "redis", "/status/readyReplicas", 2);
        site.write(DATA[1], "later", "written after the last copy");
        site.ns
            .send(&write.line, &write.body.parse().unwrap())
            .unwrap();

        let output = site.moving(&fast().objects()).run().succeeded();
        output.says("a pod may have written to it after the last copy");
        witness.finish();
        assert_eq!(site.read(DATA[1], "later"), "written after the last copy");
        site.assert_data(&DATA[..2], &DATA[..2], &KEPT[..2]);
    }
}

#[test]
fn a_replica_that_is_let_go_while_its_claim_is_absent_starts_on_the_copy() {
    let site = two().deploy_with_data("move-absent");
    let witness = site.ns.witness();
    let (repot, _proxy) = site.hold_at(
        site.moving(&fast().objects()),
        ["DELETE", "/persistentvolumeclaims/data-redis-1-repot-copy"],
    );
    site.crash(repot);
    site.ns
        .patch("pods", "redis-1", json!({"metadata": {"finalizers": null}}));
    site.wait_until(SETS, "redis", "/status/readyReplicas", 2);
    assert_eq!(site.read(DATA[1], "origin"), DATA[1]);
    site.ns.kubectl(&["delete", "secret", "repot.app"], "");

    site.moving(&fast().objects()).run().succeeded();
    witness.finish();
    site.assert_data(&DATA[..2], &DATA[..2], &KEPT[..2]);
}

#[test]
fn a_higher_pod_that_goes_missing_in_a_hold_comes_back() {
    let site = two().deploy_with_data("move-gap");
    let repot = hanging(&site, "redis-0", "1m");
    let before = site.get("pods", "redis-1")["metadata"]["uid"].clone();
    site.ns.delete("pods", "redis-1", "Background");
    wait_for("a new redis-1", || {
        let pod = site.ns.get("pods", "redis-1")?;
        (pod["metadata"]["uid"] != before && pod["status"]["phase"] == "Running").then_some(())
    });
    site.ns.on_run(|_| Run::Program);
    site.ns.delete("pods", "repot-mover-redis-0", "Background");
    repot.finish().succeeded();
}

#[test]
fn a_replica_goes_down_neither_against_its_budget_nor_beside_another_user_of_its_claim() {
    let site = two().deploy_with_data("move-shared");
    site.share(DATA[1]);
    site.create(&crate::support::objects::budget("redis", 0));
    let finalize = |names| {
        site.ns
            .patch(CLAIMS, DATA[1], json!({"metadata": {"finalizers": names}}))
    };
    finalize(json!([
        PROTECTION,
        "snapshot.storage.kubernetes.io/pvc-as-source-protection"
    ]));
    let mut repot = site.moving(&fast().objects()).spawn();
    repot.wait_until_it_says("once backup no longer mounts its claim");
    site.ns.delete("pods", "backup", "Background");
    repot.wait_until_it_says("pvc-as-source-protection holds the claim");
    finalize(json!([PROTECTION]));
    repot.wait_until_it_says("disruption budget");
    assert_eq!(
        site.get("pods", "redis-1")["metadata"]["finalizers"],
        json!(null)
    );
    site.ns.kubectl(&["delete", "pdb", "--all"], "");
    repot.finish().succeeded();
    assert_eq!(site.evictions(), ["redis-1", "redis-0"]);
}

#[test]
fn a_new_volume_that_shares_the_folder_of_the_old_is_never_reclaimed() {
    let site = two().deploy_with_data("move-overlap");
    site.ns.on_run(|_| Run::Exit(13, "overlap".into()));
    let output = site.moving(&fast().objects()).run().failed();
    output.says("shares files with the old");
    let volume = site.get(CLAIMS, &site.copy_of(DATA[1]))["spec"]["volumeName"].clone();
    let policy = "-o=jsonpath={.spec.persistentVolumeReclaimPolicy}";
    let policy = (site.ns).kubectl(&["get", "pv", volume.as_str().unwrap(), policy], "");
    assert_eq!((policy.as_str(), site.evictions().len()), ("Retain", 0));
}

#[test]
fn a_last_mover_that_cannot_start_gives_the_replica_back_without_a_timeout() {
    let old = two().claim("accessModes", json!(["ReadWriteOncePod"]));
    let site = old.deploy_with_data("move-unpullable");
    let repot = site.applying(&old.class("fast").moving().objects());
    let output = repot.args(&["--mover-image", "broken"]).run().failed();
    output.says("cannot start").omits("no progress");
    site.wait_for_pods(&PODS);
}

#[test]
fn a_swap_that_is_refused_before_the_old_claim_goes_ends_on_the_old_volume() {
    let site = two().deploy_with_data("move-denied");
    let witness = site.ns.witness();
    let (repot, _proxy) = site.hold_at(
        site.moving(&fast().objects()),
        ["PATCH", "/persistentvolumes/"],
    );
    site.crash(repot);
    let volume = site.get(CLAIMS, &site.copy_of(DATA[1]))["spec"]["volumeName"].clone();
    let volume = volume.as_str().unwrap();
    site.ns
        .kubectl(&["delete", "pv", volume, "--wait=false"], "");
    let strip = r#"{"metadata":{"finalizers":null}}"#;
    site.ns.kubectl(&["patch", "pv", volume, "-p", strip], "");

    let output = site.moving(&fast().objects()).unplanned().run().failed();
    output.says("data-redis-1 stays on its volume");
    site.wait_for_pods(&PODS);
    site.moving(&two().objects()).run().succeeded();
    site.assert_data(&DATA[..2], &DATA[..2], &[]);
    assert_eq!(witness.record().min_endpoints("redis"), 1);
}

#[test]
fn no_hold_keeps_a_deleted_namespace() {
    let (home, site) = (Site::new("move-home"), Site::new("move-doomed"));
    let placed = |redis: Redis| {
        redis
            .edit(|it| it.set["metadata"]["namespace"] = site.ns.name().into())
            .set
    };
    home.apply(&[&placed(two())]);
    site.fill();
    site.on_last_copy("redis-1", || Run::Hang);
    let repot = home.moving(&[&placed(fast())]).spawn();
    site.wait_for_last_copy("redis-1");
    home.crash(repot);
    let deletion = ["delete", "namespace", site.ns.name(), "--wait=false"];
    site.ns.kubectl(&deletion, "");
    home.moving(&[&placed(fast())]).unplanned().run().failed();
    wait_for("the pods to go", || {
        site.names("pods").is_empty().then_some(())
    });
}

#[test]
fn a_forged_record_gets_nobody_the_volume_of_another_namespace() {
    let (victim, site) = (
        two().deploy("move-victim"),
        two().moving().deploy_with_data("move-forger"),
    );
    let volume = victim.get(CLAIMS, DATA[0])["spec"]["volumeName"].clone();
    let mut forged = object(
        "v1",
        "PersistentVolumeClaim",
        "data-redis-7",
        site.get(CLAIMS, DATA[0])["spec"].clone(),
    );
    forged["spec"]["volumeName"] = volume.clone();
    forged["metadata"]["annotations"] = json!({"move.repot.dev/volume-of": "gone"});
    site.create(&forged);
    let mut repot = site.moving(&two().moving().objects()).unplanned().spawn();
    repot.wait_until_it_says("belongs to no claim of this move");
    let reference = site.ns.kubectl(
        &[
            "get",
            "pv",
            volume.as_str().unwrap(),
            "-o=jsonpath={.spec.claimRef.namespace}",
        ],
        "",
    );
    assert_eq!(reference, victim.ns.name());
}

#[test]
fn the_manual_undoes_a_last_copy_and_finishes_a_swap() {
    let blocks = page::shell_blocks("moving.md");
    let by_hand = |site: &Site, block: usize| {
        let folder = tempfile::tempdir().unwrap();
        page::run(
            site,
            &format!("{}{}", blocks[1], blocks[block]),
            folder.path(),
        );
        site.wait_for_pods(&PODS);
    };
    let site = two().deploy_with_data("move-by-hand");
    let witness = site.ns.witness();
    site.crash(hanging(&site, "redis-1", "1m"));
    by_hand(&site, 2);
    site.assert_data(&DATA[..2], &DATA[..2], &[]);

    site.ns.on_run(|_| Run::Program);
    let (repot, _proxy) = site.hold_at(
        site.moving(&fast().objects()),
        ["PATCH", "/persistentvolumes/"],
    );
    site.crash(repot);
    by_hand(&site, 3);
    assert_eq!(
        (site.read(DATA[1], "origin"), site.classes(&DATA[1..2])),
        (DATA[1].to_owned(), vec![json!("fast")])
    );
    site.wait_until(CLAIMS, KEPT[1], "/status/phase", "Bound");
    site.moving(&fast().objects()).run().succeeded();
    assert_eq!(site.evictions(), ["redis-1", "redis-1", "redis-0"]);
    witness.finish();
}
