//! The difference between two forms of an object, as YAML, without its secrets.

use serde_json::Value;
use similar::TextDiff;

use crate::{
    model::{Mask, prelude::*},
    ownership::managers::{LAST_APPLIED, TOEHOLD},
};

/// A unified diff. `secrets` are the words that were encrypted in Git, or come from a Secret.
pub fn between(old: Option<&Object>, new: &Object, secrets: &[String]) -> String {
    let [mut before, mut after] = [old, Some(new)].map(|object| object.map_or(Value::Null, plain));
    if new.is(&Kind::SECRET) {
        // Other tools keep a copy of the whole in an annotation.
        for part in ["/data", "/metadata/annotations"] {
            mask(before.pointer_mut(part), after.pointer_mut(part), &|_| true);
        }
    } else if !secrets.is_empty() {
        let secrets = Mask::new(secrets);
        mask(Some(&mut before), Some(&mut after), &|text| {
            secrets.covers(text)
        });
        for body in [&mut before, &mut after] {
            mask_keys(body, &secrets);
        }
    }
    let [before, after] = [before, after].map(|body| {
        if body.is_null() {
            String::new()
        } else {
            serde_saphyr::to_string(&body).unwrap_or_default()
        }
    });
    TextDiff::from_lines(&before, &after)
        .unified_diff()
        .to_string()
}

/// Without what the server sets, and kubectl's copy of the whole.
fn plain(object: &Object) -> Value {
    let mut body = Value::clone(&object.portable().annotated(LAST_APPLIED, None));
    body["metadata"].forget(TOEHOLD);
    if body["metadata"]["annotations"] == serde_json::json!({}) {
        body["metadata"].forget("annotations");
    }
    let templates = body.pointer_mut("/spec/volumeClaimTemplates");
    for template in templates
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
    {
        for key in ["apiVersion", "kind", "status"] {
            template.forget(key);
        }
        template["metadata"].forget("creationTimestamp");
        if template["spec"]["volumeMode"] == "Filesystem" {
            template["spec"].forget("volumeMode");
        }
    }
    body
}

/// Hides the secret values, and every old one that changes: another tool may have decrypted it.
fn mask(
    mut old: Option<&mut Value>,
    mut new: Option<&mut Value>,
    is_secret: &impl Fn(&str) -> bool,
) {
    let inside = |value: &Option<&mut Value>| -> Vec<String> {
        let keys = value
            .iter()
            .filter_map(|value| value.as_object())
            .flat_map(|map| map.keys())
            .map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1")));
        keys.chain(
            (0..value.as_ref().map_or(0, |value| value.items().len()))
                .map(|index| format!("/{index}")),
        )
        .collect()
    };
    let pointers = [inside(&old), inside(&new)].into_iter().flatten();
    for pointer in pointers.collect::<std::collections::BTreeSet<_>>() {
        mask(
            old.as_deref_mut()
                .and_then(|value| value.pointer_mut(&pointer)),
            new.as_deref_mut()
                .and_then(|value| value.pointer_mut(&pointer)),
            is_secret,
        );
    }
    let differs = old != new;
    for (value, label, is_hidden) in [(old, "*** (old)", differs), (new, "*** (new)", false)] {
        let hides = |value: &&mut Value| match value {
            Value::String(text) => is_hidden || is_secret(text),
            Value::Number(number) => is_hidden || is_secret(&number.to_string()),
            _ => false,
        };
        if let Some(value) = value.filter(hides) {
            *value = if differs { label } else { "***" }.into();
        }
    }
}

fn mask_keys(value: &mut Value, secrets: &Mask) {
    match value {
        Value::Object(map) => {
            for (key, mut inner) in std::mem::take(map) {
                mask_keys(&mut inner, secrets);
                let mut key = secrets.hide(&key);
                while map.contains_key(&key) {
                    key.push('*');
                }
                map.insert(key, inner);
            }
        }
        Value::Array(items) => {
            for item in items {
                mask_keys(item, secrets);
            }
        }
        _ => {}
    }
}
