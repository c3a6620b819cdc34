//! Decides what a revision needs, and validates all of it before any of it is written.

mod assess;
mod conflicts;
mod drift;
mod forbidden;
mod foreign;
mod group;
pub mod guard;
mod inventory;
mod leave;
mod needs;
mod order;
mod owned;
mod ownership;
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
mod waves;

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;
use serde_json::json;

use crate::{
    health,
    migrate::{Journal, journal},
    model::{
        event::Change,
        finding::{Finding, Origin},
        inventory::Inventory,
        manifest::{Manifest, Render},
        next::Wait,
        object::{Json, Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        request::Write,
        rules,
        settings::Settings,
        workload::is_workload,
    },
};
use assess::{Assessed, Verdict};
pub use drift::repairs;
pub use leave::leaving;
pub use prune::Pruning;
use settle::Expected;
pub use waves::Gate;

/// What a plan is made from, beside the cluster.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub render: &'a Render,
    pub inventory: &'a Inventory,
    /// The journals that earlier runs left open.
    pub journals: &'a [Journal],
    pub settings: &'a Settings,
    /// Whether the revision came by a force-push, or from another source than the last.
    pub is_rewritten: bool,
}

#[derive(Serialize)]
pub struct Plan {
    /// The inventory to store before the first write.
    pub inventory: Inventory,
    /// The tasks of a stage run together, after those of the stage before.
    pub stages: Vec<Vec<Task>>,
    pub sequel: Sequel,
    #[serde(skip)]
    pub notes: Vec<Finding>,
}

/// What follows a plan's stages.
#[derive(Serialize)]
pub enum Sequel {
    /// The stages are only what the rest needs before it can be validated. Where there is none,
    /// these are the reasons to wait.
    Validate(#[serde(skip)] Vec<Wait>),
    /// The revision is valid, but its later stages wait for an object that is being recreated.
    Resume(#[serde(skip)] Vec<Wait>),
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

#[derive(Clone, Serialize)]
pub struct Task {
    pub write: Write,
    pub effect: Effect,
}

#[derive(Clone, Serialize)]
pub enum Effect {
    /// Clears the way for an apply, as these words describe.
    Groundwork(&'static str),
    /// Applies a manifest, or with `is_whole` unset, part of it.
    Apply {
        change: Change,
        manifest: Object,
        is_whole: bool,
        /// What someone else has done that makes this necessary.
        #[serde(skip)]
        drift: Option<Finding>,
    },
    /// Ends the sync's part in an object.
    Removal(Change),
    /// Deletes an object. If it is gone at once, this task follows at once.
    Recreate(Box<Task>),
}

impl Task {
    fn groundwork(write: Write, words: &'static str) -> Self {
        Self {
            write,
            effect: Effect::Groundwork(words),
        }
    }
}

pub fn plan(seen: &Observed, input: Input) -> Reading<Plan> {
    let mut assessed = assess::all_of(seen, input)?;
    let owned = all(assessed.iter().map(|it| owned::plan(seen, input, it)))?;
    assessed
        .iter_mut()
        .zip(owned)
        .for_each(|(it, owned)| it.owned = owned);
    let left = prune::left_behind(seen, input, &assessed)?;
    let mut journals = group::journals(seen, input, &assessed)?;
    let gate = waves::gate(seen, input, &assessed, &journals)?;
    let (pruning, kept) = prune::plan(seen, input, &assessed, &left)?;

    let manager = input.settings.manager();
    let notes = assessed.iter().flat_map(|it| {
        let notes = it
            .notes
            .iter()
            .cloned()
            .chain(drift::additions(it, &manager));
        notes.map(|note| it.manifest.blame(note))
    });
    let objects = assessed.iter().map(|it| &it.body).chain(&left);
    let notes = notes
        .chain(kept)
        .chain(rules::unused(&input.settings.rules, &objects))
        .collect();

    let claimed = claimed(seen, &assessed, &manager)?;
    let (stages, sequel) = if !claimed.is_empty() {
        (Vec::new(), Sequel::Validate(claimed))
    } else if let Some((tasks, waits)) = prelude(&assessed, gate, &manager) {
        (order::stages(tasks), Sequel::Validate(waits))
    } else {
        let journalled: BTreeSet<_> = journals
            .iter()
            .flat_map(Journal::objects)
            .map(|(it, _)| it.id())
            .collect();
        let direct = || {
            assessed
                .iter()
                .filter(|it| gate.admits_object(it) && !journalled.contains(&it.id()))
        };
        let tasks = direct()
            .filter_map(|it| it.task(&manager))
            .chain(left.iter().filter_map(services::let_go));
        let recreated = || direct().filter(|it| it.is_being_recreated());
        if let Some(tier) = recreated().map(|it| order::tier(&it.body.kind())).min() {
            let waits = recreated()
                .filter_map(|it| it.live.as_ref())
                .map(health::terminating)
                .collect();
            (
                order::stages(tasks.filter(|it| order::tier(&it.write.target.kind) <= tier)),
                Sequel::Resume(waits),
            )
        } else {
            let expected = direct()
                .filter_map(|it| Expected::of(it, input.settings))
                .collect();
            journals.retain(|it| gate.admits(it.wave) || group::carries_on(input, it));
            (
                order::stages(tasks),
                Sequel::Finish {
                    journals,
                    expected,
                    gate,
                    pruning,
                },
            )
        }
    };
    Ok(Plan {
        inventory: inventory::next(input, &assessed, &left),
        stages,
        sequel,
        notes,
    })
}

/// The write that creates the sync's own namespace, once what can be validated without it has been.
pub fn founding(seen: &Observed, input: Input) -> Reading<Task> {
    let name = &input.settings.id.namespace;
    let is_home = |object: &Object| object.is(&Kind::NAMESPACE) && object.name() == name;
    let mut render = input.render.clone();
    if !render.manifests.iter().any(|it| is_home(&it.object)) {
        let object = Object::new(
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
        );
        render.manifests.push(Manifest {
            object,
            origin: Origin::file("--namespace"),
            lines: Arc::default(),
        });
    }
    let assessed = assess::all_of(
        seen,
        Input {
            render: &render,
            ..input
        },
    )?;
    let home = assessed
        .iter()
        .find(|it| is_home(&it.body))
        .expect("the render has the namespace");
    Ok(Task {
        write: Write::apply(&home.body, None, &input.settings.manager()),
        effect: Effect::Apply {
            change: Change::Created,
            manifest: home.body.clone(),
            is_whole: false,
            drift: None,
        },
    })
}

/// The workloads that another sync is migrating. To create one from its manifest while it is absent
/// would lose its replica count.
fn claimed(seen: &Observed, assessed: &[Assessed], manager: &str) -> Reading<Vec<Wait>> {
    let is_written = |it: &&Assessed| it.next().is_some() || it.groundwork.is_some();
    let written = assessed
        .iter()
        .filter(is_written)
        .filter(|it| is_workload(&it.body));
    let waits = all(written.map(|it| {
        let lease = seen.get_if_permitted(&journal::lease(&it.body.target()))?;
        let other = lease
            .map(|lease| lease["spec"]["holderIdentity"].text())
            .filter(|holder| *holder != manager);
        let remedy = || {
            format!(
                "if that sync is gone for good, delete the {}",
                journal::lease(&it.body.target()).id()
            )
        };
        Ok(other.map(|other| {
            Finding::new(format!("{other} is migrating it"))
                .on(it.id())
                .remedy(remedy())
                .into()
        }))
    }))?;
    Ok(waits.into_iter().flatten().collect())
}

/// The least that must be done before the whole revision can be validated, if anything must.
fn prelude(assessed: &[Assessed], gate: Gate, manager: &str) -> Option<(Vec<Task>, Vec<Wait>)> {
    let deferred = assessed.iter().filter_map(|it| match &it.verdict {
        Verdict::Deferred(needed) if gate.admits_object(it) => Some((it, needed)),
        _ => None,
    });
    let (needed, waits): (BTreeSet<&ObjectId>, Vec<_>) = deferred
        .map(|(it, needed)| {
            (
                needed,
                Wait::new(
                    it.id(),
                    format!("it cannot be validated before {needed} is ready"),
                ),
            )
        })
        .unzip();
    let concerned = assessed.iter().filter(|it| {
        !it.is_held && ((needed.is_empty() && gate.admits_object(it)) || needed.contains(&it.id()))
    });
    let tasks: Vec<_> = concerned
        .filter_map(|it| {
            it.groundwork
                .clone()
                .or_else(|| it.task(manager).filter(|_| !needed.is_empty()))
        })
        .collect();
    (!tasks.is_empty() || !waits.is_empty()).then_some((tasks, waits))
}
