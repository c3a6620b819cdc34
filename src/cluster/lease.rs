//! A Lease that gives one runner at a time the right to write.
//!
//! Every change of it carries a `resourceVersion`, so of two contenders only one can win. Another
//! runner's Lease expires by this machine's own clock, counted from when it was last seen to change.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::sync::Mutex;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Cluster, Depth, Trouble};
use crate::model::prelude::*;

const DURATION: Duration = Duration::from_secs(12);
const RENEWAL: Duration = Duration::from_secs(3);
/// How long after a renewal a write may still start.
const TRUST: Duration = Duration::from_secs(8);
/// An age that no difference between two machines' clocks explains.
const ABANDONED: SignedDuration = SignedDuration::from_mins(5);
const STANDBY: Duration = Duration::from_secs(1);
const MANAGER: &str = "repot/lease";

pub struct Lease {
    holding: Arc<Holding>,
    _renewer: AbortOnDropHandle<()>,
}

/// Lets a client write only while a Lease is held.
#[derive(Clone)]
pub struct Fence(Arc<Holding>);

impl Fence {
    /// Succeeds only if nobody else can have held the Lease since it was acquired.
    pub(super) fn confirm(&self) -> BoxFuture<'_, Result<(), Trouble>> {
        Box::pin(self.0.confirm())
    }
}

struct Holding {
    cluster: Cluster,
    target: Target,
    holder: String,
    tenure: Mutex<Tenure>,
}

enum Tenure {
    Unknown,
    /// Another's, at this version since this moment.
    Watching(String, Instant),
    /// Ours, as written by a request that was sent at this moment.
    Held(Object, Instant),
}

impl Lease {
    /// A Lease that is not held yet. One that names the same `holder` is taken over at once.
    pub fn new(cluster: &Cluster, target: Target, holder: String) -> Self {
        let holding = Arc::new(Holding {
            cluster: cluster.clone(),
            target,
            holder,
            tenure: Mutex::new(Tenure::Unknown),
        });
        let shared = holding.clone();
        let renewer = tokio::spawn(async move {
            loop {
                tokio::time::sleep(RENEWAL).await;
                // A failure shows at the next `confirm`, which is where it matters.
                let _ = shared
                    .renew_if_older(&mut *shared.tenure.lock().await, Duration::ZERO)
                    .await;
            }
        });
        Self {
            holding,
            _renewer: AbortOnDropHandle::new(renewer),
        }
    }

    /// Takes the Lease if it is free. Whatever was read without it must then be read again.
    pub async fn acquire(&self) -> Result<(), Trouble> {
        let (holding, tenure) = (&self.holding, &mut *self.holding.tenure.lock().await);
        if matches!(tenure, Tenure::Held(_, since) if since.elapsed() < TRUST) {
            return Ok(());
        }
        // Most often there is none.
        if matches!(tenure, Tenure::Unknown) && holding.write(tenure, None).await.is_ok() {
            return Ok(());
        }
        let live = holding.cluster.get(&holding.target, Depth::Whole).await??;
        if let Some(live) = &live {
            let since = match tenure {
                Tenure::Watching(version, since) if version == live.resource_version() => *since,
                _ => Instant::now(),
            };
            *tenure = Tenure::Watching(live.resource_version().to_owned(), since);
            let holder = live["spec"]["holderIdentity"].text();
            let renew_time = live["spec"]["renewTime"].text();
            let renewed = renew_time.parse().unwrap_or(Timestamp::UNIX_EPOCH);
            let is_expired =
                since.elapsed() >= DURATION || Timestamp::now().duration_since(renewed) > ABANDONED;
            if !(is_expired || holder.is_empty() || holder == holding.holder) {
                return Err(holding.contended(&format!("another runner holds it: {holder}")));
            }
        }
        holding.write(tenure, live).await
    }

    /// A client that writes only while this runner holds the Lease.
    pub fn fenced(&self) -> Cluster {
        let mut cluster = self.holding.cluster.clone();
        cluster.fences.push(Fence(self.holding.clone()));
        cluster
    }

    /// Runs `work` whenever this runner holds the Lease, with a client that writes only then. It ends
    /// once `stop` is cancelled and `work` has returned. To drop `work` must be as safe as a crash.
    pub async fn lead<F: Future<Output = ()>>(
        self,
        stop: &CancellationToken,
        events: &Sink,
        work: impl Fn(Cluster) -> F,
    ) {
        let name = &self.holding.target.name;
        while let Some(acquired) = stop.run_until_cancelled(self.acquire()).await {
            if let Err(trouble) = acquired {
                events(Event::Waiting(vec![Wait::from(Finding::from(trouble))]));
            } else {
                tracing::info!(lease = name.as_str(), "leading");
                tokio::select! {
                    () = work(self.fenced()) => {}
                    () = self.lost() => tracing::warn!(lease = name.as_str(), "the Lease is lost, so this replica stands by"),
                }
            }
            stop.run_until_cancelled(tokio::time::sleep(STANDBY)).await;
        }
        self.release().await;
    }

    /// Waits until someone else is known to have taken the Lease.
    async fn lost(&self) {
        while matches!(*self.holding.tenure.lock().await, Tenure::Held(..)) {
            tokio::time::sleep(RENEWAL / 6).await;
        }
    }

    /// If this fails, the Lease expires instead.
    pub async fn release(self) {
        let mut tenure = self.holding.tenure.lock().await;
        if let Tenure::Held(live, _) = std::mem::replace(&mut *tenure, Tenure::Unknown) {
            let _ = self
                .holding
                .cluster
                .write(&Write::delete_unchanged(&live, "Background"))
                .await;
        }
    }
}

impl Holding {
    async fn confirm(&self) -> Result<(), Trouble> {
        self.renew_if_older(&mut *self.tenure.lock().await, TRUST)
            .await
    }

    async fn renew_if_older(&self, tenure: &mut Tenure, age: Duration) -> Result<(), Trouble> {
        match tenure {
            Tenure::Held(_, since) if since.elapsed() < age => Ok(()),
            Tenure::Held(live, _) => {
                let live = live.clone();
                self.write(tenure, Some(live)).await
            }
            _ => Err(self.contended("it was lost")),
        }
    }

    async fn write(&self, tenure: &mut Tenure, live: Option<Object>) -> Result<(), Trouble> {
        let sent = Instant::now();
        let spec = json!({
            "holderIdentity": self.holder,
            "leaseDurationSeconds": DURATION.as_secs(),
            "renewTime": format!("{:.6}", Timestamp::now()),
        });
        let write = Write::put(&self.target, live.as_ref(), MANAGER, json!({"spec": spec}));
        match self.cluster.write(&write).await? {
            Ok(live) => {
                *tenure = Tenure::Held(live, sent);
                Ok(())
            }
            Err(refusal) if refusal.code == 409 || (live.is_some() && refusal.is_stale()) => {
                *tenure = Tenure::Unknown;
                Err(self.contended("another runner took it"))
            }
            Err(refusal) => Err(refusal.into()),
        }
    }

    fn contended(&self, cause: &str) -> Trouble {
        Trouble::Passing(Reason::LeaseHeld.finding(cause).on(self.target.id()))
    }
}
