//! Waiting for a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives a value. Panics after 90 seconds, naming `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else {
        panic!("waited {PATIENCE:?} in vain for {what}");
    };
    value
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = probe();
        if value.is_some() || start.elapsed() > PATIENCE {
            return value;
        }
        // A probe is often a request, so a long wait asks less often.
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(25), Duration::from_millis(150)));
    }
}
