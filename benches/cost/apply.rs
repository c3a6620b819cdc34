//! `repot apply` beside kubectl and kpt, each on a control plane of its own.

use std::{
    fs,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;
use lab::Lab;
use tempfile::TempDir;

use crate::{
    meter::{Cost, REPOT, row, run, until},
    workload::{self, APPLICATIONS},
};

const CASES: [&str; 3] = ["create", "nothing changed", "one object changed"];

/// The costs of `CASES`. `prepare` runs once, and is not counted.
fn series(
    applications: usize,
    prepare: impl Fn(&Lab, &str) -> Result<()>,
    apply: impl Fn(&Lab, &str, &str) -> Result<Cost>,
) -> Result<[Cost; 3]> {
    let (lab, folder) = (Lab::start()?, TempDir::new()?);
    let (ns, path) = (lab.namespace("bench"), &*folder.path().to_string_lossy());
    workload::write(folder.path(), 0..applications, "first")?;
    prepare(&lab, path)?;
    let created = apply(&lab, ns.name(), path)?;
    until("the controllers", Duration::from_secs(1), || {
        ns.list("apps/v1/statefulsets")
            .iter()
            .all(|it| it["status"]["observedGeneration"] == 1)
            && ns.list("discovery.k8s.io/v1/endpointslices").len() >= applications
    })?;
    let unchanged = apply(&lab, ns.name(), path)?;
    workload::write(folder.path(), 0..1, "second")?;
    Ok([created, unchanged, apply(&lab, ns.name(), path)?])
}

fn repot(applications: usize) -> Result<[Cost; 3]> {
    series(
        applications,
        |_, _| Ok(()),
        |lab, ns, path| run(lab, REPOT, &["apply", path, "--name", "bench", "-n", ns]),
    )
}

fn kubectl(applications: usize) -> Result<[Cost; 3]> {
    series(
        applications,
        |_, _| Ok(()),
        |lab, ns, path| {
            run(
                lab,
                lab.kubectl_path(),
                &["apply", "--server-side", "-f", path, "-n", ns],
            )
        },
    )
}

pub fn beside_others() -> Result<()> {
    let kubectl = kubectl(APPLICATIONS)?;
    let show = |tool: &str, costs: [Cost; 3]| {
        for ((case, cost), theirs) in CASES.iter().zip(costs).zip(kubectl) {
            let ratio = cost.seconds / theirs.seconds;
            row(
                &format!("{tool}: {case}"),
                format_args!("{cost} {ratio:5.2} of kubectl's time"),
            );
        }
    };
    show("kubectl", kubectl);
    show("repot", repot(APPLICATIONS)?);
    if let Some(kpt) = lab::on_path("kpt") {
        let prepare = |lab: &Lab, path: &str| {
            fs::write(
                Path::new(path).join("Kptfile"),
                "apiVersion: kpt.dev/v1\nkind: Kptfile\nmetadata: {name: bench}\n",
            )?;
            run(lab, &kpt, &["live", "install-resource-group"])?;
            run(lab, &kpt, &["live", "init", path, "--namespace", "default"]).map(drop)
        };
        show(
            "kpt",
            series(APPLICATIONS, prepare, |lab, ns, path| {
                run(
                    lab,
                    &kpt,
                    &["live", "apply", path, "--server-side", "--namespace", ns],
                )
            })?,
        );
    }
    Ok(())
}

pub fn ten_times_the_objects() -> Result<()> {
    let show = |tool: &str, series: fn(usize) -> Result<[Cost; 3]>| {
        let (usual, large) = (series(APPLICATIONS)?, series(10 * APPLICATIONS)?);
        for ((case, usual), large) in CASES.iter().zip(usual).zip(large) {
            compare(&format!("{tool}: 20,000 objects, {case}"), usual, large);
        }
        Ok(())
    };
    show("kubectl", kubectl).and_then(|()| show("repot", repot))
}

pub fn compare(case: &str, usual: Cost, large: Cost) {
    row(
        case,
        format_args!(
            "{large}  time x{:.1}, memory x{:.1}",
            large.seconds / usual.seconds,
            large.peak_mib / usual.peak_mib
        ),
    );
}

/// Grows the volumes of a set, which restarts no pod.
pub fn migration() -> Result<()> {
    let (lab, folder) = (Lab::start()?, TempDir::new()?);
    let migrate = |replicas: usize| -> Result<Cost> {
        let (ns, file, text) = (
            lab.namespace("bench"),
            folder.path().join("app.yaml"),
            workload::application(0, "a", replicas),
        );
        let arguments = [
            "apply",
            &file.to_string_lossy(),
            "--name",
            "bench",
            "--strategy",
            "orphan",
            "-n",
            ns.name(),
        ];
        fs::write(&file, &text)?;
        run(&lab, REPOT, &arguments)?;
        fs::write(&file, text.replace("1Gi", "2Gi"))?;
        let set = || {
            ns.get("apps/v1/statefulsets", "app-0")
                .filter(|it| it["metadata"]["deletionTimestamp"].is_null())
                .map(|it| it["metadata"]["uid"].clone())
        };
        let (old, period) = (set(), Duration::from_millis(10));
        thread::scope(|scope| {
            let absence = scope.spawn(|| {
                until("the deletion", period, || set() != old)?;
                let start = Instant::now();
                until("the replacement", period, || set().is_some()).map(|()| start.elapsed())
            });
            let cost = run(&lab, REPOT, &arguments)?;
            let absence = absence.join().expect("the poll does not panic")?;
            row(
                &format!("{replicas} replicas"),
                format_args!(
                    "{cost}  terminating or absent for {:.2} s",
                    absence.as_secs_f64()
                ),
            );
            Ok(cost)
        })
    };
    compare("ten times the replicas", migrate(3)?, migrate(30)?);
    Ok(())
}

pub fn ten_times_the_commits() -> Result<()> {
    let (lab, folder) = (Lab::start()?, TempDir::new()?);
    workload::git(folder.path(), &["init"])?;
    let sync = |commits: std::ops::Range<usize>| {
        for number in commits {
            workload::write(
                folder.path(),
                number % 10..number % 10 + 1,
                &format!("v{number}"),
            )?;
            workload::git(folder.path(), &["add", "--all"])?;
            workload::git(folder.path(), &["commit", "--message", "Change"])?;
        }
        run(
            &lab,
            REPOT,
            &[
                "sync",
                "--once",
                "--repo",
                &folder.path().to_string_lossy(),
                "--name",
                "bench",
                "-n",
                lab.namespace("bench").name(),
            ],
        )
    };
    compare("2,000 commits against 200", sync(0..200)?, sync(200..2000)?);
    Ok(())
}
