//! Looks after one `GitSync` for as long as it exists and is this controller's.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::{
    Controller,
    assignment::other_runner,
    cache::Syncs,
    gitsync::{self, FETCH, RECONCILE, Spec, Status},
    rescue::former_account,
    session,
    status::{self, Board},
};
use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::{Party, policy, prelude::*},
    report::{Recorder, SyncStatus, forge::Backlog, log, notify::Desk, stalled, to_all},
    source::git::Workspace,
    state::Finalizer,
};

pub struct Worker {
    pub(super) controller: Arc<Controller>,
    /// The controller's own identity, which writes only while it leads.
    pub(super) cluster: Cluster,
    pub(super) id: SyncId,
    pub(super) events: Sink,
    pub(super) bell: Arc<Notify>,
    pub(super) finalizer: Finalizer,
    /// It keeps the clone from one session to the next.
    pub(super) workspace: Option<Arc<Workspace>>,
    /// When it learnt of the orders that the present session follows. No fetch before that will do.
    pub(super) ordered: Instant,
    /// The statuses that the last session could not post, and the repository that they are for.
    pub(super) backlog: Option<(String, Backlog)>,
    /// What its receivers have been told.
    pub(super) desk: Arc<Mutex<Desk>>,
    board: watch::Sender<Board>,
    _status: AbortOnDropHandle<()>,
}

impl Worker {
    pub fn new(
        controller: Arc<Controller>,
        cluster: Cluster,
        sync: &Object,
        ordered: Instant,
    ) -> Self {
        let id = gitsync::id(sync);
        let (board, shown) = watch::channel(Board {
            sync: sync.clone(),
            sync_status: SyncStatus::default(),
            overriding: None,
        });
        let recorder = Recorder::start(cluster.clone(), sync, &controller.instance);
        let status = tokio::spawn(status::keep(cluster.clone(), shown, recorder.clone()));
        let shared = board.clone();
        let own: Sink = Arc::new(move |event| {
            recorder.show(&event);
            shared.send_modify(|board| board.sync_status.show(&event));
        });
        let bell = Arc::<Notify>::default();
        controller
            .bells
            .lock()
            .insert(id.clone(), Arc::downgrade(&bell));
        let standing = sync.true_condition("Stalled").map(|condition| {
            (
                Status::of(sync).attempted_revision,
                condition["reason"].text().to_owned(),
            )
        });
        Self {
            desk: Arc::new(Mutex::new(Desk::knowing(standing))),
            events: to_all([log(Some(&id)), controller.metrics.sink(&id), own]),
            finalizer: Finalizer::new(&cluster, sync),
            workspace: None,
            ordered,
            backlog: None,
            _status: AbortOnDropHandle::new(status),
            controller,
            cluster,
            id,
            bell,
            board,
        }
    }

    /// Also ends, at a safe point, if another controller takes the sync over.
    pub async fn run(mut self) {
        let own_name = self.controller.runner();
        let is_taken = |sync: &Object| other_runner(sync, &own_name).is_some();
        let (own, stop) = (self.controller.own.clone(), self.controller.stop.clone());
        let mut sync = self.board.borrow().sync.clone();
        while !stop.is_cancelled() {
            match own.get(&self.id).filter(|own| own.uid() == sync.uid()) {
                Some(newest) if is_taken(&newest) => return,
                Some(newest) if !newest.is_terminating() => {
                    // Its status and its finalizer keep the first copy, so an equal one is not kept too.
                    if newest.resource_version() != sync.resource_version() {
                        sync = newest;
                    }
                }
                last => return Box::pin(self.end(last.as_ref().unwrap_or(&sync))).await,
            }
            let (interrupt, bell) = (stop.child_token(), self.bell.clone());
            let mut fetch = sync.annotation(FETCH).map(str::to_owned);
            let outdated = own.find(|all: &Syncs| {
                let newest = all.get(&gitsync::id(&sync));
                let newest = newest.as_ref();
                let asked = newest
                    .and_then(|sync| sync.annotation(FETCH))
                    .map(str::to_owned);
                if std::mem::replace(&mut fetch, asked) != fetch {
                    bell.notify_one();
                }
                (newest.map(orders) != Some(orders(&sync)) || newest.is_some_and(is_taken))
                    .then(|| interrupt.cancel())
            });
            let work = async {
                self.serve(&sync, &interrupt).await;
                interrupt.cancel();
            };
            tokio::join!(work, interrupt.run_until_cancelled(outdated));
            self.ordered = Instant::now();
        }
    }

    async fn serve(&mut self, sync: &Object, interrupt: &CancellationToken) {
        let is_paused = is_paused(sync);
        let read = Spec::of(sync).map_err(Finding::from).and_then(|spec| {
            let settings = Settings {
                profiles: self.controller.profiles.clone(),
                mover: spec.mover(&self.controller.mover)?,
                ..spec.settings(self.id.clone(), self.controller.runner())?
            };
            // Unboxed, each would be held several times for as long as the session lasts.
            Ok((Box::new(settings), Box::new(spec)))
        });
        let overriding = match &read {
            Err(problem) => Some(stalled("InvalidSpec", problem)),
            Ok(_) => is_paused.then(session::paused),
        };
        self.board.send_replace(Board {
            sync: sync.clone(),
            sync_status: SyncStatus::default(),
            overriding,
        });
        if sync["spec"]["commitStatus"].is_null() {
            (self.events)(Event::Reachability(Party::Forge, None));
        }
        (self.events)(Event::Reachability(Party::Planner, None));
        match read {
            Ok((settings, spec)) => {
                if is_paused || former_account(sync).is_some() {
                    Box::pin(self.rescue(sync, interrupt)).await;
                }
                Box::pin(self.session(sync, &spec, settings, is_paused, interrupt)).await;
            }
            Err(problem) => {
                (self.events)(Event::Reachability(Party::Remote, Some(problem)));
                Box::pin(self.rescue(sync, interrupt)).await;
                interrupt.cancelled().await;
            }
        }
    }

    /// Gives back the objects of a sync that is deleted. One that only went to another shard keeps them.
    async fn end(self, sync: &Object) {
        let (events, stop) = (log(Some(&self.id)), &self.controller.stop);
        while let Err(trouble) = self.try_to_end(sync, &events).await {
            events(Event::Warning(trouble.into()));
            let pause = stop.run_until_cancelled(tokio::time::sleep(Duration::from_secs(2)));
            if pause.await.is_none() {
                return;
            }
        }
    }

    async fn try_to_end(&self, sync: &Object, events: &Sink) -> Result<(), Trouble> {
        let live = self.cluster.get(&sync.target(), Depth::Metadata).await??;
        let live = live.filter(|live| live.uid() == sync.uid());
        if live
            .as_ref()
            .is_some_and(|metadata| !metadata.is_terminating())
        {
            return Ok(());
        }
        if let Some(former) = former_account(sync)
            && let Err(problem) = self.rescue_as(sync, former).await
        {
            events(Event::Warning(problem));
        }
        let engine = self.plain_engine(sync, &sync["spec"]["serviceAccountName"], events);
        let left = match engine.await {
            Ok(engine) => engine.leave(true).await,
            Err(problem) => Err(Trouble::Refused(vec![problem])),
        };
        // Another cluster may be gone for good. Only an open journal, whose finalizer keeps the sync, waits for it.
        let is_optional = !sync["spec"]["kubeConfig"].is_null() && live.is_none();
        let left = left.map_err(|trouble| match trouble {
            Trouble::Passing(problem) if is_optional => Trouble::Refused(vec![problem]),
            other => other,
        });
        match left {
            Ok(_) => tracing::info!(
                sync = self.id.to_string(),
                "it is deleted, and its objects stay"
            ),
            // Its namespace is terminating or its access is gone, and nothing may wait for that.
            Err(Trouble::Refused(problems)) => {
                let cause = format!("its state is left behind: {}", problems[0].headline());
                let SyncId { namespace, name } = &self.id;
                let remedy =
                    format!("if the namespace stays, run `repot leave {name} -n {namespace}`");
                events(Event::Warning(
                    Reason::LeftInCluster.finding(cause).remedy(remedy),
                ));
            }
            Err(passing) => return Err(passing),
        }
        match live {
            Some(live) => Finalizer::new(&self.cluster, &live).hold(false).await,
            None => Ok(()),
        }
    }
}

fn is_paused(sync: &Object) -> bool {
    policy::pause(sync, None, "").is_some()
}

/// All in a `GitSync` that makes a session outdated.
pub(super) fn orders(sync: &Object) -> (&str, Option<i64>, Option<&str>, bool, bool) {
    (
        sync.uid(),
        sync["metadata"]["generation"].as_i64(),
        sync.annotation(RECONCILE),
        is_paused(sync),
        sync.is_terminating(),
    )
}
