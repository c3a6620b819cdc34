//! Passes a volume to a claim of another name.
//!
//! The new claim is made first, and names the old one's volume. So it stays pending, and no pod
//! starts on it, until the old claim's pod has stopped and the volume is handed over.

use serde_json::json;

use super::{
    exchange, fit, renames,
    renames::Rebinding,
    stock::{Stock, is_claim_of},
    volumes::{self, Volume},
};
use crate::{
    model::{FORMER_NAME, fields::CLAIMS, prelude::*},
    rollout::{claims, journal::Swap, swap::Occupant},
};

const SOURCE: &str = "move.repot.dev/volume-of";

pub const CREATE: &str = "create its claims under their new names";
pub const FORGET: &str = "forget its former name";

/// The name of the claim whose volume this one waits for.
pub fn source_name(claim: &Claim) -> Option<&str> {
    claim.annotation(SOURCE)
}

impl Rebinding<'_> {
    /// It has the old claim's spec, and what the new workload gives a claim over what that had.
    pub(super) fn creation(&self, workload: &Workload, manager: &str) -> Write {
        let mut metadata = exchange::heritage(self.source, manager);
        if let Some(template) = workload.claim_template(&self.volume) {
            let made = claims::instance(workload, template, self.ordinal);
            for (field, entries) in [
                ("labels", made.labels()),
                ("annotations", made.annotations()),
            ] {
                for (key, value) in entries {
                    metadata[field][key] = value.into();
                }
            }
        }
        metadata["annotations"][SOURCE] = self.source.name().into();
        let claim = exchange::heir(
            self.source.namespace(),
            &self.name,
            &metadata,
            &self.source["spec"],
        );
        Write::create(&claim, fit::heir_manager(self.source))
    }

    pub(super) fn is_begun_by(&self, claim: &Claim) -> bool {
        source_name(claim) == Some(self.source.name()) && claim.volume() == self.source.volume()
    }
}

/// It comes between the old workload and the new, whose controller would make empty claims of these names.
pub fn create(
    seen: &Observed,
    swap: &Swap,
    pairs: &[(String, String)],
    manager: &str,
) -> Reading<Next> {
    if !matches!(swap.occupant(seen, manager)?, Occupant::Absent) {
        return Ok(Next::Done);
    }
    let claims = seen.claims(swap.old.namespace())?;
    let mut writes = Vec::new();
    for rebinding in renames::rebindings(seen, swap, pairs)? {
        match claims.iter().find(|claim| claim.name() == rebinding.name) {
            None => writes.push(rebinding.creation(&swap.new, manager)),
            Some(claim) if rebinding.is_begun_by(claim) && !claim.is_terminating() => {}
            Some(_) => return Err(taken(&rebinding).into()),
        }
    }
    Ok(Next::writes(writes, CREATE))
}

pub(super) fn taken(rebinding: &Rebinding) -> Finding {
    let (name, source) = (&rebinding.name, rebinding.source.name());
    let cause =
        format!("the claim {source} cannot become {name}, since a claim of that name exists");
    let remedy = "delete that claim if you do not need its data, or choose another name";
    Reason::ClaimCannotFollow.finding(cause).remedy(remedy)
}

/// `Done` if the eviction of a pod would set free the volumes that wait for it.
pub fn prepare(seen: &Observed, set: &Workload, pod: &Pod) -> Reading<Next> {
    let stock = Stock::read(seen, set)?;
    let names = stock.claims.iter().filter_map(source_name);
    let own = names.filter(|name| pod.has_claim(name));
    let sources: Vec<_> = own.filter_map(|name| stock.claim(name)).collect();
    Ok(volumes::await_freedom(stock, pod, &sources))
}

/// Hands over each volume whose pod is gone or going.
pub(super) fn next(stock: Stock) -> Reading<Next> {
    let is_own = |claim: &&Claim| is_claim_of(stock.owner, claim.name()) && !claim.is_terminating();
    for claim in stock.claims.iter().filter(is_own) {
        let Some(name) = source_name(claim) else {
            continue;
        };
        let source = stock
            .claim(name)
            .filter(|source| source.volume() == claim.volume());
        let is_in_use =
            source.is_some_and(|source| stock.writers(source).iter().any(|pod| pod.is_active()));
        if !is_in_use {
            return hand_over(stock, source, claim);
        }
    }
    Ok(Next::Done)
}

fn hand_over(stock: Stock, source: Option<&Claim>, claim: &Claim) -> Reading<Next> {
    let volume = Volume::read(stock, claim.volume())?;
    if let Some(source) = source {
        finish!(stock.await_writers(source)?);
        finish!(volume.retain());
        return volumes::remove_claim(stock, source);
    }
    finish!(volume.bind(claim)?);
    finish!(volume.restore(claim));
    let patch = json!({"metadata": {"annotations": {SOURCE: null}}});
    let words = format!("end the rebinding of {}", claim.name());
    Ok(Next::write(Write::patch(claim, CLAIMS, patch), words))
}

/// Deletes the claims that wait for a volume under a name that the workload no longer has.
pub(super) fn tidy(stock: Stock) -> Next {
    let is_own = |claim: &Claim| is_claim_of(stock.owner, claim.name());
    let is_idle = |claim: &&Claim| {
        let mut rivals = stock.claims.iter().filter(|own| is_own(own));
        source_name(claim).is_some()
            && rivals.any(|own| own.volume() == claim.volume())
            && !is_own(claim)
            && !claim.is_bound()
            && !claim.is_terminating()
    };
    let idle: Vec<_> = stock.claims.iter().filter(is_idle).collect();
    let names = list(idle.iter().map(|claim| claim.name()));
    let writes = idle
        .iter()
        .map(|claim| Write::delete_unchanged(claim, "Background"));
    Next::writes(
        writes,
        format!("delete the claims that never got a volume: {names}"),
    )
}

/// As `tidy`, for a workload that an undoing has brought back.
pub fn tidy_for(seen: &Observed, workload: &Workload) -> Reading<Next> {
    Ok(tidy(Stock::read(seen, workload)?))
}

/// For a set whose roll is over.
pub fn forget_former_name(set: &Workload) -> Next {
    let patch = json!({"metadata": {"annotations": {FORMER_NAME: null}}});
    let write = set
        .annotation(FORMER_NAME)
        .map(|_| Write::patch(set, CLAIMS, patch));
    Next::writes(write, FORGET)
}
