//! Rollouts that would take pods from a Service or a budget.

use serde_json::{Value, json};

use super::{blocked, follow, kubectl, lone_redis, passes, soon_says};
use crate::support::{
    Site,
    objects::{annotated, budget, deployment, object, service},
    redis::Redis,
};

fn immediate(object: &Value) -> Value {
    annotated(object, "services", "immediate")
}

fn with_service(redis: &Redis, key: &str, value: Value) -> Redis {
    redis.edit(|redis| redis.service["spec"][key] = value)
}

/// The revision is blocked, and passes with the waiver on its Service or on its set.
#[track_caller]
fn waive(site: &Site, refused: &Redis, remedy: &str) {
    let on_the_service = refused.edit(|redis| redis.service = immediate(&redis.service));
    let on_the_set = refused.annotate("services", "immediate");
    follow(site, refused, remedy, &[&on_the_service, &on_the_set]);
}

#[test]
fn a_selector_stays_or_follows_its_pods_or_the_interruption_is_accepted() {
    let old = lone_redis().orphan();
    let site = old.with(budget("redis", 1)).deploy("selectors");
    let next = old.select("app", "cache");
    let whole = next.with(budget("cache", 1));

    let unselecting = with_service(&old, "selector", Value::Null);
    waive(&site, &unselecting, "keep the selector app=redis; or");
    let stale = with_service(&whole, "selector", json!({"app": "redis"}));
    waive(
        &site,
        &stale,
        "make its selector match the new pods' labels",
    );
    let waived = next.with(immediate(&budget("redis", 1)));
    let remedy = "make it match the new pods' labels, in the same revision; or";
    follow(&site, &next.with(budget("redis", 1)), remedy, &[&waived]);

    let remedy = "delete it, or put it back with a selector for the new pods";
    follow(&site, &next, remedy, &[&whole]);
    kubectl(&site, "delete poddisruptionbudget guard");
    passes(&site, &next.objects());
}

#[test]
fn a_port_gets_a_name_first_and_a_target_follows_its_name() {
    let with = |port: Value, target: Value| {
        let ports = json!([{"port": 6379, "targetPort": target}]);
        with_service(&lone_redis(), "ports", ports).container("ports", json!([port]))
    };
    let named = |name: &str, number: u16| json!({"name": name, "containerPort": number});
    let site = with(json!({"containerPort": 6379}), json!(6379)).deploy("port-names");
    let renumbered = with(json!({"containerPort": 6380}), json!(6380));
    waive(
        &site,
        &renumbered,
        "first commit a name for the container port",
    );
    site.apply(&with(named("db", 6379), json!(6379)).objects());
    passes(&site, &with(named("db", 6380), json!(6380)).objects());

    site.apply(&with(named("db", 6379), json!("db")).objects());
    let renamed = |target: &str| with(named("resp", 6379), json!(target));
    waive(&site, &renamed("db"), "change its targetPort in the same");
    passes(&site, &renamed("resp").objects());
}

#[test]
fn a_label_that_stays_is_committed_first() {
    let site = Site::new("steady-label");
    let revision = |version: &str, more: &Value| {
        let mut labels = more.clone();
        labels["version"] = version.into();
        let either = json!({"key": "version", "operator": "In", "values": ["1", "2"]});
        let redis = lone_redis().spec("selector", json!({"matchExpressions": [either]}));
        with_service(&redis, "selector", labels.clone())
            .edit(|redis| redis.set["spec"]["template"]["metadata"]["labels"] = labels)
    };
    let (none, shared) = (json!({}), json!({"app": "redis"}));
    site.apply(&revision("1", &none).objects());
    waive(&site, &revision("2", &none), "that no other workload has");
    site.apply(&revision("1", &shared).objects());
    passes(&site, &revision("2", &shared).objects());

    kubectl(&site, "run stray --image=a --labels=app=redis");
    waive(&site, &revision("2", &shared), "that those pods never have");
    let own = json!({"app": "redis", "tier": "db"});
    site.apply(&revision("1", &own).objects());
    passes(&site, &revision("2", &own).objects());
}

#[test]
fn workloads_that_are_tied_together_change_their_labels_in_separate_commits() {
    let revision = |narrows: bool, joins: bool| {
        let (mut redis, mut web) = (lone_redis(), deployment("web:1"));
        web["spec"]["replicas"] = 1.into();
        web["spec"]["selector"]["matchLabels"] = json!({"name": "web"});
        web["spec"]["template"]["metadata"]["labels"] = json!({"name": "web"});
        if narrows {
            redis = redis.label("component", "db");
            redis.service["spec"]["selector"]["component"] = "db".into();
        }
        if joins {
            web["spec"]["template"]["metadata"]["labels"]["app"] = "redis".into();
        }
        let ports = json!([{"port": if joins { 1 } else { 2 }}]);
        let all = json!({"podSelector": {}, "ingress": [{"ports": ports}]});
        let policy = object("networking.k8s.io/v1", "NetworkPolicy", "all", all);
        redis.with(web).with(policy)
    };
    let (site, both) = (revision(false, false).deploy("tied"), revision(true, true));
    blocked(&site, &both.objects(), "labels in separate commits");
    site.apply(&revision(true, false).objects());
    passes(&site, &both.objects());
}

#[test]
fn a_service_that_cannot_be_held_is_recreated_in_a_commit_of_its_own() {
    let mut headless = service("redis", json!({"app": "redis"}));
    headless["spec"]["clusterIP"] = "None".into();
    let old = lone_redis().edit(|redis| redis.service = headless);
    let site = old.deploy("own-commit");
    let labelled = old.label("tier", "db");
    let next = labelled.edit(|redis| {
        let service = service("redis", json!({"app": "redis", "tier": "db"}));
        redis.service = annotated(&service, "strategy", "recreate");
        redis.service["spec"]["sessionAffinity"] = "ClientIP".into();
    });
    // It refuses the old Service with the new selector.
    let policy = json!({
        "matchConstraints": {"resourceRules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["services"]}]},
        "validations": [{"expression": "!has(object.spec.selector.tier) || object.spec.sessionAffinity == 'ClientIP'"}],
    });
    let (name, version) = (site.ns.name(), "admissionregistration.k8s.io/v1");
    let here = json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}});
    let binding =
        json!({"policyName": name, "validationActions": ["Deny"], "matchResources": here});
    site.create(&object(version, "ValidatingAdmissionPolicy", name, policy));
    let kind = "ValidatingAdmissionPolicyBinding";
    site.create(&object(version, kind, name, binding));

    let remedy = "recreate it in a commit of its own";
    soon_says(|| site.planning(&next.objects()), remedy);
    waive(&site, &next, remedy);
    site.apply(&labelled.objects());
    passes(&site, &next.objects());
}
