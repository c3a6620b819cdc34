//! The kinds of step that a journal can have.

use std::fmt;

use serde_json::Value;

use super::{
    Journal, claims, drive,
    journal::{Member, Swap},
    leaders,
    moves::{hold::Work, plain, rebind, replicas},
    restarts::RestartRules,
    roll,
    swap::{Occupant, Part},
    terms,
};
use crate::{
    health,
    model::{SetClaim, Setting, fields::changes_nothing, guard, prelude::*},
    ownership::strategy,
    traffic::{Cover, Move, Prerequisite, ServiceStep},
};

/// Gives `Done` once the cluster shows the step to be done.
type Test<'a> = Box<dyn Fn(&Observed) -> Reading<Next> + Send + Sync + 'a>;

pub struct Step<'a> {
    pub subject: ObjectId,
    pub words: String,
    /// Whether a plan shows it. The others are safeguards that usually find nothing to do.
    pub is_listed: bool,
    /// Whether it counts as done once an old workload is gone.
    is_only_before_the_swap: bool,
    /// Whether a permit that holds the first write holds this step.
    pub needs_permit: bool,
    test: Test<'a>,
}

impl<'a> Step<'a> {
    fn new(
        subject: ObjectId,
        words: impl fmt::Display,
        test: impl Fn(&Observed) -> Reading<Next> + Send + Sync + 'a,
    ) -> Self {
        Self {
            subject,
            words: words.to_string(),
            is_listed: true,
            is_only_before_the_swap: false,
            needs_permit: false,
            test: Box::new(test),
        }
    }

    /// A step on a workload that has to exist.
    fn on_live(
        member: &'a Member,
        words: &str,
        test: impl Fn(&Observed, &Workload) -> Reading<Next> + Send + Sync + 'a,
    ) -> Self {
        Self::new(member.target.id(), words, move |seen| {
            let live = seen.workload(&member.target)?;
            live.map_or(Ok(Next::Replan), |live| test(seen, live))
        })
    }

    pub fn listed(self, is_listed: bool) -> Self {
        Self { is_listed, ..self }
    }

    pub fn needing_permit(mut self) -> Self {
        self.needs_permit = true;
        self
    }

    pub fn only_before_the_swap(mut self, is_so: bool) -> Self {
        self.is_only_before_the_swap = is_so;
        self
    }

    pub fn next(&self, seen: &Observed, has_begun: bool) -> Reading<Next> {
        if has_begun && self.is_only_before_the_swap {
            return Ok(Next::Done);
        }
        (self.test)(seen)
    }

    pub fn follow(prerequisite: &'a Prerequisite, manager: &'a str) -> Self {
        Self::new(prerequisite.subject(), prerequisite, |seen| {
            prerequisite.next(seen, manager)
        })
        .only_before_the_swap(true)
    }

    pub fn widen(cover: &'a Cover, manager: &'a str) -> Self {
        const WORDS: &str = "cover the old pods and the new";
        Self::new(cover.last.id(), WORDS, |seen| {
            Ok(Next::writes(cover.widen(seen, manager)?, WORDS))
        })
    }

    pub fn narrow(cover: &'a Cover, manager: &'a str) -> Self {
        const WORDS: &str = "narrow it to its manifest";
        Self::new(cover.last.id(), WORDS, |seen| {
            Ok(Next::writes(cover.narrow(seen, manager)?, WORDS))
        })
    }

    pub fn service(service: &'a Move, step: ServiceStep, manager: &'a str) -> Self {
        let test = move |seen: &Observed| service.next(step, seen, manager);
        // A bridge's first form selects the old labels, which the pods may have lost by then.
        let needs_old_labels = step == ServiceStep::Hold && service.bridge.is_some();
        Self::new(service.last.id(), step, test).only_before_the_swap(needs_old_labels)
    }

    pub fn swap(swap: &'a Swap, part: Part, manager: &'a str) -> Self {
        let test = move |seen: &Observed| swap.next(part, seen, manager);
        let is_needed = !matches!(part, Part::Retain | Part::Free) || swap.old.takes_claims_along();
        let is_arrival = matches!(part, Part::Create | Part::Own | Part::Adopt);
        let subject = if is_arrival { &swap.new } else { &swap.old };
        Self::new(subject.id(), swap.words(part), test).listed(is_needed)
    }

    /// A part of the swap of one of the ReplicaSets of the Deployment `outer`.
    pub fn replica_set(outer: &'a Swap, swap: &'a Swap, part: Part, manager: &'a str) -> Self {
        Self::new(swap.old.id(), swap.words(part), move |seen| {
            match outer.occupant(seen, manager)? {
                // A Deployment scales and deletes its ReplicaSets as soon as it is back.
                Occupant::Replaced(_) => Ok(Next::Done),
                _ => swap.next(part, seen, manager),
            }
        })
    }

    pub fn update_claims(member: &'a Member) -> Self {
        let words = "bring its claims in line with their templates";
        Self::new(member.target.id(), words, |seen| {
            update_claims(seen, member)
        })
    }

    /// After a swap the snapshots would no longer be from before it.
    pub fn snapshot(member: &'a Member) -> Option<Self> {
        let is_late = member.inherits && member.swap.is_none();
        let snapshots = member.terms.snapshots.as_ref().filter(|_| !is_late)?;
        let test = |seen: &Observed| snapshots.next(seen, &member.target);
        Some(Self::new(member.target.id(), "snapshot its claims", test).only_before_the_swap(true))
    }

    /// The guard applies nothing, and has a manifest only for a claim that it has captured.
    pub fn apply(member: &'a Member, manager: &'a str) -> Option<Self> {
        let (id, manifest) = (member.target.id(), member.manifest.as_ref()?);
        Some(match &member.terms.drives {
            _ if manager == guard::MANAGER => Self::on_live(member, plain::HAND_BACK, |_, live| {
                Ok(plain::hand_back(live.as_claim(), manifest.as_claim()))
            }),
            Some(own) => Self::new(id, APPLY_DRIVEN, |seen| {
                apply_driven(seen, manifest, own, member.forces, manager)
            }),
            None => Self::new(id, APPLY, |seen| {
                apply(seen, manifest, member.forces, manager, APPLY)
            }),
        })
    }

    pub fn roll(member: &'a Member) -> Self {
        let words = if member.target.kind == Kind::CLAIM {
            "verify that it is bound"
        } else {
            "roll its pods, and verify them and their claims"
        };
        Self::on_live(member, words, |seen, live| {
            // A permit is for one change, and the set's writer may have made another.
            let is_foreign = member.manifest.is_none() && member.terms.permit.is_some();
            if is_foreign && terms::foreign_change(live) != member.terms.change {
                return Ok(Next::Replan);
            }
            roll::next(seen, live, RestartRules::of_member(&member.after_swap()))
        })
    }

    pub fn rename_claims(work: Work<'a>) -> Option<Self> {
        let (swap, pairs) = (work.member.swap.as_ref()?, &work.moves.renames);
        let test = move |seen: &Observed| rebind::create(seen, swap, pairs, work.manager);
        (!pairs.is_empty()).then(|| Self::new(swap.new.id(), rebind::CREATE, test))
    }

    /// For a member whose swap has been undone.
    pub fn unname_claims(member: &'a Member) -> Option<Self> {
        let restored = &member.swap.as_ref().filter(|_| member.moves.is_some())?.new;
        let words = "delete the claims that never got a volume";
        Some(Self::new(restored.id(), words, |seen| {
            rebind::tidy_for(seen, restored)
        }))
    }

    pub fn move_plain_claim(work: Work<'a>) -> Option<Self> {
        let manifest = work
            .member
            .manifest
            .as_ref()
            .filter(|claim| claim.is(&Kind::CLAIM))?;
        let words = "copy its data, stop its pods, and swap the volumes";
        Some(Self::new(manifest.id(), words, move |seen| {
            plain::next(seen, work, manifest)
        }))
    }

    /// It also stops at a copy that has failed.
    pub fn tidy_moves(work: Work<'a>) -> Option<Self> {
        let words = "clear away the copies and claims that it no longer needs";
        let step = Self::on_live(work.member, words, move |seen, live| {
            replicas::tidy(seen, live, work.moves)
        });
        (work.member.target.kind != Kind::CLAIM).then(|| step.listed(false))
    }

    /// What is left of a move once all pods run.
    pub fn end_moves(work: Work<'a>) -> Vec<Self> {
        let member = work.member;
        if member.target.kind == Kind::CLAIM {
            return vec![Self::on_live(member, plain::OWN, |_, live| {
                Ok(plain::leave_fields(live))
            })];
        }
        let words = "move the claims of scaled-down replicas, if it has any";
        let idle = Self::on_live(member, words, move |seen, live| {
            replicas::move_idle(seen, live, work)
        });
        let forget = Self::on_live(member, rebind::FORGET, |_, live| {
            Ok(rebind::forget_former_name(live))
        });
        let is_renamed =
            (member.swap.as_ref()).is_some_and(|swap| swap.is_rename() && swap.keeps_pods);
        vec![forget.listed(is_renamed), idle.listed(work.moves.copies())]
    }

    pub fn catch_up(member: &'a Member) -> Option<Self> {
        let procedure = &member.terms.procedure;
        let words = "wait until every pod has caught up";
        (member.may_ask_pods() && procedure.has(Setting::ReadyCommand)).then(|| {
            Self::on_live(member, words, |seen, live| {
                Ok(leaders::lag(seen, live, procedure)?.into())
            })
        })
    }

    pub fn give_back(member: &'a Member, manager: &'a str) -> Option<Self> {
        let step = Self::on_live(member, drive::GIVE_BACK, |seen, live| {
            match &member.manifest {
                Some(manifest) => apply(seen, manifest, member.forces, manager, drive::GIVE_BACK),
                None => Ok(drive::give_back(live)),
            }
        });
        member.terms.drives.is_some().then_some(step)
    }

    pub fn mend(member: &'a Member) -> Self {
        Self::on_live(member, "delete its outdated, failing pods", |seen, live| {
            roll::mend(seen, live, RestartRules::of_member(member))
        })
    }

    /// A partition or a pause ends a roll early, and the pods that it holds back need the old forms.
    pub fn await_all(member: &'a Member, journal: &'a Journal) -> Self {
        let step = Self::on_live(member, "wait until it holds no pod back", |seen, live| {
            let held = list(journal.summary().held);
            let wait = |reason| {
                Wait::new(live.id(), format!("{reason}, so these stay held: {held}"))
                    .by_person(Reason::PodsHeldBack, "finish or revert the rollout")
            };
            Ok(health::held_back(seen, live)?.map(wait).into())
        });
        step.listed(false)
    }
}

fn update_claims(seen: &Observed, member: &Member) -> Reading<Next> {
    let (old, new) = match (&member.swap, &member.manifest) {
        (Some(swap), _) => (&swap.old, &swap.new),
        (None, Some(manifest)) => (manifest, manifest),
        (None, None) if let Some(live) = seen.workload(&member.target)? => (live, live),
        (None, None) => return Ok(Next::Done),
    };
    let (claims, writes): (Vec<_>, Vec<_>) =
        claims::updates(seen, old, new, member.moves.as_ref())?
            .into_iter()
            .unzip();
    // This comes first also for a set that was absent, and so has skipped the step for it.
    if let Some(snapshots) = member
        .terms
        .snapshots
        .as_ref()
        .filter(|_| !writes.is_empty())
        && let open @ (Next::Write(..) | Next::Wait(_)) = snapshots.next(seen, &member.target)?
    {
        return Ok(open);
    }
    let words = if claims.iter().any(SetClaim::can_grow) {
        "grow its claims"
    } else if claims.iter().any(SetClaim::can_change_attributes) {
        "give its claims their attributes class"
    } else {
        "relabel its claims"
    };
    Ok(Next::writes(writes, words))
}

const APPLY: &str = "apply its manifest";
const APPLY_DRIVEN: &str = "apply its manifest under OnDelete";

/// It stays done once the strategy has been given back.
fn apply_driven(
    seen: &Observed,
    manifest: &Workload,
    own: &Value,
    forces: bool,
    manager: &str,
) -> Reading<Next> {
    if let Some(live) = seen
        .workload(&manifest.target())?
        .filter(|live| !live.is_terminating())
    {
        if !live.is_driven()
            && matches!(apply(seen, manifest, forces, manager, APPLY)?, Next::Done)
            && !drive::is_owed(seen, live, live)?
        {
            return Ok(Next::Done);
        }
        if let Some(groundwork) = strategy::groundwork(live, manager) {
            return Ok(Next::write(groundwork.task(live).write, groundwork.words));
        }
    }
    apply(seen, &manifest.driven(own), forces, manager, APPLY_DRIVEN)
}

fn apply(
    seen: &Observed,
    manifest: &Workload,
    forces: bool,
    manager: &str,
    words: &str,
) -> Reading<Next> {
    let live = seen.get(&manifest.target())?;
    let write = |live| Write::apply(manifest, live, manager).forced(forces);
    Ok(match (live, seen.dry_run(write(None))?) {
        (Some(live), _) if live.is_terminating() => health::check(seen, live)?.into(),
        // The count has to be given up first, which a pause may have kept the plan from doing.
        (Some(live), Ok(predicted))
            if !manifest.has_replicas()
                && predicted.as_workload().replicas() != live.as_workload().replicas() =>
        {
            Next::Replan
        }
        (Some(live), Ok(predicted)) if changes_nothing(live, predicted, manager) => Next::Done,
        (_, Ok(_)) => Next::write(write(live), words),
        (_, Err(refusal)) if refusal.is_stale() => Next::Replan,
        (_, Err(refusal)) => return Err(refusal.finding().into()),
    })
}
