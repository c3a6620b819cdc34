//! Takes the Services of a guarded namespace to the selectors and target ports that their writers want.

use serde_json::{Value, json};

use super::{
    covers,
    held::Held,
    targets::{self, retargeted},
};
use crate::{
    model::{
        FieldSet, Services, fields,
        guard::{self, MANAGER, held_selector},
        labels::{includes, show},
        prelude::*,
    },
    rollout::{Journal, foreign, journal::Swap},
    traffic::{self, FORM, PodChange, Subject, TrafficChange},
};

pub const SELECTOR: [&str; 2] = ["spec", "selector"];

/// What becomes of a Service, a budget or a policy.
pub enum Course {
    Stay,
    Release(Write),
    Move(Box<TrafficChange>, Vec<ObjectId>),
}

type Courses = (Vec<(TrafficChange, Vec<ObjectId>)>, Vec<(ObjectId, Next)>);

/// The Services, budgets and policies that move with a rollout, and the releases of those that wait for none.
pub fn decide(
    seen: &Observed,
    namespace: &str,
    swaps: &[Swap],
    open: &[Journal],
    pod_changes: &[PodChange],
) -> Reading<Courses> {
    let lists = all(traffic::SELECTING.map(|kind| seen.list(&kind, namespace)))?;
    let objects = lists
        .into_iter()
        .flatten()
        .filter(|live| !live.is_terminating());
    let courses = all(objects.map(|live| {
        if live.is(&Kind::SERVICE) {
            course(seen, live.as_service(), swaps, open, pod_changes)
        } else {
            covers::course(seen, live, swaps, open, pod_changes)
        }
    }))?;
    let (mut changes, mut releases) = (Vec::new(), Vec::new());
    for course in courses {
        match course {
            Course::Stay => {}
            Course::Release(write) => releases.push((
                write.target.id(),
                Next::write(write, "release its selector"),
            )),
            Course::Move(change, awaited) => changes.push((*change, awaited)),
        }
    }
    Ok((changes, releases))
}

/// Whether one of the guard's moves is under way.
pub fn is_moving(service: &Service) -> bool {
    FieldSet::applied_by(service, MANAGER).holds(&["metadata", "labels", FORM])
}

/// A selector and target ports that a Service may be meant to get.
struct Goal {
    selector: Labels,
    /// `None` leaves them as they are.
    targets: Option<Vec<Value>>,
}

/// The goals in the order of preference: what its writer has asked for, where it was going, what
/// it has, and what its writer would ask for next.
fn goals(
    live: &Service,
    captured: &[&Swap],
    open: &[Journal],
    pod_changes: &[PodChange],
) -> Vec<Goal> {
    let mut moves = open.iter().flat_map(|journal| &journal.services);
    let previous = moves.find(|service| service.uid == live.uid() && is_moving(live));
    let previous = previous.map(|service| service.last.as_service());
    let writers = fields::owners(live, &SELECTOR);
    let of_its_writer = captured.iter().find(|swap| {
        let theirs = fields::owners(&swap.new, &SELECTOR);
        theirs.iter().any(|writer| writers.contains(writer))
    });
    let selectors = [
        held_selector(live),
        previous.map(Service::selector),
        Some(live.selector()),
        of_its_writer.and_then(|swap| translation(live, swap, pod_changes)),
    ];
    let asked = Held::of(live).map(|held| held.spec["ports"].items().to_vec());
    let asked = asked.or(previous.map(|last| last.ports().to_vec()));
    let is_new = |targets: &Vec<Value>| is_moving(live) || retargeted(live, targets) != live.0;
    let asked = asked.filter(|targets| !targets.is_empty() && is_new(targets));
    let pod = of_its_writer.and_then(|swap| {
        pod_changes
            .iter()
            .find(|pod| pod.owner == Some(swap.old.id()))
    });
    let translated = pod
        .and_then(|pod| targets::translation(live, pod))
        .filter(is_new);
    // No workload is replaced past the targets that were sent for it.
    let targets = match asked {
        Some(_) if !captured.is_empty() => vec![asked],
        Some(_) => vec![asked, None],
        None => [None].into_iter().chain(translated.map(Some)).collect(),
    };
    let goals = selectors.into_iter().flatten().flat_map(|selector| {
        targets.iter().cloned().map(move |targets| Goal {
            selector: selector.clone(),
            targets,
        })
    });
    goals.collect()
}

impl Goal {
    /// A manifest of the Service that has nothing but this, and what it makes of the Service.
    fn forms(&self, live: &Service) -> (Object, Object) {
        let next = retargeted(live, self.targets.as_deref().unwrap_or_default());
        let mut body = live.stub();
        body["metadata"].forget("uid");
        body["spec"]["selector"] = json!(self.selector);
        if self.targets.is_some() {
            body["spec"]["ports"] = targets::targets(next.as_service().ports()).into();
        }
        let next = next.edit(|body| body["spec"]["selector"] = json!(self.selector));
        (Object::new(body), next)
    }
}

fn course(
    seen: &Observed,
    live: &Service,
    swaps: &[Swap],
    open: &[Journal],
    pod_changes: &[PodChange],
) -> Reading<Course> {
    let (present, held) = (live.selector(), Held::of(live));
    let served = || pod_changes.iter().filter(|pod| was_selected(pod, &present));
    let is_served = |swap: &&Swap| served().any(|pod| pod.owner == Some(swap.old.id()));
    let captured: Vec<_> = swaps.iter().filter(is_served).collect();
    if held.is_none() && held_selector(live).is_none() && captured.is_empty() && !is_moving(live) {
        return Ok(Course::Stay);
    }
    let is_waived = foreign::policy_by_cluster(seen, live, &[])?.services == Services::Immediate
        || served().any(|pod| pod.waived)
        || (captured.is_empty() && !is_guarded(seen, live.namespace())?);
    let targets_are_due = held.map_or(Ok(true), |held| targets::are_due(seen, live, &held))?;
    let (pods, mut refusal) = (seen.pods(live.namespace())?, None);
    for goal in goals(live, &captured, open, pod_changes) {
        let (last, next) = goal.forms(live);
        let subject = Subject {
            live,
            change: Some((&last, &next)),
            is_waived,
        };
        let is_endpoint = |pod: &Pod| pod.is_ready() && includes(&pod.labels(), &goal.selector);
        let keeps_pods = goal.selector == present
            || !served().any(|pod| pod.name.is_some())
            || pods.iter().any(is_endpoint);
        let is_due = is_waived || (keeps_pods && (goal.targets.is_none() || targets_are_due));
        match traffic::route(&subject, pod_changes) {
            Err(finding) => refusal = refusal.or(Some(finding)),
            Ok(Some((mut change, awaited))) if next != live.0 => {
                // All else about its ports stays in the hands of its writer.
                change.first = change.first.edit(|body| match goal.targets {
                    Some(_) => {
                        body["spec"]["ports"] =
                            targets::targets(body["spec"]["ports"].items()).into();
                    }
                    None => body["spec"].forget("ports"),
                });
                return Ok(Course::Move(
                    Box::new(TrafficChange::Service(change)),
                    awaited,
                ));
            }
            Ok(_) if next == live.0 && !is_moving(live) => return Ok(Course::Stay),
            Ok(_) if is_due => {
                return Ok(Course::Release(Write::apply(&last, Some(live), MANAGER)));
            }
            Ok(_) => {}
        }
    }
    match refusal {
        Some(refusal) if !captured.is_empty() => Err(refusal.on(live.id()).into()),
        _ => Ok(Course::Stay),
    }
}

fn was_selected(pod: &PodChange, selector: &Labels) -> bool {
    let before = pod.before.as_ref();
    !selector.is_empty() && before.is_some_and(|state| includes(&state.labels, selector))
}

/// A selector for the same pods under their new labels, for a Service whose writer may never get past the set.
fn translation(live: &Service, swap: &Swap, pod_changes: &[PodChange]) -> Option<Labels> {
    let present = live.selector();
    let (served, others): (Vec<_>, Vec<_>) = pod_changes.iter().partition(|pod| {
        pod.before
            .as_ref()
            .is_some_and(|shape| includes(&shape.labels, &present))
    });
    let first = served.iter().find(|pod| pod.name.is_some())?;
    let mut shared = first.after.labels.clone();
    shared.retain(|key, value| {
        let is_steady = |pod: &&PodChange| pod.after.labels.get(key) == Some(value);
        (present.contains_key(key) || !selector_of(swap)[key].is_null())
            && served.iter().all(is_steady)
    });
    (!shared.is_empty()
        && !others
            .iter()
            .any(|pod| pod.name.is_some() && includes(&pod.after.labels, &shared)))
    .then_some(shared)
}

fn selector_of(swap: &Swap) -> &Value {
    &swap.new["spec"]["selector"]["matchLabels"]
}

pub fn explain(held: &Labels) -> Finding {
    Reason::ServiceHeld
        .finding(format!(
            "it keeps its old selector until {} matches its pods",
            show(held)
        ))
        .remedy("to apply that now, annotate it with repot.dev/services=immediate")
}

pub fn is_guarded(seen: &Observed, namespace: &str) -> Reading<bool> {
    Ok(seen
        .metadata(&Kind::NAMESPACE.at("", namespace))?
        .is_some_and(|live| live.label(guard::LABEL) == "enabled"))
}
