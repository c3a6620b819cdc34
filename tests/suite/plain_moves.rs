//! A claim that Git writes itself moves while its pods are down.

use lab::Run;
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Site, managers,
    moving::{IMAGE, in_class, web},
    objects::{annotated, budget},
};

pub fn deploy(prefix: &str) -> (Site<'static>, Value, Value) {
    let ((deployment, claim), site) = (web(), Site::new(prefix));
    site.apply(&[&deployment, &claim]);
    site.fill();
    (site, deployment, claim)
}

#[test]
fn a_plain_claim_moves_to_another_class_and_back_and_can_shrink() {
    let (site, deployment, claim) = deploy("plain");
    let mut fixed = claim.clone();
    fixed["spec"]["storageClassName"] = "late".into();
    site.refuse(&[&deployment, &fixed])
        .says("repot.dev/volumes: move to copy its data");

    let witness = site.ns.witness();
    let output = site
        .moving(&[&deployment, &in_class(&claim, "late")])
        .run()
        .succeeded();
    output
        .says("an outage")
        .says("kept as the claims files-old-1");
    site.assert_data(&["files"], &["files"], &["files-old-1"]);
    assert_eq!(site.classes(&["files"]), ["late"]);
    assert!(!managers(&site.get(CLAIMS, "files")).contains(&"repot/claims"));

    site.write("files", "today", "written after the move");
    site.moving(&[&deployment, &claim]).run().succeeded();
    assert_eq!(site.classes(&["files"]), ["standard"]);
    let mut small = in_class(&claim, "standard");
    small["spec"]["resources"]["requests"]["storage"] = "100Mi".into();
    site.moving(&[&deployment, &small]).run().succeeded();
    assert_eq!(
        (site.read("files", "today"), site.capacities()[0].clone()),
        ("written after the move".into(), json!("100Mi"))
    );
    assert_eq!(
        (witness.finish().marks(), site.evictions().len()),
        (vec![], 3)
    );
}

#[test]
fn a_plain_claim_whose_last_copy_fails_is_back_as_it_was() {
    let (site, deployment, claim) = deploy("plain-fails");
    site.on_last_copy("files", || Run::Exit(10, "no space left on device".into()));
    let (witness, before) = (site.ns.witness(), site.get(CLAIMS, "files"));
    let output = site
        .moving(&[&deployment, &in_class(&claim, "fast")])
        .run()
        .failed();
    output
        .says("the data does not fit")
        .says("no space left on device");
    let after = site.get(CLAIMS, "files");
    assert_eq!(
        (&after["spec"], &after["metadata"]["labels"]),
        (&before["spec"], &before["metadata"]["labels"])
    );

    site.moving(&[&deployment, &claim]).run().succeeded();
    site.assert_data(&["files"], &["files"], &[]);
    assert_eq!(
        (witness.finish().marks(), site.evictions().len()),
        (vec![], 1)
    );
}

#[test]
fn a_plain_claim_is_deleted_only_after_its_approval_and_when_all_its_pods_may_go() {
    let (site, mut deployment, claim) = deploy("plain-gates");
    deployment["spec"]["replicas"] = 2.into();
    let app = deployment["spec"]["selector"]["matchLabels"]["app"]
        .as_str()
        .unwrap();
    site.create(&budget(app, 1));
    site.apply(&[&deployment, &claim]);
    let new = annotated(&in_class(&claim, "fast"), "approval", "required");
    site.moving(&[&deployment, &new])
        .run()
        .failed()
        .says("it needs an approval");
    assert_eq!(site.names(CLAIMS), ["files"]);

    let plan = site
        .planning(&[&deployment, &new])
        .args(&["--mover-image", IMAGE, "-o", "json"]);
    let plan: Value = plan.run().stdout.parse().unwrap();
    let approved = site
        .moving(&[&deployment, &new])
        .args(&["--approve", plan["approval"].as_str().unwrap()]);
    let mut repot = approved.spawn();
    repot.wait_until_it_says("its 2 pods have to stop together");
    assert_eq!(
        site.get(CLAIMS, "files")["metadata"]["deletionTimestamp"],
        Value::Null
    );
    site.ns.kubectl(&["delete", "pdb", "--all"], "");
    repot.finish().succeeded();
    site.assert_data(&["files"], &["files"], &["files-old-1"]);
}
