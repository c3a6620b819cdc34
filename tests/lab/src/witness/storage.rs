//! Promise 1: no data lost.

use std::collections::HashMap;

use serde_json::Value;

use super::data::Ledger;
use super::state::{History, copies, is_mover};
use crate::object::{Kind, Object};

pub(super) fn lost_data(history: &History) -> Vec<String> {
    let ledger = Ledger::of(history);
    let claims = history.deletions(Kind::PersistentVolumeClaim).into_iter();
    let mut findings: Vec<_> = claims
        .filter(|claim| !is_bound_again(history, claim) && !is_scratch(history, &ledger, claim))
        .map(|claim| format!("claim {} was deleted", claim.name()))
        .collect();
    findings.extend(ledger.findings);
    findings
}

fn is_bound_again(history: &History, deleted: &Value) -> bool {
    history.end.all(Kind::PersistentVolumeClaim).any(|claim| {
        claim.is_bound()
            && !claim.is_terminating()
            && claim["spec"]["volumeName"] == deleted["spec"]["volumeName"]
    })
}

/// Whether the claim was only a copy's target. A move may end before its first mover, so a new
/// claim that no other pod has asked for counts too.
fn is_scratch(history: &History, ledger: &Ledger, claim: &Value) -> bool {
    let name = claim.name();
    let pods = || history.versions(Kind::Pod);
    let is_target = pods().flat_map(copies).any(|(_, target)| target == name);
    let is_new =
        (history.start.all(Kind::PersistentVolumeClaim)).all(|old| old.uid() != claim.uid());
    let is_wanted = pods().any(|pod| !is_mover(pod) && pod.claim_names().any(|it| it == name));
    (is_target || (is_new && !is_wanted))
        && !ledger.sole_holders.contains(claim.text("/spec/volumeName"))
}

/// By name, so that it holds across a delete and a create.
pub(super) fn lowered_replicas(history: &History) -> Vec<String> {
    let mut replicas = HashMap::new();
    let mut findings = Vec::new();
    for set in history.versions(Kind::StatefulSet) {
        let (name, now) = (set.name(), set["spec"]["replicas"].as_u64().unwrap_or(1));
        if let Some(before) = replicas.insert(name, now)
            && now < before
        {
            findings.push(format!(
                "the replicas of StatefulSet {name} were lowered from {before} to {now}"
            ));
        }
    }
    findings
}
