//! One reconciliation: observe, plan and execute, until the plan is empty and all is healthy.

mod run;

use std::{collections::HashMap, time::Duration};

use tokio_util::sync::CancellationToken;

use crate::{
    cluster::{Cluster, Depth, Trouble},
    execute::{Executor, Progress},
    migrate::Journal,
    model::{
        event::{Event, Outcome, Sink},
        finding::{Finding, list},
        manifest::{Render, Revision},
        next::Wait,
        object::Kind,
        settings::Settings,
    },
    state::Store,
};
use run::Run;

pub struct Engine {
    cluster: Cluster,
    settings: Settings,
    events: Sink,
    /// The clocks of revisions that are not healthy yet. To try one again does not reset its clock.
    clocks: HashMap<Revision, Progress>,
}

pub struct Ending {
    /// `None` after an interruption.
    pub outcome: Option<Outcome>,
    /// Whether the revision has passed validation, now or earlier.
    pub is_accepted: bool,
}

impl Engine {
    pub fn new(cluster: Cluster, settings: Settings, events: Sink) -> Self {
        Self {
            cluster,
            settings,
            events,
            clocks: HashMap::new(),
        }
    }

    /// Works on a revision until it has an outcome, or until `interrupt` ends a wait. The error is a
    /// cluster that cannot be reached at the start, which says nothing of the revision.
    pub async fn reconcile(
        &mut self,
        render: &Render,
        interrupt: &CancellationToken,
    ) -> Result<Ending, Finding> {
        let home = Kind::NAMESPACE.at("", &self.settings.namespace);
        let has_home = !matches!(
            self.cluster
                .get(&home, Depth::Metadata)
                .await
                .map_err(first)?,
            Ok(None)
        );

        let mut progress = self.clocks.remove(&render.revision).unwrap_or_default();
        let ending = Run::new(self, render, &mut progress, interrupt, has_home)
            .finish()
            .await;
        if !matches!(ending.outcome, Some(Outcome::Healthy(_))) {
            self.clocks.insert(render.revision.clone(), progress);
        }
        Ok(ending)
    }

    /// Forgets the clocks, as is right when a new revision has come.
    pub fn reset_clocks(&mut self) {
        self.clocks.clear();
    }

    /// The newest render that passed validation.
    pub async fn accepted(&self) -> Result<Option<Render>, Finding> {
        Ok(Store::open(&self.cluster, &self.settings)
            .await
            .map_err(first)?
            .state
            .render)
    }

    pub async fn journals(&self) -> Result<Vec<Journal>, Finding> {
        Ok(Store::open(&self.cluster, &self.settings)
            .await
            .map_err(first)?
            .state
            .journals)
    }

    /// Gives orphaned pods their controller back, for a run that has no revision to work on.
    pub async fn rescue(&self, journals: &[Journal]) -> Result<(), Finding> {
        if journals.is_empty() {
            return Ok(());
        }
        let open = list(
            journals
                .iter()
                .flat_map(|it| &it.members)
                .map(|it| it.target.id()),
        );
        (self.events)(Event::Warning(
            Finding::new(format!("a rollout is still open: {open}"))
                .remedy("apply a valid revision to finish it"),
        ));
        let mut progress = Progress::default();
        let mut executor =
            Executor::new(&self.cluster, &self.settings, &self.events, &mut progress);
        executor.is_exposed = journals.iter().any(|it| it.swaps().next().is_some());
        let secured = if executor.is_exposed {
            self.secure(&mut executor).await.map(drop)
        } else {
            Ok(())
        };
        executor.release().await;
        secured.map_err(first)
    }

    /// Takes the Lease, reads the state and finishes its critical steps.
    async fn open(&self, executor: &mut Executor<'_>) -> Result<Store, Trouble> {
        executor.acquire().await?;
        let mut store = Store::open(&self.cluster, &self.settings).await?;
        executor.secure(&mut store).await?;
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
}

fn first(trouble: Trouble) -> Finding {
    match trouble {
        Trouble::Passing(finding) => finding,
        Trouble::Refused(mut findings) => findings.swap_remove(0),
    }
}
