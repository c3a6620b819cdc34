//! What a sync follows: a Git repository, an artifact in a registry, or nothing but its charts.

use std::{sync::Arc, time::Instant};

use super::{
    Access, Versions,
    blocking::in_turn,
    git::{Checkout, Fault, Remote, Signers, Workspace},
    oci::{self, Artifact},
};
use crate::{cluster::Queue, model::prelude::*};

#[derive(Clone)]
pub enum Upstream {
    Git(Box<Remote>),
    Registry(Artifact),
    Nothing(Arc<Workspace>),
}

/// An upstream as a user writes it.
#[derive(Clone, Copy)]
pub struct Wanted<'a> {
    /// It is empty for none.
    pub repo: &'a str,
    pub reference: Option<&'a str>,
    pub semver: Option<&'a str>,
}

impl Wanted<'_> {
    pub fn is_git(self) -> bool {
        !self.repo.is_empty() && !self.repo.starts_with(oci::SCHEME)
    }
}

impl Upstream {
    pub fn new(
        wanted: Wanted,
        access: Access,
        signers: Option<Signers>,
        workspace: Arc<Workspace>,
    ) -> Result<Self, Finding> {
        let invalid = |cause: &str| Err(Reason::InvalidSettings.finding(cause));
        let versions = wanted.semver.map(Versions::parse).transpose()?;
        let reference = wanted.reference.map(str::to_owned);
        if versions.is_some() && reference.is_some() {
            return invalid("it has both a ref and a range of versions; keep one");
        }
        if wanted.is_git() {
            let mut remote =
                Remote::new(wanted.repo.parse()?, reference, access, signers, workspace);
            remote.versions = versions;
            return Ok(Self::Git(Box::new(remote)));
        }
        if signers.is_some() {
            return invalid(
                "repot verifies only the signatures of Git commits; pin an artifact by its digest",
            );
        }
        if wanted.repo.is_empty() {
            return Ok(Self::Nothing(workspace));
        }
        Artifact::new(wanted.repo, reference, versions, access, workspace).map(Self::Registry)
    }

    /// Its address and its ref.
    pub fn place(&self) -> (String, String) {
        match self {
            Self::Git(remote) => (remote.address.to_string(), remote.wanted()),
            Self::Registry(artifact) => (artifact.to_string(), artifact.wanted()),
            Self::Nothing(_) => Default::default(),
        }
    }

    /// The revision that it has named at some moment from `since` on. Charts alone have none before they
    /// are rendered.
    pub async fn fetch(&self, since: Instant) -> Result<Option<Revision>, Finding> {
        Ok(match self {
            Self::Git(remote) => {
                let commit = remote.in_turn(move |remote| remote.fetch(since)).await??;
                Some(Revision::Commit(commit.to_string()))
            }
            Self::Registry(artifact) => {
                let queue = Queue::Fetch(artifact.url().authority().to_owned());
                let artifact = artifact.clone();
                Some(Revision::Content(
                    in_turn(queue, move || artifact.fetch()).await??,
                ))
            }
            Self::Nothing(_) => None,
        })
    }

    /// The files of a revision that `fetch` has given. It blocks.
    pub fn checkout(&self, revision: Option<&Revision>) -> Result<Checkout, Fault> {
        let id = revision.map(Revision::id).unwrap_or_default();
        match self {
            Self::Git(remote) => remote.checkout(id.parse().expect("a fetch gives a hash")),
            Self::Registry(artifact) => artifact.checkout(id),
            Self::Nothing(workspace) => Ok(Checkout::empty(workspace)?),
        }
    }

    pub fn git(&self) -> Option<&Remote> {
        match self {
            Self::Git(remote) => Some(remote),
            Self::Registry(_) | Self::Nothing(_) => None,
        }
    }

    /// Whether `new` may follow `old`. Only Git has a history that can be rewritten.
    pub async fn continues(
        &self,
        new: &Revision,
        old: &Revision,
        events: &Sink,
    ) -> Result<bool, Finding> {
        let (Some(remote), Ok(new), Ok(old)) = (self.git(), new.id().parse(), old.id().parse())
        else {
            return Ok(self.git().is_none());
        };
        remote.watch(remote.descends(new, old), events).await
    }

    /// Whether another sync follows the same as this one, which has been fetched and is at `revision`.
    pub fn is_also(&self, other: Wanted, revision: &Revision) -> bool {
        match self {
            Self::Git(remote) => other.is_git() && remote.is_also(other, revision.id()),
            Self::Registry(artifact) => {
                other.repo.trim_end_matches('/') == artifact.to_string()
                    && other.semver.or(other.reference).unwrap_or(oci::LATEST) == artifact.wanted()
            }
            Self::Nothing(_) => false,
        }
    }
}
