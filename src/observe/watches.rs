//! Metadata watches that a process shares. Of each object they keep only its version and its looks.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use super::inbox::{Aspect, Inbox};
use crate::{
    cluster::{Cluster, Depth, Trouble, WatchEvent},
    model::{fields, inventory::look, prelude::*},
};

/// A kind in a namespace, or with an empty one, in all.
pub type Collection = (Kind, SmolStr);

/// One watch for each collection that anyone in this process looks out for.
#[derive(Clone)]
pub struct Watches {
    cluster: Cluster,
    is_cluster_wide: bool,
    running: Arc<Mutex<HashMap<Collection, Weak<Watch>>>>,
}

pub struct Watch {
    pub audience: Arc<Mutex<Audience>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Standing {
    /// Once the list is complete, every object is compared. Until then no change needs to be noticed.
    #[default]
    Listing,
    Live,
    /// It will tell what has happened since, or make suspects of all.
    Behind,
}

/// Its lock comes before those of an inbox.
#[derive(Default)]
pub struct Audience {
    pub standing: Standing,
    /// It rings when the standing changes.
    pub bell: Arc<Notify>,
    /// One for each object that exists or is looked out for, by its namespace and its name.
    seats: HashMap<Box<str>, Seat>,
}

#[derive(Default)]
struct Seat {
    /// An absent object has none.
    record: Option<Record>,
    inboxes: Vec<Arc<Inbox>>,
}

struct Record {
    version: SmolStr,
    /// By the manager of each sync that has applied the object.
    looks: Box<[(SmolStr, SmolStr)]>,
}

impl Record {
    fn of(object: &Object) -> Self {
        let managers = fields::entries(object)
            .iter()
            .map(|it| it["manager"].text());
        let syncs = managers.filter(|manager| fields::sync_of(manager).is_some());
        let looks = syncs.map(|manager| (manager.into(), look(object, manager)));
        Self {
            version: object.resource_version().into(),
            looks: looks.collect(),
        }
    }

    /// It has no look for a sync that has not applied the object.
    fn get(&self, aspect: &Aspect) -> Option<&str> {
        match aspect {
            Aspect::Version => Some(&self.version),
            Aspect::Look(manager) => {
                let mut looks = self.looks.iter();
                Some(&looks.find(|(owner, _)| **owner == **manager)?.1)
            }
        }
    }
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

    pub(super) fn collection(&self, target: &Target) -> Collection {
        let namespace = if self.is_cluster_wide {
            ""
        } else {
            &target.namespace
        };
        (target.kind.clone(), namespace.into())
    }

    pub(super) fn join(&self, collection: &Collection) -> Arc<Watch> {
        let mut running = self.running.lock();
        let known = running.get(collection).and_then(Weak::upgrade);
        known.unwrap_or_else(|| {
            let watch = self.start(collection.clone());
            running.retain(|_, watch| watch.strong_count() > 0);
            running.insert(collection.clone(), Arc::downgrade(&watch));
            watch
        })
    }

    fn start(&self, (kind, namespace): Collection) -> Arc<Watch> {
        let audience = Arc::<Mutex<Audience>>::default();
        let (cluster, shared) = (self.cluster.clone(), audience.clone());
        let task = tokio::spawn(async move {
            let tell = |event| shared.lock().tell(&kind, &event);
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

fn key(target: &Target) -> Box<str> {
    format!("{}/{}", target.namespace, target.name).into()
}

impl Seat {
    fn is_empty(&self) -> bool {
        self.record.is_none() && self.inboxes.is_empty()
    }

    fn shows(&self, aspect: &Aspect, expected: Option<&str>) -> bool {
        match &self.record {
            Some(record) => expected.is_some() && record.get(aspect) == expected,
            None => expected.is_none(),
        }
    }
}

impl Audience {
    pub fn add(&mut self, target: &Target, inbox: &Arc<Inbox>) {
        let inboxes = &mut self.seats.entry(key(target)).or_default().inboxes;
        if inboxes.len() < 2 {
            inboxes.reserve_exact(1);
        }
        inboxes.push(inbox.clone());
    }

    pub fn remove(&mut self, target: &Target, inbox: &Arc<Inbox>) {
        self.change(target, |seat| {
            seat.inboxes.retain(|other| !Arc::ptr_eq(other, inbox));
        });
    }

    /// Whether the newest word on an object is this. `None` stands for an absent one.
    pub fn shows(&self, target: &Target, aspect: &Aspect, expected: Option<&str>) -> bool {
        let seat = self.seats.get(&key(target));
        seat.map_or(expected.is_none(), |seat| seat.shows(aspect, expected))
    }

    pub fn recall(&self, target: &Target, aspect: &Aspect) -> Option<&str> {
        self.seats.get(&key(target))?.record.as_ref()?.get(aspect)
    }

    fn change(&mut self, target: &Target, change: impl FnOnce(&mut Seat)) {
        let seat = self.seats.entry(key(target)).or_default();
        change(seat);
        if seat.is_empty() {
            self.seats.remove(&key(target));
        }
    }

    pub(super) fn tell(&mut self, kind: &Kind, event: &WatchEvent) {
        self.standing = match event {
            WatchEvent::Listed(object) => {
                let record = Some(Record::of(object));
                return self.change(&object.target(), |seat| seat.record = record);
            }
            WatchEvent::Changed(object) => return self.pass_on(&object.target(), Some(object)),
            WatchEvent::Deleted(object) => return self.pass_on(&object.target(), None),
            WatchEvent::Listing => {
                self.seats.values_mut().for_each(|seat| seat.record = None);
                self.seats.retain(|_, seat| !seat.is_empty());
                Standing::Listing
            }
            WatchEvent::Live => {
                for (target, seat, inbox) in self.listeners(kind) {
                    inbox.compare(&target, |expected| seat.shows(&inbox.aspect, expected));
                }
                Standing::Live
            }
            WatchEvent::Resumed => Standing::Live,
            WatchEvent::Interrupted => Standing::Behind,
            WatchEvent::Broken(trouble) => {
                self.suspect_all(kind, trouble);
                Standing::Behind
            }
        };
        self.bell.notify_waiters();
    }

    fn pass_on(&mut self, target: &Target, live: Option<&Object>) {
        self.change(target, |seat| {
            seat.record = live.map(Record::of);
            for inbox in &seat.inboxes {
                inbox.compare(target, |expected| {
                    seat.shows(&inbox.aspect, expected)
                        || live.map(|live| inbox.aspect.of(live)).as_deref() == expected
                });
            }
        });
    }

    fn listeners(&self, kind: &Kind) -> impl Iterator<Item = (Target, &Seat, &Arc<Inbox>)> {
        self.seats.iter().flat_map(move |(key, seat)| {
            let (namespace, name) = key.split_once('/').unwrap_or_default();
            (seat.inboxes.iter()).map(move |inbox| (kind.at(namespace, name), seat, inbox))
        })
    }

    fn suspect_all(&self, kind: &Kind, trouble: &Trouble) {
        let mut inboxes = HashMap::new();
        for (target, _, inbox) in self.listeners(kind) {
            inbox.suspect(target);
            inboxes.insert(Arc::as_ptr(inbox), inbox);
        }
        if let Trouble::Refused(why) = trouble {
            let cause = format!(
                "cannot watch {}, so a change takes up to 30s to notice: {}",
                kind.name, why[0].cause
            );
            for inbox in inboxes.into_values() {
                (inbox.events)(Event::Warning(why[0].clone().with_cause(cause.clone())));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn secret(version: &str) -> Object {
        let metadata = serde_json::json!({"name": "a", "resourceVersion": version});
        Object::new(serde_json::json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata}))
    }

    /// How often the Secret, which is expected at version 1, has been suspected after each event.
    fn suspicions<const N: usize>(aspect: Aspect, events: [WatchEvent; N]) -> [u64; N] {
        let (target, inbox) = (
            secret("").target(),
            Arc::new(Inbox::new(aspect, Arc::new(drop))),
        );
        let expected = Some(inbox.aspect.of(&secret("1")));
        inbox.expected.lock().insert(target.clone(), expected);
        let mut audience = Audience::default();
        audience.add(&target, &inbox);
        events.map(|event| {
            audience.tell(&Kind::SECRET, &event);
            inbox.suspects.lock().get(&target).copied().unwrap_or(0)
        })
    }

    #[test]
    fn a_change_during_the_read_of_a_suspect_counts_although_it_restores_what_is_expected() {
        let events = ["1", "2", "1"].map(|version| WatchEvent::Changed(secret(version)));
        assert_eq!(suspicions(Aspect::Version, events), [0, 1, 2]);
    }

    #[test]
    fn no_record_outlives_a_new_list_and_none_stands_for_another_syncs_look() {
        use WatchEvent::{Listed, Listing, Live};
        let listed = |version| Listed(secret(version));
        let gone = [listed("1"), Live, Listing, Live];
        assert_eq!(suspicions(Aspect::Version, gone), [0, 0, 0, 1]);
        let changed = [listed("1"), Live, Listing, listed("2"), Live];
        assert_eq!(suspicions(Aspect::Version, changed), [0, 0, 0, 0, 1]);
        let stranger = Aspect::Look("repot/a/b".into());
        assert_eq!(suspicions(stranger, [listed("1"), Live]), [0, 1]);
    }
}
