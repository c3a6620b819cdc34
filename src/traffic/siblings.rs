//! Orders the workloads that a Service, a budget or a policy does not mean, but would select on its way.
//!
//! One whose new pods match the old selector rolls once that selector is gone. One whose old pods
//! match the new selector rolls first.

use std::{collections::BTreeMap, fmt};

use serde_json::{Value, json};

use super::{
    Cover, PodChange, cover,
    forms::{Move, Subject, selectors},
    route::route,
    span::Way,
    steps::proof,
};
use crate::model::{labels, prelude::*};

/// What has to be ordered around a rollout.
pub enum TrafficChange {
    Service(Move),
    Cover(Cover),
    Prerequisite(Prerequisite),
}

/// Changes, each with the workloads in whose rollout it has its place.
pub type TrafficChanges = Vec<(TrafficChange, Vec<ObjectId>)>;

/// What a rollout waits for before its first write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Prerequisite {
    /// The last form of the object that would select the wrong pods.
    pub last: Object,
    /// The workload that must have no pod under these selectors. Without one, the object itself
    /// must have its last form.
    pub sibling: Option<(ObjectId, Vec<Value>)>,
    /// False where the selectors are safe in any order, and this one is only the better.
    pub is_vital: bool,
}

impl Prerequisite {
    /// The object whose change is awaited.
    pub fn subject(&self) -> ObjectId {
        let sibling = self.sibling.as_ref();
        sibling.map_or_else(|| self.last.id(), |(id, _)| id.clone())
    }

    pub fn next(&self, seen: &Observed, manager: &str) -> Reading<Next> {
        let wait = || Next::wait(self.subject(), format!("another rollout has to {self}"));
        let Some((id, avoided)) = &self.sibling else {
            let Some(live) = seen.get(&self.last.target())? else {
                return Ok(Next::Replan);
            };
            if cover::write(seen, &self.last, manager)?.is_some() {
                return Ok(wait());
            }
            let has_slices = live.is(&Kind::SERVICE) && !selectors(live).is_empty();
            return if has_slices {
                proof(seen, live.as_service(), &[])
            } else {
                Ok(Next::Done)
            };
        };
        let Some(live) = seen.workload(&target(id))? else {
            return Ok(Next::Replan);
        };
        let pods = seen.pods(live.namespace())?.iter();
        let mut states = pods
            .filter(|pod| live.runs(pod))
            .filter(|pod| !pod.has_ended())
            .map(|pod| pod.labels())
            .chain([live.template_labels()]);
        Ok(if states.any(|labels| any_matches(avoided, &labels)) {
            wait()
        } else {
            Next::Done
        })
    }
}

impl fmt::Display for Prerequisite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.sibling {
            Some(_) => write!(
                f,
                "wait until it has no pod that {} would take",
                self.last.id()
            ),
            None => f.write_str("wait until it has its new selector"),
        }
    }
}

fn target(workload: &ObjectId) -> Target {
    let kind = Kind {
        api_version: "apps/v1".into(),
        name: workload.kind.clone(),
    };
    kind.at(&workload.namespace, &workload.name)
}

/// How a Service, a budget or a policy gets through a revision: its own forms and the order of its
/// siblings, each with the workloads in whose rollout it has its place.
pub fn changes(subject: &Subject, pod_changes: &[PodChange]) -> Result<TrafficChanges, Finding> {
    let (manifest, next) = subject.change.unwrap_or((subject.live, subject.live));
    let (old, new) = (selectors(subject.live), selectors(next));
    let (solution, obstacle) = match solve(subject, pod_changes, false) {
        Ok(None) => return Ok(Vec::new()),
        Ok(Some(solution)) => (solution, None),
        Err(finding) => {
            let siblings = siblings(subject, next, pod_changes);
            let is_sibling = |pod: &PodChange| pod.owner.iter().any(|id| siblings.contains_key(id));
            let unrelated = pod_changes.iter().filter(|pod| !is_sibling(pod));
            let others: Vec<_> = unrelated.cloned().collect();
            let solution = solve(subject, &others, true).ok().flatten();
            (solution.ok_or_else(|| finding.clone())?, Some(finding))
        }
    };
    let (change, held, awaited) = solution;
    let prerequisite = |sibling| {
        TrafficChange::Prerequisite(Prerequisite {
            last: manifest.clone(),
            sibling,
            is_vital: obstacle.is_some(),
        })
    };
    let mut changes = vec![(change, awaited.clone())];
    for (id, pod_changes) in siblings(subject, next, pod_changes) {
        match (sides(&pod_changes, [&old, &held, &new]), &obstacle) {
            _ if awaited.contains(id) || subject.change.is_none() => {}
            ((true, true), Some(finding)) => return Err(finding.clone()),
            ((true, false), _) => {
                let avoided = [&held[..], &new[..]].concat();
                changes.push((prerequisite(Some((id.clone(), avoided))), awaited.clone()));
            }
            ((false, true), _) => changes.push((prerequisite(None), vec![id.clone()])),
            _ => {}
        }
    }
    Ok(changes)
}

/// The change, the selectors that it holds during the rollout, and the workloads that it waits for.
type Solution = (TrafficChange, Vec<Value>, Vec<ObjectId>);

/// Where it `must_wait` for a sibling, even a manifest that needs no other form has its place in the rollout.
fn solve(
    subject: &Subject,
    pod_changes: &[PodChange],
    must_wait: bool,
) -> Result<Option<Solution>, Finding> {
    if !subject.live.is(&Kind::SERVICE) {
        let found = match cover(subject, pod_changes)? {
            None if must_wait => cover::forms(subject, pod_changes, Way::Early)?,
            found => found,
        };
        return Ok(found.map(|(cover, awaited)| {
            let held = selectors(&cover.first);
            (TrafficChange::Cover(cover), held, awaited)
        }));
    }
    Ok(route(subject, pod_changes)?.map(|(service, awaited)| {
        let mut held = selectors(&service.first);
        let bridges = service.bridge.iter();
        held.extend(bridges.map(|bridge| json!({"matchLabels": bridge.to})));
        (TrafficChange::Service(service), held, awaited)
    }))
}

/// The pods of each workload whose labels change, and that the subject means neither before nor after.
fn siblings<'a>(
    subject: &Subject,
    next: &Object,
    pod_changes: &'a [PodChange],
) -> BTreeMap<&'a ObjectId, Vec<&'a PodChange>> {
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    for pod in pod_changes.iter().filter(|_| subject.change.is_some()) {
        if let Some(owner) = &pod.owner {
            workloads.entry(owner).or_default().push(pod);
        }
    }
    // A label that pods get at run time, such as `role: master`, may pass to any of them.
    let lasting = |object: &Object| {
        let mut selectors = selectors(object);
        for demanded in selectors
            .iter_mut()
            .filter_map(|selector| selector.get_mut("matchLabels"))
        {
            for key in pod_changes.iter().flat_map(|pod| &pod.run_time) {
                demanded.forget(key);
            }
        }
        selectors
    };
    let (old, new) = (lasting(subject.live), lasting(next));
    let is_meant = |pod: &&PodChange| {
        before(pod).is_some_and(|labels| any_matches(&old, labels))
            || any_matches(&new, &pod.after.labels)
    };
    let changes = |pod: &&PodChange| before(pod) != Some(&pod.after.labels);
    workloads.retain(|_, pod_changes| {
        pod_changes.iter().any(changes) && !pod_changes.iter().any(is_meant)
    });
    workloads
}

/// Whether a sibling must roll before the subject moves, and whether it must roll after.
fn sides(pod_changes: &[&PodChange], [old, held, new]: [&[Value]; 3]) -> (bool, bool) {
    let hits = |state: fn(&PodChange) -> Option<&Labels>, selectors: &[Value]| {
        let mut states = pod_changes.iter().filter_map(|pod| state(pod));
        states.any(|labels| any_matches(selectors, labels))
    };
    let goes_first = hits(before, held) || hits(before, new) || hits(relabelled, new);
    let goes_last = hits(after, held)
        || hits(after, old)
        || hits(relabelled, old)
        || (!goes_first && hits(relabelled, held));
    (goes_first, goes_last)
}

fn before(pod: &PodChange) -> Option<&Labels> {
    pod.before.as_ref().map(|shape| &shape.labels)
}

fn relabelled(pod: &PodChange) -> Option<&Labels> {
    pod.relabelled.as_ref()
}

#[expect(
    clippy::unnecessary_wraps,
    reason = "it is one of a pod's three states"
)]
fn after(pod: &PodChange) -> Option<&Labels> {
    Some(&pod.after.labels)
}

fn any_matches(selectors: &[Value], pod_labels: &Labels) -> bool {
    let mut parsed = selectors.iter().map(labels::selector);
    parsed.any(|selector| selector.matches(pod_labels))
}
