//! Notices changes of chosen objects, through the watches of the process.
//!
//! A watch can only show that an object is as expected, or make it suspect. A read, with the identity of whoever
//! looks out, decides that it has changed. So a late event costs a request, and a broken watch turns into polling.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    decide,
    inbox::{Aspect, Inbox},
    watches::{Collection, Standing, Watch, Watches},
};
use crate::{
    cluster::{Cluster, Queue},
    model::{Looks, prelude::*},
};

type Joined = HashMap<Collection, Arc<Watch>>;

pub struct ChangeDetector {
    watches: Watches,
    cluster: Cluster,
    inbox: Arc<Inbox>,
    /// The watches of all that is expected. Its lock comes before theirs.
    joined: Mutex<Joined>,
}

impl Drop for ChangeDetector {
    fn drop(&mut self) {
        self.expect(HashMap::new());
    }
}

impl ChangeDetector {
    /// `cluster` reads the suspects.
    pub fn new(watches: &Watches, cluster: &Cluster, events: Sink, aspect: Aspect) -> Self {
        Self {
            watches: watches.clone(),
            cluster: cluster.clone(),
            inbox: Arc::new(Inbox::new(aspect, events)),
            joined: Mutex::default(),
        }
    }

    fn watch_of(&self, joined: &mut Joined, target: &Target) -> Arc<Watch> {
        let watch = joined.entry(self.watches.collection(target));
        (watch.or_insert_with_key(|collection| self.watches.join(collection))).clone()
    }

    /// Looks out for these objects from now on, and for no others.
    pub fn expect(&self, expected: HashMap<Target, Option<SmolStr>>) {
        let (inbox, mut joined) = (&self.inbox, self.joined.lock());
        let mut former = std::mem::take(&mut *joined);
        let gone: Vec<_> = (inbox.expected.lock())
            .extract_if(|target, _| !expected.contains_key(target))
            .collect();
        for (target, _) in gone {
            let watch = self.watch_of(&mut former, &target);
            watch.audience.lock().remove(&target, inbox);
        }
        for (target, value) in expected {
            let watch = self.watch_of(&mut joined, &target);
            let mut audience = watch.audience.lock();
            let earlier = inbox.expected.lock().insert(target.clone(), value.clone());
            if earlier.is_none() {
                audience.add(&target, inbox);
            }
            // It may have changed since it was read.
            if earlier.as_ref() != Some(&value)
                && audience.standing != Standing::Listing
                && !audience.shows(&target, &inbox.aspect, value.as_deref())
            {
                inbox.suspect(target);
            }
        }
    }

    /// What the watches show of these objects, once they have listed. It is `None` if one of them is not
    /// live, or an object is absent or has no look for this sync.
    pub async fn recall(&self, targets: Vec<&Target>) -> Option<Vec<SmolStr>> {
        let join = |target: &&Target| self.watch_of(&mut self.joined.lock(), target);
        let watches: Vec<_> = targets.iter().map(join).collect();
        let mut values = Vec::new();
        for (target, watch) in targets.into_iter().zip(watches) {
            let bell = watch.audience.lock().bell.clone();
            loop {
                let rung = bell.notified();
                if watch.audience.lock().standing != Standing::Listing {
                    break;
                }
                rung.await;
            }
            let audience = watch.audience.lock();
            let value = audience.recall(target, &self.inbox.aspect);
            values.push(
                value
                    .filter(|_| audience.standing == Standing::Live)?
                    .into(),
            );
        }
        Some(values)
    }

    /// Clears the suspects that a live watch has since shown to be as expected, as after a write of one's own.
    fn acquit(&self) {
        let (inbox, joined) = (&self.inbox, self.joined.lock());
        let suspects: Vec<_> = inbox.suspects.lock().keys().cloned().collect();
        for target in suspects {
            let Some(watch) = joined.get(&self.watches.collection(&target)) else {
                continue;
            };
            let audience = watch.audience.lock();
            let expected = inbox.expected.lock();
            let is_shown =
                |value: &Option<SmolStr>| audience.shows(&target, &inbox.aspect, value.as_deref());
            if audience.standing == Standing::Live && expected.get(&target).is_none_or(is_shown) {
                inbox.suspects.lock().remove(&target);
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
        self.acquit();
        let suspects: Vec<_> = self.inbox.suspects.lock().clone().into_iter().collect();
        let read = decide(&self.cluster, |seen| {
            all(suspects.iter().map(|(target, _)| {
                Ok(seen
                    .metadata(target)?
                    .map(|live| self.inbox.aspect.of(live)))
            }))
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
            .filter(|(_, watch)| watch.audience.lock().standing == Standing::Live)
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
            // In a box, its state takes no memory while nothing happens.
            if Box::pin(self.has_changed()).await {
                return;
            }
        }
    }
}
