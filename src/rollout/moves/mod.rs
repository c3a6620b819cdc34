//! Has data follow its replica: to another volume by a copy, or to another claim name by a rebinding.
//!
//! A journal holds only the goals. How far a move has come is read from the objects that it makes:
//!
//! | Object | Tells |
//! |---|---|
//! | The claim `NAME-repot-copy-…` | That `NAME` is being copied, or why that has failed (`copies`) |
//! | A mover pod | Which copy runs, and its result (`mover`) |
//! | A finalizer on an evicted pod, or on a deleted plain claim | That nothing can start on the volume (`hold`) |
//! | The claim `NAME-old-N`, while it is annotated | Which volume `NAME` is to have (`exchange`) |
//! | A pending claim that names another | That it waits for that one's volume (`rebind`) |
//! | An annotation on a volume | The reclaim policy that it gets back (`volumes`) |

mod copies;
mod exchange;
mod fit;
pub mod forecast;
pub mod hold;
mod mover;
mod place;
pub mod plain;
pub mod preflight;
pub mod rebind;
pub mod renames;
pub mod replicas;
pub mod stages;
mod stock;
#[cfg(test)]
mod tests;
mod volumes;

use std::collections::BTreeMap;

use super::{
    Context, Intent,
    journal::{Member, Swap},
};
use crate::{
    health::rollout::lacks_volume,
    model::{FORMER_NAME, Mover, prelude::*},
};

pub use fit::default_class;
pub use fit::{Goal, goal_of_claim, is_misfit};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Moves {
    pub mover: Mover,
    /// By the name of a claim template, or of a plain claim. Without any, what an earlier move has
    /// begun is only brought to an end.
    pub goals: BTreeMap<String, Goal>,
    /// The volumes of a swap whose claims get new names, each as the old workload and the new one name it.
    pub renames: Vec<(String, String)>,
}

impl Moves {
    /// `None` for a workload with no data to move, and no move to end. `is_wanted` tells whether it is under `volumes: move`.
    pub(super) fn of_workload(
        seen: &Observed,
        intent: &Intent,
        earlier: Option<&Member>,
        is_wanted: bool,
        context: &Context,
    ) -> Reading<Option<Self>> {
        let before = earlier.and_then(|member| member.moves.as_ref());
        let set = &match intent.swap {
            Some(swap) => swap.new.clone(),
            None => intent.predicted.unwrap_or(intent.workload).opened(),
        };
        let mut moves = Self {
            mover: context.mover.clone(),
            ..Self::default()
        };
        if is_wanted {
            moves.renames = intent.swap.map(renames::pairs).unwrap_or_default();
            moves.goals = fit::goals(seen, intent, set, &moves.renames, before)?;
        }
        let goes_on = before.is_some() && earlier.is_some_and(Member::migrates);
        let has_work = goes_on
            || intent.swap.is_some_and(Swap::is_rename)
            || !moves.renames.is_empty()
            || !fit::replicas(seen, set, &moves)?.is_empty()
            || has_begun(seen, set, is_wanted || before.is_some())?;
        Ok(has_work.then_some(moves))
    }

    pub fn copies(&self) -> bool {
        !self.goals.is_empty()
    }
}

/// Whether a move has left marks on a set. Unless one `is_likely`, its claims are read only if a pod hints at it.
fn has_begun(seen: &Observed, set: &Workload, is_likely: bool) -> Reading<bool> {
    if !is_likely && set.claim_templates().is_empty() {
        return Ok(false);
    }
    let Some(live) = &seen.workload(&set.target())?.map(Workload::opened) else {
        return Ok(false);
    };
    let pods = Halt::catch(live.pods(seen))?.unwrap_or_default();
    if live.annotation(FORMER_NAME).is_some() || pods.iter().any(|pod| hold::is_held(pod)) {
        return Ok(true);
    }
    let hints = |pod: &&Pod| {
        let ordinal = live.ordinal_of(pod).unwrap_or_default();
        pod.phase() == "Pending" || (live.is_set() && lacks_volume(live, ordinal, pod))
    };
    if !is_likely && !pods.iter().any(hints) {
        return Ok(false);
    }
    let claims = Halt::catch(seen.claims(live.namespace()))?.unwrap_or_default();
    Ok(claims.iter().any(|claim| is_trace(claim, live)))
}

/// Whether a claim is one that an unfinished move of the owner's claims has made.
fn is_trace(claim: &Claim, owner: &Workload) -> bool {
    let exchanged = exchange::Exchange::read(claim).map(|exchange| exchange.name().to_owned());
    let names = [
        copies::original_name(claim),
        exchanged.as_deref(),
        rebind::source_name(claim),
        rebind::source_name(claim).map(|_| claim.name()),
    ];
    (names.into_iter().flatten()).any(|name| stock::is_claim_of(owner, name))
}
