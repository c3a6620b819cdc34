//! Fetches a repository, and renders each new commit.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use git2::Oid;

use super::{Candidate, Content, Home, Newest, in_turn, off_the_runtime};
use crate::{
    cluster::Queue,
    model::{finding::Finding, manifest::Revision},
    render::{Input, Renderer},
    source::git::{Fault, Remote},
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

    pub async fn read(
        &self,
        known: Newest,
        renderer: Arc<Renderer>,
    ) -> Result<Arc<Candidate>, Finding> {
        let (repository, remote) = (self.clone(), self.remote.clone());
        let server = remote
            .address
            .url()
            .map(|it| it.authority().to_owned())
            .unwrap_or_default();
        let id = in_turn(Queue::Fetch(server), move || remote.fetch()).await??;
        match known.filter(|it| it.revision == Revision::Commit(id.to_string()) && it.is_valid()) {
            Some(known) => Ok(known),
            None => off_the_runtime(move || repository.render(id, &renderer)).await?,
        }
    }

    fn render(self, id: Oid, renderer: &Renderer) -> Result<Arc<Candidate>, Finding> {
        let (Self { remote, path }, revision) = (self.clone(), Revision::Commit(id.to_string()));
        let checkout = match remote.checkout(
            id,
            if renderer.helm.values_files.is_some() {
                Path::new("")
            } else {
                &path
            },
        ) {
            Ok(checkout) => checkout,
            Err(Fault::Unavailable(problem)) => return Err(problem),
            Err(Fault::Invalid(problem)) => {
                return Ok(Arc::new(Candidate {
                    revision,
                    content: Content::Invalid(vec![problem]),
                    notices: Vec::new(),
                    home: Home::Repository(Box::new(self)),
                    questions: None,
                }));
            }
        };
        let mut notices: Vec<_> = checkout.notices(&path).collect();
        let content = match renderer.render(
            &Input::Checkout {
                root: checkout.root.clone(),
                path,
            },
            Some((revision.clone(), checkout.subject.clone())),
        ) {
            Ok((render, more)) => {
                notices.extend(more);
                Content::Rendered(render)
            }
            Err(problems) => Content::Invalid(problems),
        };
        Ok(Arc::new(Candidate {
            revision,
            content,
            notices,
            home: Home::Repository(Box::new(self)),
            questions: None,
        }))
    }
}
