//! Finds the Services, budgets and policies that a revision's rollouts concern, those outside the
//! revision included.

mod departed;

use std::collections::BTreeMap;

use super::{
    Input, Task,
    assess::{Assessed, Verdict},
    leftovers,
};
pub use crate::traffic::Passenger;
use crate::{
    model::{
        annotations::Services,
        finding::Finding,
        object::{Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        request::Write,
        workload::{is_workload, template},
    },
    traffic::{self, Life, Subject, Workload},
};

/// Passengers, each with the workloads in whose rollout it has its place.
type Passage = Vec<(Passenger, Vec<ObjectId>)>;

const SELECTING: [Kind; 3] = [Kind::SERVICE, Kind::BUDGET, Kind::NETWORK_POLICY];

pub fn selects_pods(object: &Object) -> bool {
    SELECTING.iter().any(|kind| object.is(kind))
}

/// The passengers of one namespace's rollouts.
pub fn passengers(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<Passage> {
    let Some(scene) = Scene::read(seen, input, namespace, assessed)? else {
        return Ok(Vec::new());
    };
    let passages = all(scene.selecting.iter().map(|live| {
        scene.passage(live).map_err(|halt| {
            halt.map_findings(|finding| match scene.by_id.get(&live.id()) {
                Some(entry) => entry.manifest.blame(finding),
                None => finding.on(live.id()),
            })
        })
    }))?;
    Ok(passages.into_iter().flatten().collect())
}

/// What the revision's rollouts mean for the Services, budgets and policies that have left it,
/// and the pods that a lost migration has left.
pub fn notes(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Finding>> {
    let notes = all(by_namespace(assessed).iter().map(|(namespace, assessed)| {
        let Some(scene) = Scene::read(seen, input, namespace, assessed)? else {
            return Ok(Vec::new());
        };
        let departed = scene
            .selecting
            .iter()
            .filter(|live| scene.has_departed(live));
        let notes = departed.filter_map(|live| scene.see_off(&scene.subject(live)).ok()?.1);
        Ok(notes
            .chain(leftovers::notes(seen, input, assessed)?)
            .collect())
    }))?;
    Ok(notes.concat())
}

/// The workloads, and the objects that select pods.
pub fn by_namespace(assessed: &[Assessed]) -> BTreeMap<&str, Vec<&Assessed>> {
    let mut namespaces = BTreeMap::<_, Vec<_>>::new();
    for entry in assessed {
        if is_workload(&entry.body) || selects_pods(&entry.body) {
            namespaces
                .entry(entry.body.namespace())
                .or_default()
                .push(entry);
        }
    }
    namespaces
}

/// A namespace in which the revision can move traffic.
struct Scene<'a> {
    seen: &'a Observed,
    input: Input<'a>,
    by_id: BTreeMap<ObjectId, &'a Assessed>,
    lives: Vec<Life>,
    /// Its Services, budgets and policies, whoever made them.
    selecting: Vec<&'a Object>,
}

impl<'a> Scene<'a> {
    fn read(
        seen: &'a Observed,
        input: Input<'a>,
        namespace: &str,
        assessed: &[&'a Assessed],
    ) -> Reading<Option<Self>> {
        if !assessed.iter().any(|entry| can_move_traffic(entry))
            && leftovers::lost(seen, input, assessed)?.is_empty()
        {
            return Ok(None);
        }
        let lists = all([Kind::POD]
            .iter()
            .chain(&SELECTING)
            .map(|kind| seen.list(kind, namespace)))?;
        let workloads = all(assessed
            .iter()
            .filter(|entry| is_workload(&entry.body))
            .map(|entry| describe(seen, input, entry)))?;
        let workloads: Vec<_> = workloads.into_iter().flatten().collect();
        let selecting = lists[1..].iter().copied().flatten();
        let serves = |live: &&Object| !live.is_terminating() && traffic::probed(live).is_none();
        Ok(Some(Self {
            seen,
            input,
            by_id: assessed.iter().map(|entry| (entry.id(), *entry)).collect(),
            lives: traffic::lives(lists[0], &workloads),
            selecting: selecting.filter(serves).collect(),
        }))
    }

    fn subject(&self, live: &'a Object) -> Subject<'a> {
        let entry = self.by_id.get(&live.id()).copied();
        let options =
            entry.map_or_else(|| self.input.settings.options(live), |entry| entry.options);
        Subject {
            live,
            change: entry.and_then(|entry| Some((&entry.body, entry.next()?))),
            is_waived: options.services == Services::Immediate,
        }
    }

    fn passage(&self, live: &'a Object) -> Reading<Passage> {
        let subject = self.subject(live);
        traffic::check_selector_stays(&subject, &self.lives)?;
        match self.by_id.get(&live.id()) {
            Some(entry) if matches!(entry.verdict, Verdict::Recreate(_)) => {
                self.before_recreation(&subject, &entry.body)
            }
            _ if self.has_departed(live) => Ok(self.see_off(&subject)?.0),
            _ => Ok(traffic::passage(&subject, &self.lives)?),
        }
    }

    /// The old object moves like any other, and is recreated once it selects as its manifest does.
    /// So the manifest is right whenever the object is absent, also after a crash.
    fn before_recreation(&self, subject: &Subject, manifest: &Object) -> Reading<Passage> {
        if manifest["spec"]["type"] == "ExternalName" {
            return Ok(Vec::new());
        }
        let manager = &self.input.settings.manager();
        let form = traffic::until_recreated(subject.live, manifest, manager);
        let answer = self.seen.dry_run(Write::apply(&form, None, manager))?;
        let unanswered = with_default_ports(&form);
        let moved = Subject {
            change: Some((&form, answer.unwrap_or(&unanswered))),
            ..*subject
        };
        match (traffic::passage(&moved, &self.lives)?, answer) {
            (passage, Err(refusal)) if !passage.is_empty() => {
                let cause = format!("it cannot be held for the rollout: {}", refusal.message);
                let remedy = format!("recreate it in a commit of its own; {}", traffic::WAIVER);
                Err(Finding::new(cause).remedy(remedy).into())
            }
            (passage, _) => Ok(passage),
        }
    }
}

/// Stands in for the answer of a server that has refused the manifest.
fn with_default_ports(manifest: &Object) -> Object {
    manifest.edit(|body| {
        let ports = body
            .pointer_mut("/spec/ports")
            .and_then(|ports| ports.as_array_mut());
        for port in ports.into_iter().flatten() {
            for (key, default) in [
                ("targetPort", port["port"].clone()),
                ("protocol", "TCP".into()),
            ] {
                if port[key].is_null() {
                    port[key] = default;
                }
            }
        }
    })
}

pub fn can_move_traffic(it: &Assessed) -> bool {
    match (&it.live, it.next()) {
        (Some(live), Some(next)) if is_workload(live) => {
            traffic::changes_shape(live, next) || matches!(it.verdict, Verdict::Replace(_))
        }
        (Some(live), Some(next)) => live["spec"] != next["spec"],
        _ => matches!(it.verdict, Verdict::Recreate(_)) && selects_pods(&it.body),
    }
}

fn describe(seen: &Observed, input: Input, it: &Assessed) -> Reading<Option<Workload>> {
    // A set that is absent may have a former shape in its pods.
    let live = seen.get(&it.body.target())?.or(it.live.as_ref());
    let Some(next) = it.next().or(live) else {
        return Ok(None);
    };
    let swap = if let Verdict::Replace(swap) = &it.verdict {
        Some(swap)
    } else {
        None
    };
    let relabel = swap
        .filter(|it| it.keeps_pods)
        .map(|it| it.relabel.clone())
        .unwrap_or_default();
    let rolls = swap.is_some()
        || live.is_none_or(|live| template(live) != template(next))
        || input
            .journals
            .iter()
            .any(|journal| journal.member(&it.id()).is_some());
    Ok(Some(Workload {
        live: live.cloned(),
        next: next.clone(),
        relabel,
        rolls,
        is_recreated: swap.is_some_and(|it| !it.keeps_pods),
        is_waived: it.options.services == Services::Immediate,
    }))
}

/// Ends the hold of a Service that left the revision in the middle of its move.
pub fn let_go(left: &Object) -> Option<Task> {
    traffic::unmark(left).map(|write| Task::groundwork(write, "remove a temporary label"))
}
