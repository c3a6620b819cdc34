//! Finds every unknown field of a manifest. The server stops at the first, and cannot say where
//! the field would have been right.

use std::collections::VecDeque;

use serde_json::{Map, Value};

use crate::model::{finding::nearest, prelude::*};

/// How many of a schema's fields are searched for a name, and how many places are told.
const SEARCH: (usize, usize) = (50_000, 4);

/// An OpenAPI schema, and the definitions that it refers to.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    root: &'a Value,
    definitions: &'a Value,
}

impl<'a> Schema<'a> {
    /// A kind's schema in the server's document for its API version.
    pub fn published(document: &'a Value, kind: &Kind) -> Option<Self> {
        let definitions = &document["components"]["schemas"];
        let names_it = |gvk: &Value| gvk["kind"] == *kind.name && gvk["group"] == kind.group();
        let root = definitions.as_object()?.values().find(|schema| {
            let kinds = schema["x-kubernetes-group-version-kind"].items();
            kinds.iter().any(names_it)
        })?;
        Some(Self { root, definitions })
    }

    /// A kind's schema in the CRD that defines it.
    pub fn defined(crd: &'a Value, kind: &Kind) -> Option<Self> {
        let version = crd["spec"]["versions"]
            .items()
            .iter()
            .find(|version| kind.api_version.rsplit('/').next() == version["name"].as_str())?;
        Some(Self {
            root: &version["schema"]["openAPIV3Schema"],
            definitions: &Value::Null,
        })
    }

    pub fn unknown_fields(self, manifest: &Manifest) -> Vec<Finding> {
        let mut unknown = Vec::new();
        self.walk(self.root, &manifest.object, "", &mut unknown);
        let finding = |(path, key, siblings): (String, &str, &Map<String, Value>)| {
            let remedy = match (
                &self.places(key)[..],
                nearest(key, siblings.keys().map(String::as_str)),
            ) {
                ([], Some(nearest)) => format!("did you mean {nearest}?"),
                ([], None) => "remove it: the schema has no field of that name".to_owned(),
                (places, _) => format!("the schema has that field at {}", list(places)),
            };
            let cause = format!("unknown field {}", &path[1..]);
            manifest.blame_field(&path, Reason::UnknownField.finding(cause).remedy(remedy))
        };
        let mut findings: Vec<_> = unknown.into_iter().map(finding).collect();
        findings.sort_by_key(|finding| finding.origin.as_ref().and_then(|origin| origin.line));
        findings
    }

    /// Removes the keys without a value, apart from those where `null` is a value.
    pub fn drop_blanks(self, body: &mut Value) {
        self.drop_blanks_in(self.root, body);
    }

    fn drop_blanks_in(self, schema: &'a Value, value: &mut Value) {
        let schema = self.resolve(schema);
        for item in value.as_array_mut().into_iter().flatten() {
            self.drop_blanks_in(&schema["items"], item);
        }
        let Some(map) = value.as_object_mut() else {
            return;
        };
        map.retain(|key, inner| {
            let known = schema["properties"].get(key);
            let Some(known) = known.or(schema.get("additionalProperties")) else {
                return true;
            };
            self.drop_blanks_in(known, inner);
            !inner.is_null() || !known.is_object() || known["nullable"] == true
        });
    }

    fn resolve(self, schema: &'a Value) -> &'a Value {
        let reference = schema["$ref"]
            .as_str()
            .or(schema["allOf"][0]["$ref"].as_str());
        reference
            .and_then(|path| path.rsplit('/').next())
            .map_or(schema, |name| &self.definitions[name])
    }

    fn walk<'v>(
        self,
        schema: &'a Value,
        value: &'v Value,
        path: &str,
        into: &mut Vec<(String, &'v str, &'a Map<String, Value>)>,
    ) {
        let schema = self.resolve(schema);
        for (index, item) in value.items().iter().enumerate() {
            self.walk(&schema["items"], item, &format!("{path}[{index}]"), into);
        }
        let is_resource = path.is_empty() || schema["x-kubernetes-embedded-resource"] == true;
        let is_open = schema["x-kubernetes-preserve-unknown-fields"] == true
            || !schema["additionalProperties"].is_null();
        for (key, inner) in value.as_object().into_iter().flatten() {
            let path = format!("{path}.{key}");
            match (
                schema["properties"].get(key),
                schema["properties"].as_object(),
            ) {
                // A CRD leaves these to the server, which knows them for every kind.
                _ if is_resource
                    && self.definitions.is_null()
                    && ["apiVersion", "kind", "metadata"].contains(&key.as_str()) => {}
                (Some(known), _) => self.walk(known, inner, &path, into),
                (None, Some(siblings)) if !is_open => into.push((path, key, siblings)),
                (None, _) => self.walk(&schema["additionalProperties"], inner, &path, into),
            }
        }
    }

    /// The paths of the fields with a name, shallowest first.
    fn places(self, name: &str) -> Vec<String> {
        let (mut places, mut queue) = (Vec::new(), VecDeque::from([(String::new(), self.root)]));
        for _ in 0..SEARCH.0 {
            let Some((path, schema)) = queue.pop_front().filter(|_| places.len() < SEARCH.1) else {
                break;
            };
            let schema = self.resolve(schema);
            queue.extend(
                schema
                    .get("items")
                    .map(|items| (format!("{path}[]"), items)),
            );
            for (key, inner) in schema["properties"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| *key != "status")
            {
                let path = if path.is_empty() {
                    key.clone()
                } else {
                    format!("{path}.{key}")
                };
                places.extend((key == name).then(|| path.clone()));
                queue.push_back((path, inner));
            }
        }
        places
    }
}
