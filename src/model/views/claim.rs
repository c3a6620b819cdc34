//! What decisions read of claims, and of the templates that they are made from.

use std::ops::Deref;

use bytemuck::TransparentWrapper;
use serde_json::Value;

use super::Claim;
use crate::model::{Json, Quantity};

/// The fields of a claim's spec that decide what its volume is, and that no update can change.
pub const FIXED_CLAIM_FIELDS: [&str; 3] = ["storageClassName", "accessModes", "volumeMode"];
/// The field of a claim's spec that names its `VolumeAttributesClass`. A bound claim can change it.
pub const ATTRIBUTES: &str = "volumeAttributesClassName";

impl Claim {
    pub fn requested(&self) -> Quantity {
        ClaimTemplate::wrap_ref(self).requested()
    }

    pub fn capacity(&self) -> Quantity {
        Quantity::read(&self["status"]["capacity"]["storage"])
    }

    pub fn is_bound(&self) -> bool {
        self["status"]["phase"] == "Bound"
    }

    pub fn class(&self) -> &str {
        self["spec"]["storageClassName"].text()
    }

    pub fn attributes_class(&self) -> &str {
        self["spec"][ATTRIBUTES].text()
    }

    /// Empty unless it has had one.
    pub fn volume(&self) -> &str {
        self["spec"]["volumeName"].text()
    }
}

#[derive(PartialEq, Eq, TransparentWrapper)]
#[repr(transparent)]
pub struct ClaimTemplate(Value);

impl Deref for ClaimTemplate {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.0
    }
}

impl ClaimTemplate {
    pub fn name(&self) -> &str {
        self["metadata"]["name"].text()
    }

    pub fn requested(&self) -> Quantity {
        Quantity::read(&self["spec"]["resources"]["requests"]["storage"])
    }
}

/// A claim that was made from one of a set's templates.
#[derive(Clone, Copy)]
pub struct SetClaim<'a> {
    pub claim: &'a Claim,
    pub template: &'a ClaimTemplate,
    pub ordinal: i64,
}

impl SetClaim<'_> {
    /// Whether the claim is smaller than its template. One that is not bound yet cannot be resized.
    pub fn can_grow(&self) -> bool {
        self.claim.requested() < self.template.requested() && self.claim.is_bound()
    }

    /// Whether its template names another attributes class. One that is applied cannot be taken away.
    pub fn can_change_attributes(&self) -> bool {
        let wanted = self.template["spec"][ATTRIBUTES].text();
        !wanted.is_empty() && self.claim.attributes_class() != wanted && self.claim.is_bound()
    }
}
