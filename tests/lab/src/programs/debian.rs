//! Programs and whole systems out of Debian's packages.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::run;

const WITH_DEPENDENCIES: &[&str] = &[
    "install",
    "--download-only",
    "--no-install-recommends",
    "--yes",
];

/// Unpacks the first of `packages` that the archive has, so that `prefix` is its `/usr`.
/// `with_libraries` adds what it needs and the system lacks.
pub(super) fn unpack(packages: &[&str], with_libraries: bool, prefix: &Path) -> Result<()> {
    let apt = Apt::beside(prefix)?;
    let verb = if with_libraries {
        WITH_DEPENDENCIES
    } else {
        &["download"]
    };
    packages
        .iter()
        .find(|package| apt.get(&[verb, &[package]].concat()).is_ok())
        .with_context(|| format!("apt has none of {packages:?}"))?;
    Ok(fs::rename(apt.extract()?.join("usr"), prefix)?)
}

/// Unpacks `packages` into `prefix/root` with all that they need, down to the C library.
pub(super) fn unpack_system(packages: &[&str], prefix: &Path) -> Result<()> {
    let apt = Apt::beside(prefix)?;
    let nothing_installed = &["-oDir::State::status=/dev/null"];
    apt.get(&[nothing_installed, WITH_DEPENDENCIES, packages].concat())?;
    fs::create_dir(prefix)?;
    Ok(fs::rename(apt.extract()?, prefix.join("root"))?)
}

/// Installs a minimal system into `prefix/root`. Unlike the others, it needs root.
pub(super) fn bootstrap(release: &str, prefix: &Path) -> Result<()> {
    // debootstrap mounts `/proc` and `/sys` there, and would leave them if it were killed.
    run(Command::new("unshare")
        .args(["--mount", "debootstrap", "--variant=minbase", release])
        .arg(prefix.join("root")))?;
    Ok(fs::remove_dir_all(prefix.join("root/var/cache/apt"))?)
}

/// An apt that keeps its lists and downloads in a folder of its own.
struct Apt(TempDir);

impl Apt {
    fn beside(prefix: &Path) -> Result<Self> {
        let apt = Self(tempfile::tempdir_in(prefix.parent().unwrap_or(prefix))?);
        for name in ["partial", "archives/partial"] {
            fs::create_dir_all(apt.0.path().join(name))?;
        }
        apt.get(&["update"])?;
        Ok(apt)
    }

    fn get(&self, arguments: &[&str]) -> Result<String> {
        let folder = self.0.path();
        let places =
            ["Dir::State::Lists", "Dir::Cache"].map(|key| format!("-o{key}={}", folder.display()));
        run(Command::new("apt-get")
            .current_dir(folder.join("archives"))
            .args(places)
            .arg("-oDebug::NoLocking=true")
            .args(arguments))
    }

    /// Runs none of the packages' scripts. Returns the folder that stands for `/`.
    fn extract(&self) -> Result<PathBuf> {
        run(Command::new("sh").current_dir(&self.0).args([
            "-ec",
            r#"for it in archives/*.deb; do dpkg-deb --extract "$it" root; done"#,
        ]))?;
        Ok(self.0.path().join("root"))
    }
}
