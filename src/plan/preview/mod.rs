//! A revision's plan from start to end, for people and their tools. Its JSON form is documented.

mod diff;

use std::collections::BTreeMap;

use serde::Serialize;

use super::{
    analysis::{Analysis, analyse},
    assess,
    assessed::{Assessed, Verdict},
    hooks,
    input::Input,
    prune::Pruning,
    stages,
};
use crate::{
    health,
    model::{Effect, HookPhase, event, prelude::*},
    rollout::{
        Context, Journal, amend,
        forecast::{self, Forecast, forecast},
        moves::Moves,
    },
};

#[derive(Default, Serialize)]
pub struct Preview {
    pub revision: Option<String>,
    pub changes: Vec<Change>,
    pub hooks: Vec<Hook>,
    pub migrations: Vec<Forecast>,
    pub blocked: Vec<Finding>,
    /// What fails the revision, though the rest of it is applied.
    pub failures: Vec<Finding>,
    pub notes: Vec<Finding>,
    /// The digests of all changes that may have to wait for an approval, joined by commas.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub approval: String,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Change {
    pub object: ObjectId,
    pub action: &'static str,
    pub wave: i32,
    pub changes_pod_template: bool,
    pub diff: String,
}

#[derive(Serialize)]
pub struct Hook {
    pub object: ObjectId,
    pub when: &'static str,
}

impl Preview {
    pub fn has_changes(&self) -> bool {
        !(self.changes.is_empty() && self.hooks.is_empty() && self.migrations.is_empty())
    }
}

pub fn preview(seen: &Observed, input: Input) -> Reading<Preview> {
    let has_home =
        Halt::catch(seen.metadata(&Kind::NAMESPACE.at("", &input.settings.id.namespace)))?
            .map_or(true, |home| home.is_some());
    let render = &if has_home {
        input.render.clone()
    } else {
        input.with_home()
    };
    // A run first brings each open journal to a safe point.
    let journals = &all(input.journals.iter().map(|journal| {
        Ok(amend::at_safe_point(journal, seen)?.unwrap_or_else(|_| journal.clone()))
    }))?;
    let input = Input {
        render,
        journals,
        ..input
    };
    let (assessed, blocked) = assess::each_of(seen, input)?;
    let mut preview = Preview {
        revision: Some(render.revision.id().to_owned()),
        blocked,
        ..Preview::default()
    };
    let changes = all(assessed.iter().map(|object| change(seen, object)))?;
    preview.changes = changes.into_iter().flatten().collect();
    preview.notes.extend(assessed.iter().filter_map(caveat));
    preview.notes.extend(Journal::still_open(journals));
    if preview.blocked.is_empty() {
        let mut whole = Preview::default();
        match Halt::catch(rest(seen, input, assessed, &mut whole))? {
            Ok(()) => {
                preview.hooks = whole.hooks;
                preview.migrations = whole.migrations;
                preview.failures = whole.failures;
                preview.approval = whole.approval;
            }
            Err(problems) => preview.blocked = problems,
        }
        preview.changes.extend(whole.changes);
        preview.notes.extend(whole.notes);
    }
    Ok(preview)
}

/// What can be known only of a revision whose objects are all valid.
fn rest(
    seen: &Observed,
    input: Input,
    assessed: Vec<Assessed>,
    preview: &mut Preview,
) -> Reading<()> {
    let Analysis {
        assessed,
        journals,
        pruning,
        notes,
        ..
    } = analyse(seen, input, assessed)?;
    hooks::validate(seen, input, &assessed)?;
    preview.migrations = rollouts(seen, input, &assessed, &journals)?;
    preview.changes.extend(removals(&pruning));
    let holds = approvals(seen, input.settings, &assessed, preview)?;
    let ledger = hooks::ledger(input);
    let due = [
        HookPhase::Before,
        HookPhase::Amid,
        HookPhase::After,
        HookPhase::Healthy,
    ]
    .into_iter()
    .flat_map(|phase| hooks::due(input, phase, &ledger));
    preview.hooks = due
        .map(|hook| Hook {
            object: hook.manifest.object.id(),
            when: match hook.phase {
                HookPhase::Before => "before",
                HookPhase::Amid => "during",
                _ => "after",
            },
        })
        .collect();
    let waits = stages::claimed(seen, &assessed, &input.settings.manager())?
        .into_iter()
        .chain(pruning.waits);
    let (adoption, _) = stages::releases(seen, input, &assessed)?;
    let adoption = adoption.iter().filter_map(preparation);
    let settings = input.settings;
    let resources = || {
        assessed
            .iter()
            .filter_map(|entry| Some((entry.resource()?, &entry.owned)))
    };
    let outlook =
        all(resources().map(|(resource, owned)| resource.outlook(seen, settings, owned)))?;
    preview.notes = notes
        .into_iter()
        .chain(outlook.concat())
        .chain(waits.chain(holds).map(|wait| wait.finding))
        .chain(adoption)
        .collect();
    let failures = resources().map(|(resource, owned)| resource.failures(seen, settings, owned));
    preview.failures = all(failures)?.concat();
    Ok(())
}

/// Notes the digests, and opens the gates that `--approve` would. Gives the waits of the custom resources.
fn approvals(
    seen: &Observed,
    settings: &Settings,
    assessed: &[Assessed],
    preview: &mut Preview,
) -> Reading<Vec<Wait>> {
    let (mut digests, mut waits) = (Vec::new(), Vec::new());
    let workloads = preview
        .migrations
        .iter_mut()
        .flat_map(|rollout| &mut rollout.workloads);
    for outlook in workloads.map(|workload| &mut workload.outlook) {
        let Some(digest) = &outlook.approval else {
            continue;
        };
        let is_approved = settings.approved.contains(digest);
        outlook
            .closed_gates
            .retain(|gate| !(is_approved && gate.reason.is_hold()));
        digests.push(digest.clone());
    }
    for permit in assessed
        .iter()
        .filter_map(|entry| entry.owned.hold.as_ref())
    {
        waits.extend(
            permit
                .wait(seen)?
                .filter(|_| !settings.approved.contains(&permit.digest)),
        );
        digests.push(permit.digest.clone());
    }
    preview.approval = digests.join(",");
    Ok(waits)
}

fn removals(pruning: &Pruning) -> impl Iterator<Item = Change> {
    let pruned = pruning.doomed.iter().map(|id| (id.clone(), "prune"));
    let is_release = |task: &&Task| matches!(task.effect, Effect::Removal(event::Change::Released));
    let released = pruning.tasks.iter().filter(is_release);
    let released = released.map(|task| (task.write.target.id(), "release"));
    pruned.chain(released).map(|(object, action)| Change {
        object,
        action,
        wave: 0,
        changes_pod_template: false,
        diff: String::new(),
    })
}

/// In the order of the run: in each wave, Kubernetes' own rolls begin before the journals.
fn rollouts(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    journals: &[Journal],
) -> Reading<Vec<Forecast>> {
    let by_id: BTreeMap<_, _> = assessed
        .iter()
        .map(|object| (object.id(), object))
        .collect();
    let predicted = |id: &ObjectId| by_id.get(id)?.next().map(Object::as_workload);
    let journalled = Journal::ids(journals);
    let sets = assessed
        .iter()
        .filter(|object| object.body.is(&Kind::STATEFUL_SET) && !journalled.contains(&*object.id));
    let ordinary = sets.map(|set| {
        let context = Context {
            manager: &input.settings.manager(),
            namespace: set.body.namespace(),
            open: input.journals,
            budgets: &[],
            mover: &input.settings.mover,
        };
        let (member, _) = set.intent().member(seen, &context)?;
        Ok((
            set.policy.wave,
            forecast::ordinary(seen, input.settings, &member, set.intent().predicted)?,
        ))
    });
    let ordered = journals.iter().map(|journal| {
        Ok((
            journal.wave,
            Some(forecast(seen, input.settings, journal, predicted)?),
        ))
    });
    let mut rollouts = all(ordinary.chain(ordered))?;
    rollouts.sort_by_key(|(wave, _)| *wave);
    let present = rollouts.into_iter().filter_map(|(_, rollout)| rollout);
    Ok(present.collect())
}

fn change(seen: &Observed, object: &Assessed) -> Reading<Option<Change>> {
    let live = match (&object.verdict, &object.live) {
        (Verdict::Deferred(_) | Verdict::Doubtful(_), None) => {
            Halt::catch(seen.get(&object.body.target()))?.unwrap_or_default()
        }
        (Verdict::Replace(_), None) => object.former.as_ref(),
        (_, live) => live.as_ref(),
    };
    let action = match &object.verdict {
        Verdict::Unchanged if object.groundwork.is_some() => "update",
        Verdict::Unchanged | Verdict::Spent(_) | Verdict::Refused(_) => return Ok(None),
        Verdict::Replace(swap) if swap.keeps_pods => "replace",
        Verdict::Replace(_) | Verdict::Recreate(_) => "recreate",
        _ if object.moves.as_deref().is_some_and(Moves::copies) => "replace",
        _ if live.is_none() => "create",
        _ => "update",
    };
    let new = object
        .next()
        .or(live.filter(|_| matches!(object.verdict, Verdict::Unchanged)))
        .unwrap_or(&object.body);
    let running = live.or(object.former.as_ref());
    let changes_pod_template = new.is_workload()
        && running.is_some_and(|old| old.as_workload().template() != new.as_workload().template());
    Ok(Some(Change {
        object: object.id(),
        action,
        wave: object.policy.wave,
        changes_pod_template,
        diff: diff::between(live, new, &object.manifest.secrets),
    }))
}

fn preparation(task: &Task) -> Option<Finding> {
    let Effect::Groundwork(words) = &task.effect else {
        return None;
    };
    let note = Reason::Preparation.finding(format!("repot will first {words}"));
    Some(note.on(task.write.target.id()))
}

fn caveat(object: &Assessed) -> Option<Finding> {
    if let Some(doomed) = object.live.as_ref().filter(|live| live.is_terminating()) {
        return Some(object.manifest.blame(health::terminating(doomed).finding));
    }
    let note = match &object.verdict {
        _ if object.is_held => Reason::Paused.finding("it is paused, so it has to wait"),
        Verdict::Deferred(needed) => {
            Reason::NotVerified.finding(format!("it can be validated only once {needed} is ready"))
        }
        Verdict::Doubtful(findings) => {
            let cause = format!("an earlier wave has to mend this: {}", findings[0].cause);
            findings[0].reason.finding(cause)
        }
        _ => preparation(object.groundwork.as_ref()?)?,
    };
    Some(object.manifest.blame(note))
}
