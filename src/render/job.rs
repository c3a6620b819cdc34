//! One render: its input, the programs that it runs, and the secrets and notices that it gathers.

use std::{cell::RefCell, collections::BTreeMap};

use tokio_util::sync::CancellationToken;

use super::{
    Input, env,
    files::File,
    lfs, manifest,
    program::{Ended, Program},
    renderer::{Rendered, Renderer, Taken},
    secrets::Secrets,
    sops,
    stage::Stage,
    variables::Variables,
    yaml,
};
use crate::model::prelude::*;

pub struct Job<'a> {
    pub renderer: &'a Renderer,
    pub input: &'a Input,
    pub stop: &'a CancellationToken,
    pub secrets: RefCell<Secrets>,
    pub notices: RefCell<Vec<Finding>>,
    pub variables: Variables,
    /// It is `None` once the render has read what no later one can compare, such as a remote base.
    pub taken: RefCell<Option<Taken>>,
}

impl<'a> Job<'a> {
    pub fn new(renderer: &'a Renderer, input: &'a Input, stop: &'a CancellationToken) -> Self {
        Self {
            renderer,
            input,
            stop,
            secrets: RefCell::default(),
            notices: RefCell::default(),
            variables: Variables::new(),
            taken: Some(Taken::new()).into(),
        }
    }

    /// Its manifests are shelved as they come, since the trees of all would take more memory than any plan.
    pub fn parse(&self, file: &File) -> Result<Rendered, Vec<Finding>> {
        let (mut rendered, mut problems) = (Rendered::default(), Vec::new());
        // In a folder, a file is skipped unless one of its documents is meant as a manifest.
        let (mut is_meant, mut waiting) = (!file.is_in_folder, Vec::new());
        let loaded = yaml::each_document(&file.name, &file.text, |document| {
            is_meant = is_meant || manifest::is_meant_as_one(&document);
            waiting.push(document);
            if !is_meant {
                return;
            }
            let (before, manifests) = (rendered.manifests.len(), &mut rendered.manifests);
            for mut document in waiting.drain(..) {
                match self.fill_document(&file.name, &mut document) {
                    Ok(()) => manifest::collect(&file.name, document, manifests, &mut problems),
                    Err(problem) => problems.push(problem),
                }
            }
            manifests[before..].iter_mut().for_each(Manifest::shelve);
        });
        loaded.map_err(|finding| vec![finding])?;
        if !waiting.is_empty() {
            rendered.notices.push(manifest::skipped(&file.name));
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
        let place = |output: &Origin| {
            let source = sources.range(..=output.line.unwrap_or(0)).next_back();
            source.map_or_else(|| origin.clone(), |(_, file)| Origin::file(file))
        };
        let (mut manifests, mut problems) = (Vec::new(), Vec::new());
        match yaml::generated("", output) {
            Ok(documents) => documents
                .into_iter()
                .for_each(|node| manifest::collect("", node, &mut manifests, &mut problems)),
            Err(problem) => problems.push(problem),
        }
        for problem in &mut problems {
            problem.origin = problem.origin.as_deref().map(place).map(Box::new);
        }
        let mut manifests: Vec<_> = manifests
            .into_iter()
            .map(|manifest| Manifest::new(manifest.object, place(&manifest.origin)))
            .collect();
        problems.extend(
            manifests
                .iter_mut()
                .filter_map(|manifest| env::deduplicate(manifest).err()),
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
        let output = stage.pointers.judge(output).map_err(|finding| {
            rewrite(finding, |text| {
                [&checkout, stage.root()]
                    .iter()
                    .fold(text.to_owned(), |text, path| {
                        text.replace(&format!("{}/", path.display()), "")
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
        details: finding.details.iter().map(|line| change(line)).collect(),
        ..finding
    }
}
