//! The end of a sync.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Engine;
use crate::{
    cluster::Trouble,
    execute::{Executor, Progress},
    model::{Event, Inventory, Wait},
    observe::decide,
    operators::shelter,
    plan,
    rollout::Journal,
    state::Store,
};

impl Engine {
    /// Gives the sync's objects back, removes its state, and tells whether it had any. An open
    /// rollout or a paused object is refused unless `abandons` is set, which leaves it as it is.
    pub async fn leave(&self, abandons: bool) -> Result<bool, Trouble> {
        let mut progress = Progress::default();
        let mut executor =
            Executor::new(&self.cluster, &self.settings, &self.events, &mut progress);
        let left = loop {
            match self.try_to_leave(&mut executor, abandons).await {
                Err(Trouble::Passing(finding))
                    if executor.progress.idle() < self.settings.timeout =>
                {
                    (self.events)(Event::Waiting(vec![Wait::from(finding)]));
                    tokio::time::sleep(executor.progress.pause().min(Duration::from_secs(1))).await;
                }
                other => break other,
            }
        };
        executor.release().await;
        left
    }

    async fn try_to_leave(
        &self,
        executor: &mut Executor<'_>,
        abandons: bool,
    ) -> Result<bool, Trouble> {
        if !Store::open(&self.cluster, &self.settings.id)
            .await?
            .exists()
        {
            return Ok(false);
        }
        let mut store = self.secure(executor).await?;
        let state = &mut store.state;
        if let Some(open) = Journal::still_open(&state.journals) {
            if !abandons {
                return Err(Trouble::Refused(vec![
                    open.remedy("finish or revert it first"),
                ]));
            }
            (self.events)(Event::Warning(
                open.remedy("apply their manifests once the pods have rolled"),
            ));
        }
        loop {
            let tasks = decide(&self.cluster, |seen| {
                let own =
                    plan::leaving(seen, &state.inventory, &self.settings.manager(), abandons)?;
                let claims = shelter::abandoned(seen, &state.inventory, &Inventory::default())?;
                Ok([own, claims].concat())
            })
            .await?;
            if tasks.is_empty() {
                break;
            }
            executor
                .run_stage(&tasks, &mut state.inventory, &CancellationToken::new())
                .await?;
        }
        executor.retire_permits(state, &[]).await?;
        store.remove().await.map(|()| true)
    }
}
