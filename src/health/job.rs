//! The result of a Job, which has to outlast the Job where that has a time to live.

use super::conditions::explain;
use crate::model::{JobRun, prelude::*};

/// How many milliseconds an Event may come after its Job has gone.
const EVENT_LAG: i64 = 15_000;

/// The reasons of the Event by which the Job controller reports a failure.
const FAILURES: [&str; 5] = [
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
    "PodFailurePolicy",
];

/// What is known now of the Job with this UID, of which `known` was known.
pub fn follow(seen: &Observed, job: &Target, uid: &str, known: &JobRun) -> Reading<JobRun> {
    if let Some(live) = seen.get(job)? {
        return Ok(of(live));
    }
    if matches!(known, JobRun::Succeeded | JobRun::Failed(_)) {
        return Ok(known.clone());
    }
    // It has ended and gone between two looks.
    let events = Halt::catch(seen.list(&Kind::EVENT, &job.namespace))?.unwrap_or_default();
    let told = events
        .iter()
        .filter(|event| event["involvedObject"]["uid"] == uid)
        .find_map(|event| match event["reason"].text() {
            "Completed" => Some(JobRun::Succeeded),
            reason if FAILURES.contains(&reason) => Some(JobRun::Failed(explain(event))),
            _ => None,
        });
    let now = seen.now()?.as_millisecond();
    Ok(told.unwrap_or_else(|| match known {
        JobRun::Missed(since) if now - since >= EVENT_LAG => JobRun::Failed(
            "it went before it was seen to succeed, and no Event that may be read tells its result"
                .to_owned(),
        ),
        JobRun::Missed(_) => known.clone(),
        _ => JobRun::Missed(now),
    }))
}

pub fn of(live: &Object) -> JobRun {
    match live.true_condition("Failed") {
        Some(failed) => JobRun::Failed(explain(failed)),
        None if live.true_condition("Complete").is_some() => JobRun::Succeeded,
        None => JobRun::Running,
    }
}

/// The health of a Job that is gone.
pub fn check_gone(job: &Target, run: &JobRun) -> Reading<Option<Wait>> {
    match run {
        JobRun::Succeeded => Ok(None),
        JobRun::Failed(why) => Err(Reason::Unhealthy
            .finding(format!("failed, and is gone: {why}"))
            .on(job.id())
            .remedy("change its manifest to run it again, or take it out of Git")
            .into()),
        JobRun::Running | JobRun::Missed(_) => Ok(Some(Wait::new(
            job.id(),
            "it is gone, and no Event has told its result yet",
        ))),
    }
}
