//! A client that writes one number after another, and what became of each write.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fmt, thread};

use anyhow::Result;
use lab::wait_for;

const PAUSE: Duration = Duration::from_millis(5);

pub trait Client: Send {
    /// Tries once. Returns what tells the leader that took the write from the leaders before it.
    fn write(&mut self, number: usize) -> Result<String>;

    /// All the numbers that the leader has.
    fn stored(&mut self) -> Result<BTreeSet<usize>>;
}

struct Write {
    ended: Instant,
    leader: Result<String>,
}

/// Each write is at the index of its number. The first and the last were acknowledged.
pub struct Writes(Vec<Write>);

impl Writes {
    /// Writes before, all through and after `change`.
    pub fn during(client: &mut impl Client, change: impl FnOnce()) -> Self {
        // No promise covers the first start, which kube-proxy follows with a lag.
        let first = wait_for("a first write", || {
            Some(attempt(client, 0)).filter(|write| write.leader.is_ok())
        });
        let mut writes = vec![first];
        thread::scope(|scope| {
            // Dropped at the end of this closure, by a panic too.
            let (_running, stopped) = mpsc::channel::<()>();
            let (client, writes) = (&mut *client, &mut writes);
            scope.spawn(move || {
                while stopped.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                    writes.push(attempt(client, writes.len()));
                }
            });
            change();
        });
        wait_for("a last write", || {
            writes.push(attempt(client, writes.len()));
            writes.last()?.leader.is_ok().then_some(())
        });
        Self(writes)
    }

    pub fn acknowledged(&self) -> impl Iterator<Item = usize> {
        (0..self.0.len()).filter(|number| self.0[*number].leader.is_ok())
    }

    pub fn failed(&self) -> usize {
        self.0.len() - self.acknowledged().count()
    }

    /// After the last acknowledgement of one leader, and before the first of the next.
    pub fn failed_between_leaders(&self) -> usize {
        let leader = |number: usize| self.0[number].leader.as_ref().ok();
        self.successive()
            .filter(|(one, next)| leader(*one) != leader(*next))
            .map(|(one, next)| next - one - 1)
            .sum()
    }

    pub fn leader_changes(&self) -> usize {
        self.leaders().len() - 1
    }

    /// Between two acknowledgements.
    pub fn longest_gap(&self) -> Duration {
        let gap = |(one, next): (usize, usize)| self.0[next].ended - self.0[one].ended;
        self.successive().map(gap).max().unwrap()
    }

    /// The number of each acknowledged write, with that of the next one.
    fn successive(&self) -> impl Iterator<Item = (usize, usize)> {
        self.acknowledged().zip(self.acknowledged().skip(1))
    }

    fn leaders(&self) -> Vec<&str> {
        let results = self.0.iter().map(|write| write.leader.as_deref());
        let mut leaders: Vec<_> = results.flatten().collect();
        leaders.dedup();
        leaders
    }
}

impl fmt::Display for Writes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut errors = BTreeMap::<_, usize>::new();
        for write in &self.0 {
            if let Err(error) = &write.leader {
                *errors.entry(error.root_cause().to_string()).or_default() += 1;
            }
        }
        write!(f, "leaders {:?}, errors {errors:?}", self.leaders())
    }
}

fn attempt(client: &mut impl Client, number: usize) -> Write {
    let leader = client.write(number);
    Write {
        ended: Instant::now(),
        leader,
    }
}
