//! The stored state, and the Lease that guards it.

use serde_json::json;

use crate::support::{
    LEASES, Site,
    objects::{config_map, deployment},
};

#[test]
fn a_second_runner_waits_for_the_lease_and_takes_over_after_a_crash() {
    let site = Site::new("lease");
    let mut first = site.applying(&[&deployment("web:broken")]).spawn();
    first.wait_until_it_says("ImagePullBackOff");
    let mut second = site.applying(&[&deployment("web:2")]).spawn();
    second.wait_until_it_says("another runner holds it");
    assert_eq!(
        site.column(
            "apps/v1/deployments",
            "/spec/template/spec/containers/0/image"
        ),
        ["web:broken"]
    );

    drop(first);
    second.finish().succeeded();
    assert_eq!(site.ns.list(LEASES).len(), 0);
}

#[test]
fn state_that_outgrows_one_secret_is_split_and_joined_again() {
    let site = Site::new("large");
    let mut random = fastrand::Rng::with_seed(1);
    let maps: Vec<_> = (0..3)
        .map(|n| {
            config_map(
                &format!("noise-{n}"),
                json!({"k": (0..600_000).map(|_| random.alphanumeric()).collect::<String>()}),
            )
        })
        .collect();
    site.apply(&maps.iter().collect::<Vec<_>>());
    assert_eq!(site.ns.list("secrets").len(), 2);

    site.apply(&[&maps[0]])
        .says("noise-2: no longer in the manifests");
    assert_eq!(site.column("secrets", "/metadata/name"), ["repot.app"]);
}

#[test]
fn state_that_cannot_be_read_stops_the_run() {
    let site = Site::new("corrupt");
    site.apply(&[&config_map("a", json!({}))]);
    site.ns
        .patch("secrets", "repot.app", json!({"data": {"state": "AAAA"}}));

    site.refuse(&[&config_map("b", json!({}))])
        .says("repot.app: the sync's state is corrupt");
}
