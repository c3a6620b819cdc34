//! Promise 1: no data lost.

use std::collections::HashMap;

use super::state::History;
use crate::object::{Kind, Object};

pub(super) fn deleted_claims(history: &History) -> Vec<String> {
    let claims = history.deletions(Kind::PersistentVolumeClaim).into_iter();
    claims
        .map(|claim| format!("claim {} was deleted", claim.name()))
        .collect()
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
