//! One reconciliation: observe, plan and execute, until the plan is empty and all is healthy.

mod checkpoint;
mod fights;
mod holds;
mod leave;
mod monitor;
mod run;
mod tree;

use std::{collections::HashMap, path::Path, time::Duration};

use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::{checkpoint::Resumed, fights::Fights, monitor::HealthMonitor, run::Run};
use crate::{
    cluster::{Cluster, Depth, Queue, Trouble},
    execute::{Executor, Progress},
    model::{Looks, Outcome, digest, prelude::*},
    observe::{Aspect, ChangeDetector, Watches, decide},
    plan::{
        Input,
        preview::{Preview, preview},
        settle::{Expected, Monitored, Versions},
    },
    rollout::{Journal, permit::Permit},
    source::Upstream,
    state::{Finalizer, State, Store},
};

pub struct Engine {
    cluster: Cluster,
    settings: Settings,
    pub events: Sink,
    finalizer: Option<Finalizer>,
    detector: Option<ChangeDetector>,
    monitor: Option<HealthMonitor>,
    fights: Mutex<Fights>,
    /// The clocks of revisions that are not healthy yet. To try one again does not reset its clock.
    clocks: HashMap<Revision, Progress>,
    /// Whether the last reconciliation ended healthy, so that what it learnt of the cluster may be kept.
    was_healthy: bool,
    /// The stored revision that a source's may replace. Any other may be newer than the source's.
    replaceable: Option<Revision>,
    /// The permits that the last reconciliation has ended for.
    held: Vec<Permit>,
    /// Where it keeps checkpoints: a digest of what it has been told to do, beside the settings.
    orders: Option<String>,
    /// The revision of the last reconciliation, and a digest of its objects.
    last: Option<(Revision, String)>,
    /// It lasts until an object drifts, or the source's revision has a verdict.
    resumed: Mutex<Option<Resumed>>,
}

/// Where a revision comes from.
#[derive(Clone, Copy)]
pub enum Provenance<'a> {
    /// Files that a person has named, which replace whatever is stored.
    Files,
    /// A folder that is followed.
    Folder,
    /// A path in a repository.
    Repository(&'a Upstream, &'a Path),
    /// It is the newest that passed, and stands in for one that cannot be had.
    State,
}

impl Provenance<'_> {
    /// A digest of the repository and the path, and the ref, as the state keeps them.
    fn address(self) -> Option<(String, String)> {
        let Self::Repository(upstream, path) = self else {
            return None;
        };
        let (address, reference) = upstream.place();
        Some((digest(&(address, path)), reference))
    }

    /// Whether the stored revision came from this very ref and path. An old state names no ref.
    pub fn is_branch_of(self, state: &State) -> bool {
        self.address().is_some_and(|(source, reference)| {
            state.source == Some(source)
                && (state.reference.as_ref()).is_none_or(|stored| *stored == reference)
        })
    }
}

/// What ends the work on a revision early.
pub struct Interrupt {
    /// Ends a stage too, after the writes that are under way.
    pub stop: CancellationToken,
    /// Ends only a wait, or frequent commits would leave no time to write. `stop` cancels it too.
    pub wait: CancellationToken,
}

impl Interrupt {
    pub fn new(stop: &CancellationToken) -> Self {
        Self {
            stop: stop.clone(),
            wait: stop.child_token(),
        }
    }
}

pub struct Ending {
    /// `None` after an interruption.
    pub outcome: Option<Outcome>,
    /// Whether the revision has passed validation, now or earlier.
    pub is_accepted: bool,
    /// Whether it has stood back, because the stored revision is one that it does not know to be older.
    pub is_superseded: bool,
    held: Vec<Permit>,
}

impl Ending {
    pub fn is_healthy(&self) -> bool {
        matches!(self.outcome, Some(Outcome::Healthy(_)))
    }
}

impl Engine {
    pub fn new(cluster: Cluster, settings: Settings, events: Sink) -> Self {
        Self {
            cluster,
            settings,
            events,
            finalizer: None,
            detector: None,
            monitor: None,
            fights: Mutex::default(),
            clocks: HashMap::new(),
            was_healthy: false,
            replaceable: None,
            held: Vec::new(),
            orders: None,
            last: None,
            resumed: Mutex::default(),
        }
    }

    pub fn with_finalizer(self, finalizer: Finalizer) -> Self {
        Self {
            finalizer: Some(finalizer),
            ..self
        }
    }

    /// Has it notice drift, in a wait and through [`Self::drifted`], and there changes of health too.
    pub fn watching(self, watches: &Watches) -> Self {
        let detector =
            |aspect| ChangeDetector::new(watches, &self.cluster, self.events.clone(), aspect);
        Self {
            detector: Some(detector(Aspect::Look(self.settings.manager()))),
            monitor: Some(HealthMonitor::new(detector(Aspect::Version))),
            ..self
        }
    }

    /// Has it keep checkpoints, and begin from one that was kept under the same orders. Without any it does neither.
    pub fn resuming(self, orders: Option<String>) -> Self {
        Self { orders, ..self }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// Works on a revision until it has an outcome, or is interrupted. The error is a cluster that
    /// cannot be reached at the start, which says nothing of the revision.
    pub async fn reconcile(
        &mut self,
        render: &Render,
        provenance: Provenance<'_>,
        interrupt: &Interrupt,
    ) -> Result<Ending, Finding> {
        self.cluster = self.cluster.hiding(render.secrets());
        self.held.clear();
        let objects = render.digest_of_objects();
        let last = self
            .last
            .replace((render.revision.clone(), objects.clone()));
        let is_routine = self.was_healthy
            && last.is_some_and(|last| last.0 != render.revision && last.1 == objects);
        let ending = match Box::pin(self.confirm(render, provenance)).await {
            Some(outcome) => Ending {
                outcome: Some(outcome),
                is_accepted: true,
                is_superseded: false,
                held: Vec::new(),
            },
            None => self.run(render, provenance, interrupt, is_routine).await?,
        };
        self.held.clone_from(&ending.held);
        if !ending.is_superseded {
            self.was_healthy = ending.is_healthy();
        }
        if ending.is_accepted && !matches!(provenance, Provenance::State) {
            self.replaceable = Some(render.revision.clone());
        }
        Ok(ending)
    }

    async fn run(
        &mut self,
        render: &Render,
        provenance: Provenance<'_>,
        interrupt: &Interrupt,
        is_routine: bool,
    ) -> Result<Ending, Finding> {
        let queue = if is_routine {
            Queue::Routine
        } else {
            Queue::Reconcile
        };
        if !self.was_healthy {
            self.cluster.forget_kinds().await;
        }
        let home = Kind::NAMESPACE.at("", &self.settings.id.namespace);
        let has_home = self.was_healthy
            || !matches!(self.cluster.get(&home, Depth::Metadata).await?, Ok(None));

        let mut progress = self.clocks.remove(&render.revision).unwrap_or_default();
        let run = Run::new(self, render, provenance, &mut progress, interrupt, has_home);
        let ending = Box::new(run).finish(queue).await;
        if !ending.is_healthy() && !ending.is_superseded {
            self.clocks.insert(render.revision.clone(), progress);
        }
        Ok(ending)
    }

    /// Lets a source's revision replace this one, for as long as it is the stored one.
    pub fn allow_replacing(&mut self, stored: Option<Revision>) {
        self.replaceable = stored;
    }

    /// What `reconcile` would do. It writes nothing.
    pub async fn preview(&self, render: &Render) -> Result<Preview, Finding> {
        let (state, looks) = (self.state().await?, Looks::new());
        let input = self.input(render, &state, &looks);
        let cluster = self.cluster.hiding(render.secrets());
        match decide(&cluster, |seen| preview(seen, input)).await {
            Err(Trouble::Refused(blocked)) => Ok(Preview {
                revision: Some(render.revision.id().to_owned()),
                blocked,
                ..Preview::default()
            }),
            other => Ok(other?),
        }
    }

    fn input<'a>(&'a self, render: &'a Render, state: &'a State, looks: &'a Looks) -> Input<'a> {
        Input {
            render,
            enforced: state.render.as_ref(),
            inventory: &state.inventory,
            journals: &state.journals,
            settings: &self.settings,
            is_rewritten: false,
            looks,
        }
    }

    /// Waits until an object is no longer as the last reconciliation left it, a fight needs a look, or a held change may go on.
    /// Until then it reports the objects of a green revision that turn unhealthy, or recover.
    pub async fn drifted(&self) {
        let Some(monitor) = self.monitor.as_ref().filter(|_| self.was_healthy) else {
            return tokio::select! {
                () = self.changed() => {}
                () = self.released() => {}
            };
        };
        tokio::select! {
            biased;
            () = self.changed() => {}
            () = monitor.keep(self) => {}
        }
        self.resumed.lock().take();
    }

    fn begin_monitoring(
        &self,
        render: &Render,
        healthy: &[Expected],
        state: &State,
        versions: Versions,
    ) {
        if let Some(monitor) = &self.monitor {
            let monitored = healthy
                .iter()
                .filter_map(|object| Monitored::of(object, &state.inventory));
            monitor.begin(&render.revision, monitored.collect(), versions);
        }
    }

    async fn changed(&self) {
        let (Some(detector), next) = (&self.detector, self.fights.lock().next_look()) else {
            return std::future::pending().await;
        };
        match next {
            Some(deadline) => {
                drop(tokio::time::timeout_at(deadline.into(), detector.changed()).await);
            }
            None => detector.changed().await,
        }
    }

    /// As `changed`, but a slow read is not given up.
    async fn drifts_within(&self, time: Duration) -> bool {
        let Some(detector) = &self.detector else {
            tokio::time::sleep(time).await;
            return false;
        };
        let is_stirred = tokio::time::timeout(time, detector.stirred()).await.is_ok();
        (is_stirred && detector.has_changed().await) || self.fights.lock().is_due()
    }

    /// Forgets the clocks, as is right when a new revision has come.
    pub fn reset_clocks(&mut self) {
        self.clocks.clear();
    }

    pub async fn state(&self) -> Result<State, Finding> {
        let finalizer = self.finalizer.as_ref();
        let _turn = OptionFuture::from(finalizer.map(|own| own.turn(&self.cluster))).await;
        Ok(Store::open(&self.cluster, &self.settings.id).await?.state)
    }

    /// Gives orphaned pods their controller back, with no revision to work on. It names what stays open.
    pub async fn rescue(&self, journals: &[Journal]) -> Result<Option<Finding>, Finding> {
        self.tell_of(journals);
        let mut progress = Progress::default();
        let mut executor =
            Executor::new(&self.cluster, &self.settings, &self.events, &mut progress);
        executor.is_exposed = journals.iter().any(Journal::may_be_exposed);
        let open = if executor.is_exposed {
            // A journal that had nothing else left is closed by that.
            let secured = self.secure(&mut executor).await;
            secured.map(|store| Journal::still_open(&store.state.journals))
        } else {
            Ok(Journal::still_open(journals))
        };
        executor.release().await;
        Ok(open?)
    }

    /// Takes the Lease, reads the state and finishes its critical steps.
    async fn open(&self, executor: &mut Executor<'_>) -> Result<Store, Trouble> {
        executor.acquire().await?;
        let mut store = Store::open(&self.cluster, &self.settings.id).await?;
        store.finalizer.clone_from(&self.finalizer);
        executor.secure(&mut store).await?;
        self.tell_of(&store.state.journals);
        Ok(store)
    }

    /// As `open`, but it does not give up while pods may be without their controller.
    async fn secure(&self, executor: &mut Executor<'_>) -> Result<Store, Trouble> {
        loop {
            match self.open(executor).await {
                Err(Trouble::Passing(finding)) if executor.is_exposed => {
                    (self.events)(Event::Waiting(vec![Wait::from(finding)]));
                    tokio::time::sleep(executor.progress.pause().min(Duration::from_secs(1))).await;
                }
                other => return other,
            }
        }
    }

    fn tell_of(&self, journals: &[Journal]) {
        (self.events)(Event::Migrations(
            journals.iter().map(Journal::summary).collect(),
        ));
    }
}
