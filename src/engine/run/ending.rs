//! A run's outcome, and what is stored of it.

use super::{Run, Stop};
use crate::{
    cluster::Trouble,
    engine::Provenance,
    model::{Conclusion, HookPhase, HookState, Outcome, prelude::*},
    report,
};

impl Run<'_> {
    /// Leaves the journals at a safe point, and stores that the revision has had its verdict.
    pub(super) async fn wind_up(&mut self, outcome: Option<&Outcome>) -> Result<(), Vec<Finding>> {
        if !self.is_accepted && !self.executor.is_exposed {
            return Ok(());
        }
        let is_concluded =
            self.is_accepted && !matches!(outcome, None | Some(Outcome::AwaitingPerson(_)));
        let health = outcome
            .filter(|_| self.is_accepted)
            .map(|outcome| report::health(&self.conclusion(outcome.clone())));
        let stored = async {
            let mut store = match self.unsaved.take() {
                Some(store) => store,
                None => self.engine.secure(&mut self.executor).await?,
            };
            // The Lease may have been another runner's in between.
            if !self.is_enforced(&store.state) {
                return store.save().await;
            }
            store.state.is_concluded |= is_concluded;
            if matches!(outcome, Some(Outcome::Healthy(_))) {
                store.state.inventory.settle();
                // What goes wrong from now on is no failure of the revision's rollout.
                let hooks = self.render.hooks();
                let spared = hooks.filter(|hook| hook.phase == HookPhase::Failed);
                let ledger = &mut store.state.inventory.hooks;
                ledger.extend(spared.map(|hook| (hook.key.clone(), HookState::Done)));
                self.executor.retire_permits(&mut store.state, &[]).await?;
            }
            let newest = store.state.history.revisions.last_mut();
            if let Some(entry) = newest.filter(|_| health.is_some()) {
                entry.health.clone_from(&health);
            }
            let is_green = matches!(outcome, Some(Outcome::Healthy(_))) && self.notes.is_empty();
            let versions = is_green.then(|| std::mem::take(&mut self.versions));
            store.state.checkpoint =
                versions.and_then(|versions| self.engine.checkpoint(&store.state, versions));
            store.state.health = health.or(store.state.health.take());
            store.save().await
        };
        match stored.await {
            Err(Trouble::Refused(problems)) => Err(problems),
            // The next run starts with the same work.
            Ok(()) | Err(Trouble::Passing(_)) => Ok(()),
        }
    }

    pub(super) fn outcome(&mut self, stop: Stop) -> Option<Outcome> {
        Some(match stop {
            Stop::Interrupted => return None,
            Stop::Superseded(stored) if matches!(self.provenance, Provenance::Files) => {
                let cause = format!("another runner has applied {stored} in the meantime");
                let remedy = "apply again if these files are to replace it";
                self.failed(vec![Reason::Superseded.finding(cause).remedy(remedy)])
            }
            Stop::Superseded(_) => {
                self.is_superseded = true;
                return None;
            }
            Stop::Trouble(Trouble::Refused(problems)) => self.failed(problems),
            Stop::Trouble(Trouble::Passing(problem)) => self.failed(vec![problem]),
            Stop::Stalled(waits) => {
                let (mut personal, others): (Vec<_>, Vec<_>) =
                    waits.into_iter().partition(|wait| wait.for_person);
                personal.sort_by_key(|wait| !wait.is_hold());
                let is_personal = others.is_empty() && !personal.is_empty();
                let ordered = others.into_iter().chain(personal);
                let waits = ordered.map(|wait| wait.finding).collect();
                if is_personal {
                    Outcome::AwaitingPerson(waits)
                } else {
                    Outcome::TimedOut {
                        after: self.engine.settings.timeout,
                        waits,
                    }
                }
            }
        })
    }

    pub(super) fn conclusion(&self, outcome: Outcome) -> Conclusion {
        Conclusion {
            revision: self.render.revision.clone(),
            is_fallback: matches!(self.provenance, Provenance::State),
            outcome,
            notes: self.notes.clone(),
        }
    }

    pub(super) fn failed(&self, problems: Vec<Finding>) -> Outcome {
        Outcome::Failed {
            problems,
            partial: self.is_accepted || self.executor.progress.since_write().is_some(),
        }
    }
}
