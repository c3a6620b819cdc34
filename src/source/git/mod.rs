//! Follows one reference of a Git repository. Everything here blocks, unless it is `async`.

mod address;
mod checkout;
mod fetch;
mod footprint;
mod history;
mod known_hosts;
mod listing;
mod local_clone;
mod merge;
mod openpgp;
mod pace;
mod signers;
mod ssh;
mod submodule;
mod too_large;
mod transport;
mod web;
mod workspace;
mod writer;

use std::{
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use git2::{ErrorClass, Repository};
use parking_lot::Mutex;

use self::{listing::Head, local_clone::LocalClone, pace::Pace, transport::Link};
use super::{Access, Versions, Wanted, blocking::in_turn};
use crate::{
    cluster::Queue,
    model::{digest, prelude::*},
};

pub use address::Address;
pub use checkout::Checkout;
pub use footprint::Footprint;
pub use signers::Signers;
pub use transport::register_transport;
pub use workspace::{Workspace, Workspaces};
pub use writer::{BLOCK, Fault};

/// A fetch that lasts longer is spoken of.
const NOTABLE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Remote {
    pub address: Address,
    /// A branch, a tag or a commit. The default is the remote's `HEAD`.
    reference: Option<String>,
    /// In place of a ref: the highest tag in this range.
    pub(super) versions: Option<Versions>,
    access: Arc<Access>,
    signers: Option<Signers>,
    workspace: Arc<Workspace>,
    is_submodule: bool,
    /// The address that is being fetched, which may be a submodule's, and since when.
    under_way: Arc<Mutex<Option<(String, Instant)>>>,
    /// Whether only a whole clone serves it.
    needs_history: bool,
    /// The clone with the commit that was fetched last.
    held: Arc<Mutex<Option<Arc<LocalClone>>>>,
    sighting: Arc<Mutex<Sighting>>,
    created: Instant,
}

/// What the last fetch has seen of the ref, and when its list began.
#[derive(Default)]
struct Sighting {
    head: Head,
    listed: Option<Instant>,
}

/// The full names that a ref may be short for.
fn full_names(reference: &str) -> [String; 3] {
    ["", "refs/heads/", "refs/tags/"].map(|start| format!("{start}{reference}"))
}

fn is_hash(reference: &str) -> bool {
    (7..=40).contains(&reference.len()) && reference.chars().all(|c| c.is_ascii_hexdigit())
}

impl Remote {
    pub fn new(
        address: Address,
        reference: Option<String>,
        access: Access,
        signers: Option<Signers>,
        workspace: Arc<Workspace>,
    ) -> Self {
        Self {
            address,
            reference,
            versions: None,
            access: Arc::new(access),
            signers,
            workspace,
            is_submodule: false,
            under_way: Arc::default(),
            needs_history: false,
            held: Arc::default(),
            sighting: Arc::default(),
            created: Instant::now(),
        }
    }

    /// Its range or its ref.
    pub fn wanted(&self) -> String {
        let named = || self.reference.as_deref().unwrap_or("HEAD").to_owned();
        self.versions
            .as_ref()
            .map_or_else(named, ToString::to_string)
    }

    /// Whether another sync's repository and ref are this one's, which has been fetched and names `commit`.
    pub fn is_also(&self, other: Wanted, commit: &str) -> bool {
        let Wanted {
            repo,
            reference,
            semver,
        } = other;
        // Only a sync that may have a local path has another's looked up on this machine.
        let address = match self.address {
            Address::Local(_) => Some(repo.parse()),
            _ => Address::remote(repo),
        };
        let (other, sighting) = (reference.unwrap_or("HEAD"), self.sighting.lock());
        let names = &sighting.head.all_names;
        let is_same_ref = if semver.is_some() || self.versions.is_some() {
            semver == Some(&self.wanted())
        } else if names.is_empty() {
            is_hash(other) && commit.starts_with(&other.to_lowercase())
        } else {
            full_names(other).iter().any(|name| names.contains(name))
        };
        is_same_ref && matches!(address, Some(Ok(address)) if address.is_same(&self.address))
    }

    /// Waits for work that fetches, and says so if a fetch is slow.
    pub async fn watch<T>(&self, work: impl Future<Output = T>, events: &Sink) -> T {
        let (mut work, mut has_spoken) = (Box::pin(work), false);
        loop {
            if let Ok(result) = tokio::time::timeout(NOTABLE / 10, &mut work).await {
                return result;
            }
            let fetch = self.under_way.lock().clone();
            if let Some((address, _)) =
                fetch.filter(|(_, start)| !has_spoken && start.elapsed() >= NOTABLE)
            {
                has_spoken = true;
                events(Event::Warning(Reason::Progressing.finding(format!(
                    "the fetch of {address} has lasted {}, and goes on while it advances",
                    humantime::format_duration(NOTABLE)
                ))));
            }
        }
    }

    /// Runs work that may fetch, while no other sync fetches into its workspace. The syncs of one repository
    /// wait at its door before they wait for a turn, so that they hold up no other's.
    pub async fn in_turn<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> T + Send + 'static,
    ) -> Result<T, Finding> {
        let server = self.address.url().map(|url| url.authority().to_owned());
        let entered = self.workspace.door.clone().lock_owned().await;
        let remote = self.clone();
        let work = move || {
            let _entered = entered;
            work(&remote)
        };
        in_turn(Queue::Fetch(server.unwrap_or_default()), work).await
    }

    fn link<'a>(&self, repository: &'a Repository, pace: &Pace) -> Result<Link<'a>, Finding> {
        let link = Link::new(repository, &self.address, &self.access, pace);
        // To sign in is no part of the listing.
        pace.start_listing();
        link.map_err(|problem| problem.after(&format!("cannot fetch {}", self.address)))
    }

    fn too_large(&self) -> Finding {
        let whole = if self.is_submodule {
            "the repository with its submodule "
        } else {
            ""
        };
        Reason::LimitExceeded
            .finding(format!(
                "{whole}{} is larger than the limit of {}",
                self.address, self.workspace.limit
            ))
            .remedy("keep the manifests in a repository of their own, or raise --max-repo-size")
    }

    fn discard(&self, clone: &LocalClone, cause: &str) -> Finding {
        clone.is_spoilt.store(true, Ordering::Relaxed);
        Reason::FetchFailed.finding(format!(
            "the clone of {} has failed, and will be made anew: {}",
            self.address,
            cause.trim()
        ))
    }

    fn held(&self) -> Result<Arc<LocalClone>, Finding> {
        let held = self.held.lock().clone();
        held.ok_or_else(|| {
            Reason::FetchFailed.finding(format!("{} has not been fetched", self.address))
        })
    }

    /// Submodules' clones lie within the repository's, and count towards its size.
    fn open_in(&self, clone: &LocalClone) -> Result<Repository, Finding> {
        let module = (self.is_submodule).then(|| digest(&self.address.to_string()));
        local_clone::open(&clone.folder.path().join(module.as_deref().unwrap_or("own")))
    }

    fn explain(&self, error: &git2::Error) -> Finding {
        // libgit2 has no code for this, but quotes the name of the format.
        if error.class() != ErrorClass::Net && error.message().contains("'sha256") {
            return Reason::FetchFailed
                .finding(format!(
                    "{} is a SHA-256 repository, and repot reads only those with SHA-1",
                    self.address
                ))
                .remedy("push the files to one that is made with `git init --object-format=sha1`");
        }
        let cause = match &self.address {
            Address::Local(path) if !path.is_dir() => "there is no such folder",
            _ => error.message(),
        };
        Reason::FetchFailed.finding(format!("cannot fetch {}: {}", self.address, cause.trim()))
    }
}
