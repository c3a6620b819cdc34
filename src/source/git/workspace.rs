//! The folder, the clone and the newest list of refs that the syncs of one repository share.

use std::{
    collections::HashMap,
    fs,
    os::unix::fs::PermissionsExt,
    sync::{Arc, Weak, atomic::AtomicBool},
    time::Instant,
};

use bytesize::ByteSize;
use git2::Oid;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::sync::watch;

use super::{listing::Head, local_clone::LocalClone, too_large::TooLarge};
use crate::{model::prelude::*, source::Access};

pub struct Workspace {
    pub(in crate::source) folder: TempDir,
    /// The most that a clone may take, and that a checkout may.
    pub(in crate::source) limit: ByteSize,
    /// Syncs wait here for each other's fetches, where that takes no thread.
    pub(super) door: Arc<tokio::sync::Mutex<()>>,
    /// The shallow one and the whole one that downloads go into. An earlier one lasts while a sync's commit is in it.
    pub(super) clones: Mutex<Vec<Arc<LocalClone>>>,
    /// Whether the server has refused a shallow download.
    pub(super) is_only_whole: AtomicBool,
    pub(super) listing: watch::Sender<Option<Listing>>,
    pub(super) too_large: Mutex<TooLarge>,
}

#[derive(Clone)]
pub(super) struct Listing {
    pub began: Instant,
    pub refs: Result<Arc<Refs>, Finding>,
    /// The Secret that it was asked with, which a failure may name.
    pub secret: String,
    /// A download that has failed with that Secret since.
    pub failure: Option<(Head, Finding)>,
}

#[derive(Clone)]
pub(super) struct Refs {
    /// By their full names.
    pub heads: HashMap<String, Oid>,
    /// The full name of the default branch.
    pub default: Option<String>,
}

impl Workspace {
    pub fn create(limit: ByteSize) -> Result<Arc<Self>, Finding> {
        let folder = tempfile::Builder::new()
            .prefix("repot-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()
            .map_err(|error| {
                Reason::LocalFailure
                    .finding(format!("cannot create a folder for the clone: {error}"))
                    .remedy("set TMPDIR to a folder that repot may write")
            })?;
        Ok(Arc::new(Self {
            folder,
            limit,
            door: Arc::default(),
            clones: Mutex::default(),
            is_only_whole: AtomicBool::default(),
            listing: watch::Sender::new(None),
            too_large: Mutex::default(),
        }))
    }
}

/// One for each address and set of credentials that a sync uses. So nobody reads what another's have fetched.
pub struct Workspaces {
    limit: ByteSize,
    in_use: Mutex<HashMap<(String, String), Weak<Workspace>>>,
}

impl Workspaces {
    pub fn new(limit: ByteSize) -> Self {
        Self {
            limit,
            in_use: Mutex::default(),
        }
    }

    pub fn of(&self, repo: &str, access: &Access) -> Result<Arc<Workspace>, Finding> {
        let key = (repo.to_owned(), access.fingerprint.clone());
        let mut in_use = self.in_use.lock();
        if let Some(shared) = in_use.get(&key).and_then(Weak::upgrade) {
            return Ok(shared);
        }
        in_use.retain(|_, workspace| workspace.strong_count() > 0);
        let workspace = Workspace::create(self.limit)?;
        in_use.insert(key, Arc::downgrade(&workspace));
        Ok(workspace)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Keys;

    #[test]
    fn no_other_user_can_enter_a_clone() {
        let workspace = Workspace::create(ByteSize::mib(1)).unwrap();
        let metadata = workspace.folder.path().metadata().unwrap();
        assert_eq!(metadata.permissions().mode() & 0o077, 0);
    }

    #[test]
    fn only_the_same_address_with_the_same_credentials_shares_a_workspace() {
        let workspaces = Workspaces::new(ByteSize::mib(1));
        let of = |repo, owner: &str, more: Option<&str>| {
            let keys = ["password"].into_iter().map(|key| (key, "a"));
            let keys = keys.chain(more.map(|key| (key, "b")));
            let keys = Keys {
                owner: owner.into(),
                data: keys
                    .map(|(key, value)| (key.into(), value.into()))
                    .collect(),
            };
            let access = Access::from_secret(Some(&keys), Arc::new(|_| Ok(())));
            workspaces.of(repo, &access.unwrap()).unwrap()
        };
        let first = of("one", "own", None);
        assert!(Arc::ptr_eq(&first, &of("one", "other", Some("token"))));
        assert!(!Arc::ptr_eq(&first, &of("two", "own", None)));
        let keys =
            "username password bearerToken identity known_hosts ca.crt caFile tls.crt keyFile";
        for key in keys.split(' ') {
            assert!(!Arc::ptr_eq(&first, &of("one", "own", Some(key))), "{key}");
        }
    }
}
