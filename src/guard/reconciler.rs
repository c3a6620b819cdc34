//! Carries out the captures and holds of one namespace, in rounds that start from the cluster alone.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use tokio::sync::{Mutex, Notify};

use super::{
    Guard, captures,
    timelines::{self, Published},
};
use crate::{
    admission::{self, Agenda, Trust, progress},
    cluster::{Cluster, Trouble},
    execute::{Executor, Progress, Tick},
    model::{NoticeKind, digest, guard, prelude::*},
    observe::decide,
    plan::WaveLimit,
    report::log,
    rollout::Journal,
    state::{self, Store},
};

/// How long a plan is kept without progress, and how often a namespace that waits is looked at.
const REST: Duration = Duration::from_secs(10);
/// No sync's name has a dot.
const PREFIX: &str = "guard.";

pub struct Reconciler {
    guard: Arc<Guard>,
    cluster: Cluster,
    namespace: String,
    bell: Arc<Notify>,
    settings: Settings,
    events: Sink,
    timelines: Mutex<Published>,
}

#[derive(PartialEq, Eq)]
enum Left {
    Nothing,
    /// Notices or captures, which may go stale.
    Traces,
    Work,
}

/// The namespaces that have an open journal.
pub async fn unfinished(guard: &Guard) -> Result<Vec<String>, Trouble> {
    let mut namespaces = Vec::new();
    let records = state::records(&guard.cluster, &guard.home).await?;
    for id in records.iter().filter(|id| id.name.starts_with(PREFIX)) {
        let journals = Store::open(&guard.cluster, id).await?.state.journals;
        namespaces.extend(
            journals
                .first()
                .map(|journal| journal.members[0].target.namespace.to_string()),
        );
    }
    Ok(namespaces)
}

/// After a migration has been undone, to try again would leave the pods without their controller again.
fn block_swaps(agenda: &mut Agenda, refusal: &Finding) {
    for journal in agenda
        .journals
        .extract_if(.., |journal| journal.has_swaps())
    {
        let sets = journal.swaps().map(|swap| swap.old.clone());
        agenda
            .blocked
            .extend(sets.map(|set| (set, refusal.clone())));
    }
}

/// Stores a plan's journals in place of the open ones, and removes the approvals that only those had.
async fn store_journals(
    executor: &Executor<'_>,
    store: &mut Store,
    journals: Vec<Journal>,
) -> Result<(), Trouble> {
    let permits: Vec<_> = journals
        .iter()
        .flat_map(Journal::permits)
        .cloned()
        .collect();
    if !store.state.permits.is_empty() {
        executor.acquire().await?;
    }
    executor.retire_permits(&mut store.state, &permits).await?;
    let open: Vec<_> = journals
        .iter()
        .map(|journal| journal.summary().workloads)
        .collect();
    store
        .state
        .history
        .end_others(&open, Timestamp::now().as_millisecond());
    store.state.journals = journals;
    store.save().await
}

impl Reconciler {
    pub fn new(guard: Arc<Guard>, cluster: &Cluster, namespace: String, bell: Arc<Notify>) -> Self {
        let id = SyncId::new(
            &guard.home,
            &format!("{PREFIX}{namespace:.40}-{:.8}", digest(&namespace)),
        );
        // The leader's Lease admits one replica, so a new leader does not wait for this one's too.
        let settings = Settings::new(id, guard.name());
        let events = log(None);
        Self {
            cluster: cluster.apart(None, events.clone()),
            guard,
            namespace,
            bell,
            settings,
            events,
            timelines: Mutex::default(),
        }
    }

    /// Gives the namespace's name back when nothing is left to do there.
    pub async fn run(self) -> String {
        let (mut progress, mut orders) = (Progress::default(), String::new());
        loop {
            let mut executor =
                Executor::new(&self.cluster, &self.settings, &self.events, &mut progress);
            let left = loop {
                match self.round(&mut executor, &mut orders).await {
                    Ok(Left::Work) if !self.guard.stop.is_cancelled() => {}
                    Ok(left) => break left,
                    Err(trouble) => {
                        (self.events)(Event::Warning(trouble.into()));
                        tokio::time::sleep(executor.progress.pause()).await;
                        if self.guard.stop.is_cancelled() && !executor.is_exposed {
                            break Left::Work;
                        }
                    }
                }
            };
            executor.release().await;
            if left == Left::Nothing || self.guard.stop.is_cancelled() {
                return self.namespace;
            }
            self.rest(REST).await;
        }
    }

    async fn rest(&self, time: Duration) {
        self.guard
            .stop
            .run_until_cancelled(tokio::time::timeout(time, self.bell.notified()))
            .await;
    }

    async fn round(
        &self,
        executor: &mut Executor<'_>,
        orders: &mut String,
    ) -> Result<Left, Trouble> {
        let (cluster, namespace, settings) = (&self.cluster, &self.namespace, &self.settings);
        cluster.forget_kinds().await;
        let mut store = Store::open(cluster, &settings.id).await?;
        if !store.state.journals.is_empty() {
            executor.acquire().await?;
            executor.secure(&mut store).await?;
        }
        let now = decide(cluster, |seen| admission::orders(seen, namespace)).await?;
        if std::mem::replace(orders, now) != *orders {
            executor.progress.restart();
        }
        let captures = captures::load(cluster, &self.guard.home, namespace).await?;
        let trust = Trust {
            profiles: &self.guard.profiles,
            mover: &self.guard.mover,
            captures: &captures,
        };
        let mut agenda = decide(cluster, |seen| {
            admission::agenda(seen, namespace, trust, &store.state.journals)
        })
        .await?;
        if let Some(refusal) = executor.progress.undone_within(settings.timeout) {
            block_swaps(&mut agenda, refusal);
        }
        if !store.exists() && !agenda.journals.is_empty() {
            store.state.history = timelines::load(cluster, namespace).await?;
        }
        store_journals(executor, &mut store, agenda.journals).await?;
        self.show_timelines(&store).await;
        let has_notices = self.publish(executor, &store, &agenda.blocked, &[]).await?;
        let chores = decide(cluster, |seen| {
            admission::tidy(seen, namespace, &store.state.journals)
        })
        .await?;
        for (live, patch) in decide(cluster, |seen| progress::endings(seen, namespace)).await? {
            cluster
                .patch_status(&live, guard::MANAGER, patch)
                .await?
                .map_err(|refusal| Trouble::Passing(refusal.finding()))?;
        }
        if store.state.journals.is_empty() && agenda.releases.is_empty() && chores.is_empty() {
            if store.exists() {
                store.remove().await?;
            }
            return Ok(if has_notices || !captures.is_empty() {
                Left::Traces
            } else {
                Left::Nothing
            });
        }
        executor.acquire().await?;
        for (subject, next) in agenda.releases.into_iter().chain(chores) {
            if !matches!(executor.take(&subject, next).await?, Tick::Moved) {
                tokio::time::sleep(executor.progress.pause()).await;
            }
        }
        self.follow(executor, &mut store, &agenda.blocked, orders)
            .await?;
        executor.secure(&mut store).await.map(|()| Left::Work)
    }

    /// Runs the journals until they are done or stuck, or until someone asks for something else.
    async fn follow(
        &self,
        executor: &mut Executor<'_>,
        store: &mut Store,
        blocked: &[(Workload, Finding)],
        orders: &str,
    ) -> Result<(), Trouble> {
        let (
            Self {
                cluster, namespace, ..
            },
            planned,
        ) = (self, Instant::now());
        let (mut was_held, mut told) = (false, None::<Instant>);
        while !store.state.journals.is_empty() && !self.guard.stop.is_cancelled() {
            let ticks = executor.advance(store, WaveLimit::OPEN).await?;
            if !executor.is_exposed {
                self.show_timelines(store).await;
            }
            for (subject, next) in decide(cluster, |seen| {
                admission::tidy(seen, namespace, &store.state.journals)
            })
            .await?
            {
                executor.take(&subject, next).await?;
            }
            if decide(cluster, |seen| admission::orders(seen, namespace)).await? != orders {
                break;
            }
            let outcomes = ticks.into_iter().map(Tick::wait);
            let Some(waits) = outcomes.collect::<Option<Vec<_>>>() else {
                continue;
            };
            executor.progress.waits_for(&waits);
            let findings: Vec<_> = waits.iter().map(|wait| wait.finding.clone()).collect();
            (self.events)(Event::Waiting(waits));
            if executor.progress.idle().min(planned.elapsed()) > REST {
                self.publish(executor, store, blocked, &findings).await?;
                break;
            }
            // Whoever is to approve needs the digest at once.
            let is_held = findings.iter().any(|finding| finding.reason.is_hold());
            let is_copying = findings
                .iter()
                .any(|finding| finding.reason == Reason::Copying);
            let has_news = is_copying && told.is_none_or(|time| time.elapsed() > REST);
            if std::mem::replace(&mut was_held, is_held) != is_held || has_news {
                told = Some(Instant::now());
                self.publish(executor, store, blocked, &findings).await?;
            }
            self.rest(executor.progress.pause()).await;
        }
        Ok(())
    }

    async fn show_timelines(&self, store: &Store) {
        let mut published = self.timelines.lock().await;
        published
            .update(&self.cluster, &self.namespace, &store.state.history)
            .await;
    }

    async fn publish(
        &self,
        executor: &Executor<'_>,
        store: &Store,
        blocked: &[(Workload, Finding)],
        waits: &[Finding],
    ) -> Result<bool, Trouble> {
        let (read, mut wanted) = decide(&self.cluster, |seen| {
            let read = guard::notices(seen.get(&guard::board(&self.namespace))?);
            Ok((
                read,
                admission::notices(seen, &self.namespace, &store.state.journals, blocked, waits)?,
            ))
        })
        .await?;
        // A migration that is still stuck keeps the reason that it was given.
        for (key, notice) in wanted.iter_mut().filter(|(_, notice)| {
            notice.kind == NoticeKind::Migrating
                && waits.is_empty()
                && executor.progress.idle() > REST
        }) {
            *notice = read.get(key).unwrap_or(notice).clone();
        }
        self.guard
            .post(&self.cluster, &self.namespace, |notices| {
                // A refusal that has been posted or withdrawn since is the webhook's word.
                notices.retain(|key, notice| {
                    notice.kind == NoticeKind::Refused
                        && (read.get(key) != Some(notice) || wanted.contains_key(key))
                });
                notices.extend(
                    wanted
                        .clone()
                        .into_iter()
                        .filter(|(_, notice)| notice.kind != NoticeKind::Refused),
                );
            })
            .await
    }
}
