//! Turns the server's refusal of a manifest into findings, each at the line that caused it.

use serde_json::Value;

use super::schema::Schema;
use crate::model::{Mask, Quantity, prelude::*};

const UNKNOWN: &str = "field not declared in schema";

pub fn findings(seen: &Observed, manifest: &Manifest, refusal: &Refusal) -> Reading<Vec<Finding>> {
    if let Some(errors) = refusal.schema_errors() {
        let kind = manifest.object.kind();
        let schema = seen
            .schemas(&kind)?
            .and_then(|document| Schema::published(document, &kind));
        let unknown = schema
            .map(|schema| schema.unknown_fields(manifest))
            .unwrap_or_default();
        let lines = errors
            .lines()
            .map(str::trim)
            .filter(|line| *line != "errors:" && (unknown.is_empty() || !line.ends_with(UNKNOWN)));
        return Ok([
            lines.map(|line| schema_error(manifest, line)).collect(),
            unknown,
        ]
        .concat());
    }
    if refusal.is_of_a_quantity() {
        let mut findings = Vec::new();
        quantities(manifest, &manifest.object, "", &mut findings);
        if !findings.is_empty() {
            return Ok(findings);
        }
    }
    if !refusal.is_validation() {
        let first = refusal.details.causes.first();
        let field = first.map_or("", |cause| &cause.field);
        return Ok(vec![manifest.blame_field(field, refusal.finding())]);
    }
    // A change that is both forbidden and invalid has to become valid first.
    let all_causes = refusal.details.causes.iter();
    let causes = all_causes.filter(|cause| !cause.field.is_empty() && !cause.is_immutability());
    let findings: Vec<_> = causes
        .map(|cause| {
            let message = Mask::new(&manifest.secrets).hide(&cause.message);
            manifest.blame_field(
                &cause.field,
                Reason::InvalidManifest.finding(format!("{}: {}", cause.field, abridge(&message))),
            )
        })
        .collect();
    Ok(if findings.is_empty() {
        vec![manifest.blame(refusal.finding())]
    } else {
        findings
    })
}

fn schema_error(manifest: &Manifest, line: &str) -> Finding {
    let Some((path, error)) = line.split_once(": ") else {
        return manifest.blame(Reason::InvalidManifest.finding(line));
    };
    let name = path.trim_start_matches('.');
    let finding = match error.split_once(", got ") {
        _ if error == UNKNOWN => Reason::UnknownField
            .finding(format!("unknown field {name}"))
            .remedy("check its spelling and its indentation"),
        // The rest is the value in Go's notation.
        Some((expected, _)) => Reason::InvalidManifest.finding(format!("{name}: {expected}")),
        None => Reason::InvalidManifest.finding(format!("{name}: {error}")),
    };
    manifest.blame_field(path, finding)
}

/// The server does not say which quantity it could not read.
fn quantities(manifest: &Manifest, value: &Value, path: &str, into: &mut Vec<Finding>) {
    for (index, item) in value.items().iter().enumerate() {
        quantities(manifest, item, &format!("{path}[{index}]"), into);
    }
    let holds_quantities = [".requests", ".limits", ".hard", ".capacity"]
        .iter()
        .any(|end| path.ends_with(end));
    for (key, inner) in value.as_object().into_iter().flatten() {
        let path = format!("{path}.{key}");
        if holds_quantities && inner.as_str().is_some_and(|text| !Quantity::is_valid(text)) {
            let finding = Reason::InvalidManifest
                .finding(format!("{}: {inner} is not a quantity", &path[1..]));
            into.push(manifest.blame_field(&path, finding.remedy("write it like 500m, 2G or 2Gi")));
        }
        quantities(manifest, inner, &path, into);
    }
}

/// The server may quote a whole spec between the kind of fault and its explanation.
fn abridge(message: &str) -> String {
    let characters: Vec<_> = message.chars().collect();
    match characters.len() {
        ..=500 => message.to_owned(),
        length => characters[..100]
            .iter()
            .chain(&['…'])
            .chain(&characters[length - 300..])
            .collect(),
    }
}
