//! Changes that would leave data behind, or cannot reach the claims.

use k8s_openapi::jiff::Timestamp;
use lab::wait_for;
use serde_json::{Value, json};

use super::{blocked, follow, kubectl, lone_redis, passes, soon_succeeds, wait_until_gone};
use crate::support::{
    CLAIMS, SETS, Site,
    objects::{annotated, deployment, object},
};

#[test]
fn a_set_keeps_what_is_named_or_lets_its_volumes_go() {
    let old = lone_redis().deleting_claims().orphan();
    let site = old.deploy("keep-or-detach");
    let mount = |mount| old.container("volumeMounts", json!([mount]));
    let in_part = mount(json!({"name": "data", "mountPath": "/data", "subPath": "db"}));
    // Each comes with a change that is meant, and that lands once the rest is as it was.
    let meant = old.image("redis:8");
    for (faulty, remedy) in [
        (old.volumes(&["files"]), "keep the name data, or"),
        (in_part, "keep the mount without a subPath, or"),
        (old.named("cache"), "keep the name redis, or"),
    ] {
        let detached = faulty.annotate("volumes", "detach");
        follow(&site, &faulty, remedy, &[&detached]);
    }
    passes(&site, &meant.objects());

    let moved = old.spec("ordinals", json!({"start": 1}));
    let retaining = (moved.annotate("volumes", "detach")).spec(
        "persistentVolumeClaimRetentionPolicy",
        json!({"whenDeleted": "Delete", "whenScaled": "Retain"}),
    );
    let remedy = "together with whenScaled: Retain";
    follow(&site, &moved, remedy, &[&retaining]);

    let reclassed = old.claim("storageClassName", "offline");
    let remedy = "keep the value, or set repot.dev/volumes: keep";
    let mended = reclassed.annotate("volumes", "keep");
    follow(&site, &reclassed, remedy, &[&mended]);

    site.ns.delete(SETS, "redis", "Orphan");
    wait_until_gone(&site, SETS, "redis");
    let plain = meant.annotate("strategy", "block");
    let remedy = "keep the selector that they have";
    follow(&site, &plain.select("app", "cache"), remedy, &[&plain]);
}

#[test]
fn a_deployment_keeps_what_is_named_or_lets_its_volumes_go() {
    let site = Site::new("mounts");
    let spec = lone_redis().set["spec"]["volumeClaimTemplates"][0]["spec"].clone();
    let claim = object("v1", "PersistentVolumeClaim", "files", spec);
    let mut old = deployment("web:1");
    old["spec"]["replicas"] = 1.into();
    let pod = &mut old["spec"]["template"]["spec"];
    pod["volumes"] = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": "files"}},
        {"name": "host", "hostPath": {"path": "/a"}},
    ]);
    pod["containers"][0]["volumeMounts"] = json!([
        {"name": "data", "mountPath": "/data", "subPath": "one"},
        {"name": "host", "mountPath": "/host"},
    ]);
    site.apply(&[&claim, &old]);

    let with = |pointer: &str, value: Value| {
        let mut changed = old.clone();
        let pod = &mut changed["spec"]["template"]["spec"];
        *pod.pointer_mut(pointer).unwrap() = value;
        changed
    };
    #[rustfmt::skip]
    let cases = [
        (with("/containers/0/volumeMounts/0/subPath", json!("two")), "keep the subPath one, or"),
        (with("/containers/0/volumeMounts", json!([])), "keep that mount, or"),
        (with("/volumes/0", json!({"name": "data", "emptyDir": {}})), "keep the claim files there, or"),
        (with("/volumes/1/hostPath/path", json!("/b")), "keep that volume there, or"),
        (lone_redis().named("web").set, "keep it a Deployment, or"),
    ];
    for (faulty, remedy) in cases {
        blocked(&site, &[&claim, &faulty], remedy);
        passes(&site, &[&claim, &annotated(&faulty, "volumes", "detach")]);
    }
    let kept = with("/containers/0/image", json!("web:2"));
    passes(&site, &[&claim, &kept]);
}

#[test]
fn a_class_is_allowed_to_expand_or_the_claims_are_kept() {
    let site = Site::new("class");
    let class = site.ns.name();
    site.create(&json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass",
        "metadata": {"name": class}, "provisioner": "disk.lab.test",
    }));
    let old = lone_redis().claim("storageClassName", class);
    site.apply(&old.objects());
    let larger = old.size("2Gi").orphan();
    let remedy = "let the class expand volumes, set repot.dev/volumes: move to copy the data under strategy: orphan, or set repot.dev/volumes: keep";
    follow(
        &site,
        &larger,
        remedy,
        &[&larger.annotate("volumes", "keep")],
    );
    let patch = format!(r#"patch storageclass {class} -p {{"allowVolumeExpansion":true}}"#);
    kubectl(&site, &patch);
    soon_succeeds(|| site.planning(&larger.objects()));
}

#[test]
fn a_file_system_grows_when_its_pod_is_deleted_or_a_later_commit_asks_for_restarts() {
    let old = lone_redis().claim("storageClassName", "offline").orphan();
    let site = old.deploy("offline");
    let grow = |size: &str| {
        let mut repot = site.applying(&old.size(size).objects()).spawn();
        repot.wait_until_it_says("delete their pods one at a time, or set repot.dev/restart: all");
        repot
    };
    let repot = grow("2Gi");
    site.ns.delete("pods", "redis-0", "Background");
    repot.finish().succeeded();

    site.crash(grow("3Gi"));
    // A real resizer dates its condition, in whole seconds.
    let born = site.get("pods", "redis-0")["metadata"]["creationTimestamp"].take();
    let later = wait_for("the next second", || {
        let now = Timestamp::from_second(Timestamp::now().as_second()).unwrap();
        Some(now.to_string()).filter(|now| born != *now)
    });
    let condition =
        json!({"type": "FileSystemResizePending", "status": "True", "lastTransitionTime": later});
    let status = json!({"status": {"conditions": [condition]}});
    site.ns.patch(CLAIMS, "data-redis-0/status", status);
    site.apply(&old.size("3Gi").annotate("restart", "all").objects());
    assert_eq!(site.capacities(), ["3Gi"]);
}

#[test]
fn the_volume_of_a_claim_that_is_being_deleted_is_retained() {
    let redis = lone_redis();
    let site = redis.deploy("retained");
    let volume = site.get(CLAIMS, "data-redis-0")["spec"]["volumeName"].take();
    let volume = volume.as_str().unwrap();
    site.ns.delete(CLAIMS, "data-redis-0", "Background");
    let remedy = "set its volume's persistentVolumeReclaimPolicy to Retain";
    site.apply(&redis.objects()).says(remedy);

    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    kubectl(&site, &format!("patch pv {volume} -p {retain}"));
    site.ns.delete("pods", "redis-0", "Background");
    let released = format!("wait pv/{volume} --for=jsonpath={{.status.phase}}=Released");
    kubectl(&site, &released);
    passes(&site, &redis.objects()).omits(remedy);
}
