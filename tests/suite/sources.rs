//! What goes wrong around a `GitSync`: each fault has a clear condition, prunes nothing, and heals.

use std::{fs, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use lab::{Gitea, Lab};
use serde_json::{Value, json};

use crate::support::{
    Running, Tenant, documents,
    objects::{config_map, object},
};

fn two() -> String {
    documents(&[
        &config_map("a", json!({"k": "1"})),
        &config_map("b", json!({})),
    ])
}

/// A sync that prunes, with the ConfigMaps `a` and `b`.
fn start(tenant: &Tenant) -> Running {
    tenant.push(&two());
    tenant.start(&json!({"prune": true}))
}

#[track_caller]
fn assert_still_enforced(tenant: &Tenant) {
    tenant.site.ns.delete("configmaps", "a", "Background");
    tenant.wait_for_value("1");
    assert_eq!(tenant.site.names("configmaps"), ["a", "b"]);
}

#[test]
fn a_missing_secret_or_key_heals_when_it_is_there() {
    let tenant = Tenant::new("secret");
    let mut controller = start(&tenant);
    tenant.declare(
        "app",
        &json!({"prune": true, "interval": "1h", "secretRef": {"name": "later"}}),
    );
    tenant.wait_for_reason("app", "SourceFailed", "later: it does not exist");
    assert_still_enforced(&tenant);

    tenant.secret("later", json!({"pasword": "hunter2"}));
    tenant.wait_for_reason(
        "app",
        "SourceFailed",
        "it has no key password; add it; the keys there are: pasword",
    );
    tenant.secret("later", json!({"password": "hunter2"}));
    tenant.wait_for_reason(
        "app",
        "SourceFailed",
        "does not accept the key password of Secret",
    );
    tenant.secret(
        "later",
        json!({"password": format!("{}\n", tenant.gitea.token())}),
    );
    tenant.wait_until_ready("app");
    controller
        .output()
        .omits("hunter2")
        .omits(tenant.gitea.token());
}

#[test]
fn statuses_that_the_forge_refused_arrive_once_its_token_is_mended() {
    let tenant = Tenant::new("mended");
    tenant.secret("forge", json!({"token": "wrong"}));
    let first = tenant.push_value("1");
    let status = json!({"provider": "gitea", "secretRef": {"name": "forge"}});
    let mut controller = tenant.start(&json!({"commitStatus": status}));
    controller.wait_until_it_says("cannot post the commit status");
    let second = tenant.push_value("2");
    tenant.site.repot(&["reconcile", "app"]).run().succeeded();
    tenant.wait_for_value("2");
    controller.output().omits("the forge answers again");

    tenant.secret("forge", json!({"token": tenant.gitea.token()}));
    tenant.wait_until(&second, "success");
    tenant.wait_until(&first, "success");
}

#[test]
fn a_wrong_ref_or_path_leaves_the_last_revision_enforced() {
    let tenant = Tenant::new("wrong");
    let _controller = start(&tenant);
    tenant.declare("app", &json!({"prune": true, "ref": "next"}));
    tenant.wait_for_reason("app", "SourceFailed", "has no branch, tag or commit next");
    assert_still_enforced(&tenant);
    tenant.repository.git(&["push", "origin", "main:next"]);
    tenant.wait_until_ready("app");

    tenant.declare("app", &json!({"prune": true, "path": "prod"}));
    let sha = tenant.wait_for_reason("app", "NotApplied", "prod: cannot read it")["status"]["attemptedRevision"].take();
    assert_still_enforced(&tenant);
    tenant.wait_for_reason("app", "NotApplied", "prod: cannot read it");
    tenant.wait_until(sha.as_str().unwrap(), "failure");
    tenant.repository.push("Move", &[("prod/app.yaml", &two())]);
    tenant.wait_until_ready("app");
}

#[test]
fn a_force_push_is_applied_and_prunes_nothing_before_the_next_commit() {
    let tenant = Tenant::new("rewrite");
    tenant.push_value("0");
    let controller = start(&tenant);
    tenant.repository.git(&["reset", "--hard", "HEAD^"]);
    tenant.repository.git(&["push", "--force"]);

    tenant.wait_for_reason(
        "app",
        "Healthy",
        "b: no longer in the manifests, and left in the cluster: it went with a force-push",
    );
    tenant.wait_for_value("0");
    controller.terminate();
    controller.finish().succeeded();
    let mut controller = tenant.controller().spawn();
    controller.wait_until_it_says("1 object is healthy");
    assert_eq!(tenant.site.names("configmaps"), ["a", "b"]);

    tenant.wait_until(&tenant.push_value("2"), "success");
    assert_eq!(tenant.site.names("configmaps"), ["a"]);
}

#[test]
fn a_corrupt_clone_is_made_anew() {
    let tenant = Tenant::new("corrupt-clone");
    tenant.repository.push(
        "Add",
        &[("other.yaml", &config_map("c", json!({})).to_string())],
    );
    tenant.push(&two());
    let mut controller = tenant.start(&json!({"prune": true, "interval": "1h"}));
    let files = walkdir::WalkDir::new(controller.folder())
        .into_iter()
        .map(|it| it.unwrap().into_path());
    let packs: Vec<_> = files
        .filter(|it| it.extension().is_some_and(|it| it == "pack"))
        .collect();
    assert_eq!(packs.len(), 1);
    let garbage = vec![0x55; fs::read(&packs[0]).unwrap().len()];
    fs::remove_file(&packs[0]).unwrap();
    fs::write(&packs[0], garbage).unwrap();

    let sha = tenant.push(&two().replace("\"1\"", "\"2\""));
    tenant.site.repot(&["reconcile", "app"]).run();
    controller.wait_until_it_says("will be made anew");
    tenant.wait_until(&sha, "success");
    assert_eq!(tenant.site.names("configmaps"), ["a", "b", "c"]);
}

#[test]
fn a_repository_past_the_limit_is_refused_by_its_download_or_its_files() {
    let tenant = Tenant::new("large");
    let first = tenant.push(&two());
    tenant.declare("app", &json!({"prune": true}));
    let _controller = tenant
        .controller()
        .args(&["--max-repo-size", "200KiB"])
        .spawn();
    tenant.wait_until_ready("app");

    let noise: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(600_000)
        .collect();
    for large in ["0".repeat(600_000), noise] {
        tenant.repository.git(&["checkout", "-B", "large"]);
        tenant.repository.push(
            "Add a large file",
            &[
                ("large.bin", &large),
                ("app.yaml", &config_map("a", json!({})).to_string()),
            ],
        );
        tenant
            .repository
            .git(&["push", "origin", "large:main", ":large"]);
        tenant.wait_for_reason(
            "app",
            "SourceFailed",
            "is larger than the limit of 200.0 KiB",
        );
        assert_still_enforced(&tenant);

        tenant.repository.git(&["reset", "--hard", &first]);
        tenant
            .repository
            .git(&["push", "--force", "origin", "HEAD:main"]);
        tenant.wait_until_ready("app");
    }
}

#[test]
fn corrupt_or_newer_state_stops_its_sync_until_it_is_restored() {
    let tenant = Tenant::new("bad-state");
    let _controller = start(&tenant);
    let set = |state: &Value| {
        tenant
            .site
            .ns
            .patch("secrets", "repot.app", json!({"data": {"state": state}}))
    };
    let good = tenant.site.get("secrets", "repot.app")["data"]["state"].take();
    let mut newer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    newer.write_all(br#"{"version": 99}"#).unwrap();

    for (bytes, words) in [
        (b"garbage".to_vec(), "state is corrupt"),
        (newer.finish().unwrap(), "has format 99"),
    ] {
        set(&STANDARD.encode(bytes).into());
        tenant.push_value("2");
        tenant.wait_for_reason("app", "ClusterFailed", words);
        assert_eq!(tenant.site.names("configmaps"), ["a", "b"]);
    }
    set(&good);
    tenant.wait_until_ready("app");
    assert_eq!(tenant.site.names("configmaps"), ["a"]);
}

/// A broken aggregated API keeps every namespace of its cluster from being deleted.
#[test]
fn an_unavailable_api_disturbs_only_the_sync_that_uses_it() {
    let lab = Lab::start().unwrap();
    let tenant = Tenant::on(&lab, Gitea::shared(), "aggregated");
    let spec = json!({"group": "down.example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1, "insecureSkipTLSVerify": true, "service": {"namespace": tenant.namespace(), "name": "absent"}});
    tenant.site.create(&object(
        "apiregistration.k8s.io/v1",
        "APIService",
        "v1.down.example.com",
        spec,
    ));
    tenant.kubectl(&[
        "wait",
        "--for=condition=Available=False",
        "apiservice/v1.down.example.com",
    ]);
    let _controller = start(&tenant);

    let pot = object("down.example.com/v1", "Pot", "a", json!({}));
    tenant.push(&documents(&[&config_map("a", json!({"k": "2"})), &pot]));
    tenant.wait_for_reason(
        "app",
        "NotApplied",
        "the API down.example.com/v1 is not available",
    );
    assert_still_enforced(&tenant);

    tenant.kubectl(&["delete", "apiservice", "v1.down.example.com"]);
    tenant
        .site
        .create(&crate::support::objects::crd("down.example.com"));
    tenant.kubectl(&[
        "create",
        "role",
        "pots",
        "--verb=*",
        "--resource=*.down.example.com",
    ]);
    tenant.kubectl(&[
        "create",
        "rolebinding",
        "pots",
        "--role=pots",
        &format!("--serviceaccount={}:default", tenant.namespace()),
    ]);
    tenant.wait_until_ready("app");
}
