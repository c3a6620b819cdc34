//! Watches that outlast every failure, and go on from where they were.
//!
//! kube's watcher neither tells when it has resumed nor heeds `Retry-After`, and never leaves a place that
//! the server refuses at the start of a watch.

use std::{io, time::Duration};

use backon::{BackoffBuilder, ExponentialBuilder};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{
    Cluster, Depth, METADATA, METADATA_LIST, Trouble,
    lists::Page,
    salvage,
    transport::{self, Call, Failure},
    typed,
};
use crate::model::prelude::*;

/// The longest wait between two tries, and so the pace of whoever polls in place of a watch.
const SLOWEST: Duration = Duration::from_secs(30);
/// How many failures in a row are only an interruption.
const TOLERATED: usize = 3;
/// The server ends a watch after this long. One that lasts much longer has lost its connection.
const TERM: Duration = Duration::from_secs(290);
/// A watch that has lasted this long has worked, however it ends.
const STEADY: Duration = Duration::from_secs(1);
const PAGE: usize = 250;

pub enum WatchEvent {
    /// A list begins, and anything may have changed since the last sighting.
    Listing,
    Listed(Object),
    /// The list is complete, and no change after it is missed.
    Live,
    Changed(Object),
    Deleted(Object),
    /// The watch has failed, and is likely to be back in a moment.
    Interrupted,
    /// The watch is refused or keeps failing, and will be tried again.
    Broken(Trouble),
    /// The watch is back without a list, and tells of all that has happened in between.
    Resumed,
}

struct Watch<'a, T> {
    cluster: Cluster,
    collection: Target,
    selector: Option<&'a str>,
    depth: Depth,
    tell: T,
    /// The `resourceVersion` up to which all has been told.
    place: Option<String>,
    /// Whether a failure is the last thing that it has told of.
    is_down: bool,
    /// Whether the present try has shown that watching works.
    has_worked: bool,
    /// The wait that the server has asked for.
    asked: Option<Duration>,
}

impl Cluster {
    /// Tells of a kind's objects for ever. An empty namespace means all.
    pub async fn watch(
        &self,
        kind: &Kind,
        namespace: &str,
        selector: Option<&str>,
        depth: Depth,
        tell: impl FnMut(WatchEvent),
    ) {
        let watch = Watch {
            cluster: self.apart(None, self.events.clone()),
            collection: kind.at(namespace, ""),
            selector,
            depth,
            tell,
            place: None,
            is_down: false,
            has_worked: false,
            asked: None,
        };
        watch.keep().await;
    }
}

impl<T: FnMut(WatchEvent)> Watch<'_, T> {
    async fn keep(mut self) {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(500))
            .with_max_delay(SLOWEST)
            .without_max_times();
        let mut delays = backoff.build().enumerate();
        loop {
            let had_place = self.place.is_some();
            let ending = self.try_once().await;
            let has_worked = std::mem::take(&mut self.has_worked);
            if has_worked {
                delays = backoff.build().enumerate();
            }
            let trouble = match ending {
                Ok(()) if has_worked => continue,
                Ok(()) => Trouble::Passing(
                    Reason::ClusterUnreachable.finding("the watch ends as soon as it begins"),
                ),
                Err(trouble) => trouble,
            };
            let (earlier_failures, delay) = delays.next().unwrap_or((TOLERATED, SLOWEST));
            let is_refused = matches!(trouble, Trouble::Refused(_));
            let is_brief =
                !is_refused && earlier_failures < TOLERATED && (had_place || self.place.is_some());
            // Where a watch cannot be had, a list at each try stands in for it.
            self.place.take_if(|_| is_refused || delay >= SLOWEST);
            self.is_down = true;
            (self.tell)(if is_brief {
                WatchEvent::Interrupted
            } else {
                WatchEvent::Broken(trouble)
            });
            let asked = self.asked.take().unwrap_or_default();
            tokio::time::sleep(delay.max(asked).min(SLOWEST)).await;
        }
    }

    async fn try_once(&mut self) -> Result<(), Trouble> {
        if self.place.is_none() {
            self.cluster.forget_kinds().await;
        }
        let Cluster {
            discovery,
            transport,
            ..
        } = &self.cluster;
        let path = (discovery.path(transport, &self.collection).await?)
            .map_err(|refusal| Trouble::Passing(refusal.finding()))?;
        if self.place.is_none() {
            self.list(&path).await?;
        }
        self.follow(&path).await
    }

    async fn list(&mut self, path: &str) -> Result<(), Trouble> {
        (self.tell)(WatchEvent::Listing);
        let mut next = String::new();
        loop {
            let bounds = [("limit", PAGE.to_string()), ("continue", next.clone())];
            let (call, kind) = (self.call(METADATA_LIST, bounds), &self.collection.kind);
            let read = |body: &[u8]| Page::read(kind, body);
            let answer = (self.cluster.transport.send_and_read(path, &call, read)).await?;
            let page = answer.map_err(|refusal| self.refused(refusal))?.body;
            for object in page.salvaged() {
                (self.tell)(WatchEvent::Listed(object));
            }
            next = page.place.next;
            if next.is_empty() {
                self.place = Some(page.place.version);
                self.is_down = false;
                (self.tell)(WatchEvent::Live);
                return Ok(());
            }
        }
    }

    async fn follow(&mut self, path: &str) -> Result<(), Trouble> {
        let query = [
            ("watch", "true".to_owned()),
            ("resourceVersion", self.place.clone().unwrap_or_default()),
            ("allowWatchBookmarks", "true".to_owned()),
            ("timeoutSeconds", TERM.as_secs().to_string()),
        ];
        let call = self.call(METADATA, query);
        let body = match self.cluster.transport.stream(path, &call).await {
            Ok(body) => axum::body::Body::new(body).into_data_stream(),
            Err(Failure::Trouble(trouble)) => return Err(trouble),
            Err(Failure::Refusal(refusal, asked)) => {
                self.asked = asked;
                return Err(self.refused(refusal));
            }
        };
        if std::mem::take(&mut self.is_down) {
            (self.tell)(WatchEvent::Resumed);
        }
        let began = Instant::now();
        let mut lines = body.map_err(io::Error::other).into_async_read().lines();
        let ending = loop {
            let line = match tokio::time::timeout_at(began + TERM + SLOWEST, lines.next()).await {
                Ok(None) => break Ok(()),
                Ok(Some(Ok(line))) => line,
                Ok(Some(Err(_))) | Err(_) => String::new(),
            };
            let line = salvage::without_reserved_key(line.as_bytes());
            let event = serde_json::from_slice(&line).ok();
            let broken = || {
                Trouble::Passing(
                    Reason::ClusterUnreachable.finding("the watch's connection has broken"),
                )
            };
            if let Err(trouble) = event.ok_or_else(broken).and_then(|event| self.take(event)) {
                break Err(trouble);
            }
        };
        self.has_worked |= began.elapsed() > ending.as_ref().map_or(SLOWEST, |()| STEADY);
        ending
    }

    fn take(&mut self, event: RawEvent) -> Result<(), Trouble> {
        let (r#type, object) = (event.r#type, salvage::object(event.object.get()));
        let version = object["metadata"]["resourceVersion"].text().to_owned();
        let kind = &self.collection.kind;
        match r#type.as_str() {
            "ADDED" | "MODIFIED" => (self.tell)(WatchEvent::Changed(typed(object, kind))),
            "DELETED" => (self.tell)(WatchEvent::Deleted(typed(object, kind))),
            "BOOKMARK" => {}
            _ => return Err(self.refused(Refusal::deserialize(&object).unwrap_or_default())),
        }
        self.place = Some(version);
        self.has_worked = true;
        Ok(())
    }

    /// Gives up the place if the server has forgotten it, or has gone back to before it.
    fn refused(&mut self, refusal: Refusal) -> Trouble {
        let mut causes = refusal.details.causes.iter();
        if matches!(refusal.code, 404 | 410)
            || causes.any(|cause| cause.reason == "ResourceVersionTooLarge")
        {
            self.place = None;
        }
        match refusal.code {
            400 | 403 | 405 => refusal.into(),
            _ => Trouble::Passing(refusal.finding()),
        }
    }

    fn call(
        &self,
        metadata: &'static str,
        query: impl IntoIterator<Item = (&'static str, String)>,
    ) -> Call {
        let selector = (self.selector).map(|selector| ("labelSelector", selector.to_owned()));
        Call {
            query: query.into_iter().chain(selector).collect(),
            ..Call::read(match self.depth {
                Depth::Whole => transport::JSON,
                Depth::Metadata => metadata,
            })
        }
    }
}

#[derive(Deserialize)]
struct RawEvent<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}
