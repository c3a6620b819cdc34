//! Renders each file, chart and kustomization of an input.

use std::{collections::BTreeMap, path::Path};

use serde_json::json;

use super::{
    files::{File, Found},
    job::Job,
    lfs, program,
    renderer::Rendered,
    sops,
};
use crate::{
    cluster::Depth,
    model::{CREATED_NAMESPACE, Helm, Role, digest, marks, prelude::*},
};

impl Job<'_> {
    /// Gives every problem at once.
    pub fn finish(mut self) -> Result<Rendered, Vec<Finding>> {
        self.variables = self.read_variables().map_err(|problem| vec![problem])?;
        let (mut rendered, mut problems) = (Rendered::default(), Vec::new());
        let origin = || Origin::file(&self.input.name());
        for part in self.parts() {
            match part {
                Ok(part) => rendered.extend(self.without_excluded(part)),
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
        match self.target_namespace(&rendered.manifests) {
            Ok(namespace) => rendered.manifests.extend(namespace),
            Err(problem) => problems.push(problem),
        }
        self.list_decrypted(&mut rendered);
        rendered.notices.extend(self.notices.take());
        rendered.taken = self.taken.take();
        if problems.is_empty() {
            return Ok(rendered);
        }
        let redacted = problems.into_iter().map(|finding| self.redact(finding));
        Err(redacted.collect())
    }

    fn parts(&self) -> Vec<Result<Rendered, Vec<Finding>>> {
        let (renderer, start) = (self.renderer, self.input.start());
        let (settings, mut parts) = (&renderer.helm, Vec::new());
        let folder_of = |chart: &Helm| chart.path.as_ref().map(|path| start.join(path));
        let named = renderer.charts.iter().filter_map(folder_of);
        let named = named.chain(self.values_files());
        let named = named.inspect(|path| self.input.provide(path));
        let named: Vec<_> = named.flat_map(|path| path.canonicalize()).collect();
        let is_named = |path: &Path| {
            !named.is_empty() && path.canonicalize().is_ok_and(|path| named.contains(&path))
        };
        let mut found = Vec::new();
        for item in self.input.files(&renderer.shaping.ignore) {
            match item {
                Ok(Found::File(File { path, .. }) | Found::Chart(path)) if is_named(&path) => {}
                Ok(item) => found.push(item),
                Err(problem) => parts.push(Err(vec![problem])),
            }
        }
        let is_chart = matches!(&found[..], [Found::Chart(chart)] if *chart == start);
        if !settings.is_remote() && settings.has_values() && !is_chart {
            let cause = "there are Helm values, but it is no chart";
            let problem = Reason::InvalidSettings.finding(cause);
            let remedy = "point the path at a folder with Chart.yaml, or name a chart in helm.chart or --helm-chart";
            parts.push(Err(vec![
                problem.at(Origin::file(&self.input.name())).remedy(remedy),
            ]));
        }
        let render = |item| match item {
            Found::File(file) => self.plain(file),
            Found::Skipped(notice) => Ok(Rendered {
                notices: vec![notice],
                ..Rendered::default()
            }),
            Found::Kustomization(folder) => self.kustomize(&folder, None),
            Found::Chart(folder) => {
                let is_own = folder == start && settings.chart.is_none();
                self.helm(Some(&folder), is_own.then_some(settings))
            }
        };
        match &renderer.shaping.overlay {
            Some(overlay) => parts.push(self.overlaid(found, overlay)),
            None => parts.extend(found.into_iter().map(render)),
        }
        parts.extend(
            settings
                .is_remote()
                .then(|| self.helm(None, Some(settings))),
        );
        let others = renderer.charts.iter();
        parts.extend(others.map(|chart| self.helm(folder_of(chart).as_deref(), Some(chart))));
        parts
    }

    fn without_excluded(&self, mut part: Rendered) -> Rendered {
        let (exclusions, namespace) = (&self.renderer.shaping.exclude, &self.renderer.namespace);
        let is_excluded = |manifest: &mut Manifest| {
            (exclusions.iter()).any(|exclusion| exclusion.matches(&manifest.object, namespace))
        };
        for manifest in part.manifests.extract_if(.., is_excluded) {
            let note = Reason::Ignored.finding("skipped: the sync excludes it");
            part.notices.push(manifest.blame(note));
            // A file is remembered only whole.
            part.files.clear();
        }
        part
    }

    /// The Namespace that the sync is to create, or has created. It leaves one that exists to its owner.
    fn target_namespace(&self, manifests: &[Manifest]) -> Result<Option<Manifest>, Finding> {
        let target = Kind::NAMESPACE.at("", &self.renderer.namespace);
        let is_it = |manifest: &Manifest| manifest.object.target() == target;
        if !self.renderer.shaping.creates_namespace || manifests.iter().any(is_it) {
            return Ok(None);
        }
        let is_wanted = match &self.renderer.cluster {
            None => true,
            Some(cluster) => {
                matches!(Self::wait(cluster.get(&target, Depth::Metadata))?, Ok(None))
                    || (self.state()?.inventory.entries()).any(|entry| entry.target == target)
            }
        };
        if !is_wanted {
            self.taken.take();
        }
        let body =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": target.name}});
        Ok(is_wanted.then(|| Manifest::new(Object::new(body), Origin::file(CREATED_NAMESPACE))))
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
                id.namespace = self.renderer.namespace.as_str().into();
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
            .chain((self.renderer.all_charts()).flat_map(|chart| chart.beside.iter().flatten()))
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
        let mut rendered =
            match (self.renderer.remembered(&key)).filter(|_| self.variables.is_empty()) {
                Some(manifests) => Rendered {
                    manifests,
                    ..Rendered::default()
                },
                None => self.parse(&file)?,
            };
        if rendered.notices.is_empty() && self.variables.is_empty() {
            rendered.files.insert(key, 0..rendered.manifests.len());
        }
        Ok(rendered)
    }
}
