//! The health of a StatefulSet, judged by its pods and claims.
//!
//! Its own status is green too early: after a replacement it counts every adopted pod as up to
//! date, and it knows nothing of subdomains, volumes or capacity.

use std::{cmp::Ordering, collections::BTreeMap};

use super::{attributes, pods};
use crate::model::{ATTRIBUTES, FIXED_CLAIM_FIELDS, SetClaim, prelude::*};

pub fn has_old_subdomain(set: &Workload, pod: &Pod) -> bool {
    pod.subdomain() != set.service_name()
}

/// Whether a pod was made before one of the set's claim templates.
pub fn lacks_volume(set: &Workload, ordinal: i64, pod: &Pod) -> bool {
    let mut templates = set.claim_templates().iter();
    templates.any(|template| !pod.has_claim(&format!("{}-{ordinal}", set.claim_stem(template))))
}

pub struct Rollout<'a> {
    pub set: &'a Workload,
    /// The set's pods by ordinal, those that a scale-down has yet to remove included.
    pub pods: BTreeMap<i64, &'a Pod>,
    pub claims: Vec<SetClaim<'a>>,
    /// The claims that are being deleted, which `claims` leaves out.
    doomed: Vec<SetClaim<'a>>,
    /// Why each claim in use that is getting another attributes class does not have it yet.
    modifications: Vec<String>,
}

impl<'a> Rollout<'a> {
    pub fn read(seen: &'a Observed, set: &'a Workload) -> Reading<Self> {
        let selected = set.selected(seen)?;
        let owned = selected.iter().filter(|pod| pod.is_controlled_by(set));
        let former = selected
            .iter()
            .filter(|pod| set.former_ordinal_of(pod).is_some());
        let pods = (owned.chain(former))
            .filter_map(|pod| Some((set.ordinal_of(pod)?, pod)))
            .collect();
        let used_claims = set.all_claims(seen)?.into_iter();
        let (doomed, claims): (_, Vec<_>) =
            used_claims.partition(|used| used.claim.is_terminating());
        let in_use = claims
            .iter()
            .filter(|used| set.ordinals().contains(&used.ordinal));
        let modifications = all(in_use.map(|used| attributes::wait(seen, used.claim)))?;
        Ok(Self {
            set,
            pods,
            claims,
            doomed,
            modifications: modifications.into_iter().flatten().collect(),
        })
    }

    /// The pods that the set means to keep, lowest ordinal first.
    pub fn wanted(&self) -> impl DoubleEndedIterator<Item = (i64, &'a Pod)> {
        self.pods
            .range(self.set.ordinals())
            .map(|(ordinal, pod)| (*ordinal, *pod))
    }

    pub fn missing(&self) -> impl Iterator<Item = i64> {
        self.set
            .ordinals()
            .filter(|ordinal| !self.pods.contains_key(ordinal))
    }

    fn explain_missing(&self) -> Option<String> {
        let name = self.set.name();
        self.missing()
            .next()
            .map(|n| format!("pod {name}-{n} does not exist"))
    }

    /// Whether a pod is from an earlier template, and no partition holds it there.
    fn has_old_template(&self, ordinal: i64, pod: &Pod) -> bool {
        ordinal >= self.set.first_rolling_ordinal() && !self.is_on_update_revision(pod)
    }

    fn is_on_update_revision(&self, pod: &Pod) -> bool {
        self.set.update_revision() == Some(pod.revision())
    }

    pub fn is_outdated(&self, ordinal: i64, pod: &Pod) -> bool {
        self.has_old_template(ordinal, pod)
            || self.set.former_ordinal_of(pod).is_some()
            || has_old_subdomain(self.set, pod)
            || lacks_volume(self.set, ordinal, pod)
    }

    /// The claims in use that have been asked for their template's size and do not have it yet.
    pub fn growing(&self) -> impl Iterator<Item = &SetClaim<'a>> {
        self.claims.iter().filter(|used| {
            self.set.ordinals().contains(&used.ordinal)
                && used.claim.capacity() < used.claim.requested().min(used.template.requested())
        })
    }

    pub fn wait(&self) -> Option<Wait> {
        let wait = |cause: String| Some(Wait::new(self.set.id(), cause));
        if !self.set.is_observed() {
            return wait("its controller has not seen the change".to_owned());
        }
        let replicas = self.set.ordinals().count();
        let done = self
            .wanted()
            .filter(|(n, pod)| pod.is_ready() && !self.is_outdated(*n, pod))
            .count();
        if done < replicas {
            let why = pods::explain_worst(self.wanted().map(|(_, pod)| pod))
                .or_else(|| self.explain_missing());
            return wait(format!(
                "{done} of {replicas} pods are up to date and ready"
            ))
            .map(|wait| wait.because(why));
        }
        if self.pods.len() > replicas {
            return wait(format!(
                "scaling down from {} pods to {replicas}",
                self.pods.len()
            ));
        }
        let growing: Vec<_> = self.growing().map(|used| used.claim.name()).collect();
        if !growing.is_empty() {
            return wait(format!("claims are growing: {}", list(growing)));
        }
        if let Some(reason) = self.modifications.first() {
            return wait(reason.clone());
        }
        if self.set.counts().available < self.set.counts().wanted {
            return wait("its pods have not all been ready for minReadySeconds".to_owned());
        }
        None
    }

    /// The ways in which pods and claims differ from the set as Git allows them to.
    pub fn notes(&self) -> Vec<Finding> {
        let mut notes = Vec::new();
        let terminating = self.doomed.iter();
        let doomed = terminating.filter(|used| self.set.ordinals().contains(&used.ordinal));
        let doomed = list(doomed.map(|used| used.claim.name()));
        if !doomed.is_empty() {
            let cause = format!("claims are being deleted, and go when their pods do: {doomed}");
            let note = Reason::ClaimsDeleted.finding(cause);
            notes.push(note.remedy(
                "before a pod restarts, set its volume's persistentVolumeReclaimPolicy to Retain",
            ));
        }
        notes.extend(self.differences());
        let held_back = self.held_back();
        notes.extend(held_back.map(|cause| Reason::PodsHeldBack.finding(cause)));
        notes
    }

    /// The ways in which claims differ from their templates.
    fn differences(&self) -> Vec<Finding> {
        let note = |how: &str, names: String| {
            let cause = format!("claims {how} than their template: {names}");
            (!names.is_empty()).then(|| Reason::ClaimsDiffer.finding(cause))
        };
        let mendable = |note: Finding| note.remedy(self.remedy_for_claims());
        let claims = || self.claims.iter();
        let sized = |order: Ordering| {
            let odd = claims()
                .filter(|used| used.claim.requested().cmp(&used.template.requested()) == order);
            list(odd.map(|used| format!("{} ({})", used.claim.name(), used.claim.requested())))
        };
        let named = |test: &dyn Fn(&SetClaim) -> bool| {
            list(
                claims()
                    .filter(|used| test(used))
                    .map(|used| used.claim.name()),
            )
        };
        let mut notes = Vec::from_iter(note("stay larger", sized(Ordering::Greater)));
        notes.extend(note("stay smaller", sized(Ordering::Less)).map(mendable));
        let behind = named(&|used| used.can_change_attributes());
        notes.extend(note(&format!("keep another {ATTRIBUTES}"), behind).map(mendable));
        notes.extend(attributes::caveat(claims().map(|used| used.claim)));
        for key in FIXED_CLAIM_FIELDS {
            let differing = named(&|used| {
                let wanted = used.template["spec"].get(key);
                wanted.is_some_and(|value| *value != used.claim["spec"][key])
            });
            notes.extend(note(&format!("keep another {key}"), differing));
        }
        notes
    }

    /// Without a profile, repot changes an operator's claims only along with its resource.
    fn remedy_for_claims(&self) -> &'static str {
        if self.set.owners().is_empty() {
            "they follow it under repot.dev/strategy: orphan with repot.dev/volumes: expand"
        } else {
            "edit each claim with kubectl, or give the set's owner both a profile and repot.dev/strategy: orphan; a switch in its spec may also have turned resizing off"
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::scene::Scene;

    #[test]
    fn a_set_is_healthy_only_when_its_pods_and_claims_are_what_it_describes() {
        let behind = "2 of 3 pods are up to date and ready";
        let partition = json!({"spec.updateStrategy.rollingUpdate.partition": 1});
        for (pods, fields, expected) in [
            ("ok ok ok", json!({}), String::new()),
            (
                "ok ok ok",
                json!({"metadata.generation": 2}),
                "its controller has not seen the change".into(),
            ),
            ("old ok ok", json!({}), behind.into()),
            ("old ok ok", partition, String::new()),
            ("ok renamed ok", json!({}), behind.into()),
            ("ok ok bare", json!({}), behind.into()),
            (
                "ok absent ok",
                json!({}),
                format!("{behind}; pod db-1 does not exist"),
            ),
            (
                "unready failing",
                json!({}),
                "0 of 2 pods are up to date and ready; pod db-1: CrashLoopBackOff".into(),
            ),
            (
                "ok ok ok",
                json!({"spec.replicas": 2}),
                "scaling down from 3 pods to 2".into(),
            ),
            (
                "ok growing ok",
                json!({}),
                "claims are growing: data-db-1".into(),
            ),
            (
                "ok absent+growing",
                json!({"spec.replicas": 1}),
                String::new(),
            ),
            (
                "ok ok",
                json!({"status.availableReplicas": 1}),
                "its pods have not all been ready for minReadySeconds".into(),
            ),
        ] {
            let scene = Scene::new(pods, &fields);
            let wait = scene.decide(|seen| Ok(Rollout::read(seen, &scene.set)?.wait()));
            let cause = wait.unwrap().map(|wait| wait.finding.cause);
            assert_eq!(cause.unwrap_or_default(), expected, "{pods} {fields}");
        }
    }

    #[test]
    fn what_a_healthy_set_leaves_different_is_named() {
        let templates = |spec| json!({"spec.volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": spec}]});
        let size = |size| json!({"requests": {"storage": size}});
        for (pods, fields, expected) in [
            ("ok ok", json!({}), None),
            (
                "ok small",
                json!({}),
                Some((
                    Reason::ClaimsDiffer,
                    "claims stay smaller than their template: data-db-1 (1Gi)",
                )),
            ),
            (
                "ok small",
                templates(json!({"resources": size("1Gi")})),
                Some((
                    Reason::ClaimsDiffer,
                    "claims stay larger than their template: data-db-0 (2Gi)",
                )),
            ),
            (
                "ok",
                templates(json!({"resources": size("2Gi"), "storageClassName": "fast"})),
                Some((
                    Reason::ClaimsDiffer,
                    "claims keep another storageClassName than their template: data-db-0",
                )),
            ),
            (
                "old ok",
                json!({"spec.updateStrategy.rollingUpdate.partition": 1}),
                Some((
                    Reason::PodsHeldBack,
                    "its partition holds db-0 on an earlier template",
                )),
            ),
        ] {
            let scene = Scene::new(pods, &fields);
            let notes = scene
                .decide(|seen| Ok(Rollout::read(seen, &scene.set)?.notes()))
                .unwrap();
            let notes: Vec<_> = notes
                .iter()
                .map(|note| (note.reason, &*note.cause))
                .collect();
            assert_eq!(notes, Vec::from_iter(expected));
        }
    }
}
