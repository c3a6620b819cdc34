//! Carries a change of claim templates over to the claims that exist.

use serde_json::{Value, json};

use super::classify::normal_claim;
use crate::model::{
    Finding, Halt, Json, Kind, LabelPatch, Labels, Next, Object, Observed, Reading, SetClaim,
    Volumes, Wait, Write, all,
    fields::CLAIMS,
    labels, list,
    workload::{self, ATTRIBUTES, claim_templates, requested},
};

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
        if it.can_change_attributes() {
            patch["spec"][ATTRIBUTES] = it.template["spec"][ATTRIBUTES].clone();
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
        (patch != json!({})).then(|| (it, Write::patch(it.claim, CLAIMS, patch)))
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
            return Ok(None);
        };

        let (before, after) = (&normal_claim(before)["spec"], &normal_claim(after)["spec"]);
        let keys = [before, after]
            .into_iter()
            .flat_map(|spec| spec.as_object().into_iter().flat_map(|it| it.keys()));
        let mut missed: Vec<_> = keys
            .map(String::as_str)
            .filter(|key| *key != "resources" && before[key] != after[key])
            .filter(|key| *key != ATTRIBUTES || after[key].text().is_empty())
            .collect();
        missed.retain(|key| {
            existing
                .iter()
                .any(|claim| claim["spec"][key] != after[key])
        });
        missed.sort_unstable();
        missed.dedup();
        if volumes == Volumes::Expand
            && let Some(key) = missed
                .iter()
                .find(|key| workload::FIXED_CLAIM_FIELDS.contains(key))
        {
            let cause = format!(
                "the claim template {name} changes {key} from {} to {}, which cannot reach {names}",
                before[key], after[key]
            );
            let remedy = if existing
                .iter()
                .all(|claim| claim["spec"]["volumeName"].text().is_empty())
            {
                "those claims never had a volume: revert to before the template came, or the set makes them again, and then delete them"
            } else {
                "keep the value, or set repot.dev/volumes: keep to change new claims only"
            };
            return Err(Finding::new(cause).remedy(remedy).into());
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

/// Has the claims that a pod lacks made and bound, so that it is not evicted for a volume that never
/// comes. A class may bind only for a pod, and one that cannot be read is taken to.
pub fn provide(seen: &Observed, set: &Object, ordinal: i64) -> Reading<Next> {
    let absent = absent(seen, set, [ordinal].into_iter())?;
    if !absent.is_empty() {
        return Ok(Next::writes(
            absent.iter().map(create),
            format!("create the claims of {}-{ordinal}", set.name()),
        ));
    }
    let unbound = workload::claims(seen, set)?
        .into_iter()
        .filter(|it| it.ordinal == ordinal && it.claim["status"]["phase"] != "Bound");
    let waits = all(unbound.map(|it| {
        let name = it.claim["spec"]["storageClassName"].text();
        let class = if name.is_empty() {
            Ok(None)
        } else {
            Halt::catch(seen.get(&Kind::STORAGE_CLASS.at("", name)))?
        };
        let wait = |why: &str| {
            Wait::new(
                set.id(),
                format!(
                    "the claim {} is not bound; its class {name:?} {why}",
                    it.claim.name()
                ),
            )
        };
        Ok(match class {
            Ok(None) => Some(wait("does not exist")),
            Ok(Some(class)) if class["volumeBindingMode"] != "WaitForFirstConsumer" => {
                Some(wait("has yet to provide a volume"))
            }
            _ => None,
        })
    }))?;
    Ok(waits.into_iter().flatten().next().into())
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
    Write::create(claim, CLAIMS)
}
