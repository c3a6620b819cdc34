//! What a workload's procedure makes of one change: who rolls it, and what it waits for.

use serde_json::Value;

use super::journal::Terms;
use super::{
    classify, drive,
    intent::Intent,
    permit::Permit,
    restarts::{self, RestartCause, RestartRules, comparable},
    snapshots::Snapshots,
};
use crate::model::{Restart, Setting, digest, prelude::*};

/// A workload before and after a change.
struct Passage<'a> {
    intent: &'a Intent<'a>,
    /// `None` for one that is absent.
    live: Option<&'a Workload>,
    current: &'a Workload,
    next: &'a Workload,
    /// Its terms in an open journal.
    earlier: Option<&'a Terms>,
    /// Whether claims are copied. Each pod then restarts once, in its turn, whatever else changes.
    copies: bool,
}

/// `earlier` are the terms of the workload in an open journal. It reads nothing more for a workload without settings.
pub fn of(
    seen: &Observed,
    intent: &Intent,
    earlier: Option<&Terms>,
    changes_claims: bool,
    copies: bool,
    manager: &str,
) -> Reading<Terms> {
    let (workload, policy) = (intent.workload, intent.policy);
    let next = intent.swap.map(|swap| &swap.new).or(intent.predicted);
    let is_idle = !workload.is_set() && next.is_none() && earlier.is_none();
    if is_idle || (intent.written.is_some() && !intent.applies) {
        return Ok(Terms::default());
    }
    let next = next.map(Workload::opened);
    let live = seen.workload(&intent.swap.map_or(workload, |swap| &swap.old).target())?;
    let live = live.map(Workload::opened);
    let live = live.as_ref();
    let Some(current) = live.or(intent.swap.map(|swap| &swap.old)).or(next.as_ref()) else {
        return Ok(Terms::default());
    };
    let has_settings = !policy.procedure.is_empty() || policy.restart == Restart::Manual;
    if !(has_settings || copies || drive::is_open(current)) {
        return Ok(Terms::default());
    }
    let passage = Passage {
        intent,
        live,
        current,
        next: next.as_ref().unwrap_or(current),
        earlier,
        copies,
    };
    let change = passage.change();
    let drives = passage.drives(seen, &change)?;
    let same = earlier.filter(|earlier| earlier.change == change);
    let permit = passage.permit(&change, same, manager);
    Ok(Terms {
        holds_write: permit.is_some() && passage.holds_write(seen, drives.is_some())?,
        snapshots: passage.snapshots(seen, same, changes_claims || copies)?,
        procedure: policy.procedure.clone(),
        change,
        drives,
        permit,
    })
}

/// What tells one change from another in a set that someone else writes.
pub fn foreign_change(set: &Workload) -> String {
    digest(&(classify::structure(set), comparable(set.template())))
}

impl Passage<'_> {
    fn change(&self) -> String {
        let Some(written) = self.intent.written else {
            let is_claim = self.next.is(&Kind::CLAIM);
            return if is_claim {
                digest(&self.next["spec"])
            } else {
                foreign_change(self.next)
            };
        };
        let policy = self.intent.policy;
        let mut procedure = policy.procedure.settings.clone();
        procedure.retain(|setting, _| ![Setting::Window, Setting::Approval].contains(setting));
        let procedure: Vec<_> = procedure
            .iter()
            .map(|(setting, value)| (setting.name(), value))
            .collect();
        let choices = (policy.strategy(), policy.restart, policy.volumes, procedure);
        digest(&(&written.object.opened()["spec"], choices))
    }

    /// The strategy to give back, if repot is to drive the roll.
    fn drives(&self, seen: &Observed, change: &str) -> Reading<Option<Value>> {
        let Self {
            intent,
            current,
            next,
            ..
        } = *self;
        if !next.is_set() || intent.swap.is_some_and(|swap| !swap.keeps_pods) {
            return Ok(None);
        }
        let goes_on = (self.earlier)
            .is_some_and(|earlier| earlier.change == change && earlier.drives.is_some());
        // Pods without their controller cannot wait for it, so there a permit holds their restarts.
        let is_rescue = (self.live.is_none() || goes_on) && intent.policy.procedure.needs_permit();
        let is_wanted = |own: &Value| {
            (intent.policy.drives() || is_rescue || self.copies) && own["type"] != "OnDelete"
        };
        if intent.applies {
            let own = next.own_strategy();
            let has_begun = goes_on || current.is_driven();
            if !is_wanted(&own) || !(has_begun || drive::is_owed(seen, current, next)?) {
                return Ok(None);
            }
            drive::check(&intent.workload.opened(), &own)?;
            return Ok(Some(own));
        }
        // Whoever writes the set would undo `OnDelete`, unless it comes with a replacement or from the guard.
        let own = drive::own_after(current, next);
        let begins =
            intent.swap.is_some() && is_wanted(&own) && drive::is_owed(seen, current, next)?;
        Ok((begins || drive::is_open(current)).then_some(own))
    }

    fn permit(&self, change: &str, same: Option<&Terms>, manager: &str) -> Option<Permit> {
        let procedure = &self.intent.policy.procedure;
        let current = self.current;
        // Where Git has no count, an autoscaler may raise the generation at any time.
        let start = if self.intent.workload.has_replicas() || current.is(&Kind::DAEMON_SET) {
            digest(&current.generation())
        } else {
            digest(&(
                current.template(),
                current.annotation("deployment.kubernetes.io/revision"),
            ))
        };
        let mut permit = Permit::new(current, procedure, &(start, change), manager);
        // The workload changes as the change goes on, and its approval has to last.
        if let Some(earlier) = same.and_then(|terms| terms.permit.as_ref()) {
            permit.digest.clone_from(&earlier.digest);
        }
        Some(permit).filter(|permit| permit.is_needed() && !self.intent.owner_is_approved)
    }

    /// Whether the write itself replaces the workload, or makes its pods outdated.
    fn holds_write(&self, seen: &Observed, drives: bool) -> Reading<bool> {
        let Self {
            intent,
            current,
            next,
            ..
        } = *self;
        if self.live.is_none() || intent.swap.is_some() {
            return Ok(self.live.is_some());
        }
        if current.is(&Kind::CLAIM) {
            return Ok(self.copies);
        }
        // The strategy that comes back early has Kubernetes restart the rest.
        if current.is_driven() && !drives && !next.is_on_delete() {
            return drive::is_owed(seen, current, next);
        }
        // While a repair waited, Kubernetes would spread the drift. Under `OnDelete` a revert restarts nothing yet.
        if intent.restores && (drives || self.earlier.is_none()) {
            return Ok(false);
        }
        if current.is_paused() && !next.is_paused() {
            return Ok(true);
        }
        let is_same =
            current.template() == next.template() && current.own_strategy() == next.own_strategy();
        if is_same {
            return Ok(false);
        }
        let due = restarts::due(seen, current, next, RestartRules::of(intent.policy))?;
        // The revert of a roll that has failed at its first pod: all others run that template.
        let is_mend = due.iter().all(|due| due.cause == RestartCause::Failing)
            && next.first_rolling_ordinal() == next.ordinals().start
            && current.pods(seen)?.iter().any(|pod| {
                pod.is_ready()
                    && next
                        .ordinal_of(pod)
                        .is_some_and(|n| next.ordinals().contains(&n))
            });
        Ok(!due.is_empty() && !is_mend)
    }

    fn snapshots(
        &self,
        seen: &Observed,
        same: Option<&Terms>,
        changes_claims: bool,
    ) -> Reading<Option<Snapshots>> {
        let Some(class) = self.intent.policy.procedure.get(Setting::SnapshotClass) else {
            return Ok(None);
        };
        let earlier = same.and_then(|terms| terms.snapshots.as_ref());
        if let Some(earlier) = earlier.filter(|earlier| earlier.class == class) {
            return Ok(Some(earlier.clone()));
        }
        // Pods without their controller wait for no snapshot. Their claims do.
        let is_replaced = self.live.is_some() && self.intent.swap.is_some();
        let is_due = self.current.is_set() && (changes_claims || is_replaced);
        is_due
            .then(|| Snapshots::plan(seen, self.current, class))
            .transpose()
    }
}
