//! What the server's refusals mean, and the remedies that go with them.

use lab::{Fault, Proxy};
use serde_json::{Value, json};

use crate::support::{
    Site, documents,
    objects::{annotated, budget, config_map},
    redis::Redis,
    tools::chart,
};

#[test]
fn a_policy_that_speaks_of_immutability_is_not_gone_around() {
    let site = Site::new("policy-words");
    let map = |value| {
        annotated(
            &config_map("a", json!({"k": value})),
            "strategy",
            "recreate",
        )
    };
    site.apply(&[&map("1")]);
    let probe = ["label", "configmap/a", "a=b"];
    site.forbid("UPDATE", "configmaps", "'you cannot change this'", &probe);

    site.refuse(&[&map("2")])
        .says("you cannot change this")
        .omits("Kubernetes forbids");
}

#[test]
fn a_terminating_namespace_is_named_as_the_cause() {
    let (site, doomed) = (Site::new("terminating"), Site::new("doomed"));
    let name = doomed.ns.name();
    let mut held = config_map("held", json!({}));
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    doomed.create(&held);
    doomed
        .ns
        .kubectl(&["delete", "namespace", name, "--wait=false"], "");
    let mut map = config_map("a", json!({}));
    map["metadata"]["namespace"] = name.into();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});

    let mut waiting = site.applying(&[&namespace, &map]).spawn();
    waiting.wait_until_it_says(&format!("Namespace {name}: terminating"));
    site.crash(waiting);
    site.planning(&[&namespace, &map]).run().says("terminating");
    for inside_or_out in [&site, &doomed] {
        let output = inside_or_out.applying(&[&map]).run();
        output.failed().says("its Namespace is terminating");
    }
}

#[test]
fn a_removed_api_blocks_in_any_wave_and_its_successor_is_named() {
    let site = Site::new("removed-api");
    let (first, mut late) = (
        config_map("a", json!({})),
        annotated(&budget("a", 1), "wave", "1"),
    );
    late["apiVersion"] = "policy/v1beta1".into();
    for revision in [&[&late][..], &[&first, &late]] {
        let plan = site.planning(revision).run().failed();
        plan.says("move the manifest to the apiVersion policy/v1")
            .omits("earlier wave");
    }
    site.refuse(&[&first, &late]);

    late["apiVersion"] = "policy/v1".into();
    site.apply(&[&first, &late]);
}

#[test]
fn a_chart_is_told_only_of_strategies_that_it_can_be_given() {
    let site = Site::new("chart-strategy");
    let frozen = |value: &str| -> Value {
        let mut map = config_map("a", json!({"k": value}));
        map["immutable"] = true.into();
        map
    };
    let apply = |value: &str| {
        let files = chart("1.0.0", "", &documents(&[&frozen(value)]));
        let repot = site.repot(&["apply", ".", "--name", "app"]);
        repot.equipped().files(&files)
    };
    apply("1").run().succeeded();
    let refused = apply("2").run().failed();
    refused
        .says("a rule in a GitSync or in --spec")
        .omits("--strategy");

    let rule = json!({"match": {"kind": "ConfigMap"}, "strategy": "recreate"});
    let sync = json!({
        "apiVersion": "repot.dev/v1alpha1", "kind": "GitSync", "metadata": {"name": "app"},
        "spec": {"repo": "https://git.example.com/a.git", "rules": [rule]},
    });
    let ruled = apply("2").file(".sync.yaml", sync.to_string());
    ruled.args(&["--spec", ".sync.yaml"]).run().succeeded();
    assert_eq!(site.get("configmaps", "a")["data"]["k"], "2");
}

#[test]
fn the_revert_of_a_migration_by_the_flag_asks_for_the_flag() {
    let old = Redis::new().spec("replicas", 1);
    let site = old.deploy("flag-revert");
    let flagged = |redis: &Redis| {
        let repot = site.applying(&redis.objects()).unplanned();
        repot.args(&["--strategy", "orphan"]).run().succeeded()
    };
    flagged(&old.spec("podManagementPolicy", "Parallel"));
    site.refuse(&old.objects())
        .says("give --strategy orphan again");
    flagged(&old).says("redis replaced");
}

#[test]
fn a_server_that_names_each_immutable_field_leads_to_the_same_migration() {
    let old = Redis::new().spec("replicas", 2);
    let (site, next) = (old.deploy("named-fields"), old.hardest());
    let fields = &[
        "spec.selector",
        "spec.volumeClaimTemplates",
        "spec.serviceName",
    ];
    let proxy = Proxy::of_all(site.lab, move |request| {
        let is_update =
            request.line.starts_with("PATCH") && request.line.contains("/statefulsets/");
        is_update.then_some(Fault::NameFields(fields))
    });
    let apply = |redis: &Redis| {
        site.applying(&redis.objects())
            .env("KUBECONFIG", proxy.kubeconfig())
    };
    site.refuse_run(apply(&next.annotate("strategy", "block")))
        .says("forbids changing spec.selector, spec.serviceName, spec.volumeClaimTemplates")
        .says("storage: 1Gi -> 2Gi");

    let witness = site.ns.witness();
    apply(&next).run().succeeded().says("redis replaced");
    site.assert_is(&next);
    assert_eq!(witness.finish().min_endpoints("redis"), 1);
    assert!(proxy.struck().len() >= 2);
}
