//! Notices that a window has opened or an approval has come, between two runs.

use std::time::Duration;

use super::Engine;
use crate::{model::prelude::*, observe::decide};

const POLL: Duration = Duration::from_secs(3);

impl Engine {
    /// Waits until a change that the last run has left held may go on. It costs one read for each at a time.
    pub(super) async fn released(&self) {
        if self.held.is_empty() {
            return std::future::pending().await;
        }
        loop {
            tokio::time::sleep(POLL).await;
            let waits = |seen: &Observed| all(self.held.iter().map(|permit| permit.wait(seen)));
            // In a box, its state takes no memory in a sync that holds nothing. The next run reports a failure.
            if Box::pin(decide(&self.cluster, waits))
                .await
                .is_ok_and(|waits| waits.contains(&None))
            {
                return;
            }
        }
    }
}
