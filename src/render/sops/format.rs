//! The formats of SOPS, and a file of each without the key sources that are not age.
//!
//! SOPS would try each source, at an address that the file names and with this machine's cloud identity.
//! The MAC covers none of them.

use std::{collections::BTreeMap, path::Path};

use serde_json::{Value, value::RawValue};

use crate::{model::Json, render::yaml};

/// The starts of the keys that name no key source, or age.
const KEPT: [&str; 7] = [
    "age",
    "lastmodified",
    "mac",
    "version",
    "unencrypted_",
    "encrypted_",
    "shamir_threshold",
];
const SECTION: &str = "[sops]";
const QUOTES: &str = "\"\"\"";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Yaml,
    Json,
    Dotenv,
    Ini,
    Binary,
}

impl Format {
    /// The text tells, since a name such as `app.ini.enc` does not. Only a JSON file that has nothing
    /// but `data` looks as a binary one does.
    pub fn of(path: &Path, text: &str) -> Self {
        let is_named_json = path
            .extension()
            .is_some_and(|ending| ending.eq_ignore_ascii_case("json"));
        match members(text) {
            Some(members) if !is_named_json && members.keys().eq(["data", "sops"]) => {
                if members["data"].get().starts_with('"') {
                    Self::Binary
                } else {
                    Self::Json
                }
            }
            Some(_) => Self::Json,
            None if text.lines().any(|line| line.starts_with("sops_mac=")) => Self::Dotenv,
            None if text.lines().any(|line| line.trim_end() == SECTION) => Self::Ini,
            None => Self::Yaml,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
            Self::Dotenv => "dotenv",
            Self::Ini => "ini",
            Self::Binary => "binary",
        }
    }

    /// `None` if SOPS might still find another source in it.
    pub fn for_age_alone(self, text: &str) -> Option<String> {
        match self {
            Self::Dotenv => Some(dotenv(text)),
            Self::Ini => ini(text),
            Self::Yaml | Self::Json | Self::Binary => {
                let block = trimmed(&yaml::documents("", text).ok()?.first()?.value["sops"]);
                let rewritten = match self {
                    Self::Yaml => yaml_with(text, &block),
                    _ => json_with(text, &block)?,
                };
                let documents = yaml::documents("", &rewritten).ok()?;
                let is_clean = |document: &yaml::Node| has_only(&document.value, &block);
                documents.iter().all(is_clean).then_some(rewritten)
            }
        }
    }
}

fn members(text: &str) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(text).ok()
}

fn is_kept(key: &str) -> bool {
    KEPT.iter().any(|start| key.starts_with(start))
}

fn trimmed(block: &Value) -> Value {
    let entries = block.as_object().into_iter().flatten();
    entries
        .filter_map(|(key, value)| match &**key {
            "key_groups" => Some((key, value.items().iter().map(trimmed).collect())),
            _ => is_kept(key).then(|| (key, value.clone())),
        })
        .collect()
}

/// Go matches keys without their case.
fn has_only(document: &Value, block: &Value) -> bool {
    let entries = document.as_object().into_iter().flatten();
    let blocks = entries.filter(|(key, _)| key.to_uppercase() == "SOPS");
    blocks.map(|(_, value)| value).eq([block])
}

fn yaml_with(text: &str, block: &Value) -> String {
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
}

/// The rest stays as it is written, since the MAC depends on its order.
fn json_with(text: &str, block: &Value) -> Option<String> {
    let old = members(text)?.remove("sops")?.get();
    let start = old.as_ptr().addr() - text.as_ptr().addr();
    let (before, after) = (&text[..start], &text[start + old.len()..]);
    Some(format!("{before}{block}{after}"))
}

/// What becomes of a key of a flattened block. A group without age must keep its place in the list, so
/// its keys give way to one that SOPS does not know.
fn flat_key(key: &str) -> Option<String> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    if !key.bytes().all(is_plain) {
        return None;
    }
    let Some(grouped) = key.strip_prefix("key_groups__list_") else {
        return is_kept(key).then(|| key.to_owned());
    };
    let (group, rest) = grouped.split_once("__map_")?;
    let group: usize = group.parse().ok()?;
    Some(if rest.starts_with("age__list_") {
        key.to_owned()
    } else {
        format!("key_groups__list_{group}__map_no_{}", rest.replace('_', ""))
    })
}

fn dotenv(text: &str) -> String {
    let lines = text.lines().filter_map(|line| {
        let Some(entry) = line.strip_prefix("sops_") else {
            return Some(format!("{line}\n"));
        };
        let (key, value) = entry.split_once('=')?;
        Some(format!("sops_{}={value}\n", flat_key(key)?))
    });
    lines.collect()
}

/// The section is written anew with every value in quotes, so that no value can be read as a key.
fn ini(text: &str) -> Option<String> {
    let text = text.replace("\r\n", "\n");
    let (before, mut rest) = text.split_once(SECTION)?;
    if rest.contains(SECTION) {
        return None;
    }
    let mut entries = Vec::new();
    loop {
        rest = rest.trim_start();
        if rest.is_empty() || rest.starts_with('[') {
            return Some(format!("{before}{rest}\n{SECTION}\n{}", entries.concat()));
        }
        let (key, after) = rest.split_once('=')?;
        let (value, after) = ini_value(after.trim_start_matches(' '))?;
        entries
            .extend(flat_key(key.trim()).map(|key| format!("{key} = {QUOTES}{value}{QUOTES}\n")));
        rest = after;
    }
}

/// The value at the start of a text, and what follows it.
fn ini_value(text: &str) -> Option<(&str, &str)> {
    let quoted = [QUOTES, "`"]
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.split_once(quote));
    let (value, rest) = quoted
        .or_else(|| text.split_once('\n'))
        .unwrap_or((text, ""));
    (!value.contains(QUOTES) && !value.ends_with('"')).then_some((value, rest))
}
