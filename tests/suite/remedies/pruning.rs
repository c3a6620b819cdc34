//! The notes on what has left the manifests and stays.

use serde_json::{Value, json};

use super::{as_account, git::commit, grant, kubectl, soon, soon_says, wait_until_gone};
use crate::support::{
    CLAIMS, Project, Repot, Site,
    objects::{annotated, config_map, crd, deployment, object},
};

const LEFT: &str = "no longer in the manifests";

fn map(name: &str) -> Value {
    config_map(name, json!({"k": "1"}))
}

fn pruning(site: &Site, objects: &[&Value]) -> Repot {
    site.planning(objects).args(&["--prune"])
}

#[test]
fn what_is_left_is_deleted_put_back_or_annotated_rightly() {
    let site = Site::new("left");
    let mut web = deployment("web:1");
    web["spec"]["replicas"] = 0.into();
    let mut reader = web.clone();
    reader["spec"]["template"]["spec"]["containers"][0]["envFrom"] =
        json!([{"configMapRef": {"name": "used"}}]);
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = object("v1", "PersistentVolumeClaim", "data", spec);
    let kept = annotated(&map("kept"), "prune", "disabled");
    site.apply(&[&reader, &map("used"), &map("odd"), &kept, &claim]);
    kubectl(&site, "annotate configmap odd repot.dev/prune=true");
    let plan = |objects: &[&Value]| pruning(&site, objects).run().succeeded();
    plan(&[&reader])
        .says("delete it when it is not needed")
        .says("delete it, or annotate it")
        .says("use one of disabled, enabled")
        .says("put it back in the manifests; it is pruned once nothing uses it");

    site.ns.delete("configmaps", "kept", "Background");
    site.ns.delete(CLAIMS, "data", "Background");
    kubectl(
        &site,
        "annotate --overwrite configmap odd repot.dev/prune=enabled",
    );
    wait_until_gone(&site, CLAIMS, "data");
    let put_back = plan(&[&reader, &map("used")]);
    put_back.omits(LEFT).says("1 to prune");
    plan(&[&web]).omits(LEFT).says("2 to prune");
}

#[test]
fn a_sync_prunes_once_it_may_see_what_depends_on_an_object() {
    let site = Site::new("may-see");
    let group = format!("{}.example.com", site.ns.name());
    let definition = annotated(&crd(&group), "prune", "enabled");
    site.apply(&[&map("a"), &map("b"), &definition]);
    grant(&site, "Role", "*", "configmaps,secrets,leases");
    grant(&site, "ClusterRole", "*", "customresourcedefinitions");
    let limited = as_account(&site);
    let plan = || limited(pruning(&site, &[&map("a")]));
    soon_says(plan, "grant that permission, or delete it yourself")
        .says("grant that permission, or annotate it");

    grant(&site, "Role", "list", "*");
    grant(&site, "ClusterRole", "list", "pots");
    soon(plan, |output| output.has("2 to prune")).omits(LEFT);
}

#[test]
fn a_definition_that_would_take_its_resources_along_is_deleted_by_hand() {
    let site = Site::new("by-hand-crd");
    let group = format!("{}.example.com", site.ns.name());
    let mut pot = object(&format!("{group}/v1"), "Pot", "pot", json!({}));
    pot["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}]});
    let definition = annotated(&crd(&group), "prune", "enabled");
    site.apply(&[&map("a"), &definition, &pot]);
    let plan = || pruning(&site, &[&map("a")]).run().succeeded();
    plan().says("delete it when nothing in it is needed");
    kubectl(&site, &format!("delete crd pots.{group}"));
    plan().omits(LEFT);
}

#[test]
fn a_change_of_path_is_undone() {
    let project = Project::new("path-undone");
    let [first, second] = ["a", "b"].map(|name| map(name).to_string());
    commit(&project, &[("a/a.yaml", &first), ("b/b.yaml", &second)]);
    let sync = |path| {
        let repo = project.repository.work_tree().to_str().unwrap();
        let repot = project.site.repot(&["sync", "--once", "--name", "app"]);
        let repot = repot.args(&["--prune", "--repo", repo, "--path", path]);
        repot.run().succeeded()
    };
    sync("a");
    sync("b").says("or undo that");
    sync("a").omits(&format!("/a: {LEFT}"));
}
