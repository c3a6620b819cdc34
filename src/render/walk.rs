//! Renders each file, chart and kustomization of an input.

use std::{collections::BTreeMap, path::Path};

use super::{
    files::{File, Found},
    job::Job,
    lfs, program,
    renderer::Rendered,
    sops,
};
use crate::model::{Role, digest, marks, prelude::*};

impl Job<'_> {
    /// Gives every problem at once.
    pub fn finish(self) -> Result<Rendered, Vec<Finding>> {
        let (mut rendered, mut problems) = (Rendered::default(), Vec::new());
        let (settings, found) = (&self.renderer.helm, self.input.files());
        let origin = || Origin::file(&self.input.name());
        let is_remote = settings.chart.is_some() || settings.version.is_some();
        if !is_remote
            && (settings.values.is_some() || settings.values_files.is_some())
            && !matches!(&found[..], [Ok(Found::Chart(chart))] if *chart == self.input.start())
        {
            let cause = "there are Helm values, but it is no chart";
            let problem = Reason::InvalidSettings.finding(cause);
            let remedy = "point the path at a folder with Chart.yaml, or name a chart in helm.chart or --helm-chart";
            problems.push(problem.at(origin()).remedy(remedy));
        }
        let values = self.values_files().into_iter();
        let values: Vec<_> = values.flat_map(|file| file.canonicalize()).collect();
        let is_values = |path: &Path| {
            !values.is_empty() && path.canonicalize().is_ok_and(|path| values.contains(&path))
        };
        let parts =
            found
                .into_iter()
                .map(|found| match found.map_err(|finding| vec![finding])? {
                    Found::File(file) if is_values(&file.path) => Ok(Rendered::default()),
                    Found::File(file) => self.plain(file),
                    Found::Skipped(notice) => Ok(Rendered {
                        notices: vec![notice],
                        ..Rendered::default()
                    }),
                    Found::Kustomization(folder) => self.kustomize(&folder),
                    Found::Chart(folder) => self.helm(Some(&folder)),
                });
        for part in parts.chain(is_remote.then(|| self.helm(None))) {
            match part {
                Ok(part) => rendered.extend(part),
                Err(more) => problems.extend(more),
            }
        }
        // Some runs may fail without failing the render, so one that was stopped can look whole.
        if self.stop.is_cancelled() {
            return Err(vec![program::stopped()]);
        }
        problems.extend(self.second_copies(&rendered));
        problems.extend(self.duplicates(&rendered.manifests));
        problems.extend(rendered.manifests.iter().filter_map(sops::check));
        if problems.is_empty() && rendered.manifests.is_empty() {
            let skipped = rendered.notices.iter().map(Finding::headline);
            let problem = Reason::NoManifests.finding("it holds no objects");
            let remedy = "give repot at least one manifest; of a folder it reads the .yaml, .yml and .json files";
            problems.push(problem.details(skipped).at(origin()).remedy(remedy));
        }
        self.list_decrypted(&mut rendered);
        rendered.notices.extend(self.notices.take());
        if problems.is_empty() {
            return Ok(rendered);
        }
        let redacted = problems.into_iter().map(|finding| self.redact(finding));
        Err(redacted.collect())
    }

    fn duplicates<'m>(&self, manifests: &'m [Manifest]) -> Vec<Finding> {
        let is_written = |Manifest { object, .. }: &&Manifest| {
            !matches!(Role::of(object), Role::Omitted(_)) && !marks::is_generated(object)
        };
        let mut first = BTreeMap::new();
        let duplicate = |manifest: &'m Manifest| {
            let mut id = manifest.object.id();
            // Without a cluster, the default namespace is not known.
            if id.namespace.is_empty() && self.renderer.cluster.is_some() {
                id.namespace.clone_from(&self.renderer.namespace);
            }
            Some(manifest.duplicate_of(first.insert(id, manifest)?))
        };
        let written = manifests.iter().filter(is_written);
        written.filter_map(duplicate).collect()
    }

    /// A second copy is meant where the settings say so, or where the revision has the first as well.
    fn second_copies(&self, rendered: &Rendered) -> Vec<Finding> {
        let own = rendered.releases.iter().map(|release| &release.name);
        let meant: Vec<_> = own
            .chain(self.renderer.helm.beside.iter().flatten())
            .collect();
        let originals = rendered.originals.iter();
        let unmeant = originals.filter(|(name, _)| !meant.contains(&name));
        unmeant.map(|(_, refusal)| refusal.clone()).collect()
    }

    fn plain(&self, mut file: File) -> Result<Rendered, Vec<Finding>> {
        lfs::check(&file.name, file.text.as_bytes()).map_err(|pointer| vec![pointer])?;
        if sops::is_encrypted(&file.text) {
            file.text = String::from_utf8_lossy(
                &self
                    .decrypt(&file.path, &file.text)
                    .map_err(|finding| vec![finding])?,
            )
            .into_owned();
        }
        let key = digest(&(&file.name, &file.text));
        let mut rendered = match self.renderer.remembered(&key) {
            Some(manifests) => Rendered {
                manifests,
                ..Rendered::default()
            },
            None => Self::parse(&file)?,
        };
        if rendered.notices.is_empty() {
            rendered.files.insert(key, 0..rendered.manifests.len());
        }
        Ok(rendered)
    }
}
