//! Digests, which stored state holds, so that they must never change.

use std::{fmt, io};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use ring::digest::{Context, SHA256};
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// The first half of a SHA-256. It is written in hexadecimal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Digest(#[serde(with = "hex")] [u8; 16]);

impl Digest {
    /// That of a value's JSON form.
    pub fn of(value: &impl Serialize) -> Self {
        let mut digester = Digester::default();
        serde_json::to_writer(&mut digester, value).expect("plain data has a JSON form");
        digester.finish()
    }

    pub fn of_json(json: &str) -> Self {
        let mut digester = Digester::default();
        digester.0.update(json.as_bytes());
        digester.finish()
    }

    /// In so few letters that they need no allocation.
    pub fn inline(self) -> SmolStr {
        URL_SAFE_NO_PAD.encode(self.0).into()
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

/// The [`Digest`] of a value, as text.
pub fn digest(value: &impl Serialize) -> String {
    Digest::of(value).to_string()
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
    pub fn finish(self) -> Digest {
        let whole = self.0.finish();
        Digest(*whole.as_ref().first_chunk().expect("it has 32 bytes"))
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

/// Takes that of a text as it is read.
pub struct Digesting<R>(R, Digester);

impl<R> Digesting<R> {
    pub fn new(reader: R) -> Self {
        Self(reader, Digester::default())
    }

    pub fn finish(self) -> Digest {
        self.1.finish()
    }
}

impl<R: io::Read> io::Read for Digesting<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(buffer)?;
        self.1.0.update(&buffer[..length]);
        Ok(length)
    }
}

#[test]
fn a_digest_is_the_first_half_of_the_sha_256_of_the_json() {
    assert_eq!(digest(&[1]), "080a9ed428559ef602668b4c00f114f1");
    assert_eq!(serde_json::json!(Digest::of_json("[1]")), digest(&[1]));
}
