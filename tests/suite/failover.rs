//! Two replicas of the controller.

use lab::{Fault, Proxy, wait_for};
use serde_json::json;

use crate::support::{GITSYNCS, Running, SETS, Tenant, http, redis::Redis};

/// Runs a leader until it has deleted the set and is about to create the replacement, and a standby.
fn exposed(tenant: &Tenant, next: &Redis) -> (Running, Proxy, Running) {
    tenant.push(&Redis::new().deleting_claims().text());
    tenant.declare("app", &json!({}));
    let proxy = Proxy::start(tenant.site.lab, |it| {
        (it.line.starts_with("POST") && it.line.ends_with("/statefulsets"))
            .then_some(Fault::HoldRequest)
    });
    let leader = tenant
        .controller()
        .env("KUBECONFIG", proxy.kubeconfig())
        .args(&["-n", "repot-system"])
        .spawn();
    tenant.wait_until_ready("app");
    let mut standby = tenant.controller().spawn();
    standby.wait_until_it_says("another runner holds it");
    tenant.push(&next.text());
    (leader, proxy, standby)
}

#[test]
fn the_standby_finishes_the_migration_of_a_leader_that_is_killed() {
    let tenant = Tenant::new("failover");
    let next = Redis::new().deleting_claims().hardest();
    let (leader, proxy, mut standby) = exposed(&tenant, &next);
    let witness = tenant.site.ns.witness();
    wait_for("the creation", || proxy.struck().pop());
    assert_eq!(tenant.site.names(SETS), [""; 0]);
    assert_eq!(
        tenant.site.get(GITSYNCS, "app")["metadata"]["finalizers"],
        json!(["repot.dev/journal"])
    );
    drop(leader);

    tenant.wait_until(&tenant.repository.git(&["rev-parse", "HEAD"]), "success");
    tenant.site.assert_is(&next);
    let record = witness.finish();
    assert_eq!((record.min_endpoints("redis"), record.marks()), (2, vec![]));
    assert_eq!(
        tenant.site.capacities(),
        ["2Gi", "2Gi", "2Gi", "1Gi", "1Gi", "1Gi"]
    );
    // It did not have to wait for the sync's Lease as well.
    standby.output().omits("repot.app");
}

#[test]
fn a_leader_that_has_lost_its_lease_writes_no_more() {
    depose(&json!({}));
}

#[test]
fn a_leader_that_has_lost_its_lease_writes_to_no_other_cluster() {
    depose(&json!({"kubeConfig": {"secretRef": {"name": "other"}}}));
}

fn depose(fields: &serde_json::Value) {
    let tenant = Tenant::new("deposed");
    tenant.secret(
        "other",
        json!({"value": tenant.kubectl(&["config", "view", "--flatten"])}),
    );
    tenant.push_value("1");
    let mut leader = tenant.start(fields);
    let (address, log) = (leader.address(), leader.output().stderr);
    let lease = log
        .split("lease=\"")
        .nth(1)
        .unwrap()
        .split('"')
        .next()
        .unwrap();

    // This is its last write. One that it began under the Lease would land when it wakes.
    tenant.wait_for_event("Healthy", "");
    // It wakes up with a new commit, with drift, and with a Lease that is too old to trust.
    leader.signal("STOP");
    let mut successor = tenant.controller().spawn();
    successor.wait_until_it_says("is healthy");
    successor.signal("STOP");
    let renewal =
        json!({"spec": {"holderIdentity": "someone", "renewTime": "2999-01-01T00:00:00.000000Z"}})
            .to_string();
    tenant.kubectl(&[
        "patch",
        "lease",
        lease,
        "-n",
        "repot-system",
        "-p",
        &renewal,
    ]);
    tenant.push_value("2");
    tenant.site.ns.delete("configmaps", "a", "Background");
    let before = tenant.site.ns.requests().len();
    leader.signal("CONT");

    leader.wait_until_it_says("the Lease is lost");
    wait_for("it to stand by", || {
        (http::metric(&address, &["repot_leader"]) == 0).then_some(())
    });
    let requests = &tenant.site.ns.requests()[before..];
    assert!(
        requests
            .iter()
            .all(|it| ["get", "list"].contains(&&*it.verb)),
        "{requests:?}"
    );
    // Nobody renews the Lease, so it leads again.
    tenant.wait_for_value("2");
}

#[test]
fn a_gitsync_that_is_deleted_or_paused_after_a_crash_first_gives_its_pods_a_controller() {
    for is_deleted in [true, false] {
        let tenant = Tenant::new("abandoned");
        let (leader, proxy, _standby) = exposed(&tenant, &Redis::new().deleting_claims().hardest());
        let witness = tenant.site.ns.witness();
        wait_for("the creation", || proxy.struck().pop());
        drop(leader);

        if is_deleted {
            tenant.kubectl(&["delete", "gitsync", "app", "--timeout=80s"]);
            assert_eq!(tenant.site.names("secrets"), ["git"]);
            assert_eq!(tenant.site.names(SETS), ["redis"]);
        } else {
            tenant.site.repot(&["suspend", "app"]).run().succeeded();
            tenant.wait_for_reason("app", "Paused", "");
        }
        tenant.site.wait_until(SETS, "redis", "/status/replicas", 3);
        assert_eq!(tenant.site.evictions(), [""; 0]);
        assert!(witness.finish().min_endpoints("redis") >= 2);
    }
}

#[test]
fn the_finalizer_lets_go_when_the_access_is_gone() {
    let tenant = Tenant::new("no-access");
    tenant.push(&Redis::new().text());
    let mut controller = tenant.start(&json!({}));
    tenant.push(
        &Redis::new()
            .size("2Gi")
            .image("redis:broken")
            .orphan()
            .text(),
    );
    tenant.wait_for_reason("app", "Progressing", "ImagePullBackOff");

    tenant.kubectl(&["delete", "rolebinding", "admin"]);
    tenant.kubectl(&["delete", "gitsync", "app", "--timeout=80s"]);
    controller.wait_until_it_says("its state is left behind");
    assert_eq!(tenant.site.names(SETS), ["redis"]);
}
