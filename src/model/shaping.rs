//! What a sync does to its files before they are its objects.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::{Kind, Labels, Object, Target, labels};

/// The origin of the Namespace that a sync adds to its manifests.
pub const CREATED_NAMESPACE: &str = "createNamespace";

/// A `ConfigMap` or a Secret.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DataRef {
    pub kind: DataKind,
    pub name: String,
    /// The default is the sync's own.
    pub namespace: Option<String>,
    /// Whether it may be absent. The default is false.
    pub optional: Option<bool>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DataKind {
    ConfigMap,
    Secret,
}

impl DataRef {
    pub fn target(&self, home: &str) -> Target {
        let kind = match self.kind {
            DataKind::ConfigMap => Kind::CONFIG_MAP,
            DataKind::Secret => Kind::SECRET,
        };
        kind.at(self.namespace.as_deref().unwrap_or(home), &self.name)
    }
}

/// The values of the variables in the manifests and in helm.values.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PostBuild {
    /// These win over substituteFrom.
    pub substitute: Option<BTreeMap<String, String>>,
    /// A later one wins.
    pub substitute_from: Option<Vec<DataRef>>,
}

/// Fields of a kustomization, which are added to that of the path.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Overlay {
    pub patches: Option<Vec<Patch>>,
    pub images: Option<Vec<Image>>,
    /// Relative to path.
    pub components: Option<Vec<String>>,
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    /// It replaces the namespace that an object names.
    pub namespace: Option<String>,
    pub labels: Option<Vec<AddedLabels>>,
    pub common_annotations: Option<BTreeMap<String, String>>,
    pub replicas: Option<Vec<ReplicaCount>>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Patch {
    /// A strategic merge patch or a JSON patch, as YAML.
    pub patch: String,
    pub target: Option<PatchTarget>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PatchTarget {
    pub group: Option<String>,
    pub version: Option<String>,
    pub kind: Option<String>,
    pub name: Option<String>,
    pub namespace: Option<String>,
    pub label_selector: Option<String>,
    pub annotation_selector: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Image {
    pub name: String,
    pub new_name: Option<String>,
    pub new_tag: Option<String>,
    pub digest: Option<String>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AddedLabels {
    pub pairs: BTreeMap<String, String>,
    pub include_selectors: Option<bool>,
    pub include_templates: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplicaCount {
    pub name: String,
    pub count: i32,
}

/// The objects that match all of its fields are no part of the sync.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Exclusion {
    pub group: Option<String>,
    pub kind: Option<String>,
    pub namespace: Option<String>,
    pub name: Option<String>,
    pub labels: Option<Labels>,
}

impl Exclusion {
    /// `namespace` is the place of an object that names none.
    pub fn matches(&self, object: &Object, namespace: &str) -> bool {
        let (group, kind) = object.group_kind();
        let named = Some(object.namespace()).filter(|name| !name.is_empty());
        let fields = [
            (&self.group, group),
            (&self.kind, kind),
            (&self.namespace, named.unwrap_or(namespace)),
            (&self.name, object.name()),
        ];
        let mut wanted = self.labels.iter();
        wanted.all(|wanted| labels::includes(&object.opened().labels(), wanted))
            && (fields.iter()).all(|(wanted, own)| wanted.as_ref().is_none_or(|word| word == own))
    }
}

/// All of it, for one sync.
#[derive(Clone, Debug, Default)]
pub struct Shaping {
    /// Patterns as in `.sourceignore`, from the repository's root.
    pub ignore: Vec<String>,
    pub overlay: Option<Overlay>,
    pub post_build: PostBuild,
    pub exclude: Vec<Exclusion>,
    pub creates_namespace: bool,
}
