//! The health of a StatefulSet, judged by its pods and claims.
//!
//! Its own status is green too early: after a replacement it counts every adopted pod as up to
//! date, and it knows nothing of subdomains, volumes or capacity.

use std::collections::BTreeMap;

use super::{attributes, pods};
use crate::model::{
    Finding, Json, Kind, Object, Observed, Reading, SetClaim, Wait, all, list,
    workload::{self, ATTRIBUTES, capacity, is_ready, ordinals, requested},
};

pub fn has_old_subdomain(set: &Object, pod: &Object) -> bool {
    pod["spec"]["subdomain"].text() != set["spec"]["serviceName"].text()
}

/// Whether a pod was made before one of the set's claim templates.
pub fn lacks_volume(set: &Object, ordinal: i64, pod: &Object) -> bool {
    let volumes = pod["spec"]["volumes"].items();
    workload::claim_templates(set).iter().any(|template| {
        let claim = format!("{}-{ordinal}", workload::claim_stem(set, template));
        !volumes
            .iter()
            .any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim)
    })
}

pub struct Rollout<'a> {
    pub set: &'a Object,
    /// The set's pods by ordinal, those that a scale-down has yet to remove included.
    pub pods: BTreeMap<i64, &'a Object>,
    pub claims: Vec<SetClaim<'a>>,
    /// The claims that are being deleted, which `claims` leaves out.
    doomed: Vec<SetClaim<'a>>,
    /// Why each claim in use that is getting another attributes class does not have it yet.
    modifications: Vec<String>,
}

impl<'a> Rollout<'a> {
    pub fn read(seen: &'a Observed, set: &'a Object) -> Reading<Self> {
        let selected = seen.select(&Kind::POD, set.namespace(), workload::selector(set))?;
        let owned = selected.iter().filter(|pod| pod.is_controlled_by(set));
        let pods = owned
            .filter_map(|pod| Some((workload::ordinal(set.name(), pod.name())?, pod)))
            .collect();
        let (doomed, claims): (_, Vec<_>) = workload::all_claims(seen, set)?
            .into_iter()
            .partition(|it| it.claim.is_terminating());
        let in_use = claims
            .iter()
            .filter(|it| ordinals(set).contains(&it.ordinal));
        let modifications = all(in_use.map(|it| attributes::wait(seen, it.claim)))?;
        Ok(Self {
            set,
            pods,
            claims,
            doomed,
            modifications: modifications.into_iter().flatten().collect(),
        })
    }

    /// The pods that the set means to keep, lowest ordinal first.
    pub fn wanted(&self) -> impl DoubleEndedIterator<Item = (i64, &'a Object)> {
        self.pods
            .range(ordinals(self.set))
            .map(|(ordinal, pod)| (*ordinal, *pod))
    }

    pub fn missing(&self) -> impl Iterator<Item = i64> {
        ordinals(self.set).filter(|ordinal| !self.pods.contains_key(ordinal))
    }

    fn explain_missing(&self) -> Option<String> {
        let name = self.set.name();
        self.missing()
            .next()
            .map(|n| format!("pod {name}-{n} does not exist"))
    }

    /// Whether a pod is from an earlier template, and no partition holds it there.
    fn has_old_template(&self, ordinal: i64, pod: &Object) -> bool {
        ordinal >= workload::first_rolling_ordinal(self.set) && !self.is_on_update_revision(pod)
    }

    fn is_on_update_revision(&self, pod: &Object) -> bool {
        self.set["status"]["updateRevision"] == workload::revision(pod)
    }

    pub fn is_outdated(&self, ordinal: i64, pod: &Object) -> bool {
        self.has_old_template(ordinal, pod)
            || has_old_subdomain(self.set, pod)
            || lacks_volume(self.set, ordinal, pod)
    }

    /// The claims in use that have been asked for their template's size and do not have it yet.
    pub fn growing(&self) -> impl Iterator<Item = &SetClaim<'a>> {
        self.claims.iter().filter(|it| {
            ordinals(self.set).contains(&it.ordinal)
                && capacity(it.claim) < requested(it.claim).min(requested(it.template))
        })
    }

    pub fn wait(&self) -> Option<Wait> {
        let wait = |reason: String| Some(Wait::new(self.set.id(), reason));
        if !self.set.is_observed() {
            return wait("its controller has not seen the change".to_owned());
        }
        let replicas = ordinals(self.set).count();
        let done = self
            .wanted()
            .filter(|(n, pod)| is_ready(pod) && !self.is_outdated(*n, pod))
            .count();
        if done < replicas {
            let why = pods::explain_worst(self.wanted().map(|(_, pod)| pod))
                .or_else(|| self.explain_missing());
            return wait(format!(
                "{done} of {replicas} pods are up to date and ready"
            ))
            .map(|it| it.because(why));
        }
        if self.pods.len() > replicas {
            return wait(format!(
                "scaling down from {} pods to {replicas}",
                self.pods.len()
            ));
        }
        let growing: Vec<_> = self.growing().map(|it| it.claim.name()).collect();
        if !growing.is_empty() {
            return wait(format!("claims are growing: {}", list(growing)));
        }
        if let Some(reason) = self.modifications.first() {
            return wait(reason.clone());
        }
        if self.set["status"]["availableReplicas"].number() < self.set["spec"]["replicas"].number()
        {
            return wait("its pods have not all been ready for minReadySeconds".to_owned());
        }
        None
    }

    /// The ways in which pods and claims differ from the set as Git allows them to.
    pub fn notes(&self) -> Vec<Finding> {
        let sized = |order: std::cmp::Ordering| -> Vec<String> {
            let odd = self
                .claims
                .iter()
                .filter(|it| requested(it.claim).cmp(&requested(it.template)) == order);
            odd.map(|it| format!("{} ({})", it.claim.name(), requested(it.claim)))
                .collect()
        };
        let (larger, smaller) = (
            sized(std::cmp::Ordering::Greater),
            sized(std::cmp::Ordering::Less),
        );

        let mut notes = Vec::new();
        let doomed = self
            .doomed
            .iter()
            .filter(|it| ordinals(self.set).contains(&it.ordinal));
        let doomed = list(doomed.map(|it| it.claim.name()));
        if !doomed.is_empty() {
            let note = Finding::new(format!(
                "claims are being deleted, and go when their pods do: {doomed}"
            ));
            notes.push(note.remedy(
                "before a pod restarts, set its volume's persistentVolumeReclaimPolicy to Retain",
            ));
        }
        if !larger.is_empty() {
            notes.push(Finding::new(format!(
                "claims stay larger than their template: {}",
                list(larger)
            )));
        }
        if !smaller.is_empty() {
            let note = Finding::new(format!(
                "claims stay smaller than their template: {}",
                list(smaller)
            ));
            notes.push(note.remedy(self.remedy_for_claims()));
        }
        let behind = self.claims.iter().filter(|it| it.can_change_attributes());
        let behind = list(behind.map(|it| it.claim.name()));
        if !behind.is_empty() {
            let cause = format!("claims keep another {ATTRIBUTES} than their template: {behind}");
            notes.push(Finding::new(cause).remedy(self.remedy_for_claims()));
        }
        notes.extend(attributes::caveat(self.claims.iter().map(|it| it.claim)));
        for key in workload::FIXED_CLAIM_FIELDS {
            let differs = |it: &&SetClaim| {
                it.template["spec"]
                    .get(key)
                    .is_some_and(|value| *value != it.claim["spec"][key])
            };
            let names = list(self.claims.iter().filter(differs).map(|it| it.claim.name()));
            notes.extend((!names.is_empty()).then(|| {
                Finding::new(format!(
                    "claims keep another {key} than their template: {names}"
                ))
            }));
        }
        notes.extend(self.held_back().map(Finding::new));
        notes
    }

    /// Without a profile, repot leaves an operator's claims to the operator.
    fn remedy_for_claims(&self) -> &'static str {
        if self.set["metadata"]["ownerReferences"].items().is_empty() {
            "they follow it under repot.dev/strategy: orphan with repot.dev/volumes: expand"
        } else {
            "edit each claim with kubectl, or give the set's owner both a profile and repot.dev/strategy: orphan"
        }
    }

    pub fn held_back(&self) -> Option<String> {
        let held = self
            .wanted()
            .filter(|(_, pod)| !self.is_on_update_revision(pod));
        let names = list(held.map(|(_, pod)| pod.name()));
        (!names.is_empty()).then(|| format!("its partition holds {names} on an earlier template"))
    }
}
