//! What a sync remembers of its last revisions and migrations, for people. Times are milliseconds since 1970.

use std::collections::BTreeMap;

use super::{Health, Render, Revision};

const REVISIONS: usize = 10;
const TIMELINES: usize = 5;
/// The most pods, claims and counts that one timeline's samples hold between them.
const VALUES: usize = 4000;

/// The newest come last.
#[derive(Clone, Default)]
pub struct History {
    pub revisions: Vec<RevisionRecord>,
    pub timelines: Vec<Timeline>,
}

#[derive(Clone)]
pub struct RevisionRecord {
    pub revision: String,
    pub subject: Option<String>,
    pub accepted: i64,
    pub health: Option<Health>,
    /// Who has approved which change of it.
    pub approvals: Vec<String>,
}

#[derive(Clone, Default)]
pub struct Timeline {
    /// The one that began it.
    pub revision: Option<String>,
    pub workloads: Vec<String>,
    pub steps: Vec<StepRecord>,
    pub samples: Vec<Sample>,
    pub ended: Option<i64>,
    pub undone: bool,
    /// What its next step waits for.
    pub wait: Option<String>,
}

#[derive(Clone)]
pub struct StepRecord {
    pub object: String,
    pub words: String,
    pub done: Option<i64>,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Sample {
    pub at: i64,
    pub pods: BTreeMap<String, PodSample>,
    /// Each one's capacity.
    pub claims: BTreeMap<String, String>,
    /// Each Service's ready endpoints.
    pub endpoints: BTreeMap<String, usize>,
    /// The stage of each replica whose data moves.
    pub moves: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct PodSample {
    /// The start of its UID, which tells it from its successor.
    pub id: String,
    pub ready: bool,
    pub leads: bool,
}

impl History {
    pub fn accept(&mut self, render: &Render, now: i64) {
        let revision = render.revision.id().to_owned();
        let newest = self.revisions.last();
        if newest.is_none_or(|record| record.revision != revision) {
            self.revisions.push(RevisionRecord {
                revision,
                subject: render.subject.clone(),
                accepted: now,
                health: None,
                approvals: Vec::new(),
            });
            self.revisions
                .drain(..self.revisions.len().saturating_sub(REVISIONS));
        }
    }

    /// The place of a revision's latest entry.
    pub fn position(&self, revision: &Revision) -> Option<usize> {
        self.revisions
            .iter()
            .rposition(|entry| entry.revision == revision.id())
    }

    /// Ends the timelines of all but these groups of workloads.
    pub fn end_others(&mut self, open: &[Vec<String>], now: i64) {
        let timelines = self.timelines.iter_mut();
        for timeline in timelines.filter(|timeline| !open.contains(&timeline.workloads)) {
            timeline.ended.get_or_insert(now);
        }
    }

    /// The open timeline of these workloads. If there is none it is begun, unless all the others are open too.
    pub fn timeline(&mut self, workloads: &[String]) -> Option<&mut Timeline> {
        let is_theirs =
            |timeline: &Timeline| timeline.ended.is_none() && timeline.workloads == workloads;
        if !self.timelines.iter().any(is_theirs) {
            if self.timelines.len() >= TIMELINES {
                self.timelines.remove(
                    self.timelines
                        .iter()
                        .position(|timeline| timeline.ended.is_some())?,
                );
            }
            self.timelines.push(Timeline {
                revision: self.revisions.last().map(|record| record.revision.clone()),
                workloads: workloads.to_owned(),
                ..Timeline::default()
            });
        }
        self.timelines
            .iter_mut()
            .find(|timeline| is_theirs(timeline))
    }
}

impl Timeline {
    /// Keeps a sample that shows a change. Past the limit the first stays, and those after it go.
    pub fn add(&mut self, sample: Sample) {
        if self.samples.last().is_some_and(|last| {
            *last
                == Sample {
                    at: last.at,
                    ..sample.clone()
                }
        }) {
            return;
        }
        let most = (VALUES
            / (1 + sample.pods.len()
                + sample.claims.len()
                + sample.endpoints.len()
                + sample.moves.len()))
        .max(2);
        self.samples.push(sample);
        if self.samples.len() > most {
            self.samples.remove(1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_open_timeline_never_gives_way_to_another() {
        let mut history = History::default();
        let begun = [0, 1, 2, 3, 4, 5, 0].map(|n| history.timeline(&[n.to_string()]).is_some());
        assert_eq!(begun, [true, true, true, true, true, false, true]);
    }

    #[test]
    fn history_is_bounded_and_keeps_the_first_and_the_last_sample() {
        let mut history = History::default();
        for number in 0..20 {
            history.timeline(&[number.to_string()]).unwrap().ended = Some(0);
        }
        let timeline = history.timeline(&["a".to_owned()]).unwrap();
        for count in 0..5000 {
            timeline.add(Sample {
                endpoints: [("a".to_owned(), count)].into(),
                ..Sample::default()
            });
        }
        let counts: Vec<_> = timeline
            .samples
            .iter()
            .map(|sample| sample.endpoints["a"])
            .collect();
        assert_eq!(
            (
                counts.len(),
                counts[0],
                counts[1999],
                history.timelines.len()
            ),
            (2000, 0, 4999, TIMELINES)
        );
    }
}
