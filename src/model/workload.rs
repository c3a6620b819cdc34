//! The parts of workloads, pods and claims that more than one decision reads.

use std::ops::Range;

use serde_json::Value;

use super::{Json, Kind, Labels, Object, Observed, Quantity, Reading, Selector, labels};

/// The fields of a claim's spec that decide what its volume is, and that no update can change.
pub const FIXED_CLAIM_FIELDS: [&str; 3] = ["storageClassName", "accessModes", "volumeMode"];

/// The field of a claim's spec that names its `VolumeAttributesClass`. A bound claim can change it.
pub const ATTRIBUTES: &str = "volumeAttributesClassName";

/// The kinds that roll their pods when their template changes.
pub const KINDS: [Kind; 3] = [Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::DAEMON_SET];

pub fn is_workload(object: &Object) -> bool {
    KINDS.iter().any(|kind| object.is(kind))
}

pub fn selector(workload: &Object) -> Selector {
    labels::selector(&workload["spec"]["selector"])
}

pub fn template(workload: &Object) -> &Value {
    &workload["spec"]["template"]
}

pub fn template_labels(workload: &Object) -> Labels {
    labels::read(&template(workload)["metadata"]["labels"])
}

/// The containers of a pod or a pod template, init containers included.
pub fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["spec"]["containers"]
        .items()
        .iter()
        .chain(pod["spec"]["initContainers"].items())
}

/// Whether a pod is a workload's own. A Deployment's pods belong to it through a ReplicaSet, which
/// is named after it and the pod's template. A StatefulSet's have its name, also while they are orphans.
pub fn runs(workload: &Object, pod: &Object) -> bool {
    if workload.is(&Kind::STATEFUL_SET) && pod.controller().is_none() {
        return ordinal(workload.name(), pod.name()).is_some();
    }
    if !workload.is(&Kind::DEPLOYMENT) {
        return pod.is_controlled_by(workload);
    }
    let hash = pod["metadata"]["labels"]["pod-template-hash"].text();
    pod.controller()
        .is_some_and(|owner| owner["name"] == format!("{}-{hash}", workload.name()))
}

/// Whether a pod is neither on its way out nor finished.
pub fn is_active(pod: &Object) -> bool {
    !pod.is_terminating() && !matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed")
}

pub fn is_ready(pod: &Object) -> bool {
    is_active(pod) && pod.true_condition("Ready").is_some()
}

/// The name of the ControllerRevision that a pod was made from.
pub fn revision(pod: &Object) -> &str {
    pod["metadata"]["labels"]["controller-revision-hash"].text()
}

/// The ordinals for which a StatefulSet keeps a pod.
pub fn ordinals(set: &Object) -> Range<i64> {
    let start = set["spec"]["ordinals"]["start"].number();
    start..start + set["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// Whether a StatefulSet makes a pod only while all those below it are ready.
pub fn is_ordered(set: &Object) -> bool {
    set["spec"]["podManagementPolicy"] != "Parallel"
}

/// The lowest ordinal that a StatefulSet's partition lets roll.
pub fn first_rolling_ordinal(set: &Object) -> i64 {
    ordinals(set).start + set["spec"]["updateStrategy"]["rollingUpdate"]["partition"].number()
}

/// The number in a name of the form `STEM-NUMBER`.
pub fn ordinal(stem: &str, name: &str) -> Option<i64> {
    let digits = name.strip_prefix(stem)?.strip_prefix('-')?;
    digits
        .parse()
        .ok()
        .filter(|number: &i64| *number >= 0 && number.to_string() == digits)
}

pub fn claim_templates(set: &Object) -> &[Value] {
    set["spec"]["volumeClaimTemplates"].items()
}

/// What the names of a template's claims have before their ordinal.
pub fn claim_stem(set: &Object, template: &Value) -> String {
    format!("{}-{}", template["metadata"]["name"].text(), set.name())
}

/// The size that a claim or a claim template asks for.
pub fn requested(claim: &Value) -> Quantity {
    Quantity::read(&claim["spec"]["resources"]["requests"]["storage"])
}

/// A claim that was made from one of a StatefulSet's templates.
#[derive(Clone, Copy)]
pub struct SetClaim<'a> {
    pub claim: &'a Object,
    pub template: &'a Value,
    pub ordinal: i64,
}

impl SetClaim<'_> {
    /// Whether the claim is smaller than its template. One that is not bound yet cannot be resized.
    pub fn can_grow(&self) -> bool {
        requested(self.claim) < requested(self.template) && self.is_bound()
    }

    /// Whether its template names another attributes class. One that is applied cannot be taken away.
    pub fn can_change_attributes(&self) -> bool {
        let wanted = self.template["spec"][ATTRIBUTES].text();
        !wanted.is_empty() && self.claim["spec"][ATTRIBUTES] != wanted && self.is_bound()
    }

    fn is_bound(&self) -> bool {
        self.claim["status"]["phase"] == "Bound"
    }
}

/// A StatefulSet's claims, those of scaled-down ordinals included. They are known by name: their
/// labels are those of whichever selector the set had when they were made.
pub fn claims<'a>(seen: &'a Observed, set: &'a Object) -> Reading<Vec<SetClaim<'a>>> {
    let mut claims = all_claims(seen, set)?;
    claims.retain(|it| !it.claim.is_terminating());
    Ok(claims)
}

/// As `claims`, with those that are being deleted.
pub fn all_claims<'a>(seen: &'a Observed, set: &'a Object) -> Reading<Vec<SetClaim<'a>>> {
    if claim_templates(set).is_empty() {
        return Ok(Vec::new());
    }
    let all = seen.list(&Kind::CLAIM, set.namespace())?;
    let of_template = |template: &'a Value| {
        let stem = claim_stem(set, template);
        let start = all.partition_point(|it| it.name() < stem.as_str());
        let named = &all[start..];
        let named = &named[..named.partition_point(|it| it.name().starts_with(&stem))];
        named.iter().filter_map(move |claim| {
            Some(SetClaim {
                claim,
                template,
                ordinal: ordinal(&stem, claim.name())?,
            })
        })
    };
    Ok(claim_templates(set).iter().flat_map(of_template).collect())
}

/// The size that a claim has.
pub fn capacity(claim: &Value) -> Quantity {
    Quantity::read(&claim["status"]["capacity"]["storage"])
}
