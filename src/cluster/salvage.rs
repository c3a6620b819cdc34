//! Reads what can be read of an object, so that one tenant's does not break a list or a watch that all share.
//!
//! The server stores two things that `serde_json` cannot hold: nesting beyond 128 levels, and a key that it
//! keeps for itself.

use std::{borrow::Cow, collections::BTreeMap};

use memchr::memmem;
use serde_json::{Value, value::RawValue};

use crate::model::{Finding, ObjectId, Reason, json::RESERVED_KEY};

/// What stands in for such a field. Any that may hold those is a map or a list, so this is never valid there.
const UNREADABLE: &str = "nested too deeply, or has a reserved key";
/// Down to the fields of `metadata` and `spec`.
const LEVELS: usize = 2;

/// What the reserved key is renamed to, since not even a `RawValue` may have it. No server spells `$` so.
const RENAMED: &str = r#""\u0024reserved":"#;

/// A text from which an `object` can be taken.
pub fn without_reserved_key(bytes: &[u8]) -> Cow<'_, [u8]> {
    if memmem::find(bytes, RESERVED_KEY.as_bytes()).is_none() {
        return bytes.into();
    }
    let key = format!("\"{RESERVED_KEY}\":");
    let text = String::from_utf8_lossy(bytes).replace(&key, RENAMED);
    // After a backslash, the quote was part of a longer key.
    let text = text.replace(&format!("\\{RENAMED}"), &format!("\\{key}"));
    text.into_bytes().into()
}

/// `None` if any of it would be lost.
pub fn whole(text: &str) -> Option<Value> {
    whole_at(text, 0)
}

/// The problem of an object that is not `whole`.
pub fn unreadable(object: ObjectId) -> Finding {
    let cause = format!("it cannot be read: it is {UNREADABLE}");
    let problem = Reason::UnreadableObject.finding(cause).on(object);
    problem.remedy("edit or delete it with kubectl")
}

/// The result can be written as text and read again.
pub fn object(text: &str) -> Value {
    at_level(text, 0)
}

/// An answer that is one object.
pub fn answer(bytes: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(&without_reserved_key(bytes)).map(|raw: &RawValue| object(raw.get()))
}

/// As `answer`, if none of it would be lost.
pub fn whole_answer(bytes: &[u8]) -> serde_json::Result<Option<Value>> {
    serde_json::from_slice(&without_reserved_key(bytes)).map(|raw: &RawValue| whole(raw.get()))
}

fn at_level(text: &str, level: usize) -> Value {
    let by_fields = || {
        let text = Some(text).filter(|_| level < LEVELS)?;
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
        let read = |(key, raw): (String, &RawValue)| (key, at_level(raw.get(), level + 1));
        Some(fields.into_iter().map(read).collect())
    };
    (whole_at(text, level).or_else(by_fields)).unwrap_or_else(|| UNREADABLE.into())
}

/// It is read inside a list for each level above it, since those count towards the limit.
fn whole_at(text: &str, level: usize) -> Option<Value> {
    if text.contains(RENAMED) {
        return None;
    }
    if level == 0 {
        return serde_json::from_str(text).ok();
    }
    let nested = ["[".repeat(level), text.to_owned(), "]".repeat(level)].concat();
    let mut value: Value = serde_json::from_str(&nested).ok()?;
    value.pointer_mut(&"/0".repeat(level)).map(Value::take)
}

#[test]
fn only_the_field_that_cannot_be_held_is_lost_and_the_rest_reads_again() {
    let nest = |depth: usize| format!("{}1{}", "{\"a\":".repeat(depth), "}".repeat(depth));
    let reserved = |text: &str| serde_json::json!({RESERVED_KEY: text}).to_string();
    let as_text = Value::from(reserved("1")).to_string();
    let by_depth = (120..135).map(|depth| (nest(depth), depth <= 125));
    let others = [
        (reserved("hello"), false),
        (reserved(&nest(127)), false),
        (as_text, true),
        (
            serde_json::json!({format!("a\"{RESERVED_KEY}"): 1}).to_string(),
            true,
        ),
        (
            serde_json::json!({"$reserved": 1, r"\u0024reserved": 1}).to_string(),
            true,
        ),
    ];
    for (helm, is_kept) in by_depth.chain(others) {
        let text = format!(r#"{{"metadata":{{"name":"a"}},"spec":{{"helm":{helm},"path":"b"}}}}"#);
        let read = answer(text.as_bytes()).unwrap();
        let helm = if is_kept {
            helm.parse().unwrap()
        } else {
            Value::from(UNREADABLE)
        };
        let spec = serde_json::json!({"helm": helm, "path": "b"});
        assert_eq!(
            read,
            serde_json::json!({"metadata": {"name": "a"}, "spec": spec})
        );
        assert_eq!(read.to_string().parse::<Value>().unwrap(), read);
    }
}
