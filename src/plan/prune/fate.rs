//! What becomes of one object that has left the revision, whatever uses it.

use crate::{
    model::{Policy, Prune, Role, fields, helm_records, marks, prelude::*},
    plan::input::Input,
};

const WITH_DATA: [Kind; 5] = [
    Kind::NAMESPACE,
    Kind::CRD,
    Kind::CLAIM,
    Kind::VOLUME,
    Kind::STATEFUL_SET,
];
const BY_HAND: &str = "delete it when it is not needed";
const ENABLE: &str = "delete it, or annotate it with repot.dev/prune=enabled";

pub enum Fate {
    Keep(Finding),
    /// Another sync holds it, or it has become a hook.
    Release,
    /// It is deleted once this wait is over.
    Await(Wait),
    Delete,
}

impl Fate {
    pub fn is_deletion(&self) -> bool {
        matches!(self, Self::Await(_) | Self::Delete)
    }
}

/// Whether an object that has left the revision is to be pruned, unless it is in use.
pub fn is_due(input: Input, object: &Object) -> bool {
    input.inventory.get(&object.id()).is_some() && of(input, &aside(input), object).is_deletion()
}

/// What Git still has, though not as objects of the sync.
pub fn aside(input: Input) -> Vec<(Manifest, Role)> {
    let hooks = input.render.hooks();
    let hooks = hooks.map(|hook| (hook.manifest.clone(), Role::Hook));
    input.render.aside().chain(hooks).collect()
}

pub fn of(input: Input, aside: &[(Manifest, Role)], object: &Object) -> Fate {
    let settings = input.settings;
    let seal = input
        .inventory
        .get(&object.id())
        .and_then(|entry| entry.seal.as_ref());
    let holds_data = object.kind().is_custom() || WITH_DATA.iter().any(|kind| object.is(kind));
    let is_its_manifest = |written: &Object| {
        let namespace = Some(written.namespace()).filter(|name| !name.is_empty());
        (written.group_kind(), written.name()) == (object.group_kind(), object.name())
            && ["", namespace.unwrap_or(&input.render.namespace)].contains(&object.namespace())
    };
    let role = aside
        .iter()
        .find_map(|(manifest, role)| is_its_manifest(&manifest.object).then_some(role));
    // Nothing checks what kubectl writes, and a near miss may have been meant as a protection.
    let fault = Policy::default().read(object).1.pop();
    match settings.policy(object).prune {
        _ if !fields::other_syncs(object, &settings.manager()).is_empty() => Fate::Release,
        _ if role == Some(&Role::Hook) => Fate::Release,
        _ if let Some(Role::Omitted(mark)) = role => Fate::Keep(Reason::LeftInCluster.finding(
            format!("left in the cluster as it is: its manifest has {mark}"),
        )),
        _ if !settings.prune => keep("the sync does not prune", BY_HAND),
        _ if let Some(mark) = marks::protections(object).pop() => {
            keep(&format!("it has {mark}"), BY_HAND)
        }
        _ if let Some((_, fault)) = fault => keep(&fault.cause, &fault.remedy.unwrap_or_default()),
        Some(Prune::Disabled) => keep("repot.dev/prune is disabled", BY_HAND),
        _ if object.is(&Kind::NAMESPACE) && object.name() == settings.id.namespace => {
            keep("it holds the sync's state", BY_HAND)
        }
        None if seal.is_none() && object.annotation(helm_records::RELEASE).is_some() => {
            keep("only the adopted Helm release had it", ENABLE)
        }
        None if holds_data => keep("this kind may hold data", ENABLE),
        _ if seal.is_some_and(|seal| seal.uid != object.uid()) => {
            keep("someone has created it anew", BY_HAND)
        }
        _ if object.controller().is_some() => keep("a controller owns it", BY_HAND),
        _ if input.is_rewritten => keep(
            "it went with a force-push, or a change of repository, path or namespace",
            "push another commit to prune it, or undo that",
        ),
        _ => Fate::Delete,
    }
}

pub fn keep(reason: &str, remedy: &str) -> Fate {
    let cause = format!("no longer in the manifests, and left in the cluster: {reason}");
    Fate::Keep(Reason::LeftInCluster.finding(cause).remedy(remedy))
}
