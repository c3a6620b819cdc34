//! Each immutable field of a StatefulSet, alone and combined.

use serde_json::json;

use crate::support::{CLAIMS, LEASES, SETS, redis::Redis};

#[test]
fn a_selector_with_expressions_relabels_only_what_it_demands() {
    let old = Redis::new().label("legacy", "yes");
    let site = old.deploy("expressions");
    let selector = json!({"matchExpressions": [
        {"key": "app", "operator": "In", "values": ["redis", "cache"]},
        {"key": "tier", "operator": "Exists"},
        {"key": "legacy", "operator": "DoesNotExist"},
    ]});
    let record = site.migrate(
        &Redis::new()
            .label("tier", "db")
            .spec("selector", selector)
            .orphan(),
    );

    assert_eq!(record.min_endpoints("redis"), 2);
}

#[test]
fn a_selector_that_the_pods_already_satisfy_restarts_none() {
    let old = Redis::new().label("tier", "db");
    let site = old.deploy("satisfied");
    let record = site.migrate(&old.select("tier", "db").orphan());

    assert_eq!(record.restarted_pods(), [""; 0]);
    assert_eq!(record.min_endpoints("redis"), 3);
}

#[test]
fn a_new_service_name_reaches_each_pod_by_eviction() {
    let site = Redis::new().deploy("service-name");
    let record = site.migrate_saying(
        &Redis::new().spec("serviceName", "peers").orphan(),
        "splits the pods' DNS names",
    );

    assert_eq!(site.column("pods", "/spec/subdomain"), ["peers"; 3]);
    assert_eq!(site.evictions(), ["redis-2", "redis-1", "redis-0"]);
    assert_eq!(record.min_endpoints("redis"), 2);
}

#[test]
fn a_new_pod_management_policy_restarts_nothing_and_its_revert_lands() {
    let site = Redis::new().deploy("policy");
    for (redis, policy) in [
        (
            Redis::new()
                .spec("podManagementPolicy", "Parallel")
                .orphan(),
            "Parallel",
        ),
        (Redis::new(), "OrderedReady"),
    ] {
        assert_eq!(site.migrate(&redis).restarted_pods(), [""; 0]);
        assert_eq!(site.column(SETS, "/spec/podManagementPolicy"), [policy]);
    }
}

#[test]
fn labels_and_annotations_of_a_claim_template_reach_the_claims() {
    let with = |labels, annotations| {
        Redis::new().edit(|it| {
            it.set["spec"]["volumeClaimTemplates"][0]["metadata"] =
                json!({"name": "data", "labels": labels, "annotations": annotations});
        })
    };
    let site = with(json!({"old": "1"}), json!({"backup": "daily"})).deploy("claim-metadata");
    let record = site.migrate(&with(json!({"new": "1"}), json!({"backup": "hourly"})).orphan());

    assert_eq!(
        site.column(CLAIMS, "/metadata/labels"),
        vec![json!({"app": "redis", "new": "1"}); 3]
    );
    assert_eq!(
        site.column(CLAIMS, "/metadata/annotations/backup"),
        ["hourly"; 3]
    );
    assert_eq!(record.restarted_pods(), [""; 0]);
}

#[test]
fn a_data_source_governs_new_claims_only() {
    let site = Redis::new().deploy("data-source");
    let seeded = Redis::new()
        .claim(
            "dataSource",
            json!({"kind": "PersistentVolumeClaim", "name": "data-redis-0"}),
        )
        .orphan();
    let record = site.migrate_saying(
        &seeded,
        "dataSource of the claim template data governs new claims only",
    );

    assert_eq!(record.restarted_pods(), [""; 0]);
}

#[test]
fn an_added_claim_template_reaches_the_lowest_ordinal_first() {
    for policy in ["OrderedReady", "Parallel"] {
        let old = Redis::new().spec("podManagementPolicy", policy);
        let site = old.deploy("added-claim");
        let record = site.migrate(&old.volumes(&["data", "log"]).orphan());

        assert_eq!(record.restarted_pods(), ["redis-0", "redis-1", "redis-2"]);
        assert_eq!(record.min_endpoints("redis"), 2);
        assert_eq!(site.capacities(), ["1Gi"; 6]);
    }
}

#[test]
fn a_pod_that_the_choked_controller_cannot_reach_is_created_first() {
    let site = Redis::new().deploy("gap");
    let next = Redis::new()
        .volumes(&["data", "log"])
        .spec("replicas", 4)
        .orphan();
    let record = site.migrate_saying(&next, "create the missing pod redis-3");

    assert_eq!(record.min_endpoints("redis"), 3);
    assert_eq!(site.capacities(), ["1Gi"; 8]);
}

#[test]
fn a_removed_or_renamed_claim_template_needs_detach_and_keeps_its_claims() {
    let site = Redis::new().volumes(&["data", "log"]).deploy("detach");
    let claims = site.uids(CLAIMS);
    for names in [&["data"][..], &["data", "wal"]] {
        site.refuse(&Redis::new().volumes(names).orphan().objects())
            .says("without the claim template log")
            .says("keep the name log, or set repot.dev/volumes: detach");
    }

    let renamed = Redis::new()
        .volumes(&["data", "wal"])
        .orphan()
        .annotate("volumes", "detach");
    let record = site.migrate_saying(
        &renamed,
        "no pod mounts them: log-redis-0, log-redis-1, log-redis-2",
    );
    assert_eq!(site.uids(CLAIMS)[..6], claims);
    assert_eq!(record.min_endpoints("redis"), 2);
}

#[test]
fn a_revert_may_not_drop_a_claim_template_that_is_in_use() {
    let added = Redis::new().volumes(&["data", "log"]).orphan();
    let site = Redis::new().deploy("plain-revert");
    site.migrate(&added);
    site.refuse(&Redis::new().image("redis:8").objects())
        .says("Kubernetes forbids");
    site.refuse(&Redis::new().objects())
        .says("would lose the volumes log-redis-0");

    site.apply(&added.spec("minReadySeconds", 0).objects());
    site.refuse(&Redis::new().objects())
        .says("Kubernetes forbids");
}

#[test]
fn a_new_class_or_access_mode_is_blocked_unless_the_claims_are_kept() {
    let site = Redis::new().deploy("keep");
    let (class, mode) = (
        Redis::new().claim("storageClassName", "fixed").orphan(),
        Redis::new()
            .claim("accessModes", json!(["ReadWriteMany"]))
            .orphan(),
    );
    site.refuse(&class.objects())
        .says("changes storageClassName")
        .says("repot.dev/volumes: keep");
    site.refuse(&mode.objects()).says("changes accessModes");

    let record = site.migrate_saying(
        &class.size("2Gi").annotate("volumes", "keep"),
        "claims stay smaller than their template",
    );
    assert_eq!(site.capacities(), ["1Gi"; 3]);
    assert_eq!(record.restarted_pods(), [""; 0]);
    site.apply(&class.size("2Gi").annotate("volumes", "keep").objects())
        .says("claims keep another storageClassName than their template");
}

#[test]
fn another_spelling_of_the_same_size_is_no_change() {
    let site = Redis::new().deploy("spelling");
    let sets = site.uids(SETS);
    site.apply(&Redis::new().size("1024Mi").objects());

    assert_eq!(site.uids(SETS), sets);
}

/// It is forbidden up to 1.32.
#[test]
fn a_field_that_only_some_servers_forbid_lands_on_any() {
    let site = Redis::new().deploy("history");
    let witness = site.ns.witness();
    site.apply(
        &Redis::new()
            .spec("revisionHistoryLimit", 3)
            .orphan()
            .objects(),
    );

    assert_eq!(site.column(SETS, "/spec/revisionHistoryLimit"), [3]);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
}

#[test]
fn the_claims_of_scaled_down_ordinals_grow_too() {
    let site = Redis::new().deploy("scaled-down");
    let none = Redis::new().spec("replicas", 0);
    site.apply(&none.objects());
    site.migrate(&none.size("2Gi").select("app", "cache").orphan());

    assert_eq!(
        site.column(CLAIMS, "/spec/resources/requests/storage"),
        ["2Gi"; 3]
    );
}

#[test]
fn claims_grow_to_a_template_that_is_already_larger() {
    let site = Redis::new().deploy("already-larger");
    let larger = Redis::new().size("2Gi");
    site.ns
        .kubectl(&["delete", "statefulset", "redis", "--cascade=orphan"], "");
    site.apply(&larger.objects())
        .says("claims stay smaller than their template");
    let (witness, sets) = (site.ns.witness(), site.uids(SETS));

    site.apply(&larger.orphan().objects());
    assert_eq!(site.capacities(), ["2Gi"; 3]);
    assert_eq!(site.uids(SETS), sets);
    assert_eq!(witness.finish().restarted_pods(), [""; 0]);
}

#[test]
fn every_change_at_once_works_from_any_first_ordinal() {
    let old = Redis::new()
        .deleting_claims()
        .spec("ordinals", json!({"start": 5}));
    let site = old.deploy("hardest");
    let record = site.migrate(&old.hardest().spec("podManagementPolicy", "Parallel"));

    assert_eq!(record.restarted_pods(), ["redis-5", "redis-6", "redis-7"]);
    assert_eq!(record.min_endpoints("redis"), 2);
    assert_eq!(
        site.capacities(),
        ["2Gi", "2Gi", "2Gi", "1Gi", "1Gi", "1Gi"]
    );
    assert_eq!(site.column("pods", "/spec/subdomain"), ["peers"; 3]);
    assert_eq!(site.ns.list(LEASES).len(), 0);
}
