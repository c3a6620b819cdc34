//! Executing a test again in namespaces of its own.
//!
//! Nothing is cleaned up, because nothing is made outside them. When their first process ends,
//! the kernel kills the others, and the mounts, files and network go with them.

use std::path::Path;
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

pub(super) fn repeat_test_inside() -> Result<()> {
    let thread = thread::current();
    // The harness names each thread after its test.
    let test = thread.name().context("not called from a test")?;
    let output = Command::new("setpriv")
        // The death of this thread kills `unshare`, and that kills the first process inside.
        .args(["--pdeathsig", "KILL", "unshare", "--fork", "--kill-child"])
        .args(["--net", "--mount", "--pid", "--ipc", "--uts"])
        .args(["--propagation", "private", "--mount-proc"])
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
