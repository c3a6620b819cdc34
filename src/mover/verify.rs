//! The proof that a target is right.

use std::{path::Path, thread};

use super::{
    content::{Comparer, Comparison},
    failure::{Failure, Result},
    ledger::{self, Ledger, Record},
    meter::Meter,
    tree::{Links, Pair, ROOT, Stat, Trees},
};

/// The files of a volume whose metadata is right.
#[derive(Default)]
struct Files {
    verified: Vec<Record>,
    unread: Vec<Pair>,
}

pub fn all(copies: &[(Trees, Ledger)], meter: &Meter) -> Result<()> {
    let records = thread::scope(|scope| {
        let flush = scope.spawn(|| {
            copies
                .iter()
                .try_for_each(|(trees, _)| trees.flush_target())
        });
        let records = compare(copies, meter)?;
        flush.join().expect("a flush does not panic")?;
        Ok(records)
    })?;
    for ((trees, _), records) in copies.iter().zip(records) {
        ledger::write(trees, &records)?;
    }
    Ok(())
}

fn compare(copies: &[(Trees, Ledger)], meter: &Meter) -> Result<Vec<Vec<Record>>> {
    let volumes = copies.iter().map(|(trees, ledger)| metadata(trees, ledger));
    let volumes = volumes.collect::<Result<Vec<_>>>()?;
    let unread = volumes.iter().flat_map(|files| &files.unread);
    meter.set_total(unread.map(|pair| pair.source.size).sum());
    let volumes = copies.iter().zip(volumes);
    volumes
        .map(|((trees, _), files)| content(trees, files))
        .collect()
}

fn metadata(trees: &Trees, ledger: &Ledger) -> Result<Files> {
    let (mut files, mut links) = (Files::default(), Links::default());
    let mut seen = std::collections::HashSet::new();
    trees.walk(|path, source, target| {
        trees.meter.advance(1, 0);
        let (Some(source), Some(target)) = (source, target) else {
            return differs(trees, &path, "presence");
        };
        if trees.job.is_live && !trees.is_settled(&source) {
            return Ok(());
        }
        let pair = Pair {
            path,
            source,
            target,
        };
        let difference = match trees.difference_in_kind(&pair, &mut links)? {
            None => trees.difference_in_metadata(&pair)?,
            found => found,
        };
        if let Some(what) = difference {
            return differs(trees, &pair.path, what);
        }
        if source.is_file() && (!source.is_linked || seen.insert(source.inode)) {
            if ledger.vouches_for(trees, &pair) {
                files.note(trees, &pair);
            } else {
                files.unread.push(pair);
            }
        }
        Ok(())
    })?;
    Ok(files)
}

fn content(trees: &Trees, mut files: Files) -> Result<Vec<Record>> {
    let mut comparer = Comparer::new();
    for pair in std::mem::take(&mut files.unread) {
        match comparer.compare(trees, &pair)? {
            Comparison::Same => files.note(trees, &pair),
            Comparison::Different => differs(trees, &pair.path, "content")?,
            Comparison::Overtaken => {}
        }
    }
    Ok(files.verified)
}

impl Files {
    /// Only a warm copy leaves a ledger.
    fn note(&mut self, trees: &Trees, pair: &Pair) {
        if trees.job.is_live {
            self.verified.push(ledger::record(pair));
        }
    }
}

/// Fails, unless a live file has changed, or a folder above it may have been renamed. The file then
/// gets no record, and is left to the last copy.
fn differs(trees: &Trees, path: &Path, what: &str) -> Result<()> {
    let has_changed = |path: &Path| {
        !Stat::at(&trees.from.join(path)).is_ok_and(|source| trees.is_settled(&source))
    };
    let mut folders = path
        .ancestors()
        .take_while(|folder| *folder != Path::new(ROOT));
    if trees.job.is_live && (has_changed(path) || folders.any(has_changed)) {
        return Ok(());
    }
    Err(Failure::differs(&trees.from.join(path), what))
}
