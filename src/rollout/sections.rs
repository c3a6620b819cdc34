//! The order of a journal's steps. The plan, the run and the timeline all read this list.

use super::{Journal, journal::Member, moves::hold::Work, steps::Step, swap::Part};
use crate::traffic::ServiceStep;

pub struct Section<'a> {
    pub mode: Mode,
    pub steps: Vec<Step<'a>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once an old workload is gone it runs to its end, since pods are without their controller.
    Atomic,
    /// A timeout, a pause, a signal or a newer revision may end the run between two steps.
    Interruptible,
}

pub fn sections(journal: &Journal) -> Vec<Section<'_>> {
    let section = |mode, steps| Section { mode, steps };
    if journal.only_mends() {
        return vec![section(
            Mode::Interruptible,
            vec![Step::mend(&journal.members[0])],
        )];
    }
    // An undoing waits for no pod, and is not over before the Services are as they were.
    let ending = if journal.undoing.is_some() {
        Mode::Atomic
    } else {
        Mode::Interruptible
    };
    let held = |steps: Vec<_>| steps.into_iter().map(Step::needing_permit).collect();
    vec![
        section(Mode::Interruptible, held(prepare(journal))),
        section(Mode::Atomic, held(replace(journal))),
        section(ending, roll(journal)),
    ]
}

/// The steps of all sections.
pub fn steps(journal: &Journal) -> Vec<Step<'_>> {
    let sections = sections(journal).into_iter();
    sections.flat_map(|section| section.steps).collect()
}

fn prepare(journal: &Journal) -> Vec<Step<'_>> {
    let prerequisites = journal.prerequisites.iter();
    let mut steps: Vec<_> = prerequisites
        .map(|prerequisite| Step::follow(prerequisite, &journal.manager))
        .collect();
    steps.extend(members(journal).filter_map(Step::snapshot));
    steps.extend(widen(journal, false));
    steps.extend(services(journal, ServiceStep::Hold));
    steps.extend(swaps(journal, Part::Retain).chain(swaps(journal, Part::Free)));
    // Claims are changed while the old set stands, so that a refusal leaves it standing.
    let growing = members(journal).filter(|member| member.updates_claims && member.swap.is_some());
    steps.extend(growing.map(|member| Step::update_claims(member).only_before_the_swap(true)));
    steps
}

fn replace(journal: &Journal) -> Vec<Step<'_>> {
    let arrival = [Part::Create, Part::Own, Part::Adopt];
    let mut steps: Vec<_> = swaps(journal, Part::Delete).collect();
    steps.extend(replica_sets(journal, Part::Delete));
    steps.extend(swaps(journal, Part::DeletePods));
    steps.extend(
        ServiceStep::APPROACH
            .iter()
            .flat_map(|step| services(journal, *step)),
    );
    steps.extend(swaps(journal, Part::Relabel));
    steps.extend(replica_sets(journal, Part::Relabel));
    steps.extend(widen(journal, true));
    steps.extend(
        ServiceStep::EXIT
            .iter()
            .flat_map(|step| services(journal, *step)),
    );
    steps.extend(Work::all(journal).filter_map(Step::rename_claims));
    steps.extend(arrival.iter().flat_map(|part| replica_sets(journal, *part)));
    steps.extend(arrival.iter().flat_map(|part| swaps(journal, *part)));
    steps
}

fn roll(journal: &Journal) -> Vec<Step<'_>> {
    let manager = &journal.manager;
    let mut steps: Vec<_> = (Work::all(journal).filter_map(Step::move_plain_claim))
        .chain(members(journal).filter_map(|member| Step::apply(member, manager)))
        .map(Step::needing_permit)
        .collect();
    let undone = journal.members.iter().filter(|_| journal.undoing.is_some());
    steps.extend(undone.filter_map(Step::unname_claims));
    // After a swap, this only catches up with claims that were made or bound in between.
    let growing = members(journal).filter(|member| member.updates_claims);
    steps.extend(growing.map(|member| Step::update_claims(member).listed(member.swap.is_none())));
    steps.extend(Work::all(journal).filter_map(Step::tidy_moves));
    steps.extend(members(journal).map(Step::roll));
    steps.extend(Work::all(journal).flat_map(Step::end_moves));
    steps.extend(members(journal).filter_map(Step::catch_up));
    steps.extend(members(journal).filter_map(|member| Step::give_back(member, manager)));
    if journal.objects().count() > journal.members.len() {
        steps.extend(members(journal).map(|member| Step::await_all(member, journal)));
    }
    steps.extend(services(journal, ServiceStep::Release));
    let covers = journal.covers.iter();
    steps.extend(covers.map(|cover| Step::narrow(cover, manager)));
    steps
}

/// An undoing touches no pod or claim.
fn members(journal: &Journal) -> impl Iterator<Item = &Member> {
    journal.members.iter().filter(|_| journal.undoing.is_none())
}

fn widen(journal: &Journal, is_late: bool) -> impl Iterator<Item = Step<'_>> {
    let all_covers = journal.covers.iter();
    let covers = all_covers.filter(move |cover| cover.is_late == is_late);
    covers.map(|cover| Step::widen(cover, &journal.manager))
}

fn services(journal: &Journal, step: ServiceStep) -> impl Iterator<Item = Step<'_>> {
    let is_for_all = matches!(step, ServiceStep::Hold | ServiceStep::Release);
    let moves = journal.services.iter();
    let services = moves.filter(move |service| is_for_all || service.bridge.is_some());
    services.map(move |service| Step::service(service, step, &journal.manager))
}

fn swaps(journal: &Journal, part: Part) -> impl Iterator<Item = Step<'_>> {
    let swaps = journal.swaps().filter(move |swap| swap.has(part));
    swaps.map(move |swap| Step::swap(swap, part, &journal.manager))
}

fn replica_sets(journal: &Journal, part: Part) -> impl Iterator<Item = Step<'_>> {
    journal.swaps().flat_map(move |outer| {
        let inner = outer.replica_sets.iter();
        inner.map(move |swap| Step::replica_set(outer, swap, part, &journal.manager))
    })
}
