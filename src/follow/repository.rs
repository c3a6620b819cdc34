//! Fetches a repository, and renders each new commit.

use std::{
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use super::{Candidate, Content, Newest, off_the_runtime};
use crate::{
    model::{finding::Finding, manifest::Revision},
    render::{Input, Renderer},
    source::git::{Fault, Remote},
};

#[derive(Clone)]
pub struct Repository {
    pub(super) remote: Remote,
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
        let repository = self.clone();
        off_the_runtime(move || repository.read_blocking(known, &renderer)).await?
    }

    fn read_blocking(self, known: Newest, renderer: &Renderer) -> Result<Arc<Candidate>, Finding> {
        let Self { remote, path } = self.clone();
        let id = remote.fetch()?;
        let revision = Revision::Commit(id.to_string());
        if let Some(known) = known.filter(|it| it.revision == revision && it.is_valid()) {
            return Ok(known);
        }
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
                    repository: Some(self),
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
            repository: Some(self),
        }))
    }
}
