//! Decides the fate of the sync's objects that the revision no longer has.

mod contents;
mod owners;
mod references;
mod users;

use std::collections::HashSet;

use super::{Effect, Input, Task, adopt, assess::Assessed, order, ownership};
use crate::{
    health,
    model::{
        annotations::{self, Options, Prune},
        event::Change,
        fields,
        finding::Finding,
        manifest::Manifest,
        marks::{self, Role},
        next::Wait,
        object::{Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        request::Write,
    },
};
use contents::Deletions;
use users::Census;
pub use users::is_in_use;

/// What to do next about those objects, once all of the revision is healthy.
#[derive(Default)]
pub struct Pruning {
    pub tasks: Vec<Task>,
    pub waits: Vec<Wait>,
    /// All that is to be deleted, now or later.
    pub doomed: Vec<ObjectId>,
}

enum Fate {
    Keep(Finding),
    /// Another sync holds it, or it has become a hook.
    Release,
    /// It is deleted once this wait is over.
    Await(Wait),
    Delete,
}

impl Fate {
    fn is_deletion(&self) -> bool {
        matches!(self, Self::Await(_) | Self::Delete)
    }
}

/// The metadata of the sync's objects that the revision no longer has, and that still exist.
pub fn left_behind(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Object>> {
    let present: HashSet<_> = assessed.iter().map(|it| &*it.id).collect();
    // One object may be served under two API groups.
    let uids: HashSet<_> = assessed
        .iter()
        .filter_map(|it| match it.look {
            Some(_) => Some(&*input.inventory.get(&it.id)?.seal.as_ref()?.uid),
            None => it.live.as_ref().map(Object::uid),
        })
        .collect();
    let absent = input
        .inventory
        .entries()
        .filter(|entry| !present.contains(&entry.target.id()));
    let live = all(absent.map(|entry| {
        seen.metadata(&entry.target)
            .map_err(|halt| halt.map_findings(|it| it.on(entry.target.id())))
    }))?;
    let manager = input.settings.manager();
    let is_left = |it: &&Object| fields::has_manager(it, &manager) && !uids.contains(it.uid());
    Ok(live
        .into_iter()
        .flatten()
        .filter(is_left)
        .cloned()
        .collect())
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
        match (fate, annotations::pause(object, None, manager)) {
            (Fate::Keep(note), _) => notes.push(note.on(object.id())),
            (_, Some(pause)) => pruning.waits.push(pause),
            (Fate::Release, _) => pruning.tasks.push(ownership::release(object, manager)),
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
            input.settings.options(object).wave,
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
        .map(|object| (object, fate(input, &aside, object)))
        .collect();
    let mut reprieves = Census {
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
            Err(Finding { cause, ..finding }.on(object.id()).into())
        }
        _ => Ok(()),
    }
}

/// Whether an object that has left the revision is to be pruned, unless it is in use.
pub fn is_due(input: Input, object: &Object) -> bool {
    input.inventory.get(&object.id()).is_some() && fate(input, &aside(input), object).is_deletion()
}

/// What Git still has, though not as objects of the sync.
fn aside(input: Input) -> Vec<(Manifest, Role)> {
    let hooks = input.render.hooks();
    let hooks = hooks.map(|hook| (hook.manifest.clone(), Role::Hook));
    input.render.aside().chain(hooks).collect()
}

fn fate(input: Input, aside: &[(Manifest, Role)], object: &Object) -> Fate {
    const BY_HAND: &str = "delete it when it is not needed";
    let settings = input.settings;
    let seal = input
        .inventory
        .get(&object.id())
        .and_then(|it| it.seal.as_ref());
    let holds_data = object.kind().is_custom()
        || [
            Kind::NAMESPACE,
            Kind::CRD,
            Kind::CLAIM,
            Kind::VOLUME,
            Kind::STATEFUL_SET,
        ]
        .iter()
        .any(|kind| object.is(kind));
    let is_its_manifest = |written: &Object| {
        let namespace = Some(written.namespace()).filter(|it| !it.is_empty());
        (written.group_kind(), written.name()) == (object.group_kind(), object.name())
            && ["", namespace.unwrap_or(&input.render.namespace)].contains(&object.namespace())
    };
    let role = aside
        .iter()
        .find_map(|(manifest, role)| is_its_manifest(&manifest.object).then_some(role));
    // Nothing checks what kubectl writes, and a near miss may have been meant as a protection.
    let fault = Options::default().read(object).1.pop();
    match settings.options(object).prune {
        _ if !fields::other_syncs(object, &settings.manager()).is_empty() => Fate::Release,
        _ if role == Some(&Role::Hook) => Fate::Release,
        _ if let Some(Role::Omitted(mark)) = role => Fate::Keep(Finding::new(format!(
            "left in the cluster as it is: its manifest has {mark}"
        ))),
        _ if !settings.prune => keep("the sync does not prune", BY_HAND),
        _ if let Some(mark) = marks::protections(object).pop() => {
            keep(&format!("it has {mark}"), BY_HAND)
        }
        _ if let Some((_, fault)) = fault => keep(&fault.cause, &fault.remedy.unwrap_or_default()),
        Some(Prune::Disabled) => keep("repot.dev/prune is disabled", BY_HAND),
        _ if object.is(&Kind::NAMESPACE) && object.name() == settings.id.namespace => {
            keep("it holds the sync's state", BY_HAND)
        }
        None if seal.is_none() && object.annotation(adopt::RELEASE).is_some() => keep(
            "only the adopted Helm release had it",
            "delete it, or annotate it with repot.dev/prune=enabled",
        ),
        None if holds_data => keep(
            "this kind may hold data",
            "delete it, or annotate it with repot.dev/prune=enabled",
        ),
        _ if seal.is_some_and(|it| it.uid != object.uid()) => {
            keep("someone has created it anew", BY_HAND)
        }
        _ if object.controller().is_some() => keep("a controller owns it", BY_HAND),
        _ if input.is_rewritten => keep(
            "it went with a force-push, or a change of repository, path or namespace",
            "push another commit to prune it, or undo that",
        ),
        _ => Fate::Delete,
    }
}

fn keep(reason: &str, remedy: &str) -> Fate {
    Fate::Keep(
        Finding::new(format!(
            "no longer in the manifests, and left in the cluster: {reason}"
        ))
        .remedy(remedy),
    )
}
