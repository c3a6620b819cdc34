//! Finding the programs that the lab runs: on `PATH`, or else in its own cache.

mod debian;
mod download;
mod install;

use std::env;
use std::os::unix::fs::PermissionsExt;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

use install::Package;

const KUBERNETES: &str = "1.34.3";
const ACTIONLINT: &str = "1.7.12";
const AGE: &str = "1.3.1";
const COREDNS: &str = "1.8.4";
const DEBIAN: &str = "bookworm";
const ETCD: &str = "3.4.16";
const GITEA: &str = "1.25.5";
const GNUPG: &str = "2.5.18";
const OPENSSH: &str = "10.5p1";
const HELM: &str = "4.2.0";
const JQ: &str = "1.8.1";
const KUSTOMIZE: &str = "5.8.1";
const SOPS: &str = "3.13.1";
const POSTGRESQL: &str = "15";
const PROMETHEUS: &str = "2.42.0";
const REDIS: &str = "8.8.0";
const RSYNC: &str = "3.4.4";

pub(crate) struct Kubernetes {
    pub api_server: PathBuf,
    pub controller_manager: PathBuf,
    pub kubectl: PathBuf,
}

/// The kubectl that a [`Lab`](crate::Lab) uses. Installs it if need be, and starts nothing.
pub fn kubectl_program() -> Result<PathBuf> {
    Ok(kubernetes()?.kubectl)
}

pub(crate) fn kubernetes() -> Result<Kubernetes> {
    let version = requested_version()?;
    if version.is_none()
        && let Some(found) = kubernetes_on_path()
    {
        return Ok(found);
    }
    let bin = Package::Kubernetes.install(version.as_deref().unwrap_or(KUBERNETES))?;
    Ok(Kubernetes {
        api_server: bin.join("kube-apiserver"),
        controller_manager: bin.join("kube-controller-manager"),
        kubectl: bin.join("kubectl"),
    })
}

pub(crate) fn etcd() -> Result<PathBuf> {
    find("etcd", Package::Etcd, ETCD)
}

pub(crate) fn gitea() -> Result<PathBuf> {
    find("gitea", Package::Gitea, GITEA)
}

/// Installs Helm if need be.
pub fn helm_program() -> Result<PathBuf> {
    find("helm", Package::Helm, HELM)
}

/// Installs Helm, Kustomize and SOPS if need be, and gives a `PATH` that has them and git.
pub fn renderers_path() -> Result<std::ffi::OsString> {
    let (renderers, git) = (renderers()?, git()?);
    let programs = renderers.iter().chain([&git]);
    Ok(env::join_paths(programs.filter_map(|it| it.parent()))?)
}

pub(crate) fn renderers() -> Result<[PathBuf; 3]> {
    Ok([
        helm_program()?,
        find("kustomize", Package::Kustomize, KUSTOMIZE)?,
        find("sops", Package::Sops, SOPS)?,
    ])
}

/// A new age key as `age-keygen` writes it, and its recipient.
pub fn age_key() -> Result<(String, String)> {
    let key = crate::process::run(&mut std::process::Command::new(find(
        "age-keygen",
        Package::Age,
        AGE,
    )?))?;
    let recipient = key
        .split_whitespace()
        .find(|it| it.starts_with("age1"))
        .context("age-keygen named no recipient")?;
    Ok((key.clone(), recipient.to_owned()))
}

/// The program, and the folders of the libraries that came with it.
pub(crate) fn chromium() -> Result<(PathBuf, Vec<PathBuf>)> {
    if let Some(found) = [
        "chromium-headless-shell",
        "chromium",
        "chromium-browser",
        "google-chrome",
    ]
    .into_iter()
    .find_map(on_path)
    {
        return Ok((found, Vec::new()));
    }
    let lib = Package::Chromium.install("headless")?.with_file_name("lib");
    let libraries = lib.join(format!("{}-linux-gnu", env::consts::ARCH));
    Ok((
        lib.join("chromium/chromium-headless-shell"),
        vec![libraries.join("pulseaudio"), libraries],
    ))
}

/// Installs it if need be.
pub fn actionlint_program() -> Result<PathBuf> {
    find("actionlint", Package::Actionlint, ACTIONLINT)
}

/// Installs jq if need be.
pub fn jq_program() -> Result<PathBuf> {
    find("jq", Package::Jq, JQ)
}

/// Installs Prometheus if need be.
pub fn promtool_program() -> Result<PathBuf> {
    find("promtool", Package::Prometheus, PROMETHEUS)
}

/// Installs rsync if need be.
pub fn rsync_program() -> Result<PathBuf> {
    find("rsync", Package::Rsync, RSYNC)
}

pub(crate) fn redis(name: &str) -> Result<PathBuf> {
    find(name, Package::Redis, REDIS)
}

pub(crate) fn coredns() -> Result<PathBuf> {
    find("coredns", Package::Coredns, COREDNS)
}

pub(crate) fn etcdctl() -> Result<PathBuf> {
    find("etcdctl", Package::Etcd, ETCD)
}

/// A root file system with Patroni, Postgres and all that they need.
pub(crate) fn patroni_system() -> Result<PathBuf> {
    Ok(Package::Patroni.install(POSTGRESQL)?.with_file_name("root"))
}

/// The root file system of a minimal Debian, in which apt works. It takes root to install.
pub(crate) fn debian_system() -> Result<PathBuf> {
    Ok(Package::Debian.install(DEBIAN)?.with_file_name("root"))
}

fn find(name: &str, package: Package, version: &str) -> Result<PathBuf> {
    on_path(name).map_or_else(|| Ok(package.install(version)?.join(name)), Ok)
}

/// A further program of Kubernetes, such as the kubelet. The lab downloads none of these.
pub(crate) fn kubernetes_component(name: &str) -> Result<PathBuf> {
    let neighbour = kubernetes()?.api_server.with_file_name(name);
    executable(&neighbour)
        .or_else(|| on_path(name))
        .with_context(|| format!("there is no {}: put {name} on PATH", neighbour.display()))
}

pub(crate) fn gpg() -> Result<PathBuf> {
    find("gpg", Package::Gnupg, GNUPG)
}

/// Installs OpenSSH if need be.
pub fn ssh_keyscan_program() -> Result<PathBuf> {
    find("ssh-keyscan", Package::Openssh, OPENSSH)
}

pub(crate) fn ssh_keygen() -> Result<PathBuf> {
    find("ssh-keygen", Package::Openssh, OPENSSH)
}

pub(crate) fn git() -> Result<PathBuf> {
    if let Some(git) = on_path("git") {
        return Ok(git);
    }
    // conda-forge's Gitea depends on git. The makers' download does not bring it.
    executable(&Package::Gitea.install(GITEA)?.join("git"))
        .context("git is not on PATH: install it")
}

/// `1.30.4` is that release; `1.30` and `1.30.x` are the newest patch release to be had.
fn requested_version() -> Result<Option<String>> {
    let value = env::var("REPOT_LAB_KUBERNETES").unwrap_or_default();
    if value.is_empty() {
        return Ok(None);
    }
    let version = value.trim_start_matches('v').trim_end_matches(".x");
    let parts: Vec<_> = version.split('.').collect();
    ensure!(
        matches!(parts.len(), 2 | 3) && parts.iter().all(|part| part.parse::<u16>().is_ok()),
        "REPOT_LAB_KUBERNETES is {value:?}: give a version such as 1.30.x or {KUBERNETES}"
    );
    Ok(Some(version.to_owned()))
}

fn kubernetes_on_path() -> Option<Kubernetes> {
    let api_server = on_path("kube-apiserver")?;
    // A neighbour has the server's version. The first kubectl on PATH may be a cloud's wrapper.
    let find = |name| executable(&api_server.with_file_name(name)).or_else(|| on_path(name));
    Some(Kubernetes {
        controller_manager: find("kube-controller-manager")?,
        kubectl: find("kubectl")?,
        api_server,
    })
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).find_map(|folder| executable(&folder.join(name)))
}

fn executable(file: &Path) -> Option<PathBuf> {
    let metadata = file.metadata().ok()?;
    let runs = metadata.is_file() && metadata.permissions().mode() & 0o111 != 0;
    path::absolute(file).ok().filter(|_| runs)
}
