//! Whether a custom resource's change has reached its workloads.

use std::time::Duration;

use super::{
    inference::asks_for_disk,
    losses::Losses,
    owned::{Owned, policy},
    patience::BRIEF,
    shelter,
    survey::{Survey, children},
};
use crate::{
    health,
    model::{Certainty, Expectation, NoticeKind, Strategy, guard, policy, prelude::*},
    rollout::{restarts::By, roll},
};

/// One condition of health. It may add notes.
type Stage<'a> = &'a dyn Fn(&mut Vec<Finding>) -> Reading<Next>;

/// The next write or wait, and with `Done`, the notes. `Replan` asks for a migration.
pub fn check(
    seen: &Observed,
    settings: &Settings,
    resource: &Object,
    owned: &Owned,
) -> Reading<(Next, Vec<Finding>)> {
    let survey = Survey::read(seen, settings, resource, owned.pending.as_ref())?;
    let review = Losses::read(seen, settings, resource, &owned.members, survey.pending)?;
    let mut notes = review.notes.clone();
    let held: Vec<_> = if survey.workloads.is_empty() {
        Vec::new()
    } else {
        children(seen, resource, &[Kind::SERVICE])?
    };
    let held = list(
        held.iter()
            .filter(|workload| guard::held_selector(workload).is_some())
            .map(|workload| workload.name()),
    );
    let stages: [Stage; 10] = [
        &|_| guarded(seen, settings, &survey, &held),
        &|_| present(seen, &survey, &review),
        &|notes| propagated(seen, settings, &survey, owned, notes),
        &|notes| unplaced(seen, settings, &survey, notes),
        &|notes| rolled(seen, settings, &survey, notes),
        &|_| Ok(health::check_owner(seen, resource, &survey.workloads)?.into()),
        &|_| {
            let cause = format!("the guard holds the old selector of the Service {held}");
            let remedy =
                "make its pods match the new one, or annotate it with repot.dev/services=immediate";
            let wait = Wait::new(resource.id(), cause).by_person(Reason::ServiceHeld, remedy);
            Ok((!held.is_empty()).then_some(wait).into())
        },
        &|notes| reported(seen, &survey, notes),
        &|notes| finished(seen, &survey, notes),
        &|_| shelter::end(seen, settings, &survey),
    ];
    for stage in stages {
        let next = match Halt::catch(stage(&mut notes))? {
            Ok(next) => next,
            Err(failures) => fail(
                seen,
                settings,
                &survey,
                [failures, review.failures.clone()].concat(),
            )?,
        };
        match next {
            Next::Done => {}
            // Its operator's refusal is the likely cause of whatever else is waited for.
            Next::Wait(wait) if wait.finding.object.as_deref() != Some(&resource.id()) => {
                let wait = wait.because(health::refusal(resource));
                return Ok((Next::Wait(wait), Vec::new()));
            }
            next => return Ok((next, Vec::new())),
        }
    }
    if !review.failures.is_empty() {
        return Err(Halt::Refuse(review.failures));
    }
    let placed = notes.into_iter().map(|finding| finding.on(resource.id()));
    Ok((Next::Done, placed.collect()))
}

/// Claims that need their shelter no longer are given back first.
fn fail(
    seen: &Observed,
    settings: &Settings,
    survey: &Survey,
    failures: Vec<Finding>,
) -> Reading<Next> {
    match Halt::catch(shelter::end(seen, settings, survey))? {
        Ok(write @ Next::Write(..)) => Ok(write),
        _ => Err(Halt::Refuse(failures)),
    }
}

fn guarded(seen: &Observed, settings: &Settings, survey: &Survey, held: &str) -> Reading<Next> {
    let mut refusals = Vec::new();
    for notice in &survey.notices {
        let set = survey.workloads.iter().find(|set| set.uid() == notice.uid);
        let strategy = set.map_or(Ok(None), |set| {
            policy(seen, settings, set, survey.resource).map(|policy| Some(policy.strategy()))
        })?;
        let first = notice.attempts.as_ref().map(|attempts| attempts.first);
        let age = seen.now()?.as_second() - first.unwrap_or_default();
        let lags = survey.lagging.iter().any(|lag| lag.set.uid() == notice.uid);
        let wait = |cause| Ok(Next::wait(notice.object.id(), cause));
        match (notice.kind, notice.reason, strategy) {
            // It was refused under an earlier strategy.
            (NoticeKind::Refused, Some(Reason::UpdateForbidden), Some(Strategy::Orphan))
                if !lags =>
            {
                return wait("its operator has yet to send its update again");
            }
            (NoticeKind::Refused, Some(Reason::UpdateForbidden), Some(Strategy::Orphan)) => {}
            // A refused deletion. What the set lacks has a verdict of its own, which may be a migration.
            (NoticeKind::Refused, Some(Reason::Disruption), _)
                if notice.attempts.is_none() && (set.is_none() || survey.is_guarded() || lags) => {}
            // Some operators answer a refusal by replacing the set under its pods themselves.
            (NoticeKind::Refused, ..) if age <= BRIEF.as_secs().cast_signed() => {
                return wait("its operator may yet replace it");
            }
            (NoticeKind::Refused | NoticeKind::Blocked, ..) => refusals.push(notice),
            _ => {}
        }
    }
    all(refusals.into_iter().map(|notice| -> Reading<()> {
        let held = if held.is_empty() {
            String::new()
        } else {
            format!("; the Service {held} is held")
        };
        Err(notice
            .finding()
            .with_cause(format!("{}{held}", notice.message))
            .into())
    }))?;
    let mut notices = survey.notices.iter();
    let wait = match notices.find(|notice| notice.kind == NoticeKind::Migrating) {
        Some(notice) => Wait {
            for_person: notice
                .reason
                .is_some_and(|reason| reason.is_hold() || reason == Reason::RestartLeftToYou),
            ..Wait::from(notice.finding())
        },
        None => Wait::new(
            survey.resource.id(),
            "the guard has captured an update of its StatefulSet",
        ),
    };
    Ok(survey.is_guarded().then_some(wait).into())
}

/// A workload that has vanished is waited for. If a change took it, that ends with the patience.
fn present(seen: &Observed, survey: &Survey, review: &Losses) -> Reading<Next> {
    let Some(first) = review.vanished.first() else {
        return Ok(Next::Done);
    };
    if survey.pending.is_none() {
        return Ok(Next::Wait(first.clone().into()));
    }
    if !survey.is_quiet_for(seen, survey.patience())? {
        // Its operator may be replacing it, so there is nothing to do yet.
        let wait = Finding {
            remedy: None,
            ..first.clone()
        };
        return Ok(Next::Wait(wait.into()));
    }
    Err(Halt::Refuse(review.vanished.clone()))
}

fn propagated(
    seen: &Observed,
    settings: &Settings,
    survey: &Survey,
    owned: &Owned,
    notes: &mut Vec<Finding>,
) -> Reading<Next> {
    if let Some(lag) = survey.lagging.first()
        && !survey.has_dropped(seen)?
    {
        let cause = format!("its operator has yet to change {}", lag.names());
        return Ok(Next::wait(lag.set.id(), cause));
    }
    let with_its_words = |finding: Finding| {
        let words = health::refusal(survey.resource).or(health::complaint(survey.resource));
        finding.details(words)
    };
    if !owned.refusals.is_empty() {
        return Err(Halt::Refuse(
            owned.refusals.iter().cloned().map(with_its_words).collect(),
        ));
    }
    let verdicts = all(survey.lagging.iter().map(|lag| {
        let policy = policy(seen, settings, lag.set, survey.resource)?;
        let remedy = match &lag.fields {
            _ if lag.claims.iter().any(|lag| lag.needs_copy) => "give it the strategy orphan with repot.dev/volumes: move to copy the data, or set repot.dev/volumes: keep to change new claims only",
            Some(_) => "give it the strategy orphan, by a rule or an annotation, to replace the set under its running pods",
            None => "give it the strategy orphan to grow the claims, or set repot.dev/volumes: keep to change new claims only",
        };
        let unwritable = lag.obstacle(&policy, false).filter(|_| lag.is_unwritable);
        match policy.strategy() {
            Strategy::Orphan => Ok(None),
            Strategy::Ignore => Ok(Some(lag.finding())),
            _ => Err(with_its_words(unwritable.unwrap_or(lag.finding().remedy(remedy))).into()),
        }
    }))?;
    if verdicts.contains(&None) {
        return Ok(Next::Replan);
    }
    notes.extend(verdicts.into_iter().flatten());
    Ok(Next::Done)
}

/// The note on a value whose place is not known, unless its absence is a failure.
pub fn doubt(expected: &Expectation) -> Option<Finding> {
    let places = (expected.places.iter()).map(|place| format!("{} of {}", place.to, place.set));
    let why = match list(places) {
        places if places.is_empty() => "fits no claim template".to_owned(),
        places => format!("may belong in {places}"),
    };
    let cause = format!("not verified: {} {why}", expected.from);
    let note = Reason::NotVerified
        .finding(cause)
        .remedy("say in a profile where it goes");
    (expected.certainty == Certainty::Ambiguous).then_some(note)
}

/// The values whose place is not known are waited for too.
fn unplaced(
    seen: &Observed,
    settings: &Settings,
    survey: &Survey,
    notes: &mut Vec<Finding>,
) -> Reading<Next> {
    let resource = survey.resource;
    for expected in survey.demand.unseen(seen, &survey.workloads)? {
        if !survey.is_over(seen, false)? {
            let cause = format!(
                "its operator has yet to carry {} to a StatefulSet or its claims",
                expected.from
            );
            return Ok(Next::wait(resource.id(), cause));
        }
        let cause = format!("its operator has made no claim for {}", expected.from);
        let remedy = "see the operator's log; to have repot add the volume, write a profile and set the strategy orphan";
        let lack = Reason::NotPropagated.finding(cause).after("not propagated");
        match doubt(expected) {
            Some(note) => notes.push(note),
            None if policy(seen, settings, resource, resource)?.strategy() == Strategy::Ignore => {
                notes.push(lack);
            }
            None => return Err(lack.remedy(remedy).into()),
        }
    }
    Ok(Next::Done)
}

/// An operator may name the generation before it acts on it, and tell the rest by a phase.
fn reported(seen: &Observed, survey: &Survey, notes: &mut Vec<Finding>) -> Reading<Next> {
    let resource = survey.resource;
    if survey.pending.is_none() || survey.workloads.is_empty() {
        return Ok(Next::Done);
    }
    let (failure, work) = (
        health::phase::failed(resource),
        health::phase::at_work(resource),
    );
    Ok(match (failure, work) {
        (Some(words), _) | (_, Some(words)) if !survey.is_over(seen, false)? => {
            Next::wait(resource.id(), format!("its operator reports {words}"))
        }
        (Some(words), _) => {
            let cause = format!("failed: its operator reports {words}");
            return Err(Reason::Unhealthy.finding(cause).on(resource.id()).into());
        }
        (None, Some(words)) if health::phase::is_wholly_at_work(resource) => {
            Next::wait(resource.id(), format!("its operator reports {words}"))
        }
        (None, Some(words)) => {
            notes.push(Reason::NotVerified.finding(format!("its operator still reports {words}")));
            Next::Done
        }
        (None, None) => Next::Done,
    })
}

fn rolled(
    seen: &Observed,
    settings: &Settings,
    survey: &Survey,
    notes: &mut Vec<Finding>,
) -> Reading<Next> {
    for live in &survey.workloads {
        let policy = policy(seen, settings, live, survey.resource)?;
        let next = policy::pause(live, None, "").map_or_else(
            || roll::follow(seen, live, &policy, By::Operator),
            |wait| Ok(Next::Wait(wait)),
        )?;
        if !matches!(next, Next::Done) {
            return Ok(next);
        }
        let growing = list(
            survey
                .demand
                .growing(seen, live)?
                .iter()
                .map(|claim| claim.name()),
        );
        if !growing.is_empty() {
            return Ok(Next::wait(
                live.id(),
                format!("claims are growing: {growing}"),
            ));
        }
        notes.extend(health::notes(seen, live)?);
    }
    Ok(Next::Done)
}

/// All is healthy. But so it is in the moment before the operator reacts.
fn finished(seen: &Observed, survey: &Survey, notes: &mut Vec<Finding>) -> Reading<Next> {
    let resource = survey.resource;
    let profiled = survey.profile.map(|profile| profile.workloads(resource));
    let expected = profiled.unwrap_or_default();
    let missing = list(expected.iter().map(|(name, _)| name).filter(|name| {
        let mut workloads = survey.workloads.iter();
        !workloads.any(|workload| workload.name() == *name)
    }));
    let is_accounted = resource.reports_generation();
    let before = survey
        .pending
        .filter(|_| !is_accounted && !survey.demand.is_foreseen())
        .map(|pending| pending.workloads.len());
    let changed = survey.changed().count();
    let (patience, reason) = match before {
        _ if !missing.is_empty() => (
            survey.patience(),
            format!("its operator has yet to create {missing}"),
        ),
        Some(0) if expected.is_empty() && !health::reports_health(resource) => {
            let lacks_sets = survey.workloads.is_empty() && asks_for_disk(resource);
            let patience = if lacks_sets { survey.patience() } else { BRIEF };
            (patience, "its operator may yet create workloads".to_owned())
        }
        Some(before) if changed < before => (
            survey.patience(),
            format!(
                "its operator has changed {changed} of its {before} workloads, and may yet change more"
            ),
        ),
        _ => (Duration::ZERO, String::new()),
    };
    // The roll of one workload changes the status too, and says nothing of the next.
    let is_sure = changed == 0 || health::is_current(resource) == Some(true);
    let is_answered = missing.is_empty() && before > Some(0) && is_sure && survey.has_reported();
    let is_answered = is_answered && survey.is_over(seen, false)?;
    if (survey.workloads.is_empty() && !missing.is_empty())
        || !(patience.is_zero() || is_answered || survey.is_quiet_for(seen, patience)?)
    {
        return Ok(Next::wait(resource.id(), reason));
    }
    let caveat = match before {
        _ if !missing.is_empty() => format!("not verified: its profile expects {missing}"),
        Some(before) if survey.workloads.len() < before => return Ok(Next::Done),
        Some(1..) if changed == 0 && is_answered => {
            "its operator has seen the change, and changed none of its workloads".to_owned()
        }
        Some(1..) if changed == 0 => format!(
            "its operator changed none of its workloads in {}",
            humantime::format_duration(patience)
        ),
        _ if survey.workloads.is_empty() && !health::reports_health(resource) => {
            "applied but not verified: it has no Ready condition, and owns no workload".to_owned()
        }
        _ => return Ok(Next::Done),
    };
    notes.push(Reason::NotVerified.finding(caveat));
    Ok(Next::Done)
}
