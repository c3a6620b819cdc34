//! Follows secret values through a render: into its errors, and into objects that are not Secrets.

use std::{cell::LazyCell, collections::BTreeSet};

use serde_json::Value;

use super::{job::Job, renderer::Rendered};
use crate::model::{Chance, Mask, Squeezed, prelude::*, secret};

/// The lines of an error that are shown, and the characters of each.
const SHOWN: (usize, usize) = (12, 800);

#[derive(Default)]
pub struct Secrets {
    /// The words that were decrypted.
    pub decrypted: BTreeSet<String>,
    /// More words that no error may repeat. An object may have them by chance.
    pub hushed: BTreeSet<String>,
    /// The words of the live Secrets that the chart in hand has read.
    pub looked_up: BTreeSet<String>,
}

impl Secrets {
    pub fn look_up(&mut self, words: &[String]) {
        self.hushed.extend(words.iter().cloned());
        self.looked_up.extend(words.iter().cloned());
    }
}

impl Job<'_> {
    pub(super) fn redact(&self, finding: Finding) -> Finding {
        let secrets = self.secrets.borrow();

        let mut lines = [vec![finding.cause], finding.details].concat();
        // A value may run over several lines.
        let text = lines.join("\n");
        let words = || secrets.decrypted.iter().chain(&secrets.hushed);
        // A parser quotes what it could not read, which may be only a part of a value.
        let quoted = text
            .split(['\'', '"', '`'])
            .map(|part| part.trim_end_matches("..."));
        let is_secret = |part: &&str| words().any(|word| word.contains(part));
        let parts: Vec<_> = quoted.filter(is_secret).map(str::to_owned).collect();
        let hidden = Mask::new(words().chain(&parts)).hide(&without_quoted_secrets(&text));
        if hidden != text {
            lines = hidden.lines().map(str::to_owned).collect();
        }
        let (count, width) = SHOWN;
        let mut lines = (lines.iter().take(count)).map(|line| format!("{line:.width$}"));
        Finding {
            cause: lines.next().unwrap_or_default(),
            details: lines.collect(),
            ..finding
        }
    }

    /// Has each object name the decrypted words in it.
    pub(super) fn list_decrypted(&self, rendered: &mut Rendered) {
        let releases = rendered.releases.iter_mut();
        let hooks = releases.flat_map(|release| &mut release.hooks);
        let manifests = rendered.manifests.iter_mut();
        list(
            &self.secrets.borrow().decrypted,
            manifests.chain(hooks.map(|hook| &mut hook.manifest)),
        );
    }

    /// Has each object of a chart name what it has from a live Secret. A template can make anything of a
    /// value, so that is whatever differs in `build(true)`, whose lookups find other values. What also differs
    /// in a later `build(false)` is random or a time.
    pub(super) fn list_looked_up(
        &self,
        manifests: &mut [Manifest],
        build: impl Fn(bool) -> Option<Vec<Manifest>>,
    ) {
        let words = std::mem::take(&mut self.secrets.borrow_mut().looked_up);
        if words.is_empty() || !manifests.iter().any(is_open) {
            return;
        }
        let notices = self.notices.borrow().len();
        let twins = build(true).unwrap_or_default();
        let repeats = LazyCell::new(|| build(false).unwrap_or_default());
        let masks = masks(&words);
        let count = manifests.len();
        for (index, manifest) in manifests
            .iter_mut()
            .enumerate()
            .filter(|(_, manifest)| is_open(manifest))
        {
            let object = &manifest.object;
            let counterpart = |others: &[Manifest]| {
                let namesake = others.iter().find(|other| other.object.id() == object.id());
                // Its name may be made from a value too.
                let in_its_place = others.get(index).filter(|_| others.len() == count);
                namesake.or(in_its_place).map(|other| other.object.clone())
            };
            let mut found = Differences::default();
            let suspect = match counterpart(&twins) {
                Some(twin) => {
                    found.collect(object, &twin, object, false);
                    if !found.values.is_empty()
                        && let Some(repeat) = counterpart(&repeats)
                    {
                        found = Differences::default();
                        found.collect(object, &twin, &repeat, false);
                    }
                    [found.values.join(","), found.suspects.join(",")].join(",")
                }
                None => object.json(),
            };
            add(manifest, inside(&masks, &suspect).chain(found.values));
        }
        self.notices.borrow_mut().truncate(notices);
    }
}

/// Has each object of a chart name the random values that it shares with a Secret. Those are the live ones.
pub fn list_random(manifests: &mut [Manifest], chance: &Chance) {
    let mut words = BTreeSet::new();
    for manifest in manifests.iter().filter(|manifest| !is_open(manifest)) {
        let id = manifest.object.id();
        let data = manifest.object["data"].as_object().into_iter().flatten();
        let random =
            data.filter(|(key, _)| chance.patterns.contains_key(&format!("{id} data.{key}")));
        let values = random.filter_map(|(_, value)| secret::decode(value.text()));
        words.extend(values.flat_map(|value| secret::whole(&value)));
    }
    list(&words, manifests.iter_mut());
}

/// A Secret is hidden whole.
fn is_open(manifest: &Manifest) -> bool {
    !manifest.object.is(&Kind::SECRET)
}

fn list<'a>(words: &BTreeSet<String>, manifests: impl Iterator<Item = &'a mut Manifest>) {
    if words.is_empty() {
        return;
    }
    let masks = masks(words);
    for manifest in manifests.filter(|manifest| is_open(manifest)) {
        let text = manifest.object.json();
        add(manifest, inside(&masks, &text));
    }
}

fn masks(words: &BTreeSet<String>) -> Vec<(&String, Mask)> {
    words.iter().map(|word| (word, Mask::new([word]))).collect()
}

fn inside(masks: &[(&String, Mask)], text: &str) -> impl Iterator<Item = String> {
    let text = Squeezed::new(text);
    let found = masks.iter().filter(move |(_, mask)| mask.is_inside(&text));
    found.map(|(word, _)| (*word).clone())
}

fn add(manifest: &mut Manifest, words: impl Iterator<Item = String>) {
    manifest.secrets.extend(words);
    manifest.secrets.sort_unstable();
    manifest.secrets.dedup();
}

/// What an object has and its twin lacks.
#[derive(Default)]
struct Differences {
    values: Vec<String>,
    /// These are no secrets themselves, but may hold one.
    suspects: Vec<String>,
}

impl Differences {
    fn collect(&mut self, value: &Value, twin: &Value, repeat: &Value, is_annotation: bool) {
        match value {
            _ if value == twin => {}
            Value::Object(map) => {
                let mut others = twin.as_object().into_iter().flatten();
                let has_other_key = others.any(|(key, _)| !map.contains_key(key));
                for (key, inner) in map {
                    match (twin.get(key), repeat.get(key)) {
                        // The twin has another key in its place.
                        (None, Some(_)) if has_other_key => self.values.push(key.clone()),
                        (None, _) => self.suspects.push(key.clone()),
                        (Some(_), _) => {}
                    }
                    let is_annotation = is_annotation || key == "annotations";
                    self.collect(inner, &twin[key], &repeat[key], is_annotation);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    self.collect(item, &twin[index], &repeat[index], false);
                }
            }
            _ if value != repeat => self.suspects.push(value.to_string()),
            // Most charts have such a checksum, which must not hide the changes of their workloads.
            Value::String(text) if is_annotation && is_sha_256(text) => {
                self.suspects.push(text.clone());
            }
            Value::String(text) if !text.is_empty() => self.values.push(text.clone()),
            Value::Number(number) => self.values.push(number.to_string()),
            _ => {}
        }
    }
}

fn is_sha_256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Kustomize quotes whole objects as JSON, such as two that have come to have one name.
fn without_quoted_secrets(text: &str) -> String {
    let (mut result, mut rest) = (String::new(), text);
    while let Some(start) = rest.find("{\"apiVersion\"") {
        let mut stream = serde_json::Deserializer::from_str(&rest[start..]).into_iter::<Value>();
        let end = match stream.next() {
            Some(Ok(mut object)) if object["kind"] == "Secret" => {
                object.forget("data");
                object.forget("stringData");
                result.extend([&rest[..start], &object.to_string()]);
                start + stream.byte_offset()
            }
            _ => {
                result.push_str(&rest[..=start]);
                start + 1
            }
        };
        rest = &rest[end..];
    }
    result + rest
}
