//! Gives the engine each candidate, and the last good revision while the newest is bad.

use std::time::Duration;

use tokio::sync::watch;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{Candidate, Content, Newest, backoff};
use crate::{
    engine::{Engine, Interrupt, Provenance},
    model::{
        event::{Conclusion, Event, Outcome, Party, Sink},
        finding::Finding,
        manifest::Revision,
    },
};

/// How long drift is left alone for the sake of a first fetch.
const FIRST_FETCH: Duration = Duration::from_secs(3);

pub struct Follower {
    engine: Engine,
    events: Sink,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Healthy,
    /// Nothing can come of another before the source has news, or an object drifts.
    Settled,
    Unsettled,
}

impl Follower {
    pub fn new(engine: Engine, events: Sink) -> Self {
        Self { engine, events }
    }

    /// Runs until `stop` is cancelled, and a safe point is reached. While all is well it sends no request.
    pub async fn follow(&mut self, mut newest: watch::Receiver<Newest>, stop: &CancellationToken) {
        // Pods without their controller must not wait for a clone. Any failure shows again below.
        if let Some(Ok(state)) = stop.run_until_cancelled(self.engine.state()).await {
            let _ = Box::pin(self.engine.rescue(&state.journals)).await;
        }
        let interval = self.engine.settings().interval;
        let (mut delays, mut delay) = (backoff(interval), FIRST_FETCH);
        loop {
            let is_news = tokio::select! {
                biased;
                () = stop.cancelled() => return,
                Ok(()) = newest.changed() => true,
                () = self.engine.drifted() => false,
                () = tokio::time::sleep(delay) => false,
            };
            let candidate = {
                let current = newest.borrow_and_update();
                current.clone().inspect(|it| {
                    if is_news || current.has_changed() {
                        self.introduce(it);
                    }
                })
            };
            let (interrupt, mut newer) = (Interrupt::new(stop), newest.clone());
            let overtaken = interrupt.wait.clone();
            let _watcher = AbortOnDropHandle::new(tokio::spawn(async move {
                newer.changed().await.map(|()| overtaken.cancel())
            }));

            // In a box, its state takes no memory while the sync is idle.
            let attempt = Box::pin(self.attempt(candidate.as_deref(), &interrupt)).await;
            (self.events)(Event::Reachability(Party::Cluster, attempt.clone().err()));
            let is_settled = attempt.is_ok_and(|it| it != Attempt::Unsettled);
            if is_settled || is_news {
                delays = backoff(interval);
            }
            delay = if is_settled {
                Duration::MAX
            } else {
                delays.next().unwrap_or(interval)
            };
        }
    }

    /// Makes one attempt, and tells whether the candidate is healthy.
    pub async fn once(&mut self, candidate: Option<&Candidate>, stop: &CancellationToken) -> bool {
        candidate.inspect(|it| self.introduce(it));
        match (
            self.attempt(candidate, &Interrupt::new(stop)).await,
            candidate,
        ) {
            (Ok(attempt), _) => return attempt == Attempt::Healthy,
            // Its commit would stay pending for good.
            (
                Err(problem),
                Some(Candidate {
                    revision,
                    content: Content::Rendered(_),
                    ..
                }),
            ) => self.reject(revision, vec![problem]),
            (Err(problem), _) => (self.events)(Event::Reachability(Party::Cluster, Some(problem))),
        }
        false
    }

    fn introduce(&mut self, candidate: &Candidate) {
        self.engine.reset_clocks();
        let revision = candidate.revision.clone();
        if let Content::Held(hold) = &candidate.content {
            return (self.events)(Event::Held(revision, hold.clone()));
        }
        (self.events)(Event::Started(revision));
        for notice in &candidate.notices {
            (self.events)(Event::Warning(notice.clone()));
        }
        if let Content::Invalid(problems) = &candidate.content {
            self.reject(&candidate.revision, problems.clone());
        }
    }

    /// Works on the candidate or, if that is not valid, on the newest revision that was.
    async fn attempt(
        &mut self,
        candidate: Option<&Candidate>,
        interrupt: &Interrupt,
    ) -> Result<Attempt, Finding> {
        let mut is_settled = true;
        if let Some(Candidate {
            content: Content::Rendered(render),
            repository,
            ..
        }) = candidate
        {
            let provenance = repository.as_ref().map_or(Provenance::Files, |it| {
                Provenance::Git(&it.remote, &it.path)
            });
            let ending = self.engine.reconcile(render, provenance, interrupt).await?;
            if ending.is_accepted {
                return Ok(if ending.is_healthy() {
                    Attempt::Healthy
                } else {
                    Attempt::Unsettled
                });
            }
            is_settled = false;
        }
        if !interrupt.wait.is_cancelled()
            && let Some(render) = self.engine.state().await?.render
        {
            is_settled &= self
                .engine
                .reconcile(&render, Provenance::State, interrupt)
                .await?
                .is_healthy();
        }
        Ok(if is_settled {
            Attempt::Settled
        } else {
            Attempt::Unsettled
        })
    }

    fn reject(&self, revision: &Revision, problems: Vec<Finding>) {
        (self.events)(Event::Concluded(Conclusion {
            revision: revision.clone(),
            is_fallback: false,
            outcome: Outcome::Failed {
                problems,
                partial: false,
            },
            notes: Vec::new(),
        }));
    }
}
