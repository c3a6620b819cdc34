//! Finds the Services, budgets and policies that a revision's rollouts concern, those outside the
//! revision included.

use std::collections::BTreeMap;

use super::{
    Input, Task,
    assess::{Assessed, Verdict},
};
use crate::{
    model::{
        annotations::Services,
        object::{Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        workload::{is_workload, template},
    },
    traffic::{self, Cover, Move, Subject, Workload},
};

/// What has to be ordered around a rollout.
pub enum Passenger {
    Service(Move),
    Cover(Cover),
}

const SELECTING: [Kind; 3] = [Kind::SERVICE, Kind::BUDGET, Kind::NETWORK_POLICY];

pub fn selects_pods(object: &Object) -> bool {
    SELECTING.iter().any(|kind| object.is(kind))
}

/// The passengers of one namespace's rollouts, each with the workloads that it waits for.
pub fn passengers(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<Vec<(Passenger, Vec<ObjectId>)>> {
    if !assessed.iter().any(|it| can_move_traffic(it)) {
        return Ok(Vec::new());
    }
    let by_id: BTreeMap<_, _> = assessed.iter().map(|it| (it.id(), *it)).collect();
    let lists = all([Kind::POD]
        .iter()
        .chain(&SELECTING)
        .map(|kind| seen.list(kind, namespace)))?;
    let workloads = all(assessed
        .iter()
        .filter(|it| is_workload(&it.body))
        .map(|it| describe(seen, input, it)))?;
    let lives = traffic::lives(
        lists[0],
        &workloads.into_iter().flatten().collect::<Vec<_>>(),
    );

    let found = all(lists[1..].iter().copied().flatten().map(|live| {
        let assessed = by_id.get(&live.id());
        let subject = Subject {
            live,
            change: assessed.and_then(|it| Some((&it.body, it.next()?))),
            is_waived: assessed
                .map_or_else(|| input.settings.options(live), |it| it.options)
                .services
                == Services::Immediate,
        };
        let found = if live.is_terminating()
            || assessed.is_some_and(|it| matches!(it.verdict, Verdict::Recreate(_)))
        {
            Ok(None)
        } else if live.is(&Kind::SERVICE) {
            traffic::route(&subject, &lives)
                .map(|it| it.map(|(it, awaited)| (Passenger::Service(it), awaited)))
        } else {
            traffic::cover(&subject, &lives)
                .map(|it| it.map(|(it, awaited)| (Passenger::Cover(it), awaited)))
        };
        found.map_err(|finding| match assessed {
            Some(it) => it.manifest.blame(finding).into(),
            None => finding.on(live.id()).into(),
        })
    }))?;
    Ok(found.into_iter().flatten().collect())
}

pub fn can_move_traffic(it: &Assessed) -> bool {
    match (&it.live, it.next()) {
        (Some(live), Some(next)) if is_workload(live) => {
            traffic::changes_shape(live, next) || matches!(it.verdict, Verdict::Replace(_))
        }
        (Some(live), Some(next)) => live["spec"] != next["spec"],
        _ => false,
    }
}

fn describe(seen: &Observed, input: Input, it: &Assessed) -> Reading<Option<Workload>> {
    let live = seen.get(&it.body.target())?;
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
