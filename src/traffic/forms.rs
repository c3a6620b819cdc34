//! The objects that select pods, and the forms that a Service takes around a rollout.

use serde_json::{Value, json};

use crate::model::{digest, labels, prelude::*};

pub const WAIVER: &str = "or set repot.dev/services: immediate to accept the interruption";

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

/// A way over a temporary label, for pods whose own labels change under the Service.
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
    pub fn id(&self) -> String {
        digest(self)[..8].to_owned()
    }
}

/// The label selectors by which a Service, a budget or a policy chooses pods, a policy's peers included.
pub fn selectors(object: &Object) -> Vec<Value> {
    let spec = &object["spec"];
    if !object.is(&Kind::SERVICE) {
        return pod_selectors(spec).cloned().collect();
    }
    let selector = labels::read(&spec["selector"]);
    Vec::from_iter((!selector.is_empty()).then(|| json!({"matchLabels": selector})))
}

pub const SELECTING: [Kind; 3] = [Kind::SERVICE, Kind::BUDGET, Kind::NETWORK_POLICY];

pub fn selects_pods(object: &Object) -> bool {
    SELECTING.iter().any(|kind| object.is(kind))
}

/// The part of a Service that decides where its traffic goes.
pub fn routing(service: &Service) -> Value {
    json!({"selector": service["spec"]["selector"], "ports": service["spec"]["ports"]})
}

pub fn routed(service: &Service, routing: &Value) -> Object {
    service.edit(|body| {
        for key in ["selector", "ports"] {
            match &routing[key] {
                Value::Null => body["spec"].forget(key),
                value => body["spec"][key] = value.clone(),
            }
        }
    })
}

/// The lists of a policy's rules, each with the key of a rule's peers.
pub const DIRECTIONS: [(&str, &str); 2] = [("ingress", "from"), ("egress", "to")];

/// The pod selectors in the spec of a budget or a policy.
pub fn pod_selectors(spec: &Value) -> impl Iterator<Item = &Value> {
    let peers = DIRECTIONS.iter().flat_map(|(direction, peers)| {
        let rules = spec[direction].items().iter();
        rules.flat_map(move |rule| rule[peers].items())
    });
    peers
        .chain([spec])
        .flat_map(|holder| [&holder["selector"], &holder["podSelector"]])
        .filter(|selector| selector.is_object())
}
