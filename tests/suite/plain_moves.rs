//! A claim that Git writes itself moves while its pods are down.

use std::{fs, process::Command};

use lab::{Run, wait_for};
use serde_json::{Value, json};

use crate::support::{
    CLAIMS, Site, documents, managers,
    moving::{IMAGE, in_class, web},
    objects::{annotated, budget},
    redis::Redis,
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

#[test]
fn helm_moves_a_claim_under_the_guard_and_owns_it_afterwards() {
    let ((deployment, claim), site) = (web(), Site::new("plain-helm"));
    let _guard = site.guarded();
    let chart = tempfile::tempdir().unwrap();
    let upgrade = |claim: &Value| {
        fs::create_dir_all(chart.path().join("templates")).unwrap();
        fs::write(
            chart.path().join("Chart.yaml"),
            "apiVersion: v2\nname: web\nversion: 1.0.0\n",
        )
        .unwrap();
        fs::write(
            chart.path().join("templates/all.yaml"),
            documents(&[&deployment, claim]),
        )
        .unwrap();
        let mut helm = Command::new(lab::helm_program().unwrap());
        helm.args(["upgrade", "--install", "web", ".", "-n", site.ns.name()])
            .current_dir(chart.path());
        helm.env_clear()
            .env("HOME", chart.path().join(".home"))
            .env("KUBECONFIG", site.lab.kubeconfig());
        let output = helm.output().unwrap();
        println!("{}", String::from_utf8_lossy(&output.stderr));
        output.status.success()
    };
    let wait_for_class = |class: &str| {
        wait_for("the guard to finish", || {
            let claim = site.ns.get(CLAIMS, "files")?;
            let is_done = claim["spec"]["storageClassName"] == class
                && !claim.to_string().contains("guard.repot.dev");
            (is_done && site.ns.get("configmaps", "repot-guard").is_none()).then_some(())
        });
    };
    assert!(upgrade(&claim));
    site.wait_until("apps/v1/deployments", "web", "/status/readyReplicas", 1);
    site.fill();
    let mut unasked = claim.clone();
    unasked["spec"]["storageClassName"] = "fast".into();
    assert!(!upgrade(&unasked));

    let witness = site.ns.witness();
    assert!(upgrade(&in_class(&claim, "fast")));
    wait_for_class("fast");
    site.assert_data(&["files"], &["files"], &["files-old-1"]);
    assert_eq!(
        site.get(CLAIMS, "files")["metadata"]["annotations"]["repot.dev/volumes"],
        "move"
    );

    // An upgrade that is taken back in its warm copy leaves nothing.
    site.ns.on_run(|_| Run::Hang);
    assert!(upgrade(&in_class(&claim, "late")));
    site.wait_until("pods", "repot-mover-files", "/status/phase", "Running");
    assert!(upgrade(&in_class(&claim, "fast")));
    wait_for_class("fast");
    site.assert_data(&["files"], &["files"], &["files-old-1"]);
    let mut larger = in_class(&claim, "fast");
    larger["spec"]["resources"]["requests"]["storage"] = "2Gi".into();
    assert!(upgrade(&larger));
    site.wait_until(CLAIMS, "files", "/status/capacity/storage", "2Gi");
    assert_eq!(witness.finish().marks(), [""; 0]);
}

#[test]
fn the_claim_of_a_set_does_not_move_as_a_plain_one() {
    let (redis, (_, mut claim)) = (Redis::new().spec("replicas", 1), web());
    claim["metadata"]["name"] = "data-redis-0".into();
    let site = redis.with(claim.clone()).deploy("plain-of-set");
    let refusal = site.refuse_run(site.moving(&redis.with(in_class(&claim, "fast")).objects()));
    refusal.says("it is a claim of a template of StatefulSet");
}
