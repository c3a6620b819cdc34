//! Names the claims that keep the old volumes of a move, for as long as they exist.

use crate::model::{
    fields::{self, KEPT},
    prelude::*,
};

/// The name of the claim whose old volume this one keeps.
fn original(claim: &Claim) -> Option<&str> {
    let is_kept = fields::has_manager(claim, KEPT) && claim.is_bound() && !claim.is_terminating();
    let (name, _) = claim.name().rsplit_once("-old-").filter(|_| is_kept)?;
    Some(name)
}

/// For a StatefulSet or a plain claim. One whose original has gone, as by a rename, is named too.
pub fn note(seen: &Observed, live: &Object) -> Reading<Option<Finding>> {
    let is_set = live.is(&Kind::STATEFUL_SET);
    let used = if is_set {
        live.as_workload().claims(seen)?
    } else {
        Vec::new()
    };
    // A claim that has moved has named its volume itself.
    let may_have_moved = live.is(&Kind::CLAIM)
        && live
            .annotation("pv.kubernetes.io/bound-by-controller")
            .is_none();
    if used.is_empty() && !may_have_moved {
        return Ok(None);
    }
    let claims = Halt::catch(seen.claims(live.namespace()))?.unwrap_or_default();
    let is_own = |name: &str| {
        (may_have_moved && name == live.name())
            || used.iter().any(|used| used.claim.name() == name)
            || claims.iter().all(|claim| claim.name() != name)
    };
    let kept = claims
        .iter()
        .filter(|claim| original(claim).is_some_and(is_own));
    let names = list(kept.map(|claim| claim.name()));
    let note = Reason::VolumeKept.finding(format!(
        "the volumes from before a move are kept as the claims {names}"
    ));
    Ok((!names.is_empty())
        .then(|| note.remedy("delete them when you no longer need them, as repot never does")))
}
