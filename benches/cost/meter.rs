//! Runs a program on a lab, and reads what it costs from `/proc` and from the audit log.

use std::{
    collections::BTreeMap,
    fmt, fs,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use lab::Lab;
use tempfile::TempDir;

pub const REPOT: &str = env!("CARGO_BIN_EXE_repot");

#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    pub cpu_seconds: f64,
    pub peak_mib: f64,
    pub requests: usize,
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:6.2} s {:6.2} s CPU {:5.0} MiB {:6} requests",
            self.seconds, self.cpu_seconds, self.peak_mib, self.requests
        )
    }
}

/// It is killed on drop, and with the benchmark.
pub struct Process {
    child: Child,
    home: TempDir,
    requests_before: usize,
    started: Instant,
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
        let (requests_before, started) = (lab.requests().len(), Instant::now());
        let child = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(fs::File::create(home.path().join("log"))?)
            .spawn()?;
        Ok(Self {
            child,
            home,
            requests_before,
            started,
        })
    }

    /// It starts there too.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.home.path().join("log")).unwrap_or_default()
    }

    fn read(&self, file: &str) -> String {
        fs::read_to_string(format!("/proc/{}/{file}", self.child.id())).unwrap_or_default()
    }

    /// `None` once it has ended.
    pub fn peak_mib(&self) -> Option<f64> {
        let status = self.read("status");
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
        self.times_from(13)
    }

    /// That of the programs which it has run to their end.
    pub fn programs_cpu_seconds(&self) -> f64 {
        self.times_from(15)
    }

    /// The sum of a user time and the system time after it.
    fn times_from(&self, field: usize) -> f64 {
        self.read("stat")
            .split_whitespace()
            .skip(field)
            .take(2)
            .filter_map(|it| it.parse::<f64>().ok())
            .sum::<f64>()
            / 100.0
    }

    /// What a running process takes for something to happen.
    pub fn cost_of(&self, lab: &Lab, event: impl FnOnce() -> Result<()>) -> Result<Cost> {
        let since = (lab.requests().len(), self.cpu_seconds(), Instant::now());
        event()?;
        self.cost_since(lab, since)
    }

    /// What it has taken since it started.
    pub fn cost(&self, lab: &Lab) -> Result<Cost> {
        self.cost_since(lab, (self.requests_before, 0.0, self.started))
    }

    fn cost_since(&self, lab: &Lab, (before, cpu, start): (usize, f64, Instant)) -> Result<Cost> {
        let (seconds, cpu_seconds) = (start.elapsed().as_secs_f64(), self.cpu_seconds() - cpu);
        let peak_mib = self
            .peak_mib()
            .with_context(|| format!("it has ended: {}", self.log()))?;
        Ok(Cost {
            seconds,
            cpu_seconds,
            peak_mib,
            requests: lab.requests()[before..]
                .iter()
                .filter(|it| !is_background(it))
                .count(),
        })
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
    let (seconds, cpu_seconds) = (
        process.started.elapsed().as_secs_f64(),
        process.cpu_seconds(),
    );
    ensure!(
        process.child.wait()?.success(),
        "{arguments:?} failed: {:.2000}",
        process.log()
    );
    Ok(Cost {
        seconds,
        cpu_seconds,
        peak_mib,
        requests: lab.requests().len() - process.requests_before,
    })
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
            "{large}  time x{:.1}, CPU x{:.1}, memory x{:.1}, requests x{requests:.1}",
            large.seconds / usual.seconds,
            large.cpu_seconds / usual.cpu_seconds,
            large.peak_mib / usual.peak_mib
        ),
    );
}
