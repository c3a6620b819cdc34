//! What a branch would become if a pull request were merged into it.

use std::{sync::Arc, time::Instant};

use git2::{Oid, Repository, Signature, Time};

use super::{Fault, Remote};
use crate::model::prelude::*;

impl Remote {
    /// The same ref, fetched apart from this one, and with the whole history that a merge needs.
    pub fn for_merges(&self) -> Self {
        Self {
            needs_history: true,
            under_way: Arc::default(),
            held: Arc::new(self.held.lock().clone().into()),
            sighting: Arc::default(),
            ..self.clone()
        }
    }

    /// Whether the ref that was fetched last is this branch.
    pub fn is_branch(&self, name: &str) -> bool {
        let names = &self.sighting.lock().head.all_names;
        names.contains(&format!("refs/heads/{name}"))
    }

    /// A remote that is pinned to the merge of `head` into `base`, which has been fetched. It is `None` unless
    /// `head` is the tip of `branch` in this very repository, where only its writers can have put it.
    pub fn merge(&self, base: Oid, branch: &str, head: &str) -> Result<Option<Self>, Fault> {
        let at = |remote: &Self, reference: String| Self {
            reference: Some(reference),
            versions: None,
            signers: None,
            ..remote.for_merges()
        };
        let proposed = at(self, format!("refs/heads/{branch}"));
        let tip = match proposed.fetch(Instant::now()) {
            Ok(tip) if tip.to_string() == head => tip,
            Err(problem) if problem.reason != Reason::RefNotFound => return Err(problem.into()),
            _ => return Ok(None),
        };
        let clone = proposed.held()?;
        let repository = self.open_in(&clone)?;
        if let Some(signers) = &self.signers {
            let checked = signers.keyring()?.check(&repository, tip);
            checked.map_err(Fault::Invalid)?;
        }
        match merged(&repository, base, tip) {
            Ok(Some(commit)) => Ok(Some(at(&proposed, commit.to_string()))),
            Ok(None) => Err(Fault::Invalid(
                (Reason::InvalidManifest.finding("it conflicts with its base branch"))
                    .remedy("merge or rebase it"),
            )),
            Err(error) => Err(self.discard(&clone, error.message()).into()),
        }
    }
}

fn merged(repository: &Repository, base: Oid, tip: Oid) -> Result<Option<Oid>, git2::Error> {
    let (base, tip) = (repository.find_commit(base)?, repository.find_commit(tip)?);
    let mut index = repository.merge_commits(&base, &tip, None)?;
    if index.has_conflicts() {
        return Ok(None);
    }
    let tree = repository.find_tree(index.write_tree_to(repository)?)?;
    let author = Signature::new("repot", "repot@localhost", &Time::new(0, 0))?;
    let commit = repository.commit(None, &author, &author, "Merge", &tree, &[&base, &tip]);
    commit.map(Some)
}
