//! What a plan does now, and what it leaves to the next.

use std::collections::BTreeSet;

use super::{
    WaveLimit,
    assessed::{Assessed, Verdict},
    early,
    hooks::{self, Ledger, Step},
    input::Input,
    leftovers, node_ports, order,
    prune::Pruning,
    settle::Expected,
    waves,
};
use crate::{
    health,
    model::{
        Finding, HookPhase, Inventory, Json, Object, ObjectId, Observed, Reading, Target, Task,
        Wait, all, workload::is_workload,
    },
    ownership::releases,
    rollout::{Journal, journal},
    traffic,
};

/// What follows a plan's stages.
pub enum Followup {
    /// The stages are only what the rest needs before it can be validated. Where there is none,
    /// these are the reasons to wait.
    Validate(Vec<Wait>),
    /// The revision is valid, but the rest waits for a hook, or for an object that is being recreated.
    Resume(Vec<Wait>),
    Finish {
        journals: Vec<Journal>,
        /// The objects outside the journals that must become healthy.
        expected: Vec<Expected>,
        /// What it does not admit is left to a later plan. The journals among that are stored, for
        /// what they inherit, but not run.
        limit: WaveLimit,
        pruning: Pruning,
    },
}

/// What must happen before the revision counts as valid, if anything must.
pub fn before_validation(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    limit: WaveLimit,
    inventory: &mut Inventory,
) -> Reading<Option<Step>> {
    let manager = &input.settings.manager();
    hooks::validate(seen, input, assessed)?;
    let claimed = claimed(seen, assessed, manager)?;
    if !claimed.is_empty() {
        return Ok(Some((Vec::new(), claimed)));
    }
    let (adoption, strays) = releases(seen, input, assessed)?;
    Ok(prelude(assessed, limit, manager).or_else(|| {
        for target in &strays {
            inventory.enter(target);
        }
        (!adoption.is_empty()).then_some((adoption, Vec::new()))
    }))
}

/// A valid revision's work.
pub struct Work<'a> {
    pub input: Input<'a>,
    pub assessed: &'a [Assessed],
    pub left: &'a [Object],
    pub journals: Vec<Journal>,
    pub limit: WaveLimit,
    pub pruning: Pruning,
}

impl Work<'_> {
    pub fn stages(
        self,
        seen: &Observed,
        ledger: &mut Ledger,
    ) -> Reading<(Vec<Vec<Task>>, Followup)> {
        let Self {
            input,
            assessed,
            left,
            journals,
            limit,
            pruning,
        } = self;
        // Any plan from here on accepts the revision, after which the last one cannot tell what has run.
        *ledger = hooks::ledger(input);
        if let Some((tasks, waits)) = leftovers::sweep(seen, input, assessed, &journals)? {
            return Ok((order::stages(tasks), Followup::Resume(waits)));
        }
        let journalled = Journal::ids(&journals);
        let due = hooks::due(input, HookPhase::Before, ledger);
        let early = early::work(input, assessed, &journalled, &due);
        if !waves::is_healthy(seen, input, &early.awaited)? {
            return Ok(finish(
                input,
                Vec::new(),
                journals,
                early.awaited,
                WaveLimit::FIRST,
                pruning,
            ));
        }
        if !early.tasks.is_empty() {
            return Ok((order::stages(early.tasks), Followup::Resume(Vec::new())));
        }
        // A hook may change anything, so whatever follows it needs a new plan.
        if let Some((tasks, waits)) = hooks::next(seen, input, HookPhase::Before, ledger)? {
            return Ok((order::stages(tasks), Followup::Resume(waits)));
        }
        let manager = &input.settings.manager();
        let direct = || {
            assessed
                .iter()
                .filter(|it| limit.admits_object(it) && !journalled.contains(&*it.id))
        };
        let unjournalled = left
            .iter()
            .filter(|object| !journalled.contains(&object.id()));
        let mut tasks: Vec<_> = direct()
            .filter_map(|it| it.task(manager))
            .chain(direct().flat_map(|it| it.owned.precautions.clone()))
            .chain(unjournalled.filter_map(traffic::let_go))
            .collect();
        let recreated = || direct().filter(|it| it.is_being_recreated());
        if let Some(tier) = recreated().map(|it| order::tier(&it.body.kind())).min() {
            tasks.retain(|it| order::tier(&it.write.target.kind) <= tier);
            return Ok((
                order::stages(tasks),
                Followup::Resume(
                    recreated()
                        .filter_map(|it| it.live.as_ref())
                        .map(health::terminating)
                        .collect(),
                ),
            ));
        }
        if node_ports::frees_one(assessed, &tasks) {
            return Ok((order::stages(tasks), Followup::Resume(Vec::new())));
        }
        let expected: Vec<_> = direct()
            .filter_map(|it| Expected::of(it, input.settings))
            .collect();
        let mut limit = limit;
        if journals.is_empty() && !limit.holds_any() {
            for phase in [HookPhase::After, HookPhase::Healthy] {
                if hooks::due(input, phase, ledger).is_empty() {
                    continue;
                }
                if !tasks.is_empty() {
                    return Ok((order::stages(tasks), Followup::Resume(Vec::new())));
                }
                // Helm's last hooks do not wait for health: the pods may need them.
                if phase == HookPhase::Healthy && !waves::is_healthy(seen, input, &expected)? {
                    limit = WaveLimit::LAST;
                    break;
                }
                let (steps, waits) = hooks::next(seen, input, phase, ledger)?.unwrap_or_default();
                return Ok((order::stages(steps), Followup::Resume(waits)));
            }
        }
        Ok(finish(input, tasks, journals, expected, limit, pruning))
    }
}

fn finish(
    input: Input,
    tasks: Vec<Task>,
    mut journals: Vec<Journal>,
    expected: Vec<Expected>,
    limit: WaveLimit,
    pruning: Pruning,
) -> (Vec<Vec<Task>>, Followup) {
    journals.retain(|journal| limit.admits(journal.wave) || input.carries_on(journal));
    let followup = Followup::Finish {
        journals,
        expected,
        limit,
        pruning,
    };
    (order::stages(tasks), followup)
}

/// The workloads that another sync is migrating. To create one from its manifest while it is absent
/// would lose its replica count.
pub fn claimed(seen: &Observed, assessed: &[Assessed], manager: &str) -> Reading<Vec<Wait>> {
    let is_written = |it: &&Assessed| it.next().is_some() || it.groundwork.is_some();
    let written = assessed
        .iter()
        .filter(is_written)
        .filter(|it| is_workload(&it.body));
    let waits = all(written.map(|it| {
        let lease = seen.get_if_permitted(&journal::lease(&it.body.target()))?;
        let other = lease
            .map(|lease| lease["spec"]["holderIdentity"].text())
            .filter(|holder| *holder != manager);
        let remedy = || {
            format!(
                "if that sync is gone for good, delete the {}",
                journal::lease(&it.body.target()).id()
            )
        };
        Ok(other.map(|other| {
            Finding::new(format!("{other} is migrating it"))
                .on(it.id())
                .remedy(remedy())
                .into()
        }))
    }))?;
    Ok(waits.into_iter().flatten().collect())
}

/// The least that must be done before the whole revision can be validated, if anything must.
fn prelude(
    assessed: &[Assessed],
    limit: WaveLimit,
    manager: &str,
) -> Option<(Vec<Task>, Vec<Wait>)> {
    let deferred = assessed.iter().filter_map(|it| match &it.verdict {
        Verdict::Deferred(needed) if limit.admits_object(it) => Some((it, needed)),
        _ => None,
    });
    let (needed, mut waits): (BTreeSet<&ObjectId>, Vec<_>) = deferred
        .map(|(it, needed)| {
            (
                needed,
                Wait::new(
                    it.id(),
                    format!("it cannot be validated before {needed} is ready"),
                ),
            )
        })
        .unzip();
    let prerequisites = assessed.iter().filter(|entry| needed.contains(&*entry.id));
    let doomed = prerequisites.filter_map(|entry| entry.live.as_ref());
    let doomed = doomed.filter(|live| live.is_terminating());
    waits.splice(..0, doomed.map(health::terminating));
    let concerned = assessed.iter().filter(|it| {
        !it.is_held && ((needed.is_empty() && limit.admits_object(it)) || needed.contains(&*it.id))
    });
    let tasks: Vec<_> = concerned
        .filter_map(|it| {
            let task = (it.groundwork.clone())
                .or_else(|| it.task(manager).filter(|_| !needed.is_empty()))?;
            Some(it.owned.precautions.iter().cloned().chain([task]))
        })
        .flatten()
        .collect();
    (!tasks.is_empty() || !waits.is_empty()).then_some((tasks, waits))
}

/// The next writes that end the Helm releases of the revision's objects, and the objects that only those releases have.
pub fn releases(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
) -> Reading<(Vec<Task>, Vec<Target>)> {
    if !input.settings.adopt {
        return Ok(Default::default());
    }
    let read = assessed
        .iter()
        .filter(|entry| entry.look.is_none() && !entry.is_left_alone);
    let live = read.filter_map(|entry| entry.live.as_ref());
    let present = assessed.iter().map(|entry| &*entry.id).collect();
    releases::end(seen, input.settings, live, &present)
}
