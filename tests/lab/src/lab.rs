//! A running cluster: the control plane, the node and the lab's own client.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, Once};

use anyhow::Result;
use serde_json::json;
use tokio::runtime::{self, Runtime};

use crate::api::{Api, collection, member};
use crate::control_plane::ControlPlane;
use crate::feed::{Feed, MARKERS};
use crate::{Namespace, Request, audit, node, wait_for};

/// A real control plane with one simulated node. It stops on drop.
///
/// A pod is ready about 300 ms after its claims are bound, unless the name of an image contains:
///
/// | Word | The pod |
/// |---|---|
/// | `broken` | stays `Pending`, in `ImagePullBackOff` |
/// | `crash` | is `Running` but never ready, in `CrashLoopBackOff` |
/// | `slow` | is in `ContainerCreating` for 5 s |
///
/// | StorageClass | A larger request |
/// |---|---|
/// | `standard` (default), `fast`, `late` | is met after about 200 ms |
/// | `fixed` | is refused |
/// | `offline` | is `FileSystemResizePending` until a pod that mounts the claim next starts |
///
/// `late` is `WaitForFirstConsumer`. Every class has the reclaim policy `Delete`.
/// A claim gets another attributes class after about 200 ms, whether that class exists or not.
pub struct Lab {
    // Fields drop in order: the node and the feed end with the runtime, before the servers.
    pub(crate) runtime: Runtime,
    pub(crate) api: Api,
    pub(crate) feed: Arc<Feed>,
    pub(crate) node: Arc<node::Node>,
    pub(crate) control_plane: ControlPlane,
    pub(crate) stalled: AtomicBool,
    pub(crate) exec_handlers: node::Handlers,
    pub(crate) snapshots: Once,
    namespaces: AtomicU32,
}

impl Lab {
    /// Starts a control plane of one's own.
    pub fn start() -> Result<Self> {
        Self::with_gates("")
    }

    /// As `start`, with feature gates such as `A=true,B=false`.
    pub fn with_gates(gates: &str) -> Result<Self> {
        Self::start_with(node::Pods::Simulated, gates)
    }

    pub(crate) fn start_with(pods: node::Pods, gates: &str) -> Result<Self> {
        let control_plane = ControlPlane::prepare(gates)?;
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()?;
        let api = runtime.block_on(Api::connect(&control_plane.own_kubeconfig))?;
        let api_server = &control_plane.api_server;
        api_server.start(|| runtime.block_on(api.is_ready()))?;

        let feed = runtime.block_on(Feed::start(api.clone()))?;
        let folder = control_plane.folder.clone();
        let node = runtime.block_on(node::start(api.clone(), &feed, pods, folder))?;
        let exec_handlers = node::Handlers::default();
        if pods == node::Pods::Simulated {
            runtime.block_on(node::serve(&node, exec_handlers.clone()))?;
        }
        runtime.block_on(create_namespace(&api, MARKERS))?;
        let controllers = &control_plane.controllers;
        controllers.start(|| runtime.block_on(admits_pods(&api, MARKERS)))?;
        Ok(Self {
            runtime,
            api,
            feed,
            node,
            control_plane,
            stalled: AtomicBool::default(),
            exec_handlers,
            snapshots: Once::new(),
            namespaces: AtomicU32::default(),
        })
    }

    /// One lab for the whole process, started on first use. A test that stops or stalls a server
    /// needs a lab of its own.
    #[track_caller]
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<Result<Lab>> = LazyLock::new(Lab::start);
        SHARED.as_ref().expect("the shared lab did not start")
    }

    /// A cluster administrator's kubeconfig. [`Namespace::requests`] lists what is done with it.
    pub fn kubeconfig(&self) -> &Path {
        &self.control_plane.audited_kubeconfig
    }

    /// All that was asked with a handed-out kubeconfig, in the order of the answers.
    #[track_caller]
    pub fn requests(&self) -> Vec<Request> {
        audit::requests(&self.control_plane.audit_log, 0, None).expect("cannot read the audit log")
    }

    pub fn kubectl_path(&self) -> &Path {
        &self.control_plane.kubectl
    }

    /// Creates the namespace `<prefix>-<n>`, ready for pods.
    #[track_caller]
    pub fn namespace(&self, prefix: &str) -> Namespace<'_> {
        let number = self.namespaces.fetch_add(1, Ordering::Relaxed) + 1;
        let name = format!("{prefix}-{number}");
        let log = self.control_plane.audit_log.metadata();
        let log_start = log.expect("cannot find the audit log").len();
        self.runtime
            .block_on(create_namespace(&self.api, &name))
            .expect("cannot create a namespace");
        wait_for(&format!("the default ServiceAccount of {name}"), || {
            self.runtime.block_on(admits_pods(&self.api, &name)).ok()
        });
        Namespace::new(self, name, log_start)
    }

    /// Kills the API server, as a crash would.
    pub fn stop_api_server(&self) {
        self.control_plane.api_server.stop();
    }

    /// Starts the API server on the same port and data. The node and witnesses carry on.
    #[track_caller]
    pub fn start_api_server(&self) {
        let api_server = &self.control_plane.api_server;
        api_server
            .start(|| self.runtime.block_on(self.api.is_ready()))
            .expect("cannot start the API server");
    }

    /// Freezes the controller manager. The node goes on.
    #[track_caller]
    pub fn stall_controllers(&self) {
        self.stalled.store(true, Ordering::Relaxed);
        let sent = self.control_plane.controllers.signal("STOP");
        sent.expect("cannot stall the controllers");
    }

    #[track_caller]
    pub fn resume_controllers(&self) {
        let sent = self.control_plane.controllers.signal("CONT");
        sent.expect("cannot resume the controllers");
        self.stalled.store(false, Ordering::Relaxed);
    }
}

async fn create_namespace(api: &Api, name: &str) -> Result<()> {
    let namespace = json!({"metadata": {"name": name}});
    api.create(&collection("namespaces", None), &namespace)
        .await?;
    Ok(())
}

async fn admits_pods(api: &Api, namespace: &str) -> Result<()> {
    api.get(&member("serviceaccounts", namespace, "default"))
        .await?;
    Ok(())
}
