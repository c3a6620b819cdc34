//! The only writer of users' objects. It writes nothing without the sync's Lease.

mod approvals;
mod handover;
mod in_hand;
mod journal;
mod progress;
mod timeline;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::{Batch, Cluster, Depth, Lease, Parsed, Reply, Trouble},
    model::{Action, Effect, HookState, Inventory, Seal, inventory::look, prelude::*},
};

pub use approvals::approve;
pub use progress::Progress;

const DELETE: &str = "delete it, to create it anew";

pub struct Executor<'a> {
    cluster: &'a Cluster,
    settings: &'a Settings,
    events: &'a Sink,
    pub progress: &'a mut Progress,
    lease: Lease,
    /// The Leases of the workloads under migration.
    workload_leases: HashMap<ObjectId, Lease>,
    /// Whether, for all that is known, pods may be without their controller, or a replica held down.
    pub is_exposed: bool,
    /// By the first workload of each journal.
    told: HashMap<ObjectId, timeline::Told>,
    /// The same way, the UIDs of the pods that commands have last called leaders.
    leaders: HashMap<ObjectId, BTreeSet<String>>,
    /// The same way, when the timeline is due for another sample.
    next_samples: HashMap<ObjectId, Instant>,
    published: Instant,
    /// What the last look at a journal has read.
    parsed: Arc<Parsed>,
}

/// What came of a look at a state machine.
#[derive(Clone)]
pub enum Tick {
    Done,
    /// Something changed, so it is worth looking again at once.
    Moved,
    Waiting(Wait),
}

impl Tick {
    pub fn wait(self) -> Option<Wait> {
        if let Self::Waiting(wait) = self {
            Some(wait)
        } else {
            None
        }
    }
}

impl<'a> Executor<'a> {
    pub fn new(
        cluster: &'a Cluster,
        settings: &'a Settings,
        events: &'a Sink,
        progress: &'a mut Progress,
    ) -> Self {
        let target = Kind::LEASE.at(&settings.id.namespace, &settings.id.record_name());
        let lease = Lease::new(cluster, target, settings.runner.clone());
        Self {
            cluster,
            settings,
            events,
            progress,
            lease,
            workload_leases: HashMap::new(),
            is_exposed: false,
            told: HashMap::new(),
            leaders: HashMap::new(),
            next_samples: HashMap::new(),
            published: Instant::now(),
            parsed: Arc::default(),
        }
    }

    pub async fn acquire(&self) -> Result<(), Trouble> {
        self.lease.acquire().await
    }

    pub async fn release(self) {
        for lease in self.workload_leases.into_values().chain([self.lease]) {
            lease.release().await;
        }
    }

    /// It writes only under the Lease, and waits for no other sync while pods may lack their controller.
    fn client(&self) -> Cluster {
        self.lease.fenced().urgent_if(self.is_exposed)
    }

    /// Creates the sync's namespace, which is the one write that has to come before its Lease.
    pub async fn found(&mut self, task: &Task) -> Result<(), Trouble> {
        let written = self.cluster.write(&task.write).await??;
        record(
            self.settings,
            self.events,
            self.progress,
            task,
            &written,
            &mut Inventory::default(),
        );
        Ok(())
    }

    /// After `stop` it begins no task, but still creates what it has deleted for that.
    pub async fn run_stage(
        &mut self,
        tasks: &[Task],
        inventory: &mut Inventory,
        stop: &CancellationToken,
    ) -> Result<(), Trouble> {
        let ran = self.run_tasks(tasks, inventory, stop.child_token()).await;
        let mut creations = Vec::new();
        for task in tasks {
            if let Effect::Recreate(creation) = &task.effect
                && self
                    .cluster
                    .get(&task.write.target, Depth::Metadata)
                    .await??
                    .is_none()
            {
                creations.push(Task::clone(creation));
            }
        }
        self.run_tasks(&creations, inventory, CancellationToken::new())
            .await
            .and(ran)
    }

    /// Runs every task, also where some are refused. A server that is busy or silent is sent no more.
    async fn run_tasks(
        &mut self,
        tasks: &[Task],
        inventory: &mut Inventory,
        halt: CancellationToken,
    ) -> Result<(), Trouble> {
        let (mut passing, mut problems) = (None, Vec::new());
        let (client, writes) = (self.client(), tasks.iter().map(|task| &task.write));
        let mut replies = send(&client, writes, &halt).zip(stream::iter(tasks));
        while let Some((reply, task)) = replies.next().await {
            match reply {
                Ok(Ok(written)) => record(
                    self.settings,
                    self.events,
                    self.progress,
                    task,
                    &written,
                    inventory,
                ),
                Ok(Err(refusal)) if refusal.is_stale() => {
                    passing = Some(refusal.finding().on(task.write.target.id()));
                }
                Ok(Err(refusal)) => problems.push(refusal.finding().on(task.write.target.id())),
                Err(Trouble::Passing(finding)) => {
                    halt.cancel();
                    passing.get_or_insert(finding);
                }
                Err(Trouble::Refused(findings)) => problems.extend(findings),
            }
        }
        match passing {
            Some(finding) if problems.is_empty() => Err(Trouble::Passing(finding)),
            _ if problems.is_empty() => Ok(()),
            _ => Err(Trouble::Refused(problems)),
        }
    }

    /// Does what a state machine asks for on behalf of `subject`.
    pub async fn take(&mut self, subject: &ObjectId, next: Next) -> Result<Tick, Trouble> {
        let (writes, words) = match next {
            Next::Done => return Ok(Tick::Done),
            Next::Wait(wait) => return Ok(Tick::Waiting(wait)),
            Next::Handover(command, wait) => return self.hand_over(subject, *command, wait).await,
            Next::Replan => {
                let cause = "someone else has changed it";
                return Err(Trouble::Passing(
                    Reason::ChangedMeanwhile.finding(cause).on(subject.clone()),
                ));
            }
            Next::Write(writes, words) => (writes, words),
        };
        let pending = || Wait::new(subject.clone(), format!("next: {words}"));
        for reply in send(&self.client(), &writes, &CancellationToken::new())
            .collect::<Vec<_>>()
            .await
        {
            let Err(refusal) = reply? else { continue };
            return match refusal.budget() {
                Some(budget) => {
                    let wait = pending().with_reason(Reason::BudgetExhausted);
                    Ok(Tick::Waiting(wait.because([budget.to_owned()])))
                }
                None if refusal.is_stale() => Ok(Tick::Waiting(pending())),
                None => {
                    let finding = refusal
                        .finding()
                        .with_cause(format!("cannot {words}: {}", refusal.message));
                    Err(Trouble::Refused(vec![finding.on(subject.clone())]))
                }
            };
        }
        // A write that has to be repeated may be one that somebody undoes, and must not spin.
        if !self.progress.wrote(subject, &words) {
            // Each names a UID, so this has taken another pod down.
            if matches!(writes[0].action, Action::Evict(_) | Action::Delete(_))
                && writes[0].target.kind == Kind::POD
            {
                (self.events)(Event::Acted(subject.clone(), words.clone()));
            }
            let cause = format!("again: {words}");
            return Ok(Tick::Waiting(Wait::new(subject.clone(), cause)));
        }
        (self.events)(Event::Acted(subject.clone(), words));
        Ok(Tick::Moved)
    }
}

fn record(
    settings: &Settings,
    events: &Sink,
    progress: &mut Progress,
    task: &Task,
    written: &Object,
    inventory: &mut Inventory,
) {
    let id = task.write.target.id();
    match &task.effect {
        Effect::Groundwork(words) => {
            progress.wrote(&id, words);
            events(Event::Acted(id, words.clone()));
        }
        Effect::Hook(key) => {
            inventory.hooks.insert(key.clone(), HookState::Started);
            progress.wrote(&id, key);
            events(Event::Acted(id, "run it as a hook".to_owned()));
        }
        Effect::Recreate(_) => {
            progress.wrote(&id, DELETE);
            events(Event::Acted(id, DELETE.to_owned()));
        }
        Effect::Apply {
            change,
            desired,
            is_whole,
            drift,
        } => {
            let (target, manager) = (&task.write.target, &settings.manager());
            let seal = Seal::new(*desired, written, manager).proving(*is_whole);
            inventory.saw(target, Some(look(written, manager)), |entry| {
                entry.reseal(seal);
            });
            progress.wrote(&id, &change.to_string());
            if let Some(drift) = drift {
                events(Event::Drifted(Finding::clone(drift)));
            }
            events(Event::Changed(id, *change));
        }
        Effect::Removal(change) => {
            progress.wrote(&id, &change.to_string());
            events(Event::Changed(id, *change));
        }
    }
}

/// The replies, in the order of the writes. None is begun after `halt`.
fn send<'a>(
    cluster: &'a Cluster,
    writes: impl IntoIterator<Item = &'a Write>,
    halt: &'a CancellationToken,
) -> BoxStream<'a, Reply<Object>> {
    let writes: Vec<_> = writes.into_iter().collect();
    let (count, batch) = (writes.len(), cluster.batch());
    let send = move |index: usize| {
        let (write, batch) = (writes[index], batch.clone());
        async move {
            let _slot = batch.slot().await;
            if halt.is_cancelled() {
                let cause = "it was not sent";
                let unsent = Reason::Interrupted.finding(cause).on(write.target.id());
                return Err(Trouble::Passing(unsent));
            }
            cluster.write_briefly(write).await
        }
    };
    stream::iter(0..count)
        .map(send)
        .buffered(Batch::WIDTH)
        .boxed()
}
