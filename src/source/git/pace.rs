//! Tells a fetch that advances from one that only dribbles, however large the repository.

use std::{
    io::{self, Read},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::source::access::SILENCE_TIMEOUT;

/// So many bytes are a step forward.
const STEP: usize = 16 << 10;
/// The time for a step while the refs are listed, and from then on, when the server has work to do.
const WHILE_LISTING: Duration = Duration::from_secs(30);
const WHILE_DOWNLOADING: Duration = SILENCE_TIMEOUT;
/// For so long, each byte of a new report on the making of the pack counts so many times. Git sends one a second.
const LONGEST_PACKING: Duration = Duration::from_mins(10);
const REPORT_WEIGHT: usize = 16;

/// The pace of one fetch.
#[derive(Clone)]
pub struct Pace(Arc<Mutex<Steps>>);

struct Steps {
    start: Instant,
    last: Instant,
    patience: Duration,
    /// What has arrived since the last step.
    bytes: usize,
    last_read: usize,
    report: Vec<u8>,
}

impl Steps {
    fn new(now: Instant, patience: Duration) -> Self {
        Self {
            start: now,
            last: now,
            patience,
            bytes: 0,
            last_read: 0,
            report: Vec::new(),
        }
    }

    fn receive(&mut self, bytes: usize, now: Instant) {
        self.last_read = bytes;
        self.count(bytes, now);
    }

    fn count(&mut self, bytes: usize, now: Instant) {
        self.bytes += bytes;
        if self.bytes >= STEP {
            (self.last, self.bytes) = (now, 0);
        }
    }

    fn hear(&mut self, report: &[u8], now: Instant) {
        // One that arrives in pieces shows a slow line, and not a busy server.
        let is_whole = self.last_read >= report.len();
        if is_whole && self.report != report && now - self.start < LONGEST_PACKING {
            self.count(report.len() * REPORT_WEIGHT, now);
            report.clone_into(&mut self.report);
        }
    }

    fn left(&self, now: Instant) -> Duration {
        self.patience.saturating_sub(now - self.last)
    }
}

impl Pace {
    pub fn start() -> Self {
        Self::allowing(WHILE_LISTING)
    }

    fn allowing(patience: Duration) -> Self {
        Self(Arc::new(Steps::new(Instant::now(), patience).into()))
    }

    pub fn start_listing(&self) {
        *self.0.lock() = Steps::new(Instant::now(), WHILE_LISTING);
    }

    pub fn start_download(&self) {
        *self.0.lock() = Steps::new(Instant::now(), WHILE_DOWNLOADING);
    }

    pub fn hear(&self, report: &[u8]) {
        self.0.lock().hear(report, Instant::now());
    }

    /// The time until the next step is due.
    pub fn left(&self) -> Duration {
        self.0.lock().left(Instant::now())
    }

    /// Why the fetch is given up, if a step is overdue.
    pub fn fault(&self) -> Option<String> {
        let patience = humantime::format_duration(self.0.lock().patience);
        self.left().is_zero().then(|| {
            format!(
                "it is too slow: less than {} KiB have arrived in {patience}; check the server, and any proxy before it",
                STEP >> 10
            )
        })
    }

    pub fn read(&self, from: &mut impl Read, buffer: &mut [u8]) -> io::Result<usize> {
        let read = from.read(buffer);
        (self.0.lock()).receive(*read.as_ref().unwrap_or(&0), Instant::now());
        self.fault()
            .map_or(read, |fault| Err(io::Error::other(fault)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fetch_lasts_for_as_long_as_it_advances() {
        // What arrives each second, whether with a new report, and the second at which it is given up.
        for (bytes, has_news, end) in [
            (0, false, Some(60)),
            (1, false, Some(60)),
            (200, false, Some(60)),
            (5, true, Some(60)),
            (30, true, Some(645)),
            (1000, false, None),
            (1 << 20, false, None),
        ] {
            let start = Instant::now();
            let mut steps = Steps::new(start, WHILE_DOWNLOADING);
            let found = (1..10_000_u64).find(|second| {
                let now = start + Duration::from_secs(*second);
                steps.receive(bytes, now);
                let report = format!("Enumerating objects: {:4}", second * u64::from(has_news));
                steps.hear(report.as_bytes(), now);
                steps.left(now).is_zero()
            });
            assert_eq!(found, end, "{bytes} {has_news}");
        }
    }

    #[test]
    fn a_read_fails_once_a_step_is_overdue_although_bytes_arrive() {
        let mut source = io::repeat(0);
        assert_eq!(Pace::start().read(&mut source, &mut [0]).unwrap(), 1);
        let error = Pace::allowing(Duration::ZERO).read(&mut source, &mut [0]);
        assert!(error.unwrap_err().to_string().contains("too slow"));
    }
}
