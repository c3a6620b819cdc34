//! Moves a Service from one generation of pods to the next, so that at every moment it selects all
//! the ready pods that it served, and none that neither its old nor its new selector means.

mod cover;
mod life;
mod ports;
mod remains;
mod selector;
mod siblings;
mod span;
mod stand_in;
mod steps;

use serde_json::{Value, json};

use crate::model::{
    digest,
    finding::Finding,
    labels::{self, Labels, Selector},
    object::{Json, Kind, Object, ObjectId},
};
pub use cover::{Cover, cover};
pub use life::{IDENTITY, Life, Workload, changes_shape, lives};
pub use remains::{Remains, probed, remains};
pub use siblings::{Prior, passage};
pub use stand_in::{following, until_recreated};
pub use steps::{FORM, Form, Leg, MARK, is_held_by, unmark};

pub const WAIVER: &str = "or set repot.dev/services: immediate to accept the interruption";

/// What has to be ordered around a rollout.
pub enum Passenger {
    Service(Move),
    Cover(Cover),
    Prior(Prior),
}

/// A Service, a budget or a policy, and what a revision makes of it.
pub struct Subject<'a> {
    pub live: &'a Object,
    /// Its manifest and the server's prediction of the result, if the revision changes it.
    pub change: Option<(&'a Object, &'a Object)>,
    /// Whether `services: immediate` holds for it.
    pub is_waived: bool,
}

/// The forms that a Service takes around a rollout.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    pub uid: String,
    /// The selector and the ports that it had.
    pub old: Value,
    /// What is applied before the rollout.
    pub first: Object,
    pub bridge: Option<Bridge>,
    /// What is applied after the rollout: the manifest.
    pub last: Object,
}

/// A passage over a temporary label, for pods whose own labels change under the Service.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bridge {
    /// Selects the pods before they are relabelled.
    pub from: Labels,
    /// Selects them afterwards, and their successors too.
    pub to: Labels,
    /// The labels that pods get at run time, which every form of the selector keeps.
    pub kept: Labels,
    /// False in the undoing of a bridge that was never entered, which only has to be cleared away.
    pub is_crossed: bool,
}

impl Move {
    /// Names this move on the Service by its stored form, so that no other's progress is taken for its own.
    fn id(&self) -> String {
        digest(self)[..8].to_owned()
    }
}

/// The label selectors by which a Service, a budget or a policy chooses pods, a policy's peers included.
pub fn selectors(object: &Object) -> Vec<Value> {
    let spec = &object["spec"];
    if !object.is(&Kind::SERVICE) {
        return cover::selectors(spec).cloned().collect();
    }
    let selector = labels::read(&spec["selector"]);
    Vec::from_iter((!selector.is_empty()).then(|| json!({"matchLabels": selector})))
}

/// Refuses a rollout that has no safe selector. `taken` is one that was tried, and a stranger in its way.
fn impasse(taken: Option<(Selector, &Life)>) -> Finding {
    let cause = "no selector covers its pods, and only them, during the rollout";
    let Some((selector, stranger)) = taken else {
        return Finding::new(cause).remedy(format!(
            "first commit a pod label that stays and that no other workload has, and select by it; {WAIVER}"
        ));
    };
    Finding::new(format!("{cause}: {selector} would also take {}", stranger.describe())).remedy(format!(
        "first commit a pod label that stays and that those pods never have, and select by it; {WAIVER}"
    ))
}

/// The part of a Service that decides where its traffic goes.
fn routing(service: &Object) -> Value {
    json!({"selector": service["spec"]["selector"], "ports": service["spec"]["ports"]})
}

fn routed(service: &Object, routing: &Value) -> Object {
    service.edit(|body| {
        for key in ["selector", "ports"] {
            match &routing[key] {
                Value::Null => body["spec"].forget(key),
                value => body["spec"][key] = value.clone(),
            }
        }
    })
}

/// Refuses a manifest that takes the selector off a Service with pods. Its endpoints would freeze,
/// and be wrong from the first restart on.
pub fn check_selector_stays(service: &Subject, lives: &[Life]) -> Result<(), Finding> {
    let Some((_, next)) = service.change else {
        return Ok(());
    };
    let old = labels::read(&service.live["spec"]["selector"]);
    let is_dropped = next.is(&Kind::SERVICE) && selectors(next).is_empty();
    if !is_dropped || service.is_waived || next["spec"]["type"] == "ExternalName" {
        return Ok(());
    }
    let choice = selector::Choice::new(&old, &Labels::new(), lives);
    let served = choice
        .served()
        .find(|life| life.pod.is_some() && !life.waived);
    served.map_or(Ok(()), |life| {
        let cause = format!("without a selector it would lose {}", life.describe());
        Err(Finding::new(cause).remedy(format!(
            "keep the selector {}; {WAIVER}",
            labels::show(&old)
        )))
    })
}

/// Decides how a Service gets through a revision, given the lives of all pods in its namespace.
///
/// The answer is the move and the workloads whose rollout it waits for, or `None` where the Service
/// can be applied like any other object.
pub fn route(service: &Subject, lives: &[Life]) -> Result<Option<(Move, Vec<ObjectId>)>, Finding> {
    let (manifest, next) = service.change.unwrap_or((service.live, service.live));
    let (old, new) = (
        labels::read(&service.live["spec"]["selector"]),
        labels::read(&next["spec"]["selector"]),
    );
    let choice = selector::Choice::new(&old, &new, lives);

    let waived = service.is_waived || choice.related().any(|it| it.waived);
    // An ExternalName Service has no endpoints, whatever its selector says.
    if waived
        || [service.live, next]
            .iter()
            .any(|it| it["spec"]["type"] == "ExternalName")
        || !choice.serves_a_pod()
    {
        return Ok(None);
    }
    choice.check_the_end()?;
    // Pods that all go at once leave nothing to hold on to, and their successors may need the Service.
    let goes_at_once = choice.served().all(|it| it.is_recreated);
    let ((held, bridge), ports) = if goes_at_once {
        ((new.clone(), None), None)
    } else {
        (
            choice.decide()?,
            ports::hold(service.live, manifest, next, &choice)?,
        )
    };

    let mut awaited: Vec<_> = choice
        .related()
        .filter(|it| it.rolls)
        .filter_map(|it| it.owner.clone())
        .collect();
    awaited.sort();
    awaited.dedup();
    if awaited.is_empty() || (old == new && ports.is_none()) {
        return Ok(None);
    }
    let ports = ports.map_or_else(|| manifest["spec"]["ports"].clone(), Value::from);
    let first = routed(manifest, &json!({"selector": held, "ports": ports}));
    let (uid, old) = (service.live.uid().to_owned(), routing(service.live));
    Ok(Some((
        Move {
            uid,
            old,
            first,
            bridge,
            last: manifest.clone(),
        },
        awaited,
    )))
}

#[cfg(test)]
mod tests;
