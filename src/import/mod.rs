//! Turns the objects of Flux and Argo CD into `GitSync`s. Each of their fields is carried over, or named.

mod argo;
mod argo_sources;
mod contents;
mod draft;
mod fields;
mod flux;
mod flux_sources;
mod links;
#[cfg(test)]
mod tests;
mod working_copy;

use std::collections::BTreeSet;

use self::{contents::is_tools, fields::Loss};
use crate::model::prelude::*;

pub use draft::Draft;
pub use working_copy::{WorkingCopy, without_secrets};

/// The kinds to read from a cluster, as `kubectl get` takes them. Flux's Deployments tell of its flags.
pub const KINDS: [&str; 10] = [
    "Deployment.apps",
    "Kustomization.kustomize.toolkit.fluxcd.io",
    "HelmRelease.helm.toolkit.fluxcd.io",
    "GitRepository.source.toolkit.fluxcd.io",
    "OCIRepository.source.toolkit.fluxcd.io",
    "HelmRepository.source.toolkit.fluxcd.io",
    "HelmChart.source.toolkit.fluxcd.io",
    "ArtifactGenerator.source.extensions.fluxcd.io",
    "Application.argoproj.io",
    "Alert.notification.toolkit.fluxcd.io",
];

#[derive(Default)]
pub struct Imported {
    pub syncs: Vec<Draft>,
    /// What has no `GitSync`, though it deploys something.
    pub failures: Vec<Finding>,
    pub notes: Vec<Finding>,
}

/// All that a conversion may look at.
struct Context<'a> {
    objects: Vec<Object>,
    /// The controller's namespace.
    home: &'a str,
    /// Whom Flux acts as for an object that names no service account.
    default_account: Option<String>,
    copy: Option<&'a WorkingCopy>,
}

impl Context<'_> {
    fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        let mut objects = self.objects.iter();
        objects.find(|one| {
            (one.group_kind().1, one.namespace(), one.name()) == (kind, namespace, name)
        })
    }

    /// `None` for an object that deploys nothing by itself.
    fn convert(&self, object: &Object) -> Option<Result<Vec<Draft>, Finding>> {
        Some(match object.group_kind() {
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => {
                flux::kustomization(self, object).map(|one| vec![one])
            }
            ("helm.toolkit.fluxcd.io", "HelmRelease") => {
                flux::release(self, object).map(|one| vec![one])
            }
            ("argoproj.io", "Application") => argo::application(self, object),
            ("argoproj.io", "ApplicationSet") => Err(Reason::NotImported
                .finding("repot has no generators")
                .remedy("import from the cluster, where its Applications are")),
            _ => return None,
        })
    }
}

/// With a working copy, the objects that these deploy from it are imported too.
pub fn import(objects: Vec<Object>, home: &str, copy: Option<&WorkingCopy>) -> Imported {
    let mut context = Context {
        default_account: objects.iter().find_map(flux::default_account),
        objects,
        home,
        copy,
    };
    context.objects.retain(is_tools);
    let (mut imported, mut done) = (Imported::default(), BTreeSet::new());
    let mut unread = Vec::new();
    // A source may come to light later than what names it, so a failure waits until nothing else is left.
    loop {
        let before = done.len();
        imported.failures.clear();
        for object in context.objects.clone() {
            match (!done.contains(&object.id()))
                .then(|| context.convert(&object))
                .flatten()
            {
                None => {}
                Some(Err(problem)) => imported
                    .failures
                    .push(problem.after("not imported").on(object.id())),
                Some(Ok(drafts)) => {
                    done.insert(object.id());
                    for mut draft in drafts {
                        if object.json().contains(working_copy::ENCRYPTED) {
                            let hint = "put it in an encrypted Secret, and name that in valuesFrom or substituteFrom";
                            draft.lacks(
                                &object.id(),
                                "a value that is encrypted in Git",
                                Loss::Outcome,
                                hint,
                            );
                        }
                        unread.extend(contents::follow(&mut context, &object, &mut draft).err());
                        imported.syncs.push(draft);
                    }
                }
            }
        }
        if done.len() == before {
            break;
        }
    }
    imported.failures.extend(unread);
    let others = context.objects.iter();
    imported
        .notes
        .extend(others.filter_map(contents::counterpart));
    links::link(&mut imported);
    imported.syncs.iter_mut().for_each(flux::name_ties);
    imported.syncs.retain(|draft| {
        let fault = draft.check().err();
        imported.failures.extend(fault.clone());
        fault.is_none()
    });
    imported
}
