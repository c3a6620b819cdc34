//! A temporary folder that is removed once nobody uses it.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::io::{self, PipeWriter};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};

const JANITOR: &str = r#"trap '' HUP INT TERM; cat; rm -rf -- "$1""#;

/// Dropping it waits for every [`Folder::lease`], so it must be dropped after its servers.
pub(crate) struct Folder {
    path: PathBuf,
    // Fields drop in order: the janitor cannot end before this lease is closed.
    lease: PipeWriter,
    _janitor: Janitor,
}

struct Janitor(Child);

impl Drop for Janitor {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

impl Folder {
    pub fn create() -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("repot-lab-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot create a temporary folder")?;
        let (leases, lease) = io::pipe()?;
        let janitor = Command::new("sh")
            .args(["-c", JANITOR, "janitor"])
            .arg(folder.path())
            .stdin(leases)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .context("cannot run sh")?;
        Ok(Self {
            path: folder.keep(),
            lease,
            _janitor: Janitor(janitor),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path.join(name);
        fs::write(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }

    /// The folder stays while a process holds this open, so no late write can bring it back.
    pub fn lease(&self) -> io::Result<PipeWriter> {
        self.lease.try_clone()
    }

    /// A command that lives here, and sees none of the user's settings, credentials or proxies.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.path)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            // The servers are written in Go, and have more memory to spare than processor time.
            .env("GOGC", "400")
            .env("HOME", &self.path)
            .env("TMPDIR", &self.path);
        command
    }
}
