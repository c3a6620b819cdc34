//! All that a revision needs, whichever part of it comes first.

use std::sync::Arc;

use super::{
    assess::marks,
    assessed::Assessed,
    costs,
    input::Input,
    journals, node_ports,
    prune::{self, Pruning},
    services, successions,
    waves::{self, WaveLimit},
};
use crate::{
    model::{prelude::*, rules},
    operators::Owned,
    ownership::drift,
    rollout::{Journal, moves::forecast::Outline},
};

pub struct Analysis {
    pub assessed: Vec<Assessed>,
    pub left: Vec<Object>,
    pub journals: Vec<Journal>,
    pub limit: WaveLimit,
    pub pruning: Pruning,
    pub notes: Vec<Finding>,
}

pub fn analyse(seen: &Observed, input: Input, mut assessed: Vec<Assessed>) -> Reading<Analysis> {
    all(assessed.iter_mut().map(|entry| {
        entry.owned = Owned::stored(input.inventory.get(&entry.id));
        if let Some(resource) = entry.resource() {
            let permit = resource.permit(seen, input.settings, &entry.owned)?;
            Arc::make_mut(&mut entry.owned).permit = permit;
        }
        if let Some(resource) = entry.resource().filter(|_| !entry.is_held) {
            entry.owned = resource
                .plan(
                    seen,
                    input.settings,
                    input.journals,
                    Owned::clone(&entry.owned),
                )?
                .into();
            entry.is_held = entry.owned.hold.is_some();
        }
        Ok(())
    }))?;
    let left = prune::left_behind(seen, input, &assessed)?;
    let detached = successions::check(seen, input, &assessed)?;
    let journals = journals::of(seen, input, &assessed)?;
    let limit = waves::limit(seen, input, &assessed, &journals)?;
    let renamed: Vec<_> = journals.iter().flat_map(Journal::renamed).collect();
    let mut departed = left.clone();
    departed.retain(|object| !renamed.contains(&object.id()));
    let (pruning, kept) = prune::plan(seen, input, &assessed, &departed)?;
    let outlines = all(journals.iter().map(|journal| Outline::all(seen, journal)))?;
    let of_moves = all(outlines.iter().flatten().map(Outline::notes))?.concat();
    node_ports::check_distinct(&assessed)?;
    node_ports::check_given_up(&assessed, &pruning)?;

    let costs = all(assessed.iter().map(|object| costs::of(seen, object)))?.concat();

    let manager = input.settings.manager();
    let notes = assessed.iter().flat_map(|object| {
        let notes = (object.notes.iter().chain(&object.owned.notes))
            .cloned()
            .chain(
                object
                    .manifest
                    .notes
                    .iter()
                    .map(|cause| Reason::Advice.finding(cause)),
            )
            .chain(drift::additions(
                &object.manifest.object,
                object.live.as_ref(),
                object.next(),
                &manager,
            ));
        notes.map(|note| object.manifest.blame(note))
    });
    let objects = assessed.iter().map(|object| &object.body).chain(&left);
    let gathered = notes.chain(costs).chain(detached).chain(kept);
    let notes = gathered
        .chain(of_moves)
        .chain(journals.iter().flat_map(Journal::notes))
        .chain(services::notes(seen, input, &assessed)?)
        .chain(rules::unused(&input.settings.rules, &objects))
        .chain(marks::notes(input, &assessed))
        .collect();

    Ok(Analysis {
        assessed,
        left,
        journals,
        limit,
        pruning,
        notes,
    })
}
