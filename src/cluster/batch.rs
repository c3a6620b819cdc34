//! Bounds the requests that the syncs of a process send side by side. Each takes a connection, which
//! then keeps its largest buffer.

use std::sync::Arc;

use tokio::sync::{Semaphore, SemaphorePermit};

use super::lane::Lane;

/// Requests that do not wait for each other. They have at least one slot of their own, so that those of a sync
/// that hangs slow them, and never stop them.
#[derive(Clone)]
pub struct Batch(Arc<Semaphore>, Arc<Lane>);

impl Batch {
    /// How many of them may be in flight at once.
    pub const WIDTH: usize = 16;

    pub(super) fn new(own: usize, lane: Arc<Lane>) -> Self {
        Self(Arc::new(Semaphore::new(own)), lane)
    }

    pub async fn slot(&self) -> SemaphorePermit<'_> {
        let slot = tokio::select! {
            biased;
            own = self.0.acquire() => own,
            shared = self.1.slots.acquire() => shared,
        };
        slot.expect("neither is ever closed")
    }
}
