//! Follows one reference of a Git repository. Everything here blocks, unless it is `async`.

mod address;
mod checkout;
mod known_hosts;
mod openpgp;
mod signers;
mod ssh;
mod submodule;
mod transport;
mod web;

use std::{cell::Cell, fs, path::PathBuf, sync::Arc, time::Duration};

use bytesize::ByteSize;
use git2::{
    AutotagOption, Direction, ErrorClass, ErrorCode, FetchOptions, Oid, RemoteCallbacks, Repository,
};
use parking_lot::Mutex;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::Access;
use crate::model::{finding::Finding, manifest::Revision};
pub use address::Address;
pub use checkout::Fault;
pub use signers::Signers;
use transport::Link;
pub use transport::register_transport;

const FETCHED: &str = "refs/repot/fetched";
/// Each fetch adds a pack and its index, and libgit2 never merges them.
const MOST_PACKS: usize = 250;
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_mins(1);

/// A folder of one sync's own, for its clone and its checkouts.
pub struct Workspace {
    folder: TempDir,
    /// The most that the clone may take, and that a checkout may.
    limit: ByteSize,
    /// The head that did not fit, and whether that is sure, so that it is not downloaded again and again.
    too_large: Mutex<Option<(String, bool)>>,
}

impl Workspace {
    pub fn create(limit: ByteSize) -> Result<Arc<Self>, Finding> {
        let folder = tempfile::Builder::new()
            .prefix("repot-")
            .tempdir()
            .map_err(|error| {
                Finding::new(format!("cannot create a folder for the clone: {error}"))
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
            .filter_map(|it| fs::metadata(it.ok()?.path()).ok());
        files.filter(fs::Metadata::is_file).map(|it| it.len()).sum()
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
    pub reference: Option<String>,
    access: Arc<Access>,
    signers: Option<Signers>,
    workspace: Arc<Workspace>,
    is_submodule: bool,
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
            access: Arc::new(access),
            signers,
            workspace,
            is_submodule: false,
        }
    }

    /// The commit that the reference names now.
    pub fn fetch(&self) -> Result<Oid, Finding> {
        let packs = fs::read_dir(self.clone_path().join("objects/pack"));
        if packs.is_ok_and(|it| it.count() > 2 * MOST_PACKS) {
            self.workspace.discard_clone();
        }
        let repository = self.open()?;
        let commit = |name: &str| {
            repository
                .revparse_single(name)
                .and_then(|it| it.peel_to_commit())
                .map(|it| it.id())
        };
        let mut link =
            Link::new(&repository, &self.address, &self.access).map_err(|it| Finding {
                cause: format!("cannot fetch {}: {}", self.address, it.cause),
                ..it
            })?;
        let heads = link
            .0
            .connect_auth(Direction::Fetch, None, None)
            .and_then(|connection| {
                Ok(connection
                    .list()?
                    .iter()
                    .map(|head| (head.name().to_owned(), head.oid()))
                    .collect::<Vec<_>>())
            });
        let heads = heads.map_err(|it| self.explain(&it))?;

        let wanted = self.reference.as_deref().unwrap_or("HEAD");
        let names = [
            wanted.to_owned(),
            format!("refs/heads/{wanted}"),
            format!("refs/tags/{wanted}"),
        ];
        let is_hash =
            (7..=40).contains(&wanted.len()) && wanted.chars().all(|c| c.is_ascii_hexdigit());
        let absent = || match &self.reference {
            Some(_) => Finding::new(format!(
                "{} has no branch, tag or commit {wanted}",
                self.address
            ))
            .remedy("correct the ref"),
            None => Finding::new(format!(
                "{} has no commit on its default branch",
                self.address
            ))
            .remedy("push one, or name another ref"),
        };
        let (known, refspecs, fetched) = match heads
            .iter()
            .filter(|(name, _)| names.contains(name))
            .collect::<Vec<_>>()[..]
        {
            [(name, oid)] => (oid.to_string(), vec![format!("+{name}:{FETCHED}")], FETCHED),
            [] if is_hash => (
                wanted.to_owned(),
                ["heads", "tags"]
                    .map(|it| format!("+refs/{it}/*:refs/repot/{it}/*"))
                    .into(),
                wanted,
            ),
            [] => return Err(absent()),
            _ => {
                return Err(Finding::new(format!("{wanted} is both a branch and a tag"))
                    .remedy(format!("set the ref to {} or {}", names[1], names[2])));
            }
        };
        if let Ok(commit) = commit(&known) {
            return Ok(commit);
        }
        self.download(&mut link.0, &refspecs, &known)?;
        commit(fetched).map_err(|error| match error.code() {
            ErrorCode::NotFound
            | ErrorCode::InvalidSpec
            | ErrorCode::Peel
            | ErrorCode::Ambiguous
                if fetched != FETCHED =>
            {
                absent()
            }
            _ => self.discard(error.message()),
        })
    }

    fn download(
        &self,
        remote: &mut git2::Remote,
        refspecs: &[String],
        head: &str,
    ) -> Result<(), Finding> {
        let workspace = &self.workspace;
        let earlier = workspace.too_large.lock().clone().filter(|it| it.0 == head);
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
        let (path, new, old) = (
            self.workspace.clone_path(),
            new.id().parse(),
            old.id().parse(),
        );
        let descends = move || Repository::open_bare(path)?.graph_descendant_of(new?, old?);
        matches!(tokio::task::spawn_blocking(descends).await, Ok(Ok(true)))
    }

    fn too_large(&self) -> Finding {
        let whole = if self.is_submodule {
            "the repository with its submodule "
        } else {
            ""
        };
        Finding::new(format!(
            "{whole}{} is larger than the limit of {}",
            self.address, self.workspace.limit
        ))
        .remedy("keep the manifests in a repository of their own, or raise --max-repo-size")
    }

    fn discard(&self, cause: &str) -> Finding {
        self.workspace.discard_clone();
        Finding::new(format!(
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
            Finding::new(format!("cannot create the clone: {}", error.message()))
        })
    }

    fn explain(&self, error: &git2::Error) -> Finding {
        let cause = match &self.address {
            Address::Local(path) if !path.is_dir() => "there is no such folder",
            _ => error.message(),
        };
        Finding::new(format!("cannot fetch {}: {}", self.address, cause.trim()))
    }
}
