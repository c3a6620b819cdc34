//! The progress lines, and the limit on bandwidth.

use std::{
    io::{self, Write},
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use crate::model::mover::{Activity, MoverProgress};

pub struct Meter {
    pub bandwidth: Option<u64>,
    state: Mutex<State>,
}

struct State {
    progress: MoverProgress,
    printed: (MoverProgress, Instant),
    has_advanced: bool,
    last_advance: Instant,
    /// When the bytes that were read so far will have been within the bandwidth.
    paid: Instant,
}

impl Meter {
    pub fn new(bandwidth: Option<u64>) -> Self {
        let (progress, now) = (start(Activity::Scanning, None), Instant::now());
        let state = Mutex::new(State {
            progress,
            printed: (progress, now),
            has_advanced: false,
            last_advance: now,
            paid: now,
        });
        Self { bandwidth, state }
    }

    pub fn begin(&self, activity: Activity, total: Option<u64>) {
        let mut state = self.state.lock();
        state.progress = start(activity, total);
        state.has_advanced = true;
        state.print(Instant::now());
    }

    pub fn set_total(&self, total: u64) {
        self.state.lock().progress.total = Some(total);
    }

    /// With no files and no bytes, it is a sign of life.
    pub fn advance(&self, files: u64, bytes: u64) {
        let mut state = self.state.lock();
        state.progress.files += files;
        state.progress.bytes += bytes;
        // A live file may have grown.
        state.progress.total = state
            .progress
            .total
            .map(|total| total.max(state.progress.bytes));
        state.has_advanced = true;
    }

    /// Waits until the bandwidth allows for these bytes.
    pub fn pay(&self, bytes: u64) {
        let Some(bandwidth) = self.bandwidth else {
            return;
        };
        let now = Instant::now();
        let mut state = self.state.lock();
        let price = Duration::from_nanos(bytes.saturating_mul(1_000_000_000) / bandwidth);
        // The time of the reads themselves counts, but a pause earns no burst.
        let earliest = now.checked_sub(Duration::from_millis(100)).unwrap_or(now);
        state.paid = state.paid.max(earliest) + price;
        let wait = state.paid.saturating_duration_since(now);
        drop(state);
        thread::sleep(wait);
    }

    /// Prints a line if one is due, and says how long the work has stood still.
    pub fn look(&self, now: Instant) -> Duration {
        let mut state = self.state.lock();
        let (printed, at) = state.printed;
        if printed != state.progress && now - at >= Duration::from_secs(1) {
            state.print(now);
        }
        if std::mem::take(&mut state.has_advanced) {
            state.last_advance = now;
        }
        now - state.last_advance
    }
}

impl State {
    fn print(&mut self, now: Instant) {
        self.printed = (self.progress, now);
        let line = serde_json::to_string(&self.progress).expect("plain data has a JSON form");
        // The copy is of use even if nobody reads its log.
        let _ = writeln!(io::stdout(), "{line}");
    }
}

fn start(activity: Activity, total: Option<u64>) -> MoverProgress {
    MoverProgress {
        activity,
        files: 0,
        bytes: 0,
        total,
    }
}

#[test]
fn only_an_advance_ends_a_standstill() {
    let meter = Meter::new(None);
    let (now, minute) = (Instant::now(), Duration::from_mins(1));
    meter.advance(0, 0);
    assert_eq!(meter.look(now), Duration::ZERO);
    assert_eq!(meter.look(now + minute), minute);
    assert_eq!(meter.look(now + 2 * minute), 2 * minute);
    meter.advance(0, 0);
    assert_eq!(meter.look(now + 3 * minute), Duration::ZERO);
}
