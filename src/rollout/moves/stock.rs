//! The claims and pods that every step of a move reads.

use super::{hold, mover};
use crate::{
    model::{digest, ordinal, prelude::*},
    rollout::{mounts, storage},
};

#[derive(Clone, Copy)]
pub struct Stock<'a> {
    pub seen: &'a Observed,
    /// The workload or the plain claim whose data moves.
    pub owner: &'a Workload,
    pub claims: &'a [Claim],
    pub pods: &'a [Pod],
}

/// Whether the claim of this name is of one of a set's templates, is mounted by a Deployment, or is the owner itself.
pub fn is_claim_of(owner: &Workload, name: &str) -> bool {
    if owner.is(&Kind::CLAIM) {
        return owner.name() == name;
    }
    if owner.is_set() {
        return ordinal_of_claim(owner, name).is_some();
    }
    let mut volumes = storage::volumes(owner).into_iter();
    volumes.any(|volume| mounts::source(owner, volume).is_named(name))
}

pub fn ordinal_of_claim(set: &Workload, name: &str) -> Option<i64> {
    let mut templates = set.claim_templates().iter();
    templates.find_map(|template| ordinal(&set.claim_stem(template), name))
}

impl<'a> Stock<'a> {
    /// The pods are younger than the claims, so none that has started on a deleted claim is missed.
    pub fn read(seen: &'a Observed, owner: &'a Workload) -> Reading<Self> {
        let claims = seen.claims(owner.namespace())?;
        Ok(Self {
            seen,
            owner,
            claims,
            pods: seen.pods(owner.namespace())?,
        })
    }

    pub fn claim(&self, name: &str) -> Option<&'a Claim> {
        self.claims.iter().find(|claim| claim.name() == name)
    }

    pub fn pod(&self, name: &str) -> Option<&'a Pod> {
        self.pods.iter().find(|pod| pod.name() == name)
    }

    /// The pods that have a claim, apart from movers.
    pub fn mounting(&self, claim: &Claim) -> Vec<&'a Pod> {
        let pods = self.pods.iter().filter(|pod| pod.has_claim(claim.name()));
        pods.filter(|pod| !mover::is_one(pod)).collect()
    }

    /// Those of them that may yet write to it. No pod is scheduled on a claim that is being deleted.
    pub fn writers(&self, claim: &Claim) -> Vec<&'a Pod> {
        let may_start = |pod: &Pod| !claim.is_terminating() && !pod.is_terminating();
        let mut pods = self.mounting(claim);
        pods.retain(|pod| !pod.has_ended() && (pod.node().is_some() || may_start(pod)));
        pods
    }

    /// It stays the same for as long as no pod can have started on the claim. Without a held pod, a
    /// scale-up and a scale-down could have come and gone.
    pub fn stillness(&self, claim: &Claim) -> String {
        let pods = self.mounting(claim);
        let is_held = pods.iter().any(|pod| hold::is_held(pod));
        let uids: Vec<_> = pods.iter().map(|pod| pod.uid()).collect();
        digest(&(uids, (!is_held).then(|| self.owner.generation())))
    }

    pub fn wait(&self, cause: String) -> Next {
        Next::wait(self.owner.id(), cause)
    }

    /// The wait for the pods that may yet write to a claim, if there are any. Their grace periods count as progress.
    pub fn await_writers(&self, claim: &Claim) -> Reading<Next> {
        let pods = self.writers(claim);
        if pods.is_empty() {
            return Ok(Next::Done);
        }
        let cause = format!(
            "the claim {} is in use until these pods have stopped: {}",
            claim.name(),
            list(pods.iter().map(|pod| pod.name()))
        );
        let now = self.seen.now()?;
        let is_stopping = |pod: &&Pod| pod["metadata"]["deletionTimestamp"].time() > Some(now);
        let second = pods.iter().any(is_stopping).then(|| now.as_second());
        Ok(Next::Wait(Wait {
            milestone: format!("{cause} {second:?}"),
            ..Wait::new(self.owner.id(), cause)
        }))
    }
}
