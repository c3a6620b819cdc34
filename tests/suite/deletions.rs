//! The guard, and operators that answer a forbidden update by deleting their set.

use lab::{OnImmutable, Report, Ways, wait_for};
use serde_json::json;

use crate::support::{
    SETS, Site,
    guard::with,
    ledger::{HOT, hot, ledger, start},
    objects::annotated,
};

const LEDGERS: &str = "ledger.example.com/v1/ledgers";

fn deleting(on_immutable: OnImmutable) -> Ways {
    Ways {
        on_immutable,
        report: Report::Nothing,
        ..Ways::DROPPING
    }
}

fn wait_for_refusal(site: &Site, words: &str) {
    wait_for("the Event", || {
        let mut events = site.ns.list("events").into_iter();
        events.find(|it| {
            it["reason"] == "DeletionRefused" && it["message"].to_string().contains(words)
        })
    });
}

#[test]
fn under_block_the_pods_stay_and_under_the_syncs_own_orphan_the_set_is_migrated() {
    for way in [
        OnImmutable::DeleteIfRefused("Foreground"),
        OnImmutable::DeleteIfUnchanged,
    ] {
        let (site, _operator) = start("deleter", deleting(way));
        let (_guard, witness) = (site.guarded(), site.ns.witness());
        let larger = hot(&ledger(), "diskSize", "3Gi");
        site.applying(&[&larger])
            .run()
            .failed()
            .says("forbids changing spec.volumeClaimTemplates");
        wait_for_refusal(&site, "its update is forbidden");

        site.applying(&[&larger])
            .args(&["--strategy", "orphan"])
            .run()
            .succeeded()
            .omits("db-hot replaced");
        assert_eq!(site.capacities(), ["2Gi", "3Gi", "3Gi"]);
        assert_eq!(witness.finish().restarted_pods(), [""; 0]);
    }
}

#[test]
fn an_operator_that_needs_the_422_replaces_its_set_itself_and_is_green() {
    let ways = Ways {
        grows_claims: true,
        ..deleting(OnImmutable::DeleteIfRefused("Orphan"))
    };
    let (site, _operator) = start("needs-422", ways);
    let (_guard, witness, sets) = (site.guarded(), site.ns.witness(), site.uids(SETS));
    site.apply(&[&hot(&ledger(), "diskSize", "3Gi")]);
    assert_ne!(site.uids(SETS), sets);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
}

#[test]
fn an_operator_that_deletes_without_trying_keeps_its_pods_but_may_remove_a_pool() {
    let (site, _operator) = start(
        "comparer",
        Ways {
            on_immutable: OnImmutable::Delete("Background"),
            ..Ways::DROPPING
        },
    );
    let (_guard, witness) = (site.guarded(), site.ns.witness());
    let larger = hot(&ledger(), "diskSize", "3Gi");
    let hasty = |resource| {
        let profile = "{group: ledger.example.com, kind: Ledger, patience: 1s}";
        site.applying(&[resource])
            .args(&["--profiles", ".p.yaml"])
            .file(".p.yaml", profile)
            .run()
    };
    hasty(&larger).failed().says("not propagated");
    wait_for_refusal(&site, "asks for another disk");
    let orphan = annotated(&larger, "strategy", "orphan");
    hasty(&orphan).succeeded();
    assert_eq!(site.capacities(), ["2Gi", "3Gi", "3Gi"]);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);

    site.apply(&[&with(
        &orphan,
        "/spec/nodePools",
        json!([orphan["spec"]["nodePools"][1]]),
    )]);
    assert_eq!(site.names(SETS), [HOT]);
}

#[test]
fn a_person_the_owners_deletion_and_recreate_all_pass() {
    let (site, _operator) = start(
        "may-delete",
        deleting(OnImmutable::DeleteIfRefused("Background")),
    );
    let _guard = site.guarded();
    let set_size = |size: &str| {
        let pools = &hot(&ledger(), "diskSize", size)["spec"]["nodePools"];
        site.ns
            .patch(LEDGERS, "db", json!({"spec": {"nodePools": pools}}));
    };
    let wait_for_size = |size: &str| {
        site.wait_until(
            SETS,
            HOT,
            "/spec/volumeClaimTemplates/0/spec/resources/requests/storage",
            size,
        );
    };
    set_size("3Gi");
    wait_for_refusal(&site, "recreate to accept that");
    site.ns.kubectl(&["delete", "sts", HOT], "");
    wait_for_size("3Gi");

    site.set_strategy("recreate");
    set_size("4Gi");
    wait_for_size("4Gi");

    site.wait_until(SETS, HOT, "/status/readyReplicas", 2);
    site.set_strategy("block");
    set_size("5Gi");
    site.wait_for_notice("5Gi");
    // Its finalizer keeps the garbage collector out of it.
    let finalizers = json!({"metadata": {"finalizers": ["example.com/clean-up"]}});
    site.ns.patch(LEDGERS, "db", finalizers);
    site.ns.delete(LEDGERS, "db", "Background");
    wait_for("its sets to go", || {
        site.names(SETS).is_empty().then_some(())
    });
}

#[test]
fn a_pool_may_go_after_its_operator_has_grown_only_the_claims() {
    let growing = Ways {
        grows_claims: true,
        ..Ways::DROPPING
    };
    let (site, _operator) = start("grown-pool", growing);
    let _guard = site.guarded();
    let larger = hot(&ledger(), "diskSize", "3Gi");
    site.apply(&[&larger]);
    // The server keeps the time of a write to the second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    site.ns
        .patch(LEDGERS, "db", json!({"spec": {"image": "ledger:2"}}));
    site.ns.kubectl(
        &[
            "create",
            "rolebinding",
            "admin",
            "--clusterrole=admin",
            &format!("--serviceaccount={}:default", site.ns.name()),
        ],
        "",
    );
    let account = format!("--as=system:serviceaccount:{}:default", site.ns.name());
    let deletion = ["delete", "sts", HOT, "--dry-run=server", &account];
    wait_for("the deletion to pass", || {
        site.ns.try_kubectl(&deletion, "").ok()
    });
}
