//! Records how a journal goes. None of it may hold up or fail a migration.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::Executor;
use crate::{
    cluster::Trouble,
    model::{Event, StepRecord, Timeline, Wait},
    observe::decide,
    rollout::{Step, sample::sample, steps},
    state::Store,
};

/// The least time between two writes of the state for the timeline's sake.
const PACE: Duration = Duration::from_secs(1);

const REST_PER_POD: Duration = Duration::from_millis(2);

/// How far a journal's steps have been told.
#[derive(Default)]
pub struct Told {
    steps: Vec<String>,
    done: usize,
    /// Whether the first step that is not done has asked for a write.
    has_written: bool,
}

/// Notes what a journal waits for. One that is held before it has done anything has yet to begin.
pub(super) fn note_wait(store: &mut Store, index: usize, wait: Option<&Wait>) {
    let workloads = store.state.journals[index].summary().workloads;
    let Some(timeline) = store.state.history.timeline(&workloads) else {
        return;
    };
    timeline.wait = wait.map(|wait| wait.finding.brief());
    if wait.is_some_and(Wait::is_hold) && timeline.steps.iter().all(|step| step.done.is_none()) {
        timeline.samples.clear();
    }
}

impl Executor<'_> {
    /// Notes that so many of a journal's steps are done, and whether the next one writes.
    pub(super) fn pass(&mut self, store: &mut Store, index: usize, done: usize, writes: bool) {
        let journal = &store.state.journals[index];
        let now = Timestamp::now().as_millisecond();
        let (steps, mut unrecorded) = (steps(journal), Timeline::default());
        let recorded = store.state.history.timeline(&journal.summary().workloads);
        let timeline = recorded.unwrap_or(&mut unrecorded);
        timeline.undone = journal.undoing.is_some();
        let mark = |step: &Step, done| StepRecord {
            object: step.subject.to_string(),
            words: step.words.clone(),
            done,
        };
        let told = self.told.entry(journal.members[0].target.id()).or_default();
        let names = steps.iter().map(|step| step.words.clone()).collect();
        if told.steps != names {
            *told = Told {
                steps: names,
                ..Told::default()
            };
        }
        timeline.steps.retain(|step| step.done.is_some());
        for step in steps.iter().take(done).skip(told.done) {
            told.done += 1;
            if std::mem::take(&mut told.has_written) || step.is_listed {
                (self.events)(Event::Passed(step.subject.clone(), step.words.clone()));
                let new = mark(step, Some(now));
                timeline.steps.retain(|step| {
                    (&step.object, &step.words) != (&new.object, &new.words)
                        || step.done == new.done
                });
                timeline.steps.push(new);
            }
        }
        told.has_written |= writes && done == told.done;
        let listed = steps.iter().skip(told.done).filter(|step| step.is_listed);
        timeline.steps.extend(listed.map(|step| mark(step, None)));
    }

    /// A sample reads every pod, so those of many are further apart.
    pub(super) async fn sample_if_due(&mut self, store: &mut Store, index: usize) {
        let id = store.state.journals[index].members[0].target.id();
        if self
            .next_samples
            .get(&id)
            .is_none_or(|due| *due <= Instant::now())
        {
            self.sample(store, index).await;
        }
    }

    pub(super) async fn sample(&mut self, store: &mut Store, index: usize) {
        let journal = &store.state.journals[index];
        let leaders = self.leaders.get(&journal.members[0].target.id());
        let leaders = &leaders.cloned().unwrap_or_default();
        let cluster = &self.cluster.clone().reusing(&self.parsed);
        if let Some(timeline) = store.state.history.timeline(&journal.summary().workloads)
            && let Ok(sample) = decide(cluster, |seen| sample(seen, journal, leaders)).await
        {
            let rest = REST_PER_POD * sample.pods.len().try_into().unwrap_or(u32::MAX);
            (self.next_samples).insert(journal.members[0].target.id(), Instant::now() + rest);
            timeline.add(sample);
        }
    }

    /// The error is a save that may have landed, after which the state has to be read again.
    pub(super) async fn publish(&mut self, store: &mut Store) -> Result<(), Trouble> {
        if self.is_exposed || self.published.elapsed() < PACE {
            return Ok(());
        }
        self.save_for_the_timeline(store).await
    }

    /// As `publish`, with a new sample, for a replica that is in hand. Its last copy may take long.
    pub(super) async fn publish_now_and_then(
        &mut self,
        store: &mut Store,
        index: usize,
    ) -> Result<(), Trouble> {
        if self.published.elapsed() < PACE {
            return Ok(());
        }
        self.sample(store, index).await;
        self.save_for_the_timeline(store).await
    }

    async fn save_for_the_timeline(&mut self, store: &mut Store) -> Result<(), Trouble> {
        self.published = Instant::now();
        match store.save().await {
            Err(Trouble::Refused(_)) => Ok(()),
            other => other,
        }
    }
}
