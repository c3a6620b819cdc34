//! The commands: thin shells that give one engine its settings and a client identity.

mod apply;
mod approve;
mod args;
mod controller;
mod flags;
mod guard;
mod import;
mod mover;
mod output;
mod own_pod;
mod plan;
mod process;
mod profile;
mod render;
mod spec;
mod status;
mod steer;
mod sync;
mod ui;

use std::process::ExitCode;

use anyhow::Context;
use clap::{CommandFactory, Parser};

use self::{
    args::{Arguments, Command},
    flags::ClusterFlags,
    output::Output,
    process::{Exit, shutdown},
};
use crate::{model::prelude::*, source::git};

/// Runs repot with the arguments of this process. Call it once, from `main`.
#[must_use]
pub fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output::install(&arguments);
    let exit = run(arguments, &output).unwrap_or_else(|error| {
        output.error(&error.downcast().unwrap_or_else(|other| {
            let cause = format!("{other:#}");
            Reason::LocalFailure.finding(cause)
        }));
        Exit::Failed
    });
    ExitCode::from(exit as u8)
}

fn run(arguments: Arguments, output: &Output) -> anyhow::Result<Exit> {
    #[expect(deprecated, reason = "kube and reqwest take the process's provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    // SAFETY: only the runtime's threads use libgit2, and it starts below.
    unsafe { git::register_transport() }.context("cannot set up Git")?;

    // glibc would give each thread a heap of its own, and none of them back. And once a large block
    // has been freed, it would take the next ones from that heap too. Gzip's tables have to be over
    // the threshold: they are aligned, and so each would leave a hole that the next does not fit.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointer, and no other thread runs yet.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
    let runtime = tokio::runtime::Runtime::new().context("cannot start")?;
    let (command, cluster) = (arguments.command, arguments.cluster);
    // The others end at a safe point of their own.
    let is_brief = !matches!(
        command,
        Command::Apply(_)
            | Command::Sync(_)
            | Command::Controller(_)
            | Command::Guard(_)
            | Command::Mover(_)
            | Command::Leave(_)
    );
    let is_endless = matches!(command, Command::Ui(_));
    let work = Box::pin(dispatch(command, cluster, output));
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

async fn dispatch(
    command: Command,
    cluster: ClusterFlags,
    output: &Output,
) -> anyhow::Result<Exit> {
    match command {
        Command::Plan(given) => plan::run(*given, &cluster, output).await,
        Command::Profile(given) => profile::run(&given, &cluster, output).await,
        Command::Import(given) => import::run(given, &cluster, output).await,
        Command::Ui(given) => ui::run(&given, &cluster, output).await,
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "repot", &mut script);
            output::print(&String::from_utf8_lossy(&script))
        }
        Command::Render(given) => render::run(&given, cluster.namespace.as_deref(), output).await,
        Command::Manifests(given) => render::manifests(given, cluster.namespace, output),
        Command::Apply(given) => Box::pin(apply::run(given, &cluster, output)).await,
        Command::Sync(given) => Box::pin(sync::run(*given, &cluster, output)).await,
        Command::Controller(given) => controller::run(given, &cluster, output).await,
        Command::Guard(given) => guard::run(given, &cluster, output).await,
        Command::Mover(given) => mover::run(given, output).await,
        Command::Status(given) => status::run(&given, &cluster, output).await,
        Command::Reconcile(given) => steer::reconcile(&given, &cluster, output).await,
        Command::Approve(given) => approve::run(&given, &cluster, output).await,
        Command::Suspend(given) => steer::pause(&given.name, true, &cluster, output).await,
        Command::Resume(given) => steer::pause(&given.name, false, &cluster, output).await,
        Command::Leave(given) => steer::leave(&given.name, &cluster, output).await,
    }
}
