//! The files whose content is known to be right.
//!
//! A warm copy leaves in the target's root a record of each file that it has verified: the inode and
//! the ctime of both sides. The last copy reads whatever has no record. So it is not misled by a
//! renamed folder, whose files keep their ctimes, or by what a killed mover wrote.

use std::{
    collections::HashSet,
    fs::{self, File},
    io,
    path::Path,
};

use super::{
    failure::{Result, is_full},
    tree::{Pair, ROOT, Trees},
};

pub const LEDGER: &str = ".repot-verified";

pub type Record = [u8; 48];

pub struct Ledger {
    verified: HashSet<Record>,
    /// What this run has mended. The target's ctime changes after that, with its metadata.
    mended: HashSet<(u64, i128, u64)>,
}

impl Ledger {
    /// A record that is lost or torn only costs a comparison.
    pub fn read(trees: &Trees) -> Self {
        let is_ours = trees.ignored.contains(&LEDGER);
        let stored = is_ours.then(|| fs::read(trees.to.join(LEDGER)).ok());
        let stored = stored.flatten().unwrap_or_default();
        Self {
            verified: stored.as_chunks().0.iter().copied().collect(),
            mended: HashSet::new(),
        }
    }

    pub fn vouches_for(&self, trees: &Trees, pair: &Pair) -> bool {
        let is_verified = trees.is_settled(&pair.source) && self.verified.contains(&record(pair));
        is_verified || self.mended.contains(&mending(pair))
    }

    pub fn note_mended(&mut self, pair: &Pair) {
        self.mended.insert(mending(pair));
    }
}

pub fn record(Pair { source, target, .. }: &Pair) -> Record {
    let mut record = [0; 48];
    for (half, stat) in record.chunks_mut(24).zip([source, target]) {
        half[..8].copy_from_slice(&stat.inode.to_le_bytes());
        half[8..].copy_from_slice(&stat.ctime.to_le_bytes());
    }
    record
}

fn mending(Pair { source, target, .. }: &Pair) -> (u64, i128, u64) {
    (source.inode, source.ctime, target.inode)
}

/// The files of these records must be on the disk by now.
pub fn write(trees: &Trees, records: &[Record]) -> Result<()> {
    if records.is_empty() || !trees.ignored.contains(&LEDGER) {
        return Ok(());
    }
    trees.at_target(Path::new(ROOT), |root| {
        let modified = root.metadata()?.modified()?;
        match fs::write(root.join(LEDGER), records.as_flattened()) {
            // The data fits, and so the move goes on. A folder may be read-only, too.
            Err(error) if is_full(&error) || error.kind() == io::ErrorKind::PermissionDenied => {}
            written => written?,
        }
        File::open(root)?.set_modified(modified)
    })
}

pub fn remove(trees: &Trees) -> Result<()> {
    if !trees.ignored.contains(&LEDGER) {
        return Ok(());
    }
    trees.at_target(Path::new(LEDGER), |path| match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    })
}
