//! What decisions read of a workload, and how they find its pods and claims.

use std::ops::Range;

use bytemuck::TransparentWrapper;
use serde_json::Value;

use super::{ClaimTemplate, Pod, SetClaim, Workload};
use crate::model::{labels, prelude::*};

/// The kinds that roll their pods when their template changes.
pub const WORKLOADS: [Kind; 3] = [Kind::STATEFUL_SET, Kind::DEPLOYMENT, Kind::DAEMON_SET];
pub const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";
/// On a set whose roll repot drives under `OnDelete`, the update strategy that it gets back, as JSON.
pub const OWN_STRATEGY: &str = "roll.repot.dev/update-strategy";
/// On a renamed set, the name of the pods that it has yet to replace.
pub const FORMER_NAME: &str = "move.repot.dev/former-name";

/// The numbers of a workload's pods, as its status has them.
pub struct Replicas {
    pub wanted: i64,
    pub present: i64,
    pub updated: i64,
    pub available: i64,
}

impl Object {
    pub fn is_workload(&self) -> bool {
        WORKLOADS.iter().any(|kind| self.is(kind))
    }
}

impl Workload {
    /// A changed copy.
    pub fn edit(&self, change: impl FnOnce(&mut Value)) -> Self {
        Self(self.0.edit(change))
    }

    pub fn opened(&self) -> Self {
        Self(self.0.opened())
    }

    pub fn is_set(&self) -> bool {
        self.is(&Kind::STATEFUL_SET)
    }

    pub fn selector(&self) -> Selector {
        labels::selector(&self["spec"]["selector"])
    }

    pub fn template(&self) -> &Value {
        &self["spec"]["template"]
    }

    pub fn template_labels(&self) -> Labels {
        labels::read(&self.template()["metadata"]["labels"])
    }

    /// A manifest may have none, and a `DaemonSet` never has.
    pub fn replicas(&self) -> Option<i64> {
        self["spec"]["replicas"].as_i64()
    }

    pub fn counts(&self) -> Replicas {
        let count = |key: &str| self["status"][key].number();
        let keys = match self.group_kind().1 {
            "DaemonSet" => [
                "currentNumberScheduled",
                "updatedNumberScheduled",
                "numberAvailable",
            ],
            "ReplicaSet" => ["replicas", "replicas", "availableReplicas"],
            _ => ["replicas", "updatedReplicas", "availableReplicas"],
        };
        let [present, updated, available] = keys.map(count);
        let wanted = self.replicas().unwrap_or(count("desiredNumberScheduled"));
        Replicas {
            wanted,
            present,
            updated,
            available,
        }
    }

    /// Whether a Deployment's rollout is paused.
    pub fn is_paused(&self) -> bool {
        self["spec"]["paused"] == true
    }

    pub fn is_on_delete(&self) -> bool {
        self["spec"]["updateStrategy"]["type"] == "OnDelete"
    }

    pub fn is_driven(&self) -> bool {
        self.annotation(OWN_STRATEGY).is_some()
    }

    /// Its update strategy as its writer means it, also while repot drives its roll.
    pub fn own_strategy(&self) -> Value {
        let kept = self
            .annotation(OWN_STRATEGY)
            .filter(|_| self.is_on_delete());
        let kept = kept
            .and_then(|text| text.parse::<Value>().ok())
            .filter(Value::is_object);
        kept.unwrap_or_else(|| self["spec"]["updateStrategy"].clone())
    }

    /// The set under `OnDelete`, with the strategy that it is to get back.
    pub fn driven(&self, own: &Value) -> Self {
        self.edit(|body| {
            body["metadata"]["annotations"][OWN_STRATEGY] = own.to_string().into();
            body["spec"]["updateStrategy"] = serde_json::json!({"type": "OnDelete"});
        })
    }

    /// Whether a pod is its own. A Deployment's pods belong to it through a `ReplicaSet`, which is
    /// named after it and the pod's template. A set's have its name, also while they are orphans.
    pub fn runs(&self, pod: &Pod) -> bool {
        if self.is_set() && pod.controller().is_none() {
            return self.ordinal_of(pod).is_some();
        }
        if !self.is(&Kind::DEPLOYMENT) {
            return pod.is_controlled_by(self);
        }
        let replica_set = format!("{}-{}", self.name(), pod.label("pod-template-hash"));
        pod.controller()
            .is_some_and(|owner| owner["name"] == replica_set)
    }

    /// The pods that its selector matches, whoever runs them.
    pub fn selected<'a>(&self, seen: &'a Observed) -> Reading<&'a [Pod]> {
        seen.select_pods(self.namespace(), self.selector())
    }

    /// Those of them that it runs.
    pub fn pods<'a>(&self, seen: &'a Observed) -> Reading<Vec<&'a Pod>> {
        let selected = self.selected(seen)?.iter();
        Ok(selected.filter(|pod| self.runs(pod)).collect())
    }
}

/// What only a `StatefulSet` has.
impl Workload {
    pub fn service_name(&self) -> &str {
        self["spec"]["serviceName"].text()
    }

    /// The ordinals for which it keeps a pod.
    pub fn ordinals(&self) -> Range<i64> {
        let start = self["spec"]["ordinals"]["start"].number();
        start..start + self.replicas().unwrap_or(1)
    }

    pub fn ordinal_of(&self, pod: &Pod) -> Option<i64> {
        ordinal(self.name(), pod.name()).or_else(|| self.former_ordinal_of(pod))
    }

    /// The ordinal of a pod that has the name from before a rename. It stands for that replica until it goes.
    pub fn former_ordinal_of(&self, pod: &Pod) -> Option<i64> {
        ordinal(self.annotation(FORMER_NAME)?, pod.name()).filter(|_| pod.controller().is_none())
    }

    /// Whether it makes a pod only while all those below it are ready.
    pub fn is_ordered(&self) -> bool {
        self["spec"]["podManagementPolicy"] != "Parallel"
    }

    /// The lowest ordinal that its partition lets roll.
    pub fn first_rolling_ordinal(&self) -> i64 {
        self.ordinals().start + self.own_strategy()["rollingUpdate"]["partition"].number()
    }

    /// The name of the `ControllerRevision` of its newest template.
    pub fn update_revision(&self) -> Option<&str> {
        self["status"]["updateRevision"].as_str()
    }

    /// Whether its deletion takes its claims along.
    pub fn takes_claims_along(&self) -> bool {
        self["spec"][RETENTION]["whenDeleted"] == "Delete"
    }

    pub fn deletes_claims_when_scaled(&self) -> bool {
        self["spec"][RETENTION]["whenScaled"] == "Delete"
    }

    pub fn claim_templates(&self) -> &[ClaimTemplate] {
        ClaimTemplate::wrap_slice(self["spec"]["volumeClaimTemplates"].items())
    }

    pub fn claim_template(&self, name: &str) -> Option<&ClaimTemplate> {
        let mut templates = self.claim_templates().iter();
        templates.find(|template| template.name() == name)
    }

    /// What the names of a template's claims have before their ordinal.
    pub fn claim_stem(&self, template: &ClaimTemplate) -> String {
        format!("{}-{}", template.name(), self.name())
    }

    /// Its claims, those of scaled-down ordinals included. They are known by name: their labels are
    /// those of whichever selector the set had when they were made.
    pub fn claims<'a>(&'a self, seen: &'a Observed) -> Reading<Vec<SetClaim<'a>>> {
        let mut claims = self.all_claims(seen)?;
        claims.retain(|used| !used.claim.is_terminating());
        Ok(claims)
    }

    /// As `claims`, with those that are being deleted.
    pub fn all_claims<'a>(&'a self, seen: &'a Observed) -> Reading<Vec<SetClaim<'a>>> {
        let mut found = Vec::new();
        for template in self.claim_templates() {
            let (all, stem) = (seen.claims(self.namespace())?, self.claim_stem(template));
            let start = all.partition_point(|claim| claim.name() < stem.as_str());
            let named = all[start..].iter();
            for claim in named.take_while(|claim| claim.name().starts_with(&stem)) {
                found.extend(ordinal(&stem, claim.name()).map(|ordinal| SetClaim {
                    claim,
                    template,
                    ordinal,
                }));
            }
        }
        Ok(found)
    }
}

/// The number in a name of the form `STEM-NUMBER`.
pub fn ordinal(stem: &str, name: &str) -> Option<i64> {
    let digits = name.strip_prefix(stem)?.strip_prefix('-')?;
    let number: i64 = digits.parse().ok()?;
    (number >= 0 && number.to_string() == digits).then_some(number)
}
