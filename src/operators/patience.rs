//! When an operator is taken to have done all that it will do about a change.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::survey::Survey;
use crate::{
    health::{self, rollout::Rollout},
    model::{fields, prelude::*, profile::PATIENCE},
};

/// How long an operator that has shown itself may do nothing, and a new resource may have no operator.
pub const BRIEF: Duration = Duration::from_secs(5);
/// How many times its patience is granted to an operator that says it is at work.
const WHILE_AT_WORK: u32 = 4;

/// When the status was last written, in seconds since 1970.
pub fn reported(resource: &Object) -> Option<i64> {
    fields::last_write(resource, "status").map(Timestamp::as_second)
}

impl Survey<'_> {
    pub fn patience(&self) -> Duration {
        let own = self.profile.and_then(|profile| profile.patience);
        own.unwrap_or(PATIENCE)
    }

    /// Whether its status is about the present spec.
    pub fn has_reported(&self) -> bool {
        let resource = self.resource;
        let is_news = self
            .pending
            .is_some_and(|before| reported(resource) > before.reported);
        health::is_current(resource).unwrap_or(is_news && health::tells_progress(resource))
    }

    /// Whether nothing more is to be expected of the operator. `has_acted` tells that its writes show it
    /// to have seen the change.
    pub fn is_over(&self, seen: &Observed, has_acted: bool) -> Reading<bool> {
        let patience = self.patience();
        if health::is_at_work(self.resource) {
            return self.is_quiet_for(seen, patience * WHILE_AT_WORK);
        }
        let has_reported = self.has_reported();
        let report = reported(self.resource).filter(|_| has_reported);
        // The server cuts such a time to the second.
        let since_report = seen.now()?.as_second() - report.unwrap_or_default();
        let is_settled = since_report > BRIEF.as_secs().cast_signed();
        Ok(self.is_quiet_for(seen, patience)?
            || ((has_reported || has_acted) && is_settled && self.is_quiet_for(seen, BRIEF)?))
    }

    /// As `is_over`, for the changes that have not arrived.
    pub fn has_dropped(&self, seen: &Observed) -> Reading<bool> {
        // One that has begun with the claims may pause before each.
        let is_halfway = all(self.lagging.iter().map(|lag| lag.is_halfway(seen)))?.contains(&true);
        if is_halfway && !self.is_quiet_for(seen, self.patience())? {
            return Ok(false);
        }
        let is_rewritten =
            |set: &Workload| self.changed().any(|changed| changed.uid() == set.uid());
        let has_acted =
            !self.lagging.is_empty() && self.lagging.iter().all(|lag| is_rewritten(lag.set));
        self.is_over(seen, has_acted)
    }

    /// Whether for this long there has been no sign of work. An operator may change one set only when
    /// another has rolled, and one claim when another has grown. A set that lags may be unhealthy for that very reason.
    pub fn is_quiet_for(&self, seen: &Observed, time: Duration) -> Reading<bool> {
        let Some(pending) = self.pending else {
            return Ok(true);
        };
        let now = seen.now()?.as_millisecond();
        let of_pods = self.changed().map(|workload| {
            let wait = if workload.is_set() {
                Rollout::read(seen, workload)?.wait()
            } else {
                health::check(seen, workload)?
            };
            let lags = self
                .lagging
                .iter()
                .any(|lag| lag.set.uid() == workload.uid());
            if wait.is_some() && !lags {
                return Ok(Some(now));
            }
            let ready = workload.selected(seen)?.iter().filter_map(Pod::ready_since);
            let last = ready.chain(fields::last_write(workload, "spec")).max();
            Ok(last.map(Timestamp::as_millisecond))
        });
        let behind = self.lagging.iter().filter(|lag| !lag.claims.is_empty());
        let of_claims = behind.map(|lag| {
            let claims = lag.set.claims(seen)?.into_iter();
            let writes = claims.flat_map(|used| {
                ["spec", "status"].map(|part| fields::last_write(used.claim, part))
            });
            Ok(writes.flatten().max().map(Timestamp::as_millisecond))
        });
        let activity = all(of_pods.chain(of_claims))?;
        let last = activity.into_iter().flatten().fold(pending.since, i64::max);
        Ok(u64::try_from(now - last).is_ok_and(|idle| Duration::from_millis(idle) >= time))
    }
}
