//! Runs a program on a lab, and reads what it costs from `/proc` and from the audit log.

use std::{
    collections::BTreeMap,
    fmt, fs,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::Lab;
use tempfile::TempDir;

pub const REPOT: &str = env!("CARGO_BIN_EXE_repot");
const OWN_TIMES: usize = 13;
const CHILDRENS_TIMES: usize = 15;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub requests: usize,
    /// The CPU time of etcd, the API server and the controller manager meanwhile.
    pub cluster_seconds: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:6.2} s {:6.2} s CPU {:5.0} MiB {:6} requests {:6.2} s in the cluster",
            self.seconds, self.cpu_seconds, self.peak_mib, self.requests, self.cluster_seconds
        )
    }
}

/// What the meters showed when a measurement began.
#[derive(Clone, Copy)]
struct Start {
    requests: usize,
    cpu_seconds: f64,
    cluster_seconds: f64,
    time: Instant,
}

impl Start {
    fn now(lab: &Lab, cpu_seconds: f64) -> Self {
        Self {
            requests: lab.requests().len(),
            cpu_seconds,
            cluster_seconds: cluster_seconds(lab),
            time: Instant::now(),
        }
    }
}

/// The CPU time of the servers that run in the lab's folder.
fn cluster_seconds(lab: &Lab) -> f64 {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let is_server = |process: &PathBuf| {
        fs::read_link(process.join("cwd")).ok().as_deref() == lab.kubeconfig().parent()
    };
    let servers = processes.map(|entry| entry.path()).filter(is_server);
    servers.map(|server| times(&server, OWN_TIMES)).sum()
}

/// The sum of a user time in a process's `stat`, and the system time after it.
fn times(process: &Path, field: usize) -> f64 {
    let stat = fs::read_to_string(process.join("stat")).unwrap_or_default();
    let ticks = stat.split_whitespace().skip(field).take(2);
    ticks.filter_map(|it| it.parse::<f64>().ok()).sum::<f64>() / 100.0
}

/// It is killed on drop, and with the benchmark.
pub struct Process {
    child: Child,
    home: TempDir,
    start: Start,
}

impl Process {
    pub fn start(lab: &Lab, program: impl AsRef<Path>, arguments: &[&str]) -> Result<Self> {
        let home = TempDir::new()?;
        let mut command = Command::new(program.as_ref());
        command
            .args(arguments)
            .current_dir(&home)
            .env_clear()
            .env("KUBECONFIG", lab.kubeconfig())
            .env("PATH", lab::renderers_path()?)
            .envs(["HOME", "TMPDIR"].map(|it| (it, home.path())));
        // SAFETY: `prctl` may be called after a fork.
        unsafe {
            command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let start = Start::now(lab, 0.0);
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(home.path().join("log"))?)
            .spawn()?;
        Ok(Self { child, home, start })
    }

    /// It starts there too.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    fn in_proc(&self) -> PathBuf {
        format!("/proc/{}", self.child.id()).into()
    }

    /// `None` once it has ended.
    pub fn peak_mib(&self) -> Option<f64> {
        let status = fs::read_to_string(self.in_proc().join("status")).ok()?;
        Some(
            status
                .split_once("VmHWM:")?
                .1
                .split_whitespace()
                .next()?
                .parse::<f64>()
                .ok()?
                / 1024.0,
        )
    }

    pub fn cpu_seconds(&self) -> f64 {
        times(&self.in_proc(), OWN_TIMES)
    }

    /// That of the programs which it has run to their end.
    pub fn programs_cpu_seconds(&self) -> f64 {
        times(&self.in_proc(), CHILDRENS_TIMES)
    }

    /// What a running process takes for something to happen.
    pub fn cost_of(&self, lab: &Lab, event: impl FnOnce() -> Result<()>) -> Result<Cost> {
        let start = Start::now(lab, self.cpu_seconds());
        event()?;
        self.cost_since(lab, start)
    }

    /// What it has taken since it started.
    pub fn cost(&self, lab: &Lab) -> Result<Cost> {
        self.cost_since(lab, self.start)
    }

    fn cost_since(&self, lab: &Lab, start: Start) -> Result<Cost> {
        let peak_mib = self
            .peak_mib()
            .with_context(|| format!("it has ended: {}", self.log()))?;
        Ok(self.with_peak(lab, start, peak_mib))
    }

    fn with_peak(&self, lab: &Lab, start: Start, peak_mib: f64) -> Cost {
        Cost {
            seconds: start.time.elapsed().as_secs_f64(),
            cpu_seconds: self.cpu_seconds() - start.cpu_seconds,
            cluster_seconds: cluster_seconds(lab) - start.cluster_seconds,
            peak_mib,
            requests: lab.requests()[start.requests..]
                .iter()
                .filter(|it| !is_background(it))
                .count(),
        }
    }
}

/// A watch, or the renewal of the leader's Lease.
fn is_background(request: &lab::Request) -> bool {
    request.verb == "watch" || request.name == "repot-controller"
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Runs a program to its end, which must be a success.
pub fn run(lab: &Lab, program: impl AsRef<Path>, arguments: &[&str]) -> Result<Cost> {
    let (mut process, mut peak_mib) = (Process::start(lab, program, arguments)?, 0.0);
    while let Some(peak) = process.peak_mib() {
        peak_mib = peak;
        sleep(Duration::from_millis(4));
    }
    let cost = process.with_peak(lab, process.start, peak_mib);
    ensure!(
        process.child.wait()?.success(),
        "{arguments:?} failed: {:.2000}",
        process.log()
    );
    Ok(cost)
}

/// The cost of the round with the middle time.
pub fn median(rounds: usize, round: impl FnMut(usize) -> Result<Cost>) -> Result<Cost> {
    let mut costs = (0..rounds).map(round).collect::<Result<Vec<_>>>()?;
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    Ok(costs[rounds / 2])
}

/// Polls for as long as the largest case may take.
pub fn until(what: &str, period: Duration, mut holds: impl FnMut() -> bool) -> Result<()> {
    let start = Instant::now();
    while !holds() {
        ensure!(
            start.elapsed() < Duration::from_mins(20),
            "waited in vain for {what}"
        );
        sleep(period);
    }
    Ok(())
}

pub fn row(name: &str, value: impl fmt::Display) {
    println!("  {name:44} {value}");
}

/// Shows what the newest requests were for.
pub fn tally(lab: &Lab, newest: usize) {
    let (requests, mut counts) = (lab.requests(), BTreeMap::<_, usize>::new());
    let counted = requests.iter().rev().filter(|it| !is_background(it));
    for it in counted.take(newest) {
        let verb = if it.dry_run { "try" } else { &it.verb };
        *counts.entry((&it.resource, verb)).or_default() += 1;
    }
    let counts = counts.iter();
    let words = counts.map(|((resource, verb), count)| format!("{count} {verb} {resource}"));
    println!("      {}", words.collect::<Vec<_>>().join(", "));
}

pub fn compare(case: &str, usual: Cost, large: Cost) {
    #[expect(clippy::cast_precision_loss, reason = "the counts are small")]
    let requests = large.requests as f64 / usual.requests as f64;
    row(
        case,
        format_args!(
            "{large}  time x{:.1}, CPU x{:.1}, memory x{:.1}, requests x{requests:.1}, cluster x{:.1}",
            large.seconds / usual.seconds,
            large.cpu_seconds / usual.cpu_seconds,
            large.peak_mib / usual.peak_mib,
            large.cluster_seconds / usual.cluster_seconds
        ),
    );
}
