//! What names an object: its kind, its address and its identity.
//!
//! A plan holds several of each for every object, so their texts are inline where short, and shared where long.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// A kind at one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    #[serde(rename = "apiVersion")]
    pub api_version: SmolStr,
    #[serde(rename = "kind")]
    pub name: SmolStr,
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
    pub const SNAPSHOT: Self = Self::of("snapshot.storage.k8s.io/v1", "VolumeSnapshot");
    pub const SNAPSHOT_CLASS: Self = Self::of("snapshot.storage.k8s.io/v1", "VolumeSnapshotClass");
    pub const STATEFUL_SET: Self = Self::of("apps/v1", "StatefulSet");
    pub const STORAGE_CLASS: Self = Self::of("storage.k8s.io/v1", "StorageClass");
    pub const VOLUME: Self = Self::of("v1", "PersistentVolume");

    pub const fn of(api_version: &'static str, name: &'static str) -> Self {
        Self {
            api_version: SmolStr::new_static(api_version),
            name: SmolStr::new_static(name),
        }
    }

    pub fn group(&self) -> &str {
        group_of(&self.api_version)
    }

    pub fn is_custom(&self) -> bool {
        is_custom(&self.api_version)
    }

    /// The object of this kind with that name. A cluster-wide object has an empty namespace.
    pub fn at(&self, namespace: &str, name: &str) -> Target {
        Target {
            kind: self.clone(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

/// Whether Kubernetes itself does not define an API version. Some CRDs are under `k8s.io` too.
pub fn is_custom(api_version: &str) -> bool {
    const BUILT_IN: &str = "admissionregistration apiextensions apiregistration certificates coordination \
        discovery events flowcontrol.apiserver networking node rbac.authorization resource scheduling storage";
    let is_listed = |stem: &str| BUILT_IN.split(' ').any(|group| group == stem);
    let group = group_of(api_version);
    group.contains('.') && !group.strip_suffix(".k8s.io").is_some_and(is_listed)
}

pub(super) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// The address of a request: an object at one API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Target {
    #[serde(flatten)]
    pub kind: Kind,
    #[serde(rename = "namespace")]
    pub namespace: SmolStr,
    #[serde(rename = "name")]
    pub name: SmolStr,
}

impl Target {
    pub fn id(&self) -> ObjectId {
        ObjectId {
            group: self.kind.group().into(),
            kind: self.kind.name.clone(),
            namespace: self.namespace.clone(),
            name: self.name.clone(),
        }
    }
}

/// An object's identity, which is the same at every API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ObjectId {
    pub group: SmolStr,
    pub kind: SmolStr,
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}
