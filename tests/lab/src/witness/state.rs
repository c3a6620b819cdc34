//! A namespace at one moment, and over time.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::feed::Change;
use crate::object::{Kind, Object};

#[derive(Clone, Default)]
pub(super) struct State([BTreeMap<String, Arc<Value>>; Kind::ALL.len()]);

impl State {
    pub fn insert(&mut self, kind: Kind, object: Arc<Value>) {
        self.0[kind as usize].insert(object.name().to_owned(), object);
    }

    pub fn apply(&mut self, change: &Change) {
        if change.deleted {
            self.0[change.kind as usize].remove(change.object.name());
        } else {
            self.insert(change.kind, change.object.clone());
        }
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Value> {
        self.0[kind as usize].get(name).map(Arc::as_ref)
    }

    pub fn all(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        self.0[kind as usize].values().map(Arc::as_ref)
    }

    pub fn versions(&self) -> Vec<(Kind, &str, u64)> {
        let of_kind = |kind| {
            self.all(kind)
                .map(move |it| (kind, it.name(), it.revision()))
        };
        Kind::ALL.into_iter().flat_map(of_kind).collect()
    }
}

pub(super) struct History {
    pub started: Instant,
    pub start: State,
    /// In the order of their revisions.
    pub changes: Vec<Change>,
    pub end: State,
    /// The old and the new name of each renamed set.
    pub renamings: Vec<(String, String)>,
}

impl History {
    /// Visits every state that the namespace was in, with the time since the start.
    pub fn replay(&self, mut visit: impl FnMut(Duration, &State)) {
        let mut state = self.start.clone();
        visit(Duration::ZERO, &state);
        for change in &self.changes {
            state.apply(change);
            visit(change.seen.saturating_duration_since(self.started), &state);
        }
    }

    /// The name that a set, or a pod or claim of one, has after the renamings.
    pub fn renamed(&self, name: &str) -> String {
        let numbered = name.rsplit_once('-');
        let stem = numbered.filter(|(_, ordinal)| ordinal.parse::<u64>().is_ok());
        let rename = |(old, new): &(String, String)| {
            if name == old {
                return Some(new.clone());
            }
            let (stem, ordinal) = stem?;
            // The new name may end with the old one.
            if new.len() > old.len() && stem.ends_with(new) {
                return None;
            }
            let template = stem.strip_suffix(old)?;
            (template.is_empty() || template.ends_with('-'))
                .then(|| format!("{template}{new}-{ordinal}"))
        };
        let renamed = self.renamings.iter().find_map(rename);
        renamed.unwrap_or_else(|| name.to_owned())
    }

    /// Every version of every object of a kind, oldest first.
    pub fn versions(&self, kind: Kind) -> impl Iterator<Item = &Value> {
        let changes = self.changes.iter().filter(move |it| it.kind == kind);
        self.start.all(kind).chain(changes.map(|it| &*it.object))
    }

    /// The objects that were deleted or marked for deletion since the start, once each, in order.
    pub fn deletions(&self, kind: Kind) -> Vec<&Value> {
        let mut deletions: Vec<_> = self.start.all(kind).collect();
        deletions.retain(|object| object.is_terminating());
        let before_the_start = deletions.len();
        for change in self.changes.iter().filter(|change| change.kind == kind) {
            let object = &*change.object;
            if (change.deleted || object.is_terminating())
                && deletions.iter().all(|known| known.uid() != object.uid())
            {
                deletions.push(object);
            }
        }
        deletions.split_off(before_the_start)
    }

    /// By pod UID. A pod belongs to its first known controller, also while it is an orphan.
    pub fn workloads(&self) -> HashMap<&str, Workload> {
        let mut workloads = HashMap::new();
        for pod in self.versions(Kind::Pod) {
            let workload = workloads
                .entry(pod.uid())
                .or_insert_with(|| Workload::of(pod));
            if workload.kind == "Pod" {
                *workload = Workload::of(pod);
            }
        }
        workloads
    }
}

/// The pairs of claims that a pod mounts at `/from/X` and `/to/X`.
pub(super) fn copies(pod: &Value) -> Vec<(&str, &str)> {
    let mounts = pod["spec"]["containers"][0].items("/volumeMounts");
    let pair = |source: &Value| {
        let path = format!("/to/{}", source.text("/mountPath").strip_prefix("/from/")?);
        let target = mounts.iter().find(|mount| mount["mountPath"] == path)?;
        Some((pod.claim_of(source)?, pod.claim_of(target)?))
    };
    mounts.iter().filter_map(pair).collect()
}

pub(super) fn is_mover(pod: &Value) -> bool {
    !copies(pod).is_empty()
}

/// Known by name and not by UID, so that it is the same after a replacement.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Workload {
    pub kind: String,
    pub name: String,
}

impl Workload {
    fn of(pod: &Value) -> Self {
        let mut owners = pod.items("/metadata/ownerReferences").iter();
        let hash = format!("-{}", pod.text("/metadata/labels/pod-template-hash"));
        let (kind, name) = match owners.find(|owner| owner["controller"] == true) {
            None => ("Pod", pod.name()),
            Some(owner) => match owner.text("/name").strip_suffix(&hash) {
                Some(deployment) => ("Deployment", deployment),
                None => (owner.text("/kind"), owner.text("/name")),
            },
        };
        Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}
