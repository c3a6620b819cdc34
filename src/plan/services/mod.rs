//! Finds the Services, budgets and policies that a revision's rollouts concern, those outside the
//! revision included.

mod departed;

use std::collections::BTreeMap;

use super::{
    assessed::{Assessed, Verdict, by_namespace},
    input::Input,
    leftovers,
};
use crate::{
    model::{Services, prelude::*},
    traffic::{self, PodChange, SELECTING, Subject, TrafficChanges},
};

/// What is ordered around one namespace's rollouts.
pub fn changes(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<TrafficChanges> {
    let Some(surroundings) = Surroundings::read(seen, input, namespace, assessed)? else {
        return Ok(Vec::new());
    };
    let passages = all(surroundings.selecting.iter().map(|live| {
        surroundings.change(live).map_err(|halt| {
            halt.map_findings(|finding| match surroundings.by_id.get(&live.id()) {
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
        let Some(surroundings) = Surroundings::read(seen, input, namespace, assessed)? else {
            return Ok(Vec::new());
        };
        let selecting = surroundings.selecting.iter();
        let departed = selecting.filter(|live| surroundings.has_departed(live));
        let notes =
            departed.filter_map(|live| surroundings.see_off(&surroundings.subject(live)).ok()?.1);
        Ok(notes
            .chain(leftovers::notes(seen, input, assessed)?)
            .collect())
    }))?;
    Ok(notes.concat())
}

/// A namespace in which the revision can move traffic.
struct Surroundings<'a> {
    seen: &'a Observed,
    input: Input<'a>,
    by_id: BTreeMap<ObjectId, &'a Assessed>,
    pod_changes: Vec<PodChange>,
    /// Its Services, budgets and policies, whoever made them.
    selecting: Vec<&'a Object>,
}

impl<'a> Surroundings<'a> {
    fn read(
        seen: &'a Observed,
        input: Input<'a>,
        namespace: &str,
        assessed: &[&'a Assessed],
    ) -> Reading<Option<Self>> {
        if !assessed.iter().any(|entry| entry.can_move_traffic())
            && leftovers::lost(seen, input, assessed)?.is_empty()
        {
            return Ok(None);
        }
        let kinds = [Kind::POD].into_iter().chain(SELECTING);
        let lists = all(kinds.map(|kind| seen.list(&kind, namespace)))?;
        let workloads = assessed.iter().filter(|entry| entry.body.is_workload());
        let workloads = all(workloads.map(|entry| {
            // A set that is absent may have a former shape in its pods.
            let live = seen.get(&entry.body.target())?.or(entry.live.as_ref());
            Ok(entry
                .intent()
                .change(live.map(Object::as_workload), input.journals))
        }))?;
        let workloads: Vec<_> = workloads.into_iter().flatten().collect();
        let selecting = lists[1..].iter().copied().flatten();
        let serves =
            |live: &&Object| !live.is_terminating() && traffic::probed(live.as_service()).is_none();
        Ok(Some(Self {
            seen,
            input,
            by_id: assessed.iter().map(|entry| (entry.id(), *entry)).collect(),
            pod_changes: traffic::pod_changes(seen.pods(namespace)?, &workloads),
            selecting: selecting.filter(serves).collect(),
        }))
    }

    fn subject(&self, live: &'a Object) -> Subject<'a> {
        let entry = self.by_id.get(&live.id()).copied();
        let policy = entry.map_or_else(
            || self.input.settings.policy(live),
            |entry| entry.policy.clone(),
        );
        Subject {
            live,
            change: entry.and_then(|entry| Some((&entry.body, entry.next()?))),
            is_waived: policy.services == Services::Immediate,
        }
    }

    fn change(&self, live: &'a Object) -> Reading<TrafficChanges> {
        let subject = self.subject(live);
        traffic::check_selector_stays(&subject, &self.pod_changes)?;
        match self.by_id.get(&live.id()) {
            Some(entry) if matches!(entry.verdict, Verdict::Recreate(_)) => {
                self.before_recreation(&subject, &entry.body)
            }
            _ if self.has_departed(live) => Ok(self.see_off(&subject)?.0),
            _ => Ok(traffic::changes(&subject, &self.pod_changes)?),
        }
    }

    /// The old object moves like any other, and is recreated once it selects as its manifest does.
    /// So the manifest is right whenever the object is absent, also after a crash.
    fn before_recreation(&self, subject: &Subject, manifest: &Object) -> Reading<TrafficChanges> {
        if manifest.as_service().is_external_name() {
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
        match (traffic::changes(&moved, &self.pod_changes)?, answer) {
            (changes, Err(refusal)) if !changes.is_empty() => {
                let cause = format!("it cannot be held for the rollout: {}", refusal.message);
                let remedy = format!("recreate it in a commit of its own; {}", traffic::WAIVER);
                Err(Reason::ServerRefused.finding(cause).remedy(remedy).into())
            }
            (changes, _) => Ok(changes),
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
