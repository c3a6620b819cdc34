//! Fetches a repository, and renders each new commit.

use std::{
    path::{Component, PathBuf},
    sync::Arc,
    time::Duration,
};

use git2::Oid;
use tokio_util::sync::CancellationToken;

use super::{Candidate, Content, Home, Newest, Patience, in_turn, off_the_runtime, unreadable};
use crate::{
    cluster::{Queue, Turn},
    model::{finding::Finding, manifest::Revision},
    render::{Input, Renderer},
    source::git::{Checkout, Fault, Remote},
};

#[derive(Clone)]
pub struct Repository {
    pub remote: Remote,
    pub(super) path: PathBuf,
}

impl Repository {
    pub fn new(remote: Remote, path: PathBuf) -> Result<Self, Finding> {
        if path
            .components()
            .all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
        {
            return Ok(Self { remote, path });
        }
        Err(Finding::new("the path leads out of the repository")
            .remedy("write it from the repository's root, without a leading / or .."))
    }

    /// The newest commit, however long its render takes.
    pub async fn read_once(&self, renderer: Arc<Renderer>) -> Result<Arc<Candidate>, Finding> {
        let mut patience = Patience::new(Arc::default(), Duration::MAX, drop);
        self.read(None, &renderer, &mut patience).await
    }

    pub(super) async fn read(
        &self,
        known: Newest,
        renderer: &Arc<Renderer>,
        patience: &mut Patience,
    ) -> Result<Arc<Candidate>, Finding> {
        loop {
            let id = self.fetch().await?;
            let same = known
                .as_ref()
                .filter(|known| known.revision == revision(id));
            if let Some(same) = same
                && is_current(same, renderer).await?
            {
                return Ok(same.clone());
            }
            // A commit that has a verdict keeps it while it is tried again.
            let meanwhile = same
                .is_none()
                .then(|| self.candidate(id, Content::Rendering));
            if let Some(candidate) = self.take(id, renderer.clone(), patience, meanwhile).await? {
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

    /// Checks a commit out and renders it, unless a newer one comes first.
    async fn take(
        &self,
        id: Oid,
        renderer: Arc<Renderer>,
        patience: &mut Patience,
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
        let has_moved = || async move { self.fetch().await.is_ok_and(|newest| newest != id) };
        patience
            .unless_overtaken(render, meanwhile, has_moved)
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
            home: Home::Repository(Box::new(self.clone())),
            questions: None,
        }
    }
}

fn revision(id: Oid) -> Revision {
    Revision::Commit(id.to_string())
}

/// Whether another render of its commit would give the same.
async fn is_current(candidate: &Candidate, renderer: &Arc<Renderer>) -> Result<bool, Finding> {
    let Content::Rendered(render) = &candidate.content else {
        return Ok(false);
    };
    if render.charts().is_empty() {
        return Ok(true);
    }
    let (render, renderer, stop) = (render.clone(), renderer.clone(), CancellationToken::new());
    let _guard = stop.clone().drop_guard();
    off_the_runtime(move || renderer.is_current(&render, &stop)).await?
}
