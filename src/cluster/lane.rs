//! What the syncs of one cluster share. Each cluster has its own, so that one that hangs slows no other.

use tokio::sync::Semaphore;

use super::{Batch, turn::Queues};

pub struct Lane {
    pub queues: Queues,
    /// The slots that any batch may take, beside its own.
    pub slots: Semaphore,
}

impl Default for Lane {
    fn default() -> Self {
        Self {
            queues: Queues::new(),
            slots: Semaphore::new(2 * Batch::WIDTH),
        }
    }
}
