//! Adds a sync's own patches, images and names to a kustomization, or to a chart's output.

use std::path::Path;

use serde_json::{Value, json};

use super::{
    files::{self, Found},
    job::Job,
    manifest,
    program::Program,
    renderer::Rendered,
    sops,
    stage::{Stage, write},
    yaml,
};
use crate::model::{Overlay, PostRenderer, prelude::*};

impl Job<'_> {
    /// Builds all that was found as one kustomization: the path's own, or else one that lists it.
    pub(super) fn overlaid(
        &self,
        found: Vec<Found>,
        overlay: &Overlay,
    ) -> Result<Rendered, Vec<Finding>> {
        let start = self.input.start();
        let parent = start.parent().filter(|_| start.is_file());
        let folder = &Path::new(".").join(parent.unwrap_or(&start));
        let inside = |path: &Path| {
            let path = Path::new(".").join(path);
            json!(path.strip_prefix(folder).unwrap_or(&path).to_string_lossy())
        };
        let (mut resources, mut own) = (Vec::new(), None);
        for item in found {
            match item {
                Found::Kustomization(path) if path == start => own = files::kustomization(&path),
                Found::Kustomization(path) => resources.push(inside(&path)),
                Found::File(file) if file.path.as_os_str().is_empty() => {
                    return Err(vec![Reason::InvalidSettings.finding(
                        "the field kustomize needs a file or a folder, and not stdin",
                    )]);
                }
                Found::File(file) if has_objects(&file.text) => resources.push(inside(&file.path)),
                Found::File(file) => self
                    .notices
                    .borrow_mut()
                    .push(manifest::skipped(&file.name)),
                Found::Skipped(notice) => self.notices.borrow_mut().push(notice),
                Found::Chart(path) => {
                    return Err(vec![
                        Reason::InvalidSettings
                            .finding("the field kustomize does not apply to a chart")
                            .at(Origin::file(&self.input.name_of(&path)))
                            .remedy("use the chart's postRenderers"),
                    ]);
                }
            }
        }
        let base = match own {
            Some(file) => self.kustomization_in(&file).map_err(|fault| vec![fault])?,
            None if resources.is_empty() => return Ok(Rendered::default()),
            None => json!({"resources": resources}),
        };
        self.kustomize(folder, Some(&merged(base, overlay)))
    }

    fn kustomization_in(&self, path: &Path) -> Result<Value, Finding> {
        self.input.confine(path)?;
        let mut file = self.input.read(path, false)?;
        if sops::is_encrypted(&file.text) {
            file.text = String::from_utf8_lossy(&self.decrypt(path, &file.text)?).into_owned();
        }
        let mut documents = yaml::documents(&file.name, &file.text)?.into_iter();
        let first = documents.next().map(|document| document.value);
        Ok(first.filter(Value::is_object).unwrap_or(json!({})))
    }

    /// A patch is a text and an image a name, so Kustomize reads nothing but the output.
    pub(super) fn post_render(
        &self,
        output: String,
        step: &PostRenderer,
    ) -> Result<String, Finding> {
        let (stage, home) = (Stage::new(self)?, self.home()?);
        let mut kustomization = json!(step.kustomize);
        kustomization["resources"] = json!(["chart.yaml"]);
        // Helm lets a template repeat a key, and Kustomize does not.
        let documents = yaml::generated("", &output)?.into_iter();
        let objects: Vec<_> = documents.map(|node| node.value.to_string()).collect();
        if objects.is_empty() {
            return Ok(output);
        }
        write(&stage.root().join("chart.yaml"), objects.join("\n---\n"))?;
        write(
            &stage.root().join("kustomization.yaml"),
            kustomization.to_string(),
        )?;
        let mut kustomize = Program::new("kustomize", home.path())?;
        kustomize.command.arg("build").arg(stage.root());
        let built = self.run(kustomize, &stage);
        built.map_err(|problem| problem.after("a post-renderer has failed"))
    }
}

/// One that cannot be parsed is left to Kustomize, which tells why.
fn has_objects(text: &str) -> bool {
    yaml::documents("", text).map_or(true, |documents| {
        documents.iter().any(manifest::is_meant_as_one)
    })
}

/// As `kustomize edit` has it: an image or a replica count replaces the fields of its namesake.
fn merged(mut base: Value, overlay: &Overlay) -> Value {
    for (key, added) in json!(overlay).as_object().into_iter().flatten() {
        match (&mut base[key], added) {
            (Value::Array(items), Value::Array(more)) => {
                for new in more {
                    let is_namesake =
                        |old: &&mut Value| new["name"].is_string() && old["name"] == new["name"];
                    match items.iter_mut().find(is_namesake) {
                        Some(old) => update(old, new),
                        None => items.push(new.clone()),
                    }
                }
            }
            (old @ Value::Object(_), new) => update(old, new),
            (old, new) => *old = new.clone(),
        }
    }
    base
}

fn update(old: &mut Value, new: &Value) {
    // Either would win over the other.
    if new.get("newTag").or(new.get("digest")).is_some() {
        old.forget("newTag");
        old.forget("digest");
    }
    for (key, value) in new.as_object().into_iter().flatten() {
        old[key] = value.clone();
    }
}
