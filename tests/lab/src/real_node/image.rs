//! Images made of local programs, since none can be pulled.

use std::env::consts::ARCH;
use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ring::digest::{SHA256, digest};
use serde_json::json;

use super::dockerfile;
use crate::process::{Folder, run};
use crate::programs::{self, on_path};

const USERS: &str = "root:x:0:0::/:/bin/sh\npostgres:x:101:103::/tmp:/bin/sh\n";
/// Half of a system's size, and nothing that a test runs.
const BALLAST: [&str; 5] = ["libLLVM*", "libz3*", "bitcode", "./usr/share/doc", "perl*"];

/// What a test can ask a [`RealNode`](super::RealNode) to have.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Image {
    /// A static `busybox`. Every node has it, as its sandbox image.
    Busybox,
    /// What `deploy/Dockerfile` builds, around the `repot` at this path. It needs buildah.
    Dockerfile(&'static str),
    /// `etcd` and `etcdctl`. Like etcd's own image, it has no shell.
    Etcd,
    /// Debian's Patroni and Postgres, `busybox`, and the user `postgres` as 101:103.
    Patroni,
    /// `redis-server`, `redis-cli` and `busybox`.
    Redis,
    /// The `repot` at this path, `rsync` and `busybox`.
    Repot(&'static str),
}

pub(super) enum Contents {
    Archive(PathBuf),
    Files(Files),
}

/// The files on this machine that an image is made of.
pub(super) struct Files {
    image: Image,
    programs: Vec<PathBuf>,
    system: Option<PathBuf>,
}

impl Image {
    pub fn name(self) -> &'static str {
        match self {
            Self::Busybox => "lab.test/busybox:local",
            Self::Dockerfile(_) => "lab.test/repot:built",
            Self::Etcd => "lab.test/etcd:local",
            Self::Patroni => "lab.test/patroni:local",
            Self::Redis => "lab.test/redis:local",
            Self::Repot(_) => "lab.test/repot:local",
        }
    }

    /// Installs what is missing.
    pub(super) fn contents(self) -> Result<Contents> {
        let programs = match self {
            Self::Busybox | Self::Patroni => Vec::new(),
            Self::Dockerfile(program) => {
                return dockerfile::archive(program).map(Contents::Archive);
            }
            Self::Etcd => vec![programs::etcd()?, programs::etcdctl()?],
            Self::Redis => vec![
                programs::redis("redis-server")?,
                programs::redis("redis-cli")?,
            ],
            Self::Repot(program) => vec![program.into(), programs::rsync_program()?],
        };
        let system = (self == Self::Patroni).then(programs::patroni_system);
        Ok(Contents::Files(Files {
            image: self,
            programs,
            system: system.transpose()?,
        }))
    }
}

impl Contents {
    /// Hands the image to the containerd that is running.
    pub fn import(&self) -> Result<()> {
        let folder = Folder::create()?;
        let archive = match self {
            Self::Archive(archive) => archive,
            Self::Files(files) => {
                files.write_layer(&folder)?;
                files.write_archive(&folder)?;
                Path::new("image.tar")
            }
        };
        let arguments = ["-n", "k8s.io", "images", "import"];
        run(folder.command("ctr").args(arguments).arg(archive)).map(drop)
    }
}

impl Files {
    fn write_layer(&self, folder: &Folder) -> Result<()> {
        let root = folder.path().join("root");
        for program in &self.programs {
            add_program(folder, program, &root)?;
        }
        if self.image != Image::Etcd {
            add_busybox(folder, &root)?;
        }
        fs::create_dir(root.join("etc"))?;
        fs::write(root.join("etc/passwd"), USERS)?;
        fs::create_dir(root.join("tmp"))?;
        fs::set_permissions(root.join("tmp"), Permissions::from_mode(0o1777))?;

        let mut tar = folder.command("tar");
        tar.args(["-cf", "layer.tar"]);
        tar.args(BALLAST.map(|pattern| format!("--exclude={pattern}")));
        for tree in self.system.iter().chain([&root]) {
            tar.arg("-C").arg(tree).arg(".");
        }
        run(&mut tar).map(drop)
    }

    /// In the format of `docker save`. The image's own command only sleeps, as a sandbox must.
    fn write_archive(&self, folder: &Folder) -> Result<()> {
        let layer = digest(&SHA256, &fs::read(folder.path().join("layer.tar"))?);
        let config = json!({
            "os": "linux",
            "architecture": if ARCH == "aarch64" { "arm64" } else { "amd64" },
            "config": {
                "Env": ["PATH=/usr/local/bin:/usr/bin:/bin", "LD_LIBRARY_PATH=/lib"],
                "Cmd": ["sleep", "365d"],
            },
            "rootfs": {"type": "layers", "diff_ids": [format!("sha256:{}", hex::encode(layer))]},
        });
        folder.write("config.json", config.to_string())?;
        let manifest = json!([
            {"Config": "config.json", "RepoTags": [self.image.name()], "Layers": ["layer.tar"]},
        ]);
        folder.write("manifest.json", manifest.to_string())?;
        let members = ["manifest.json", "config.json", "layer.tar"];
        run(folder
            .command("tar")
            .args(["-cf", "image.tar"])
            .args(members))
        .map(drop)
    }
}

fn add_busybox(folder: &Folder, root: &Path) -> Result<()> {
    let program = on_path("busybox").context("there is no busybox")?;
    copy(&program, &root.join("bin/busybox"))?;
    let tools = run(folder.command(program).arg("--list"))?;
    for tool in tools.lines().filter(|tool| *tool != "busybox") {
        symlink("busybox", root.join("bin").join(tool))?;
    }
    Ok(())
}

fn add_program(folder: &Folder, program: &Path, root: &Path) -> Result<()> {
    let name = program.file_name().context("a program has no name")?;
    copy(program, &root.join("usr/local/bin").join(name))?;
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
