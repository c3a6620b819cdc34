//! The files of one commit.

use std::{
    fs,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use git2::{ObjectType, Oid, Repository, TreeWalkMode, TreeWalkResult, build::CheckoutBuilder};
use tempfile::TempDir;

use crate::model::finding::{Finding, Origin};

/// What a file or a folder takes on disk, however small it is.
const BLOCK: u64 = 4096;

pub struct Checkout {
    _folder: TempDir,
    /// A canonical path.
    pub root: PathBuf,
    /// The paths of the submodules, which are not fetched.
    submodules: Vec<PathBuf>,
}

impl Checkout {
    /// Gives `None`, having written nothing, if the files would take more than `limit`.
    pub(super) fn write(
        repository: &Repository,
        commit: Oid,
        workspace: &Path,
        limit: ByteSize,
    ) -> anyhow::Result<Option<Self>> {
        let (tree, objects) = (repository.find_commit(commit)?.tree()?, repository.odb()?);
        let (mut submodules, mut size) = (Vec::new(), 0);
        let walked = tree.walk(TreeWalkMode::PreOrder, |parent, entry| {
            if entry.kind() == Some(ObjectType::Commit) {
                submodules
                    .push(Path::new(parent).join(&*String::from_utf8_lossy(entry.name_bytes())));
            }
            size += objects
                .read_header(entry.id())
                .map_or(0, |(length, _)| length as u64)
                .max(BLOCK);
            if size > limit.as_u64() {
                TreeWalkResult::Abort
            } else {
                TreeWalkResult::Ok
            }
        });
        if size > limit.as_u64() {
            return Ok(None);
        }
        walked?;
        let folder = TempDir::new_in(workspace)?;
        let root = fs::canonicalize(folder.path())?;
        let mut options = CheckoutBuilder::new();
        options
            .target_dir(&root)
            .force()
            .update_index(false)
            .disable_filters(true);
        repository.checkout_tree(tree.as_object(), Some(&mut options))?;
        Ok(Some(Self {
            _folder: folder,
            root,
            submodules,
        }))
    }

    /// Names the submodules under a path.
    pub fn notices(&self, path: &Path) -> impl Iterator<Item = Finding> {
        let inside = self
            .submodules
            .iter()
            .filter(move |it| it.starts_with(path.strip_prefix(".").unwrap_or(path)));
        inside.map(|it| {
            Finding::new("skipped: it is a submodule").at(Origin::file(&it.to_string_lossy()))
        })
    }
}
