//! No revision leaves storage behind or lowers a count that Git does not write out.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, SETS, Site,
    objects::{annotated, deployment, object, service},
    redis::Redis,
};

fn claim(name: &str) -> Value {
    let spec = Redis::new().set["spec"]["volumeClaimTemplates"][0]["spec"].clone();
    object("v1", "PersistentVolumeClaim", name, spec)
}

fn mounting(mut workload: Value, claim: &str, sub_path: &str) -> Value {
    let pod = &mut workload["spec"]["template"]["spec"];
    pod["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]);
    pod["containers"][0]["volumeMounts"] =
        json!([{"name": "data", "mountPath": "/data", "subPath": sub_path}]);
    workload
}

fn scale_and_orphan(site: &Site, count: u32) {
    site.ns
        .patch(SETS, "redis", json!({"spec": {"replicas": count}}));
    site.wait_until(SETS, "redis", "/status/readyReplicas", count);
    site.ns.delete(SETS, "redis", "Orphan");
    wait_for("the set to go", || {
        site.ns.get(SETS, "redis").is_none().then_some(())
    });
}

fn scaling_deletes() -> Redis {
    Redis::new().spec(
        "persistentVolumeClaimRetentionPolicy",
        json!({"whenScaled": "Delete"}),
    )
}

#[test]
fn a_blank_count_keeps_the_replicas_and_a_lower_one_names_the_claims_that_it_deletes() {
    let redis = Redis::new().deleting_claims();
    let site = redis.deploy("blank-count");
    let (witness, blank) = (site.ns.witness(), redis.spec("replicas", Value::Null));
    assert_eq!(site.plan(&blank.objects())["changes"][0]["diff"], "");
    site.apply(&blank.objects());
    assert_eq!(witness.finish().min_endpoints("redis"), 3);

    let (lower, cost) = (
        redis.spec("replicas", 1),
        "deletes the claims data-redis-1, data-redis-2",
    );
    site.planning(&lower.objects()).run().says(cost);
    let target = json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "redis"});
    let limits = json!({"scaleTargetRef": target, "maxReplicas": 1});
    let autoscaler = object("autoscaling/v2", "HorizontalPodAutoscaler", "redis", limits);
    site.planning(&blank.with(autoscaler).objects())
        .run()
        .says(cost);
    let unselecting = blank.edit(|redis| drop(redis.service["spec"]["selector"].take()));
    site.refuse(&unselecting.objects())
        .says("without a selector it would lose the pods");
    site.apply(&lower.objects()).says(cost);
}

#[test]
fn ordinals_may_move_only_as_a_scale_down_that_is_written_out() {
    let redis = scaling_deletes();
    let from = |start: u32| redis.spec("ordinals", json!({"start": start}));
    let site = from(3).deploy("ordinals");
    site.refuse(&redis.objects())
        .says("data-redis-3, data-redis-4, data-redis-5")
        .says("keep spec.ordinals.start: 3, or");
    site.refuse(&redis.annotate("volumes", "detach").objects())
        .says("together with whenScaled: Retain");
    site.refuse(&from(5).spec("replicas", 2).objects());

    site.apply(&from(4).spec("replicas", 2).objects())
        .says("deletes the claims data-redis-3");
}

#[test]
fn an_update_that_kubernetes_allows_may_not_leave_a_claim_behind() {
    let site = Site::new("legal-storage");
    let (claims, web) = ([claim("a"), claim("b")], |claim, part| {
        mounting(deployment("web:1"), claim, part)
    });
    let mut agent = mounting(deployment("agent:1"), "a", "");
    agent["kind"] = "DaemonSet".into();
    agent["spec"].as_object_mut().unwrap().remove("replicas");
    agent["spec"]["selector"]["matchLabels"]["app"] = "agent".into();
    agent["spec"]["template"]["metadata"]["labels"]["app"] = "agent".into();
    site.apply(&[&claims[0], &claims[1], &web("a", "one"), &agent]);

    let refuse = |web: &Value, agent: &Value| site.refuse(&[&claims[0], &claims[1], web, agent]);
    refuse(&web("b", "one"), &agent).says("keep the claim a there, or");
    refuse(&web("a", "two"), &agent).says("keep the subPath one, or");
    refuse(
        &annotated(&deployment("web:1"), "strategy", "recreate"),
        &agent,
    )
    .says("would lose the volumes a");
    refuse(&web("a", "one"), &mounting(agent.clone(), "b", "")).says("DaemonSet");

    let detached = annotated(&web("b", "one"), "volumes", "detach");
    site.apply(&[&claims[0], &claims[1], &detached, &agent])
        .says("no pod mounts them: a");
    refuse(&web("a", "one"), &agent).says("would lose the volumes b");
}

#[test]
fn a_set_may_take_the_place_of_a_deployment_only_with_its_claim() {
    let site = Site::new("other-kind");
    let (files, front) = (claim("files"), service("web", json!({"app": "web"})));
    let mut backup = mounting(deployment("backup:1"), "files", "");
    backup["metadata"]["name"] = "backup".into();
    backup["spec"]["selector"]["matchLabels"]["app"] = "backup".into();
    backup["spec"]["template"]["metadata"]["labels"]["app"] = "backup".into();
    site.apply(&[
        &files,
        &mounting(deployment("web:1"), "files", ""),
        &front,
        &backup,
    ]);
    let set = Redis::new().named("web").spec("replicas", 1);
    site.refuse(&[&set.set, &backup])
        .says("the data stays with the Deployment web in files");
    site.planning(&[&set.annotate("volumes", "detach").set])
        .run()
        .succeeded()
        .says("no pod mounts them: files");
    let renamed = set.named("db").volumes(&["other"]).select("app", "db").set;
    site.refuse(&[&renamed, &service("web", json!({"app": "db"}))])
        .says("keep the name web, or");

    let heir = mounting(set.spec("volumeClaimTemplates", json!([])).set, "files", "");
    site.apply(&[&files, &heir]);
}

#[test]
fn a_set_that_was_deleted_by_hand_still_has_its_claims_counted() {
    let redis = Redis::new().without_replicas();
    let site = redis.deploy("deleted-by-hand");
    site.ns
        .patch(SETS, "redis", json!({"spec": {"replicas": 2}}));
    site.wait_until(SETS, "redis", "/status/readyReplicas", 2);
    site.ns.delete(SETS, "redis", "Background");
    wait_for("the pods to go", || {
        site.ns.list("pods").is_empty().then_some(())
    });

    let data = "the data stays with the StatefulSet redis in data-redis-0, data-redis-1";
    site.refuse(&redis.named("cache").select("app", "cache").objects())
        .says(data);
    site.refuse(&redis.volumes(&["files"]).objects())
        .says("keep the name data");
    site.apply(&[&redis.service]);
    site.refuse(&redis.named("cache").objects()).says(data);

    site.apply(&redis.objects()).says("created with 2 replicas");
    assert_eq!(site.plan(&redis.objects())["changes"], json!([]));
}

#[test]
fn orphans_with_other_labels_are_found_by_name_and_keep_their_service() {
    let redis = scaling_deletes().without_replicas();
    let site = redis.deploy("old-labels");
    scale_and_orphan(&site, 3);
    let (witness, moved) = (site.ns.witness(), redis.select("app", "cache"));
    site.refuse(&moved.objects())
        .says("redis-0, redis-1, redis-2");

    site.apply(&moved.orphan().objects());
    site.assert_is(&moved);
    site.apply(&redis.objects());
    assert_eq!(site.get(SETS, "redis")["spec"]["replicas"], 3);
    assert_eq!(witness.finish().min_endpoints("redis"), 2);
}

#[test]
fn the_orphans_of_a_set_that_the_sync_has_never_had_keep_their_ordinals_and_volumes() {
    let (site, redis) = (Site::new("strange-orphans"), scaling_deletes());
    let moved = redis.spec("ordinals", json!({"start": 5}));
    site.apply_with_kubectl(&moved.objects(), &[]);
    scale_and_orphan(&site, 3);

    site.refuse(&redis.objects())
        .says("keep spec.ordinals.start: 5");
    site.refuse(&moved.volumes(&["files"]).objects())
        .says("would lose the volumes data-redis-5");
    let pods = site.uids("pods");
    site.apply(&moved.objects());
    assert_eq!(site.uids("pods"), pods);
}

#[test]
fn a_journal_creates_its_set_with_the_count_that_someone_has_scaled_to_since() {
    let redis = scaling_deletes().without_replicas();
    let site = redis.deploy("scaled-while-away");
    let next = redis.size("2Gi").orphan();
    let (repot, proxy) = site.hold_at(site.applying(&next.objects()), ["DELETE", "/statefulsets/"]);
    site.crash(repot);
    drop(proxy);
    scale_and_orphan(&site, 3);
    let claims = site.uids(CLAIMS);

    site.apply(&next.objects());
    assert_eq!(site.get(SETS, "redis")["spec"]["replicas"], 3);
    assert_eq!(site.uids(CLAIMS), claims);
    assert_eq!(site.capacities(), ["2Gi"; 3]);
}

#[test]
fn the_guard_refuses_an_allowed_update_that_leaves_storage_behind() {
    let site = Site::new("guard-storage");
    let web = |claim| mounting(deployment("web:1"), claim, "");
    site.apply_with_kubectl(&[&scaling_deletes().set, &claim("a"), &web("a")], &[]);
    site.wait_until(SETS, "redis", "/status/readyReplicas", 3);
    site.wait_until(CLAIMS, "a", "/status/phase", "Bound");
    let _guard = site.guarded();
    let apply = |object: &Value| {
        site.ns
            .try_kubectl(&["apply", "-f", "-"], &object.to_string())
    };

    let moved = scaling_deletes().spec("ordinals", json!({"start": 3})).set;
    let blank = scaling_deletes().spec("replicas", Value::Null).set;
    let patch = [
        "patch",
        "statefulset",
        "redis",
        "-p",
        r#"{"spec": {"replicas": null}}"#,
    ];
    let refusal = site.ns.try_kubectl(&patch, "").unwrap_err();
    assert!(
        format!("{refusal:#}").contains("kubectl scale"),
        "{refusal:#}"
    );
    for (update, claim) in [
        (moved, "data-redis-0"),
        (blank, "data-redis-1"),
        (web("b"), "a"),
    ] {
        let refusal = format!("{:#}", apply(&update).unwrap_err());
        assert!(
            refusal.contains(&format!("would lose the volumes {claim}")),
            "{refusal}"
        );
    }
    apply(&scaling_deletes().spec("replicas", 1).set).unwrap();
    apply(&annotated(&web("b"), "volumes", "detach")).unwrap();
}
