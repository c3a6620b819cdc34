//! Gathers into journals the workloads and Services whose changes have to be ordered.

use super::{
    assessed::{Assessed, by_namespace},
    input::Input,
    services,
};
use crate::{
    model::prelude::*,
    rollout::{self, Context, Journal},
};

/// The revision's journals, which have passed their preflight. In each wave, those that carry on
/// an open one come first.
pub fn of(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Journal>> {
    let namespaces = by_namespace(assessed);
    let mut journals = all(namespaces.iter().map(|(namespace, assessed)| {
        let traffic = services::changes(seen, input, namespace, assessed)?;
        let workloads = assessed
            .iter()
            .filter(|entry| entry.body.is_workload() || entry.moves.is_some());
        let intents: Vec<_> = workloads.map(|entry| entry.intent()).collect();
        let budgets = assessed.iter().filter(|entry| entry.body.is(&Kind::BUDGET));
        let budgets = budgets.filter_map(|entry| Some((entry.policy.wave, entry.next()?)));
        let context = Context {
            manager: &input.settings.manager(),
            namespace,
            open: input.journals,
            budgets: &budgets.collect::<Vec<_>>(),
            mover: &input.settings.mover,
        };
        rollout::build(seen, &context, &intents, traffic)
    }))?
    .concat();
    journals.extend(
        assessed
            .iter()
            .flat_map(|object| object.owned.journals.clone()),
    );
    journals.sort_by_key(|journal| (journal.wave, !input.carries_on(journal)));
    super::waves::sequence(journals, assessed)
}
