//! Where a repository is.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use url::Url;

use crate::model::finding::Finding;

/// It holds no password.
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
            Finding::new("the repository is neither an HTTP or HTTPS URL nor a local path")
                .remedy("use the repository's HTTPS clone URL")
        };
        match Url::parse(text) {
            Ok(url)
                if url.password().is_some()
                    || (!url.username().is_empty() && url.scheme() != "ssh") =>
            {
                Err(Finding::new("the repository's URL holds credentials")
                    .remedy("move them to REPOT_GIT_USERNAME and REPOT_GIT_PASSWORD, or to the Secret of secretRef"))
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
