//! Decides what a revision needs, and validates all of it before any of it is written.

mod analysis;
mod assess;
mod assessed;
mod costs;
mod early;
mod hooks;
mod input;
mod inventory;
mod journals;
mod leave;
mod leftovers;
mod node_ports;
mod order;
pub mod preview;
mod prune;
mod recreate;
mod resolve;
mod services;
pub mod settle;
mod spent;
mod stages;
mod successions;
mod waves;

use self::{
    analysis::{Analysis, analyse},
    assessed::Assessed,
    stages::Work,
};
use crate::{
    model::{Change, Effect, prelude::*},
    operators::shelter,
    rollout::{Journal, drive, permit::Permit},
};

pub use hooks::after_failure;
pub use input::Input;
pub use inventory::{NextInventory, learnt};
pub use leave::leaving;
pub use order::tier;
pub use resolve::placed;
pub use stages::Followup;
pub use waves::WaveLimit;

pub struct Plan {
    /// The tasks of a stage run together, after those of the stage before.
    pub stages: Vec<Vec<Task>>,
    pub followup: Followup,
    /// Those of all its changes, whichever come first.
    pub permits: Vec<Permit>,
    /// The drift that journals repair. A task tells of its own.
    pub drift: Vec<Finding>,
    pub notes: Vec<Finding>,
}

pub fn plan(seen: &Observed, input: Input) -> Reading<(Plan, NextInventory)> {
    let Analysis {
        assessed,
        left,
        journals,
        limit,
        pruning,
        notes,
    } = analyse(seen, input, assess::all_of(seen, input)?)?;
    let suspects = leftovers::suspects(seen, input, &assessed)?;
    let (mut strays, mut hooks) = (Vec::new(), input.inventory.hooks.clone());
    let of_resources = assessed
        .iter()
        .filter_map(|entry| entry.owned.permit.as_ref());
    let permits = journals
        .iter()
        .flat_map(Journal::permits)
        .chain(of_resources)
        .cloned()
        .collect();
    let is_member = |entry: &&Assessed| {
        journals
            .iter()
            .any(|journal| journal.member(&entry.id).is_some())
    };
    let manager = &input.settings.manager();
    let drift = assessed
        .iter()
        .filter(is_member)
        .filter_map(|entry| entry.drift(manager))
        .collect();
    let (stages, followup) =
        match stages::before_validation(seen, input, &assessed, limit, &mut strays)? {
            Some((tasks, waits)) => (order::stages(tasks), Followup::Validate(waits)),
            None => Work {
                input,
                assessed: &assessed,
                left: &left,
                journals,
                limit,
                pruning,
            }
            .stages(seen, &mut hooks)?,
        };
    let plan = Plan {
        stages,
        followup,
        permits,
        drift,
        notes,
    };
    let inventory = NextInventory {
        assessed,
        left,
        suspects,
        strays,
        hooks,
    };
    Ok((plan, inventory))
}

/// The write that creates the sync's own namespace, once what can be validated without it has been.
pub fn founding(seen: &Observed, input: Input) -> Reading<Task> {
    let render = input.with_home();
    let assessed = assess::all_of(
        seen,
        Input {
            render: &render,
            ..input
        },
    )?;
    let found = assessed.iter().find(|object| input.is_home(&object.body));
    let home = found.expect("the render has the namespace");
    Ok(Task {
        write: Write::apply(&home.body, None, &input.settings.manager()),
        effect: Effect::Apply {
            change: Change::Created,
            desired: home.digest,
            is_whole: false,
            drift: None,
        },
    })
}

/// The repairs that need nothing else, for when some other object of the enforced revision is refused.
pub fn repairs(seen: &Observed, input: Input) -> Reading<Vec<Vec<Task>>> {
    let (assessed, _) = assess::each_of(seen, input)?;
    let changed = assessed.iter().filter(|entry| entry.next().is_some());
    let tasks = all(changed.map(|entry| {
        let needs_plan = match &entry.live {
            // Only a whole plan shelters an operator's claims.
            Some(live) if live.kind().is_custom() => shelter::is_needed(seen, live)?,
            // Nor may Kubernetes roll what repot is to drive.
            Some(live) if live.is(&Kind::STATEFUL_SET) && entry.policy.drives() => {
                let next = entry.next().unwrap_or(live).as_workload();
                entry.can_move_traffic() || drive::is_owed(seen, live.as_workload(), next)?
            }
            live => entry.body.is_workload() && (live.is_none() || entry.can_move_traffic()),
        };
        let is_plain =
            entry.has_matched && entry.groundwork.is_none() && entry.moves.is_none() && !needs_plan;
        Ok(entry.task(&input.settings.manager()).filter(|_| is_plain))
    }))?;
    Ok(order::stages(tasks.into_iter().flatten().collect()))
}
