//! What a journal's steps must be allowed to do.

use std::collections::BTreeSet;

use super::{
    Journal, claims,
    journal::Member,
    moves,
    restarts::{self, By, RestartCause},
};
use crate::model::{Permission, prelude::*};

/// A verb, a group and a resource.
pub type Right = (&'static str, &'static str, &'static str);

/// A WebSocket begins as a GET, and newer servers demand `create` for it too.
pub const EXEC: [Right; 2] = [("create", "", "pods/exec"), ("get", "", "pods/exec")];

/// What the move of a plain claim does in the name of whoever asked for it.
pub const OF_A_PLAIN_MOVE: [Right; 4] = [
    ("create", "", "pods"),
    ("create", "", "persistentvolumeclaims"),
    ("delete", "", "persistentvolumeclaims"),
    ("delete", "", "pods"),
];

pub fn check(seen: &Observed, namespace: &str, journals: &[Journal]) -> Reading<()> {
    let members = journals.iter().flat_map(|journal| &journal.members);
    let of_pods = all(members.map(|member| for_restarts(seen, member)))?.concat();
    let needed: BTreeSet<_> = journals.iter().flat_map(untried).chain(of_pods).collect();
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
        return Err(Reason::PermissionMissing
            .finding(format!(
                "the rollout needs permission to {} in the namespace {namespace}",
                list(denied)
            ))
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
        .filter_map(|member| Some((member, member.swap.as_ref()?)))
    {
        let resource = match swap.old.group_kind().1 {
            "Deployment" => "deployments",
            "DaemonSet" => "daemonsets",
            _ => "statefulsets",
        };
        needed.extend(["create", "delete"].map(|verb| (verb, "apps", resource)));
        let touches_pods = !swap.relabel.is_empty() || !for_restarts(seen, member)?.is_empty();
        needed.extend(touches_pods.then_some(("patch", "", "pods")));
        needed.extend(
            (member.moves.is_some()
                || (member.updates_claims
                    && !claims::updates(seen, &swap.old, &swap.new, None)?.is_empty()))
            .then_some(("patch", "", "persistentvolumeclaims")),
        );
    }
    let has_snapshots = journal
        .members
        .iter()
        .any(|member| member.terms.snapshots.is_some());
    needed.extend(has_snapshots.then_some((
        "create",
        "snapshot.storage.k8s.io",
        "volumesnapshots",
    )));
    needed.extend((!journal.services.is_empty()).then_some(("patch", "", "services")));
    needed.extend(
        journal
            .covers
            .iter()
            .map(|cover| match cover.last.group_kind().0 {
                "policy" => ("patch", "policy", "poddisruptionbudgets"),
                _ => ("patch", "networking.k8s.io", "networkpolicies"),
            }),
    );
    Ok(needed)
}

/// The requests that a journal's steps may send, and that no dry run has tried.
fn untried(journal: &Journal) -> Vec<Right> {
    let mut needed = Vec::new();
    let runs_commands =
        |member: &Member| member.may_ask_pods() && !member.terms.procedure.commands().is_empty();
    if journal.members.iter().any(runs_commands) {
        needed.extend(EXEC);
    }
    if journal.members.iter().any(|member| member.moves.is_some()) {
        needed.extend(moves::preflight::RIGHTS);
    }
    if !journal.services.is_empty() {
        needed.push(("list", "discovery.k8s.io", "endpointslices"));
    }
    let mut services = journal.services.iter();
    if services.any(|service| service.bridge.is_some()) {
        needed.push(("delete", "", "services"));
    }
    for swap in journal.swaps() {
        needed.extend(
            ["get", "create", "patch", "delete"]
                .map(|verb| (verb, "coordination.k8s.io", "leases")),
        );
        if !swap.old.claim_templates().is_empty() {
            needed.push(("patch", "", "persistentvolumeclaims"));
        }
        if !swap.replica_sets.is_empty() {
            needed.push(("patch", "apps", "replicasets"));
        }
    }
    needed
}

fn for_restarts(seen: &Observed, member: &Member) -> Reading<Vec<Right>> {
    let is_set = member.target.kind == Kind::STATEFUL_SET;
    let mut needed = Vec::new();
    for due in restarts::of_member(seen, member, None)? {
        if due.is_eviction() {
            needed.push(("create", "", "pods/eviction"));
        } else if due.by == By::Repot && is_set {
            needed.push(("delete", "", "pods"));
        }
        if due.cause == RestartCause::Volume && member.evicts() {
            needed.extend(["pods", "persistentvolumeclaims"].map(|made| ("create", "", made)));
        }
    }
    Ok(needed)
}
