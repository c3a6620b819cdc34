//! Asks the server what each manifest would do to its object.

use super::{
    Effect, Input, Task, conflicts, forbidden, ownership, refusal,
    resolve::{self, Resolved},
    schema::Schema,
};
use crate::{
    migrate::{classify, journal::Swap},
    model::{
        annotations::{self, Options, Strategy},
        digest,
        event::Change,
        fields::{self, SCRATCH, changes_nothing},
        finding::Finding,
        inventory::Seal,
        manifest::Manifest,
        object::{Json, Kind, Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
        request::{Refusal, Write},
    },
};

pub struct Assessed {
    pub manifest: Manifest,
    /// What is applied: the manifest, less what is ignored or left to others.
    pub body: Object,
    /// Only its metadata, where a seal shows that it is unchanged.
    pub live: Option<Object>,
    pub verdict: Verdict,
    /// A write that must come first. The verdict is then good for validation alone.
    pub groundwork: Option<Task>,
    /// Whether the object is paused or being deleted, and so cannot be written yet.
    pub is_held: bool,
    pub notes: Vec<Finding>,
}

pub enum Verdict {
    Unchanged,
    /// A Job that has run, and that its time to live has removed.
    Spent,
    /// An apply would leave this.
    Apply(Object),
    Replace(Box<Swap>),
    /// It is created anew after this deletion.
    Recreate(Write),
    /// It can be validated only once this other object of the revision is ready.
    Deferred(ObjectId),
    /// `all_of` turns this into a deferral or a problem.
    Refused(Refusal),
}

impl Assessed {
    pub fn id(&self) -> ObjectId {
        self.body.id()
    }

    /// What the revision makes of the object, if it changes it.
    pub fn next(&self) -> Option<&Object> {
        match &self.verdict {
            Verdict::Apply(predicted) => Some(predicted),
            Verdict::Replace(swap) => Some(&swap.new),
            _ => None,
        }
    }

    /// The manifest, if all of it is applied. Only then can a seal stand for a dry run.
    pub fn whole(&self) -> Option<&Object> {
        Some(&self.manifest.object).filter(|it| **it == self.body && self.notes.is_empty())
    }

    pub fn task(&self, manager: &str) -> Option<Task> {
        let apply = |live: Option<&Object>, change: Change| Task {
            write: Write::apply(&self.body, live, manager).with_annotated_force(),
            effect: Effect::Apply(change, self.whole().cloned()),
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

    /// Whether `recreate` is about to delete the object, or may have.
    pub fn is_being_recreated(&self) -> bool {
        let asks_for_it = |it: &Object| Options::of(it).strategy == Some(Strategy::Recreate);
        match &self.live {
            Some(live) if live.is_terminating() => asks_for_it(live) || asks_for_it(&self.body),
            _ => matches!(self.verdict, Verdict::Recreate(_)) && !self.is_held,
        }
    }
}

pub fn all_of(seen: &Observed, input: Input) -> Reading<Vec<Assessed>> {
    let resolved = resolve::resolve(seen, input.render, &input.settings.namespace)?;
    let autoscalers: Vec<_> = resolved
        .iter()
        .map(|it| &it.manifest.object)
        .filter(|it| it.is(&Kind::AUTOSCALER))
        .collect();
    let assess = |it: &Resolved| {
        one(seen, input, it, &autoscalers)
            .map_err(|halt| halt.map_findings(|finding| it.manifest.blame(finding)))
    };
    let (mut assessed, mut problems) = (Vec::new(), Vec::new());
    for result in all(resolved.iter().map(|it| Halt::catch(assess(it))))? {
        match result {
            Ok(it) => assessed.push(it),
            Err(findings) => problems.extend(findings),
        }
    }

    let needs = all(assessed
        .iter()
        .map(|it| Halt::catch(need(seen, it, &assessed))))?;
    for (it, need) in assessed.iter_mut().zip(needs) {
        match need {
            Ok(Some(needed)) => it.verdict = Verdict::Deferred(needed),
            Ok(None) => {}
            Err(findings) => problems.extend(findings),
        }
    }
    if problems.is_empty() {
        Ok(assessed)
    } else {
        Err(Halt::Refuse(problems))
    }
}

/// The object of the revision without which this one cannot be validated, if there is one.
fn need(seen: &Observed, it: &Assessed, assessed: &[Assessed]) -> Reading<Option<ObjectId>> {
    let needed = match &it.verdict {
        Verdict::Deferred(crd) => assessed.iter().find(|other| other.id() == *crd),
        Verdict::Refused(refusal) => match assessed
            .iter()
            .find(|other| could_mend(other, &it.body, refusal))
        {
            // Only the takeover can remove a list entry that kubectl owns.
            None if it.groundwork.is_some() && refusal.is_duplicate() => None,
            None => {
                return Err(Halt::Refuse(refusal::findings(
                    seen,
                    &it.manifest,
                    refusal,
                )?));
            }
            needed => needed,
        },
        _ => None,
    };
    let schema = needed.and_then(|crd| Schema::defined(&crd.body, &it.body.kind()));
    match schema.map(|schema| schema.unknown_fields(&it.manifest)) {
        Some(unknown) if !unknown.is_empty() => Err(Halt::Refuse(unknown)),
        _ => Ok(needed.map(Assessed::id)),
    }
}

/// Whether applying `other` could lift the refusal of `body`.
fn could_mend(other: &Assessed, body: &Object, refusal: &Refusal) -> bool {
    let is_needed = match other.body.group_kind() {
        ("", "Namespace") => other.body.name() == body.namespace(),
        ("", "ServiceAccount")
        | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
        | (_, "PriorityClass" | "RuntimeClass") => {
            other.id() != body.id()
                && ["", body.namespace()].contains(&other.body.namespace())
                && refusal.message.contains(other.body.name())
        }
        _ => return resolve::defines(&other.body, &body.kind()) && other.next().is_some(),
    };
    is_needed
        && matches!(refusal.code, 403 | 404)
        && other.live.as_ref().is_none_or(Object::is_terminating)
}

fn one(
    seen: &Observed,
    input: Input,
    resolved: &Resolved,
    autoscalers: &[&Object],
) -> Reading<Assessed> {
    let (manifest, manager) = (&resolved.manifest.object, &input.settings.manager());
    let mut it = Assessed {
        manifest: resolved.manifest.clone(),
        body: manifest.clone(),
        live: None,
        verdict: Verdict::Unchanged,
        groundwork: None,
        is_held: false,
        notes: Vec::new(),
    };
    if let Some(crd) = &resolved.awaits {
        return Ok(Assessed {
            verdict: Verdict::Deferred(crd.clone()),
            ..it
        });
    }
    let sealed = sealed(seen, input, manifest)?;
    it.live = sealed
        .map_or_else(|| seen.get(&manifest.target()), |live| Ok(Some(live)))?
        .cloned();
    it.is_held = it.live.as_ref().is_some_and(|live| {
        live.is_terminating() || annotations::pause(live, Some(manifest), manager).is_some()
    });
    if sealed.is_some() || it.live.as_ref().is_some_and(Object::is_terminating) {
        return Ok(it);
    }
    let Some(live) = it.live.clone() else {
        let seal = input
            .inventory
            .get(&it.id())
            .and_then(|entry| entry.seal.as_ref());
        let expires =
            manifest.is(&Kind::JOB) && !manifest["spec"]["ttlSecondsAfterFinished"].is_null();
        if expires && seal.is_some_and(|seal| seal.desired == digest(manifest)) {
            it.notes.push(
                Finding::new("it has run and is gone, so its result was not verified")
                    .remedy("change its manifest to run it again"),
            );
            return Ok(Assessed {
                verdict: Verdict::Spent,
                ..it
            });
        }
        it.verdict = match seen.dry_run(Write::apply(manifest, None, manager))? {
            Ok(predicted) => Verdict::Apply(predicted.clone()),
            Err(refusal) => Verdict::Refused(refusal.clone()),
        };
        return Ok(it);
    };

    if let Some(autoscaler) = autoscaler(seen, manifest, autoscalers)? {
        it.body = manifest.edit(|body| body["spec"].forget("replicas"));
        it.notes.push(Finding::new(format!(
            "spec.replicas is left to the autoscaler {autoscaler}"
        )));
    }
    conflicts::resolve(seen, &mut it, &live, manager)?;
    it.groundwork = ownership::groundwork(&live, &it.body, manager);
    if let Some((task, twin)) = ownership::change_of_strategy(&live, &it.body) {
        it.groundwork.get_or_insert(task);
        it.body = twin;
    }
    update(seen, input, &mut it, &live)?;
    it.next().map_or(Ok(()), |next| {
        ownership::check_other_syncs(&live, next, manager)
    })?;
    Ok(it)
}

/// The object's metadata, if that proves it to be as this manifest left it.
fn sealed<'a>(seen: &'a Observed, input: Input, manifest: &Object) -> Reading<Option<&'a Object>> {
    let Some(seal) = input
        .inventory
        .get(&manifest.id())
        .and_then(|entry| entry.seal.as_ref())
    else {
        return Ok(None);
    };
    let holds = |live: &&Object| {
        *seal == Seal::new(manifest, live, &input.settings.manager())
            && !fields::has_manager(live, SCRATCH)
    };
    Ok(seen.metadata(&manifest.target())?.filter(holds))
}

/// The name of the autoscaler that targets an object whose manifest sets its replicas.
fn autoscaler<'a>(
    seen: &'a Observed,
    manifest: &Object,
    planned: &[&'a Object],
) -> Reading<Option<&'a str>> {
    if manifest["spec"]["replicas"].is_null() || manifest.namespace().is_empty() {
        return Ok(None);
    }
    let live = Halt::catch(seen.list(&Kind::AUTOSCALER, manifest.namespace()))?.unwrap_or_default();
    let targets_it = |it: &&Object| {
        let target = &it["spec"]["scaleTargetRef"];
        it.namespace() == manifest.namespace()
            && target["kind"] == manifest["kind"]
            && target["name"] == manifest.name()
    };
    Ok(planned
        .iter()
        .copied()
        .chain(live)
        .find(targets_it)
        .map(Object::name))
}

fn update(seen: &Observed, input: Input, it: &mut Assessed, live: &Object) -> Reading<()> {
    let manager = &input.settings.manager();
    let answer = seen.dry_run(Write::apply(&it.body, None, manager))?;
    let forbidden = match answer {
        Ok(predicted) => classify::dropped(live, &it.body, predicted, manager),
        Err(refusal) => classify::explain(seen, live, &it.body, refusal, manager)?,
    };
    it.verdict = match (forbidden, answer) {
        (Some(forbidden), _) => forbidden::decide(seen, input, it, live, &forbidden)?,
        (None, Ok(predicted)) => Verdict::of(live, predicted, manager),
        (None, Err(refusal)) => Verdict::Refused(refusal.clone()),
    };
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
