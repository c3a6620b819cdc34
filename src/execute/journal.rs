//! Runs the steps of stored journals.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;

use super::{Executor, Tick, timeline};
use crate::{
    cluster::{Depth, Lease, Trouble},
    model::{Change, prelude::*},
    observe::decide,
    plan::WaveLimit,
    rollout::{
        self, Demand, Journal, NextStep, amend,
        journal::{Member, lease},
        sample::known_leaders,
    },
    state::Store,
};

/// How long the server may refuse a critical step before the migration is undone. It refuses much
/// for a few seconds after it starts, and so does a quota that still counts the old object.
const TOLERANCE: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reach {
    AnyStep,
    CriticalSteps,
}

impl Executor<'_> {
    /// Takes the next step of each journal, or all its critical ones, and closes those that are done.
    /// Of the journals that may take pods down, only the first has its turn.
    pub async fn advance(
        &mut self,
        store: &mut Store,
        limit: WaveLimit,
    ) -> Result<Vec<Tick>, Trouble> {
        let (mut ticks, mut index, mut ahead) = (Vec::new(), 0, None::<(ObjectId, bool)>);
        while let Some(journal) = store
            .state
            .journals
            .get(index)
            .filter(|journal| limit.admits(journal.wave))
        {
            let evicting = journal.members.iter().filter(|member| member.evicts());
            let migrating: Vec<_> = evicting.map(|member| member.target.id()).collect();
            if let Some((first, for_person)) = ahead.as_ref().filter(|_| !migrating.is_empty()) {
                let queued = |id| Wait {
                    for_person: *for_person,
                    ..Wait::new(id, format!("its migration follows that of {first}"))
                };
                let waits: Vec<_> = migrating.into_iter().map(queued).collect();
                timeline::note_wait(store, index, waits.first());
                ticks.extend(waits.into_iter().map(Tick::Waiting));
                index += 1;
                continue;
            }
            if !self.is_exposed {
                self.sample_if_due(store, index).await;
            }
            let tick = self.run(store, index, Reach::AnyStep).await?;
            if !matches!(tick, Tick::Done) {
                let wait = tick.clone().wait();
                let for_person = wait.as_ref().is_some_and(|wait| wait.for_person);
                let journal = &store.state.journals[index];
                if !wait.as_ref().is_some_and(|wait| journal.stands_aside(wait)) {
                    ahead = ahead.or(migrating.into_iter().next().map(|id| (id, for_person)));
                }
                timeline::note_wait(store, index, wait.as_ref());
                index += 1;
            }
            ticks.push(tick);
        }
        if ticks.iter().any(|tick| matches!(tick, Tick::Waiting(_))) {
            self.publish(store).await?;
        }
        Ok(ticks)
    }

    /// Brings every journal to a point where a new plan can take its place.
    pub async fn secure(&mut self, store: &mut Store) -> Result<(), Trouble> {
        for index in (0..store.state.journals.len()).rev() {
            let journal = &store.state.journals[index];
            if self.has_lost_its_namespace(journal).await? {
                Box::pin(self.abandon(journal)).await?;
                self.close(store, index).await?;
            } else {
                self.acquire_workloads(journal).await?;
            }
        }
        for index in (0..store.state.journals.len()).rev() {
            let journal = &store.state.journals[index];
            if journal.may_be_exposed() && !journal.has_swaps() {
                self.run(store, index, Reach::CriticalSteps).await?;
            }
        }
        while let Some(index) = store.state.journals.iter().position(Journal::has_swaps) {
            if let Tick::Done = self.run(store, index, Reach::CriticalSteps).await? {
                continue;
            }
            let journal = &store.state.journals[index];
            match decide(&self.client(), |seen| amend::at_safe_point(journal, seen)).await? {
                Ok(safe) => store.state.journals[index] = safe,
                Err(write) => {
                    let subject = write.target.id();
                    let next = Next::write(write, "restore its claim retention policy");
                    self.take(&subject, next).await?;
                    tokio::time::sleep(self.progress.pause()).await;
                }
            }
        }
        self.is_exposed = false;
        store.save().await
    }

    async fn run(
        &mut self,
        store: &mut Store,
        index: usize,
        reach: Reach,
    ) -> Result<Tick, Trouble> {
        let mut refused_since = None;
        loop {
            let journal = &store.state.journals[index];
            self.acquire_workloads(journal).await?;
            let step = self.next_step(journal).await?;
            let Some(step) = step else {
                self.pass(store, index, usize::MAX, false);
                self.sample(store, index).await;
                let journal = self.close(store, index).await?;
                return self.conclude(&journal).map(|()| Tick::Done);
            };
            let may_be_exposed = journal.may_be_exposed();
            if may_be_exposed && !step.is_in_hand {
                self.progress.hold = None;
            }
            let writes = matches!(step.demand, Demand::Next(Next::Write(..)));
            self.pass(store, index, step.done, writes && !step.is_in_hand);
            let is_urgent = step.is_critical || step.is_in_hand;
            if reach == Reach::CriticalSteps && !is_urgent {
                return Ok(Tick::Moved);
            }
            if may_be_exposed {
                // Any write may be the deletion or the hold, and may have landed without a reply.
                self.is_exposed = is_urgent || writes;
            }
            let tick = match step.demand {
                Demand::Next(next) => self.take(&step.subject, next).await,
                Demand::Fail(findings) => Err(Trouble::Refused(findings)),
                Demand::Revise(revised) => {
                    store.state.journals[index] = *revised;
                    store.save().await.map(|()| Tick::Moved)
                }
            };
            match tick {
                _ if !is_urgent => return tick,
                Err(Trouble::Passing(_)) => return tick,
                Err(Trouble::Refused(findings))
                    if refused_since.get_or_insert_with(Instant::now).elapsed() > TOLERANCE =>
                {
                    if !step.is_in_hand {
                        self.undo(store, index, findings).await?;
                    } else if !self.give_up(store, index, &findings[0]).await? {
                        return Err(Trouble::Refused(findings));
                    }
                    refused_since = None;
                }
                Err(Trouble::Refused(findings)) => {
                    for finding in findings {
                        (self.events)(Event::Warning(finding));
                    }
                    tokio::time::sleep(self.progress.pause()).await;
                }
                Ok(Tick::Waiting(wait)) if step.is_in_hand => {
                    if let Some(wait) = Box::pin(self.tend(store, index, wait)).await? {
                        return Ok(Tick::Waiting(wait));
                    }
                }
                Ok(Tick::Waiting(wait)) => {
                    self.tell_of_critical(wait);
                    tokio::time::sleep(self.progress.pause()).await;
                }
                Ok(Tick::Moved | Tick::Done) => refused_since = None,
            }
        }
    }

    /// Also keeps, for the timeline, the leaders that its gates have come to know.
    async fn next_step(&mut self, journal: &Journal) -> Result<Option<NextStep>, Trouble> {
        self.parsed.begin_poll();
        let (step, leaders) = decide(&self.client().reusing(&self.parsed), |seen| {
            Ok((
                rollout::next_step(journal, seen)?,
                known_leaders(seen, journal),
            ))
        })
        .await?;
        self.leaders
            .extend(leaders.map(|uids| (journal.members[0].target.id(), uids)));
        Ok(step)
    }

    fn tell_of_critical(&self, wait: Wait) {
        if self.progress.idle() > self.settings.timeout {
            let timeout = humantime::format_duration(self.settings.timeout);
            let cause = format!(
                "no progress for {timeout}, but its pods need their controller, so repot goes on: {}",
                wait.finding.cause
            );
            (self.events)(Event::Overdue(wait.finding.clone().with_cause(cause)));
        }
        (self.events)(Event::Waiting(vec![wait]));
    }

    async fn undo(
        &mut self,
        store: &mut Store,
        index: usize,
        findings: Vec<Finding>,
    ) -> Result<(), Trouble> {
        let journal = &store.state.journals[index];
        if journal.undoing.is_some() {
            let remedy = "its pods run without their controller: remove the cause and run repot again, which undoes the migration";
            let advised = findings.into_iter().map(|finding| finding.remedy(remedy));
            return Err(Trouble::Refused(advised.collect()));
        }
        store.state.journals[index] = decide(&self.client(), |seen| {
            amend::reversed(journal, &findings[0], seen)
        })
        .await?;
        store.save().await
    }

    async fn close(&mut self, store: &mut Store, index: usize) -> Result<Journal, Trouble> {
        let journal = store.state.journals.remove(index);
        if let Some(timeline) = store.state.history.timeline(&journal.summary().workloads) {
            (timeline.ended, timeline.wait) = (Some(Timestamp::now().as_millisecond()), None);
        }
        self.progress.hold = None;
        self.parsed = Arc::default();
        self.told.remove(&journal.members[0].target.id());
        // While the journal is stored, a run after a crash finds these Leases and releases them.
        for member in &journal.members {
            if let Some(lease) = self.workload_leases.remove(&member.target.id()) {
                lease.release().await;
            }
        }
        store.save().await?;
        self.is_exposed &= !journal.may_be_exposed();
        Ok(journal)
    }

    fn conclude(&mut self, journal: &Journal) -> Result<(), Trouble> {
        if let Some(refusal) = &journal.undoing {
            let remedy = "remove the cause and apply again; a sync tries again at the next commit, or after its timeout";
            let cause = format!("the migration was undone: {refusal}");
            let refusal = Reason::MigrationUndone.finding(cause).remedy(remedy);
            (self.events)(Event::Warning(refusal.clone()));
            self.progress.undid(refusal.clone());
            return Err(Trouble::Refused(vec![refusal]));
        }
        for (target, _) in journal.objects().filter(|_| !journal.only_mends()) {
            let is_replaced = journal.member(&target.id()).is_some_and(Member::migrates);
            (self.events)(Event::Changed(
                target.id(),
                if is_replaced {
                    Change::Replaced
                } else {
                    Change::Configured
                },
            ));
        }
        if (journal.members.iter()).any(|member| member.migrates() || member.moves.is_some()) {
            (self.events)(Event::Migrated(journal.summary()));
        }
        Ok(())
    }

    /// The holder is the sync, whose own Lease admits one runner. So a crash costs no second wait.
    async fn acquire_workloads(&mut self, journal: &Journal) -> Result<(), Trouble> {
        for member in journal.members.iter().filter(|member| member.migrates()) {
            let target = &member.target;
            let new = || Lease::new(self.cluster, lease(target), journal.manager.clone());
            let lease = self.workload_leases.entry(target.id()).or_insert_with(new);
            lease.acquire().await?;
        }
        Ok(())
    }

    async fn has_lost_its_namespace(&self, journal: &Journal) -> Result<bool, Trouble> {
        let namespace = Kind::NAMESPACE.at("", &journal.members[0].target.namespace);
        let reply = self.cluster.get(&namespace, Depth::Metadata).await?;
        Ok(reply.is_ok_and(|live| live.as_ref().is_none_or(Object::is_terminating)))
    }
}
