//! Records how a journal goes. None of it may hold up or fail a migration.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::Executor;
use crate::{
    cluster::Trouble,
    model::{Event, StepRecord, Timeline},
    observe::decide,
    rollout::{Step, sample::sample, steps},
    state::Store,
};

/// The least time between two writes of the state for the timeline's sake.
const PACE: Duration = Duration::from_secs(1);

/// How far a journal's steps have been told.
#[derive(Default)]
pub struct Told {
    steps: Vec<String>,
    done: usize,
    /// Whether the first step that is not done has asked for a write.
    has_written: bool,
}

impl Executor<'_> {
    /// Notes that so many of a journal's steps are done, and whether the next one writes.
    pub(super) fn pass(&mut self, store: &mut Store, index: usize, done: usize, writes: bool) {
        let (journal, now) = (
            &store.state.journals[index],
            Timestamp::now().as_millisecond(),
        );
        let (steps, mut unrecorded) = (steps(journal), Timeline::default());
        let timeline = store
            .state
            .history
            .timeline(&journal.summary().workloads)
            .unwrap_or(&mut unrecorded);
        timeline.undone = journal.undoing.is_some();
        let mark = |it: &Step, done| StepRecord {
            object: it.subject.to_string(),
            words: it.words.clone(),
            done,
        };
        let (told, names) = (
            self.told.entry(journal.members[0].target.id()).or_default(),
            steps.iter().map(|step| step.words.clone()).collect(),
        );
        if told.steps != names {
            *told = Told {
                steps: names,
                ..Told::default()
            };
        }
        timeline.steps.retain(|it| it.done.is_some());
        for step in steps.iter().take(done).skip(told.done) {
            told.done += 1;
            if std::mem::take(&mut told.has_written) || step.is_listed {
                (self.events)(Event::Passed(step.subject.clone(), step.words.clone()));
                let new = mark(step, Some(now));
                timeline.steps.retain(|it| {
                    (&it.object, &it.words) != (&new.object, &new.words) || it.done == new.done
                });
                timeline.steps.push(new);
            }
        }
        told.has_written |= writes && done == told.done;
        timeline.steps.extend(
            steps
                .iter()
                .skip(told.done)
                .filter(|it| it.is_listed)
                .map(|it| mark(it, None)),
        );
    }

    pub(super) async fn sample(&self, store: &mut Store, index: usize) {
        let journal = &store.state.journals[index];
        if let Some(timeline) = store.state.history.timeline(&journal.summary().workloads)
            && let Ok(sample) = decide(self.cluster, |seen| sample(seen, journal)).await
        {
            timeline.add(sample);
        }
    }

    /// The error is a save that may have landed, after which the state has to be read again.
    pub(super) async fn publish(&mut self, store: &mut Store) -> Result<(), Trouble> {
        if self.is_exposed || self.published.elapsed() < PACE {
            return Ok(());
        }
        self.published = Instant::now();
        match store.save().await {
            Err(Trouble::Refused(_)) => Ok(()),
            other => other,
        }
    }
}
