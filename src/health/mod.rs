//! Whether a live object has become what its spec asks for.
//!
//! A check gives `None` for a healthy object, a [`Wait`] for one on its way, and a problem for one
//! that has failed for good.

mod attributes;
mod conditions;
pub mod job;
mod kept;
mod kstatus;
pub mod phase;
pub mod pods;
pub mod rollout;
#[cfg(test)]
mod tests;

use self::rollout::Rollout;
use crate::model::prelude::*;

pub use conditions::{failure, is_current, refusal};
pub use kstatus::{can_relapse, has_status, reports_health, terminating};

/// For any kind but a StatefulSet, whose [`Rollout`] tells more.
pub fn check(seen: &Observed, live: &Object) -> Reading<Option<Wait>> {
    check_owner(seen, live, &[])
}

/// As `check`, for a custom resource that owns these workloads. It does not judge them.
pub fn check_owner(
    seen: &Observed,
    live: &Object,
    workloads: &[&Workload],
) -> Reading<Option<Wait>> {
    if live.is_terminating() {
        return Ok(Some(kstatus::terminating(live)));
    }
    kstatus::check(seen, live, workloads)
}

/// Whether a custom resource has a condition that counts, or a phase.
pub fn tells_progress(live: &Object) -> bool {
    conditions::decide(live) || phase::has_phase(live)
}

/// What its operator says is wrong, short of a refusal.
pub fn complaint(live: &Object) -> Option<String> {
    let words = conditions::unmet(live).or_else(|| phase::failed(live))?;
    Some(format!("its operator reports {words}"))
}

/// Whether its operator says that it has not finished.
pub fn is_at_work(live: &Object) -> bool {
    conditions::is_at_work(live) || phase::at_work(live).is_some()
}

/// Why a workload that passes as healthy still has pods of an earlier template, if it has.
pub fn held_back(seen: &Observed, live: &Workload) -> Reading<Option<String>> {
    if live.is(&Kind::STATEFUL_SET) {
        return Ok(Rollout::read(seen, live)?.held_back());
    }
    let is_behind = live.counts().updated < live.counts().present;
    Ok((live.is_paused() && is_behind).then(|| "its rollout is paused".to_owned()))
}

/// What a person should know about an object that passes as healthy.
pub fn notes(seen: &Observed, live: &Object) -> Reading<Vec<Finding>> {
    let mut notes = if live.is(&Kind::STATEFUL_SET) {
        Rollout::read(seen, live.as_workload())?.notes()
    } else {
        kstatus::caveat(live).into_iter().collect()
    };
    notes.extend(kept::note(seen, live)?);
    Ok(notes.into_iter().map(|note| note.on(live.id())).collect())
}
