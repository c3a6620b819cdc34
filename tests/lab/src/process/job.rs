//! A supervised program that runs once, to its end or until it is dropped.

use std::ffi::OsString;
use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use super::Folder;

/// Prints the program's exit status. That, or the end of stdin, kills the whole group.
const SUPERVISOR: &str = r#"
trap '' HUP
log=$1
shift
"$@" </dev/null >>"$log" 2>&1 &
job=$!
exec 3<&0
{
    read -r _ <&3
    kill -s KILL 0
} &
wait "$job"
echo $?
kill -s KILL 0
"#;

pub(crate) struct Job(Child);

impl Job {
    /// `line` is the program and its arguments. `path` is its `PATH`.
    pub fn start(folder: &Folder, line: &[OsString], path: OsString, log: &Path) -> Result<Self> {
        let supervisor = Command::from(folder.command("/bin/sh"))
            .args(["-c", SUPERVISOR, "supervisor"])
            .arg(log)
            .args(line)
            .env("PATH", path)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(folder.lease()?)
            .process_group(0)
            .spawn();
        Ok(Self(supervisor.context("cannot run sh")?))
    }

    /// Waits for the program. A signal gives 128 plus its number.
    pub async fn exit_code(&mut self) -> Result<i32> {
        let answers = self.0.stdout.take().context("the job has been awaited")?;
        let answer = BufReader::new(answers).lines().next_line().await?;
        self.kill().await;
        Ok(answer.context("the supervisor was killed")?.parse()?)
    }

    pub async fn kill(&mut self) {
        // `wait` closes stdin first.
        let _ = self.0.wait().await;
    }
}
