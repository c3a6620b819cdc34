use serde_json::{Value, json};

use super::*;
use crate::model::{Certainty, FieldPath, Profile};

/// `NAME[:IMAGE] TEMPLATE=SIZE…`, of the resource `db`.
fn set(text: &str) -> Workload {
    let mut words = text.split(' ');
    let head = words.next().unwrap();
    let (name, image) = head.split_once(':').unwrap_or((head, "db"));
    let template = |word: &str| {
        let (name, size) = word.split_once('=').unwrap();
        let spec = json!({"storageClassName": "standard", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}});
        json!({"metadata": {"name": name}, "spec": spec})
    };
    let pod = json!({
        "metadata": {"labels": {"app": "db", "team": "a", "cost": "x"}},
        "spec": {"containers": [{"image": image}]},
    });
    Workload(Object::new(json!({
        "metadata": {"name": name, "ownerReferences": [{"uid": "db"}]},
        "spec": {
            "serviceName": "peers",
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": "db", "team": "a"}},
            "template": pod,
            "volumeClaimTemplates": words.map(template).collect::<Value>(),
        },
    })))
}

fn resource(spec: &Value) -> Object {
    Object::new(
        json!({"apiVersion": "example.com/v1", "kind": "Store", "metadata": {"name": "db", "uid": "db"}, "spec": spec}),
    )
}

fn family<'a>(resource: &'a Object, sets: &str) -> Family<'a> {
    Family {
        resource,
        sets: sets.split(", ").map(set).collect(),
        claims: &[],
    }
}

/// Sets a path, with or without `spec.` before it.
fn edited(resource: &Object, path: &str, value: &Value) -> Object {
    let root = if path.starts_with("metadata") {
        ""
    } else {
        "spec."
    };
    resource.edit(|body| FieldPath::parse(&format!("{root}{path}")).write(body, value))
}

/// Each expectation as its certainty and its places, such as `Unique db/data/storage`.
fn show(expectations: &[Expectation]) -> String {
    let one = |expected: &Expectation| {
        let places = expected.places.iter().map(|place| match place.template() {
            Some((name, field)) => format!(" {}/{name}/{}", place.set, field.last()),
            None => format!(" {}/{}", place.set, place.to.steps[1]),
        });
        format!(
            "{:?}{}",
            expected.certainty,
            places.collect::<Vec<_>>().concat()
        )
    };
    expectations.iter().map(one).collect::<Vec<_>>().join("; ")
}

#[track_caller]
fn check(spec: &Value, sets: &str, rows: &[(&str, Value, &str)]) {
    let old = resource(spec);
    for (path, value, expected) in rows {
        let new = edited(&old, path, value);
        assert!(new != old, "{path} is no change");
        let inferred = family(&old, sets).infer(&new, &[]);
        assert_eq!(show(&inferred.expectations), *expected, "{path}: {value}");
    }
}

fn claim(size: &str) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}

#[test]
fn a_quantity_that_merely_equals_a_disks_size_is_no_match() {
    let spec = json!({
        "volume": {"size": "1Gi"},
        "resources": {"limits": {"memory": "1Gi", "ephemeral-storage": "1Gi"}},
        "storage": {"segmentSize": "1Gi", "maxSize": "1Gi"},
        "cache": {"size": "1Gi"},
        "backup": {"volume": {"size": "1Gi"}, "storageClass": "standard"},
        "volumes": [{"name": "tmp", "emptyDir": {"sizeLimit": "1Gi"}}],
        "ingress": {"className": "standard"},
    });
    let more = json!("2Gi");
    check(
        &spec,
        "db pgdata=1Gi",
        &[
            ("volume.size", more.clone(), "Unique db/pgdata/storage"),
            ("volume.size", json!("1024Mi"), ""),
            (
                "volume.storageClass",
                json!("fast"),
                "Unique db/pgdata/storageClassName",
            ),
            ("resources.limits.memory", more.clone(), ""),
            ("resources.limits.ephemeral-storage", more.clone(), ""),
            ("storage.segmentSize", more.clone(), ""),
            ("storage.maxSize", more.clone(), ""),
            ("cache.size", more.clone(), ""),
            ("backup.volume.size", more.clone(), ""),
            ("backup.storageClass", json!("fast"), ""),
            ("volumes[tmp].emptyDir.sizeLimit", more, ""),
            ("ingress.className", json!("nginx"), ""),
        ],
    );
}

#[test]
fn a_pools_name_breaks_a_tie_and_a_new_order_is_no_change() {
    let pool =
        |name: &str, size: &str| json!({"component": name, "diskSize": size, "jvm": "-Xmx1g"});
    let pools = [
        pool("data", "1Gi"),
        pool("data-2", "1Gi"),
        pool("masters", "3Gi"),
    ];
    let [a, b, c] = pools.clone();
    check(
        &json!({"nodePools": pools}),
        "db-data data=1Gi, db-data-2 data=1Gi, db-masters data=3Gi",
        &[
            (
                "nodePools[0].diskSize",
                json!("2Gi"),
                "Unique db-data/data/storage",
            ),
            (
                "nodePools[1].diskSize",
                json!("2Gi"),
                "Unique db-data-2/data/storage",
            ),
            (
                "nodePools[2].persistence.pvc.storageClass",
                json!("fast"),
                "Unique db-masters/data/storageClassName",
            ),
            (
                "nodePools[2].persistence.pvc.labels.a",
                json!("b"),
                "Unique db-masters/data/a",
            ),
            (
                "nodePools[2].labels.a",
                json!("b"),
                "Ambiguous db-masters/template",
            ),
            (
                "storageClass",
                json!("fast"),
                "Unique db-data/data/storageClassName db-data-2/data/storageClassName db-masters/data/storageClassName",
            ),
            ("nodePools", json!([c, b, a]), ""),
            (
                "nodePools",
                json!([a, b, c, pool("data-3", "5Gi")]),
                "NewDisk",
            ),
        ],
    );
}

#[test]
fn all_of_an_embedded_claim_goes_to_its_own_template() {
    let storage = json!({"storage": {"volumeClaimTemplate": {"spec": claim("1Gi")}}});
    let (spec, sets) = (
        json!({"vmstorage": storage, "vmselect": storage}),
        "vmstorage-db:a vmstorage-db=1Gi, vmselect-db:b cachedir=1Gi",
    );
    let at = |rest: &str| format!("vmselect.storage.volumeClaimTemplate.{rest}");
    check(
        &spec,
        sets,
        &[
            (
                &at("spec.resources.requests.storage"),
                json!("2Gi"),
                "Unique vmselect-db/cachedir/storage",
            ),
            (
                &at("spec.accessModes"),
                json!(["ReadWriteMany"]),
                "Unique vmselect-db/cachedir/accessModes",
            ),
            (
                &at("spec.accessModes"),
                Value::Null,
                "Ambiguous vmselect-db/cachedir/accessModes",
            ),
            (
                &at("spec.dataSource"),
                json!({"kind": "A", "name": "b"}),
                "Unique vmselect-db/cachedir/dataSource",
            ),
            (
                &at("metadata.annotations[a.b/c]"),
                json!("d"),
                "Unique vmselect-db/cachedir/a.b/c",
            ),
            (
                &at("metadata.name"),
                json!("other"),
                "Unwritable vmselect-db/other/name",
            ),
            (
                "vmselect.extra.pvcSpec",
                claim("1Gi"),
                "Unique vmselect-db/cachedir/accessModes; Unique vmselect-db/cachedir/storage",
            ),
            (
                "vmselect.tiering.pvcSpec",
                claim("1Gi"),
                "NewDisk vmstorage-db/vmstorage-db/storage vmselect-db/cachedir/storage",
            ),
        ],
    );
}

#[test]
fn shards_are_one_match_and_other_equal_disks_are_none() {
    let (plain, more) = (json!({"storage": {"size": "1Gi"}}), json!("2Gi"));
    let two = json!({"storage": {"size": "1Gi"}, "replica": {"storage": {"size": "1Gi"}}});
    let named = json!({"storage": {"size": "1Gi", "walSize": "1Gi"}});
    for (spec, sets, expected) in [
        (
            &plain,
            "db-0 db-0=1Gi, db-1 db-1=1Gi",
            "Unique db-0/db-0/storage db-1/db-1/storage",
        ),
        (
            &plain,
            "db-a:a data=1Gi, db-b:b data=1Gi",
            "Ambiguous db-a/data/storage db-b/data/storage",
        ),
        (
            &plain,
            "db data=1Gi logs=1Gi",
            "Ambiguous db/data/storage db/logs/storage",
        ),
        (&plain, "db data=1Gi logs=5Gi", "Unique db/data/storage"),
        (&plain, "db data=3Gi", "Ambiguous db/data/storage"),
        (&plain, "db", "Ambiguous"),
        (
            &two,
            "db data=1Gi, db-ro data=1Gi",
            "Ambiguous db/data/storage db-ro/data/storage",
        ),
        (&named, "db data=1Gi wal=1Gi", "Unique db/data/storage"),
    ] {
        check(spec, sets, &[("storage.size", more.clone(), expected)]);
    }
    check(
        &named,
        "db data=1Gi wal=1Gi",
        &[("storage.walSize", more.clone(), "Unique db/wal/storage")],
    );
    let off = json!({"storage": {"enabled": false, "size": "1Gi"}});
    check(&off, "db data=1Gi", &[("storage.size", more, "")]);
}

#[test]
fn a_label_reaches_the_selector_only_from_the_field_that_put_it_there() {
    let team = json!({"team": "a"});
    let spec = json!({
        "podLabels": {"team": "a"},
        "podMetadata": {"labels": {"cost": "x"}},
        "service": {"labels": team},
        "affinity": {"matchLabels": {"app": "db"}},
        "nodeSelector": team,
        "general": {"serviceName": "peers"},
        "ingress": {"backend": {"serviceName": "peers"}},
    });
    let b = json!("b");
    check(
        &spec,
        "db data=1Gi",
        &[
            (
                "podLabels.team",
                b.clone(),
                "Unique db/selector db/template",
            ),
            (
                "podLabels.team",
                Value::Null,
                "Unique db/selector db/template",
            ),
            (
                "podLabels.tier",
                b.clone(),
                "Unique db/template db/selector",
            ),
            (
                "podMetadata.labels.cost",
                b.clone(),
                "Unwritable db/template",
            ),
            (
                "podMetadata.labels.tier",
                b.clone(),
                "Unwritable db/template",
            ),
            ("service.labels.team", b.clone(), ""),
            ("service.labels.tier", b.clone(), ""),
            ("affinity.matchLabels.app", b.clone(), ""),
            ("nodeSelector.team", b.clone(), ""),
            ("metadata.labels.tier", b.clone(), ""),
            ("general.serviceName", b.clone(), "Unique db/serviceName"),
            ("ingress.backend.serviceName", b.clone(), ""),
            (
                "podManagementPolicy",
                json!("OrderedReady"),
                "Unique db/podManagementPolicy",
            ),
            (
                "override.statefulSet.spec.serviceName",
                b,
                "Unique db/serviceName",
            ),
        ],
    );
}

#[test]
fn a_value_that_has_not_arrived_is_followed_through_later_changes() {
    let first = resource(&json!({"volume": {"size": "1Gi"}, "image": "a"}));
    let changes = [
        ("volume.size", "3Gi"),
        ("image", "b"),
        ("volume.size", "2Gi"),
    ];
    let (mut live, mut open, mut told) = (first, Vec::new(), Vec::new());
    for (path, value) in changes {
        let next = edited(&live, path, &json!(value));
        let inferred = family(&live, "db data=1Gi").infer(&next, &open);
        assert_eq!(show(&inferred.expectations), "Unique db/data/storage");
        told.push((inferred.is_complete, inferred.expectations[0].is_lowered));
        (live, open) = (next, inferred.expectations);
    }
    assert_eq!(told, [(true, false), (false, false), (true, true)]);
}

#[test]
fn the_draft_is_a_profile_that_maps_the_same_and_leaves_out_what_is_not_unique() {
    let pools = json!([{"role": "hot", "disk": "1Gi"}, {"role": "cold", "disk": "1Gi"}]);
    let live = resource(
        &json!({"pools": pools, "podLabels": {"team": "a"}, "scratch": {"volumeSize": "9Gi"}}),
    );
    let family = family(&live, "db-hot db-hot=1Gi, db-cold db-cold=1Gi");
    let (draft, doubtful) = family.draft();
    assert_eq!(doubtful[0].certainty, Certainty::Ambiguous);
    let profile: Profile = serde_json::from_value(draft).unwrap();
    assert_eq!(profile.fault(), None);
    let next = edited(
        &edited(&live, "pools[1].disk", &json!("2Gi")),
        "podLabels.team",
        &json!("b"),
    );
    let mapped = family.sets.iter().map(|set| {
        let set = Workload(profile.intended(&next, set).unwrap());
        format!(
            "{} {}",
            set.claim_templates()[0].requested(),
            set.selector()
        )
    });
    assert_eq!(
        mapped.collect::<Vec<_>>(),
        ["1Gi app=db,team=b", "2Gi app=db,team=b"]
    );
}

#[test]
fn a_label_that_is_about_something_else_is_never_written() {
    let same = json!({"app": "db", "team": "a"});
    let spec = json!({
        "ruleSelector": {"matchLabels": same},
        "externalLabels": same,
        "db": {"config": {"labels": {"zone": "a"}}},
    });
    let b = json!("b");
    check(
        &spec,
        "db data=1Gi",
        &[
            ("ruleSelector.matchLabels.team", b.clone(), ""),
            ("ruleSelector", json!({}), ""),
            ("externalLabels.app", b.clone(), ""),
            (
                "externalLabels.team",
                b.clone(),
                "Ambiguous db/selector db/template",
            ),
        ],
    );
    let pool = json!({"tikv": {"config": {"labels": {"zone": "a"}}}});
    let row = ("tikv.config.labels.rack", b, "Ambiguous db-tikv/template");
    check(&pool, "db-tikv data=1Gi", &[row]);
}

#[test]
fn numbered_templates_and_the_disk_that_no_named_pool_has_are_matched() {
    let more = json!("2Gi");
    check(
        &json!({"pools": [{"name": "pool-0", "volumeClaimTemplate": {"spec": claim("1Gi")}}]}),
        "db-pool-0 data0=1Gi data1=1Gi",
        &[(
            "pools[0].volumeClaimTemplate.spec.resources.requests.storage",
            more.clone(),
            "Unique db-pool-0/data0/storage db-pool-0/data1/storage",
        )],
    );
    let volume = json!({"persistentVolumeClaim": claim("1Gi")});
    check(
        &json!({"replsets": [{"name": "rs0", "volumeSpec": volume}], "sharding": {"configsvrReplSet": {"volumeSpec": volume}}}),
        "db-rs0 mongod-data=1Gi, db-cfg mongod-data=1Gi",
        &[(
            "sharding.configsvrReplSet.volumeSpec.persistentVolumeClaim.resources.requests.storage",
            more,
            "Unique db-cfg/mongod-data/storage",
        )],
    );
}

#[test]
fn a_catalogues_new_entry_is_a_disk_only_once_something_names_it() {
    let entry =
        |name, size| json!({"name": name, "spec": {"resources": {"requests": {"storage": size}}}});
    let both = json!([entry("main", "1Gi"), entry("spare", "9Gi")]);
    for (log, expected) in [("main", ""), ("spare", "NewDisk")] {
        check(
            &json!({"data": "main", "log": log, "volumeClaimTemplates": [both[0]]}),
            "db main=1Gi",
            &[("volumeClaimTemplates", both.clone(), expected)],
        );
    }
}

#[test]
fn to_take_back_a_size_that_never_arrived_lowers_nothing() {
    let first = resource(&json!({"volume": {"size": "1Gi"}}));
    let larger = edited(&first, "volume.size", &json!("5Gi"));
    let open = family(&first, "db data=1Gi")
        .infer(&larger, &[])
        .expectations;
    for (open, is_lowered) in [(&open[..], false), (&[], true)] {
        let reverted = family(&larger, "db data=1Gi").infer(&first, open);
        assert_eq!(reverted.expectations[0].is_lowered, is_lowered);
    }
}
