//! What `.sourceignore` files leave out of a repository.
//!
//! The patterns are Git's, but as in Flux the last one that matches a path or a folder above it
//! decides. So a file can be taken back from a folder that is left out.

use std::{
    collections::HashMap,
    env,
    path::{Component, Path, PathBuf},
};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::Input;
use crate::model::Finding;

pub const FILE: &str = ".sourceignore";

pub struct Ignores<'a> {
    input: &'a Input,
    /// The real path of the input.
    start: PathBuf,
    /// The highest folder whose file counts.
    root: PathBuf,
    /// Each folder's patterns, one in each.
    patterns: HashMap<PathBuf, Vec<Gitignore>>,
    /// The sync's own, which count from the root, and win over those of any file.
    own: Vec<Gitignore>,
}

impl<'a> Ignores<'a> {
    pub fn of(input: &'a Input, own: &[String]) -> Self {
        let start = input.start().canonicalize().unwrap_or_default();
        // A plan of a working copy has to agree with the sync of its repository.
        let root = if let Input::Checkout { root, .. } = input {
            root.clone()
        } else {
            let repository = start.ancestors().find(|above| above.join(".git").exists());
            let current = env::current_dir().ok();
            let current = current.as_deref().filter(|path| start.starts_with(path));
            repository.or(current).unwrap_or(&start).to_owned()
        };
        Self {
            input,
            start,
            root,
            patterns: HashMap::new(),
            own: own.iter().filter_map(|line| pattern(line)).collect(),
        }
    }

    pub fn has(&mut self, path: &Path) -> Result<bool, Finding> {
        let path = self.absolute(path);
        let is_folder = path.is_dir();
        let verdict = |patterns: &[Gitignore], folder: &Path| {
            let inside = path.strip_prefix(folder).ok()?;
            let last_first = patterns.iter().rev();
            let mut matches =
                last_first.map(|rules| rules.matched_path_or_any_parents(inside, is_folder));
            Some(matches.find(|found| !found.is_none())?.is_ignore())
        };
        if let Some(is_ignored) = verdict(&self.own, &self.root).filter(|_| path != self.root) {
            return Ok(is_ignored);
        }
        for folder in path.ancestors().skip(1) {
            if !folder.starts_with(&self.root) {
                break;
            }
            if let Some(is_ignored) = verdict(self.patterns_of(folder)?, folder) {
                return Ok(is_ignored);
            }
        }
        Ok(false)
    }

    /// A symlink inside the input is judged by its own name.
    fn absolute(&self, path: &Path) -> PathBuf {
        let inside = path.strip_prefix(self.input.start()).unwrap_or(path);
        let mut absolute = PathBuf::new();
        for part in self.start.join(inside).components() {
            if part == Component::ParentDir {
                absolute.pop();
            } else {
                absolute.push(part);
            }
        }
        absolute
    }

    fn patterns_of(&mut self, folder: &Path) -> Result<&[Gitignore], Finding> {
        if !self.patterns.contains_key(folder) {
            let (file, mut text) = (folder.join(FILE), String::new());
            self.input.provide(&file);
            if file.is_file() {
                self.input.confine(&file)?;
                text = self.input.read(&file, true)?.text;
            }
            let patterns = text.lines().filter_map(pattern).collect();
            self.patterns.insert(folder.to_owned(), patterns);
        }
        Ok(&self.patterns[folder])
    }
}

/// In Flux, a pattern that is not valid matches nothing.
fn pattern(line: &str) -> Option<Gitignore> {
    let mut builder = GitignoreBuilder::new(".");
    builder.add_line(None, line).ok()?.build().ok()
}
