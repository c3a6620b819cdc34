//! Runs a renderer with an empty environment, and limits on its time and its output.

use std::{
    env,
    io::{Read, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use crate::model::finding::Finding;

const MAX_MIB: u64 = 64;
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

pub struct Program {
    name: &'static str,
    pub command: Command,
}

pub fn find(name: &str) -> Result<PathBuf, Finding> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path)
        .map(|it| it.join(name))
        .find(|it| it.is_file())
        .and_then(|it| std::path::absolute(it).ok());
    found.ok_or_else(|| {
        Finding::new(format!("it needs the program {name}, which is not on PATH"))
            .remedy(format!("install {name}, or use repot's image"))
    })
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
        Ok(Self { name, command })
    }

    pub fn online(mut self) -> Self {
        self.command.envs(
            NETWORK
                .iter()
                .filter_map(|key| Some((key, env::var_os(key)?))),
        );
        self
    }

    /// Gives its output. The error's details are what it said.
    pub fn run(mut self, input: &[u8], timeout: Duration) -> Result<Vec<u8>, Finding> {
        let failed = |how: &str| Finding::new(format!("{} {how}", self.name));
        self.command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        #[cfg(target_os = "linux")]
        // SAFETY: `prctl` is a bare system call, which is safe between fork and exec.
        unsafe {
            self.command.pre_exec(|| {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            });
        }
        let mut child = self
            .command
            .spawn()
            .map_err(|error| failed(&format!("cannot be run: {error}")))?;
        let (sender, streams) = mpsc::channel();
        let (stdin, input) = (child.stdin.take(), input.to_owned());
        thread::spawn(move || stdin.map(|mut it| it.write_all(&input)));
        let pipes: [Option<Box<dyn Read + Send>>; 2] = [
            child.stdout.take().map(|it| Box::new(it) as _),
            child.stderr.take().map(|it| Box::new(it) as _),
        ];
        for (index, pipe) in pipes.into_iter().flatten().enumerate() {
            let sender = sender.clone();
            thread::spawn(move || {
                let mut bytes = Vec::new();
                let _ = pipe.take((MAX_MIB << 20) + 1).read_to_end(&mut bytes);
                sender.send((index, bytes))
            });
        }
        let (mut output, deadline) = (
            [Vec::new(), Vec::new()],
            std::time::Instant::now() + timeout,
        );
        let read = (0..2).try_for_each(|_| {
            match streams
                .recv_timeout(deadline.saturating_duration_since(std::time::Instant::now()))
            {
                Err(_) => Err(failed(&format!(
                    "did not end within {}",
                    humantime::format_duration(timeout)
                ))
                .remedy("raise --render-timeout, if it needs longer")),
                Ok((_, bytes)) if bytes.len() as u64 > MAX_MIB << 20 => Err(failed(&format!(
                    "wrote more than the limit of {MAX_MIB} MiB"
                ))),
                Ok((index, bytes)) => {
                    output[index] = bytes;
                    Ok(())
                }
            }
        });
        if read.is_err() {
            // SAFETY: it takes no pointer. The child has not been waited for, so the group is still its own.
            unsafe { libc::killpg(child.id().cast_signed(), libc::SIGKILL) };
        }
        let status = child.wait();
        read?;
        let [stdout, stderr] = output;
        if status.is_ok_and(|it| it.success()) {
            return Ok(stdout);
        }
        let said = String::from_utf8_lossy(&stderr);
        let mut lines = said
            .lines()
            .map(str::trim)
            .filter(|it| {
                !it.is_empty()
                    && !it.starts_with("Use --debug")
                    && !it.starts_with("level=")
                    && !it.starts_with("# Warning")
            })
            .take(12)
            .map(|it| format!("{:.600}", it.trim_start_matches("Error: ")));
        Err(failed(&format!("failed: {}", lines.next().unwrap_or_default())).details(lines))
    }
}
