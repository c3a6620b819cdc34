//! Carries a change of claim templates over to the claims that exist.

use serde_json::{Value, json};

use super::classify::normal_claim;
use crate::model::{
    annotations::Volumes,
    finding::{Finding, list},
    labels::{self, LabelPatch, Labels},
    object::{Json, Object},
    observed::{Observed, Reading, all},
    request::Write,
    workload::{self, SetClaim, claim_templates, requested},
};

/// The manager of the fields that repot changes on claims, which no manifest describes.
const MANAGER: &str = "repot/claims";

/// The fields of a claim's spec that decide what its volume is, and that no update can change.
const FIXED: [&str; 3] = ["storageClassName", "accessModes", "volumeMode"];

/// The writes that bring the claims of `old` in line with the templates of `new`.
pub fn updates<'a>(
    seen: &'a Observed,
    old: &Object,
    new: &'a Object,
) -> Reading<Vec<(SetClaim<'a>, Write)>> {
    let update = |it: SetClaim<'a>| {
        let mut patch = json!({});
        if it.can_grow() {
            patch["spec"]["resources"]["requests"]["storage"] =
                it.template["spec"]["resources"]["requests"]["storage"].clone();
        }
        if let Some(before) = namesake(old, it.template) {
            for key in ["labels", "annotations"] {
                let change = LabelPatch::between(
                    &inherited(old, before, key),
                    &inherited(new, it.template, key),
                );
                if change.would_change(&labels::read(&it.claim["metadata"][key])) {
                    patch["metadata"][key] = json!(change);
                }
            }
        }
        (patch != json!({})).then(|| (it, Write::patch(it.claim, MANAGER, patch)))
    };
    Ok(workload::claims(seen, new)?
        .into_iter()
        .filter_map(update)
        .collect())
}

/// The labels or annotations that a set gives a new claim.
fn inherited(set: &Object, template: &Value, key: &str) -> Labels {
    let mut inherited = labels::read(&template["metadata"][key]);
    if key == "labels" {
        inherited.extend(labels::read(&set["spec"]["selector"]["matchLabels"]));
    }
    inherited
}

pub fn namesake<'a>(set: &'a Object, template: &Value) -> Option<&'a Value> {
    claim_templates(set)
        .iter()
        .find(|it| it["metadata"]["name"] == template["metadata"]["name"])
}

/// Refuses updates that the server would.
pub fn check_updates(seen: &Observed, old: &Object, new: &Object) -> Reading<()> {
    let check = |(it, write): (SetClaim, Write)| {
        let Err(refusal) = seen.dry_run(write)? else {
            return Ok(None);
        };
        let cause = match it.claim["spec"]["storageClassName"].text() {
            _ if !it.can_grow() => format!("claim {} cannot be changed", it.claim.name()),
            class => format!(
                "claim {} of class {class:?} cannot grow to {}",
                it.claim.name(),
                requested(it.template)
            ),
        };
        Ok(Some(Finding::new(format!("{cause}: {}", refusal.message))))
    };
    let mut refused = all(updates(seen, old, new)?.into_iter().map(check))?
        .into_iter()
        .flatten();
    match refused.next() {
        None => Ok(()),
        Some(first) => Err(first
            .details(refused.map(|it| it.cause))
            .remedy("let the class expand volumes, or set repot.dev/volumes: keep to change new claims only")
            .into()),
    }
}

/// Refuses template changes that cannot reach the claims, unless Git accepts that. Gives the notes.
pub fn check_templates(
    seen: &Observed,
    old: &Object,
    new: &Object,
    volumes: Volumes,
) -> Reading<Vec<Finding>> {
    let claims = workload::claims(seen, old)?;
    let check = |before: &Value| -> Reading<Option<Finding>> {
        let name = before["metadata"]["name"].text();
        let existing: Vec<_> = claims
            .iter()
            .filter(|it| it.template == before)
            .map(|it| it.claim)
            .collect();
        let names = list(existing.iter().map(|claim| claim.name()));
        let Some(after) = namesake(new, before) else {
            return match volumes {
                _ if existing.is_empty() => Ok(None),
                Volumes::Detach => Ok(Some(Finding::new(format!("claims stay, and no pod mounts them: {names}")))),
                _ => Err(Finding::new(format!("without the claim template {name}, its pods would lose the volumes {names}"))
                    .remedy(format!("keep the name {name}, or set repot.dev/volumes: detach to start on empty volumes"))
                    .into()),
            };
        };

        let (before, after) = (&normal_claim(before)["spec"], &normal_claim(after)["spec"]);
        let keys = [before, after]
            .into_iter()
            .flat_map(|spec| spec.as_object().into_iter().flat_map(|it| it.keys()));
        let mut missed: Vec<_> = keys
            .map(String::as_str)
            .filter(|key| *key != "resources" && before[key] != after[key])
            .collect();
        missed.retain(|key| {
            existing
                .iter()
                .any(|claim| claim["spec"][key] != after[key])
        });
        missed.sort_unstable();
        missed.dedup();
        if volumes == Volumes::Expand
            && let Some(key) = missed.iter().find(|key| FIXED.contains(key))
        {
            let cause = format!(
                "the claim template {name} changes {key} from {} to {}, which cannot reach {names}",
                before[key], after[key]
            );
            return Err(Finding::new(cause)
                .remedy("keep the value, or set repot.dev/volumes: keep to change new claims only")
                .into());
        }
        Ok((!missed.is_empty()).then(|| {
            Finding::new(format!(
                "{} of the claim template {name} governs new claims only, not {names}",
                list(missed)
            ))
        }))
    };
    Ok(all(claim_templates(old).iter().map(check))?
        .into_iter()
        .flatten()
        .collect())
}

/// The claim that a set's controller would create for an ordinal.
pub fn instance(set: &Object, template: &Value, ordinal: i64) -> Object {
    Object::new(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": format!("{}-{ordinal}", workload::claim_stem(set, template)),
            "namespace": set.namespace(),
            "labels": inherited(set, template, "labels"),
            "annotations": inherited(set, template, "annotations"),
        },
        "spec": template["spec"],
    }))
}

/// The claims that `set` needs for these ordinals, and that do not exist.
pub fn absent(
    seen: &Observed,
    set: &Object,
    ordinals: impl Iterator<Item = i64>,
) -> Reading<Vec<Object>> {
    let present = workload::claims(seen, set)?;
    let needed = ordinals.flat_map(|n| {
        claim_templates(set)
            .iter()
            .map(move |template| instance(set, template, n))
    });
    Ok(needed
        .filter(|claim| !present.iter().any(|it| it.claim.name() == claim.name()))
        .collect())
}

pub fn create(claim: &Object) -> Write {
    Write::create(claim, MANAGER)
}
