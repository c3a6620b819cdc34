//! A private copy of the files that a program needs, decrypted, and with no way out of the checkout.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use walkdir::WalkDir;

use super::{ignores::Ignores, job::Job, lfs::Pointers, sops};
use crate::model::{DataKind, digest, prelude::*};

const MAX: (usize, u64) = (20_000, 128);

pub struct Stage<'a> {
    job: &'a Job<'a>,
    folder: TempDir,
    /// A digest of each file, by its name.
    files: BTreeMap<String, String>,
    bytes: u64,
    ignores: Ignores<'a>,
    /// Why a file was left encrypted, if one was.
    pub undecrypted: Option<Finding>,
    pub pointers: Pointers,
}

static HOMES: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

pub fn remove_homes() {
    for home in HOMES.lock().drain(..) {
        let _ = fs::remove_dir_all(home);
    }
}

pub fn unwritable(error: impl std::fmt::Display) -> Finding {
    Reason::LocalFailure.finding(format!("cannot write a temporary file: {error}"))
}

pub fn write(path: &Path, bytes: impl AsRef<[u8]>) -> Result<(), Finding> {
    fs::create_dir_all(path.parent().unwrap_or(path))
        .and_then(|()| fs::write(path, bytes))
        .map_err(unwritable)
}

impl Job<'_> {
    /// An empty folder that only this user can enter. Where it may hold a secret, it is in memory.
    pub(super) fn home(&self) -> Result<TempDir, Finding> {
        use std::os::unix::fs::PermissionsExt;
        let renderer = self.renderer;
        let is_secret = renderer.age_keys.is_some()
            || !renderer.logins.is_empty()
            || (renderer.references().iter()).any(|reference| reference.kind == DataKind::Secret);
        let parent = if is_secret {
            "/dev/shm".into()
        } else {
            std::env::temp_dir()
        };
        tempfile::Builder::new()
            .prefix("repot-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .map_err(unwritable)
            .inspect(|folder| {
                let mut homes = HOMES.lock();
                homes.retain(|path| path.exists());
                homes.push(folder.path().to_owned());
            })
    }
}

impl<'a> Stage<'a> {
    pub fn new(job: &'a Job<'a>) -> Result<Self, Finding> {
        Ok(Self {
            job,
            folder: job.home()?,
            files: BTreeMap::new(),
            bytes: 0,
            ignores: Ignores::of(job.input, &job.renderer.shaping.ignore),
            undecrypted: None,
            pointers: Pointers::default(),
        })
    }

    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// The place of an absolute path's copy, in which relative paths still hold.
    pub fn mirror(&self, path: &Path) -> PathBuf {
        self.root()
            .join("files")
            .join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn digest(&self) -> String {
        digest(&self.files)
    }

    /// Copies a file, or a folder with all in it.
    pub fn copy(&mut self, from: &Path, to: &Path) -> Result<(), Finding> {
        let (input, values) = (self.job.input, self.job.values_files());
        let unreadable = |path: &Path, error: &dyn std::fmt::Display| {
            let finding = Reason::UnreadableFile.finding(format!("cannot read it: {error}"));
            finding.at(Origin::file(&input.name_of(path)))
        };
        input.provide(from);
        let walk = WalkDir::new(from).follow_links(true).into_iter();
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git") {
            let entry = entry.map_err(|error| {
                let cause = error.io_error().map(ToString::to_string);
                let cause = cause.unwrap_or("its symlinks form a loop".to_owned());
                unreadable(error.path().unwrap_or(from), &cause)
            })?;
            let path = entry.path();
            let is_exempt = entry.file_type().is_dir() || values.iter().any(|path| path == from);
            if !is_exempt && self.ignores.has(path)? {
                if entry.depth() > 0 {
                    continue;
                }
                return Err(unreadable(path, &".sourceignore leaves it out")
                    .remedy("take it back there with a pattern that starts with !"));
            }
            input.confine(path)?;
            self.bytes += entry.metadata().map_or(0, |metadata| metadata.len());
            if self.files.len() > MAX.0 || self.bytes > MAX.1 << 20 {
                let (files, mib) = MAX;
                let cause = format!("it holds more than the limit of {files} files or {mib} MiB");
                return Err(unreadable(from, &cause).with_reason(Reason::LimitExceeded));
            }
            if !entry.file_type().is_file() {
                continue;
            }
            let mut bytes = fs::read(path).map_err(|error| unreadable(path, &error))?;
            self.pointers
                .note(input.name_of(path), from, path, &bytes)?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            // A chart may lie beside the secrets of other clusters. One that is used is refused later.
            if sops::is_encrypted(&text) {
                match self.job.decrypt(path, &text) {
                    Ok(plain) => bytes = plain,
                    Err(problem) if entry.depth() == 0 || entry.file_name() == "values.yaml" => {
                        return Err(problem);
                    }
                    Err(problem) => self.undecrypted = Some(problem),
                }
            }
            self.files
                .insert(input.name_of(path), hex::encode(Sha256::digest(&bytes)));
            match path.strip_prefix(from) {
                Ok(inner) if entry.depth() > 0 => write(&to.join(inner), bytes)?,
                _ => write(to, bytes)?,
            }
        }
        Ok(())
    }
}
