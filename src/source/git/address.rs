//! Where a repository is.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use percent_encoding::percent_decode_str;
use url::{Host, Position, Url};

use crate::model::prelude::*;

/// The starts of tokens that are written in the place of a URL's user. The `GitSync`'s schema has them too.
const TOKENS: [&str; 7] = [
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "ghr_",
    "github_pat_",
    "glpat-",
];

/// It holds no password. The user of an HTTP URL is never shown, since it may be a token all the same.
#[derive(Clone, Debug)]
pub enum Address {
    Web(Url),
    Ssh {
        /// The user, the host and the port, all three given.
        server: Url,
        /// As the server is told it: without a leading slash, it starts at the user's home.
        path: String,
    },
    Local(PathBuf),
}

impl Address {
    /// Gives `None` for what can only be a local path. It looks at no file.
    ///
    /// The errors do not quote the text, which may hold a password.
    pub fn remote(text: &str) -> Option<Result<Self, Finding>> {
        if !text.contains("://") {
            return scp_like(text).map(Ok);
        }
        let url = Url::parse(text).ok()?;
        let is_ssh = matches!(url.scheme(), "ssh" | "git+ssh");
        if url.password().is_some() || (is_token(url.username()) && !is_ssh) {
            let cause = "the repository's URL holds credentials";
            let remedy = "move them to REPOT_GIT_USERNAME and REPOT_GIT_PASSWORD, or to the Secret of secretRef";
            return Some(Err(Reason::InvalidSettings.finding(cause).remedy(remedy)));
        }
        if is_ssh {
            let path = percent_decode_str(url.path()).decode_utf8().ok()?;
            let home = path.strip_prefix('/').filter(|path| path.starts_with('~'));
            return ssh(&url, home.unwrap_or(&path)).map(Ok);
        }
        matches!(url.scheme(), "http" | "https").then_some(Ok(Self::Web(url)))
    }

    /// The server, unless the repository is local.
    pub fn url(&self) -> Option<&Url> {
        match self {
            Self::Web(url) | Self::Ssh { server: url, .. } => Some(url),
            Self::Local(_) => None,
        }
    }

    /// The path's parts, as a URL would spell them.
    pub fn segments(&self) -> Vec<String> {
        let path = match self {
            Self::Web(url) => url.path().into(),
            Self::Ssh { path, .. } => path.as_str().into(),
            Self::Local(path) => path.to_string_lossy(),
        };
        let parts = path.split('/').filter(|part| !part.is_empty());
        parts.map(|part| part.replace(' ', "%20")).collect()
    }

    /// Whether both name one repository, however they are spelt, and over whichever protocol.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other, self.url().zip(other.url())) {
            (Self::Local(own), Self::Local(other), _) => {
                own == other
                    || own
                        .canonicalize()
                        .is_ok_and(|own| other.canonicalize().is_ok_and(|other| own == other))
            }
            (.., Some((own, theirs))) => {
                let is_other_port = own.scheme() == theirs.scheme() && own.port() != theirs.port();
                !is_other_port && self.essence() == other.essence()
            }
            _ => false,
        }
    }

    /// The host and the path, without the parts that forges add for one protocol only.
    fn essence(&self) -> Vec<String> {
        let host = self.url().and_then(Url::host_str).unwrap_or_default();
        let site = ["ssh.", "altssh.", "www."]
            .iter()
            .find_map(|start| host.strip_prefix(start));
        let mut parts: Vec<_> = (self.segments().iter())
            .map(|part| percent_decode_str(part).decode_utf8_lossy().to_lowercase())
            .collect();
        if let Some(name) = parts.last_mut() {
            name.truncate(name.trim_end_matches(".git").len());
        }
        let count = parts.len();
        let is_added = |place: usize, part: &str| match (self, part) {
            (Self::Web(_), "scm") => place + 3 == count,
            (Self::Ssh { .. }, "v3") => place == 0 && count == 4,
            _ => matches!(part, "" | "_git"),
        };
        let numbered = parts.iter().enumerate();
        let kept = numbered.filter(|(place, part)| !is_added(*place, part));
        [site.unwrap_or(host).to_owned()]
            .into_iter()
            .chain(kept.map(|(_, part)| part.clone()))
            .collect()
    }

    /// The address of a submodule whose URL starts with `./` or `../`.
    pub(super) fn join(&self, relative: &str) -> Self {
        let join = |base: &str| {
            let mut parts: Vec<_> = base.trim_end_matches('/').split('/').collect();
            for part in relative.split('/') {
                match part {
                    ".." => drop(parts.pop_if(|part| !part.is_empty())),
                    "." | "" => {}
                    _ => parts.push(part),
                }
            }
            parts.join("/")
        };
        let mut joined = self.clone();
        match &mut joined {
            Self::Web(url) => url.set_path(&join(url.path())),
            Self::Ssh { path, .. } => *path = join(path),
            Self::Local(path) => *path = join(&path.to_string_lossy()).into(),
        }
        joined
    }
}

fn is_token(user: &str) -> bool {
    TOKENS.iter().any(|start| user.starts_with(start))
        || (user.len() >= 40 && user.bytes().all(|byte| byte.is_ascii_alphanumeric()))
}

/// `[USER@]HOST:PATH`. Without a user the host needs a dot, or any misspelt URL would be one.
fn scp_like(text: &str) -> Option<Address> {
    let end = text.find("]:").map(|at| at + 1).or(text.find(':'))?;
    let (server, path) = (&text[..end], &text[end + 1..]);
    if server.contains('/') || !server.contains(['@', '.']) || path.contains('@') {
        return None;
    }
    let url = Url::parse(&format!("ssh://{server}")).ok()?;
    ssh(&url, path).filter(|_| url.password().is_none())
}

fn ssh(url: &Url, path: &str) -> Option<Address> {
    let user = Some(url.username()).filter(|user| !user.is_empty());
    let (host, port) = (Host::parse(url.host_str()?).ok()?, url.port().unwrap_or(22));
    let server = Url::parse(&format!("ssh://{}@{host}:{port}", user.unwrap_or("git"))).ok()?;
    (!path.is_empty()).then(|| Address::Ssh {
        server,
        path: path.to_owned(),
    })
}

impl FromStr for Address {
    type Err = Finding;

    fn from_str(text: &str) -> Result<Self, Finding> {
        Self::remote(text).unwrap_or_else(|| {
            let path = match Url::parse(text) {
                Ok(url) if url.scheme() == "file" => url.to_file_path().ok(),
                _ if text.contains(':') && !Path::new(text).exists() => None,
                _ => std::path::absolute(text).ok(),
            };
            path.map(Self::Local).ok_or_else(|| {
                Reason::InvalidSettings
                    .finding("the repository is neither an HTTP, HTTPS or SSH URL nor a local path")
                    .remedy("use the repository's clone URL")
            })
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Web(url) => write!(f, "{}://{}", url.scheme(), &url[Position::BeforeHost..]),
            Self::Ssh { server, path } if path.starts_with('/') => write!(f, "{server}{path}"),
            Self::Ssh { server, path } if server.port() == Some(22) => {
                let host = server.host_str().unwrap_or_default();
                write!(f, "{}@{host}:{path}", server.username())
            }
            Self::Ssh { server, path } => write!(f, "{server}/{path}"),
            Self::Local(path) => path.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ssh_address_has_a_user_a_host_a_port_and_a_path() {
        for (text, server, path) in [
            (
                "git@Example.com:a/b.git",
                "ssh://git@example.com:22",
                "a/b.git",
            ),
            ("example.com:/srv/b", "ssh://git@example.com:22", "/srv/b"),
            ("me@[::1]:b", "ssh://me@[::1]:22", "b"),
            ("ssh://me@host:2222/a%20b", "ssh://me@host:2222", "/a b"),
            ("ssh://host/~me/b", "ssh://git@host:22", "~me/b"),
        ] {
            let Ok(Address::Ssh {
                server: url,
                path: found,
            }) = text.parse()
            else {
                panic!("{text}");
            };
            assert_eq!((url.as_str(), found.as_str()), (server, path));
        }
    }

    #[test]
    fn a_password_is_refused_and_not_repeated() {
        for text in [
            "ssh://me:hunter2@host/a",
            "https://:hunter2@host/a",
            "https://ghp_hunter2@host/a",
            "https://hunter2hunter2hunter2hunter2hunter2hunter2@host/a",
            "m.e:hunter2@host:a",
            "ftp://me:hunter2@host/a",
        ] {
            let problem = text.parse::<Address>().unwrap_err();
            assert!(!format!("{problem:?}").contains("hunter2"), "{text}");
        }
    }

    #[test]
    fn the_user_of_an_http_url_is_taken_and_not_shown() {
        let address: Address = "https://org@dev.azure.com/org/p/_git/r".parse().unwrap();
        assert_eq!(address.to_string(), "https://dev.azure.com/org/p/_git/r");
    }

    #[test]
    fn one_repository_has_many_spellings() {
        for (one, other, is_same) in [
            ("https://h/o/r.git", "https://me@H:443/O/r/", true),
            ("https://h/o/r", "git@h:o/r.git", true),
            ("http://h:3000/o/r", "ssh://git@h:2222/o/r.git", true),
            ("git@github.com:o/r", "https://www.github.com/o/r", true),
            (
                "https://o@dev.azure.com/o/a%20b/_git/r",
                "git@ssh.dev.azure.com:v3/o/a%20b/r",
                true,
            ),
            ("https://h/scm/p/r.git", "ssh://h:7999/p/r.git", true),
            ("/srv/r/", "file:///srv/r", true),
            ("https://h/o/r", "https://h/o/r2", false),
            ("https://h/o/r", "https://h/g/o/r", false),
            ("https://h/scm/r", "https://h/r", false),
            ("https://h/o/r", "https://g/o/r", false),
            ("https://h/o/r", "https://h:8443/o/r", false),
            ("https://h/o/r", "/o/r", false),
        ] {
            let [one, other] = [one, other].map(|text| text.parse::<Address>().unwrap());
            assert_eq!(
                [one.is_same(&other), other.is_same(&one)],
                [is_same; 2],
                "{one} {other}"
            );
        }
    }

    #[test]
    fn a_relative_url_stays_on_its_server() {
        for (base, relative, joined) in [
            ("https://h/a/b.git", "../c.git", "https://h/a/c.git"),
            ("https://h/a/b/", "./c", "https://h/a/b/c"),
            ("https://h/a", "../../..//other/c", "https://h/other/c"),
            ("git@h:a/b.git", "../../c/d.git", "git@h:c/d.git"),
            ("ssh://h:23/a/b", "../c", "ssh://git@h:23/a/c"),
        ] {
            let base: Address = base.parse().unwrap();
            assert_eq!(base.join(relative).to_string(), joined);
        }
    }
}
