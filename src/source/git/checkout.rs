//! The files of one commit and of its submodules.

use std::{
    fs,
    path::{Component, Path, PathBuf},
};

use git2::{
    FileMode, ObjectType, Oid, Repository, Tree, TreeWalkMode, TreeWalkResult,
    build::{CheckoutBuilder, TreeUpdateBuilder},
};
use tempfile::TempDir;

use super::{Remote, Workspace, submodule::Modules};
use crate::model::prelude::*;

/// What a file or a folder takes on disk, however small it is.
pub const BLOCK: u64 = 4096;
const DEEPEST_SUBMODULE: usize = 8;

pub struct Checkout {
    _folder: TempDir,
    /// A canonical path.
    pub root: PathBuf,
    /// The start of the commit's message.
    pub subject: String,
    /// The submodules that `.gitmodules` leaves out.
    skipped: Vec<PathBuf>,
    /// What is left of the size limit.
    room: u64,
    scope: Option<PathBuf>,
}

/// Why a commit has no checkout.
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

impl Remote {
    /// Writes the files of a fetched commit, if its signature is as it must be. Of those outside `scope` it
    /// writes none, unless something inside may lead to them.
    pub fn checkout(&self, commit: Oid, scope: &Path) -> Result<Checkout, Fault> {
        if let Some(signers) = &self.signers {
            let checked = signers.keyring()?.check(&self.open()?, commit);
            checked.map_err(Fault::Invalid)?;
        }
        let mut checkout = Checkout {
            subject: self
                .open()?
                .find_commit(commit)
                .ok()
                .and_then(|commit| {
                    Some(format!(
                        "{:.200}",
                        String::from_utf8_lossy(commit.summary_bytes()?)
                    ))
                })
                .unwrap_or_default(),
            scope: Some(
                scope
                    .components()
                    .filter(|part| *part != Component::CurDir)
                    .collect(),
            ),
            ..Checkout::empty(&self.workspace)?
        };
        checkout.add(self, commit, Path::new(""), 0)?;
        Ok(checkout)
    }
}

impl Checkout {
    pub fn empty(workspace: &Workspace) -> Result<Self, Finding> {
        let folder = TempDir::new_in(&workspace.folder)
            .and_then(|folder| Ok((fs::canonicalize(&folder)?, folder)));
        let (root, folder) = folder.map_err(|error| {
            Reason::LocalFailure.finding(format!("cannot create a folder for the files: {error}"))
        })?;
        Ok(Self {
            _folder: folder,
            root,
            subject: String::new(),
            skipped: Vec::new(),
            room: workspace.limit.as_u64(),
            scope: None,
        })
    }

    fn add(&mut self, remote: &Remote, commit: Oid, at: &Path, depth: usize) -> Result<(), Fault> {
        let repository = remote.open()?;
        let links = self.write(&repository, commit, at);
        let links = links.map_err(|error| remote.discard(&error.to_string()))?;
        let links = links.ok_or_else(|| remote.too_large())?;
        if links.is_empty() {
            return Ok(());
        }
        let origin = Origin::file(&at.join(".gitmodules").to_string_lossy());
        let modules = Modules::read(&repository, commit, &remote.workspace)
            .map_err(|finding| Fault::Invalid(finding.at(origin)))?;
        for (path, commit) in links {
            let place = at.join(&path);
            let blame = |finding: Finding| finding.at(Origin::file(&place.to_string_lossy()));
            let Some(url) = modules.url(&path) else {
                self.skipped.push(place);
                continue;
            };
            let is_inside = place
                .components()
                .all(|part| matches!(part, Component::Normal(_)))
                && !place
                    .ancestors()
                    .any(|path| self.root.join(path).is_symlink());
            if depth == DEEPEST_SUBMODULE || !is_inside {
                return Err(Fault::Invalid(blame(Reason::PathEscapes.finding(
                    "the submodule is nested too deeply, or its path leads out of the repository",
                ))));
            }
            let module = remote
                .submodule(url, commit)
                .map_err(|finding| Fault::Invalid(blame(finding)))?;
            module.fetch_pinned(commit).map_err(blame)?;
            self.add(&module, commit, &place, depth + 1)?;
        }
        Ok(())
    }

    /// Gives the commit's submodules, or `None`, having written nothing, if its files do not fit.
    fn write(
        &mut self,
        repository: &Repository,
        commit: Oid,
        at: &Path,
    ) -> anyhow::Result<Option<Vec<(PathBuf, Oid)>>> {
        let (tree, objects) = (repository.find_commit(commit)?.tree()?, repository.odb()?);
        let part = self.scope.take().and_then(|scope| {
            let above = ignore_files(&tree, &scope)?;
            Some((self_contained(repository, &tree, &scope)?, scope, above))
        });
        let (tree, at, above) = part.unwrap_or((tree, at.to_owned(), Vec::new()));
        let (mut links, mut size) = (Vec::new(), 0);
        for (_, blob) in &above {
            size += objects.read_header(*blob)?.0 as u64;
        }
        let walked = tree.walk(TreeWalkMode::PreOrder, |parent, entry| {
            if entry.kind() == Some(ObjectType::Commit) {
                let name = String::from_utf8_lossy(entry.name_bytes());
                links.push((Path::new(parent).join(&*name), entry.id()));
            }
            let header = objects.read_header(entry.id());
            size += header.map_or(0, |(length, _)| length as u64).max(BLOCK);
            if size > self.room {
                TreeWalkResult::Abort
            } else {
                TreeWalkResult::Ok
            }
        });
        if size > self.room {
            return Ok(None);
        }
        walked?;
        self.room -= size;
        // libgit2 would look the submodules up, which it cannot in a bare clone.
        let mut files = TreeUpdateBuilder::new();
        for (path, _) in &links {
            files.remove(path);
        }
        let tree = repository.find_tree(files.create_updated(repository, &tree)?)?;
        let (mut options, target) = (CheckoutBuilder::new(), self.root.join(at));
        fs::create_dir_all(&target)?;
        for (path, blob) in above {
            fs::write(self.root.join(path), repository.find_blob(blob)?.content())?;
        }
        options
            .target_dir(&target)
            .force()
            .update_index(false)
            .disable_filters(true);
        repository.checkout_tree(tree.as_object(), Some(&mut options))?;
        Ok(Some(links))
    }

    /// Names the submodules under a path that were not fetched.
    pub fn notices(&self, path: &Path) -> impl Iterator<Item = Finding> {
        let inside = self
            .skipped
            .iter()
            .filter(move |skipped| skipped.starts_with(path.strip_prefix(".").unwrap_or(path)));
        inside.map(|path| {
            Reason::Ignored
                .finding("skipped: .gitmodules gives this submodule no url, or update = none")
                .at(Origin::file(&path.to_string_lossy()))
        })
    }
}

/// The `.sourceignore` files above a folder, which count inside it, if all are plain files.
fn ignore_files(root: &Tree, folder: &Path) -> Option<Vec<(PathBuf, Oid)>> {
    let ancestors = folder.ancestors();
    let paths = ancestors.skip(1).map(|above| above.join(".sourceignore"));
    let entries = paths.filter_map(|path| Some((root.get_path(&path).ok()?, path)));
    let plain = [FileMode::Blob, FileMode::BlobExecutable].map(i32::from);
    entries
        .map(|(entry, path)| {
            plain
                .contains(&entry.filemode())
                .then(|| (path, entry.id()))
        })
        .collect()
}

/// The folder at a path, if it has no symlink, submodule, kustomization or chart.
fn self_contained<'a>(repository: &'a Repository, root: &Tree, path: &Path) -> Option<Tree<'a>> {
    let tree = repository.find_tree(root.get_path(path).ok()?.id()).ok()?;
    let mut entries = 0;
    let walked = tree.walk(TreeWalkMode::PreOrder, |_, entry| {
        entries += 1;
        let name = entry.name_bytes().to_ascii_lowercase();
        let leads_out = [FileMode::Link, FileMode::Commit]
            .map(i32::from)
            .contains(&entry.filemode())
            || name.starts_with(b"kustomization")
            || name == b"chart.yaml";
        if leads_out || entries > 100_000 {
            TreeWalkResult::Abort
        } else {
            TreeWalkResult::Ok
        }
    });
    walked.ok().map(|()| tree)
}
