//! Two syncs that hold one object, and change it.

use serde_json::json;

use crate::support::{Site, Tenant, objects::config_map};

#[test]
fn the_same_change_lands_in_both_syncs_and_a_different_one_is_named_and_not_fought_over() {
    let site = Site::new("same-change");
    let apply = |name: &str, value: &str| {
        let map = config_map("a", json!({"k": value, "same": "1"}));
        site.repot(&["apply", "-", "--name", name])
            .stdin(&map.to_string())
    };
    let [first, joiner] = ["z", "a"];
    apply(first, "1").run().succeeded();
    apply(joiner, "1").run().succeeded();

    for value in ["2", "3"] {
        site.refuse_run(apply(joiner, value))
            .says("/z apply it first");
        apply(first, value)
            .run()
            .succeeded()
            .says("/a holds it too, and fails until it has the same data.k");
        apply(joiner, value).run().succeeded();
        apply(first, value).run().succeeded().omits("holds it too");
    }

    apply(first, "4").run().succeeded();
    for value in ["3", "5"] {
        (apply(joiner, value).run().failed()).says("/z holds it too, and differs in data.k");
        assert_eq!(site.get("configmaps", "a")["data"]["k"], "4");
    }
}

#[test]
fn a_sync_goes_first_where_the_other_depends_on_it() {
    let tenant = Tenant::new("shared-depends");
    tenant.push_value("1");
    let _controller = tenant.start(&json!({}));
    tenant.declare("base", &json!({"commitStatus": null}));
    tenant.wait_until_ready("base");
    tenant.declare("app", &json!({"dependsOn": [{"name": "base"}]}));
    tenant.wait_until_ready("app");

    tenant.wait_until(&tenant.push_value("2"), "success");
    tenant.wait_for_value("2");
}

#[test]
fn a_sync_does_not_take_a_field_that_it_never_shared() {
    let site = Site::new("never-shared");
    let other = config_map("a", json!({"theirs": "1"})).to_string();
    let repot = site.repot(&["apply", "-", "--name", "other"]);
    repot.stdin(&other).run().succeeded();
    site.apply(&[&config_map("a", json!({"ours": "1"}))]);

    site.refuse(&[&config_map("a", json!({"ours": "1", "theirs": "2"}))])
        .says("/other holds it too, and differs in data.theirs");
}
