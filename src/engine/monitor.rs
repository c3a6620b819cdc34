//! Follows the health of a green revision's objects.
//!
//! An object is read only when a watch has seen it change, and twice more if it stays unhealthy: when
//! that is told, and at the timeout. No user's object is written, and the commit keeps its verdict.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::Engine;
use crate::{
    cluster::{Queue, Trouble},
    model::{Phase, Relapse, prelude::*},
    observe::{ChangeDetector, decide},
    plan::settle::{Diagnosis, Monitored, Versions},
    report,
    state::Store,
};

/// A wait that ends sooner is routine, such as an operator's periodic reconcile.
const GRACE: Duration = Duration::from_secs(3);
/// The rest after a look. It doubles while looks find nothing new, since some statuses never rest.
const SHORTEST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(8);

pub struct HealthMonitor {
    /// It compares `resourceVersion`s, since metadata shows no more of a status.
    detector: ChangeDetector,
    records: Mutex<Records>,
}

/// What is known of the objects, by their numbers. Every step is noted here, so that the monitor can be
/// dropped at any await and taken up again.
#[derive(Default)]
struct Records {
    revision: Option<Revision>,
    monitored: Vec<Monitored>,
    due: BTreeSet<usize>,
    problems: BTreeMap<usize, Problem>,
    /// Whether a look has found something that only a round reports.
    has_notes: bool,
    told: Relapse,
    stored: Relapse,
}

struct Problem {
    findings: Vec<Finding>,
    has_failed: bool,
    since: Instant,
    /// How long it had lasted at the last look.
    age: Duration,
}

#[derive(PartialEq, Eq)]
enum Look {
    News,
    Nothing,
    NeedsPlan,
}

impl HealthMonitor {
    pub fn new(detector: ChangeDetector) -> Self {
        Self {
            detector,
            records: Mutex::default(),
        }
    }

    /// Begins anew, with objects that were healthy at these versions.
    pub fn begin(&self, revision: &Revision, mut monitored: Vec<Monitored>, versions: Versions) {
        let mut versions: HashMap<_, _> = versions.into_iter().collect();
        let triggers: HashSet<_> = monitored.iter().flat_map(Monitored::triggers).collect();
        let expected = triggers
            .into_iter()
            .map(|target| (target.clone(), versions.remove(target)));
        self.detector.expect(expected.collect());
        monitored.shrink_to_fit();
        *self.records.lock() = Records {
            revision: Some(revision.clone()),
            monitored,
            ..Records::default()
        };
    }

    /// Reports changes of health, until an object needs a plan.
    pub async fn keep(&self, engine: &Engine) {
        let mut rest = SHORTEST_REST;
        loop {
            let began = Instant::now();
            let next = self.records.lock().next_look(engine.settings.timeout);
            let patience = next.map_or(Duration::MAX, |next| next.duration_since(began));
            let _ = tokio::time::timeout(patience, self.detector.stirred()).await;
            let was_quiet = began.elapsed() > LONGEST_REST;
            // In a box, its state takes no memory while the sync is idle.
            rest = match Box::pin(self.look(engine)).await {
                Ok(Look::NeedsPlan) => return,
                Ok(Look::News) => SHORTEST_REST,
                _ if was_quiet => SHORTEST_REST,
                _ => LONGEST_REST.min(2 * rest),
            };
            tokio::time::sleep(rest).await;
        }
    }

    /// Whether these claims are still at their versions, and each object that has changed is healthy without a note.
    pub async fn finds_all_well(&self, engine: &Engine, claims: &Versions) -> bool {
        let triggers = self.records.lock().triggers();
        let targets = claims.iter().map(|(target, _)| target).chain(&triggers);
        let Some(now) = self.detector.recall(targets.collect()).await else {
            return false;
        };
        let is_same = claims.iter().zip(now).all(|((_, then), now)| *then == now);
        let is_judged = is_same
            && self
                .look(engine)
                .await
                .is_ok_and(|look| look != Look::NeedsPlan);
        let records = self.records.lock();
        is_judged && records.problems.is_empty() && !records.has_notes
    }

    /// After an error, all that was due stays so.
    async fn look(&self, engine: &Engine) -> Result<Look, Trouble> {
        let Engine {
            cluster, settings, ..
        } = engine;
        let changed: HashSet<_> = self.detector.changes().await.into_iter().collect();
        let due = self.records.lock().mark_due(settings.timeout, |object| {
            object.triggers().any(|target| changed.contains(target))
        });
        let _turn = cluster.turn(Queue::Look).await;
        let diagnoses = decide(cluster, |seen| {
            all(due.iter().map(|(_, object)| object.examine(seen, settings)))
        })
        .await?;
        let triggers = diagnoses.iter().flat_map(|(_, object)| object.triggers());
        self.detector.expect_also(triggers.cloned().collect());

        let (look, news) = {
            let mut records = self.records.lock();
            let numbers = due.iter().map(|(number, _)| *number);
            let look = records.note(numbers.zip(diagnoses), Instant::now());
            let relapse = records.relapse(settings.timeout);
            let is_news = std::mem::replace(&mut records.told, relapse.clone()) != relapse;
            (look, is_news.then_some(relapse))
        };
        if let Some(relapse) = news {
            (engine.events)(Event::Relapsed(relapse));
        }
        if look != Look::NeedsPlan {
            self.store(engine).await?;
        }
        Ok(look)
    }

    /// Keeps the health in the state, for a sync that has no `GitSync`. It takes no Lease: the write
    /// fails if another runner has stored anything since the read.
    async fn store(&self, engine: &Engine) -> Result<(), Trouble> {
        let (revision, relapse, is_stored) = {
            let records = self.records.lock();
            let is_stored = records.told == records.stored;
            (records.revision.clone(), records.told.clone(), is_stored)
        };
        if !is_stored && engine.finalizer.is_none() {
            let mut store = Store::open(&engine.cluster, &engine.settings.id).await?;
            let state = &mut store.state;
            let green = (state.history.revisions.last())
                .filter(|entry| Some(&*entry.revision) == revision.as_ref().map(Revision::id))
                .and_then(|entry| entry.health.clone())
                .filter(|verdict| verdict.phase == Phase::Ready && state.journals.is_empty());
            if green.is_some() {
                state.health = report::relapse(&relapse).or(green);
                store.save().await?;
            }
        }
        self.records.lock().stored = relapse;
        Ok(())
    }
}

impl Problem {
    fn next_look(&self, timeout: Duration) -> Option<Instant> {
        let ages = [GRACE, timeout].into_iter();
        let next = ages.filter(|age| *age > self.age && !self.has_failed).min();
        self.since.checked_add(next?)
    }
}

impl Records {
    fn triggers(&self) -> Vec<Target> {
        let triggers = self.monitored.iter().flat_map(Monitored::triggers);
        triggers.cloned().collect()
    }

    /// When there is work though no watch has rung.
    fn next_look(&self, timeout: Duration) -> Option<Instant> {
        if !self.due.is_empty() || self.told != self.stored {
            return Some(Instant::now());
        }
        let problems = self.problems.values();
        problems
            .filter_map(|problem| problem.next_look(timeout))
            .min()
    }

    fn mark_due(
        &mut self,
        timeout: Duration,
        has_changed: impl Fn(&Monitored) -> bool,
    ) -> Vec<(usize, Monitored)> {
        let now = Instant::now();
        for (number, object) in self.monitored.iter().enumerate() {
            let problem = self.problems.get(&number);
            let next = problem.and_then(|problem| problem.next_look(timeout));
            if has_changed(object) || next.is_some_and(|next| next <= now) {
                self.due.insert(number);
            }
        }
        let numbered = |number: &usize| (*number, self.monitored[*number].clone());
        self.due.iter().map(numbered).collect()
    }

    fn note(
        &mut self,
        diagnoses: impl Iterator<Item = (usize, (Diagnosis, Monitored))>,
        now: Instant,
    ) -> Look {
        let before: Vec<_> = self.problems.keys().copied().collect();
        let mut needs_plan = false;
        for (number, (diagnosis, object)) in diagnoses {
            self.monitored[number] = object;
            self.due.remove(&number);
            let (findings, has_failed) = match diagnosis {
                Diagnosis::Waiting(finding) => (vec![finding], false),
                Diagnosis::Failed(findings) => (findings, true),
                Diagnosis::Healthy { has_notes } => {
                    self.has_notes |= has_notes;
                    self.problems.remove(&number);
                    continue;
                }
                Diagnosis::NeedsPlan => {
                    needs_plan = true;
                    continue;
                }
            };
            let since = (self.problems.get(&number)).map_or(now, |earlier| earlier.since);
            let problem = Problem {
                findings,
                has_failed,
                since,
                age: now - since,
            };
            self.problems.insert(number, problem);
        }
        if needs_plan {
            Look::NeedsPlan
        } else if self.problems.keys().eq(&before) {
            Look::Nothing
        } else {
            Look::News
        }
    }

    fn relapse(&self, timeout: Duration) -> Relapse {
        let lasting = |least: Duration| {
            let problems = self.problems.values();
            problems.filter(move |problem| problem.has_failed || problem.age >= least)
        };
        let told = || lasting(GRACE.min(timeout));
        Relapse {
            objects: told().count(),
            findings: told()
                .flat_map(|problem| problem.findings.clone())
                .collect(),
            is_stalled: lasting(timeout).next().is_some(),
        }
    }
}
