//! The kinds that the lab follows, and the fields that it reads from their JSON.

use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Pod,
    PersistentVolumeClaim,
    Service,
    StatefulSet,
    EndpointSlice,
}

impl Kind {
    pub const ALL: [Self; 5] = [
        Self::Pod,
        Self::PersistentVolumeClaim,
        Self::Service,
        Self::StatefulSet,
        Self::EndpointSlice,
    ];

    pub fn resource(self) -> &'static str {
        match self {
            Self::Pod => "pods",
            Self::PersistentVolumeClaim => "persistentvolumeclaims",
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
