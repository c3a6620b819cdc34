//! `repot controller` with one large sync.

use std::{
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    meter::{Process, row, tally, until},
    stand::{LATER, SOON, SYNCS, Stand},
    workload::{self, APPLICATIONS},
};

/// The time from `cause` until the first application has this setting.
pub fn latency(
    stand: &Stand,
    controller: &Process,
    value: &str,
    cause: impl FnOnce() -> Result<()>,
) -> Result<Duration> {
    let writes = || controller.log().matches("configured").count();
    let (before, start) = (writes(), Instant::now());
    cause()?;
    // To poll the server would take a core from it.
    until("the write", SOON, || writes() > before)?;
    let latency = start.elapsed();
    ensure!(stand.setting() == value, "it has written something else");
    Ok(latency)
}

pub fn one_sync(stand: &Stand) -> Result<()> {
    let (lab, ns) = (stand.lab, &stand.ns);
    let folder = stand.repository.work_tree().join("sync-0");
    workload::write(&folder, 0..APPLICATIONS, "first")?;
    stand.repository.push("Add", &[]);
    stand.declare(&[ns.name().to_owned()]);
    let (controller, cost) = stand.start(1)?;
    row("create", cost);
    sleep(3 * LATER);

    let (mut time, mut count) = (Duration::ZERO, 0);
    for value in ["second", "third", "fourth", "fifth", "last"] {
        workload::write(&folder, 0..1, value)?;
        let sha = stand.repository.push("Change", &[]);
        let cost = controller.cost_of(lab, || {
            time = latency(stand, &controller, value, || stand.ring())?;
            until("the verdict", SOON, || {
                ns.get(SYNCS, "sync-0")
                    .is_some_and(|it| it["status"]["appliedRevision"] == sha)
            })?;
            // Whatever follows the verdict counts too.
            sleep(LATER);
            Ok(())
        })?;
        row(
            "one object changed",
            format_args!("{cost}  {time:.2?} from webhook to write"),
        );
        count = cost.requests;
    }
    tally(lab, count);

    let cost = controller.cost_of(lab, || {
        time = latency(stand, &controller, "last", || {
            let drift = json!({"data": {"setting": "drifted"}});
            ns.patch("configmaps", "app-0", drift);
            Ok(())
        })?;
        sleep(2 * LATER);
        Ok(())
    })?;
    row("drift", format_args!("{cost}  repaired in {time:.2?}"));
    Ok(())
}
