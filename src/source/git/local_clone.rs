//! A bare clone on disk, with those of its submodules inside it.

use std::{
    collections::{BTreeSet, HashMap},
    fs,
    path::{Path, PathBuf},
    sync::{Arc, atomic::AtomicBool},
};

use git2::{Odb, Repository, RepositoryOpenFlags};
use parking_lot::Mutex;
use tempfile::TempDir;
use walkdir::WalkDir;

use crate::model::prelude::*;

/// Each download adds a pack, and libgit2 never merges them.
const MOST_PACKS: usize = 50;

/// Fewer than the 20 commits that libgit2 offers a server at a time, so that one round is enough.
const MOST_TIPS: usize = 16;

pub struct LocalClone {
    pub folder: TempDir,
    /// Whether it may lack a commit's ancestors. It has all the files of each commit that it has.
    pub is_shallow: bool,
    /// Whether it has been found damaged or too full, so that no fetch takes it any more.
    pub is_spoilt: AtomicBool,
    /// For the downloads of each submodule.
    turns: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

impl LocalClone {
    pub fn create(parent: &Path, is_shallow: bool) -> Result<Self, Finding> {
        Ok(Self {
            folder: TempDir::new_in(parent).map_err(|error| unwritable(&error.to_string()))?,
            is_shallow,
            is_spoilt: AtomicBool::default(),
            turns: Mutex::default(),
        })
    }

    pub fn turn_of(&self, address: &str) -> Arc<Mutex<()>> {
        self.turns
            .lock()
            .entry(address.to_owned())
            .or_default()
            .clone()
    }

    pub fn size(&self) -> u64 {
        let files = WalkDir::new(&self.folder)
            .into_iter()
            .filter_map(|entry| fs::metadata(entry.ok()?.path()).ok());
        let plain = files.filter(fs::Metadata::is_file);
        plain.map(|metadata| metadata.len()).sum()
    }
}

fn unwritable(cause: &str) -> Finding {
    Reason::LocalFailure.finding(format!("cannot create the clone: {cause}"))
}

/// It is made if there is none. Each commit names its true parents in it.
pub fn open(path: &Path) -> Result<Repository, Finding> {
    let opened = Repository::open_bare(path).or_else(|_| Repository::init_bare(path));
    opened.map_err(|error| unwritable(error.message()))
}

/// Readies it for a download. Before a shallow one, it owns up to its newest tips alone, as if they had no parents.
pub fn prepare(repository: Repository, is_shallow: bool) -> anyhow::Result<Repository> {
    merge_packs(&repository)?;
    if !is_shallow {
        return Ok(repository);
    }
    let mut tips = Vec::new();
    for reference in repository.references()? {
        let reference = reference?;
        tips.push((reference.peel_to_commit()?, reference));
    }
    tips.sort_by_key(|(commit, _)| std::cmp::Reverse(commit.time()));
    for (_, reference) in tips.iter_mut().skip(MOST_TIPS) {
        reference.delete()?;
    }
    let lines = tips
        .iter()
        .take(MOST_TIPS)
        .map(|(commit, _)| format!("{}\n", commit.id()));
    let lines: BTreeSet<_> = lines.collect();
    fs::write(repository.path().join("shallow"), String::from_iter(lines))?;
    // Only this way of opening reads that file.
    let flags = RepositoryOpenFlags::BARE | RepositoryOpenFlags::NO_SEARCH;
    Ok(Repository::open_ext(repository.path(), flags, [""; 0])?)
}

/// Makes one of the small packs, if there are many. A reader that misses one looks for new ones.
fn merge_packs(repository: &Repository) -> anyhow::Result<()> {
    let folder = repository.path().join("objects/pack");
    let mut packs = Vec::<(u64, PathBuf)>::new();
    for entry in fs::read_dir(&folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|ending| ending == "pack") {
            packs.push((path.metadata()?.len(), path));
        }
    }
    if packs.len() < MOST_PACKS {
        return Ok(());
    }
    // One that outweighs all the smaller ones stays, so that no object is written again and again.
    packs.sort();
    while let [smaller @ .., (largest, _)] = &packs[..]
        && *largest > smaller.iter().map(|(size, _)| size).sum()
    {
        packs.pop();
    }
    let files = |pack: &Path| ["idx", "pack"].map(|ending| pack.with_extension(ending));
    let files: Vec<_> = packs.iter().flat_map(|(_, pack)| files(pack)).collect();
    let apart = TempDir::new_in(repository.path())?;
    fs::create_dir(apart.path().join("pack"))?;
    for file in &files {
        let name = file.strip_prefix(&folder)?;
        fs::hard_link(file, apart.path().join("pack").join(name))?;
    }
    let (objects, mut merged) = (Odb::new()?, repository.packbuilder()?);
    objects.add_disk_alternate(&apart.path().to_string_lossy())?;
    objects.foreach(|id| merged.insert_object(*id, None).is_ok())?;
    merged.write(&folder, 0)?;
    // A pack is named after its objects, and one of the small ones may have had them all.
    let name = merged.name()?.unwrap_or_default();
    let is_old = |file: &&PathBuf| !file.to_string_lossy().contains(name);
    Ok(files.iter().filter(is_old).try_for_each(fs::remove_file)?)
}

#[test]
fn merged_packs_keep_every_object_also_for_a_reader_that_is_under_way() {
    let [source, target] = [(); 2].map(|()| TempDir::new().unwrap());
    let (source, path) = (open(source.path()).unwrap(), target.path());
    let (mut blobs, mut most) = (Vec::new(), 0);
    let mut reader = open(path).unwrap();
    for number in 0..=2 * MOST_PACKS {
        let (mut pack, blob) = (source.packbuilder().unwrap(), number.to_string());
        let id = source.blob(blob.as_bytes()).unwrap();
        pack.insert_object(id, None).unwrap();
        pack.write(&path.join("objects/pack"), 0).unwrap();
        blobs.push((id, blob));
        if number == MOST_PACKS {
            reader = open(path).unwrap();
            reader.find_blob(id).unwrap();
        }
        merge_packs(&open(path).unwrap()).unwrap();
        most = most.max(path.join("objects/pack").read_dir().unwrap().count() / 2);
    }
    assert_eq!(most, MOST_PACKS - 1);
    for (id, blob) in blobs {
        assert_eq!(reader.find_blob(id).unwrap().content(), blob.as_bytes());
    }
}
