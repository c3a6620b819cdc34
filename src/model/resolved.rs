//! A manifest with the identity that it has in one cluster.

use std::sync::Arc;

use super::{Digest, prelude::*};

pub struct Resolved {
    pub id: Arc<ObjectId>,
    pub manifest: Arc<Manifest>,
    /// A digest of its object.
    pub digest: Digest,
    pub kind: Availability,
}

/// Whether the server has a kind.
pub enum Availability {
    Served,
    /// This CRD of the revision defines it.
    Awaited(Box<ObjectId>),
    /// Its scope is not known either, so the manifest's namespace is a guess.
    Unknown(Box<Finding>),
}
