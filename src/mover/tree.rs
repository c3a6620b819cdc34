//! A source and its target, read side by side. Paths are relative to both, and begin with `.`.

use std::{
    collections::{BTreeMap, HashMap},
    ffi::OsString,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use rustix::fs::{FileType, lgetxattr, llistxattr, llistxattr_query, syncfs};

use super::{
    Job, Volume,
    failure::{Failure, Result, is_change},
    ledger::LEDGER,
    meter::Meter,
};
use crate::model::mover::MoverFailure;

pub const ROOT: &str = ".";
/// How deep in one volume the root of the other is looked for.
const NESTING: u8 = 4;

pub struct Trees<'a> {
    pub from: PathBuf,
    pub to: PathBuf,
    /// The names in the root that are not data.
    pub ignored: Vec<&'static str>,
    pub job: &'a Job,
    pub meter: &'a Meter,
}

#[derive(Clone, Copy)]
pub struct Stat {
    pub inode: u64,
    /// Whether it is a file with several names.
    pub is_linked: bool,
    pub size: u64,
    pub allocated: u64,
    pub ctime: i128,
    mtime: i128,
    mode: u32,
    owner: (u32, u32),
    device: u64,
}

/// A path that both sides have.
pub struct Pair {
    pub path: PathBuf,
    pub source: Stat,
    pub target: Stat,
}

/// Which inode is the copy of which, among those with several names.
#[derive(Default)]
pub struct Links {
    copies: HashMap<u64, u64>,
    originals: HashMap<u64, u64>,
}

/// Whether a folder is another, or has it within some levels. Two mounts of one share have unrelated paths.
fn holds(outer: &Path, inner: &Path, levels: u8) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
    let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
    let entries = || fs::read_dir(outer).into_iter().flatten().flatten();
    identity(outer) == identity(inner)
        || (levels > 0
            && entries().any(|it| is_folder(&it) && holds(&it.path(), inner, levels - 1)))
}

impl<'a> Trees<'a> {
    pub fn open(volume: &Volume, job: &'a Job, meter: &'a Meter) -> Result<Self> {
        let Volume { from, to, .. } = volume;
        let from = fs::canonicalize(from).map_err(|error| Failure::reading(from, &error))?;
        let to = fs::canonicalize(to).map_err(|error| Failure::writing(to, &error))?;
        if holds(&from, &to, NESTING) || holds(&to, &from, NESTING) {
            let cause = format!("{} and {} overlap", from.display(), to.display());
            return Err(Failure::new(Some(MoverFailure::Overlaps), cause));
        }
        let mut ignored = Vec::new();
        if is_vacant(&from.join("lost+found")) && is_vacant(&to.join("lost+found")) {
            ignored.push("lost+found");
        }
        if from.join(LEDGER).symlink_metadata().is_err() {
            ignored.push(LEDGER);
        }
        Ok(Self {
            from,
            to,
            ignored,
            job,
            meter,
        })
    }

    pub fn flush_source(&self) -> Result<()> {
        flush(&self.from).map_err(|error| Failure::reading(&self.from, &error))
    }

    pub fn flush_target(&self) -> Result<()> {
        flush(&self.to).map_err(|error| Failure::writing(&self.to, &error))
    }

    /// Reads from the source. It gives nothing if a live source has changed under the read.
    pub fn read<T>(
        &self,
        path: &Path,
        read: impl FnOnce(&Path) -> io::Result<T>,
    ) -> Result<Option<T>> {
        let path = self.from.join(path);
        match read(&path) {
            Ok(value) => Ok(Some(value)),
            Err(error) if self.job.is_live && is_change(&error) => Ok(None),
            Err(error) => Err(Failure::reading(&path, &error)),
        }
    }

    pub fn at_target<T>(&self, path: &Path, act: impl FnOnce(&Path) -> io::Result<T>) -> Result<T> {
        let path = self.to.join(path);
        act(&path).map_err(|error| Failure::writing(&path, &error))
    }

    /// Whether the file's ctime would show any change to it.
    pub fn is_settled(&self, source: &Stat) -> bool {
        source.ctime < self.job.since
    }

    /// Visits each path with its source and its target, a folder before what is in it. It does not
    /// enter a folder that only the target has.
    pub fn walk(
        &self,
        mut visit: impl FnMut(PathBuf, Option<Stat>, Option<Stat>) -> Result<()>,
    ) -> Result<()> {
        let root = PathBuf::from(ROOT);
        let source = self.read(&root, Stat::at)?;
        let target = self.at_target(&root, Stat::at)?;
        let mut pending = vec![(root, source, Some(target))];
        while let Some((path, source, target)) = pending.pop() {
            if source.is_some_and(|stat| stat.is_folder()) {
                let sources = self.read(&path, |folder| self.list(folder))?;
                let mut targets = match target {
                    Some(stat) if stat.is_folder() => {
                        self.at_target(&path, |folder| self.list(folder))?
                    }
                    _ => BTreeMap::new(),
                };
                let mut sources = sources.unwrap_or_default();
                if path == Path::new(ROOT) {
                    for side in [&mut sources, &mut targets] {
                        side.retain(|name, _| !self.ignored.iter().any(|own| name == own));
                    }
                }
                for (name, source) in sources.into_iter().rev() {
                    pending.push((path.join(&name), Some(source), targets.remove(&name)));
                }
                for (name, target) in targets {
                    pending.push((path.join(name), None, Some(target)));
                }
            }
            visit(path, source, target)?;
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<BTreeMap<OsString, Stat>> {
        let mut entries = BTreeMap::new();
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            self.meter.advance(0, 0);
            match entry.metadata() {
                Ok(metadata) => drop(entries.insert(entry.file_name(), Stat::of(&metadata))),
                Err(error) if self.job.is_live && is_change(&error) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(entries)
    }

    /// A difference that only a new file can end.
    pub fn difference_in_kind(
        &self,
        pair: &Pair,
        links: &mut Links,
    ) -> Result<Option<&'static str>> {
        let (source, target) = (pair.source, pair.target);
        if source.kind() != target.kind() || source.device != target.device {
            return Ok(Some("type"));
        }
        if source.kind() == FileType::Symlink {
            let copy = self.at_target(&pair.path, |link| fs::read_link(link))?;
            let original = self.read(&pair.path, read_link)?;
            if original.as_deref() != Some(copy.as_os_str()) {
                return Ok(Some("destination"));
            }
        }
        Ok((!links.admit(&source, &target)).then_some("hard links"))
    }

    pub fn difference_in_metadata(&self, pair: &Pair) -> Result<Option<&'static str>> {
        if let Some(what) = pair.difference_in_stat() {
            return Ok(Some(what));
        }
        let copy = self.at_target(&pair.path, attributes)?;
        let is_same = self.read(&pair.path, attributes)? == Some(copy);
        Ok((!is_same).then_some("extended attributes or ACL"))
    }
}

impl Stat {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(Self::of(&path.symlink_metadata()?))
    }

    pub fn of(metadata: &Metadata) -> Self {
        let time = |seconds, nanos| i128::from(seconds) * 1_000_000_000 + i128::from(nanos);
        Self {
            inode: metadata.ino(),
            is_linked: metadata.nlink() > 1 && !metadata.is_dir(),
            size: if metadata.is_file() {
                metadata.len()
            } else {
                0
            },
            allocated: metadata.blocks() * 512,
            ctime: time(metadata.ctime(), metadata.ctime_nsec()),
            mtime: time(metadata.mtime(), metadata.mtime_nsec()),
            mode: metadata.mode(),
            owner: (metadata.uid(), metadata.gid()),
            device: metadata.rdev(),
        }
    }

    fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.mode)
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == FileType::Directory
    }

    pub fn is_file(&self) -> bool {
        self.kind() == FileType::RegularFile
    }
}

impl Pair {
    pub fn difference_in_stat(&self) -> Option<&'static str> {
        let Self { source, target, .. } = self;
        [
            ("size", source.size == target.size),
            ("mode", source.mode == target.mode),
            ("owner", source.owner == target.owner),
            ("modification time", source.mtime == target.mtime),
        ]
        .into_iter()
        .find_map(|(what, is_same)| (!is_same).then_some(what))
    }
}

impl Links {
    /// Pairs the two inodes, unless either has another partner.
    fn admit(&mut self, source: &Stat, target: &Stat) -> bool {
        if !source.is_linked && !target.is_linked {
            return true;
        }
        let copy = self.copies.get(&source.inode);
        if copy.is_some() || self.originals.contains_key(&target.inode) {
            return copy == Some(&target.inode);
        }
        self.copies.insert(source.inode, target.inode);
        self.originals.insert(target.inode, source.inode);
        true
    }
}

/// Whether there is an empty folder, or nothing.
fn is_vacant(path: &Path) -> bool {
    path.symlink_metadata().map_or(true, |metadata| {
        metadata.is_dir() && fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
    })
}

fn flush(folder: &Path) -> io::Result<()> {
    Ok(syncfs(File::open(folder)?)?)
}

fn read_link(path: &Path) -> io::Result<OsString> {
    match fs::read_link(path) {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
            Err(io::Error::from_raw_os_error(libc::ENOENT))
        }
        other => other.map(PathBuf::into_os_string),
    }
}

/// The extended attributes that `rsync::ATTRIBUTES` selects.
fn attributes(path: &Path) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    /// Linux's limit on a list of names, and on a value.
    const LONGEST: usize = 65536;
    let mut found = BTreeMap::new();
    if matches!(
        llistxattr_query(path),
        Ok(0) | Err(rustix::io::Errno::NOTSUP)
    ) {
        return Ok(found);
    }
    let (mut names, mut value) = (vec![0u8; LONGEST], vec![0u8; LONGEST]);
    let length = llistxattr(path, &mut names[..])?;
    for name in names[..length].split(|byte| *byte == 0) {
        let is_foreign = name.starts_with(b"system.") && !name.starts_with(b"system.posix_acl_");
        if !(name.is_empty() || is_foreign || name == b"security.selinux") {
            let length = lgetxattr(path, name, &mut value[..])?;
            found.insert(name.to_vec(), value[..length].to_vec());
        }
    }
    Ok(found)
}
