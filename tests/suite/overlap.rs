//! Two controllers that select one `GitSync`.

use serde_json::{Value, json};

use crate::support::{GITSYNCS, Repot, Tenant};

/// Two shards whose Leases are in the tenant's namespace.
fn shards(tenant: &Tenant) -> [Repot; 2] {
    let home = ["-n", tenant.namespace()];
    [
        tenant.controller().args(&home),
        (tenant.whole_controller().args(&home)).args(&["--watch-namespace", tenant.namespace()]),
    ]
}

fn run_by(tenant: &Tenant) -> Value {
    tenant.site.get(GITSYNCS, "app")["status"]["runBy"].take()
}

#[test]
fn of_two_controllers_one_runs_the_sync_both_tell_and_either_takes_over() {
    let tenant = Tenant::new("overlap");
    tenant.push_value("1");
    tenant.declare("app", &json!({}));
    let [first, second] = shards(&tenant);
    let mut first = first.spawn();
    tenant.wait_until_ready("app");
    let first_name = run_by(&tenant)["controller"].take();

    let mut second = second.spawn();
    for controller in [&mut first, &mut second] {
        controller.wait_until_it_says("two controllers overlap");
    }
    let second_name = run_by(&tenant)["alsoSelectedBy"].take();
    tenant.wait_for_event("Overlap", second_name.as_str().unwrap());
    tenant.wait_until(&tenant.push_value("2"), "success");
    second.output().omits("checking");

    first.terminate();
    first.finish().succeeded();
    tenant.wait_until(&tenant.push_value("3"), "success");
    assert_eq!(run_by(&tenant), json!({"controller": second_name}));

    // One that does not answer loses the sync, and stands aside when it wakes.
    second.signal("STOP");
    let [first, _] = shards(&tenant);
    let _first = first.spawn();
    let pointer = "/status/runBy/controller";
    tenant.site.wait_until(GITSYNCS, "app", pointer, first_name);
    second.signal("CONT");
    let pointer = "/status/runBy/alsoSelectedBy";
    tenant
        .site
        .wait_until(GITSYNCS, "app", pointer, second_name);
}
