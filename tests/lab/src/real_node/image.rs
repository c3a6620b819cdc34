//! An image made of local programs, since none can be pulled.

use std::env::consts::ARCH;
use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::RealNode;
use crate::process::{Folder, run};

/// Writes an archive in the format of `docker save`. The image's own command only sleeps, so that
/// it serves as the sandbox image too.
pub(super) fn write_archive(folder: &Folder, programs: &[PathBuf]) -> Result<PathBuf> {
    let root = folder.path().join("image");
    for program in programs {
        add_program(folder, program, &root)?;
    }
    symlink("busybox", root.join("bin/sleep"))?;
    run(folder
        .command("tar")
        .args(["-cf", "layer.tar", "-C", "image", "."]))?;

    let layer = digest(&SHA256, &fs::read(folder.path().join("layer.tar"))?);
    let config = json!({
        "os": "linux",
        "architecture": if ARCH == "aarch64" { "arm64" } else { "amd64" },
        "config": {"Env": ["PATH=/bin", "LD_LIBRARY_PATH=/lib"], "Cmd": ["sleep", "365d"]},
        "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(layer))]},
    });
    folder.write("config.json", config.to_string())?;
    let manifest = json!([
        {"Config": "config.json", "RepoTags": [RealNode::IMAGE], "Layers": ["layer.tar"]},
    ]);
    folder.write("manifest.json", manifest.to_string())?;
    run(folder.command("tar").args([
        "-cf",
        "image.tar",
        "manifest.json",
        "config.json",
        "layer.tar",
    ]))?;
    Ok(folder.path().join("image.tar"))
}

fn add_program(folder: &Folder, program: &Path, root: &Path) -> Result<()> {
    let name = program.file_name().context("a program has no name")?;
    copy(program, &root.join("bin").join(name))?;
    // For a static program, `ldd` fails and lists nothing.
    let listing = folder.command("ldd").arg(program).output()?.stdout;
    for line in String::from_utf8(listing)?.lines() {
        let entry = line.trim().rsplit_once(" (").map_or("", |(entry, _)| entry);
        let (name, file) = entry.split_once(" => ").unwrap_or((entry, entry));
        if file.starts_with('/') {
            // The loader alone is asked for by its whole path.
            let place = name.strip_prefix('/').map(PathBuf::from);
            let place = place.unwrap_or_else(|| Path::new("lib").join(name));
            copy(Path::new(file), &root.join(place))?;
        }
    }
    Ok(())
}

fn copy(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to.parent().context("a file has no folder")?)?;
    fs::copy(from, to).with_context(|| format!("cannot copy {}", from.display()))?;
    Ok(())
}
