//! Gives approvals, notes in the history who gave them, and removes those that are used or void.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::Executor;
use crate::{
    cluster::{Cluster, Depth, Trouble},
    model::prelude::*,
    rollout::permit::{self, Permit},
    state::State,
};

/// Approves a digest in the name of the client's user. An approval that exists stays as it is.
pub async fn approve(cluster: &Cluster, sync: &SyncId, digest: &str) -> Result<(), Trouble> {
    let now = format!("{:.6}", Timestamp::now());
    let body = json!({
        "metadata": {"labels": {permit::LABEL: sync.name}},
        "spec": {"holderIdentity": cluster.user().await??, "acquireTime": now},
    });
    let target = permit::approval(&sync.namespace, digest);
    match cluster
        .write(&Write::put(&target, None, "repot/requests", body))
        .await?
    {
        Err(refusal) if refusal.code != 409 => Err(refusal.into()),
        _ => Ok(()),
    }
}

impl Executor<'_> {
    /// Removes the approvals of the stored permits that are not among `wanted`. Gives a note on each that was news.
    pub async fn retire_permits(
        &self,
        state: &mut State,
        wanted: &[Permit],
    ) -> Result<Vec<Finding>, Trouble> {
        let mut notes = Vec::new();
        for old in state.permits.clone() {
            if wanted.iter().all(|permit| permit.digest != old.digest)
                && let Some(lease) = self.cluster.get(&old.approval(), Depth::Whole).await??
            {
                notes.extend(self.record(state, &old, &lease));
                match self.client().write(&Write::delete(&lease)).await? {
                    Err(refusal) if !refusal.is_stale() => return Err(refusal.into()),
                    _ => {}
                }
            }
        }
        state.permits = wanted.to_vec();
        Ok(notes)
    }

    /// Gives the approvals that the run has brought along. Gives a note on each that was news.
    pub async fn note_approvals(&self, state: &mut State) -> Result<Vec<Finding>, Trouble> {
        let mut notes = Vec::new();
        for permit in state.permits.clone() {
            if self.settings.approved.contains(&permit.digest) {
                approve(&self.client(), &self.settings.id, &permit.digest).await?;
            }
            if let Some(lease) = self.cluster.get(&permit.approval(), Depth::Whole).await?? {
                notes.extend(self.record(state, &permit, &lease));
            }
        }
        Ok(notes)
    }

    fn record(&self, state: &mut State, permit: &Permit, lease: &Object) -> Option<Finding> {
        let user = lease["spec"]["holderIdentity"].text();
        let words = format!("{user} has approved {}", permit.digest);
        let note = Reason::Approved
            .finding(words.clone())
            .on(permit.object.clone());
        // The guard keeps no revisions, and has only its log.
        if let Some(revision) = state.history.revisions.last_mut() {
            if revision.approvals.contains(&note.headline()) {
                return None;
            }
            revision.approvals.push(note.headline());
        }
        (self.events)(Event::Acted(permit.object.clone(), words));
        Some(note)
    }
}
