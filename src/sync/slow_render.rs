//! Keeps an eye on the source while a render is slow, since a chart may loop.

use std::{sync::Arc, time::Duration};

use tokio::{sync::Notify, time::timeout};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::candidate::Candidate;
use crate::{model::Finding, source::unreadable};

/// A render that ends sooner is neither reported nor overtaken.
const SLOW: Duration = Duration::from_secs(3);

pub struct SlowRender {
    bell: Arc<Notify>,
    interval: Duration,
    /// How much longer than `SLOW` a render is left alone. It grows with each that is overtaken, or
    /// frequent commits would let none end.
    grace: Duration,
    announce: Box<dyn Fn(Candidate) + Send + Sync>,
}

impl SlowRender {
    /// `announce` gets the candidate of a slow render.
    pub fn new(
        bell: Arc<Notify>,
        interval: Duration,
        announce: impl Fn(Candidate) + Send + Sync + 'static,
    ) -> Self {
        Self {
            bell,
            interval,
            grace: Duration::ZERO,
            announce: Box::new(announce),
        }
    }

    /// The result of a render, or `None` if the source has had news before that. The render's token is
    /// cancelled then, and when this future is dropped.
    pub async fn unless_overtaken<T: Send + 'static, F: Future<Output = bool>>(
        &mut self,
        render: impl FnOnce(&CancellationToken) -> T + Send + 'static,
        meanwhile: Option<Candidate>,
        has_news: impl Fn() -> F,
    ) -> Result<Option<T>, Finding> {
        let stop = CancellationToken::new();
        let _guard = stop.clone().drop_guard();
        let mut render = AbortOnDropHandle::new(tokio::task::spawn_blocking(move || render(&stop)));
        let mut ended = timeout(SLOW, &mut render).await.ok();
        if ended.is_none() {
            meanwhile.into_iter().for_each(&self.announce);
            ended = timeout(self.grace, &mut render).await.ok();
        }
        while ended.is_none() {
            ended = tokio::select! {
                biased;
                result = &mut render => Some(result),
                _ = timeout(self.interval, self.bell.notified()) => None,
            };
            // A fetch is never dropped, since it would go on beside the next.
            if ended.is_none() && has_news().await {
                self.grace = self.grace * 2 + SLOW;
                return Ok(None);
            }
        }
        self.grace = Duration::ZERO;
        ended.transpose().map_err(unreadable)
    }
}
