//! Programs out of the system's own package archive, unpacked without root.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::run;

/// Unpacks the first of `packages` that the archive has, so that `prefix` is its `/usr`.
/// `with_libraries` adds what it needs and the system lacks.
pub(super) fn unpack(packages: &[&str], with_libraries: bool, prefix: &Path) -> Result<()> {
    let folder = tempfile::tempdir_in(prefix.parent().unwrap_or(prefix))?;
    for name in ["partial", "archives/partial"] {
        fs::create_dir_all(folder.path().join(name))?;
    }
    let apt = |arguments: &[&str]| {
        let places = ["Dir::State::Lists", "Dir::Cache"]
            .map(|key| format!("-o{key}={}", folder.path().display()));
        run(Command::new("apt-get")
            .current_dir(folder.path().join("archives"))
            .args(places)
            .arg("-oDebug::NoLocking=true")
            .args(arguments))
    };
    apt(&["update"])?;
    let verb: &[&str] = if with_libraries {
        &[
            "install",
            "--download-only",
            "--no-install-recommends",
            "--yes",
        ]
    } else {
        &["download"]
    };
    packages
        .iter()
        .find(|it| apt(&[verb, &[it]].concat()).is_ok())
        .with_context(|| format!("apt has none of {packages:?}"))?;
    run(Command::new("sh").current_dir(&folder).args([
        "-ec",
        r#"for it in archives/*.deb; do dpkg-deb --extract "$it" root; done"#,
    ]))?;
    Ok(fs::rename(folder.path().join("root/usr"), prefix)?)
}
