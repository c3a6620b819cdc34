//! The hooks' part in a revision that has failed.

use std::time::Duration;

use super::{Run, Stop};
use crate::{
    cluster::{Queue, Trouble},
    model::{Deletion, Hook, HookPhase, Looks},
    observe::decide,
    plan,
};

impl Run<'_> {
    /// A revision that was refused has changed nothing, and has no hook run. What goes wrong here is a note.
    pub(super) async fn run_failure_hooks(&mut self) {
        let has_part = |hook: &Hook| {
            hook.phase == HookPhase::Failed || Deletion::of(&hook.manifest.object).after_failure
        };
        if !self.is_accepted || !self.render.hooks().any(has_part) {
            return;
        }
        let problems = loop {
            match self.failure_round().await {
                Ok(true) => {}
                Ok(false) | Err(Stop::Interrupted | Stop::Superseded(_)) => return,
                Err(Stop::Stalled(waits)) => {
                    break waits.into_iter().map(|wait| wait.finding).collect();
                }
                Err(Stop::Trouble(Trouble::Refused(problems))) => break problems,
                Err(Stop::Trouble(Trouble::Passing(problem))) => break vec![problem],
            }
        };
        self.note(problems);
    }

    /// Tells whether there may be more to do.
    async fn failure_round(&mut self) -> Result<bool, Stop> {
        let (engine, looks) = (self.engine, Looks::new());
        let mut store = engine.open(&mut self.executor).await?;
        if !self.is_enforced(&store.state) {
            return Ok(false);
        }
        let input = engine.input(self.render, &store.state, &looks);
        let (work, ledger) = decide(&engine.cluster, |seen| {
            let mut ledger = input.inventory.hooks.clone();
            Ok((plan::after_failure(seen, input, &mut ledger)?, ledger))
        })
        .await?;
        store.state.inventory.hooks = ledger;
        store.save().await?;
        let Some((tasks, waits)) = work else {
            return Ok(false);
        };
        self.run_stages(&[tasks], &mut store.state).await?;
        store.save().await?;
        self.pause(waits, Duration::ZERO, Queue::Look).await?;
        Ok(true)
    }
}
