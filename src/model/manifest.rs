//! The objects of a revision, each with the place where it was written.

use std::{collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Mask, Role, object::Model, prelude::*};

/// The line of a value, and of each value inside it by key or index.
#[derive(Clone, Debug, Default)]
pub struct Lines {
    pub line: usize,
    pub inside: BTreeMap<String, Lines>,
}

/// An object as the user wrote it.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub object: Object,
    pub origin: Origin,
    /// What its renderer has changed in it, for every report.
    pub notes: Vec<String>,
    /// The words in it that were encrypted in Git, or come from a Secret. Those of a Secret are not listed.
    pub secrets: Vec<String>,
    /// What a file holds, where `object` came from one.
    pub written: Option<Written>,
}

/// An object as text, with the line of each value in the order of a walk.
#[derive(Clone, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Written {
    json: Model,
    #[serde(skip)]
    pub(super) lines: Arc<[u32]>,
}

impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("…")
    }
}

impl Written {
    fn new(object: &Object, lines: Vec<u32>) -> Self {
        Self {
            json: object.model(),
            lines: lines.into(),
        }
    }

    fn parse(&self) -> Value {
        serde_json::from_str(self.json.get()).unwrap_or_default()
    }
}

/// A manifest at rest. As text it takes a tenth of the memory, and a sync rests most of the time.
#[derive(Clone, Debug)]
pub struct Packed {
    pub object: Written,
    pub origin: Origin,
    pub notes: Vec<String>,
    pub secrets: Vec<String>,
}

impl Packed {
    pub fn json(&self) -> &str {
        self.object.json.get()
    }

    /// Far cheaper than to unpack it.
    pub fn kind(&self) -> Option<Kind> {
        serde_json::from_str(self.json()).ok()
    }

    pub(super) fn aside(&self) -> Option<(Manifest, Role)> {
        let manifest = Role::may_differ(self.json()).then(|| self.unpack())?;
        let role = Role::of(&manifest.object);
        (role != Role::Object).then_some((manifest, role))
    }

    pub fn unpack(&self) -> Manifest {
        Manifest {
            object: Object::new(self.object.parse()),
            origin: self.origin.clone(),
            notes: self.notes.clone(),
            secrets: self.secrets.clone(),
            written: Some(self.object.clone()),
        }
    }
}

/// The values inside a value, each with its key or index.
fn inside(value: &Value) -> impl Iterator<Item = (String, &Value)> {
    let fields = value.as_object().into_iter().flatten();
    let entries = fields.map(|(key, inner)| (key.clone(), inner));
    let items = value.items().iter().enumerate();
    entries.chain(items.map(|(index, inner)| (index.to_string(), inner)))
}

impl Lines {
    fn flatten(&self, value: &Value, into: &mut Vec<u32>) {
        into.push(self.line.try_into().unwrap_or_default());
        for (key, inner) in inside(value) {
            self.inside
                .get(&key)
                .unwrap_or(&Self::default())
                .flatten(inner, into);
        }
    }

    fn inflate(value: &Value, flat: &mut std::slice::Iter<u32>) -> Self {
        Self {
            line: flat.next().map_or(0, |line| *line as usize),
            inside: inside(value)
                .map(|(key, inner)| (key, Self::inflate(inner, flat)))
                .collect(),
        }
    }
}

impl Manifest {
    pub fn new(object: Object, origin: Origin) -> Self {
        Self {
            object,
            origin,
            notes: Vec::new(),
            secrets: Vec::new(),
            written: None,
        }
    }

    pub fn in_file(object: Object, origin: Origin, lines: &Lines) -> Self {
        let mut flat = Vec::new();
        lines.flatten(&object, &mut flat);
        Self {
            written: Some(Written::new(&object, flat)),
            ..Self::new(object, origin)
        }
    }

    /// What its object is best shelved by.
    pub fn model(&self) -> Option<&Model> {
        self.written.as_ref().map(|written| &written.json)
    }

    pub fn shelve(&mut self) {
        self.object = self.object.shelved_whole(self.model());
    }

    /// One that came from a file is packed as it was written.
    pub fn pack(self) -> Packed {
        Packed {
            object: self
                .written
                .unwrap_or_else(|| Written::new(&self.object, Vec::new())),
            origin: self.origin,
            notes: self.notes,
            secrets: self.secrets,
        }
    }

    /// Attributes a finding to this object.
    pub fn blame(&self, mut finding: Finding) -> Finding {
        // The details may quote the live object, whose secrets are not known.
        if !self.secrets.is_empty() {
            let mask = Mask::new(&self.secrets);
            finding.cause = mask.hide(&finding.cause);
            finding.remedy = finding.remedy.map(|remedy| mask.hide(&remedy));
            finding.details.clear();
        }
        finding.at(self.origin.clone()).on(self.object.id())
    }

    /// Why it is left out, if it is.
    pub fn omission(&self) -> Option<Finding> {
        let Role::Omitted(mark) = Role::of(&self.object) else {
            return None;
        };
        Some(
            self.blame(Reason::Ignored.finding(format!("it is not applied or run: it has {mark}"))),
        )
    }

    pub fn duplicate_of(&self, other: &Self) -> Finding {
        let cause = format!("duplicate object: it is also at {}", other.origin);
        let remedy = "keep one of the two";
        self.blame(Reason::DuplicateObject.finding(cause).remedy(remedy))
    }

    /// Attributes a finding to a field, or to as much of its path as was written. The path is in
    /// either of the server's forms: `spec.ports[0].name` or `.spec.ports[port=80].name`.
    pub fn blame_field(&self, path: &str, finding: Finding) -> Finding {
        let parsed = self.written.as_ref().map(Written::parse);
        let written = parsed.unwrap_or_default();
        let all = Lines::inflate(
            &written,
            &mut self
                .written
                .as_ref()
                .map_or([].iter(), |written| written.lines.iter()),
        );
        let (mut value, mut lines, mut rest) = (&written, &all, path);
        let mut line = self.origin.line;
        while let Some((key, inner, after)) = step_into(value, rest) {
            let Some(inner_lines) = lines.inside.get(&key).filter(|lines| lines.line > 0) else {
                break;
            };
            (value, lines, rest, line) = (inner, inner_lines, after, Some(inner_lines.line));
        }
        self.blame(finding.at(Origin {
            file: self.origin.file.clone(),
            line,
        }))
    }
}

/// The object without the field at a path in the server's form.
pub fn without_field(object: &Object, path: &str) -> Object {
    fn remove(value: &mut Value, path: &str) {
        let Some((key, rest)) = step_into(value, path).map(|(key, _, rest)| (key, rest)) else {
            return;
        };
        match (value, key.parse::<usize>()) {
            (Value::Array(items), Ok(index)) if rest.is_empty() => drop(items.remove(index)),
            (Value::Array(items), Ok(index)) => remove(&mut items[index], rest),
            (map, _) if rest.is_empty() => map.forget(&key),
            (map, _) => remove(&mut map[key], rest),
        }
    }
    object.edit(|body| remove(body, path))
}

/// Follows the first segment of a path: its key or index, its value, and the rest of the path.
fn step_into<'v, 'p>(value: &'v Value, path: &'p str) -> Option<(String, &'v Value, &'p str)> {
    if let Some((inside, rest)) = path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        if let Some(inner) = value.get(inside) {
            return Some((inside.to_owned(), inner, rest));
        }
        let is_named = |item: &Value| {
            let mut pairs = inside.split(',').filter_map(|pair| pair.split_once('='));
            pairs.all(|(key, wanted)| {
                item.get(key).is_none_or(|value| {
                    value.to_string().trim_matches('"') == wanted.trim_matches('"')
                })
            })
        };
        let position = inside.parse().ok();
        let index = position.or_else(|| value.items().iter().position(is_named))?;
        return Some((index.to_string(), value.get(index)?, rest));
    }
    // A key may itself hold dots, as labels do, so the longest one that fits wins.
    let path = path.trim_start_matches('.');
    let fits = value.as_object()?.iter().filter_map(|(key, inner)| {
        let rest = path.strip_prefix(key.as_str())?;
        (rest.is_empty() || rest.starts_with(['.', '['])).then(|| (key.clone(), inner, rest))
    });
    fits.max_by_key(|(key, ..)| key.len())
}
