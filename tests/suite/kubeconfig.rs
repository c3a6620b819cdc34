//! A kubeconfig means what it means to kubectl, and its credentials are renewed.

use std::{
    fs,
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::Path,
    process::Command,
    thread,
    time::{Duration, SystemTime},
};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use lab::{Lab, wait_for};
use serde_json::{Value, json};

use crate::support::{Output, Repot, Site, documents, objects::config_map, objects::service};

const HOUR: Duration = Duration::from_hours(1);

/// The lab's kubeconfig, with the site's namespace.
fn working(site: &Site) -> Value {
    let mut config: Value =
        serde_json::from_slice(&fs::read(site.lab.kubeconfig()).unwrap()).unwrap();
    config["contexts"][0]["context"]["namespace"] = site.ns.name().into();
    config
}

fn with_user(site: &Site, user: Value) -> Value {
    let mut config = working(site);
    config["users"][0]["user"] = user;
    config
}

fn token(site: &Site) -> String {
    let token = &working(site)["users"][0]["user"]["token"];
    token.as_str().unwrap().to_owned()
}

fn certificate(version: u8, expiry: SystemTime) -> (String, String) {
    let (der, key) = Lab::shared().client_certificate(version, expiry).unwrap();
    let body = STANDARD.encode(der);
    let pem = format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    (pem, key)
}

fn plugin(script: &str) -> Value {
    json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable",
        "command": "/bin/sh", "args": ["-c", script],
    }})
}

fn credential(status: &Value) -> String {
    let version = "client.authentication.k8s.io/v1";
    json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string()
}

fn planning(config: &Value) -> Repot {
    Repot::new(&["plan", "-", "--name", "app"])
        .stdin(&config_map("a", json!({})).to_string())
        .file("config", config.to_string())
        .env("KUBECONFIG", "config")
}

fn kubectl(folder: &Path, variables: &[(&str, &str)], arguments: &[&str]) -> String {
    let output = Command::new(Lab::shared().kubectl_path())
        .args(arguments)
        .current_dir(folder)
        .env_clear()
        .envs([("HOME", folder), ("KUBECONFIG", Path::new("config"))])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

/// Both programs must get to the site's namespace. Gives what went wrong.
fn disagreement(site: &Site, mut repot: Repot, variables: &[(&str, &str)]) -> Option<String> {
    let read = ["get", "serviceaccount", "default", "-o", "yaml"];
    let theirs = kubectl(repot.folder(), variables, &read);
    let namespace = site.ns.name();
    assert!(
        theirs.contains(&format!("namespace: {namespace}")),
        "{theirs}"
    );
    for (name, value) in variables {
        repot = repot.env(name, value);
    }
    let output = repot.run();
    (!output.has(&format!("ConfigMap {namespace}/a"))).then(|| output.to_string())
}

#[test]
fn a_list_of_kubeconfigs_is_merged_as_kubectl_merges_it() {
    let site = Site::new("kubeconfig-list");
    let mut blanks = with_user(
        &site,
        json!({"token": "", "client-key": "", "tokenFile": "token"}),
    );
    blanks["clusters"][0]["cluster"]["tls-server-name"] = "".into();
    let wrong = with_user(&site, json!({"token": "wrong"}));
    let failures = ["absent:config::gone", "unset:config:wrong", "sub/blanks"].map(|list| {
        let repot = planning(&working(&site)).files(&[
            ("unset", "current-context: \"\"\nusers: null\n".to_owned()),
            ("wrong", wrong.to_string()),
            ("sub/blanks", blanks.to_string()),
            ("sub/token", token(&site) + "\n"),
        ]);
        disagreement(&site, repot, &[("KUBECONFIG", list)])
    });
    assert_eq!(failures, [None, None, None]);
}

#[test]
fn a_user_signs_in_as_with_kubectl() {
    let site = Site::new("kubeconfig-user");
    let (old, key) = certificate(1, SystemTime::now() + HOUR);
    let mut unused_plugin = plugin("exit 1");
    unused_plugin["client-certificate"] = "old.crt".into();
    unused_plugin["client-key"] = "old.key".into();
    let users = [
        json!({"client-certificate-data": STANDARD.encode(&old), "client-key": "old.key"}),
        json!({"token": "stale", "tokenFile": "token"}),
        unused_plugin,
        plugin("cat >/dev/null; cat credential"),
    ];
    let failures = users.map(|user| {
        let repot = planning(&with_user(&site, user)).files(&[
            ("old.crt", old.clone()),
            ("old.key", key.clone()),
            ("token", token(&site)),
            ("credential", credential(&json!({"token": token(&site)}))),
        ]);
        disagreement(&site, repot, &[])
    });
    assert_eq!(failures, [None, None, None, None]);
}

/// A SOCKS proxy that wants the password `p@ss`, and leads to the lab whatever it is asked for.
fn socks(site: &Site) -> SocketAddr {
    fn serve(mut client: TcpStream, server: &str) -> io::Result<u64> {
        let mut bytes = [0; 64];
        for (ending, answer) in [
            (&b"\x02"[..], &[5, 2][..]),
            (b"p@ss", &[1, 0]),
            (b"unseen.test\x01\xbb", &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]),
        ] {
            let length = client.read(&mut bytes)?;
            assert!(bytes[..length].ends_with(ending), "{bytes:?}");
            client.write_all(answer)?;
        }
        let mut server = TcpStream::connect(server)?;
        let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        io::copy(&mut client, &mut server)
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let server = working(site)["clusters"][0]["cluster"]["server"].take();
    let server = server.as_str().unwrap().replace("https://", "");
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = server.clone();
            thread::spawn(move || serve(client, &server));
        }
    });
    address
}

#[test]
fn the_proxy_is_the_one_that_kubectl_takes() {
    let site = Site::new("kubeconfig-proxy");
    let url = format!("socks5://me:p%40ss@{}", socks(&site));
    let mut behind = working(&site);
    behind["clusters"][0]["cluster"]["server"] = "https://unseen.test".into();
    behind["clusters"][0]["cluster"]["tls-server-name"] = "127.0.0.1".into();
    let mut own = behind.clone();
    own["clusters"][0]["cluster"]["proxy-url"] = url.as_str().into();
    let closed = lab::Port::reserve().unwrap();
    let dead = format!("socks5://me:hunter2@{}", closed.address());
    let failures = [
        (&own, ("NO_PROXY", "example.test")),
        (&behind, ("HTTPS_PROXY", &*url)),
        (&working(&site), ("HTTPS_PROXY", &*dead)),
    ]
    .map(|(config, variable)| disagreement(&site, planning(config), &[variable]));
    assert_eq!(failures, [None, None, None]);

    let mut cut_off = working(&site);
    cut_off["clusters"][0]["cluster"]["proxy-url"] = dead.into();
    let output = planning(&cut_off).env("NO_PROXY", "*").run();
    let output = output.says(&format!("through the proxy socks5://{}", closed.address()));
    output.omits("hunter2");
}

#[test]
fn credentials_that_cannot_work_fail_with_the_cause() {
    let site = Site::new("kubeconfig-cause");
    let expiry = SystemTime::now() + HOUR;
    let [chain, key] =
        [certificate(3, expiry).0, certificate(3, expiry).1].map(|pem| STANDARD.encode(pem));
    let is_wrong = |(user, cause): &(Value, &str)| {
        let output = planning(&with_user(&site, user.clone())).run();
        output.code == Some(0) || !output.has(cause) || output.has("hunter2")
    };
    let cases = [
        (plugin("echo hunter2; exit 3"), "/bin/sh has failed"),
        (plugin("echo 'hunter2: ['"), "gave neither a token"),
        (
            json!({"auth-provider": {"name": "azure"}}),
            "auth-provider azure",
        ),
        (json!({"token": ["hunter2"]}), "wrong type: token"),
        (
            json!({"tokenFile": "absent"}),
            "cannot read the tokenFile absent",
        ),
        (
            json!({"token": "hunter2", "username": "me"}),
            "two ways to sign in",
        ),
        (
            json!({"client-certificate-data": chain, "client-key-data": key}),
            "not that of its certificate",
        ),
    ];
    let wrong: Vec<_> = cases
        .into_iter()
        .filter(is_wrong)
        .map(|case| case.1)
        .collect();
    assert_eq!(wrong, [""; 0]);
}

/// Answers every request with what `answer` makes of its own URL. Gives that, and the requests.
fn server(
    answer: impl Fn(&str) -> Value + Send + 'static,
) -> (String, std::sync::mpsc::Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let (body, (sender, requests)) = (answer(&url).to_string(), std::sync::mpsc::channel());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = [0; 4096];
            let length = client.read(&mut request).unwrap();
            let _ = sender.send(String::from_utf8_lossy(&request[..length]).into_owned());
            let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
            let _ = write!(
                client,
                "{head}\r\nContent-Length: {}\r\n\r\n{body}",
                body.len()
            );
            let _ = io::copy(&mut client, &mut io::sink());
        }
    });
    (url, requests)
}

#[test]
fn no_credential_is_sent_in_the_clear() {
    let site = Site::new("kubeconfig-clear");
    let (url, requests) = server(|_| json!({}));
    let mut config = working(&site);
    config["clusters"][0]["cluster"]["server"] = url.into();
    planning(&config).run();
    assert!(!requests.try_recv().unwrap().contains(&token(&site)));
}

#[test]
fn an_expired_oidc_token_is_named_and_kubectl_renews_it() {
    let site = Site::new("kubeconfig-oidc");
    // The lab knows no issuer, but takes the token of a service account, which has the same form.
    let valid = site.ns.kubectl(&["create", "token", "default"], "");
    let (issuer, _) = server(
        move |url| json!({"token_endpoint": url, "access_token": "a", "id_token": valid.trim()}),
    );
    let expired = format!("e30.{}.e30", URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#));
    let settings = json!({"idp-issuer-url": issuer, "client-id": "me", "id-token": expired, "refresh-token": "r"});
    let config = with_user(
        &site,
        json!({"auth-provider": {"name": "oidc", "config": settings}}),
    );
    let is_refused = |output: Output| output.says("id-token of the user \"admin\" has expired");
    is_refused(planning(&config).run()).says("run kubectl version");

    let repot = planning(&config);
    kubectl(repot.folder(), &[], &["version"]);
    let account = format!("system:serviceaccount:{}:default", site.ns.name());
    repot.run().says(&account);
}

/// A sync outlives its first certificate, and then needs the Lease, a write and a new watch.
fn outlive_a_certificate(names_its_expiry: bool) {
    let site = Site::new("kubeconfig-renewal");
    let issued = |expiry: SystemTime| {
        let (chain, key) = certificate(3, expiry);
        let mut status = json!({"clientCertificateData": chain, "clientKeyData": key});
        if names_its_expiry {
            status["expirationTimestamp"] = humantime::format_rfc3339(expiry).to_string().into();
        }
        credential(&status)
    };
    let (map, expiry) = (
        config_map("a", json!({})),
        SystemTime::now() + Duration::from_secs(3),
    );
    let config = with_user(&site, plugin("cat credential; echo >>runs"));
    let repot = Repot::new(&["sync", "--name", "app", "--interval", "1h", "--dir", "app"])
        .files(&[
            ("app/app.yaml", map.to_string()),
            ("config", config.to_string()),
            ("credential", issued(expiry)),
        ])
        .env("KUBECONFIG", "config")
        .spawn();
    let file = |name: &str| repot.folder().join(name);
    wait_for("the certificate to expire", || {
        (file("runs").exists() && SystemTime::now() > expiry).then_some(())
    });
    fs::write(file("next"), issued(expiry + HOUR)).unwrap();
    fs::rename(file("next"), file("credential")).unwrap();

    let objects = documents(&[&map, &service("s", json!({"app": "a"}))]);
    fs::write(file("app/app.yaml"), objects).unwrap();
    site.wait_until("services", "s", "/spec/selector/app", "a");
    let runs = fs::read(file("runs")).unwrap();
    wait_for("the watch", || {
        let mut requests = site.ns.requests().into_iter();
        requests.find(|request| request.verb == "watch" && request.resource == "services")
    });
    (site.ns).patch("services", "s", json!({"spec": {"selector": {"app": "b"}}}));
    site.wait_until("services", "s", "/spec/selector/app", "a");
    assert_eq!(fs::read(file("runs")).unwrap(), runs);
}

#[test]
fn a_plugins_certificate_is_renewed_when_it_expires() {
    outlive_a_certificate(true);
}

#[test]
fn a_plugins_certificate_is_renewed_when_the_server_refuses_it() {
    outlive_a_certificate(false);
}
