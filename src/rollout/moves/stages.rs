//! How far each replica's move has come, for people.

use std::collections::BTreeMap;

use super::{
    Moves, copies,
    exchange::Exchange,
    fit,
    hold::{self, Work},
    mover, rebind,
    stock::{Stock, ordinal_of_claim},
};
use crate::model::prelude::*;

const TO_MOVE: &str = "to move";
const IN_PLACE: &str = "in place";

/// Each replica's stage, by the name of its pod, or a plain claim's by its own.
pub fn of(seen: &Observed, work: Work) -> Reading<BTreeMap<String, &'static str>> {
    let stock = work.stock(seen)?;
    stock.map_or(Ok(BTreeMap::new()), |stock| read(stock, work.moves))
}

fn read(stock: Stock, moves: &Moves) -> Reading<BTreeMap<String, &'static str>> {
    let owner = stock.owner;
    let exchanges = Exchange::all(stock);
    let mut replicas = BTreeMap::<_, Vec<_>>::new();
    let names = stock.claims.iter().map(|claim| claim.name());
    for name in names.chain(exchanges.iter().map(Exchange::name)) {
        let replica = match ordinal_of_claim(owner, name) {
            Some(ordinal) => format!("{}-{ordinal}", owner.name()),
            None if owner.is(&Kind::CLAIM) && owner.name() == name => name.to_owned(),
            None => continue,
        };
        replicas.entry(replica).or_default().push(name);
    }
    let unmoved = fit::replicas(stock.seen, owner, moves)?;
    let stage = |replica: &str, names: &[&str]| {
        let exchange = exchanges
            .iter()
            .find(|exchange| names.contains(&exchange.name()));
        let is_copy =
            |copy: &&Claim| copies::original_name(copy).is_some_and(|name| names.contains(&name));
        let copies: Vec<_> = stock.claims.iter().filter(is_copy).collect();
        let its_mover = stock.pod(&mover::name(replica));
        let is_renamed = |name: &&str| stock.claim(name).and_then(rebind::source_name).is_some();
        match exchange {
            Some(exchange) if exchange.outcome.is_some() => "swapping volumes",
            _ if copies.iter().any(|copy| copies::has_failed(copy)) => "failed",
            _ if its_mover.is_some_and(|pod| !mover::is_warm(pod)) => "last copy",
            _ if exchange.is_some() || stock.pod(replica).is_some_and(|pod| hold::is_held(pod)) => {
                "stopping"
            }
            _ if its_mover.and_then(mover::finished_at).is_some() => "copied warm",
            _ if !copies.is_empty() => "warm copy",
            _ if names.iter().any(is_renamed)
                || unmoved.iter().any(|other| other.name == replica) =>
            {
                TO_MOVE
            }
            _ => IN_PLACE,
        }
    };
    let stages = replicas
        .iter()
        .map(|(replica, names)| (replica.clone(), stage(replica, names)));
    Ok(stages.collect())
}

/// Adds to a wait for one replica how the others stand.
pub(super) fn told_with(stock: Stock, moves: &Moves, next: Next) -> Reading<Next> {
    let Next::Wait(wait) = next else {
        return Ok(next);
    };
    let stages = read(stock, moves)?;
    let others = [IN_PLACE, TO_MOVE].into_iter().filter_map(|wanted| {
        let replicas = stages.iter().filter(|(_, stage)| **stage == wanted);
        let names = list(replicas.map(|(name, _)| name));
        (!names.is_empty() && stages.len() > 1).then(|| format!("{wanted}: {names}"))
    });
    Ok(Next::Wait(wait.because(others)))
}
