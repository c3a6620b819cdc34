//! Gives orphaned pods their controller back where a `GitSync` is not followed.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::worker::Worker;
use crate::{
    engine::Engine,
    model::{
        event::{Event, Party, Sink},
        finding::Finding,
        object::Object,
        settings::Settings,
    },
};

/// No watch tells when a permission is granted.
const RETRY: Duration = Duration::from_secs(5);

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

    async fn try_to_rescue(&self, sync: &Object) -> Result<(), Finding> {
        let engine = self
            .plain_engine(sync["spec"]["serviceAccountName"].as_str(), &self.events)
            .anchored(self.anchor.clone());
        if let Some(open) = engine.rescue(&engine.state().await?.journals).await? {
            (self.events)(Event::Warning(open));
        }
        Ok(())
    }

    /// An engine with the default settings, which is enough to secure a sync or to end it.
    pub(super) fn plain_engine(&self, account: Option<&str>, events: &Sink) -> Engine {
        let user = self.controller.tenancy.user(&self.id, account);
        Engine::new(
            self.cluster.apart(user, events.clone()),
            Settings::new(self.id.clone(), self.controller.runner()),
            events.clone(),
        )
    }
}
