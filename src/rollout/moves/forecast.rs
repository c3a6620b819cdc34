//! What a move is going to copy and rename, what that needs, and who is down for it.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{
    copies,
    exchange::Exchange,
    fit::{self, Replica},
    hold::Work,
    plain, rebind,
    renames::{self, Rebinding},
    replicas::why_cold,
    stock::{Stock, is_claim_of},
};
use crate::{
    model::{Quantity, prelude::*},
    rollout::Journal,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveForecast {
    pub copies: Vec<CopyForecast>,
    pub renames: Vec<RenameForecast>,
    /// What the new claims ask for, beside the old ones that stay.
    pub added_storage: String,
    /// The pods that are down for a copy, in no order.
    pub down: Vec<String>,
}

#[derive(Serialize)]
pub struct CopyForecast {
    pub claim: String,
    pub from: String,
    pub to: String,
}

#[derive(Serialize)]
pub struct RenameForecast {
    pub from: String,
    pub to: String,
}

/// A member's move before its first write.
pub struct Outline<'a> {
    pub(super) stock: Stock<'a>,
    pub(super) work: Work<'a>,
    pub(super) replicas: Vec<Replica<'a>>,
    pub(super) rebindings: Vec<Rebinding<'a>>,
}

impl<'a> Outline<'a> {
    pub fn all(seen: &'a Observed, journal: &'a Journal) -> Reading<Vec<Self>> {
        let outlines = all(Work::all(journal).map(|work| Self::read(seen, work)))?;
        Ok(outlines.into_iter().flatten().collect())
    }

    pub fn read(seen: &'a Observed, work: Work<'a>) -> Reading<Option<Self>> {
        let (member, moves) = (work.member, work.moves);
        let swap = member.swap.as_ref();
        let live = seen.workload(&member.target)?;
        let Some(owner) = (swap.map(|swap| &swap.new))
            .or(member.manifest.as_ref())
            .or(live)
        else {
            return Ok(None);
        };
        let stock = Stock::read(seen, owner)?;
        let replicas = if owner.is(&Kind::CLAIM) {
            Vec::from_iter(plain::replica(stock, owner, moves))
        } else {
            fit::foreseen(seen, swap, owner, moves)?
        };
        let rebindings = swap.map_or(Ok(Vec::new()), |swap| {
            renames::rebindings(seen, swap, &moves.renames)
        })?;
        Ok(Some(Self {
            stock,
            work,
            replicas,
            rebindings,
        }))
    }

    /// Each old claim with the new name of its volume, also where an earlier run has made that claim.
    pub(super) fn renamed(&self) -> Vec<(&'a Claim, String)> {
        let stock = self.stock;
        let own = stock
            .claims
            .iter()
            .filter(|claim| is_claim_of(stock.owner, claim.name()));
        let begun = own.filter_map(|claim| {
            Some((
                stock.claim(rebind::source_name(claim)?)?,
                claim.name().to_owned(),
            ))
        });
        let new = self
            .rebindings
            .iter()
            .filter(|rebinding| stock.claim(&rebinding.name).is_none());
        begun
            .chain(new.map(|rebinding| (rebinding.source, rebinding.name.clone())))
            .collect()
    }

    /// The claims that it adds at its peak: every copy, and those that wait for one replica's old volumes.
    pub fn added_claims(&self) -> Vec<Claim> {
        let misfits = self.replicas.iter().flat_map(|replica| &replica.misfits);
        let copies = misfits.filter(|misfit| misfit.copy(self.stock).is_none());
        let size = |replica: &&Replica| -> Quantity {
            replica
                .misfits
                .iter()
                .map(|misfit| misfit.claim.requested())
                .sum()
        };
        let largest = self.replicas.iter().max_by_key(size);
        let keepers = largest.into_iter().flat_map(|replica| &replica.misfits);
        let renamed = self
            .rebindings
            .iter()
            .filter(|rebinding| self.stock.claim(&rebinding.name).is_none());
        (copies.map(fit::Misfit::new_copy))
            .chain(keepers.map(|misfit| misfit.claim.clone()))
            .chain(renamed.map(|rebinding| rebinding.source.clone()))
            .collect()
    }

    /// Whether the move makes the claim of this name, for a volume that has data.
    pub fn provides(&self, name: &str) -> bool {
        (self.rebindings.iter()).any(|rebinding| rebinding.name == name)
            || Exchange::all(self.stock)
                .iter()
                .any(|exchange| exchange.name() == name)
    }

    pub(super) fn writers(&self, replica: &Replica) -> Vec<&'a Pod> {
        let mut pods = self.stock.writers(replica.misfits[0].claim);
        pods.retain(|pod| pod.is_active());
        pods
    }

    pub(super) fn model(&self, replica: &Replica) -> &'a serde_json::Value {
        if self.stock.owner.is(&Kind::CLAIM) {
            return plain::model(self.stock, replica.misfits[0].claim);
        }
        &self.stock.owner.template()["spec"]
    }

    pub fn forecast(&self) -> Option<MoveForecast> {
        let misfits = || self.replicas.iter().flat_map(|replica| &replica.misfits);
        let copies = misfits().map(|misfit| CopyForecast {
            claim: misfit.claim.name().to_owned(),
            from: describe(misfit.claim),
            to: describe(&misfit.new_copy()),
        });
        let renames = self
            .renamed()
            .into_iter()
            .map(|(source, to)| RenameForecast {
                from: source.name().to_owned(),
                to,
            });
        let added: Quantity = misfits().map(|misfit| misfit.new_copy().requested()).sum();
        let down = self
            .replicas
            .iter()
            .flat_map(|replica| self.writers(replica));
        let forecast = MoveForecast {
            copies: copies.collect(),
            renames: renames.collect(),
            added_storage: added.to_string(),
            down: down.map(|pod| pod.name().to_owned()).collect(),
        };
        (!forecast.copies.is_empty() || !forecast.renames.is_empty()).then_some(forecast)
    }

    pub fn notes(&self) -> Reading<Vec<Finding>> {
        let notes = self.costs().into_iter().chain(self.hindrances()?);
        Ok(notes
            .map(|note| note.on(self.work.member.target.id()))
            .collect())
    }

    /// What would now make it wait, or go otherwise than foreseen.
    fn hindrances(&self) -> Reading<Vec<Finding>> {
        let stock = self.stock;
        let misfits = || self.replicas.iter().flat_map(|replica| &replica.misfits);
        let mut notes = Vec::new();
        for exchange in Exchange::all(stock) {
            let cause = format!(
                "the interrupted move of {} is finished first, so it may be copied once more than this plan tells",
                exchange.name()
            );
            notes.push(Reason::Disruption.finding(cause));
        }
        let copies = misfits().filter_map(|misfit| misfit.copy(stock));
        let failed: Vec<_> = copies.filter(|copy| copies::has_failed(copy)).collect();
        notes.extend(copies::failure(stock, &failed).map(|wait| wait.finding));
        let classes: BTreeSet<_> = misfits()
            .map(|misfit| misfit.spec["storageClassName"].text())
            .collect();
        for class in classes.into_iter().filter(|class| !class.is_empty()) {
            if let Ok(None) = Halt::catch(stock.seen.get(&Kind::STORAGE_CLASS.at("", class)))? {
                let cause = format!(
                    "the class {class:?} does not exist yet, so its copies may get no volume"
                );
                notes.push(Reason::ClaimsDiffer.finding(cause));
            }
        }
        if let Some(misfit) = misfits().next().filter(|_| stock.owner.is(&Kind::CLAIM)) {
            notes.extend(plain::kept_up(stock, misfit.claim)?.map(|wait| wait.finding));
        }
        Ok(notes)
    }

    /// What it costs beyond one replica at a time, for its last copy.
    fn costs(&self) -> Vec<Finding> {
        let (owner, member) = (self.stock.owner, self.work.member);
        let mut causes = Vec::new();
        let renamed = self.renamed();
        let is_alone = owner.is(&Kind::CLAIM) || owner.ordinals().count() == 1;
        let running = self
            .replicas
            .iter()
            .flat_map(|replica| self.writers(replica));
        let losing = renamed
            .iter()
            .flat_map(|(source, _)| self.stock.writers(source));
        let mut down: Vec<_> = running.chain(losing).map(|pod| pod.name()).collect();
        down.sort_unstable();
        down.dedup();
        let is_stopped_whole = member.swap.as_ref().is_some_and(|swap| !swap.keeps_pods);
        if is_alone && !down.is_empty() && !is_stopped_whole {
            causes.push(format!(
                "an outage: no other replica serves while its data moves, which stops {}",
                list(down)
            ));
        }
        let mut cold = self.replicas.iter().filter_map(|replica| {
            why_cold(replica, self.writers(replica).first()?, self.model(replica))
        });
        causes.extend(
            cold.next()
                .map(|why| format!("a replica is down for its whole copy, since {why}")),
        );
        if !renamed.is_empty() && !self.replicas.is_empty() {
            causes.push(
                "its pods restart twice: for the new names of their claims, and for the copy"
                    .to_owned(),
            );
        }
        if member
            .swap
            .as_ref()
            .is_some_and(|swap| swap.is_rename() && swap.keeps_pods)
        {
            causes.push("until its turn, a pod of the old name has no controller, and comes back only while repot runs".to_owned());
        }
        let note = |cause| Reason::Disruption.finding(cause);
        causes.into_iter().map(note).collect()
    }
}

fn describe(claim: &Claim) -> String {
    let modes = claim["spec"]["accessModes"].items().iter().map(Json::text);
    format!(
        "{} of the class {:?} ({})",
        claim.requested(),
        claim.class(),
        list(modes)
    )
}
