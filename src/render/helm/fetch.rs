//! Gets charts from HTTP and OCI repositories, and a chart's dependencies by its `Chart.lock`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use url::Url;

use crate::{
    model::{digest, finding::Finding, object::Json, settings::is_dns_label},
    render::{
        Job,
        program::Program,
        stage::{Stage, unwritable, write},
        yaml,
    },
};

fn is_exact(version: &str) -> bool {
    let core = version
        .trim_start_matches('v')
        .split(['-', '+'])
        .next()
        .unwrap_or_default();
    !version.contains(' ')
        && core
            .split('.')
            .map(|it| it.parse::<u64>().is_ok())
            .eq([true; 3])
}

impl Job<'_> {
    /// The one document of a chart's file, or `null` if there is no such file.
    pub(super) fn metadata(&self, file: &Path) -> Result<Value, Finding> {
        if !file.exists() {
            return Ok(Value::Null);
        }
        self.input.confine(file)?;
        let file = self.input.read(file, false)?;
        Ok(yaml::generated(&file.name, &file.text)?
            .pop()
            .map(|it| it.value)
            .unwrap_or_default())
    }

    /// The sync's login goes only to the host of its own repository, and never from HTTPS down to HTTP.
    fn login_for(&self, url: &Url) -> Result<Option<[SecretString; 2]>, Finding> {
        let own = self
            .renderer
            .helm
            .repo
            .as_deref()
            .and_then(|it| Url::parse(it).ok());
        let is_own = own.is_some_and(|it| {
            it.authority() == url.authority() && (url.scheme() != "http" || it.scheme() == "http")
        });
        let login = self.renderer.login.as_ref().filter(|_| is_own);
        login
            .map(|[username, password]| Ok([username.read()?, password.read()?]))
            .transpose()
    }

    /// The archive of a chart, in this sync's own cache.
    pub(super) fn pull(&self, repo: &str, chart: &str, version: &str) -> Result<PathBuf, Finding> {
        let url = Url::parse(repo).ok().filter(|it| {
            matches!(it.scheme(), "http" | "https" | "oci") && !it.authority().contains('@')
        });
        let url = url.ok_or_else(|| Finding::new(format!("the repository of the chart {chart} is not an http, https or oci URL without credentials")))?;
        (self.renderer.admit)(&url)?;
        let archive = self
            .renderer
            .cache()?
            .join(format!("{}.tgz", digest(&(repo, chart, version))));
        if archive.exists() && is_exact(version) {
            return Ok(archive);
        }
        let login = self.login_for(&url)?;
        let [username, password] = login
            .as_ref()
            .map_or([""; 2], |it| it.each_ref().map(ExposeSecret::expose_secret));
        self.secrets
            .borrow_mut()
            .extend(login.is_some().then(|| password.to_owned()));
        let (home, into) = (
            self.home()?,
            tempfile::tempdir_in(self.renderer.cache()?).map_err(unwritable)?,
        );
        let helm = |arguments: &[&str]| {
            let mut helm = Program::new("helm", home.path())?.online();
            // The index of a large repository does not belong in memory.
            helm.command
                .env("HELM_CONFIG_HOME", home.path())
                .env("HELM_CACHE_HOME", into.path().join("cache"))
                .args(arguments);
            helm.run(&[], self.renderer.timeout).map_err(|it| Finding {
                cause: format!(
                    "cannot fetch the chart {chart} {version} from {repo}: {}",
                    it.cause
                ),
                ..self.redact(it)
            })
        };
        let (destination, wanted) = (
            format!("--destination={}", into.path().display()),
            format!("--version={version}"),
        );
        if url.scheme() == "oci" {
            let auths: Value = login
                .iter()
                .map(|_| {
                    (
                        url.authority(),
                        json!({"auth": STANDARD.encode(format!("{username}:{password}"))}),
                    )
                })
                .collect();
            write(
                &home.path().join("registry/config.json"),
                json!({"auths": auths}).to_string(),
            )?;
            let plain = format!(
                "--plain-http={}",
                matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]"))
            );
            helm(&[
                "pull",
                &format!("{}/{chart}", repo.trim_end_matches('/')),
                &wanted,
                &destination,
                &plain,
            ])?;
        } else {
            write(&home.path().join("repositories.yaml"), json!({"repositories": [{"name": "repo", "url": repo, "username": username, "password": password}]}).to_string())?;
            helm(&["repo", "update", "repo"])?;
            helm(&["pull", &format!("repo/{chart}"), &wanted, &destination])?;
        }
        let pulled = fs::read_dir(&into)
            .map_err(unwritable)?
            .flatten()
            .map(|it| it.path())
            .find(|it| it.is_file());
        fs::rename(pulled.unwrap_or_default(), &archive).map_err(unwritable)?;
        Ok(archive)
    }

    /// Copies a chart with its local dependencies, and lists where each remote one belongs.
    pub(super) fn gather(
        &self,
        stage: &mut Stage,
        chart: &Path,
        to: &Path,
        depth: usize,
    ) -> Result<Vec<(PathBuf, [String; 3])>, Finding> {
        stage.copy(chart, to)?;
        let read = |names: [&str; 2]| -> Result<Vec<Value>, Finding> {
            let [new, old] = names.map(|it| self.metadata(&chart.join(it)));
            Ok([new?["dependencies"].items(), old?["dependencies"].items()].concat())
        };
        let (locked, mut remote) = (read(["Chart.lock", "requirements.lock"])?, Vec::new());
        for dependency in read(["Chart.yaml", "requirements.yaml"])? {
            let [name, repo, wanted] =
                ["name", "repository", "version"].map(|key| dependency[key].text());
            let entries = || {
                locked
                    .iter()
                    .filter(|it| it["name"] == name)
                    .map(|it| it["version"].text())
            };
            let version = entries()
                .find(|it| *it == wanted)
                .or(entries().next())
                .unwrap_or(wanted);
            if is_exact(wanted) && version.trim_start_matches('v') != wanted.trim_start_matches('v')
            {
                return Err(Finding::new(format!(
                    "it asks for {name} {wanted}, and Chart.lock has {version}"
                ))
                .remedy("run `helm dependency update`, and commit Chart.lock"));
            }
            let (folder, archive) = (
                to.join("charts").join(name),
                format!("{name}-{version}.tgz"),
            );
            let is_packed = |file: &str| {
                file == archive || (!is_exact(version) && file.starts_with(&format!("{name}-")))
            };
            let is_vendored = folder.exists()
                || fs::read_dir(to.join("charts"))
                    .into_iter()
                    .flatten()
                    .flatten()
                    .any(|it| is_packed(&it.file_name().to_string_lossy()));
            match repo.strip_prefix("file://") {
                _ if !is_dns_label(&name.to_lowercase().replace(['_', '.'], "-")) => {
                    return Err(Finding::new(format!("{name:?} is not the name of a chart")));
                }
                _ if is_vendored => {}
                Some(_) if depth > 8 => {
                    return Err(Finding::new("its local dependencies form a loop"));
                }
                Some(path) => {
                    remote.extend(self.gather(stage, &chart.join(path), &folder, depth + 1)?);
                }
                None if repo.is_empty() => {
                    return Err(Finding::new(format!(
                        "its dependency {name} is not in charts/, and names no repository"
                    )));
                }
                None => remote.push((
                    to.join("charts")
                        .join(format!("{name}-{}.tgz", digest(&version))),
                    [repo, name, version].map(str::to_owned),
                )),
            }
        }
        Ok(remote)
    }
}
