//! Reads and writes inside raw JSON.

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

/// `serde_json` takes a map with this key for a mark of its own.
pub const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Lenient readers for JSON in which an absent field means an empty one.
pub trait Json {
    fn text(&self) -> &str;
    fn items(&self) -> &[Value];
    fn number(&self) -> i64;
    fn time(&self) -> Option<Timestamp>;
    /// Removes a key from a map, and does nothing to any other value.
    fn forget(&mut self, key: &str);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn number(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn time(&self) -> Option<Timestamp> {
        self.text().parse().ok()
    }

    fn forget(&mut self, key: &str) {
        if let Some(map) = self.as_object_mut() {
            map.remove(key);
        }
    }
}

/// The value at a path such as `spec.selector`.
pub fn at<'a>(body: &'a Value, field: &str) -> &'a Value {
    field.split('.').fold(body, |value, key| &value[key])
}

/// Sets the value at such a path, or with `null`, removes it.
pub fn put(body: &mut Value, field: &str, value: &Value) {
    let mut keys = field.split('.');
    let last = keys.next_back().unwrap_or_default();
    let parent = keys.try_fold(body, |value, key| {
        (value.is_object() || value.is_null()).then(|| &mut value[key])
    });
    match parent {
        Some(parent) if value.is_null() => parent.forget(last),
        Some(parent) if parent.is_object() || parent.is_null() => parent[last] = value.clone(),
        _ => {}
    }
}

/// The containers of a pod or a pod template, init containers included.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    let lists = ["containers", "initContainers"].into_iter();
    lists.flat_map(|key| pod["spec"][key].items())
}
