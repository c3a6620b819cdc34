//! Flux's sources, as the fields of a `GitSync`.

use serde_json::Value;

use super::{
    Context, Draft,
    draft::from_root,
    fields::{Fields, Loss},
};
use crate::model::prelude::*;

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";

/// A `sourceRef`, with its namespace filled in.
pub struct Reference {
    pub kind: String,
    namespace: String,
    name: String,
}

impl Reference {
    pub fn new(written: &Value, namespace: &str) -> Self {
        Self {
            kind: written["kind"].text().to_owned(),
            namespace: written["namespace"]
                .as_str()
                .unwrap_or(namespace)
                .to_owned(),
            name: written["name"].text().to_owned(),
        }
    }

    pub fn find<'a>(&self, context: &'a Context) -> Result<&'a Object, Finding> {
        let Self {
            kind,
            namespace,
            name,
        } = self;
        context.find(kind, namespace, name).ok_or_else(|| {
            Reason::NotImported
                .finding(format!(
                    "its source, the {kind} {namespace}/{name}, is not among the objects"
                ))
                .remedy("import a folder that has both, or name this repository with --repo")
        })
    }

    fn unknown(&self) -> Finding {
        Reason::NotImported
            .finding(format!(
                "repot cannot take this from a source of the kind {}",
                self.kind
            ))
            .remedy("move its files to Git, or push them as an OCI artifact")
    }

    /// Points the sync at a path in this source.
    pub fn files(&self, context: &Context, path: &str, draft: &mut Draft) -> Result<(), Finding> {
        match &*self.kind {
            "ExternalArtifact" => {
                let (source, path) = self.generated_from(context, path)?;
                return source.files(context, &path, draft);
            }
            // `flux bootstrap` writes that source, so a repository may not have it yet.
            "GitRepository"
                if self.name == "flux-system"
                    && self.find(context).is_err()
                    && let Some(url) = context.copy.and_then(|copy| copy.url.clone()) =>
            {
                let note = "its GitRepository is not among the objects, so the sync follows the default branch of this repository";
                draft.remarks.push(Reason::Advice.finding(note));
                draft.set("repo", url);
            }
            "GitRepository" => git(self.find(context)?, draft),
            "OCIRepository" => artifact(self.find(context)?, draft),
            _ => return Err(self.unknown()),
        }
        draft.set("path", from_root(path));
        Ok(())
    }

    /// Where a path of a generated artifact is copied from. All its copies must keep the layout of one folder.
    fn generated_from(&self, context: &Context, path: &str) -> Result<(Self, String), Finding> {
        let generators = context.objects.iter().filter(|one| {
            one.group_kind().1 == "ArtifactGenerator" && one.namespace() == self.namespace
        });
        let mut all = generators
            .flat_map(|one| (one["spec"]["artifacts"].items().iter()).map(move |made| (one, made)));
        let (generator, artifact) = all
            .find(|(_, made)| made["name"] == self.name)
            .ok_or_else(|| self.unknown())?;
        let root_of = |copy: &Value| {
            let from = copy["from"].text().strip_prefix('@')?.strip_suffix("**")?;
            let root = from.strip_suffix(copy["to"].text().strip_prefix("@artifact/")?)?;
            let is_plain = copy["exclude"].is_null() && !root.contains('*');
            Some(root.to_owned()).filter(|root| is_plain && root.ends_with('/'))
        };
        let roots: Vec<_> = artifact["copy"].items().iter().map(root_of).collect();
        let root = roots.first().cloned().flatten();
        let root = root.filter(|_| roots.iter().all(|other| *other == roots[0]));
        let found = root.and_then(|root| {
            let (alias, folder) = root.split_once('/')?;
            let mut sources = generator["spec"]["sources"].items().iter();
            let source = sources
                .find(|source| source["alias"] == alias && source["kind"] != "ExternalArtifact")?;
            Some((
                Self::new(source, &self.namespace),
                format!("{folder}{path}"),
            ))
        });
        found.ok_or_else(|| {
            Reason::NotImported
                .finding(format!(
                    "the {} rearranges the files of its artifact",
                    generator.id()
                ))
                .remedy("write a kustomization that names them where they are")
        })
    }

    /// Points the sync at a chart. `version` is empty where the source tells it.
    pub fn chart(
        &self,
        context: &Context,
        chart: &str,
        version: &str,
        draft: &mut Draft,
    ) -> Result<(), Finding> {
        let source = self.find(context)?;
        let mut fields = common(source, "helm.secretRef", draft);
        let url = fields.text("url");
        let (repo, chart, version) = match &*self.kind {
            "HelmRepository" => (&*url, chart, version.to_owned()),
            "OCIRepository" => {
                fields.accept("layerSelector.mediaType", &[CHART_LAYER]);
                fields.take("layerSelector.operation");
                let (range, tag) = (fields.text("ref.semver"), fields.text("ref.tag"));
                let (repo, chart) = url
                    .trim_end_matches('/')
                    .rsplit_once('/')
                    .unwrap_or_default();
                (
                    repo,
                    chart,
                    if range.is_empty() {
                        tag.replace('_', "+")
                    } else {
                        range
                    },
                )
            }
            _ => return Err(self.unknown()),
        };
        draft.set("helm.repo", repo);
        draft.set("helm.chart", chart);
        draft.set(
            "helm.version",
            if version.is_empty() { "*" } else { &version },
        );
        fields.finish(draft);
        Ok(())
    }
}

fn common(source: &Object, secret: &str, draft: &mut Draft) -> Fields {
    let mut fields = Fields::of(source);
    draft.set("interval", fields.take("interval"));
    draft.set_secret(secret, fields.take("secretRef"), source.namespace());
    fields.accept("provider", &["generic", "github"]);
    if fields.take("suspend") == true {
        draft.pause(&format!("the {} is suspended", source.id()));
    }
    let ignore = fields.text("ignore");
    let patterns = ignore
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('#'));
    draft.set("ignore", patterns.collect::<Value>());
    fields
}

/// Takes the first of these that is set. Each is Flux's key, and the field that it goes to.
fn reference(fields: &mut Fields, keys: &[(&str, &'static str)]) -> Option<(&'static str, String)> {
    let taken = keys
        .iter()
        .map(|(key, to)| (*to, fields.text(&format!("ref.{key}"))));
    let taken: Vec<_> = taken.collect();
    taken.into_iter().find(|(_, text)| !text.is_empty())
}

fn git(source: &Object, draft: &mut Draft) {
    let mut fields = common(source, "secretRef", draft);
    draft.set("repo", fields.take("url"));
    let keys = [
        ("commit", "ref"),
        ("name", "ref"),
        ("semver", "semver"),
        ("tag", "ref"),
        ("branch", "ref"),
    ];
    let (to, text) = reference(&mut fields, &keys).unwrap_or(("ref", "master".to_owned()));
    draft.set(to, text);
    if !["", "HEAD", "head"].contains(&&*fields.text("verify.mode")) {
        draft.lacks(
            &source.id(),
            "spec.verify.mode",
            Loss::Outcome,
            "repot verifies the commit, and no tag",
        );
    }
    draft.set_secret(
        "verify.secretRef",
        fields.take("verify.secretRef"),
        source.namespace(),
    );
    fields.finish(draft);
}

fn artifact(source: &Object, draft: &mut Draft) {
    let mut fields = common(source, "secretRef", draft);
    draft.set("repo", fields.take("url"));
    let keys = [("digest", "ref"), ("semver", "semver"), ("tag", "ref")];
    if let Some((to, text)) = reference(&mut fields, &keys) {
        draft.set(to, text);
    }
    fields.finish(draft);
}
