//! Carries a change of claim templates over to the claims that exist.

use serde_json::Value;
use serde_json::json;
use std::collections::BTreeSet;

use super::{
    classify::normal_claim,
    moves::{self, Moves, rebind},
};
use crate::model::{
    ATTRIBUTES, ClaimTemplate, FIXED_CLAIM_FIELDS, LabelPatch, SetClaim, Volumes, fields::CLAIMS,
    labels, prelude::*,
};

/// The writes that bring the claims of `old` in line with the templates of `new`. One that is to be
/// copied gets its spec that way.
pub fn updates<'a>(
    seen: &'a Observed,
    old: &Workload,
    new: &'a Workload,
    moves: Option<&Moves>,
) -> Reading<Vec<(SetClaim<'a>, Write)>> {
    let update = |used: SetClaim<'a>| {
        let mut patch = json!({});
        let stays = !moves::is_misfit(used, moves);
        if stays && used.can_grow() {
            patch["spec"]["resources"]["requests"]["storage"] =
                used.template["spec"]["resources"]["requests"]["storage"].clone();
        }
        if stays && used.can_change_attributes() {
            patch["spec"][ATTRIBUTES] = used.template["spec"][ATTRIBUTES].clone();
        }
        if let Some(before) = old.claim_template(used.template.name()) {
            for key in ["labels", "annotations"] {
                let change = LabelPatch::between(
                    &inherited(old, before, key),
                    &inherited(new, used.template, key),
                );
                if change.would_change(&labels::read(&used.claim["metadata"][key])) {
                    patch["metadata"][key] = json!(change);
                }
            }
        }
        (patch != json!({})).then(|| (used, Write::patch(used.claim, CLAIMS, patch)))
    };
    Ok(new.claims(seen)?.into_iter().filter_map(update).collect())
}

/// The labels or annotations that a set gives a new claim.
fn inherited(set: &Workload, template: &ClaimTemplate, key: &str) -> Labels {
    let mut inherited = labels::read(&template["metadata"][key]);
    if key == "labels" {
        inherited.extend(labels::read(&set["spec"]["selector"]["matchLabels"]));
    }
    inherited
}

/// Refuses updates that the server would.
pub fn check_updates(
    seen: &Observed,
    old: &Workload,
    new: &Workload,
    moves: Option<&Moves>,
) -> Reading<()> {
    const EXPAND: &str = "let the class expand volumes, set repot.dev/volumes: move to copy the data under strategy: orphan, or set repot.dev/volumes: keep to change new claims only";
    let check = |(used, write): (SetClaim, Write)| {
        let Err(refusal) = seen.dry_run(write)? else {
            return Ok(None);
        };
        let cause = match used.claim.class() {
            _ if !used.can_grow() => format!("claim {} cannot be changed", used.claim.name()),
            class => format!(
                "claim {} of class {class:?} cannot grow to {}",
                used.claim.name(),
                used.template.requested()
            ),
        };
        let finding = refusal.finding();
        let finding = match finding.reason {
            Reason::PermissionMissing => finding,
            Reason::QuotaExceeded => finding.remedy("raise the quota, in an earlier commit"),
            _ => finding
                .with_reason(Reason::ClaimCannotFollow)
                .remedy(EXPAND),
        };
        Ok(Some(finding.after(&cause)))
    };
    let mut refused = all(updates(seen, old, new, moves)?.into_iter().map(check))?
        .into_iter()
        .flatten();
    match refused.next() {
        None => Ok(()),
        Some(first) => Err(first.details(refused.map(|other| other.cause)).into()),
    }
}

/// Refuses template changes that cannot reach the claims, unless Git accepts that. Gives the notes.
pub fn check_templates(
    seen: &Observed,
    old: &Workload,
    new: &Workload,
    volumes: Volumes,
) -> Reading<Vec<Finding>> {
    let claims = old.claims(seen)?;
    let check = |before: &ClaimTemplate| -> Reading<Option<Finding>> {
        let name = before.name();
        let of_template = claims.iter().filter(|used| used.template == before);
        let existing: Vec<_> = of_template.map(|used| used.claim).collect();
        let names = list(existing.iter().map(|claim| claim.name()));
        let Some(after) = new.claim_template(name) else {
            return Ok(None);
        };

        let (before, after) = (&normal_claim(before)["spec"], &normal_claim(after)["spec"]);
        let mut missed = missed(before, after, &existing);
        if volumes == Volumes::Move && existing.iter().any(|claim| !claim.volume().is_empty()) {
            missed.retain(|key| !["storageClassName", "accessModes"].contains(key));
        }
        if matches!(volumes, Volumes::Expand | Volumes::Move)
            && let Some(key) = missed.iter().find(|key| FIXED_CLAIM_FIELDS.contains(key))
        {
            let cause = format!(
                "the claim template {name} changes {key} from {} to {}, which cannot reach {names}",
                before[key], after[key]
            );
            let remedy = if existing.iter().all(|claim| claim.volume().is_empty()) {
                "those claims never had a volume: revert to before the template came, or the set makes them again, and then delete them"
            } else if *key != "volumeMode" {
                "set repot.dev/volumes: move to copy the data under strategy: orphan, keep the value, or set repot.dev/volumes: keep to change new claims only"
            } else {
                "keep the value, or set repot.dev/volumes: keep to change new claims only"
            };
            let finding = Reason::ClaimCannotFollow.finding(cause);
            return Err(finding.remedy(remedy).into());
        }
        Ok((!missed.is_empty()).then(|| {
            Reason::ClaimsDiffer.finding(format!(
                "{} of the claim template {name} governs new claims only, not {names}",
                list(missed)
            ))
        }))
    };
    let notes = all(old.claim_templates().iter().map(check))?;
    Ok(notes.into_iter().flatten().collect())
}

/// The fields that change between two specs of a claim template, and cannot reach these claims.
fn missed<'a>(before: &'a Value, after: &'a Value, claims: &[&Claim]) -> BTreeSet<&'a str> {
    let specs = [before, after].into_iter().filter_map(Value::as_object);
    let keys = specs.flat_map(|spec| spec.keys().map(String::as_str));
    keys.filter(|key| *key != "resources" && before[key] != after[key])
        .filter(|key| *key != ATTRIBUTES || after[key].text().is_empty())
        .filter(|key| claims.iter().any(|claim| claim["spec"][key] != after[key]))
        .collect()
}

/// Has the claims that a pod lacks made and bound, so that it is not evicted for a volume that never
/// comes. A class may bind only for a pod, and one that cannot be read is taken to.
pub fn provide(seen: &Observed, set: &Workload, ordinal: i64) -> Reading<Next> {
    let absent = absent(seen, set, [ordinal].into_iter())?;
    if !absent.is_empty() {
        return Ok(Next::writes(
            absent.iter().map(create),
            format!("create the claims of {}-{ordinal}", set.name()),
        ));
    }
    let claims = set.claims(seen)?.into_iter();
    // One that waits for the pod's own volume is bound once the pod has stopped.
    let unbound = claims.filter(|used| {
        used.ordinal == ordinal
            && !used.claim.is_bound()
            && rebind::source_name(used.claim).is_none()
    });
    let causes = all(unbound.map(|used| why_unbound(seen, used.claim)))?;
    let cause = causes.into_iter().flatten().next();
    Ok(cause.map(|cause| Wait::new(set.id(), cause)).into())
}

/// `None` for a claim that may only be waiting for its pod.
pub fn why_unbound(seen: &Observed, claim: &Claim) -> Reading<Option<String>> {
    let name = claim.class();
    let class = if name.is_empty() {
        Ok(None)
    } else {
        Halt::catch(seen.get(&Kind::STORAGE_CLASS.at("", name)))?
    };
    let why = match class {
        Ok(None) => "does not exist",
        Ok(Some(class)) if class["volumeBindingMode"] != "WaitForFirstConsumer" => {
            "has yet to provide a volume"
        }
        _ => return Ok(None),
    };
    let claim = claim.name();
    Ok(Some(format!(
        "the claim {claim} is not bound; its class {name:?} {why}"
    )))
}

/// The claim that a set's controller would create for an ordinal.
pub fn instance(set: &Workload, template: &ClaimTemplate, ordinal: i64) -> Claim {
    Claim(Object::new(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {
            "name": format!("{}-{ordinal}", set.claim_stem(template)),
            "namespace": set.namespace(),
            "labels": inherited(set, template, "labels"),
            "annotations": inherited(set, template, "annotations"),
        },
        "spec": template["spec"], })))
}

/// The claims that `set` needs for these ordinals, and that do not exist.
pub fn absent(
    seen: &Observed,
    set: &Workload,
    ordinals: impl Iterator<Item = i64>,
) -> Reading<Vec<Claim>> {
    let present = set.claims(seen)?;
    let needed = ordinals.flat_map(|n| {
        set.claim_templates()
            .iter()
            .map(move |template| instance(set, template, n))
    });
    Ok(needed
        .filter(|claim| !present.iter().any(|used| used.claim.name() == claim.name()))
        .collect())
}

pub fn create(claim: &Claim) -> Write {
    Write::create(claim, CLAIMS)
}
