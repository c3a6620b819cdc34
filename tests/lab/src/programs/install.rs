//! Installing a pinned package into the cache, once.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use super::{debian, download, on_path};
use crate::process::run;

#[derive(Clone, Copy)]
pub(super) enum Package {
    Kubernetes,
    Actionlint,
    Age,
    Chromium,
    Coredns,
    Debian,
    Etcd,
    Gitea,
    Gnupg,
    Openssh,
    Helm,
    Jq,
    Kustomize,
    Sops,
    Patroni,
    Prometheus,
    Redis,
    Rsync,
}

impl Package {
    /// Returns the folder that holds the package's programs.
    pub fn install(self, version: &str) -> Result<PathBuf> {
        let name = format!("{}-{version}", self.name());
        let cache = cache()?;
        let prefix = cache.join(&name);
        // A conda prefix cannot be renamed into place, so a file written last marks a whole one.
        let whole = prefix.join("installed");
        if !whole.exists() {
            fs::create_dir_all(&cache)
                .with_context(|| format!("cannot create {}", cache.display()))?;
            let lock = File::create(cache.join(format!("{name}.lock")))?;
            lock.lock()?;
            if !whole.exists() {
                // Unlike `eprintln!`, this gets past the test harness's capture.
                writeln!(io::stderr(), "lab: installing {}", prefix.display())?;
                self.fill(&prefix, version, &lock)
                    .with_context(|| format!("cannot install {name}"))?;
                File::create(whole)?;
            }
        }
        Ok(prefix.join("bin"))
    }

    fn fill(self, prefix: &Path, version: &str, lock: &File) -> Result<()> {
        if prefix.exists() {
            fs::remove_dir_all(prefix)?;
        }

        let conda = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path);
        let Some(conda) = conda.filter(|_| !self.conda_packages().is_empty()) else {
            let bin = &prefix.join("bin");
            return match (self, on_path("apt-get")) {
                (Self::Prometheus, Some(_)) => {
                    debian::unpack(&["promtool", "prometheus"], false, prefix)
                }
                (Self::Age, Some(_)) => debian::unpack(&["age"], false, prefix),
                (Self::Chromium, Some(_)) => {
                    debian::unpack(&["chromium-headless-shell"], true, prefix)
                }
                (Self::Debian, _) => debian::bootstrap(version, prefix),
                (Self::Patroni, Some(_)) => {
                    // Patroni depends on the client of any one store, so Kubernetes' is named.
                    let server = format!("postgresql-{version}");
                    debian::unpack_system(&["patroni", "python3-kubernetes", &server], prefix)
                }
                _ => download::release(self, version, bin),
            };
        };
        let packages = self.conda_packages().iter();
        run(Command::new(conda)
            .args(["create", "--yes", "--quiet"])
            .args(["-c", "conda-forge", "--override-channels", "--prefix"])
            .arg(prefix)
            .args(packages.map(|package| format!("{package}={version}")))
            // An installer that outlives this process goes on holding the lock.
            .stdin(lock.try_clone()?))?;
        Ok(())
    }

    fn name(self) -> &'static str {
        match self {
            Self::Kubernetes => "kubernetes",
            Self::Etcd => "etcd",
            Self::Gitea => "gitea",
            Self::Gnupg => "gnupg",
            Self::Openssh => "openssh",
            Self::Helm => "helm",
            Self::Actionlint => "actionlint",
            Self::Age => "age",
            Self::Chromium => "chromium",
            Self::Coredns => "coredns",
            Self::Debian => "debian",
            Self::Patroni => "patroni-postgresql",
            Self::Jq => "jq",
            Self::Kustomize => "kustomize",
            Self::Sops => "sops",
            Self::Prometheus => "prometheus",
            Self::Redis => "redis",
            Self::Rsync => "rsync",
        }
    }

    fn conda_packages(self) -> &'static [&'static str] {
        match self {
            Self::Kubernetes => &["kubernetes-server", "kubernetes-client"],
            Self::Etcd => &["etcd"],
            Self::Gitea => &["gitea"],
            Self::Gnupg => &["gnupg"],
            Self::Openssh => &["openssh"],
            Self::Helm => &["kubernetes-helm"],
            Self::Actionlint => &["actionlint"],
            Self::Age => &["age"],
            Self::Coredns => &["coredns"],
            Self::Jq => &["jq"],
            Self::Kustomize => &["kustomize"],
            Self::Sops => &["go-sops"],
            // Prometheus is there without promtool.
            Self::Chromium | Self::Debian | Self::Patroni | Self::Prometheus => &[],
            Self::Redis => &["redis-server"],
            Self::Rsync => &["rsync"],
        }
    }
}

fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("no home folder: set XDG_CACHE_HOME")?;
    Ok(base.join("repot-lab"))
}
