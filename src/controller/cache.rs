//! The `GitSync` objects, as a watch keeps them.

use std::collections::BTreeMap;

use tokio::sync::watch;

use super::gitsync;
use crate::{
    cluster::{Cluster, Depth, WatchEvent},
    model::{Party, prelude::*},
};

pub type Syncs = BTreeMap<SyncId, Object>;

/// It holds `None` until the first list is complete.
#[derive(Clone)]
pub struct SyncCache(watch::Receiver<Option<Syncs>>);

impl SyncCache {
    /// An empty namespace means all.
    pub fn start(cluster: &Cluster, namespace: &str, selector: Option<&str>, events: Sink) -> Self {
        let (sender, receiver) = watch::channel(None::<Syncs>);
        let cluster = cluster.clone();
        let namespace = namespace.to_owned();
        let selector = selector.map(str::to_owned);
        let mut listed = Syncs::new();
        let tell = move |event| match event {
            WatchEvent::Listing => listed.clear(),
            WatchEvent::Listed(sync) => drop(listed.insert(gitsync::id(&sync), slim(&sync))),
            WatchEvent::Live => {
                sender.send_replace(Some(std::mem::take(&mut listed)));
                events(Event::Reachability(Party::Cluster, None));
            }
            WatchEvent::Changed(sync) => sender.send_modify(|all| {
                drop(
                    all.get_or_insert_default()
                        .insert(gitsync::id(&sync), slim(&sync)),
                );
            }),
            WatchEvent::Deleted(sync) => sender
                .send_modify(|all| drop(all.get_or_insert_default().remove(&gitsync::id(&sync)))),
            WatchEvent::Interrupted => {}
            WatchEvent::Resumed => events(Event::Reachability(Party::Cluster, None)),
            WatchEvent::Broken(trouble) => events(Event::Reachability(
                Party::Cluster,
                Some(unwatchable(trouble.into())),
            )),
        };
        tokio::spawn(async move {
            cluster
                .watch(
                    &Kind::GIT_SYNC,
                    &namespace,
                    selector.as_deref(),
                    Depth::Whole,
                    tell,
                )
                .await;
        });
        Self(receiver)
    }

    pub fn get(&self, id: &SyncId) -> Option<Object> {
        self.0.borrow().as_ref()?.get(id).cloned()
    }

    pub fn is_listed(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Waits until `pick` finds something.
    pub async fn find<T>(&mut self, mut pick: impl FnMut(&Syncs) -> Option<T>) -> T {
        loop {
            if let Some(found) = self.0.borrow_and_update().as_ref().and_then(&mut pick) {
                return found;
            }
            if self.0.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}

fn slim(sync: &Object) -> Object {
    sync.edit(|body| body["metadata"].forget("managedFields"))
}

fn unwatchable(problem: Finding) -> Finding {
    let finding = problem.after("cannot watch the GitSyncs");
    if finding.reason == Reason::UnknownKind {
        return finding.remedy("apply the output of `repot manifests --crds`");
    }
    finding
}
