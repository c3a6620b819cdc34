//! The guard's part in the move of a plain claim. Any other update of a claim is none of its business.

use super::{
    agenda::{Agenda, Trust},
    review::{Response, Update, UpdateKind},
};
use crate::{
    model::{
        Capture, Policy, Strategy, Volumes,
        guard::{CAPTURE, MANAGER},
        prelude::*,
    },
    rollout::{
        self, Context, Intent, Journal,
        classify::Forbidden,
        foreign,
        moves::{self, Goal, Moves, hold, plain},
    },
};

/// What its writer has asked for, which is not the volume that it happens to have.
fn wanted(live: &Claim, written: &Object) -> Claim {
    Claim(written.edit(|body| {
        if body["spec"]["volumeName"] == live.volume() {
            body["spec"].forget("volumeName");
        }
    }))
}

/// `None` if the claim needs no copy to become that.
fn goal(seen: &Observed, live: &Claim, wanted: &Claim) -> Reading<Option<Goal>> {
    // An update does not tell whether its writer has lowered the size, or someone else has raised it.
    let mut before = wanted["spec"].clone();
    before["storageClassName"] = live["spec"]["storageClassName"].clone();
    let goal = moves::goal_of_claim(seen, wanted, live, &before, None)?;
    Ok(plain::must_move(live, wanted, &goal).then_some(goal))
}

impl Update {
    pub(super) fn of_claim(&self, seen: &Observed) -> Reading<UpdateKind> {
        let (old, answered) = (self.old.as_claim(), UpdateKind::Answered);
        let forbidden = Forbidden::between(old, &self.new);
        if forbidden.is_some() && old.annotation(CAPTURE) == Some(&self.digest()) {
            return Ok(answered(self.captured()));
        }
        if hold::is_held(old) && (forbidden.is_some() || self.is_by_writer()) {
            let finding =
                Reason::MigrationOpen.finding("repot is swapping the volume of this claim");
            return Ok(answered(Response::Deny(
                finding.remedy("try again in a moment"),
            )));
        }
        let Some(forbidden) = forbidden.filter(|_| old.is_bound() && !old.is_terminating()) else {
            return Ok(answered(self.allowed()));
        };
        let policy = foreign::policy_by_cluster(seen, &self.new, &[])?;
        let may_move = policy.strategy() == Strategy::Orphan && policy.volumes == Volumes::Move;
        if !may_move || goal(seen, old, &wanted(old, &self.new))?.is_none() {
            return Ok(answered(self.allowed()));
        }
        Ok(UpdateKind::Forbidden(
            forbidden,
            policy,
            foreign::owner(seen, old)?.cloned(),
        ))
    }
}

/// The journal that carries out a capture, or without one, that clears away what an earlier one has begun.
pub fn journals(
    seen: &Observed,
    live: &Claim,
    capture: Option<&Capture>,
    trust: Trust,
    open: &[Journal],
) -> Reading<Vec<Journal>> {
    let written = capture.map_or(&live.0, |capture| &capture.set);
    let wanted = wanted(
        live,
        &written.annotated(CAPTURE, capture.and(live.annotation(CAPTURE))),
    );
    let goal = goal(seen, live, &wanted)?;
    let moves = Moves {
        mover: trust.mover.clone(),
        goals: (goal.into_iter().map(|goal| (live.name().to_owned(), goal))).collect(),
        renames: Vec::new(),
    };
    let mut policy = Policy {
        wave: 0,
        ..foreign::policy_by_cluster(seen, &wanted, &[])?
    };
    policy.procedure = policy
        .procedure
        .keeping_approval(&Policy::of(live).procedure);
    let intent = Intent {
        applies: true,
        predicted: Some(wanted.as_workload()),
        moves: Some(&moves),
        ..Intent::foreign(wanted.as_workload(), None, &policy)
    };
    let context = Context {
        manager: MANAGER,
        namespace: live.namespace(),
        open,
        budgets: &[],
        mover: trust.mover,
    };
    rollout::build(seen, &context, &[intent], Vec::new())
}

impl Agenda {
    /// Adds the claims that the guard has work on.
    pub(super) fn add_claims(
        &mut self,
        seen: &Observed,
        namespace: &str,
        trust: Trust,
        open: &[Journal],
    ) -> Reading<()> {
        for live in seen.claims(namespace)? {
            let capture = live
                .annotation(CAPTURE)
                .and_then(|digest| trust.captures.get(digest));
            let capture = capture.filter(|capture| capture.set.id() == live.id());
            let was_open = open
                .iter()
                .any(|journal| journal.member(&live.id()).is_some());
            if capture.is_some() || (was_open && plain::has_begun(seen, live)?) {
                match Halt::catch(journals(seen, live, capture, trust, open))? {
                    Ok(journals) => self.journals.extend(journals),
                    Err(mut findings) => self
                        .blocked
                        .push((Workload(live.0.clone()), findings.remove(0))),
                }
            }
        }
        Ok(())
    }
}
