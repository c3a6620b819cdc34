//! Git as people use it, on real Gitea with real git, ssh-keygen and gpg.

mod lfs;
mod servers;
mod signatures;
mod submodules;
mod tls;

use std::{
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    sync::{Arc, LazyLock},
    thread,
};

use lab::{Gitea, Lab, SshKey};
use parking_lot::Mutex;
use serde_json::json;

use crate::support::{Project, Repot, Tenant};

/// It serves HTTPS and SSH.
pub static SECURE: LazyLock<Gitea> = LazyLock::new(|| Gitea::start_ssh().unwrap());

/// As an editor on Windows would save it.
fn mangled(text: &str) -> String {
    format!("\u{feff}{}", text.trim().replace('\n', "\r\n"))
}

/// A server on loopback. It gives its URL, and the head of each request, which `answer` is given too.
fn listen(answer: impl Fn(&str, TcpStream) + Send + 'static) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, heads) = (
        TcpListener::bind("127.0.0.1:0").unwrap(),
        Arc::<Mutex<Vec<_>>>::default(),
    );
    let found = (
        format!("http://{}", listener.local_addr().unwrap()),
        heads.clone(),
    );
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head = lines
                .take_while(|it| !it.is_empty())
                .collect::<Vec<_>>()
                .join("\n")
                .to_lowercase();
            heads.lock().push(head.clone());
            answer(&head, stream);
        }
    });
    found
}

fn answering(start: String) -> impl Fn(&str, TcpStream) {
    move |_, mut stream| {
        write!(
            stream,
            "HTTP/1.1 {start}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
        )
        .unwrap();
    }
}

/// One run with statuses, for the project's repository as another server has it.
fn at(project: &Project, server: &str) -> Repot {
    let url = project
        .repository
        .url()
        .replace(project.gitea.url(), server);
    project
        .site
        .repot(&["sync", "--once", "--name", "app", "--repo", &url])
        .args(&["--commit-status", "gitea"])
        .env("REPOT_GIT_PASSWORD", project.gitea.token())
        .env("REPOT_COMMIT_STATUS_TOKEN", project.gitea.token())
}

fn over_ssh(project: &Project, url: &str, key: &SshKey, known_hosts: &str) -> Repot {
    project
        .site
        .repot(&["sync", "--once", "--name", "app", "--repo", url])
        .env("REPOT_GIT_IDENTITY_FILE", "key")
        .env("REPOT_GIT_KNOWN_HOSTS_FILE", "hosts")
        .file("key", mangled(&key.private()))
        .file("hosts", mangled(known_hosts))
}

#[test]
fn ssh_takes_each_kind_of_key_and_whichever_host_key_is_known() {
    let project = Project::on(Lab::shared(), &SECURE, "ssh");
    let (url, hosts) = (project.repository.ssh_url(), SECURE.known_hosts());
    let kinds: [&[&str]; 4] = [
        &[],
        &["-N", "open sesame"],
        &["-t", "rsa", "-b", "3072", "-m", "PEM"],
        &["-t", "ecdsa", "-b", "384", "-m", "PKCS8"],
    ];
    for (number, options) in kinds.into_iter().enumerate() {
        let key = SshKey::new(options);
        project.repository.add_deploy_key(&key);
        project.push_value(&number.to_string());
        let line = hosts.lines().cycle().nth(number).unwrap();
        let known = if number == 0 {
            key.hash_hosts(&format!("{line}\n"))
        } else {
            format!("# ours\n{line}")
        };
        let mut sync = over_ssh(&project, &url, &key, &known);
        if let ["-N", passphrase] = options {
            over_ssh(&project, &url, &key, &known)
                .run()
                .failed()
                .says("passphrase");
            sync = sync.env("REPOT_GIT_PASSWORD", passphrase);
        }
        sync.run().succeeded();
        project.wait_for_value(&number.to_string());
    }
}

#[test]
fn ssh_refuses_an_unknown_or_changed_host_key_and_names_a_wrong_key_or_path() {
    let project = Project::on(Lab::shared(), &SECURE, "host-key");
    let (key, stranger) = (SshKey::new(&[]), SshKey::new(&[]));
    project.repository.add_deploy_key(&key);
    project.push_value("1");
    let (url, hosts) = (project.repository.ssh_url(), SECURE.known_hosts());
    let changed = format!("{} {}", hosts.split(' ').next().unwrap(), stranger.public());
    for (repot, words) in [
        (
            over_ssh(&project, &url, &key, &changed),
            "its host key has changed: SHA256:",
        ),
        (
            over_ssh(&project, &url, &key, &hosts).env("REPOT_GIT_KNOWN_HOSTS_FILE", ""),
            "cannot be checked without known_hosts",
        ),
        (
            over_ssh(&project, &url, &key, &hosts.replace("127.0.0.1", "other")),
            "has no key for [127.0.0.1]:",
        ),
        (
            over_ssh(&project, &url, &stranger, &hosts),
            "does not accept REPOT_GIT_IDENTITY",
        ),
        (
            over_ssh(&project, &url.replace(".git", "-absent.git"), &key, &hosts),
            "the server hung up. ",
        ),
    ] {
        project
            .site
            .refuse_run(repot)
            .says(words)
            .omits("PRIVATE KEY");
    }
}

#[test]
fn a_flux_secret_serves_ssh_and_a_changed_host_key_leaves_the_last_revision_enforced() {
    let tenant = Tenant::on(Lab::shared(), &SECURE, "flux-ssh");
    let key = SshKey::new(&[]);
    tenant.repository.add_deploy_key(&key);
    tenant.push_value("1");
    let secret = |hosts: &str| {
        tenant.secret("ssh", json!({"identity": key.private(), "identity.pub": key.public(), "known_hosts": hosts, "password": ""}));
    };
    let hosts = SECURE.known_hosts();
    secret(&hosts);
    let _controller = tenant.start(&json!({"repo": tenant.repository.ssh_url(), "secretRef": {"name": "ssh"}, "commitStatus": null}));
    tenant.push_value("2");
    tenant.wait_for_value("2");

    secret(&format!(
        "{} {}",
        hosts.split(' ').next().unwrap(),
        key.public()
    ));
    tenant.wait_for_reason("app", "SourceFailed", "its host key has changed");
    tenant.push_value("3");
    tenant.site.ns.delete("configmaps", "a", "Background");
    tenant.wait_for_value("2");
}

#[test]
fn one_syncs_authority_is_not_trusted_for_another() {
    let tenant = Tenant::on(Lab::shared(), &SECURE, "authority");
    let sha = tenant.push_value("1");
    let ca = fs::read_to_string(SECURE.ca_file().unwrap()).unwrap();
    tenant.secret(
        "trusting",
        json!({"bearerToken": SECURE.token(), "ca.crt": mangled(&ca)}),
    );
    let _controller = tenant.start(&json!({"secretRef": {"name": "trusting"}}));
    tenant.wait_until(&sha, "success");

    tenant.declare("other", &json!({"commitStatus": null}));
    tenant.wait_for_reason("other", "SourceFailed", "its certificate is not trusted");
    tenant.secret("git", json!({"password": SECURE.token(), "caFile": "junk"}));
    tenant.wait_for_reason("other", "SourceFailed", "holds no certificate");
    tenant.secret("git", json!({"password": SECURE.token(), "caFile": ca}));
    tenant.wait_until_ready("other");
}

#[test]
fn fetches_and_statuses_go_through_the_proxy_unless_the_host_is_exempt() {
    let project = Project::on(Lab::shared(), &SECURE, "proxy");
    let (proxy, heads) = listen(|head, mut client| {
        let port = head.split([' ', ':']).nth(2).unwrap().parse().unwrap();
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
        for (from, to) in [(&client, &server), (&server, &client)] {
            let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
    });
    let sync = || {
        project
            .sync()
            .args(&["--once"])
            .env("REPOT_GIT_CA_FILE", SECURE.ca_file().unwrap())
            .env("HTTPS_PROXY", proxy.replace("//", "//me:hunter2@"))
    };
    let start = format!("connect {} ", SECURE.url().trim_start_matches("https://"));
    let tunnels = || {
        let is_signed_in =
            |it: &&String| it.starts_with(&start) && it.contains("proxy-authorization: basic");
        heads.lock().iter().filter(is_signed_in).count()
    };
    project.push_value("1");
    sync().env("NO_PROXY", "127.0.0.1").run().succeeded();
    assert_eq!(tunnels(), 0);

    let sha = project.push_value("2");
    sync().run().succeeded().omits("hunter2");
    assert_eq!(project.states(&sha), ["pending", "success"]);
    assert!(tunnels() >= 2, "one for Git, and one for the forge");
}

#[test]
fn a_redirect_to_another_server_is_not_followed() {
    let project = Project::new("redirect");
    let (target, heads) = listen(answering("404 Not Found".into()));
    let (url, _) = listen(answering(format!(
        "301 Moved\r\nLocation: {target}/a.git/info/refs?service=git-upload-pack"
    )));
    let sync = project
        .site
        .repot(&["sync", "--once", "--name", "app", "--repo", &url]);
    sync.run().failed().says("it redirects to another server");
    assert_eq!(heads.lock().len(), 0);
}

#[test]
fn a_tag_is_followed_when_it_moves_and_a_pinned_commit_stays() {
    let project = Project::new("pinned");
    let git = |arguments: &[&str]| project.repository.git(arguments);
    let tag = || {
        git(&["tag", "--force", "--annotate", "--message", "v1", "v1"]);
        git(&["push", "--force", "origin", "v1"]);
    };
    let first = project.push_value("1");
    project.push_value("2");
    tag();
    let third = project.push_value("3");
    project
        .sync()
        .args(&["--once", "--ref", &first])
        .run()
        .succeeded();
    project.wait_for_value("1");

    let _repot = project.sync().args(&["--ref", "v1"]).spawn();
    project.wait_for_value("2");
    tag();
    project.wait_until(&third, "success");
    project.wait_for_value("3");
}
