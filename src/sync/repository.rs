//! Fetches a repository, and renders each new commit.

use std::{
    path::{Component, PathBuf},
    sync::Arc,
    time::Duration,
};

use git2::Oid;
use tokio_util::sync::CancellationToken;

use super::{
    blocking::{in_turn, unreadable},
    candidate::{Candidate, Content, Home, Newest},
    slow_render::SlowRender,
};
use crate::{
    cluster::{Queue, Turn},
    model::prelude::*,
    render::{Input, Renderer},
    source::git::{Checkout, Fault, Remote},
};

#[derive(Clone)]
pub struct Repository {
    pub remote: Remote,
    path: PathBuf,
}

impl Repository {
    pub fn new(remote: Remote, path: PathBuf) -> Result<Self, Finding> {
        if path
            .components()
            .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Ok(Self { remote, path });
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
            let id = self.fetch().await?;
            let same = known
                .as_ref()
                .filter(|known| known.revision == revision(id));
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
            let meanwhile = same
                .is_none()
                .then(|| self.candidate(id, Content::Rendering));
            if let Some(candidate) = self
                .take(id, renderer.clone(), slow_render, meanwhile)
                .await?
            {
                return Ok(Arc::new(candidate));
            }
        }
    }

    async fn fetch(&self) -> Result<Oid, Finding> {
        let remote = self.remote.clone();
        let url = remote.address.url();
        let server = url
            .map(|url| url.authority().to_owned())
            .unwrap_or_default();
        in_turn(Queue::Fetch(server), move || remote.fetch()).await?
    }

    async fn has_left(&self, id: Oid) -> bool {
        self.fetch().await.is_ok_and(|newest| newest != id)
    }

    /// Whether another render of a commit would give the same, unless a newer one comes first.
    async fn is_current(
        &self,
        id: Oid,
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
        id: Oid,
        renderer: Arc<Renderer>,
        slow_render: &mut SlowRender,
        meanwhile: Option<Candidate>,
    ) -> Result<Option<Candidate>, Finding> {
        let _turn = Turn::take(Queue::Render).await;
        let (remote, repository) = (self.remote.clone(), self.clone());
        let scope = match renderer.helm.values_files {
            Some(_) => PathBuf::new(),
            None => self.path.clone(),
        };
        let checkout = tokio::task::spawn_blocking(move || remote.checkout(id, &scope));
        let checkout = match checkout.await.map_err(unreadable)? {
            Ok(checkout) => checkout,
            Err(Fault::Unavailable(problem)) => return Err(problem),
            Err(Fault::Invalid(problem)) => {
                return Ok(Some(self.candidate(id, Content::Invalid(vec![problem]))));
            }
        };
        let render =
            move |stop: &CancellationToken| repository.render(id, &checkout, &renderer, stop);
        slow_render
            .unless_overtaken(render, meanwhile, || self.has_left(id))
            .await
    }

    fn render(
        &self,
        id: Oid,
        checkout: &Checkout,
        renderer: &Renderer,
        stop: &CancellationToken,
    ) -> Candidate {
        let mut notices: Vec<_> = checkout.notices(&self.path).collect();
        let input = Input::Checkout {
            root: checkout.root.clone(),
            path: self.path.clone(),
        };
        let commit = (revision(id), checkout.subject.clone());
        let content = match renderer.render_until(&input, Some(commit), stop) {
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

    fn candidate(&self, id: Oid, content: Content) -> Candidate {
        Candidate {
            revision: revision(id),
            content,
            notices: Vec::new(),
            home: Home::Repository(Box::new(self.remote.clone()), self.path.clone()),
            questions: None,
        }
    }
}

fn revision(id: Oid) -> Revision {
    Revision::Commit(id.to_string())
}
