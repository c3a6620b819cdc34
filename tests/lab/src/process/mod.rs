//! Processes, folders and ports that end with their owner.
//!
//! A static is never dropped and SIGKILL runs no code, so cleaning up is left to small shells that
//! wait for the end of a pipe. They have process groups of their own, out of Ctrl-C's reach.

mod folder;
mod job;
mod port;
mod server;

use std::process::Command;

use anyhow::{Context, Result, ensure};

pub(crate) use folder::Folder;
pub(crate) use job::Job;
pub use port::Port;
pub(crate) use server::Server;

/// Runs a command to its end and returns its standard output.
pub(crate) fn run(command: &mut Command) -> Result<String> {
    let mut line = command.get_program().to_owned();
    for argument in command.get_args() {
        line.push(" ");
        line.push(argument);
    }
    let line = line.display();
    let output = command
        .output()
        .with_context(|| format!("cannot run `{line}`"))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "`{line}` ended with {}:\n{stdout}{stderr}",
        output.status
    );
    Ok(stdout.into_owned())
}
