//! What a `GitSync`'s spec means, and what is wrong with one.

use std::fmt::Display;

use bytesize::ByteSize;
use serde_json::{Value, json};
use url::Url;

use super::{CommitStatus, Spec};
use crate::{
    model::{Exclusion, Helm, Mover, Shaping, Strategy, prelude::*, procedure, settings},
    render::Renderer,
    report::forge,
    source::{Access, Wanted, git::Address},
};

impl Spec {
    pub fn of(sync: &Object) -> Result<Self, Invalid> {
        serde_path_to_error::deserialize::<&Value, _>(&sync["spec"])
            .map_err(|error| invalid(&error.path().to_string(), error.inner()))
    }

    pub fn wanted(&self) -> Wanted<'_> {
        Wanted {
            repo: &self.repo,
            reference: self.reference.as_deref(),
            semver: self.semver.as_deref(),
        }
    }

    /// Whether it names a chart in a chart repository, which needs no files.
    pub fn has_remote_charts(&self) -> bool {
        let mut charts = self.helm.iter().chain(self.charts.iter().flatten());
        charts.any(Helm::is_remote)
    }

    /// One without credentials, and without a cluster.
    pub fn renderer(&self, id: SyncId, namespace: &str) -> Renderer {
        let mut renderer = Renderer::new(id, namespace);
        renderer.helm = self.helm.clone().unwrap_or_default();
        renderer.charts = self.charts.clone().unwrap_or_default();
        renderer.shaping = Shaping {
            ignore: self.ignore.clone().unwrap_or_default(),
            overlay: self.kustomize.clone(),
            post_build: self.post_build.clone().unwrap_or_default(),
            exclude: self.exclude.clone().unwrap_or_default(),
            creates_namespace: self.create_namespace == Some(true),
        };
        renderer
    }

    /// The combinations that the schema lets through.
    fn check(&self) -> Result<(), Invalid> {
        if self.helm.as_ref().is_some_and(|helm| helm.path.is_some()) {
            return Err(invalid(
                "helm.path",
                "helm is for the chart at the sync's own path; list any other in charts",
            ));
        }
        let is_unclear = |chart: &Helm| chart.path.is_some() == chart.is_remote();
        if let Some(index) = self.charts.iter().flatten().position(is_unclear) {
            return Err(invalid(
                &format!("charts[{index}]"),
                "give it either a path, or repo, chart and version",
            ));
        }
        let is_empty = |exclusion: &Exclusion| json!(exclusion) == json!({});
        if let Some(index) = self.exclude.iter().flatten().position(is_empty) {
            return Err(invalid(
                &format!("exclude[{index}]"),
                "it would match every object",
            ));
        }
        Ok(())
    }

    pub fn settings(&self, id: SyncId, runner: String) -> Result<Settings, Invalid> {
        let duration = |field, text: &Option<String>| {
            let parsed = text.as_deref().map(settings::duration);
            parsed.transpose().map_err(|why| invalid(field, why))
        };
        self.check()?;
        if self.strategy == Some(Strategy::Recreate) {
            return Err(invalid(
                "strategy",
                "recreate is never a default: use an annotation or a rule",
            ));
        }
        if self
            .target_namespace
            .as_deref()
            .is_some_and(|name| !settings::is_dns_label(name))
        {
            return Err(invalid(
                "targetNamespace",
                "use at most 63 lower-case letters, digits and inner hyphens",
            ));
        }
        for (index, rule) in self.rules.iter().flatten().enumerate() {
            if let Some((setting, fault)) = procedure::faults(&rule.layer()).pop() {
                return Err(invalid(
                    &format!("rules[{index}].{}", setting.key()),
                    fault.brief(),
                ));
            }
        }
        let default = Settings::new(id, runner);
        let written_namespace = self.target_namespace.clone();
        Ok(Settings {
            target_namespace: written_namespace.unwrap_or(default.target_namespace),
            strategy: self.strategy.unwrap_or(default.strategy),
            rules: self.rules.clone().unwrap_or_default(),
            prune: self.prune.unwrap_or(default.prune),
            adopt: self.adopt.unwrap_or(default.adopt),
            timeout: duration("timeout", &self.timeout)?.unwrap_or(default.timeout),
            interval: duration("interval", &self.interval)?.unwrap_or(default.interval),
            mover: self.mover(&default.mover)?,
            ..default
        })
    }

    pub fn mover(&self, default: &Mover) -> Result<Mover, Invalid> {
        let image = self.mover_image.as_deref().map(image).transpose();
        let bandwidth = self.mover_bandwidth.as_deref().map(bandwidth).transpose();
        let image = image.map_err(|why| invalid("moverImage", why))?;
        let bandwidth = bandwidth.map_err(|why| invalid("moverBandwidth", why))?;
        Ok(Mover {
            image: image.or_else(|| default.image.clone()),
            bandwidth: bandwidth.or(default.bandwidth),
        })
    }
}

pub fn image(text: &str) -> Result<String, &'static str> {
    (!text.is_empty() && !text.contains(char::is_whitespace))
        .then(|| text.to_owned())
        .ok_or("use the name of an image, such as registry.example.com/repot:0.1.0")
}

/// In bytes a second.
pub fn bandwidth(text: &str) -> Result<u64, &'static str> {
    let size = text.parse().ok().map(|ByteSize(bytes)| bytes);
    size.filter(|bytes| *bytes > 0)
        .ok_or("use a size above zero, such as 50Mi or 50MiB, which is for each second")
}

impl CommitStatus {
    /// `cluster` is a short name for the cluster.
    pub fn settings<'a>(
        &self,
        repository: &'a Address,
        reference: Option<&'a str>,
        access: Access,
        cluster: &str,
        id: &SyncId,
    ) -> Result<forge::Settings<'a>, Finding> {
        let url = |field, text: &Option<String>| {
            let parsed = text.as_deref().map(Url::parse);
            parsed.transpose().map_err(|error| invalid(field, error))
        };
        Ok(forge::Settings {
            provider: self.provider,
            repository,
            reference,
            api_url: url("commitStatus.apiUrl", &self.api_url)?,
            context: self
                .context
                .clone()
                .unwrap_or_else(|| format!("repot/{cluster}/{id}")),
            target_url: url("commitStatus.targetUrl", &self.target_url)?,
            access,
        })
    }
}

fn invalid(field: &str, cause: impl Display) -> Invalid {
    Invalid::new(format!("spec.{field}").trim_end_matches('.'), cause)
}

/// What is wrong with a field of a `GitSync`.
pub struct Invalid {
    pub field: String,
    pub finding: Finding,
}

impl Invalid {
    pub fn new(field: &str, cause: impl Display) -> Self {
        let finding = Reason::InvalidSettings.finding(format!("{field}: {cause}"));
        let field = field.to_owned();
        Self { field, finding }
    }
}

impl From<Invalid> for Finding {
    fn from(invalid: Invalid) -> Self {
        invalid.finding
    }
}
