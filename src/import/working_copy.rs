//! The checkout in which the imported files lie, where what they point to can be read.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use walkdir::WalkDir;

use super::{
    Draft,
    contents::{PART_OF, fill, is_tools},
};
use crate::{
    model::{Mask, Packed, PostBuild, digest, prelude::*},
    render::{self, Input},
    source::{Credential, git::Address},
};

pub const ENCRYPTED: &str = "(encrypted in Git)";

pub struct WorkingCopy {
    pub root: PathBuf,
    /// That of its repository.
    pub url: Option<String>,
    pub age_keys: Option<Credential>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layout {
    Chart,
    Kustomization,
    Jsonnet,
    Manifests,
}

impl WorkingCopy {
    /// A path in it, if this is its repository.
    fn place(&self, url: &str, path: &str) -> Option<PathBuf> {
        let own = self.url.as_deref()?;
        let addresses = Address::remote(own).zip(Address::remote(url));
        let is_same = own == url || matches!(addresses, Some((Ok(a), Ok(b))) if a.is_same(&b));
        let place = self.root.join(path.trim_start_matches('/'));
        (is_same && place.exists()).then_some(place)
    }

    pub(super) fn layout(&self, url: &str, path: &str, is_recursive: bool) -> Option<Layout> {
        let folder = self.place(url, path)?;
        let is_jsonnet = |path: &Path| path.extension().is_some_and(|ending| ending == "jsonnet");
        let depth = if is_recursive { usize::MAX } else { 1 };
        let mut entries = WalkDir::new(&folder).max_depth(depth).into_iter().flatten();
        Some(match () {
            () if folder.join("Chart.yaml").is_file() => Layout::Chart,
            () if render::kustomization(&folder).is_some() => Layout::Kustomization,
            () if entries.any(|entry| is_jsonnet(entry.path())) => Layout::Jsonnet,
            () => Layout::Manifests,
        })
    }

    /// Its variables stay as they are written: their values may be secret, or lie in the cluster.
    pub(super) fn render(&self, draft: &mut Draft) -> Option<Result<Vec<Object>, Finding>> {
        let spec = draft.check().ok()?;
        let path = &draft.spec["path"].text().to_owned();
        self.place(&spec.repo, path)
            .filter(|_| !spec.has_remote_charts())?;
        let namespace = spec
            .target_namespace
            .as_deref()
            .unwrap_or(&draft.id.namespace)
            .to_owned();
        let mut renderer = spec.renderer(draft.id.clone(), &namespace);
        renderer.shaping.post_build = PostBuild::default();
        let known = draft.spec["postBuild"]["substitute"].clone();
        renderer.preparation = Some(Box::new(move |document| identify(document, &known)));
        renderer.shaping.creates_namespace = false;
        renderer.age_keys.clone_from(&self.age_keys);
        let input = Input::Checkout {
            root: self.root.clone(),
            path: Path::new(".").join(path),
            provide: Box::new(|_| ()),
        };
        let placed = |packed: &Packed| {
            let object = without_secrets(packed);
            if is_tools(&object) && object.namespace().is_empty() {
                return object
                    .edit(|body| body["metadata"]["namespace"] = namespace.clone().into());
            }
            object
        };
        Some(match renderer.render(&input, None) {
            Ok((render, _)) => {
                // Flux reads no JSON in a folder without a kustomization.
                let files = render.manifests.iter().map(|packed| &packed.origin.file);
                let is_json = |file: &&SmolStr| {
                    Path::new(file)
                        .extension()
                        .is_some_and(|ending| ending == "json")
                };
                let unread: Vec<_> = files
                    .filter(is_json)
                    .filter(|_| draft.origin.kind == "Kustomization")
                    .collect();
                for file in &unread {
                    draft.push("ignore", format!("/{file}").into());
                }
                let read = render
                    .all()
                    .filter(|packed| !unread.contains(&&packed.origin.file));
                Ok(read.map(placed).collect())
            }
            Err(problems) if problems[0].reason == Reason::NoManifests => Ok(Vec::new()),
            Err(mut problems) => Err(problems.swap_remove(0)),
        })
    }
}

/// A manifest's object, with `ENCRYPTED` in the place of each value that was decrypted and would be printed.
pub fn without_secrets(packed: &Packed) -> Object {
    fn hide(value: &mut Value, secrets: &Mask, is_content: bool) {
        const CONTENT: [&str; 5] = [
            "values",
            "valuesObject",
            "parameters",
            "substitute",
            "patch",
        ];
        match value {
            Value::Object(map) => {
                for (key, inner) in map {
                    hide(inner, secrets, is_content || CONTENT.contains(&&**key));
                }
            }
            Value::Array(items) => {
                for item in items {
                    hide(item, secrets, is_content);
                }
            }
            Value::String(text) if is_content && secrets.covers(text) => ENCRYPTED.clone_into(text),
            _ => {}
        }
    }
    let Manifest {
        object, secrets, ..
    } = packed.unpack();
    object.edit(|body| hide(body, &Mask::new(&secrets), false))
}

/// Leaves of a document what the import needs, so that no variable in the rest makes it invalid.
fn identify(document: &mut Value, known: &Value) {
    if !document["metadata"].is_object() {
        return;
    }
    if is_tools(&Object::new(document.clone())) {
        for key in ["name", "namespace"] {
            if let Some(written) = document["metadata"].get_mut(key) {
                fill(written, known);
            }
        }
        return;
    }
    let metadata = json!({"name": digest(document), "labels": {PART_OF: document["metadata"]["labels"][PART_OF].text()}});
    *document = json!({"apiVersion": document["apiVersion"], "kind": document["kind"], "metadata": metadata});
}
