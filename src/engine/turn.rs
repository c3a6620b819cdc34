//! Lets only a few syncs of a process work at once, which bounds its memory and its requests.

use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

static TURNS: Semaphore = Semaphore::const_new(4);
/// After this long a sync goes on without its turn, so that one that is stuck delays no other.
const LONGEST: Duration = Duration::from_secs(5);

/// It ends on drop.
pub struct Turn {
    _holder: AbortOnDropHandle<()>,
}

impl Turn {
    pub async fn take() -> Self {
        let permit = TURNS.acquire().await;
        let holder = tokio::spawn(async move {
            tokio::time::sleep(LONGEST).await;
            drop(permit);
        });
        Self {
            _holder: AbortOnDropHandle::new(holder),
        }
    }
}
