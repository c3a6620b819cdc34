//! Builds a kustomization, after a walk that copies what it names and refuses what it may not.

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Component, Path, PathBuf},
};

use serde_json::Value;
use url::Url;

use super::{
    files,
    job::Job,
    program::{self, Program, Purpose},
    release::{Pass, Source},
    renderer::Rendered,
    stage::{Stage, unwritable, write},
    yaml,
};
use crate::model::{Resolution, digest, prelude::*, secret};

/// The keys whose values may be kustomizations, and those whose values configure built-in plugins.
const BASES: [&str; 3] = ["resources", "bases", "components"];
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];
const FILES: [&str; 13] = [
    "path",
    "paths",
    "files",
    "envs",
    "env",
    "crds",
    "configurations",
    "patches",
    "patchesstrategicmerge",
    "valuesfile",
    "additionalvaluesfiles",
    "charthome",
    "targetfilepath",
];
/// The keys that hold users' own maps.
const OPAQUE: [&str; 9] = [
    "fieldspecs",
    "valuesinline",
    "commonannotations",
    "commonlabels",
    "annotations",
    "labels",
    "metadata",
    "options",
    "generatoroptions",
];

struct Walk<'a> {
    job: &'a Job<'a>,
    stage: Stage<'a>,
    seen: BTreeSet<PathBuf>,
    /// The release name and the version of its first chart.
    chart: Option<[String; 2]>,
    resolved: Vec<Resolution>,
    purpose: Purpose,
}

impl Job<'_> {
    /// `edited` takes the place of the folder's kustomization, or stands in for one.
    pub(super) fn kustomize(
        &self,
        folder: &Path,
        edited: Option<&Value>,
    ) -> Result<Rendered, Vec<Finding>> {
        let file = files::kustomization(folder).unwrap_or(folder.to_owned());
        let origin = Origin::file(&self.input.name_of(&file));
        let fault = |finding: Finding| vec![finding.at(origin.clone())];
        let folder = &folder
            .canonicalize()
            .map_err(|error| fault(unwritable(error)))?;
        let mut walk = Walk {
            job: self,
            stage: Stage::new(self).map_err(fault)?,
            seen: BTreeSet::new(),
            chart: None,
            resolved: Vec::new(),
            purpose: Purpose::Render,
        };
        match edited {
            Some(edited) => walk.stand_in(folder, &origin.file, edited),
            None => walk.kustomization(folder),
        }
        .map_err(fault)?;
        let (stage, chart, resolved) = (walk.stage, walk.chart, walk.resolved);
        let build = || {
            let home = self.home()?;
            let mut kustomize = Program::new("kustomize", home.path())?;
            kustomize.purpose = walk.purpose;
            kustomize.command.arg("build").arg(stage.mirror(folder));
            if !self.renderer.is_tenant {
                // For git, which fetches remote bases.
                kustomize = kustomize.online();
                kustomize
                    .command
                    .envs(env::var_os("PATH").map(|path| ("PATH", path)))
                    .arg("--load-restrictor=LoadRestrictionsNone");
            }
            if chart.is_some() {
                kustomize
                    .command
                    .arg("--enable-helm")
                    .arg("--helm-command")
                    .arg(program::find("helm")?)
                    .args(self.capabilities("--helm-")?);
            }
            self.fill_output(self.run(kustomize, &stage)?)
        };
        if let Some([name, version]) = &chart {
            let versions = resolved.iter().map(|chart| &chart.version);
            let settings = [
                edited.map(digest),
                (!self.variables.is_empty()).then(|| digest(&self.variables)),
            ];
            let parts = versions.chain(settings.iter().flatten());
            return self.release(&Source {
                name,
                input: parts.fold(stage.digest(), |input, part| digest(&(input, part))),
                hooks: self.renderer.helm.hooks,
                origin: &origin,
                version,
                stage: stage.root(),
                charts: resolved,
                home_of_values: "valuesInline",
                build: &|_: Pass| build(),
            });
        }
        Self::objects(&build().map_err(fault)?, &origin)
    }
}

/// The entries of a kustomization's list, or the document itself if it configures the plugin behind that.
fn entries<'a>(document: &'a Value, list: &str, plugin: &str) -> &'a [Value] {
    if document["kind"] == plugin {
        std::slice::from_ref(document)
    } else {
        document[list].items()
    }
}

/// Whether Kustomize may download this. It fetches any file by HTTP, and clones only what may be a folder.
fn is_remote(key: &str, text: &str) -> bool {
    let text = text.to_lowercase();
    let starts = |starts: &[&str]| starts.iter().any(|start| text.starts_with(start));
    let server = text.split(['/', ':']).next().unwrap_or_default();
    // For GitHub it needs no colon.
    let is_scp_like =
        (server.contains('@') && text.contains(':')) || server.ends_with("@github.com");
    let is_clone = is_scp_like || starts(&["git::", "github.com/", "github.com:"]);
    text.contains("://")
        || starts(&["http:", "https:"])
        || (is_clone && (BASES.contains(&key) || PLUGINS.contains(&key)))
}

impl Walk<'_> {
    fn kustomization(&mut self, folder: &Path) -> Result<(), Finding> {
        let Some(file) =
            files::kustomization(folder).filter(|_| self.seen.insert(folder.to_owned()))
        else {
            return Ok(());
        };
        self.job.input.confine(&file)?;
        self.stage.copy(&file, &self.stage.mirror(&file))?;
        let text = self.job.input.read(&self.stage.mirror(&file), false)?.text;
        self.documents(folder, &self.job.input.name_of(&file), &text)
    }

    fn stand_in(&mut self, folder: &Path, name: &str, document: &Value) -> Result<(), Finding> {
        self.seen.insert(folder.to_owned());
        let (place, text) = (folder.join("kustomization.yaml"), document.to_string());
        write(&self.stage.mirror(&place), &text)?;
        self.documents(folder, name, &text)
    }

    fn documents(&mut self, folder: &Path, name: &str, text: &str) -> Result<(), Finding> {
        for document in yaml::documents(name, text)? {
            self.value(folder, "", &document.value)
                .and_then(|()| self.resolve_ranges(folder, &document.value))
                .map_err(|finding| finding.at(Origin::file(name)))?;
            self.hush_generators(folder, &document.value);
        }
        Ok(())
    }

    /// Kustomize pulls a chart that is not in its `chartHome`, at the newest version of its range.
    fn resolve_ranges(&mut self, folder: &Path, document: &Value) -> Result<(), Finding> {
        let home =
            (document["helmGlobals"]["chartHome"].as_str()).or(document["chartHome"].as_str());
        let home = folder.join(home.unwrap_or("charts"));
        for chart in entries(document, "helmCharts", "HelmChartInflationGenerator") {
            let [repo, name, range] = ["repo", "name", "version"].map(|key| chart[key].text());
            let place = match range {
                "" => home.join(name),
                _ => home.join(format!("{name}-{range}")).join(name),
            };
            if !repo.is_empty() && !place.exists() {
                self.purpose = Purpose::Download;
                self.resolved.extend(self.job.resolve(repo, name, range)?);
            }
        }
        Ok(())
    }

    /// Kustomize quotes the sources of a Secret in its errors.
    fn hush_generators(&self, folder: &Path, document: &Value) {
        let value = |entry: &str| {
            let halves = entry.split_once('=');
            halves.map_or(entry, |(_, value)| value).to_owned()
        };
        let root = self.stage.root().canonicalize().unwrap_or_default();
        let read = |name: String| {
            let copy = self.stage.mirror(&folder.join(name)).canonicalize().ok();
            let copy = copy.filter(|copy| copy.starts_with(&root));
            copy.and_then(|copy| fs::read(copy).ok())
                .unwrap_or_default()
        };
        let mut values = Vec::new();
        for generator in entries(document, "secretGenerator", "SecretGenerator") {
            let texts = |key: &str| generator[key].items().iter().map(Json::text);
            values.extend(texts("files").map(value).map(read));
            values.extend(texts("literals").map(value).map(String::into_bytes));
            for file in texts("envs").map(str::to_owned).map(read) {
                values.extend(
                    String::from_utf8_lossy(&file)
                        .lines()
                        .map(value)
                        .map(String::into_bytes),
                );
            }
        }
        let words = values.iter().flat_map(|value| secret::with_lines(value));
        self.job.secrets.borrow_mut().hushed.extend(words);
    }

    fn value(&mut self, folder: &Path, key: &str, value: &Value) -> Result<(), Finding> {
        if matches!(key, "helmcharts" | "helmchartinflationgenerator")
            || value["kind"] == "HelmChartInflationGenerator"
        {
            self.charts(folder, value)?;
        }
        match value {
            Value::Array(items) => items
                .iter()
                .try_for_each(|item| self.value(folder, key, item)),
            // Go matches keys without their case.
            Value::Object(map) => map
                .iter()
                .map(|(key, inner)| (key.to_uppercase().to_lowercase(), inner))
                .filter(|(key, _)| !OPAQUE.contains(&&**key))
                .try_for_each(|(key, inner)| self.value(folder, &key, inner)),
            Value::String(text) if text.contains('\n') || text.starts_with('{') => {
                if PLUGINS.contains(&key) {
                    self.documents(folder, "an inline plugin", text)
                } else {
                    Ok(())
                }
            }
            Value::String(text) if key == "files" => self.reference(
                folder,
                key,
                text.split_once('=').map_or(text, |(_, file)| file),
            ),
            Value::String(text)
                if [&BASES[..], &PLUGINS, &FILES]
                    .iter()
                    .any(|keys| keys.contains(&key)) =>
            {
                self.reference(folder, key, text)
            }
            _ => Ok(()),
        }
    }

    fn charts(&mut self, folder: &Path, charts: &Value) -> Result<(), Finding> {
        if self.job.renderer.is_tenant {
            return Err(Reason::TenantLimit
                .finding("a tenant's kustomization may not use helmCharts")
                .remedy("give the chart a GitSync of its own"));
        }
        let first = &charts[0];
        self.chart.get_or_insert_with(|| {
            [
                first.get("releaseName").unwrap_or(&first["name"]),
                &first["version"],
            ]
            .map(|value| value.text().to_owned())
        });
        let charts = charts.items().iter();
        for url in charts.filter_map(|chart| Url::parse(chart["repo"].text()).ok()) {
            (self.job.renderer.admit)(&url)?;
        }
        self.reference(folder, "charthome", "charts")
    }

    fn reference(&mut self, folder: &Path, key: &str, text: &str) -> Result<(), Finding> {
        if is_remote(key, text) {
            if self.job.renderer.is_tenant {
                return Err(Reason::TenantLimit
                    .finding("a tenant's kustomization may not have a remote reference")
                    .remedy("commit those files, or add them as a submodule"));
            }
            self.job.taken.take();
            let written = text.trim_start_matches("git::");
            let url = Url::parse(written)
                .or_else(|_| Url::parse(&format!("ssh://{}", written.replacen(':', "/", 1))));
            return url.map_or(Ok(()), |url| (self.job.renderer.admit)(&url));
        }
        let mut path = PathBuf::new();
        for part in folder.join(text).components() {
            if part == Component::ParentDir {
                path.pop();
            } else {
                path.push(part);
            }
        }
        if let files::Input::Checkout { root, .. } = self.job.input
            && (!path.starts_with(root) || text.starts_with('/'))
        {
            return Err(Reason::PathEscapes
                .finding(format!("{text} leads out of the repository"))
                .remedy("commit the files themselves"));
        }
        self.job.input.provide(&path);
        if !path.exists() {
            return Ok(());
        }
        self.job.input.confine(&path)?;
        let copy = self.stage.mirror(&path);
        if path.is_dir() && key != "charthome" {
            if self.job.renderer.is_tenant && PLUGINS.contains(&key) {
                let cause = format!("a tenant's {key} must be files, and {text} is a folder");
                return Err(Reason::TenantLimit.finding(cause));
            }
            if self.seen.len() > 1000 {
                return Err(Reason::LimitExceeded
                    .finding("it leads to more than the limit of 1000 kustomizations"));
            }
            fs::create_dir_all(&copy).map_err(unwritable)?;
            return self.kustomization(&path);
        }
        if !copy.exists() {
            self.stage.copy(&path, &copy)?;
        }
        if PLUGINS.contains(&key) && self.seen.insert(path.clone()) {
            self.documents(
                folder,
                &self.job.input.name_of(&path),
                &self.job.input.read(&copy, false)?.text,
            )?;
        }
        Ok(())
    }
}

#[test]
fn a_base_is_remote_in_each_form_that_kustomize_clones() {
    for (base, is_cloned) in [
        ("git@example.com:acme/base", true),
        ("git@github.com/acme/base", true),
        ("github.com/acme/base", true),
        ("v1@2024/base", false),
        ("a:b.yaml", false),
    ] {
        assert_eq!(is_remote("resources", base), is_cloned, "{base}");
    }
}
