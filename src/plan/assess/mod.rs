//! Asks the server what each manifest would do to its object.

mod answer;
mod create;
mod forbidden;
mod grown;
pub mod marks;
mod needs;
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
    model::{
        Availability, Finding, Halt, Json, Kind, Object, Observed, Predictor, Reading, Resolved,
        all, policy,
    },
    operators::Owned,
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
    let resolved = seen.revision(input.render, input.enforced, resolve::resolve)?;
    let autoscalers: Vec<_> = resolved
        .iter()
        .map(|it| &it.manifest.object)
        .filter(|it| it.is(&Kind::AUTOSCALER))
        .collect();
    let journalled = Journal::ids(input.journals);
    let revision = Revision {
        resolved: &resolved,
        autoscalers: &autoscalers,
    };
    let assess = |it: &Resolved| {
        one(seen, input, it, revision, journalled.contains(&it.id))
            .map_err(|halt| halt.map_findings(|finding| it.manifest.blame(finding)))
    };
    let mut problems = Vec::new();
    let mut assessed = all(resolved.iter().filter_map(|it| match assess(it) {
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
struct Revision<'a> {
    resolved: &'a [Resolved],
    autoscalers: &'a [&'a Object],
}

fn one(
    seen: &Observed,
    input: Input,
    resolved: &Resolved,
    revision: Revision,
    is_journalled: bool,
) -> Reading<Assessed> {
    let (manifest, manager) = (&resolved.manifest.object, &input.settings.manager());
    let entry = input.inventory.get(&resolved.id);
    let seal = entry.and_then(|it| it.seal.as_ref());
    let digest = resolved.digest.clone();
    let mut it = Assessed {
        id: resolved.id.clone(),
        manifest: resolved.manifest.clone(),
        policy: input.settings.policy(manifest),
        has_matched: !is_journalled && seal.is_some_and(|it| it.desired == digest),
        digest,
        look: None,
        body: manifest.clone(),
        live: None,
        former: None,
        verdict: Verdict::Unchanged,
        groundwork: None,
        is_held: false,
        is_left_alone: false,
        notes: Vec::new(),
        owned: Owned::default(),
        port_holders: Vec::new(),
    };
    if !it.has_matched {
        it.policy.chosen_strategy = marks::strategy(&it)?;
    }
    it.verdict = match &resolved.kind {
        Availability::Served => Verdict::Unchanged,
        Availability::Awaited(crd) => Verdict::Deferred(crd.clone()),
        Availability::Unknown(finding) => Verdict::Doubtful(vec![finding.clone()]),
    };
    if !matches!(resolved.kind, Availability::Served) {
        return Ok(it);
    }
    if let Some(entry) = entry
        && let Some(look) = unchanged::by_look(seen, input, &it, entry, manager)?
    {
        (it.live, it.look) = (Some(manifest.clone()), Some(look.to_owned()));
        return Ok(it);
    }
    let sealed = seal
        .filter(|seal| seal.desired == it.digest)
        .map_or(Ok(None), |seal| {
            unchanged::by_seal(seen, seal, manifest, manager)
        })?;
    it.live = sealed
        .filter(|live| !live.is_terminating())
        .map_or_else(|| seen.get(&manifest.target()), |live| Ok(Some(live)))?
        .cloned();
    it.is_held = it.live.as_ref().is_some_and(|live| {
        live.is_terminating() || policy::pause(live, Some(manifest), manager).is_some()
    });
    if sealed.is_some() || it.live.as_ref().is_some_and(Object::is_terminating) {
        return Ok(it);
    }
    if marks::leave_alone(seen, input, &mut it)? {
        return Ok(it);
    }
    let autoscaler = replicas::autoscaler(seen, &manifest.opened(), revision.autoscalers)?;
    node_ports::postpone(seen, input, &mut it, revision.resolved)?;
    let Some(live) = it.live.clone() else {
        create(seen, input, &mut it, autoscaler.is_some())?;
        return Ok(it);
    };

    adopt::check(seen, input.settings, &it.manifest, &it.body, &live)?;
    if let Some(autoscaler) = autoscaler {
        it.body = manifest.edit(|body| body["spec"].forget("replicas"));
        it.notes.push(Finding::new(format!(
            "spec.replicas is left to the autoscaler {autoscaler}"
        )));
    }
    grown::leave(seen, input, &mut it, &live)?;
    if Journal::migrating(input.journals, &it.id).is_some() {
        it.roll_singly();
    }
    it.notes
        .extend(placeholders::leave(&mut it.body, &live, manager));
    answer::keep_binding(seen, &mut it, &live, manager)?;
    let choice = it.policy.conflicts;
    let yielded = conflicts::resolve(seen, &it.manifest, &mut it.body, choice, &live, manager)?;
    it.notes.extend(yielded);
    let groundwork = obstacles::needed(seen, &it.body, choice, &live, manager)?;
    it.groundwork = groundwork.as_ref().map(|needed| needed.task(&live));
    let predictor = Predictor {
        prepared: groundwork.as_ref().map(|needed| &needed.prepared),
        ..Predictor::new(&live, manager)
    };
    update(seen, input, &mut it, predictor)?;
    pace_migration(seen, &mut it)?;
    it.notes.extend(storage::check(seen, input, &it)?);
    let unchanged = Some(&live).filter(|_| matches!(it.verdict, Verdict::Unchanged));
    if let Some(next) = it.next().or(unchanged) {
        let notes = answer::check(seen, input, &it, Some(predictor.base()), next)?;
        it.notes.extend(notes);
    }
    if let Some(next) = it.next() {
        let followers = sharing::check(seen, &live, next, input.settings)?;
        it.notes.extend(followers);
    }
    Ok(it)
}

fn create(seen: &Observed, input: Input, it: &mut Assessed, is_autoscaled: bool) -> Reading<()> {
    let entry = input.inventory.get(&it.id).filter(|_| it.has_matched);
    if let Some(spent) = entry.and_then(|entry| Spent::of(entry, &it.body)) {
        it.notes.extend(spent.note());
        it.verdict = Verdict::Spent(spent);
        return Ok(());
    }
    create::assess(seen, input, it, is_autoscaled)?;
    pace_migration(seen, it)?;
    it.notes.extend(storage::check(seen, input, it)?);
    Ok(())
}

fn update(seen: &Observed, input: Input, it: &mut Assessed, predictor: Predictor) -> Reading<()> {
    let Predictor { live, manager, .. } = predictor;
    let answer = predictor.apply(seen, &it.body)?;
    let forbidden = match answer {
        Ok(predicted) => classify::dropped(predictor.base(), &it.body, predicted, manager),
        Err(refusal) => classify::explain(seen, predictor, &it.body, refusal)?,
    };
    it.verdict = match (forbidden, answer) {
        (Some(forbidden), _) => forbidden::decide(seen, input, it, predictor, &forbidden)?,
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
