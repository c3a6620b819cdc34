//! Asks the server what each manifest would do to its object.

use std::sync::Arc;

use super::{
    Effect, Input, Task, adopt, answer, conflicts, create, drift, forbidden, groundwork, group,
    grown, intent, marks, needs, node_ports, owned::Owned, replicas, resolve, sharing,
    spent::Spent, storage, unchanged,
};
use crate::{
    migrate::{Journal, classify, journal::Swap, pace},
    model::{
        annotations::{self, Conflicts, Options, Strategy},
        event::Change,
        fields::changes_nothing,
        finding::Finding,
        manifest::Manifest,
        object::{Json, Kind, Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
        prediction::Predictor,
        request::{Refusal, Write},
        resolved::{Availability, Resolved},
    },
};

#[derive(Clone)]
pub struct Assessed {
    pub id: Arc<ObjectId>,
    pub manifest: Manifest,
    /// A digest of the manifest.
    pub digest: String,
    pub options: Options,
    /// Its look, where that shows it unchanged. The manifest then stands in for `live`.
    pub look: Option<String>,
    /// Whether the object has matched this very manifest before, so that any difference is drift.
    pub has_matched: bool,
    /// What is applied: the manifest, less what is ignored or left to others.
    pub body: Object,
    /// Only its metadata, where a seal shows that it is unchanged.
    pub live: Option<Object>,
    /// An absent Deployment, as its orphans show it.
    pub former: Option<Object>,
    pub verdict: Verdict,
    /// A write that must come first. The verdict is then that of the apply which follows it.
    pub groundwork: Option<Task>,
    /// Whether the object is paused or being deleted, and so cannot be written yet.
    pub is_held: bool,
    /// Whether another tool's mark keeps the manifest from an object that exists.
    pub is_left_alone: bool,
    pub notes: Vec<Finding>,
    pub owned: Owned,
    /// The Services that have to give up a node port before this one can have it.
    pub port_holders: Vec<ObjectId>,
}

#[derive(Clone)]
pub enum Verdict {
    Unchanged,
    /// A Job that has run, and that its time to live has removed.
    Spent(Spent),
    /// An apply would leave this. A new object is known only by its manifest.
    Apply(Object),
    Replace(Box<Swap>),
    /// It is created anew after this deletion.
    Recreate(Write),
    /// It can be validated only once this other object of the revision is ready.
    Deferred(ObjectId),
    /// These are problems, unless an earlier wave has yet to mend them.
    Doubtful(Vec<Finding>),
    /// `all_of` turns this into a deferral or a problem.
    Refused(Box<Refusal>),
}

impl Assessed {
    pub fn id(&self) -> ObjectId {
        ObjectId::clone(&self.id)
    }

    /// What the revision makes of the object, if it changes it.
    pub fn next(&self) -> Option<&Object> {
        match &self.verdict {
            Verdict::Apply(predicted) => Some(predicted),
            Verdict::Replace(swap) => Some(&swap.new),
            _ => None,
        }
    }

    /// Whether all of the manifest is applied. Only then can a seal stand for a dry run.
    pub fn is_whole(&self) -> bool {
        self.manifest.object == self.body && self.notes.is_empty()
    }

    pub fn task(&self, manager: &str) -> Option<Task> {
        let apply = |live: Option<&Object>, change: Change| Task {
            write: Write::apply(&self.body, live, manager)
                .forced(self.options.conflicts == Conflicts::Force),
            effect: Effect::Apply {
                change,
                desired: self.digest.clone(),
                is_whole: self.is_whole(),
                drift: drift::found(self, manager),
            },
        };
        match (&self.verdict, &self.live) {
            _ if self.is_held => None,
            (Verdict::Apply(_), None) => Some(apply(None, Change::Created)),
            (Verdict::Apply(_), Some(live)) => Some(apply(Some(live), Change::Configured)),
            (Verdict::Recreate(deletion), _) => Some(Task {
                write: deletion.clone(),
                effect: Effect::Recreate(Box::new(apply(None, Change::Replaced))),
            }),
            _ => None,
        }
    }

    /// Lowers a `maxUnavailable` that Git writes. The first plan after the migration gives it back.
    fn roll_singly(&mut self) {
        let Some(body) = pace::singly(&self.body) else {
            return;
        };
        self.body = body;
        if let Verdict::Replace(swap) = &mut self.verdict
            && let Some(new) = pace::singly(&swap.new)
        {
            swap.new = new;
        }
        self.notes.push(Finding::new(
            "its maxUnavailable is 1 for as long as it migrates, so that its pods restart one at a time",
        ));
    }

    /// Whether `recreate` is about to delete the object, or may have. A repair that has not begun does
    /// not count: it may be put off, and must hold up nothing else.
    pub fn is_being_recreated(&self) -> bool {
        let asks_for_it = |it: Options| it.strategy == Some(Strategy::Recreate);
        match &self.live {
            Some(live) if live.is_terminating() => {
                asks_for_it(Options::of(live)) || asks_for_it(self.options)
            }
            _ => matches!(self.verdict, Verdict::Recreate(_)) && !self.is_held && !self.has_matched,
        }
    }
}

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
        options: input.settings.options(manifest),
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
        it.options.strategy = marks::strategy(&it)?;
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
        live.is_terminating() || annotations::pause(live, Some(manifest), manager).is_some()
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

    adopt::check(seen, input, &it, &live)?;
    if let Some(autoscaler) = autoscaler {
        it.body = manifest.edit(|body| body["spec"].forget("replicas"));
        it.notes.push(Finding::new(format!(
            "spec.replicas is left to the autoscaler {autoscaler}"
        )));
    }
    grown::leave(seen, input, &mut it, &live)?;
    if group::predecessor(input.journals, &it.id).is_some() {
        it.roll_singly();
    }
    intent::yield_placeholders(&mut it, &live, manager);
    answer::keep_binding(seen, &mut it, &live, manager)?;
    conflicts::resolve(seen, &mut it, &live, manager)?;
    let groundwork = groundwork::needed(seen, &it, &live, manager)?;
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
    if let Some(spent) = Spent::of(input, it) {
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

impl Verdict {
    pub fn of(live: &Object, predicted: &Object, manager: &str) -> Self {
        if changes_nothing(live, predicted, manager) {
            Self::Unchanged
        } else {
            Self::Apply(predicted.clone())
        }
    }
}
