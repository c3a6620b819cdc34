//! Asks the server what each manifest would do to its object.

mod answer;
mod create;
mod forbidden;
mod grown;
pub mod marks;
mod moves;
mod needs;
mod procedure;
mod replicas;
mod storage;
mod unchanged;

use super::{
    assessed::{Assessed, Verdict},
    input::Input,
    node_ports, resolve,
    spent::Spent,
};
use crate::{
    model::{Availability, Hints, Predictor, Resolved, policy, prelude::*},
    ownership::{adopt, conflicts, obstacles, placeholders, sharing},
    rollout::{Journal, classify, pace},
};

pub fn all_of(seen: &Observed, input: Input) -> Reading<Vec<Assessed>> {
    match each_of(seen, input)? {
        (assessed, problems) if problems.is_empty() => Ok(assessed),
        (_, problems) => Err(Halt::Refuse(problems)),
    }
}

/// The objects that could be assessed, and the problems of the revision.
pub fn each_of(seen: &Observed, input: Input) -> Reading<(Vec<Assessed>, Vec<Finding>)> {
    let resolved = seen.revision(input.render, input.enforced, |seen, render, enforced| {
        resolve::resolve(seen, render, enforced, input)
    })?;
    seen.hints.get_or_init(|| {
        let objects = resolved.iter().map(|object| object.manifest.object.clone());
        let (known, new) = objects.partition(|object| input.inventory.get(&object.id()).is_some());
        let manager = input.settings.manager().into();
        Hints {
            known,
            new,
            manager,
        }
        .into()
    });
    let autoscalers: Vec<_> = resolved
        .iter()
        .map(|object| &object.manifest.object)
        .filter(|object| object.is(&Kind::AUTOSCALER))
        .collect();
    let journalled = Journal::ids(input.journals);
    let peers = Peers {
        resolved: &resolved,
        autoscalers: &autoscalers,
    };
    let assess = |object: &Resolved| {
        one(seen, input, object, peers, journalled.contains(&object.id))
            .map_err(|halt| halt.map_findings(|finding| object.manifest.blame(finding)))
    };
    let mut problems = Vec::new();
    let mut assessed = all(resolved.iter().filter_map(|object| match assess(object) {
        Err(Halt::Refuse(findings)) => {
            problems.extend(findings);
            None
        }
        other => Some(other),
    }))?;

    let verdicts = needs::verdicts(seen, &assessed)?;
    let mut verdicts = verdicts.into_iter();
    assessed.retain_mut(|entry| {
        match verdicts.next() {
            Some(Ok(Some(verdict))) => entry.verdict = verdict,
            Some(Err(findings)) => {
                problems.extend(findings);
                return false;
            }
            _ => {}
        }
        true
    });
    Ok((assessed, problems))
}

/// The manifests around the one that is assessed.
#[derive(Clone, Copy)]
struct Peers<'a> {
    resolved: &'a [Resolved],
    autoscalers: &'a [&'a Object],
}

fn one(
    seen: &Observed,
    input: Input,
    resolved: &Resolved,
    peers: Peers,
    is_journalled: bool,
) -> Reading<Assessed> {
    let (manifest, manager) = (&resolved.manifest.object, &input.settings.manager());
    let entry = input.inventory.get(&resolved.id);
    let seal = entry.and_then(|entry| entry.seal.as_ref());
    let mut object = Assessed::new(resolved, input.settings.policy(manifest));
    object.was_matched_last = seal.is_some_and(|seal| seal.desired == object.digest);
    object.has_matched = object.was_matched_last && !is_journalled;
    procedure::check(seen, &object)?;
    if !object.has_matched {
        object.policy.chosen_strategy = marks::strategy(&object)?;
    }
    object.verdict = match &resolved.kind {
        Availability::Served => Verdict::Unchanged,
        Availability::Awaited(crd) => Verdict::Deferred(crd.clone()),
        Availability::Unknown(finding) => Verdict::Doubtful(vec![Finding::clone(finding)]),
    };
    if !matches!(resolved.kind, Availability::Served) {
        return Ok(object);
    }
    if let Some(entry) = entry
        && let Some(look) = unchanged::by_look(seen, input, &object, entry, manager)?
    {
        (object.live, object.look) = (Some(manifest.clone()), Some(look.into()));
        return Ok(object);
    }
    let sealed = seal
        .filter(|seal| seal.desired == object.digest)
        .map_or(Ok(None), |seal| {
            unchanged::by_seal(seen, seal, manifest, manager)
        })?;
    object.live = sealed
        .filter(|live| !live.is_terminating())
        .map_or_else(|| seen.get(&manifest.target()), |live| Ok(Some(live)))?
        .cloned();
    object.is_held = object.live.as_ref().is_some_and(|live| {
        live.is_terminating() || policy::pause(live, Some(manifest), manager).is_some()
    });
    moves::settle_policy(input, &mut object);
    let is_going = object.live.as_ref().is_some_and(Object::is_terminating);
    if sealed.is_some() && !is_going {
        return Ok(object);
    }
    let is_settled = (!is_going && marks::leave_alone(seen, input, &mut object)?)
        || moves::claim(seen, input, &mut object)?;
    if is_settled || is_going {
        return Ok(object);
    }
    let autoscaler = replicas::autoscaler(seen, &manifest.opened(), peers.autoscalers)?;
    node_ports::postpone(seen, input, &mut object, peers.resolved)?;
    let Some(live) = object.live.clone() else {
        create(seen, input, &mut object, autoscaler.is_some(), peers)?;
        return Ok(object);
    };

    existing(seen, input, &mut object, &live, autoscaler)?;
    Ok(object)
}

/// Judges the update of an object that exists.
fn existing(
    seen: &Observed,
    input: Input,
    object: &mut Assessed,
    live: &Object,
    autoscaler: Option<&str>,
) -> Reading<()> {
    let manager = &input.settings.manager();
    adopt::check(seen, input.settings, &object.manifest, &object.body, live)?;
    if live.is_workload() {
        object.keep_approval_of(live, input.settings);
        moves::check_too_late(seen, object, live)?;
    }
    if let Some(autoscaler) = autoscaler {
        let written = &object.manifest.object;
        object.body = written.edit(|body| body["spec"].forget("replicas"));
        let cause = format!("spec.replicas is left to the autoscaler {autoscaler}");
        object.notes.push(Reason::FieldLeft.finding(cause));
    }
    grown::leave(seen, input, object, live)?;
    if Journal::migrating(input.journals, &object.id).is_some() {
        object.roll_singly();
    }
    object
        .notes
        .extend(placeholders::leave(&mut object.body, live, manager));
    answer::keep_binding(seen, object, live, manager)?;
    let choice = object.policy.conflicts;
    let yielded = conflicts::resolve(
        seen,
        &object.manifest,
        &mut object.body,
        choice,
        live,
        manager,
    )?;
    object.notes.extend(yielded);
    let groundwork = obstacles::needed(seen, &object.body, choice, live, manager)?;
    object.groundwork = groundwork.as_ref().map(|needed| needed.task(live).into());
    let predictor = Predictor {
        prepared: groundwork.as_ref().map(|needed| &needed.prepared),
        ..Predictor::new(live, manager)
    };
    update(seen, input, object, predictor)?;
    pace_migration(seen, object)?;
    object.notes.extend(storage::check(seen, input, object)?);
    let unchanged = Some(live).filter(|_| matches!(object.verdict, Verdict::Unchanged));
    if let Some(next) = object.next().or(unchanged) {
        let notes = answer::check(seen, input, object, Some(predictor.base()), next)?;
        object.notes.extend(notes);
    }
    if let Some(next) = object.next() {
        let followers = sharing::check(seen, live, next, input.settings)?;
        object.notes.extend(followers);
    }
    Ok(())
}

fn create(
    seen: &Observed,
    input: Input,
    object: &mut Assessed,
    is_autoscaled: bool,
    peers: Peers,
) -> Reading<()> {
    let stored = input.inventory.get(&object.id);
    let entry = stored.filter(|_| object.has_matched);
    if let Some(spent) = entry.and_then(|entry| Spent::of(entry, &object.body)) {
        object.notes.extend(spent.note());
        object.verdict = Verdict::Spent(spent);
        return Ok(());
    }
    if !moves::rename(seen, input, object, peers.resolved)? {
        create::assess(seen, input, object, is_autoscaled)?;
    }
    pace_migration(seen, object)?;
    object.notes.extend(storage::check(seen, input, object)?);
    Ok(())
}

fn update(
    seen: &Observed,
    input: Input,
    object: &mut Assessed,
    predictor: Predictor,
) -> Reading<()> {
    let Predictor { live, manager, .. } = predictor;
    let answer = predictor.apply(seen, &object.body)?;
    let forbidden = match answer {
        Ok(predicted) => classify::dropped(predictor.base(), &object.body, predicted, manager),
        Err(refusal) => classify::explain(seen, predictor, &object.body, refusal)?,
    };
    object.verdict = match (forbidden, answer) {
        (Some(forbidden), _) => forbidden::decide(seen, input, object, predictor, &forbidden)?,
        (None, Ok(predicted)) => Verdict::of(live, predicted, manager),
        (None, Err(refusal)) => Verdict::Refused(Box::new(refusal.clone())),
    };
    Ok(())
}

fn pace_migration(seen: &Observed, assessed: &mut Assessed) -> Reading<()> {
    if let Verdict::Replace(swap) = &assessed.verdict
        && pace::is_hasty(seen, swap)?
    {
        assessed.roll_singly();
    }
    Ok(())
}
