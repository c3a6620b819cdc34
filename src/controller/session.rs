//! Runs one version of a `GitSync` with one version of its Secrets.

use std::sync::Arc;

use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{depends, gitsync::Spec, secrets::Secrets, worker::Worker};
use crate::{
    model::{Health, Party, Phase, prelude::*},
    observe::ChangeDetector,
    render::Renderer,
    report::forge::Forge,
    source::{
        Access,
        git::{Remote, Workspace},
    },
    sync::{Follower, Location, Newest, Repository, Wiring},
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
        spec: &Spec,
        settings: Settings,
        is_paused: bool,
        interrupt: &CancellationToken,
    ) {
        let (controller, interrupt) = (self.controller.clone(), interrupt.child_token());
        let user = controller
            .tenancy
            .user(&self.id, spec.service_account_name.as_deref());
        let cluster = self.cluster.apart(user, self.events.clone());
        let turn = self.finalizer.turn().await;
        let secrets = Secrets::of(&cluster, &self.id.namespace, spec).await;
        drop(turn);

        let forge = self.connect(spec, &secrets);
        let mut renderer = Renderer::new(self.id.clone(), &settings.target_namespace);
        let location = self
            .equip(&mut renderer, spec, &secrets)
            .and_then(|()| self.repository(spec, &secrets))
            .map_or_else(Location::Unusable, Location::Repository);
        let sync = Wiring::new(
            cluster.clone(),
            settings,
            self.events.clone(),
            forge.as_ref(),
        );
        let (announced, _poller) = sync.source(location, renderer, self.bell.clone()).start();
        let engine = sync.engine().with_finalizer(self.finalizer.clone());
        let events = sync.events;

        let (relay, relayed) = watch::channel(None);
        let detector =
            ChangeDetector::new(&controller.watches, &cluster, events.clone(), |secret| {
                secret.resource_version().to_owned()
            });
        let beside = async {
            tokio::select! {
                () = secrets.changed(&cluster, &detector) => interrupt.cancel(),
                () = depends::relay(&controller, &self.id, announced.clone(), relay), if !is_paused => {}
            }
        };
        let work = async {
            if is_paused {
                stand_still(announced.clone(), &events, &interrupt).await;
            } else {
                Follower::new(engine.watching(&controller.watches))
                    .follow(relayed, &interrupt)
                    .await;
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

    /// Starts to post commit statuses, and tells what keeps those or the webhook from working.
    fn connect(&mut self, spec: &Spec, secrets: &Secrets) -> Option<Arc<Forge>> {
        let forge = self.forge(spec, secrets).unwrap_or_else(|problem| {
            (self.events)(Event::Reachability(Party::Forge, Some(problem)));
            None
        });
        if let Some(forge) = &forge
            && let Some((repo, backlog)) = self.backlog.take()
            && repo == spec.repo
        {
            forge.inherit(backlog);
        }
        let webhook = spec
            .webhook
            .as_ref()
            .and_then(|webhook| secrets.required(&webhook.secret_ref, "token").err());
        (self.events)(Event::Reachability(Party::Webhook, webhook));
        forge
    }

    fn equip(
        &self,
        renderer: &mut Renderer,
        spec: &Spec,
        secrets: &Secrets,
    ) -> Result<(), Finding> {
        let controller = self.controller.clone();
        renderer.is_tenant = self.id.namespace != controller.tenancy.home;
        renderer.limits = controller.render_limits;
        renderer.admit = Arc::new(move |url| controller.tenancy.admit(url));
        renderer.helm = spec.helm.clone().unwrap_or_default();
        (renderer.login, renderer.age_keys) = (secrets.helm_login(spec)?, secrets.age_keys(spec)?);
        Ok(())
    }

    fn repository(&mut self, spec: &Spec, secrets: &Secrets) -> Result<Repository, Finding> {
        let address = self.controller.tenancy.address(&self.id, spec)?;
        let access = secrets.access(spec, &address, self.controller.tenancy.gate())?;
        let signers = secrets.signers(spec)?;
        let workspace = match self.workspace.take().filter(|(repo, _)| *repo == spec.repo) {
            Some((_, workspace)) => workspace,
            None => Workspace::create(self.controller.max_repo_size)?,
        };
        self.workspace = Some((spec.repo.clone(), workspace.clone()));
        let remote = Remote::new(address, spec.reference.clone(), access, signers, workspace);
        Repository::new(remote, spec.path.clone().unwrap_or(".".into()))
    }

    fn forge(&self, spec: &Spec, secrets: &Secrets) -> Result<Option<Arc<Forge>>, Finding> {
        let tenancy = &self.controller.tenancy;
        let (Some(wanted), Ok(address)) = (&spec.commit_status, tenancy.address(&self.id, spec))
        else {
            return Ok(None);
        };
        let of_git = spec
            .secret_ref
            .as_ref()
            .and_then(|secret| secrets.keys(secret).ok());
        let access = Access::from_forge_secret(
            &secrets.keys(&wanted.secret_ref)?,
            of_git.as_ref(),
            tenancy.gate(),
        )?;
        if !access.has_login() {
            secrets.required(&wanted.secret_ref, "token")?;
        }
        let settings = wanted.settings(
            &address,
            spec.reference.as_deref(),
            access,
            &self.controller.fingerprint,
            &self.id,
        )?;
        Forge::start(settings, self.events.clone()).map(Some)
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
