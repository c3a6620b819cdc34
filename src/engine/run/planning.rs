//! A round's plan, and what is stored and watched because of it.

use k8s_openapi::jiff::Timestamp;

use super::{Run, Stop};
use crate::{
    cluster::Trouble,
    engine::{Engine, Provenance},
    model::{Event, Task},
    observe::{ChangeDetector, decide},
    operators::shelter,
    plan::{self, Followup, Input, Plan},
    rollout::Journal,
    state::{State, Store},
};

impl Run<'_> {
    /// Makes a plan, and stores what must be stored before its first write.
    pub(super) async fn plan(
        &mut self,
        store: &mut Store,
    ) -> Result<(Vec<Vec<Task>>, Followup), Stop> {
        let Engine {
            cluster,
            settings,
            events,
            fights,
            ..
        } = self.engine;
        let (render, state) = (self.render, &mut store.state);
        let is_rewritten = self.is_rewritten(state).await;
        self.check_precedence(state, is_rewritten)?;
        if !state.journals.is_empty() {
            tracing::debug!("planning the rest of an open rollout");
        }
        let looks = &self
            .engine
            .detector
            .as_ref()
            // An adoption reads the old tool's annotations until it is known to be over.
            .filter(|_| !settings.adopt || self.engine.was_healthy)
            .map(ChangeDetector::vouched)
            .unwrap_or_default();
        let input = Input {
            looks,
            render,
            enforced: state.render.as_ref(),
            inventory: &state.inventory,
            journals: &state.journals,
            settings,
            is_rewritten,
        };
        let mut plan = match decide(cluster, |seen| plan::plan(seen, input)).await {
            Err(Trouble::Refused(mut problems)) if self.is_accepted => {
                let repairs = decide(cluster, |seen| plan::repairs(seen, input)).await;
                let repairs = repairs.map(|mut stages| {
                    fights.lock().temper_stages(&mut stages);
                    stages
                });
                problems.extend(fights.lock().findings());
                for stage in repairs.unwrap_or_default() {
                    self.executor
                        .run_stage(&stage, &mut state.inventory, &self.interrupt.stop)
                        .await?;
                }
                store.save().await?;
                return Err(Trouble::Refused(problems).into());
            }
            plan => plan?,
        };
        fights.lock().temper(&mut plan);
        // The new inventory may be the first that does not know of these claims.
        let abandoned = decide(cluster, |seen| {
            shelter::abandoned(seen, &state.inventory, &plan.inventory)
        })
        .await?;
        if !abandoned.is_empty() {
            // Pruning was judged with the claims still sheltered, so it needs another plan.
            return Ok((vec![abandoned], Followup::Validate(Vec::new())));
        }
        let Plan {
            inventory,
            stages,
            followup,
            notes,
        } = plan;

        if let Followup::Finish { journals, .. } = &followup {
            if journals.iter().any(|it| it.swaps().next().is_some())
                && let Some(refusal) = self.executor.progress.undone_within(settings.timeout)
            {
                return Err(Trouble::Refused(vec![refusal.clone()]).into());
            }
            state.journals.clone_from(journals);
        }
        self.note(notes);
        state.inventory = inventory;
        let enforced = state.render.as_ref().map(|it| it.revision.clone());
        let overtaken = enforced.filter(|it| !state.is_concluded && *it != render.revision);
        let is_valid = !matches!(followup, Followup::Validate(_));
        if is_valid {
            self.accept(state, matches!(followup, Followup::Finish { .. }));
            state.is_rewritten = is_rewritten;
        }
        store.save().await?;
        if is_valid {
            events(Event::Charts(render.charts()));
        }
        if is_valid && !std::mem::replace(&mut self.is_accepted, true) {
            events(Event::Accepted {
                revision: render.revision.clone(),
                overtaken,
            });
        }
        Ok((stages, followup))
    }

    /// Makes the revision the enforced one. `has_journals` tells whether the state's are its own.
    fn accept(&self, state: &mut State, has_journals: bool) {
        let now = Timestamp::now().as_millisecond();
        state.history.accept(self.render, now);
        if has_journals {
            let open: Vec<_> = state
                .journals
                .iter()
                .map(|it| it.summary().workloads)
                .collect();
            state.history.end_others(&open, now);
        }
        state.is_concluded &= self.is_accepted;
        state.health.take_if(|_| !self.is_accepted);
        state.render = Some(self.render.clone());
        if !matches!(self.provenance, Provenance::State) {
            (state.source, state.reference) = self.provenance.address().unzip();
        }
    }

    pub(super) fn is_enforced(&self, state: &State) -> bool {
        (state.render.as_ref()).is_some_and(|stored| stored.is_same(self.render))
    }

    /// Stands back from a stored revision that may be newer. The state was read under the Lease, so
    /// this is the one place where no other runner can come between the check and the writes.
    fn check_precedence(&mut self, state: &State, is_rewritten: bool) -> Result<(), Stop> {
        let was_accepted = self.is_accepted;
        self.is_accepted = self.is_enforced(state);
        let Some(stored) = state.render.as_ref().filter(|_| !self.is_accepted) else {
            return Ok(());
        };
        let (stored, own) = (&stored.revision, &self.render.revision);
        let is_known = stored == own || self.engine.replaceable.as_ref() == Some(stored);
        let may_replace = match self.provenance {
            Provenance::Files => true,
            Provenance::Folder => is_known,
            // A successor that has had its turn was taken back by a force-push.
            Provenance::Git(..) => {
                is_known || (!is_rewritten && state.history.position(own).is_none())
            }
            Provenance::State => false,
        };
        if may_replace && !was_accepted {
            Ok(())
        } else {
            Err(Stop::Superseded(stored.clone()))
        }
    }

    /// Whether the revision is a commit, and no successor of the enforced revision.
    async fn is_rewritten(&self, state: &State) -> bool {
        let remote = match self.provenance {
            Provenance::Files | Provenance::Folder => return false,
            Provenance::State => return state.is_rewritten,
            Provenance::Git(remote, _) => remote,
        };
        let (source, _) = self.provenance.address().unzip();
        match &state.render {
            None => false,
            Some(enforced)
                if state.source != source || enforced.namespace != self.render.namespace =>
            {
                true
            }
            Some(enforced) if enforced.revision == self.render.revision => state.is_rewritten,
            Some(enforced) => {
                !remote
                    .descends(&self.render.revision, &enforced.revision)
                    .await
            }
        }
    }

    /// What an open journal does to its objects is not drift.
    pub(super) fn watch_for_drift(&self, state: &State) {
        let Some(detector) = &self.engine.detector else {
            return;
        };
        let journalled = Journal::ids(&state.journals);
        let entries = state
            .inventory
            .entries()
            .filter(|it| !journalled.contains(&it.target.id()));
        detector.expect(
            entries
                .map(|it| (it.target.clone(), it.look.clone()))
                .collect(),
        );
    }
}
