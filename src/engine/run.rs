//! The work on one revision, from its first plan to its outcome.
//!
//! The work is done in rounds, each of which starts from nothing but the stored state and the
//! cluster. So the answer to a lost reply, a lost Lease and a crash is the same: another round.

use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::{Ending, Engine};
use crate::{
    cluster::Trouble,
    execute::{Executor, Progress, Tick},
    model::{
        event::{Conclusion, Event, Outcome},
        finding::Finding,
        inventory::Inventory,
        manifest::Render,
        next::Wait,
        object::Kind,
    },
    observe::decide,
    plan::{self, Input, Sequel, settle},
    state::Store,
};

/// How long after a write a refusal may be due to it: admission learns of a new CRD, Role or
/// namespace a moment later.
const ECHO: Duration = Duration::from_secs(3);

/// A new plan takes back a migration that has not begun, so it waits until the present one is stuck.
const STUCK: Duration = Duration::from_secs(5);

/// Why a round ended before its revision was healthy.
enum Stop {
    Trouble(Trouble),
    Stalled(Vec<Wait>),
    Interrupted,
}

impl From<Trouble> for Stop {
    fn from(trouble: Trouble) -> Self {
        Self::Trouble(trouble)
    }
}

pub struct Run<'a> {
    engine: &'a Engine,
    executor: Executor<'a>,
    render: &'a Render,
    interrupt: &'a CancellationToken,
    has_home: bool,
    is_accepted: bool,
    notes: Vec<Finding>,
}

impl<'a> Run<'a> {
    /// `has_home` tells whether the sync's namespace exists.
    pub fn new(
        engine: &'a Engine,
        render: &'a Render,
        progress: &'a mut Progress,
        interrupt: &'a CancellationToken,
        has_home: bool,
    ) -> Self {
        let executor = Executor::new(&engine.cluster, &engine.settings, &engine.events, progress);
        Self {
            engine,
            executor,
            render,
            interrupt,
            has_home,
            is_accepted: false,
            notes: Vec::new(),
        }
    }

    pub async fn finish(mut self) -> Ending {
        let mut outcome = self.rounds().await;
        if let Err(mut problems) = self.wind_up(outcome.as_ref()).await {
            if let Some(Outcome::Failed {
                problems: earlier, ..
            }) = outcome
            {
                problems.retain(|it| !earlier.contains(it));
                problems.extend(earlier);
            }
            outcome = Some(self.failed(problems));
        }
        self.executor.release().await;
        if let Some(outcome) = outcome.clone() {
            let revision = self.render.revision.clone();
            (self.engine.events)(Event::Concluded(Conclusion {
                revision,
                outcome,
                notes: self.notes,
            }));
        }
        Ending {
            outcome,
            is_accepted: self.is_accepted,
        }
    }

    async fn rounds(&mut self) -> Option<Outcome> {
        loop {
            let waits = match self.round().await {
                Ok(None) => return Some(Outcome::Healthy(self.render.manifests.len())),
                Ok(Some(waits)) => waits,
                Err(Stop::Trouble(Trouble::Passing(finding))) => vec![Wait::from(finding)],
                Err(Stop::Trouble(Trouble::Refused(_)))
                    if self
                        .executor
                        .progress
                        .since_write()
                        .is_some_and(|it| it < ECHO) =>
                {
                    Vec::new()
                }
                Err(stop) => return self.outcome(stop),
            };
            if let Err(stop) = self.pause(waits).await {
                return self.outcome(stop);
            }
        }
    }

    /// Gives `None` when the revision is healthy, and otherwise what the next round waits for.
    async fn round(&mut self) -> Result<Option<Vec<Wait>>, Stop> {
        let Engine {
            cluster,
            settings,
            events,
            ..
        } = self.engine;
        let render = self.render;
        cluster.forget_kinds().await;
        if !self.has_home {
            let input = Input {
                render,
                inventory: &Inventory::default(),
                journals: &[],
                settings,
            };
            self.executor
                .found(&decide(cluster, |seen| plan::founding(seen, input)).await?)
                .await?;
            self.has_home = true;
        }
        let mut store = self.engine.open(&mut self.executor).await?;
        let state = &mut store.state;
        let enforced = state.render.as_ref().map(|it| it.revision.clone());
        self.is_accepted = enforced.as_ref() == Some(&render.revision);

        let input = Input {
            render,
            inventory: &state.inventory,
            journals: &state.journals,
            settings,
        };
        let plan = decide(cluster, |seen| plan::plan(seen, input)).await?;
        if let Sequel::Finish { journals, .. } = &plan.sequel
            && journals.iter().any(|it| it.swaps().next().is_some())
            && let Some(refusal) = self.executor.progress.undone_within(settings.timeout)
        {
            return Err(Trouble::Refused(vec![refusal.clone()]).into());
        }
        self.note(plan.notes);
        state.inventory = plan.inventory;
        let overtaken = enforced.filter(|_| !state.is_concluded);
        let is_valid = !matches!(plan.sequel, Sequel::Validate(_));
        if is_valid {
            state.is_concluded &= self.is_accepted;
            state.render = Some(render.clone());
        }
        if let Sequel::Finish { journals, .. } = &plan.sequel {
            state.journals.clone_from(journals);
        }
        store.save().await?;
        if is_valid && !std::mem::replace(&mut self.is_accepted, true) {
            events(Event::Accepted {
                revision: render.revision.clone(),
                overtaken,
            });
        }

        let mut ran = Ok(());
        for stage in &plan.stages {
            if ran.is_ok() {
                ran = self
                    .executor
                    .run_stage(stage, &mut store.state.inventory)
                    .await;
            }
        }
        store.save().await?;
        ran?;
        match plan.sequel {
            Sequel::Validate(waits) | Sequel::Resume(waits) => {
                Ok(Some(if plan.stages.is_empty() {
                    waits
                } else {
                    Vec::new()
                }))
            }
            Sequel::Finish { expected, .. } => {
                Ok(self.follow(&mut store, &expected).await?.then(Vec::new))
            }
        }
    }

    /// Runs the journals and waits for health. Tells whether that took any step or time, after
    /// which only another plan can show that the cluster matches the revision.
    async fn follow(
        &mut self,
        store: &mut Store,
        expected: &[settle::Expected],
    ) -> Result<bool, Stop> {
        let (cluster, manager) = (&self.engine.cluster, self.engine.settings.manager());
        let (planned, mut took_time) = (Instant::now(), !store.state.journals.is_empty());
        loop {
            let mut ticks = self.executor.advance(store).await?;
            if ticks.iter().any(|tick| !matches!(tick, Tick::Waiting(_)))
                && !self.interrupt.is_cancelled()
            {
                continue;
            }
            let standing =
                match decide(cluster, |seen| settle::standing(seen, expected, &manager)).await {
                    // Another object's failure is no reason to leave a rollout half done.
                    Err(Trouble::Refused(problems)) if !ticks.is_empty() => {
                        for problem in problems {
                            (self.engine.events)(Event::Warning(problem));
                        }
                        settle::Standing::default()
                    }
                    standing => standing?,
                };
            for (subject, next) in standing.open {
                ticks.push(self.executor.take(&subject, next).await?);
            }
            if standing.is_stale || (ticks.is_empty() && took_time) {
                return Ok(true);
            }
            if ticks.is_empty() {
                self.note(standing.notes);
                return Ok(false);
            }
            took_time = true;
            self.pause(ticks.into_iter().filter_map(Tick::wait).collect())
                .await?;
            if planned.elapsed().min(self.executor.progress.idle()) > STUCK
                && planned.elapsed() > self.engine.settings.interval
            {
                return Ok(true);
            }
        }
    }

    async fn pause(&mut self, waits: Vec<Wait>) -> Result<(), Stop> {
        let progress = &mut *self.executor.progress;
        if progress.waits_for(&waits) && progress.idle() > ECHO {
            (self.engine.events)(Event::AwaitsPerson(
                self.render.revision.clone(),
                waits[0].finding.clone(),
            ));
        }
        let Some(left) = self.engine.settings.timeout.checked_sub(progress.idle()) else {
            return Err(Stop::Stalled(waits));
        };
        // Another runner's Lease must be seen to expire soon after it does.
        let is_contended = waits.iter().any(|it| {
            it.finding
                .object
                .as_ref()
                .is_some_and(|id| id.kind == Kind::LEASE.name)
        });
        let longest = if is_contended {
            left.min(Duration::from_millis(500))
        } else {
            left
        };
        if !waits.is_empty() {
            (self.engine.events)(Event::Waiting(waits));
        }
        let sleep = tokio::time::sleep(progress.pause().min(longest));
        self.interrupt
            .run_until_cancelled(sleep)
            .await
            .ok_or(Stop::Interrupted)
    }

    /// Leaves the journals at a safe point, and stores that the revision has had its verdict.
    async fn wind_up(&mut self, outcome: Option<&Outcome>) -> Result<(), Vec<Finding>> {
        if !self.is_accepted && !self.executor.is_exposed {
            return Ok(());
        }
        let is_concluded =
            self.is_accepted && !matches!(outcome, None | Some(Outcome::AwaitingPerson(_)));
        let stored = async {
            let mut store = self.engine.secure(&mut self.executor).await?;
            store.state.is_concluded |= is_concluded;
            store.save().await
        };
        match stored.await {
            Err(Trouble::Refused(problems)) => Err(problems),
            // The next run starts with the same work.
            Ok(()) | Err(Trouble::Passing(_)) => Ok(()),
        }
    }

    fn outcome(&self, stop: Stop) -> Option<Outcome> {
        Some(match stop {
            Stop::Interrupted => return None,
            Stop::Trouble(Trouble::Refused(problems)) => self.failed(problems),
            Stop::Trouble(Trouble::Passing(problem)) => self.failed(vec![problem]),
            Stop::Stalled(waits) => {
                let (personal, others): (Vec<_>, Vec<_>) =
                    waits.into_iter().partition(|it| it.for_person);
                let is_personal = others.is_empty() && !personal.is_empty();
                let waits = others
                    .into_iter()
                    .chain(personal)
                    .map(|it| it.finding)
                    .collect();
                if is_personal {
                    Outcome::AwaitingPerson(waits)
                } else {
                    Outcome::TimedOut {
                        after: self.engine.settings.timeout,
                        waits,
                    }
                }
            }
        })
    }

    fn failed(&self, problems: Vec<Finding>) -> Outcome {
        Outcome::Failed {
            problems,
            partial: self.is_accepted || self.executor.progress.since_write().is_some(),
        }
    }

    fn note(&mut self, notes: Vec<Finding>) {
        for note in notes {
            if !self.notes.contains(&note) {
                self.notes.push(note);
            }
        }
    }
}
