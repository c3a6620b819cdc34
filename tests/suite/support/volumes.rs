//! Two folders for `repot mover`, and a comparison that shares no code with it.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
    time::SystemTime,
};

use lab::wait_for;
use tempfile::TempDir;

use super::{Output, Repot};

pub struct Volumes {
    pub folder: TempDir,
    pub from: PathBuf,
    pub to: PathBuf,
    pub since: SystemTime,
    pub capacity: u64,
}

impl Volumes {
    pub fn new() -> Self {
        // `/tmp` may be a tmpfs, which has no pages to clean.
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let [from, to, bin] = ["from", "to", "bin"].map(|name| folder.path().join(name));
        for path in [&from, &to, &bin] {
            fs::create_dir(path).unwrap();
        }
        let volumes = Self {
            folder,
            from,
            to,
            since: SystemTime::UNIX_EPOCH,
            capacity: 1 << 40,
        };
        volumes.rsync(r#"exec "$RSYNC" "$@""#);
        volumes
    }

    /// Puts a script in rsync's place. It has `$RSYNC`, `$FROM` and `$TO`.
    pub fn rsync(&self, script: &str) {
        let (real, from, to) = (lab::rsync_program().unwrap(), &self.from, &self.to);
        let [real, from, to] = [&real, from, to].map(|path| path.display());
        let path = self.folder.path().join("bin/rsync");
        let head = format!("#!/bin/sh\nPATH=/usr/bin:/bin RSYNC='{real}' FROM='{from}' TO='{to}'");
        fs::write(&path, format!("{head}\n{script}\n")).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    }

    pub fn write(&self, name: impl AsRef<Path>, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.from.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// Sets `--since` after all changes so far, and before all that follow.
    pub fn settle(&mut self) {
        let start = SystemTime::now();
        self.since = wait_for("the file system's clock to tick", || {
            let file = tempfile::tempfile_in(self.folder.path()).unwrap();
            Some(file.metadata().unwrap().modified().unwrap()).filter(|now| *now > start)
        });
    }

    pub fn arguments(&self, pass: &str) -> Vec<String> {
        let since = humantime::format_rfc3339_nanos(self.since).to_string();
        let report = self.folder.path().join("report");
        let [report, from, to] = [&report, &self.from, &self.to].map(|it| it.to_str().unwrap());
        let capacity = self.capacity.to_string();
        [
            "mover", pass, "--since", &since, "--report", report, "--copy", from, to, &capacity,
        ]
        .map(str::to_owned)
        .into()
    }

    pub fn mover(&self, pass: &str) -> Repot {
        let arguments = self.arguments(pass);
        Repot::new(&arguments.iter().map(String::as_str).collect::<Vec<_>>())
            .env("PATH", self.folder.path().join("bin"))
    }

    /// Runs the mover as the last arguments of another command.
    pub fn run_under(&self, wrapper: &[&str], pass: &str) -> Output {
        let path = format!("{}/bin:/usr/bin:/bin", self.folder.path().display());
        let output = std::process::Command::new(wrapper[0])
            .args(&wrapper[1..])
            .arg(env!("CARGO_BIN_EXE_repot"))
            .args(self.arguments(pass))
            .env("PATH", path)
            .env("TO", &self.to)
            .output()
            .unwrap();
        Output {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    #[track_caller]
    pub fn warm(&self) -> Output {
        self.mover("warm").run().succeeded()
    }

    /// The last copy has to leave the source as it was, and the target the same.
    #[track_caller]
    pub fn last(&self) -> Output {
        let before = describe(&self.from);
        let output = self.mover("last").run().succeeded();
        assert_eq!(describe(&self.from), before);
        assert_eq!(describe(&self.to), before);
        output
    }

    pub fn report(&self) -> String {
        let report = fs::read_to_string(self.folder.path().join("report")).unwrap();
        assert!(report.len() < 1000);
        report
    }
}

/// Changes bytes of a file, and gives it its modification time back.
pub fn overwrite(path: &Path, offset: u64, bytes: &[u8]) {
    let file = File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(bytes, offset).unwrap();
    file.set_modified(modified).unwrap();
}

/// All that a copy has to keep of each path.
pub fn describe(root: &Path) -> BTreeMap<PathBuf, String> {
    let mut first_names = HashMap::new();
    let entries = walkdir::WalkDir::new(root).sort_by_file_name().into_iter();
    entries
        .map(|entry| {
            let path = entry.unwrap().into_path();
            let name = path.strip_prefix(root).unwrap().to_owned();
            let stat = path.symlink_metadata().unwrap();
            let mut content = DefaultHasher::new();
            stat.is_file()
                .then(|| fs::read(&path).unwrap())
                .hash(&mut content);
            let facts = (
                (stat.mode(), stat.uid(), stat.gid(), stat.rdev()),
                (stat.mtime(), stat.mtime_nsec()),
                first_names.entry(stat.ino()).or_insert(name.clone()),
                fs::read_link(&path).ok(),
                content.finish(),
                attributes(&path),
            );
            (name, format!("{facts:?}"))
        })
        .collect()
}

fn attributes(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut buffer = [0u8; 4096];
    let length = rustix::fs::llistxattr(path, &mut buffer).unwrap();
    let names = String::from_utf8(buffer[..length].to_vec()).unwrap();
    names
        .split_terminator('\0')
        .map(|name| {
            let length = rustix::fs::lgetxattr(path, name, &mut buffer).unwrap();
            (name.to_owned(), buffer[..length].to_vec())
        })
        .collect()
}
