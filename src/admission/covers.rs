//! Takes the disruption budgets and network policies of a guarded namespace to the selectors that
//! their writers want, and keeps them over their pods on the way.

use serde_json::{Value, json};

use super::{
    agenda::workloads,
    held::Held,
    holds::{Course, is_guarded},
    review::{Response, Update},
};
use crate::{
    model::{
        FieldSet, Services, fields,
        guard::{HELD_SPEC, MANAGER, WRITER},
        labels,
        prelude::*,
    },
    rollout::{Journal, foreign, journal::Swap},
    traffic::{self, COVERING, PodChange, Subject, TrafficChange, covering, pod_selectors},
};

pub const KINDS: [Kind; 2] = [Kind::BUDGET, Kind::NETWORK_POLICY];

/// The fields of its spec that say which pods it covers.
pub fn coverage(spec: &Value) -> Value {
    let present = COVERING
        .into_iter()
        .filter(|key| !spec[key].is_null() && spec[key] != json!([]));
    present.map(|key| (key, spec[key].clone())).collect()
}

fn is_moving(object: &Object) -> bool {
    object.annotation(WRITER).is_some()
}

/// The running pods that a selector, or the peers of one direction, would lose.
fn lost<'a>(seen: &'a Observed, old: &Object, new: &Value) -> Reading<Vec<&'a Pod>> {
    let namespace = old.namespace();
    let pods = seen.pods(namespace)?.iter().filter(|pod| pod.is_active());
    let (workloads, mut lost) = (workloads(seen, namespace)?, Vec::new());
    for key in COVERING {
        let [before, after] = [&old["spec"], new].map(|spec| {
            let part = json!({key: spec[key]});
            pod_selectors(&part)
                .map(labels::selector)
                .collect::<Vec<_>>()
        });
        let covers = |selectors: &[Selector], labels: &Labels| {
            selectors.iter().any(|one| one.matches(labels))
        };
        // A move to other pods that run is meant, and so is one to none at all.
        let is_early = |selector: &Selector| {
            !before.contains(selector) && !pods.clone().any(|pod| selector.matches(&pod.labels()))
        };
        let follows = |pod: &Pod| {
            let mut own = workloads.iter().filter(|live| live.runs(pod));
            own.any(|live| covers(&after, &live.template_labels()))
        };
        let dropped = pods
            .clone()
            .filter(|pod| covers(&before, &pod.labels()) && !covers(&after, &pod.labels()));
        lost.extend(dropped.filter(|pod| after.iter().any(is_early) || follows(pod)));
    }
    Ok(lost)
}

impl Update {
    pub fn of_cover(&self, seen: &Observed) -> Reading<Response> {
        let Self { old, new, .. } = self;
        let wanted = coverage(&new["spec"]);
        let is_changed = coverage(&old["spec"]) != wanted;
        let is_held = is_changed
            && (is_moving(old) || !lost(seen, old, &wanted)?.is_empty())
            && foreign::policy_by_cluster(seen, new, &[])?.services != Services::Immediate;
        if is_held {
            let kept = covering(new, &old["spec"]).annotated(WRITER, old.annotation(WRITER));
            let admitted = Held::note(seen, old, &kept, &wanted)?;
            return Ok(Response::Admit(admitted, Some(Held::explain(old))));
        }
        Ok(self.superseding(
            HELD_SPEC,
            is_changed || (self.is_by_writer() && !is_moving(old)),
        ))
    }
}

/// A manifest that has nothing but this coverage, and the writer who is to get those fields back.
fn manifest(live: &Object, wanted: &Value) -> Object {
    let mut others = fields::entries(live)
        .iter()
        .filter(|entry| entry["manager"] != MANAGER);
    let selecting = others.find(|entry| {
        COVERING
            .iter()
            .any(|key| FieldSet::of(entry).holds(&["spec", key]))
    });
    let mut writer = selecting.cloned().unwrap_or_default();
    writer.forget("fieldsV1");
    let mut body = live.stub();
    body["metadata"].forget("uid");
    body["metadata"]["annotations"][WRITER] = live
        .annotation(WRITER)
        .map_or_else(|| writer.to_string(), str::to_owned)
        .into();
    body["spec"] = wanted.clone();
    // An apply cannot remove the rules that another manager has.
    for key in ["ingress", "egress"] {
        if wanted[key].is_null() && live.is(&Kind::NETWORK_POLICY) {
            body["spec"][key] = json!([]);
        }
    }
    Object::new(body)
}

/// Its coverage for the same pods under their new labels, where its writer may never get past the workload.
fn translation(live: &Object, swaps: &[Swap], pod_changes: &[PodChange]) -> Value {
    let mut translated = coverage(&live["spec"]);
    let writers = COVERING
        .iter()
        .flat_map(|key| fields::owners(live, &["spec", key]));
    let writers: Vec<_> = writers.collect();
    for swap in swaps {
        let theirs = fields::owners(&swap.new, &["spec", "selector"]);
        let mut own = pod_changes
            .iter()
            .filter(|pod| pod.owner == Some(swap.old.id()));
        if let Some(pod) = own
            .next()
            .filter(|_| theirs.iter().any(|writer| writers.contains(writer)))
        {
            follow(&mut translated, pod, &swap.new["spec"]["selector"]);
        }
    }
    translated
}

/// Gives each selector that would lose the pod its new labels, or else its workload's new selector.
fn follow(part: &mut Value, pod: &PodChange, fallback: &Value) {
    let is_lost = |selector: &Value| {
        let selector = labels::selector(selector);
        pod.before
            .as_ref()
            .is_some_and(|before| selector.matches(&before.labels))
            && !selector.matches(&pod.after.labels)
    };
    match part {
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| follow(item, pod, fallback)),
        Value::Object(map) => {
            for (key, inner) in map {
                if !["selector", "podSelector"].contains(&&**key) {
                    follow(inner, pod, fallback);
                } else if is_lost(inner) {
                    let keys = labels::read(&inner["matchLabels"]).into_keys();
                    let renewed = keys.map(|key| Some((key.clone(), pod.after.labels.get(&key)?)));
                    *inner = match renewed.collect::<Option<Vec<_>>>() {
                        Some(pairs) if inner["matchExpressions"].is_null() => {
                            json!({"matchLabels": pairs.into_iter().map(|(key, value)| (key, value.clone())).collect::<Labels>()})
                        }
                        _ => fallback.clone(),
                    };
                }
            }
        }
        _ => {}
    }
}

pub fn course(
    seen: &Observed,
    live: &Object,
    swaps: &[Swap],
    open: &[Journal],
    pod_changes: &[PodChange],
) -> Reading<Course> {
    let (present, held) = (coverage(&live["spec"]), Held::of(live));
    if held.is_none() && swaps.is_empty() && !is_moving(live) {
        return Ok(Course::Stay);
    }
    let is_waived = foreign::policy_by_cluster(seen, live, &[])?.services == Services::Immediate
        || (swaps.is_empty() && !is_guarded(seen, live.namespace())?);
    let is_due = match &held {
        Some(held) => is_waived || held.has_lapsed(seen, &lost(seen, live, &held.spec)?)?,
        None => true,
    };
    let mut covers = open.iter().flat_map(|journal| &journal.covers);
    let previous = covers.find(|cover| cover.last.id() == live.id() && is_moving(live));
    let candidates = [
        held.map(|held| held.spec),
        previous.map(|cover| coverage(&cover.last["spec"])),
        Some(present.clone()),
        Some(translation(live, swaps, pod_changes)),
    ];
    let mut refusal = None;
    for (rank, wanted) in candidates.into_iter().enumerate() {
        let Some(wanted) = wanted else { continue };
        let (last, next) = (manifest(live, &wanted), covering(live, &wanted));
        let subject = Subject {
            live,
            change: Some((&last, &next)),
            is_waived,
        };
        let release = || Course::Release(Write::apply(&last, Some(live), MANAGER));
        match traffic::cover(&subject, pod_changes) {
            Ok(Some((cover, awaited))) => {
                return Ok(Course::Move(Box::new(TrafficChange::Cover(cover)), awaited));
            }
            Ok(None) if wanted == present => return Ok(Course::Stay),
            Ok(None) if rank > 0 || is_due => return Ok(release()),
            Err(_) if rank == 0 && is_due && swaps.is_empty() => return Ok(release()),
            Ok(None) => {}
            Err(finding) => refusal = refusal.or(Some(finding)),
        }
    }
    match refusal {
        Some(refusal) if !swaps.is_empty() => Err(refusal.on(live.id()).into()),
        _ => Ok(Course::Stay),
    }
}
