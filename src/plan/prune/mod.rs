//! Decides the fate of the sync's objects that the revision no longer has.

mod contents;
mod fate;
mod owners;
mod references;
mod users;

use std::collections::HashSet;

use self::{
    contents::Deletions,
    fate::{Fate, aside},
    users::Usage,
};
use super::{assessed::Assessed, input::Input, order};
use crate::{
    health,
    model::{Change, Effect, fields, policy, prelude::*},
    ownership::managers,
};

pub use fate::is_due;
pub use users::is_in_use;

/// What to do next about those objects, once all of the revision is healthy.
#[derive(Default)]
pub struct Pruning {
    pub tasks: Vec<Task>,
    pub waits: Vec<Wait>,
    /// All that is to be deleted, now or later.
    pub doomed: Vec<ObjectId>,
}

/// The metadata of the sync's objects that the revision no longer has, and that still exist.
pub fn left_behind(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Object>> {
    let present: HashSet<_> = assessed.iter().map(|object| &*object.id).collect();
    let entries = input.inventory.entries();
    let absent = entries.filter(|entry| !present.contains(&entry.target.id()));
    let live = all(absent.map(|entry| {
        seen.metadata(&entry.target)
            .map_err(|halt| halt.map_findings(|finding| finding.on(entry.target.id())))
    }))?;
    if live.is_empty() {
        return Ok(Vec::new());
    }
    // One object may be served under two API groups.
    let uids: HashSet<_> = assessed
        .iter()
        .filter_map(|object| match object.look {
            Some(_) => Some(&*input.inventory.get(&object.id)?.seal.as_ref()?.uid),
            None => object.live.as_ref().map(Object::uid),
        })
        .collect();
    let manager = input.settings.manager();
    let is_left =
        |live: &&Object| fields::has_manager(live, &manager) && !uids.contains(live.uid());
    let existing = live.into_iter().flatten();
    Ok(existing.filter(is_left).cloned().collect())
}

/// Also gives a note on each object that stays, and on each that takes others along.
pub fn plan(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    left: &[Object],
) -> Reading<(Pruning, Vec<Finding>)> {
    let manager = &input.settings.manager();
    let (mut pruning, mut notes) = (Pruning::default(), Vec::new());
    let (mut doomed, mut due) = (Vec::new(), Vec::new());
    for (object, fate) in fates(seen, input, assessed, left)? {
        match (fate, policy::pause(object, None, manager)) {
            (Fate::Keep(note), _) => notes.push(note.on(object.id())),
            (_, Some(pause)) => pruning.waits.push(pause),
            (Fate::Release, _) => pruning.tasks.push(managers::release(object, manager)),
            (Fate::Await(wait), _) => {
                pruning.waits.push(wait);
                doomed.push(object);
            }
            (Fate::Delete, _) => {
                due.push(object);
                doomed.push(object);
            }
        }
    }
    all(doomed.iter().map(|object| check_deletion(seen, object)))?;
    pruning.doomed = doomed.iter().map(|object| object.id()).collect();
    let deletions = Deletions {
        seen,
        manager,
        doomed: &doomed,
    };
    let costs = all(doomed.iter().map(|object| deletions.cost(object)))?;
    notes.extend(costs.into_iter().flatten());

    // What came last goes first, and a custom resource goes while its operator still runs.
    let rank = |object: &Object| {
        (
            input.settings.policy(object).wave,
            order::tier(&object.kind()),
            object.kind().is_custom(),
        )
    };
    let first = due.iter().map(|object| rank(object)).max();
    for object in due.into_iter().filter(|object| Some(rank(object)) == first) {
        if object.is_terminating() {
            pruning.waits.push(health::terminating(object));
        } else {
            // The version too, or a sync that has just taken the object on would lose it.
            let write = Write::delete_unchanged(object, "Background");
            pruning.tasks.push(Task {
                write,
                effect: Effect::Removal(Change::Pruned),
            });
        }
    }
    Ok((pruning, notes))
}

/// Each object's own fate, unless it is in use, or would take along what has to stay.
fn fates<'a>(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    left: &'a [Object],
) -> Reading<Vec<(&'a Object, Fate)>> {
    let aside = if left.is_empty() {
        Vec::new()
    } else {
        aside(input)
    };
    let mut fates: Vec<_> = left
        .iter()
        .map(|object| (object, fate::of(input, &aside, object)))
        .collect();
    let mut reprieves = Usage {
        seen,
        input,
        assessed,
        spared: &having(&fates, |fate| matches!(fate, Fate::Keep(_))),
        doomed: &having(&fates, Fate::is_deletion),
    }
    .reprieves()?;
    // A commit status has room for one note, and a spared set explains those on what it needs.
    fates.sort_by_key(|(object, _)| reprieves.contains_key(&object.id()));
    for (object, fate) in &mut fates {
        if let Some(reprieve) = reprieves.remove(&object.id()) {
            *fate = reprieve;
        }
    }

    let mut staying = having(&fates, |fate| !fate.is_deletion());
    staying.splice(..0, assessed.iter().map(|entry| &entry.body));
    let deletions = Deletions {
        seen,
        manager: &input.settings.manager(),
        doomed: &having(&fates, Fate::is_deletion),
    };
    all(fates.into_iter().map(|(object, fate)| match fate {
        Fate::Delete => Ok((object, deletions.judge(object, &staying)?)),
        other => Ok((object, other)),
    }))
}

fn having<'a>(fates: &[(&'a Object, Fate)], test: impl Fn(&Fate) -> bool) -> Vec<&'a Object> {
    let chosen = fates.iter().filter(|(_, fate)| test(fate));
    chosen.map(|(object, _)| *object).collect()
}

fn check_deletion(seen: &Observed, object: &Object) -> Reading<()> {
    if object.is_terminating() {
        return Ok(());
    }
    match seen.dry_run(Write::delete(object))? {
        Err(refusal) if !refusal.is_stale() => {
            let finding = refusal.finding();
            let cause = format!("cannot prune it: {}", finding.cause);
            Err(finding.with_cause(cause).on(object.id()).into())
        }
        _ => Ok(()),
    }
}
