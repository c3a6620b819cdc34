//! Typed views of the objects that most decisions read.
//!
//! A view is the object itself, so it costs nothing and loses no field. It reads an absent field as
//! the server's default. What is written back stays raw JSON.

mod claim;
mod pod;
mod service;
mod workload;

use std::ops::Deref;

use bytemuck::TransparentWrapper;
use serde::{Deserialize, Serialize};

use super::{Kind, Object, Observed, Reading, Selector, Target};

pub use claim::{ATTRIBUTES, ClaimTemplate, FIXED_CLAIM_FIELDS, SetClaim};
pub use workload::{FORMER_NAME, OWN_STRATEGY, RETENTION, Replicas, WORKLOADS, ordinal};

macro_rules! views {
    ($($(#[$doc:meta])* $name:ident by $view:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, TransparentWrapper)]
        #[repr(transparent)]
        #[serde(transparent)]
        pub struct $name(pub Object);

        impl Deref for $name {
            type Target = Object;

            fn deref(&self) -> &Object {
                &self.0
            }
        }


impl Object { pub fn $view(&self) -> &$name {
                $name::wrap_ref(self)
            }
        }
    )*};
}

views! {
    Pod by as_pod;
    /// A `StatefulSet`, a Deployment, a `DaemonSet`, or a Deployment's `ReplicaSet`.
    Workload by as_workload;
    /// A `PersistentVolumeClaim`.
    Claim by as_claim;
    Service by as_service;
}

impl Observed {
    pub fn pods(&self, namespace: &str) -> Reading<&[Pod]> {
        self.select_pods(namespace, Selector::default())
    }

    pub fn select_pods(&self, namespace: &str, selector: Selector) -> Reading<&[Pod]> {
        self.select(&Kind::POD, namespace, selector)
            .map(Pod::wrap_slice)
    }

    pub fn claims(&self, namespace: &str) -> Reading<&[Claim]> {
        self.list(&Kind::CLAIM, namespace).map(Claim::wrap_slice)
    }

    pub fn services(&self, namespace: &str) -> Reading<&[Service]> {
        self.list(&Kind::SERVICE, namespace)
            .map(Service::wrap_slice)
    }

    pub fn workload(&self, target: &Target) -> Reading<Option<&Workload>> {
        Ok(self.get(target)?.map(Object::as_workload))
    }

    pub fn service(&self, target: &Target) -> Reading<Option<&Service>> {
        Ok(self.get(target)?.map(Object::as_service))
    }

    pub fn stateful_sets(&self, namespace: &str) -> Reading<&[Workload]> {
        self.list(&Kind::STATEFUL_SET, namespace)
            .map(Workload::wrap_slice)
    }
}
