//! The claims that data is copied to. One that is marked as failed stops the move, so that no replica
//! goes down again and again.

use serde_json::json;

use super::{
    exchange::Exchange,
    fit::{Misfit, Replica},
    mover, rebind,
    stock::{Stock, is_claim_of, ordinal_of_claim},
    volumes,
};
use crate::{
    health::pods,
    model::{digest, fields::CLAIMS, prelude::*},
};

const ORIGINAL: &str = "move.repot.dev/copy-of";
/// A digest of the volume that it is a copy of, and of its own spec.
const PURPOSE: &str = "move.repot.dev/purpose";
/// The cause, and on further lines the mover's own words.
const FAILED: &str = "move.repot.dev/failed";

pub fn original_name(copy: &Claim) -> Option<&str> {
    copy.annotation(ORIGINAL)
}

pub fn has_failed(copy: &Claim) -> bool {
    copy.annotation(FAILED).is_some()
}

impl Misfit<'_> {
    fn purpose(&self) -> String {
        digest(&(self.claim.volume(), &self.spec))
    }

    /// Each move has its own, since a provisioner may derive the folder of a volume from it.
    pub fn copy_name(&self) -> String {
        format!("{}-repot-copy-{:.6}", self.claim.name(), self.purpose())
    }

    /// A provisioner may read its annotations. It has no labels, by which an operator could take it for its own.
    pub fn new_copy(&self) -> Claim {
        let mut spec = self.spec.clone();
        for key in ["dataSource", "dataSourceRef"] {
            spec.forget(key);
        }
        let mut annotations = self.annotations.clone();
        annotations
            .retain(|key, _| !key.contains("repot.dev/") && !volumes::is_of_the_binding(key));
        annotations.insert(ORIGINAL.to_owned(), self.claim.name().to_owned());
        annotations.insert(PURPOSE.to_owned(), self.purpose());
        Claim(Object::new(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {
                "namespace": self.claim.namespace(),
                "name": self.copy_name(),
                "annotations": annotations,
            },
            "spec": spec,
        })))
    }

    pub fn copy<'a>(&self, stock: Stock<'a>) -> Option<&'a Claim> {
        let copy = stock.claim(&self.copy_name())?;
        (copy.annotation(PURPOSE) == Some(&self.purpose()) && !copy.is_terminating())
            .then_some(copy)
    }
}

impl<'a> Replica<'a> {
    /// Each claim with its copy, as far as those exist.
    pub fn pairs(&self, stock: Stock<'a>) -> Vec<(&'a Claim, &'a Claim)> {
        let pair = |misfit: &Misfit<'a>| Some((misfit.claim, misfit.copy(stock)?));
        self.misfits.iter().filter_map(pair).collect()
    }

    pub fn create_copies(&self, stock: Stock) -> Next {
        let lacking = self
            .misfits
            .iter()
            .filter(|misfit| misfit.copy(stock).is_none());
        let copies: Vec<_> = lacking.map(Misfit::new_copy).collect();
        if let Some(taken) = copies
            .iter()
            .find(|copy| stock.claim(copy.name()).is_some())
        {
            return stock.wait(format!("an earlier claim {} has yet to go", taken.name()));
        }
        let writes = copies.iter().map(|copy| Write::create(copy, CLAIMS));
        Next::writes(
            writes,
            format!("create the claims to which {} is copied", self.name),
        )
    }
}

pub fn fail<'a>(copies: impl Iterator<Item = &'a Claim>, failure: &Finding) -> Next {
    let lines = [failure.cause.clone()]
        .into_iter()
        .chain(failure.details.clone());
    let patch =
        json!({"metadata": {"annotations": {FAILED: lines.collect::<Vec<_>>().join("\n")}}});
    let unmarked = copies.filter(|copy| !has_failed(copy));
    let writes = unmarked.map(|copy| Write::patch(copy, CLAIMS, patch.clone()));
    Next::writes(writes, format!("stop the move: {}", failure.cause))
}

/// Removes the copies and movers that no replica needs, and tells of a copy that has failed.
pub fn tidy(stock: Stock, replicas: &[Replica]) -> Next {
    let misfits = replicas.iter().flat_map(|replica| &replica.misfits);
    let wanted: Vec<_> = misfits.filter_map(|misfit| misfit.copy(stock)).collect();
    let is_unwanted = |copy: &&Claim| {
        is_own(stock, copy)
            && !copy.is_terminating()
            && wanted.iter().all(|own| own.uid() != copy.uid())
    };
    let unwanted: Vec<_> = stock.claims.iter().filter(is_unwanted).collect();
    let failed: Vec<_> = wanted
        .iter()
        .copied()
        .filter(|copy| has_failed(copy))
        .collect();
    let idle = unwanted.iter().chain(&failed).copied();
    let astray = wanted
        .iter()
        .copied()
        .filter(|copy| mover::is_astray(stock, copy));
    if let write @ Next::Write(..) = mover::remove(stock, idle.chain(astray)) {
        return write;
    }
    if unwanted.is_empty() {
        return failure(stock, &failed).into();
    }
    let names = list(unwanted.iter().map(|copy| copy.name()));
    let writes = unwanted.iter().map(|copy| Write::delete(copy));
    Next::writes(
        writes,
        format!("delete the copies that are no longer needed: {names}"),
    )
}

/// Whether it is the copy of one of the owner's claims, also under a name that the claim is losing or has lost.
fn is_own(stock: Stock, copy: &Claim) -> bool {
    let Some(original) = original_name(copy) else {
        return false;
    };
    let mut exchanges = stock.claims.iter().filter_map(Exchange::read);
    let mut heirs = stock
        .claims
        .iter()
        .filter(|claim| rebind::source_name(claim) == Some(original));
    !exchanges.any(|exchange| exchange.name() == original)
        && (is_claim_of(stock.owner, original)
            || stock.claim(original).is_none()
            || heirs.any(|heir| is_claim_of(stock.owner, heir.name())))
}

/// It is a verdict only once the replica is back, or is known not to come back by itself.
pub fn failure(stock: Stock, failed: &[&Claim]) -> Option<Wait> {
    let first = failed.first()?;
    let mut lines = first.annotation(FAILED)?.lines().map(str::to_owned);
    let names: Vec<_> = failed.iter().map(|copy| copy.name()).collect();
    let remedy = format!(
        "remove the cause and run `kubectl annotate pvc {} {FAILED}- -n {}`, or change or revert the claim's spec",
        names.join(" "),
        first.namespace()
    );
    let original = stock.claim(original_name(first)?)?;
    let cause = format!(
        "its move has stopped, and {} stays on its volume: {}",
        original.name(),
        lines.next().unwrap_or_default()
    );
    let finding = Reason::MoveFailed
        .finding(cause)
        .details(lines)
        .remedy(remedy);
    let wait = Wait::from(finding.on(stock.owner.id()));
    let is_starting = |pod: &&Pod| !pod.has_ended() && !pod.is_ready() && !pods::is_failing(pod);
    let (owner, mounting) = (stock.owner, stock.mounting(original));
    let is_wanted =
        ordinal_of_claim(owner, original.name()).is_some_and(|n| owner.ordinals().contains(&n));
    let is_absent = is_wanted
        && !mounting
            .iter()
            .any(|pod| owner.runs(pod) && pod.is_active());
    Some(if is_absent || mounting.iter().any(is_starting) {
        wait.with_reason(Reason::Progressing)
    } else {
        wait
    })
}
