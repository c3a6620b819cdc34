//! Follows one reference of a Git repository. Everything here blocks, unless it is `async`.

mod address;
mod checkout;

use std::{cell::Cell, fs, path::PathBuf, sync::Arc};

use bytesize::ByteSize;
use git2::{
    AutotagOption, Cred, Direction, ErrorClass, ErrorCode, FetchOptions, Oid, ProxyOptions,
    RemoteCallbacks, Repository,
};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tempfile::TempDir;
use walkdir::WalkDir;

use super::Credential;
use crate::model::{finding::Finding, manifest::Revision};
pub use address::Address;
pub use checkout::Checkout;

const FETCHED: &str = "refs/repot/fetched";

/// Sets libgit2's timeouts, of which it has none by default.
///
/// # Safety
///
/// They are global, so no other thread may be using libgit2.
pub unsafe fn set_timeouts() -> Result<(), git2::Error> {
    // SAFETY: passed on to the caller.
    unsafe {
        git2::opts::set_server_connect_timeout_in_milliseconds(10_000)?;
        git2::opts::set_server_timeout_in_milliseconds(60_000)
    }
}

/// A folder of one sync's own, for its clone and its checkouts.
pub struct Workspace {
    folder: TempDir,
    /// The most that the clone may take, and that a checkout may.
    limit: ByteSize,
    /// The head that did not fit, so that it is not downloaded again and again.
    too_large: Mutex<Option<String>>,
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
    pub username: Option<Credential>,
    pub password: Option<Credential>,
    pub workspace: Arc<Workspace>,
}

impl Remote {
    /// The commit that the reference names now.
    pub fn fetch(&self) -> Result<Oid, Finding> {
        let repository = self.open()?;
        let commit = |name: &str| {
            repository
                .revparse_single(name)
                .and_then(|it| it.peel_to_commit())
                .map(|it| it.id())
        };
        let mut remote = repository
            .remote_anonymous(&self.address.to_string())
            .map_err(|it| self.explain(&it))?;
        let heads = remote
            .connect_auth(Direction::Fetch, Some(self.callbacks()?), Some(proxy()))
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
        self.download(&mut remote, &refspecs, &known)?;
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
        if workspace.too_large.lock().as_deref() == Some(head) {
            return Err(self.too_large());
        }
        let (before, received) = (workspace.clone_size(), Cell::new(0));
        let fits = |size: u64| size <= workspace.limit.as_u64();
        let mut callbacks = self.callbacks()?;
        callbacks.transfer_progress(|progress| {
            received.set(progress.received_bytes() as u64);
            fits(before + received.get())
        });
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(callbacks)
            .proxy_options(proxy())
            .download_tags(AutotagOption::None);
        let fetched = remote.fetch(refspecs, Some(&mut options), None);
        if !fits(before + received.get()) {
            // An old clone may be full of what force-pushes have dropped, so a new one has a try.
            *workspace.too_large.lock() = (!fits(received.get())).then(|| head.to_owned());
            workspace.discard_clone();
            return Err(self.too_large());
        }
        fetched.map_err(|error| match error.class() {
            ErrorClass::Net | ErrorClass::Http | ErrorClass::Ssl => self.explain(&error),
            _ => self.discard(error.message()),
        })
    }

    pub fn checkout(&self, commit: Oid) -> Result<Checkout, Finding> {
        let Workspace { folder, limit, .. } = &*self.workspace;
        match Checkout::write(&self.open()?, commit, folder.path(), *limit) {
            Ok(checkout) => checkout.ok_or_else(|| self.too_large()),
            Err(error) => Err(self.discard(&error.to_string())),
        }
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
        Finding::new(format!(
            "{} is larger than the limit of {}",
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
        let path = self.workspace.clone_path();
        let opened = Repository::open_bare(&path).or_else(|_| {
            self.workspace.discard_clone();
            let repository = Repository::init_bare(&path)?;
            // A redirect to another host would be given the password.
            repository
                .config()?
                .set_bool("http.followRedirects", false)?;
            Ok(repository)
        });
        opened.map_err(|error: git2::Error| {
            Finding::new(format!("cannot create the clone: {}", error.message()))
        })
    }

    fn callbacks<'a>(&self) -> Result<RemoteCallbacks<'a>, Finding> {
        let [username, password] = [&self.username, &self.password]
            .map(|it| it.as_ref().map(Credential::read).transpose());
        let (username, mut password) = (username?.unwrap_or_else(|| "git".into()), password?);
        let mut callbacks = RemoteCallbacks::new();
        // libgit2 asks again for as long as it gets an answer.
        callbacks.credentials(move |_, _, _| match password.take() {
            Some(password) => {
                Cred::userpass_plaintext(username.expose_secret(), password.expose_secret())
            }
            None => Err(git2::Error::new(
                ErrorCode::Auth,
                ErrorClass::Http,
                "no further credentials",
            )),
        });
        Ok(callbacks)
    }

    fn explain(&self, error: &git2::Error) -> Finding {
        let refused = self
            .password
            .as_ref()
            .map(|it| format!("it does not accept {}", it.origin));
        let cause = match error.code() {
            ErrorCode::Auth => refused.as_deref().unwrap_or(
                "it needs a token or password, in REPOT_GIT_PASSWORD or the Secret of secretRef",
            ),
            ErrorCode::Certificate => {
                "its certificate is not trusted; SSL_CERT_FILE can name its authority"
            }
            _ if matches!(&self.address, Address::Local(path) if !path.is_dir()) => {
                "there is no such folder"
            }
            _ => error.message(),
        };
        Finding::new(format!("cannot fetch {}: {}", self.address, cause.trim()))
    }
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}
