//! A supervised server that can be stopped, started again and signalled.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, bail};

use super::Folder;
use crate::wait::poll;

/// Sends the server each signal named on stdin and answers with an empty line. The end of stdin
/// kills the server, and the end of the server kills the whole group, its children included.
/// HUP is ignored because the kernel sends it to an orphaned group that has a stopped member.
const SUPERVISOR: &str = r#"
trap '' HUP
log=$1
shift
"$@" </dev/null >>"$log" 2>&1 &
server=$!
exec 3<&0
{
    while read -r signal <&3; do kill -s "$signal" "$server"; echo; done
    kill -s KILL "$server"
} &
wait "$server"
kill -s KILL 0
"#;

pub(crate) struct Server {
    name: &'static str,
    log: PathBuf,
    state: Mutex<State>,
}

struct State {
    command: Command,
    running: Option<Supervisor>,
}

struct Supervisor(Child);

impl Drop for Supervisor {
    fn drop(&mut self) {
        // `wait` closes stdin first.
        let _ = self.0.wait();
    }
}

impl Server {
    /// Prepares a server that runs in `folder`, so relative paths in `arguments` point there.
    pub fn new(
        name: &'static str,
        folder: &Folder,
        program: &Path,
        arguments: &[&str],
        environment: &[(&str, &std::ffi::OsStr)],
    ) -> Result<Self> {
        let log = folder.path().join(format!("{name}.log"));
        let mut command = folder.command("/bin/sh");
        command
            .args(["-c", SUPERVISOR, "supervisor"])
            .args([&log, program])
            .args(arguments)
            .envs(environment.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(folder.lease()?)
            .process_group(0);
        let state = Mutex::new(State {
            command,
            running: None,
        });
        Ok(Self { name, log, state })
    }

    /// Starts the server, in place of a running one, and waits until `ready` succeeds.
    pub fn start(&self, mut ready: impl FnMut() -> Result<()>) -> Result<()> {
        let mut state = self.state();
        state.running = None;
        let mut supervisor = Supervisor(state.command.spawn().context("cannot run sh")?);
        let mut probe = Ok(());
        let started = poll(|| {
            if !matches!(supervisor.0.try_wait(), Ok(None)) {
                return Some(false);
            }
            probe = ready();
            probe.is_ok().then_some(true)
        });
        let problem = match (started, probe) {
            (Some(true), _) => {
                state.running = Some(supervisor);
                return Ok(());
            }
            (None, Err(error)) => format!("did not become ready: {error:#}"),
            _ => "exited".to_owned(),
        };
        bail!("{} {problem}. Its log ends:\n{}", self.name, self.tail())
    }

    /// Kills the server, and returns once it is gone.
    pub fn stop(&self) {
        self.state().running = None;
    }

    /// Returns once the signal has been sent.
    pub fn signal(&self, signal: &str) -> Result<()> {
        let gone = || {
            format!(
                "{} is not running. Its log ends:\n{}",
                self.name,
                self.tail()
            )
        };
        let mut state = self.state();
        let Some(Supervisor(Child {
            stdin: Some(signals),
            stdout: Some(answers),
            ..
        })) = &mut state.running
        else {
            bail!(gone());
        };
        writeln!(signals, "{signal}")
            .and_then(|()| answers.read_exact(&mut [0]))
            .with_context(gone)
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn tail(&self) -> String {
        let log = fs::read(&self.log).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        lines[lines.len().saturating_sub(20)..].join("\n")
    }
}
