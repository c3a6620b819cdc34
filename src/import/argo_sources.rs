//! One source of an Application, as the fields of a `GitSync`.

use serde_json::{Value, json};

use super::{
    Context, Draft,
    draft::{from_root, relative},
    fields::{Fields, Loss},
    working_copy::Layout,
};
use crate::{model::prelude::*, render};

pub struct Source<'a> {
    pub application: &'a Object,
    pub fields: &'a mut Fields,
    /// Its path in the spec.
    pub at: &'a str,
    pub draft: &'a mut Draft,
}

impl Source<'_> {
    fn take(&mut self, path: &str) -> Value {
        self.fields.take(&format!("{}.{path}", self.at))
    }

    fn text(&mut self, path: &str) -> String {
        self.fields.text(&format!("{}.{path}", self.at))
    }

    fn has(&self, path: &str) -> bool {
        !self.fields.look(&format!("{}.{path}", self.at)).is_null()
    }

    pub fn read(&mut self, context: &Context, index: usize) -> Result<(), Finding> {
        let [url, revision, chart, path, _, _] =
            ["repoURL", "targetRevision", "chart", "path", "ref", "name"].map(|key| self.text(key));
        if !chart.is_empty() {
            let scheme = if url.contains("://") { "" } else { "oci://" };
            self.draft.set("helm.repo", format!("{scheme}{url}"));
            self.draft.set("helm.chart", chart);
            self.draft.set(
                "helm.version",
                if revision.is_empty() { "*" } else { &revision },
            );
            return self.helm();
        }
        repository(self.draft, &url, &revision);
        self.draft.set("path", from_root(&path));
        let status = &self.application["status"];
        let told = status["sourceTypes"][index]
            .as_str()
            .unwrap_or(status["sourceType"].text());
        let is_recursive = self.fields.look(&format!("{}.directory.recurse", self.at)) == true;
        let local = (context.copy).and_then(|copy| copy.layout(&url, &path, is_recursive));
        let cannot = |what: &str| {
            Err(Reason::NotImported
                .finding(format!("repot does not run {what}"))
                .remedy("commit its output, or push that as an OCI artifact"))
        };
        match local {
            _ if self.has("plugin") || told == "Plugin" => cannot("plugins"),
            _ if self.has("directory.jsonnet.extVars") || self.has("directory.jsonnet.tlas") => {
                cannot("Jsonnet")
            }
            Some(Layout::Jsonnet) => cannot("Jsonnet"),
            _ if self.has("helm") || told == "Helm" || local == Some(Layout::Chart) => self.helm(),
            _ if self.has("kustomize")
                || told == "Kustomize"
                || local == Some(Layout::Kustomization) =>
            {
                self.kustomize();
                Ok(())
            }
            _ if self.has("directory") || told == "Directory" || local.is_some() => {
                self.directory(&from_root(&path));
                Ok(())
            }
            _ => {
                self.draft.pause("what its folder holds is not known, and of plain manifests repot would apply the subfolders too; import from the cluster, or from a working copy with that repoURL as --repo");
                self.helm()
            }
        }
    }

    fn helm(&mut self) -> Result<(), Finding> {
        let name = self.take("helm.releaseName");
        self.draft.set(
            "helm.releaseName",
            name.as_str().unwrap_or(self.application.name()),
        );
        let skips_crds = self.take("helm.skipCrds");
        self.draft.set("helm.skipCrds", skips_crds);
        let written = render::value("spec.source.helm.values", &self.text("helm.values"))?;
        let mut values = Some(self.take("helm.valuesObject"))
            .filter(Value::is_object)
            .unwrap_or(written);
        for parameter in self.take("helm.parameters").items() {
            let (name, text) = (parameter["name"].text(), parameter["value"].text());
            let is_text = parameter["forceString"] == true;
            // A list in the values would replace that of a file, where Helm changes one of its items.
            let is_unlike =
                text.contains("ARGOCD_") || (name.contains('[') && self.has("helm.valueFiles"));
            if is_unlike || set_value(&mut values, name, text, is_text).is_none() {
                let (origin, field) = (
                    self.draft.origin.clone(),
                    format!("the Helm parameter {name}"),
                );
                self.draft
                    .lacks(&origin, &field, Loss::Outcome, "write it in helm.values");
            }
        }
        self.draft.set("helm.values", values);
        for file in self.take("helm.valueFiles").items().iter().map(Json::text) {
            if let Some(found) = self.values_file(file) {
                self.draft.push("helm.valuesFiles", found.into());
            } else {
                let (origin, field) =
                    (self.draft.origin.clone(), format!("the values file {file}"));
                self.draft.lacks(
                    &origin,
                    &field,
                    Loss::Outcome,
                    "copy it to the sync's own repository",
                );
            }
        }
        Ok(())
    }

    /// A sync has one repository, which a chart from elsewhere leaves free for its values.
    fn values_file(&mut self, file: &str) -> Option<String> {
        let folder = self.draft.spec["path"].text().to_owned();
        let is_remote = self.draft.spec["helm"]["chart"].is_string();
        let Some((name, path)) = file.strip_prefix('$').and_then(|rest| rest.split_once('/'))
        else {
            let inside = if file.starts_with('/') {
                relative(&folder, file)
            } else {
                file.to_owned()
            };
            return (!is_remote && !file.contains("://") && !file.contains('*')).then_some(inside);
        };
        let mut sources = self.application["spec"]["sources"].items().iter();
        let source = sources.find(|source| source["ref"] == name)?;
        let mut its_own = Draft::new(self.application, "");
        repository(
            &mut its_own,
            source["repoURL"].text(),
            source["targetRevision"].text(),
        );
        if is_remote && self.draft.spec["repo"].is_null() {
            repository(
                self.draft,
                source["repoURL"].text(),
                source["targetRevision"].text(),
            );
            self.draft.set("ignore", json!(["*"]));
        }
        let is_same = ["repo", "ref", "semver"]
            .iter()
            .all(|key| its_own.spec[key] == self.draft.spec[key]);
        is_same.then(|| relative(&folder, path))
    }

    fn kustomize(&mut self) {
        for key in [
            "namePrefix",
            "nameSuffix",
            "namespace",
            "commonAnnotations",
            "patches",
            "components",
        ] {
            let value = self.take(&format!("kustomize.{key}"));
            self.draft.set(&format!("kustomize.{key}"), value);
        }
        let pairs = self.take("kustomize.commonLabels");
        let selects = self.take("kustomize.labelWithoutSelector") != true;
        let reaches_pods = self.take("kustomize.labelIncludeTemplates") == true;
        if pairs.is_object() {
            let labels = json!({"pairs": pairs, "includeSelectors": selects, "includeTemplates": selects || reaches_pods});
            self.draft.push("kustomize.labels", labels);
        }
        for written in self.take("kustomize.images").items() {
            self.draft.push("kustomize.images", image(written.text()));
        }
        for replica in self.take("kustomize.replicas").items() {
            let count = replica["count"]
                .text()
                .parse::<i64>()
                .map_or(replica["count"].clone(), Value::from);
            self.draft.push(
                "kustomize.replicas",
                json!({"name": replica["name"], "count": count}),
            );
        }
    }

    fn directory(&mut self, folder: &str) {
        let start = format!("/{folder}/").replace("//", "/");
        let globs = |text: String| -> Vec<String> {
            let inside = text
                .strip_prefix('{')
                .and_then(|rest| rest.strip_suffix('}'));
            let all = inside.map_or(vec![&*text], |inside| inside.split(',').collect());
            // Argo CD's star also matches a slash.
            let anchored = |glob: &str| match glob.trim() {
                glob if glob.starts_with('*') => format!("{start}**/{glob}"),
                glob => format!("{start}{glob}"),
            };
            all.into_iter()
                .filter(|glob| !glob.is_empty())
                .map(anchored)
                .collect()
        };
        let (included, excluded) = (
            globs(self.text("directory.include")),
            globs(self.text("directory.exclude")),
        );
        let everything = (!included.is_empty()).then(|| format!("{start}*"));
        let subfolders = (self.take("directory.recurse") != true).then(|| format!("{start}*/"));
        let taken_back = included.iter().map(|glob| format!("!{glob}"));
        let patterns = everything
            .into_iter()
            .chain(taken_back)
            .chain(excluded)
            .chain(subfolders);
        self.draft.set("ignore", patterns.collect::<Value>());
    }
}

fn repository(draft: &mut Draft, url: &str, revision: &str) {
    draft.set("repo", url);
    let is_range = revision.contains(['*', '<', '>', '=', '~', '^', ' ']);
    draft.set(
        if is_range { "semver" } else { "ref" },
        if revision == "HEAD" { "" } else { revision },
    );
}

/// `[NAME=]NEW_NAME[:TAG][@DIGEST]`, as `kustomize edit set image` takes it.
fn image(text: &str) -> Value {
    let (name, new) = text
        .split_once('=')
        .map_or((None, text), |(name, new)| (Some(name), new));
    let (new, digest) = new
        .split_once('@')
        .map_or((new, None), |(new, digest)| (new, Some(digest)));
    let tagged = new.rsplit_once(':').filter(|(_, tag)| !tag.contains('/'));
    let (new, tag) = tagged.map_or((new, None), |(new, tag)| (new, Some(tag)));
    let parts = [
        ("name", name.or(Some(new))),
        ("newName", name.and(Some(new))),
        ("newTag", tag),
        ("digest", digest),
    ];
    parts
        .into_iter()
        .filter_map(|(key, part)| Some((key, part?)))
        .collect()
}

/// As Helm's `--set`. It is `None` for a path or a value that is too intricate.
fn set_value(values: &mut Value, path: &str, text: &str, is_text: bool) -> Option<()> {
    let mut place = values;
    for step in path.replace("\\.", "\0").split('.') {
        let mut parts = step.split('[');
        place = (place.is_null() || place.is_object()).then_some(place)?;
        place = &mut place[parts.next()?.replace('\0', ".")];
        for index in parts {
            let index: u8 = index.strip_suffix(']')?.parse().ok()?;
            if place.is_null() {
                *place = json!([]);
            }
            let items = place.as_array_mut()?;
            items.resize(items.len().max(usize::from(index) + 1), Value::Null);
            place = &mut items[usize::from(index)];
        }
    }
    let is_typed = !is_text && render::is_typed_by_helm(text);
    *place = match () {
        () if is_typed => serde_json::from_str(&text.to_lowercase()).ok()?,
        () if text.starts_with('{') && text.ends_with('}') => return None,
        () => text.replace("\\,", ",").into(),
    };
    Some(())
}
