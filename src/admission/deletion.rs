//! Keeps an operator from deleting a set with its pods, where that is its way around a forbidden update.
//!
//! An operator also deletes the sets of a pool that is gone. So a deletion is refused only on evidence
//! that the set is meant to come back.

use super::review::Response;
use crate::{
    model::{
        NoticeKind, Owner, Strategy,
        guard::{self, SERVICE_ACCOUNTS},
        prelude::*,
    },
    operators,
    rollout::foreign,
};

/// Kubernetes' own controllers run as these.
const SYSTEM_ACCOUNTS: &str = "system:serviceaccount:kube-system:";

pub struct Deletion<'a> {
    pub set: &'a Workload,
    pub user: &'a str,
    /// The operator whose update of the set is captured.
    pub captured_from: Option<&'a str>,
}

impl Deletion<'_> {
    /// For one that would take the pods along.
    pub fn review(&self, seen: &Observed) -> Reading<Response> {
        let set = self.set;
        let owner = foreign::owner(seen, set)?;
        let owner_goes = owner.map_or(!set.owners().is_empty(), Object::is_terminating);
        if owner_goes || set.is_terminating() || self.user.starts_with(SYSTEM_ACCOUNTS) {
            return Ok(Response::Pass);
        }
        let Some(evidence) = self.evidence(seen, owner)? else {
            return Ok(Response::Pass);
        };
        let strategy = foreign::policy_by_cluster(seen, set, &[])?.strategy();
        if strategy == Strategy::Recreate || !set.pods(seen)?.iter().any(|pod| pod.is_active()) {
            return Ok(Response::Pass);
        }
        let cause = format!("{evidence}, and to delete it for that would take all its pods down");
        let remedy = match strategy {
            Strategy::Orphan => {
                "delete it with the propagation policy Orphan, or set repot.dev/strategy: recreate to accept that"
            }
            _ => {
                "set repot.dev/strategy: orphan to replace it under its running pods, or recreate to accept that"
            }
        };
        Ok(Response::Deny(
            Reason::Disruption.finding(cause).remedy(remedy),
        ))
    }

    fn evidence(&self, seen: &Observed, owner: Option<&Object>) -> Reading<Option<String>> {
        let set = self.set;
        if self.captured_from == Some(self.user) {
            return Ok(Some("repot has its update in hand".to_owned()));
        }
        let now = seen.now()?;
        let notices = guard::notices(seen.get(&guard::board(set.namespace()))?);
        let was_refused = notices.values().any(|notice| {
            let stands = notice.owner.is_some() && notice.owner == owner.map(Owner::of);
            let attempts = notice.attempts.as_ref();
            (notice.kind, &*notice.uid) == (NoticeKind::Refused, set.uid())
                && attempts.is_some_and(|it| it.user == self.user && (stands || it.is_recent(now)))
        });
        if was_refused {
            return Ok(Some("its update is forbidden".to_owned()));
        }
        // Some compare the set with their resource, and do not try the update.
        let owner = owner.filter(|_| self.user.starts_with(SERVICE_ACCOUNTS));
        let Some(resource) = owner.map_or(Ok(None), |owner| seen.get(&owner.target()))? else {
            return Ok(None);
        };
        let field = operators::other_disk(seen, resource, set)?;
        Ok(field.map(|field| format!("{field} of {} asks for another disk", resource.id())))
    }
}
