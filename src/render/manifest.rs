//! Checks what can be known of a document without a cluster.

use serde_json::Value;

use super::{hooks, yaml::Node};
use crate::model::{
    Lines, Role, json, marks, policy::Policy, prelude::*, secret, settings::is_dns_label,
};

const NO_VARIABLES: &str = "write its value, or define it in the GitSync's postBuild";

/// The path of a field, and what is wrong with it.
type Fault = (String, Finding);

pub fn is_meant_as_one(document: &Node) -> bool {
    let is_marked = |value: &Value| {
        value.as_object().is_some_and(|map| {
            map.keys().any(|key| {
                ["apiVersion", "kind"]
                    .iter()
                    .any(|known| key.eq_ignore_ascii_case(known))
            })
        })
    };
    is_marked(&document.value) || document.value.items().iter().any(is_marked)
}

/// The note for a file in which no document is meant as a manifest.
pub fn skipped(file: &str) -> Finding {
    let note = Reason::Ignored.finding("skipped: it has neither apiVersion nor kind");
    note.at(Origin::file(file))
}

/// Adds a document's objects, or its problems.
pub fn collect(
    file: &str,
    Node { value, mut lines }: Node,
    manifests: &mut Vec<Manifest>,
    problems: &mut Vec<Finding>,
) {
    let origin = Origin::line(file, lines.line);
    if !value.is_object() {
        return problems.push(
            Reason::InvalidManifest
                .finding("the document is not an object")
                .at(origin)
                .remedy("separate objects with ---, or put them in a kind: List"),
        );
    }
    if let Some(items) = items(&value, &mut lines) {
        for item in items {
            collect(file, item, manifests, problems);
        }
        return;
    }

    let mut object = Object::new(value);
    if marks::is_local(&object) {
        return;
    }
    if let Some(name) = hooks::provisional_name(&object, manifests) {
        object.body_mut()["metadata"]["name"] = name.into();
    }
    let mut faults: Vec<Fault> = identity(&object).into_iter().collect();
    let is_identified = faults.is_empty();
    if is_identified && !matches!(Role::of(&object), Role::Omitted(_)) {
        contents(object.body_mut(), &mut faults);
        let unfollowed = marks::faults(&object).into_iter();
        faults.extend(unfollowed.map(|(mark, fault)| (mark.path(), fault)));
    }
    let manifest = Manifest::in_file(object, origin, &lines);
    for (path, finding) in &faults {
        let finding = manifest.blame_field(path, finding.clone());
        problems.push(Finding {
            object: finding.object.clone().filter(|_| is_identified),
            ..finding
        });
    }
    manifests.extend(faults.is_empty().then_some(manifest));
}

/// The items of a list. Those of a `PodList`, say, need not repeat their kind.
fn items(list: &Value, lines: &mut Lines) -> Option<Vec<Node>> {
    let kind = list["kind"].text().strip_suffix("List")?;
    let items = list
        .get("items")
        .filter(|items| items.is_array() || items.is_null())?;
    let mut lines = lines.inside.remove("items").unwrap_or_default().inside;
    let node = |(index, mut value): (usize, Value)| {
        let is_bare = value["kind"].is_null() && value["apiVersion"].is_null();
        if value.is_object() && is_bare && !kind.is_empty() {
            value["kind"] = kind.into();
            value["apiVersion"] = list["apiVersion"].clone();
        }
        let lines = lines.remove(&index.to_string()).unwrap_or_default();
        Node { value, lines }
    };
    let items = items.items();
    Some(items.iter().cloned().enumerate().map(node).collect())
}

fn identity(body: &Value) -> Option<Fault> {
    let fault = |path: &str, cause: String, remedy: &str| {
        let finding = Reason::InvalidManifest.finding(cause).remedy(remedy);
        Some((path.to_owned(), finding))
    };
    let paths = ["apiVersion", "kind", "metadata.name", "metadata.namespace"];
    let [version, kind, name, namespace] = paths.map(|path| json::at(body, path));
    for (path, value) in paths.into_iter().zip([version, kind, name, namespace]) {
        if !value.is_null() && !value.is_string() {
            let cause = format!("{path} is {}, not a string", describe(value));
            return fault(path, cause, "put it in quotes");
        }
        if value.text().is_empty() && path != "metadata.namespace" {
            let subject = kind.as_str().filter(|kind| !kind.is_empty());
            let cause = format!("the {} has no {path}", subject.unwrap_or("object"));
            let remedy = "every object needs apiVersion, kind and metadata.name";
            return fault(path, cause, remedy);
        }
    }
    let is_segment = |text: &str| !matches!(text, "" | "." | "..") && !text.contains(['/', '%']);
    if !version.text().splitn(2, '/').all(is_segment) {
        let cause = format!("the apiVersion {version} is not valid");
        return fault("apiVersion", cause, "write GROUP/VERSION, or v1");
    }
    if !is_segment(name.text()) {
        let cause = format!("the name {name} is not valid");
        return fault("metadata.name", cause, "leave out / and %");
    }
    // The server takes such a name for a role or a binding, which would replace the one that Flux made.
    for (path, value) in [("metadata.name", name), ("metadata.namespace", namespace)] {
        if value.text().contains("${") {
            let cause = format!("{path} has a variable: {value}");
            return fault(path, cause, NO_VARIABLES);
        }
    }
    if !namespace.text().is_empty() && !is_dns_label(namespace.text()) {
        let cause = format!("the namespace {namespace} is not valid");
        let remedy = "use at most 63 lower-case letters, digits and inner hyphens";
        return fault("metadata.namespace", cause, remedy);
    }
    None
}

fn contents(body: &mut Value, faults: &mut Vec<Fault>) {
    metadata(body, "", faults);
    let head = Object::new(serde_json::json!({
        "apiVersion": body["apiVersion"],
        "kind": body["kind"],
        "metadata": body["metadata"],
    }));
    if faults.is_empty() {
        let broken = Policy::default().read(&head).1.into_iter();
        faults
            .extend(broken.map(|(key, finding)| (format!("metadata.annotations[{key}]"), finding)));
    }
    if matches!(head.group_kind().0, "apps" | "batch") {
        let claims = (0..body["spec"]["volumeClaimTemplates"].items().len())
            .map(|n| format!("/spec/volumeClaimTemplates/{n}"));
        let pods = [
            "/spec/template",
            "/spec/jobTemplate",
            "/spec/jobTemplate/spec/template",
        ]
        .map(str::to_owned);
        for pointer in pods.into_iter().chain(claims) {
            let path = pointer[1..]
                .split('/')
                .map(|key| {
                    key.parse::<usize>()
                        .map_or(format!(".{key}"), |n| format!("[{n}]"))
                })
                .collect::<String>();
            body.pointer_mut(&pointer)
                .into_iter()
                .for_each(|template| metadata(template, &format!("{}.", &path[1..]), faults));
        }
    }
    if head.is(&Kind::SECRET) {
        // The server would quote these values in its refusal.
        strings(body.get_mut("stringData"), "stringData", faults);
        strings(body.get_mut("data"), "data", faults);
        for (key, value) in body["data"].as_object().into_iter().flatten() {
            if secret::decode(value.text()).is_none() {
                faults.push((format!("data[{key}]"), not_base64(key, value.text())));
            }
        }
    }
}

fn not_base64(key: &str, value: &str) -> Finding {
    let name = value
        .strip_prefix("${")
        .and_then(|rest| rest.strip_suffix('}'));
    let is_name = |name: &&str| name.chars().all(|c| c.is_alphanumeric() || c == '_');
    match name.filter(is_name) {
        Some(_) => Reason::InvalidManifest
            .finding(format!("data[{key}] is the variable {value}"))
            .remedy(NO_VARIABLES),
        None => Reason::InvalidManifest
            .finding(format!("data[{key}] is not base64"))
            .remedy("encode it, or move it to stringData"),
    }
}

/// `prefix` is the path of a template, and empty for the object itself.
fn metadata(holder: &mut Value, prefix: &str, faults: &mut Vec<Fault>) {
    for field in ["labels", "annotations"] {
        let path = format!("{prefix}metadata.{field}");
        strings(
            holder
                .get_mut("metadata")
                .and_then(|metadata| metadata.get_mut(field)),
            &path,
            faults,
        );
        let entries = holder["metadata"][field].as_object();
        let keys = entries.into_iter().flat_map(|map| map.keys());
        for key in keys.filter(|key| Policy::is_known(key) && path != "metadata.annotations") {
            let finding = Reason::InvalidManifest.finding(format!("{key} has no effect in {path}"));
            faults.push((
                format!("{path}[{key}]"),
                finding.remedy("move it to the object's own metadata.annotations"),
            ));
        }
    }
}

/// Demands a map of strings. A key without a value has the empty string.
fn strings(map: Option<&mut Value>, path: &str, faults: &mut Vec<Fault>) {
    match map {
        None | Some(Value::Null) => {}
        Some(Value::Object(map)) => {
            for (key, value) in map.iter_mut().filter(|(_, value)| !value.is_string()) {
                if value.is_null() {
                    *value = "".into();
                } else {
                    let cause = format!("{path}[{key}] is {}, not a string", describe(value));
                    let finding = Reason::InvalidManifest.finding(cause);
                    faults.push((format!("{path}[{key}]"), finding.remedy("put it in quotes")));
                }
            }
        }
        Some(other) => faults.push((
            path.to_owned(),
            Reason::InvalidManifest
                .finding(format!("{path} is {}, not a map", describe(other)))
                .remedy("write one key: value on each line"),
        )),
    }
}

fn describe(value: &Value) -> &'static str {
    match value {
        Value::Null => "empty",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "a map",
    }
}
