//! One render: every file and folder of an input, each read in its own way.

use std::{cell::RefCell, collections::BTreeMap, path::Path};

use tokio_util::sync::CancellationToken;

use super::{
    Input, Rendered, Renderer, env,
    files::{File, Found},
    lfs, manifest,
    program::{self, Ended, Program},
    secrets::Secrets,
    sops,
    stage::Stage,
    yaml,
};
use crate::model::{Finding, Manifest, Origin, Role, digest, marks};

pub struct Job<'a> {
    pub renderer: &'a Renderer,
    pub input: &'a Input,
    stop: &'a CancellationToken,
    pub secrets: RefCell<Secrets>,
    pub notices: RefCell<Vec<Finding>>,
}

impl<'a> Job<'a> {
    pub fn new(renderer: &'a Renderer, input: &'a Input, stop: &'a CancellationToken) -> Self {
        Self {
            renderer,
            input,
            stop,
            secrets: RefCell::default(),
            notices: RefCell::default(),
        }
    }

    /// Gives every problem at once.
    pub fn finish(self) -> Result<Rendered, Vec<Finding>> {
        let (mut rendered, mut problems) = (Rendered::default(), Vec::new());
        let (settings, found) = (&self.renderer.helm, self.input.files());
        let is_remote = settings.chart.is_some() || settings.version.is_some();
        if !is_remote
            && (settings.values.is_some() || settings.values_files.is_some())
            && !matches!(&found[..], [Ok(Found::Chart(it))] if *it == self.input.start())
        {
            problems.push(
                Finding::new("there are Helm values, but it is no chart")
                    .at(Origin::file(&self.input.name()))
                    .remedy(
                        "point the path at a folder with Chart.yaml, or name a chart in helm.chart or --helm-chart",
                    ),
            );
        }
        let values: Vec<_> = self
            .values_files()
            .iter()
            .filter_map(|it| it.canonicalize().ok())
            .collect();
        let is_values = |path: &Path| {
            !values.is_empty() && path.canonicalize().is_ok_and(|it| values.contains(&it))
        };
        let parts = found
            .into_iter()
            .map(|found| match found.map_err(|it| vec![it])? {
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
            let problem = Finding::new("it holds no objects")
                .details(rendered.notices.iter().map(Finding::headline));
            problems.push(problem.at(Origin::file(&self.input.name())).remedy("give repot at least one manifest; of a folder it reads the .yaml, .yml and .json files"));
        }
        self.list_decrypted(&mut rendered);
        rendered.notices.extend(self.notices.take());
        if problems.is_empty() {
            Ok(rendered)
        } else {
            Err(problems.into_iter().map(|it| self.redact(it)).collect())
        }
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
        manifests
            .iter()
            .filter(is_written)
            .filter_map(duplicate)
            .collect()
    }

    /// A second copy is meant where the settings say so, or where the revision has the first as well.
    fn second_copies(&self, rendered: &Rendered) -> Vec<Finding> {
        let own = rendered.releases.iter().map(|release| &release.name);
        let meant: Vec<_> = own
            .chain(self.renderer.helm.beside.iter().flatten())
            .collect();
        let originals = rendered.originals.iter();
        originals
            .filter(|(name, _)| !meant.contains(&name))
            .map(|(_, refusal)| refusal.clone())
            .collect()
    }

    fn plain(&self, mut file: File) -> Result<Rendered, Vec<Finding>> {
        lfs::check(&file.name, file.text.as_bytes()).map_err(|pointer| vec![pointer])?;
        if sops::is_encrypted(&file.text) {
            file.text = String::from_utf8_lossy(
                &self
                    .decrypt(&file.path, &file.text)
                    .map_err(|it| vec![it])?,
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

    fn parse(file: &File) -> Result<Rendered, Vec<Finding>> {
        let (documents, mut rendered, mut problems) = (
            yaml::documents(&file.name, &file.text).map_err(|it| vec![it])?,
            Rendered::default(),
            Vec::new(),
        );
        if file.is_in_folder
            && !documents.is_empty()
            && !documents.iter().any(manifest::is_meant_as_one)
        {
            rendered.notices.push(
                Finding::new("skipped: it has neither apiVersion nor kind")
                    .at(Origin::file(&file.name)),
            );
            return Ok(rendered);
        }
        for document in documents {
            manifest::collect(&file.name, document, &mut rendered.manifests, &mut problems);
        }
        if problems.is_empty() {
            Ok(rendered)
        } else {
            Err(problems)
        }
    }

    /// The objects in a program's output. Helm tells which template each is from; no line of it is the user's.
    pub fn objects(output: &str, origin: &Origin) -> Result<Rendered, Vec<Finding>> {
        let sources: BTreeMap<_, _> = (1..)
            .zip(output.lines())
            .filter_map(|(line, text)| Some((line, text.strip_prefix("# Source: ")?)))
            .collect();
        let place = |it: &Origin| {
            sources
                .range(..=it.line.unwrap_or(0))
                .next_back()
                .map_or_else(|| origin.clone(), |(_, file)| Origin::file(file))
        };
        let (mut manifests, mut problems) = (Vec::new(), Vec::new());
        match yaml::generated("", output) {
            Ok(documents) => documents
                .into_iter()
                .for_each(|it| manifest::collect("", it, &mut manifests, &mut problems)),
            Err(problem) => problems.push(problem),
        }
        for problem in &mut problems {
            problem.origin = problem.origin.as_deref().map(place).map(Box::new);
        }
        let mut manifests: Vec<_> = manifests
            .into_iter()
            .map(|it| Manifest::new(it.object, place(&it.origin)))
            .collect();
        problems.extend(
            manifests
                .iter_mut()
                .filter_map(|it| env::deduplicate(it).err()),
        );
        problems.extend(manifests.iter().filter_map(lfs::check_output));
        if problems.is_empty() {
            Ok(Rendered {
                manifests,
                ..Rendered::default()
            })
        } else {
            Err(problems)
        }
    }

    pub fn execute(&self, program: Program, input: &[u8]) -> Result<Ended, Finding> {
        program.run(input, self.renderer.limits, self.stop)
    }

    /// Runs a program on staged files. Its errors name them as the user does.
    pub fn run(&self, program: Program, stage: &Stage) -> Result<String, Finding> {
        let checkout = match self.input {
            Input::Checkout { root, .. } => stage.mirror(root),
            _ => stage.mirror(&std::env::current_dir().unwrap_or_default()),
        };
        let output = self.execute(program, &[])?.output();
        let output = stage.pointers.judge(output).map_err(|it| {
            rewrite(it, |text| {
                [&checkout, stage.root()]
                    .iter()
                    .fold(text.to_owned(), |text, it| {
                        text.replace(&format!("{}/", it.display()), "")
                    })
            })
        })?;
        let output = String::from_utf8_lossy(&output).into_owned();
        stage
            .undecrypted
            .clone()
            .filter(|_| sops::has_ciphertext(&output))
            .map_or(Ok(output), Err)
    }

    /// A render blocks a thread of its own.
    pub fn wait<T>(
        work: impl Future<Output = Result<T, impl Into<Finding>>>,
    ) -> Result<T, Finding> {
        tokio::runtime::Handle::current()
            .block_on(work)
            .map_err(Into::into)
    }
}

fn rewrite(finding: Finding, change: impl Fn(&str) -> String) -> Finding {
    Finding {
        cause: change(&finding.cause),
        details: finding.details.iter().map(|it| change(it)).collect(),
        ..finding
    }
}
