//! The files of one commit and of its submodules, each written when a render asks for it.

use std::{
    fs,
    path::{Path, PathBuf},
};

use git2::{Oid, Repository};
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{
    Remote, Workspace,
    footprint::Footprint,
    writer::{Fault, MOST_SYMLINKS, Source, Writer},
};
use crate::model::prelude::*;

pub struct Checkout {
    _folder: TempDir,
    /// A canonical path.
    pub root: PathBuf,
    /// The start of the commit's message.
    pub subject: String,
    /// Without one, all the files are there from the start.
    writer: Option<Mutex<Writer>>,
}

impl Remote {
    /// For a fetched commit whose signature is as it must be. It has no files yet.
    pub fn checkout(&self, commit: Oid) -> Result<Checkout, Fault> {
        let source = Source {
            remote: self.clone(),
            clone: self.held()?,
            commit,
            place: PathBuf::new(),
            depth: 0,
        };
        let repository = source.open()?;
        if let Some(signers) = &self.signers {
            let checked = signers.keyring()?.check(&repository, commit);
            checked.map_err(Fault::Invalid)?;
        }
        let found = repository.find_commit(commit);
        let found = found.map_err(|error| self.discard(&source.clone, error.message()))?;
        let subject = String::from_utf8_lossy(found.summary_bytes().unwrap_or_default());
        let empty = Checkout::empty(&self.workspace)?;
        Ok(Checkout {
            subject: format!("{subject:.200}"),
            writer: Some(Mutex::new(Writer {
                root: empty.root.clone(),
                source,
                footprint: Footprint::default(),
                skipped: Vec::new(),
                room: self.workspace.limit.as_u64(),
                fault: None,
            })),
            ..empty
        })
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
            writer: None,
        })
    }

    /// Writes what an absolute path leads to, with all in it, and what its symlinks lead to.
    /// A failure shows in `footprint`.
    pub fn provide(&self, path: &Path) {
        if let (Some(writer), Ok(path)) = (&self.writer, path.strip_prefix(&self.root)) {
            let mut writer = writer.lock();
            let mut due = vec![path.to_owned()];
            while let Some(path) = due.pop().filter(|_| writer.fault.is_none()) {
                match writer.reach(&path, MOST_SYMLINKS) {
                    Ok(symlinks) => due.extend(symlinks),
                    Err(fault) => writer.fault = Some(fault),
                }
            }
        }
    }

    /// That of all that has been asked for, or why some of it is missing. Only a commit has one.
    pub fn footprint(&self) -> Result<Option<Footprint>, Fault> {
        let footprint = self.writer.as_ref().map(|writer| {
            let writer = writer.lock();
            (writer.fault.clone()).map_or_else(|| Ok(writer.footprint.clone()), Err)
        });
        footprint.transpose()
    }

    pub fn has(&self, footprint: &Footprint) -> bool {
        let source = self.writer.as_ref().map(|it| it.lock().source.clone());
        source.is_some_and(|source| {
            let is_in = |repository: &Repository| {
                Ok(footprint.is_in(&repository.find_commit(source.commit)?.tree()?))
            };
            source.read(is_in).unwrap_or(false)
        })
    }

    /// Names the submodules under a path that were not fetched.
    pub fn notices(&self, path: &Path) -> Vec<Finding> {
        let skipped = self.writer.iter().flat_map(|it| it.lock().skipped.clone());
        let path = path.strip_prefix(".").unwrap_or(path);
        let notice = |skipped: PathBuf| {
            Reason::Ignored
                .finding("skipped: .gitmodules gives this submodule no url, or update = none")
                .at(Origin::file(&skipped.to_string_lossy()))
        };
        let inside = skipped.filter(|skipped| skipped.starts_with(path));
        inside.map(notice).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use git2::{FileMode, Signature, build::TreeUpdateBuilder};

    use super::*;
    use crate::source::Access;

    /// Of a commit with these files. A text that starts with `->` makes a symlink.
    fn checkout(files: &[(&str, &str)]) -> Checkout {
        let folder = TempDir::new().unwrap();
        let (source, mut tree) = (
            Repository::init_bare(&folder).unwrap(),
            TreeUpdateBuilder::new(),
        );
        for (path, text) in files {
            let (text, mode) = text
                .strip_prefix("->")
                .map_or((*text, FileMode::Blob), |it| (it, FileMode::Link));
            tree.upsert(path, source.blob(text.as_bytes()).unwrap(), mode);
        }
        let empty = source.find_tree(source.treebuilder(None).unwrap().write().unwrap());
        let tree = source.find_tree(tree.create_updated(&source, &empty.unwrap()).unwrap());
        let author = Signature::now("a", "a@example.com").unwrap();
        (source.commit(Some("HEAD"), &author, &author, "", &tree.unwrap(), &[])).unwrap();
        let address = folder.path().to_str().unwrap().parse().unwrap();
        let access = Access::from_secret(None, std::sync::Arc::new(|_| Ok(()))).unwrap();
        let workspace = Workspace::create(bytesize::ByteSize::mib(1)).unwrap();
        let remote = Remote::new(address, None, access, None, workspace);
        remote
            .checkout(remote.fetch(Instant::now()).unwrap())
            .ok()
            .unwrap()
    }

    const FILES: [(&str, &str); 8] = [
        ("app/own", "1"),
        ("app/link", "->../alias/inner/../file"),
        ("app/loop", "->loop"),
        ("app/out", "->../../outside"),
        ("alias", "->base"),
        ("base/inner/other", "1"),
        ("base/file", "linked"),
        ("other/file", "1"),
    ];

    #[test]
    fn a_file_that_cannot_be_written_spoils_no_clone() {
        let long = format!("app/{}", "a".repeat(300));
        for asked in ["app", &long] {
            let files = checkout(&[(&long, "1")]);
            files.provide(&files.root.join(asked));
            let Err(Fault::Unavailable(problem)) = files.footprint() else {
                panic!("it was written");
            };
            assert_eq!(problem.reason, Reason::LocalFailure, "{problem}");
            let clone = files.writer.as_ref().unwrap().lock().source.clone.clone();
            assert!(!clone.is_spoilt.load(std::sync::atomic::Ordering::Relaxed));
        }
    }

    #[test]
    fn it_writes_what_a_path_leads_to_and_its_footprint_changes_with_any_of_that() {
        let first = checkout(&FILES);
        for path in ["app", "other/absent/file"] {
            first.provide(&first.root.join(path));
        }
        assert_eq!(fs::read(first.root.join("app/link")).unwrap(), b"linked");
        for unwritten in ["other/file", "base/inner/other"] {
            assert!(!first.root.join(unwritten).exists(), "{unwritten}");
        }
        let footprint = first.footprint().ok().flatten().unwrap();
        for (gone, new, is_same) in [
            ("other/file", ("other/file", "2"), true),
            ("", ("base/new", "2"), true),
            ("app/own", ("app/own", "2"), false),
            ("", ("app/new", "2"), false),
            ("base/file", ("base/file", "2"), false),
            ("alias", ("alias", "->other"), false),
            ("", ("other/absent/file", "2"), false),
            ("other/file", ("other", "->base"), false),
            ("base/inner/other", ("base/inner", "->../other"), false),
        ] {
            let kept = FILES.into_iter().filter(|(path, _)| *path != gone);
            let next = checkout(&kept.chain([new]).collect::<Vec<_>>());
            assert_eq!(next.has(&footprint), is_same, "{new:?}");
        }
    }
}
