//! Runs a renderer with an empty environment, and limits on its time, its memory and its output.

use std::{
    env, fs,
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::model::prelude::*;

const MAX_MIB: u64 = 64;
/// How much of a program's complaint is looked at.
const MOST_SAID: usize = 1 << 20;
/// The time between two looks at whether to stop it.
const GLANCE: Duration = Duration::from_millis(25);
/// How many a program may keep busy.
const CORES: u64 = 2;
/// What a download needs of the environment.
const NETWORK: [&str; 8] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
];

/// Helm tells these failures apart by its words alone. They are read here and nowhere else.
const COMPLAINTS: [(&str, Reason); 4] = [
    ("not locate a version matching", Reason::NoChartVersion),
    ("unable to locate any tags", Reason::NoChartVersion),
    ("resource mapping not found", Reason::UnknownKind),
    ("failed to parse ", Reason::InvalidYaml),
];

/// The process groups that run, none of whose leaders has been waited for. It is `None` once the process ends.
static GROUPS: Mutex<Option<Vec<u32>>> = Mutex::new(Some(Vec::new()));

/// For each run of a program.
#[derive(Clone, Copy)]
pub struct Limits {
    pub time: Duration,
    pub memory: ByteSize,
}

/// What a program is run for, which decides its share of the limits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Render,
    /// Helm holds a repository's whole index in memory.
    Download,
    /// A download that the render can do without.
    Refresh,
}

impl Purpose {
    fn share_of(self, Limits { time, memory }: Limits) -> Limits {
        Limits {
            time: time / if self == Self::Refresh { 4 } else { 1 },
            memory: ByteSize(
                memory
                    .0
                    .saturating_mul(if self == Self::Render { 1 } else { 2 }),
            ),
        }
    }

    fn remedy_for_memory(self) -> &'static str {
        match self {
            Self::Render => "raise --render-memory, unless a template loops",
            _ => {
                "raise --render-memory, of which a download may take twice, or take the chart from an OCI registry, which has no index"
            }
        }
    }
}

pub struct Program {
    name: &'static str,
    pub purpose: Purpose,
    pub command: Command,
}

/// A program that has ended by itself.
pub struct Ended {
    name: &'static str,
    pub code: Option<i32>,
    stdout: Vec<u8>,
    pub said: String,
}

pub fn find(name: &str) -> Result<PathBuf, Finding> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path)
        .map(|folder| folder.join(name))
        .find(|file| file.is_file())
        .and_then(|file| std::path::absolute(file).ok());
    found.ok_or_else(|| {
        Reason::RendererMissing
            .finding(format!("it needs the program {name}, which is not on PATH"))
            .remedy(format!("install {name}, or use repot's image"))
    })
}

/// Ends every program with all that it has started, and lets no other begin.
pub fn end_all() {
    let mut groups = GROUPS.lock();
    groups.take().into_iter().flatten().for_each(kill);
}

fn kill(group: u32) {
    // SAFETY: it takes no pointer. The leader has not been waited for, so the group is still its own.
    unsafe { libc::killpg(group.cast_signed(), libc::SIGKILL) };
}

pub fn stopped() -> Finding {
    Reason::Interrupted.finding("the render was stopped")
}

impl Program {
    /// `home` is an empty folder, so that it finds no plugin and no setting.
    pub fn new(name: &'static str, home: &Path) -> Result<Self, Finding> {
        let mut command = Command::new(find(name)?);
        command
            .env_clear()
            .env("HOME", home)
            .env("TMPDIR", home)
            .current_dir(home)
            .process_group(0);
        Ok(Self {
            name,
            purpose: Purpose::Render,
            command,
        })
    }

    pub fn online(mut self) -> Self {
        self.command.envs(
            NETWORK
                .iter()
                .filter_map(|key| Some((key, env::var_os(key)?))),
        );
        self
    }

    pub fn run(
        mut self,
        input: &[u8],
        limits: Limits,
        stop: &CancellationToken,
    ) -> Result<Ended, Finding> {
        let mut child = self.spawn(limits)?;
        let read = self.exchange(&mut child, input, self.purpose.share_of(limits), stop);
        if let Some(groups) = &mut *GROUPS.lock() {
            groups.retain(|group| *group != child.id());
        }
        if read.is_err() {
            kill(child.id());
        }
        let code = child.wait().ok().and_then(|status| status.code());
        let [stdout, stderr] = read?;
        let said = String::from_utf8_lossy(&stderr[..stderr.len().min(MOST_SAID)]).into_owned();
        Ok(Ended {
            name: self.name,
            code,
            stdout,
            said,
        })
    }

    fn failed(&self, how: &str) -> Finding {
        Reason::RenderFailed.finding(format!("{} {how}", self.name))
    }

    /// Its own children inherit the limit on processor time, which ends those that outlive a killed repot.
    fn spawn(&mut self, limits: Limits) -> Result<Child, Finding> {
        let memory = limits.memory.as_u64();
        let seconds = (limits.time.as_secs() + 1) * CORES * 2;
        self.command
            // Go collects its garbage before the limit only if it is told of one.
            .env("GOMEMLIMIT", (memory / 4 * 3).to_string())
            .env("GOMAXPROCS", CORES.to_string())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // SAFETY: these are bare system calls, which are safe between fork and exec.
        unsafe {
            self.command.pre_exec(move || {
                #[cfg(target_os = "linux")]
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                let limit = libc::rlimit {
                    rlim_cur: seconds,
                    rlim_max: seconds,
                };
                // It fails where a lower limit holds already.
                libc::setrlimit(libc::RLIMIT_CPU, &raw const limit);
                Ok(())
            });
        }
        let mut groups = GROUPS.lock();
        let groups = groups.as_mut().ok_or_else(stopped)?;
        let child = self.command.spawn();
        let child = child.map_err(|error| self.failed(&format!("cannot be run: {error}")))?;
        groups.push(child.id());
        Ok(child)
    }

    /// Gives it the input, and takes its stdout and its stderr.
    fn exchange(
        &self,
        child: &mut Child,
        input: &[u8],
        Limits { time, memory }: Limits,
        stop: &CancellationToken,
    ) -> Result<[Vec<u8>; 2], Finding> {
        let (sender, streams) = mpsc::channel();
        let (stdin, input) = (child.stdin.take(), input.to_owned());
        thread::spawn(move || stdin.map(|mut pipe| pipe.write_all(&input)));
        let pipes: [Option<Box<dyn Read + Send>>; 2] = [
            child.stdout.take().map(|pipe| Box::new(pipe) as _),
            child.stderr.take().map(|pipe| Box::new(pipe) as _),
        ];
        for (index, pipe) in pipes.into_iter().flatten().enumerate() {
            let sender = sender.clone();
            thread::spawn(move || {
                let mut bytes = Vec::new();
                let _ = pipe.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes);
                sender.send((index, bytes))
            });
        }
        let (mut output, began) = ([None, None], Instant::now());
        while output.contains(&None) {
            match streams.recv_timeout(GLANCE) {
                Ok((_, bytes)) if bytes.len() as u64 > MAX_MIB << 20 => {
                    return Err(self.failed(&format!("wrote more than the limit of {MAX_MIB} MiB")));
                }
                Ok((index, bytes)) => output[index] = Some(bytes),
                Err(_) if stop.is_cancelled() => return Err(stopped()),
                Err(_) if began.elapsed() > time => {
                    let how = format!("did not end within {}", humantime::format_duration(time));
                    let remedy = "raise --render-timeout, if it needs longer";
                    return Err(self.failed(&how).remedy(remedy));
                }
                Err(_) if memory_of(child.id()) > memory.as_u64() => {
                    return Err(self
                        .failed(&format!("needs more memory than the limit of {memory}"))
                        .remedy(self.purpose.remedy_for_memory()));
                }
                Err(_) => {}
            }
        }
        Ok(output.map(Option::unwrap_or_default))
    }
}

/// The bytes that a process and its descendants have in use. No `setrlimit` can stand in for this look: Go
/// reserves far more addresses than it uses, and Linux does not count what is then mapped over those.
fn memory_of(process: u32) -> u64 {
    let folder = PathBuf::from(format!("/proc/{process}"));
    let status = fs::read_to_string(folder.join("status")).unwrap_or_default();
    let own = status.lines().find_map(|line| {
        let kib = line.strip_prefix("RssAnon:")?.trim_end_matches("kB");
        kib.trim().parse::<u64>().ok()
    });
    let tasks = fs::read_dir(folder.join("task"));
    let threads = tasks.into_iter().flatten().flatten();
    let children: String = threads
        .filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok())
        .collect();
    let children = children.split_whitespace().filter_map(|id| id.parse().ok());
    own.unwrap_or_default() * 1024 + children.map(memory_of).sum::<u64>()
}

impl Ended {
    /// The error has all that it said. A cut could go through a secret, so that waits until those are hidden.
    pub fn output(self) -> Result<Vec<u8>, Finding> {
        if self.code == Some(0) {
            return Ok(self.stdout);
        }
        let is_noise = |line: &str| {
            ["Use --debug", "level=", "# Warning"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let mut lines = (self.said.lines().map(str::trim))
            .filter(|line| !line.is_empty() && !is_noise(line))
            .map(|line| line.trim_start_matches("Error: ").to_owned());
        let first = lines.next().unwrap_or_default();
        let known = COMPLAINTS.iter().find(|(words, _)| first.contains(words));
        let reason = known.map_or(Reason::RenderFailed, |(_, reason)| *reason);
        let cause = format!("{} failed: {first}", self.name);
        Err(reason.finding(cause).details(lines))
    }
}
