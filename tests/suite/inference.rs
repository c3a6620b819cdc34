//! Operators that have no profile.

use lab::{Behaviour, OnImmutable, Report, Ways};
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Repot, SETS, Site,
    guard::{example, with},
    ledger::{HOT, hot, ledger, start},
    objects::annotated,
};

const TEMPLATE_SIZE: &str = "/spec/volumeClaimTemplates/0/spec/resources/requests/storage";
/// Far less than an operator's patience.
const SOON: [&str; 2] = ["--timeout", "20s"];

const REPLACING: Ways = Ways {
    on_immutable: OnImmutable::Delete("Orphan"),
    grows_claims: true,
    ..Ways::DROPPING
};

fn soon(site: &Site, resource: &Value) -> Repot {
    site.applying(&[resource]).args(&SOON)
}

fn orphan(resource: &Value) -> Value {
    annotated(resource, "strategy", "orphan")
}

#[test]
fn a_dropped_size_stays_red_through_other_commits_until_orphan_carries_it_to_its_own_pool() {
    let (site, _operator) = start("inferred-size", Ways::DROPPING);
    let (witness, larger) = (site.ns.witness(), hot(&ledger(), "diskSize", "3Gi"));
    site.planning(&[&larger])
        .run()
        .says("/db-hot, which Kubernetes forbids; unless its operator replaces the set, the revision will fail");
    let lack = "not propagated: its operator has not changed spec.volumeClaimTemplates of the StatefulSet db-hot for spec.nodePools[component=hot].diskSize";
    soon(&site, &larger)
        .run()
        .failed()
        .says(lack)
        .says("claim data-db-hot-1: 2Gi -> 3Gi");
    let later = hot(&larger, "memory", "3Gi");
    soon(&site, &later).run().failed().says(lack);
    assert_eq!(site.capacities(), ["2Gi"; 3]);

    soon(&site, &orphan(&later)).run().succeeded();
    assert_eq!(site.capacities(), ["2Gi", "3Gi", "3Gi"]);
    assert_eq!(site.column(SETS, TEMPLATE_SIZE), ["2Gi", "3Gi"]);
    let record = witness.finish();
    assert_eq!((record.restarted_pods(), record.marks()), (vec![], vec![]));
}

#[test]
fn a_new_resource_that_asks_for_a_disk_waits_for_a_slow_operator() {
    let (site, behaviour) = (Site::new("slow-start"), Behaviour::Ledger(Ways::DROPPING));
    drop(site.operator(behaviour));
    site.applying(&[&ledger()])
        .args(&["--timeout", "8s"])
        .run()
        .failed()
        .says("its operator may yet create workloads");
    let _operator = site.operator(behaviour);
    soon(&site, &ledger()).run().succeeded();
    assert_eq!(site.capacities(), ["2Gi"; 3]);
}

#[test]
fn a_dropped_label_is_red_until_it_is_reverted_and_reaches_the_selectors_under_orphan() {
    let (site, _operator) = start(
        "inferred-label",
        Ways {
            report: Report::Nothing,
            ..Ways::DROPPING
        },
    );
    let hasty = |resource: &Value| {
        let profile = "{group: ledger.example.com, kind: Ledger, patience: 2s}";
        soon(&site, resource)
            .args(&["--profiles", ".p.yaml"])
            .file(".p.yaml", profile)
    };
    let (witness, moved) = (
        site.ns.witness(),
        with(&ledger(), "/spec/podLabels/team", "b"),
    );
    hasty(&moved)
        .run()
        .failed()
        .says("has not changed spec.selector of the StatefulSet db-hot for spec.podLabels.team");
    hasty(&ledger()).run().succeeded();
    hasty(&orphan(&moved)).run().succeeded();
    assert_eq!(
        site.column(SETS, "/spec/selector/matchLabels/team"),
        ["b"; 2]
    );
    assert_eq!(site.column("pods", "/metadata/labels/team"), ["b"; 3]);
    assert_eq!(witness.finish().marks(), [""; 0]);
}

#[test]
fn a_label_that_the_operator_overrides_is_red_until_it_is_taken_out() {
    let (site, _operator) = start("overridden-label", Ways::DROPPING);
    soon(&site, &with(&ledger(), "/spec/podLabels/pool", "other"))
        .run()
        .failed()
        .says("for spec.podLabels.pool");
    soon(&site, &ledger()).run().succeeded();
}

#[test]
fn an_operator_that_grows_the_claims_or_replaces_its_set_is_left_to_it() {
    let growing = Ways {
        grows_claims: true,
        report: Report::Nothing,
        ..Ways::DROPPING
    };
    // It names the generation long before it acts.
    let slow = Ways {
        report: Report::GenerationFirst(8),
        ..REPLACING
    };
    for (ways, template) in [(growing, "2Gi"), (slow, "3Gi")] {
        let (site, _operator) = start("self-growing", ways);
        let witness = site.ns.witness();
        soon(&site, &orphan(&hot(&ledger(), "diskSize", "3Gi")))
            .run()
            .succeeded()
            .omits("replaced")
            .omits("changed none");
        assert_eq!(site.capacities(), ["2Gi", "3Gi", "3Gi"]);
        assert_eq!(site.column(SETS, TEMPLATE_SIZE), ["2Gi", template]);
        let is_ours = |it: &lab::Request| {
            it.user_agent.starts_with("repot") && ["statefulsets", CLAIMS].contains(&&*it.resource)
        };
        assert!(!site.writes().iter().any(is_ours));
        assert_eq!(witness.finish().restarted_pods(), [""; 0]);
    }
}

#[test]
fn a_phase_keeps_the_commit_pending_and_a_report_ends_the_wait_for_a_change_that_reaches_nothing() {
    let (site, _operator) = start(
        "slow-report",
        Ways {
            report: Report::GenerationFirst(3),
            ..Ways::DROPPING
        },
    );
    soon(&site, &with(&ledger(), "/spec/image", "ledger:2"))
        .run()
        .succeeded();
    assert_eq!(
        site.column("pods", "/spec/containers/0/image"),
        ["ledger:2"; 3]
    );

    let (site, _operator) = start(
        "phase-report",
        Ways {
            report: Report::Phase,
            ..Ways::DROPPING
        },
    );
    // The server keeps the time of a write to the second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    soon(&site, &hot(&ledger(), "memory", "3Gi"))
        .run()
        .succeeded()
        .says("has seen the change, and changed none of its workloads");
}

#[test]
fn a_size_or_a_class_that_reaches_only_the_template_of_an_ownerless_set_is_red_until_the_data_moves()
 {
    let ways = Ways {
        sets_owner: false,
        report: Report::Phase,
        ..REPLACING
    };
    let (site, _operator) = start("template-only", ways);
    site.fill();
    let changed = hot(&hot(&ledger(), "diskSize", "1Gi"), "storageClass", "fast");
    let (witness, claims) = (site.ns.witness(), site.uids(CLAIMS));
    soon(&site, &changed)
        .run()
        .failed()
        .says("has not changed the claims of the StatefulSet db-hot")
        .says("claim data-db-hot-0: 2Gi -> 1Gi")
        .says(r#"claim data-db-hot-0: class "standard" -> "fast""#);
    soon(&site, &orphan(&changed))
        .run()
        .failed()
        .says("set repot.dev/volumes: move to copy the data");
    assert_eq!(site.uids(CLAIMS), claims);

    site.moving(&[&annotated(&orphan(&changed), "volumes", "move")])
        .run()
        .succeeded();
    let moved = ["data-db-hot-0", "data-db-hot-1"];
    assert_eq!(site.classes(&moved), ["fast"; 2]);
    assert_eq!(
        site.get(CLAIMS, moved[0])["status"]["capacity"]["storage"],
        "1Gi"
    );
    assert_eq!(witness.finish().restarted_pods().len(), 2);
}

#[test]
fn the_revert_of_what_reached_only_the_template_has_arrived_when_the_template_is_back() {
    for (key, value) in [("diskSize", "1Gi"), ("storageClass", "fast")] {
        let slow = Ways {
            report: Report::GenerationFirst(3),
            ..REPLACING
        };
        let (site, _operator) = start("template-back", slow);
        let templates = || site.column(SETS, "/spec/volumeClaimTemplates");
        let before = templates();
        soon(&site, &hot(&ledger(), key, value)).run().failed();
        assert_ne!(templates(), before);
        let reverted = soon(&site, &ledger()).run().succeeded();
        reverted.says("its operator has yet to change spec.volumeClaimTemplates");
        assert_eq!(templates(), before);
    }
}

#[test]
fn a_revert_to_a_size_that_an_operator_gave_only_to_the_claims_is_green_again() {
    let ways = Ways {
        grows_claims: true,
        ..Ways::DROPPING
    };
    let (site, _operator) = start("claims-back", ways);
    // The server keeps the time of a write to the second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    let grown = hot(&ledger(), "diskSize", "3Gi");
    soon(&site, &grown).run().succeeded();
    soon(&site, &ledger()).run().failed().says("3Gi -> 2Gi");
    soon(&site, &grown).run().succeeded();
    assert_eq!(site.column(SETS, TEMPLATE_SIZE), ["2Gi"; 2]);
}

#[test]
fn a_size_that_repot_gave_only_to_the_template_is_taken_back_there() {
    let (site, _operator) = start("kept-back", Ways::DROPPING);
    let kept = annotated(&orphan(&ledger()), "volumes", "keep");
    // The server keeps the time of a write to the second.
    std::thread::sleep(std::time::Duration::from_secs(1));
    soon(&site, &hot(&kept, "diskSize", "1Gi"))
        .run()
        .succeeded();
    assert_eq!(site.column(SETS, TEMPLATE_SIZE), ["2Gi", "1Gi"]);
    soon(&site, &kept).run().succeeded();
    assert_eq!(site.column(SETS, TEMPLATE_SIZE), ["2Gi"; 2]);
}

#[test]
fn claims_that_an_operator_has_grown_shrink_only_by_a_move_and_may_be_kept() {
    let (site, _operator) = start("grown-by-operator", REPLACING);
    site.fill();
    site.apply(&[&hot(&ledger(), "diskSize", "3Gi")]);
    soon(&site, &ledger()).run().failed().says("3Gi -> 2Gi");
    let kept = annotated(&ledger(), "volumes", "keep");
    soon(&site, &kept)
        .run()
        .succeeded()
        .says("claims stay larger");

    let smaller = annotated(
        &orphan(&hot(&ledger(), "diskSize", "1Gi")),
        "volumes",
        "move",
    );
    site.moving(&[&smaller]).run().succeeded();
    assert_eq!(
        site.get(CLAIMS, "data-db-hot-1")["status"]["capacity"]["storage"],
        "1Gi"
    );
}

#[test]
fn claims_that_an_operator_leaves_behind_grow_under_orphan_unless_the_resource_says_no() {
    let (site, _operator) = start(
        "claims-left",
        Ways {
            grows_claims: false,
            ..REPLACING
        },
    );
    let spared = with(
        &hot(&ledger(), "diskSize", "3Gi"),
        "/spec/resizeInUseVolumes",
        false,
    );
    soon(&site, &orphan(&spared))
        .run()
        .succeeded()
        .says("claims stay smaller");
    assert_eq!(site.capacities(), ["2Gi"; 3]);
    let larger = hot(&ledger(), "diskSize", "4Gi");
    soon(&site, &larger)
        .run()
        .failed()
        .says("strategy orphan to grow the claims");
    soon(&site, &orphan(&larger)).run().succeeded();
    assert_eq!(site.capacities(), ["2Gi", "4Gi", "4Gi"]);
}

#[test]
fn an_operator_that_puts_its_set_back_is_not_fought() {
    let (site, _operator) = start("put-back", REPLACING);
    // It knows no such field, and has none of it in its template.
    let seeded = hot(&orphan(&ledger()), "volumeMode", "Filesystem");
    let seeded = with(&seeded, "/spec/nodePools/1/storageClassName", "standard");
    let seeded = annotated(
        &with(&seeded, "/spec/nodePools/1/volumeSize", "5Gi"),
        "volumes",
        "keep",
    );
    soon(&site, &seeded)
        .run()
        .failed()
        .says("has been replaced for it once, and lacks it again");
    let deletions = site.writes().into_iter().filter(|it| {
        it.user_agent.starts_with("repot") && it.verb == "delete" && it.resource == "statefulsets"
    });
    assert_eq!(deletions.count(), 1);
}

#[test]
fn a_match_that_is_not_unique_is_named_and_never_written() {
    let site = Site::new("ambiguous");
    let _operator = site.operator(Behaviour::Ledger(Ways::DROPPING));
    // Both of its sections are as near to the pool.
    let pool = json!({"component": "hot", "replicas": 1, "diskSize": "2Gi", "wal": {"diskSize": "2Gi"}, "log": {"diskSize": "2Gi"}});
    let first = orphan(&with(&ledger(), "/spec/nodePools", json!([pool])));
    site.apply(&[&first]);
    let sets = site.uids(SETS);
    soon(
        &site,
        &with(&first, "/spec/nodePools/0/wal/diskSize", "3Gi"),
    )
    .run()
    .succeeded()
    .says("not verified: spec.nodePools[component=hot].wal.diskSize fits no claim template");
    assert_eq!(
        (site.uids(SETS), site.capacities()),
        (sets, vec![json!("2Gi")])
    );
    let added = with(
        &first,
        "/spec/nodePools/0/archive",
        json!({"diskSize": "7Gi"}),
    );
    soon(&site, &added)
        .run()
        .failed()
        .says("has made no claim for spec.nodePools[component=hot].archive.diskSize");
}

#[test]
fn the_printed_profile_does_what_was_inferred() {
    let (site, _operator) = start("printed", Ways::DROPPING);
    let profile = site
        .repot(&["profile", "ledgers/db"])
        .run()
        .succeeded()
        .stdout;
    assert!(
        profile.starts_with("group: ledger.example.com\nkind: Ledger\n"),
        "{profile}"
    );
    assert!(
        profile.contains("spec.nodePools[component=hot].diskSize") && !profile.contains("memory"),
        "{profile}"
    );
    let larger = orphan(&hot(&ledger(), "diskSize", "3Gi"));
    soon(&site, &larger)
        .args(&["--profiles", ".p.yaml"])
        .file(".p.yaml", profile)
        .run()
        .succeeded();
    assert_eq!(
        site.get(SETS, HOT).pointer(TEMPLATE_SIZE),
        Some(&json!("3Gi"))
    );
    assert_eq!(site.capacities(), ["2Gi", "3Gi", "3Gi"]);
    for (argument, words) in [
        ("Ledger/other", "it does not exist"),
        ("leger/db", "no custom resource of the kind leger"),
    ] {
        site.repot(&["profile", argument])
            .run()
            .failed()
            .says(words);
    }
    site.repot(&["profile", "db"]).run().exited(2);
}

#[test]
fn the_redis_and_dragonfly_storage_cases_pass_without_their_profiles() {
    for (behaviour, name, pointer, claims) in [
        (
            Behaviour::Redis10,
            "redis-storage",
            "/spec/storage/volumeClaimTemplate/spec",
            6,
        ),
        (
            Behaviour::Dragonfly,
            "dragonfly-storage",
            "/spec/snapshot/persistentVolumeClaimSpec",
            3,
        ),
    ] {
        let (site, first) = (
            Site::new("no-profile"),
            annotated(&example(name), "strategy", "block"),
        );
        let _operator = site.operator(behaviour);
        let group = first["apiVersion"]
            .as_str()
            .unwrap()
            .split('/')
            .next()
            .unwrap();
        let blank = json!({"group": group, "kind": first["kind"], "patience": "2s"}).to_string();
        let apply = |resource: &Value| {
            site.applying(&[resource])
                .args(&["--profiles", ".p.yaml"])
                .file(".p.yaml", &blank)
                .run()
        };
        apply(&first).succeeded();
        let witness = site.ns.witness();
        let larger = with(
            &first,
            &format!("{pointer}/resources/requests/storage"),
            "2Gi",
        );
        apply(&larger).failed().says("not propagated");
        apply(&orphan(&larger)).succeeded();
        assert_eq!(site.capacities(), vec!["2Gi"; claims]);
        assert_eq!(site.column(SETS, TEMPLATE_SIZE), vec!["2Gi"; claims / 3]);
        assert_eq!(witness.finish().restarted_pods(), [""; 0]);
    }
}

#[test]
fn a_class_that_is_taken_out_has_arrived_only_where_the_claims_have_the_default() {
    let site = Site::new("class-unset");
    let _operator = site.operator(Behaviour::Ledger(Ways::DROPPING));
    let (named, unset) = (hot(&ledger(), "storageClass", "fast"), ledger());
    site.apply(&[&named]);
    soon(&site, &unset)
        .run()
        .failed()
        .says("claim data-db-hot-1: class \"fast\" -> \"standard\"");
    soon(&site, &named).run().succeeded();
}

#[test]
fn an_operator_that_pauses_between_two_claims_is_waited_for() {
    let (site, _operator) = start("claim-by-claim", Ways::DROPPING);
    let grow = |claim| {
        site.ns.patch(
            CLAIMS,
            claim,
            json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}}),
        )
    };
    let mut running = site.applying(&[&hot(&ledger(), "diskSize", "3Gi")]).spawn();
    running.wait_until_it_says("its operator has yet to change");
    grow("data-db-hot-0");
    // Longer than an operator that has done nothing is given.
    std::thread::sleep(std::time::Duration::from_secs(9));
    grow("data-db-hot-1");
    running.finish().succeeded();
}

#[test]
fn claims_that_the_operator_has_grown_satisfy_a_profile_too() {
    let growing = Ways {
        grows_claims: true,
        ..Ways::DROPPING
    };
    let ((site, _operator), larger) = (
        start("grown-profile", growing),
        hot(&ledger(), "diskSize", "3Gi"),
    );
    site.apply(&[&larger]);
    let profile = site
        .repot(&["profile", "ledger/db"])
        .run()
        .succeeded()
        .omits("with this profile");
    let again = site.applying(&[&larger]).file(".p.yaml", profile.stdout);
    again.args(&["--profiles", ".p.yaml"]).run().succeeded();
}
