//! The clock of a revision, which counts time without progress.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use crate::model::{Command, Digest, prelude::*};

pub struct Progress {
    /// Of each milestone with its object.
    reached: HashSet<Digest>,
    since: Instant,
    last_write: Option<Instant>,
    awaits_person: bool,
    undone: Option<(Finding, Instant)>,
    /// The clock of a replica that is down for its move. What came before does not count against it.
    pub(super) hold: Option<Box<Self>>,
    /// Those that have been run, each with the time of its next try and the wait until then.
    pub(super) handovers: HashMap<Command, (Instant, Wait)>,
}

impl Default for Progress {
    fn default() -> Self {
        Self {
            reached: HashSet::new(),
            since: Instant::now(),
            last_write: None,
            awaits_person: false,
            undone: None,
            hold: None,
            handovers: HashMap::new(),
        }
    }
}

impl Progress {
    /// Notes a milestone, and tells whether it is a new one. To reach one again is no progress.
    fn reach(&mut self, object: Option<&ObjectId>, milestone: &str) -> bool {
        if let Some(hold) = &mut self.hold {
            hold.reach(object, milestone);
        }
        let is_new = self.reached.insert(Digest::of(&(object, milestone)));
        if is_new {
            self.since = Instant::now();
        }
        is_new
    }

    /// As `reach`, for a write.
    pub fn wrote(&mut self, object: &ObjectId, words: &str) -> bool {
        let is_new = self.reach(Some(object), words);
        if is_new {
            self.last_write = Some(self.since);
        }
        is_new
    }

    /// Notes what is being waited for, and tells whether all of it is up to a person. The time that
    /// a person took does not count against what follows.
    pub fn waits_for(&mut self, waits: &[Wait]) -> bool {
        for wait in waits {
            self.reach(wait.finding.object.as_deref(), &wait.milestone);
        }
        let awaits_person = !waits.is_empty() && waits.iter().all(|wait| wait.for_person);
        if std::mem::replace(&mut self.awaits_person, awaits_person) && !awaits_person {
            self.since = Instant::now();
        }
        awaits_person
    }

    /// Begins anew, as for another revision. A migration that was undone stays so.
    pub fn restart(&mut self) {
        *self = Self {
            undone: self.undone.take(),
            handovers: std::mem::take(&mut self.handovers),
            ..Self::default()
        };
    }

    pub fn undid(&mut self, refusal: Finding) {
        self.undone = Some((refusal, Instant::now()));
    }

    /// The refusal for which a migration was lately undone. No dry run foresaw it, so to try again
    /// would leave the pods without their controller again.
    pub fn undone_within(&self, time: Duration) -> Option<&Finding> {
        let recent = self.undone.as_ref().filter(|(_, at)| at.elapsed() < time);
        recent.map(|(finding, _)| finding)
    }

    /// The time that a sync waits for others does not count against it.
    pub fn excuse(&mut self, time: Duration) {
        self.since += time;
    }

    pub fn idle(&self) -> Duration {
        self.since.elapsed()
    }

    /// The time since the last write that was progress, if there has been one.
    pub fn since_write(&self) -> Option<Duration> {
        self.last_write.map(|time| time.elapsed())
    }

    /// How long to wait before looking again: the longer nothing has happened, the longer.
    pub fn pause(&self) -> Duration {
        (self.idle() / 4).clamp(Duration::from_millis(30), Duration::from_secs(3))
    }
}
