//! Work that blocks, run in its turn beside the runtime.

use futures::future::OptionFuture;

use crate::{
    cluster::{Queue, Turn},
    model::prelude::*,
    source::{Upstream, git::Remote},
};

pub async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Finding> {
    in_turn(Queue::Render, work).await
}

/// The syncs of one repository go first to its workspace, so that they hold up no other's while they wait.
pub async fn in_turn_to_fetch<T: Send + 'static>(
    upstream: &Upstream,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Finding> {
    let entered = OptionFuture::from(upstream.git().map(Remote::enter)).await;
    let work = move || {
        let _entered = entered;
        work()
    };
    in_turn(Queue::Fetch(upstream.server()), work).await
}

async fn in_turn<T: Send + 'static>(
    queue: Queue,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Finding> {
    let _turn = Turn::take(queue).await;
    tokio::task::spawn_blocking(work).await.map_err(unreadable)
}

pub fn unreadable(error: impl std::fmt::Display) -> Finding {
    Reason::UnreadableFile.finding(format!("cannot read the source: {error}"))
}
