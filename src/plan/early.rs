//! The objects that come before the first wave, in turn with the hooks that may need them.

use std::{collections::BTreeSet, path::Path};

use super::{assessed::Assessed, input::Input, resolve, settle::Expected};
use crate::model::{CREATED_NAMESPACE, Hook, HookPhase, marks, prelude::*};

/// What precedes the next hook. The tasks run once the awaited objects are healthy.
#[derive(Default)]
pub struct EarlyWork {
    pub awaited: Vec<Expected>,
    pub tasks: Vec<Task>,
}

/// `hooks` are those that have yet to run before the objects. What a journal writes stays in its wave.
pub fn work(
    input: Input,
    assessed: &[Assessed],
    journalled: &BTreeSet<ObjectId>,
    hooks: &[&Hook],
) -> EarlyWork {
    let manager = &input.settings.manager();
    let early: Vec<_> = assessed
        .iter()
        .filter(|entry| !journalled.contains(&*entry.id) && entry.owned.journals.is_empty())
        .filter_map(|entry| Some((rank(entry, hooks)?, entry)))
        .collect();
    // A repair may be lost in a fight, so nothing waits for one.
    let task = |entry: &Assessed| {
        let is_due = entry.groundwork.is_none() && (!entry.has_matched || entry.live.is_none());
        entry.task(manager).filter(|_| is_due)
    };
    let busy = early.iter().filter(|(_, entry)| task(entry).is_some());
    let next_hook = hooks.first().map(|hook| marks::rank(&hook.manifest.object));
    let Some(now) = busy.map(|(rank, _)| *rank).chain(next_hook).min() else {
        return EarlyWork::default();
    };
    let mut work = EarlyWork::default();
    for (rank, entry) in early {
        if let Some(task) = task(entry).filter(|_| rank == now) {
            work.tasks.extend(entry.owned.precautions.iter().cloned());
            work.tasks.push(task);
        } else if entry.live.is_some() && (rank < now || (rank == now && entry.is_held)) {
            work.awaited.extend(Expected::of(entry, input.settings));
        }
    }
    work
}

/// The place of an object that is marked as a first hook, is in a chart's `crds/`, or that these hooks need.
fn rank(entry: &Assessed, hooks: &[&Hook]) -> Option<i64> {
    let (body, origin) = (&entry.body, &entry.manifest.origin);
    let is_marked = marks::phases(body).contains(&HookPhase::Before);
    let mut hooks = hooks.iter().map(|hook| &hook.manifest.object);
    let is_needed = if body.is(&Kind::CRD) {
        // Only a program's output has no lines, and Kustomize does not tell where a CRD came from.
        let is_template = Path::new(&origin.file)
            .iter()
            .any(|part| part == "templates");
        hooks.any(|hook| {
            (origin.line.is_none() && !is_template) || resolve::defines(body, &hook.kind())
        })
    } else if body.is(&Kind::NAMESPACE) {
        origin.file == CREATED_NAMESPACE || hooks.any(|hook| hook.namespace() == body.name())
    } else {
        return is_marked.then(|| marks::rank(body));
    };
    (is_needed || is_marked).then_some(i64::MIN)
}
