//! Digests, which stored state holds, so that they must never change.

use std::io;

use ring::digest::{Context, SHA256};
use serde::Serialize;

/// A short digest of a value's JSON form.
pub fn digest(value: &impl Serialize) -> String {
    let mut digester = Digester::default();
    serde_json::to_writer(&mut digester, value).expect("plain data has a JSON form");
    digester.finish()
}

pub fn digest_of_json(json: &[u8]) -> String {
    let mut digester = Digester::default();
    digester.0.update(json);
    digester.finish()
}

/// Takes that of a text as it is written. On a CPU without SHA instructions ring has assembly, where `sha2`
/// falls back to plain Rust.
pub struct Digester(Context);

impl Default for Digester {
    fn default() -> Self {
        Self(Context::new(&SHA256))
    }
}

impl Digester {
    pub fn finish(self) -> String {
        hex::encode(&self.0.finish().as_ref()[..16])
    }
}

impl io::Write for Digester {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_digest_is_the_first_half_of_the_sha_256_of_the_json() {
    assert_eq!(digest(&[1]), "080a9ed428559ef602668b4c00f114f1");
}
