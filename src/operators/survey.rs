//! What an operator has made of its custom resource so far.

use std::time::Duration;

use crate::{
    health::{self, pods, rollout::Rollout},
    model::{
        Halt, Json, Kind, Notice, NoticeKind, Object, Observed, Owner, Pending, Profile, Reading,
        all, guard, profile::PATIENCE, workload,
    },
    rollout::classify::Forbidden,
};

/// How long a new resource that has no profile is given to show that it has an operator.
pub const FIRST_SIGN: Duration = Duration::from_secs(5);

pub struct Survey<'a> {
    pub resource: &'a Object,
    pub profile: Option<&'a Profile>,
    pub pending: Option<&'a Pending>,
    pub workloads: Vec<&'a Object>,
    /// The sets that differ from the resource in fields that its profile maps.
    pub lagging: Vec<(&'a Object, Forbidden)>,
    /// What the guard has to say of its workloads and Services.
    pub notices: Vec<Notice>,
}

/// The objects of these kinds that a resource owns, as far as the user may list them.
pub fn children<'a>(
    seen: &'a Observed,
    resource: &Object,
    kinds: &[Kind],
) -> Reading<Vec<&'a Object>> {
    let lists = all(kinds
        .iter()
        .map(|kind| Halt::catch(seen.list(kind, resource.namespace()))))?;
    Ok(lists
        .into_iter()
        .flatten()
        .flatten()
        .filter(|it| it.is_owned_by(resource))
        .collect())
}

impl<'a> Survey<'a> {
    pub fn read(
        seen: &'a Observed,
        resource: &'a Object,
        profiles: &'a [Profile],
        pending: Option<&'a Pending>,
    ) -> Reading<Self> {
        let profile = profiles.iter().rfind(|it| it.fits(resource));
        let workloads = children(seen, resource, &workload::KINDS)?;
        let lag = |set: &&'a Object| {
            Some((
                *set,
                Forbidden::between(set, &profile?.intended(resource, set)?)?,
            ))
        };
        let lagging = workloads
            .iter()
            .filter(|it| it.is(&Kind::STATEFUL_SET) && !it.is_terminating())
            .filter_map(lag)
            .collect();
        let may_have_notices = !resource.namespace().is_empty()
            && (profile.is_some() || pending.is_some() || !workloads.is_empty());
        let board = if may_have_notices {
            seen.get_if_permitted(&guard::board(resource.namespace()))?
        } else {
            None
        };
        let is_current = |it: &Notice| {
            it.owner.as_ref().is_some_and(|owner| {
                owner.uid == resource.uid()
                    && (it.kind != NoticeKind::Refused
                        || (*owner == Owner::of(resource)
                            && workloads.iter().any(|set| set.uid() == it.uid)))
            })
        };
        let notices = guard::notices(board)
            .into_values()
            .filter(is_current)
            .collect();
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
        self.profile.and_then(|it| it.patience).unwrap_or(PATIENCE)
    }

    /// Whether the guard has a set in hand, or is about to.
    pub fn is_guarded(&self) -> bool {
        self.notices
            .iter()
            .any(|it| matches!(it.kind, NoticeKind::Migrating | NoticeKind::Blocked))
            || self
                .workloads
                .iter()
                .any(|it| it.annotation(guard::CAPTURE).is_some())
    }

    /// The workloads that have been written since the resource was.
    pub fn changed(&self) -> impl Iterator<Item = &'a Object> {
        let is_changed = |it: &&Object| {
            self.pending.is_some_and(|before| {
                before.workloads.get(it.uid()) != Some(&it["metadata"]["generation"].number())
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
        let activity = all(self.changed().map(|it| {
            let wait = if it.is(&Kind::STATEFUL_SET) {
                Rollout::read(seen, it)?.wait()
            } else {
                health::check(seen, it)?
            };
            if wait.is_some() && !self.lagging.iter().any(|(set, _)| set.uid() == it.uid()) {
                return Ok(Some(now));
            }
            let pods = seen
                .select(&Kind::POD, it.namespace(), workload::selector(it))?
                .iter();
            let ready = pods
                .filter_map(|pod| pods::time(&pod.true_condition("Ready")?["lastTransitionTime"]));
            Ok(ready
                .map(k8s_openapi::jiff::Timestamp::as_millisecond)
                .max())
        }))?;
        let last = activity.into_iter().flatten().fold(pending.since, i64::max);
        Ok(u64::try_from(now - last).is_ok_and(|it| Duration::from_millis(it) >= time))
    }
}
