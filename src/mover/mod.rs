//! `repot mover`: makes one volume a copy of another, and proves it.
//!
//! rsync creates whatever the target lacks, and sets all metadata. It is given only the paths that
//! differ. A file that both sides have is mended in place, which needs no room for a second copy.

mod content;
mod failure;
mod ledger;
mod meter;
mod rsync;
mod survey;
mod tree;
mod verify;

use std::{
    path::PathBuf,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

pub use self::failure::Failure;
use self::{failure::Result, ledger::Ledger, meter::Meter, survey::Survey, tree::Trees};
use crate::model::mover::Activity;

const PATIENCE: Duration = Duration::from_mins(10);

pub struct Job {
    /// Whether the source is in use, as in a warm copy.
    pub is_live: bool,
    /// In nanoseconds of Unix time. A file whose ctime is not before this may change unseen.
    pub since: i128,
    pub bandwidth: Option<u64>,
    pub volumes: Vec<Volume>,
}

pub struct Volume {
    pub from: PathBuf,
    pub to: PathBuf,
    pub capacity: u64,
}

/// The process must end when this returns: the work may hang in a system call, and is left behind.
pub async fn run(job: Job, stop: &CancellationToken) -> Result<()> {
    let meter = Arc::new(Meter::new(job.bandwidth.filter(|_| job.is_live)));
    let (done, mut outcome) = oneshot::channel();
    let shared = meter.clone();
    thread::spawn(move || done.send(work(&job, &shared)));
    loop {
        tokio::select! {
            outcome = &mut outcome => {
                return outcome.unwrap_or_else(|_| Err(Failure::other("the mover crashed")));
            }
            () = stop.cancelled() => return Err(Failure::other("interrupted")),
            () = tokio::time::sleep(Duration::from_millis(250)) => {
                if meter.look(Instant::now()) >= PATIENCE {
                    let patience = humantime::format_duration(PATIENCE);
                    return Err(Failure::other(format!("no progress for {patience}")));
                }
            }
        }
    }
}

fn work(job: &Job, meter: &Meter) -> Result<()> {
    meter.begin(Activity::Scanning, None);
    let mut volumes = Vec::new();
    for volume in &job.volumes {
        let trees = Trees::open(volume, job, meter)?;
        if job.is_live {
            // A write to a mapped page changes the ctime only if the page was clean.
            trees.flush_source()?;
        }
        let ledger = Ledger::read(&trees);
        let survey = Survey::take(&trees, &ledger)?;
        survey.check_fit(&trees, volume.capacity)?;
        volumes.push((trees, ledger, survey));
    }

    let total = volumes.iter().map(|(_, _, survey)| survey.bytes).sum();
    meter.begin(Activity::Copying, Some(total));
    let mut copies = Vec::new();
    for (trees, mut ledger, survey) in volumes {
        survey.copy(&trees, &mut ledger)?;
        copies.push((trees, ledger));
    }

    meter.begin(Activity::Verifying, None);
    verify::all(&copies, meter)
}
