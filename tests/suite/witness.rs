//! The lab's own tests: a check that cannot fire would pass every other test in silence.

mod data;

use std::net::TcpStream;
use std::process::Command;

use lab::{Gitea, Lab, Namespace, Record, wait_for};
use serde_json::{Value, json};

const SETS: &str = "apps/v1/statefulsets";
const CLAIMS: &str = "persistentvolumeclaims";

fn template(name: &str, image: &str) -> Value {
    json!({
        "metadata": {"labels": {"app": name, "tier": "db", "version": "1"}},
        "spec": {"containers": [{"name": "main", "image": image}]},
    })
}

fn workload(kind: &str, name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": template(name, image)},
    })
}

fn set(name: &str, replicas: u32, class: &str) -> Value {
    let mut set = workload("StatefulSet", name, "db:1");
    set["spec"]["replicas"] = json!(replicas);
    set["spec"]["serviceName"] = json!(name);
    set["spec"]["volumeClaimTemplates"] = json!([{
        "metadata": {"name": "data"},
        "spec": {
            "storageClassName": class,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    }]);
    set
}

fn service() -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "web"},
        "spec": {"selector": {"app": "web"}, "ports": [{"port": 80}]},
    })
}

fn create(ns: &Namespace, object: &Value) {
    ns.kubectl(&["create", "-f", "-"], &object.to_string());
}

fn roll_out(ns: &Namespace, workload: &str) {
    ns.kubectl(&["rollout", "status", "--timeout=90s", workload], "");
}

/// Three ready pods behind a Service, all named `web`.
fn web(lab: &Lab) -> Namespace<'_> {
    let ns = lab.namespace("witness");
    create(&ns, &service());
    create(&ns, &set("web", 3, "standard"));
    roll_out(&ns, "statefulset/web");
    ns
}

fn select(ns: &Namespace, selector: &Value) {
    ns.patch("services", "web", json!({"spec": {"selector": selector}}));
}

#[track_caller]
fn wait_for_field(ns: &Namespace, resource: &str, name: &str, pointer: &str, value: &str) {
    wait_for(&format!("{pointer} of {name} to be {value}"), || {
        (ns.get(resource, name)?.pointer(pointer)? == value).then_some(())
    });
}

#[track_caller]
fn wait_until_gone(ns: &Namespace, resource: &str, name: &str) {
    wait_for(&format!("{name} to go"), || {
        ns.get(resource, name).is_none().then_some(())
    });
}

#[track_caller]
fn assert_broken(record: &Record, start: &str) {
    let broken = record.broken();
    let found = broken.iter().any(|finding| finding.starts_with(start));
    assert!(found, "no {start:?} in {broken:#?}");
}

#[test]
fn a_rolling_update_breaks_no_promise() {
    let ns = web(Lab::shared());
    let witness = ns.witness();
    ns.patch(
        SETS,
        "web",
        json!({"spec": {"template": template("web", "db:2")}}),
    );
    roll_out(&ns, "statefulset/web");

    let record = witness.finish();
    assert_eq!(record.min_endpoints("web"), 2);
    assert_eq!(record.endpoints("web")[0].1, 3);
    assert_eq!(record.restarted_pods(), ["web-2", "web-1", "web-0"]);
    assert_eq!(record.marks(), [""; 0]);
}

#[test]
fn a_background_delete_that_takes_the_claims_is_caught() {
    let ns = web(Lab::shared());
    let policy = json!({"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
    ns.patch(SETS, "web", json!({"spec": policy}));
    wait_for_field(
        &ns,
        CLAIMS,
        "data-web-0",
        "/metadata/ownerReferences/0/name",
        "web",
    );
    let witness = ns.witness();
    ns.delete(SETS, "web", "Background");
    wait_until_gone(&ns, CLAIMS, "data-web-0");

    assert_broken(&witness.record(), "promise 1: claim data-web-0 was deleted");
}

#[test]
#[should_panic(expected = "the replicas of StatefulSet web were lowered from 3 to 2")]
fn a_scale_down_is_caught_the_moment_after() {
    let ns = web(Lab::shared());
    let witness = ns.witness();
    ns.patch(SETS, "web", json!({"spec": {"replicas": 2}}));
    witness.finish();
}

#[test]
fn a_scale_down_across_an_orphan_delete_is_caught() {
    let ns = web(Lab::shared());
    let witness = ns.witness();
    ns.delete(SETS, "web", "Orphan");
    wait_until_gone(&ns, SETS, "web");
    create(&ns, &set("web", 1, "standard"));
    wait_until_gone(&ns, "pods", "web-1");

    assert_eq!(
        witness.record().broken(),
        ["promise 1: the replicas of StatefulSet web were lowered from 3 to 1"]
    );
}

#[test]
fn a_selector_that_changes_before_its_pods_is_caught() {
    let ns = web(Lab::shared());
    let witness = ns.witness();
    select(&ns, &json!({"version": "2"}));
    wait_for("the endpoints to go", || {
        let slices = ns.list("discovery.k8s.io/v1/endpointslices");
        slices
            .iter()
            .all(|slice| slice["endpoints"][0].is_null())
            .then_some(())
    });

    let record = witness.record();
    assert_broken(
        &record,
        "promise 2: Service web did not select the ready pod web-0",
    );
    assert_broken(
        &record,
        "promise 2: the EndpointSlices of Service web dropped the ready pod web-0",
    );
    assert_eq!(record.min_endpoints("web"), 0);
}

#[test]
fn a_selector_that_changes_after_its_pods_is_caught() {
    let ns = web(Lab::shared());
    select(&ns, &json!({"version": "1"}));
    let witness = ns.witness();
    let labels = json!({"metadata": {"labels": {"version": "2"}}});
    ns.patch(SETS, "web", json!({"spec": {"template": labels}}));
    roll_out(&ns, "statefulset/web");
    select(&ns, &json!({"version": "2"}));

    assert_broken(
        &witness.record(),
        "promise 2: Service web did not select the ready pod web-2",
    );
}

#[test]
fn a_selector_that_takes_another_sets_pods_for_a_moment_is_caught() {
    let ns = web(Lab::shared());
    create(&ns, &set("other", 1, "standard"));
    roll_out(&ns, "statefulset/other");
    let witness = ns.witness();
    select(&ns, &json!({"app": null, "tier": "db"}));
    select(&ns, &json!({"app": "web", "tier": null}));

    assert_broken(
        &witness.record(),
        "promise 2: Service web selected pod other-0 of StatefulSet other",
    );
}

#[test]
fn a_service_may_go_for_good_but_not_for_a_while() {
    let ns = web(Lab::shared());
    let (for_good, for_a_while) = (ns.witness(), ns.witness());
    ns.delete("services", "web", "Background");
    for_good.finish();
    create(&ns, &service());

    assert_broken(
        &for_a_while.record(),
        "promise 2: Service web did not select",
    );
}

#[test]
fn two_pods_down_at_once_are_caught() {
    let ns = web(Lab::shared());
    // Keeps the first pod down, however late the second delete comes.
    ns.patch(
        "pods",
        "web-1",
        json!({"metadata": {"finalizers": ["example.com/hold"]}}),
    );
    let witness = ns.witness();
    ns.delete("pods", "web-1", "Background");
    ns.delete("pods", "web-0", "Background");

    let record = witness.record();
    assert_eq!(
        record.broken(),
        ["promise 2: pods web-0, web-1 of StatefulSet web were down at once"]
    );
    assert_eq!(record.restarted_pods(), ["web-1", "web-0"]);
}

#[test]
fn marks_are_found_and_settings_are_not() {
    let ns = Lab::shared().namespace("marks");
    create(&ns, &service());
    let witness = ns.witness();
    let metadata = json!({
        "labels": {"repot.dev/bridge": "1"},
        "annotations": {"repot.dev/services": "ordered"},
    });
    ns.patch("services", "web", json!({"metadata": metadata}));

    let mut marks = witness.finish().marks();
    // The Service's slice copies its labels, sooner or later.
    marks.retain(|mark| !mark.starts_with("EndpointSlice/"));
    assert_eq!(marks, ["Service/web repot.dev/bridge"]);
}

#[test]
fn the_node_and_the_witness_carry_on_after_the_api_server_restarts() {
    let lab = Lab::start().unwrap();
    let ns = web(&lab);
    let witness = ns.witness();
    lab.stall_controllers();
    ns.delete("pods", "web-1", "Background");
    lab.stop_api_server();
    lab.start_api_server();
    wait_until_gone(&ns, "pods", "web-1");
    lab.resume_controllers();
    wait_for_field(&ns, "pods", "web-1", "/status/phase", "Running");

    assert_eq!(witness.finish().restarted_pods(), ["web-1"]);
    let folder = lab.kubeconfig().parent().unwrap().to_owned();
    drop(lab);
    assert!(!folder.exists());
}

#[test]
fn the_name_of_an_image_decides_how_its_pod_starts() {
    let ns = Lab::shared().namespace("images");
    for (image, phase, reason) in [
        ("broken", "Pending", "ImagePullBackOff"),
        ("crash", "Running", "CrashLoopBackOff"),
    ] {
        ns.kubectl(&["run", image, "--image", image], "");
        let pointer = "/status/containerStatuses/0/state/waiting/reason";
        wait_for_field(&ns, "pods", image, pointer, reason);
        assert_eq!(ns.get("pods", image).unwrap()["status"]["phase"], phase);
    }
    create(&ns, &workload("Deployment", "api", "slow"));
    create(&ns, &workload("DaemonSet", "agent", "agent"));
    roll_out(&ns, "deployment/api");
    roll_out(&ns, "daemonset/agent");
    assert_eq!(ns.list("pods").len(), 4);
}

#[test]
fn a_standard_claim_grows_at_once_and_an_offline_one_with_its_next_pod() {
    let ns = Lab::shared().namespace("claims");
    let capacity = "/status/capacity/storage";
    for class in ["standard", "offline"] {
        create(&ns, &set(class, 1, class));
        roll_out(&ns, &format!("statefulset/{class}"));
        let larger = json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}});
        ns.patch(CLAIMS, &format!("data-{class}-0"), larger);
    }
    wait_for_field(&ns, CLAIMS, "data-standard-0", capacity, "2Gi");

    let claim = "data-offline-0";
    let status = || ns.get(CLAIMS, claim).unwrap()["status"].take();
    wait_for_field(
        &ns,
        CLAIMS,
        claim,
        "/status/conditions/0/type",
        "FileSystemResizePending",
    );
    assert_eq!(status()["capacity"]["storage"], "1Gi");
    ns.delete("pods", "offline-0", "Background");
    wait_for_field(&ns, CLAIMS, claim, capacity, "2Gi");
    assert!(status()["conditions"].is_null());
}

#[test]
fn only_requests_with_the_handed_out_kubeconfig_are_listed() {
    let lab = Lab::shared();
    let ns = lab.namespace("audit");
    create(&ns, &service());
    let home = tempfile::tempdir().unwrap();
    for dry_run in ["--dry-run=server", "--dry-run=none"] {
        let output = Command::new(lab.kubectl_path())
            .env_clear()
            .env("HOME", home.path())
            .env("KUBECONFIG", lab.kubeconfig())
            .args([
                "-n",
                ns.name(),
                "delete",
                "service/web",
                "--wait=false",
                dry_run,
            ])
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }

    let requests: Vec<_> = (ns.requests().iter())
        .map(|r| {
            format!(
                "{} {}/{} {} {}",
                r.verb, r.resource, r.name, r.dry_run, r.code
            )
        })
        .collect();
    assert_eq!(
        requests,
        [
            "delete services/web true 200",
            "delete services/web false 200"
        ]
    );
}

#[test]
fn gitea_serves_tls_and_keeps_its_data_through_a_restart() {
    let gitea = Gitea::start_tls().unwrap();
    let address = gitea.url().strip_prefix("https://").unwrap();
    let repository = gitea.repository("deploy");
    let first = repository.push("Add a file", &[("apps/web.yaml", "one")]);

    gitea.stop();
    assert!(TcpStream::connect(address).is_err());
    gitea.restart();

    assert!(
        repository
            .git(&["ls-remote", "origin", "main"])
            .starts_with(&first)
    );
    let second = repository.push("Change it", &[("apps/web.yaml", "two")]);
    assert_ne!(first, second);
    assert_eq!(repository.statuses(&second), []);
}
