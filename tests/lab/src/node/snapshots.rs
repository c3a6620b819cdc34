//! The life of a snapshot. The name of its class decides how it goes.

use std::collections::HashSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use kube::core::WatchEvent;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::snapshot_api::{self, DEFAULT_CLASS, SNAPSHOTS};
use super::{insist, now};
use crate::api::{Api, collection, member};
use crate::object::Object;
use crate::{Lab, wait_for};

const TAKE: Duration = Duration::from_millis(200);

impl Lab {
    /// Installs `snapshot.storage.k8s.io/v1` for good, and returns once it is served. Any number
    /// of tests may call it.
    ///
    /// | Class | After about 200 ms, a snapshot |
    /// |---|---|
    /// | `standard` (default) | is `readyToUse`, with the claim's capacity as its `restoreSize` |
    /// | `broken`, or an unknown one | has an `error` |
    /// | `stuck` | is not `readyToUse`, and never will be |
    ///
    /// A `standard` snapshot of a claim that is absent or unbound has an `error`, and keeps it.
    #[track_caller]
    pub fn enable_snapshots(&self) {
        let (runtime, api) = (&self.runtime, &self.api);
        self.snapshots.call_once(|| {
            let defined = runtime.block_on(snapshot_api::define(api));
            defined.expect("cannot define the snapshot API");
            wait_for("the snapshot API", || {
                runtime.block_on(snapshot_api::is_served(api)).ok()
            });
            let created = runtime.block_on(snapshot_api::create_classes(api));
            created.expect("cannot create the snapshot classes");
            runtime.spawn(follow(api.clone()));
        });
    }
}

async fn follow(api: Api) {
    let mut seen = HashSet::new();
    loop {
        let _ = watch(&api, &mut seen).await;
        sleep(Duration::from_millis(100)).await;
    }
}

/// A watch from revision 0 starts with all that exists, so none is missed between two watches.
async fn watch(api: &Api, seen: &mut HashSet<String>) -> Result<()> {
    let mut events = pin!(api.watch(&collection(SNAPSHOTS, None), 0).await?);
    while let Some(event) = events.next().await {
        if let WatchEvent::Added(snapshot) = event?
            && seen.insert(snapshot.uid().to_owned())
        {
            tokio::spawn(take(api.clone(), snapshot));
        }
    }
    Ok(())
}

async fn take(api: Api, snapshot: Value) {
    sleep(TAKE).await;
    let class = snapshot["spec"]["volumeSnapshotClassName"].as_str();
    let status = match class.unwrap_or(DEFAULT_CLASS) {
        DEFAULT_CLASS => copy_claim(&api, &snapshot).await,
        "stuck" => json!({"readyToUse": false}),
        "broken" => failure("the disk failed to take the snapshot"),
        unknown => failure(&format!("the driver knows no class {unknown}")),
    };
    let path = member(SNAPSHOTS, snapshot.namespace(), snapshot.name()) + "/status";
    let changes = json!({"metadata": {"uid": snapshot.uid()}, "status": status});
    insist(|| api.merge(&path, &changes)).await;
}

async fn copy_claim(api: &Api, snapshot: &Value) -> Value {
    let name = snapshot.text("/spec/source/persistentVolumeClaimName");
    let path = member("persistentvolumeclaims", snapshot.namespace(), name);
    match insist(|| api.get(&path)).await {
        Some(claim) if claim.is_bound() => json!({
            "readyToUse": true,
            "creationTime": now(),
            "restoreSize": claim.text("/status/capacity/storage"),
        }),
        Some(_) => failure(&format!("claim {name} is not bound")),
        None => failure(&format!("claim {name} does not exist")),
    }
}

fn failure(message: &str) -> Value {
    json!({"readyToUse": false, "error": {"message": message, "time": now()}})
}
