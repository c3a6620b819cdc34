//! Puts hooks in the order in which they run, and gives each run its key.

use crate::{
    model::{
        Deletion, Hook, HookPhase, Release, Role, digest,
        marks::{self, ANY, HOOK},
        prelude::*,
    },
    plan,
};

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
    if marks::is_generated(hook) {
        ""
    } else {
        hook.name()
    }
}

/// A generated name comes from the key and not from the server, so a run is found again after a crash.
fn run_of(manifest: &Manifest, key: String, phase: HookPhase) -> Hook {
    let mut manifest = manifest.clone();
    if written_name(&manifest.object).is_empty() {
        let prefix = manifest.object["metadata"]["generateName"].text();
        let name = format!("{prefix:.58}{key:.5}");
        manifest.object.body_mut()["metadata"]["name"] = name.into();
    }
    Hook {
        key,
        phase,
        manifest,
    }
}

/// Takes the hooks out of a chart's output.
pub fn extract(manifests: &mut Vec<Manifest>) -> Vec<Manifest> {
    let all_ids = manifests.iter().map(|manifest| manifest.object.id());
    let ids: Vec<_> = all_ids.collect();
    // A chart may have a hook stand in for one of its objects until that is applied.
    let has_twin = |hook: &Object| {
        let own = hook.id();
        ids.iter().filter(|id| **id == own).count() > 1
    };
    let is_hook = |Manifest { object, .. }: &mut Manifest| match Role::of(object) {
        Role::Hook => true,
        _ if object.annotation(HOOK).is_none() || marks::withheld(object).is_some() => false,
        Role::Object => !serves(object) || has_twin(object),
        Role::Omitted(_) => true,
    };
    manifests.extract_if(.., is_hook).collect()
}

/// Whether it is a workload or a Service that is meant to last, and so needs the checks of an object.
fn serves(object: &Object) -> bool {
    let can_serve = object.group_kind().0 == "apps"
        || object.is(&Kind::REPLICATION_CONTROLLER)
        || object.is(&Kind::SERVICE);
    object.is(&Kind::STATEFUL_SET) || (can_serve && !Deletion::of(object).after_success)
}

/// A chart's install or upgrade hooks, in Helm's order. `run` names the objects that they come with.
pub fn of_chart(mut manifests: Vec<Manifest>, is_upgrade: bool, run: &str) -> Vec<Hook> {
    let is_helms = |hook: &Object| hook.annotation(HOOK).is_some();
    manifests.sort_by_key(|Manifest { object, .. }| {
        let place = if is_helms(object) {
            marks::weight
        } else {
            marks::rank
        };
        (place(object), written_name(object).to_owned())
    });
    let action = if is_upgrade { "upgrade" } else { "install" };
    let mut hooks = Vec::new();
    for (when, phase) in [
        ("pre", HookPhase::Before),
        ("post", HookPhase::After),
        ("healthy", HookPhase::Healthy),
        ("amid", HookPhase::Amid),
        ("failed", HookPhase::Failed),
    ] {
        let event = format!("{when}-{action}");
        let due = manifests.iter().filter(|Manifest { object, .. }| {
            marks::has_helm_event(object, &event)
                || (!is_helms(object) && marks::phases(object).contains(&phase))
        });
        hooks.extend(due.map(|hook| run_of(hook, digest(&(run, &event, &hook.object)), phase)));
    }
    hooks
}

/// The hooks among a revision's manifests, in Argo CD's order. They run whenever any of it changes.
pub fn among(manifests: &[Manifest], releases: &[Release]) -> Vec<Hook> {
    // A stored release may have Argo CD's hooks among its members. They wait for its next change.
    let is_member = |hook: &Object| {
        let id = hook.id();
        releases.iter().any(|release| release.members.contains(&id))
    };
    let mut loose: Vec<_> = manifests
        .iter()
        .filter(|Manifest { object, .. }| Role::of(object) == Role::Hook && !is_member(object))
        .collect();
    if loose.is_empty() {
        return Vec::new();
    }
    loose.sort_by_key(|Manifest { object, .. }| {
        (
            marks::rank(object),
            plan::tier(&object.kind()),
            object.name().to_owned(),
        )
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
