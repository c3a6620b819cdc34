//! A sync's settings, from its flags and from the `GitSync` of `--spec`.

use std::{path::Path, sync::Arc};

use super::{
    flags::{ClusterFlags, GitFlags, RenderFlags, SettingFlags},
    instance,
};
use crate::{
    cluster::Identity,
    controller::gitsync::Spec,
    model::{
        Finding, Helm, Kind, Manifest, Object, Origin, Packed, Settings, SyncId, list,
        settings::sync_name,
    },
    render::{self, Input, Renderer},
    source::{
        Access, Credential,
        git::{Address, Remote, Signers, Workspace},
    },
    sync::Repository,
};

pub struct Chosen {
    /// Without `--spec`, it is empty.
    pub spec: Spec,
    /// The namespace is empty where the kubeconfig decides it.
    pub settings: Settings,
}

impl Chosen {
    pub fn new(flags: SettingFlags, cluster: &ClusterFlags) -> Result<Self, Vec<Finding>> {
        let manifest = flags
            .spec
            .as_deref()
            .map(|it| find(it, flags.name.as_deref()))
            .transpose()?;
        Self::of(manifest.as_ref(), flags, cluster)
    }

    /// With the settings of this `GitSync`, if there is one.
    pub fn of(
        manifest: Option<&Manifest>,
        flags: SettingFlags,
        cluster: &ClusterFlags,
    ) -> Result<Self, Vec<Finding>> {
        let written = manifest.map(|it| &it.object);
        // The cause begins with the field.
        let blame = |it: Finding| {
            manifest
                .iter()
                .map(|file| {
                    file.blame_field(it.cause.split(':').next().unwrap_or_default(), it.clone())
                })
                .collect::<Vec<_>>()
        };
        let spec = written
            .map(Spec::of)
            .transpose()
            .map_err(blame)?
            .unwrap_or_default();
        let name = match (flags.name, written) {
            (None, Some(it)) => sync_name(it.name())
                .map_err(|it| blame(Finding::new(format!("metadata.name: {it}"))))?,
            (name, _) => name.unwrap_or_default(),
        };
        let namespace = cluster
            .namespace
            .as_deref()
            .or(written.map(Object::namespace))
            .unwrap_or_default();
        let base = spec
            .settings(SyncId::new(namespace, &name), instance())
            .map_err(blame)?;
        let settings = Settings {
            target_namespace: flags.target_namespace.unwrap_or(base.target_namespace),
            profiles: render::profiles(flags.profiles.profiles.as_deref())
                .map_err(|it| vec![it])?,
            adopt: flags.adopt.unwrap_or(base.adopt),
            prune: flags.prune.unwrap_or(base.prune),
            timeout: flags.timeout.unwrap_or(base.timeout),
            strategy: flags.strategy.unwrap_or(base.strategy),
            ..base
        };
        Ok(Self { spec, settings })
    }

    pub async fn resolve(&self, cluster: &ClusterFlags) -> Result<(Identity, Settings), Finding> {
        let ((identity, namespace), mut settings) =
            (cluster.resolve().await?, self.settings.clone());
        for place in [&mut settings.id.namespace, &mut settings.target_namespace] {
            if place.is_empty() {
                place.clone_from(&namespace);
            }
        }
        Ok((identity, settings))
    }

    /// Names the fields that only the controller acts on.
    pub fn notice(&self) -> Option<Finding> {
        let fields = [
            (
                "serviceAccountName",
                self.spec.service_account_name.is_some(),
            ),
            ("dependsOn", self.spec.depends_on.is_some()),
        ];
        let set = list(fields.into_iter().filter(|it| it.1).map(|it| it.0));
        (!set.is_empty())
            .then(|| Finding::new(format!("only the controller follows the GitSync's {set}")))
    }
}

impl GitFlags {
    /// A flag wins over `spec` and over `signers`.
    pub fn repository(
        &self,
        spec: &Spec,
        access: Access,
        signers: Option<Signers>,
        workspace: Arc<Workspace>,
    ) -> Result<Repository, Finding> {
        let signers = self
            .verify
            .as_deref()
            .map(Signers::from_path)
            .transpose()?
            .or(signers);
        let remote = Remote::new(
            self.address(spec)?,
            self.reference.clone().or(spec.reference.clone()),
            access,
            signers,
            workspace,
        );
        Repository::new(
            remote,
            self.path
                .clone()
                .or(spec.path.clone())
                .unwrap_or(".".into()),
        )
    }

    pub fn address(&self, spec: &Spec) -> Result<Address, Finding> {
        self.repo.as_ref().unwrap_or(&spec.repo).parse()
    }
}

impl RenderFlags {
    /// A renderer without a cluster. A flag wins over `spec`.
    pub fn renderer(
        &self,
        spec: &Spec,
        sync: SyncId,
        namespace: &str,
    ) -> Result<Renderer, Finding> {
        let (flags, written, mut renderer) = (
            self.clone(),
            spec.helm.clone().unwrap_or_default(),
            Renderer::new(sync, namespace),
        );
        renderer.helm = Helm {
            release_name: flags.helm_release_name.or(written.release_name),
            beside: flags.helm_beside.or(written.beside),
            values_files: flags.helm_values_files.or(written.values_files),
            hooks: flags.helm_hooks.or(written.hooks),
            repo: flags.helm_repo.or(written.repo),
            chart: flags.helm_chart.or(written.chart),
            version: flags.helm_version.or(written.version),
            ..written
        };
        renderer.login = match (
            Credential::from_env("REPOT_HELM_USERNAME")?,
            Credential::from_env("REPOT_HELM_PASSWORD")?,
        ) {
            (Some(username), Some(password)) => Some([username, password]),
            (None, None) => None,
            _ => {
                return Err(Finding::new(
                    "set both REPOT_HELM_USERNAME and REPOT_HELM_PASSWORD, or neither",
                ));
            }
        };
        (renderer.age_keys, renderer.limits) =
            (Credential::from_env("REPOT_AGE_KEY")?, flags.limit.into());
        Ok(renderer)
    }
}

pub fn find(file: &Path, name: Option<&str>) -> Result<Manifest, Vec<Finding>> {
    let mut syncs: Vec<_> = Renderer::new(SyncId::new("", ""), "")
        .render(&Input::Path(file.to_owned()), None)?
        .0
        .manifests
        .iter()
        .map(Packed::unpack)
        .collect();
    syncs.retain(|it| it.object.is(&Kind::GIT_SYNC));
    let names = list(syncs.iter().map(|it| it.object.name()));
    if syncs.len() > 1 {
        syncs.retain(|it| Some(it.object.name()) == name);
    }
    let problem = match syncs.len() {
        1 => return Ok(syncs.remove(0)),
        _ if names.is_empty() => Finding::new("it holds no GitSync"),
        _ => {
            Finding::new(format!("it holds the GitSyncs {names}")).remedy("choose one with --name")
        }
    };
    Err(vec![problem.at(Origin::file(&file.to_string_lossy()))])
}
