//! The steps of a journal, and which of them is next.
//!
//! Every step has a test for done that reads only the cluster, and that stays true while later steps
//! run. So a run that starts after a crash takes the same next step as the one that died.

use std::fmt;

use super::{
    Journal, claims, classify,
    journal::{Member, Swap},
    replacement,
    roll::{self, Policy},
    swap::{self, Part, Standing},
};
use crate::{
    health,
    model::{
        annotations,
        fields::changes_nothing,
        finding::Finding,
        next::Next,
        object::{Kind, Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
        request::{Refusal, Write},
    },
    traffic::{Leg, Move},
};

#[derive(Clone, Copy)]
pub enum Step<'a> {
    Service(&'a Move, Leg),
    Swap(&'a Swap, Part),
    /// Claims are changed while the old set stands, so that a refusal leaves it standing.
    PrepareClaims(&'a Member),
    Apply(&'a Member),
    /// Catches up with claims that were made or bound in between.
    UpdateClaims(&'a Member),
    Roll(&'a Member),
}

impl Step<'_> {
    pub fn subject(&self) -> ObjectId {
        match self {
            Self::Service(service, _) => service.last.id(),
            Self::Swap(swap, _) => swap.old.id(),
            Self::PrepareClaims(it) | Self::Apply(it) | Self::UpdateClaims(it) | Self::Roll(it) => {
                it.target.id()
            }
        }
    }
}

impl fmt::Display for Step<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Service(_, leg) => leg.fmt(f),
            Self::Swap(_, part) => part.fmt(f),
            Self::PrepareClaims(_) | Self::UpdateClaims(_) => {
                f.write_str("bring its claims in line with their templates")
            }
            Self::Apply(_) => f.write_str("apply its manifest"),
            Self::Roll(_) => f.write_str("roll its pods, and verify them and their claims"),
        }
    }
}

/// Every step of a journal, in order.
pub fn steps(journal: &Journal) -> Vec<Step<'_>> {
    let members = || {
        journal
            .members
            .iter()
            .filter(|member| member.manifest.is_some())
    };
    let services = |leg| {
        journal
            .services
            .iter()
            .map(move |it| Step::Service(it, leg))
    };
    let bridges = |leg| {
        journal
            .services
            .iter()
            .filter(|it| it.bridge.is_some())
            .map(move |it| Step::Service(it, leg))
    };
    let swaps = |part| journal.swaps().map(move |it| Step::Swap(it, part));

    let mut steps: Vec<_> = services(Leg::Hold).collect();
    steps.extend([Part::Retain, Part::Free].into_iter().flat_map(swaps));
    steps.extend(
        members()
            .filter(|it| it.updates_claims && it.swap.is_some())
            .map(Step::PrepareClaims),
    );
    steps.extend(swaps(Part::Orphan));
    steps.extend(Leg::APPROACH.into_iter().flat_map(bridges));
    steps.extend(
        journal
            .swaps()
            .filter(|it| !it.relabel.is_empty())
            .map(|it| Step::Swap(it, Part::Relabel)),
    );
    steps.extend(Leg::EXIT.into_iter().flat_map(bridges));
    steps.extend(
        [Part::Create, Part::Own, Part::Adopt]
            .into_iter()
            .flat_map(swaps),
    );
    steps.extend(members().map(Step::Apply));
    steps.extend(
        members()
            .filter(|it| it.updates_claims)
            .map(Step::UpdateClaims),
    );
    steps.extend(members().map(Step::Roll));
    steps.extend(services(Leg::Release));
    steps
}

/// What a journal asks for at one moment.
pub struct Turn {
    /// Whether pods are without their controller, or about to be adopted. Nothing may then stop the
    /// journal: no timeout, pause, signal or newer revision.
    pub is_critical: bool,
    pub subject: ObjectId,
    pub demand: Demand,
}

pub enum Demand {
    Next(Next),
    /// The old object changed, so this journal must be stored in place of the present one.
    Revise(Journal),
    /// The server refused a read or a dry run that the step needs.
    Fail(Vec<Finding>),
}

impl Turn {
    fn new(is_critical: bool, subject: ObjectId, demand: Reading<Demand>) -> Reading<Option<Self>> {
        let demand = match demand {
            Err(Halt::Refuse(findings)) => Demand::Fail(
                findings
                    .into_iter()
                    .map(|it| it.on(subject.clone()))
                    .collect(),
            ),
            other => other?,
        };
        Ok(Some(Self {
            is_critical,
            subject,
            demand,
        }))
    }
}

/// The first step that is not done, or `None` when the journal can be closed.
pub fn next_step(journal: &Journal, seen: &Observed) -> Reading<Option<Turn>> {
    let manager = &journal.manager;
    // The workloads are read before anything else, so that no claim is older than its set.
    let standings = all(journal.swaps().map(|swap| swap.standing(seen, manager)))?;
    let has_begun =
        journal.undoing.is_some() || standings.iter().any(|it| !matches!(it, Standing::Old(_)));

    for (swap, standing) in journal.swaps().zip(&standings) {
        if let Standing::Old(live) = standing
            && swap.is_outdated_by(live)
        {
            return Turn::new(
                has_begun,
                live.id(),
                revised(journal, swap, live, seen).map(Demand::Revise),
            );
        }
    }

    let steps = steps(journal);
    let safe_from = steps
        .iter()
        .position(|step| matches!(step, Step::Apply(_)))
        .unwrap_or(steps.len());
    for (index, step) in steps.iter().enumerate() {
        let is_critical = has_begun && index < safe_from;
        let next = match step {
            // A bridge's first form selects the old labels, which the pods may have lost by now.
            Step::Service(
                Move {
                    bridge: Some(_), ..
                },
                Leg::Hold,
            )
            | Step::PrepareClaims(_)
                if has_begun =>
            {
                continue;
            }
            _ => take(step, journal, seen),
        };
        let next = match next {
            Ok(Next::Done) => continue,
            Ok(next) if !is_critical => pause(journal, seen).map(|pause| pause.unwrap_or(next)),
            other => other,
        };
        return Turn::new(is_critical, step.subject(), next.map(Demand::Next));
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
    let manager = &journal.manager;
    let update_claims = |old: &Object, new: &Object| -> Reading<Next> {
        Ok(Next::writes(
            claims::updates(seen, old, new)?
                .into_iter()
                .map(|(_, write)| write),
            step.to_string(),
        ))
    };
    match *step {
        Step::Service(service, leg) => service.next(leg, seen, manager),
        Step::Swap(swap, part) => swap.next(part, seen, manager),
        Step::PrepareClaims(member) | Step::UpdateClaims(member) => {
            match (&member.swap, &member.manifest) {
                (Some(swap), _) => update_claims(&swap.old, &swap.new),
                (None, Some(manifest)) => update_claims(manifest, manifest),
                (None, None) => Ok(Next::Done),
            }
        }
        Step::Apply(member) => {
            let (live, Some(manifest)) = (seen.get(&member.target)?, &member.manifest) else {
                return Ok(Next::Done);
            };
            let predicted = seen
                .dry_run(Write::apply(manifest, None, manager))?
                .map_err(Refusal::finding)?;
            Ok(match live {
                Some(live) if live.is_terminating() => health::check(seen, live)?.into(),
                Some(live) if changes_nothing(live, predicted, manager) => Next::Done,
                _ => Next::write(Write::apply(manifest, live, manager), step.to_string()),
            })
        }
        Step::Roll(member) => match seen.get(&member.target)? {
            Some(set) if set.is(&Kind::STATEFUL_SET) => {
                let Member {
                    restart,
                    inherits,
                    stale_pods,
                    ..
                } = member.after_swap();
                roll::next(
                    seen,
                    set,
                    Policy {
                        restart,
                        evicts: inherits,
                        stale_pods: &stale_pods,
                    },
                )
            }
            Some(live) => Ok(health::check(seen, live)?.into()),
            None => Ok(Next::wait(member.target.id(), "it does not exist")),
        },
    }
}

/// The journal with a swap built anew from the live object. It keeps the retention policy that was
/// first journalled, so that the `Retain` of this migration does not leak into the replacement.
fn revised(journal: &Journal, swap: &Swap, live: &Object, seen: &Observed) -> Reading<Journal> {
    let (old, manager) = (swap::restored(live, &swap.old), &journal.manager);
    let mut revised = journal.clone();
    for member in revised
        .members
        .iter_mut()
        .filter(|member| member.target == live.target())
    {
        let new = match &member.manifest {
            Some(manifest) => {
                let forbidden = classify::Forbidden {
                    fields: swap.fields.clone(),
                    intended: swap.new.clone(),
                };
                swap::restored(
                    &replacement::build(seen, live, manifest, &forbidden, manager)?,
                    &swap.new.portable(),
                )
            }
            None => classify::copy(live, &swap.new, &["spec.replicas".to_owned()]),
        };
        member.swap = Some(Swap {
            old: old.clone(),
            new,
            ..swap.clone()
        });
    }
    Ok(revised)
}

/// Closes the swaps of a journal that is not in its critical steps, so that another can take its
/// place. Those that have not begun are taken back, which may need writes first.
pub fn shelve(journal: &Journal, seen: &Observed) -> Reading<Result<Journal, Write>> {
    let mut shelved = journal.clone();
    for member in &mut shelved.members {
        let Some(swap) = &member.swap else { continue };
        match swap.standing(seen, &journal.manager)? {
            Standing::Old(live) => match swap::put_back(live, &swap.old) {
                Some(write) => return Ok(Err(write)),
                None => member.swap = None,
            },
            _ => *member = member.after_swap(),
        }
    }
    Ok(Ok(shelved))
}

/// The journal that restores the labels, the Services and the old workloads after a refusal.
pub fn reversed(journal: &Journal, refusal: &Finding, seen: &Observed) -> Reading<Journal> {
    let members = all(journal.members.iter().filter_map(|member| {
        let swap = member.swap.as_ref()?;
        Some(
            swap.standing(seen, &journal.manager)
                .map(|standing| Member {
                    manifest: None,
                    swap: Some(swap.reversed(standing)),
                    ..member.clone()
                }),
        )
    }))?;
    Ok(Journal {
        manager: journal.manager.clone(),
        members,
        services: journal.services.iter().map(Move::reversed).collect(),
        undoing: Some(refusal.headline()),
    })
}
