//! The values of a manifest that the server's answer does not hold.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{Json, Object, Quantity};

#[derive(Debug, PartialEq, Eq)]
pub struct Gap {
    /// Such as `spec.ports[0].name`.
    pub path: String,
    /// False where the answer has another value.
    pub is_absent: bool,
}

pub fn gaps(manifest: &Object, answer: &Object) -> Vec<Gap> {
    let (manifest, mut gaps) = (manifest.opened(), Vec::new());
    let written = manifest.as_object().into_iter().flatten();
    for (key, value) in written.filter(|(key, _)| *key != "status") {
        collect(value, &answer[key], &|| key.clone(), &mut gaps);
    }
    gaps
}

fn collect(written: &Value, answer: &Value, path: &dyn Fn() -> String, gaps: &mut Vec<Gap>) {
    match written {
        _ if written == answer => {}
        _ if is_zero(written) && !is_overruled(written, answer, path) => {}
        _ if answer.is_null() => gaps.push(Gap {
            path: path(),
            is_absent: true,
        }),
        Value::Object(map) => {
            for (key, value) in map {
                collect(value, &answer[key], &|| format!("{}.{key}", path()), gaps);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                let found = counterpart(item, index, answer.items());
                collect(item, found, &|| format!("{}[{index}]", path()), gaps);
            }
        }
        _ if is_respelt(written, answer) => {}
        _ => gaps.push(Gap {
            path: path(),
            is_absent: false,
        }),
    }
}

/// Whether the server does not take a `false`. It leaves most out, since that is what their absence means.
fn is_overruled(written: &Value, answer: &Value, path: &dyn Fn() -> String) -> bool {
    match written {
        Value::Bool(_) => *answer == true || (answer.is_null() && path().ends_with(".hostUsers")),
        Value::Object(_) | Value::Array(_) => !answer.is_null(),
        _ => false,
    }
}

/// Others' items may stand between those of the manifest.
fn counterpart<'a>(item: &Value, index: usize, items: &'a [Value]) -> &'a Value {
    let holds_it = |other: &&Value| {
        let mut gaps = Vec::new();
        collect(item, other, &String::new, &mut gaps);
        gaps.is_empty()
    };
    let is_namesake = |other: &&Value| item["name"].is_string() && other["name"] == item["name"];
    let whole = items.get(index).into_iter().chain(items).find(holds_it);
    let matching = whole.or_else(|| items.iter().find(is_namesake));
    matching.or(items.get(index)).unwrap_or(&Value::Null)
}

/// The server leaves such a value out, or takes it for a request for its default.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(is_set) => !is_set,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.iter().all(is_zero),
        Value::Object(map) => map.values().all(is_zero),
    }
}

/// The server stores numbers, quantities, times and bytes in a form of its own.
fn is_respelt(written: &Value, answer: &Value) -> bool {
    let is_quantity = |value: &Value| value.is_number() || Quantity::is_valid(value.text());
    let time = |value: &Value| {
        value
            .text()
            .parse::<Timestamp>()
            .ok()
            .map(Timestamp::as_second)
    };
    if written.is_number() && answer.is_number() {
        return written.as_f64() == answer.as_f64();
    }
    if is_quantity(written) && is_quantity(answer) {
        return Quantity::read(written) == Quantity::read(answer);
    }
    (time(written).is_some() && time(written) == time(answer))
        || (answer.is_string() && written.text().replace(['\n', '\r'], "") == answer.text())
}

#[test]
fn a_gap_is_a_value_that_is_absent_or_differs_in_more_than_its_form() {
    let object = |spec: Value| Object::new(serde_json::json!({"spec": spec}));
    let written = serde_json::json!({
        "cpu": 0.5, "size": "1024Mi", "bytes": "AA\nAA\n", "off": false, "none": {"list": []},
        "pod": {"hostUsers": false, "privileged": false, "nodePort": 0},
        "items": [{"name": "a", "image": "a:1"}, {"name": "b", "gated": 1}],
    });
    let answer = serde_json::json!({
        "cpu": "500m", "size": "1Gi", "bytes": "AAAA", "pod": {"privileged": true, "nodePort": 30000},
        "items": [{"name": "injected"}, {"name": "a", "image": "mirror/a:1"}, {"name": "b"}],
    });
    let found = gaps(&object(written), &object(answer));
    let found: Vec<_> = found
        .iter()
        .map(|gap| (&*gap.path, gap.is_absent))
        .collect();
    assert_eq!(
        found,
        [
            ("spec.items[0].image", false),
            ("spec.items[1].gated", true),
            ("spec.pod.hostUsers", true),
            ("spec.pod.privileged", false),
        ]
    );
}
