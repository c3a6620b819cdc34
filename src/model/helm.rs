//! Charts: how to render one, and what a render remembers of it.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    path::PathBuf,
};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use serde_with::skip_serializing_none;

use super::{
    DataKind, DataRef, HookPhase, Manifest, ObjectId,
    settings::SecretRef,
    shaping::{Image, Patch},
};

/// How to render the chart at path, or the one that repo and chart name.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Helm {
    /// In charts: the chart's folder, relative to the sync's path.
    pub path: Option<PathBuf>,
    /// The default is the sync's name.
    pub release_name: Option<String>,
    /// Releases of the same chart beside which this one may be installed as a second copy.
    pub beside: Option<Vec<String>>,
    /// Relative to path. A later one wins.
    pub values_files: Option<Vec<PathBuf>>,
    /// These win over the files, and a later one over an earlier one.
    pub values_from: Option<Vec<ValuesRef>>,
    /// These win over the files, and over valuesFrom without a targetPath.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_map")]
    pub values: Option<Map<String, Value>>,
    /// Whether to run install and upgrade hooks. The default is run.
    pub hooks: Option<Hooks>,
    /// An http, https or oci URL of a chart repository.
    pub repo: Option<String>,
    pub chart: Option<String>,
    /// A version, or a range that is resolved at each interval.
    pub version: Option<String>,
    /// A Secret with the keys username and password, for the host of repo.
    pub secret_ref: Option<SecretRef>,
    /// Each changes the chart's output, in turn.
    pub post_renderers: Option<Vec<PostRenderer>>,
    /// Whether to leave out the chart's folder crds. The default is false.
    pub skip_crds: Option<bool>,
}

/// Values in a `ConfigMap` or a Secret.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ValuesRef {
    pub kind: DataKind,
    pub name: String,
    /// The default is the sync's own.
    pub namespace: Option<String>,
    /// The default is values.yaml.
    pub values_key: Option<String>,
    /// Where the key holds a single value: its place among the values.
    pub target_path: Option<String>,
    /// Whether the object or its key may be absent. The default is false.
    pub optional: Option<bool>,
}

impl ValuesRef {
    pub fn source(&self) -> DataRef {
        DataRef {
            kind: self.kind,
            name: self.name.clone(),
            namespace: self.namespace.clone(),
            optional: self.optional,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PostRenderer {
    pub kustomize: Edits,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Edits {
    pub patches: Option<Vec<Patch>>,
    pub images: Option<Vec<Image>>,
}

impl Helm {
    pub fn is_remote(&self) -> bool {
        self.chart.is_some() || self.version.is_some()
    }

    pub fn has_values(&self) -> bool {
        self.values.is_some()
            || self.values_files.is_some()
            || self.values_from.is_some()
            || self.post_renderers.is_some()
    }
}

/// A derived schema has `additionalProperties: true`, under which the server drops every nested key.
fn any_map(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "camelCase")]
pub enum Hooks {
    Run,
    Skip,
}

/// The part of a render that came from one chart. It is used again for as long as its input stays the same.
#[derive(Clone, Debug)]
pub struct Release {
    pub name: String,
    /// A digest of its files and settings.
    pub input: String,
    /// A digest of its objects and its hooks.
    pub output: String,
    pub is_upgrade: bool,
    /// Its `.Release.Revision`. A state may have none.
    pub revision: Option<u64>,
    pub charts: Vec<Resolution>,
    pub members: Vec<ObjectId>,
    /// In the order in which they run.
    pub hooks: Vec<Hook>,
    pub chance: Chance,
}

/// The version that a chart's range has given.
#[derive(Clone, Debug, PartialEq, Eq, JsonSchema)]
pub struct Resolution {
    pub name: String,
    pub repo: String,
    pub range: String,
    pub version: String,
}

impl fmt::Display for Resolution {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            name,
            range,
            version,
            ..
        } = self;
        write!(f, "the chart {name} is at {version}, the newest of {range}")
    }
}

/// What a release's random fields are made of.
#[derive(Clone, Debug, Default)]
pub struct Chance {
    /// The texts around the random parts of each field.
    pub patterns: BTreeMap<String, Vec<String>>,
    /// A digest of each salted hash together with what it is a hash of.
    pub proofs: BTreeSet<String>,
}

impl Chance {
    pub fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }
}

#[derive(Clone, Debug)]
pub struct Hook {
    /// Names this run of it.
    pub key: String,
    pub phase: HookPhase,
    pub manifest: Manifest,
}

/// How far a hook has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookState {
    /// Whatever has its name from now on is this run.
    Cleared,
    Started,
    Done,
    /// It has failed, and its object is deleted.
    Failed,
}
