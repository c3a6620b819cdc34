//! The kinds that the lab follows, and the fields that it reads from their JSON.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Pod,
    PersistentVolumeClaim,
    PersistentVolume,
    Service,
    StatefulSet,
    EndpointSlice,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::Pod,
        Self::PersistentVolumeClaim,
        Self::PersistentVolume,
        Self::Service,
        Self::StatefulSet,
        Self::EndpointSlice,
    ];

    pub fn is_namespaced(self) -> bool {
        self != Self::PersistentVolume
    }

    pub fn resource(self) -> &'static str {
        match self {
            Self::Pod => "pods",
            Self::PersistentVolumeClaim => "persistentvolumeclaims",
            Self::PersistentVolume => "persistentvolumes",
            Self::Service => "services",
            Self::StatefulSet => "apps/v1/statefulsets",
            Self::EndpointSlice => "discovery.k8s.io/v1/endpointslices",
        }
    }
}

/// A field that is absent reads as empty.
pub(crate) trait Object {
    fn text(&self, pointer: &str) -> &str;
    fn items(&self, pointer: &str) -> &[Value];

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn namespace(&self) -> &str {
        self.text("/metadata/namespace")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// The etcd revision of an object or a list. There is one etcd, so these compare across kinds.
    fn revision(&self) -> u64 {
        let version = self.text("/metadata/resourceVersion");
        version.parse().expect("a resourceVersion is a number")
    }

    fn is_terminating(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    fn has_condition(&self, name: &str) -> bool {
        let mut conditions = self.items("/status/conditions").iter();
        conditions.any(|condition| condition["type"] == name && condition["status"] == "True")
    }

    fn is_serving(&self) -> bool {
        self.has_condition("Ready") && !self.is_terminating()
    }

    fn is_finished(&self) -> bool {
        matches!(self.text("/status/phase"), "Succeeded" | "Failed")
    }

    fn is_bound(&self) -> bool {
        self.text("/status/phase") == "Bound"
    }

    /// Of a pod.
    fn claim_names(&self) -> impl Iterator<Item = &str> {
        let volumes = self.items("/spec/volumes").iter();
        volumes.filter_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str())
    }

    /// The name of the claim behind one of a pod's `volumeMounts`.
    fn claim_of(&self, mount: &Value) -> Option<&str> {
        let mut volumes = self.items("/spec/volumes").iter();
        let volume = volumes.find(|volume| volume["name"] == mount["name"])?;
        volume["persistentVolumeClaim"]["claimName"].as_str()
    }

    /// Whether a volume is bound to the claim, or reserved for its name.
    fn refers_to(&self, claim: &Value) -> bool {
        self.text("/spec/claimRef/name") == claim.name()
            && self.text("/spec/claimRef/namespace") == claim.namespace()
            && ["", claim.uid()].contains(&self.text("/spec/claimRef/uid"))
    }
}

impl Object for Value {
    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or("")
    }

    fn items(&self, pointer: &str) -> &[Value] {
        let items = self.pointer(pointer).and_then(Value::as_array);
        items.map_or(&[], Vec::as_slice)
    }
}
