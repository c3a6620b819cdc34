//! Finds the files of a revision, and reads their text.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
};

use walkdir::{DirEntry, WalkDir};

use super::ignores::{self, Ignores};
use crate::model::prelude::*;

const MAX_MIB: u64 = 16;
/// Symlinks can make a small tree as large as they like.
const MAX_TOTAL: (usize, usize) = (100_000, 128);
const STDIN: &str = "<stdin>";
const ARGO_SKIP: &str = "+argocd:skip-file-rendering";

pub enum Input {
    Stdin,
    Path(PathBuf),
    /// A path inside a checkout, which no symlink may leave. Files are named from its root.
    Checkout {
        root: PathBuf,
        path: PathBuf,
        /// Writes what a path leads to. Until then it may be missing.
        provide: Box<dyn Fn(&Path) + Send + Sync>,
    },
}

/// What a walk finds. A folder that a program renders is not entered.
pub enum Found {
    File(File),
    Kustomization(PathBuf),
    Chart(PathBuf),
    /// A file from which someone may expect objects.
    Skipped(Finding),
}

pub struct File {
    pub path: PathBuf,
    pub name: String,
    pub text: String,
    /// Whether it was found in a folder, and not named by the user.
    pub is_in_folder: bool,
}

impl Input {
    /// `-` is stdin.
    pub fn named(path: &Path) -> Self {
        if path.as_os_str() == "-" {
            Self::Stdin
        } else {
            Self::Path(path.to_owned())
        }
    }

    pub fn name(&self) -> String {
        match self {
            Self::Stdin => STDIN.to_owned(),
            Self::Path(path) | Self::Checkout { path, .. } => path.display().to_string(),
        }
    }

    pub fn start(&self) -> PathBuf {
        match self {
            Self::Stdin => ".".into(),
            Self::Path(path) => path.clone(),
            Self::Checkout { root, path, .. } => root.join(path),
        }
    }

    /// Comes before any look at a path that may lie outside the start.
    pub fn provide(&self, path: &Path) {
        if let Self::Checkout { provide, .. } = self {
            provide(path);
        }
    }

    /// The files, in the order of their names. `patterns` are patterns as in `.sourceignore`.
    pub fn files(&self, patterns: &[String]) -> Vec<Result<Found, Finding>> {
        if matches!(self, Self::Stdin) {
            return vec![
                read(Path::new(""), STDIN.to_owned(), Ok(io::stdin()), false).map(Found::File),
            ];
        }
        let (start, mut ignores) = (self.start(), Ignores::of(self, patterns));
        if let Err(problem) = self.refuse_overrides(&mut ignores) {
            return vec![Err(problem)];
        }
        let is_visible = |entry: &DirEntry| entry.depth() == 0 || !is_hidden(entry.path());
        let tree = WalkDir::new(start).follow_links(true).sort_by_file_name();
        let mut walk = tree.into_iter().filter_entry(is_visible);
        let (mut files, mut entries, mut bytes, mut has_ignored) = (Vec::new(), 0, 0, false);
        while let Some(entry) = walk.next() {
            let (most_entries, most_mib) = MAX_TOTAL;
            entries += 1;
            if entries > most_entries || bytes > most_mib << 20 {
                let cause = format!(
                    "it holds more than the limit of {most_entries} entries or {most_mib} MiB of manifests"
                );
                return vec![Err(Reason::LimitExceeded
                    .finding(cause)
                    .at(Origin::file(&self.name()))
                    .remedy("split it between several syncs"))];
            }
            let (path, depth) = match &entry {
                Ok(entry) => (entry.path(), entry.depth()),
                Err(error) => (error.path().unwrap_or(Path::new("")), error.depth()),
            };
            let is_ignored = match ignores.has(path) {
                Ok(is_ignored) => is_ignored && depth > 0,
                Err(problem) => return vec![Err(problem)],
            };
            has_ignored |= is_ignored;
            let found = match &entry {
                // A later pattern may take back something in a folder that is ignored.
                Ok(entry) if entry.file_type().is_dir() => {
                    let found = self.confine(path).and_then(|()| tool(path, &mut ignores));
                    let found = found.transpose().inspect(|_| walk.skip_current_dir());
                    found.filter(|found| found.is_ok() || !is_ignored)
                }
                _ if is_ignored => None,
                Ok(entry) => self.file(entry).transpose(),
                Err(error) => self.unreadable(path, error).map(Err),
            };
            if let Some(Ok(Found::File(file))) = &found {
                bytes += file.text.len();
            }
            files.extend(found);
        }
        if files.is_empty() && has_ignored && patterns.is_empty() {
            let notice = Reason::Ignored.finding(format!("{} leaves its files out", ignores::FILE));
            files.push(Ok(Found::Skipped(notice)));
        }
        files
    }

    /// Without the images and values that these files set, an apply would roll those back.
    fn refuse_overrides(&self, ignores: &mut Ignores) -> Result<(), Finding> {
        for entry in fs::read_dir(self.start()).into_iter().flatten().flatten() {
            let (name, path) = (entry.file_name(), entry.path());
            if name.to_string_lossy().starts_with(".argocd-source")
                && has_extension(&path)
                && !ignores.has(&path)?
            {
                let remedy = "move them into the kustomization or the values; then delete it, or list it in .sourceignore";
                return Err(Reason::UnsupportedMark
                    .finding("repot does not follow Argo CD's parameter overrides")
                    .at(Origin::file(&self.name_of(&path)))
                    .remedy(remedy));
            }
        }
        Ok(())
    }

    fn file(&self, entry: &DirEntry) -> Result<Option<Found>, Finding> {
        let (path, is_in_folder) = (entry.path(), entry.depth() > 0);
        let finding = |cause: &str| {
            Reason::LimitExceeded
                .finding(cause)
                .at(Origin::file(&self.name_of(path)))
        };
        if is_in_folder && !(entry.file_type().is_file() && has_extension(path)) {
            let extension = path.extension().unwrap_or_default();
            return Ok(extension.eq_ignore_ascii_case("jsonnet").then(|| {
                let remedy = "commit its output as YAML or JSON, and list it in .sourceignore";
                Found::Skipped(
                    finding(
                        "skipped: repot does not evaluate Jsonnet, so its objects count as removed",
                    )
                    .remedy(remedy),
                )
            }));
        }
        self.confine(path)?;
        let file = self.read(path, is_in_folder)?;
        let is_directive = |line: &str| line.starts_with('#') && line.contains(ARGO_SKIP);
        let is_skipped = file.text.contains(ARGO_SKIP) && file.text.lines().any(is_directive);
        Ok(Some(if is_in_folder && is_skipped {
            Found::Skipped(finding(&format!("skipped: it has {ARGO_SKIP}")))
        } else {
            Found::File(file)
        }))
    }

    /// The problem with an entry, unless it would not have been read anyway.
    fn unreadable(&self, path: &Path, error: &walkdir::Error) -> Option<Finding> {
        let is_other_file = path.extension().is_some() && !has_extension(path) && path.is_symlink();
        (error.depth() == 0 || !(is_hidden(path) || is_other_file)).then(|| {
            let cause = error.io_error().map_or_else(
                || "its symlinks form a loop".to_owned(),
                ToString::to_string,
            );
            Reason::UnreadableFile
                .finding(format!("cannot read it: {cause}"))
                .at(Origin::file(&self.name_of(path)))
        })
    }

    pub fn read(&self, path: &Path, is_in_folder: bool) -> Result<File, Finding> {
        read(path, self.name_of(path), fs::File::open(path), is_in_folder)
    }

    pub fn name_of(&self, path: &Path) -> String {
        let inside = match self {
            Self::Checkout { root, .. } => path.strip_prefix(root).unwrap_or(path),
            _ => path,
        };
        match inside.strip_prefix(".").unwrap_or(inside) {
            name if name.as_os_str().is_empty() => ".".to_owned(),
            name => name.display().to_string(),
        }
    }

    pub fn confine(&self, path: &Path) -> Result<(), Finding> {
        match self {
            Self::Checkout { root, .. }
                if !path.canonicalize().is_ok_and(|path| path.starts_with(root)) =>
            {
                Err(Reason::PathEscapes
                    .finding("it leads out of the repository")
                    .at(Origin::file(&self.name_of(path)))
                    .remedy("commit the files themselves"))
            }
            _ => Ok(()),
        }
    }
}

/// The file that makes a folder a kustomization.
pub fn kustomization(folder: &Path) -> Option<PathBuf> {
    ["kustomization.yaml", "kustomization.yml", "Kustomization"]
        .into_iter()
        .map(|name| folder.join(name))
        .find(|path| path.is_file())
}

fn tool(folder: &Path, ignores: &mut Ignores) -> Result<Option<Found>, Finding> {
    let chart = folder.join("Chart.yaml");
    Ok(match kustomization(folder) {
        Some(file) if !ignores.has(&file)? => Some(Found::Kustomization(folder.to_owned())),
        _ if chart.is_file() && !ignores.has(&chart)? => Some(Found::Chart(folder.to_owned())),
        _ => None,
    })
}

/// Whether a file of this name is read when it is found in a folder.
pub fn is_read(path: &Path) -> bool {
    (has_extension(path) && !is_hidden(path)) || path.ends_with(ignores::FILE)
}

fn is_hidden(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
}

fn has_extension(path: &Path) -> bool {
    path.extension().is_some_and(|suffix| {
        ["yaml", "yml", "json"]
            .iter()
            .any(|known| suffix.eq_ignore_ascii_case(known))
    })
}

fn read(
    path: &Path,
    name: String,
    source: io::Result<impl Read>,
    is_in_folder: bool,
) -> Result<File, Finding> {
    let limit = MAX_MIB << 20;
    let mut bytes = Vec::new();
    let length = source.and_then(|source| source.take(limit + 1).read_to_end(&mut bytes));
    if length.map_err(|error| {
        Reason::UnreadableFile
            .finding(format!("cannot read it: {error}"))
            .at(Origin::file(&name))
    })? as u64
        > limit
    {
        return Err(Reason::LimitExceeded
            .finding(format!("it is larger than the limit of {MAX_MIB} MiB"))
            .at(Origin::file(&name))
            .remedy("split it into several files"));
    }
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(File {
            path: path.to_owned(),
            name,
            text: text.into_owned(),
            is_in_folder,
        }),
        (text, _, true) => {
            let line = text
                .lines()
                .position(|line| line.contains(char::REPLACEMENT_CHARACTER))
                .unwrap_or_default()
                + 1;
            Err(Reason::UnreadableFile
                .finding("it is not valid UTF-8")
                .at(Origin::line(&name, line))
                .remedy("save it as UTF-8"))
        }
    }
}
