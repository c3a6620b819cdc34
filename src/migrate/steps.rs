//! The steps of a journal, and which of them is next.
//!
//! Every step has a test for done that reads only the cluster, and that stays true while later steps
//! run. So a run that starts after a crash takes the same next step as the one that died.

use std::fmt;

use super::{
    Journal, amend, claims,
    journal::{Member, Swap},
    roll,
    scratch::RETENTION,
    swap::{Part, Standing},
};
use crate::{
    health,
    model::{
        annotations,
        fields::changes_nothing,
        finding::{Finding, list},
        next::{Next, Wait},
        object::{Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
        request::Write,
    },
    traffic::{Cover, Leg, Move, Prior},
};

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Follow(&'a Prior),
    Widen(&'a Cover),
    Service(&'a Move, Leg),
    Swap(&'a Swap, Part),
    /// A part of the swap of one of this Deployment's ReplicaSets.
    Inner(&'a Swap, &'a Swap, Part),
    /// Claims are changed while the old set stands, so that a refusal leaves it standing.
    PrepareClaims(&'a Member),
    Apply(&'a Member),
    /// Catches up with claims that were made or bound in between.
    UpdateClaims(&'a Member),
    Roll(&'a Member),
    Mend(&'a Member),
    /// A partition or a pause ends a roll early, and the pods that it holds back need the old forms.
    AwaitAll(&'a Member),
    Narrow(&'a Cover),
}

impl Step<'_> {
    /// Whether a plan shows it. The others are safeguards that usually find nothing to do.
    pub fn is_listed(&self) -> bool {
        match self {
            Self::Swap(swap, Part::Retain | Part::Free) => {
                swap.old["spec"][RETENTION]["whenDeleted"] == "Delete"
            }
            Self::UpdateClaims(member) => member.swap.is_none(),
            Self::AwaitAll(_) => false,
            _ => true,
        }
    }

    pub fn subject(&self) -> ObjectId {
        match self {
            Self::Follow(prior) => prior.subject(),
            Self::Widen(cover) | Self::Narrow(cover) => cover.last.id(),
            Self::Service(service, _) => service.last.id(),
            Self::Swap(swap, _) | Self::Inner(_, swap, _) => swap.old.id(),
            Self::PrepareClaims(it)
            | Self::Apply(it)
            | Self::UpdateClaims(it)
            | Self::Roll(it)
            | Self::Mend(it)
            | Self::AwaitAll(it) => it.target.id(),
        }
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Follow(prior) => return prior.fmt(f),
            Self::Widen(_) => "cover the old pods and the new",
            Self::Service(_, leg) => return leg.fmt(f),
            Self::Swap(swap, part) | Self::Inner(_, swap, part) => swap.words(*part),
            Self::PrepareClaims(_) | Self::UpdateClaims(_) => {
                "bring its claims in line with their templates"
            }
            Self::Apply(_) => "apply its manifest",
            Self::Roll(_) => "roll its pods, and verify them and their claims",
            Self::Mend(_) => "delete its outdated, failing pods",
            Self::AwaitAll(_) => "wait until it holds no pod back",
            Self::Narrow(_) => "narrow it to its manifest",
        })
    }
}

/// Every step of a journal, in order.
pub fn steps(journal: &Journal) -> Vec<Step<'_>> {
    if journal.only_mends() {
        return vec![Step::Mend(&journal.members[0])];
    }
    let members = || journal.members.iter().filter(|_| journal.undoing.is_none());
    let services = |leg| {
        journal
            .services
            .iter()
            .map(move |it| Step::Service(it, leg))
    };
    let bridges = |leg| {
        services(leg).filter(|it| {
            matches!(
                it,
                Step::Service(
                    Move {
                        bridge: Some(_),
                        ..
                    },
                    _
                )
            )
        })
    };
    let swaps = |part| {
        journal
            .swaps()
            .filter(move |it| it.has(part))
            .map(move |it| Step::Swap(it, part))
    };
    let inner = |part| {
        journal.swaps().flat_map(move |outer| {
            outer
                .replica_sets
                .iter()
                .map(move |it| Step::Inner(outer, it, part))
        })
    };
    let arrival = [Part::Create, Part::Own, Part::Adopt];

    let covers = |is_late| {
        journal
            .covers
            .iter()
            .filter(move |it| it.is_late == is_late)
            .map(Step::Widen)
    };
    let mut steps: Vec<_> = journal.priors.iter().map(Step::Follow).collect();
    steps.extend(covers(false));
    steps.extend(services(Leg::Hold));
    steps.extend([Part::Retain, Part::Free].into_iter().flat_map(swaps));
    steps.extend(
        members()
            .filter(|it| it.updates_claims && it.swap.is_some())
            .map(Step::PrepareClaims),
    );
    steps.extend(
        swaps(Part::Delete)
            .chain(inner(Part::Delete))
            .chain(swaps(Part::DeletePods)),
    );
    steps.extend(Leg::APPROACH.into_iter().flat_map(bridges));
    steps.extend(swaps(Part::Relabel).chain(inner(Part::Relabel)));
    steps.extend(covers(true));
    steps.extend(Leg::EXIT.into_iter().flat_map(bridges));
    steps.extend(arrival.into_iter().flat_map(inner));
    steps.extend(arrival.into_iter().flat_map(swaps));
    steps.extend(
        members()
            .filter(|it| it.manifest.is_some())
            .map(Step::Apply),
    );
    steps.extend(
        members()
            .filter(|it| it.updates_claims)
            .map(Step::UpdateClaims),
    );
    steps.extend(members().map(Step::Roll));
    steps.extend(
        members()
            .filter(|_| journal.objects().count() > journal.members.len())
            .map(Step::AwaitAll),
    );
    steps.extend(services(Leg::Release));
    steps.extend(journal.covers.iter().map(Step::Narrow));
    steps
}

/// What a journal asks for at one moment.
pub struct Turn {
    /// Whether pods are without their controller, or about to be adopted. Nothing may then stop the
    /// journal: no timeout, pause, signal or newer revision.
    pub is_critical: bool,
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

impl Turn {
    fn new(
        is_critical: bool,
        done: usize,
        subject: ObjectId,
        demand: Reading<Demand>,
    ) -> Reading<Option<Self>> {
        let demand = Halt::catch(demand)?.unwrap_or_else(|findings| {
            Demand::Fail(
                findings
                    .into_iter()
                    .map(|it| it.on(subject.clone()))
                    .collect(),
            )
        });
        Ok(Some(Self {
            is_critical,
            done,
            subject,
            demand,
        }))
    }
}

/// The first step that is not done, or `None` when the journal can be closed.
pub fn next_step(journal: &Journal, seen: &Observed) -> Reading<Option<Turn>> {
    // The workloads are read before anything else, so that no claim is older than its set.
    let standings = all(journal
        .swaps()
        .map(|swap| swap.standing(seen, &journal.manager)))?;
    let has_begun = journal.has_begun || standings.iter().any(|it| !matches!(it, Standing::Old(_)));
    if let Some(revised) = amend::revised(journal, seen).transpose() {
        return Turn::new(
            has_begun,
            0,
            journal.members[0].target.id(),
            revised.map(|it| Demand::Revise(Box::new(it))),
        );
    }

    let steps = steps(journal);
    let safe_from = steps
        .iter()
        .position(|step| matches!(step, Step::Apply(_) | Step::UpdateClaims(_) | Step::Roll(_)))
        .unwrap_or(steps.len());
    for (index, step) in steps.iter().enumerate() {
        let is_critical = has_begun && index < safe_from;
        let next = match step {
            // A bridge's first form selects the old labels, which the pods may have lost by now.
            Step::Service(service, Leg::Hold) if has_begun && service.bridge.is_some() => continue,
            Step::Follow(_) | Step::PrepareClaims(_) if has_begun => continue,
            _ => take(step, journal, seen),
        };
        let next = match next {
            Ok(Next::Done) => continue,
            Ok(next) if !is_critical => pause(journal, seen).map(|it| it.unwrap_or(next)),
            other => other,
        };
        return Turn::new(is_critical, index, step.subject(), next.map(Demand::Next));
    }
    Ok(None)
}

fn pause(journal: &Journal, seen: &Observed) -> Reading<Option<Next>> {
    let waits = all(journal.objects().map(|(target, manifest)| {
        Ok(seen
            .get(&target)?
            .and_then(|live| annotations::pause(live, manifest, &journal.manager)))
    }))?;
    Ok(waits.into_iter().flatten().next().map(Next::Wait))
}

fn take(step: &Step, journal: &Journal, seen: &Observed) -> Reading<Next> {
    let (manager, words) = (&journal.manager, step.to_string());
    match *step {
        Step::Follow(prior) => prior.next(seen, manager),
        Step::Widen(cover) => Ok(Next::writes(cover.widen(seen, manager)?, words)),
        Step::Narrow(cover) => Ok(Next::writes(cover.narrow(seen, manager)?, words)),
        Step::Service(service, leg) => service.next(leg, seen, manager),
        Step::Swap(swap, part) => swap.next(part, seen, manager),
        // A Deployment scales and deletes its ReplicaSets as soon as it is back.
        Step::Inner(outer, swap, part) => match outer.standing(seen, manager)? {
            Standing::Replaced(_) => Ok(Next::Done),
            _ => swap.next(part, seen, manager),
        },
        Step::PrepareClaims(member) | Step::UpdateClaims(member) => {
            let updates = match (&member.swap, &member.manifest) {
                (Some(swap), _) => claims::updates(seen, &swap.old, &swap.new)?,
                (None, Some(manifest)) => claims::updates(seen, manifest, manifest)?,
                (None, None) => seen
                    .get(&member.target)?
                    .map_or(Ok(Vec::new()), |live| claims::updates(seen, live, live))?,
            };
            let words = if updates.iter().any(|(it, _)| it.can_grow()) {
                "grow its claims"
            } else if updates.iter().any(|(it, _)| it.can_change_attributes()) {
                "give its claims their attributes class"
            } else {
                "relabel its claims"
            };
            Ok(Next::writes(
                updates.into_iter().map(|(_, write)| write),
                words,
            ))
        }
        Step::Apply(member) => match &member.manifest {
            Some(manifest) => apply(seen, manifest, member.forces, manager, words),
            None => Ok(Next::Done),
        },
        Step::AwaitAll(member) => {
            let Some(live) = seen.get(&member.target)? else {
                return Ok(Next::Replan);
            };
            let held = list(
                journal
                    .objects()
                    .skip(journal.members.len())
                    .map(|(it, _)| it.id()),
            );
            let wait = |reason| {
                Wait::new(live.id(), format!("{reason}, so these stay held: {held}"))
                    .by_person("finish or revert the rollout")
            };
            Ok(health::held_back(seen, live)?.map(wait).into())
        }
        Step::Roll(member) => match seen.get(&member.target)? {
            Some(live) => roll::next(seen, live, member.after_swap().policy()),
            None => Ok(Next::Replan),
        },
        Step::Mend(member) => match seen.get(&member.target)? {
            Some(live) => roll::mend(seen, live, member.policy()),
            None => Ok(Next::Replan),
        },
    }
}

fn apply(
    seen: &Observed,
    manifest: &Object,
    forces: bool,
    manager: &str,
    words: String,
) -> Reading<Next> {
    let live = seen.get(&manifest.target())?;
    Ok(
        match (
            live,
            seen.dry_run(Write::apply(manifest, None, manager).forced(forces))?,
        ) {
            (Some(live), _) if live.is_terminating() => health::check(seen, live)?.into(),
            // The count has to be given up first, which a pause may have kept the plan from doing.
            (Some(live), Ok(predicted))
                if manifest["spec"]["replicas"].is_null()
                    && predicted["spec"]["replicas"] != live["spec"]["replicas"] =>
            {
                Next::Replan
            }
            (Some(live), Ok(predicted)) if changes_nothing(live, predicted, manager) => Next::Done,
            (_, Ok(_)) => Next::write(Write::apply(manifest, live, manager).forced(forces), words),
            (_, Err(refusal)) if refusal.is_stale() => Next::Replan,
            (_, Err(refusal)) => return Err(refusal.finding().into()),
        },
    )
}
