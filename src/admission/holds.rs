//! Takes the Services of a guarded namespace to the selectors that their writers want.

use serde_json::json;

use crate::{
    model::{
        FieldSet, Services, fields,
        guard::{self, HELD, MANAGER, held_selector},
        labels::{includes, show},
        prelude::*,
    },
    rollout::{Journal, foreign, journal::Swap},
    traffic::{self, FORM, PodChange, Subject, TrafficChange},
};

pub const SELECTOR: [&str; 2] = ["spec", "selector"];

enum ServiceAction {
    Stay,
    Release(Write),
    Move(Box<TrafficChange>, Vec<ObjectId>),
}

type Courses = (Vec<(TrafficChange, Vec<ObjectId>)>, Vec<(ObjectId, Next)>);

/// The Services that move with a rollout, and the releases of those that wait for none.
pub fn decide(
    seen: &Observed,
    namespace: &str,
    swaps: &[Swap],
    open: &[Journal],
    pod_changes: &[PodChange],
) -> Reading<Courses> {
    let all_services = seen.services(namespace)?;
    let services = all_services
        .iter()
        .filter(|service| !service.is_terminating());
    let (mut changes, mut releases) = (Vec::new(), Vec::new());
    for action in all(services.map(|live| action(seen, live, swaps, open, pod_changes)))? {
        match action {
            ServiceAction::Stay => {}
            ServiceAction::Release(write) => releases.push((
                write.target.id(),
                Next::write(write, "release its selector"),
            )),
            ServiceAction::Move(change, awaited) => changes.push((*change, awaited)),
        }
    }
    Ok((changes, releases))
}

/// Whether one of the guard's moves is under way.
pub fn is_moving(service: &Service) -> bool {
    FieldSet::applied_by(service, MANAGER).holds(&["metadata", "labels", FORM])
}

fn action(
    seen: &Observed,
    live: &Service,
    swaps: &[Swap],
    open: &[Journal],
    pod_changes: &[PodChange],
) -> Reading<ServiceAction> {
    let (present, held) = (live.selector(), held_selector(live));
    let served = || pod_changes.iter().filter(|pod| was_selected(pod, &present));
    let is_served = |swap: &&Swap| served().any(|pod| pod.owner == Some(swap.old.id()));
    let captured: Vec<_> = swaps.iter().filter(is_served).collect();
    if held.is_none() && captured.is_empty() && !is_moving(live) {
        return Ok(ServiceAction::Stay);
    }
    let is_waived = foreign::policy_by_cluster(seen, live, &[])?.services == Services::Immediate
        || served().any(|pod| pod.waived)
        || (captured.is_empty() && !is_guarded(seen, live.namespace())?);
    let mut moves = open.iter().flat_map(|journal| &journal.services);
    let previous = moves.find(|service| service.uid == live.uid() && is_moving(live));
    let previous = previous.map(|service| service.last.as_service().selector());
    let translated = translation(live, &captured, pod_changes);
    let candidates = [held, previous, Some(present.clone()), translated];
    let pods = seen.pods(live.namespace())?;
    let mut refusal = None;
    for wanted in candidates.into_iter().flatten() {
        let last = selecting(live, &wanted);
        let next = live.edit(|body| body["spec"]["selector"] = json!(wanted));
        let subject = Subject {
            live,
            change: Some((&last, &next)),
            is_waived,
        };
        let is_endpoint = |pod: &Pod| pod.is_ready() && includes(&pod.labels(), &wanted);
        let is_harmless = wanted == present || is_waived || !served().any(|pod| pod.name.is_some());
        match traffic::route(&subject, pod_changes) {
            Err(finding) => refusal = refusal.or(Some(finding)),
            Ok(Some((mut change, awaited))) if wanted != present => {
                // Its ports stay in the hands of its writer.
                change.first = change.first.edit(|body| body["spec"].forget("ports"));
                let change = Box::new(TrafficChange::Service(change));
                return Ok(ServiceAction::Move(change, awaited));
            }
            Ok(_) if wanted == present && !is_moving(live) => return Ok(ServiceAction::Stay),
            Ok(_) if is_harmless || pods.iter().any(is_endpoint) => {
                let write = Write::apply(&last, Some(live), MANAGER);
                return Ok(ServiceAction::Release(write));
            }
            Ok(_) => {}
        }
    }
    match refusal {
        Some(refusal) if !captured.is_empty() => Err(refusal.on(live.id()).into()),
        _ => Ok(ServiceAction::Stay),
    }
}

fn was_selected(pod: &PodChange, selector: &Labels) -> bool {
    let before = pod.before.as_ref();
    !selector.is_empty() && before.is_some_and(|state| includes(&state.labels, selector))
}

/// A manifest of the Service that has nothing but this selector.
fn selecting(live: &Service, selector: &Labels) -> Object {
    let mut body = live.stub();
    body["metadata"].forget("uid");
    body["spec"]["selector"] = json!(selector);
    Object::new(body)
}

/// A selector for the same pods under their new labels, for a Service whose writer may never get past the set.
fn translation(live: &Service, captured: &[&Swap], pod_changes: &[PodChange]) -> Option<Labels> {
    let (present, writers) = (live.selector(), fields::owners(live, &SELECTOR));
    let swap = captured.iter().find(|swap| {
        fields::owners(&swap.new, &SELECTOR)
            .iter()
            .any(|writer| writers.contains(writer))
    })?;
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

fn selector_of(swap: &Swap) -> &serde_json::Value {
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

/// Gives each Service's fields back to its writer, whose next apply would conflict with the guard, and
/// drops the holds that have come true.
pub fn tidy(
    seen: &Observed,
    namespace: &str,
    journals: &[Journal],
) -> Reading<Vec<(ObjectId, Next)>> {
    let tidy = |live: &Service| {
        // A journal knows a released Service by the fields that the guard has in it.
        if !is_moving(live)
            && journals
                .iter()
                .flat_map(|journal| &journal.services)
                .any(|service| service.uid == live.uid())
        {
            return None;
        }
        let mut patch = json!({});
        let ours = FieldSet::applied_by(live, MANAGER);
        let kept = ours.clone().without(&["spec"]);
        if kept != ours {
            let others = fields::entries(live).iter().filter(|entry| {
                entry["manager"] != MANAGER && FieldSet::of(entry).holds(&["spec"])
            });
            let writer = others.max_by_key(|entry| {
                (
                    FieldSet::of(entry).holds(&["spec", "ports"]),
                    entry["time"].text(),
                )
            });
            let entries = fields::entries(live)
                .iter()
                .filter_map(|entry| match entry {
                    _ if entry["manager"] == MANAGER => fields::with_set(entry, &kept),
                    _ if Some(entry) == writer => {
                        fields::with_set(entry, &FieldSet::of(entry).union(ours.minus(&kept)))
                    }
                    _ => Some(entry.clone()),
                });
            patch["metadata"]["managedFields"] = fields::for_patch(&entries.collect::<Vec<_>>());
        }
        if !is_moving(live)
            && live.annotation(HELD).is_some()
            && held_selector(live).is_none_or(|held| held == live.selector())
        {
            patch["metadata"]["annotations"] = json!({HELD: null});
        }
        (patch != json!({})).then(|| {
            (
                live.id(),
                Next::write(
                    Write::patch_unchanged(live, patch),
                    "give its selector back to its writer",
                ),
            )
        })
    };
    Ok(seen.services(namespace)?.iter().filter_map(tidy).collect())
}

pub fn is_guarded(seen: &Observed, namespace: &str) -> Reading<bool> {
    Ok(seen
        .metadata(&Kind::NAMESPACE.at("", namespace))?
        .is_some_and(|live| live.label(guard::LABEL) == "enabled"))
}
