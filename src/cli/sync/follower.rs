//! Gives the engine each commit, and the last good one while the newest is bad.

use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    backoff,
    source::{Commit, Source},
};
use crate::{
    engine::Engine,
    model::{
        event::{Conclusion, Event, Outcome, Party, Sink},
        finding::Finding,
        manifest::Revision,
    },
};

pub struct Follower {
    engine: Engine,
    events: Sink,
    started: Option<Revision>,
    /// Whether a commit would stay pending for good if the cluster cannot be reached now.
    is_last_try: bool,
}

impl Follower {
    pub fn new(engine: Engine, events: Sink, is_last_try: bool) -> Self {
        Self {
            engine,
            events,
            started: None,
            is_last_try,
        }
    }

    pub async fn follow(&mut self, source: Source, interval: Duration, stop: &CancellationToken) {
        let (sender, mut newest) = watch::channel(None);
        let _poller = AbortOnDropHandle::new(tokio::spawn(source.poll(interval, sender)));
        let (mut delays, mut delay) = (backoff(interval), Duration::MAX);
        while let Some(woken) = stop
            .run_until_cancelled(tokio::time::timeout(delay, newest.changed()))
            .await
        {
            let commit = newest.borrow_and_update().clone();
            let (interrupt, mut newer) = (stop.child_token(), newest.clone());
            let overtaken = interrupt.clone();
            let _watcher = AbortOnDropHandle::new(tokio::spawn(async move {
                newer.changed().await.map(|()| overtaken.cancel())
            }));

            let is_healthy = self.attempt(commit.as_deref(), &interrupt).await;
            if is_healthy || woken.is_ok() {
                delays = backoff(interval);
            }
            delay = if is_healthy {
                interval
            } else {
                delays.next().unwrap_or(interval)
            };
        }
    }

    /// Works on the commit or, if that is not valid, on the newest that was. Tells whether the
    /// commit is healthy.
    pub async fn attempt(
        &mut self,
        commit: Option<&Commit>,
        interrupt: &CancellationToken,
    ) -> bool {
        let attempt = self.try_attempt(commit, interrupt).await;
        match (&attempt, commit) {
            (
                Err(problem),
                Some(Commit {
                    revision,
                    render: Ok(_),
                    ..
                }),
            ) if self.is_last_try => self.reject(revision, vec![problem.clone()]),
            _ => (self.events)(Event::Reachability(Party::Cluster, attempt.clone().err())),
        }
        attempt.unwrap_or_default()
    }

    async fn try_attempt(
        &mut self,
        commit: Option<&Commit>,
        interrupt: &CancellationToken,
    ) -> Result<bool, Finding> {
        if let Some(commit) = commit {
            if self.started.replace(commit.revision.clone()).as_ref() != Some(&commit.revision) {
                self.engine.reset_clocks();
                (self.events)(Event::Started(commit.revision.clone()));
                commit
                    .notices
                    .iter()
                    .for_each(|it| (self.events)(Event::Warning(it.clone())));
            }
            match &commit.render {
                Err(problems) => self.reject(&commit.revision, problems.clone()),
                Ok(render) => {
                    let ending = self.engine.reconcile(render, interrupt).await?;
                    if ending.is_accepted {
                        return Ok(matches!(ending.outcome, Some(Outcome::Healthy(_))));
                    }
                }
            }
        }
        if !interrupt.is_cancelled()
            && let Some(render) = self.engine.accepted().await?
            && commit.is_none_or(|it| it.revision != render.revision)
        {
            self.engine.reconcile(&render, interrupt).await?;
        }
        Ok(false)
    }

    fn reject(&self, revision: &Revision, problems: Vec<Finding>) {
        let outcome = Outcome::Failed {
            problems,
            partial: false,
        };
        (self.events)(Event::Concluded(Conclusion {
            revision: revision.clone(),
            outcome,
            notes: Vec::new(),
        }));
    }
}
