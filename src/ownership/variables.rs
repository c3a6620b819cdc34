//! Finds the `postBuild` variables that Flux has filled in, and that an apply would write out.
//!
//! Only the live object can tell a variable from a script's own `${x}`: Flux's Kustomization may
//! be gone, and its values may lie in Secrets.

use serde_json::Value;
use wildmatch::WildMatch;

use crate::model::{prelude::*, secret};

/// The path of each field that the live object has in another form, with the variable's name.
/// `is_likely` is unset where the Kustomization is known to have no `postBuild`.
pub fn filled(manifest: &Object, live: &Object, is_likely: bool) -> Vec<(String, String)> {
    let mut search = Search {
        // What is named of a Secret has to be a variable, and no part of a password.
        is_likely: is_likely && !manifest.is(&Kind::SECRET),
        found: Vec::new(),
    };
    search.value("", &decoded(manifest), &decoded(live));
    search.found
}

fn decoded(object: &Object) -> Object {
    if !object.is(&Kind::SECRET) {
        return object.opened();
    }
    object.edit(|body| {
        let data = body.get_mut("data").and_then(Value::as_object_mut);
        for value in data.into_iter().flat_map(|data| data.values_mut()) {
            let bytes = secret::decode(value.text());
            *value = String::from_utf8_lossy(&bytes.unwrap_or_default()).into();
        }
    })
}

struct Search {
    /// Whether an expression counts even if the text around it has changed too.
    is_likely: bool,
    found: Vec<(String, String)>,
}

impl Search {
    fn value(&mut self, path: &str, written: &Value, live: &Value) {
        match written {
            Value::Object(map) => {
                let keys: Vec<_> = live.as_object().into_iter().flatten().collect();
                let keys: Vec<_> = keys.iter().map(|(key, _)| key.as_str()).collect();
                for (key, inner) in map {
                    self.text(path, key, &keys);
                    self.value(&format!("{path}.{key}"), inner, &live[key]);
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    // A webhook may have put items in front.
                    let is_twin = |other: &&Value| {
                        *other == item
                            || (item["name"].is_string() && other["name"] == item["name"])
                    };
                    let twin = live.items().iter().find(is_twin).unwrap_or(&live[index]);
                    self.value(&format!("{path}[{index}]"), item, twin);
                }
            }
            Value::String(text) => match live {
                Value::String(live) => self.text(path, text, &[live]),
                Value::Null => self.text(path, text, &[]),
                other => self.text(path, text, &[&other.to_string()]),
            },
            _ => {}
        }
    }

    fn text(&mut self, path: &str, written: &str, candidates: &[&str]) {
        let (expressions, pattern) = expressions(written);
        let is_gone = |expression: &&str| candidates.iter().all(|live| !live.contains(expression));
        let gone: Vec<_> = expressions.into_iter().filter(is_gone).collect();
        let fits = |live: &&str| WildMatch::new(&pattern).matches(live);
        if !gone.is_empty() && (self.is_likely || candidates.iter().any(fits)) {
            let named = gone
                .into_iter()
                .map(|variable| (path.to_owned(), name(variable)));
            self.found.extend(named);
        }
    }
}

/// What Flux would replace in a text: each `${…}`, and each `$$`, which is its escape. Also gives
/// the text with `*` in their places.
fn expressions(text: &str) -> (Vec<&str>, String) {
    let (mut found, mut pattern, mut rest) = (Vec::new(), String::new(), text);
    while let Some(start) = rest.find('$') {
        pattern.push_str(&rest[..start]);
        rest = &rest[start..];
        let dollars = rest.len() - rest.trim_start_matches('$').len();
        let braces = rest[dollars..]
            .strip_prefix('{')
            .and_then(|rest| rest.find('}'));
        let expression;
        (expression, rest) = rest.split_at(braces.map_or(dollars, |inside| dollars + inside + 2));
        if expression == "$" {
            pattern.push('$');
        } else {
            pattern.push('*');
            found.push(expression);
        }
    }
    pattern.push_str(rest);
    (found, pattern)
}

/// An expression without its default, which may be a secret.
fn name(expression: &str) -> String {
    let Some((dollars, inside)) = expression.split_once('{') else {
        return expression.to_owned();
    };
    let mut words = inside.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    let name = words.find(|word| !word.is_empty()).unwrap_or_default();
    format!("{dollars}{{{name}}}")
}

#[test]
fn a_variable_is_one_that_the_live_object_no_longer_has() {
    use serde_json::json;
    let env = |name, value| json!({"name": name, "value": value});
    for (written, live, is_likely, expected) in [
        (json!("${a}"), json!(3), false, "${a}"),
        (json!("x${a:=pw}y${#b}"), json!("x1y2"), false, "${a} ${b}"),
        (json!("${a}"), json!(null), true, "${a}"),
        (json!("${a} $${x}"), json!("1 ${x}"), false, "${a} $${x}"),
        (json!("echo $$HOME"), json!("echo $HOME"), false, "$$"),
        (json!({"${a}": "1"}), json!({"k": "1"}), false, "${a}"),
        (json!("echo ${x} $$ $y"), json!("echo ${x} $$ $y"), true, ""),
        (json!("echo ${x}; new"), json!("echo ${x}"), true, ""),
        (json!("new ${a}"), json!("old 1"), true, "${a}"),
        (json!("new ${a}"), json!("old 1"), false, ""),
        (json!("$(A) $ ${é"), json!("other"), true, ""),
        (
            json!([env("a", "${x}")]),
            json!([env("injected", "1"), env("a", "${x}")]),
            true,
            "",
        ),
    ] {
        let [manifest, live] = [&written, &live].map(|spec| Object::new(json!({"spec": spec})));
        let found = filled(&manifest, &live, is_likely);
        let names: Vec<_> = found.into_iter().map(|(_, name)| name).collect();
        assert_eq!(names.join(" "), expected, "{written}");
    }
}
