//! Checks what can be known of a document without a cluster.

use serde_json::Value;

use super::{hooks, yaml::Node};
use crate::model::{
    Finding, Json, Kind, Manifest, Object, Origin, Role, marks, policy::Policy, secret,
    settings::is_dns_label,
};

const NO_VARIABLES: &str = "write its value; repot fills in no variables";

/// The path of a field, and what is wrong with it.
type Fault = (String, Finding);

pub fn is_meant_as_one(document: &Node) -> bool {
    let is_marked = |value: &Value| {
        value.as_object().is_some_and(|map| {
            map.keys().any(|key| {
                ["apiVersion", "kind"]
                    .iter()
                    .any(|it| key.eq_ignore_ascii_case(it))
            })
        })
    };
    is_marked(&document.value) || document.value.items().iter().any(is_marked)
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
            Finding::new("the document is not an object")
                .at(origin)
                .remedy("separate objects with ---, or put them in a kind: List"),
        );
    }
    if let Some(kind) = value["kind"].text().strip_suffix("List").map(str::to_owned)
        && let Some(items) = value
            .get("items")
            .filter(|it| it.is_array() || it.is_null())
    {
        let mut item_lines = lines.inside.remove("items").unwrap_or_default().inside;
        for (index, mut item) in items.items().iter().cloned().enumerate() {
            if item.is_object()
                && item["kind"].is_null()
                && item["apiVersion"].is_null()
                && !kind.is_empty()
            {
                item["kind"] = kind.as_str().into();
                item["apiVersion"] = value["apiVersion"].clone();
            }
            collect(
                file,
                Node {
                    value: item,
                    lines: item_lines.remove(&index.to_string()).unwrap_or_default(),
                },
                manifests,
                problems,
            );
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

fn identity(body: &Value) -> Option<Fault> {
    let fault = |path: &str, cause: String, remedy: &str| {
        Some((path.to_owned(), Finding::new(cause).remedy(remedy)))
    };
    let (version, name, namespace) = (
        &body["apiVersion"],
        &body["metadata"]["name"],
        &body["metadata"]["namespace"],
    );
    for (path, value) in [
        ("apiVersion", version),
        ("kind", &body["kind"]),
        ("metadata.name", name),
        ("metadata.namespace", namespace),
    ] {
        if !value.is_null() && !value.is_string() {
            return fault(
                path,
                format!("{path} is {}, not a string", describe(value)),
                "put it in quotes",
            );
        }
        if value.text().is_empty() && path != "metadata.namespace" {
            let subject = body["kind"]
                .as_str()
                .filter(|it| !it.is_empty())
                .unwrap_or("object");
            return fault(
                path,
                format!("the {subject} has no {path}"),
                "every object needs apiVersion, kind and metadata.name",
            );
        }
    }
    let is_segment = |text: &str| !matches!(text, "" | "." | "..") && !text.contains(['/', '%']);
    if !version.text().splitn(2, '/').all(is_segment) {
        return fault(
            "apiVersion",
            format!("the apiVersion {version} is not valid"),
            "write GROUP/VERSION, or v1",
        );
    }
    if !is_segment(name.text()) {
        return fault(
            "metadata.name",
            format!("the name {name} is not valid"),
            "leave out / and %",
        );
    }
    // The server takes such a name for a role or a binding, which would replace the one that Flux made.
    for (path, value) in [("metadata.name", name), ("metadata.namespace", namespace)] {
        if value.text().contains("${") {
            return fault(
                path,
                format!("{path} has a variable: {value}"),
                NO_VARIABLES,
            );
        }
    }
    if !namespace.text().is_empty() && !is_dns_label(namespace.text()) {
        return fault(
            "metadata.namespace",
            format!("the namespace {namespace} is not valid"),
            "use at most 63 lower-case letters, digits and inner hyphens",
        );
    }
    None
}

fn contents(body: &mut Value, faults: &mut Vec<Fault>) {
    metadata(body, "", faults);
    let head = Object::new(
        serde_json::json!({"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": body["metadata"]}),
    );
    if faults.is_empty() {
        faults.extend(
            Policy::default()
                .read(&head)
                .1
                .into_iter()
                .map(|(key, finding)| (format!("metadata.annotations[{key}]"), finding)),
        );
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
    let name = value.strip_prefix("${").and_then(|it| it.strip_suffix('}'));
    let is_name = |name: &&str| name.chars().all(|it| it.is_alphanumeric() || it == '_');
    match name.filter(is_name) {
        Some(_) => {
            Finding::new(format!("data[{key}] is the variable {value}")).remedy(NO_VARIABLES)
        }
        None => Finding::new(format!("data[{key}] is not base64"))
            .remedy("encode it, or move it to stringData"),
    }
}

/// `prefix` is the path of a template, and empty for the object itself.
fn metadata(holder: &mut Value, prefix: &str, faults: &mut Vec<Fault>) {
    for field in ["labels", "annotations"] {
        let path = format!("{prefix}metadata.{field}");
        strings(
            holder.get_mut("metadata").and_then(|it| it.get_mut(field)),
            &path,
            faults,
        );
        let keys = holder["metadata"][field]
            .as_object()
            .into_iter()
            .flat_map(|map| map.keys());
        for key in keys.filter(|key| Policy::is_known(key) && path != "metadata.annotations") {
            let finding = Finding::new(format!("{key} has no effect in {path}"));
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
                    let finding = Finding::new(format!(
                        "{path}[{key}] is {}, not a string",
                        describe(value)
                    ));
                    faults.push((format!("{path}[{key}]"), finding.remedy("put it in quotes")));
                }
            }
        }
        Some(other) => faults.push((
            path.to_owned(),
            Finding::new(format!("{path} is {}, not a map", describe(other)))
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
