//! The makers' own releases, for machines without conda.

use std::env::consts::{ARCH, OS};
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail, ensure};
use ring::digest::{SHA256, digest};

use super::install::Package;
use crate::process::run;

const KUBERNETES: &str = "https://dl.k8s.io/release";
const ETCD: &str = "https://github.com/etcd-io/etcd/releases/download";
const JQ: &str = "https://github.com/jqlang/jq/releases/download";
const HELM: &str = "https://get.helm.sh";
const PROMETHEUS: &str = "https://github.com/prometheus/prometheus/releases/download";
const KUSTOMIZE: &str = "https://github.com/kubernetes-sigs/kustomize/releases/download";
const SOPS: &str = "https://github.com/getsops/sops/releases/download";
const ACTIONLINT: &str = "https://github.com/rhysd/actionlint/releases/download";
const GITEA: &str = "https://dl.gitea.com/gitea";

pub(super) fn release(package: Package, version: &str, bin: &Path) -> Result<()> {
    let arch = match (OS, ARCH) {
        ("linux", "x86_64") => "amd64",
        ("linux", "aarch64") => "arm64",
        _ => bail!("no download for {OS} on {ARCH}: put it on PATH"),
    };
    fs::create_dir_all(bin)?;
    match package {
        Package::Kubernetes => kubernetes(version, arch, bin),
        Package::Etcd => {
            let (release, name) = (
                format!("{ETCD}/v{version}"),
                format!("etcd-v{version}-linux-{arch}"),
            );
            unpack(
                &format!("{release}/{name}.tar.gz"),
                &format!("{release}/SHA256SUMS"),
                &format!("{name}/etcd"),
                bin,
            )
        }
        Package::Helm => {
            let url = format!("{HELM}/helm-v{version}-linux-{arch}.tar.gz");
            unpack(
                &url,
                &format!("{url}.sha256sum"),
                &format!("linux-{arch}/helm"),
                bin,
            )
        }
        Package::Prometheus => {
            let (release, name) = (
                format!("{PROMETHEUS}/v{version}"),
                format!("prometheus-{version}.linux-{arch}"),
            );
            unpack(
                &format!("{release}/{name}.tar.gz"),
                &format!("{release}/sha256sums.txt"),
                &format!("{name}/promtool"),
                bin,
            )
        }
        Package::Gitea => {
            let url = format!("{GITEA}/{version}/gitea-{version}-linux-{arch}");
            program(&url, &bin.join("gitea"))
        }
        Package::Kustomize => {
            let release = format!("{KUSTOMIZE}/kustomize%2Fv{version}");
            unpack(
                &format!("{release}/kustomize_v{version}_linux_{arch}.tar.gz"),
                &format!("{release}/checksums.txt"),
                "kustomize",
                bin,
            )
        }
        Package::Sops => {
            let (release, file) = (
                format!("{SOPS}/v{version}/sops-v{version}"),
                bin.join("sops"),
            );
            fetch(
                &format!("{release}.linux.{arch}"),
                &format!("{release}.checksums.txt"),
                &file,
            )?;
            Ok(fs::set_permissions(file, Permissions::from_mode(0o755))?)
        }

        Package::Actionlint => {
            let stem = format!("{ACTIONLINT}/v{version}/actionlint_{version}");
            unpack(
                &format!("{stem}_linux_{arch}.tar.gz"),
                &format!("{stem}_checksums.txt"),
                "actionlint",
                bin,
            )
        }
        Package::Jq => {
            let (release, file) = (format!("{JQ}/jq-{version}"), bin.join("jq"));
            fetch(
                &format!("{release}/jq-linux-{arch}"),
                &format!("{release}/sha256sum.txt"),
                &file,
            )?;
            Ok(fs::set_permissions(file, Permissions::from_mode(0o755))?)
        }
        Package::Debian | Package::Patroni => {
            bail!("it comes only from Debian's archive, and there is no apt-get")
        }
        Package::Age
        | Package::Chromium
        | Package::Coredns
        | Package::Gnupg
        | Package::Openssh
        | Package::Redis
        | Package::Rsync => {
            bail!("it has no download with a checksum: install micromamba, or put it on PATH")
        }
    }
}

fn kubernetes(version: &str, arch: &str, bin: &Path) -> Result<()> {
    let tag = match version.split('.').count() {
        2 => run(&mut curl(&format!("{KUBERNETES}/stable-{version}.txt")))?,
        _ => format!("v{version}"),
    };
    for name in ["kube-apiserver", "kube-controller-manager", "kubectl"] {
        let url = format!("{KUBERNETES}/{}/bin/linux/{arch}/{name}", tag.trim());
        program(&url, &bin.join(name))?;
    }
    Ok(())
}

/// Takes one program out of an archive.
fn unpack(url: &str, sums_url: &str, member: &str, bin: &Path) -> Result<()> {
    let archive = bin.join("release.tar.gz");
    fetch(url, sums_url, &archive)?;
    run(Command::new("tar").current_dir(bin).args([
        &format!("--strip-components={}", member.matches('/').count()),
        "-xzf",
        "release.tar.gz",
        member,
    ]))?;
    Ok(fs::remove_file(archive)?)
}

fn program(url: &str, file: &Path) -> Result<()> {
    fetch(url, &format!("{url}.sha256"), file)?;
    Ok(fs::set_permissions(file, Permissions::from_mode(0o755))?)
}

/// Each line at `sums_url` is a digest, with or without the name of its file.
fn fetch(url: &str, sums_url: &str, file: &Path) -> Result<()> {
    let sums = run(&mut curl(sums_url))?;
    run(curl(url).arg("--output").arg(file))?;
    let actual = hex::encode(digest(&SHA256, &fs::read(file)?));
    let published = sums
        .lines()
        .filter_map(|line| line.strip_prefix(&actual))
        .any(|name| url.ends_with(name.trim().trim_start_matches('*')));
    ensure!(
        published,
        "{url} has the SHA-256 {actual}, unlike {sums_url}"
    );
    Ok(())
}

fn curl(url: &str) -> Command {
    let mut command = Command::new("curl");
    command.args(["--fail", "--silent", "--show-error", "--location"]);
    command.args(["--proto", "=https", url]);
    command
}
