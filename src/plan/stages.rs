//! What a plan does now, and what it leaves to the next.

use std::collections::BTreeSet;

use super::{
    WaveLimit,
    assessed::{Assessed, Verdict},
    early,
    hooks::{self, HookWork, Ledger},
    input::Input,
    leftovers, node_ports, order,
    prune::Pruning,
    settle::Expected,
    waves,
};
use crate::{
    health,
    model::{HookPhase, prelude::*},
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

/// What must happen before the revision counts as valid, if anything must. `strays` gets the objects that only a Helm release has, once that may end.
pub fn before_validation(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    limit: WaveLimit,
    strays: &mut Vec<Target>,
) -> Reading<Option<HookWork>> {
    let manager = &input.settings.manager();
    hooks::validate(seen, input, assessed)?;
    let claimed = claimed(seen, assessed, manager)?;
    if !claimed.is_empty() {
        return Ok(Some((Vec::new(), claimed)));
    }
    let (adoption, of_releases) = releases(seen, input, assessed)?;
    Ok(prelude(assessed, limit, manager).or_else(|| {
        *strays = of_releases;
        (!adoption.is_empty()).then_some((adoption, Vec::new()))
    }))
}

type Stages = (Vec<Vec<Task>>, Followup);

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
    pub fn stages(self, seen: &Observed, ledger: &mut Ledger) -> Reading<Stages> {
        let (input, assessed) = (self.input, self.assessed);
        // Any plan from here on accepts the revision, after which the last one cannot tell what has run.
        *ledger = hooks::ledger(input);
        if let Some((tasks, waits)) = leftovers::sweep(seen, input, assessed, &self.journals)? {
            return Ok(resume(tasks, waits));
        }
        let journalled = Journal::ids(&self.journals);
        let due = hooks::due(input, HookPhase::Before, ledger);
        let early = early::work(input, assessed, &journalled, &due);
        if !waves::is_healthy(seen, input, &early.awaited)? {
            return Ok(self.finish(Vec::new(), early.awaited, WaveLimit::FIRST));
        }
        if !early.tasks.is_empty() {
            return Ok(resume(early.tasks, Vec::new()));
        }
        // A hook may change anything, so whatever follows it needs a new plan.
        match hooks::next(seen, input, HookPhase::Before, WaveLimit::OPEN, ledger)? {
            Some((tasks, waits)) => Ok(resume(tasks, waits)),
            None => self.after_first_hooks(seen, ledger, &journalled),
        }
    }

    fn after_first_hooks(
        self,
        seen: &Observed,
        ledger: &mut Ledger,
        journalled: &BTreeSet<ObjectId>,
    ) -> Reading<Stages> {
        let (input, assessed, limit) = (self.input, self.assessed, self.limit);
        let manager = &input.settings.manager();
        let is_direct =
            |object: &&Assessed| limit.admits_object(object) && !journalled.contains(&*object.id);
        let direct = || assessed.iter().filter(is_direct);
        let mut tasks: Vec<_> = direct().filter_map(|object| object.task(manager)).collect();
        tasks.extend(direct().flat_map(|object| object.owned.precautions.clone()));
        let left = self.left.iter();
        let unjournalled = left.filter(|object| !journalled.contains(&object.id()));
        tasks.extend(unjournalled.filter_map(traffic::let_go));
        let recreated = || direct().filter(|object| object.is_being_recreated());
        let tiers = recreated().map(|object| order::tier(&object.body.kind()));
        if let Some(tier) = tiers.min() {
            tasks.retain(|task| order::tier(&task.write.target.kind) <= tier);
            let doomed = recreated().filter_map(|object| object.live.as_ref());
            return Ok(resume(tasks, doomed.map(health::terminating).collect()));
        }
        if node_ports::frees_one(assessed, &tasks) {
            return Ok(resume(tasks, Vec::new()));
        }
        let amid = hooks::due(input, HookPhase::Amid, ledger);
        let is_rolling = (self.journals.iter()).any(|journal| limit.admits(journal.wave));
        if !is_rolling && amid.iter().any(|hook| limit.admits(hooks::wave(hook))) {
            if !tasks.is_empty() {
                return Ok(resume(tasks, Vec::new()));
            }
            let work = hooks::next(seen, input, HookPhase::Amid, limit, ledger)?;
            let (steps, waits) = work.unwrap_or_default();
            return Ok(resume(steps, waits));
        }
        let expected = direct().filter_map(|object| Expected::of(object, input.settings));
        let expected: Vec<_> = expected.collect();
        if self.journals.is_empty() && !limit.holds_any() {
            for phase in [HookPhase::After, HookPhase::Healthy] {
                if hooks::due(input, phase, ledger).is_empty() {
                    continue;
                }
                if !tasks.is_empty() {
                    return Ok(resume(tasks, Vec::new()));
                }
                // Helm's last hooks do not wait for health: the pods may need them.
                if phase == HookPhase::Healthy && !waves::is_healthy(seen, input, &expected)? {
                    return Ok(self.finish(tasks, expected, WaveLimit::LAST));
                }
                let work = hooks::next(seen, input, phase, WaveLimit::OPEN, ledger)?;
                let (steps, waits) = work.unwrap_or_default();
                return Ok(resume(steps, waits));
            }
        }
        Ok(self.finish(tasks, expected, limit))
    }

    fn finish(mut self, tasks: Vec<Task>, expected: Vec<Expected>, limit: WaveLimit) -> Stages {
        self.journals
            .retain(|journal| limit.admits(journal.wave) || self.input.carries_on(journal));
        let followup = Followup::Finish {
            journals: self.journals,
            expected,
            limit,
            pruning: self.pruning,
        };
        (order::stages(tasks), followup)
    }
}

fn resume(tasks: Vec<Task>, waits: Vec<Wait>) -> Stages {
    (order::stages(tasks), Followup::Resume(waits))
}

/// The workloads that another sync is migrating. To create one from its manifest while it is absent
/// would lose its replica count.
pub fn claimed(seen: &Observed, assessed: &[Assessed], manager: &str) -> Reading<Vec<Wait>> {
    let is_written = |object: &&Assessed| object.next().is_some() || object.groundwork.is_some();
    let changed = assessed.iter().filter(is_written);
    let written = changed.filter(|object| object.body.is_workload());
    let waits = all(written.map(|object| {
        let lease = seen.get_if_permitted(&journal::lease(&object.body.target()))?;
        let other = lease
            .map(|lease| lease["spec"]["holderIdentity"].text())
            .filter(|holder| *holder != manager);
        let remedy = || {
            format!(
                "if that sync is gone for good, delete the {}",
                journal::lease(&object.body.target()).id()
            )
        };
        Ok(other.map(|other| {
            let finding = Reason::MigrationOpen.finding(format!("{other} is migrating it"));
            finding.on(object.id()).remedy(remedy()).into()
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
    let deferred = assessed.iter().filter_map(|object| match &object.verdict {
        Verdict::Deferred(needed) if limit.admits_object(object) => Some((object, &**needed)),
        _ => None,
    });
    let (needed, mut waits): (BTreeSet<&ObjectId>, Vec<_>) = deferred
        .map(|(object, needed)| {
            let cause = format!("it cannot be validated before {needed} is ready");
            (needed, Wait::new(object.id(), cause))
        })
        .unzip();
    let prerequisites = assessed.iter().filter(|entry| needed.contains(&*entry.id));
    let doomed = prerequisites.filter_map(|entry| entry.live.as_ref());
    let doomed = doomed.filter(|live| live.is_terminating());
    waits.splice(..0, doomed.map(health::terminating));
    let concerned = assessed.iter().filter(|object| {
        !object.is_held
            && ((needed.is_empty() && limit.admits_object(object)) || needed.contains(&*object.id))
    });
    let tasks: Vec<_> = concerned
        .filter_map(|object| {
            let task = (object.groundwork.as_deref().cloned())
                .or_else(|| object.task(manager).filter(|_| !needed.is_empty()))?;
            Some(object.owned.precautions.iter().cloned().chain([task]))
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
