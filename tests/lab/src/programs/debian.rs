//! One program out of the system's own package archive, unpacked without root.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::run;

/// Takes `name` from the first of `packages` that the archive has.
pub(super) fn program(packages: &[&str], name: &str, bin: &Path) -> Result<()> {
    fs::create_dir_all(bin)?;
    let folder = tempfile::tempdir_in(bin)?;
    fs::create_dir(folder.path().join("partial"))?;
    let apt = |arguments: &[&str]| {
        let places = ["Dir::State::Lists", "Dir::Cache"]
            .map(|key| format!("-o{key}={}", folder.path().display()));
        run(Command::new("apt-get")
            .current_dir(&folder)
            .args(places)
            .args(arguments))
    };
    apt(&["update"])?;
    packages
        .iter()
        .find(|it| apt(&["download", it]).is_ok())
        .with_context(|| format!("apt has none of {packages:?}"))?;
    run(Command::new("sh")
        .current_dir(&folder)
        .args(["-c", "dpkg-deb --extract ./*.deb root"]))?;
    Ok(fs::rename(
        folder.path().join("root/usr/bin").join(name),
        bin.join(name),
    )?)
}
