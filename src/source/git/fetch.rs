//! Brings the commit of a ref into a clone, with no more history than is needed.

use std::{cell::Cell, sync::Arc, time::Instant};

use git2::{AutotagOption, ErrorClass, ErrorCode, FetchOptions, Oid, RemoteCallbacks, Repository};

use super::{
    Address, Remote,
    listing::Head,
    local_clone::{self, History, LocalClone},
    pace::Pace,
};
use crate::model::{digest, prelude::*};

enum Miss {
    TooLarge,
    /// The server cannot cut the history short.
    OnlyWhole,
    Failed(Finding),
}

impl From<Finding> for Miss {
    fn from(problem: Finding) -> Self {
        Self::Failed(problem)
    }
}

fn commit_named(repository: &Repository, name: &str) -> Result<Oid, git2::Error> {
    Ok(repository.revparse_single(name)?.peel_to_commit()?.id())
}

/// The clone's name for a ref. Refs of the same names could stand in each other's way.
fn local_name(name: &str) -> String {
    format!("refs/repot/followed/{}", digest(&name))
}

impl Remote {
    /// The commit that the ref has named at some moment from `since` on.
    pub fn fetch(&self, since: Instant) -> Result<Oid, Finding> {
        *self.under_way.lock() = Some((self.address.to_string(), Instant::now()));
        let commit = self.resolve(since);
        *self.under_way.lock() = None;
        commit
    }

    fn resolve(&self, since: Instant) -> Result<Oid, Finding> {
        let _alone = self.workspace.fetching.lock();
        let listing = self.listing(since);
        self.sighting.lock().listed = Some(listing.began);
        let head = self.head_in(&*listing.refs?)?;
        self.sighting.lock().head = head.clone();
        // libgit2 cuts no local history short, and a hash may lie anywhere in one.
        let history = match (&self.address, &head.name) {
            (Address::Local(_), _) | (_, None) => History::Whole,
            _ => self.history,
        };
        let (own, current) = (
            self.held.lock().clone(),
            self.workspace.clone.lock().clone(),
        );
        let suits = |clone: &Arc<LocalClone>| self.is_submodule || clone.history >= history;
        let current = if self.is_submodule {
            own.clone()
        } else {
            current
        }
        .filter(suits);
        for clone in current.iter().chain(&own.filter(suits)) {
            if let Ok(commit) = commit_named(&self.open_in(clone)?, &head.hash) {
                *self.held.lock() = Some(clone.clone());
                return Ok(commit);
            }
        }
        let asked = format!("{} {} {history:?}", self.address, self.wanted());
        if self.workspace.too_large.lock().get(&asked) == Some(&head.hash) {
            return Err(self.too_large());
        }
        let mut downloaded = Err(Miss::TooLarge);
        if let Some(clone) = current {
            downloaded = self.download(&clone, &head, History::Whole);
        }
        // An old clone may be full of history, and of what force-pushes have dropped.
        if matches!(downloaded, Err(Miss::TooLarge)) && !self.is_submodule {
            downloaded = self.clone_anew(&head, history);
        }
        downloaded.map_err(|miss| match miss {
            Miss::Failed(problem) => problem,
            Miss::TooLarge | Miss::OnlyWhole => {
                self.workspace.too_large.lock().insert(asked, head.hash);
                self.too_large()
            }
        })
    }

    fn clone_anew(&self, head: &Head, history: History) -> Result<Oid, Miss> {
        let clone = Arc::new(LocalClone::create(self.workspace.folder.path(), history)?);
        match self.download(&clone, head, history) {
            Err(Miss::OnlyWhole) => self.clone_anew(head, History::Whole),
            downloaded => downloaded.inspect(|_| *self.workspace.clone.lock() = Some(clone)),
        }
    }

    /// Only an empty clone is asked for less than all that it lacks: over HTTP, libgit2 cannot both
    /// negotiate at length and cut the history short.
    fn download(
        &self,
        clone: &Arc<LocalClone>,
        head: &Head,
        history: History,
    ) -> Result<Oid, Miss> {
        let (repository, pace) = (self.open_in(clone)?, Pace::start());
        let damaged = |cause: &str| Miss::Failed(self.discard(clone, cause));
        local_clone::merge_packs(&repository).map_err(|error| damaged(&error.to_string()))?;
        let mut link = self.link(&repository, &pace)?;
        let (before, received) = (clone.size(), Cell::new(0));
        let fits = || before + received.get() <= self.workspace.limit.as_u64();
        let mut callbacks = RemoteCallbacks::new();
        callbacks.transfer_progress(|progress| {
            received.set(progress.received_bytes() as u64);
            fits()
        });
        callbacks.sideband_progress(|report| {
            pace.hear(report);
            true
        });
        pace.start_download();
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(callbacks)
            .depth(history.depth())
            .download_tags(AutotagOption::None);
        let refspecs = match &head.name {
            Some(name) => vec![format!("+{name}:{}", local_name(name))],
            None => {
                (["heads", "tags"].map(|kind| format!("+refs/{kind}/*:refs/repot/{kind}/*"))).into()
            }
        };
        match link.0.fetch(&refspecs, Some(&mut options), None) {
            _ if !fits() => return Err(Miss::TooLarge),
            Ok(()) => {}
            Err(error) if error.class() != ErrorClass::Net => return Err(damaged(error.message())),
            Err(error) if error.code() == ErrorCode::Invalid && history != History::Whole => {
                return Err(Miss::OnlyWhole);
            }
            Err(error) => {
                // It costs little to make anew, and the server may not take a client that lacks history.
                if clone.history == History::Tip {
                    self.workspace.retire(clone);
                }
                return Err(self.explain(&error).into());
            }
        }
        let commit = self.arrived(&repository, head).map_err(|error| {
            use ErrorCode::{Ambiguous, InvalidSpec, NotFound, Peel};
            match error.code() {
                NotFound | InvalidSpec | Peel | Ambiguous if head.name.is_none() => {
                    self.absent().into()
                }
                _ => damaged(error.message()),
            }
        })?;
        *self.held.lock() = Some(clone.clone());
        Ok(commit)
    }

    /// The ref may have moved on since it was listed, and nobody may go back to what the list says.
    fn arrived(&self, repository: &Repository, head: &Head) -> Result<Oid, git2::Error> {
        let Some(name) = &head.name else {
            return commit_named(repository, &head.hash);
        };
        let hash = repository.refname_to_id(&local_name(name))?;
        self.sighting.lock().head.hash = hash.to_string();
        self.workspace.listing.send_modify(|listing| {
            if let Some(Ok(refs)) = listing.as_mut().map(|listing| &mut listing.refs) {
                let names = head.all_names.iter().map(|name| (name.clone(), hash));
                Arc::make_mut(refs).heads.extend(names);
            }
        });
        commit_named(repository, &hash.to_string())
    }

    /// Whether `old` is known to be in the history of `new`, which has been fetched. It downloads as
    /// much history as it takes to tell.
    pub fn descends(&self, new: Oid, old: Oid) -> Result<bool, Finding> {
        for history in [History::Tip, History::Recent, History::Whole] {
            if self
                .held
                .lock()
                .as_ref()
                .is_none_or(|own| own.history < history)
            {
                let deeper = Self {
                    history,
                    sighting: Arc::default(),
                    ..self.clone()
                };
                match deeper.fetch(self.listed().unwrap_or_else(Instant::now)) {
                    Err(problem) if problem.reason == Reason::LimitExceeded => break,
                    fetched => drop(fetched?),
                }
            }
            let repository = self.open_in(&*self.held()?)?;
            if repository.graph_descendant_of(new, old) == Ok(true) {
                return Ok(true);
            }
            if !repository.is_shallow() {
                break;
            }
        }
        Ok(false)
    }
}
