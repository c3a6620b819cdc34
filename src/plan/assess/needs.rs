//! Tells a refusal that the revision itself will lift from one that is a problem.

use crate::{
    model::prelude::*,
    plan::{
        assessed::{Assessed, Verdict},
        order::{self, Tier},
        resolve::{self, refusal, schema::Schema},
    },
};

/// For each object that cannot be validated yet, its verdict given the rest of the revision, or its problems.
pub fn verdicts(
    seen: &Observed,
    assessed: &[Assessed],
) -> Reading<Vec<Result<Option<Verdict>, Vec<Finding>>>> {
    let first_wave = assessed.iter().map(|object| object.policy.wave).min();
    let needed: Vec<_> = assessed
        .iter()
        .filter(|object| order::tier(&object.body.kind()) <= Tier::Identity)
        .collect();
    all(assessed.iter().map(|object| {
        Halt::catch(verdict(
            seen,
            object,
            &needed,
            Some(object.policy.wave) > first_wave,
        ))
    }))
}

fn verdict(
    seen: &Observed,
    object: &Assessed,
    others: &[&Assessed],
    follows_a_wave: bool,
) -> Reading<Option<Verdict>> {
    let doubt = |findings| {
        if follows_a_wave {
            Ok(Some(Verdict::Doubtful(findings)))
        } else {
            Err(Halt::Refuse(findings))
        }
    };
    let needed = match &object.verdict {
        Verdict::Doubtful(findings) if object.body.kind().is_custom() => {
            return doubt(findings.clone());
        }
        // No wave brings back an API of Kubernetes itself.
        Verdict::Doubtful(findings) => return Err(Halt::Refuse(findings.clone())),
        Verdict::Deferred(crd) => others.iter().find(|other| other.id() == **crd),
        Verdict::Refused(refusal) => match others
            .iter()
            .find(|other| could_mend(other, &object.body, refusal))
        {
            None => {
                let findings = refusal::findings(seen, &object.manifest, refusal)?;
                return if is_circumstantial(refusal) {
                    doubt(findings)
                } else {
                    Err(Halt::Refuse(findings))
                };
            }
            needed => needed,
        },
        _ => None,
    };
    let schema = needed.and_then(|crd| Schema::defined(&crd.body, &object.body.kind()));
    match schema.map(|schema| schema.unknown_fields(&object.manifest)) {
        Some(unknown) if !unknown.is_empty() => Err(Halt::Refuse(unknown)),
        _ => Ok(needed.map(|object| Verdict::Deferred(object.id().into()))),
    }
}

/// Whether the fault may lie with what runs in the cluster, such as an admission webhook, and with
/// neither the manifest nor the user's permissions.
fn is_circumstantial(refusal: &Refusal) -> bool {
    refusal.schema_errors().is_none()
        && !refusal.is_unauthorized()
        && (matches!(refusal.code, 404 | 500..) || refusal.is_denial())
}

/// Whether applying `other` could lift the refusal of `body`.
fn could_mend(other: &Assessed, body: &Object, refusal: &Refusal) -> bool {
    let is_needed = match other.body.group_kind() {
        ("", "Namespace") => other.body.name() == body.namespace(),
        ("", "ServiceAccount")
        | ("rbac.authorization.k8s.io", "Role" | "ClusterRole")
        | (_, "PriorityClass" | "RuntimeClass") => {
            other.id() != body.id()
                && ["", body.namespace()].contains(&other.body.namespace())
                && refusal.message.contains(other.body.name())
        }
        _ => return resolve::defines(&other.body, &body.kind()) && other.next().is_some(),
    };
    is_needed
        && matches!(refusal.code, 403 | 404)
        && !refusal.is_unauthorized()
        && other.live.as_ref().is_none_or(Object::is_terminating)
}
