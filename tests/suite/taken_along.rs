//! What a pruned Namespace, CRD or StatefulSet takes along.

use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Repot, Site, documents,
    objects::{annotated, config_map, crd, object},
    redis::Redis,
};

const LEFT: &str = "no longer in the manifests, and left in the cluster";

fn pruning(site: &Site, objects: &[&Value]) -> Repot {
    site.applying(objects).args(&["--prune"])
}

fn apply_as_another_sync(site: &Site, objects: &[&Value]) {
    site.repot(&["apply", "-", "--name", "other", "--prune"])
        .stdin(&documents(objects))
        .run()
        .succeeded();
}

fn enabled(object: &Value) -> Value {
    annotated(object, "prune", "enabled")
}

fn map(name: &str) -> Value {
    config_map(name, json!({"k": "1"}))
}

fn claim(name: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name, spec)
}

fn inside(site: &Site, mut object: Value) -> Value {
    object["metadata"]["namespace"] = site.ns.name().into();
    object
}

#[test]
fn a_namespace_stays_for_a_claim_or_another_sync_and_otherwise_names_what_it_holds() {
    let site = Site::new("holder");
    let annexes = ["claim", "object", "state", "free"].map(Site::new);
    let [with_claim, with_object, with_state, free] = &annexes;
    let namespaces = annexes.each_ref().map(|annex| {
        enabled(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": annex.ns.name()}}))
    });
    let redis = Redis::new().spec("replicas", 1).deleting_claims();
    let (set, stays) = (inside(free, enabled(&redis.set)), map("a"));
    let all: Vec<_> = namespaces.iter().chain([&set, &stays]).collect();
    pruning(&site, &all).run().succeeded();
    with_claim.create(&claim("data"));
    let policy = object(
        "networking.k8s.io/v1",
        "NetworkPolicy",
        "theirs",
        json!({"podSelector": {}}),
    );
    apply_as_another_sync(with_state, &[&inside(with_object, policy)]);
    free.create(&map("stray"));

    let [with_claim, with_object, with_state, free] =
        annexes.each_ref().map(|annex| annex.ns.name());
    let plan = site.planning(&[&stays]).args(&["--prune"]).run();
    let mut repot = pruning(&site, &[&stays]).spawn();
    repot.wait_until_it_says(&format!("Namespace {free} pruned"));
    let output = repot.finish().succeeded();
    for words in [
        format!("{with_claim}: {LEFT}: PersistentVolumeClaim {with_claim}/data would go with it"),
        format!(
            "{with_object}: {LEFT}: NetworkPolicy {with_object}/theirs of the sync {with_state}/other would"
        ),
        format!("{with_state}: {LEFT}: Secret {with_state}/repot.other would go with it"),
        format!("Namespace {free}: pruning it also deletes ConfigMap {free}/stray\n"),
        format!(
            "{free}/redis: pruning it also deletes PersistentVolumeClaim {free}/data-redis-0\n"
        ),
    ] {
        assert!(plan.has(&words), "no {words:?} in {plan}");
        assert!(output.has(&words), "no {words:?} in {output}");
    }
    assert_eq!(output.stdout.matches(" pruned\n").count(), 2);
}

#[test]
fn a_crd_stays_for_another_sync_or_a_claim_and_otherwise_names_its_resources() {
    let (site, tenant) = (Site::new("definer"), Site::new("user"));
    let group = format!("{}.example.com", site.ns.name());
    let (version, theirs) = (format!("{group}/v1"), tenant.ns.name());
    let pot = |name| object(&version, "Pot", name, json!({}));
    let prune = || pruning(&site, &[&map("a")]).run().succeeded();
    site.apply(&[&enabled(&crd(&group)), &map("a")]);
    apply_as_another_sync(&tenant, &[&enabled(&pot("synced"))]);
    prune().says(&format!(
        "{LEFT}: Pot {theirs}/synced of the sync {theirs}/other would go"
    ));

    apply_as_another_sync(&tenant, &[&map("a")]);
    tenant.create(&pot("stray"));
    let uid = tenant.uids(&format!("{version}/pots")).remove(0);
    let mut owned = claim("data");
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": version, "kind": "Pot", "name": "stray", "uid": uid}]);
    tenant.create(&owned);
    prune().says(&format!(
        "{LEFT}: PersistentVolumeClaim {theirs}/data would go with it"
    ));

    tenant.ns.patch(
        CLAIMS,
        "data",
        json!({"metadata": {"ownerReferences": null}}),
    );
    prune()
        .says(&format!("pots.{group} pruned"))
        .says(&format!("pruning it also deletes Pot {theirs}/stray\n"));
    assert_eq!(tenant.names(CLAIMS), ["data"]);
}
