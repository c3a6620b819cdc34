//! Kubernetes objects as raw JSON, and their identities.

mod body;

use std::{borrow::Cow, fmt, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::labels::{self, Labels};
use body::Body;

/// A kind at one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    #[serde(rename = "apiVersion")]
    pub api_version: Cow<'static, str>,
    #[serde(rename = "kind")]
    pub name: Cow<'static, str>,
}

impl Kind {
    pub const APPLICATION: Self = Self::of("argoproj.io/v1alpha1", "Application");
    pub const AUTOSCALER: Self = Self::of("autoscaling/v2", "HorizontalPodAutoscaler");
    pub const BUDGET: Self = Self::of("policy/v1", "PodDisruptionBudget");
    pub const CLAIM: Self = Self::of("v1", "PersistentVolumeClaim");
    pub const CONFIG_MAP: Self = Self::of("v1", "ConfigMap");
    pub const CRD: Self = Self::of("apiextensions.k8s.io/v1", "CustomResourceDefinition");
    pub const DAEMON_SET: Self = Self::of("apps/v1", "DaemonSet");
    pub const DEPLOYMENT: Self = Self::of("apps/v1", "Deployment");
    pub const ENDPOINT_SLICE: Self = Self::of("discovery.k8s.io/v1", "EndpointSlice");
    pub const EVENT: Self = Self::of("v1", "Event");
    pub const GIT_SYNC: Self = Self::of("repot.dev/v1alpha1", "GitSync");
    pub const JOB: Self = Self::of("batch/v1", "Job");
    pub const LEASE: Self = Self::of("coordination.k8s.io/v1", "Lease");
    pub const NAMESPACE: Self = Self::of("v1", "Namespace");
    pub const NETWORK_POLICY: Self = Self::of("networking.k8s.io/v1", "NetworkPolicy");
    pub const POD: Self = Self::of("v1", "Pod");
    pub const QUOTA: Self = Self::of("v1", "ResourceQuota");
    pub const REPLICA_SET: Self = Self::of("apps/v1", "ReplicaSet");
    pub const REPLICATION_CONTROLLER: Self = Self::of("v1", "ReplicationController");
    pub const REVISION: Self = Self::of("apps/v1", "ControllerRevision");
    pub const SECRET: Self = Self::of("v1", "Secret");
    pub const SERVICE: Self = Self::of("v1", "Service");
    pub const STATEFUL_SET: Self = Self::of("apps/v1", "StatefulSet");
    pub const STORAGE_CLASS: Self = Self::of("storage.k8s.io/v1", "StorageClass");
    pub const VOLUME: Self = Self::of("v1", "PersistentVolume");

    pub const fn of(api_version: &'static str, name: &'static str) -> Self {
        Self {
            api_version: Cow::Borrowed(api_version),
            name: Cow::Borrowed(name),
        }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    /// Whether Kubernetes itself does not define the kind. Some CRDs are under `k8s.io` too.
    pub fn is_custom(&self) -> bool {
        const BUILT_IN: &str = "admissionregistration apiextensions apiregistration certificates coordination \
            discovery events flowcontrol.apiserver networking node rbac.authorization resource scheduling storage";
        let is_listed = |stem: &str| BUILT_IN.split(' ').any(|it| it == stem);
        self.group().contains('.') && !self.group().strip_suffix(".k8s.io").is_some_and(is_listed)
    }

    /// The object of this kind with that name. A cluster-wide object has an empty namespace.
    pub fn at(&self, namespace: &str, name: &str) -> Target {
        Target {
            kind: self.clone(),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The address of a request: an object at one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(rename = "namespace")]
    pub namespace: String,
    #[serde(rename = "name")]
    pub name: String,
}

impl Target {
    pub fn id(&self) -> ObjectId {
        ObjectId {
            group: self.kind.group().to_owned(),
            kind: self.kind.name.to_string(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }
}

/// An object's identity, which is the same at every API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// Lenient readers for JSON in which an absent field means an empty one.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn number(&self) -> i64;
    /// Removes a key from a map, and does nothing to any other value.
    fn forget(&mut self, key: &str);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn number(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn forget(&mut self, key: &str) {
        if let Some(map) = self.as_object_mut() {
            map.remove(key);
        }
    }
}

/// The value at a path such as `spec.selector`.
pub fn at<'a>(body: &'a Value, field: &str) -> &'a Value {
    field.split('.').fold(body, |value, key| &value[key])
}

/// Sets the value at such a path, or with `null`, removes it.
pub fn put(body: &mut Value, field: &str, value: &Value) {
    let mut keys = field.split('.');
    let last = keys.next_back().unwrap_or_default();
    let parent = keys.try_fold(body, |value, key| {
        (value.is_object() || value.is_null()).then(|| &mut value[key])
    });
    match parent {
        Some(parent) if value.is_null() => parent.forget(last),
        Some(parent) if parent.is_object() || parent.is_null() => parent[last] = value.clone(),
        _ => {}
    }
}

/// The metadata that only the server may set.
pub const SERVER_SET: [&str; 8] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "managedFields",
    "selfLink",
];

/// An object as raw JSON, since a typed round trip would drop the fields of a newer server.
/// Clones share their body.
#[derive(Clone, Deserialize)]
#[serde(from = "Value")]
pub struct Object(Arc<Body>);

impl Object {
    pub fn new(body: Value) -> Self {
        Self(Arc::new(Body::Tree(body)))
    }

    /// A changed copy.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) -> Self {
        let mut copy = self.clone();
        change(copy.body_mut());
        copy
    }

    pub fn kind(&self) -> Kind {
        let (api_version, name) = self.version_kind();
        Kind {
            api_version: api_version.to_owned().into(),
            name: name.to_owned().into(),
        }
    }

    /// The API group and the kind, for matching.
    pub fn group_kind(&self) -> (&str, &str) {
        let (api_version, kind) = self.version_kind();
        (group_of(api_version), kind)
    }

    pub fn is(&self, kind: &Kind) -> bool {
        self.group_kind() == (kind.group(), &kind.name)
    }

    pub fn uid(&self) -> &str {
        self.server_set("uid").text()
    }

    pub fn resource_version(&self) -> &str {
        self.server_set("resourceVersion").text()
    }

    pub fn target(&self) -> Target {
        self.kind().at(self.namespace(), self.name())
    }

    pub fn id(&self) -> ObjectId {
        self.target().id()
    }

    pub fn labels(&self) -> Labels {
        labels::read(&self["metadata"]["labels"])
    }

    /// A copy with this annotation, or without it.
    pub fn annotated(&self, key: &str, value: Option<&str>) -> Self {
        self.edit(|body| match value {
            Some(value) => body["metadata"]["annotations"][key] = value.into(),
            None => body
                .pointer_mut("/metadata/annotations")
                .into_iter()
                .for_each(|it| it.forget(key)),
        })
    }

    pub fn is_owned_by(&self, owner: &Self) -> bool {
        self["metadata"]["ownerReferences"]
            .items()
            .iter()
            .any(|it| it["uid"] == owner.uid())
    }

    pub fn is_terminating(&self) -> bool {
        !self.server_set("deletionTimestamp").is_null()
    }

    /// The owner reference of the controller that manages this object.
    pub fn controller(&self) -> Option<&Value> {
        self["metadata"]["ownerReferences"]
            .items()
            .iter()
            .find(|owner| owner["controller"] == true)
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.controller()
            .is_some_and(|reference| reference["uid"] == owner.uid())
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        self["status"]["conditions"]
            .items()
            .iter()
            .find(|condition| condition["type"] == name)
    }

    /// The named condition, if its status is `True`.
    pub fn true_condition(&self, name: &str) -> Option<&Value> {
        self.condition(name)
            .filter(|condition| condition["status"] == "True")
    }

    /// Whether the object's controller has seen its present spec.
    pub fn is_observed(&self) -> bool {
        self["status"]["observedGeneration"].number() >= self["metadata"]["generation"].number()
    }

    /// The object with its bytes as the server stores them, so that equal bytes are equal text: base64
    /// on one line, and a Secret's `stringData` in `data`.
    pub fn folded(mut self) -> Self {
        let encoded = match self.group_kind() {
            ("", "Secret") => "data",
            ("", "ConfigMap") => "binaryData",
            _ => return self,
        };
        for (key, text) in labels::read(&self[encoded]) {
            if text.contains(['\r', '\n']) {
                self.body_mut()[encoded][key] = text.replace(['\r', '\n'], "").into();
            }
        }
        if self.is(&Kind::SECRET) && self.get("stringData").is_some() {
            let plain = labels::read(&self["stringData"]);
            self.body_mut().forget("stringData");
            for (key, value) in plain {
                self.body_mut()["data"][key] = STANDARD.encode(value).into();
            }
        }
        self
    }

    /// An apply of nothing to this very object.
    pub fn stub(&self) -> Value {
        let metadata =
            json!({"namespace": self.namespace(), "name": self.name(), "uid": self.uid()});
        json!({"apiVersion": self["apiVersion"], "kind": self["kind"], "metadata": metadata})
    }

    /// The object without what only the server may set, as it could be created.
    pub fn portable(&self) -> Self {
        self.edit(|body| {
            body.forget("status");
            for key in SERVER_SET {
                body["metadata"].forget(key);
            }
        })
    }
}

/// Shows the identity alone, because the body may be a Secret's.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.id())
    }
}
