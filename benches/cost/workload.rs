//! The applications, and the repository that holds them.

use std::{fs, ops::Range, path::Path, process::Command};

use anyhow::{Result, ensure};

pub const APPLICATIONS: usize = 500;

/// A `ConfigMap`, a Secret, a Service and a StatefulSet.
pub fn application(number: usize, value: &str, replicas: usize) -> String {
    include_str!("application.yaml")
        .replace("NAME", &format!("app-{number}"))
        .replace("VALUE", value)
        .replace("REPLICAS", &replicas.to_string())
}

pub fn write(folder: &Path, numbers: Range<usize>, value: &str) -> Result<()> {
    fs::create_dir_all(folder)?;
    numbers.into_iter().try_for_each(|it| {
        Ok(fs::write(
            folder.join(format!("app-{it}.yaml")),
            application(it, value, 0),
        )?)
    })
}

pub fn git(folder: &Path, arguments: &[&str]) -> Result<()> {
    let mut git = Command::new("git");
    git.current_dir(folder)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .args([
            "-c",
            "user.name=bench",
            "-c",
            "user.email=bench@example.com",
        ]);
    ensure!(
        git.args(arguments).output()?.status.success(),
        "git {arguments:?} failed"
    );
    Ok(())
}
