//! Keeps one sync going: a source announces candidates, and a follower gives them to the engine.

mod folder;
mod follower;
mod patience;
mod position;
mod repository;

use std::{mem::discriminant, path::PathBuf, sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use crate::{
    cluster::{Queue, Turn},
    engine::Provenance,
    model::{
        event::{Event, Party, Sink},
        finding::Finding,
        health::Health,
        manifest::{Render, Revision},
    },
    render::Renderer,
    source::dir::Folder,
};
pub use follower::Follower;
use patience::Patience;
pub use repository::Repository;

/// A burst of rings ends with this much silence, or else after `LONGEST_BURST`.
const SILENCE: Duration = Duration::from_millis(150);
const LONGEST_BURST: Duration = Duration::from_secs(2);

/// The newest revision that a source has.
#[derive(Clone)]
pub struct Candidate {
    pub revision: Revision,
    pub content: Content,
    pub notices: Vec<Finding>,
    pub home: Home,
    /// The way to ask its source for another look.
    pub questions: Option<mpsc::Sender<Question>>,
}

/// Where a candidate was read.
#[derive(Clone)]
pub enum Home {
    Repository(Box<Repository>),
    Folder(PathBuf),
}

/// It is answered with the revision of a look that began after it was asked, unless that look fails.
type Question = oneshot::Sender<Revision>;

#[derive(Clone)]
pub enum Content {
    Rendered(Arc<Render>),
    Invalid(Vec<Finding>),
    /// Its render is slow, and has not ended.
    Rendering,
    /// It may not be applied yet.
    Held(Health),
}

impl Candidate {
    fn provenance(&self) -> Provenance<'_> {
        match &self.home {
            Home::Repository(repository) => Provenance::Git(&repository.remote, &repository.path),
            Home::Folder(_) => Provenance::Folder,
        }
    }

    fn asking(&self, questions: &mpsc::Sender<Question>) -> Arc<Self> {
        Arc::new(Self {
            questions: Some(questions.clone()),
            ..self.clone()
        })
    }

    /// Whether a new look at its source finds it again.
    async fn is_still_newest(&self) -> bool {
        let Some(questions) = &self.questions else {
            return false;
        };
        let (question, answer) = oneshot::channel();
        questions.send(question).await.is_ok() && answer.await.as_ref() == Ok(&self.revision)
    }

    fn is_valid(&self) -> bool {
        matches!(self.content, Content::Rendered(_))
    }

    /// A folder keeps its revision when its objects only move, but reports must name their new places.
    /// A commit gives other objects when a range gives another chart.
    fn differs_from(&self, other: &Self) -> bool {
        self.revision != other.revision
            || match (&self.content, &other.content) {
                (Content::Rendered(a), Content::Rendered(b)) => {
                    !a.has_places_of(b) || a.charts() != b.charts()
                }
                (a, b) => discriminant(a) != discriminant(b),
            }
    }
}

/// A source's news. It is `None` while the source has never answered.
pub type Newest = Option<Arc<Candidate>>;

pub enum Origin {
    Repository(Repository),
    Folder(Folder),
    /// A source that cannot be asked, for this reason.
    Unusable(Finding),
}

pub struct Source {
    pub origin: Origin,
    pub renderer: Arc<Renderer>,
    pub interval: Duration,
    /// Asks for a look before the interval is over.
    pub bell: Arc<Notify>,
    pub events: Sink,
}

impl Source {
    fn patience(&self, announce: impl Fn(Candidate) + Send + Sync + 'static) -> Patience {
        Patience::new(self.bell.clone(), self.interval, announce)
    }

    /// Gives `None`, having said why, if the source fails.
    async fn read(&mut self, known: Newest, patience: &mut Patience) -> Newest {
        let read = match &mut self.origin {
            Origin::Repository(repository) => {
                let read = repository.read(known, &self.renderer, &self.events, patience);
                repository.remote.watch(read, &self.events).await
            }
            Origin::Folder(it) => folder::read(it, &self.renderer, &self.events, patience).await,
            Origin::Unusable(problem) => Err(problem.clone()),
        };
        (self.events)(Event::Reachability(
            Party::Remote,
            read.as_ref().err().cloned(),
        ));
        read.ok()
    }

    /// Announces the first result, and after that each new revision.
    pub async fn poll(mut self, newest: watch::Sender<Newest>) {
        let (mut delays, mut is_first) = (backoff(self.interval), true);
        let (ask, mut questions) = mpsc::channel(1);
        let mut question = None;
        let early = newest.clone();
        let mut patience =
            self.patience(move |slow| drop(early.send_replace(Some(Arc::new(slow)))));
        loop {
            let known = newest.borrow().clone();
            let read = self.read(known, &mut patience).await;
            let known = newest.borrow().clone();
            // A render may have failed for want of a chart repository or of the cluster.
            let delay = if read.as_ref().is_some_and(|it| it.is_valid()) {
                delays = backoff(self.interval);
                self.interval
            } else {
                delays.next().unwrap_or(self.interval)
            };
            let is_new = read
                .as_ref()
                .is_some_and(|it| known.is_none_or(|known| it.differs_from(&known)));
            if std::mem::take(&mut is_first) || is_new {
                newest.send_replace(read.as_ref().map(|candidate| candidate.asking(&ask)));
            }
            answer(question.take(), read);
            let has_rung = tokio::select! {
                has_rung = self.rings_within(delay) => has_rung,
                asked = questions.recv() => {
                    question = asked;
                    false
                }
            };
            if has_rung {
                let burst = async { while self.rings_within(SILENCE).await {} };
                let _ = tokio::time::timeout(LONGEST_BURST, burst).await;
            }
        }
    }

    /// Looks only when asked, until nobody is left to ask.
    async fn serve(mut self, known: Newest, mut questions: mpsc::Receiver<Question>) {
        let mut patience = self.patience(drop);
        while let Some(question) = questions.recv().await {
            answer(
                Some(question),
                self.read(known.clone(), &mut patience).await,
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
fn backoff(interval: Duration) -> ExponentialBackoff {
    ExponentialBuilder::new()
        .with_min_delay(interval.min(Duration::from_secs(1)))
        .with_max_delay(interval.min(Duration::from_mins(1)))
        .without_max_times()
        .build()
}

pub async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Finding> {
    in_turn(Queue::Render, work).await
}

async fn in_turn<T: Send + 'static>(
    queue: Queue,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Finding> {
    let _turn = Turn::take(queue).await;
    tokio::task::spawn_blocking(work).await.map_err(unreadable)
}

fn unreadable(error: impl std::fmt::Display) -> Finding {
    Finding::new(format!("cannot read the source: {error}"))
}
