//! Decrypts what SOPS has encrypted with age. The text passes through pipes alone.

mod format;

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::ExposeSecret;
use serde_json::Value;

use self::format::Format;
use super::{job::Job, program::Program, yaml};
use crate::model::{prelude::*, secret};

const CIPHERTEXT: &str = "ENC[AES256_GCM,";
/// The exit statuses of SOPS.
const NO_KEY: i32 = 128;
const CHANGED: [i32; 4] = [24, 25, 51, 52];

/// Whether it has the MAC of a sops block, in any format and layout.
pub fn is_encrypted(text: &str) -> bool {
    let is_between = |sign: char| sign.is_whitespace() || "\"':=>|-".contains(sign);
    let is_mac = |(at, _): (usize, &str)| text[..at].trim_end_matches(is_between).ends_with("mac");
    text.contains("sops") && text.match_indices(CIPHERTEXT).any(is_mac)
}

/// Whether a text holds ciphertext, as it is or anywhere in base64.
pub fn has_ciphertext(text: &str) -> bool {
    text.contains(CIPHERTEXT)
        || (0..3).any(|shift| text.contains(&STANDARD.encode(&CIPHERTEXT[shift..shift + 12])))
}

/// Whether it has a whole encrypted value. A policy or a manual may have the start of one.
fn has_sealed_value(text: &str) -> bool {
    text.split(CIPHERTEXT).skip(1).any(|rest| {
        let mut parts = rest.split(',');
        let nonce = parts.nth(1).and_then(|part| part.strip_prefix("iv:"));
        nonce
            .and_then(secret::decode)
            .is_some_and(|bytes| bytes.len() >= 12)
    })
}

/// The path of a field that holds ciphertext. `is_encoded` tells which of the top keys have base64.
fn sealed_field(value: &Value, is_encoded: &dyn Fn(&str) -> bool) -> Option<String> {
    match value {
        Value::String(text) if is_encoded("") => {
            has_sealed_value(&String::from_utf8_lossy(&secret::decode(text)?)).then(String::new)
        }
        Value::String(text) => has_sealed_value(text).then(String::new),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            Some(format!("[{index}]{}", sealed_field(item, &|_| false)?))
        }),
        Value::Object(map) => map.iter().find_map(|(key, inner)| {
            Some(format!(
                ".{key}{}",
                sealed_field(inner, &|_| is_encoded(key))?
            ))
        }),
        _ => None,
    }
}

/// Refuses an object that has reached the end of a render with ciphertext in it, whichever way that came.
pub fn check(manifest: &Manifest) -> Option<Finding> {
    let object = &manifest.object.opened();
    let encoded = if object.is(&Kind::SECRET) {
        "data"
    } else {
        "binaryData"
    };
    let field = sealed_field(object, &|key| key == encoded)
        .or_else(|| object["sops"].is_object().then(|| ".sops".to_owned()))?;
    let finding = Reason::NotDecrypted
        .finding(format!("it is still encrypted, at {}", &field[1..]))
        .remedy("keep the file whole, as sops has written it, in the repository");
    Some(manifest.blame(finding))
}

impl Job<'_> {
    pub(super) fn decrypt(&self, path: &Path, text: &str) -> Result<Vec<u8>, Finding> {
        let format = Format::of(path, text);
        let plain = self
            .unseal(text, format)
            .map_err(|problem| problem.at(Origin::file(&self.input.name_of(path))))?;
        let mut secrets = self.secrets.borrow_mut();
        secrets
            .decrypted
            .extend(revealed(text, &String::from_utf8_lossy(&plain)));
        if format == Format::Binary {
            secrets.decrypted.extend(secret::whole(&plain));
        } else {
            secrets.hushed.extend(secret::whole(&plain));
        }
        Ok(plain)
    }

    fn unseal(&self, text: &str, format: Format) -> Result<Vec<u8>, Finding> {
        let Some(keys) = &self.renderer.age_keys else {
            return Err(Reason::NotDecrypted
                .finding("it is encrypted with SOPS")
                .remedy("give repot the age key, in REPOT_AGE_KEY or the Secret of decryption"));
        };
        let sealed = format.for_age_alone(text).ok_or_else(|| {
            Reason::NotDecrypted
                .finding("its sops block is not as SOPS writes it")
                .remedy("encrypt it again, as YAML, JSON, dotenv, INI or binary")
        })?;
        if !sealed.contains("BEGIN AGE ENCRYPTED FILE") {
            return Err(Reason::NotDecrypted
                .finding("it has no age recipient, and only age is tried")
                .remedy("add one with `sops rotate --in-place --add-age RECIPIENT`"));
        }
        let home = self.home()?;
        let mut sops = Program::new("sops", home.path())?;
        sops.command
            .env(
                "SOPS_AGE_KEY",
                keys.read()?.expose_secret().replace('\r', ""),
            )
            .args(["decrypt", "--input-type", format.name()])
            .args(["--output-type", format.name(), "/dev/stdin"]);
        let ended = self.execute(sops, sealed.as_bytes())?;
        let code = ended.code.unwrap_or_default();
        // What it says may quote a key.
        ended.output().map_err(|_| match code {
            NO_KEY => {
let cause = format!("{} does not decrypt it", keys.origin);
Reason::NotDecrypted.finding(cause).remedy(
                if sealed.contains("key_groups") {
                    "add an age key of each of its key groups, or of as many as its shamir_threshold"
                } else {
                    "add the key of one of its age recipients"
                },
            )
},
            _ if CHANGED.contains(&code) => {
let remedy = "restore it from Git, and make the change with `sops edit`";
Reason::NotDecrypted.finding("it was changed after it was encrypted")
                .remedy(remedy)
},
            _ => {
let remedy = "try `sops decrypt` on it";
Reason::NotDecrypted.finding("sops cannot decrypt it").remedy(remedy)
},
        })
    }
}

/// The values and the words that only decryption shows. Shorter ones would match anything.
fn revealed(sealed: &str, plain: &str) -> Vec<String> {
    fn opened(sealed: &Value, plain: &Value) -> Vec<String> {
        match sealed {
            Value::Object(map) => map
                .iter()
                .flat_map(|(key, inner)| opened(inner, &plain[key]))
                .collect(),
            Value::Array(items) => items
                .iter()
                .zip(plain.items())
                .flat_map(|(item, plain)| opened(item, plain))
                .collect(),
            _ => {
                let is_sealed = sealed.text().starts_with(CIPHERTEXT);
                Vec::from_iter(is_sealed.then(|| plain.text().to_owned()))
            }
        }
    }
    let [before, after] = [sealed, plain].map(|text| yaml::documents("", text).unwrap_or_default());
    let pairs = before.iter().zip(&after);
    let values = pairs.flat_map(|(sealed, plain)| opened(&sealed.value, &plain.value));
    let assigned = plain
        .lines()
        .filter_map(|line| Some(line.split_once('=')?.1.trim()));
    let words = plain
        .split(|sign: char| sign.is_whitespace() || "\"'=".contains(sign))
        .chain(assigned)
        .filter(|word| !sealed.contains(word));
    let candidates = values.chain(words.map(str::to_owned));
    candidates.filter(|word| word.len() > 3).collect()
}
