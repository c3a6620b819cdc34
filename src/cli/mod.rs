//! The commands: thin shells that give one engine its settings and a client identity.

mod apply;
mod args;
mod render;
mod sync;

use std::{process::ExitCode, sync::Arc};

use anyhow::Context;
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing_subscriber::{
    filter::{LevelFilter, Targets},
    prelude::*,
};

use crate::{
    model::{
        event::{Event, Sink},
        finding::Finding,
    },
    report::Terminal,
    source::git,
};
use args::{Arguments, Command};

/// How a command ended, when it has said all there is to say.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    WrongUsage = 2,
}

/// Runs repot with the arguments of this process. Call it once, from `main`.
#[must_use]
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let terminal = Arc::new(Terminal::default());
    let exit = run(arguments, &terminal).unwrap_or_else(|error| {
        terminal.error(
            &error
                .downcast()
                .unwrap_or_else(|other| Finding::new(format!("{other:#}"))),
        );
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}

fn run(
    Arguments {
        cluster,
        verbose,
        command,
    }: Arguments,
    terminal: &Arc<Terminal>,
) -> anyhow::Result<Exit> {
    // Other crates log bodies, which may be Secrets.
    let targets = Targets::new().with_target(
        "repot",
        if verbose {
            LevelFilter::DEBUG
        } else {
            LevelFilter::OFF
        },
    );
    tracing_subscriber::registry()
        .with(
            tracing_subscriber::fmt::layer()
                .with_ansi(false)
                .with_writer(std::io::stderr),
        )
        .with(targets)
        .init();
    #[expect(deprecated, reason = "kube and reqwest take the process's provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // SAFETY: only the runtime's threads use libgit2, and it starts below.
    unsafe { git::set_timeouts() }.context("cannot set up Git")?;

    let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
    let exit = match command {
        Command::Render(it) => render::run(&it, terminal),
        Command::Apply(it) => runtime.block_on(apply::run(it, cluster, terminal)),
        Command::Sync(it) => runtime.block_on(sync::run(*it, cluster, terminal)),
    };
    // A fetch that hangs must not keep the process.
    runtime.shutdown_background();
    exit
}

fn sink(terminal: &Arc<Terminal>) -> Sink {
    let terminal = terminal.clone();
    Arc::new(move |event| terminal.show(&event))
}

/// A token that SIGTERM or SIGINT cancels. A second signal ends the process where it stands.
fn shutdown(events: Sink) -> anyhow::Result<CancellationToken> {
    let token = CancellationToken::new();
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    let cancelled = token.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
            if cancelled.is_cancelled() {
                std::process::exit(Exit::Failed as i32);
            }
            events(Event::Warning(Finding::new(
                "stopping at the next safe point; the next run goes on from there",
            )));
            cancelled.cancel();
        }
    });
    Ok(token)
}
