//! Looks at a source at each interval, or when it is asked to.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::future::OptionFuture;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::{
    candidate::{Candidate, Newest, Question},
    folder,
    repository::Repository,
    slow_render::SlowRender,
};
use crate::{
    model::{Party, prelude::*},
    render::Renderer,
    source::{Upstream, dir::Folder, git::Remote},
};

/// A burst of rings ends with this much silence, or else after `LONGEST_BURST`.
const SILENCE: Duration = Duration::from_millis(150);

const LONGEST_BURST: Duration = Duration::from_secs(2);

pub enum Location {
    Repository(Repository),
    Folder(Folder),
    /// A source that cannot be asked, for this reason.
    Unusable(Finding),
}

pub struct Source {
    pub location: Location,
    pub renderer: Arc<Renderer>,
    pub interval: Duration,
    /// Asks for a look before the interval is over.
    pub bell: Arc<Notify>,
    pub events: Sink,
}

impl Source {
    pub fn slow_render(&self, announce: impl Fn(Candidate) + Send + Sync + 'static) -> SlowRender {
        SlowRender::new(self.bell.clone(), self.interval, announce)
    }

    /// What the source has had at some moment from `since` on. Gives `None`, having said why, if it fails.
    pub async fn read(
        &mut self,
        known: Newest,
        since: Instant,
        slow_render: &mut SlowRender,
    ) -> Newest {
        let read = match &mut self.location {
            Location::Repository(repository) => {
                let read = repository.read(known, since, &self.renderer, &self.events, slow_render);
                match &repository.upstream {
                    Upstream::Git(remote) => remote.watch(read, &self.events).await,
                    _ => read.await,
                }
            }
            Location::Folder(folder) => {
                folder::read(folder, &self.renderer, &self.events, slow_render).await
            }
            Location::Unusable(problem) => Err(problem.clone()),
        };
        (self.events)(Event::Reachability(
            Party::Remote,
            read.as_ref().err().cloned(),
        ));
        read.ok()
    }

    /// Polls in the background, for as long as the handle is kept. The first look is from `since` on.
    pub fn start(self, since: Instant) -> (watch::Receiver<Newest>, AbortOnDropHandle<()>) {
        let (announce, newest) = watch::channel(None);
        (
            newest,
            AbortOnDropHandle::new(tokio::spawn(self.poll(announce, since))),
        )
    }

    /// Announces the first result, and after that each new revision.
    async fn poll(mut self, newest: watch::Sender<Newest>, mut since: Instant) {
        let (mut delays, mut is_first) = (backoff(self.interval), true);
        let (ask, mut questions) = mpsc::channel(1);
        let mut question = None;
        let early = newest.clone();
        let mut slow_render =
            self.slow_render(move |slow| drop(early.send_replace(Some(Arc::new(slow)))));
        loop {
            let known = newest.borrow().clone();
            let began = Instant::now();
            // In a box, its state takes no memory between two looks.
            let read = Box::pin(self.read(known, since, &mut slow_render)).await;
            let known = newest.borrow().clone();
            // A render may have failed for want of a chart repository or of the cluster.
            let delay = if read.as_ref().is_some_and(|newest| newest.is_valid()) {
                delays = backoff(self.interval);
                self.interval
            } else {
                delays.next().unwrap_or(self.interval)
            };
            let is_new = read
                .as_ref()
                .is_some_and(|newest| known.is_none_or(|known| newest.differs_from(&known)));
            if std::mem::take(&mut is_first) || is_new {
                newest.send_replace(read.as_ref().map(|candidate| candidate.asking(&ask)));
            }
            answer(question.take(), read);
            (since, question) = self.next_look(began, delay, &mut questions).await;
        }
    }

    /// Waits for a reason to look again, and tells from when on that look has to be. What another sync of the
    /// repository has seen counts, so between them they look once in each interval.
    async fn next_look(
        &mut self,
        last: Instant,
        delay: Duration,
        questions: &mut mpsc::Receiver<Question>,
    ) -> (Instant, Option<Question>) {
        let remote = match &self.location {
            Location::Repository(repository) => repository.upstream.git(),
            Location::Folder(_) | Location::Unusable(_) => None,
        };
        let listed = remote.and_then(Remote::listed).unwrap_or(last);
        let delay = delay.saturating_sub(last.saturating_duration_since(listed));
        let (moved, rested) = (remote.map(Remote::moved), Instant::now());
        tokio::select! {
            biased;
            asked = questions.recv() => (Instant::now(), asked),
            has_rung = self.rings_within(delay) => {
                if !has_rung {
                    return (rested, None);
                }
                let burst = async { while self.rings_within(SILENCE).await {} };
                let _ = tokio::time::timeout(LONGEST_BURST, burst).await;
                (Instant::now(), None)
            }
            Some(since) = OptionFuture::from(moved) => (since, None),
        }
    }

    /// Looks only when asked, until nobody is left to ask.
    pub async fn serve(mut self, known: Newest, mut questions: mpsc::Receiver<Question>) {
        let mut slow_render = self.slow_render(drop);
        while let Some(question) = questions.recv().await {
            answer(
                Some(question),
                self.read(known.clone(), Instant::now(), &mut slow_render)
                    .await,
            );
        }
    }

    fn rings_within(&self, time: Duration) -> impl Future<Output = bool> + use<> {
        let bell = self.bell.clone();
        async move { tokio::time::timeout(time, bell.notified()).await.is_ok() }
    }
}

fn answer(question: Option<Question>, read: Newest) {
    if let Some((question, candidate)) = question.zip(read) {
        let _ = question.send(candidate.revision.clone());
    }
}

/// The delays after failures. However long the interval, a cause that has gone is noticed in a minute.
pub fn backoff(interval: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(interval.min(Duration::from_secs(1)))
        .with_max_delay(interval.min(Duration::from_mins(1)))
        .without_max_times()
        .build()
}
