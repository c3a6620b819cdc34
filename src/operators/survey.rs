//! What an operator has made of its custom resource so far.

use std::time::Duration;

use crate::{
    health::{self, rollout::Rollout},
    model::{
        Notice, NoticeKind, Owner, Pending, Profile, WORKLOADS, guard,
        prelude::*,
        profile::{self, PATIENCE},
    },
    rollout::classify::Forbidden,
};

/// How long a new resource that has no profile is given to show that it has an operator.
pub const FIRST_SIGN: Duration = Duration::from_secs(5);

pub struct Survey<'a> {
    pub resource: &'a Object,
    pub profile: Option<&'a Profile>,
    pub pending: Option<&'a Pending>,
    pub workloads: Vec<&'a Workload>,
    /// The sets that differ from the resource in fields that its profile maps.
    pub lagging: Vec<(&'a Workload, Forbidden)>,
    /// What the guard has to say of its workloads and Services.
    pub notices: Vec<Notice>,
}

/// The objects of these kinds that a resource owns, as far as the user may list them.
pub fn children<'a>(
    seen: &'a Observed,
    resource: &Object,
    kinds: &[Kind],
) -> Reading<Vec<&'a Workload>> {
    let lists = all(kinds
        .iter()
        .map(|kind| Halt::catch(seen.list(kind, resource.namespace()))))?;
    let workloads = lists.into_iter().flatten().flatten();
    Ok(workloads
        .filter(|set| set.is_owned_by(resource))
        .map(Object::as_workload)
        .collect())
}

impl<'a> Survey<'a> {
    pub fn read(
        seen: &'a Observed,
        resource: &'a Object,
        profiles: &'a [Profile],
        pending: Option<&'a Pending>,
    ) -> Reading<Self> {
        let profile = profile::of(profiles, resource);
        let workloads = children(seen, resource, &WORKLOADS)?;
        let lag = |set: &&'a Workload| {
            Some((
                *set,
                Forbidden::between(set, &profile?.intended(resource, set)?)?,
            ))
        };
        let lagging = workloads
            .iter()
            .filter(|workload| workload.is(&Kind::STATEFUL_SET) && !workload.is_terminating())
            .filter_map(lag)
            .collect();
        let may_have_notices = !resource.namespace().is_empty()
            && (profile.is_some() || pending.is_some() || !workloads.is_empty());
        let board = if may_have_notices {
            seen.get_if_permitted(&guard::board(resource.namespace()))?
        } else {
            None
        };
        let is_current = |notice: &Notice| {
            notice.owner.as_ref().is_some_and(|owner| {
                owner.uid == resource.uid()
                    && (notice.kind != NoticeKind::Refused
                        || (*owner == Owner::of(resource)
                            && workloads.iter().any(|set| set.uid() == notice.uid)))
            })
        };
        let posted = guard::notices(board);
        let notices = posted.into_values().filter(is_current).collect();
        Ok(Self {
            resource,
            profile,
            pending,
            workloads,
            lagging,
            notices,
        })
    }

    pub fn patience(&self) -> Duration {
        self.profile
            .and_then(|profile| profile.patience)
            .unwrap_or(PATIENCE)
    }

    /// Whether the guard has a set in hand, or is about to.
    pub fn is_guarded(&self) -> bool {
        self.notices
            .iter()
            .any(|notice| matches!(notice.kind, NoticeKind::Migrating | NoticeKind::Blocked))
            || self.workloads.iter().any(|set| {
                set.annotation(guard::CAPTURE)
                    .or(set.annotation(guard::ROLLING))
                    .is_some()
            })
    }

    /// The workloads that have been written since the resource was.
    pub fn changed(&self) -> impl Iterator<Item = &'a Workload> {
        let is_changed = |workload: &&Workload| {
            self.pending.is_some_and(|before| {
                before.workloads.get(workload.uid()) != Some(&workload.generation())
            })
        };
        self.workloads.iter().copied().filter(is_changed)
    }

    /// Whether for this long there has been no sign of work. An operator may change one set only when
    /// another has rolled. A set that lags may be unhealthy for that very reason.
    pub fn is_quiet_for(&self, seen: &Observed, time: Duration) -> Reading<bool> {
        let Some(pending) = self.pending else {
            return Ok(true);
        };
        let now = seen.now()?.as_millisecond();
        let activity = all(self.changed().map(|workload| {
            let wait = if workload.is(&Kind::STATEFUL_SET) {
                Rollout::read(seen, workload)?.wait()
            } else {
                health::check(seen, workload)?
            };
            if wait.is_some()
                && !self
                    .lagging
                    .iter()
                    .any(|(set, _)| set.uid() == workload.uid())
            {
                return Ok(Some(now));
            }
            let pods = workload.selected(seen)?.iter();
            let ready = pods.filter_map(Pod::ready_since);
            Ok(ready
                .map(k8s_openapi::jiff::Timestamp::as_millisecond)
                .max())
        }))?;
        let last = activity.into_iter().flatten().fold(pending.since, i64::max);
        Ok(u64::try_from(now - last).is_ok_and(|idle| Duration::from_millis(idle) >= time))
    }
}
