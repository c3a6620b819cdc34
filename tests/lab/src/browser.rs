//! A headless Chromium, which reaches nothing but loopback.

use std::env;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;

use crate::process::{Folder, run};
use crate::programs;

/// Opens a page, lets its scripts run, and gives the document that they leave. `flags` are further ones of Chromium's.
pub fn browse(url: &str, flags: &[&str]) -> Result<String> {
    let (folder, (program, libraries)) = (Folder::create()?, programs::chromium()?);
    let mut chromium = folder.command(program);
    chromium.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]);
    chromium.args([
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--virtual-time-budget=900",
        "--dump-dom",
    ]);
    // As root it does not start with its sandbox.
    chromium.args((folder.path().metadata()?.uid() == 0).then_some("--no-sandbox"));
    run(chromium
        .arg(format!("--user-data-dir={}", folder.path().display()))
        .args(flags)
        .arg(url)
        .stdin(folder.lease()?))
}
