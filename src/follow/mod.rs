//! Keeps one sync going: a source announces candidates, and a follower gives them to the engine.

mod folder;
mod follower;
mod repository;

use std::{sync::Arc, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use tokio::sync::{Notify, watch};

use crate::{
    cluster::{Queue, Turn},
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
    pub repository: Option<Repository>,
}

#[derive(Clone)]
pub enum Content {
    Rendered(Arc<Render>),
    Invalid(Vec<Finding>),
    /// It may not be applied yet.
    Held(Health),
}

impl Candidate {
    fn is_valid(&self) -> bool {
        !matches!(self.content, Content::Invalid(_))
    }

    /// A folder keeps its revision when its objects only move, but reports must name their new places.
    fn differs_from(&self, other: &Self) -> bool {
        self.revision != other.revision
            || match (&self.content, &other.content) {
                (Content::Rendered(a), Content::Rendered(b)) => !a.has_places_of(b),
                _ => self.is_valid() != other.is_valid(),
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
    /// Gives `None`, having said why, if the source fails.
    pub async fn read(&mut self, known: Newest) -> Newest {
        let read = match &mut self.origin {
            Origin::Repository(repository) => repository.read(known, self.renderer.clone()).await,
            Origin::Folder(it) => folder::read(it, &self.renderer, &self.events).await,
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
        loop {
            let known = newest.borrow().clone();
            let read = self.read(known.clone()).await;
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
                newest.send_replace(read);
            }
            if self.rings_within(delay).await {
                let burst = async { while self.rings_within(SILENCE).await {} };
                let _ = tokio::time::timeout(LONGEST_BURST, burst).await;
            }
        }
    }

    fn rings_within(&self, time: Duration) -> impl Future<Output = bool> + use<> {
        let bell = self.bell.clone();
        async move { tokio::time::timeout(time, bell.notified()).await.is_ok() }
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
    let done = tokio::task::spawn_blocking(work).await;
    done.map_err(|error| Finding::new(format!("cannot read the source: {error}")))
}
