//! Runs one version of a `GitSync` with one version of its Secrets.

use std::sync::Arc;

use futures::future::OptionFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    depends,
    destination::Destination,
    gitsync::Spec,
    proposals::Triggers,
    rescue::RETRY,
    secrets::Secrets,
    worker::{Worker, orders},
};
use crate::{
    model::{Health, Party, Phase, digest, prelude::*},
    observe::{Aspect, ChangeDetector},
    report::to_all,
    sync::{Follower, Location, Newest, Wiring},
};

pub fn paused() -> Health {
    Health::new(
        Phase::Paused,
        "Paused",
        "paused; `repot resume` removes the annotation repot.dev/paused",
    )
}

impl Worker {
    /// Ends at a safe point, once `interrupt` is cancelled or a Secret has changed.
    pub(super) async fn session(
        &mut self,
        object: &Object,
        spec: &Spec,
        mut settings: Box<Settings>,
        is_paused: bool,
        interrupt: &CancellationToken,
    ) {
        let (controller, interrupt) = (self.controller.clone(), interrupt.child_token());
        let user = controller
            .tenancy
            .user(&self.id, spec.service_account_name.as_deref());
        let home = self.cluster.apart(user, self.events.clone());
        let turn = self.finalizer.turn(&home).await;
        let secrets = Secrets::of(&home, &self.id, spec).await;
        drop(turn);

        let triggers = Arc::<Triggers>::default();
        let notifications = self.notifications(spec, &secrets);
        let reports = to_all([self.events.clone(), notifications, triggers.sink()]);
        let Some(destination) = self.reach(object, &reports, &interrupt).await else {
            return;
        };
        settings.runner.clone_from(&destination.runner);
        let forge = self.connect(spec, &secrets);
        let (renderer, repository) =
            match self.renderer(spec, &settings.target_namespace, &secrets, &home) {
                Ok(renderer) => (renderer, self.repository(spec, &secrets)),
                Err(problem) => (spec.renderer(self.id.clone(), ""), Err(problem)),
            };
        let sync = Wiring::new(
            destination.cluster.clone(),
            *settings,
            reports,
            forge.as_ref(),
        );
        let planner = repository.as_ref().ok().and_then(|repository| {
            let planner = self.planner(spec, &secrets, repository, &sync, &home, triggers);
            let planner = planner.unwrap_or_else(|problem| {
                (self.events)(Event::Reachability(Party::Planner, Some(problem)));
                None
            });
            planner.map(|planner| Box::pin(planner.run()))
        });
        let location = repository.map_or_else(Location::Unusable, Location::Repository);
        let (announced, _poller) = sync
            .source(location, renderer, self.bell.clone())
            .start(self.ordered);
        let engine = sync.engine().with_finalizer(self.finalizer.clone());
        let engine = engine.watching(&destination.watches);
        // A new spec, `repot reconcile` and another build of repot each ask for a whole round.
        let orders = (controller.build).map(|build| digest(&(build, orders(object))));
        let mut follower = Box::new(Follower::new(engine.resuming(orders)));
        let events = sync.events;

        let (relay, relayed) = watch::channel(None);
        let detector =
            ChangeDetector::new(&controller.watches, &home, events.clone(), Aspect::Version);
        let beside = async {
            tokio::select! {
                () = secrets.changed(&home, &detector) => interrupt.cancel(),
                Some(()) = OptionFuture::from(planner) => {}
                () = depends::relay(&controller, &self.id, announced.clone(), relay), if !is_paused => {}
            }
        };
        let work = async {
            if is_paused {
                stand_still(announced.clone(), &events, &interrupt).await;
            } else {
                follower.follow(relayed, &interrupt).await;
            }
        };
        // Unboxed, `beside` would be held twice.
        tokio::join!(work, interrupt.run_until_cancelled(Box::pin(beside)));
        match forge {
            Some(forge) if controller.stop.is_cancelled() => drop(forge.finish().await),
            Some(forge) => self.backlog = Some((spec.repo.clone(), forge.hand_over())),
            None => {}
        }
    }

    /// Tries until it has one, or is interrupted.
    async fn reach(
        &self,
        sync: &Object,
        events: &Sink,
        interrupt: &CancellationToken,
    ) -> Option<Destination> {
        let mut has_failed = false;
        loop {
            let found = self.destination(sync, &sync["spec"]["serviceAccountName"], events);
            match interrupt.run_until_cancelled(Box::pin(found)).await? {
                Ok(destination) => {
                    if has_failed {
                        events(Event::Reachability(Party::Cluster, None));
                    }
                    return Some(destination);
                }
                Err(problem) => events(Event::Reachability(Party::Cluster, Some(problem))),
            }
            has_failed = true;
            interrupt
                .run_until_cancelled(tokio::time::sleep(RETRY))
                .await?;
        }
    }
}

/// Keeps new commits pending.
async fn stand_still(
    mut newest: watch::Receiver<Newest>,
    events: &Sink,
    interrupt: &CancellationToken,
) {
    while let Some(Ok(())) = interrupt.run_until_cancelled(newest.changed()).await {
        if let Some(candidate) = &*newest.borrow_and_update() {
            events(Event::Held(candidate.revision.clone(), paused()));
        }
    }
}
