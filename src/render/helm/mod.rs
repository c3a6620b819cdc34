//! Renders a chart with `helm template`.

mod dependencies;
mod fetch;
mod range;
mod revision;
mod version;
mod window;

use std::{
    cell::Cell,
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;

use self::fetch::Remote;
use super::{
    job::Job,
    release::{Pass, Source},
    renderer::Rendered,
    stage::{Stage, write},
    yaml,
};
use crate::model::{Helm, Resolution, digest, prelude::*};

const HOME_OF_VALUES: &str = "helm.values, or in a file of helm.valuesFiles or --helm-values-files";

impl Job<'_> {
    /// The values files of the sync's own chart.
    pub(super) fn values_files(&self) -> Vec<PathBuf> {
        let files = self.renderer.helm.values_files.iter().flatten();
        files.map(|path| self.input.start().join(path)).collect()
    }

    /// Renders the chart in a folder, or else the one that the settings name. Those are for the chart at the
    /// sync's path; one further down is released under its folder's name, with its own values.
    pub(super) fn helm(&self, folder: Option<&Path>) -> Result<Rendered, Vec<Finding>> {
        let (renderer, none) = (self.renderer, Helm::default());
        let inner =
            folder.filter(|path| *path != self.input.start() || renderer.helm.chart.is_some());
        let (settings, files, home_of_values) = match inner {
            Some(_) => (&none, Vec::new(), "the chart's values.yaml"),
            None => (&renderer.helm, self.values_files(), HOME_OF_VALUES),
        };
        let name = inner.and_then(|folder| folder.file_name()?.to_str());
        let name = name.or(settings.release_name.as_deref());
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
        let values = self.stage_values(&mut stage, &files, settings);
        let values = values.map_err(fault)?;
        let staged_revision = Cell::new(None);
        let build = |pass: Pass| {
            if staged_revision.get() != Some(pass.revision) {
                wanted.iter().try_for_each(|remote| self.pull(remote))?;
                if pass.revision > 1 {
                    revision::set(&chart, pass.revision)?;
                }
                staged_revision.set(Some(pass.revision));
            }
            self.template(&stage, name, &chart, &values, pass)
                .map_err(|problem| self.blame_values(problem, &files, &values))
        };
        let sources: Vec<_> = (wanted.iter())
            .map(|remote| [&remote.repo, &remote.name, &remote.version])
            .collect();
        let (names, inline) = (&settings.values_files, &settings.values);
        self.release(&Source {
            name,
            input: digest(&(stage.digest(), sources, names, inline)),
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

    /// The files to give to Helm, in order.
    fn stage_values(
        &self,
        stage: &mut Stage,
        files: &[PathBuf],
        settings: &Helm,
    ) -> Result<Vec<PathBuf>, Finding> {
        let mut staged = Vec::new();
        for file in files {
            let name = self.input.name_of(file);
            let copy = stage.root().join("values").join(name.replace('/', "_"));
            stage.copy(file, &copy)?;
            // Helm takes a byte order mark for part of the first key.
            let read = self.input.read(&copy, false);
            write(
                &copy,
                read.map_err(|finding| {
                    Finding {
                        origin: None,
                        ..finding
                    }
                    .at(Origin::file(&name))
                })?
                .text,
            )?;
            staged.push(copy);
        }
        let inline = stage.root().join("values/inline");
        write(
            &inline,
            json!(settings.values.clone().unwrap_or_default()).to_string(),
        )?;
        staged.push(inline);
        Ok(staged)
    }

    /// Where Helm cannot parse a values file, it names the copy, and seldom the cause.
    fn blame_values(&self, problem: Finding, files: &[PathBuf], copies: &[PathBuf]) -> Finding {
        let fault = |(file, copy): (&PathBuf, &PathBuf)| {
            yaml::generated(&self.input.name_of(file), &fs::read_to_string(copy).ok()?).err()
        };
        if problem.reason == Reason::InvalidYaml {
            files.iter().zip(copies).find_map(fault).unwrap_or(problem)
        } else {
            problem
        }
    }

    fn template(
        &self,
        stage: &Stage,
        name: &str,
        chart: &Path,
        values: &[PathBuf],
        pass: Pass,
    ) -> Result<String, Finding> {
        let home = self.home()?;
        let helm = |more: &[String]| {
            let mut helm = self.helm_program(home.path())?;
            helm.command.args([
                "template",
                "--include-crds",
                &format!("--is-upgrade={}", pass.is_upgrade),
                &format!("--namespace={}", self.renderer.namespace),
            ]);
            // A schema may refer to any file or URL.
            if self.renderer.is_tenant {
                helm.command.arg("--skip-schema-validation");
            }
            helm.command
                .args(values.iter().flat_map(|path| [Path::new("--values"), path]))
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
