//! A volume passes to a claim of another name: that of a renamed template, set, or kind.

use lab::wait_for;
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, SETS, Site,
    database::Database,
    moving::{DATA, web},
    objects::{budget, object},
    redis::Redis,
};

pub const STORE: [&str; 3] = ["store-redis-0", "store-redis-1", "store-redis-2"];
pub const CACHE: [&str; 3] = ["data-cache-0", "data-cache-1", "data-cache-2"];

fn volumes(site: &Site) -> Vec<Value> {
    site.column(CLAIMS, "/spec/volumeName")
}

#[test]
fn a_renamed_template_keeps_its_volumes_and_so_does_its_revert() {
    let old = Redis::new().deleting_claims().with(budget("redis", 1));
    let site = old.deploy_with_data("rename-template");
    let (new, before) = (old.template_named("store").moving(), volumes(&site));
    let refusal = site.refuse(&old.template_named("store").orphan().objects());
    refusal.says("set repot.dev/volumes: move if it is only renamed");
    let elsewhere = new.container(
        "volumeMounts",
        json!([{"name": "store", "mountPath": "/data", "subPath": "a"}]),
    );
    site.refuse(&elsewhere.objects())
        .says("with another subPath");
    site.refuse(&new.annotate("strategy", "recreate").objects())
        .says("would lose the volumes");
    site.planning(&new.objects())
        .run()
        .says("volumes pass from data-redis-0 to store-redis-0")
        .omits("new claims");

    assert_eq!(site.migrate(&new).min_endpoints("redis"), 2);
    site.assert_data(&STORE, &DATA, &[]);
    assert_eq!(site.migrate(&old).min_endpoints("redis"), 2);
    site.assert_data(&DATA, &DATA, &[]);
    assert_eq!(volumes(&site), before);
}

#[test]
fn a_pod_stays_up_while_another_mounts_the_claim_that_is_to_give_up_its_volume() {
    let old = Redis::new().spec("replicas", 1);
    let site = old.deploy_with_data("rename-shared");
    site.share(DATA[0]);
    let new = old.template_named("store").moving();
    let mut repot = site.applying(&new.objects()).spawn();
    repot.wait_until_it_says("once backup no longer mounts its claim");
    assert_eq!(site.evictions(), [""; 0]);
    site.ns.delete("pods", "backup", "Background");
    repot.finish().succeeded();
    site.assert_data(&STORE[..1], &DATA[..1], &[]);
}

#[test]
fn a_mistyped_a_late_and_a_second_origin_are_refused_and_a_rule_can_name_one() {
    let old = Redis::new().spec("replicas", 2);
    let site = old.deploy_with_data("rename-origin");
    let unlike = old.named("cache").template_named("store").moving();
    let mistyped = unlike
        .select("app", "other")
        .annotate("moved-from", "rdeis");
    site.refuse(&[&mistyped.set]).says("rdeis does not exist");

    let spec = json!({"repo": "https://git.example/a", "rules": [{"match": {"kind": "StatefulSet"}, "movedFrom": "redis"}]});
    let spec = object("repot.dev/v1alpha1", "GitSync", "app", spec);
    let by_rule = |redis: &Redis| {
        let repot = site
            .applying(&redis.objects())
            .file("spec", spec.to_string());
        repot.args(&["--spec", "spec", "--timeout", "2s"]).run()
    };
    let cache = old.named("cache").moving();
    by_rule(&cache.image("redis:broken")).failed();
    site.applying(&cache.renamed("third").objects())
        .run()
        .failed()
        .says("has yet to finish its own renaming");
    site.apply(&old.renamed("cache").objects());
    site.assert_data(&CACHE[..2], &DATA[..2], &[]);

    let stranger = old
        .named("other")
        .select("app", "other")
        .spec("replicas", 0)
        .set;
    site.create(&stranger);
    site.refuse(&cache.annotate("moved-from", "other").objects())
        .says("it exists already");
}

#[test]
fn a_renamed_set_takes_over_one_replica_at_a_time_and_so_does_its_revert() {
    let old = Redis::new().deleting_claims().with(budget("redis", 1));
    let site = old.deploy_with_data("rename-set");
    let new = old
        .renamed("cache")
        .select("app", "cache")
        .edit(|it| it.others[0]["spec"]["selector"]["matchLabels"]["app"] = "cache".into());
    site.refuse(&old.named("cache").objects())
        .says("set repot.dev/moved-from: StatefulSet/redis");
    site.refuse(&new.annotate("volumes", "expand").objects())
        .says("is not under volumes: move");
    site.refuse(&new.with(old.set.clone()).objects())
        .says("is still in the manifests");
    site.refuse(&new.annotate("moved-from", "Job/redis").objects())
        .says("names no workload");
    let plan = site.planning(&new.objects()).run();
    plan.says("restarted by repot, for a new name: redis-0, redis-1, redis-2")
        .says("has no controller");

    for (to, claims, pods) in [
        (&new, CACHE, ["cache-0", "cache-1", "cache-2"]),
        (&old, DATA, ["redis-0", "redis-1", "redis-2"]),
    ] {
        let witness = site.ns.witness().renaming("redis", "cache");
        site.apply(&to.objects()).omits("left in the cluster");
        let record = witness.finish();
        assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
        site.assert_data(&claims, &DATA, &[]);
        assert_eq!(
            (site.names("pods"), site.names(SETS).len()),
            (pods.map(Value::from).to_vec(), 1)
        );
    }
}

#[test]
fn a_rename_that_is_reverted_half_way_gives_every_volume_back() {
    let old = Redis::new();
    for (new, claim) in [
        (old.renamed("cache").select("app", "cache"), CACHE[0]),
        (old.template_named("store").moving(), STORE[0]),
    ] {
        let site = old.deploy_with_data("rename-back");
        let witness = site.ns.witness().renaming("redis", "cache");
        let (repot, _proxy) = site.hold_at(
            site.applying(&new.objects()),
            ["POST", "/pods/redis-1/eviction"],
        );
        site.crash(repot);
        assert_eq!(site.read(claim, "origin"), DATA[0]);
        site.apply(&old.objects());
        let record = witness.finish();
        assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
        assert_eq!(record.restarted_pods(), ["redis-0"]);
        site.assert_data(&DATA, &DATA, &[]);
        site.wait_for_pods(&["redis-0", "redis-1", "redis-2"]);
    }
}

#[test]
fn a_rename_goes_on_without_its_journal_and_takes_a_pod_that_has_died_next() {
    let old = Redis::new();
    let (site, new) = (old.deploy_with_data("rename-lost"), old.renamed("cache"));
    let (repot, _proxy) = site.hold_at(
        site.applying(&new.objects()),
        ["POST", "/pods/redis-1/eviction"],
    );
    site.crash(repot);
    site.ns.kubectl(&["delete", "secret", "repot.app"], "");
    site.ns.kubectl(&["delete", "pod", "redis-2"], "");
    let witness = site.ns.witness().renaming("redis", "cache");
    site.apply(&new.objects());
    assert_eq!(witness.record().min_endpoints("redis"), 2);
    site.assert_data(&CACHE, &DATA, &[]);
}

#[test]
fn a_renamed_database_keeps_its_count_and_its_leader_to_the_last() {
    let old = Redis::new().led();
    let site = old.deploy_with_data("rename-led");
    let database = Database::led_by("redis-0", &site);
    let witness = site.ns.witness().renaming("redis", "cache");
    let new = old.renamed("cache").without_replicas();
    let mut repot = site.applying(&new.objects()).spawn();
    repot.wait_until_it_says("no pod leads");
    database.members().leader = "cache-1".into();
    repot.finish().succeeded();
    assert_eq!(
        witness.finish().restarted_pods(),
        ["redis-1", "redis-2", "redis-0"]
    );
    assert_eq!(database.members().handovers, ["redis-0"]);
    site.assert_data(&CACHE, &DATA, &[]);
}

#[test]
fn a_new_name_that_has_a_claim_already_is_refused_and_a_new_class_follows_the_name() {
    let old = Redis::new().spec("replicas", 1);
    let site = old.deploy_with_data("rename-class");
    let new = old.template_named("store").class("fast").moving();
    let (_, mut claim) = web();
    claim["metadata"]["name"] = STORE[0].into();
    site.create(&claim);
    site.refuse_run(site.moving(&new.objects()))
        .says("a claim of that name exists");
    site.ns.kubectl(&["delete", "pvc", STORE[0]], "");

    let witness = site.ns.witness();
    site.moving(&new.objects())
        .run()
        .succeeded()
        .says("its pods restart twice");
    witness.finish();
    site.assert_data(&STORE[..1], &DATA[..1], &["store-redis-0-old-1"]);
    assert_eq!(site.classes(&STORE[..1]), ["fast"]);
}

#[test]
fn a_deployment_becomes_a_set_with_its_data_and_a_revert_takes_that_back() {
    let ((deployment, claim), site) = (web(), Site::new("rename-kind"));
    let name = deployment["metadata"]["name"].as_str().unwrap();
    site.apply(&[&deployment, &claim]);
    site.fill();
    let set = Redis::new()
        .spec("replicas", 1)
        .moving()
        .annotate("moved-from", &format!("Deployment/{name}"));
    site.refuse(&set.with(claim.clone()).objects())
        .says("is to give up its volume, and is still in the manifests");
    site.share("files");
    site.refuse(&set.objects()).says("and backup mounts it");
    site.ns.kubectl(&["delete", "pod", "backup"], "");

    let witness = site.ns.witness();
    site.apply(&set.objects())
        .says("an outage: its change of kind")
        .omits("left in the cluster");
    site.assert_data(&DATA[..1], &["files"], &[]);
    assert_eq!(site.names("pods"), ["redis-0"]);
    site.apply(&[&deployment, &claim]);
    site.assert_data(&["files"], &["files"], &[]);
    wait_for("the set to be gone", || {
        site.names(SETS).is_empty().then_some(())
    });
    let broken = witness.record().broken().to_vec();
    assert!(
        !broken.iter().any(|it| it.starts_with("promise 1")),
        "{broken:?}"
    );
}
