//! The `GitSync` objects, as a watch keeps them. A change wakes only those who have looked at that sync.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::gitsync;
use crate::{
    cluster::{Cluster, Depth, WatchEvent},
    model::{Party, prelude::*},
};

#[derive(Clone, Default)]
pub struct SyncCache(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    /// `None` until the first list is complete.
    all: Option<BTreeMap<SyncId, Shelved>>,
    waiting: HashMap<Interest, Vec<Weak<Notify>>>,
}

/// A sync as text, of which each reader gets a tree.
struct Shelved {
    uid: String,
    object: Object,
}

impl Shelved {
    fn new(mut sync: Object) -> Self {
        sync.body_mut()["metadata"].forget("managedFields");
        Self {
            uid: sync.uid().to_owned(),
            object: sync.shelved_whole(None),
        }
    }

    fn opened(&self) -> Object {
        self.object.opened()
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Interest {
    Sync(SyncId),
    /// In which syncs there are.
    Members,
}

/// The syncs at one moment. It notes which of them are looked at.
pub struct Syncs<'a> {
    all: &'a BTreeMap<SyncId, Shelved>,
    interests: RefCell<Vec<Interest>>,
}

impl<'a> Syncs<'a> {
    pub fn get(&self, id: &SyncId) -> Option<Object> {
        self.interests.borrow_mut().push(Interest::Sync(id.clone()));
        self.all.get(id).map(Shelved::opened)
    }

    /// Only a sync that comes or goes counts as a change of these.
    pub fn members(&self) -> impl Iterator<Item = &'a SyncId> + use<'a> {
        self.interests.borrow_mut().push(Interest::Members);
        self.all.keys()
    }
}

impl Contents {
    fn replace(&mut self, all: BTreeMap<SyncId, Shelved>) {
        self.all = Some(all);
        std::mem::take(&mut self.waiting)
            .into_values()
            .for_each(wake);
    }

    fn put(&mut self, id: SyncId, sync: Option<Shelved>) {
        let all = self.all.get_or_insert_default();
        if all.get(&id).map(|known| &known.uid) != sync.as_ref().map(|sync| &sync.uid) {
            wake(self.waiting.remove(&Interest::Members).unwrap_or_default());
        }
        if let Some(sync) = sync {
            all.insert(id.clone(), sync);
        } else {
            all.remove(&id);
            (self.waiting).retain(|_, bells| bells.iter().any(|bell| bell.strong_count() > 0));
        }
        wake(self.waiting.remove(&Interest::Sync(id)).unwrap_or_default());
    }

    /// If `pick` finds nothing, the bell rings once it might.
    fn pick<T>(&mut self, pick: impl FnOnce(&Syncs) -> Option<T>, bell: &Arc<Notify>) -> Option<T> {
        let mut interests = vec![Interest::Members];
        if let Some(all) = &self.all {
            let syncs = Syncs {
                all,
                interests: RefCell::default(),
            };
            if let Some(found) = pick(&syncs) {
                return Some(found);
            }
            interests = syncs.interests.into_inner();
        }
        for interest in interests {
            let bells = self.waiting.entry(interest).or_default();
            bells.retain(|bell| bell.strong_count() > 0);
            bells.push(Arc::downgrade(bell));
        }
        None
    }
}

fn wake(bells: Vec<Weak<Notify>>) {
    for bell in bells.into_iter().filter_map(|bell| bell.upgrade()) {
        bell.notify_one();
    }
}

impl SyncCache {
    /// An empty namespace means all.
    pub fn start(cluster: &Cluster, namespace: &str, selector: Option<&str>, events: Sink) -> Self {
        let cache = Self::default();
        let (cluster, contents) = (cluster.clone(), cache.0.clone());
        let namespace = namespace.to_owned();
        let selector = selector.map(str::to_owned);
        let mut listed = BTreeMap::new();
        let tell = move |event| match event {
            WatchEvent::Listing => listed.clear(),
            WatchEvent::Listed(sync) => drop(listed.insert(gitsync::id(&sync), Shelved::new(sync))),
            WatchEvent::Live => {
                contents.lock().replace(std::mem::take(&mut listed));
                events(Event::Reachability(Party::Cluster, None));
            }
            WatchEvent::Changed(sync) => {
                let (id, sync) = (gitsync::id(&sync), Shelved::new(sync));
                contents.lock().put(id, Some(sync));
            }
            WatchEvent::Deleted(sync) => contents.lock().put(gitsync::id(&sync), None),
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
        cache
    }

    pub fn get(&self, id: &SyncId) -> Option<Object> {
        self.0.lock().all.as_ref()?.get(id).map(Shelved::opened)
    }

    pub fn is_listed(&self) -> bool {
        self.0.lock().all.is_some()
    }

    /// Waits until `pick` finds something.
    pub async fn find<T>(&self, mut pick: impl FnMut(&Syncs) -> Option<T>) -> T {
        loop {
            let bell = Arc::default();
            if let Some(found) = self.0.lock().pick(&mut pick, &bell) {
                return found;
            }
            bell.notified().await;
        }
    }
}

fn unwatchable(problem: Finding) -> Finding {
    let finding = problem.after("cannot watch the GitSyncs");
    if finding.reason == Reason::UnknownKind {
        return finding.remedy("apply the output of `repot manifests --crds`");
    }
    finding
}
