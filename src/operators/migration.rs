//! The journals that carry over to an operator's sets what it has dropped.

use super::{
    owned::{Owned, policy},
    survey::Survey,
};
use crate::{
    model::{Policy, Profile, Strategy, Volumes, prelude::*},
    rollout::{self, Context, Intent, Journal, foreign, journal::Swap},
    traffic::SELECTING,
};

pub struct Migration<'a> {
    pub seen: &'a Observed,
    pub settings: &'a Settings,
    pub survey: &'a Survey<'a>,
    /// The journals of earlier runs.
    pub open: &'a [Journal],
    pub wave: i32,
}

/// What is done about one set.
struct Decision<'a> {
    live: &'a Workload,
    swap: Option<Swap>,
    policy: Policy,
    /// The templates whose claims are to shrink.
    lowered: Vec<String>,
}

impl<'a> Migration<'a> {
    pub fn journals(&self, owned: &Owned) -> Reading<Vec<Journal>> {
        let Self { seen, survey, .. } = *self;
        if survey.is_guarded() {
            return Ok(Vec::new());
        }
        let sets = (survey.workloads.iter()).filter(|live| live.is_set() && !live.is_terminating());
        let decisions = all(sets.map(|live| {
            let decision = self.decide(live);
            decision.map_err(|halt| halt.map_findings(|finding| finding.on(live.id())))
        }))?;
        let permit = owned.permit.as_ref();
        let owner_is_approved = permit.map_or(Ok(false), |permit| permit.is_approved(seen))?;
        let intents = decisions.iter().map(|decision| Intent {
            may_restart: true,
            owner_is_approved,
            lowered: &decision.lowered,
            ..Intent::foreign(decision.live, decision.swap.as_ref(), &decision.policy)
        });
        let context = Context {
            manager: &self.settings.manager(),
            namespace: survey.resource.namespace(),
            open: self.open,
            budgets: &[],
            mover: &self.settings.mover,
        };
        rollout::build(seen, &context, &intents.collect::<Vec<_>>(), Vec::new())
    }

    fn decide(&self, live: &'a Workload) -> Reading<Decision<'a>> {
        let Self { seen, survey, .. } = *self;
        let mut policy = policy(seen, self.settings, live, survey.resource)?;
        policy.wave = self.wave;
        let earlier = self
            .open
            .iter()
            .find_map(|journal| journal.member(&live.id()));
        // repot's own work on a set is no sign that its operator is at it.
        let has_begun = earlier.is_some_and(|member| {
            member.migrates() || member.updates_claims || member.moves.is_some()
        });
        let lag = survey
            .lagging
            .iter()
            .find(|lag| lag.set.uid() == live.uid());
        let lag = match lag.filter(|_| policy.strategy() == Strategy::Orphan) {
            Some(lag) if has_begun || survey.has_dropped(seen)? => Some(lag),
            _ => None,
        };
        let is_mapped = survey.profile.is_some_and(Profile::maps_fields);
        let replaced = (survey.pending).and_then(|pending| pending.replaced.get(live.name()));
        let was_replaced = replaced.is_some_and(|uid| uid != live.uid());
        let obstacle = lag.and_then(|lag| lag.obstacle(&policy, was_replaced));
        // Until it has dropped a change, nothing says that its operator leaves the claims alone.
        let follows = lag.map_or_else(
            || earlier.is_some_and(|member| member.updates_claims),
            |lag| !lag.spares_claims,
        );
        if !(follows || is_mapped) {
            policy.volumes = Volumes::Keep;
        }
        let mut swap = None;
        if let Some(lag) = lag
            .filter(|lag| !lag.is_unwritable)
            .and_then(|lag| lag.fields.as_ref())
        {
            let (new, manager) = (lag.intended.as_workload(), &self.settings.manager());
            let made = foreign::swap(seen, live, new, lag.fields.clone(), &policy, manager);
            swap =
                Some(made.map_err(|halt| {
                    halt.map_findings(|finding| finding.after("not propagated"))
                })?);
            let intent = Intent::foreign(live, swap.as_ref(), &policy);
            foreign::check_selecting(seen, live.namespace(), &SELECTING, &[intent])?;
        }
        if let Some(obstacle) = obstacle {
            return Err(obstacle.into());
        }
        let claims = lag.iter().flat_map(|lag| &lag.claims);
        let too_large = claims.filter(|lag| lag.is_too_large);
        Ok(Decision {
            live,
            swap,
            policy,
            lowered: too_large.map(|lag| lag.template.clone()).collect(),
        })
    }
}
