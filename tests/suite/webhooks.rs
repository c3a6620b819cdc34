//! Push webhooks: from the real Gitea, and as the other forges document theirs.

use std::time::SystemTime;

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use lab::wait_for;
use serde_json::json;
use sha2::Sha256;

use crate::support::{Project, Running, Tenant, http};

const TOKEN: &str = "whsec_c2VjcmV0IG9mIHRoZSBob29r";
const BODY: &str = r#"{"ref": "refs/heads/main"}"#;

fn mac(key: &[u8], text: &str) -> Vec<u8> {
    Hmac::<Sha256>::new_from_slice(key)
        .unwrap()
        .chain_update(text)
        .finalize()
        .into_bytes()
        .to_vec()
}

fn hub(header: &str, token: &str) -> String {
    format!(
        "{header}: sha256={}",
        hex::encode(mac(token.as_bytes(), BODY))
    )
}

fn standard(token: &str, age: u64) -> Vec<String> {
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - age;
    let signature = STANDARD.encode(mac(
        &STANDARD.decode(&token[6..]).unwrap(),
        &format!("1.{time}.{BODY}"),
    ));
    vec![
        "webhook-id: 1".to_owned(),
        format!("webhook-timestamp: {time}"),
        format!("webhook-signature: v1,AAAA v1,{signature}"),
    ]
}

fn proofs(token: &str) -> [Vec<String>; 5] {
    [
        vec![
            hub("X-Hub-Signature-256", token),
            "X-Hub-Signature: sha1=00".to_owned(),
            "X-GitHub-Event: ping".to_owned(),
        ],
        vec![hub("X-Hub-Signature", token)],
        standard(token, 0),
        vec![format!("X-Gitlab-Token: {token}")],
        vec![format!(
            "Authorization: Basic {}",
            STANDARD.encode(format!("anyone:{token}"))
        )],
    ]
}

/// A sidecar that fetches only when it is rung, its address and its hook's path.
fn sidecar(project: &Project) -> (Running, String, String) {
    project.push_value("1");
    let repot = project.site.repot(&[
        "sync",
        "--name",
        "app",
        "--interval",
        "1h",
        "--listen",
        "127.0.0.1:0",
        "--repo",
        project.repository.work_tree().to_str().unwrap(),
    ]);
    let mut repot = repot.env("REPOT_WEBHOOK_TOKEN", TOKEN).spawn();
    repot.wait_until_it_says("is healthy");
    let address = repot.address();
    (
        repot,
        address,
        format!("/hooks/{}/app", project.site.ns.name()),
    )
}

#[test]
fn a_push_arrives_by_webhook_at_a_standby_and_a_wrong_signature_does_nothing() {
    let tenant = Tenant::new("hook");
    tenant.push_value("1");
    tenant.secret("hook", json!({"token": TOKEN}));
    let mut leader =
        tenant.start(&json!({"interval": "1h", "webhook": {"secretRef": {"name": "hook"}}}));
    let (standby, leading) = (&mut tenant.controller().spawn(), leader.address());
    let url = |address: &str| format!("http://{address}/hooks/{}/app", tenant.namespace());

    tenant.repository.add_webhook(&url(&leading), "another");
    let sha = tenant.push_value("2");
    wait_for("the refusal", || {
        (http::metric(&leading, &["repot_webhooks_total", "401"]) > 0).then_some(())
    });
    assert_eq!(tenant.states(&sha), [""; 0]);

    let address = standby.address();
    wait_for("the standby", || {
        (http::get(&address, "/readyz").0 == 200).then_some(())
    });
    tenant.repository.add_webhook(&url(&address), TOKEN);
    tenant.wait_until(&tenant.push_value("3"), "success");
    tenant.wait_for_value("3");
    assert_eq!(tenant.states(&sha), [""; 0]);
    assert_eq!(
        [&leading, &address].map(|it| http::metric(it, &["repot_leader"])),
        [1, 0]
    );
}

#[test]
fn each_forges_proof_is_taken_and_only_with_the_right_token() {
    let project = Project::new("proofs");
    let (mut repot, address, path) = sidecar(&project);
    let wrong = proofs("whsec_d3Jvbmc=").into_iter().chain([
        vec![],
        standard(TOKEN, 600),
        vec!["X-Gitlab-Token: ".to_owned()],
    ]);
    for headers in wrong {
        assert_eq!(
            http::post(&address, &path, &headers, BODY),
            401,
            "{headers:?}"
        );
    }
    for headers in &proofs(TOKEN)[..3] {
        assert_eq!(
            http::post(&address, &path, headers, "{}"),
            401,
            "{headers:?}"
        );
    }
    assert_eq!(
        http::post(&address, &format!("{path}2"), &proofs(TOKEN)[0], BODY),
        404
    );

    for (number, headers) in (2..).zip(proofs(TOKEN)) {
        project.push_value(&format!("{number}"));
        assert_eq!(
            http::post(&address, &path, &headers, BODY),
            202,
            "{headers:?}"
        );
        project.wait_for_value(&format!("{number}"));
    }
    assert_eq!(http::metric(&address, &["repot_fetches_total"]), 6);
    repot.output().omits(TOKEN);
}

#[test]
fn a_burst_is_limited_and_becomes_one_fetch_and_a_large_body_is_refused() {
    let project = Project::new("burst");
    let (repot, address, path) = sidecar(&project);
    let head = format!(
        "POST {path} HTTP/1.1\r\nHost: a\r\nConnection: close\r\nX-Gitlab-Token: {TOKEN}\r\n"
    );
    assert_eq!(
        http::send(
            &address,
            format!("{head}Content-Length: 30000000\r\n\r\n").as_bytes()
        )
        .0,
        413
    );
    let size = (25 << 20) + 1;
    let chunked = format!(
        "{head}Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{}",
        "a".repeat(size)
    );
    assert_eq!(http::send(&address, chunked.as_bytes()).0, 413);

    // While repot is stopped the requests queue up, so that they come as one burst on any machine.
    project.push_value("2");
    repot.signal("STOP");
    let streams: Vec<_> = (0..60)
        .map(|_| {
            http::begin(
                &address,
                format!("{head}Content-Length: 0\r\n\r\n").as_bytes(),
            )
        })
        .collect();
    repot.signal("CONT");
    let codes: std::collections::BTreeSet<_> =
        streams.into_iter().map(|it| http::answer(it).0).collect();
    assert_eq!(codes, [202, 429].into());
    project.wait_for_value("2");
    assert_eq!(http::metric(&address, &["repot_fetches_total"]), 2);
}
