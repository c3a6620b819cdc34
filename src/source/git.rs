//! Follows one reference of a Git repository. Everything here blocks.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
    str::FromStr,
};

use git2::{
    AutotagOption, Cred, Direction, ErrorCode, FetchOptions, Oid, ProxyOptions, RemoteCallbacks,
    Repository, TreeWalkMode, TreeWalkResult, build::CheckoutBuilder,
};
use secrecy::ExposeSecret;
use tempfile::TempDir;
use url::Url;

use super::Credential;
use crate::model::finding::{Finding, Origin};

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

/// Where a repository is. It holds no password.
#[derive(Clone, Debug)]
pub enum Address {
    Web(Url),
    Local(PathBuf),
}

impl FromStr for Address {
    type Err = Finding;

    /// The errors do not quote the text, which may hold a password.
    fn from_str(text: &str) -> Result<Self, Finding> {
        let unsupported = || {
            Finding::new("--repo is neither an HTTP or HTTPS URL nor a local path")
                .remedy("use the repository's HTTPS clone URL")
        };
        match Url::parse(text) {
            Ok(url)
                if url.password().is_some()
                    || (!url.username().is_empty() && url.scheme() != "ssh") =>
            {
                Err(Finding::new("--repo holds credentials")
                    .remedy("move them to REPOT_GIT_USERNAME and REPOT_GIT_PASSWORD"))
            }
            Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(Self::Web(url)),
            Ok(url) if url.scheme() == "file" => url
                .to_file_path()
                .map(Self::Local)
                .map_err(|()| unsupported()),
            _ if text.contains(':') && !Path::new(text).exists() => Err(unsupported()),
            _ => std::path::absolute(text)
                .map(Self::Local)
                .map_err(|_| unsupported()),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Web(url) => url.fmt(f),
            Self::Local(path) => path.display().fmt(f),
        }
    }
}

#[derive(Clone)]
pub struct Remote {
    pub address: Address,
    /// A branch, a tag or a commit. The default is the remote's `HEAD`.
    pub reference: Option<String>,
    pub username: Option<Credential>,
    pub password: Option<Credential>,
    /// A folder of this sync's own, for its clone and its checkouts.
    pub workspace: PathBuf,
}

/// The files of one commit.
pub struct Checkout {
    _folder: TempDir,
    /// A canonical path.
    pub root: PathBuf,
    /// The paths of the submodules, which are not fetched.
    pub submodules: Vec<PathBuf>,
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
            .remedy("correct --ref"),
            None => Finding::new(format!(
                "{} has no commit on its default branch",
                self.address
            ))
            .remedy("push one, or set --ref"),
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
                    .remedy(format!("set --ref to {} or {}", names[1], names[2])));
            }
        };
        if let Ok(commit) = commit(&known) {
            return Ok(commit);
        }
        let mut options = FetchOptions::new();
        options
            .remote_callbacks(self.callbacks()?)
            .proxy_options(proxy())
            .download_tags(AutotagOption::None);
        remote
            .fetch(&refspecs, Some(&mut options), None)
            .map_err(|it| self.explain(&it))?;
        commit(fetched).map_err(|_| absent())
    }

    pub fn checkout(&self, commit: Oid) -> Result<Checkout, Finding> {
        let failed = |cause: &str| Finding::new(format!("cannot check out the commit: {cause}"));
        let repository = self.open()?;
        let folder = TempDir::new_in(&self.workspace).map_err(|it| failed(&it.to_string()))?;
        let root = fs::canonicalize(folder.path()).map_err(|it| failed(&it.to_string()))?;
        let mut submodules = Vec::new();
        let written = repository
            .find_commit(commit)
            .and_then(|it| it.tree())
            .and_then(|tree| {
                let mut options = CheckoutBuilder::new();
                repository.checkout_tree(
                    tree.as_object(),
                    Some(
                        options
                            .target_dir(&root)
                            .force()
                            .update_index(false)
                            .disable_filters(true),
                    ),
                )?;
                tree.walk(TreeWalkMode::PreOrder, |parent, entry| {
                    if entry.kind() == Some(git2::ObjectType::Commit) {
                        submodules.push(
                            Path::new(parent).join(&*String::from_utf8_lossy(entry.name_bytes())),
                        );
                    }
                    TreeWalkResult::Ok
                })
            });
        written.map_err(|it| failed(it.message()))?;
        Ok(Checkout {
            _folder: folder,
            root,
            submodules,
        })
    }

    fn open(&self) -> Result<Repository, Finding> {
        let path = self.workspace.join("clone");
        let opened = Repository::open_bare(&path).or_else(|_| {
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

    fn callbacks(&self) -> Result<RemoteCallbacks<'static>, Finding> {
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
                git2::ErrorClass::Http,
                "no further credentials",
            )),
        });
        Ok(callbacks)
    }

    fn explain(&self, error: &git2::Error) -> Finding {
        let cause = match error.code() {
            ErrorCode::Auth if self.password.is_some() => {
                "it does not accept REPOT_GIT_USERNAME and REPOT_GIT_PASSWORD"
            }
            ErrorCode::Auth => "it needs a token or password in REPOT_GIT_PASSWORD",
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

impl Checkout {
    /// Names the submodules under a path.
    pub fn notices(&self, path: &Path) -> impl Iterator<Item = Finding> {
        let inside = self
            .submodules
            .iter()
            .filter(move |it| it.starts_with(path.strip_prefix(".").unwrap_or(path)));
        inside.map(|it| {
            Finding::new("skipped: it is a submodule").at(Origin::file(&it.to_string_lossy()))
        })
    }
}

fn proxy() -> ProxyOptions<'static> {
    let mut options = ProxyOptions::new();
    options.auto();
    options
}
