//! Gives the fields of Services, budgets and policies back to their writers, whose next apply would
//! conflict with the guard, and drops the holds that have come true.

use serde_json::{Value, json};

use super::{
    covers::{self, coverage},
    held::Held,
    holds::is_moving,
    progress,
    targets::retargeted,
};
use crate::{
    model::{
        FieldSet, fields,
        guard::{HELD, HELD_SPEC, MANAGER, WRITER, held_selector},
        prelude::*,
    },
    rollout::Journal,
};

pub fn tidy(
    seen: &Observed,
    namespace: &str,
    journals: &[Journal],
) -> Reading<Vec<(ObjectId, Next)>> {
    let lists = all(covers::KINDS.map(|kind| seen.list(&kind, namespace)))?;
    let of_covers = lists
        .into_iter()
        .flatten()
        .map(|live| (live, of_cover(live, journals)));
    let services = seen.services(namespace)?.iter();
    let patches = services
        .map(|live| (&live.0, of_service(live, journals)))
        .chain(of_covers);
    let chore = |(live, patch): (&Object, Value)| {
        let write = Write::patch_unchanged(live, json!({"metadata": patch}));
        (
            live.id(),
            Next::write(write, "give its selector back to its writer"),
        )
    };
    let mut chores: Vec<_> = patches
        .filter(|(_, patch)| !patch.is_null())
        .map(chore)
        .collect();
    chores.extend(progress::unmark(seen, namespace, journals)?);
    Ok(chores)
}

fn of_service(live: &Service, journals: &[Journal]) -> Value {
    let mut patch = Value::Null;
    let mut moves = journals.iter().flat_map(|journal| &journal.services);
    // A journal knows a released Service by the fields that the guard has in it.
    if !is_moving(live) && moves.any(|service| service.uid == live.uid()) {
        return patch;
    }
    let others = fields::entries(live).iter();
    let writer = others
        .filter(|entry| entry["manager"] != MANAGER && FieldSet::of(entry).holds(&["spec"]))
        .max_by_key(|entry| {
            (
                FieldSet::of(entry).holds(&["spec", "ports"]),
                entry["time"].text(),
            )
        });
    if let Some(entries) = given_back(live, writer) {
        patch["managedFields"] = entries;
    }
    let has_selector = held_selector(live).is_none_or(|held| held == live.selector());
    let has_targets =
        Held::of(live).is_none_or(|held| retargeted(live, held.spec["ports"].items()) == live.0);
    for (key, is_true) in [(HELD, has_selector), (HELD_SPEC, has_targets)] {
        if is_true && !is_moving(live) && live.annotation(key).is_some() {
            patch["annotations"][key] = Value::Null;
        }
    }
    patch
}

fn of_cover(live: &Object, journals: &[Journal]) -> Value {
    let mut patch = Value::Null;
    let writer = live
        .annotation(WRITER)
        .and_then(|text| text.parse::<Value>().ok());
    if let Some(entries) = given_back(live, writer.as_ref().filter(|entry| entry.is_object())) {
        patch["managedFields"] = entries;
    }
    let mut covers = journals.iter().flat_map(|journal| &journal.covers);
    let is_over = !covers.any(|cover| cover.last.id() == live.id());
    let has_spec = Held::of(live).is_none_or(|held| held.spec == coverage(&live["spec"]));
    for (key, is_true) in [(WRITER, true), (HELD_SPEC, has_spec)] {
        if is_true && is_over && live.annotation(key).is_some() {
            patch["annotations"][key] = Value::Null;
        }
    }
    patch
}

/// Its `managedFields`, with the guard's share of the spec in the writer's entry, which may have to be made again.
fn given_back(live: &Object, writer: Option<&Value>) -> Option<Value> {
    let ours = FieldSet::applied_by(live, MANAGER);
    let kept = ours.clone().without(&["spec"]);
    if kept == ours {
        return None;
    }
    let is_writer = |entry: &Value| writer.is_some_and(|writer| fields::same_writer(entry, writer));
    let lost = writer.filter(|_| !fields::entries(live).iter().any(is_writer));
    let entries = fields::entries(live)
        .iter()
        .chain(lost)
        .filter_map(|entry| match entry {
            _ if entry["manager"] == MANAGER && entry["operation"] == "Apply" => {
                fields::with_set(entry, &kept)
            }
            _ if is_writer(entry) => {
                fields::with_set(entry, &FieldSet::of(entry).union(ours.minus(&kept)))
            }
            _ => Some(entry.clone()),
        });
    Some(fields::for_patch(&entries.collect::<Vec<_>>()))
}
