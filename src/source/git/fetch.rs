//! Brings the commit of a ref into a clone, with no more history than is needed.

use std::{
    cell::Cell,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use git2::{AutotagOption, ErrorClass, ErrorCode, FetchOptions, Oid, RemoteCallbacks, Repository};

use super::{
    Address, Remote,
    listing::Head,
    local_clone::{self, LocalClone},
    pace::Pace,
    too_large::Download,
    workspace::Listing,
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
    /// The commit that the ref has named at some moment from `since` on. It belongs in [`Self::in_turn`].
    pub fn fetch(&self, since: Instant) -> Result<Oid, Finding> {
        self.timed(|| {
            let listing = self.listing(since);
            self.sighting.lock().listed = Some(listing.began);
            let head = self.head_in(&*listing.refs.clone()?)?;
            self.sighting.lock().head = head.clone();
            match &listing.failure {
                Some((failed, problem)) if *failed == head && self.fails_alike(&listing) => {
                    Err(problem.clone())
                }
                _ => self
                    .obtain(&head)
                    .inspect_err(|problem| self.share_failure(&head, problem)),
            }
        })
    }

    /// For a submodule. It asks the server only if the clone lacks the commit, and holds up no sync that does not need it.
    pub(super) fn fetch_pinned(&self, commit: Oid) -> Result<(), Finding> {
        let clone = self.held()?;
        let turn = clone.turn_of(&self.address.to_string());
        let has_it = || Ok::<_, Finding>(self.open_in(&clone)?.find_commit(commit).is_ok());
        if has_it()? {
            return Ok(());
        }
        let _alone = turn.lock();
        let head = Head {
            hash: commit.to_string(),
            ..Head::default()
        };
        self.timed(|| {
            let download = || match self.download(&clone, &head, 0) {
                // An old clone may be full of earlier commits, so a new one has a try.
                Err(Miss::TooLarge) if self.is_first_excess(&head) => {
                    clone.is_spoilt.store(true, Relaxed);
                    Err(self.too_large().into())
                }
                downloaded => downloaded,
            };
            if !has_it()? {
                self.unless_too_large(&head, 0, download)?;
            }
            has_it()?.then_some(()).ok_or_else(|| self.absent())
        })
    }

    /// Tells whether that much history fits.
    pub(super) fn deepen(&self, clone: &LocalClone, depth: i32) -> Result<bool, Finding> {
        let head = self.sighting.lock().head.clone();
        let download = || self.download(clone, &head, depth);
        match self.timed(|| self.unless_too_large(&head, depth, download)) {
            Err(problem) if problem.reason == Reason::LimitExceeded => Ok(false),
            deepened => deepened.map(|()| true),
        }
    }

    fn is_first_excess(&self, head: &Head) -> bool {
        let download = Download {
            may_fit_anew: true,
            ..self.download_of(head, 0)
        };
        let (mut too_large, now) = (self.workspace.too_large.lock(), Instant::now());
        let is_first = !too_large.has(&download, self.created, now);
        too_large.note(download, now);
        is_first
    }

    fn download_of(&self, head: &Head, depth: i32) -> Download {
        Download {
            address: self.address.to_string(),
            name: head.name.clone(),
            hash: head.hash.clone(),
            depth,
            may_fit_anew: false,
        }
    }

    fn timed<T>(&self, fetch: impl FnOnce() -> T) -> T {
        *self.under_way.lock() = Some((self.address.to_string(), Instant::now()));
        let result = fetch();
        *self.under_way.lock() = None;
        result
    }

    fn unless_too_large<T>(
        &self,
        head: &Head,
        depth: i32,
        download: impl FnOnce() -> Result<T, Miss>,
    ) -> Result<T, Finding> {
        let asked = self.download_of(head, depth);
        let too_large = &self.workspace.too_large;
        if too_large.lock().has(&asked, self.created, Instant::now()) {
            return Err(self.too_large());
        }
        download().map_err(|miss| match miss {
            Miss::Failed(problem) => problem,
            Miss::TooLarge | Miss::OnlyWhole => {
                too_large.lock().note(asked, Instant::now());
                self.too_large()
            }
        })
    }

    fn obtain(&self, head: &Head) -> Result<Oid, Finding> {
        // libgit2 cuts no local history short, and a hash may lie anywhere in one.
        let is_shallow = !self.needs_history
            && head.name.is_some()
            && !matches!(self.address, Address::Local(_))
            && !self.workspace.is_only_whole.load(Relaxed);
        let serves = |clone: &Arc<LocalClone>| {
            clone.is_shallow == is_shallow && !clone.is_spoilt.load(Relaxed)
        };
        let current = self
            .workspace
            .clones
            .lock()
            .iter()
            .find(|it| serves(it))
            .cloned();
        let own = self.held.lock().clone().filter(serves);
        for clone in current.iter().chain(&own) {
            if let Ok(commit) = commit_named(&self.open_in(clone)?, &head.hash) {
                *self.held.lock() = Some(clone.clone());
                return Ok(commit);
            }
        }
        let clone = self.unless_too_large(head, is_shallow.into(), || {
            match current.map(|clone| {
                self.download(&clone, head, is_shallow.into())
                    .map(|()| clone)
            }) {
                // An old clone may be full of earlier commits.
                None | Some(Err(Miss::TooLarge)) => self.clone_anew(head, is_shallow),
                Some(downloaded) => downloaded,
            }
        })?;
        let commit = self
            .arrived(&self.open_in(&clone)?, head)
            .map_err(|error| {
                use ErrorCode::{Ambiguous, InvalidSpec, NotFound, Peel};
                match error.code() {
                    NotFound | InvalidSpec | Peel | Ambiguous if head.name.is_none() => {
                        self.absent()
                    }
                    _ => self.discard(&clone, error.message()),
                }
            })?;
        *self.held.lock() = Some(clone);
        Ok(commit)
    }

    fn clone_anew(&self, head: &Head, is_shallow: bool) -> Result<Arc<LocalClone>, Miss> {
        let clone = Arc::new(LocalClone::create(
            self.workspace.folder.path(),
            is_shallow,
        )?);
        match self.download(&clone, head, is_shallow.into()) {
            Err(Miss::OnlyWhole) => {
                self.workspace.is_only_whole.store(true, Relaxed);
                return self.clone_anew(head, false);
            }
            downloaded => downloaded?,
        }
        let mut clones = self.workspace.clones.lock();
        clones.retain(|other| other.is_shallow != is_shallow);
        clones.push(clone.clone());
        Ok(clone)
    }

    /// `depth` is in commits. With 0, it brings all that the clone lacks.
    fn download(&self, clone: &LocalClone, head: &Head, depth: i32) -> Result<(), Miss> {
        let damaged = |cause: &str| Miss::Failed(self.discard(clone, cause));
        let repository = local_clone::prepare(self.open_in(clone)?, depth > 0);
        let (repository, pace) = (
            repository.map_err(|error| damaged(&error.to_string()))?,
            Pace::start(),
        );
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
            .depth(depth)
            .download_tags(AutotagOption::None);
        let everything =
            ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:refs/repot/{kind}/*"));
        let named = |name: &String| vec![format!("+{name}:{}", local_name(name))];
        let refspecs = head.name.as_ref().map_or(everything.into(), named);
        match link.0.fetch(&refspecs, Some(&mut options), None) {
            _ if !fits() => Err(Miss::TooLarge),
            Ok(()) => Ok(()),
            Err(error) if error.class() != ErrorClass::Net => Err(damaged(error.message())),
            Err(error) if error.code() == ErrorCode::Invalid && depth > 0 => Err(Miss::OnlyWhole),
            Err(error) => Err(self.explain(&error).into()),
        }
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

    /// Whether it asks for the same download as whoever has made the list, and would name the same Secret.
    fn fails_alike(&self, listing: &Listing) -> bool {
        listing.secret == self.access.secret_name && !self.needs_history
    }

    /// Those who have waited for the same download do not each repeat it.
    fn share_failure(&self, head: &Head, problem: &Finding) {
        self.workspace.listing.send_if_modified(|listing| {
            if let Some(listing) = listing.as_mut().filter(|listing| self.fails_alike(listing)) {
                listing.failure = Some((head.clone(), problem.clone()));
            }
            false
        });
    }
}
