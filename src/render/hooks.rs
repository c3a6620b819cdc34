//! Puts hooks in the order in which they run, and gives each run its key.

use crate::{
    model::{
        digest,
        helm::{Hook, Phase},
        manifest::Manifest,
        marks::{self, Role},
        object::{Json, Object},
    },
    plan,
};

/// Stands for the part of a name that each run makes anew. No server accepts it.
const ANY: char = '*';

/// Lets a hook with `generateName` be told from those before it until it is scheduled.
pub fn provisional_name(hook: &Object, before: &[Manifest]) -> Option<String> {
    let prefix = hook["metadata"]["generateName"].text();
    if prefix.is_empty() || !hook.name().is_empty() || !marks::is_marked_as_hook(hook) {
        return None;
    }
    let name = format!("{prefix}{ANY}");
    let namesakes = before
        .iter()
        .filter(|other| other.object.name().starts_with(&name));
    Some(match namesakes.count() {
        0 => name,
        count => format!("{name}{}", count + 1),
    })
}

/// The name in its manifest, which is empty under `generateName`.
fn written_name(hook: &Object) -> &str {
    let is_generated = hook.name().contains(ANY) && hook["metadata"]["generateName"].is_string();
    if is_generated { "" } else { hook.name() }
}

fn weight(hook: &Object) -> i64 {
    let weight = hook.annotation("helm.sh/hook-weight").unwrap_or_default();
    weight.trim().parse().unwrap_or_default()
}

/// A generated name comes from the key and not from the server, so a run is found again after a crash.
fn run_of(manifest: &Manifest, key: String, phase: Phase) -> Hook {
    let mut manifest = manifest.clone();
    if written_name(&manifest.object).is_empty() {
        let prefix = manifest.object["metadata"]["generateName"].text();
        let name = format!("{prefix:.58}{key:.5}");
        manifest.object.body_mut()["metadata"]["name"] = name.into();
    }
    Hook {
        key,
        runs_first: phase == Phase::Before,
        awaits_health: phase == Phase::Healthy,
        manifest,
    }
}

/// A chart's install or upgrade hooks, in Helm's order. `run` names the objects that they come with.
pub fn of_chart(mut manifests: Vec<Manifest>, is_upgrade: bool, run: &str) -> Vec<Hook> {
    manifests.sort_by_key(|hook| (weight(&hook.object), written_name(&hook.object).to_owned()));
    let action = if is_upgrade { "upgrade" } else { "install" };
    let mut hooks = Vec::new();
    for (when, phase) in [("pre", Phase::Before), ("post", Phase::After)] {
        let event = format!("{when}-{action}");
        let due = manifests
            .iter()
            .filter(|hook| marks::has_helm_event(&hook.object, &event));
        hooks.extend(due.map(|hook| run_of(hook, digest(&(run, &event, &hook.object)), phase)));
    }
    hooks
}

/// The hooks among a revision's manifests, in Argo CD's order. They run whenever any of it changes.
pub fn among(manifests: &[Manifest]) -> Vec<Hook> {
    let mut loose: Vec<_> = manifests
        .iter()
        .filter(|manifest| Role::of(&manifest.object) == Role::Hook)
        .collect();
    if loose.is_empty() {
        return Vec::new();
    }
    loose.sort_by_key(|Manifest { object, .. }| {
        let wave = marks::wave(object).map_or_else(|| weight(object), i64::from);
        (wave, plan::tier(&object.kind()), object.name().to_owned())
    });
    let objects: Vec<_> = manifests.iter().map(|manifest| &manifest.object).collect();
    let revision = digest(&objects);
    let mut hooks = Vec::new();
    for hook in loose {
        let run = Some(&revision).filter(|_| !marks::runs_once(&hook.object));
        for phase in marks::phases(&hook.object) {
            hooks.push(run_of(hook, digest(&(run, phase, &hook.object)), phase));
        }
    }
    hooks
}
