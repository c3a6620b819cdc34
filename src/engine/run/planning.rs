//! A round's plan, and what is stored and watched because of it.

use k8s_openapi::jiff::Timestamp;

use super::{Run, Stop};
use crate::{
    cluster::Trouble,
    engine::Provenance,
    model::{Event, Inventory, Looks, Reason, Task},
    observe::decide,
    operators::shelter,
    plan::{self, Followup, Plan},
    rollout::{Journal, permit::Permit},
    state::{State, Store},
};

impl Run<'_> {
    /// Makes a plan, and stores what must be stored before its first write.
    pub(super) async fn plan(
        &mut self,
        store: &mut Store,
    ) -> Result<(Vec<Vec<Task>>, Followup), Stop> {
        let (engine, render) = (self.engine, self.render);
        let is_rewritten = self.is_rewritten(&store.state).await?;
        self.check_precedence(&store.state, is_rewritten)?;
        let (mut plan, inventory) = self.make_plan(store, is_rewritten).await?;
        let state = &mut store.state;
        // The new inventory may be the first that does not know of these claims.
        let abandoned = decide(&engine.cluster, |seen| {
            shelter::abandoned(seen, &state.inventory, &inventory)
        })
        .await?;
        if !abandoned.is_empty() {
            // Pruning was judged with the claims still sheltered, so it needs another plan.
            return Ok((vec![abandoned], Followup::Validate(Vec::new())));
        }
        if let Followup::Finish { journals, .. } = &plan.followup {
            let undone = self
                .executor
                .progress
                .undone_within(engine.settings.timeout);
            if let Some(refusal) = undone.filter(|_| journals.iter().any(Journal::has_swaps)) {
                return Err(Trouble::Refused(vec![refusal.clone()]).into());
            }
            state.journals.clone_from(journals);
        }
        self.note(std::mem::take(&mut plan.notes));
        state.inventory = inventory;
        let enforced = state.render.as_ref().map(|stored| stored.revision.clone());
        let overtaken = enforced.filter(|stored| !state.is_concluded && *stored != render.revision);
        let is_valid = !matches!(plan.followup, Followup::Validate(_));
        if is_valid {
            self.take_on(state, &plan).await?;
            state.is_rewritten = is_rewritten;
        }
        store.save().await?;
        if is_valid {
            (engine.events)(Event::Charts(render.charts()));
        }
        if is_valid && !std::mem::replace(&mut self.is_accepted, true) {
            let revision = render.revision.clone();
            (engine.events)(Event::Accepted {
                revision,
                overtaken,
            });
        }
        Ok((plan.stages, plan.followup))
    }

    /// Accepts the revision of a valid plan, with its approvals.
    async fn take_on(&mut self, state: &mut State, plan: &Plan) -> Result<(), Trouble> {
        // In this order, each approval is noted with the revision that it was for.
        let used = self.executor.retire_permits(state, &plan.permits).await?;
        self.note(used.into_iter().filter(|_| self.is_accepted).collect());
        self.accept(state, matches!(plan.followup, Followup::Finish { .. }));
        let given = self.executor.note_approvals(state).await?;
        self.note(given);
        self.note_idle_approvals(&plan.permits);
        self.permits.clone_from(&plan.permits);
        for drift in &plan.drift {
            (self.engine.events)(Event::Drifted(drift.clone()));
        }
        Ok(())
    }

    /// Names those that the run has brought along and no change has, if this is its first valid plan.
    fn note_idle_approvals(&mut self, permits: &[Permit]) {
        for digest in std::mem::take(&mut self.unmatched) {
            if permits.iter().all(|permit| permit.digest != *digest) {
                let cause = format!("no change waits for {digest}, so it approves nothing");
                self.note(vec![Reason::Ignored.finding(cause)]);
            }
        }
    }

    /// Where the enforced revision has no plan any more, its drift is still repaired.
    async fn make_plan(
        &mut self,
        store: &mut Store,
        is_rewritten: bool,
    ) -> Result<(Plan, Inventory), Trouble> {
        let engine = self.engine;
        if !store.state.journals.is_empty() {
            tracing::debug!("planning the rest of an open rollout");
        }
        // An adoption reads the old tool's annotations until it is known to be over.
        let looks = match &engine.detector {
            Some(detector) if !engine.settings.adopt || engine.was_healthy => detector.vouched(),
            _ => Looks::new(),
        };
        let mut input = engine.input(self.render, &store.state, &looks);
        input.is_rewritten = is_rewritten;
        let mut problems = match decide(&engine.cluster, |seen| plan::plan(seen, input)).await {
            Ok((mut plan, inventory)) => {
                engine.fights.lock().temper(&mut plan);
                return Ok((plan, inventory.make(input)));
            }
            Err(Trouble::Refused(problems)) if self.is_accepted => problems,
            Err(trouble) => return Err(trouble),
        };
        let mut repairs = decide(&engine.cluster, |seen| plan::repairs(seen, input)).await;
        if let Ok(stages) = &mut repairs {
            engine.fights.lock().temper_stages(stages);
        }
        problems.extend(engine.fights.lock().findings());
        let repairs = repairs.unwrap_or_default();
        self.run_stages(&repairs, &mut store.state).await?;
        store.save().await?;
        Err(Trouble::Refused(problems))
    }

    /// Makes the revision the enforced one. `has_journals` tells whether the state's are its own.
    fn accept(&self, state: &mut State, has_journals: bool) {
        let now = Timestamp::now().as_millisecond();
        state.history.accept(self.render, now);
        if has_journals {
            let journals = state.journals.iter();
            let open: Vec<_> = journals
                .map(|journal| journal.summary().workloads)
                .collect();
            state.history.end_others(&open, now);
        }
        state.is_concluded &= self.is_accepted;
        state.health.take_if(|_| !self.is_accepted);
        state.render = Some(self.render.clone());
        state.defaults = self.engine.settings.defaults();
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
            Provenance::Repository(..) => {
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
    async fn is_rewritten(&self, state: &State) -> Result<bool, Trouble> {
        let upstream = match self.provenance {
            Provenance::Files | Provenance::Folder => return Ok(false),
            Provenance::State => return Ok(state.is_rewritten),
            Provenance::Repository(upstream, _) => upstream,
        };
        let (source, _) = self.provenance.address().unzip();
        Ok(match &state.render {
            None => false,
            Some(enforced)
                if state.source != source || enforced.namespace != self.render.namespace =>
            {
                true
            }
            Some(enforced) if enforced.revision == self.render.revision => state.is_rewritten,
            Some(enforced) => {
                let continues = upstream.continues(
                    &self.render.revision,
                    &enforced.revision,
                    &self.engine.events,
                );
                !continues.await.map_err(Trouble::Passing)?
            }
        })
    }

    /// What an open journal does to its objects is not drift.
    pub(super) fn watch_for_drift(&self, state: &State) {
        let Some(detector) = &self.engine.detector else {
            return;
        };
        let journalled = Journal::ids(&state.journals);
        let looks = state.inventory.looks();
        let watched = looks.filter(|(target, _)| !journalled.contains(&target.id()));
        detector.expect(
            watched
                .map(|(target, look)| (target.clone(), look.cloned()))
                .collect(),
        );
    }
}
