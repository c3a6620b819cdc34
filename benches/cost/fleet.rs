//! `repot controller` with many syncs of one repository.

use std::thread::sleep;

use anyhow::Result;

use crate::{
    meter::{Cost, Process, compare, row, tally},
    stand::{LATER, Stand, with_stand},
    workload,
};

#[derive(Clone, Copy)]
pub enum Layout {
    NamespaceEach,
    OneNamespace,
}

/// Pushes a folder of `each` applications for each of so many syncs.
pub fn push(stand: &Stand, syncs: usize, each: usize) -> Result<()> {
    for sync in 0..syncs {
        let folder = stand.repository.work_tree().join(format!("sync-{sync}"));
        workload::write(&folder, sync * each..(sync + 1) * each, "first")?;
    }
    stand.repository.push("Add", &[]);
    Ok(())
}

/// A start's cost with whatever follows its last verdict, apart from the time.
pub fn settled(stand: &Stand, (controller, ready): (Process, Cost)) -> Result<(Process, Cost)> {
    sleep(5 * LATER);
    let cost = Cost {
        seconds: ready.seconds,
        ..controller.cost(stand.lab)?
    };
    Ok((controller, cost))
}

fn create_and_restart(stand: &Stand, syncs: usize, layout: Layout) -> Result<[Cost; 2]> {
    let (lab, tap) = (stand.lab, &stand.tap);
    let target = || lab.namespace("target").name().to_owned();
    push(stand, 200, 25)?;
    stand.declare(&match layout {
        Layout::OneNamespace => vec![target(); syncs],
        Layout::NamespaceEach => (0..syncs).map(|_| target()).collect(),
    });
    let (controller, created) = settled(stand, stand.start(syncs)?)?;
    row(
        &format!("{syncs} syncs of 100 objects: create"),
        format_args!(
            "{created}  Git: {} listings, {} downloads",
            tap.listings(),
            tap.downloads()
        ),
    );
    tally(lab, created.requests);
    let idle = controller.cost_of(lab, || {
        sleep(10 * LATER);
        Ok(())
    })?;
    row("idle, beside watches and one Lease", idle);

    let (_controller, restarted) = settled(stand, stand.restart(controller, syncs)?)?;
    row("restart", restarted);
    tally(lab, restarted.requests);
    Ok([created, restarted])
}

/// The repository is the same for both counts.
pub fn ten_times_the_syncs(layout: Layout) -> Result<()> {
    let costs = |syncs| with_stand(|stand| create_and_restart(stand, syncs, layout));
    let (usual, large) = (costs(20)?, costs(200)?);
    compare("ten times the syncs, create", usual[0], large[0]);
    compare("ten times the syncs, restart", usual[1], large[1]);
    Ok(())
}
