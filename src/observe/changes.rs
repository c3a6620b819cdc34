//! Notices changes of chosen objects, through metadata watches that keep no object.
//!
//! A watch only makes an object suspect. A read, with the identity of whoever looks out, decides. So
//! a late event costs a request, and a broken watch turns into polling.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::decide;
use crate::{
    cluster::{Cluster, Depth, Queue, Trouble, WatchEvent},
    model::{Looks, prelude::*},
};

/// A kind in a namespace, or with an empty one, in all.
type Collection = (Kind, String);
/// What matters in an object's metadata, as a text to compare.
type Look = Box<dyn Fn(&Object) -> String + Send + Sync>;

/// One watch for each collection that anyone in this process looks out for.
#[derive(Clone)]
pub struct Watches {
    cluster: Cluster,
    is_cluster_wide: bool,
    running: Arc<Mutex<HashMap<Collection, Weak<Watch>>>>,
}

struct Watch {
    audience: Arc<Mutex<Audience>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Audience {
    /// Until the list is complete, when all become suspects, no change needs to be noticed.
    has_listed: bool,
    is_live: bool,
    inboxes: Vec<Weak<Inbox>>,
}

struct Inbox {
    look: Look,
    /// The look of each object, or `None` for one that is absent.
    expected: Mutex<HashMap<Target, Option<String>>>,
    /// Each with the number of times that it has been suspected.
    suspects: Mutex<HashMap<Target, u64>>,
    bell: Notify,
    events: Sink,
}

pub struct ChangeDetector {
    watches: Watches,
    cluster: Cluster,
    inbox: Arc<Inbox>,
    joined: Mutex<HashMap<Collection, Arc<Watch>>>,
}

impl Watches {
    /// `is_cluster_wide` gives each kind one watch, where otherwise each namespace has its own.
    pub fn new(cluster: &Cluster, is_cluster_wide: bool) -> Self {
        Self {
            cluster: cluster.clone(),
            is_cluster_wide,
            running: Arc::default(),
        }
    }

    fn collection(&self, target: &Target) -> Collection {
        let namespace = if self.is_cluster_wide {
            ""
        } else {
            &target.namespace
        };
        (target.kind.clone(), namespace.to_owned())
    }

    fn join(&self, collection: &Collection, inbox: &Arc<Inbox>) -> Arc<Watch> {
        let mut running = self.running.lock();
        running.retain(|_, watch| watch.strong_count() > 0);
        let known = running.get(collection).and_then(Weak::upgrade);
        let watch = known.unwrap_or_else(|| self.start(collection.clone()));
        running.insert(collection.clone(), Arc::downgrade(&watch));
        let inboxes = &mut watch.audience.lock().inboxes;
        inboxes.retain(|other| other.strong_count() > 0 && other.as_ptr() != Arc::as_ptr(inbox));
        inboxes.push(Arc::downgrade(inbox));
        Arc::clone(&watch)
    }

    fn start(&self, (kind, namespace): Collection) -> Arc<Watch> {
        let audience = Arc::<Mutex<Audience>>::default();
        let (cluster, shared) = (self.cluster.clone(), audience.clone());
        let task = tokio::spawn(async move {
            let tell = |event| shared.lock().tell(&kind, &namespace, &event);
            cluster
                .watch(&kind, &namespace, None, Depth::Metadata, tell)
                .await;
        });
        Arc::new(Watch {
            audience,
            _task: AbortOnDropHandle::new(task),
        })
    }
}

impl Audience {
    fn tell(&mut self, kind: &Kind, namespace: &str, event: &WatchEvent) {
        let inboxes = self.inboxes.iter().filter_map(Weak::upgrade);
        match event {
            WatchEvent::Listing => (self.has_listed, self.is_live) = (false, false),
            WatchEvent::Interrupted => self.is_live = false,
            WatchEvent::Resumed => self.is_live = true,
            WatchEvent::Listed(_) => {}
            WatchEvent::Changed(object) | WatchEvent::Deleted(object) => {
                let target = object.target();
                let live = Some(object).filter(|_| matches!(event, WatchEvent::Changed(_)));
                for inbox in inboxes.filter(|inbox| inbox.differs(&target, live)) {
                    inbox.suspect([target.clone()]);
                }
            }
            WatchEvent::Live | WatchEvent::Broken(_) => {
                self.is_live = matches!(event, WatchEvent::Live);
                self.has_listed |= self.is_live;
                for inbox in inboxes {
                    let is_inside = |target: &&Target| {
                        target.kind == *kind && ["", &target.namespace].contains(&namespace)
                    };
                    let inside: Vec<_> = inbox
                        .expected
                        .lock()
                        .keys()
                        .filter(is_inside)
                        .cloned()
                        .collect();
                    if let (WatchEvent::Broken(Trouble::Refused(why)), [_, ..]) = (event, &*inside)
                    {
                        let cause = format!(
                            "cannot watch {}, so a change takes up to 30s to notice: {}",
                            kind.name, why[0].cause
                        );
                        (inbox.events)(Event::Warning(why[0].clone().with_cause(cause)));
                    }
                    inbox.suspect(inside);
                }
            }
        }
    }
}

impl Inbox {
    /// A suspect's expected look is about to give way to that of a read, which may be older than this event.
    fn differs(&self, target: &Target, live: Option<&Object>) -> bool {
        let expected = self.expected.lock();
        expected.get(target).is_some_and(|look| {
            *look != live.map(&self.look) || self.suspects.lock().contains_key(target)
        })
    }

    fn suspect(&self, targets: impl IntoIterator<Item = Target>) {
        for target in targets {
            *self.suspects.lock().entry(target).or_default() += 1;
        }
        self.bell.notify_waiters();
    }
}

impl ChangeDetector {
    /// `cluster` reads the suspects.
    pub fn new(
        watches: &Watches,
        cluster: &Cluster,
        events: Sink,
        look: impl Fn(&Object) -> String + Send + Sync + 'static,
    ) -> Self {
        let inbox = Inbox {
            look: Box::new(look),
            expected: Mutex::default(),
            suspects: Mutex::default(),
            bell: Notify::new(),
            events,
        };
        Self {
            watches: watches.clone(),
            cluster: cluster.clone(),
            inbox: Arc::new(inbox),
            joined: Mutex::default(),
        }
    }

    /// Looks out for these objects from now on, and for no others.
    pub fn expect(&self, expected: HashMap<Target, Option<String>>) {
        let targets: Vec<_> = expected.keys().cloned().collect();
        let earlier = std::mem::replace(&mut *self.inbox.expected.lock(), expected);
        let mut joined = self.joined.lock();
        let mut former = std::mem::take(&mut *joined);
        for target in targets {
            let watch = joined
                .entry(self.watches.collection(&target))
                .or_insert_with_key(|collection| {
                    former
                        .remove(collection)
                        .unwrap_or_else(|| self.watches.join(collection, &self.inbox))
                });
            // It may have changed since it was read. A watch that has yet to list will suspect all.
            if !earlier.contains_key(&target) && watch.audience.lock().has_listed {
                self.inbox.suspect([target]);
            }
        }
    }

    /// Looks out for these too. One that is new counts as changed, unless it is absent.
    pub fn expect_also(&self, mut targets: Vec<Target>) {
        let known = self.inbox.expected.lock();
        targets.retain(|target| !known.contains_key(target));
        if !targets.is_empty() {
            let mut expected = known.clone();
            drop(known);
            expected.extend(targets.into_iter().map(|target| (target, None)));
            self.expect(expected);
        }
    }

    /// Waits until `has_changed` has something to read.
    pub async fn stirred(&self) {
        loop {
            let rung = self.inbox.bell.notified();
            if !self.inbox.suspects.lock().is_empty() {
                return;
            }
            rung.await;
        }
    }

    pub async fn has_changed(&self) -> bool {
        !self.changes().await.is_empty()
    }

    /// Reads the suspects, and gives those that have changed. One that cannot be read may have.
    pub async fn changes(&self) -> Vec<Target> {
        let _turn = self.cluster.turn(Queue::Errand).await;
        let suspects: Vec<_> = self.inbox.suspects.lock().clone().into_iter().collect();
        let read = decide(&self.cluster, |seen| {
            all(suspects
                .iter()
                .map(|(target, _)| Ok(seen.metadata(target)?.map(&self.inbox.look))))
        })
        .await
        .ok();
        let mut changes = Vec::new();
        for (index, (target, count)) in suspects.iter().enumerate() {
            let look = read.as_ref().and_then(|looks| looks[index].clone());
            if let Some(expected) = self.inbox.expected.lock().get_mut(target)
                && (std::mem::replace(expected, look) != *expected || read.is_none())
            {
                changes.push(target.clone());
            }
            // One that was suspected again during the read stays so.
            let mut open = self.inbox.suspects.lock();
            if open.get(target) == Some(count) {
                open.remove(target);
            }
        }
        self.inbox.suspects.lock().shrink_to_fit();
        changes
    }

    /// The looks of the objects that a live watch has given no reason to doubt.
    pub fn vouched(&self) -> Looks {
        let live: Vec<_> = self
            .joined
            .lock()
            .iter()
            .filter(|(_, watch)| watch.audience.lock().is_live)
            .map(|(key, _)| key.clone())
            .collect();
        let (expected, suspects) = (self.inbox.expected.lock(), self.inbox.suspects.lock());
        let sure = expected.iter().filter(|(target, _)| {
            !suspects.contains_key(target) && live.contains(&self.watches.collection(target))
        });
        sure.filter_map(|(target, look)| Some((target.clone(), look.clone()?)))
            .collect()
    }

    pub async fn changed(&self) {
        loop {
            self.stirred().await;
            if self.has_changed().await {
                return;
            }
        }
    }
}

#[test]
fn a_change_during_the_read_of_a_suspect_counts_although_it_restores_the_expected_look() {
    let named = |look: &str| {
        let metadata = serde_json::json!({"name": "a", "labels": {"look": look}});
        Object::new(serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
    };
    let target = named("").target();
    let inbox = Arc::new(Inbox {
        look: Box::new(|object| object.label("look").to_owned()),
        expected: Mutex::new([(target.clone(), Some("drifted".to_owned()))].into()),
        suspects: Mutex::default(),
        bell: Notify::new(),
        events: Arc::new(drop),
    });
    let mut audience = Audience {
        inboxes: vec![Arc::downgrade(&inbox)],
        ..Audience::default()
    };
    let counts = ["drifted", "repaired", "drifted"].map(|look| {
        audience.tell(&Kind::SECRET, "", &WatchEvent::Changed(named(look)));
        inbox.suspects.lock().get(&target).copied()
    });
    assert_eq!(counts, [None, Some(1), Some(2)]);
}
