//! Running rsync, and reading what it says.

use std::{
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    os::unix::{ffi::OsStrExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
};

use rustix::process::{Signal, set_parent_process_death_signal};

use super::{
    failure::{Failure, Result, is_change, is_full},
    meter::Meter,
    tree::{ROOT, Trees},
};
use crate::model::mover::MoverFailure;

const OPTIONS: [&str; 10] = [
    "-aHXXS",
    "--numeric-ids",
    // Times count to the nanosecond.
    "--modify-window=-1",
    // A file that is there has been mended.
    "--size-only",
    // What a killed mover leaves of a file is kept, and mended by the next.
    "--inplace",
    "--files-from=-",
    "--from0",
    "--info=progress2,flist2",
    "--no-human-readable",
    // A blank line for each path, as a sign of life.
    "--out-format= ",
];

/// ACLs travel as the extended attributes that they are, which also works in a build without `-A`.
const ATTRIBUTES: [&str; 3] = [
    "--filter=-x security.selinux",
    "--filter=+x system.posix_acl_*",
    "--filter=-x system.*",
];

/// Copies these paths, the folders above them, and all that is directly in the root. Without
/// a list, it copies the whole tree, onto an empty target.
pub fn run(trees: &Trees, paths: Option<Vec<PathBuf>>) -> Result<()> {
    let failed = |error: io::Error| Failure::other(format!("cannot run rsync: {error}"));
    let mut child = command(trees, paths.is_none()).spawn().map_err(failed)?;
    let pipes = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (Some(list), Some(progress), Some(errors)) = pipes else {
        unreachable!("all three are piped");
    };
    let complaints = thread::scope(|scope| {
        // If rsync stops reading, its exit status says why.
        scope.spawn(|| send(list, paths.unwrap_or_default()));
        scope.spawn(|| follow(progress, trees.meter));
        Complaints::read(errors, trees.job.is_live)
    });
    let status = child.wait().map_err(failed)?;
    match (status.code(), complaints.failure) {
        (Some(0), _) => Ok(()),
        (_, Some(failure)) => Err(failure),
        // Some files were not copied, or have vanished.
        (Some(23 | 24), None) if trees.job.is_live => Ok(()),
        (_, None) => Err(Failure::other(format!(
            "rsync ended with {status}: {}",
            complaints.first
        ))),
    }
}

fn command(trees: &Trees, is_whole: bool) -> Command {
    let mut command = Command::new("rsync");
    command.args(OPTIONS).args(ATTRIBUTES).env("LC_ALL", "C");
    command.args(
        trees
            .ignored
            .iter()
            .map(|name| format!("--exclude=/{name}")),
    );
    if is_whole {
        // rsync copies while it walks, but reads a list to its end first. And it would truncate
        // each "whole" file, which makes ext4 write them out one by one. Where files exist, its
        // other way would read them regardless of the bandwidth.
        command.args(["--recursive", "--no-whole-file"]);
    }
    if trees.job.is_live {
        command.arg("--ignore-missing-args");
    }
    if let Some(bandwidth) = trees.meter.bandwidth {
        command.arg(format!("--bwlimit={}", (bandwidth / 1024).max(1)));
    }
    command.args([trees.from.join(""), trees.to.join("")]);
    command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command
}

fn send(list: impl Write, paths: Vec<PathBuf>) -> io::Result<()> {
    let mut list = BufWriter::new(list);
    let is_deep = |path: &PathBuf| path.components().count() > 2;
    for path in [Path::new(ROOT).to_owned()]
        .into_iter()
        .chain(paths.into_iter().filter(is_deep))
    {
        list.write_all(path.as_os_str().as_bytes())?;
        list.write_all(&[0])?;
    }
    list.flush()
}

/// Reads lines such as `1024 3% 1.00MB/s 0:00:01 (xfr#2, to-chk=5/9)`, whose counts are sums.
fn follow(progress: impl Read, meter: &Meter) {
    let (mut files, mut bytes) = (0, 0);
    let lines = BufReader::new(progress)
        .split(b'\r')
        .map_while(io::Result::ok);
    for line in lines {
        let line = String::from_utf8_lossy(&line);
        let number = |text: &str| text.trim_start().split([' ', ',']).next()?.parse().ok();
        let sent = line.contains('%').then(|| number(&line)).flatten();
        let ended = line.split_once("xfr#").and_then(|(_, rest)| number(rest));
        let (ended, sent) = (ended.unwrap_or(0).max(files), sent.unwrap_or(0).max(bytes));
        meter.advance(ended - files, sent - bytes);
        (files, bytes) = (ended, sent);
    }
}

#[derive(Default)]
struct Complaints {
    first: String,
    failure: Option<Failure>,
}

impl Complaints {
    /// A failed system call reads `rsync: [ROLE] WHAT: ERROR (NUMBER)`.
    fn read(errors: impl Read, is_live: bool) -> Self {
        let mut all = Self::default();
        for line in BufReader::new(errors)
            .split(b'\n')
            .map_while(io::Result::ok)
        {
            let line = String::from_utf8_lossy(&line).into_owned();
            if all.first.is_empty() {
                all.first.clone_from(&line);
            }
            let number = line
                .strip_suffix(')')
                .and_then(|rest| rest.rsplit_once('('));
            let error = number.and_then(|(_, number)| number.parse().ok());
            let error = error.filter(|_| line.starts_with("rsync: "));
            let Some(error) = error.map(io::Error::from_raw_os_error) else {
                continue;
            };
            let kind = match error.kind() {
                _ if is_live && is_change(&error) => continue,
                _ if is_full(&error) => Some(MoverFailure::Full),
                io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => continue,
                _ if line.starts_with("rsync: [sender]") => Some(MoverFailure::Unreadable),
                _ => None,
            };
            if all
                .failure
                .as_ref()
                .is_none_or(|known| known.kind.is_none() && kind.is_some())
            {
                all.failure = Some(Failure::new(kind, line));
            }
        }
        all
    }
}
