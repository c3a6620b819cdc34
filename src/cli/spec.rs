//! A sync's settings, from its flags and from the `GitSync` of `--spec`.

use std::{path::Path, sync::Arc};

use super::{
    flags::{ClusterFlags, GitFlags, RenderFlags, SettingFlags},
    output::Output,
    process::instance,
};
use crate::{
    cluster::Identity,
    controller::gitsync::{Invalid, Spec},
    model::{Helm, Packed, prelude::*, settings::sync_name},
    render::{self, Input, Renderer},
    source::{
        Access, Credential, Upstream, Wanted,
        git::{Signers, Workspace},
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
            .map(|path| find(path, flags.name.as_deref()))
            .transpose()?;
        Self::of(manifest.as_ref(), flags, cluster)
    }

    /// With the settings of this `GitSync`, if there is one.
    pub fn of(
        manifest: Option<&Manifest>,
        flags: SettingFlags,
        cluster: &ClusterFlags,
    ) -> Result<Self, Vec<Finding>> {
        let written = manifest.map(|manifest| &manifest.object);
        let blame = |Invalid { field, finding }| match manifest {
            Some(file) => vec![file.blame_field(&field, finding)],
            None => vec![finding],
        };
        let spec = written.map_or(Ok(Spec::default()), Spec::of);
        let spec = spec.map_err(blame)?;
        let name = match (flags.name, written) {
            (None, Some(sync)) => {
                sync_name(sync.name()).map_err(|why| blame(Invalid::new("metadata.name", why)))?
            }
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
                .map_err(|finding| vec![finding])?,
            adopt: flags.adopt.unwrap_or(base.adopt),
            prune: flags.prune.unwrap_or(base.prune),
            timeout: flags.timeout.unwrap_or(base.timeout),
            strategy: flags.strategy.unwrap_or(base.strategy),
            mover: flags.mover.over(base.mover),
            ..base
        };
        Ok(Self { spec, settings })
    }

    pub async fn resolve(&self, cluster: &ClusterFlags) -> Result<(Identity, Settings), Finding> {
        if self.spec.kube_config.is_some() && !cluster.names_one() {
            return Err(Reason::InvalidSettings
                .finding("the GitSync applies to another cluster, and its Secrets are not read")
                .remedy("name that cluster with --context or --kubeconfig"));
        }
        self.resolve_at_home(cluster).await
    }

    /// As `resolve`, whichever cluster the sync applies to.
    pub async fn resolve_at_home(
        &self,
        cluster: &ClusterFlags,
    ) -> Result<(Identity, Settings), Finding> {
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
    pub fn warn(&self, output: &Output) {
        let fields = [
            (
                "serviceAccountName",
                self.spec.service_account_name.is_some(),
            ),
            ("dependsOn", self.spec.depends_on.is_some()),
        ];
        let set = list(
            fields
                .iter()
                .filter_map(|(name, is_set)| is_set.then_some(name)),
        );
        if !set.is_empty() {
            let cause = format!("only the controller follows the GitSync's {set}");
            output.warn(Reason::Ignored.finding(cause));
        }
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
        let upstream = Upstream::new(self.wanted(spec), access, signers, workspace)?;
        let flagged = self.path.clone();
        Repository::new(
            upstream,
            flagged.or(spec.path.clone()).unwrap_or(".".into()),
        )
    }

    pub fn wanted<'a>(&'a self, spec: &'a Spec) -> Wanted<'a> {
        let flagged = Wanted {
            repo: self.repo.as_ref().unwrap_or(&spec.repo),
            reference: self.reference.as_deref(),
            semver: self.semver.as_deref(),
        };
        match flagged.reference.or(flagged.semver) {
            Some(_) => flagged,
            None => Wanted {
                repo: flagged.repo,
                ..spec.wanted()
            },
        }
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
        let flags = self.clone();
        let written = spec.helm.clone().unwrap_or_default();
        let mut renderer = spec.renderer(sync, namespace);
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
        renderer.logins = match (
            Credential::from_env("REPOT_HELM_USERNAME")?,
            Credential::from_env("REPOT_HELM_PASSWORD")?,
        ) {
            (Some(username), Some(password)) => {
                // They are for the one repository that the user can be taken to mean.
                let of_charts = renderer
                    .charts
                    .iter()
                    .filter(|chart| chart.secret_ref.is_some());
                let repo = [&renderer.helm]
                    .into_iter()
                    .chain(of_charts)
                    .find_map(|chart| chart.repo.clone());
                vec![(repo.unwrap_or_default(), [username, password])]
            }
            (None, None) => Vec::new(),
            _ => {
                return Err(Reason::InvalidCredential
                    .finding("set both REPOT_HELM_USERNAME and REPOT_HELM_PASSWORD, or neither"));
            }
        };
        renderer.age_keys = Credential::from_env("REPOT_AGE_KEY")?;
        renderer.limits = flags.limit.into();
        Ok(renderer)
    }
}

pub fn find(file: &Path, name: Option<&str>) -> Result<Manifest, Vec<Finding>> {
    let mut syncs: Vec<_> = Renderer::new(SyncId::new("", ""), "")
        .render(&Input::Path(file.to_owned()), None)?
        .0
        .all()
        .map(Packed::unpack)
        .collect();
    syncs.retain(|manifest| manifest.object.is(&Kind::GIT_SYNC));
    let names = list(syncs.iter().map(|manifest| manifest.object.name()));
    if syncs.len() > 1 {
        syncs.retain(|manifest| Some(manifest.object.name()) == name);
    }
    let problem = match syncs.len() {
        1 => return Ok(syncs.remove(0)),
        _ if names.is_empty() => Reason::InvalidSettings.finding("it holds no GitSync"),
        _ => Reason::InvalidSettings
            .finding(format!("it holds the GitSyncs {names}"))
            .remedy("choose one with --name"),
    };
    Err(vec![problem.at(Origin::file(&file.to_string_lossy()))])
}

#[test]
fn a_movers_flag_wins_over_the_spec_and_a_field_over_the_controller() {
    use clap::Parser;

    use super::args::{Arguments, Command};
    use crate::model::Mover;

    let mover = |image: &str, mebibytes: u64| Mover {
        image: Some(image.to_owned()),
        bandwidth: Some(mebibytes << 20),
    };
    let file = tempfile::NamedTempFile::with_suffix(".yaml").unwrap();
    let head = "apiVersion: repot.dev/v1alpha1\nkind: GitSync\nmetadata: {name: a}";
    let spec = "spec: {repo: a, moverImage: field, moverBandwidth: 50Mi}";
    std::fs::write(&file, format!("{head}\n{spec}")).unwrap();
    for (flag, expected) in [
        ("--mover-image=flag", mover("flag", 50)),
        ("--mover-bandwidth=2MiB", mover("field", 2)),
    ] {
        let path = file.path().to_str().unwrap();
        let arguments = Arguments::parse_from(["repot", "apply", ".", "--spec", path, flag]);
        let Command::Apply(apply) = arguments.command else {
            unreachable!();
        };
        let chosen = Chosen::new(apply.settings, &arguments.cluster).unwrap();
        assert_eq!(chosen.settings.mover, expected);
        let controller = mover("controller", 1);
        assert_eq!(
            chosen.spec.mover(&controller).ok(),
            Some(mover("field", 50))
        );
        assert_eq!(Spec::default().mover(&controller).ok(), Some(controller));
    }
}
