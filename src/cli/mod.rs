//! The commands: thin shells that give one engine its settings and a client identity.

mod apply;
mod args;
mod controller;
mod flags;
mod guard;
mod output;
mod plan;
mod render;
mod spec;
mod status;
mod steer;
mod sync;
mod ui;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::{
    args::{Arguments, Command},
    output::Output,
};
use crate::{
    model::{Event, Finding, Sink},
    source::git,
};

/// How a command ended, when it has said all there is to say.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    WrongUsage = 2,
    Changes = 3,
}

/// Runs repot with the arguments of this process. Call it once, from `main`.
#[must_use]
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output::install(&arguments);
    let exit = run(arguments, &output).unwrap_or_else(|error| {
        output.error(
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
        cluster, command, ..
    }: Arguments,
    output: &Output,
) -> anyhow::Result<Exit> {
    #[expect(deprecated, reason = "kube and reqwest take the process's provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // SAFETY: only the runtime's threads use libgit2, and it starts below.
    unsafe { git::register_transport() }.context("cannot set up Git")?;

    // glibc would give each thread a heap of its own, and none of them back.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
    // The others end at a safe point of their own.
    let is_brief = !matches!(
        command,
        Command::Apply(_)
            | Command::Sync(_)
            | Command::Controller(_)
            | Command::Guard(_)
            | Command::Leave(_)
    );
    let is_endless = matches!(command, Command::Ui(_));
    let work = async {
        match command {
            Command::Plan(it) => plan::run(*it, &cluster, output).await,
            Command::Ui(it) => ui::run(&it, &cluster, output).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "repot", &mut script);
                output::print(&String::from_utf8_lossy(&script))
            }
            Command::Render(it) => render::run(&it, cluster.namespace.as_deref(), output).await,
            Command::Manifests(it) => render::manifests(it, cluster.namespace, output),
            Command::Apply(it) => apply::run(it, &cluster, output).await,
            Command::Sync(it) => Box::pin(sync::run(*it, &cluster, output)).await,
            Command::Controller(it) => controller::run(it, &cluster, output).await,
            Command::Guard(it) => guard::run(it, &cluster, output).await,
            Command::Status(it) => status::run(&it, &cluster, output).await,
            Command::Reconcile(it) => steer::reconcile(&it, &cluster, output).await,
            Command::Suspend(it) => steer::pause(&it.name, true, &cluster, output).await,
            Command::Resume(it) => steer::pause(&it.name, false, &cluster, output).await,
            Command::Leave(it) => steer::leave(&it.name, &cluster, output).await,
        }
    };
    let work = Box::pin(work);
    let exit = runtime.block_on(async {
        if !is_brief {
            return work.await;
        }
        match shutdown(std::sync::Arc::new(drop))?
            .run_until_cancelled(work)
            .await
        {
            Some(exit) => exit,
            None if is_endless => Ok(Exit::Done),
            None => anyhow::bail!("interrupted"),
        }
    });
    // Tasks that are dropped remove their clones. A fetch that hangs must not keep the process.
    runtime.shutdown_timeout(std::time::Duration::from_millis(500));
    crate::render::clean_up();
    exit
}

/// A name that no other process has. A container's host name and process id are the same after a
/// restart, and in its neighbours.
fn instance() -> String {
    format!(
        "{}/{}/{:08x}",
        gethostname::gethostname().display(),
        std::process::id(),
        fastrand::u32(..)
    )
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
                crate::render::clean_up();
                std::process::exit(Exit::Failed as i32);
            }
            cancelled.cancel();
            events(Event::Warning(Finding::new(
                "stopping at the next safe point; the next run goes on from there",
            )));
        }
    });
    Ok(token)
}
