//! The entries of a commit that a render has looked at.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use git2::{ErrorCode, Oid, Tree, TreeEntry};

pub const MODULES: &str = ".gitmodules";

/// Another commit with the same footprint gives a render the same files.
#[derive(Clone, Default)]
pub struct Footprint {
    marks: BTreeMap<PathBuf, Mark>,
    /// That of `.gitmodules`, if a submodule is among them.
    pub(super) modules: Option<Mark>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    Absent,
    /// A folder on the way to something else, whatever else it holds.
    Passed,
    /// With its mode.
    Taken(i32, Oid),
}

impl Mark {
    /// The empty path is the tree itself.
    pub fn of(tree: &Tree, path: &Path) -> Result<Self, git2::Error> {
        if path.as_os_str().is_empty() {
            return Ok(Self::Taken(git2::FileMode::Tree.into(), tree.id()));
        }
        let taken = |entry: TreeEntry| Self::Taken(entry.filemode(), entry.id());
        match tree.get_path(path) {
            Err(error) if error.code() == ErrorCode::NotFound => Ok(Self::Absent),
            entry => entry.map(taken),
        }
    }

    pub fn is_folder(self) -> bool {
        matches!(self, Self::Taken(mode, _) if mode == i32::from(git2::FileMode::Tree))
    }
}

impl Footprint {
    pub(super) fn note(&mut self, path: &Path, mark: Mark) {
        self.marks.insert(path.to_owned(), mark);
    }

    pub(super) fn covers(&self, path: &Path) -> bool {
        let is_taken = |above| matches!(self.marks.get(above), Some(Mark::Taken(..)));
        path.ancestors().any(is_taken)
    }

    pub(super) fn is_in(&self, tree: &Tree) -> bool {
        let modules = self.modules.iter().map(|mark| (Path::new(MODULES), mark));
        let marks = self.marks.iter().map(|(path, mark)| (&**path, mark));
        marks.chain(modules).all(|(path, mark)| {
            Mark::of(tree, path)
                .is_ok_and(|now| now == *mark || (*mark == Mark::Passed && now.is_folder()))
        })
    }
}
