//! Fetches a repository, and renders each new revision.

use std::{
    path::{Component, PathBuf},
    sync::Arc,
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::{
    blocking::{in_turn, unreadable},
    candidate::{Candidate, Content, Home, Newest},
    slow_render::SlowRender,
};
use crate::{
    cluster::{Queue, Trouble, Turn},
    model::{digest, prelude::*},
    render::{Input, Renderer},
    source::{
        Upstream,
        git::{Checkout, Fault},
    },
};

/// What a fetch has found. Where there are only charts, their render is the revision.
type Fetched<'a> = Option<&'a Revision>;

#[derive(Clone)]
pub struct Repository {
    pub upstream: Upstream,
    pub path: PathBuf,
}

impl Repository {
    pub fn new(upstream: Upstream, path: PathBuf) -> Result<Self, Finding> {
        if path
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Ok(Self { upstream, path });
        }
        Err(Reason::PathEscapes
            .finding("the path leads out of the repository")
            .remedy("write it from the repository's root, without a leading / or .."))
    }

    /// The newest commit, however long its render takes.
    pub async fn read_once(&self, renderer: Arc<Renderer>) -> Result<Arc<Candidate>, Finding> {
        let mut slow_render = SlowRender::new(Arc::default(), Duration::MAX, drop);
        let events: Sink = Arc::new(drop);
        self.read(None, &renderer, &events, &mut slow_render).await
    }

    pub(super) async fn read(
        &self,
        known: Newest,
        renderer: &Arc<Renderer>,
        events: &Sink,
        slow_render: &mut SlowRender,
    ) -> Result<Arc<Candidate>, Finding> {
        loop {
            let fetched = self.fetch().await?;
            let id = fetched.as_ref();
            let same = known
                .as_ref()
                .filter(|known| id.is_none_or(|id| known.revision == *id));
            if let Some(same) = same {
                match self
                    .is_current(id, same, renderer, events, slow_render)
                    .await?
                {
                    Some(true) => return Ok(same.clone()),
                    Some(false) => {}
                    None => continue,
                }
            }
            // A commit that has a verdict keeps it while it is tried again.
            let meanwhile =
                (same.is_none() && id.is_some()).then(|| self.candidate(id, Content::Rendering));
            if let Some(candidate) = self
                .take(id, renderer.clone(), slow_render, meanwhile)
                .await?
            {
                return Ok(Arc::new(candidate));
            }
        }
    }

    async fn fetch(&self) -> Result<Option<Revision>, Finding> {
        let upstream = self.upstream.clone();
        in_turn(Queue::Fetch(upstream.server()), move || upstream.fetch()).await?
    }

    async fn has_left(&self, id: Fetched<'_>) -> bool {
        self.fetch().await.is_ok_and(|newest| newest.as_ref() != id)
    }

    /// Whether another render of a commit would give the same, unless a newer one comes first.
    async fn is_current(
        &self,
        id: Fetched<'_>,
        candidate: &Candidate,
        renderer: &Arc<Renderer>,
        events: &Sink,
        slow_render: &mut SlowRender,
    ) -> Result<Option<bool>, Finding> {
        let Content::Rendered(render) = &candidate.content else {
            return Ok(Some(false));
        };
        if render.charts().is_empty() {
            return Ok(Some(true));
        }
        let _turn = Turn::take(Queue::Render).await;
        let (render, renderer) = (render.clone(), renderer.clone());
        let check = move |stop: &CancellationToken| renderer.is_current(&render, stop);
        let checked = slow_render.unless_overtaken(check, None, || self.has_left(id));
        Ok(checked.await?.map(|(is_current, notices)| {
            for notice in notices {
                events(Event::Warning(notice));
            }
            is_current
        }))
    }

    /// Checks a commit out and renders it, unless a newer one comes first.
    async fn take(
        &self,
        id: Fetched<'_>,
        renderer: Arc<Renderer>,
        slow_render: &mut SlowRender,
        meanwhile: Option<Candidate>,
    ) -> Result<Option<Candidate>, Finding> {
        // A render that waits for a cluster which is down would hold a turn that others need.
        if let (Some(cluster), Some(home)) = (&renderer.cluster, &renderer.home)
            && !cluster.is_same(home)
            && let Err(Trouble::Passing(problem)) = cluster.version().await
        {
            return Ok(Some(self.candidate(id, Content::Invalid(vec![problem]))));
        }
        let _turn = Turn::take(Queue::Render).await;
        let (upstream, repository) = (self.upstream.clone(), self.clone());
        let scope = if renderer.names_files() {
            PathBuf::new()
        } else {
            self.path.clone()
        };
        let (fetched, own) = (id.cloned(), id.cloned());
        let checkout =
            tokio::task::spawn_blocking(move || upstream.checkout(fetched.as_ref(), &scope));
        let checkout = match checkout.await.map_err(unreadable)? {
            Ok(checkout) => checkout,
            Err(Fault::Unavailable(problem)) => return Err(problem),
            Err(Fault::Invalid(problem)) => {
                return Ok(Some(self.candidate(id, Content::Invalid(vec![problem]))));
            }
        };
        let render = move |stop: &CancellationToken| {
            repository.render(own.as_ref(), &checkout, &renderer, stop)
        };
        slow_render
            .unless_overtaken(render, meanwhile, || self.has_left(id))
            .await
    }

    fn render(
        &self,
        id: Fetched<'_>,
        checkout: &Checkout,
        renderer: &Renderer,
        stop: &CancellationToken,
    ) -> Candidate {
        let mut notices: Vec<_> = checkout.notices(&self.path).collect();
        let input = Input::Checkout {
            root: checkout.root.clone(),
            path: self.path.clone(),
        };
        let commit = id.map(|id| (id.clone(), checkout.subject.clone()));
        let content = match renderer.render_until(&input, commit, stop) {
            Ok((render, more)) => {
                notices.extend(more);
                Content::Rendered(render)
            }
            Err(problems) => Content::Invalid(problems),
        };
        Candidate {
            notices,
            ..self.candidate(id, content)
        }
    }

    fn candidate(&self, id: Fetched<'_>, content: Content) -> Candidate {
        let revision = match (id, &content) {
            (Some(id), _) => id.clone(),
            (None, Content::Rendered(render)) => render.revision.clone(),
            (None, _) => Revision::Content(digest(&"no render")),
        };
        Candidate {
            revision,
            content,
            notices: Vec::new(),
            home: Home::Repository(self.upstream.clone(), self.path.clone()),
            questions: None,
        }
    }
}
