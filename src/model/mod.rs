//! The plain data that every other module speaks. Nothing here does I/O or reads a clock.

pub mod annotations;
pub mod event;
pub mod fields;
pub mod finding;
pub mod guard;
pub mod health;
pub mod helm;
pub mod history;
pub mod inventory;
pub mod labels;
pub mod manifest;
pub mod next;
pub mod object;
pub mod observed;
pub mod profile;
pub mod quantity;
pub mod request;
pub mod rules;
pub mod settings;
pub mod workload;

use serde::Serialize;
use sha2::{Digest, Sha256};

/// A short digest of a value's JSON form. Stored state holds these, so it must never change.
pub fn digest(value: &impl Serialize) -> String {
    let json = serde_json::to_vec(value).expect("plain data has a JSON form");
    hex::encode(&Sha256::digest(json)[..16])
}
