//! What a plan does now, and what it leaves to the next.

use std::collections::BTreeSet;

use super::{
    Gate, Input, Pruning, Sequel, Task, adopt,
    assess::{Assessed, Verdict},
    early, group,
    hooks::{self, Ledger, Step},
    leftovers, node_ports, order, services,
    settle::Expected,
    waves,
};
use crate::{
    health,
    migrate::{Journal, journal},
    model::{
        finding::Finding,
        helm::HookPhase,
        inventory::Inventory,
        next::Wait,
        object::{Json, Object, ObjectId},
        observed::{Observed, Reading, all},
        workload::is_workload,
    },
};

/// What must happen before the revision counts as valid, if anything must.
pub fn before_validation(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    gate: Gate,
    inventory: &mut Inventory,
) -> Reading<Option<Step>> {
    let manager = &input.settings.manager();
    hooks::validate(seen, input, assessed)?;
    let claimed = claimed(seen, assessed, manager)?;
    if !claimed.is_empty() {
        return Ok(Some((Vec::new(), claimed)));
    }
    let (adoption, strays) = adopt::releases(seen, input, assessed)?;
    Ok(prelude(assessed, gate, manager).or_else(|| {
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
    pub gate: Gate,
    pub pruning: Pruning,
}

impl Work<'_> {
    pub fn stages(self, seen: &Observed, ledger: &mut Ledger) -> Reading<(Vec<Vec<Task>>, Sequel)> {
        let Self {
            input,
            assessed,
            left,
            journals,
            gate,
            pruning,
        } = self;
        // Any plan from here on accepts the revision, after which the last one cannot tell what has run.
        *ledger = hooks::ledger(input);
        if let Some((tasks, waits)) = leftovers::sweep(seen, input, assessed, &journals)? {
            return Ok((order::stages(tasks), Sequel::Resume(waits)));
        }
        let journalled = Journal::ids(&journals);
        let due = hooks::due(input, HookPhase::Before, ledger);
        let early = early::turn(input, assessed, &journalled, &due);
        if !waves::is_healthy(seen, input, &early.awaited)? {
            return Ok(finish(
                input,
                Vec::new(),
                journals,
                early.awaited,
                Gate::FIRST,
                pruning,
            ));
        }
        if !early.tasks.is_empty() {
            return Ok((order::stages(early.tasks), Sequel::Resume(Vec::new())));
        }
        // A hook may change anything, so whatever follows it needs a new plan.
        if let Some((tasks, waits)) = hooks::next(seen, input, HookPhase::Before, ledger)? {
            return Ok((order::stages(tasks), Sequel::Resume(waits)));
        }
        let manager = &input.settings.manager();
        let direct = || {
            assessed
                .iter()
                .filter(|it| gate.admits_object(it) && !journalled.contains(&*it.id))
        };
        let unjournalled = left
            .iter()
            .filter(|object| !journalled.contains(&object.id()));
        let mut tasks: Vec<_> = direct()
            .filter_map(|it| it.task(manager))
            .chain(direct().flat_map(|it| it.owned.precautions.clone()))
            .chain(unjournalled.filter_map(services::let_go))
            .collect();
        let recreated = || direct().filter(|it| it.is_being_recreated());
        if let Some(tier) = recreated().map(|it| order::tier(&it.body.kind())).min() {
            tasks.retain(|it| order::tier(&it.write.target.kind) <= tier);
            return Ok((
                order::stages(tasks),
                Sequel::Resume(
                    recreated()
                        .filter_map(|it| it.live.as_ref())
                        .map(health::terminating)
                        .collect(),
                ),
            ));
        }
        if node_ports::frees_one(assessed, &tasks) {
            return Ok((order::stages(tasks), Sequel::Resume(Vec::new())));
        }
        let expected: Vec<_> = direct()
            .filter_map(|it| Expected::of(it, input.settings))
            .collect();
        let mut gate = gate;
        if journals.is_empty() && !gate.holds_any() {
            for phase in [HookPhase::After, HookPhase::Healthy] {
                if hooks::due(input, phase, ledger).is_empty() {
                    continue;
                }
                if !tasks.is_empty() {
                    return Ok((order::stages(tasks), Sequel::Resume(Vec::new())));
                }
                // Helm's last hooks do not wait for health: the pods may need them.
                if phase == HookPhase::Healthy && !waves::is_healthy(seen, input, &expected)? {
                    gate = Gate::LAST;
                    break;
                }
                let (steps, waits) = hooks::next(seen, input, phase, ledger)?.unwrap_or_default();
                return Ok((order::stages(steps), Sequel::Resume(waits)));
            }
        }
        Ok(finish(input, tasks, journals, expected, gate, pruning))
    }
}

fn finish(
    input: Input,
    tasks: Vec<Task>,
    mut journals: Vec<Journal>,
    expected: Vec<Expected>,
    gate: Gate,
    pruning: Pruning,
) -> (Vec<Vec<Task>>, Sequel) {
    journals.retain(|journal| gate.admits(journal.wave) || group::carries_on(input, journal));
    let sequel = Sequel::Finish {
        journals,
        expected,
        gate,
        pruning,
    };
    (order::stages(tasks), sequel)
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
fn prelude(assessed: &[Assessed], gate: Gate, manager: &str) -> Option<(Vec<Task>, Vec<Wait>)> {
    let deferred = assessed.iter().filter_map(|it| match &it.verdict {
        Verdict::Deferred(needed) if gate.admits_object(it) => Some((it, needed)),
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
        !it.is_held && ((needed.is_empty() && gate.admits_object(it)) || needed.contains(&*it.id))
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
