//! Addresses as forges print them, and servers that move, dribble or speak another format.

use std::{
    fs,
    io::Write,
    net::{TcpListener, TcpStream},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{answering, at, listen, over_ssh};
use crate::support::{Project, Repot, Running, Tenant, objects::config_map};

fn once(project: &Project, repo: &str) -> Repot {
    (project.site).repot(&["sync", "--once", "--name", "app", "--repo", repo])
}

#[test]
fn the_user_in_a_url_goes_with_the_password_and_is_never_shown() {
    let project = Project::new("url-user");
    project.push_value("1");
    let sync = |user: &str| {
        let url = project
            .repository
            .url()
            .replace("//", &format!("//{user}@"));
        once(&project, &url).env("REPOT_GIT_PASSWORD", project.gitea.password())
    };
    sync(project.gitea.user()).run().succeeded();
    sync("hunter2")
        .run()
        .failed()
        .says("does not accept")
        .omits("hunter2");
    sync("org")
        .env("REPOT_GIT_USERNAME", project.gitea.user())
        .run()
        .succeeded();
}

#[test]
fn a_gitsync_may_name_a_user_and_no_password_or_token() {
    let tenant = Tenant::new("spec-user");
    for (user, is_taken) in [
        ("org", true),
        ("me:hunter2", false),
        ("ghp_hunter2", false),
        (&"a1".repeat(20), false),
    ] {
        let repo = format!("https://{user}@git.invalid:8443/org/p/_git/r");
        let manifest = tenant.manifest("app", &json!({"repo": repo})).to_string();
        let answer =
            (tenant.site.ns).try_kubectl(&["create", "--dry-run=server", "-f", "-"], &manifest);
        assert_eq!(answer.is_ok(), is_taken, "{user}");
    }
}

#[test]
fn a_renamed_repository_is_fetched_and_gets_its_statuses_under_its_old_name() {
    let mut project = Project::new("renamed");
    let (sha, sync) = (project.push_value("1"), project.sync());
    let name = format!("{}-new", project.site.ns.name());
    project.repository.rename(&name);
    sync.args(&["--once"]).run().succeeded();
    assert_eq!(project.states(&sha), ["pending", "success"]);
}

#[test]
fn a_redirect_to_a_sign_in_page_means_a_bad_token() {
    let project = Project::new("sign-in");
    let (page, heads) = listen(answering("203 Sign In".into()));
    let (url, _) = listen(answering(format!("302 Found\r\nLocation: {page}/_signin")));
    at(&project, &url)
        .run()
        .failed()
        .says("it does not accept REPOT_GIT_PASSWORD");
    assert_eq!(heads.lock().len(), 0);
}

#[test]
fn a_local_repository_may_have_a_colon_in_its_path() {
    let (project, folder) = (Project::new("colon"), tempfile::tempdir().unwrap());
    let map = config_map("a", json!({"k": "1"})).to_string();
    project
        .repository
        .push("Add", &[("a:b/system:view.yaml", &map)]);
    let path = folder.path().join("12:00 100%");
    std::os::unix::fs::symlink(project.repository.work_tree(), &path).unwrap();
    once(&project, path.to_str().unwrap()).run().succeeded();
    project.wait_for_value("1");
}

#[test]
fn a_kustomization_may_name_files_with_a_colon() {
    let kustomization = "resources: ['system:view.yaml', 'base:1']\n\
        configMapGenerator: [{name: c, files: ['k=me@host:22.txt', github.com.crt]}]";
    Repot::new(&["render", "."])
        .equipped()
        .file("kustomization.yaml", kustomization)
        .file(
            "system:view.yaml",
            config_map("a", json!({"k": "first"})).to_string(),
        )
        .file("base:1/kustomization.yaml", "resources: [b.yaml]")
        .file(
            "base:1/b.yaml",
            config_map("b", json!({"k": "second"})).to_string(),
        )
        .files(&[("me@host:22.txt", "third"), ("github.com.crt", "fourth")])
        .run()
        .succeeded()
        .says("first")
        .says("second")
        .says("third")
        .says("fourth");
}

#[test]
fn a_sha_256_repository_is_named_as_one() {
    let (project, folder) = (Project::new("sha256"), tempfile::tempdir().unwrap());
    let path = folder.path().to_str().unwrap();
    let git = |arguments: &[&str]| project.repository.git(&[&["-C", path], arguments].concat());
    git(&["init", "--object-format=sha256"]);
    fs::write(folder.path().join("a.yaml"), "").unwrap();
    git(&["add", "."]);
    git(&[
        "-c",
        "user.name=a",
        "-c",
        "user.email=a@example.com",
        "commit",
        "--message=a",
    ]);
    let refs = git(&["upload-pack", "--stateless-rpc", "--advertise-refs", "."]);
    let (url, _) = listen(move |_, mut stream| {
        write!(
            stream,
            "{ADVERTISEMENT}001e# service=git-upload-pack\n0000{refs}"
        )
        .unwrap();
    });
    for repo in [path, &url] {
        once(&project, repo)
            .run()
            .failed()
            .says("is a SHA-256 repository")
            .says("--object-format=sha1");
    }
}

const ADVERTISEMENT: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\n\
    Content-Type: application/x-git-upload-pack-advertisement\r\n\r\n";

/// Sends `start`, and then five bytes a second until the client has gone.
fn dribble(mut stream: TcpStream, start: &'static str) {
    thread::spawn(move || {
        let _ = stream.write_all(start.as_bytes());
        while stream.write_all(b"f").is_ok() {
            thread::sleep(Duration::from_millis(200));
        }
    });
}

#[track_caller]
fn assert_ends_soon(repot: Running) {
    let start = Instant::now();
    repot.terminate();
    repot.finish();
    assert!(
        start.elapsed() < Duration::from_secs(9),
        "{:?}",
        start.elapsed()
    );
}

#[test]
fn a_server_that_dribbles_is_spoken_of_and_holds_up_no_exit() {
    let (project, key) = (Project::new("dribble"), lab::SshKey::new(&[]));
    let (web, _) = listen(|_, stream| dribble(stream, ADVERTISEMENT));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || dribble(listener.accept().unwrap().0, "SSH-2.0-"));
    let (ssh, known) = (
        format!("ssh://127.0.0.1:{port}/a"),
        format!("[127.0.0.1]:{port} {}", key.public()),
    );

    for mut repot in
        [once(&project, &web), over_ssh(&project, &ssh, &key, &known)].map(Repot::spawn)
    {
        repot.wait_until_it_says("has lasted 10s");
        assert_ends_soon(repot);
    }
}

#[test]
fn a_forge_that_dribbles_holds_up_no_exit() {
    let project = Project::new("slow-forge");
    let (api, _) = listen(|_, stream| dribble(stream, "HTTP/1.1 200 OK\r\n\r\n"));
    project.push_value("1");
    let repot = project
        .sync()
        .args(&["--commit-status-api-url", &api])
        .spawn();
    project.wait_for_value("1");
    project.push_value("2");
    project.wait_for_value("2");
    assert_ends_soon(repot);
}

#[test]
fn a_dependency_on_the_same_branch_is_known_however_it_is_spelt() {
    let tenant = Tenant::new("spelling");
    let file = |name: &str, value: &str| config_map(name, json!({"k": value})).to_string();
    let push = |base: &str, value: &str| {
        (tenant.repository).push(
            "Change",
            &[("base/a.yaml", base), ("app/a.yaml", &file("a", value))],
        )
    };
    push(&file("base", "1"), "1");
    let repo = format!("{}/", tenant.repository.url().trim_end_matches(".git"));
    // It learns of each commit only from the sync that waits for it.
    tenant.declare("base", &json!({"repo": repo, "ref": "refs/heads/main", "path": "base", "interval": "1h", "commitStatus": null}));
    let _controller = tenant
        .start(&json!({"path": "app", "dependsOn": [{"name": "base"}], "commitStatus": null}));

    push(&file("base", "2"), "2");
    tenant.wait_for_value("2");
    assert_eq!(tenant.site.get("configmaps", "base")["data"]["k"], "2");

    // One on another branch is never at this commit, and only has to be ready.
    tenant.repository.git(&["push", "origin", "main:other"]);
    tenant.declare(
        "base",
        &json!({"ref": "other", "path": "base", "commitStatus": null}),
    );
    push(&file("base", "3"), "3");
    tenant.wait_for_value("3");
}
