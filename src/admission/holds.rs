//! Takes the Services of a guarded namespace to the selectors that their writers want.

use serde_json::json;

use crate::{
    model::{
        FieldSet, Finding, Json, Kind, Labels, Next, Object, ObjectId, Observed, Reading, Services,
        Write, all, fields,
        guard::{self, HELD, MANAGER, held_selector},
        labels::{self, includes, show},
        workload::is_ready,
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
    let services = seen
        .list(&Kind::SERVICE, namespace)?
        .iter()
        .filter(|it| !it.is_terminating());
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

pub fn selector(service: &Object) -> Labels {
    labels::read(&service["spec"]["selector"])
}

/// Whether one of the guard's moves is under way.
pub fn is_moving(service: &Object) -> bool {
    FieldSet::applied_by(service, MANAGER).holds(&["metadata", "labels", FORM])
}

fn action(
    seen: &Observed,
    live: &Object,
    swaps: &[Swap],
    open: &[Journal],
    pod_changes: &[PodChange],
) -> Reading<ServiceAction> {
    let (present, held) = (selector(live), held_selector(live));
    let served = || {
        pod_changes.iter().filter(|life| {
            !present.is_empty()
                && life
                    .before
                    .as_ref()
                    .is_some_and(|it| includes(&it.labels, &present))
        })
    };
    let captured: Vec<_> = swaps
        .iter()
        .filter(|swap| served().any(|life| life.owner == Some(swap.old.id())))
        .collect();
    if held.is_none() && captured.is_empty() && !is_moving(live) {
        return Ok(ServiceAction::Stay);
    }
    let is_waived = foreign::policy_by_cluster(seen, live)?.services == Services::Immediate
        || served().any(|it| it.waived)
        || (captured.is_empty() && !is_guarded(seen, live.namespace())?);
    let previous = open
        .iter()
        .flat_map(|it| &it.services)
        .find(|it| it.uid == live.uid() && is_moving(live))
        .map(|it| selector(&it.last));
    let pods = seen.list(&Kind::POD, live.namespace())?;
    let mut refusal = None;
    for wanted in [
        held,
        previous,
        Some(present.clone()),
        translation(live, &captured, pod_changes),
    ]
    .into_iter()
    .flatten()
    {
        let mut last = live.stub();
        last["metadata"].forget("uid");
        last["spec"]["selector"] = json!(wanted);
        let (last, next) = (
            Object::new(last),
            live.edit(|body| body["spec"]["selector"] = json!(wanted)),
        );
        match traffic::route(
            &Subject {
                live,
                change: Some((&last, &next)),
                is_waived,
            },
            pod_changes,
        ) {
            Err(finding) => refusal = refusal.or(Some(finding)),
            Ok(Some((mut passage, awaited))) if wanted != present => {
                // Its ports stay in the hands of its writer.
                passage.first = passage.first.edit(|body| body["spec"].forget("ports"));
                return Ok(ServiceAction::Move(
                    Box::new(TrafficChange::Service(passage)),
                    awaited,
                ));
            }
            Ok(_) if wanted == present && !is_moving(live) => return Ok(ServiceAction::Stay),
            Ok(_)
                if wanted == present
                    || is_waived
                    || !served().any(|it| it.name.is_some())
                    || pods
                        .iter()
                        .any(|pod| is_ready(pod) && includes(&pod.labels(), &wanted)) =>
            {
                return Ok(ServiceAction::Release(Write::apply(
                    &last,
                    Some(live),
                    MANAGER,
                )));
            }
            Ok(_) => {}
        }
    }
    refusal
        .filter(|_| !captured.is_empty())
        .map_or(Ok(ServiceAction::Stay), |it| Err(it.on(live.id()).into()))
}

/// A selector for the same pods under their new labels, for a Service whose writer may never get past the set.
fn translation(live: &Object, captured: &[&Swap], pod_changes: &[PodChange]) -> Option<Labels> {
    let (present, writers) = (selector(live), fields::owners(live, &SELECTOR));
    let swap = captured.iter().find(|it| {
        fields::owners(&it.new, &SELECTOR)
            .iter()
            .any(|writer| writers.contains(writer))
    })?;
    let (served, others): (Vec<_>, Vec<_>) = pod_changes.iter().partition(|life| {
        life.before
            .as_ref()
            .is_some_and(|it| includes(&it.labels, &present))
    });
    let first = served.iter().find(|it| it.name.is_some())?;
    let mut shared = first.after.labels.clone();
    shared.retain(|key, value| {
        let is_steady = |life: &&PodChange| life.after.labels.get(key) == Some(value);
        (present.contains_key(key) || !selector_of(swap)[key].is_null())
            && served.iter().all(is_steady)
    });
    (!shared.is_empty()
        && !others
            .iter()
            .any(|life| life.name.is_some() && includes(&life.after.labels, &shared)))
    .then_some(shared)
}

fn selector_of(swap: &Swap) -> &serde_json::Value {
    &swap.new["spec"]["selector"]["matchLabels"]
}

pub fn explain(held: &Labels) -> Finding {
    Finding::new(format!(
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
    let tidy = |live: &Object| {
        // A journal knows a released Service by the fields that the guard has in it.
        if !is_moving(live)
            && journals
                .iter()
                .flat_map(|it| &it.services)
                .any(|it| it.uid == live.uid())
        {
            return None;
        }
        let mut patch = json!({});
        let ours = FieldSet::applied_by(live, MANAGER);
        let kept = ours.clone().without(&["spec"]);
        if kept != ours {
            let others = fields::entries(live)
                .iter()
                .filter(|it| it["manager"] != MANAGER && FieldSet::of(it).holds(&["spec"]));
            let writer = others.max_by_key(|it| {
                (
                    FieldSet::of(it).holds(&["spec", "ports"]),
                    it["time"].text(),
                )
            });
            let entries = fields::entries(live).iter().filter_map(|it| match it {
                _ if it["manager"] == MANAGER => fields::with_set(it, &kept),
                _ if Some(it) == writer => {
                    fields::with_set(it, &FieldSet::of(it).union(ours.minus(&kept)))
                }
                _ => Some(it.clone()),
            });
            patch["metadata"]["managedFields"] = fields::for_patch(&entries.collect::<Vec<_>>());
        }
        if !is_moving(live)
            && live.annotation(HELD).is_some()
            && held_selector(live).is_none_or(|it| it == selector(live))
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
    Ok(seen
        .list(&Kind::SERVICE, namespace)?
        .iter()
        .filter_map(tidy)
        .collect())
}

pub fn is_guarded(seen: &Observed, namespace: &str) -> Reading<bool> {
    Ok(seen
        .metadata(&Kind::NAMESPACE.at("", namespace))?
        .is_some_and(|it| it["metadata"]["labels"][guard::LABEL] == "enabled"))
}
