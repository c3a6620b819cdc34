//! Loads YAML and JSON documents, with the line of every value.

use std::collections::HashMap;

use granit_parser::{Event, Parser, ScalarStyle, StrInput, Tag};
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::scalar;
use crate::model::{Lines, json::RESERVED_KEY, prelude::*};

const MAX_DEPTH: usize = 100;
/// What a file's aliases may add up to, in values and in MiB of text.
const MAX_ALIASED: (usize, usize) = (100_000, 8);
/// Stands in for a lone `-` in a flow collection, which kubectl accepts and YAML 1.2 does not.
/// Unicode reserves this code point for a program's internal use.
const DASH: &str = "\u{fdd0}";

#[derive(Clone)]
pub struct Node {
    pub value: Value,
    pub lines: Lines,
}

/// The documents that are not empty.
pub fn documents(file: &str, text: &str) -> Result<Vec<Node>, Finding> {
    let mut documents = Vec::new();
    each_document(file, text, |document| documents.push(document)).map(|()| documents)
}

/// As `documents`, one at a time. Those before a fault have been taken by then.
pub fn each_document(file: &str, text: &str, take: impl FnMut(Node)) -> Result<(), Finding> {
    load(file, text, false, take)
}

/// As `documents`, for a program's output. Of two equal keys the last counts, as it does for Helm.
pub fn generated(file: &str, text: &str) -> Result<Vec<Node>, Finding> {
    let mut documents = Vec::new();
    load(file, text, true, |document| documents.push(document)).map(|()| documents)
}

fn load(
    file: &str,
    text: &str,
    is_lenient: bool,
    mut take: impl FnMut(Node),
) -> Result<(), Finding> {
    let is_marker = |line: &str| {
        ["<<<<<<<", ">>>>>>>"]
            .iter()
            .any(|marker| line.starts_with(marker))
            || line == "======="
    };
    if let Some(index) = text.lines().position(is_marker) {
        return Err(Reason::InvalidYaml
            .finding("merge conflict marker")
            .at(Origin::line(file, index + 1))
            .remedy("resolve the conflict"));
    }
    let text = hide_dashes(text);
    let mut lines_before = 0;
    for piece in json_values(&text).unwrap_or_else(|| vec![&text]) {
        let options = granit_parser::options! { emit_comments: false };
        let parser = Parser::new_from_str_with_options(piece, options);
        let mut loader = Loader {
            parser,
            file,
            text: &text,
            is_lenient,
            lines_before,
            anchors: HashMap::new(),
            loaded: Size::default(),
            aliased: Size::default(),
            deepest: 0,
        };
        while let Some((event, line)) = loader.next()? {
            if event.is_node() {
                let document = loader.node(event, line, 0)?;
                if !document.value.is_null() {
                    take(document);
                }
            }
        }
        lines_before += piece.matches('\n').count();
    }
    Ok(())
}

/// The texts of JSON objects that follow each other with nothing between them.
fn json_values(text: &str) -> Option<Vec<&str>> {
    text.trim_start().starts_with('{').then_some(())?;
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut values, mut start) = (Vec::new(), 0);
    while let Some(value) = stream.next() {
        value.ok()?;
        values.push(&text[std::mem::replace(&mut start, stream.byte_offset())..start]);
    }
    Some(values)
}

fn hide_dashes(text: &str) -> String {
    let (mut hidden, mut start) = (String::with_capacity(text.len()), 0);
    for (at, _) in text.match_indices('-') {
        if text[at + 1..].starts_with([',', ']', '}'])
            && text[..at].ends_with([' ', '\n', '[', ','])
        {
            hidden.extend([&text[start..at], DASH]);
            start = at + 1;
        }
    }
    hidden + &text[start..]
}

#[derive(Clone, Copy, Default)]
struct Size {
    values: usize,
    bytes: usize,
}

impl Size {
    fn add(&mut self, other: Self) {
        self.values += other.values;
        self.bytes += other.bytes;
    }
}

struct Anchored {
    node: Node,
    size: Size,
    height: usize,
}

struct Loader<'a> {
    parser: Parser<'a, StrInput<'a>>,
    file: &'a str,
    text: &'a str,
    is_lenient: bool,
    lines_before: usize,
    anchors: HashMap<usize, Anchored>,
    loaded: Size,
    aliased: Size,
    /// The greatest depth reached inside the node that is being loaded.
    deepest: usize,
}

impl<'a> Loader<'a> {
    fn fault(&self, line: usize, cause: impl Into<String>) -> Finding {
        Reason::InvalidYaml
            .finding(cause)
            .at(Origin::line(self.file, line))
    }

    fn next(&mut self) -> Result<Option<(Event<'a>, usize)>, Finding> {
        match self.parser.next().transpose() {
            Ok(next) => {
                Ok(next.map(|(event, span)| (event, self.lines_before + span.start.line())))
            }
            Err(error) => {
                let line = self.lines_before + error.marker().line();
                let column = error.marker().col() + 1;
                match error.kind() {
                    granit_parser::ErrorKind::RecursionLimitExceeded => Err(self.too_deep(line)),
                    _ => {
                        Err(self
                            .syntax_error(line, &format!("at column {column}: {}", error.info())))
                    }
                }
            }
        }
    }

    /// A no-break space comes with text pasted from a page, and cannot be seen.
    fn syntax_error(&self, line: usize, explanation: &str) -> Finding {
        let fault = self.fault(line, format!("syntax error {explanation}"));
        let mut near = (1..=line)
            .zip(self.text.lines())
            .skip(line.saturating_sub(2));
        match near.find(|(_, text)| text.contains('\u{a0}')) {
            Some((line, _)) => fault.remedy(format!(
                "replace the no-break space on line {line} with a plain one"
            )),
            None => fault,
        }
    }

    fn too_deep(&self, line: usize) -> Finding {
        self.fault(
            line,
            format!("it is nested deeper than the limit of {MAX_DEPTH} levels"),
        )
    }

    /// The next node of the collection at `depth`, or `None` at its end.
    fn child(&mut self, depth: usize) -> Result<Option<Node>, Finding> {
        self.next()?
            .filter(|(event, _)| event.is_node())
            .map(|(event, line)| self.node(event, line, depth + 1))
            .transpose()
    }

    fn node(&mut self, event: Event<'a>, line: usize, depth: usize) -> Result<Node, Finding> {
        if depth > MAX_DEPTH {
            return Err(self.too_deep(line));
        }
        let anchor = event.anchor_id();
        let before = self.loaded;
        let outer_deepest = std::mem::replace(&mut self.deepest, depth);
        let mut node = Node {
            value: Value::Null,
            lines: Lines {
                line,
                ..Lines::default()
            },
        };
        self.loaded.values += 1;
        match event {
            Event::Scalar {
                value, style, tag, ..
            } => {
                let is_plain = matches!(style, ScalarStyle::Plain { .. });
                node.value = self.scalar(&value, is_plain, tag.as_deref(), line)?;
            }
            Event::SequenceStart { .. } => {
                let mut items = Vec::new();
                while let Some(item) = self.child(depth)? {
                    node.lines
                        .inside
                        .insert(items.len().to_string(), item.lines);
                    items.push(item.value);
                }
                node.value = items.into();
            }
            Event::MappingStart { .. } => node.value = self.mapping(&mut node.lines, depth)?.into(),
            other => node = self.alias(other.alias_id(), line, depth)?,
        }
        if let Some(id) = anchor {
            // Anchors inside each other are each kept whole, so they count like aliases.
            let size = Size {
                values: self.loaded.values - before.values,
                bytes: self.loaded.bytes - before.bytes,
            };
            self.expand(size, line)?;
            let (node, height) = (node.clone(), self.deepest - depth);
            self.anchors.insert(id, Anchored { node, size, height });
        }
        self.deepest = self.deepest.max(outer_deepest);
        Ok(node)
    }

    fn scalar(
        &mut self,
        text: &str,
        is_plain: bool,
        tag: Option<&Tag>,
        line: usize,
    ) -> Result<Value, Finding> {
        self.loaded.bytes += text.len();
        let standard = tag.map(|tag| tag.suffix_in_namespace("tag:yaml.org,2002:"));
        if matches!(text, "" | "~") && is_plain && standard == Some(None) {
            let cause = "a value that starts with ! is read as a tag, and would be empty";
            return Err(self.fault(line, cause).remedy("put it in quotes"));
        }
        let tag = standard.map(|suffix| suffix.unwrap_or("str".into()));
        let resolved = scalar::resolve(&text.replace(DASH, "-"), is_plain, tag.as_deref());
        resolved.map_err(|cause| self.fault(line, cause))
    }

    fn alias(&mut self, id: Option<usize>, line: usize, depth: usize) -> Result<Node, Finding> {
        let Some((id, &Anchored { size, height, .. })) =
            id.and_then(|id| Some((id, self.anchors.get(&id)?)))
        else {
            return Err(self.fault(line, "an alias refers to a value that contains it"));
        };
        self.deepest = depth + height;
        if self.deepest > MAX_DEPTH {
            return Err(self.too_deep(line));
        }
        self.expand(size, line)?;
        self.loaded.add(size);
        Ok(self.anchors[&id].node.clone())
    }

    fn expand(&mut self, size: Size, line: usize) -> Result<(), Finding> {
        let (values, mib) = MAX_ALIASED;
        self.aliased.add(size);
        if self.aliased.values > values || self.aliased.bytes > mib << 20 {
            return Err(self.fault(
                line,
                format!(
                    "its anchors and aliases expand past the limit of {values} values or {mib} MiB"
                ),
            ));
        }
        Ok(())
    }

    fn mapping(&mut self, lines: &mut Lines, depth: usize) -> Result<Map<String, Value>, Finding> {
        let (mut map, mut written) = (Map::new(), HashMap::new());
        while let Some((event, line)) = self.next()?.filter(|(event, _)| event.is_node()) {
            let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
            let key = match self.node(event, line, depth + 1)?.value {
                Value::String(key) if key == RESERVED_KEY => {
                    let fault = self.fault(line, format!("the key {key:?} is reserved"));
                    return Err(fault.remedy("give it another name"));
                }
                Value::String(key) => key,
                key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
                _ => {
                    let remedy = "put it in quotes; a template has to be rendered first";
                    return Err(self.fault(line, "a key is not text").remedy(remedy));
                }
            };
            let Some(node) = self.child(depth)? else {
                break;
            };
            if is_merge {
                merge(node, &mut map, lines)
                    .ok_or_else(|| self.fault(line, "<< needs a map, or a list of maps"))?;
                continue;
            }
            if let Some(first) = written
                .insert(key.clone(), line)
                .filter(|_| !self.is_lenient)
            {
                let fault = self.fault(
                    line,
                    format!("duplicate key {key:?}: it is also on line {first}"),
                );
                return Err(fault.remedy("keep one of the two, or put --- between two objects"));
            }
            lines
                .inside
                .insert(key.clone(), Lines { line, ..node.lines });
            map.insert(key, node.value);
        }
        Ok(map)
    }
}

/// As in kubectl, a merge overrides the keys above it, and the first map of a list wins.
fn merge(mut source: Node, map: &mut Map<String, Value>, lines: &mut Lines) -> Option<()> {
    match source.value {
        Value::Object(entries) => {
            map.extend(entries);
            lines.inside.extend(source.lines.inside);
            Some(())
        }
        Value::Array(items) => {
            items
                .into_iter()
                .enumerate()
                .rev()
                .try_for_each(|(index, value)| {
                    let item = Node {
                        value,
                        lines: source.lines.inside.remove(&index.to_string())?,
                    };
                    item.value.is_object().then(|| merge(item, map, lines))?
                })
        }
        _ => None,
    }
}
