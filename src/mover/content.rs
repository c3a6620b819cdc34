//! Comparing a file with its copy, and mending the copy.

use std::{
    fs::File,
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::Path,
};

use rustix::{
    fs::{FallocateFlags, SeekFrom, fallocate, seek},
    io::Errno,
};

use super::{
    failure::{Failure, Result},
    tree::{Pair, Stat, Trees},
};

const CHUNK: usize = 128 << 10;
/// The least that is written.
const BLOCK: usize = 4 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Same,
    Different,
    /// The live source was removed, replaced or cut short.
    Overtaken,
}

pub struct Comparer {
    original: Vec<u8>,
    copy: Vec<u8>,
}

impl Comparer {
    pub fn new() -> Self {
        Self {
            original: vec![0; CHUNK],
            copy: vec![0; CHUNK],
        }
    }

    /// The two have one size.
    pub fn compare(&mut self, trees: &Trees, pair: &Pair) -> Result<Comparison> {
        self.scan(trees, pair, |_, _, _| Ok(()))
    }

    /// Writes the blocks that differ, and reads them back.
    pub fn mend(&mut self, trees: &Trees, pair: &Pair) -> Result<Comparison> {
        let open = || trees.at_target(&pair.path, |path| File::options().write(true).open(path));
        let mut writer = None;
        if pair.source.size != pair.target.size {
            let file = writer.insert(open()?);
            trees.at_target(&pair.path, |_| file.set_len(pair.source.size))?;
        }
        let outcome = self.scan(trees, pair, |offset, original, copy| {
            let file = match &writer {
                Some(file) => file,
                None => writer.insert(open()?),
            };
            trees.at_target(&pair.path, |_| patch(file, offset, original, copy))
        })?;
        if outcome == Comparison::Different {
            return Err(Failure::differs(&trees.from.join(&pair.path), "content"));
        }
        Ok(outcome)
    }

    /// `repair` gets one try at each chunk that differs.
    fn scan(
        &mut self,
        trees: &Trees,
        pair: &Pair,
        mut repair: impl FnMut(u64, &[u8], &[u8]) -> Result<()>,
    ) -> Result<Comparison> {
        let Some(source) = trees.read(&pair.path, |path| open_source(path, &pair.source))? else {
            return Ok(Comparison::Overtaken);
        };
        let target = trees.at_target(&pair.path, |path| File::open(path))?;
        let (size, mut done) = (pair.source.size, 0);
        while done < size {
            let offset = if pair.source.allocated < size {
                next_data(&source, done)
                    .min(next_data(&target, done))
                    .min(size)
            } else {
                done
            };
            let length = usize::try_from(size - offset).map_or(CHUNK, |left| left.min(CHUNK));
            let (original, copy) = (&mut self.original[..length], &mut self.copy[..length]);
            trees.meter.pay(length as u64);
            if trees
                .read(&pair.path, |_| fill(&source, original, offset))?
                .is_none()
            {
                return Ok(Comparison::Overtaken);
            }
            trees.at_target(&pair.path, |_| fill(&target, copy, offset))?;
            if original != copy {
                repair(offset, original, copy)?;
                trees.at_target(&pair.path, |_| fill(&target, copy, offset))?;
                if original != copy {
                    return Ok(Comparison::Different);
                }
            }
            let end = offset + length as u64;
            trees.meter.advance(0, end - done);
            done = end;
        }
        Ok(Comparison::Same)
    }
}

/// By now the path may lead to another file, even to a FIFO.
fn open_source(path: &Path, expected: &Stat) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK;
    let file = File::options().read(true).custom_flags(flags).open(path)?;
    let found = Stat::of(&file.metadata()?);
    if found.inode != expected.inode || !found.is_file() {
        return Err(Errno::STALE.into());
    }
    Ok(file)
}

fn fill(file: &File, buffer: &mut [u8], offset: u64) -> io::Result<()> {
    file.read_exact_at(buffer, offset)
        .map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => Errno::NODATA.into(),
            _ => error,
        })
}

/// Where the hole at `offset` ends, if there is one.
fn next_data(file: &File, offset: u64) -> u64 {
    match seek(file, SeekFrom::Data(offset)) {
        Ok(start) => start,
        Err(Errno::NXIO) => u64::MAX,
        Err(_) => offset,
    }
}

/// Blocks of zeros become holes, as rsync makes them.
fn patch(file: &File, mut offset: u64, original: &[u8], copy: &[u8]) -> io::Result<()> {
    #[derive(PartialEq)]
    enum Need {
        Nothing,
        Hole,
        Data,
    }
    let blocks = original.chunks(BLOCK).zip(copy.chunks(BLOCK));
    let needs: Vec<_> = blocks
        .map(|(wanted, found)| match wanted {
            _ if wanted == found => Need::Nothing,
            _ if wanted == &[0; BLOCK][..wanted.len()] => Need::Hole,
            _ => Need::Data,
        })
        .collect();
    let mut rest = original;
    for run in needs.chunk_by(Need::eq) {
        let (bytes, after) = rest.split_at(rest.len().min(run.len() * BLOCK));
        let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        match run[0] {
            Need::Nothing => {}
            Need::Hole if fallocate(file, hole, offset, bytes.len() as u64).is_ok() => {}
            Need::Hole | Need::Data => file.write_all_at(bytes, offset)?,
        }
        offset += bytes.len() as u64;
        rest = after;
    }
    Ok(())
}
