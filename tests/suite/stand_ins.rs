//! The lab's own tests of what it answers in place of a container and a snapshot driver.

use std::net::TcpStream;

use lab::{Fault, Lab, Namespace, Proxy, Reply, wait_for};
use serde_json::{Value, json};
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};

const SNAPSHOTS: &str = "snapshot.storage.k8s.io/v1/volumesnapshots";

/// The frames of a command in the pod `db`.
fn exec(proxy: &Proxy, ns: &Namespace, query: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
    let config = std::fs::read(proxy.kubeconfig()).unwrap();
    let config: Value = serde_json::from_slice(&config).unwrap();
    let server = config["clusters"][0]["cluster"]["server"].as_str().unwrap();
    let address = server.strip_prefix("http://").unwrap();
    let pod = format!("api/v1/namespaces/{}/pods/db", ns.name());
    let url = format!("ws://{address}/{pod}/exec?stdout=true&stderr=true&{query}");
    let request =
        ClientRequestBuilder::new(url.parse().unwrap()).with_sub_protocol("v4.channel.k8s.io");
    let (mut socket, _) =
        tungstenite::client(request, TcpStream::connect(address).unwrap()).unwrap();
    std::iter::from_fn(move || match socket.read().unwrap() {
        Message::Binary(frame) => Some(frame.to_vec()),
        _ => None,
    })
}

fn status(frame: &[u8]) -> Value {
    serde_json::from_slice(frame.strip_prefix(&[3]).unwrap()).unwrap()
}

#[test]
fn a_handler_answers_a_command_through_the_proxy() {
    let lab = Lab::shared();
    let ns = lab.namespace("exec");
    let proxy = Proxy::of_all(lab, |_| Some(Fault::Refuse(500)));
    ns.kubectl(&["run", "db", "--image=db"], "");
    wait_for("the pod to be on the node", || {
        ns.get("pods", "db")?.pointer("/spec/nodeName").cloned()
    });

    let unhandled = status(&exec(&proxy, &ns, "command=ls").last().unwrap());
    assert_eq!(unhandled["details"]["causes"][0]["message"], "127");

    ns.on_exec(|exec| Reply::Exit(0, format!("{} {:?}", exec.container, exec.command)));
    let frames: Vec<_> = exec(&proxy, &ns, "command=echo&command=a+%26b").collect();
    assert_eq!(frames[0], b"\x01");
    assert_eq!(frames[1], b"\x01db [\"echo\", \"a &b\"]");
    assert_eq!(status(&frames[2])["status"], "Success");

    ns.on_exec(|_| Reply::Flood);
    assert!(exec(&proxy, &ns, "command=yes").nth(10).is_some());
}

#[test]
fn the_class_and_the_claim_decide_how_a_snapshot_ends() {
    let lab = Lab::shared();
    lab.enable_snapshots();
    let ns = lab.namespace("snapshots");
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    ns.kubectl(&["create", "-f", "-"], &claim.to_string());
    wait_for("the claim to be bound", || {
        (ns.get("persistentvolumeclaims", "data")?["status"]["phase"] == "Bound").then_some(())
    });
    let take = |class: &str, claim: &str| {
        let name = format!("{claim}-of-{class}-class");
        let snapshot = json!({
            "apiVersion": "snapshot.storage.k8s.io/v1",
            "kind": "VolumeSnapshot",
            "metadata": {"name": name},
            "spec": {"volumeSnapshotClassName": class, "source": {"persistentVolumeClaimName": claim}},
        });
        let path = format!("/apis/snapshot.storage.k8s.io/v1/namespaces/{}", ns.name());
        ns.send(
            &format!("PATCH {path}/volumesnapshots/{name}?fieldManager=test&force=true"),
            &snapshot,
        )?;
        anyhow::Ok(wait_for("a status", || {
            ns.get(SNAPSHOTS, &name)?.get("status").cloned()
        }))
    };

    let ready = take("standard", "data").unwrap();
    assert_eq!(ready["readyToUse"], true);
    assert_eq!(ready["restoreSize"], "1Gi");
    assert!(take("standard", "absent").unwrap()["error"]["message"].is_string());
    assert!(take("broken", "data").unwrap()["error"]["time"].is_string());
    assert_eq!(take("stuck", "data").unwrap(), json!({"readyToUse": false}));
    assert!(take("", "data").is_err());
    assert_eq!(ns.list(SNAPSHOTS).len(), 4);
}
