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
    model::{
        Finding, Halt, Kind, Next, NoticeKind, Object, Observed, Reading, Settings, Strategy, Wait,
        all, guard, list, policy,
    },
    rollout::{restarts::RestartRules, roll},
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
            .filter(|it| guard::held_selector(it).is_some())
            .map(|it| it.name()),
    );
    let stages: [Stage; 9] = [
        &|_| guarded(&survey, &held),
        &|_| present(seen, settings, &survey, &review),
        &|notes| propagated(seen, settings, &survey, owned, notes),
        &|notes| rolled(seen, settings, &survey, notes),
        &|_| Ok(health::check_owner(seen, resource, &survey.workloads)?.into()),
        &|_| {
            Ok((!held.is_empty()).then(|| Wait::new(resource.id(), format!("the guard holds the old selector of the Service {held}")).by_person("make its pods match the new one, or annotate it with repot.dev/services=immediate")).into())
        },
        &|notes| finished(seen, &survey, notes),
        &|_| shelter::end(seen, settings, &survey),
        &|_| match &review.losses[..] {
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
    Ok((
        Next::Done,
        notes.into_iter().map(|it| it.on(resource.id())).collect(),
    ))
}

fn guarded(survey: &Survey, held: &str) -> Reading<Next> {
    let refusals = survey
        .notices
        .iter()
        .filter(|it| matches!(it.kind, NoticeKind::Refused | NoticeKind::Blocked));
    all(refusals.map(|it| -> Reading<()> {
        let held = if held.is_empty() {
            String::new()
        } else {
            format!("; the Service {held} is held")
        };
        Err(Finding {
            cause: format!("{}{held}", it.message),
            ..it.finding()
        }
        .into())
    }))?;
    let wait = match survey
        .notices
        .iter()
        .find(|it| it.kind == NoticeKind::Migrating)
    {
        Some(notice) => Wait::from(notice.finding()),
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
        return Ok(Next::wait(
            set.id(),
            format!("its operator has yet to change {}", lag.names()),
        ));
    }
    if !owned.refusals.is_empty() {
        return Err(Halt::Refuse(owned.refusals.clone()));
    }
    let verdicts = all(survey.lagging.iter().map(|(set, lag)| {
        let finding = Finding::new(format!("not propagated: its operator has not changed {} of the StatefulSet {}", lag.names(), set.name())).details(lag.changes(set));
        match policy(seen, settings, set, survey.resource)?.strategy() { Strategy::Orphan => Ok(None), Strategy::Ignore => Ok(Some(finding)),
            _ => Err(finding.remedy("give it the strategy orphan, by a rule or an annotation, to replace the set under its running pods").into()),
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
        let rules = RestartRules::of(policy);
        let next = policy::pause(live, None, "")
            .map_or_else(|| roll::follow(seen, live, rules), |it| Ok(Next::Wait(it)))?;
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
    let expected = survey
        .profile
        .map(|it| it.workloads(resource))
        .unwrap_or_default();
    let missing = list(
        expected
            .iter()
            .map(|(name, _)| name)
            .filter(|name| !survey.workloads.iter().any(|it| it.name() == *name)),
    );
    let is_accounted = resource["status"]["observedGeneration"].is_i64();
    let before = survey
        .pending
        .filter(|_| !is_accounted)
        .map(|it| it.workloads.len());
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
    notes.push(Finding::new(caveat));
    Ok(Next::Done)
}
