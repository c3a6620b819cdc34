//! Decides what a revision needs, and validates all of it before any of it is written.

mod assess;
mod conflicts;
mod forbidden;
mod group;
mod inventory;
mod order;
mod ownership;
#[cfg(test)]
mod properties;
mod recreate;
mod refusal;
mod resolve;
mod schema;
mod services;
pub mod settle;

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
        settings::Settings,
        workload::is_workload,
    },
};
use assess::{Assessed, Verdict};
use settle::Expected;

/// What a plan is made from, beside the cluster.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub render: &'a Render,
    pub inventory: &'a Inventory,
    /// The journals that earlier runs left open.
    pub journals: &'a [Journal],
    pub settings: &'a Settings,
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
    /// Applies a manifest. The object is sealed with this one, unless part of it was left out.
    Apply(Change, Option<Object>),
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
    let assessed = assess::all_of(seen, input)?;
    let left = inventory::left_behind(seen, input, &assessed)?;
    let journals = group::journals(seen, input, &assessed)?;
    let notes = assessed
        .iter()
        .flat_map(|it| it.notes.iter().map(|note| it.manifest.blame(note.clone())));
    let notes = notes.chain(left.iter().map(inventory::note)).collect();

    let manager = input.settings.manager();
    let claimed = claimed(seen, &assessed, &manager)?;
    let (stages, sequel) = if !claimed.is_empty() {
        (Vec::new(), Sequel::Validate(claimed))
    } else if let Some((tasks, waits)) = prelude(&assessed, &manager) {
        (order::stages(tasks), Sequel::Validate(waits))
    } else {
        let journalled: BTreeSet<_> = journals
            .iter()
            .flat_map(Journal::objects)
            .map(|(it, _)| it.id())
            .collect();
        let direct = || assessed.iter().filter(|it| !journalled.contains(&it.id()));
        let tasks = direct()
            .filter_map(|it| it.task(&manager))
            .chain(left.iter().filter_map(services::let_go));
        let recreated = || direct().filter(|it| it.is_being_recreated());
        if let Some(gate) = recreated().map(|it| order::tier(&it.body.kind())).min() {
            let waits = recreated()
                .filter_map(|it| it.live.as_ref())
                .map(health::terminating)
                .collect();
            (
                order::stages(tasks.filter(|it| order::tier(&it.write.target.kind) <= gate)),
                Sequel::Resume(waits),
            )
        } else {
            let expected = direct()
                .filter_map(|it| Expected::of(it, input.settings))
                .collect();
            (order::stages(tasks), Sequel::Finish { journals, expected })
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
    let name = &input.settings.namespace;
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
        effect: Effect::Apply(Change::Created, None),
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
fn prelude(assessed: &[Assessed], manager: &str) -> Option<(Vec<Task>, Vec<Wait>)> {
    let deferred = assessed.iter().filter_map(|it| match &it.verdict {
        Verdict::Deferred(needed) => Some((it, needed)),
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
    let concerned = assessed
        .iter()
        .filter(|it| !it.is_held && (needed.is_empty() || needed.contains(&it.id())));
    let tasks: Vec<_> = concerned
        .filter_map(|it| {
            it.groundwork
                .clone()
                .or_else(|| it.task(manager).filter(|_| !needed.is_empty()))
        })
        .collect();
    (!tasks.is_empty() || !waits.is_empty()).then_some((tasks, waits))
}
