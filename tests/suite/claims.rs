//! Claims that differ from what Git says of them.

use lab::Behaviour;
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Site,
    objects::{annotated, object},
    redis::Redis,
};

const ATTRIBUTES: &str = "volumeAttributesClassName";

fn claim(size: &str) -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
    object("v1", "PersistentVolumeClaim", "data", spec)
}

fn grow(site: &Site, name: &str, request: &str) {
    let patch = json!({"spec": {"resources": {"requests": {"storage": request}}}});
    site.ns.patch(CLAIMS, name, patch);
    site.wait_until(CLAIMS, name, "/status/capacity/storage", request);
}

#[test]
fn an_attributes_class_reaches_the_existing_claims() {
    let old = Redis::new().spec("replicas", 2).orphan();
    let site = old.deploy("attributes");
    let confirmed = || site.column(CLAIMS, "/status/currentVolumeAttributesClassName");
    let record = site.migrate(&old.claim(ATTRIBUTES, "gold"));
    assert_eq!(confirmed(), ["gold"; 2]);
    assert_eq!(record.restarted_pods(), [""; 0]);

    let iron = old.claim(ATTRIBUTES, "iron");
    site.apply(&iron.annotate("volumes", "keep").objects())
        .says("claims keep another volumeAttributesClassName")
        .says("repot.dev/volumes: expand");
    assert_eq!(confirmed(), ["gold"; 2]);
    site.apply(&iron.objects()).omits("claims keep");
    assert_eq!(confirmed(), ["iron"; 2]);
}

#[test]
fn a_claim_that_an_autoresizer_has_grown_is_left_and_named() {
    let site = Site::new("autoresizer");
    site.apply(&[&claim("2Gi")]);
    site.refuse(&[&claim("1Gi")]).says("can not be less");
    grow(&site, "data", "5Gi");

    site.apply(&[&claim("2Gi")])
        .says("it was grown to 5Gi by the field manager")
        .says("write 5Gi in the manifest")
        .omits("configured");
    site.apply(&[&annotated(&claim("3Gi"), "wave", "0")])
        .says("stays larger than its manifest's 3Gi");
    assert_eq!(site.capacities(), ["5Gi"]);
    site.apply(&[&claim("5Gi")]).omits("stays larger");
    site.apply(&[&claim("6Gi")]);
    assert_eq!(site.capacities(), ["6Gi"]);
}

#[test]
fn a_claim_that_another_tool_has_left_larger_is_taken_over() {
    let site = Site::new("larger-claim");
    site.apply_with_kubectl(&[&claim("5Gi")], &["--server-side"]);
    site.wait_until(CLAIMS, "data", "/status/phase", "Bound");
    for _ in 0..2 {
        site.apply(&[&claim("2Gi")]).says("it was grown to 5Gi");
    }
}

#[test]
fn the_smaller_claims_of_an_operator_without_a_profile_have_a_remedy_that_works() {
    let site = Site::new("unprofiled");
    let _operator = site.operator(Behaviour::Recreator);
    let mut small = claim("512Mi");
    small["metadata"]["name"] = "data-db-hot-0".into();
    site.create(&small);
    let pools = json!({"pools": {"hot": {"replicas": 1, "image": "store:1", "disk": "1Gi"}}});
    let store = object("recreator.example.com/v1", "Store", "db", pools);
    let store = annotated(&store, "strategy", "orphan");

    site.apply(&[&store])
        .says("claims stay smaller than their template")
        .says("edit each claim with kubectl, or give the set's owner both a profile and");
    let profile = "{group: recreator.example.com, kind: Store, each: spec.pools, sets: ['{name}-{key}'], fields: []}";
    let profiled = site.applying(&[&store]).file(".profile.yaml", profile);
    let output = profiled.args(&["--profiles", ".profile.yaml"]).run();
    output.succeeded().omits("claims stay smaller");
    assert_eq!(site.capacities(), ["1Gi"]);
}
