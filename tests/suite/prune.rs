//! What becomes of an object that leaves the manifests.

use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Output, SETS, Site, Tenant, documents, managers,
    objects::{annotated, config_map, crd, deployment, object},
    redis::Redis,
};

fn map(name: &str) -> Value {
    config_map(name, json!({"k": "1"}))
}

fn prune(site: &Site, objects: &[&Value]) -> Output {
    site.applying(objects).args(&["--prune"]).run()
}

#[test]
fn an_object_is_pruned_a_statefulset_is_left_and_an_empty_render_prunes_nothing() {
    let tenant = Tenant::new("prune");
    tenant.push(&Redis::new().with(map("a")).with(map("b")).text());
    let _controller = tenant.start(&json!({"prune": true}));

    let empty = tenant.push("# nothing\n");
    assert!(
        tenant
            .wait_until(&empty, "failure")
            .description
            .contains("it holds no objects")
    );
    assert_eq!(tenant.site.names("configmaps"), ["a", "b"]);

    let description = tenant
        .wait_until(&tenant.push_value("1"), "success")
        .description;
    assert!(
        description.contains(
            "redis: no longer in the manifests, and left in the cluster: this kind may hold data"
        ),
        "{description}"
    );
    assert_eq!(
        [
            tenant.site.names("configmaps"),
            tenant.site.names(SETS),
            tenant.site.names("services")
        ],
        [vec!["a"], vec!["redis"], vec!["redis"]]
    );
    tenant.wait_for_event("Pruned", "/b");

    tenant.kubectl(&[
        "annotate",
        "statefulset",
        "redis",
        "repot.dev/prune=enabled",
    ]);
    tenant.wait_until_gone(SETS, "redis");
    tenant.wait_until_gone("services", "redis");
    assert_eq!(tenant.site.names(CLAIMS).len(), 3);
}

#[test]
fn an_object_moves_between_syncs_by_being_added_and_then_removed() {
    let site = Site::new("move");
    let bare = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "bare"}});
    let other = |objects: &[&Value]| {
        site.repot(&["apply", "-", "--name", "other", "--prune"])
            .stdin(&documents(objects))
            .run()
            .succeeded()
    };
    prune(&site, &[&map("stays"), &map("moves"), &bare]).succeeded();
    let uids = (site.uids("configmaps"), site.uids("serviceaccounts"));

    other(&[&map("moves"), &bare]);
    prune(&site, &[&map("stays")])
        .succeeded()
        .says("moves released")
        .says("bare released");
    assert_eq!(
        (site.uids("configmaps"), site.uids("serviceaccounts")),
        uids
    );
    assert_eq!(
        managers(&site.get("configmaps", "moves")),
        [format!("repot/{}/other", site.ns.name())]
    );

    other(&[&config_map("moves", json!({"k": "2"}))]).says("bare pruned");
}

#[test]
fn a_bare_object_takes_labels_and_drops_them_like_any_other() {
    let site = Site::new("bare");
    let mut account =
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "a"}});
    let bare = account.clone();
    account["metadata"]["annotations"] = json!({"a": "b"});
    site.apply(&[&bare]);
    site.ns.patch(
        "serviceaccounts",
        "a",
        json!({"metadata": {"labels": {"theirs": "1"}}}),
    );
    for manifest in [&bare, &account, &bare] {
        site.apply(&[manifest]);
        site.apply(&[manifest]).omits("configured");
        assert_eq!(
            site.get("serviceaccounts", "a")["metadata"]["labels"],
            json!({"theirs": "1"})
        );
    }
}

#[test]
fn each_protection_keeps_its_object_and_says_why() {
    let site = Site::new("protected");
    let group = format!("{}.example.com", site.ns.name());
    let enabled = |it: &Value| annotated(it, "prune", "enabled");
    let namespace =
        |name: &str| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let (annex, plain) = (
        format!("{}-annex", site.ns.name()),
        format!("{}-plain", site.ns.name()),
    );
    let mut tenant = annotated(&map("tenant"), "prune", "disabled");
    tenant["metadata"]["namespace"] = annex.as_str().into();
    let claim = object(
        "v1",
        "PersistentVolumeClaim",
        "claim",
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
    );
    let objects = [
        enabled(&namespace(site.ns.name())),
        enabled(&namespace(&annex)),
        namespace(&plain),
        tenant,
        claim,
        enabled(&crd(&group)),
        object(&format!("{group}/v1"), "Pot", "pot", json!({})),
        map("restored"),
        map("adopted"),
        map("a"),
    ];
    prune(&site, &objects.each_ref()).succeeded();
    let mut copy = site.get("configmaps", "restored");
    site.ns.delete("configmaps", "restored", "Background");
    copy["metadata"]["resourceVersion"].take();
    site.create(&copy);
    // As a restore from a backup does.
    site.ns.patch(
        "configmaps",
        "restored",
        json!({"metadata": {"managedFields": copy["metadata"]["managedFields"]}}),
    );
    let owner = json!({"apiVersion": "v1", "kind": "ConfigMap", "name": "a", "uid": site.get("configmaps", "a")["metadata"]["uid"], "controller": true});
    site.ns.patch(
        "configmaps",
        "adopted",
        json!({"metadata": {"ownerReferences": [owner]}}),
    );

    let output = prune(&site, &[&map("a")]).succeeded().omits("pruned");
    for (name, reason) in [
        (site.ns.name(), "it holds the sync's state"),
        (
            &annex,
            &format!("ConfigMap {annex}/tenant would go with it"),
        ),
        (&plain, "this kind may hold data"),
        ("tenant", "repot.dev/prune is disabled"),
        ("claim", "this kind may hold data"),
        (
            &group,
            &format!("Pot {}/pot would go with it", site.ns.name()),
        ),
        ("pot", "this kind may hold data"),
        ("restored", "someone has created it anew"),
        ("adopted", "a controller owns it"),
    ] {
        assert!(
            output.has(&format!(
                "{name}: no longer in the manifests, and left in the cluster: {reason}"
            )),
            "{name}"
        );
    }
}

#[test]
fn enabled_does_not_override_a_sync_that_does_not_prune_and_a_copy_is_nobodys() {
    let site = Site::new("no-prune");
    site.apply(&[&map("a"), &annotated(&map("b"), "prune", "enabled")]);
    let mut copy = site.get("configmaps", "b");
    copy["metadata"]["name"] = "copy".into();
    copy["metadata"]["resourceVersion"].take();
    site.create(&copy);

    site.apply(&[&map("a")]).says("the sync does not prune");
    prune(&site, &[&map("a")]).succeeded().says("b pruned");
    assert_eq!(site.names("configmaps"), ["a", "copy"]);
}

#[test]
fn an_object_that_moves_to_another_group_or_scope_is_not_pruned() {
    let site = Site::new("alias");
    let (metadata, subject) = (
        json!({"name": "a"}),
        json!({"kind": "Pod", "namespace": site.ns.name(), "name": "a"}),
    );
    let role = |namespace: &str| json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": site.ns.name(), "namespace": namespace, "labels": {"a": "b"}}});
    prune(&site, &[&json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": subject}), &role("one")]).succeeded();

    prune(&site, &[&json!({"apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": metadata, "regarding": subject}), &role("two")]).succeeded().omits("pruned");
}

#[test]
fn an_unchanged_object_is_not_pruned_under_the_name_of_its_other_group() {
    let site = Site::new("twice");
    let (metadata, subject) = (
        json!({"name": "a"}),
        json!({"kind": "Pod", "namespace": site.ns.name(), "name": "a"}),
    );
    let old = json!({"apiVersion": "v1", "kind": "Event", "metadata": metadata, "involvedObject": subject});
    let new = json!({"apiVersion": "events.k8s.io/v1", "kind": "Event", "metadata": metadata, "regarding": subject});
    prune(&site, &[&old]).succeeded();
    prune(&site, &[&old, &new]).succeeded();
    let uid = || site.get("events", "a")["metadata"]["uid"].take();
    let before = uid();
    prune(&site, &[&new]).succeeded().omits("pruned");
    assert_eq!(uid(), before);
}

#[test]
fn nothing_is_pruned_before_the_rest_is_healthy_or_while_it_is_paused() {
    let site = Site::new("prune-last");
    prune(&site, &[&map("a"), &map("old")]).succeeded();
    let briefly = |image: &str| {
        site.applying(&[&map("a"), &deployment(image)])
            .args(&["--prune", "--timeout", "3s"])
            .run()
    };
    briefly("web:broken").failed().says("ImagePullBackOff");

    site.ns.kubectl(
        &["annotate", "configmap", "old", "repot.dev/paused=true"],
        "",
    );
    site.apply(&[&map("a"), &deployment("web:1")]);
    briefly("web:1").failed().says("old: paused");
    assert_eq!(site.names("configmaps"), ["a", "old"]);
}

#[test]
fn a_refused_deletion_fails_the_revision_before_its_first_write() {
    let site = Site::new("prune-refused");
    prune(&site, &[&map("a"), &map("old")]).succeeded();
    site.forbid(
        "DELETE",
        "configmaps",
        "'not on Fridays'",
        &["delete", "configmap", "old"],
    );

    site.refuse_run(site.applying(&[&map("a"), &map("new")]).args(&["--prune"]))
        .says("old: cannot prune it")
        .says("not on Fridays");
}

#[test]
fn a_custom_resource_goes_before_its_operator_and_stays_in_the_inventory_until_it_has() {
    let site = Site::new("prune-order");
    let group = format!("{}.example.com", site.ns.name());
    let (pots, pot) = (
        format!("{group}/v1/pots"),
        annotated(
            &object(&format!("{group}/v1"), "Pot", "pot", json!({})),
            "prune",
            "enabled",
        ),
    );
    prune(&site, &[&crd(&group), &pot, &deployment("web:1")]).succeeded();
    site.ns.patch(
        &pots,
        "pot",
        json!({"metadata": {"finalizers": ["example.com/drain"]}}),
    );

    site.applying(&[&crd(&group)])
        .args(&["--prune", "--timeout", "2s"])
        .run()
        .failed()
        .says("being deleted; held by example.com/drain");
    assert_eq!(site.names("apps/v1/deployments"), ["web"]);
    site.ns
        .patch(&pots, "pot", json!({"metadata": {"finalizers": null}}));
    prune(&site, &[&crd(&group)]).succeeded().says("web pruned");
}

#[test]
fn an_object_that_another_sync_takes_on_at_the_last_moment_stays() {
    let site = Site::new("prune-race");
    prune(&site, &[&map("a"), &map("b")]).succeeded();
    let (repot, proxy) = site.hold_at(
        site.applying(&[&map("a")]).args(&["--prune"]),
        ["DELETE", "/configmaps/b"],
    );
    site.repot(&["apply", "-", "--name", "other"])
        .stdin(&map("b").to_string())
        .run()
        .succeeded();
    proxy.resume();

    repot.finish().succeeded().says("b released");
    assert_eq!(site.names("configmaps"), ["a", "b"]);
}

#[test]
fn a_misspelt_protection_protects_and_a_rule_that_matches_nothing_is_named() {
    let site = Site::new("misspelt");
    prune(&site, &[&map("a"), &map("b"), &map("ruled")]).succeeded();
    site.ns
        .kubectl(&["annotate", "configmap", "b", "repot.dev/prune=false"], "");
    let rules = json!([{"match": {"kind": "configmap", "name": "ruled"}, "prune": "disabled"}, {"match": {"kind": "Sekret"}}]);
    let spec = object(
        "repot.dev/v1alpha1",
        "GitSync",
        "app",
        json!({"repo": ".", "prune": true, "rules": rules}),
    );
    site.applying(&[&map("a")])
        .file(".spec.json", spec.to_string())
        .args(&["--spec", ".spec.json"])
        .run()
        .succeeded()
        .says("unknown value \"false\" of repot.dev/prune")
        .says("rules[1], for the kind Sekret, matches none")
        .omits("rules[0]");
    assert_eq!(site.names("configmaps"), ["a", "b", "ruled"]);
}

#[test]
fn another_path_prunes_nothing_until_the_next_commit() {
    let project = crate::support::Project::new("path");
    project.repository.push(
        "Add",
        &[
            ("a/app.yaml", &map("a").to_string()),
            ("b/app.yaml", &map("b").to_string()),
        ],
    );
    let sync = |path| {
        project
            .fetching()
            .args(&["--once", "--prune", "--path", path])
            .run()
            .succeeded()
    };
    sync("a");
    sync("b").says("a change of repository, path or namespace");
    assert_eq!(project.site.names("configmaps"), ["a", "b"]);
    project.repository.push("Confirm", &[]);
    sync("b").says("a pruned");
}
