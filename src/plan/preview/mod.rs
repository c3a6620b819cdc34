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
    stages,
};
use crate::{
    health,
    model::{
        Effect, Finding, Halt, HookPhase, Kind, ObjectId, Observed, Reading, all, event,
        workload::{is_workload, template},
    },
    rollout::{
        Journal, amend,
        forecast::{self, Forecast, forecast},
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
            .map_or(true, |it| it.is_some());
    let render = &if has_home {
        input.render.clone()
    } else {
        input.with_home()
    };
    // A run first brings each open journal to a safe point.
    let journals = &all(input
        .journals
        .iter()
        .map(|it| Ok(amend::shelved(it, seen)?.unwrap_or_else(|_| it.clone()))))?;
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
    preview.changes = all(assessed.iter().map(|it| change(seen, it)))?
        .into_iter()
        .flatten()
        .collect();
    preview.notes.extend(assessed.iter().filter_map(caveat));
    preview.notes.extend(Journal::still_open(journals));
    if preview.blocked.is_empty() {
        let mut whole = Preview::default();
        match Halt::catch(rest(seen, input, assessed, &mut whole))? {
            Ok(()) => {
                (preview.hooks, preview.migrations, preview.failures) =
                    (whole.hooks, whole.migrations, whole.failures);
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
    let released = pruning
        .tasks
        .iter()
        .filter(|it| matches!(it.effect, Effect::Removal(event::Change::Released)));
    let released = released.map(|it| (it.write.target.id(), "release"));
    let removal = |(object, action)| Change {
        object,
        action,
        wave: 0,
        changes_pod_template: false,
        diff: String::new(),
    };
    preview.changes.extend(
        pruning
            .doomed
            .into_iter()
            .map(|it| (it, "prune"))
            .chain(released)
            .map(removal),
    );
    let ledger = hooks::ledger(input);
    let due = [HookPhase::Before, HookPhase::After, HookPhase::Healthy]
        .into_iter()
        .flat_map(|phase| hooks::due(input, phase, &ledger));
    preview.hooks = due
        .map(|it| Hook {
            object: it.manifest.object.id(),
            when: if it.runs_first { "before" } else { "after" },
        })
        .collect();
    let waits = stages::claimed(seen, &assessed, &input.settings.manager())?
        .into_iter()
        .chain(pruning.waits);
    let adoption = stages::releases(seen, input, &assessed)?
        .0
        .into_iter()
        .filter_map(|it| match it.effect {
            Effect::Groundwork(words) => {
                Some(Finding::new(format!("repot will first {words}")).on(it.write.target.id()))
            }
            _ => None,
        });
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
        .chain(waits.map(|it| it.finding))
        .chain(adoption)
        .collect();
    let failures = resources().map(|(resource, owned)| resource.failures(seen, settings, owned));
    preview.failures = all(failures)?.concat();
    Ok(())
}

/// In the order of the run: in each wave, Kubernetes' own rolls begin before the journals.
fn rollouts(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    journals: &[Journal],
) -> Reading<Vec<Forecast>> {
    let by_id: BTreeMap<_, _> = assessed.iter().map(|it| (it.id(), it)).collect();
    let predicted = |id: &ObjectId| by_id.get(id)?.next();
    let journalled = Journal::ids(journals);
    let sets = assessed
        .iter()
        .filter(|it| it.body.is(&Kind::STATEFUL_SET) && !journalled.contains(&*it.id));
    let ordinary = sets.map(|set| {
        let (member, _) = set.intent().member(seen, input.journals)?;
        Ok((
            set.policy.wave,
            forecast::ordinary(seen, &member, set.next())?,
        ))
    });
    let ordered = journals
        .iter()
        .map(|journal| Ok((journal.wave, Some(forecast(seen, journal, predicted)?))));
    let mut rollouts = all(ordinary.chain(ordered))?;
    rollouts.sort_by_key(|(wave, _)| *wave);
    Ok(rollouts
        .into_iter()
        .filter_map(|(_, rollout)| rollout)
        .collect())
}

fn change(seen: &Observed, it: &Assessed) -> Reading<Option<Change>> {
    let live = match (&it.verdict, &it.live) {
        (Verdict::Deferred(_) | Verdict::Doubtful(_), None) => {
            Halt::catch(seen.get(&it.body.target()))?.unwrap_or_default()
        }
        (_, live) => live.as_ref(),
    };
    let action = match &it.verdict {
        Verdict::Unchanged if it.groundwork.is_some() => "update",
        Verdict::Unchanged | Verdict::Spent(_) | Verdict::Refused(_) => return Ok(None),
        Verdict::Replace(swap) if swap.keeps_pods => "replace",
        Verdict::Replace(_) | Verdict::Recreate(_) => "recreate",
        _ if live.is_none() => "create",
        _ => "update",
    };
    let new = it
        .next()
        .or(live.filter(|_| matches!(it.verdict, Verdict::Unchanged)))
        .unwrap_or(&it.body);
    let running = live.or(it.former.as_ref());
    let changes_pod_template =
        is_workload(new) && running.is_some_and(|old| template(old) != template(new));
    Ok(Some(Change {
        object: it.id(),
        action,
        wave: it.policy.wave,
        changes_pod_template,
        diff: diff::between(live, new, &it.manifest.secrets),
    }))
}

fn caveat(it: &Assessed) -> Option<Finding> {
    if let Some(doomed) = it.live.as_ref().filter(|live| live.is_terminating()) {
        return Some(it.manifest.blame(health::terminating(doomed).finding));
    }
    let cause = match (&it.verdict, it.groundwork.as_ref().map(|it| &it.effect)) {
        _ if it.is_held => "it is paused, so it has to wait".to_owned(),
        (Verdict::Deferred(needed), _) => {
            format!("it can be validated only once {needed} is ready")
        }
        (Verdict::Doubtful(findings), _) => {
            format!("an earlier wave has to mend this: {}", findings[0].cause)
        }
        (_, Some(Effect::Groundwork(words))) => format!("repot will first {words}"),
        _ => return None,
    };
    Some(it.manifest.blame(Finding::new(cause)))
}
