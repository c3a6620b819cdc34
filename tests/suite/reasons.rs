//! The reasons of findings, where programs read them.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    Site, Tenant,
    objects::{budget, config_map, object},
    redis::Redis,
};

fn reasons(findings: &Value) -> Vec<&str> {
    let findings = findings.as_array().into_iter().flatten();
    findings
        .map(|finding| finding["reason"].as_str().unwrap())
        .collect()
}

fn reason_of_event(site: &Site, reason: &str) -> Value {
    let mut event = wait_for("the Event", || {
        site.ns
            .list("events")
            .into_iter()
            .find(|event| event["reason"] == reason)
    });
    event["metadata"]["annotations"]["event.repot.dev/reason"].take()
}

#[test]
fn a_plan_gives_the_reason_of_what_blocks_it() {
    let redis = Redis::new();
    let site = redis.deploy("reasons");
    site.create(&object(
        "v1",
        "ResourceQuota",
        "ration",
        json!({"hard": {"requests.storage": "4Gi"}}),
    ));
    site.wait_until(
        "resourcequotas",
        "ration",
        "/status/used/requests.storage",
        "3Gi",
    );
    let mut homeless = config_map("a", json!({}));
    homeless["metadata"]["namespace"] = "no-such-namespace".into();
    for (revision, reason) in [
        (redis.size("2Gi"), "UpdateForbidden"),
        (redis.size("9Gi").orphan(), "QuotaExceeded"),
        (
            redis.claim("storageClassName", "fixed").orphan(),
            "ClaimCannotFollow",
        ),
        (redis.volumes(&["other"]).orphan(), "StorageLeftBehind"),
        (redis.spec("replicaz", 1), "UnknownField"),
        (redis.spec("replicas", -1), "InvalidManifest"),
        (redis.annotate("strategy", "orfan"), "InvalidAnnotation"),
        (
            redis.with(object("v1", "Unknown", "a", json!({}))),
            "UnknownKind",
        ),
        (redis.with(homeless), "ServerRefused"),
    ] {
        assert_eq!(
            reasons(&site.plan(&revision.objects())["blocked"]),
            [reason]
        );
    }
}

#[test]
fn a_plan_names_the_gates_that_would_hold_up_the_first_restart() {
    let site = Redis::new().deploy("closed-gates");
    let next = Redis::new().spec("serviceName", "peers").orphan();
    let gates = |next: &Redis| {
        site.plan(&next.objects())["migrations"][0]["workloads"][0]["closedGates"].take()
    };
    assert_eq!(gates(&next), Value::Null);

    site.create(&budget("redis", 0));
    site.wait_until(
        "policy/v1/poddisruptionbudgets",
        "guard",
        "/status/currentHealthy",
        3,
    );
    assert_eq!(reasons(&gates(&next)), ["BudgetExhausted"]);
    site.planning(&next.objects())
        .run()
        .succeeded()
        .says("a restart would now wait: The disruption budget guard");
}

#[test]
fn the_event_of_a_failed_commit_has_the_reason_of_its_problem() {
    let tenant = Tenant::new("event-reason");
    tenant.push(&config_map("a", json!({})).to_string());
    let _controller = tenant.start(&json!({}));
    tenant.push("kind: ConfigMap\ndata: a: b\n");
    tenant.kubectl(&["annotate", "gitsync", "app", "request.repot.dev/fetch=1"]);

    assert_eq!(reason_of_event(&tenant.site, "NotApplied"), "InvalidYaml");
}

#[test]
fn the_event_of_the_guards_refusal_has_its_reason() {
    let site = Site::new("guard-reason");
    site.set_strategy("orphan");
    site.apply_with_kubectl(&Redis::new().objects(), &[]);
    site.wait_until(crate::support::SETS, "redis", "/status/readyReplicas", 3);
    let _guard = site.guarded();
    let next = Redis::new()
        .claim("storageClassName", "fixed")
        .set
        .to_string();
    site.ns
        .try_kubectl(&["apply", "-f", "-"], &next)
        .unwrap_err();

    assert_eq!(reason_of_event(&site, "Refused"), "ClaimCannotFollow");
}
