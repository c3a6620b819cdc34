//! Whether a custom resource's change has reached its workloads.

use std::time::Duration;

use super::{
    losses::Losses,
    owned::{Owned, policy},
    shelter,
    survey::{FIRST_SIGN, Survey, children},
};
use crate::{
    health,
    model::{NoticeKind, Strategy, guard, policy, prelude::*},
    rollout::roll,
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
    let survey = Survey::read(seen, resource, &settings.profiles, owned.pending.as_ref())?;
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
    let stages: [Stage; 9] = [
        &|_| guarded(&survey, &held),
        &|_| present(seen, settings, &survey, &review),
        &|notes| propagated(seen, settings, &survey, owned, notes),
        &|notes| rolled(seen, settings, &survey, notes),
        &|_| Ok(health::check_owner(seen, resource, &survey.workloads)?.into()),
        &|_| {
            let cause = format!("the guard holds the old selector of the Service {held}");
            let remedy =
                "make its pods match the new one, or annotate it with repot.dev/services=immediate";
            let wait = Wait::new(resource.id(), cause).by_person(Reason::ServiceHeld, remedy);
            Ok((!held.is_empty()).then_some(wait).into())
        },
        &|notes| finished(seen, &survey, notes),
        &|_| shelter::end(seen, settings, &survey),
        &|_| match &review.failures[..] {
            [] => Ok(Next::Done),
            losses => Err(Halt::Refuse(losses.to_vec())),
        },
    ];
    for stage in stages {
        match stage(&mut notes)? {
            Next::Done => {}
            // Its operator's refusal is the likely cause of whatever else is waited for.
            Next::Wait(wait) if wait.finding.object.as_deref() != Some(&resource.id()) => {
                let wait = wait.because(health::refusal(resource));
                return Ok((Next::Wait(wait), Vec::new()));
            }
            next => return Ok((next, Vec::new())),
        }
    }
    let placed = notes.into_iter().map(|finding| finding.on(resource.id()));
    Ok((Next::Done, placed.collect()))
}

fn guarded(survey: &Survey, held: &str) -> Reading<Next> {
    let refusals = survey
        .notices
        .iter()
        .filter(|notice| matches!(notice.kind, NoticeKind::Refused | NoticeKind::Blocked));
    all(refusals.map(|notice| -> Reading<()> {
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
fn present(
    seen: &Observed,
    settings: &Settings,
    survey: &Survey,
    review: &Losses,
) -> Reading<Next> {
    let Some(first) = review.vanished.first() else {
        return Ok(Next::Done);
    };
    if survey.pending.is_none() || !survey.is_quiet_for(seen, survey.patience())? {
        return Ok(Next::Wait(first.clone().into()));
    }
    match shelter::end(seen, settings, survey)? {
        write @ Next::Write(..) => Ok(write),
        _ => Err(Halt::Refuse(review.vanished.clone())),
    }
}

fn propagated(
    seen: &Observed,
    settings: &Settings,
    survey: &Survey,
    owned: &Owned,
    notes: &mut Vec<Finding>,
) -> Reading<Next> {
    if let Some((set, lag)) = survey.lagging.first()
        && !survey.is_quiet_for(seen, survey.patience())?
    {
        let cause = format!("its operator has yet to change {}", lag.names());
        return Ok(Next::wait(set.id(), cause));
    }
    if !owned.refusals.is_empty() {
        return Err(Halt::Refuse(owned.refusals.clone()));
    }
    let remedy = "give it the strategy orphan, by a rule or an annotation, to replace the set under its running pods";
    let verdicts = all(survey.lagging.iter().map(|(set, lag)| {
        let (fields, name) = (lag.names(), set.name());
        let lack = format!("its operator has not changed {fields} of the StatefulSet {name}");
        let finding = Reason::NotPropagated.finding(lack).after("not propagated");
        let finding = finding.details(lag.changes(set));
        match policy(seen, settings, set, survey.resource)?.strategy() {
            Strategy::Orphan => Ok(None),
            Strategy::Ignore => Ok(Some(finding)),
            _ => Err(finding.remedy(remedy).into()),
        }
    }))?;
    if verdicts.contains(&None) {
        return Ok(Next::Replan);
    }
    notes.extend(verdicts.into_iter().flatten());
    Ok(Next::Done)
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
            || roll::follow(seen, live, &policy),
            |wait| Ok(Next::Wait(wait)),
        )?;
        if !matches!(next, Next::Done) {
            return Ok(next);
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
        .filter(|_| !is_accounted)
        .map(|pending| pending.workloads.len());
    let changed = survey.changed().count();
    let (patience, reason) = match before {
        _ if !missing.is_empty() => (
            survey.patience(),
            format!("its operator has yet to create {missing}"),
        ),
        Some(0) if survey.profile.is_none() && !health::reports_health(resource) => (
            FIRST_SIGN,
            "its operator may yet create workloads".to_owned(),
        ),
        Some(before) if changed < before => (
            survey.patience(),
            format!(
                "its operator has changed {changed} of its {before} workloads, and may yet change more"
            ),
        ),
        _ => (Duration::ZERO, String::new()),
    };
    if (survey.workloads.is_empty() && !missing.is_empty())
        || !(patience.is_zero() || survey.is_quiet_for(seen, patience)?)
    {
        return Ok(Next::wait(resource.id(), reason));
    }
    let caveat = match before {
        _ if !missing.is_empty() => format!("not verified: its profile expects {missing}"),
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
