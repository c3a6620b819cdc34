//! Runs every `GitSync`, each in a task of its own, in whichever replica holds the leader's Lease.

mod assignment;
mod cache;
mod depends;
pub mod destination;
mod equipment;
pub mod gitsync;
pub mod install;
pub mod overview;
mod proposals;
mod rescue;
pub mod secrets;
mod session;
mod status;
mod tenancy;
mod worker;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde_json::json;
use tokio::{
    sync::Notify,
    task::{JoinError, JoinSet},
};
use tokio_util::sync::CancellationToken;

use self::{assignment::Assignment, cache::SyncCache, gitsync::Spec, secrets::Secrets};
use crate::{
    cluster::{Cluster, Identity, Lease},
    http::Host,
    model::{Digest, Mover, Profile, digest, prelude::*},
    observe::Watches,
    render::Limits,
    report::{Metrics, log},
    source::git::Workspaces,
};

pub use tenancy::{HostPattern, Tenancy};

const RESTART: Duration = Duration::from_secs(1);

pub struct Options {
    pub tenancy: Tenancy,
    pub watch_namespace: Option<String>,
    pub selector: Option<String>,
    pub max_repo_size: ByteSize,
    pub profiles: Arc<[Profile]>,
    /// For the syncs that do not say otherwise.
    pub mover: Mover,
    pub render_limits: Limits,
    /// Names this process, and must be no other's name.
    pub instance: String,
}

pub struct Controller {
    cluster: Cluster,
    /// A short name for the cluster.
    fingerprint: String,
    /// What tells this build of repot from another, if its file can be found.
    build: Option<Digest>,
    instance: String,
    tenancy: Tenancy,
    workspaces: Workspaces,
    profiles: Arc<[Profile]>,
    mover: Mover,
    render_limits: Limits,
    /// The Lease of this shard's leader.
    lease: Target,
    /// The syncs of this shard, and of every shard.
    own: SyncCache,
    all: SyncCache,
    watches: Watches,
    others: destination::OtherClusters,
    metrics: Metrics,
    /// Of the syncs that run in this process.
    bells: Mutex<HashMap<SyncId, Weak<Notify>>>,
    events: Sink,
    stop: CancellationToken,
}

/// Many builds have one version, and so the size and the time of the program's file count too.
fn own_build() -> std::io::Result<Digest> {
    let file = std::env::current_exe()?.metadata()?;
    let version = env!("CARGO_PKG_VERSION");
    Ok(Digest::of(&(version, file.len(), file.modified()?)))
}

impl Controller {
    pub fn new(
        identity: &Identity,
        options: Options,
        metrics: Metrics,
        stop: CancellationToken,
    ) -> Result<Arc<Self>, Finding> {
        let Options {
            tenancy,
            watch_namespace,
            selector,
            max_repo_size,
            profiles,
            mover,
            render_limits,
            instance,
        } = options;
        if identity.impersonates() {
            return Err(Reason::InvalidKubeconfig
                .finding("the kubeconfig impersonates a user, whose groups every tenant would get")
                .remedy("use one without `as`"));
        }
        let events = log(None);
        let cluster = Cluster::new(identity, events.clone())?;
        let name = match (&watch_namespace, &selector) {
            (None, None) => "repot-controller".to_owned(),
            shard => format!("repot-controller-{:.8}", digest(&shard)),
        };
        let namespace = watch_namespace.as_deref().unwrap_or_default();
        let own = SyncCache::start(&cluster, namespace, selector.as_deref(), log(None));
        Ok(Arc::new(Self {
            all: selector.map_or_else(
                || own.clone(),
                |_| SyncCache::start(&cluster, namespace, None, log(None)),
            ),
            watches: Watches::new(&cluster, watch_namespace.is_none()),
            lease: Kind::LEASE.at(&tenancy.home, &name),
            fingerprint: identity.fingerprint(),
            build: own_build().ok(),
            bells: Mutex::default(),
            others: Mutex::default(),
            cluster,
            instance,
            tenancy,
            workspaces: Workspaces::new(max_repo_size),
            profiles,
            mover,
            render_limits,
            own,
            metrics,
            events,
            stop,
        }))
    }

    /// Ends once `stop` is cancelled, and every sync is at a safe point.
    pub async fn run(self: Arc<Self>) {
        let lease = Lease::new(&self.cluster, self.lease.clone(), self.instance.clone());
        lease
            .lead(&self.stop, &self.events, |cluster| self.lead(cluster))
            .await;
    }

    /// The holder of the syncs' Leases is the shard, whose own Lease admits one replica. So a new
    /// leader does not have to wait a second time.
    fn runner(&self) -> String {
        format!("{}/{}", self.lease.namespace, self.lease.name)
    }

    async fn lead(self: &Arc<Self>, cluster: Cluster) {
        let _leading = self.metrics.lead();
        let own = &self.own;
        let mut workers = JoinSet::new();
        let mut running = HashMap::new();
        // The UIDs of the deleted syncs that someone else's finalizer keeps.
        let mut ended = HashMap::<SyncId, String>::new();
        loop {
            let unattended = own.find(|all| {
                ended.retain(|id, uid| all.get(id).is_some_and(|sync| sync.uid() == uid));
                let attended: std::collections::HashSet<_> = running.values().collect();
                let new: Vec<_> = all
                    .members()
                    .filter(|id| !attended.contains(id) && !ended.contains_key(id))
                    .filter_map(|id| all.get(id))
                    .collect();
                (!new.is_empty()).then(|| (new, Instant::now()))
            });
            tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                Some(end) = workers.join_next_with_id() => {
                    let task = end.as_ref().map_or_else(JoinError::id, |(task, ())| *task);
                    let sync = running.remove(&task).and_then(|id| own.get(&id));
                    let deleted = sync.filter(Object::is_terminating);
                    match end {
                        Ok(_) => ended.extend(deleted.map(|sync| (gitsync::id(&sync), sync.uid().to_owned()))),
                        Err(panic) => {
                            tracing::error!("a sync has failed, and starts again: {panic}");
                            tokio::time::sleep(RESTART).await;
                        }
                    }
                }
                (syncs, seen) = unattended => for sync in syncs {
                    let assignment = Assignment::new(self.clone(), cluster.clone(), &sync);
                    let task = workers.spawn(assignment.attend(sync.clone(), seen));
                    running.insert(task.id(), gitsync::id(&sync));
                }
            }
        }
        while workers.join_next().await.is_some() {}
    }
}

/// Every replica takes the webhooks of every shard, so one Service can stand before them all.
impl Host for Controller {
    fn readiness(&self) -> Result<(), &'static str> {
        (self.own.is_listed() && self.all.is_listed())
            .then_some(())
            .ok_or("the GitSyncs have not been listed yet")
    }

    fn takes_webhooks(&self, id: &SyncId) -> bool {
        self.all
            .get(id)
            .is_some_and(|sync| !sync["spec"]["webhook"].is_null())
    }

    async fn webhook_token(&self, id: &SyncId) -> Result<SecretString, Finding> {
        let gone = || Reason::InvalidSettings.finding("it takes none any more");
        let spec = Spec::of(&self.all.get(id).ok_or_else(gone)?)?;
        let secret = spec.webhook.ok_or_else(gone)?.secret_ref;
        let cluster = self
            .cluster
            .as_user(self.tenancy.user(id, spec.service_account_name.as_deref()));
        let secrets = Secrets::one(&cluster, &id.namespace, &secret);
        secrets.await.required(&secret, "token")?.read()
    }

    async fn ring(&self, id: &SyncId) -> Result<(), Finding> {
        if let Some(bell) = self.bells.lock().get(id).and_then(Weak::upgrade) {
            bell.notify_one();
            return Ok(());
        }
        let Some(sync) = self.all.get(id) else {
            return Ok(());
        };
        let patch =
            json!({"metadata": {"annotations": {gitsync::FETCH: Timestamp::now().to_string()}}});
        self.cluster
            .write(&Write::patch(&sync, "repot/requests", patch))
            .await?
            .map(drop)
            .map_err(|refusal| refusal.finding())
    }
}
