//! Polls the remote, and renders each new commit.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::watch;

use super::backoff;
use crate::{
    model::{
        event::{Event, Party, Sink},
        finding::Finding,
        manifest::{Render, Revision},
    },
    render::{self, Input, Rendered},
    source::git::Remote,
};

/// The newest commit that was fetched.
pub struct Commit {
    pub revision: Revision,
    pub render: Result<Render, Vec<Finding>>,
    pub notices: Vec<Finding>,
}

#[derive(Clone)]
pub struct Source {
    pub remote: Remote,
    pub path: PathBuf,
    pub events: Sink,
}

impl Source {
    /// Gives `None`, having said why, if the remote fails.
    pub async fn fetch(&self, known: Option<Arc<Commit>>) -> Option<Arc<Commit>> {
        let source = self.clone();
        let fetched = tokio::task::spawn_blocking(move || source.fetch_blocking(known)).await;
        let fetched =
            fetched.unwrap_or_else(|error| Err(Finding::new(format!("the fetch failed: {error}"))));
        (self.events)(Event::Reachability(
            Party::Remote,
            fetched.as_ref().err().cloned(),
        ));
        fetched.ok()
    }

    fn fetch_blocking(&self, known: Option<Arc<Commit>>) -> Result<Arc<Commit>, Finding> {
        let id = self.remote.fetch()?;
        let revision = Revision::Commit(id.to_string());
        if let Some(known) = known.filter(|it| it.revision == revision) {
            return Ok(known);
        }
        let checkout = self.remote.checkout(id)?;
        let mut notices: Vec<_> = checkout.notices(&self.path).collect();
        let rendered = render::render(&Input::Checkout {
            root: checkout.root.clone(),
            path: self.path.clone(),
        });
        let render = rendered.map(
            |Rendered {
                 manifests,
                 notices: skipped,
             }| {
                notices.extend(skipped);
                Render {
                    revision: revision.clone(),
                    manifests,
                }
            },
        );
        Ok(Arc::new(Commit {
            revision,
            render,
            notices,
        }))
    }

    /// Announces the first result, and after that each new commit.
    pub async fn poll(self, interval: Duration, newest: watch::Sender<Option<Arc<Commit>>>) {
        let (mut delays, mut is_first) = (backoff(interval), true);
        loop {
            let known = newest.borrow().clone();
            let fetched = self.fetch(known.clone()).await;
            let delay = if fetched.is_some() {
                delays = backoff(interval);
                interval
            } else {
                delays.next().unwrap_or(interval)
            };
            if std::mem::take(&mut is_first)
                || fetched
                    .as_ref()
                    .is_some_and(|it| known.is_none_or(|known| known.revision != it.revision))
            {
                newest.send_replace(fetched);
            }
            tokio::time::sleep(delay).await;
        }
    }
}
