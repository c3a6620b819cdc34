//! Kubernetes objects as raw JSON.

mod body;

use std::{fmt, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};

use self::body::Body;
pub use self::body::Model;
use super::{Json, Kind, Labels, ObjectId, kind::group_of, labels};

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
            api_version: api_version.into(),
            name: name.into(),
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

    pub fn id(&self) -> ObjectId {
        self.target().id()
    }

    pub fn labels(&self) -> Labels {
        labels::read(&self["metadata"]["labels"])
    }

    /// Empty where it has none of that key.
    pub fn label(&self, key: &str) -> &str {
        self["metadata"]["labels"][key].text()
    }

    pub fn generation(&self) -> i64 {
        self.server_set("generation").number()
    }

    pub fn reports_generation(&self) -> bool {
        self["status"]["observedGeneration"].is_i64()
    }

    /// Whether its spec has a count, as those of workloads and of many custom resources may.
    pub fn has_replicas(&self) -> bool {
        !self["spec"]["replicas"].is_null()
    }

    /// Its owner references.
    pub fn owners(&self) -> &[Value] {
        self["metadata"]["ownerReferences"].items()
    }

    pub fn finalizers(&self) -> impl Iterator<Item = &str> {
        let finalizers = self["metadata"]["finalizers"].items();
        finalizers.iter().map(Json::text)
    }

    /// A copy with this annotation, or without it.
    pub fn annotated(&self, key: &str, value: Option<&str>) -> Self {
        self.edit(|body| match value {
            Some(value) => body["metadata"]["annotations"][key] = value.into(),
            None => body
                .pointer_mut("/metadata/annotations")
                .into_iter()
                .for_each(|map| map.forget(key)),
        })
    }

    pub fn is_owned_by(&self, owner: &Self) -> bool {
        self.owners()
            .iter()
            .any(|reference| reference["uid"] == owner.uid())
    }

    pub fn is_terminating(&self) -> bool {
        !self.server_set("deletionTimestamp").is_null()
    }

    /// The owner reference of the controller that manages this object.
    pub fn controller(&self) -> Option<&Value> {
        self.owners()
            .iter()
            .find(|owner| owner["controller"] == true)
    }

    pub fn is_controlled_by(&self, owner: &Self) -> bool {
        self.controller()
            .is_some_and(|reference| reference["uid"] == owner.uid())
    }

    pub fn condition(&self, name: &str) -> Option<&Value> {
        let conditions = self["status"]["conditions"].items();
        conditions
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
        self["status"]["observedGeneration"].number() >= self.generation()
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
