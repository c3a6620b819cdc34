//! Refuses a Helm that is too old.

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
};

use crate::{
    model::prelude::*,
    render::{job::Job, program::Program},
};

/// The first that has `--take-ownership`, without which no chart can look at objects that exist.
const OLDEST: (u64, u64) = (3, 17);

static HAS_PASSED: AtomicBool = AtomicBool::new(false);

impl Job<'_> {
    pub(super) fn helm_program(&self, home: &Path) -> Result<Program, Finding> {
        if !HAS_PASSED.load(Ordering::Relaxed) {
            let mut helm = Program::new("helm", home)?;
            helm.command.args(["version", "--short"]);
            check(&String::from_utf8_lossy(
                &self.execute(helm, &[])?.output()?,
            ))?;
            HAS_PASSED.store(true, Ordering::Relaxed);
        }
        Program::new("helm", home)
    }
}

/// A build that tells no version gets its try.
fn check(version: &str) -> Result<(), Finding> {
    let numbers = version.trim_start_matches('v').split(['.', '+', '-']);
    let mut numbers = numbers.map(|number| number.trim().parse::<u64>().ok());
    let found = numbers.next().flatten().zip(numbers.next().flatten());
    if found.is_none_or(|found| found >= OLDEST) {
        return Ok(());
    }
    let oldest = format!("{}.{}", OLDEST.0, OLDEST.1);
    Err(Reason::RendererMissing
        .finding(format!(
            "it needs Helm {oldest} or newer, and the one on PATH is {}",
            version.trim()
        ))
        .remedy("install a newer helm, or use repot's image"))
}
