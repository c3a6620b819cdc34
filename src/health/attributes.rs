//! Whether a claim's volume has the `VolumeAttributesClass` that the claim asks for.

use k8s_openapi::jiff::SignedDuration;

use crate::model::{ATTRIBUTES, FieldSet, fields, prelude::*};

/// How long a driver may take to show that it has seen the request. Many cannot modify a volume, and never do.
const FIRST_SIGN: SignedDuration = SignedDuration::from_secs(10);

fn is_behind(claim: &Claim) -> bool {
    let wanted = claim.attributes_class();
    let current = &claim["status"]["currentVolumeAttributesClassName"];
    !wanted.is_empty() && claim.is_bound() && current != wanted
}

/// The reason to wait for a claim, if there is one.
pub fn wait(seen: &Observed, claim: &Claim) -> Reading<Option<String>> {
    if !is_behind(claim) {
        return Ok(None);
    }
    let why = match claim["status"]["modifyVolumeStatus"]["status"].text() {
        "" if !was_just_asked(seen, claim)? => return Ok(None),
        "" => "its driver has not seen that",
        "Pending" => "that class may not exist",
        "Infeasible" => "its driver refuses that class",
        _ => "its driver is at work",
    };
    let (name, class) = (claim.name(), claim.attributes_class());
    Ok(Some(format!(
        "the claim {name} has yet to get the attributes class {class}: {why}"
    )))
}

fn was_just_asked(seen: &Observed, claim: &Claim) -> Reading<bool> {
    let writes = fields::entries(claim).iter();
    let asking = writes.filter(|entry| FieldSet::of(entry).holds(&["spec", ATTRIBUTES]));
    let asked = asking.filter_map(|entry| entry["time"].time()).max();
    let now = seen.now()?;
    Ok(asked.is_some_and(|asked| now.duration_since(asked).abs() < FIRST_SIGN))
}

/// Names the claims whose driver has not answered.
pub fn caveat<'a>(claims: impl IntoIterator<Item = &'a Claim>) -> Option<Finding> {
    let behind = claims.into_iter().filter(|claim| is_behind(claim));
    let names = list(behind.map(|claim| claim.name()));
    (!names.is_empty()).then(|| {
        Reason::NotVerified.finding(format!(
            "not verified: no driver has confirmed the attributes class of {names}"
        ))
    })
}

#[test]
fn a_claim_is_awaited_while_its_driver_answers_or_may_yet() {
    use serde_json::json;

    use crate::model::{Answer, Query};

    let mut seen = Observed::default();
    seen.record(
        Query::Now,
        Answer::Time("2026-01-01T00:01:00Z".parse().unwrap()),
    );
    for (current, sign, asked, reason, is_named) in [
        ("gold", "", "00:59", "", false),
        ("iron", "", "00:59", "has not seen", true),
        ("iron", "", "00:01", "", true),
        ("iron", "InProgress", "00:01", "at work", true),
        ("iron", "Pending", "00:01", "may not exist", true),
        ("iron", "Infeasible", "00:01", "refuses", true),
    ] {
        let write = json!({"time": format!("2026-01-01T00:{asked}Z"), "fieldsV1": {"f:spec": {"f:volumeAttributesClassName": {}}}});
        let claim = Object::new(json!({
            "metadata": {"name": "data", "managedFields": [write]},
            "spec": {ATTRIBUTES: "gold"},
            "status": {"phase": "Bound", "currentVolumeAttributesClassName": current, "modifyVolumeStatus": {"status": sign}},
        }));
        let found = wait(&seen, claim.as_claim())
            .ok()
            .unwrap()
            .unwrap_or_default();
        assert!(
            found.contains(reason) && found.is_empty() == reason.is_empty(),
            "{found}"
        );
        assert_eq!(caveat([claim.as_claim()]).is_some(), is_named);
    }
}
