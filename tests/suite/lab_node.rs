//! The simulated node: its volumes, its scheduling, and the pods that run a program.

use std::fs;
use std::path::Path;

use lab::{Run, wait_for};
use serde_json::{Value, json};

use crate::support::objects::object;
use crate::support::{CLAIMS, Site};

const PHASE: &str = "/status/phase";
const ENDED: &str = "/status/containerStatuses/0/state/terminated";

pub fn claim(name: &str, class: &str) -> Value {
    let spec = json!({
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": "1Gi"}},
    });
    object("v1", "PersistentVolumeClaim", name, spec)
}

/// `mounts` are paths with their claims.
pub fn pod(name: &str, image: &str, mounts: &[(&str, &str)]) -> Value {
    let (mounts, volumes): (Vec<_>, Vec<_>) = (mounts.iter())
        .map(|(path, claim)| {
            (
                json!({"name": claim, "mountPath": path}),
                json!({"name": claim, "persistentVolumeClaim": {"claimName": claim}}),
            )
        })
        .unzip();
    let container = json!({"name": "main", "image": image, "volumeMounts": mounts});
    let spec = json!({"containers": [container], "volumes": volumes});
    object("v1", "Pod", name, spec)
}

/// A pod of the image `sh`, whose script has the mounts' paths and then its report as arguments.
pub fn script(name: &str, script: &str, mounts: &[(&str, &str)]) -> Value {
    let mut pod = pod(name, "sh", mounts);
    let mut arguments = vec!["-c", script, "sh"];
    arguments.extend(mounts.iter().map(|(path, _)| path));
    arguments.push("/dev/termination-log");
    pod["spec"]["containers"][0]["args"] = arguments.into();
    pod["spec"]["restartPolicy"] = "Never".into();
    pod
}

pub fn site_with_shell(prefix: &str) -> Site<'static> {
    let site = Site::new(prefix);
    site.ns.run_image("sh", Path::new("/bin/sh"));
    site
}

/// Creates the claim, and gives the name of its volume.
pub fn bind(site: &Site, claim: &Value) -> String {
    let name = claim["metadata"]["name"].as_str().unwrap();
    site.create(claim);
    site.wait_until(CLAIMS, name, PHASE, "Bound");
    let volume = site.get(CLAIMS, name)["spec"]["volumeName"].take();
    volume.as_str().unwrap().to_owned()
}

pub fn patch_volume(site: &Site, volume: &str, patch: &Value) {
    let line = format!("PATCH /api/v1/persistentvolumes/{volume}");
    site.ns.send(&line, patch).unwrap();
}

pub fn retain(site: &Site, volume: &str) {
    let policy = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    patch_volume(site, volume, &policy);
}

pub fn reserve(site: &Site, volume: &str, claim: &str) {
    let reference = json!({"name": claim, "uid": null, "resourceVersion": null});
    patch_volume(site, volume, &json!({"spec": {"claimRef": reference}}));
}

pub fn remove(site: &Site, resource: &str, name: &str) {
    site.ns.delete(resource, name, "Background");
    wait_for(&format!("{name} to go"), || {
        site.ns.get(resource, name).is_none().then_some(())
    });
}

fn hold(site: &Site, resource: &str, name: &str) {
    let finalizers = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    site.ns.patch(resource, name, finalizers);
}

#[track_caller]
fn wait_until_unschedulable(site: &Site, pod: &str, words: &str) {
    wait_for(&format!("{pod} to be unschedulable: {words}"), || {
        let condition = site.get("pods", pod)["status"]["conditions"][0].clone();
        (condition["reason"] == "Unschedulable" && condition["message"].as_str()?.contains(words))
            .then_some(())
    });
}

#[test]
fn a_retained_volume_takes_its_files_to_another_claim_and_grows_there() {
    let site = Site::new("node-rebind");
    let volume = bind(&site, &claim("old", "fast"));
    fs::write(site.ns.volume("old").join("file"), "data").unwrap();
    retain(&site, &volume);
    remove(&site, CLAIMS, "old");
    reserve(&site, &volume, "new");

    let request = |size| json!({"requests": {"storage": size}});
    let mut smaller = claim("new", "fast");
    smaller["spec"]["resources"] = request("900Mi");
    smaller["metadata"]["annotations"] =
        json!({"volume.kubernetes.io/storage-provisioner": "disk.lab.test"});
    assert_eq!(bind(&site, &smaller), volume);
    assert!(site.ns.volume("new").join("file").exists());
    let capacity = "/status/capacity/storage";
    site.wait_until(CLAIMS, "new", capacity, "1Gi");
    let larger = json!({"spec": {"resources": request("2G")}});
    site.ns.patch(CLAIMS, "new", larger);
    site.wait_until(CLAIMS, "new", capacity, "2G");
}

#[test]
fn a_released_volume_is_deleted_with_its_files() {
    let site = Site::new("node-reclaim");
    let volume = bind(&site, &claim("data", "standard"));
    let folder = site.ns.volume("data");
    remove(&site, CLAIMS, "data");

    let line = format!("GET /api/v1/persistentvolumes/{volume}");
    wait_for("the volume to go", || site.ns.send(&line, &json!({})).err());
    assert!(!folder.exists());
}

#[test]
fn a_pod_waits_for_a_claim_that_is_terminating_or_absent_and_a_late_claim_for_its_pod() {
    let site = Site::new("node-wait");
    site.create(&claim("late", "late"));
    bind(&site, &claim("data", "standard"));
    hold(&site, CLAIMS, "data");
    site.ns.delete(CLAIMS, "data", "Background");
    site.create(&pod("db", "db", &[("/late", "late"), ("/data", "data")]));
    wait_until_unschedulable(&site, "db", r#""data" is being deleted"#);
    let released = json!({"metadata": {"finalizers": null}});
    site.ns.patch(CLAIMS, "data", released);
    wait_until_unschedulable(&site, "db", r#""data" not found"#);
    assert_eq!(site.get(CLAIMS, "late")["status"]["phase"], "Pending");

    site.create(&claim("data", "standard"));
    site.wait_until("pods", "db", PHASE, "Running");
}

#[test]
fn a_deleted_pod_with_a_finalizer_lingers_stopped_and_frees_its_exclusive_claim() {
    let site = Site::new("node-linger");
    let mut exclusive = claim("data", "standard");
    exclusive["spec"]["accessModes"] = json!(["ReadWriteOncePod"]);
    site.create(&exclusive);
    site.create(&pod("first", "db", &[("/data", "data")]));
    site.wait_until("pods", "first", PHASE, "Running");
    site.create(&pod("second", "db", &[("/data", "data")]));
    wait_until_unschedulable(&site, "second", "ReadWriteOncePod");

    hold(&site, "pods", "first");
    site.ns.delete("pods", "first", "Background");
    site.wait_until("pods", "second", PHASE, "Running");
    site.wait_until("pods", "first", "/metadata/deletionGracePeriodSeconds", 0);
    let first = site.get("pods", "first");
    assert_eq!(first["status"]["phase"], "Succeeded");
    assert_eq!(first.pointer(ENDED).unwrap()["exitCode"], 0);
}

#[test]
fn a_program_runs_on_its_volumes_and_leaves_a_log_and_a_message() {
    let site = site_with_shell("node-run");
    for name in ["a", "b"] {
        bind(&site, &claim(name, "standard"));
    }
    fs::write(site.ns.volume("a").join("file"), "data").unwrap();
    let copy = r#"rsync -a "$1/" "$2"; echo one; echo two; printf full >"$3"; exit 10"#;
    site.create(&script("copy", copy, &[("/from", "a"), ("/to", "b")]));
    site.wait_until("pods", "copy", PHASE, "Failed");

    let pod = site.get("pods", "copy");
    let ended = pod.pointer(ENDED).unwrap();
    assert_eq!(ended["exitCode"], 10);
    assert_eq!(ended["message"], "full");
    assert!(ended["startedAt"].is_string());
    assert!(site.ns.volume("b").join("file").exists());
    assert_eq!(site.ns.kubectl(&["logs", "copy"], ""), "one\ntwo\n");
    assert_eq!(site.ns.kubectl(&["logs", "copy", "--tail=1"], ""), "two\n");
}

#[test]
fn deleting_a_pod_kills_the_children_of_its_program() {
    let site = site_with_shell("node-kill");
    site.create(&script("parent", "sleep 600 & echo $!; wait", &[]));
    let child: u32 = wait_for("the child's id", || {
        let log = site.ns.try_kubectl(&["logs", "parent"], "").ok()?;
        log.trim().parse().ok()
    });
    remove(&site, "pods", "parent");

    // A zombie has no command line.
    wait_for("the child to end", || {
        let line = fs::read(format!("/proc/{child}/cmdline")).unwrap_or_default();
        line.is_empty().then_some(())
    });
}

#[test]
fn a_hook_decides_how_a_program_runs() {
    let site = site_with_shell("node-hook");
    site.ns
        .on_run(|pod| match pod["metadata"]["name"].as_str() {
            Some("exit") => Run::Exit(0, "done".to_owned()),
            Some("evicted") => Run::Evicted,
            _ => Run::Hang,
        });
    for name in ["hang", "exit", "evicted"] {
        site.create(&script(name, "exit 1", &[]));
    }
    site.wait_until("pods", "exit", PHASE, "Succeeded");
    site.wait_until("pods", "exit", &format!("{ENDED}/message"), "done");
    site.wait_until("pods", "evicted", "/status/reason", "Evicted");
    site.wait_until("pods", "hang", PHASE, "Running");
}

#[test]
fn a_lost_node_finishes_no_deletion_until_it_is_back() {
    let site = Site::new("node-lost");
    site.create(&pod("db", "db", &[]));
    site.wait_until("pods", "db", PHASE, "Running");
    site.ns.lose_node();
    site.ns.delete("pods", "db", "Background");
    // The scheduler's patience is much longer than a pod takes to stop.
    site.create(&pod("clock", "db", &[("/data", "absent")]));
    wait_until_unschedulable(&site, "clock", "not found");
    assert_eq!(site.get("pods", "db")["status"]["phase"], "Running");

    site.ns.regain_node();
    wait_for("the pod to go", || {
        site.ns.get("pods", "db").is_none().then_some(())
    });
}
