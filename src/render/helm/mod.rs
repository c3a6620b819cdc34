//! Renders a chart with `helm template`.

mod dependencies;
mod fetch;
mod range;
mod revision;
mod values;
mod version;
mod window;

use std::{
    cell::Cell,
    path::{Path, PathBuf},
};

use self::{fetch::Remote, values::Values};
use super::{
    job::Job,
    release::{Pass, Source},
    renderer::Rendered,
    stage::{Stage, write},
};
use crate::model::{Helm, Resolution, digest, prelude::*};

pub use values::is_typed_by_helm;

const HOME_OF_VALUES: &str = "helm.values, or in a file of helm.valuesFiles or --helm-values-files";

impl Job<'_> {
    /// The values files of all the charts that have settings.
    pub(super) fn values_files(&self) -> Vec<PathBuf> {
        let charts = self.renderer.all_charts();
        charts
            .flat_map(|chart| self.values_files_of(chart))
            .collect()
    }

    fn values_files_of(&self, settings: &Helm) -> Vec<PathBuf> {
        let files = settings.values_files.iter().flatten();
        files.map(|path| self.input.start().join(path)).collect()
    }

    /// Renders the chart in a folder, or else the one that the settings name. Without settings, it has its own values.
    pub(super) fn helm(
        &self,
        folder: Option<&Path>,
        given: Option<&Helm>,
    ) -> Result<Rendered, Vec<Finding>> {
        let (renderer, none) = (self.renderer, Helm::default());
        let settings = given.unwrap_or(&none);
        let home_of_values = given.map_or("the chart's values.yaml", |_| HOME_OF_VALUES);
        let own_name = if std::ptr::eq(settings, &raw const renderer.helm) {
            None
        } else {
            let folder_name = folder.and_then(|folder| folder.file_name()?.to_str());
            folder_name.or(settings.chart.as_deref())
        };
        let name = settings.release_name.as_deref().or(own_name);
        let name = name.unwrap_or(&renderer.sync.name);
        let origin = Origin::file(&match folder {
            Some(folder) => self.input.name_of(&folder.join("Chart.yaml")),
            None => format!("chart {}", settings.chart.as_deref().unwrap_or_default()),
        });
        let fault = |finding: Finding| vec![finding.at(origin.clone())];
        let mut stage = Stage::new(self).map_err(fault)?;
        let staged = self.stage_chart(&mut stage, folder, settings);
        let (chart, mut wanted) = staged.map_err(fault)?;
        let charts = self.pin(&mut wanted).map_err(fault)?;
        let metadata = folder.map(|folder| self.metadata(&folder.join("Chart.yaml")));
        let version = match metadata {
            Some(metadata) => metadata.map_err(fault)?["version"].text().to_owned(),
            None => wanted[0].version.clone(),
        };
        let values = self.stage_values(&mut stage, settings).map_err(fault)?;
        let has_crds = settings.skip_crds != Some(true);
        let staged_revision = Cell::new(None);
        let build = |pass: Pass| {
            if staged_revision.get() != Some(pass.revision) {
                wanted.iter().try_for_each(|remote| self.pull(remote))?;
                if pass.revision > 1 {
                    revision::set(&chart, pass.revision)?;
                }
                staged_revision.set(Some(pass.revision));
            }
            let output = self.template(&stage, name, &chart, &values, has_crds, pass);
            let output = output.map_err(|problem| self.blame_values(problem, &values))?;
            let mut steps = settings.post_renderers.iter().flatten();
            steps.try_fold(output, |output, step| self.post_render(output, step))
        };
        let sources: Vec<_> = (wanted.iter())
            .map(|remote| [&remote.repo, &remote.name, &remote.version])
            .collect();
        let input = digest(&(
            stage.digest(),
            sources,
            &settings.values_files,
            &values.inline,
        ));
        let steps = settings.post_renderers.iter().flatten().map(digest);
        let parts = steps
            .chain(values.taken.clone())
            .chain((!has_crds).then(String::new));
        self.release(&Source {
            name,
            input: parts.fold(input, |input, part| digest(&(input, part))),
            hooks: settings.hooks.or(renderer.helm.hooks),
            origin: &origin,
            version: &version,
            stage: stage.root(),
            charts,
            home_of_values,
            build: &build,
        })
    }

    /// Gives the chart's place on the stage, and the charts that have yet to be downloaded.
    fn stage_chart(
        &self,
        stage: &mut Stage,
        folder: Option<&Path>,
        settings: &Helm,
    ) -> Result<(PathBuf, Vec<Remote>), Finding> {
        match (folder, &settings.repo, &settings.chart, &settings.version) {
            (Some(folder), ..) => {
                let chart = stage.root().join("chart");
                let wanted = self.gather(stage, folder, &chart, 0)?;
                Ok((chart, wanted))
            }
            (None, Some(repo), Some(name), Some(version)) => {
                let chart = stage.root().join("chart.tgz");
                Ok((chart.clone(), vec![Remote::new(chart, repo, name, version)]))
            }
            _ => Err(Reason::InvalidChart
                .finding("a chart from a repository needs helm.repo, helm.chart and helm.version")),
        }
    }

    /// Puts today's version in the place of each range.
    fn pin(&self, wanted: &mut [Remote]) -> Result<Vec<Resolution>, Finding> {
        let mut charts = Vec::new();
        for remote in wanted {
            if let Some(chart) = self.resolve(&remote.repo, &remote.name, &remote.version)? {
                remote.version.clone_from(&chart.version);
                charts.push(chart);
            }
        }
        Ok(charts)
    }

    fn template(
        &self,
        stage: &Stage,
        name: &str,
        chart: &Path,
        values: &Values,
        has_crds: bool,
        pass: Pass,
    ) -> Result<String, Finding> {
        let home = self.home()?;
        let helm = |more: &[String]| {
            let mut helm = self.helm_program(home.path())?;
            helm.command.args([
                "template",
                &format!("--include-crds={has_crds}"),
                &format!("--is-upgrade={}", pass.is_upgrade),
                &format!("--namespace={}", self.renderer.namespace),
            ]);
            // A schema may refer to any file or URL.
            if self.renderer.is_tenant {
                helm.command.arg("--skip-schema-validation");
            }
            helm.command
                .args(&values.flags)
                .args(more)
                .args(["--", name])
                .arg(chart);
            self.run(helm, stage)
        };
        let Some(cluster) = &self.renderer.cluster else {
            return helm(&[]);
        };
        let window = Self::wait(window::open(cluster.clone(), pass.has_decoys))?;
        let kubeconfig = home.path().join("kubeconfig");
        write(&kubeconfig, &window.kubeconfig)?;
        let mut flags = self.capabilities("--")?;
        let online = [
            format!("--kubeconfig={}", kubeconfig.display()),
            "--dry-run=server".to_owned(),
            "--take-ownership".to_owned(),
            "--disable-openapi-validation".to_owned(),
            "--qps=200".to_owned(),
        ];
        let output = helm(&[&flags[..], &online].concat());
        self.secrets.borrow_mut().look_up(&window.words.lock());
        match output {
            // Helm cannot use the server for a chart whose own CRDs are yet to be installed.
            Err(problem) if problem.reason == Reason::UnknownKind => {
                let cause = format!(
                    "the release {name} has kinds that the cluster lacks, so its lookups found nothing"
                );
                self.notices
                    .borrow_mut()
                    .push(Reason::NotVerified.finding(cause));
                flags.push("--dry-run=client".to_owned());
                helm(&flags)
            }
            output => output,
        }
    }

    /// The flags that tell a chart of the server's version and APIs.
    pub(super) fn capabilities(&self, prefix: &str) -> Result<Vec<String>, Finding> {
        let Some(cluster) = &self.renderer.cluster else {
            return Ok(Vec::new());
        };
        let (version, apis) = Self::wait(cluster.capabilities())?;
        Ok(apis
            .iter()
            .map(|api| format!("{prefix}api-versions={api}"))
            .chain([format!("{prefix}kube-version={version}")])
            .collect())
    }
}
