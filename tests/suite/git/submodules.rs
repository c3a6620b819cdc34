//! Submodules, whose URLs anyone who can push may choose.

use std::fs;

use lab::{Lab, Repository, SshKey};
use serde_json::json;

use super::{SECURE, answering, listen, over_ssh};
use crate::support::{Project, Tenant, objects::config_map};

/// Pushes a commit whose submodule `vendor` is `commit` of `url`.
pub fn link(parent: &Repository, url: &str, commit: &str) -> String {
    fs::create_dir_all(parent.work_tree().join("vendor")).unwrap();
    parent.git(&[
        "update-index",
        "--add",
        "--cacheinfo",
        &format!("160000,{commit},vendor"),
    ]);
    let modules = format!("[submodule \"a.name\"]\r\n\tpath = vendor\r\n\turl = {url}");
    parent.push("Link", &[(".gitmodules", &modules)])
}

/// Another private repository beside the project's, and its relative URL.
pub fn neighbour<'a>(project: &Project<'a>, name: &str) -> (Repository<'a>, String) {
    let name = format!("{}-{name}", project.site.ns.name());
    (project.gitea.repository(&name), format!("../{name}.git"))
}

fn push(repository: &Repository, name: &str, value: &str) -> String {
    repository.push(
        "Change",
        &[(
            "app.yaml",
            &config_map(name, json!({"k": value})).to_string(),
        )],
    )
}

#[test]
fn nested_submodules_are_fetched_at_their_commits_over_https_and_ssh() {
    let project = Project::on(Lab::shared(), &SECURE, "modules");
    let ((middle, middle_url), (inner, inner_url)) =
        (neighbour(&project, "middle"), neighbour(&project, "inner"));
    let pin = |value: &str| {
        let pinned = push(&inner, "a", value);
        push(&inner, "a", "newer");
        link(
            &project.repository,
            &middle_url,
            &link(&middle, &inner_url, &pinned),
        );
    };
    push(&middle, "b", "");
    pin("1");
    let repot = project
        .fetching()
        .env("REPOT_GIT_CA_FILE", SECURE.ca_file().unwrap())
        .spawn();
    project.wait_for_value("1");
    pin("2");
    project.wait_for_value("2");
    repot.terminate();
    repot.finish().succeeded();

    pin("3");
    let key = SshKey::new(&[]);
    for repository in [&project.repository, &middle, &inner] {
        repository.add_deploy_key(&key);
    }
    over_ssh(
        &project,
        &project.repository.ssh_url(),
        &key,
        &SECURE.known_hosts(),
    )
    .run()
    .succeeded();
    project.wait_for_value("3");
    assert_eq!(project.site.names("configmaps"), ["a", "b"]);
}

#[test]
fn a_submodule_on_another_server_gets_no_credentials_and_may_be_left_out() {
    let project = Project::new("foreign");
    let (url, heads) = listen(answering(
        "401 Unauthorized\r\nWWW-Authenticate: Basic".into(),
    ));
    let sha = project.push_value("1");
    link(&project.repository, &format!("{url}/a.git"), &sha);
    let sync = || project.fetching().args(&["--once"]);
    sync().run().failed().says("vendor: cannot fetch");
    let seen = heads.lock().join("\n");
    assert!(
        seen.contains("get /a.git") && !seen.contains("authorization"),
        "{seen}"
    );

    link(
        &project.repository,
        &format!("{url}/a.git\n\tupdate = none"),
        &sha,
    );
    sync().run().succeeded().says("vendor: skipped");

    link(&project.repository, "ssh://localhost:1/a.git", &sha);
    sync().run().failed().says("credentials go only to");
}

#[test]
fn a_tenants_submodule_reaches_no_local_path_and_no_unlisted_host() {
    let tenant = Tenant::new("confined");
    let (other, _) = neighbour(&tenant, "other");
    let (commit, local) = (push(&other, "b", ""), other.work_tree().display());
    let (url, heads) = listen(answering("404 Not Found".into()));
    tenant.push_value("1");
    tenant.declare("app", &json!({}));
    let host = tenant.gitea.url().trim_start_matches("http://");
    let _controller = tenant.controller().args(&["--allow-host", host]).spawn();
    tenant.wait_until_ready("app");

    for (url, words) in [
        (local.to_string(), "may name a local path"),
        (format!("file://{local}"), "may name a local path"),
        (format!("{url}/a.git"), "is not allowed"),
        (
            format!("{}/a.git", url.replace("http", "ssh")),
            "is not allowed",
        ),
        (
            format!("x\n[include]\npath = {local}/.git/config"),
            "includes another file",
        ),
    ] {
        let sha = link(&tenant.repository, &url, &commit);
        let description = tenant.wait_until(&sha, "failure").description;
        assert!(description.contains(words), "{description}");
    }
    assert_eq!(heads.lock().len(), 0);
    assert_eq!(tenant.site.names("configmaps"), ["a"]);
}

#[test]
fn a_repository_and_its_submodules_share_the_size_limit() {
    let project = Project::new("heavy");
    let (other, url) = neighbour(&project, "other");
    let large = "0".repeat(120_000);
    project.push_value("1");
    project.repository.push("Grow", &[("large.bin", &large)]);
    let sync = || {
        project
            .fetching()
            .args(&["--once", "--max-repo-size", "200KiB"])
            .run()
    };
    sync().succeeded();

    link(
        &project.repository,
        &url,
        &other.push("Grow", &[("large.bin", &large)]),
    );
    sync()
        .failed()
        .says("with its submodule")
        .says("larger than the limit");
}
