//! The `GitSync` resource. `config/gitsync.yaml` is generated from these types.

#![allow(
    clippy::duplicated_attributes,
    reason = "each printer column has the same keys"
)]

mod reading;
mod status;

use std::path::PathBuf;

use kube::{CustomResource, CustomResourceExt, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;

use self::status::WholeStatus;
use crate::{
    model::{
        Exclusion, Helm, Overlay, PostBuild, Rule as ObjectRule, Strategy, prelude::*,
        settings::SUBDOMAIN,
    },
    report::{forge::Provider, notify},
};

pub use crate::model::settings::SecretRef;
pub use reading::{Invalid, bandwidth, image};
pub use status::{Condition, Status};

/// A new value has the sync start afresh, and comes back in its status.
pub const RECONCILE: &str = "request.repot.dev/reconcile";
/// A new value has it fetch.
pub const FETCH: &str = "request.repot.dev/fetch";

const DURATION: &str = "^([0-9]+(ms|s|m|h))+$";
const LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
const SIZE: &str = "^[0-9]+([.][0-9]+)? ?([kKMGT]i?)?B?$";
const WEB: &str = "^https?://[^@/]+(/.*)?$";

/// What to sync, and how.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "repot.dev",
    version = "v1alpha1",
    kind = "GitSync",
    namespaced,
    status = "WholeStatus"
)]
#[kube(doc = "Keeps the objects in a Git repository applied and healthy.")]
#[kube(validation = Rule::new("self.metadata.name.size() <= 52 && !self.metadata.name.contains('.')").message("the name has at most 52 characters, and no dot"))]
#[kube(validation = Rule::new("has(self.spec.repo) || has(self.spec.charts) || (has(self.spec.helm) && has(self.spec.helm.chart))").message("spec.repo is required, unless the sync has only charts from a chart repository"))]
#[kube(printcolumn(
    name = "Ready",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].status"
))]
#[kube(printcolumn(
    name = "Reason",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].reason"
))]
#[kube(printcolumn(
    name = "Applied",
    type_ = "string",
    json_path = ".status.appliedRevision"
))]
#[kube(printcolumn(
    name = "Age",
    type_ = "date",
    json_path = ".metadata.creationTimestamp"
))]
#[kube(printcolumn(
    name = "Repo",
    type_ = "string",
    json_path = ".spec.repo",
    priority = 1
))]
#[kube(printcolumn(
    name = "Message",
    type_ = "string",
    json_path = ".status.conditions[?(@.type==\"Ready\")].message",
    priority = 1
))]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Spec {
    /// An HTTP, HTTPS or SSH clone URL, without a password or token, or an artifact's oci:// URL.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(min = 1, max = 2048))]
    #[x_kube(validation = Rule::new("!self.matches('^https?://([^/]*:[^/]*|(gh[pousr]_|github_pat_|glpat-)[^/]*|[A-Za-z0-9]{40,})@')").message("credentials belong in the Secret of secretRef"))]
    pub repo: String,
    /// A branch, a tag or a commit, or an artifact's tag or digest. The default is the remote's HEAD, or latest.
    #[serde(rename = "ref")]
    #[schemars(length(min = 1))]
    pub reference: Option<String>,
    /// In place of ref: a range of versions, whose highest tag is followed.
    #[schemars(length(min = 1, max = 256))]
    pub semver: Option<String>,
    /// The folder or file in the repository. The default is its root.
    #[schemars(length(max = 1024))]
    #[x_kube(validation = Rule::new("!self.matches('^/|(^|/)[.][.](/|$)')").message("write it from the repository's root, without a leading / or .."))]
    pub path: Option<PathBuf>,
    /// How often to fetch. The default is 1m.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s') && duration(self) <= duration('8760h')").message("use from 1s up to a year"))]
    pub interval: Option<String>,
    /// A Secret for the repository, with the keys that Flux uses, such as password, or identity and known hosts.
    pub secret_ref: Option<SecretRef>,
    pub verify: Option<Verify>,
    /// The service account to act as. Outside the controller's namespace the default is "default".
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub service_account_name: Option<String>,
    /// The place of objects that name no namespace. The default is this object's.
    #[schemars(length(max = 63), regex(pattern = LABEL))]
    pub target_namespace: Option<String>,
    /// Whether to create that namespace if it is absent. The default is false.
    pub create_namespace: Option<bool>,
    pub kube_config: Option<KubeConfig>,
    /// Whether to delete the objects that leave Git. The default is false.
    pub prune: Option<bool>,
    /// Whether to take over objects that Helm, Flux or Argo CD deployed. The default is false.
    pub adopt: Option<bool>,
    pub helm: Option<Helm>,
    /// More charts, each with its own settings.
    pub charts: Option<Vec<Helm>>,
    /// Files to leave out, as in .sourceignore at the repository's root.
    pub ignore: Option<Vec<String>>,
    pub kustomize: Option<Overlay>,
    pub post_build: Option<PostBuild>,
    /// Objects to leave out.
    pub exclude: Option<Vec<Exclusion>>,
    pub decryption: Option<Decryption>,
    /// How long a revision may go without progress. The default is 10m.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s') && duration(self) <= duration('8760h')").message("use from 1s up to a year"))]
    pub timeout: Option<String>,
    /// What to do where Kubernetes forbids an update, for objects that choose nothing. The default is block.
    #[x_kube(validation = Rule::new("self != 'recreate'").message("recreate is never a default: use an annotation or a rule"))]
    pub strategy: Option<Strategy>,
    /// The repot.dev/ annotations, for objects that cannot carry them.
    pub rules: Option<Vec<ObjectRule>>,
    /// The image of repot for the pods that copy volumes. The default is the controller's.
    #[schemars(length(max = 1024), regex(pattern = r"^\S+$"))]
    pub mover_image: Option<String>,
    /// The most that a warm copy reads in a second, such as 50Mi. The default is the controller's.
    #[schemars(length(max = 32), regex(pattern = SIZE))]
    pub mover_bandwidth: Option<String>,
    /// Syncs that must be ready before a new commit is applied.
    pub depends_on: Option<Vec<Dependency>>,
    /// The other namespaces whose syncs may depend on this one, or * for all.
    pub allow_dependents: Option<Vec<String>>,
    pub commit_status: Option<CommitStatus>,
    pub webhook: Option<Webhook>,
    /// Where to tell of a failure, a closed gate and a finished migration.
    #[schemars(length(max = 8))]
    pub notify: Option<Vec<Notification>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    #[schemars(length(max = 52), regex(pattern = LABEL))]
    pub name: String,
    /// The default is this sync's. In another, that sync needs allowDependents.
    #[schemars(length(max = 63), regex(pattern = LABEL))]
    pub namespace: Option<String>,
}

/// Applies to another cluster, which then holds the sync's state too.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KubeConfig {
    pub secret_ref: KeyRef,
}

/// A key of a Secret in this namespace.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct KeyRef {
    #[schemars(length(max = 253), regex(pattern = SUBDOMAIN))]
    pub name: String,
    /// The default is value, or else value.yaml.
    pub key: Option<String>,
}

impl KubeConfig {
    pub fn secret(&self) -> SecretRef {
        let name = self.secret_ref.name.clone();
        SecretRef { name }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Notification {
    pub provider: notify::Format,
    /// A Secret with the key address, and for generic, with token, which signs each request.
    pub secret_ref: SecretRef,
}

/// Decrypts files that SOPS has encrypted with age.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Decryption {
    /// A Secret whose keys end in .agekey.
    pub secret_ref: SecretRef,
}

/// Applies only signed commits.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Verify {
    /// A Secret with the signers' SSH or PGP public keys, under any names.
    pub secret_ref: SecretRef,
}

/// Where to post the status of each commit.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CommitStatus {
    pub provider: Provider,
    /// A Secret with the key token, or with the keys of a GitHub App.
    pub secret_ref: SecretRef,
    /// The forge's API. The default comes from repo.
    #[schemars(regex(pattern = WEB))]
    pub api_url: Option<String>,
    /// The name of the status. The default is repot/CLUSTER/NAMESPACE/NAME.
    pub context: Option<String>,
    /// What the status links to.
    #[schemars(regex(pattern = WEB))]
    pub target_url: Option<String>,
    /// Whether to post the plan of each pull request that is not from a fork. The default is false.
    pub plan_pull_requests: Option<bool>,
}

/// Takes push webhooks at /hooks/NAMESPACE/NAME.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    /// A Secret with the key token.
    pub secret_ref: SecretRef,
}

pub fn crd() -> Object {
    let mut crd = json!(GitSync::crd());
    // Without it, kstatus takes a sync that no controller has seen for a healthy one.
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"]["default"] =
        json!({"observedGeneration": -1});
    Object::new(crd)
}

pub fn id(sync: &Object) -> SyncId {
    SyncId::new(sync.namespace(), sync.name())
}
