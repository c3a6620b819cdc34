//! The image of `deploy/Dockerfile`, built by buildah from local programs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};

use super::{Image, isolation};
use crate::process::{Folder, run};
use crate::programs::{self, on_path};

const CHECKOUT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");
const PACKAGES: [(&str, &str); 3] = [
    ("binutils", "strip"),
    ("buildah", "buildah"),
    ("debootstrap", "debootstrap"),
];
/// Tells a test in its namespaces where the archive is. The build needs apt, so it runs outside.
const ARCHIVE: &str = "REPOT_LAB_IMAGE_ARCHIVE";

static BUILT: OnceLock<Result<Folder>> = OnceLock::new();

/// Builds it once for the whole process.
pub(super) fn archive(program: &'static str) -> Result<PathBuf> {
    if isolation::is_inside() {
        return Ok(env::var_os(ARCHIVE).context("no image was built")?.into());
    }
    match BUILT.get_or_init(|| build(program)) {
        Ok(folder) => Ok(archive_in(folder)),
        Err(error) => Err(anyhow!("cannot build the image: {error:#}")),
    }
}

/// What [`archive`] needs in the environment of a test that is executed again.
pub(super) fn variable() -> Option<(&'static str, PathBuf)> {
    let folder = BUILT.get()?.as_ref().ok()?;
    Some((ARCHIVE, archive_in(folder)))
}

fn archive_in(folder: &Folder) -> PathBuf {
    folder.path().join("image.tar")
}

fn build(program: &'static str) -> Result<Folder> {
    for (package, tool) in PACKAGES {
        ensure!(
            on_path(tool).is_some(),
            "there is no {tool}: apt-get install --no-install-recommends {package}"
        );
    }
    let folder = Folder::create()?;
    write_contexts(&folder, Path::new(program))?;
    // Not `Folder::command`, as apt may need the user's proxy.
    run(isolation::ending_with_this_thread()
        .current_dir(folder.path())
        .env("TMPDIR", folder.path())
        .args(["sh", "-c", include_str!("dockerfile.sh"), "build", CHECKOUT])
        .arg(programs::debian_system()?)
        .arg(Image::Dockerfile(program).name())
        .stdin(folder.lease()?))?;
    Ok(folder)
}

/// The folders that stand in for the stages of the same names.
fn write_contexts(folder: &Folder, program: &Path) -> Result<()> {
    let renderers = folder.path().join("renderers");
    fs::create_dir(&renderers)?;
    for renderer in programs::renderers()? {
        let name = renderer.file_name().context("a program has no name")?;
        fs::copy(&renderer, renderers.join(name))?;
    }
    fs::create_dir(folder.path().join("program"))?;
    run(Command::new("strip")
        .arg("-o")
        .arg(folder.path().join("program/repot"))
        .arg(program))
    .map(drop)
}
