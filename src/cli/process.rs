//! The process: its name, its signals and its exit status.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::model::{mover::MoverFailure, prelude::*};

/// How a command ended, when it has said all there is to say.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    WrongUsage = 2,
    Changes = 3,
    Full = MoverFailure::Full as isize,
    Unreadable = MoverFailure::Unreadable as isize,
    Differs = MoverFailure::Differs as isize,
    Overlaps = MoverFailure::Overlaps as isize,
}

/// A name that no other process has. A container's host name and process id are the same after a
/// restart, and in its neighbours.
pub fn instance() -> String {
    format!(
        "{}/{}/{:08x}",
        gethostname::gethostname().display(),
        std::process::id(),
        fastrand::u32(..)
    )
}

/// A token that SIGTERM or SIGINT cancels. A second signal ends the process where it stands.
pub fn shutdown(events: Sink) -> anyhow::Result<CancellationToken> {
    let token = CancellationToken::new();
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let cancelled = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if cancelled.is_cancelled() {
                crate::render::clean_up();
                std::process::exit(Exit::Failed as i32);
            }
            cancelled.cancel();
            let cause = "stopping at the next safe point; the next run goes on from there";
            events(Event::Warning(Reason::Interrupted.finding(cause)));
        }
    });
    Ok(token)
}
