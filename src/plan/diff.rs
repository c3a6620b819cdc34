//! The difference between two forms of an object, as YAML, without its secrets.

use serde_json::Value;
use similar::TextDiff;

use super::ownership::{LAST_APPLIED, TOEHOLD};
use crate::model::object::{Json, Kind, Object};

/// A unified diff. `secrets` are the words of the new form that were encrypted in Git.
pub fn between(old: Option<&Object>, new: &Object, secrets: &[String]) -> String {
    let [mut before, mut after] = [old, Some(new)].map(|it| it.map_or(Value::Null, plain));
    if new.is(&Kind::SECRET) {
        for form in [&mut before, &mut after]
            .into_iter()
            .filter(|it| it.is_object() && it["data"].is_null())
        {
            form["data"] = serde_json::json!({});
        }
        mask(
            before.get_mut("data"),
            after.get_mut("data"),
            &|_| true,
            true,
        );
    } else if !secrets.is_empty() {
        mask(
            Some(&mut before),
            Some(&mut after),
            &|text| secrets.iter().any(|it| text.contains(it)),
            old.is_some(),
        );
    }
    let [before, after] = [before, after].map(|it| {
        if it.is_null() {
            String::new()
        } else {
            serde_saphyr::to_string(&it).unwrap_or_default()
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
    for template in body
        .pointer_mut("/spec/volumeClaimTemplates")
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

/// Hides the secret values. With `hides_changes`, it hides those that differ too, since an old one may be a secret.
fn mask(
    mut old: Option<&mut Value>,
    mut new: Option<&mut Value>,
    is_secret: &impl Fn(&str) -> bool,
    hides_changes: bool,
) {
    let inside = |it: &Option<&mut Value>| -> Vec<String> {
        let keys = it
            .iter()
            .filter_map(|it| it.as_object())
            .flat_map(|it| it.keys())
            .map(|key| format!("/{}", key.replace('~', "~0").replace('/', "~1")));
        keys.chain(
            (0..it.as_ref().map_or(0, |it| it.items().len())).map(|index| format!("/{index}")),
        )
        .collect()
    };
    for pointer in [inside(&old), inside(&new)]
        .into_iter()
        .flatten()
        .collect::<std::collections::BTreeSet<_>>()
    {
        mask(
            old.as_deref_mut().and_then(|it| it.pointer_mut(&pointer)),
            new.as_deref_mut().and_then(|it| it.pointer_mut(&pointer)),
            is_secret,
            hides_changes,
        );
    }
    let differs = old != new && hides_changes;
    for (value, label) in [(old, "*** (old)"), (new, "*** (new)")] {
        if let Some(value) = value.filter(|it| {
            (it.is_string() || it.is_number()) && (differs || is_secret(&it.to_string()))
        }) {
            *value = if differs { label } else { "***" }.into();
        }
    }
}
