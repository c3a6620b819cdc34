//! Messages to a webhook and to Slack.

use hmac::{Hmac, KeyInit, Mac};
use lab::wait_for;
use serde_json::{Value, json};
use sha2::Sha256;

use crate::support::{GITSYNCS, Server, Tenant, objects::config_map, redis::Redis};

fn wait_for_message(server: &Server, event: &str, sha: &str) -> Value {
    wait_for(&format!("{event} of {sha}"), || {
        let mut all = server.received().into_iter().map(|it| it.json());
        all.find(|it| it["event"] == event && it["revision"] == sha)
    })
}

#[test]
fn a_failure_a_gate_and_a_migration_are_each_told_once_and_signed() {
    let tenant = Tenant::new("notify");
    let mut is_up = false;
    let slack = Server::start(move |_| {
        (
            if std::mem::replace(&mut is_up, true) {
                200
            } else {
                503
            },
            Value::Null,
        )
    });
    let hook = Server::start(|_| (200, Value::Null));
    tenant.secret("hook", json!({"address": hook.url, "token": "signing-key"}));
    tenant.secret(
        "slack",
        json!({"address": format!("{}/services/very-secret", slack.url)}),
    );
    let receiver = |provider, name| json!({"provider": provider, "secretRef": {"name": name}});
    tenant.push(&Redis::new().text());
    let first =
        tenant.start(&json!({"notify": [receiver("generic", "hook"), receiver("slack", "slack")]}));

    let bad = tenant.push(&config_map("a", json!({"<!channel>": "1"})).to_string());
    let failure = wait_for_message(&hook, "failure", &bad);
    assert_eq!(
        [&failure["sync"], &failure["reason"]],
        [&format!("{}/app", tenant.namespace()), "NotApplied"]
    );
    let retried = wait_for("another try", || {
        slack
            .received()
            .get(1)
            .map(|it| it.json()["text"].to_string())
    });
    assert!(
        retried.contains("has failed at commit") && retried.contains("&lt;!channel&gt;"),
        "{retried}"
    );
    tenant.wait_for_reason("app", "NotApplied", "");
    first.terminate();
    first.finish().omits("very-secret");

    let mut second = tenant.controller().spawn();
    second.wait_until_it_says("channel");
    let next = Redis::new().size("2Gi").orphan();
    let held = tenant.push(&next.annotate("approval", "required").text());
    assert_eq!(
        wait_for_message(&hook, "gate", &held)["reason"],
        "ApprovalMissing"
    );
    let done = tenant.push(&next.text());
    wait_for_message(&hook, "recovery", &done);
    let events: Vec<_> = hook
        .received()
        .iter()
        .map(|it| it.json()["event"].take())
        .collect();
    assert_eq!(events, ["failure", "gate", "migration", "recovery"]);
    for request in hook.received() {
        let mac = Hmac::<Sha256>::new_from_slice(b"signing-key")
            .unwrap()
            .chain_update(&request.body);
        assert_eq!(
            request.headers["x-signature"],
            format!("sha256={}", hex::encode(mac.finalize().into_bytes()))
        );
    }
}

#[test]
fn a_receiver_that_refuses_is_named_without_its_address_and_fails_no_sync() {
    let tenant = Tenant::new("notify-refused");
    let slack = Server::start(|_| (404, Value::Null));
    tenant.secret(
        "slack",
        json!({"address": format!("{}/very-secret", slack.url)}),
    );
    tenant.push_value("1");
    let mut controller =
        tenant.start(&json!({"notify": [{"provider": "slack", "secretRef": {"name": "slack"}}]}));
    tenant.wait_until(&tenant.push("a: b: c"), "failure");
    tenant.push_value("2");
    tenant.wait_until_ready("app");
    let status = wait_for("Degraded", || {
        Some(tenant.site.get(GITSYNCS, "app")["status"].to_string())
            .filter(|it| it.contains("is lost: 404"))
    });
    assert!(!status.contains("very-secret"));
    controller.output().omits("very-secret");
}
