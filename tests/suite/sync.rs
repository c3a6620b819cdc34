//! `repot sync`, on real Git and real Gitea.

use lab::{Gitea, Lab};
use serde_json::json;

use crate::support::{Project, SETS, http, objects::config_map, redis::Redis};

#[test]
fn a_push_is_blocked_without_the_annotation_and_migrates_with_it() {
    let project = Project::new("push");
    let first = project.push(&Redis::new().text());
    let mut repot = project.sync().spawn();
    let context = project.wait_until(&first, "success").context;
    assert!(
        context.starts_with("repot/")
            && context.ends_with(&format!("/{}/app", project.site.ns.name())),
        "{context}"
    );
    let (witness, writes) = (project.site.ns.witness(), project.site.writes().len());

    let next = Redis::new().size("2Gi").select("app", "cache");
    let blocked = project.push(&next.text());
    assert!(
        project
            .wait_until(&blocked, "failure")
            .description
            .contains("spec.selector")
    );
    repot.wait_until_it_says("repot.dev/strategy: orphan");
    assert_eq!(project.site.writes()[writes..], []);

    let allowed = project.push(&next.orphan().text());
    project.wait_until(&allowed, "success");
    assert_eq!(project.site.capacities(), ["2Gi"; 3]);
    assert_eq!(
        project.site.get("services", "redis")["spec"]["selector"],
        json!({"app": "cache"})
    );
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    assert_eq!(project.states(&first), ["pending", "success"]);
    assert_eq!(project.states(&blocked), ["pending", "failure"]);
    assert_eq!(project.states(&allowed), ["pending", "success"]);

    repot.terminate();
    repot.finish().succeeded().omits(project.gitea.token());
}

#[test]
fn a_broken_commit_never_turns_green_and_its_revert_overtakes_the_wait() {
    let project = Project::new("revert");
    let first = project.push(&Redis::new().text());
    let mut repot = project.sync().args(&["--timeout", "1h"]).spawn();
    project.wait_until(&first, "success");
    let witness = project.site.ns.witness();

    let broken = project.push(
        &Redis::new()
            .size("2Gi")
            .image("redis:broken")
            .orphan()
            .text(),
    );
    repot.wait_until_it_says("pod redis-2: ImagePullBackOff");
    project.repository.git(&["revert", "--no-commit", "HEAD"]);
    let revert = project.repository.push("Revert", &[]);

    let description = project.wait_until(&revert, "success").description;
    assert!(description.contains("claims stay larger than their template: data-redis-0 (2Gi), data-redis-1 (2Gi), data-redis-2 (2Gi)"), "{description}");
    assert!(
        project
            .wait_until(&broken, "failure")
            .description
            .contains("overtaken")
    );
    assert_eq!(project.states(&broken), ["pending", "failure"]);
    assert_eq!(
        project.site.column("pods", "/spec/containers/0/image"),
        ["redis:7"; 3]
    );
    assert_eq!(
        project.site.column(
            SETS,
            "/spec/volumeClaimTemplates/0/spec/resources/requests/storage"
        ),
        ["1Gi"]
    );
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn a_commit_that_times_out_turns_red_and_then_green_if_it_ends_after_all() {
    let project = Project::new("timeout");
    let sha = project.push(&Redis::new().spec("replicas", 1).image("redis:slow").text());
    let _repot = project.sync().args(&["--timeout", "1s"]).spawn();

    project.wait_until(&sha, "success");
    let statuses = project.repository.statuses(&sha);
    assert!(
        statuses.iter().any(|it| it.state == "failure"
            && it.description.contains("no progress for 1s")
            && it.description.contains("redis-0")),
        "{statuses:?}"
    );
}

#[test]
fn a_commit_that_fails_to_parse_turns_red_and_the_last_good_one_stays_enforced() {
    let project = Project::new("parse");
    project.push_value("1");
    let mut repot = project.sync().spawn();
    project.wait_for_value("1");

    let bad = project.repository.push(
        "Break it",
        &[("prod/db.yaml", "kind: ConfigMap\ndata: a: b\n")],
    );
    assert!(
        project
            .wait_until(&bad, "failure")
            .description
            .contains("prod/db.yaml:2: syntax error")
    );
    for _ in 0..2 {
        project.site.ns.delete("configmaps", "a", "Background");
        project.wait_for_value("1");
    }
    assert_eq!(repot.output().stderr.matches("syntax error").count(), 1);
    assert_eq!(project.states(&bad).last().unwrap(), "failure");
}

#[test]
fn once_posts_a_status_only_when_it_changes() {
    let project = Project::new("once");
    let sha = project.push_value("1");
    for _ in 0..2 {
        project
            .sync()
            .args(&["--once", "--commit-status-context", "prod"])
            .run()
            .succeeded();
    }
    assert_eq!(project.states(&sha), ["pending", "success"]);
    assert_eq!(project.wait_until(&sha, "success").context, "prod");

    let bad = project.push("a: [");
    project.sync().args(&["--once"]).run().failed();
    assert_eq!(project.states(&bad), ["pending", "failure"]);
}

#[test]
fn a_wait_for_a_person_ends_at_the_timeout_however_often_it_is_planned_anew() {
    let (project, old) = (
        Project::new("person"),
        Redis::new().claim("storageClassName", "offline"),
    );
    let once = || project.sync().args(&["--once"]);
    project.push(&old.text());
    once().run().succeeded();
    project.push(&old.size("2Gi").orphan().text());
    once()
        .args(&["--timeout", "12s"])
        .run()
        .failed()
        .says("waiting for you")
        .says("file systems have yet to grow");
}

#[test]
fn a_commit_that_was_overtaken_while_repot_was_down_does_not_stay_pending() {
    let project = Project::new("restart");
    let broken = project.push(
        &Redis::new()
            .spec("replicas", 1)
            .image("redis:broken")
            .text(),
    );
    let mut repot = project.sync().spawn();
    repot.wait_until_it_says("ImagePullBackOff");
    repot.terminate();
    repot.finish().succeeded();
    assert_eq!(project.states(&broken), ["pending"]);

    project.push(&Redis::new().spec("replicas", 1).text());
    project.sync().args(&["--once"]).run().succeeded();
    assert_eq!(project.states(&broken), ["pending", "failure"]);
}

#[test]
fn ref_and_path_choose_what_is_synced_from_a_local_repository() {
    let project = Project::new("refs");
    let push = |value: &str| {
        project.repository.push(
            "Change",
            &[
                (
                    "prod/a.yaml",
                    &config_map("a", json!({"k": value})).to_string(),
                ),
                ("other.yaml", "a: ["),
            ],
        )
    };
    let git = |arguments: &[&str]| project.repository.git(arguments);
    let first = push("first");
    push("tagged");
    git(&["tag", "--annotate", "--message", "v1", "v1"]);
    push("branched");
    git(&["branch", "next"]);
    git(&["branch", "both"]);
    git(&["tag", "both"]);
    push("head");

    let local = project.repository.work_tree().to_str().unwrap();
    let sync = |more: &[&str]| {
        project
            .site
            .repot(&[
                "sync", "--once", "--name", "app", "--path", "prod", "--repo", local,
            ])
            .args(more)
            .run()
    };
    for (reference, value) in [
        (first.as_str(), "first"),
        ("v1", "tagged"),
        (&first[..9], "first"),
        ("next", "branched"),
        ("main", "head"),
        ("refs/tags/both", "branched"),
    ] {
        sync(&["--ref", reference]).succeeded();
        assert_eq!(
            project.site.get("configmaps", "a")["data"]["k"],
            value,
            "{reference}"
        );
    }
    sync(&["--ref", "both"])
        .failed()
        .says("both is both a branch and a tag");
    sync(&["--ref", "absent"])
        .failed()
        .says("has no branch, tag or commit absent");
    sync(&[]).succeeded();
    assert_eq!(project.site.get("configmaps", "a")["data"]["k"], "head");
}

#[test]
fn a_force_push_is_followed() {
    let project = Project::new("force");
    let first = project.push_value("1");
    project.push_value("2");
    let _repot = project.fetching().spawn();
    project.wait_for_value("2");

    project
        .repository
        .git(&["push", "--force", "origin", &format!("{first}:main")]);
    project.wait_for_value("1");
}

#[test]
fn a_symlink_may_not_leave_the_repository() {
    let project = Project::new("symlink");
    let outside = tempfile::tempdir().unwrap();
    std::fs::write(
        outside.path().join("a.yaml"),
        config_map("a", json!({})).to_string(),
    )
    .unwrap();
    for (link, target) in [
        ("file.yaml", outside.path().join("a.yaml")),
        ("folder", outside.path().to_owned()),
    ] {
        std::os::unix::fs::symlink(target, project.repository.work_tree().join(link)).unwrap();
    }
    project.repository.push("Link", &[]);

    project
        .site
        .refuse_run(project.fetching().args(&["--once"]))
        .says("file.yaml: it leads out")
        .says("folder: it leads out");
}

#[test]
fn wrong_tokens_each_give_one_line_and_the_right_ones_are_picked_up() {
    let project = Project::new("tokens");
    let sha = project.push_value("1");
    let repot = project
        .sync()
        .env("REPOT_GIT_PASSWORD", "")
        .env("REPOT_COMMIT_STATUS_TOKEN", "");
    let repot = repot
        .env("REPOT_GIT_PASSWORD_FILE", "git")
        .env("REPOT_COMMIT_STATUS_TOKEN_FILE", "forge")
        .file("git", "hunter2")
        .file("forge", "hunter2");
    let folder = repot.folder().to_owned();
    let correct = |name: &str| {
        std::fs::write(folder.join("next"), format!("{}\n", project.gitea.token())).unwrap();
        std::fs::rename(folder.join("next"), folder.join(name)).unwrap();
    };
    let mut repot = repot.spawn();

    repot.wait_until_it_says("does not accept REPOT_GIT_PASSWORD");
    correct("git");
    repot.wait_until_it_says("does not accept REPOT_COMMIT_STATUS_TOKEN");
    project.wait_for_value("1");
    correct("forge");
    project.wait_until(&sha, "success");
    assert_eq!(
        repot
            .output()
            .omits("hunter2")
            .omits(project.gitea.token())
            .stderr
            .matches("error: ")
            .count(),
        2
    );

    project
        .sync()
        .env("REPOT_COMMIT_STATUS_TOKEN", "hunter2")
        .args(&["--once"])
        .run()
        .failed()
        .says("REPOT_COMMIT_STATUS_TOKEN");
}

#[test]
fn https_needs_a_trusted_certificate() {
    let gitea = Gitea::start_tls().unwrap();
    let project = Project::on(Lab::shared(), &gitea, "https");
    let sha = project.push_value("1");

    project
        .site
        .refuse_run(project.fetching().args(&["--once"]))
        .says("its certificate is not trusted");
    project
        .sync()
        .env("SSL_CERT_FILE", gitea.ca_file().unwrap())
        .args(&["--once"])
        .run()
        .succeeded();
    assert_eq!(project.states(&sha), ["pending", "success"]);
}

#[test]
fn a_sync_outlasts_an_unreachable_cluster_remote_and_forge() {
    let (lab, gitea) = (Lab::start().unwrap(), Gitea::start().unwrap());
    let project = Project::on(&lab, &gitea, "outage");
    let sha = project.push_value("1");
    lab.stop_api_server();
    let mut repot = project.sync().args(&["--listen", "127.0.0.1:0"]).spawn();
    repot.wait_until_it_says("error: cannot reach the cluster");
    let address = &repot.address();
    assert_eq!(
        [
            http::get(address, "/healthz").0,
            http::get(address, "/readyz").0
        ],
        [200, 503]
    );
    project.wait_until(&sha, "pending");

    gitea.stop();
    repot.wait_until_it_says("error: cannot fetch");
    lab.start_api_server();
    repot.wait_until_it_says("error: cannot post the commit status");
    project.wait_for_value("1");
    assert_eq!(http::get(address, "/readyz").0, 200);

    gitea.restart();
    project.wait_until(&sha, "success");
    project.wait_until(&project.push_value("2"), "success");
    repot
        .output()
        .says("the cluster answers again")
        .says("the remote answers again")
        .says("the forge answers again");
}
