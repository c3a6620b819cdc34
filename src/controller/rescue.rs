//! Gives orphaned pods their controller back where a `GitSync` is not followed, or as another account than before.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    assignment::{self, run_by},
    worker::Worker,
};
use crate::{
    engine::Engine,
    model::{Party, prelude::*},
};

/// No watch tells when a permission is granted.
pub const RETRY: Duration = Duration::from_secs(5);

/// The `serviceAccountName` under which a migration may have begun, if the spec's is another.
pub fn former_account(sync: &Object) -> Option<&Value> {
    let former = &run_by(sync)["serviceAccountName"];
    (!run_by(sync).is_null() && *former != sync["spec"]["serviceAccountName"]).then_some(former)
}

impl Worker {
    /// Finishes the critical steps of the open journals, and tries until it has. It needs nothing
    /// of the spec but whom to act as.
    pub(super) async fn rescue(&self, sync: &Object, interrupt: &CancellationToken) {
        loop {
            let problem = Box::pin(self.try_to_rescue(sync)).await.err();
            let is_done = problem.is_none();
            (self.events)(Event::Reachability(Party::Cluster, problem));
            let pause = interrupt.run_until_cancelled(tokio::time::sleep(RETRY));
            if is_done || pause.await.is_none() {
                return;
            }
        }
    }

    /// The account that began a migration finishes its critical steps, as it would have without a crash.
    async fn try_to_rescue(&self, sync: &Object) -> Result<(), Finding> {
        let account = &sync["spec"]["serviceAccountName"];
        let Some(former) = former_account(sync) else {
            return self.rescue_as(sync, account).await;
        };
        if self.rescue_as(sync, former).await.is_err() {
            self.rescue_as(sync, account).await?;
        }
        let patch = json!({"status": {"runBy": {"serviceAccountName": account}}});
        let reply = self
            .cluster
            .patch_status(sync, assignment::MANAGER, patch)
            .await;
        reply?.map(drop).map_err(|refusal| refusal.finding())
    }

    pub(super) async fn rescue_as(&self, sync: &Object, account: &Value) -> Result<(), Finding> {
        let engine = self.plain_engine(sync, account, &self.events).await?;
        let engine = engine.with_finalizer(self.finalizer.clone());
        if let Some(open) = engine.rescue(&engine.state().await?.journals).await? {
            (self.events)(Event::Warning(open));
        }
        Ok(())
    }

    /// An engine with the default settings, which is enough to secure a sync or to end it.
    pub(super) async fn plain_engine(
        &self,
        sync: &Object,
        account: &Value,
        events: &Sink,
    ) -> Result<Engine, Finding> {
        let destination = self.destination(sync, account, events).await?;
        let settings = Settings::new(self.id.clone(), destination.runner);
        Ok(Engine::new(destination.cluster, settings, events.clone()))
    }
}
