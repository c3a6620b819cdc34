//! A simulated node: scheduler, kubelet and storage driver in one. It runs no container.
//!
//! Each pod, claim and volume gets a task that takes it through its life once. The node does not put
//! back a status that a test has changed.

mod claims;
mod controls;
mod exec;
mod logs;
mod pods;
mod programs;
mod scheduler;
mod snapshot_api;
mod snapshots;
mod status;
mod volumes;

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use axum_server::tls_rustls::RustlsConfig;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};

use crate::api::{Api, collection, status_code};
use crate::feed::{Change, Feed};
use crate::object::{Kind, Object};
use crate::process::{Folder, Port};

use controls::Tenant;
pub(crate) use exec::Handlers;
pub use exec::{Exec, Reply};
pub use programs::Run;

pub(crate) const NAME: &str = "lab-node";

/// The newest state of one object. It closes when the object is gone.
type Latest = watch::Receiver<Arc<Value>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pods {
    Simulated,
    /// Left to a real scheduler and kubelet, which takes over the Node. Only disks are simulated.
    Real,
}

pub(crate) struct Node {
    api: Api,
    pods: Pods,
    folder: Arc<Folder>,
    /// By namespace.
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
    /// By UID.
    volumes: Mutex<HashMap<String, Arc<Value>>>,
    pods_started: AtomicU32,
}

impl Node {
    fn tenant(&self, namespace: &str) -> Arc<Tenant> {
        let mut tenants = lock(&self.tenants);
        tenants.entry(namespace.to_owned()).or_default().clone()
    }

    fn note(&self, change: &Change) {
        let object = &change.object;
        if change.kind == Kind::PersistentVolume {
            let mut volumes = lock(&self.volumes);
            if change.deleted {
                volumes.remove(object.uid());
            } else {
                volumes.insert(object.uid().to_owned(), object.clone());
            }
        } else if change.kind != Kind::Pod || change.deleted || object.is_finished() {
            self.tenant(object.namespace()).news.send_replace(());
        }
    }
}

/// Must run before any pod or claim exists: the node learns of them from the feed alone.
pub(crate) async fn start(
    api: Api,
    feed: &Feed,
    pods: Pods,
    folder: Arc<Folder>,
) -> Result<Arc<Node>> {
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
        folder,
        tenants: Mutex::default(),
        volumes: Mutex::default(),
        pods_started: AtomicU32::default(),
    });
    tokio::spawn(dispatch(node.clone(), feed.subscribe(None)));
    Ok(node)
}

/// Listens as a kubelet, and tells the API server where. Commands for pods go to `handlers`.
pub(crate) async fn serve(node: &Arc<Node>, handlers: Handlers) -> Result<()> {
    let port = Port::reserve()?;
    let address = port.address();
    let listener = TcpListener::bind(address).await?.into_std()?;
    let folder = node.folder.path();
    let tls = RustlsConfig::from_pem_file(folder.join("server.crt"), folder.join("server.key"));
    let server = axum_server::from_tcp_rustls(listener, tls.await?)?;
    let routes = exec::routes(handlers).merge(logs::routes(node.clone()));
    tokio::spawn(async move {
        let _reserved = port;
        server.serve(routes.into_make_service()).await
    });
    let status = json!({
        "addresses": [{"type": "InternalIP", "address": address.ip()}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": address.port()}},
    });
    let path = format!("{}/{NAME}/status", collection("nodes", None));
    node.api.merge(&path, &json!({"status": status})).await?;
    Ok(())
}

async fn dispatch(node: Arc<Node>, mut changes: mpsc::UnboundedReceiver<Change>) {
    let mut tended: HashMap<String, watch::Sender<Arc<Value>>> = HashMap::new();
    while let Some(change) = changes.recv().await {
        match change.kind {
            Kind::Pod if node.pods == Pods::Simulated => {}
            Kind::PersistentVolumeClaim | Kind::PersistentVolume => {}
            _ => continue,
        }
        node.note(&change);
        let uid = change.object.uid().to_owned();
        if change.deleted {
            tended.remove(&uid);
        } else if let Some(latest) = tended.get(&uid) {
            latest.send_replace(change.object);
        } else {
            let (sender, latest) = watch::channel(change.object);
            tended.insert(uid, sender);
            match change.kind {
                Kind::Pod => tokio::spawn(pods::tend(node.clone(), latest)),
                Kind::PersistentVolume => tokio::spawn(volumes::reclaim(node.clone(), latest)),
                _ => tokio::spawn(claims::tend(node.clone(), latest)),
            };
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

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> String {
    format!("{:.0}", Timestamp::now())
}
