//! The work on one revision, from its first plan to its outcome.
//!
//! The work is done in rounds, each of which starts from nothing but the stored state and the
//! cluster. So the answer to a lost reply, a lost Lease and a crash is the same: another round.

mod ending;
mod failure;
mod looking;
mod planning;
mod waiting;

use std::time::{Duration, Instant};

use super::{Ending, Engine, Interrupt, Provenance};
use crate::{
    cluster::{Queue, Trouble, Turn},
    execute::{Executor, Progress, Tick},
    model::{Looks, Outcome, prelude::*},
    observe::decide,
    plan::{self, Followup, WaveLimit, settle},
    rollout::permit::Permit,
    state::{State, Store},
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
    /// Another runner has stored this revision.
    Superseded(Revision),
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
    provenance: Provenance<'a>,
    interrupt: &'a Interrupt,
    has_home: bool,
    is_accepted: bool,
    is_superseded: bool,
    notes: Vec<Finding>,
    /// Those of the last valid plan.
    permits: Vec<Permit>,
    /// The digests of `--approve`, until they have been held against a plan.
    unmatched: &'a [String],
    /// The first is held until a wait that may be long, and each later one until the next wait.
    turn: Option<Turn>,
    /// The state after a round that left nothing to do, which is stored together with the verdict.
    unsaved: Option<Store>,
    /// What the objects and their claims were last found healthy at.
    versions: (settle::Versions, settle::Versions),
}

impl<'a> Run<'a> {
    /// `has_home` tells whether the sync's namespace exists.
    pub fn new(
        engine: &'a Engine,
        render: &'a Render,
        provenance: Provenance<'a>,
        progress: &'a mut Progress,
        interrupt: &'a Interrupt,
        has_home: bool,
    ) -> Self {
        let executor = Executor::new(&engine.cluster, &engine.settings, &engine.events, progress);
        Self {
            engine,
            executor,
            render,
            provenance,
            interrupt,
            has_home,
            is_accepted: false,
            is_superseded: false,
            notes: Vec::new(),
            permits: Vec::new(),
            unmatched: &engine.settings.approved,
            turn: None,
            unsaved: None,
            versions: Default::default(),
        }
    }

    /// While it waits for its turn, as all syncs do after a start, it holds no more than itself.
    pub async fn finish(mut self: Box<Self>, queue: Queue) -> Ending {
        let mut outcome = match self.take_turn(queue).await {
            Ok(()) => Box::pin(self.rounds()).await,
            Err(stop) => self.outcome(stop),
        };
        if matches!(
            outcome,
            Some(Outcome::Failed { .. } | Outcome::TimedOut { .. })
        ) {
            Box::pin(self.run_failure_hooks()).await;
        }
        if let Err(mut problems) = Box::pin(self.wind_up(outcome.as_ref())).await {
            if let Some(Outcome::Failed {
                problems: earlier, ..
            }) = outcome
            {
                problems.retain(|finding| !earlier.contains(finding));
                problems.extend(earlier);
            }
            outcome = Some(self.failed(problems));
        }
        let conclusion = outcome.clone().map(|outcome| self.conclusion(outcome));
        Box::pin(self.executor.release()).await;
        if let Some(conclusion) = conclusion {
            (self.engine.events)(Event::Concluded(conclusion));
        }
        let is_named = |permit: &Permit| match &outcome {
            Some(Outcome::AwaitingPerson(waits)) => {
                waits.iter().any(|wait| permit.is_cause_of(wait))
            }
            _ => false,
        };
        Ending {
            held: self.permits.into_iter().filter(is_named).collect(),
            outcome,
            is_accepted: self.is_accepted,
            is_superseded: self.is_superseded,
        }
    }

    async fn rounds(&mut self) -> Option<Outcome> {
        loop {
            let round = self.round().await;
            let queue = if round.is_ok() {
                Queue::Round
            } else {
                Queue::Look
            };
            let since_write = self.executor.progress.since_write();
            let has_just_written = since_write.is_some_and(|time| time < ECHO);
            let waits = match round {
                Ok(None) => {
                    return Some(match self.engine.fights.lock().findings() {
                        fights if fights.is_empty() => {
                            Outcome::Healthy(self.render.objects().count())
                        }
                        fights => Outcome::AwaitingPerson(fights),
                    });
                }
                Ok(Some(waits)) => waits,
                Err(Stop::Trouble(Trouble::Passing(_))) if self.interrupt.stop.is_cancelled() => {
                    return None;
                }
                Err(Stop::Trouble(Trouble::Passing(finding))) => vec![Wait::from(finding)],
                Err(Stop::Trouble(Trouble::Refused(_))) if has_just_written => Vec::new(),
                Err(stop) => return self.outcome(stop),
            };
            if let Err(stop) = self.pause(waits, Duration::ZERO, queue).await {
                return self.outcome(stop);
            }
        }
    }

    /// Gives `None` when the revision is healthy, and otherwise what the next round waits for.
    async fn round(&mut self) -> Result<Option<Vec<Wait>>, Stop> {
        let cluster = &self.engine.cluster;
        cluster.forget_custom_kinds().await;
        if !self.has_home {
            let (state, looks) = (State::default(), Looks::new());
            let input = self.engine.input(self.render, &state, &looks);
            let task = decide(cluster, |seen| plan::founding(seen, input)).await?;
            self.executor.found(&task).await?;
            self.has_home = true;
        }
        let mut store = self.engine.open(&mut self.executor).await?;
        if let Some(stored) = &mut store.state.render {
            stored.share(self.render);
        }
        let (stages, followup) = self.plan(&mut store).await?;

        let ran = self.run_stages(&stages, &mut store.state).await;

        if self.is_accepted {
            self.watch_for_drift(&store.state);
        }
        let next = match ran {
            Ok(()) => self.go_on(&mut store, followup, stages.is_empty()).await,
            Err(trouble) => Err(trouble.into()),
        };
        if matches!(next, Ok(None)) {
            self.unsaved = Some(store);
        } else {
            store.save().await?;
        }
        next
    }

    async fn run_stages(&mut self, stages: &[Vec<Task>], state: &mut State) -> Result<(), Trouble> {
        let (inventory, stop) = (&mut state.inventory, &self.interrupt.stop);
        for stage in stages {
            self.executor.run_stage(stage, inventory, stop).await?;
        }
        Ok(())
    }

    async fn go_on(
        &mut self,
        store: &mut Store,
        followup: Followup,
        was_idle: bool,
    ) -> Result<Option<Vec<Wait>>, Stop> {
        match followup {
            Followup::Validate(waits) | Followup::Resume(waits) => {
                Ok(Some(if was_idle { waits } else { Vec::new() }))
            }
            Followup::Finish {
                expected,
                limit,
                pruning,
                ..
            } => {
                let left = self.follow(store, &expected, limit).await?;
                if left.is_some() || limit.holds_any() {
                    return Ok(Some(left.unwrap_or_default()));
                }
                let is_done = pruning.waits.is_empty() && pruning.tasks.is_empty();
                self.run_stages(&[pruning.tasks], &mut store.state).await?;
                Ok((!is_done).then_some(pruning.waits))
            }
        }
    }

    /// Runs the journals and waits for health. If that took any step or time, only another plan can show that the
    /// cluster matches the revision. It then gives the waits that still stand, since to lose one would count as its end.
    async fn follow(
        &mut self,
        store: &mut Store,
        expected: &[settle::Expected],
        limit: WaveLimit,
    ) -> Result<Option<Vec<Wait>>, Stop> {
        let planned = Instant::now();
        let mut journals = store.state.journals.iter();
        let mut took_time = journals.any(|journal| limit.admits(journal.wave));
        let (mut is_saved, open) = (false, store.state.journals.len());
        loop {
            self.engine.tell_of(&store.state.journals);
            let mut ticks = self.executor.advance(store, limit).await?;
            if ticks.iter().any(|tick| !matches!(tick, Tick::Waiting(_)))
                && !self.interrupt.wait.is_cancelled()
            {
                continue;
            }
            let looked = Instant::now();
            let readiness = self.readiness(store, expected, !ticks.is_empty()).await?;
            for (subject, next) in readiness.open {
                ticks.push(self.executor.take(&subject, next).await?);
            }
            if readiness.is_stale || (ticks.is_empty() && took_time) {
                return Ok(Some(Vec::new()));
            }
            if ticks.is_empty() {
                self.note(readiness.notes);
                let (engine, state) = (self.engine, &store.state);
                self.versions = (readiness.versions.clone(), readiness.claims);
                engine.begin_monitoring(self.render, expected, state, readiness.versions);
                return Ok(None);
            }
            took_time = true;
            let cost = looked.elapsed();
            if !std::mem::replace(&mut is_saved, true) {
                store.save().await?;
            }
            let waits: Vec<_> = ticks.into_iter().filter_map(Tick::wait).collect();
            let has_drifted = self.pause(waits.clone(), cost, Queue::Look).await?;
            let age = planned.elapsed();
            // Only a new plan watches the objects of a closed journal for drift.
            let is_stale = age > self.engine.settings.interval || store.state.journals.len() < open;
            let is_stuck = is_stale && age.min(self.executor.progress.idle()) > STUCK;
            if is_stuck || has_drifted {
                return Ok(Some(waits));
            }
        }
    }

    async fn readiness(
        &self,
        store: &mut Store,
        expected: &[settle::Expected],
        is_rolling: bool,
    ) -> Result<settle::Readiness, Trouble> {
        let judge = |seen: &Observed| settle::readiness(seen, expected, &self.engine.settings);
        match self.look(store, expected, judge).await {
            // Another object's failure is no reason to leave a rollout half done.
            Err(Trouble::Refused(problems)) if is_rolling => {
                for problem in problems {
                    (self.engine.events)(Event::Warning(problem));
                }
                Ok(settle::Readiness::default())
            }
            readiness => readiness,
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
