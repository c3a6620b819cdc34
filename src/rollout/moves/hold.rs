//! Keeps a replica down, and sees it through until it can start again.
//!
//! A finalizer keeps a set's evicted pod in its name, so the controller makes no other. A plain
//! claim is deleted under one, so the scheduler starts no pod on it. No template is changed for it.

use serde_json::json;

use super::{
    Moves, copies,
    exchange::{Exchange, Outcome},
    plain, rebind, replicas, stages,
    stock::Stock,
};
use crate::{
    model::{fields::PODS, ordinal, policy, prelude::*},
    rollout::{Journal, journal::Member},
};

pub const FINALIZER: &str = "move.repot.dev/hold";

pub fn is_held(object: &Object) -> bool {
    object.finalizers().any(|name| name == FINALIZER)
}

fn set_finalizers(object: &Object, holds: bool) -> Write {
    let others = object.finalizers().filter(|name| *name != FINALIZER);
    let finalizers: Vec<_> = others.chain(holds.then_some(FINALIZER)).collect();
    let metadata = json!({"resourceVersion": object.resource_version(), "finalizers": finalizers});
    Write::patch(object, PODS, json!({"metadata": metadata}))
}

pub fn hold(object: &Object) -> Next {
    let write = (!is_held(object)).then(|| set_finalizers(object, true));
    Next::writes(write, format!("put a hold on {}", object.name()))
}

pub fn release(object: &Object) -> Next {
    let write = is_held(object).then(|| set_finalizers(object, false));
    Next::writes(write, format!("take the hold off {}", object.name()))
}

/// Evicts the pods that write to a claim which is deleted already. A set's stays held, or its
/// controller would make the claim from the template.
pub(super) fn take_writers_down(stock: Stock, claim: &Claim) -> Reading<Next> {
    let mut pods = stock.writers(claim);
    pods.retain(|pod| !pod.is_terminating() && comes_back(pod));
    let mut own = pods
        .iter()
        .filter(|pod| stock.owner.is_set() && stock.owner.runs(pod));
    if let Some(pod) = own.find(|pod| !is_held(pod)) {
        return Ok(hold(pod));
    }
    let names = list(pods.iter().map(|pod| pod.name()));
    let evictions = pods.iter().map(|pod| Write::evict(pod));
    finish!(Next::writes(evictions, format!("evict {names}")));
    stock.await_writers(claim)
}

/// Whether a controller replaces the pod, with no work lost.
pub(super) fn comes_back(pod: &Pod) -> bool {
    let kinds = ["ReplicaSet", "StatefulSet", "DaemonSet"];
    pod.controller()
        .is_some_and(|owner| kinds.contains(&owner["kind"].text()))
}

fn held_pods(stock: Stock<'_>) -> Vec<&Pod> {
    let is_own = |pod: &&Pod| stock.owner.is_set() && stock.owner.ordinal_of(pod).is_some();
    stock
        .pods
        .iter()
        .filter(|pod| is_held(pod))
        .filter(is_own)
        .collect()
}

/// What an open move needs of a member and its journal.
#[derive(Clone, Copy)]
pub struct Work<'a> {
    pub member: &'a Member,
    pub moves: &'a Moves,
    pub manager: &'a str,
}

impl<'a> Work<'a> {
    pub fn of(member: &'a Member, manager: &'a str) -> Option<Self> {
        let moves = member.moves.as_ref()?;
        Some(Self {
            member,
            moves,
            manager,
        })
    }

    pub fn all(journal: &'a Journal) -> impl Iterator<Item = Self> {
        let members = journal.members.iter().filter(|_| journal.undoing.is_none());
        members.filter_map(|member| Self::of(member, &journal.manager))
    }

    /// A plain claim is absent for a moment, and a set that someone has deleted may have left a pod held.
    pub(super) fn stock<'s>(&self, seen: &'s Observed) -> Reading<Option<Stock<'s>>>
    where
        'a: 's,
    {
        let manifest = self.member.manifest.as_ref();
        let owner = match (seen.workload(&self.member.target)?, &self.member.swap) {
            (None, None) => manifest,
            (live, _) => live,
        };
        owner.map(|owner| Stock::read(seen, owner)).transpose()
    }

    pub(super) fn is_paused(&self, stock: Stock) -> bool {
        policy::pause(stock.owner, self.member.manifest.as_deref(), self.manager).is_some()
    }

    /// The next step for the replica that is in hand, or `Done` if none is. Nothing else goes on
    /// meanwhile. Until `has_its_templates`, a set's goals are not those of the live set.
    pub fn in_hand(&self, seen: &Observed, has_its_templates: bool) -> Reading<Next> {
        let Some(stock) = self.stock(seen)? else {
            return self.abandon(seen);
        };
        let next = self.see_through(stock, has_its_templates)?;
        stages::told_with(stock, self.moves, next)
    }

    /// Takes the holds off what a deleted set or namespace leaves behind. A volume in passage stays retained.
    pub fn abandon(&self, seen: &Observed) -> Reading<Next> {
        let Target {
            namespace, name, ..
        } = &self.member.target;
        let pods = seen.pods(namespace)?.iter().map(|pod| &pod.0);
        let claims = seen.claims(namespace)?.iter().map(|claim| &claim.0);
        let held = pods
            .filter(|pod| ordinal(name, pod.name()).is_some())
            .chain(claims.filter(|claim| claim.target() == self.member.target))
            .filter(|object| is_held(object));
        let writes = held.map(|object| set_finalizers(object, false));
        Ok(Next::writes(writes, "take its holds off"))
    }

    fn see_through(&self, stock: Stock, has_its_templates: bool) -> Reading<Next> {
        for exchange in Exchange::all(stock) {
            finish!(match exchange.outcome {
                None => plain::last_copy(stock, *self, exchange)?,
                Some(Outcome::Copy) => exchange.take_copy(stock)?,
                Some(Outcome::Original) => exchange.undo(stock, self.manager)?,
            });
        }
        for pod in held_pods(stock) {
            let goes_on = has_its_templates && !self.is_paused(stock);
            finish!(replicas::held(stock, *self, pod, goes_on)?);
        }
        for exchange in Exchange::all(stock) {
            finish!(exchange.keep_original(stock)?);
        }
        rebind::next(stock)
    }

    /// Ends the last copy of the replica in hand, which then starts on its old volumes. `Done` where it is too late for that.
    pub fn give_up(&self, seen: &Observed, why: &Finding) -> Reading<Next> {
        let Some(stock) = self.stock(seen)? else {
            return Ok(Next::Done);
        };
        let (exchanges, pods) = (Exchange::all(stock), held_pods(stock));
        let is_in_hand = |name: &str| match exchanges.iter().find(|it| it.name() == name) {
            Some(exchange) => exchange.can_go_back(stock),
            None => pods.iter().any(|pod| pod.has_claim(name)),
        };
        let claims = stock.claims.iter();
        let in_hand = claims.filter(|copy| copies::original_name(copy).is_some_and(is_in_hand));
        Ok(copies::fail(in_hand, why))
    }
}
