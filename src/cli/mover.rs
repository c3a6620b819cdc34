//! `repot mover`

use std::{ffi::OsString, fs, sync::Arc};

use anyhow::Result;

use super::{
    args::{MoverArgs, Pass},
    output::Output,
    process::{Exit, shutdown},
};
use crate::{
    model::{mover::MoverFailure, prelude::*},
    mover::{self, Failure, Job, Volume},
};

pub async fn run(arguments: MoverArgs, output: &Output) -> Result<Exit> {
    let stop = shutdown(Arc::new(drop))?;
    let outcome = match arguments.copy.as_chunks().0.iter().map(volume).collect() {
        Ok(volumes) => {
            let job = Job {
                is_live: arguments.pass == Pass::Warm,
                since: arguments.since.as_nanosecond(),
                bandwidth: arguments.bandwidth,
                volumes,
            };
            mover::run(job, &stop).await
        }
        Err(failure) => Err(failure),
    };
    let Err(Failure { kind, cause }) = outcome else {
        return Ok(Exit::Done);
    };
    // The exit status and the log still tell what happened.
    let _ = fs::write(&arguments.report, &cause);
    output.error(&Reason::LocalFailure.finding(cause));
    Ok(match kind {
        Some(MoverFailure::Full) => Exit::Full,
        Some(MoverFailure::Unreadable) => Exit::Unreadable,
        Some(MoverFailure::Differs) => Exit::Differs,
        Some(MoverFailure::Overlaps) => Exit::Overlaps,
        None => Exit::Failed,
    })
}

fn volume([from, to, capacity]: &[OsString; 3]) -> Result<Volume, Failure> {
    let capacity = capacity.to_string_lossy();
    let wrong = |_| Failure::other(format!("the capacity {capacity} is not a number of bytes"));
    Ok(Volume {
        from: from.into(),
        to: to.into(),
        capacity: capacity.parse().map_err(wrong)?,
    })
}
