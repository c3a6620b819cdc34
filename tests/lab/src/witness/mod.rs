//! An independent check of the promises: record every change, then replay them in order.

mod availability;
mod record;
mod services;
mod state;
mod storage;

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

/// Records the pods, claims, Services, StatefulSets and EndpointSlices of one namespace.
/// It must be finished while its lab runs.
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
        }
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
        Ok(History {
            started: self.started,
            start: self.start,
            changes,
            end,
        })
    }
}

/// All kinds as they were at one and the same revision, which is the newest.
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
