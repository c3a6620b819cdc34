//! A round's plan, and what is stored and watched because of it.

use k8s_openapi::jiff::Timestamp;

use super::Run;
use crate::{
    cluster::Trouble,
    engine::{Engine, Provenance},
    migrate::Journal,
    model::{digest, event::Event},
    observe::{Lookout, decide},
    plan::{self, Input, Plan, Sequel, Task},
    state::{State, Store},
};

impl Run<'_> {
    /// Makes a plan, and stores what must be stored before its first write.
    pub(super) async fn plan(
        &mut self,
        store: &mut Store,
    ) -> Result<(Vec<Vec<Task>>, Sequel), Trouble> {
        let Engine {
            cluster,
            settings,
            events,
            fights,
            ..
        } = self.engine;
        let (render, state) = (self.render, &mut store.state);
        self.is_accepted = state.render.as_ref().is_some_and(|it| it.is_same(render));
        if !state.journals.is_empty() {
            tracing::debug!("planning the rest of an open rollout");
        }
        let (source, is_rewritten) = self.lineage(state).await;
        let looks = &self
            .engine
            .lookout
            .as_ref()
            // An adoption reads the old tool's annotations until it is known to be over.
            .filter(|_| !settings.adopt || self.engine.was_healthy)
            .map(Lookout::vouched)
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
            Err(refusal @ Trouble::Refused(_)) if self.is_accepted => {
                for stage in decide(cluster, |seen| plan::repairs(seen, input))
                    .await
                    .unwrap_or_default()
                {
                    self.executor
                        .run_stage(&stage, &mut state.inventory, &self.interrupt.stop)
                        .await?;
                }
                store.save().await?;
                return Err(refusal);
            }
            plan => plan?,
        };
        fights.lock().temper(&mut plan);
        let Plan {
            inventory,
            stages,
            sequel,
            notes,
        } = plan;

        if let Sequel::Finish { journals, .. } = &sequel {
            if journals.iter().any(|it| it.swaps().next().is_some())
                && let Some(refusal) = self.executor.progress.undone_within(settings.timeout)
            {
                return Err(Trouble::Refused(vec![refusal.clone()]));
            }
            state.journals.clone_from(journals);
        }
        self.note(notes);
        state.inventory = inventory;
        let enforced = state.render.as_ref().map(|it| it.revision.clone());
        let overtaken = enforced.filter(|it| !state.is_concluded && *it != render.revision);
        let is_valid = !matches!(sequel, Sequel::Validate(_));
        if is_valid {
            self.accept(state, matches!(sequel, Sequel::Finish { .. }));
            (state.source, state.is_rewritten) = (source, is_rewritten);
        }
        store.save().await?;
        if is_valid && !std::mem::replace(&mut self.is_accepted, true) {
            events(Event::Accepted {
                revision: render.revision.clone(),
                overtaken,
            });
        }
        Ok((stages, sequel))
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
    }

    /// The revision's source, and whether it is no successor of the enforced revision.
    async fn lineage(&self, state: &State) -> (Option<String>, bool) {
        let (remote, path) = match self.provenance {
            Provenance::Files => return (None, false),
            Provenance::State => return (state.source.clone(), state.is_rewritten),
            Provenance::Git(remote, path) => (remote, path),
        };
        let source = Some(digest(&(remote.address.to_string(), path)));
        let is_rewritten = match &state.render {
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
        };
        (source, is_rewritten)
    }

    /// What an open journal does to its objects is not drift.
    pub(super) fn look_out(&self, state: &State) {
        let Some(lookout) = &self.engine.lookout else {
            return;
        };
        let journalled = Journal::ids(&state.journals);
        let entries = state
            .inventory
            .entries()
            .filter(|it| !journalled.contains(&it.target.id()));
        lookout.expect(
            entries
                .map(|it| (it.target.clone(), it.look.clone()))
                .collect(),
        );
    }
}
