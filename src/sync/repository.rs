//! Fetches a repository, and renders each new revision.

use std::{
    path::{Component, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use tokio_util::sync::CancellationToken;

use super::{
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
        unreadable,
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
        self.read(None, Instant::now(), &renderer, &events, &mut slow_render)
            .await
    }

    pub(super) async fn read(
        &self,
        known: Newest,
        since: Instant,
        renderer: &Arc<Renderer>,
        events: &Sink,
        slow_render: &mut SlowRender,
    ) -> Result<Arc<Candidate>, Finding> {
        loop {
            let fetched = self.upstream.fetch(since).await?;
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
            if let Some(candidate) = self
                .take(id, known.clone(), renderer.clone(), slow_render)
                .await?
            {
                return Ok(Arc::new(candidate));
            }
        }
    }

    async fn has_left(&self, id: Fetched<'_>) -> bool {
        let fetched = self.upstream.fetch(Instant::now()).await;
        fetched.is_ok_and(|newest| newest.as_ref() != id)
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
        known: Newest,
        renderer: Arc<Renderer>,
        slow_render: &mut SlowRender,
    ) -> Result<Option<Candidate>, Finding> {
        // A render that waits for a cluster which is down would hold a turn that others need.
        if let (Some(cluster), Some(home)) = (&renderer.cluster, &renderer.home)
            && !cluster.is_same(home)
            && let Err(Trouble::Passing(problem)) = cluster.version().await
        {
            return Ok(Some(self.candidate(id, Content::Invalid(vec![problem]))));
        }
        let _turn = Turn::take(Queue::Render).await;
        // A commit that has a verdict keeps it while it is tried again.
        let is_new = id.is_some() && known.as_ref().map(|known| &known.revision) != id;
        let work = Work {
            repository: self.clone(),
            id: id.cloned(),
            renderer,
        };
        let prepare = move || (work.prepare(known.filter(|_| is_new)), work);
        let prepared = tokio::task::spawn_blocking(prepare).await;
        let taken = match prepared.map_err(unreadable)? {
            (Ok(Prepared::Files(checkout)), work) => {
                let render = move |stop: &CancellationToken| work.render(&checkout, stop);
                let meanwhile = is_new.then(|| self.candidate(id, Content::Rendering));
                (slow_render.unless_overtaken(render, meanwhile, || self.has_left(id))).await?
            }
            (Ok(Prepared::Unchanged(candidate)), _) => Some(Ok(*candidate)),
            (Err(fault), _) => Some(Err(fault)),
        };
        match taken.transpose() {
            Ok(candidate) => Ok(candidate),
            Err(Fault::Unavailable(problem)) => Err(problem),
            Err(Fault::Invalid(problem)) => {
                Ok(Some(self.candidate(id, Content::Invalid(vec![problem]))))
            }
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
            footprint: None,
            questions: None,
        }
    }
}

/// The part of taking a revision that blocks.
struct Work {
    repository: Repository,
    id: Option<Revision>,
    renderer: Arc<Renderer>,
}

enum Prepared {
    Files(Arc<Checkout>),
    /// A render would give the objects of the commit before.
    Unchanged(Box<Candidate>),
}

impl Work {
    fn prepare(&self, former: Newest) -> Result<Prepared, Fault> {
        let checkout = self.repository.upstream.checkout(self.id.as_ref())?;
        if let Some((id, former)) = self.id.clone().zip(former)
            && let (Content::Rendered(render), Some(footprint)) =
                (&former.content, &former.footprint)
            && checkout.has(footprint)
            && let Some(render) = self.renderer.repeat(render, id, checkout.subject.clone())
        {
            return Ok(Prepared::Unchanged(Box::new(Candidate {
                notices: former.notices.clone(),
                footprint: Some(footprint.clone()),
                ..self.candidate(Content::Rendered(render))
            })));
        }
        // The fetch of a submodule is no part of the render's time.
        checkout.provide(&checkout.root.join(&self.repository.path));
        checkout.footprint()?;
        Ok(Prepared::Files(checkout.into()))
    }

    fn render(
        &self,
        checkout: &Arc<Checkout>,
        stop: &CancellationToken,
    ) -> Result<Candidate, Fault> {
        let (path, files) = (&self.repository.path, checkout.clone());
        let mut notices = checkout.notices(path);
        let input = Input::Checkout {
            root: checkout.root.clone(),
            path: path.clone(),
            provide: Box::new(move |path| files.provide(path)),
        };
        let commit = self.id.clone().map(|id| (id, checkout.subject.clone()));
        let content = match self.renderer.render_until(&input, commit, stop) {
            Ok((render, more)) => {
                notices.extend(more);
                Content::Rendered(render)
            }
            Err(problems) => Content::Invalid(problems),
        };
        Ok(Candidate {
            notices,
            footprint: checkout.footprint()?.map(Arc::new),
            ..self.candidate(content)
        })
    }

    fn candidate(&self, content: Content) -> Candidate {
        self.repository.candidate(self.id.as_ref(), content)
    }
}
