//! The plain data that every other module speaks. Nothing here does I/O or reads a clock.

pub mod annotations;
pub mod event;
pub mod fidelity;
pub mod fields;
pub mod finding;
pub mod guard;
pub mod health;
pub mod helm;
pub mod history;
pub mod inventory;
pub mod labels;
pub mod manifest;
pub mod marks;
pub mod next;
pub mod object;
pub mod observed;
pub mod prediction;
pub mod profile;
pub mod quantity;
pub mod request;
pub mod resolved;
pub mod rules;
pub mod secret;
pub mod settings;
pub mod workload;

use ring::digest::SHA256;
use serde::Serialize;

/// A short digest of a value's JSON form. Stored state holds these, so it must never change.
pub fn digest(value: &impl Serialize) -> String {
    digest_of_json(&serde_json::to_vec(value).expect("plain data has a JSON form"))
}

/// On a CPU without SHA instructions ring has assembly, where `sha2` falls back to plain Rust.
pub fn digest_of_json(json: &[u8]) -> String {
    hex::encode(&ring::digest::digest(&SHA256, json).as_ref()[..16])
}

#[test]
fn a_digest_is_the_first_half_of_the_sha_256_of_the_json() {
    assert_eq!(digest(&[1]), "080a9ed428559ef602668b4c00f114f1");
}
