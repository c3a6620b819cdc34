//! A controller that died with the set absent, and a `GitSync` that its successor cannot follow.

use lab::{Fault, Proxy, Witness, wait_for};
use serde_json::json;

use crate::support::{GITSYNCS, LEASES, Repot, SETS, Tenant, redis::Redis};

/// Kills a controller between the deletion of the set and its creation.
fn expose(tenant: &Tenant) -> Witness {
    let old = Redis::new().deleting_claims();
    tenant.push(&old.text());
    tenant.declare("app", &json!({"serviceAccountName": "default"}));
    let proxy = Proxy::start(tenant.site.lab, |write| {
        (write.line.starts_with("POST") && write.line.ends_with("/statefulsets"))
            .then_some(Fault::HoldRequest)
    });
    let controller = at_home(tenant).env("KUBECONFIG", proxy.kubeconfig());
    let controller = controller.spawn();
    tenant.wait_until_ready("app");
    let witness = tenant.site.ns.witness();
    tenant.push(&old.size("2Gi").orphan().text());
    wait_for("the creation", || proxy.struck().pop());
    drop(controller);
    assert_eq!(tenant.site.names(SETS), [""; 0]);

    // This spares its successor the wait.
    let mut leases = tenant.site.names(LEASES).into_iter();
    let leader = leases.find(|name| name.to_string().contains("repot-controller"));
    let leader = leader.unwrap();
    tenant
        .site
        .ns
        .delete(LEASES, leader.as_str().unwrap(), "Background");
    witness
}

/// A controller whose Lease is in the tenant's namespace.
fn at_home(tenant: &Tenant) -> Repot {
    tenant.controller().args(&["-n", tenant.namespace()])
}

#[test]
fn pods_get_their_controller_back_although_the_spec_is_invalid() {
    let tenant = Tenant::new("invalid-spec");
    let witness = expose(&tenant);
    // The server takes a number that is too large for a wave.
    let rule = json!({"match": {"kind": "Service"}, "wave": 3_000_000_000_u64});
    tenant.declare("app", &json!({"rules": [rule]}));
    let _controller = at_home(&tenant).spawn();

    tenant.wait_for_reason("app", "InvalidSpec", "spec.rules[0].wave");
    tenant.site.wait_until(SETS, "redis", "/status/replicas", 3);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
}

#[test]
fn pods_get_their_controller_back_although_the_spec_now_names_an_account_without_access() {
    for is_deleted in [false, true] {
        let tenant = Tenant::new("wrong-account");
        let witness = expose(&tenant);
        tenant.declare("app", &json!({"serviceAccountName": "nobody"}));
        if is_deleted {
            tenant.kubectl(&["delete", "gitsync", "app", "--wait=false"]);
        }
        let _controller = at_home(&tenant).spawn();

        tenant.site.wait_until(SETS, "redis", "/status/replicas", 3);
        if is_deleted {
            tenant.wait_until_gone(GITSYNCS, "app");
        } else {
            tenant.wait_for_reason("app", "ClusterFailed", ":nobody\" cannot get");
        }
        assert_eq!(witness.finish().restarted_pods(), [""; 0]);
    }
}
