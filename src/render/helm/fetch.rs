//! Gets charts from HTTP and OCI repositories.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tempfile::TempDir;
use url::Url;

use crate::{
    model::{digest, prelude::*, secret},
    render::{
        job::Job,
        program::{Ended, Purpose},
        stage::{unwritable, write},
    },
};

/// Docker Hub has several hosts, and its login is kept under none of them.
const DOCKER_HUB: [&str; 3] = ["docker.io", "registry-1.docker.io", "index.docker.io"];
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

/// A chart in a repository, and where its archive belongs.
pub struct Remote {
    pub place: PathBuf,
    pub repo: String,
    pub name: String,
    pub version: String,
}

impl Remote {
    pub fn new(place: PathBuf, repo: &str, name: &str, version: &str) -> Self {
        Self {
            place,
            repo: repo.to_owned(),
            name: name.to_owned(),
            version: version.to_owned(),
        }
    }
}

pub fn is_exact(version: &str) -> bool {
    let mut parts = version.trim_start_matches('v').split(['-', '+']);
    let numbers = parts.next().unwrap_or_default().split('.');
    !version.contains([' ', '|', ','])
        && numbers
            .map(|number| number.parse::<u64>().is_ok())
            .eq([true; 3])
}

/// The name under which Helm looks for a host's login.
fn login_key(url: &Url) -> &str {
    if url.scheme() == "oci" && DOCKER_HUB.contains(&url.authority()) {
        DOCKER_HUB_KEY
    } else {
        url.authority()
    }
}

/// The runs of Helm that ask a repository for one chart. An index is fetched once for them all.
pub struct Visit<'a> {
    job: &'a Job<'a>,
    repo: &'a str,
    url: Url,
    chart: &'a str,
    /// Or a range.
    version: &'a str,
    purpose: Purpose,
    folder: TempDir,
}

impl Visit<'_> {
    pub fn is_oci(&self) -> bool {
        self.url.scheme() == "oci"
    }

    pub fn helm(&self, arguments: &[&str]) -> Result<Vec<u8>, Finding> {
        let Self {
            job,
            repo,
            chart,
            version,
            ..
        } = self;
        let home = job.home()?;
        job.sign_in(repo, &self.url, home.path())?;
        let mut helm = job.helm_program(home.path())?.online();
        helm.purpose = self.purpose;
        // The index of a large repository does not belong in memory.
        helm.command
            .env("HELM_CONFIG_HOME", home.path())
            .env("HELM_CACHE_HOME", self.folder.path().join("cache"))
            .args(arguments);
        let output = job.execute(helm, &[]).and_then(Ended::output);
        let words = format!("cannot fetch the chart {chart} {version} from {repo}");
        output.map_err(|problem| problem.after(&words))
    }

    /// The archive lasts as long as the visit.
    pub fn download(&self, version: &str) -> Result<PathBuf, Finding> {
        let destination = format!("--destination={}", self.folder.path().display());
        let wanted = format!("--version={version}");
        if self.is_oci() {
            let is_local = matches!(
                self.url.host_str(),
                Some("localhost" | "127.0.0.1" | "[::1]")
            );
            let source = format!("{}/{}", self.repo.trim_end_matches('/'), self.chart);
            let plain = format!("--plain-http={is_local}");
            let pulled = self.helm(&["pull", &source, &wanted, &destination, &plain]);
            pulled.map_err(|problem| match problem.reason {
                Reason::NoChartVersion => problem.remedy(
                    "correct the range, or name an exact version: no range finds a tag that begins with v",
                ),
                _ => problem,
            })?;
        } else {
            self.helm(&[
                "pull",
                &format!("repo/{}", self.chart),
                &wanted,
                &destination,
            ])?;
        }
        let files = fs::read_dir(&self.folder).map_err(unwritable)?.flatten();
        let pulled = files.map(|file| file.path()).find(|file| file.is_file());
        Ok(pulled.unwrap_or_default())
    }
}

impl Job<'_> {
    /// A login goes only to the host of its own repository, and never from HTTPS down to HTTP.
    fn login_for(&self, url: &Url) -> Result<Option<[SecretString; 2]>, Finding> {
        let is_for_it = |own: &Url| {
            (own.authority() == url.authority() || login_key(own) == login_key(url))
                && (url.scheme() != "http" || own.scheme() == "http")
        };
        let logins = self.renderer.logins.iter();
        let logins = logins.filter_map(|(repo, login)| Some((Url::parse(repo).ok()?, login)));
        let fitting = logins.filter(|(own, _)| is_for_it(own));
        fitting
            .min_by_key(|(own, _)| own != url)
            .map(|(_, login)| login)
            .map(|[username, password]| Ok([username.read()?, password.read()?]))
            .transpose()
    }

    /// Puts the archive of a chart in its place. Its version is no range.
    pub(super) fn pull(&self, remote: &Remote) -> Result<(), Finding> {
        let archive = self.cached(&remote.repo, &remote.name, &remote.version)?;
        if !archive.exists() {
            let visit = self.visit(
                &remote.repo,
                &remote.name,
                &remote.version,
                Purpose::Download,
            )?;
            let pulled = visit.download(&remote.version)?;
            fs::rename(pulled, &archive).map_err(unwritable)?;
        }
        write(&remote.place, fs::read(archive).map_err(unwritable)?)
    }

    /// The place of a chart in this sync's own cache.
    pub(super) fn cached(
        &self,
        repo: &str,
        chart: &str,
        version: &str,
    ) -> Result<PathBuf, Finding> {
        let name = format!("{}.tgz", digest(&(repo, chart, version)));
        Ok(self.renderer.cache()?.join(name))
    }

    pub(super) fn visit<'a>(
        &'a self,
        repo: &'a str,
        chart: &'a str,
        version: &'a str,
        purpose: Purpose,
    ) -> Result<Visit<'a>, Finding> {
        let url = Url::parse(repo).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https" | "oci") && !url.authority().contains('@')
        });
        let cause = format!(
            "the repository of the chart {chart} is not an http, https or oci URL without credentials"
        );
        let url = url.ok_or_else(|| Reason::InvalidChart.finding(cause))?;
        (self.renderer.admit)(&url)?;
        let visit = Visit {
            job: self,
            repo,
            url,
            chart,
            version,
            purpose,
            folder: tempfile::tempdir_in(self.renderer.cache()?).map_err(unwritable)?,
        };
        if !visit.is_oci() {
            visit.helm(&["repo", "update", "repo"])?;
        }
        Ok(visit)
    }

    /// Writes Helm's settings for a repository, with the login if it is to have it.
    fn sign_in(&self, repo: &str, url: &Url, home: &Path) -> Result<(), Finding> {
        let login = self.login_for(url)?;
        let [username, password] = login.as_ref().map_or([""; 2], |parts| {
            parts.each_ref().map(ExposeSecret::expose_secret)
        });
        let hushed = secret::whole(password.as_bytes());
        self.secrets.borrow_mut().hushed.extend(hushed);
        if url.scheme() != "oci" {
            let entry =
                json!({"name": "repo", "url": repo, "username": username, "password": password});
            let settings = json!({"repositories": [entry]});
            return write(&home.join("repositories.yaml"), settings.to_string());
        }
        let auth = json!({"auth": STANDARD.encode(format!("{username}:{password}"))});
        let keys = login.iter().flat_map(|_| [url.authority(), login_key(url)]);
        let auths: Value = keys.map(|key| (key, auth.clone())).collect();
        write(
            &home.join("registry/config.json"),
            json!({"auths": auths}).to_string(),
        )
    }
}
