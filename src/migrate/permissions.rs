//! What a journal's steps must be allowed to do.

use std::collections::BTreeSet;

use super::{
    Journal, claims,
    journal::{Member, Swap},
    swap::Part,
};
use crate::model::{
    annotations::Restart,
    finding::{Finding, list},
    observed::{Observed, Permission, Reading, all},
    workload,
};

/// A verb, a group and a resource.
type Right = (&'static str, &'static str, &'static str);

pub fn check(seen: &Observed, namespace: &str, journals: &[Journal]) -> Reading<()> {
    let needed: BTreeSet<_> = journals.iter().flat_map(untried).collect();
    let permitted = all(needed.into_iter().map(|(verb, group, resource)| {
        let allowed = seen.allows(Permission {
            verb,
            group,
            resource,
            namespace: namespace.to_owned(),
        })?;
        Ok((!allowed).then(|| format!("{verb} {resource}")))
    }))?;
    let denied: Vec<_> = permitted.into_iter().flatten().collect();
    if !denied.is_empty() {
        let cause = format!(
            "the rollout needs permission to {} in the namespace {namespace}",
            list(denied)
        );
        return Err(Finding::new(cause)
            .remedy("grant it to the user that repot runs as")
            .into());
    }
    Ok(())
}

/// What the steps of a journal do in the name of whoever asked for it.
pub fn powers(seen: &Observed, journal: &Journal) -> Reading<Vec<Right>> {
    let mut needed = Vec::new();
    for (member, swap) in journal
        .members
        .iter()
        .filter_map(|it| Some((it, it.swap.as_ref()?)))
    {
        needed.extend(["create", "delete"].map(|verb| (verb, "apps", "statefulsets")));
        needed.extend(
            (!swap.relabel.is_empty() || evicts(member, swap)).then_some(("patch", "", "pods")),
        );
        needed.extend(
            (member.updates_claims && !claims::updates(seen, &swap.old, &swap.new)?.is_empty())
                .then_some(("patch", "", "persistentvolumeclaims")),
        );
    }
    needed.extend((!journal.services.is_empty()).then_some(("patch", "", "services")));
    Ok(needed)
}

/// The requests that a journal's steps may send, and that no dry run has tried.
fn untried(journal: &Journal) -> Vec<Right> {
    let mut needed = Vec::new();
    if !journal.services.is_empty() {
        needed.push(("list", "discovery.k8s.io", "endpointslices"));
    }
    if journal
        .services
        .iter()
        .any(|service| service.bridge.is_some())
    {
        needed.push(("delete", "", "services"));
    }
    for (member, swap) in journal
        .members
        .iter()
        .filter_map(|it| Some((it, it.swap.as_ref()?)))
    {
        needed.extend(
            ["get", "create", "patch", "delete"]
                .map(|verb| (verb, "coordination.k8s.io", "leases")),
        );
        if !workload::claim_templates(&swap.old).is_empty() {
            needed.push(("patch", "", "persistentvolumeclaims"));
        }
        if !swap.replica_sets.is_empty() {
            needed.push(("patch", "apps", "replicasets"));
        }
        if swap.has(Part::DeletePods) {
            needed.push(("delete", "", "pods"));
        }
        if !swap.keeps_pods {
            continue;
        }
        if evicts(member, swap) {
            needed.push(("create", "", "pods/eviction"));
        }
        if adds_a_volume(swap) {
            needed.extend([
                ("create", "", "pods"),
                ("create", "", "persistentvolumeclaims"),
            ]);
        }
    }
    needed
}

fn adds_a_volume(swap: &Swap) -> bool {
    workload::claim_templates(&swap.new)
        .iter()
        .any(|it| claims::namesake(&swap.old, it).is_none())
}

fn evicts(member: &Member, swap: &Swap) -> bool {
    let is_needed =
        adds_a_volume(swap) || swap.fields.iter().any(|field| field == "spec.serviceName");
    member.restart == Restart::All || (member.restart == Restart::Needed && is_needed)
}
