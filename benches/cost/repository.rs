//! 200 kustomizations in a repository with many other files and a long history.

use std::{
    fmt::Write as _,
    fs,
    process::Command,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use tempfile::TempDir;

use crate::{
    controller::latency,
    meter::{Cost, REPOT, compare, row, run, tally, until},
    stand::{LATER, SOON, Stand, verdicts, with_stand},
    workload,
};

const SYNCS: usize = 200;

/// A stream for `git fast-import`. The first commit adds the files, and each other one changes one.
fn history(files: usize, commits: usize) -> Result<String> {
    let (mut stream, mut random) = (String::new(), fastrand::Rng::with_seed(1));
    for commit in 0..commits {
        let time = 1_700_000_000 + commit;
        writeln!(stream, "commit refs/heads/main")?;
        writeln!(stream, "committer A <a@example.com> {time} +0000\ndata 0")?;
        let changed = random.usize(..files);
        for file in (if commit == 0 {
            0..files
        } else {
            changed..changed + 1
        })
        .rev()
        {
            let text: String = (0..500).map(|_| random.alphanumeric()).collect();
            let path = format!("other/{}/{}/{file}.txt", file / 2500, file / 50);
            writeln!(stream, "M 644 inline {path}\ndata {}\n{text}", text.len())?;
        }
    }
    Ok(stream)
}

fn push(stand: &Stand, files: usize, commits: usize) -> Result<()> {
    let (repository, folder) = (&stand.repository, TempDir::new()?);
    let (tree, stream) = (repository.work_tree(), folder.path().join("stream"));
    fs::write(&stream, history(files, commits)?)?;
    let mut import = Command::new("git");
    import.current_dir(tree).args(["fast-import", "--quiet"]);
    ensure!(import.stdin(fs::File::open(stream)?).status()?.success());
    repository.git(&["reset", "--hard"]);
    repository.git(&["repack", "-adf"]);
    for sync in 0..SYNCS {
        let folder = tree.join(format!("sync-{sync}"));
        workload::write(&folder, sync..sync + 1, "first")?;
        let text = format!("resources: [app-{sync}.yaml]\ncomponents: [../common]\n");
        fs::write(folder.join("kustomization.yaml"), text)?;
    }
    let common = "kind: Component\ncommonAnnotations: {team: storage}\n";
    repository.push("Add", &[("common/kustomization.yaml", common)]);
    Ok(())
}

/// The best of three, for both. Each sync is the first of its name and its namespace.
fn first_sync(stand: &Stand) -> Result<Cost> {
    let login = format!("://git:{}@", stand.gitea.token());
    let (url, mut times, mut costs) = (stand.repository.url(), Vec::new(), Vec::new());
    for _ in 0..3 {
        let (folder, start) = (TempDir::new()?, Instant::now());
        let clone = ["clone", "--depth=1", &url.replace("://", &login)];
        workload::git(folder.path(), &clone)?;
        times.push(start.elapsed().as_secs_f64());
        let ns = stand.lab.namespace("first");
        let password = format!("REPOT_GIT_PASSWORD={}", stand.gitea.token());
        let sync = [&password, REPOT, "sync", "--once", "--name=bench"];
        let place = ["--repo", url, "--path=sync-0", "-n", ns.name()];
        costs.push(run(stand.lab, "env", &[&sync[..], &place].concat())?);
    }
    costs.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let clone = times.into_iter().fold(f64::MAX, f64::min);
    let (cost, ratio) = (costs[0], costs[0].seconds / clone);
    row(
        "a first sync",
        format_args!("{cost}  {ratio:.2} of the {clone:.2} s of git clone --depth 1"),
    );
    Ok(cost)
}

fn commits_to_one_sync(stand: &Stand) -> Result<()> {
    stand.declare(&vec![stand.ns.name().to_owned(); SYNCS]);
    let (controller, cost) = stand.start(SYNCS)?;
    row("200 syncs: create", cost);
    let folder = stand.repository.work_tree().join("sync-0");
    let (mut time, mut count) = (Duration::ZERO, 0);
    for value in ["second", "third", "last"] {
        std::thread::sleep(2 * LATER);
        workload::write(&folder, 0..1, value)?;
        stand.repository.push("Change", &[]);
        let (judged, downloads) = (verdicts(&controller), stand.tap.downloads());
        let programs = controller.programs_cpu_seconds();
        let cost = controller.cost_of(stand.lab, || {
            time = latency(stand, &controller, value, || stand.ring())?;
            until("the others", 10 * SOON, || {
                verdicts(&controller) >= judged + SYNCS
            })
        })?;
        row(
            "a commit to one, until all have a verdict",
            format_args!(
                "{cost}  {time:.2?} from webhook to write, {} downloads, {:.2} s CPU in kustomize",
                stand.tap.downloads() - downloads,
                controller.programs_cpu_seconds() - programs
            ),
        );
        count = cost.requests;
    }
    tally(stand.lab, count);
    Ok(())
}

pub fn ten_times_the_size() -> Result<()> {
    let usual = with_stand(|stand| {
        push(stand, 5000, 2000)?;
        first_sync(stand)
    })?;
    with_stand(|stand| {
        push(stand, 50_000, 20_000)?;
        compare("ten times the files and commits", usual, first_sync(stand)?);
        commits_to_one_sync(stand)
    })
}
