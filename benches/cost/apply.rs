//! `repot apply` beside kubectl and kpt, each on a control plane of its own.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;
use lab::Lab;
use tempfile::TempDir;

use crate::{
    meter::{Cost, REPOT, compare, median, row, run, until},
    workload::{self, APPLICATIONS},
};

const CASES: [&str; 4] = [
    "create",
    "nothing changed",
    "one object changed",
    "a quarter changed",
];

/// The costs of `CASES`, the second and third as the median of `rounds`. `prepare` runs once, and is not counted.
fn series(
    applications: usize,
    rounds: usize,
    prepare: impl Fn(&Lab, &str) -> Result<()>,
    apply: impl Fn(&Lab, &str, &str) -> Result<Cost>,
) -> Result<[Cost; 4]> {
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
    let unchanged = median(rounds, |_| apply(&lab, ns.name(), path))?;
    let changed = median(rounds, |round| {
        workload::write(folder.path(), 0..1, &format!("change-{round}"))?;
        apply(&lab, ns.name(), path)
    })?;
    workload::write(folder.path(), 0..applications, "last")?;
    Ok([created, unchanged, changed, apply(&lab, ns.name(), path)?])
}

fn repot(applications: usize) -> Result<[Cost; 4]> {
    series(
        applications,
        7,
        |_, _| Ok(()),
        |lab, ns, path| run(lab, REPOT, &["apply", path, "--name", "bench", "-n", ns]),
    )
}

fn kubectl(applications: usize) -> Result<[Cost; 4]> {
    series(
        applications,
        1,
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
    let show = |tool: &str, costs: [Cost; 4]| {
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
            series(APPLICATIONS, 1, prepare, |lab, ns, path| {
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
    let show = |tool: &str, series: fn(usize) -> Result<[Cost; 4]>| {
        let (usual, large) = (series(APPLICATIONS)?, series(10 * APPLICATIONS)?);
        for ((case, usual), large) in CASES.iter().zip(usual).zip(large) {
            compare(&format!("{tool}: 20,000 objects, {case}"), usual, large);
        }
        Ok(())
    };
    show("kubectl", kubectl).and_then(|()| show("repot", repot))
}
