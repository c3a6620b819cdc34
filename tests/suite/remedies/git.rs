//! Repositories, submodules and their credentials.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    os::unix::fs::symlink,
    process::Command,
    thread,
};

use lab::{Lab, SshKey};
use serde_json::json;

use super::between;
use crate::{
    git::SECURE,
    support::{Project, Repot, http, objects::config_map, tools},
};

/// Commits without a push, which would cost the server more than the rest of a test.
pub fn commit(project: &Project, files: &[(&str, &str)]) -> String {
    let repository = &project.repository;
    for (name, text) in files {
        let path = repository.work_tree().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    repository.git(&["add", "--all"]);
    repository.git(&["commit", "--allow-empty", "--message", "Change"]);
    repository.git(&["rev-parse", "HEAD"])
}

/// Commits the submodule `vendor`. `rest` follows its path in `.gitmodules`.
pub fn link(project: &Project, pinned: &str, rest: &str) {
    let (repository, entry) = (&project.repository, format!("160000,{pinned},vendor"));
    fs::create_dir_all(repository.work_tree().join("vendor")).unwrap();
    repository.git(&["update-index", "--add", "--cacheinfo", &entry]);
    let modules = format!("[submodule \"vendor\"]\npath = vendor\n{rest}\n");
    commit(project, &[(".gitmodules", &modules)]);
}

fn map(name: &str) -> String {
    config_map(name, json!({})).to_string()
}

fn planning(project: &Project, repo: &str) -> Repot {
    (project.site).repot(&["plan", "--name", "app", "--repo", repo])
}

fn locally(project: &Project) -> Repot {
    planning(project, project.repository.work_tree().to_str().unwrap())
}

#[test]
fn a_ref_a_path_and_a_folder_for_the_clone_are_put_right() {
    let project = Project::new("refs");
    let git = |arguments: &[&str]| project.repository.git(arguments);
    let plan = |flags: &[&str]| locally(&project).args(flags).run();
    let files = [("deploy/a.yaml", &*map("a"))];
    commit(&project, &files);
    git(&["checkout", "--orphan", "unborn"]);
    plan(&[]).failed().says("push one, or name another ref");
    plan(&["--ref", "main"]).succeeded();
    commit(&project, &files);
    plan(&[]).succeeded();

    git(&["tag", "main"]);
    let message = plan(&["--ref", "main"]).failed().stderr;
    for reference in between(&message, "set the ref to ", "\n").split(" or ") {
        plan(&["--ref", reference]).succeeded();
    }

    (plan(&["--path", "/deploy"]).failed()).says("without a leading / or ..");
    plan(&["--path", "deploy"]).succeeded();

    let cramped = locally(&project).env("TMPDIR", "absent");
    cramped.run().failed().says("set TMPDIR to a folder");
    let roomy = tempfile::tempdir().unwrap();
    let roomy = locally(&project).env("TMPDIR", roomy.path()).run();
    roomy.succeeded();
}

#[test]
fn what_leads_out_of_the_repository_is_committed_itself() {
    let project = Project::new("outside");
    let outside = tools::folder(&[("a.yaml", map("a"))]);
    let (target, remedy) = (outside.path().join("a.yaml"), "commit the files themselves");
    let plan = || locally(&project).equipped().run();
    let link = project.repository.work_tree().join("a.yaml");
    symlink(&target, &link).unwrap();
    commit(&project, &[]);
    plan().failed().says(remedy);
    fs::remove_file(link).unwrap();
    commit(&project, &[("a.yaml", &map("a"))]);
    plan().succeeded();

    let resources = format!("resources: ['{}']", target.display());
    commit(&project, &[("kustomization.yaml", &resources)]);
    plan().failed().says(remedy);
    commit(&project, &[("kustomization.yaml", "resources: [a.yaml]")]);
    plan().succeeded();
}

#[test]
fn a_large_repository_needs_a_higher_limit_or_gives_its_manifests_to_another() {
    let [large, small] = ["large", "small"].map(Project::new);
    let (manifest, filler) = (map("a"), "0".repeat(300_000));
    commit(&large, &[("a.yaml", &manifest), ("large.bin", &filler)]);
    commit(&small, &[("a.yaml", &manifest)]);
    let sync = |project: &Project, limit: &str| {
        let repo = project.repository.work_tree().to_str().unwrap();
        let repot = large.site.repot(&["sync", "--once", "--name", "app"]);
        (repot.args(&["--repo", repo, "--max-repo-size", limit])).run()
    };
    (sync(&large, "200KiB").failed()).says("a repository of their own, or raise --max-repo-size");
    sync(&small, "200KiB").succeeded();
    sync(&large, "1MiB").succeeded();
}

fn make_public(project: &Project) {
    let (gitea, body) = (project.gitea, r#"{"private": false}"#);
    let request = format!(
        "PATCH /api/v1/repos/{}/{} HTTP/1.0\r\nAuthorization: token {}\r\n\
         Content-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
        gitea.user(),
        project.site.ns.name(),
        gitea.token(),
        body.len()
    );
    let address = gitea.url().trim_start_matches("http://");
    assert_eq!(http::send(address, request.as_bytes()).0, 200);
}

#[test]
fn a_submodule_is_fetched_once_its_entry_is_mended() {
    let project = Project::new("entries");
    let (repository, name) = (&project.repository, project.site.ns.name());
    let pinned = commit(&project, &[("a.yaml", &map("inner"))]);
    commit(&project, &[("a.yaml", &map("outer"))]);
    let plan = |entry: &str| {
        link(&project, &pinned, entry);
        locally(&project).run()
    };
    let relative = format!("url = ../{name}");

    (plan(&format!("{relative}\n[include]\npath = more")).failed()).says("remove the include");
    let command = between(&plan("[broken").failed().stdout, "`git ", "`");
    let arguments: Vec<_> = command.split(' ').collect();
    let (work_tree, no_cluster) = (repository.work_tree(), "".as_ref());
    tools::run("git", &arguments, work_tree, no_cluster).says("line 3");

    let over_ssh = "url = ssh://git.invalid/a.git";
    (plan(over_ssh).failed()).says("a relative or a public HTTPS URL in .gitmodules, or update");
    plan(&format!("{over_ssh}\nupdate = none")).succeeded();
    plan(&relative).succeeded().says("/inner");

    make_public(&project);
    let remotely = |url: &str| {
        link(&project, &pinned, &format!("url = {url}"));
        repository.git(&["push"]);
        planning(&project, repository.url()).run()
    };
    (remotely(work_tree.to_str().unwrap()).failed()).says("correct it in .gitmodules");
    remotely(repository.url()).succeeded().says("/inner");
}

#[test]
fn ssh_works_once_each_message_is_followed_in_turn() {
    let (project, key) = (
        Project::on(Lab::shared(), &SECURE, "ssh-steps"),
        SshKey::new(&[]),
    );
    project.push_value("1");
    let plan = |hosts: &str, identity: &str| {
        planning(&project, &project.repository.ssh_url())
            .env("REPOT_GIT_KNOWN_HOSTS", hosts)
            .env("REPOT_GIT_IDENTITY", identity)
            .run()
    };
    let (other, identity) = (format!("git.invalid {}", key.public()), key.private());
    (plan("", "").failed()).says("put it in REPOT_GIT_KNOWN_HOSTS");
    (plan(&other, "").failed()).says("put it in REPOT_GIT_IDENTITY");

    let message = plan(&other, &identity).failed().stderr;
    let arguments = between(&message, "`ssh-keyscan ", "`");
    let scan = Command::new(lab::ssh_keyscan_program().unwrap())
        .args(arguments.split(' '))
        .output();
    let hosts = other + &String::from_utf8(scan.unwrap().stdout).unwrap();
    (plan(&hosts, &identity).failed()).says("add its public key to the repository");
    project.repository.add_deploy_key(&key);
    plan(&hosts, &identity).succeeded();
}

/// A server on loopback that grants the installation 42 this token, and has a page at `/site`.
fn github(token: &str) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let grant = json!({"token": token, "expires_at": "2999-01-01T00:00:00Z"}).to_string();
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let (code, body) = match head[0].split(' ').nth(1).unwrap() {
                "/api/v3/app/installations/42/access_tokens" => (201, &*grant),
                path if path.starts_with("/site") => (200, "<html>"),
                _ => (404, ""),
            };
            write!(stream, "HTTP/1.0 {code} Answer\r\n\r\n{body}").unwrap();
        }
    });
    url
}

#[test]
fn a_github_app_gets_its_token_once_its_url_and_installation_are_right() {
    let project = Project::new("app-url");
    project.push_value("1");
    let key = SshKey::new(&["-t", "rsa", "-b", "2048", "-m", "PEM"]).private();
    let server = github(project.gitea.token());
    let plan = |base: &str, installation: &str| {
        planning(&project, project.repository.url())
            .env("REPOT_GITHUB_APP_ID", "7")
            .env("REPOT_GITHUB_APP_PRIVATE_KEY", &key)
            .env("REPOT_GITHUB_APP_INSTALLATION_ID", installation)
            .env("REPOT_GITHUB_APP_BASE_URL", base)
            .run()
    };
    let (api, page) = (format!("{server}/api/v3"), format!("{server}/site"));
    for (base, installation, remedy) in [
        (&api["http://".len()..], "42", "https://HOST/api/v3"),
        (&page, "42", "check the App's base URL"),
        (&server, "42", "and the App's base URL"),
        (&api, "41", "check REPOT_GITHUB_APP_INSTALLATION_ID"),
    ] {
        plan(base, installation).failed().says(remedy);
    }
    plan(&api, "42").succeeded();
}
