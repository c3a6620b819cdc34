//! The mover beside plain rsync, on two folders. It needs no control plane.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread::sleep,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

use crate::meter::REPOT;

const ROUNDS: usize = 7;
const BLOCK: usize = 4096;

struct Shape {
    name: &'static str,
    files: usize,
    blocks: usize,
}

const SHAPES: [Shape; 2] = [
    Shape {
        name: "2 GiB in 100 files",
        files: 100,
        blocks: 5243,
    },
    Shape {
        name: "100,000 files of 4 KiB",
        files: 100_000,
        blocks: 1,
    },
];

struct Bench<'a> {
    shape: &'a Shape,
    rsync: &'a Path,
    options: &'a str,
    folder: TempDir,
    since: SystemTime,
    /// The seconds of each round, by what was measured.
    times: Vec<(&'static str, Vec<f64>)>,
}

pub fn beside_rsync() -> Result<()> {
    let rsync = lab::rsync_program()?;
    let version = String::from_utf8(Command::new(&rsync).arg("--version").output()?.stdout)?;
    let options = if version.contains("no ACLs") {
        "-aHXS"
    } else {
        "-aHAXS"
    };
    println!(
        "  {}, with {options}",
        version.lines().next().unwrap_or_default()
    );
    for shape in &SHAPES {
        let mut bench = Bench {
            shape,
            rsync: &rsync,
            options,
            folder: TempDir::new_in(env!("CARGO_TARGET_TMPDIR"))?,
            since: SystemTime::now(),
            times: Vec::new(),
        };
        bench.write_files(1)?;
        let mut steps = [Bench::plain, Bench::cold, Bench::warm_and_last];
        for _ in 0..ROUNDS {
            for step in steps {
                bench.start_afresh()?;
                step(&mut bench)?;
            }
            steps.rotate_left(1);
        }
        bench.print();
    }
    Ok(())
}

impl Bench<'_> {
    fn at(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn file(&self, index: usize) -> PathBuf {
        self.at(&format!("from/{}/{index}", index / 1000))
    }

    fn write_files(&self, step: usize) -> Result<()> {
        let mut bytes = vec![0; self.shape.blocks * BLOCK];
        for path in (0..self.shape.files)
            .step_by(step)
            .map(|index| self.file(index))
        {
            fastrand::fill(&mut bytes);
            fs::create_dir_all(path.parent().context("no folder")?)?;
            fs::write(path, &bytes)?;
        }
        self.flush()
    }

    fn write_every_hundredth_block(&self) -> Result<()> {
        let mut bytes = [0; BLOCK];
        for block in (0..self.shape.files * self.shape.blocks).step_by(100) {
            fastrand::fill(&mut bytes);
            let path = self.file(block / self.shape.blocks);
            let offset = (block % self.shape.blocks * BLOCK) as u64;
            File::options()
                .write(true)
                .open(path)?
                .write_all_at(&bytes, offset)?;
        }
        self.flush()
    }

    fn flush(&self) -> Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.folder.path())?)?)
    }

    fn start_afresh(&mut self) -> Result<()> {
        if self.at("to").exists() {
            fs::remove_dir_all(self.at("to"))?;
        }
        fs::create_dir(self.at("to"))?;
        self.flush()?;
        self.settle();
        Ok(())
    }

    /// Puts `--since` between two ticks of the file system's clock.
    fn settle(&mut self) {
        self.since = SystemTime::now();
        sleep(Duration::from_millis(50));
    }

    fn plain(&mut self) -> Result<()> {
        let start = Instant::now();
        let mut rsync = Command::new(self.rsync);
        rsync
            .arg(self.options)
            .args([self.at("from/"), self.at("to/")]);
        ensure!(rsync.status()?.success(), "rsync failed");
        self.note("plain rsync", start.elapsed());
        self.flush()?;
        self.note("plain rsync and a flush", start.elapsed());
        Ok(())
    }

    fn cold(&mut self) -> Result<()> {
        let [copy, verification] = self.mover("last")?;
        self.note("cold copy", copy + verification);
        Ok(())
    }

    fn warm_and_last(&mut self) -> Result<()> {
        let [copy, verification] = self.mover("warm")?;
        self.note("warm copy", copy);
        self.note("its verification", verification);
        self.write_files(100)?;
        let [copy, verification] = self.mover("last")?;
        self.note("last, 1% of the files", copy + verification);
        if self.shape.blocks > 1 {
            self.settle();
            self.mover("warm")?;
            self.write_every_hundredth_block()?;
            let [copy, verification] = self.mover("last")?;
            self.note("last, 1% of the blocks", copy + verification);
        }
        Ok(())
    }

    /// The times before and after the first line that says `verifying`.
    fn mover(&self, pass: &str) -> Result<[Duration; 2]> {
        let since = humantime::format_rfc3339_nanos(self.since).to_string();
        let start = Instant::now();
        let mut child = Command::new(REPOT)
            .args([
                "mover",
                pass,
                "--since",
                &since,
                "--report",
                "/dev/null",
                "--copy",
            ])
            .args([self.at("from"), self.at("to"), u64::MAX.to_string().into()])
            .env("PATH", self.rsync.with_file_name(""))
            .stdout(Stdio::piped())
            .spawn()?;
        let mut copy = None;
        for line in BufReader::new(child.stdout.take().context("no pipe")?).lines() {
            if line?.contains("verifying") {
                copy.get_or_insert(start.elapsed());
            }
        }
        ensure!(child.wait()?.success(), "the mover failed");
        let copy = copy.context("the mover verified nothing")?;
        Ok([copy, start.elapsed().saturating_sub(copy)])
    }

    fn note(&mut self, name: &'static str, time: Duration) {
        match self.times.iter_mut().find(|(known, _)| *known == name) {
            Some((_, times)) => times.push(time.as_secs_f64()),
            None => self.times.push((name, vec![time.as_secs_f64()])),
        }
    }

    fn print(mut self) {
        for (_, times) in &mut self.times {
            times.sort_by(f64::total_cmp);
        }
        let median = |name: &str| {
            let row = self.times.iter().find(|(known, _)| *known == name);
            row.map_or(f64::NAN, |(_, times)| times[ROUNDS / 2])
        };
        println!("  {}", self.shape.name);
        for (name, times) in &self.times {
            println!(
                "    {name:24} {:6.2} s ({:.2} to {:.2}) {:5.2} of plain rsync {:5.2} of a cold copy",
                median(name),
                times[0],
                times[ROUNDS - 1],
                median(name) / median("plain rsync"),
                median(name) / median("cold copy"),
            );
        }
    }
}
