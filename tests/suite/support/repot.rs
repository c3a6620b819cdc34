//! Runs the program in a folder of its own, with none of the user's environment.

use std::{
    ffi::OsStr,
    fmt, fs,
    io::Read,
    path::{Path, PathBuf},
    process::{Child, Command},
};

use lab::wait_for;
use tempfile::TempDir;

use super::planned::Planned;

pub struct Repot {
    command: Command,
    folder: TempDir,
    /// The kubeconfig of the plan that is made first.
    planner: Option<PathBuf>,
}

pub struct Running {
    child: Child,
    folder: TempDir,
    planned: Option<Planned>,
}

pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Repot {
    pub fn new(arguments: &[&str]) -> Self {
        let folder = TempDir::new().unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_repot"));
        command
            .env_clear()
            .env("HOME", folder.path())
            .env("TMPDIR", folder.path())
            .current_dir(folder.path());
        Self {
            command,
            folder,
            planner: None,
        }
        .args(arguments)
        .stdin("")
    }

    /// Runs a copy of the program, which stands for another build of the same version.
    pub fn rebuilt(mut self) -> Self {
        let (old, copy) = (&self.command, self.folder().join("repot"));
        // A file that this process had open for writing could be busy in another test's child.
        let copied = Command::new("cp")
            .arg(old.get_program())
            .arg(&copy)
            .status();
        assert!(copied.unwrap().success());
        let mut new = Command::new(copy);
        new.args(old.get_args())
            .env_clear()
            .current_dir(self.folder());
        new.envs(
            old.get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        self.command = new;
        self
    }

    pub fn args(mut self, arguments: &[&str]) -> Self {
        self.command.args(arguments);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Puts Helm, Kustomize, SOPS and git on its `PATH`.
    pub fn equipped(self) -> Self {
        self.env("PATH", lab::renderers_path().unwrap())
    }

    pub fn with_helm(self, script: &str) -> Self {
        self.with_program("helm", script)
    }

    /// Puts a shell script on its `PATH`, as the only program there.
    pub fn with_program(self, name: &str, script: &str) -> Self {
        use std::os::unix::fs::PermissionsExt;
        let repot = self.file(&format!(".bin/{name}"), format!("#!/bin/sh\n{script}"));
        let bin = repot.folder().join(".bin");
        fs::set_permissions(bin.join(name), fs::Permissions::from_mode(0o755)).unwrap();
        repot.env("PATH", bin)
    }

    pub fn files(self, files: &[(&str, impl AsRef<[u8]>)]) -> Self {
        files
            .iter()
            .fold(self, |repot, (name, content)| repot.file(name, content))
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        let path = self.folder().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self
    }

    pub fn stdin(self, text: &str) -> Self {
        self.file(".stdin", text)
    }

    /// Holds an apply against the plan of the same arguments.
    pub fn planned(self, kubeconfig: &Path) -> Self {
        Self {
            planner: Some(kubeconfig.to_owned()),
            ..self
        }
    }

    /// For a run whose cluster changes in ways that no plan can foresee, or whose requests are counted.
    pub fn unplanned(self) -> Self {
        Self {
            planner: None,
            ..self
        }
    }

    fn plan(&self, kubeconfig: &Path) -> Option<Planned> {
        let arguments = self
            .command
            .get_args()
            .map(|it| if it == "apply" { "plan".as_ref() } else { it });
        let mut plan = Command::new(self.command.get_program());
        plan.args(arguments)
            .args(["-o", "json"])
            .current_dir(self.folder())
            .env_clear();
        plan.envs(
            self.command
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        let output = plan.env("KUBECONFIG", kubeconfig).output().unwrap();
        let plan = serde_json::from_slice(&output.stdout);
        Planned::of(
            &plan
                .unwrap_or_else(|_| panic!("no plan: {}", String::from_utf8_lossy(&output.stderr))),
        )
    }

    pub fn spawn(mut self) -> Running {
        let planned = self.planner.as_ref().and_then(|it| self.plan(it));
        self.command.args(planned.is_some().then_some("--verbose"));
        let [stdout, stderr] =
            [".stdout", ".stderr"].map(|name| fs::File::create(self.folder().join(name)).unwrap());
        let stdin = fs::File::open(self.folder().join(".stdin")).unwrap();
        let child = self
            .command
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap();
        Running {
            child,
            folder: self.folder,
            planned,
        }
    }

    /// What it prints where stdout is a terminal.
    pub fn on_terminal(mut self) -> String {
        let pty = nix::pty::openpty(None, None).unwrap();
        let mut child = self.command.stdout(pty.slave).spawn().unwrap();
        drop(self.command);
        let mut bytes = Vec::new();
        // A terminal that has been closed ends with an error.
        let _ = fs::File::from(pty.master).read_to_end(&mut bytes);
        child.wait().unwrap();
        String::from_utf8(bytes).unwrap()
    }

    #[track_caller]
    pub fn run(self) -> Output {
        self.spawn().finish()
    }
}

impl Running {
    /// What it has printed so far. The code is `None` while it runs.
    pub fn output(&mut self) -> Output {
        let code = self
            .child
            .try_wait()
            .unwrap()
            .map(|status| status.code().unwrap_or(-1));
        let is_told = |line: &&str| self.planned.is_none() || !line.contains(" DEBUG ");
        let stderr = self
            .read(".stderr")
            .split_inclusive('\n')
            .filter(is_told)
            .collect();
        Output {
            code,
            stdout: self.read(".stdout"),
            stderr,
        }
    }

    fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(name)).unwrap()).into_owned()
    }

    #[track_caller]
    pub fn wait_until_it_says(&mut self, text: &str) -> Output {
        wait_for(&format!("repot to say {text:?}"), || {
            Some(self.output()).filter(|it| it.code.is_some() || it.has(text))
        })
        .says(text)
    }

    #[track_caller]
    pub fn finish(mut self) -> Output {
        wait_for("repot to end", || {
            Some(self.output()).filter(|it| it.code.is_some())
        })
    }

    /// The `HOST:PORT` of `--listen`.
    #[track_caller]
    pub fn address(&mut self) -> String {
        let stderr = self.wait_until_it_says("listening on http://").stderr;
        let rest = stderr.split_once("listening on http://").unwrap().1;
        rest.split(['\n', '"']).next().unwrap().to_owned()
    }

    /// Its working folder and its `TMPDIR`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn terminate(&self) {
        self.signal("TERM");
    }

    pub fn signal(&self, name: &str) {
        let kill = Command::new("sh")
            .args([
                "-c",
                r#"kill -s "$0" "$1""#,
                name,
                &self.child.id().to_string(),
            ])
            .status();
        assert!(kill.unwrap().success());
    }
}

/// Sends SIGKILL.
impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repot, until the test failed: {}", self.output());
        }
        let _ = self.child.kill();
        let has_succeeded = self.child.wait().is_ok_and(|it| it.success());
        if let Some(planned) = self.planned.as_ref().filter(|_| !std::thread::panicking()) {
            planned.assert_is_followed(&self.read(".stderr"), has_succeeded);
        }
    }
}

impl Output {
    pub fn has(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    #[track_caller]
    pub fn exited(self, code: i32) -> Self {
        // The harness shows this if the test fails, here or later.
        eprintln!("{self}");
        assert_eq!(self.code, Some(code));
        self
    }

    #[track_caller]
    pub fn succeeded(self) -> Self {
        self.exited(0)
    }

    #[track_caller]
    pub fn failed(self) -> Self {
        self.exited(1)
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.has(text), "no {text:?} in {self}");
        self
    }

    #[track_caller]
    pub fn omits(self, text: &str) -> Self {
        assert!(!self.has(text), "{text:?} in {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "exit {:?}\n-- stderr\n{:.20000}-- stdout\n{:.20000}",
            self.code, self.stderr, self.stdout
        )
    }
}
