//! Every change to the followed kinds, in the whole cluster, without gaps.

use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures::StreamExt;
use futures::future::try_join_all;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use tokio::sync::{mpsc, watch};

use crate::api::{Api, collection, status_code};
use crate::credentials::secret;
use crate::object::{Kind, Object};
use crate::wait::PATIENCE;

/// The namespace of the markers that [`Feed::catch_up`] writes.
pub(crate) const MARKERS: &str = "lab";

const GONE: u16 = 410;

#[derive(Clone)]
pub(crate) struct Change {
    pub kind: Kind,
    /// For a deletion, the last state of the object with the revision of the deletion.
    pub object: Arc<Value>,
    pub deleted: bool,
    pub seen: Instant,
}

/// How far one watch has come, or why it cannot go on.
type Position = Result<u64, String>;

struct Subscriber {
    namespace: Option<String>,
    changes: mpsc::UnboundedSender<Change>,
}

/// Changes of one kind arrive in order. Different kinds race each other.
pub(crate) struct Feed {
    api: Api,
    positions: [watch::Sender<Position>; Kind::ALL.len()],
    subscribers: Mutex<Vec<Subscriber>>,
    volumes: Mutex<Vec<Change>>,
}

impl Feed {
    pub async fn start(api: Api) -> Result<Arc<Self>> {
        let now = api.get(&collection("pods", None)).await?.revision();
        let feed = Arc::new(Self {
            api,
            positions: Kind::ALL.map(|_| watch::Sender::new(Ok(now))),
            subscribers: Mutex::default(),
            volumes: Mutex::default(),
        });
        for kind in Kind::ALL {
            tokio::spawn(feed.clone().follow(kind, now));
        }
        Ok(feed)
    }

    /// Gives every change that happens from now on, and perhaps a few older ones.
    pub fn subscribe(&self, namespace: Option<&str>) -> mpsc::UnboundedReceiver<Change> {
        let (changes, receiver) = mpsc::unbounded_channel();
        let namespace = namespace.map(str::to_owned);
        self.subscribers().push(Subscriber { namespace, changes });
        receiver
    }

    /// Every change that a volume has ever had, in order. No namespace has these to subscribe to.
    pub fn volumes(&self) -> MutexGuard<'_, Vec<Change>> {
        self.volumes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns once subscribers have every change that happened before the call.
    ///
    /// A quiet watch looks the same as a late one. So this writes a marker of each kind: once a
    /// watch has delivered its marker, it has delivered everything older.
    pub async fn catch_up(&self) -> Result<()> {
        try_join_all(Kind::ALL.map(|kind| self.pass_marker(kind))).await?;
        Ok(())
    }

    async fn pass_marker(&self, kind: Kind) -> Result<()> {
        let mut marker = marker(kind);
        marker["metadata"] = json!({"name": "marker", "annotations": {"nonce": secret()?}});
        let namespace = kind.is_namespaced().then_some(MARKERS);
        let path = collection(kind.resource(), namespace) + "/marker";
        let written = self.api.apply(&path, &marker).await?.revision();

        let mut positions = self.positions[kind as usize].subscribe();
        let passed = positions.wait_for(|position| !matches!(position, Ok(at) if *at < written));
        let position = tokio::time::timeout(PATIENCE, passed)
            .await
            .with_context(|| format!("the {kind:?} watch is stuck"))??
            .clone();
        position.map(drop).map_err(|gap| anyhow!(gap))
    }

    async fn follow(self: Arc<Self>, kind: Kind, mut revision: u64) {
        loop {
            if let Err(error) = self.watch(kind, &mut revision).await
                && status_code(&error) == Some(GONE)
            {
                let gap = format!("the {kind:?} watch has a gap after {revision}: {error}");
                eprintln!("lab: {gap}");
                let _ = self.positions[kind as usize].send_replace(Err(gap));
                return;
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn watch(&self, kind: Kind, revision: &mut u64) -> Result<()> {
        let path = collection(kind.resource(), None);
        let mut events = pin!(self.api.watch(&path, *revision).await?);
        while let Some(event) = events.next().await {
            let (object, deleted) = match event? {
                WatchEvent::Added(object) | WatchEvent::Modified(object) => (object, false),
                WatchEvent::Deleted(object) => (object, true),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status).into()),
            };
            *revision = object.revision();
            self.publish(&Change {
                kind,
                object: Arc::new(object),
                deleted,
                seen: Instant::now(),
            });
            // After `publish`, so that a position never runs ahead of the subscribers.
            let _ = self.positions[kind as usize].send_replace(Ok(*revision));
        }
        Ok(())
    }

    fn publish(&self, change: &Change) {
        if change.kind == Kind::PersistentVolume {
            self.volumes().push(change.clone());
        }
        let namespace = change.object.namespace();
        self.subscribers()
            .retain(|subscriber| match &subscriber.namespace {
                Some(wanted) if wanted != namespace => !subscriber.changes.is_closed(),
                _ => subscriber.changes.send(change.clone()).is_ok(),
            });
    }

    fn subscribers(&self) -> MutexGuard<'_, Vec<Subscriber>> {
        self.subscribers
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

/// An object that sets nothing in motion.
fn marker(kind: Kind) -> Value {
    let containers = json!([{"name": "marker", "image": "marker"}]);
    let labels = json!({"set": "marker"});
    let mut marker = match kind {
        Kind::Pod => json!({"apiVersion": "v1", "spec": {
            // Or a real node would try to pull its image.
            "schedulerName": "none",
            "containers": containers,
        }}),
        Kind::PersistentVolumeClaim => json!({"apiVersion": "v1", "spec": {
            "storageClassName": "",
            "volumeName": "none",
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1"}},
        }}),
        Kind::PersistentVolume => json!({"apiVersion": "v1", "spec": {
            "storageClassName": "marker",
            "accessModes": ["ReadWriteOnce"],
            "capacity": {"storage": "1"},
            "csi": {"driver": "marker", "volumeHandle": "marker"},
        }}),
        Kind::Service => json!({"apiVersion": "v1", "spec": {"clusterIP": "None"}}),
        Kind::StatefulSet => json!({"apiVersion": "apps/v1", "spec": {
            "replicas": 0,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": {"containers": containers}},
        }}),
        Kind::EndpointSlice => json!({"apiVersion": "discovery.k8s.io/v1", "addressType": "IPv4"}),
    };
    marker["kind"] = format!("{kind:?}").into();
    marker
}
