//! Work that blocks, run in its turn beside the runtime.

use crate::{
    cluster::{Queue, Turn},
    model::prelude::*,
};

pub async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Finding> {
    in_turn(Queue::Render, work).await
}

pub(super) async fn in_turn<T: Send + 'static>(
    queue: Queue,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Finding> {
    let _turn = Turn::take(queue).await;
    tokio::task::spawn_blocking(work).await.map_err(unreadable)
}

pub fn unreadable(error: impl std::fmt::Display) -> Finding {
    Reason::UnreadableFile.finding(format!("cannot read the source: {error}"))
}
