//! Turns the server's refusal of a manifest into findings, each at the line that caused it.

use crate::model::{finding::Finding, manifest::Manifest, request::Refusal};

pub fn findings(manifest: &Manifest, refusal: &Refusal) -> Vec<Finding> {
    if let Some(errors) = refusal.schema_errors() {
        let lines = errors
            .lines()
            .map(str::trim)
            .filter(|line| *line != "errors:");
        return lines.map(|line| schema_error(manifest, line)).collect();
    }
    // A change that is both forbidden and invalid has to become valid first.
    let causes = refusal
        .details
        .causes
        .iter()
        .filter(|cause| !cause.field.is_empty() && !cause.is_immutability());
    let findings: Vec<_> = causes
        .map(|cause| {
            manifest.blame_field(
                &cause.field,
                Finding::new(format!("{}: {}", cause.field, abridge(&cause.message))),
            )
        })
        .collect();
    if findings.is_empty() {
        vec![manifest.blame(refusal.finding())]
    } else {
        findings
    }
}

fn schema_error(manifest: &Manifest, line: &str) -> Finding {
    let Some((path, error)) = line.split_once(": ") else {
        return manifest.blame(Finding::new(line));
    };
    let name = path.trim_start_matches('.');
    let finding = match error.split_once(", got ") {
        _ if error == "field not declared in schema" => {
            Finding::new(format!("unknown field {name}"))
                .remedy("check its spelling and its indentation")
        }
        // The rest is the value in Go's notation.
        Some((expected, _)) => Finding::new(format!("{name}: {expected}")),
        None => Finding::new(format!("{name}: {error}")),
    };
    manifest.blame_field(path, finding)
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
