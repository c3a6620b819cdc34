//! What the guard answers to an update of a Service.

use super::{
    agenda::workloads,
    holds::{self, is_moving},
    review::{Response, Update},
};
use crate::{
    model::{
        Services, WORKLOADS, fields,
        guard::{HELD, MANAGER},
        labels::includes,
        prelude::*,
    },
    rollout::foreign,
    traffic::{FORM, IDENTITY},
};

/// The pods of each kind of workload have one of these labels.
const REPLICAS: [&str; 2] = ["controller-revision-hash", "pod-template-hash"];

impl Update {
    pub fn of_service(&self, seen: &Observed) -> Reading<Response> {
        self.with_targets(seen, self.of_selector(seen)?)
    }

    fn of_selector(&self, seen: &Observed) -> Reading<Response> {
        let (old, new) = (self.old.as_service(), self.new.as_service());
        let is_changed = old.selector() != new.selector();
        let holding = || {
            new.annotated(HELD, Some(&new["spec"]["selector"].to_string()))
                .edit(|body| body["spec"]["selector"] = old["spec"]["selector"].clone())
        };
        if is_moving(old) && !new.selector().is_empty() {
            // Whoever sends the whole Service, or applies it, says what its selector is to be.
            let is_apply = self
                .manager
                .as_deref()
                .is_some_and(|manager| fields::applied_entry(new, manager).is_some());
            if !is_changed && is_moving(new) && !(is_apply && self.is_by_writer()) {
                return Ok(Response::Pass);
            }
            let others = fields::entries(new)
                .iter()
                .filter(|entry| entry["manager"] != MANAGER);
            let admitted = holding().edit(|body| {
                body["metadata"]["labels"][FORM] = old["metadata"]["labels"][FORM].clone();
                let entries = others.chain(fields::applied_entry(old, MANAGER));
                body["metadata"]["managedFields"] = entries.cloned().collect();
            });
            return Ok(Response::Admit(
                admitted,
                Some(holds::explain(&new.selector())),
            ));
        }
        if is_changed && self.loses_pods(seen)? {
            return Ok(Response::Admit(
                holding(),
                Some(holds::explain(&new.selector())),
            ));
        }
        Ok(self.superseding(HELD, is_changed || self.is_by_writer()))
    }

    /// A move to other pods that are ready, or from one pod of a set to another, is meant, and passes.
    fn loses_pods(&self, seen: &Observed) -> Reading<bool> {
        let old = self.old.as_service().selector();
        let new = self.new.as_service().selector();
        let namespace = self.old.namespace();
        let is_failover = old
            .keys()
            .chain(new.keys())
            .all(|key| old.get(key) == new.get(key) || IDENTITY.contains(&key.as_str()));
        if old.is_empty()
            || new.is_empty()
            || is_failover
            || foreign::policy_by_cluster(seen, &self.new, &[])?.services == Services::Immediate
        {
            return Ok(false);
        }
        // Asked together, since the webhook has a deadline.
        all((WORKLOADS.iter().chain([&Kind::POD])).map(|kind| seen.list(kind, namespace)))?;
        let (pods, workloads) = (seen.pods(namespace)?, workloads(seen, namespace)?);
        let has_other_pods = pods
            .iter()
            .any(|pod| pod.is_ready() && includes(&pod.labels(), &new));
        let lost = pods.iter().filter(|pod| {
            let labels = pod.labels();
            pod.is_active() && includes(&labels, &old) && !includes(&labels, &new)
        });
        let verdicts = all(lost.map(|pod| {
            let Some(set) = workloads.iter().find(|set| set.runs(pod)) else {
                // Its workload may be absent for its replacement.
                let is_a_replica = REPLICAS.iter().any(|key| !pod.label(key).is_empty());
                return Ok(is_a_replica && !has_other_pods);
            };
            let successor = pod
                .labels()
                .into_iter()
                .chain(set.template_labels())
                .collect();
            Ok((!has_other_pods || includes(&successor, &new))
                && foreign::policy_by_cluster(seen, set, &[])?.services != Services::Immediate)
        }))?;
        Ok(verdicts.contains(&true))
    }
}
