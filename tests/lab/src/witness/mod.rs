//! An independent check of the promises: record every change, then replay them in order.

mod availability;
mod data;
mod record;
mod services;
mod state;
mod storage;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::runtime::Handle;
use tokio::sync::mpsc;

use crate::api::{Api, collection};
use crate::feed::{Change, Feed};
use crate::object::{Kind, Object};
use crate::{Lab, wait_for};
pub use record::Record;
use state::{History, State};

/// Records the pods, claims, Services, StatefulSets and EndpointSlices of one namespace, and the
/// volumes of its claims. It must be finished while its lab runs.
#[must_use = "a witness checks nothing until `finish` or `record`"]
pub struct Witness {
    runtime: Handle,
    api: Api,
    feed: Arc<Feed>,
    namespace: String,
    started: Instant,
    first_revision: u64,
    start: State,
    changes: mpsc::UnboundedReceiver<Change>,
    renamings: Vec<(String, String)>,
}

impl Witness {
    #[track_caller]
    pub(crate) fn start(lab: &Lab, namespace: &str) -> Self {
        // Before the list, so that whatever is newer than the list arrives.
        let changes = lab.feed.subscribe(Some(namespace));
        let what = format!("the EndpointSlices of {namespace} to list its ready pods");
        let (first_revision, start) = wait_for(&what, || {
            let listed = lab.runtime.block_on(snapshot(&lab.api, namespace));
            let (revision, state) = listed.expect("the witness cannot list");
            (lab.stalled.load(Ordering::Relaxed) || services::are_settled(&state))
                .then_some((revision, state))
        });
        Self {
            runtime: lab.runtime.handle().clone(),
            api: lab.api.clone(),
            feed: lab.feed.clone(),
            namespace: namespace.to_owned(),
            started: Instant::now(),
            first_revision,
            start,
            changes,
            renamings: Vec::new(),
        }
    }

    /// Takes the pods and claims of the set `new` for those of `old` with the same ordinals.
    pub fn renaming(mut self, old: &str, new: &str) -> Self {
        self.renamings.push((old.to_owned(), new.to_owned()));
        self
    }

    /// As [`Self::record`], and panics if a promise was broken.
    #[track_caller]
    pub fn finish(self) -> Record {
        let record = self.record();
        let broken = record.broken();
        assert!(broken.is_empty(), "broken promises:\n{}", broken.join("\n"));
        record
    }

    /// Everything that happened up to now. Panics if a change may have been missed.
    #[track_caller]
    pub fn record(self) -> Record {
        let history = self.runtime.clone().block_on(self.history());
        Record::of(&history.expect("the witness has not seen everything"))
    }

    async fn history(mut self) -> Result<History> {
        let (last_revision, end) = snapshot(&self.api, &self.namespace).await?;
        self.feed.catch_up().await?;

        // Past the last revision one kind may be ahead of another, which is no state that ever was.
        let span = self.first_revision + 1..=last_revision;
        let mut changes: Vec<_> = std::iter::from_fn(|| self.changes.try_recv().ok())
            .filter(|change| span.contains(&change.object.revision()))
            .collect();
        changes.sort_by_key(|change| change.object.revision());

        let mut replayed = self.start.clone();
        for change in &changes {
            replayed.apply(change);
        }
        let (replayed, listed) = (replayed.versions(), end.versions());
        ensure!(
            replayed == listed,
            "its changes lead to {replayed:?}, but the cluster has {listed:?}"
        );
        let mut history = History {
            started: self.started,
            start: self.start,
            changes,
            end,
            renamings: self.renamings,
        };
        let volumes = volume_changes(&self.feed, &history, &self.namespace);
        for change in volumes {
            let revision = change.object.revision();
            if revision <= last_revision {
                history.end.apply(&change);
            }
            if revision <= self.first_revision {
                history.start.apply(&change);
            } else if revision <= last_revision {
                history.changes.push(change);
            }
        }
        (history.changes).sort_by_cached_key(|change| change.object.revision());
        Ok(history)
    }
}

/// The whole lives of the volumes that the namespace's claims have had.
fn volume_changes(feed: &Feed, history: &History, namespace: &str) -> Vec<Change> {
    let mut changes = feed.volumes().clone();
    let claims = history.versions(Kind::PersistentVolumeClaim);
    let mut names: HashSet<_> = claims
        .map(|claim| claim.text("/spec/volumeName").to_owned())
        .collect();
    let volumes = changes.iter().map(|change| &change.object);
    let reserved = volumes.filter(|volume| volume["spec"]["claimRef"]["namespace"] == namespace);
    names.extend(reserved.map(|volume| volume.name().to_owned()));
    changes.retain(|change| {
        change.object["metadata"]["name"]
            .as_str()
            .is_some_and(|name| names.contains(name))
    });
    changes
}

/// All namespaced kinds as they were at one and the same revision, which is the newest.
async fn snapshot(api: &Api, namespace: &str) -> Result<(u64, State)> {
    let path = |kind: Kind| collection(kind.resource(), Some(namespace));
    let revision = api.get(&path(Kind::Service)).await?.revision();
    let mut state = State::default();
    for kind in Kind::ALL.into_iter().filter(|kind| kind.is_namespaced()) {
        let query = format!("?resourceVersion={revision}&resourceVersionMatch=Exact");
        for object in api.get(&(path(kind) + &query)).await?.items("/items") {
            state.insert(kind, Arc::new(object.clone()));
        }
    }
    Ok((revision, state))
}
