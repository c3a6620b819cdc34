//! Puts the journals in order, and finds the wave whose turn it is.

use std::collections::BTreeSet;

use super::{
    assessed::{Assessed, Verdict},
    hooks,
    input::Input,
    settle::{self, Expected},
};
use crate::{
    model::{CREATED_NAMESPACE, HookPhase, prelude::*},
    rollout::Journal,
    traffic::Prerequisite,
};

/// The lowest wave that is not healthy yet, if a higher one waits for it.
#[derive(Clone, Copy)]
pub struct WaveLimit(Option<i32>);

impl WaveLimit {
    pub const OPEN: Self = Self(None);
    /// It holds every wave.
    pub const FIRST: Self = Self(Some(i32::MIN));
    /// It admits every wave, and holds what follows the last.
    pub const LAST: Self = Self(Some(i32::MAX));

    pub fn admits(self, wave: i32) -> bool {
        self.0.is_none_or(|open| wave <= open)
    }

    pub fn holds_any(self) -> bool {
        self.0.is_some()
    }

    /// Drift is repaired in every wave: it starts nothing new.
    pub(super) fn admits_object(self, object: &Assessed) -> bool {
        self.admits(object.policy.wave)
            // A hook of an earlier wave may need it, and cannot be deferred as an object is.
            || (object.manifest.origin.file == CREATED_NAMESPACE && object.live.is_none())
            || (object.has_matched && matches!(object.verdict, Verdict::Apply(_)))
    }
}

/// Moves each journal behind those that it waits for, into a later wave if need be.
pub fn sequence(mut rest: Vec<Journal>, assessed: &[Assessed]) -> Reading<Vec<Journal>> {
    if rest.iter().all(|journal| journal.prerequisites.is_empty()) {
        return Ok(rest);
    }
    let mut ordered = Vec::<Journal>::new();
    while !rest.is_empty() {
        let open = Journal::ids(&rest);
        let is_open = |prerequisite: &Prerequisite| open.contains(&prerequisite.subject());
        let free = rest
            .iter()
            .position(|journal| !journal.prerequisites.iter().any(is_open));
        let is_bound = |prerequisite: &Prerequisite| prerequisite.is_vital && is_open(prerequisite);
        let free = free.or_else(|| {
            rest.iter()
                .position(|journal| !journal.prerequisites.iter().any(is_bound))
        });
        let mut journal = rest.remove(free.ok_or_else(|| circle(&rest, is_bound))?);
        journal
            .prerequisites
            .retain(|prerequisite| !is_open(prerequisite));
        let waves = journal
            .prerequisites
            .iter()
            .filter_map(|prerequisite| wave_of(&prerequisite.subject(), &ordered, assessed));
        journal.wave = waves.fold(journal.wave, i32::max);
        ordered.push(journal);
    }
    ordered.sort_by_key(|journal| journal.wave);
    Ok(ordered)
}

fn wave_of(id: &ObjectId, journals: &[Journal], assessed: &[Assessed]) -> Option<i32> {
    let holds_it = |journal: &&Journal| journal.objects().any(|(target, _)| target.id() == *id);
    let own = || Some(assessed.iter().find(|entry| *entry.id == *id)?.policy.wave);
    journals
        .iter()
        .find(holds_it)
        .map(|journal| journal.wave)
        .or_else(own)
}

/// Refuses journals of which each waits for one of them.
fn circle(journals: &[Journal], is_bound: impl Fn(&Prerequisite) -> bool) -> Finding {
    let members = journals.iter().flat_map(|journal| &journal.members);
    let workloads = list(members.map(|member| member.target.id()));
    let cause = format!(
        "it would select the wrong pods unless these roll one after another, and other selectors tie them together: {workloads}"
    );
    let remedy = "change their labels in separate commits";
    let finding = Reason::NoSafeOrder.finding(cause).remedy(remedy);
    let prerequisites = journals.iter().flat_map(|journal| &journal.prerequisites);
    prerequisites
        .filter(|prerequisite| is_bound(prerequisite))
        .fold(finding, |finding, prerequisite| {
            finding.on(prerequisite.last.id())
        })
}

/// A failure is reported by whoever follows the objects, once the revision has been accepted.
pub fn is_healthy(seen: &Observed, input: Input, expected: &[Expected]) -> Reading<bool> {
    let readiness = Halt::catch(settle::readiness(seen, expected, input.settings))?;
    Ok(readiness.is_ok_and(|readiness| readiness.open.is_empty() && !readiness.is_stale))
}

pub fn limit(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    journals: &[Journal],
) -> Reading<WaveLimit> {
    let journalled = Journal::ids(journals);
    // An object in a journal goes with that journal's wave.
    let direct = || {
        assessed
            .iter()
            .filter(|object| !journalled.contains(&*object.id))
    };
    let has_work = |object: &&Assessed| {
        !matches!(object.verdict, Verdict::Unchanged | Verdict::Spent(_))
            || object.groundwork.is_some()
    };
    let amid = hooks::due(input, HookPhase::Amid, &hooks::ledger(input));
    let of_hooks = || amid.iter().copied().map(hooks::wave);
    let busy: BTreeSet<_> = direct()
        .filter(has_work)
        .map(|object| object.policy.wave)
        .chain(journals.iter().map(|journal| journal.wave))
        .chain(of_hooks())
        .collect();
    let of_objects = assessed.iter().map(|object| object.policy.wave);
    let waves: BTreeSet<_> = of_objects.chain(of_hooks()).collect();

    let mut limit = WaveLimit(None);
    for &wave in waves
        .iter()
        .filter(|wave| busy.last().is_some_and(|last| *wave < last))
    {
        let expected: Vec<_> = direct()
            .filter(|object| object.policy.wave == wave)
            .filter_map(|object| Expected::of(object, input.settings))
            .collect();
        if busy.contains(&wave) || !is_healthy(seen, input, &expected)? {
            limit = WaveLimit(Some(wave));
            break;
        }
    }
    let problems: Vec<_> = assessed
        .iter()
        .filter_map(|object| match &object.verdict {
            Verdict::Doubtful(findings) if limit.admits(object.policy.wave) => {
                Some(findings.clone())
            }
            _ => None,
        })
        .flatten()
        .collect();
    if problems.is_empty() {
        Ok(limit)
    } else {
        Err(Halt::Refuse(problems))
    }
}
