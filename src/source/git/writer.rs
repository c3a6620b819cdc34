//! Writes the entries of a commit that a path leads to, and notes them in a footprint.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::{Component, Path, PathBuf},
    sync::Arc,
};

use git2::{
    ErrorClass, FileMode, ObjectType, Oid, Repository, TreeWalkMode, TreeWalkResult,
    build::{CheckoutBuilder, TreeUpdateBuilder},
};
use walkdir::WalkDir;

use super::{
    Remote,
    footprint::{Footprint, MODULES, Mark},
    local_clone::LocalClone,
    submodule::Modules,
};
use crate::model::prelude::*;

/// What a file or a folder takes on disk, however small it is.
pub const BLOCK: u64 = 4096;
const DEEPEST_SUBMODULE: usize = 8;
/// As many as Linux follows in one path.
pub const MOST_SYMLINKS: usize = 40;

pub struct Writer {
    pub root: PathBuf,
    pub source: Source,
    pub footprint: Footprint,
    /// The submodules that `.gitmodules` leaves out.
    pub skipped: Vec<PathBuf>,
    /// What is left of the size limit.
    pub room: u64,
    pub fault: Option<Fault>,
}

/// A commit of the repository or of a submodule, and its place in the checkout.
#[derive(Clone)]
pub struct Source {
    pub remote: Remote,
    pub clone: Arc<LocalClone>,
    pub commit: Oid,
    pub place: PathBuf,
    pub depth: usize,
}

/// Why a commit has no checkout.
#[derive(Clone)]
pub enum Fault {
    /// The commit is at fault, and stays so.
    Invalid(Finding),
    /// Another try may work.
    Unavailable(Finding),
}

impl From<Finding> for Fault {
    fn from(problem: Finding) -> Self {
        Self::Unavailable(problem)
    }
}

impl Source {
    pub fn open(&self) -> Result<Repository, Finding> {
        self.remote.open_in(&self.clone)
    }

    pub fn read<T>(
        &self,
        work: impl FnOnce(&Repository) -> anyhow::Result<T>,
    ) -> Result<T, Finding> {
        work(&self.open()?).map_err(|error| {
            // The clone is other syncs' too, and a new one would not help.
            if is_of_writing(&error) {
                let cause = format!("cannot write the files of {}: {error}", self.remote.address);
                let remedy = "rename a file that the system cannot hold, or make room in TMPDIR";
                Reason::LocalFailure.finding(cause).remedy(remedy)
            } else {
                self.remote.discard(&self.clone, &error.to_string())
            }
        })
    }

    fn mark(&self, path: &Path) -> Result<Mark, Finding> {
        self.read(|repository| {
            Ok(Mark::of(
                &repository.find_commit(self.commit)?.tree()?,
                path,
            )?)
        })
    }
}

fn is_of_writing(error: &anyhow::Error) -> bool {
    use ErrorClass::{Checkout, Filesystem, Os};
    let of_git = error.downcast_ref::<git2::Error>();
    of_git.is_none_or(|error| matches!(error.class(), Checkout | Filesystem | Os))
}

impl Writer {
    /// Goes along a path as the system would, and gives the symlinks in what it has written at the end.
    /// It stops where the path leads out of the checkout.
    pub fn reach(&mut self, path: &Path, symlinks: usize) -> Result<Vec<PathBuf>, Fault> {
        let (mut at, mut parts) = (PathBuf::new(), path.components());
        while let Some(part) = parts.next() {
            match part {
                Component::Normal(name) => at.push(name),
                Component::CurDir => continue,
                Component::ParentDir if at.pop() => continue,
                _ => return Ok(Vec::new()),
            }
            let place = self.root.join(&at);
            if !self.footprint.covers(&at) && !place.is_symlink() {
                let mark = self.source.mark(&at)?;
                if mark.is_folder() {
                    self.source.read(|_| Ok(fs::create_dir_all(&place)?))?;
                    self.footprint.note(&at, Mark::Passed);
                } else {
                    self.take(&at, mark)?;
                    if place.is_dir() && !place.is_symlink() {
                        let again = [path.to_owned()].into_iter();
                        return Ok(again.chain(self.symlinks_in(&at)).collect());
                    }
                }
            }
            if let Ok(target) = fs::read_link(&place) {
                let onward = at.with_file_name("").join(target).join(parts.as_path());
                let left = symlinks.checked_sub(1);
                return left.map_or(Ok(Vec::new()), |left| self.reach(&onward, left));
            }
            if !place.is_dir() {
                return Ok(Vec::new());
            }
        }
        if self.footprint.covers(&at) {
            return Ok(Vec::new());
        }
        self.take(&at, self.source.mark(&at)?)?;
        Ok(self.symlinks_in(&at))
    }

    fn symlinks_in(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = WalkDir::new(self.root.join(folder)).into_iter().flatten();
        let symlinks = entries.filter(walkdir::DirEntry::path_is_symlink);
        let inside = |path: PathBuf| Some(path.strip_prefix(&self.root).ok()?.to_owned());
        symlinks.filter_map(|it| inside(it.into_path())).collect()
    }

    fn take(&mut self, path: &Path, mark: Mark) -> Result<(), Fault> {
        self.footprint.note(path, mark);
        self.write(&self.source.clone(), path, mark)
    }

    /// `path` is the entry's in its own repository.
    fn write(&mut self, source: &Source, path: &Path, mark: Mark) -> Result<(), Fault> {
        let Mark::Taken(mode, id) = mark else {
            return Ok(());
        };
        if mode == i32::from(FileMode::Commit) {
            return self.write_submodule(source, path, id);
        }
        let target = self.root.join(&source.place).join(path);
        let written = source.read(|repository| {
            if mark.is_folder() {
                self.write_tree(repository, id, &target)
            } else {
                self.write_file(repository, id, &target, mode == i32::from(FileMode::Link))
            }
        })?;
        let submodules = written.ok_or_else(|| source.remote.too_large())?;
        (submodules.into_iter())
            .try_for_each(|(inner, commit)| self.write_submodule(source, &path.join(inner), commit))
    }

    fn write_submodule(&mut self, parent: &Source, path: &Path, commit: Oid) -> Result<(), Fault> {
        let settings = Path::new(MODULES);
        self.footprint.modules = Some(self.source.mark(settings)?);
        let origin = Origin::file(&parent.place.join(settings).to_string_lossy());
        let modules = Modules::read(&parent.open()?, parent.commit, &parent.remote.workspace)
            .map_err(|finding| Fault::Invalid(finding.at(origin)))?;
        let place = parent.place.join(path);
        let blame = |finding: Finding| finding.at(Origin::file(&place.to_string_lossy()));
        let Some(url) = modules.url(path) else {
            self.skipped.push(place);
            return Ok(());
        };
        let is_inside = (place.components()).all(|part| matches!(part, Component::Normal(_)))
            && !(place.ancestors()).any(|above| self.root.join(above).is_symlink());
        if parent.depth == DEEPEST_SUBMODULE || !is_inside {
            return Err(Fault::Invalid(blame(Reason::PathEscapes.finding(
                "the submodule is nested too deeply, or its path leads out of the repository",
            ))));
        }
        let remote = (parent.remote.submodule(url, commit, &parent.clone))
            .map_err(|finding| Fault::Invalid(blame(finding)))?;
        remote.fetch_pinned(commit).map_err(blame)?;
        let source = Source {
            remote,
            clone: parent.clone.clone(),
            commit,
            place,
            depth: parent.depth + 1,
        };
        self.write(&source, Path::new(""), source.mark(Path::new(""))?)
    }

    /// Whether so many more bytes fit.
    fn spend(&mut self, size: usize) -> bool {
        let left = self.room.checked_sub(BLOCK.max(size as u64));
        left.inspect(|left| self.room = *left).is_some()
    }

    fn write_file(
        &mut self,
        repository: &Repository,
        id: Oid,
        target: &Path,
        is_symlink: bool,
    ) -> anyhow::Result<Written> {
        if !self.spend(repository.odb()?.read_header(id)?.0) {
            return Ok(None);
        }
        let blob = repository.find_blob(id)?;
        if is_symlink {
            symlink(OsStr::from_bytes(blob.content()), target)?;
        } else {
            fs::write(target, blob.content())?;
        }
        Ok(Some(Vec::new()))
    }

    fn write_tree(
        &mut self,
        repository: &Repository,
        id: Oid,
        target: &Path,
    ) -> anyhow::Result<Written> {
        let (tree, objects) = (repository.find_tree(id)?, repository.odb()?);
        let (mut submodules, mut fits) = (Vec::new(), true);
        let walked = tree.walk(TreeWalkMode::PreOrder, |parent, entry| {
            if entry.kind() == Some(ObjectType::Commit) {
                let name = String::from_utf8_lossy(entry.name_bytes());
                submodules.push((Path::new(parent).join(&*name), entry.id()));
            }
            fits = self.spend(objects.read_header(entry.id()).map_or(0, |(size, _)| size));
            if fits {
                TreeWalkResult::Ok
            } else {
                TreeWalkResult::Abort
            }
        });
        if !fits {
            return Ok(None);
        }
        walked?;
        // libgit2 would look the submodules up, which it cannot in a bare clone.
        let mut files = TreeUpdateBuilder::new();
        for (path, _) in &submodules {
            files.remove(path);
        }
        let tree = repository.find_tree(files.create_updated(repository, &tree)?)?;
        fs::create_dir_all(target)?;
        let mut options = CheckoutBuilder::new();
        options
            .target_dir(target)
            .force()
            .update_index(false)
            .disable_filters(true);
        repository.checkout_tree(tree.as_object(), Some(&mut options))?;
        Ok(Some(submodules))
    }
}

/// The submodules in what was written, or `None` if it did not fit, and nothing was.
type Written = Option<Vec<(PathBuf, Oid)>>;
