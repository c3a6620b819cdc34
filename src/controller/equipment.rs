//! Makes the parts of a session from a `GitSync` and its Secrets.

use std::sync::Arc;

use super::{
    gitsync::Spec,
    proposals::{Planner, Triggers},
    secrets::Secrets,
    worker::Worker,
};
use crate::{
    cluster::Cluster,
    engine::Engine,
    model::{Party, prelude::*},
    render::Renderer,
    report::{
        forge::{self, Forge, Pulls},
        notify::{self, Format, Receiver},
    },
    source::{Access, Upstream, git::Address},
    sync::{Repository, Wiring},
};

impl Worker {
    /// Starts to post commit statuses, and tells what keeps those or the webhook from working.
    pub(super) fn connect(&mut self, spec: &Spec, secrets: &Secrets) -> Option<Arc<Forge>> {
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

    /// Starts to notify. One receiver whose Secret is at fault stops no other.
    pub(super) fn notifications(&self, spec: &Spec, secrets: &Secrets) -> Sink {
        let mut receivers = Vec::new();
        for wanted in spec.notify.iter().flatten() {
            let (format, secret) = (wanted.provider, &wanted.secret_ref);
            let receiver = secrets.keys(secret).and_then(|keys| {
                let key = (format == Format::Generic).then(|| secrets.required(secret, "token"));
                let access = Access::from_secret(Some(&keys), self.controller.tenancy.gate())?;
                let address = secrets.required(secret, "address")?;
                Receiver::new(format, &address, key.transpose()?.as_ref(), &access)
            });
            receivers.push(receiver);
        }
        let cluster = &self.controller.fingerprint;
        notify::sink(
            receivers,
            self.desk.clone(),
            &self.id,
            cluster,
            &self.events,
        )
    }

    /// `home` has the sync's identity in the controller's own cluster.
    pub(super) fn renderer(
        &self,
        spec: &Spec,
        namespace: &str,
        secrets: &Secrets,
        home: &Cluster,
    ) -> Result<Renderer, Finding> {
        let mut renderer = spec.renderer(self.id.clone(), namespace);
        let tenancy = &self.controller.tenancy;
        renderer.is_tenant = self.id.namespace != tenancy.home;
        renderer.limits = self.controller.render_limits;
        renderer.admit = tenancy.gate();
        renderer.home = Some(home.clone());
        (renderer.logins, renderer.age_keys) =
            (secrets.helm_logins(spec)?, secrets.age_keys(spec)?);
        Ok(renderer)
    }

    pub(super) fn repository(
        &mut self,
        spec: &Spec,
        secrets: &Secrets,
    ) -> Result<Repository, Finding> {
        let tenancy = &self.controller.tenancy;
        if spec.wanted().is_git() {
            tenancy.address(&self.id, spec)?;
        }
        let access = secrets.access(spec, tenancy.gate())?;
        let signers = secrets.signers(spec)?;
        let workspace = self.controller.workspaces.of(&spec.repo, &access)?;
        self.workspace = Some(workspace.clone());
        let upstream = Upstream::new(spec.wanted(), access, signers, workspace)?;
        Repository::new(upstream, spec.path.clone().unwrap_or(".".into()))
    }

    /// `None` unless the sync asks for plans of pull requests.
    pub(super) fn planner(
        &self,
        spec: &Spec,
        secrets: &Secrets,
        repository: &Repository,
        sync: &Wiring,
        home: &Cluster,
        triggers: Arc<Triggers>,
    ) -> Result<Option<Planner>, Finding> {
        let mut wanted = spec.commit_status.iter();
        let is_wanted = wanted.any(|wanted| wanted.plan_pull_requests == Some(true));
        let Some(remote) = repository.upstream.git().filter(|_| is_wanted) else {
            return Ok(None);
        };
        let Some(forge) = self.forge_settings(spec, secrets, &remote.address)? else {
            return Ok(None);
        };
        let engine = sync.engine();
        let settings = engine.settings().clone();
        let renderer = self.renderer(spec, &settings.target_namespace, secrets, home)?;
        // What the server says of a pull request's objects is no news of the sync.
        let silence: Sink = Arc::new(drop);
        let cluster = engine.cluster().reporting_to(silence.clone());
        Ok(Some(Planner {
            pulls: Pulls::new(forge)?,
            remote: remote.for_merges(),
            path: repository.path.clone(),
            engine: Engine::new(cluster, settings, silence),
            renderer: Arc::new(sync.connect(renderer)),
            triggers,
            events: self.events.clone(),
        }))
    }

    fn forge(&self, spec: &Spec, secrets: &Secrets) -> Result<Option<Arc<Forge>>, Finding> {
        if spec.commit_status.is_some() && !spec.wanted().is_git() {
            return Err(Reason::InvalidSettings.finding("commit statuses need a Git repository"));
        }
        let Some(Ok(address)) =
            (spec.commit_status.as_ref()).map(|_| self.controller.tenancy.address(&self.id, spec))
        else {
            return Ok(None);
        };
        let settings = self.forge_settings(spec, secrets, &address)?;
        (settings.map(|settings| Forge::start(settings, self.events.clone()))).transpose()
    }

    fn forge_settings<'a>(
        &self,
        spec: &'a Spec,
        secrets: &Secrets,
        address: &'a Address,
    ) -> Result<Option<forge::Settings<'a>>, Finding> {
        let Some(wanted) = &spec.commit_status else {
            return Ok(None);
        };
        let of_git = spec.secret_ref.as_ref();
        let of_git = of_git.and_then(|secret| secrets.keys(secret).ok());
        let access = Access::from_forge_secret(
            &secrets.keys(&wanted.secret_ref)?,
            of_git.as_ref(),
            self.controller.tenancy.gate(),
        )?;
        if !access.has_login() {
            secrets.required(&wanted.secret_ref, "token")?;
        }
        let (reference, cluster) = (spec.reference.as_deref(), &self.controller.fingerprint);
        wanted
            .settings(address, reference, access, cluster, &self.id)
            .map(Some)
    }
}
