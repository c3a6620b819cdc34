//! Finds the step of a journal that is next.
//!
//! Every step has a test for done that reads only the cluster, and that stays true while later steps
//! run. So a run that starts after a crash takes the same next step as the one that died.

use super::{
    Journal, amend,
    moves::hold::Work,
    sections::{Mode, sections},
    swap::Occupant,
};
use crate::model::{policy, prelude::*};

/// What a journal asks for at one moment.
pub struct NextStep {
    /// Whether an atomic section has begun and not ended. Nothing may then stop the journal: no
    /// timeout, pause, signal or newer revision.
    pub is_critical: bool,
    /// Whether the step is for a replica that is down for its move. That too is seen to its end.
    pub is_in_hand: bool,
    /// How many of the journal's steps are done.
    pub done: usize,
    pub subject: ObjectId,
    pub demand: Demand,
}

pub enum Demand {
    Next(Next),
    /// The old object changed, so this journal must be stored in place of the present one.
    Revise(Box<Journal>),
    /// The server refused a read or a dry run that the step needs.
    Fail(Vec<Finding>),
}

/// The first step that is not done, or `None` when the journal can be closed.
pub fn next_step(journal: &Journal, seen: &Observed) -> Reading<Option<NextStep>> {
    // The workloads are read before anything else, so that no claim is older than its set.
    let occupants = all(journal
        .swaps()
        .map(|swap| swap.occupant(seen, &journal.manager)))?;
    let is_gone = |occupant: &Occupant| !matches!(occupant, Occupant::Old(_));
    let has_begun = journal.has_begun || occupants.iter().any(is_gone);
    let found = |is_critical, done, subject: ObjectId, demand: Reading<Demand>| {
        let demand =
            demand.map_err(|halt| halt.map_findings(|finding| finding.on(subject.clone())));
        let demand = Halt::catch(demand)?.unwrap_or_else(Demand::Fail);
        Ok(Some(NextStep {
            is_critical,
            is_in_hand: false,
            done,
            subject,
            demand,
        }))
    };
    if let Some(revised) = amend::revised(journal, seen).transpose() {
        let demand = revised.map(|revised| Demand::Revise(Box::new(revised)));
        return found(has_begun, 0, journal.members[0].target.id(), demand);
    }
    let mut done = 0;
    let sections = sections(journal);
    let last_atomic = sections
        .iter()
        .rposition(|section| section.mode == Mode::Atomic);
    for (index, section) in sections.iter().enumerate() {
        // A step that has come undone before an atomic section is as urgent as that.
        let is_critical = has_begun && Some(index) <= last_atomic;
        let is_whole = if has_begun {
            index + 1 == sections.len()
        } else {
            index == 0
        };
        for work in Work::all(journal).filter(|_| is_whole) {
            let next = work.in_hand(seen, has_begun || work.member.swap.is_none());
            if !matches!(next, Ok(Next::Done)) {
                let step = found(false, done, work.member.target.id(), next.map(Demand::Next))?;
                return Ok(step.map(|step| NextStep {
                    is_in_hand: true,
                    ..step
                }));
            }
        }
        for step in &section.steps {
            let next = match step.next(seen, has_begun) {
                Ok(Next::Done) => {
                    done += 1;
                    continue;
                }
                Ok(next) if !is_critical => {
                    let is_held = step.needs_permit && !has_begun;
                    hindrance(journal, seen, is_held).map(|wait| wait.map_or(next, Next::Wait))
                }
                other => other,
            };
            return found(
                is_critical,
                done,
                step.subject.clone(),
                next.map(Demand::Next),
            );
        }
    }
    Ok(None)
}

/// What keeps a step that is not critical from being taken.
fn hindrance(journal: &Journal, seen: &Observed, needs_permit: bool) -> Reading<Option<Wait>> {
    let terms = journal.members.iter().map(|member| &member.terms);
    let holding = terms.filter(|terms| needs_permit && terms.holds_write);
    let permits = holding.filter_map(|terms| terms.permit.as_ref());
    let waits = all([pause(journal, seen)]
        .into_iter()
        .chain(permits.map(|permit| permit.wait(seen))))?;
    Ok(waits.into_iter().flatten().next())
}

fn pause(journal: &Journal, seen: &Observed) -> Reading<Option<Wait>> {
    let waits = all(journal.objects().map(|(target, manifest)| {
        let live = match journal.member(&target.id()) {
            Some(member) => member.live(seen)?.map(|live| &live.0),
            None => seen.get(&target)?,
        };
        Ok(live.and_then(|live| policy::pause(live, manifest, &journal.manager)))
    }))?;
    Ok(waits.into_iter().flatten().next())
}
