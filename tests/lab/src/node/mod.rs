//! A simulated node: scheduler, kubelet and storage driver in one. It runs no container.
//!
//! Each pod and claim gets a task that takes it through its life once. The node does not put
//! back a status that a test has changed.

mod claims;
mod exec;
mod pods;
mod snapshot_api;
mod snapshots;

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use crate::api::{Api, collection, status_code};
use crate::feed::{Change, Feed};
use crate::object::{Kind, Object};

pub(crate) use exec::Handlers;
pub use exec::{Exec, Reply};

pub(crate) const NAME: &str = "lab-node";

/// The newest state of one object. It closes when the object is gone.
type Latest = watch::Receiver<Arc<Value>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pods {
    Simulated,
    /// Left to a real scheduler and kubelet, which takes over the Node. Only disks are simulated.
    Real,
}

struct Node {
    api: Api,
    pods: Pods,
    /// By namespace and name.
    bound_claims: watch::Sender<HashSet<(String, String)>>,
    pods_started: AtomicU32,
}

/// Must run before any pod or claim exists: the node learns of them from the feed alone.
pub(crate) async fn start(api: Api, feed: &Feed, pods: Pods) -> Result<()> {
    let nodes = collection("nodes", None);
    let node = json!({
        "metadata": {
            "name": NAME,
            "labels": {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"},
        },
        "status": {"conditions": [{"type": "Ready", "status": "True"}]},
    });
    api.create(&nodes, &node).await?;
    // Admission taints a new node as not ready, and the controller that would undo that is off.
    let untainted = json!({"spec": {"taints": null}});
    api.merge(&format!("{nodes}/{NAME}"), &untainted).await?;
    claims::create_classes(&api).await?;

    let node = Arc::new(Node {
        api,
        pods,
        bound_claims: watch::Sender::default(),
        pods_started: AtomicU32::default(),
    });
    tokio::spawn(dispatch(node, feed.subscribe(None)));
    Ok(())
}

/// Has the API server send the commands for the node's pods to `handlers`.
pub(crate) async fn serve_exec(api: &Api, certificates: &Path, handlers: Handlers) -> Result<()> {
    let status = exec::serve(certificates, handlers).await?;
    let path = format!("{}/{NAME}/status", collection("nodes", None));
    api.merge(&path, &json!({"status": status})).await?;
    Ok(())
}

async fn dispatch(node: Arc<Node>, mut changes: mpsc::UnboundedReceiver<Change>) {
    let mut tended: HashMap<String, watch::Sender<Arc<Value>>> = HashMap::new();
    while let Some(change) = changes.recv().await {
        match change.kind {
            Kind::Pod if node.pods == Pods::Simulated => {}
            Kind::PersistentVolumeClaim => claims::note_binding(&node, &change),
            _ => continue,
        }
        let uid = change.object.uid().to_owned();
        if change.deleted {
            tended.remove(&uid);
        } else if let Some(latest) = tended.get(&uid) {
            latest.send_replace(change.object);
        } else {
            let (sender, latest) = watch::channel(change.object);
            tended.insert(uid, sender);
            if change.kind == Kind::Pod {
                tokio::spawn(pods::tend(node.clone(), latest));
            } else {
                tokio::spawn(claims::tend(node.clone(), latest));
            }
        }
    }
}

/// The first state that meets `condition`, or `None` if the object goes first.
async fn once(latest: &mut Latest, condition: impl Fn(&Value) -> bool) -> Option<Arc<Value>> {
    let state = latest.wait_for(|object| condition(object)).await.ok()?;
    Some(state.clone())
}

/// Repeats a request until the server has decided on it, so through a restart too. `None` is a
/// refusal: as a rule the object has gone or changed, or an unanswered attempt went through.
async fn insist<F: Future<Output = Result<Value>>>(request: impl Fn() -> F) -> Option<Value> {
    loop {
        match request().await {
            Ok(answer) => return Some(answer),
            Err(error) => match status_code(&error) {
                Some(404 | 409) => return None,
                Some(400 | 422) => {
                    eprintln!("lab: the node was refused: {error:#}");
                    return None;
                }
                _ => {}
            },
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
