//! A Job that its time to live has removed. It does not run again, and its result stands.

use crate::{
    health::job,
    model::{Entry, JobRun, prelude::*},
};

#[derive(Clone)]
pub struct Spent {
    uid: String,
    /// `None` in a state from before results were kept.
    run: Option<JobRun>,
}

impl Spent {
    /// For an absent object that has matched this manifest.
    pub fn of(entry: &Entry, manifest: &Object) -> Option<Self> {
        if !manifest.is(&Kind::JOB) || manifest["spec"]["ttlSecondsAfterFinished"].is_null() {
            return None;
        }
        Some(Self {
            uid: entry.seal.as_ref()?.uid.to_string(),
            run: entry.run.clone(),
        })
    }

    pub fn note(&self) -> Option<Finding> {
        let cause = match self.run {
            None => "it has run and is gone, so its result was not verified",
            Some(JobRun::Succeeded) => "it has run and is gone",
            Some(_) => return None,
        };
        let remedy = "change its manifest to run it again";
        Some(Reason::NotVerified.finding(cause).remedy(remedy))
    }

    /// Whether it keeps its revision from being healthy.
    pub fn is_open(&self) -> bool {
        !matches!(self.run, None | Some(JobRun::Succeeded))
    }

    /// `None` if more is known than the plan knew.
    pub fn check(&self, seen: &Observed, target: &Target) -> Reading<Option<Next>> {
        let Some(run) = &self.run else {
            return Ok(Some(Next::Done));
        };
        if seen.get(target)?.is_some() || job::follow(seen, target, &self.uid, run)? != *run {
            return Ok(None);
        }
        Ok(Some(job::check_gone(target, run)?.into()))
    }
}

/// The entry of a Job, with its result.
pub fn remembered(seen: &Observed, entry: &Entry) -> Reading<Option<Entry>> {
    let run = match (&entry.seal, &entry.run) {
        (Some(seal), Some(run)) => Some(job::follow(seen, &entry.target, &seal.uid, run)?),
        _ => seen.get(&entry.target)?.map(job::of),
    };
    Ok(Some(Entry {
        run,
        ..entry.clone()
    }))
}
