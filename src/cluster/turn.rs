//! Lets only a few syncs of a process work at once, which bounds its memory and its requests.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

static OF_THE_PROCESS: Queues = Queues::new();
const AT_ONCE: usize = 4;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Queue {
    Reconcile,
    /// The reconcile of a commit that has the objects of the one before. One that changes some does not wait for it.
    Routine,
    /// A later round of a reconcile. New work does not hold it up.
    Round,
    /// Another look by a sync that waits, or another try by one whose request has failed.
    Look,
    /// A few requests outside a reconcile, which every sync makes at once after a start.
    Errand,
    Render,
    /// Each server has its own, so that one that hangs holds up only its own syncs.
    Fetch(String),
}

impl Queue {
    /// After this long a sync goes on without its turn, so that one that is stuck delays no other.
    fn longest(&self) -> Duration {
        // Under load a reconcile takes seconds, and each that loses its turn slows the rest further.
        Duration::from_secs(match self {
            Self::Reconcile | Self::Routine | Self::Round => 30,
            _ => 5,
        })
    }
}

/// It ends on drop.
pub struct Turn {
    pub queue: Queue,
    _holder: AbortOnDropHandle<()>,
}

impl Turn {
    /// For a render or a fetch. Work on a cluster takes that cluster's turn.
    pub async fn take(queue: Queue) -> Self {
        OF_THE_PROCESS.turn(queue).await
    }
}

pub struct Queues(Mutex<BTreeMap<Queue, Arc<Semaphore>>>);

impl Queues {
    pub const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    pub async fn turn(&self, queue: Queue) -> Turn {
        let longest = queue.longest();
        let turns = {
            let mut queues = self.0.lock();
            queues.retain(|_, turns| Arc::strong_count(turns) > 1);
            queues
                .entry(queue.clone())
                .or_insert_with(|| Arc::new(Semaphore::new(AT_ONCE)))
                .clone()
        };
        let permit = turns.acquire_owned().await;
        let holder = tokio::spawn(async move {
            tokio::time::sleep(longest).await;
            drop(permit);
        });
        Turn {
            queue,
            _holder: AbortOnDropHandle::new(holder),
        }
    }
}
