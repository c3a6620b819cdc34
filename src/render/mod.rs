//! Turns files into the objects of a revision, reading them as kubectl does.

mod files;
mod manifest;
mod profiles;
mod scalar;
mod yaml;

use std::collections::BTreeMap;

use crate::model::{
    finding::{Finding, Origin},
    manifest::Manifest,
    object::Object,
};
pub use files::{Input, is_read};
pub use profiles::profiles;

#[derive(Default)]
pub struct Rendered {
    pub manifests: Vec<Manifest>,
    /// What was skipped.
    pub notices: Vec<Finding>,
}

/// The objects of a text that is part of the program.
pub fn built_in(text: &str) -> Vec<Object> {
    let (mut manifests, mut problems) = (Vec::new(), Vec::new());
    for document in yaml::documents("", text).expect("a built-in text is YAML") {
        manifest::collect("", document, &mut manifests, &mut problems);
    }
    assert_eq!(problems, [], "a built-in text holds manifests");
    manifests.into_iter().map(|it| it.object).collect()
}

/// Gives every problem at once.
pub fn render(input: &Input) -> Result<Rendered, Vec<Finding>> {
    let (mut rendered, mut problems) = (Rendered::default(), Vec::new());
    for file in input.files() {
        let read = file.and_then(|file| Ok((yaml::documents(&file.name, &file.text)?, file)));
        match read {
            Err(problem) => problems.push(problem),
            Ok((documents, _)) if documents.is_empty() => {}
            Ok((documents, file))
                if file.is_in_folder && !documents.iter().any(manifest::is_meant_as_one) =>
            {
                rendered.notices.push(
                    Finding::new("skipped: it has neither apiVersion nor kind")
                        .at(Origin::file(&file.name)),
                );
            }
            Ok((documents, file)) => {
                for document in documents {
                    manifest::collect(&file.name, document, &mut rendered.manifests, &mut problems);
                }
            }
        }
    }

    let mut first = BTreeMap::new();
    for manifest in &rendered.manifests {
        problems.extend(
            first
                .insert(manifest.object.id(), manifest)
                .map(|other| manifest.duplicate_of(other)),
        );
    }
    if problems.is_empty() && rendered.manifests.is_empty() {
        let problem = Finding::new("it holds no objects")
            .details(rendered.notices.iter().map(Finding::headline));
        problems.push(
            problem
                .at(Origin::file(&input.name()))
                .remedy("give repot at least one manifest; of a folder it reads the .yaml, .yml and .json files"),
        );
    }
    if problems.is_empty() {
        Ok(rendered)
    } else {
        Err(problems)
    }
}
