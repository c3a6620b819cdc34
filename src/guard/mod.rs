//! An admission webhook that gives repot's migrations to operators, Helm, Flux and Argo CD.
//!
//! Every replica answers requests, and leaves what it has promised in the cluster: a capture in a
//! Secret of its own namespace, and a hold on the Service. The leader does the rest from there.

mod board;
mod captures;
mod identity;
mod reconciler;
mod refusals;
mod review;
mod server;
mod timelines;

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{FutureExt, future::join_all};
use tokio::{
    sync::{Notify, mpsc},
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;
use url::Url;

use self::reconciler::Reconciler;
use crate::{
    cluster::{Cluster, Depth, Lease, WatchEvent},
    model::{
        Mover, Profile,
        guard::{BOARD, CAPTURE, HELD, HELD_SPEC, MIGRATING, ROLLING, WRITER},
        prelude::*,
    },
    report::log,
};

pub use server::serve;

pub struct Guard {
    pub cluster: Cluster,
    /// Its own namespace.
    pub home: String,
    /// The one namespace that it guards, or else the empty string.
    pub scope: String,
    /// Where the API server reaches it. The default is its Service.
    pub url: Option<Url>,
    pub certificate_lifetime: Duration,
    pub profiles: Arc<[Profile]>,
    pub mover: Mover,
    /// Names this process, and must be no other's name.
    pub instance: String,
    pub stop: CancellationToken,
}

impl Guard {
    /// Ends once `stop` is cancelled, and every migration is at a safe point.
    pub async fn run(self: &Arc<Self>) {
        let lease = Lease::new(
            &self.cluster,
            Kind::LEASE.at(&self.home, &self.name()),
            self.instance.clone(),
        );
        lease
            .lead(&self.stop, &log(None), |cluster| self.lead(cluster))
            .await;
    }

    /// The name of its Lease, its Secret and its registration.
    fn name(&self) -> String {
        format!("repot-guard.{}", self.scope)
            .trim_end_matches('.')
            .to_owned()
    }

    /// Keeps a task running for each namespace that has work.
    async fn lead(self: &Arc<Self>, cluster: Cluster) {
        let (sender, mut stirred) = mpsc::unbounded_channel();
        let mut watches = std::pin::pin!(self.watch(&sender));
        let (mut reconcilers, mut bells) = (JoinSet::new(), HashMap::<String, Arc<Notify>>::new());
        loop {
            tokio::select! {
                biased;
                () = self.stop.cancelled() => break,
                () = &mut watches => {}
                Some(Ok(namespace)) = reconcilers.join_next() => {
                    let bell = bells.remove(&namespace);
                    if bell.is_some_and(|bell| bell.notified().now_or_never().is_some()) {
                        let _ = sender.send((namespace, true));
                    }
                }
                Some((namespace, has_work)) = stirred.recv() => match bells.get(&namespace) {
                    Some(bell) => bell.notify_one(),
                    None if has_work && ["", &namespace].contains(&&*self.scope) => {
                        let bell = bells.entry(namespace.clone()).or_default().clone();
                        let reconciler = Reconciler::new(self.clone(), &cluster, namespace, bell);
                        reconcilers.spawn(reconciler.run());
                    }
                    None => {}
                },
            }
        }
        while reconcilers.join_next().await.is_some() {}
    }

    /// Names each namespace in which something has changed, and tells whether that is work in itself.
    async fn watch(&self, stirred: &mpsc::UnboundedSender<(String, bool)>) {
        let place = |object: &Object| match object.label(captures::LABEL) {
            _ if object.is(&Kind::NAMESPACE) => (object.name().to_owned(), false),
            namespace if object.is(&Kind::SECRET) => (namespace.to_owned(), true),
            _ => (
                object.namespace().to_owned(),
                object.is(&Kind::CONFIG_MAP)
                    || !object.label(MIGRATING).is_empty()
                    || [CAPTURE, ROLLING, HELD, HELD_SPEC, WRITER]
                        .iter()
                        .any(|key| object.annotation(key).is_some()),
            ),
        };
        let collections = [
            (Kind::STATEFUL_SET, &*self.scope, None),
            (Kind::DEPLOYMENT, &self.scope, None),
            (Kind::DAEMON_SET, &self.scope, None),
            (Kind::SERVICE, &self.scope, None),
            (Kind::BUDGET, &self.scope, None),
            (Kind::NETWORK_POLICY, &self.scope, None),
            (Kind::CLAIM, &self.scope, None),
            (Kind::CONFIG_MAP, &self.scope, Some(BOARD)),
            (Kind::SECRET, &self.home, Some(captures::LABEL)),
            (Kind::NAMESPACE, "", None),
        ];
        let events: &Sink = &log(None);
        let watches = collections.iter().map(|(kind, namespace, selector)| {
            self.cluster.watch(
                kind,
                namespace,
                *selector,
                Depth::Metadata,
                |event| match event {
                    WatchEvent::Listed(object)
                    | WatchEvent::Changed(object)
                    | WatchEvent::Deleted(object) => {
                        drop(stirred.send(place(&object)));
                    }
                    WatchEvent::Broken(trouble) => events(Event::Warning(Finding::from(trouble))),
                    WatchEvent::Listing
                    | WatchEvent::Live
                    | WatchEvent::Interrupted
                    | WatchEvent::Resumed => {}
                },
            )
        });
        let resumed = async {
            loop {
                match reconciler::unfinished(self).await {
                    Ok(namespaces) => {
                        return namespaces
                            .into_iter()
                            .for_each(|name| drop(stirred.send((name, true))));
                    }
                    Err(trouble) => events(Event::Warning(trouble.into())),
                }
                tokio::time::sleep(Duration::from_secs(2)).await;
            }
        };
        tokio::join!(join_all(watches), resumed);
    }
}
