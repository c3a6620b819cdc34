//! Fills in the variables of `postBuild`. Flux does that in an object's YAML text. Here a value stays inside
//! the field that names it, whatever it holds.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::{
    expansion::{Fault, Lookup, expand},
    job::Job,
    yaml::{self, Node},
};
use crate::model::{DataKind, Lines, marks, prelude::*};

/// The maps and lists in which the server takes nothing but text.
const OF_TEXTS: [&str; 7] = [
    "annotations",
    "args",
    "command",
    "labels",
    "matchLabels",
    "nodeSelector",
    "selector",
];

/// Each value, and whether it comes from a Secret.
pub type Variables = BTreeMap<String, (String, bool)>;

impl Job<'_> {
    pub(super) fn read_variables(&self) -> Result<Variables, Finding> {
        let settings = &self.renderer.shaping.post_build;
        let mut sources = Vec::new();
        for reference in settings.substitute_from.iter().flatten() {
            sources.push((self.data(reference)?, reference.kind == DataKind::Secret));
        }
        sources.extend(settings.substitute.clone().map(|written| (written, false)));
        let variables = sources.into_iter().flat_map(|(data, is_secret)| {
            let one_line = |value: String| value.replace(['\r', '\n'], "");
            (data.into_iter()).map(move |(name, value)| (name, (one_line(value), is_secret)))
        });
        Ok(variables.collect())
    }

    /// Without any variable, a `${…}` is plain text.
    pub(super) fn fill_document(&self, file: &str, document: &mut Node) -> Result<(), Finding> {
        if let Some(prepare) = &self.renderer.preparation {
            prepare(&mut document.value);
        }
        if self.variables.is_empty() {
            return Ok(());
        }
        let object = Object::new(document.value.clone());
        if marks::flux(&object, "substitute", "disabled").is_some() {
            return Ok(());
        }
        let place = Place {
            file,
            lines: &document.lines,
            keys: ["", ""],
            depth: 0,
            is_in_object: !object.group_kind().1.is_empty(),
        };
        let filled = self.fill(&mut document.value, place);
        filled.map_err(|problem| problem.on(object.id()))
    }

    /// The same for a program's output, which stays a text.
    pub(super) fn fill_output(&self, output: String) -> Result<String, Finding> {
        if self.variables.is_empty() && self.renderer.preparation.is_none() {
            return Ok(output);
        }
        let mut filled = String::new();
        for mut document in yaml::generated("", &output)? {
            let done = self.fill_document("", &mut document);
            done.map_err(without_place)?;
            filled.extend(["---\n", &document.value.to_string(), "\n"]);
        }
        Ok(filled)
    }

    pub(super) fn fill_values(&self, values: Value) -> Result<Value, Finding> {
        let mut document = Node {
            value: Value::Array(vec![values]),
            lines: Lines::default(),
        };
        let done = self.fill_document("", &mut document);
        done.map_err(|problem| Finding {
            object: None,
            ..without_place(problem).after("in the Helm values")
        })?;
        Ok(document.value[0].take())
    }

    fn fill(&self, value: &mut Value, place: Place) -> Result<(), Finding> {
        match value {
            Value::Object(map) => {
                let mut filled = Map::new();
                for (key, mut inner) in std::mem::take(map) {
                    let place = place.enter(&key, &key);
                    self.fill(&mut inner, place)?;
                    filled.insert(self.expanded(&key, place)?, inner);
                }
                *map = filled;
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    let list = place.keys[1];
                    self.fill(item, place.enter(&index.to_string(), list))?;
                }
            }
            Value::String(written) if written.contains('$') => {
                let text = self.expanded(written, place)?;
                *value = typed(written, text, place.takes_only_text());
            }
            _ => {}
        }
        Ok(())
    }

    fn expanded(&self, text: &str, place: Place) -> Result<String, Finding> {
        let result = |name: &str, result: &str| {
            if self
                .variables
                .get(name)
                .is_some_and(|(_, is_secret)| *is_secret)
            {
                let words = [result, result.trim_matches(['"', '\''])].map(str::to_owned);
                let words = words.into_iter().filter(|word| !word.is_empty());
                self.secrets.borrow_mut().decrypted.extend(words);
            }
        };
        let lookup = Lookup {
            value: &|name| Some(self.variables.get(name)?.0.clone()),
            result: &result,
        };
        expand(text, lookup).map_err(|fault| {
            let field = place.keys[1];
            let cause = match fault {
                // It may be a part of a password. In quotes, it is masked if it was decrypted.
                Fault::Undefined(name) if place.keys[0] != "stringData" || text == format!("${{{name}}}") => {
                    format!("{field} has the variable \"${{{name}}}\", which is not defined")
                }
                Fault::Undefined(_) => format!("{field} has a variable that is not defined"),
                Fault::Syntax => format!("{field} has a ${{…}} that is no variable"),
            };
            let remedy = "define it in postBuild, or give it a default, as in ${name:=}; for the text itself write $${…}, or annotate the object with kustomize.toolkit.fluxcd.io/substitute: disabled";
            let origin = Origin::line(place.file, place.lines.line);
            Reason::InvalidManifest.finding(cause).at(origin).remedy(remedy)
        })
    }
}

/// Where a value stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    file: &'a str,
    lines: &'a Lines,
    /// Its parent's key and its own. An item has that of its list.
    keys: [&'a str; 2],
    depth: usize,
    /// In a chart's values, no key tells a type.
    is_in_object: bool,
}

impl<'a> Place<'a> {
    fn enter(self, step: &str, key: &'a str) -> Self {
        Self {
            lines: self.lines.inside.get(step).unwrap_or(self.lines),
            keys: [self.keys[1], key],
            depth: self.depth + 1,
            ..self
        }
    }

    fn takes_only_text(self) -> bool {
        let is_data = self.depth == 2 && ["data", "stringData"].contains(&self.keys[0]);
        self.is_in_object
            && (is_data || OF_TEXTS.contains(&self.keys[0]) || self.keys == ["env", "value"])
    }
}

fn without_place(problem: Finding) -> Finding {
    Finding {
        origin: None,
        ..problem
    }
}

/// Kustomize writes a variable without quotes, so that its value may be a number, a list or a quoted text.
fn typed(written: &str, text: String, is_text: bool) -> Value {
    let was_quoted = written.contains('\n')
        || written.contains(": ")
        || written.starts_with(['[', '{', '"', '\'']);
    let is_whole = text.starts_with(['[', '{', '"', '\''])
        || text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "+-._".contains(c));
    if was_quoted || !is_whole {
        return text.into();
    }
    let parsed = yaml::generated("", &format!("- {text}")).ok();
    let parsed = parsed.and_then(|mut documents| Some(documents.pop()?.value.get_mut(0)?.take()));
    let fitting = parsed.filter(|value| value.is_string() || !is_text);
    fitting.unwrap_or(text.into())
}

#[test]
fn a_value_has_the_type_that_it_has_in_flux_and_never_leaves_its_field() {
    use serde_json::json;
    for (written, text, is_text, expected) in [
        ("${a}", "3", false, json!(3)),
        ("${a}", "3", true, json!("3")),
        ("${a}", "true", false, json!(true)),
        ("${a}", "", false, json!(null)),
        ("${a}", "", true, json!("")),
        ("${q}${a}${q}", "\"3\"", false, json!("3")),
        ("${q}${a}${q}", "\"3\"", true, json!("3")),
        ("${a}", "[b, 1]", false, json!(["b", 1])),
        ("${a}", "{\"b\": 1}", true, json!("{\"b\": 1}")),
        ("[${a}]", "[b]", false, json!("[b]")),
        ("${a}", "pass #word", false, json!("pass #word")),
        ("${a}", "b: c", false, json!("b: c")),
        ("${a}", "*b", false, json!("*b")),
        ("${a}", "'open", false, json!("'open")),
    ] {
        assert_eq!(typed(written, text.into(), is_text), expected, "{text}");
    }
}
