//! Follows one reference of a Git repository. Everything here blocks, unless it is `async`.

mod address;
mod checkout;
mod known_hosts;
mod merge;
mod openpgp;
mod pace;
mod signers;
mod ssh;
mod submodule;
mod transport;
mod web;

use std::{
    cell::Cell,
    fs,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use git2::{
    AutotagOption, Direction, ErrorClass, ErrorCode, FetchOptions, Oid, RemoteCallbacks, Repository,
};
use parking_lot::Mutex;
use tempfile::TempDir;
use walkdir::WalkDir;

use self::{pace::Pace, transport::Link};
use super::{Access, Versions, Wanted};
use crate::model::prelude::*;

pub use address::Address;
pub use checkout::{BLOCK, Checkout, Fault};
pub use signers::Signers;
pub use transport::register_transport;

const FETCHED: &str = "refs/repot/fetched";
/// Each fetch adds a pack and its index, and libgit2 never merges them.
const MOST_PACKS: usize = 250;

/// A fetch that lasts longer is spoken of.
const NOTABLE: Duration = Duration::from_secs(10);

/// A folder of one sync's own, for its clone and its checkouts.
pub struct Workspace {
    pub(super) folder: TempDir,
    /// The most that the clone may take, and that a checkout may.
    pub(super) limit: ByteSize,
    /// The head that did not fit, and whether that is sure, so that it is not downloaded again and again.
    too_large: Mutex<Option<(String, bool)>>,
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
            too_large: Mutex::default(),
        }))
    }

    fn clone_path(&self) -> PathBuf {
        self.folder.path().join("clone")
    }

    fn clone_size(&self) -> u64 {
        let files = WalkDir::new(self.clone_path())
            .into_iter()
            .filter_map(|entry| fs::metadata(entry.ok()?.path()).ok());
        let plain = files.filter(fs::Metadata::is_file);
        plain.map(|metadata| metadata.len()).sum()
    }

    /// The next fetch starts afresh.
    fn discard_clone(&self) {
        let _ = fs::remove_dir_all(self.clone_path());
    }
}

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
    /// The remote's names for the ref that was fetched last: its full name, and `HEAD` if it is the default branch.
    names: Arc<Mutex<Vec<String>>>,
}

/// Each ref of a remote, by its full name.
type Heads = Vec<(String, Oid)>;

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
            names: Arc::default(),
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
        let (other, names) = (reference.unwrap_or("HEAD"), self.names.lock());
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

    /// The commit that the reference names now.
    pub fn fetch(&self) -> Result<Oid, Finding> {
        *self.under_way.lock() = Some((self.address.to_string(), Instant::now()));
        let commit = self.resolve(&Pace::start());
        *self.under_way.lock() = None;
        commit
    }

    /// The remote's refs, and the full name of its default branch.
    fn list(&self, link: &mut Link) -> Result<(Heads, Option<String>), Finding> {
        let connection = link.0.connect_auth(Direction::Fetch, None, None);
        let listed = connection.and_then(|connection| {
            let heads = connection.list()?.iter();
            let heads = heads.map(|head| (head.name().to_owned(), head.oid()));
            let default = connection.default_branch().ok();
            let default = default.map(|name| String::from_utf8_lossy(&name).into_owned());
            Ok((heads.collect(), default))
        });
        listed.map_err(|error| self.explain(&error))
    }

    fn resolve(&self, pace: &Pace) -> Result<Oid, Finding> {
        let packs = fs::read_dir(self.clone_path().join("objects/pack"));
        if packs.is_ok_and(|packs| packs.count() > 2 * MOST_PACKS) {
            self.workspace.discard_clone();
        }
        let repository = self.open()?;
        let commit = |name: &str| {
            let commit = repository.revparse_single(name)?.peel_to_commit();
            commit.map(|commit| commit.id())
        };
        let mut link = Link::new(&repository, &self.address, &self.access, pace)
            .map_err(|problem| problem.after(&format!("cannot fetch {}", self.address)))?;
        // To sign in is no part of the listing.
        pace.start_listing();
        let (heads, default) = self.list(&mut link)?;

        let tags = heads
            .iter()
            .filter_map(|(name, _)| name.strip_prefix("refs/tags/"));
        let wanted = &*match &self.versions {
            Some(versions) => {
                let unpeeled = tags.filter(|tag| !tag.ends_with("^{}"));
                format!("refs/tags/{}", versions.newest(unpeeled, &self.address)?)
            }
            None => self.wanted(),
        };
        let names = full_names(wanted);

        let matching = heads.iter().filter(|(name, _)| names.contains(name));
        let (known, refspecs, fetched) = match matching.collect::<Vec<_>>()[..] {
            [(name, oid)] => {
                *self.names.lock() = match default {
                    Some(branch) if name == "HEAD" || *name == branch => {
                        vec![branch, "HEAD".into()]
                    }
                    _ => vec![name.clone()],
                };
                (oid.to_string(), vec![format!("+{name}:{FETCHED}")], FETCHED)
            }
            [] if is_hash(wanted) => {
                let all =
                    ["heads", "tags"].map(|kind| format!("+refs/{kind}/*:refs/repot/{kind}/*"));
                (wanted.to_owned(), all.into(), wanted)
            }
            [] => return Err(self.absent()),
            _ => {
                return Err(Reason::RefNotFound
                    .finding(format!("{wanted} is both a branch and a tag"))
                    .remedy(format!("set the ref to {} or {}", names[1], names[2])));
            }
        };
        if let Ok(commit) = commit(&known) {
            return Ok(commit);
        }
        self.download(&mut link.0, &refspecs, &known, pace)?;
        commit(fetched).map_err(|error| {
            use ErrorCode::{Ambiguous, InvalidSpec, NotFound, Peel};
            match error.code() {
                NotFound | InvalidSpec | Peel | Ambiguous if fetched != FETCHED => self.absent(),
                _ => self.discard(error.message()),
            }
        })
    }

    fn absent(&self) -> Finding {
        let (lack, remedy) = match &self.reference {
            Some(wanted) => (format!("branch, tag or commit {wanted}"), "correct the ref"),
            None => (
                "commit on its default branch".to_owned(),
                "push one, or name another ref",
            ),
        };
        let cause = format!("{} has no {lack}", self.address);
        Reason::RefNotFound.finding(cause).remedy(remedy)
    }

    fn download(
        &self,
        remote: &mut git2::Remote,
        refspecs: &[String],
        head: &str,
        pace: &Pace,
    ) -> Result<(), Finding> {
        let workspace = &self.workspace;
        let earlier = workspace
            .too_large
            .lock()
            .clone()
            .filter(|known| known.0 == head);
        if let Some((_, true)) = earlier {
            return Err(self.too_large());
        }
        let (before, received) = (workspace.clone_size(), Cell::new(0));
        let fits = |size: u64| size <= workspace.limit.as_u64();
        let mut callbacks = RemoteCallbacks::new();
        callbacks.transfer_progress(|progress| {
            received.set(progress.received_bytes() as u64);
            fits(before + received.get())
        });
        callbacks.sideband_progress(|report| {
            pace.hear(report);
            true
        });
        pace.start_download();
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(callbacks)
            .download_tags(AutotagOption::None);
        let fetched = remote.fetch(refspecs, Some(&mut options), None);
        if !fits(before + received.get()) {
            // An old clone may be full of what force-pushes have dropped, so a new one has a try.
            let is_sure = earlier.is_some() || !fits(received.get());
            *workspace.too_large.lock() = Some((head.to_owned(), is_sure));
            workspace.discard_clone();
            return Err(self.too_large());
        }
        fetched.map_err(|error| match error.class() {
            ErrorClass::Net => self.explain(&error),
            _ => self.discard(error.message()),
        })
    }

    /// Whether `old` is known to be in the history of `new`, which has been fetched.
    pub async fn descends(&self, new: &Revision, old: &Revision) -> bool {
        let path = self.workspace.clone_path();
        let new = new.id().parse();
        let old = old.id().parse();
        let descends = move || Repository::open_bare(path)?.graph_descendant_of(new?, old?);
        matches!(tokio::task::spawn_blocking(descends).await, Ok(Ok(true)))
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

    fn discard(&self, cause: &str) -> Finding {
        self.workspace.discard_clone();
        Reason::FetchFailed.finding(format!(
            "the clone of {} has failed, and will be made anew: {}",
            self.address,
            cause.trim()
        ))
    }

    fn open(&self) -> Result<Repository, Finding> {
        let path = self.clone_path();
        let opened = Repository::open_bare(&path).or_else(|_| {
            let _ = fs::remove_dir_all(&path);
            Repository::init_bare(&path)
        });
        opened.map_err(|error: git2::Error| {
            Reason::LocalFailure.finding(format!("cannot create the clone: {}", error.message()))
        })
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

#[test]
fn no_other_user_can_enter_a_clone() {
    let workspace = Workspace::create(ByteSize::mib(1)).unwrap();
    let mode = workspace
        .folder
        .path()
        .metadata()
        .unwrap()
        .permissions()
        .mode();
    assert_eq!(mode & 0o077, 0);
}
