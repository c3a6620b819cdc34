//! What the guard tells those whose updates it refuses or holds.

use lab::{Behaviour, wait_for};
use serde_json::{Value, json};

use super::{between, kubectl, lone_redis};
use crate::support::{
    LEASES, Repot, SETS, Site,
    guard::{example, hasty, with},
    redis::Redis,
    tools,
};

fn try_out(site: &Site, set: &Value, flags: &[&str]) -> Result<String, String> {
    let apply = [&["apply", "--dry-run=server", "-f", "-"], flags].concat();
    let reply = site.ns.try_kubectl(&apply, &set.to_string());
    reply.map_err(|error| format!("{error:#}"))
}

#[track_caller]
fn refuses(site: &Site, set: &Value, flags: &[&str], remedy: &str) {
    wait_for(&format!("the remedy {remedy:?}"), || {
        let refusal = try_out(site, set, flags).unwrap_err();
        refusal.contains(remedy).then_some(())
    });
}

/// The guard repeats a refusal for a moment.
#[track_caller]
fn admits(site: &Site, set: &Value, flags: &[&str]) {
    wait_for("the guard to admit it", || try_out(site, set, flags).ok());
}

fn by_kubectl(prefix: &str, redis: impl Fn(&Site) -> Redis) -> (Site<'static>, Redis) {
    let site = Site::new(prefix);
    let redis = redis(&site);
    site.apply_with_kubectl(&[&redis.set], &[]);
    let count = redis.set["spec"]["replicas"].clone();
    site.wait_until(SETS, "redis", "/status/readyReplicas", count);
    (site, redis)
}

#[test]
fn a_count_is_written_out_or_scaled_first_and_a_creation_is_tried_again() {
    let retention = |redis: &Redis, when_scaled: &str| {
        let policy = json!({"whenScaled": when_scaled});
        redis.spec("persistentVolumeClaimRetentionPolicy", policy)
    };
    let (site, redis) = by_kubectl("guard-count", |_| {
        retention(&Redis::new().spec("replicas", 2), "Delete")
    });
    let _guard = site.guarded();
    let blank = redis.spec("replicas", Value::Null);
    refuses(&site, &blank.set, &[], "write spec.replicas: 2, or");
    admits(&site, &redis.image("redis:8").set, &[]);
    let detached = retention(&blank, "Retain").annotate("volumes", "detach");
    admits(&site, &detached.set, &[]);

    let patch = ["patch", "sts", "redis", "-p", r#"{"spec":{"replicas":1}}"#];
    let refusal = format!("{:#}", site.ns.try_kubectl(&patch, "").unwrap_err());
    assert!(refusal.contains("run kubectl scale first"), "{refusal}");
    kubectl(&site, "scale sts redis --replicas=1");
    site.ns.kubectl(&patch, "");

    let probe = redis.named("probe").set;
    refuses(&site, &probe, &[], "try again in a moment");
    (site.ns).delete(LEASES, "repot.statefulset.probe", "Background");
    admits(&site, &probe, &[]);
}

#[test]
fn a_forbidden_update_is_captured_once_its_sender_may_and_the_status_follows_it() {
    let (site, redis) = by_kubectl("guard-sender", |_| lone_redis());
    let _guard = site.guarded();
    let (next, editor) = (redis.size("2Gi").orphan(), ["--as=editor"]);
    let allow = |role: &str, verbs: &str| {
        let resources = "--resource=statefulsets,pvc";
        kubectl(&site, &format!("create role {role} {resources} {verbs}"));
        let binding = format!("create rolebinding {role} --role={role} --user=editor");
        kubectl(&site, &binding);
    };
    allow("edit", "--verb=get,patch,create");
    let remedy = "may not delete statefulsets, which its replacement takes";
    refuses(&site, &next.set, &editor, remedy);
    admits(&site, &next.set, &[]);
    allow("delete", "--verb=delete");
    admits(&site, &next.set, &editor);

    kubectl(&site, "annotate sts redis guard.repot.dev/capture=0123");
    site.wait_for_notice("remove the annotation guard.repot.dev/capture, and send the update");
    kubectl(&site, "annotate sts redis guard.repot.dev/capture-");
    let folder = tools::folder(&[("a.json", next.image("redis:broken").set.to_string())]);
    let (program, kubeconfig) = (site.lab.kubectl_path(), site.lab.kubeconfig());
    let apply = [
        "apply",
        "--validate=false",
        "-f=a.json",
        "-n",
        site.ns.name(),
    ];
    let sent = tools::run(program.to_str().unwrap(), &apply, folder.path(), kubeconfig);
    let command = between(&sent.succeeded().stderr, "`repot ", "`");
    site.wait_for_notice("ImagePullBackOff");
    let status = Repot::new(&command.split(' ').collect::<Vec<_>>()).env("KUBECONFIG", kubeconfig);
    status.run().succeeded().says("Migrating: StatefulSet");
}

#[test]
fn argo_cd_tracks_by_annotation_or_stops_pruning() {
    let (site, redis) = by_kubectl("guard-tracking", |site| {
        lone_redis().label("app.kubernetes.io/instance", site.ns.name())
    });
    let (applications, name) = (crate::adopt::application(&site), site.ns.name());
    let _guard = site.guarded();
    let next = redis.size("2Gi").orphan();
    refuses(
        &site,
        &next.set,
        &[],
        "have Argo CD track by annotation, or",
    );

    // Argo CD sends its annotation together with the rest of Git's manifest.
    let mut tracked = next.set.clone();
    tracked["metadata"]["annotations"]["argocd.argoproj.io/tracking-id"] =
        format!("{name}:apps/StatefulSet:{name}/redis").into();
    admits(&site, &tracked, &[]);

    let manual = json!({"spec": {"syncPolicy": {"automated": {"prune": false}}}});
    site.ns.patch(&applications, name, manual);
    admits(&site, &next.set, &[]);
}

#[test]
fn a_resource_is_healthy_once_its_held_service_is_released() {
    let (site, service) = (Site::new("guard-owner"), "druid-shop-historicals");
    let druid = with(
        &example("druid-labels"),
        "/spec/nodes/historicals/replicas",
        1,
    );
    let (_operator, _guard) = (site.operator(Behaviour::Druid), site.guarded());
    hasty(site.applying(&[&druid])).run().succeeded();
    let selector = json!({"spec": {"selector": {"team": "data"}}});
    site.ns.patch("services", service, selector);
    let mut repot = hasty(site.applying(&[&druid])).spawn();
    repot.wait_until_it_says("or annotate it with repot.dev/services=immediate");
    let annotate = format!("annotate service {service} repot.dev/services=immediate");
    kubectl(&site, &annotate);
    repot.finish().succeeded();
}
