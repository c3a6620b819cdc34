//! What someone wants of one workload.

use super::{Journal, journal::Swap, moves::Moves};
use crate::{
    model::{Policy, Services, prelude::*},
    traffic::WorkloadChange,
};

#[derive(Clone, Copy)]
#[expect(
    clippy::struct_excessive_bools,
    reason = "each holds without the others"
)]
pub struct Intent<'a> {
    /// Its manifest as it is applied, or the live object where someone else writes it.
    pub workload: &'a Workload,
    /// Where Git has it.
    pub written: Option<&'a Manifest>,
    /// Whether the journal applies `workload`.
    pub applies: bool,
    pub swap: Option<&'a Swap>,
    /// What an ordinary apply makes of it, if that changes it.
    pub predicted: Option<&'a Workload>,
    /// Whether its pods may be taken down although it does not migrate.
    pub may_restart: bool,
    /// Whether its manifest is the last that it has matched.
    pub restores: bool,
    /// Whether the change of its owner that it follows from has been approved.
    pub owner_is_approved: bool,
    pub policy: &'a Policy,
    /// For a plain claim, which stands in the place of a workload.
    pub moves: Option<&'a Moves>,
    /// The claim templates whose size an operator has lowered without their claims.
    pub lowered: &'a [String],
}

impl<'a> Intent<'a> {
    /// For a workload that someone else writes.
    pub fn foreign(live: &'a Workload, swap: Option<&'a Swap>, policy: &'a Policy) -> Self {
        Self {
            workload: live,
            written: None,
            applies: false,
            swap,
            predicted: None,
            may_restart: false,
            restores: false,
            owner_is_approved: false,
            policy,
            moves: None,
            lowered: &[],
        }
    }

    pub(super) fn blame(&self, finding: Finding) -> Finding {
        match self.written {
            Some(manifest) => manifest.blame(finding),
            None => finding.on(self.workload.id()),
        }
    }

    /// What Services see of it, unless it is absent and stays so.
    pub fn change(&self, live: Option<&Workload>, open: &[Journal]) -> Option<WorkloadChange> {
        let replacement = self.swap.map(|swap| &swap.new);
        let next = replacement.or(self.predicted).or(live)?;
        let keeping = self.swap.filter(|swap| swap.keeps_pods);
        Some(WorkloadChange {
            live: live.or(self.swap.map(|swap| &swap.old)).cloned(),
            next: next.clone(),
            relabel: keeping.map(|swap| swap.relabel.clone()).unwrap_or_default(),
            rolls: self.swap.is_some()
                || live.is_none_or(|live| live.template() != next.template())
                || open
                    .iter()
                    .any(|journal| journal.member(&next.id()).is_some()),
            is_recreated: self.swap.is_some() && keeping.is_none(),
            is_waived: self.policy.services == Services::Immediate,
        })
    }
}
