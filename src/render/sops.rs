//! Decrypts what SOPS has encrypted with age. The text passes through pipes alone.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{Job, program::Program, yaml};
use crate::model::{
    finding::{Finding, Origin},
    manifest::Manifest,
    object::{Json, Kind},
};

const CIPHERTEXT: &str = "ENC[AES256_GCM,";

pub fn is_encrypted(text: &str) -> bool {
    let is_mac = |line: &str| {
        ["mac:", "\"mac\":", "sops_mac="]
            .iter()
            .any(|it| line.contains(it))
            && line.contains(CIPHERTEXT)
    };
    text.contains("sops") && text.lines().any(is_mac)
}

/// Whether a text holds ciphertext, as it is or anywhere in base64.
pub fn has_ciphertext(text: &str) -> bool {
    text.contains(CIPHERTEXT)
        || (0..3).any(|shift| text.contains(&STANDARD.encode(&CIPHERTEXT[shift..shift + 12])))
}

/// Refuses an object that has reached the end of a render with ciphertext in it.
pub fn check(manifest: &Manifest) -> Option<Finding> {
    let secret = manifest
        .object
        .is(&Kind::SECRET)
        .then(|| manifest.object.clone().folded());
    let mut values = secret
        .iter()
        .filter_map(|it| it["data"].as_object())
        .flat_map(|it| it.values());
    let is_sealed = |value: &Value| {
        STANDARD
            .decode(value.text())
            .is_ok_and(|it| String::from_utf8_lossy(&it).contains(CIPHERTEXT))
    };
    (manifest.object["sops"].is_object() || values.any(is_sealed)).then(|| {
        manifest.blame(
            Finding::new("it is still encrypted")
                .remedy("keep it whole, with its sops block, in a file of the repository"),
        )
    })
}

impl Job<'_> {
    pub(super) fn decrypt(&self, path: &Path, text: &str) -> Result<Vec<u8>, Finding> {
        let name = self.input.name_of(path);
        let fault = |it: Finding| it.at(Origin::file(&name));
        let Some(keys) = &self.renderer.age_keys else {
            return Err(fault(Finding::new("it is encrypted with SOPS").remedy(
                "give repot the age key, in REPOT_AGE_KEY or the Secret of decryption",
            )));
        };
        let format = match path
            .extension()
            .and_then(|it| it.to_str())
            .map(str::to_lowercase)
            .as_deref()
        {
            _ if text.lines().any(|it| it.starts_with("sops_mac=")) => "dotenv",
            Some("json") => "json",
            Some("yaml" | "yml") => "yaml",
            _ if text.trim_start().starts_with('{') => "binary",
            _ => "yaml",
        };
        let sealed = for_age_alone(text, format).ok_or_else(|| {
            fault(
                Finding::new("its sops block is not as SOPS writes it")
                    .remedy("encrypt it again, as YAML, JSON, dotenv or binary"),
            )
        })?;
        let home = self.home()?;
        let mut sops = Program::new("sops", home.path()).map_err(fault)?;
        sops.command.env(
            "SOPS_AGE_KEY",
            keys.read()?.expose_secret().replace('\r', ""),
        );
        sops.command.args([
            "decrypt",
            "--input-type",
            format,
            "--output-type",
            format,
            "/dev/stdin",
        ]);
        // What it says may quote a key.
        let plain = sops
            .run(sealed.as_bytes(), self.renderer.timeout)
            .map_err(|it| {
                let said = format!("{} {}", it.cause, it.details.join(" "));
                fault(match () {
                    () if said.contains("data key") => {
                        Finding::new(format!("{} does not decrypt it", keys.origin))
                            .remedy("add the key of one of its age recipients")
                    }
                    () if said.contains("MAC") || said.contains("authentication failed") => {
                        Finding::new("it was changed after it was encrypted")
                            .remedy("edit it with sops")
                    }
                    () if it.cause.starts_with("sops failed") => {
                        Finding::new("sops cannot decrypt it").remedy("try `sops decrypt` on it")
                    }
                    () => it,
                })
            })?;
        self.secrets
            .borrow_mut()
            .extend(secrets(text, &String::from_utf8_lossy(&plain)));
        Ok(plain)
    }
}

/// The values and the words that only decryption shows, also in base64. Shorter ones would match anything.
fn secrets(sealed: &str, plain: &str) -> impl Iterator<Item = String> {
    fn opened(sealed: &Value, plain: &Value) -> Vec<String> {
        match sealed {
            Value::Object(map) => map
                .iter()
                .flat_map(|(key, it)| opened(it, &plain[key]))
                .collect(),
            Value::Array(items) => items
                .iter()
                .zip(plain.items())
                .flat_map(|(it, plain)| opened(it, plain))
                .collect(),
            _ => Vec::from_iter(
                sealed
                    .text()
                    .starts_with(CIPHERTEXT)
                    .then(|| plain.text().to_owned()),
            ),
        }
    }
    let [before, after] = [sealed, plain].map(|it| yaml::documents("", it).unwrap_or_default());
    let values = before
        .iter()
        .zip(&after)
        .flat_map(|(sealed, plain)| opened(&sealed.value, &plain.value));
    let words = plain
        .split(|it: char| it.is_whitespace() || "\"'=".contains(it))
        .filter(|it| !sealed.contains(it));
    let all: Vec<_> = values
        .chain(words.map(str::to_owned))
        .filter(|it| it.len() > 3)
        .collect();
    all.into_iter().flat_map(|it| [STANDARD.encode(&it), it])
}

/// The text without its other key sources. SOPS would try each, at an address that the file names and
/// with this machine's cloud identity. The MAC covers none of them.
fn for_age_alone(text: &str, format: &str) -> Option<String> {
    const KEPT: [&str; 9] = [
        "age",
        "lastmodified",
        "mac",
        "version",
        "unencrypted_",
        "encrypted_",
        "shamir_threshold",
        "key_groups",
        "mac_only_encrypted",
    ];
    fn trimmed(block: &Value) -> Value {
        let kept = block
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| KEPT.iter().any(|it| key.starts_with(it)));
        kept.map(|(key, value)| {
            (
                key.clone(),
                if key == "key_groups" {
                    value.items().iter().map(trimmed).collect()
                } else {
                    value.clone()
                },
            )
        })
        .collect()
    }
    if format == "dotenv" {
        let is_kept = |line: &&str| {
            line.strip_prefix("sops_").is_none_or(|key| {
                KEPT.iter().any(|it| key.starts_with(it)) && !key.starts_with("key_groups")
            })
        };
        return Some(
            text.lines()
                .filter(is_kept)
                .flat_map(|it| [it, "\n"])
                .collect(),
        );
    }
    let block = trimmed(&yaml::documents("", text).ok()?.first()?.value["sops"]);
    let rewritten = if format == "yaml" {
        let mut is_inside = false;
        let lines = text.lines().filter_map(|line| {
            is_inside &= line.is_empty() || line.starts_with(' ');
            let starts = line.trim_end() == "sops:";
            is_inside |= starts;
            if starts {
                Some(format!("sops: {block}\n"))
            } else {
                (!is_inside).then(|| format!("{line}\n"))
            }
        });
        lines.collect()
    } else {
        format!("{}\"sops\": {block}}}", &text[..text.rfind("\"sops\"")?])
    };
    let is_clean = |document: &yaml::Node| {
        document
            .value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| key.to_uppercase() == "SOPS")
            .map(|(_, it)| it)
            .eq([&block])
    };
    yaml::documents("", &rewritten)
        .ok()?
        .iter()
        .all(is_clean)
        .then_some(rewritten)
}
