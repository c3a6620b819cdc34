//! Notices changes in a folder, and the files in it that are still being written.

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use notify::{
    Config, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
    event::{AccessKind, AccessMode, ModifyKind},
};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::prelude::*;

/// After this long without a write, a file counts as whole although it has not been seen to close.
const PATIENCE: Duration = Duration::from_mins(1);

pub struct Folder {
    pub path: PathBuf,
    watcher: RecommendedWatcher,
    watched: BTreeSet<(PathBuf, RecursiveMode)>,
    /// The files that have been written to and not closed since, and when.
    open: Arc<Mutex<HashMap<PathBuf, Instant>>>,
}

impl Folder {
    /// Rings `bell` at each change, once `aim` has been called.
    pub fn new(path: PathBuf, bell: Arc<Notify>) -> Result<Self, Finding> {
        let open = Arc::<Mutex<HashMap<_, _>>>::default();
        let shared = open.clone();
        let handler = move |event: notify::Result<notify::Event>| {
            let (event, mut open) = (event.unwrap_or_default(), shared.lock());
            for path in event.paths {
                match event.kind {
                    // Only inotify tells when a file is closed.
                    EventKind::Modify(ModifyKind::Data(_)) if cfg!(target_os = "linux") => {
                        open.insert(path, Instant::now());
                    }
                    EventKind::Access(AccessKind::Close(AccessMode::Write))
                    | EventKind::Remove(_)
                    | EventKind::Modify(ModifyKind::Name(_)) => {
                        open.remove(&path);
                    }
                    _ => {}
                }
            }
            bell.notify_one();
        };
        let config = Config::default()
            .with_follow_symlinks(false)
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let watcher =
            RecommendedWatcher::new(handler, config).map_err(|error| unwatchable(&path, &error))?;
        Ok(Self {
            path,
            watcher,
            watched: BTreeSet::new(),
            open,
        })
    }

    /// Watches the folder that the path leads to now, and every place where the way to it could change.
    pub fn aim(&mut self) -> Result<(), Finding> {
        let path = std::path::absolute(&self.path).unwrap_or_default();
        let parents = path
            .ancestors()
            .filter(|above| *above == path || above.is_symlink() || !above.exists())
            .filter_map(Path::parent);
        let places = parents
            .map(|path| (path, RecursiveMode::NonRecursive))
            .chain([(&*path, RecursiveMode::Recursive)]);
        let wanted: BTreeSet<_> = places
            .filter_map(|(path, mode)| Some((path.canonicalize().ok()?, mode)))
            .collect();
        for (gone, _) in self.watched.difference(&wanted) {
            // The watch of a deleted folder has ended by itself.
            let _ = self.watcher.unwatch(gone);
        }
        // A folder of the same name may be a new one, so each is watched again.
        let results: Vec<_> = wanted
            .iter()
            .map(|(path, mode)| self.watcher.watch(path, *mode))
            .collect();
        self.watched = wanted;
        let mut errors = results.into_iter().filter_map(Result::err);
        let failure = errors.find(|error| !matches!(error.kind, notify::ErrorKind::PathNotFound));
        failure.map_or(Ok(()), |error| Err(unwatchable(&self.path, &error)))
    }

    /// A file in the folder that someone is writing, among those that `is_read` picks.
    pub fn being_written(&self, is_read: impl Fn(&Path) -> bool) -> Option<PathBuf> {
        let (root, mut open) = (self.path.canonicalize().ok()?, self.open.lock());
        open.retain(|_, at| at.elapsed() < PATIENCE);
        open.keys()
            .find(|path| path.starts_with(&root) && is_read(path))
            .cloned()
    }
}

fn unwatchable(path: &Path, error: &notify::Error) -> Finding {
    Reason::Advice.finding(format!(
        "cannot watch {}, so it is read at each interval: {error}",
        path.display()
    ))
}
