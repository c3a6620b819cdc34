//! What a target needs to become a copy, and the writes that give it that.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
};

use bytesize::ByteSize;
use walkdir::WalkDir;

use super::{
    content::{Comparer, Comparison},
    failure::{Failure, Result},
    ledger::{self, Ledger},
    rsync,
    tree::{Links, Pair, ROOT, Stat, Trees},
};
use crate::model::mover::MoverFailure;

#[derive(Default)]
pub struct Survey {
    /// The size of the files to create or to mend.
    pub bytes: u64,
    allocated: u64,
    /// Whether anything that the target holds stays.
    is_resumed: bool,
    removals: Vec<PathBuf>,
    mends: Vec<Pair>,
    /// Paths that rsync has to create, or whose metadata it has to set.
    listed: Vec<PathBuf>,
    /// The folders whose times the writes will change.
    touched: BTreeSet<PathBuf>,
    /// By the source's inode.
    linked: HashMap<u64, Names>,
}

/// The names of a file that has several.
#[derive(Default)]
struct Names {
    size: u64,
    present: Option<PathBuf>,
    missing: Vec<PathBuf>,
}

impl Survey {
    pub fn take(trees: &Trees, ledger: &Ledger) -> Result<Self> {
        let mut survey = Self::default();
        let (mut links, mut counted) = (Links::default(), HashSet::new());
        trees.walk(|path, source, target| {
            let Some(source) = source else {
                survey.remove(path);
                return Ok(());
            };
            trees.meter.advance(1, source.size);
            if !source.is_linked || counted.insert(source.inode) {
                survey.allocated += source.allocated;
            }
            let Some(target) = target else {
                survey.create(path, &source);
                return Ok(());
            };
            let pair = Pair {
                path,
                source,
                target,
            };
            if trees.difference_in_kind(&pair, &mut links)?.is_none() {
                return survey.keep(trees, ledger, pair);
            }
            survey.remove(pair.path.clone());
            survey.create(pair.path, &source);
            Ok(())
        })?;
        let new = survey
            .linked
            .values()
            .filter(|names| names.present.is_none());
        survey.bytes += new.map(|names| names.size).sum::<u64>();
        Ok(survey)
    }

    fn remove(&mut self, path: PathBuf) {
        self.touched.extend(path.parent().map(Path::to_owned));
        self.removals.push(path);
    }

    /// rsync sets the metadata of the folders above a listed path.
    fn create(&mut self, path: PathBuf, source: &Stat) {
        if source.is_linked {
            let names = self.linked.entry(source.inode).or_default();
            names.size = source.size;
            names.missing.push(path.clone());
        } else {
            self.bytes += source.size;
        }
        self.listed.push(path);
    }

    fn keep(&mut self, trees: &Trees, ledger: &Ledger, pair: Pair) -> Result<()> {
        self.is_resumed |= pair.path != Path::new(ROOT);
        if pair.source.is_linked {
            let names = self.linked.entry(pair.source.inode).or_default();
            if names.present.is_some() {
                return Ok(());
            }
            names.present = Some(pair.path.clone());
        }
        if !pair.source.is_file() {
            if trees.difference_in_metadata(&pair)?.is_some() {
                self.listed.push(pair.path);
            }
        } else if pair.difference_in_stat().is_some() || !ledger.vouches_for(trees, &pair) {
            self.bytes += pair.source.size;
            self.listed.push(pair.path.clone());
            self.mends.push(pair);
        }
        Ok(())
    }

    pub fn check_fit(&self, trees: &Trees, capacity: u64) -> Result<()> {
        let system = trees.at_target(Path::new(ROOT), |root| Ok(rustix::fs::statvfs(root)?))?;
        // Some network file systems give no size.
        let size = Some(system.f_blocks.saturating_mul(system.f_frsize)).filter(|size| *size > 0);
        let room = size.map_or(capacity, |size| size.min(capacity));
        if self.allocated <= room {
            return Ok(());
        }
        let cause = format!(
            "{} holds {} ({} bytes), and the new volume has room for {} ({room} bytes)",
            trees.from.display(),
            ByteSize(self.allocated),
            self.allocated,
            ByteSize(room),
        );
        Err(Failure::new(Some(MoverFailure::Full), cause))
    }

    /// What frees space comes first.
    pub fn copy(mut self, trees: &Trees, ledger: &mut Ledger) -> Result<()> {
        if !trees.job.is_live {
            ledger::remove(trees)?;
        }
        for path in &self.removals {
            trees.at_target(path, |path| remove(trees, path))?;
        }
        self.mends.sort_by_key(|pair| {
            i128::from(pair.source.allocated) - i128::from(pair.target.allocated)
        });
        let mut comparer = Comparer::new();
        for pair in &self.mends {
            if comparer.mend(trees, pair)? == Comparison::Same {
                ledger.note_mended(pair);
            }
            trees.meter.advance(1, 0);
        }
        // rsync links only the names that it is given, and one that is right is not listed.
        for names in self.linked.values() {
            let Some(present) = &names.present else {
                continue;
            };
            for path in &names.missing {
                trees.at_target(path, |path| link(&trees.to.join(present), path))?;
                trees.meter.advance(0, 0);
            }
        }
        self.listed.extend(self.touched);
        rsync::run(trees, self.is_resumed.then_some(self.listed))
    }
}

fn remove(trees: &Trees, path: &Path) -> io::Result<()> {
    for entry in WalkDir::new(path)
        .follow_root_links(false)
        .contents_first(true)
    {
        let entry = entry?;
        if entry.file_type().is_dir() {
            fs::remove_dir(entry.path())?;
        } else {
            fs::remove_file(entry.path())?;
        }
        trees.meter.advance(0, 0);
    }
    Ok(())
}

fn link(present: &Path, path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::hard_link(present, path)
}
