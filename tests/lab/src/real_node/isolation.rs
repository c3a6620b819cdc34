//! Executing a test again in namespaces of its own.
//!
//! Nothing is cleaned up, because nothing is made outside them. When their first process ends,
//! the kernel kills the others, and the mounts, files and network go with them.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, thread};

use anyhow::{Context, Result, ensure};

/// On a tmpfs that only the inside sees. Unlike a variable, it cannot be inherited by mistake.
const MARK: &str = "/run/repot-lab-isolated";

pub(super) const NODE_ADDRESS: &str = "10.244.0.1";
pub(super) const POD_NETWORK: &str = "10.244.0.0/24";
pub(super) const BRIDGE: &str = "lab0";

pub(super) fn is_inside() -> bool {
    Path::new(MARK).exists()
}

/// Runs its arguments as the first process of new mount and PID namespaces.
pub(super) fn ending_with_this_thread() -> Command {
    let mut command = Command::new("setpriv");
    command
        // The death of this thread kills `unshare`, and that kills the first process inside.
        .args(["--pdeathsig", "KILL", "unshare", "--fork", "--kill-child"])
        .args([
            "--mount",
            "--pid",
            "--propagation",
            "private",
            "--mount-proc",
        ]);
    command
}

pub(super) fn repeat_test_inside(variable: Option<(&str, PathBuf)>) -> Result<()> {
    let thread = thread::current();
    // The harness names each thread after its test.
    let test = thread.name().context("not called from a test")?;
    let output = ending_with_this_thread()
        .args(["--net", "--ipc", "--uts"])
        .envs(variable)
        .args(["sh", "-c", include_str!("isolation.sh"), "isolation"])
        .args([MARK, BRIDGE, NODE_ADDRESS])
        .arg(env::current_exe()?)
        .args([test, "--exact", "--include-ignored", "--nocapture"])
        .args(["--color", "never"])
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run setpriv")?;
    // The harness also succeeds when no test has that name.
    let summary = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && summary.contains(" 1 passed;"),
        "{test} did not pass in its namespaces ({}): see above",
        output.status
    );
    Ok(())
}
