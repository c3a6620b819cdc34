//! Decides what a revision needs, and validates all of it before any of it is written.

mod adopt;
mod answer;
mod assess;
mod conflicts;
mod costs;
mod create;
mod diff;
mod drift;
mod early;
mod forbidden;
mod foreign;
mod groundwork;
mod group;
mod grown;
pub mod guard;
mod hooks;
mod intent;
mod inventory;
mod leave;
mod leftovers;
mod marks;
mod needs;
mod node_ports;
mod order;
mod owned;
mod ownership;
pub mod preview;
#[cfg(test)]
mod properties;
mod prune;
mod recreate;
mod refusal;
mod replicas;
mod resolve;
mod schema;
mod services;
pub mod settle;
mod sharing;
mod spent;
mod stages;
mod storage;
mod unchanged;
mod waves;

use serde_json::json;

use crate::{
    migrate::Journal,
    model::{
        event::Change,
        finding::{Finding, Origin},
        inventory::{Inventory, Looks},
        manifest::{Manifest, Render},
        next::Wait,
        object::{Kind, Object},
        observed::{Observed, Reading, all},
        request::Write,
        rules,
        settings::Settings,
    },
};
use assess::Assessed;
pub use drift::repairs;
pub use inventory::learnt;
pub use leave::leaving;
pub use order::tier;
pub use owned::shelter::abandoned;
pub use prune::Pruning;
pub use resolve::placed;
use settle::Expected;
use stages::Work;
pub use waves::Gate;

/// What a plan is made from, beside the cluster.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub render: &'a Render,
    /// The revision before it, whose secrets the live objects may still hold.
    pub enforced: Option<&'a Render>,
    pub inventory: &'a Inventory,
    /// The journals that earlier runs left open.
    pub journals: &'a [Journal],
    pub settings: &'a Settings,
    /// Whether the revision came by a force-push, or from another source than the last.
    pub is_rewritten: bool,
    pub looks: &'a Looks,
}

pub struct Plan {
    /// The inventory to store before the first write.
    pub inventory: Inventory,
    /// The tasks of a stage run together, after those of the stage before.
    pub stages: Vec<Vec<Task>>,
    pub sequel: Sequel,
    pub notes: Vec<Finding>,
}

/// What follows a plan's stages.
pub enum Sequel {
    /// The stages are only what the rest needs before it can be validated. Where there is none,
    /// these are the reasons to wait.
    Validate(Vec<Wait>),
    /// The revision is valid, but the rest waits for a hook, or for an object that is being recreated.
    Resume(Vec<Wait>),
    Finish {
        journals: Vec<Journal>,
        /// The objects outside the journals that must become healthy.
        expected: Vec<Expected>,
        /// What it does not admit is left to a later plan. The journals among that are stored, for
        /// what they inherit, but not run.
        gate: Gate,
        pruning: Pruning,
    },
}

#[derive(Clone)]
pub struct Task {
    pub write: Write,
    pub effect: Effect,
}

#[derive(Clone)]
pub enum Effect {
    /// Clears the way for an apply, as these words describe.
    Groundwork(String),
    /// Applies a manifest, or with `is_whole` unset, part of it.
    Apply {
        change: Change,
        /// A digest of the manifest.
        desired: String,
        is_whole: bool,
        /// What someone else has done that makes this necessary.
        drift: Option<Finding>,
    },
    /// Starts the hook with this key.
    Hook(String),
    /// Ends the sync's part in an object.
    Removal(Change),
    /// Deletes an object. If it is gone at once, this task follows at once.
    Recreate(Box<Task>),
}

impl Task {
    fn groundwork(write: Write, words: &str) -> Self {
        Self {
            write,
            effect: Effect::Groundwork(words.to_owned()),
        }
    }
}

/// All that a revision needs, whichever part of it comes first.
struct Survey {
    assessed: Vec<Assessed>,
    left: Vec<Object>,
    journals: Vec<Journal>,
    gate: Gate,
    pruning: Pruning,
    notes: Vec<Finding>,
}

fn survey(seen: &Observed, input: Input, mut assessed: Vec<Assessed>) -> Reading<Survey> {
    let owned = all(assessed.iter().map(|it| owned::plan(seen, input, it)))?;
    assessed
        .iter_mut()
        .zip(owned)
        .for_each(|(it, owned)| it.owned = owned);
    let left = prune::left_behind(seen, input, &assessed)?;
    let detached = storage::check_successions(seen, input, &assessed)?;
    let journals = group::journals(seen, input, &assessed)?;
    let gate = waves::gate(seen, input, &assessed, &journals)?;
    let (pruning, kept) = prune::plan(seen, input, &assessed, &left)?;
    node_ports::check_distinct(&assessed)?;
    node_ports::check_given_up(&assessed, &pruning)?;

    let costs = all(assessed.iter().map(|it| costs::of(seen, it)))?.concat();

    let manager = input.settings.manager();
    let notes = assessed.iter().flat_map(|it| {
        let notes = it
            .notes
            .iter()
            .cloned()
            .chain(it.manifest.notes.iter().map(Finding::new))
            .chain(drift::additions(it, &manager));
        notes.map(|note| it.manifest.blame(note))
    });
    let objects = assessed.iter().map(|it| &it.body).chain(&left);
    let notes = notes
        .chain(costs)
        .chain(detached)
        .chain(kept)
        .chain(services::notes(seen, input, &assessed)?)
        .chain(rules::unused(&input.settings.rules, &objects))
        .chain(marks::notes(input, &assessed))
        .collect();

    Ok(Survey {
        assessed,
        left,
        journals,
        gate,
        pruning,
        notes,
    })
}

pub fn plan(seen: &Observed, input: Input) -> Reading<Plan> {
    let Survey {
        assessed,
        left,
        journals,
        gate,
        pruning,
        notes,
    } = survey(seen, input, assess::all_of(seen, input)?)?;
    let mut inventory = inventory::next(input, &assessed, &left);
    leftovers::keep_suspect(seen, input, &assessed, &mut inventory)?;
    let (stages, sequel) =
        match stages::before_validation(seen, input, &assessed, gate, &mut inventory)? {
            Some((tasks, waits)) => (order::stages(tasks), Sequel::Validate(waits)),
            None => Work {
                input,
                assessed: &assessed,
                left: &left,
                journals,
                gate,
                pruning,
            }
            .stages(seen, &mut inventory.hooks)?,
        };
    Ok(Plan {
        inventory,
        stages,
        sequel,
        notes,
    })
}

fn is_home(input: Input, object: &Object) -> bool {
    object.is(&Kind::NAMESPACE) && object.name() == input.settings.id.namespace
}

/// The revision with the sync's own namespace in it.
fn with_home(input: Input) -> Render {
    let mut render = input.render.clone();
    if !render
        .objects()
        .any(|it| is_home(input, &it.unpack().object))
    {
        let object = Object::new(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": input.settings.id.namespace}}),
        );
        render
            .manifests
            .push(Manifest::new(object, Origin::file("--namespace")).pack());
    }
    render
}

/// The write that creates the sync's own namespace, once what can be validated without it has been.
pub fn founding(seen: &Observed, input: Input) -> Reading<Task> {
    let render = with_home(input);
    let assessed = assess::all_of(
        seen,
        Input {
            render: &render,
            ..input
        },
    )?;
    let home = assessed
        .iter()
        .find(|it| is_home(input, &it.body))
        .expect("the render has the namespace");
    Ok(Task {
        write: Write::apply(&home.body, None, &input.settings.manager()),
        effect: Effect::Apply {
            change: Change::Created,
            desired: home.digest.clone(),
            is_whole: false,
            drift: None,
        },
    })
}
