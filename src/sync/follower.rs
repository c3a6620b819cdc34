//! Gives the engine each candidate, and the last good revision while the newest is bad.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;
use tokio::sync::{mpsc, watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    candidate::{Candidate, Content, Home, Newest},
    folder,
    poll::{Source, backoff},
    position::Position,
};
use crate::{
    engine::{Ending, Engine, Interrupt, Provenance},
    model::{Conclusion, Health, History, Outcome, Party, Phase, prelude::*},
    source::off_the_runtime,
};

/// How long drift is left alone for the sake of a first fetch.
const FIRST_FETCH: Duration = Duration::from_secs(3);

pub struct Follower {
    engine: Engine,
    events: Sink,
    position: Option<Position>,
    /// Whether it has said that the candidate stands back.
    has_stood_back: bool,
    /// The revision that was introduced before its render had ended.
    rendering: Option<Revision>,
    /// Whether a person has asked for this very run, as with `apply`.
    is_commanded: bool,
}

/// What came of a candidate.
enum Offer {
    Taken(Ending),
    /// The stored revision is newer.
    Behind,
    /// The source could not confirm it, or has news.
    Doubtful,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    Healthy,
    /// Nothing can come of another before the source has news, or an object drifts.
    Settled,
    Unsettled,
}

impl Follower {
    pub fn new(engine: Engine) -> Self {
        Self {
            events: engine.events.clone(),
            engine,
            position: None,
            has_stood_back: false,
            rendering: None,
            is_commanded: false,
        }
    }

    /// Runs until `stop` is cancelled, and a safe point is reached. While all is well it sends no request.
    pub async fn follow(&mut self, mut newest: watch::Receiver<Newest>, stop: &CancellationToken) {
        let mut delay = FIRST_FETCH;
        // Pods without their controller must not wait for a clone. Any failure shows again below.
        if let Some(Ok(state)) = stop
            .run_until_cancelled(Box::pin(self.engine.state()))
            .await
        {
            let _ = Box::pin(self.engine.rescue(&state.journals)).await;
            let resumed = stop.run_until_cancelled(Box::pin(self.engine.resume(state)));
            if resumed.await == Some(true) {
                delay = Duration::MAX;
            }
        }
        let interval = self.engine.settings().interval;
        let mut delays = backoff(interval);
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
                current.clone().inspect(|newest| {
                    if is_news || current.has_changed() {
                        self.introduce(newest);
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
            let is_settled = attempt.is_ok_and(|attempt| attempt != Attempt::Unsettled);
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

    /// Makes one attempt, and tells whether the source's revision is healthy.
    pub async fn once(&mut self, mut source: Source, stop: &CancellationToken) -> bool {
        self.is_commanded = true;
        let events = self.events.clone();
        let (announce, announced) = watch::channel(None);
        let mut slow_render = source.slow_render(move |slow| {
            announce.send_replace(Some(slow.revision.clone()));
            events(Event::Started(slow.revision));
        });
        let reading = stop.run_until_cancelled(source.read(None, Instant::now(), &mut slow_render));
        let read = reading.await.flatten();
        self.rendering.clone_from(&announced.borrow());
        let (ask, questions) = mpsc::channel(1);
        let candidate = read.as_ref().map(|candidate| candidate.asking(&ask));
        let mut attempt = Box::pin(self.only_attempt(candidate.as_deref(), stop));
        tokio::select! {
            is_healthy = &mut attempt => is_healthy,
            () = source.serve(read, questions) => attempt.await,
        }
    }

    async fn only_attempt(
        &mut self,
        candidate: Option<&Candidate>,
        stop: &CancellationToken,
    ) -> bool {
        candidate.inspect(|candidate| self.introduce(candidate));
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
        self.has_stood_back = false;
        let former = self.position.take_if(|known| known.revision != revision);
        self.position.get_or_insert_with(|| Position {
            revision: revision.clone(),
            former: former.map(|known| known.revision),
            outlived: None,
        });
        let rendering = matches!(candidate.content, Content::Rendering).then(|| revision.clone());
        let has_started =
            std::mem::replace(&mut self.rendering, rendering).as_ref() == Some(&revision);
        if let Content::Held(hold) = &candidate.content {
            return (self.events)(Event::Held(revision, hold.clone()));
        }
        if !has_started {
            (self.events)(Event::Started(revision));
        }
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
        if let Some(candidate) = candidate
            && let Content::Rendered(render) = &candidate.content
        {
            match self.offer(candidate, render, interrupt).await? {
                Offer::Taken(ending) if ending.is_accepted => {
                    self.has_stood_back = false;
                    self.note_outlived();
                    return Ok(if ending.is_healthy() {
                        Attempt::Healthy
                    } else {
                        Attempt::Unsettled
                    });
                }
                Offer::Behind => self.note_outlived(),
                Offer::Taken(_) | Offer::Doubtful => is_settled = false,
            }
        }
        while !interrupt.wait.is_cancelled()
            && let Some(render) = self.engine.state().await?.render
        {
            let fallback = self.engine.reconcile(&render, Provenance::State, interrupt);
            let ending = fallback.await?;
            if !ending.is_superseded {
                is_settled &= ending.is_healthy();
                break;
            }
        }
        Ok(if is_settled {
            Attempt::Settled
        } else {
            Attempt::Unsettled
        })
    }

    /// Works on the candidate, unless another runner has stored a revision that may be newer.
    async fn offer(
        &mut self,
        candidate: &Candidate,
        render: &Render,
        interrupt: &Interrupt,
    ) -> Result<Offer, Finding> {
        loop {
            let provenance = candidate.provenance();
            let ending = self.engine.reconcile(render, provenance, interrupt).await?;
            if !ending.is_superseded {
                return Ok(Offer::Taken(ending));
            }
            // In this order: the look at the source is then younger than the stored revision.
            let state = self.engine.state().await?;
            let look = candidate.is_still_newest();
            let is_confirmed = interrupt.wait.run_until_cancelled(look).await == Some(true);
            let may_replace = is_confirmed
                && (provenance.is_branch_of(&state)
                    || !self.is_behind(candidate, &state.history).await?);
            let stored = state.render.map(|render| render.revision);
            if may_replace {
                self.engine.allow_replacing(stored);
                continue;
            }
            if let Some(stored) = stored.filter(|_| !interrupt.wait.is_cancelled()) {
                self.stand_back(&candidate.revision, &stored);
            }
            return Ok(if is_confirmed {
                Offer::Behind
            } else {
                Offer::Doubtful
            });
        }
    }

    async fn is_behind(&self, candidate: &Candidate, history: &History) -> Result<bool, Finding> {
        let last_change = match &candidate.home {
            Home::Folder(path) if !self.is_commanded => {
                let path = path.clone();
                Some(off_the_runtime(move || folder::last_change(&path)).await?)
            }
            _ => None,
        };
        let position = self.position.as_ref();
        Ok(position.is_some_and(|position| position.is_behind(history, last_change)))
    }

    fn note_outlived(&mut self) {
        if let Some(position) = &mut self.position {
            let now = Timestamp::now().as_millisecond();
            position.outlived.get_or_insert(now);
        }
    }

    fn stand_back(&mut self, revision: &Revision, stored: &Revision) {
        if !std::mem::replace(&mut self.has_stood_back, true) {
            let message = format!(
                "another runner has applied {stored}, which stays enforced; bring this source up to date, \
                 or go back with `repot apply` or `repot sync --once`"
            );
            let hold = Health::new(Phase::Reconciling, "Superseded", message);
            (self.events)(Event::Held(revision.clone(), hold));
        }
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
