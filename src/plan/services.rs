//! Finds the Services that a revision's rollouts concern, those outside the revision included.

use std::collections::BTreeMap;

use super::{
    Input, Task,
    assess::{Assessed, Verdict},
};
use crate::{
    migrate::preflight,
    model::{
        annotations::{Options, Volumes},
        labels::{self, LabelPatch},
        object::{Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        workload::{is_workload, template, template_labels},
    },
    traffic::{self, Move, Service, Workload},
};

/// The moves of one namespace's Services, each with the workloads that it waits for.
pub fn moves(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<Vec<(Move, Vec<ObjectId>)>> {
    if !assessed.iter().any(|it| can_move_traffic(it)) {
        return Ok(Vec::new());
    }
    let by_id: BTreeMap<_, _> = assessed.iter().map(|it| (it.id(), *it)).collect();
    let [services, pods] = [Kind::SERVICE, Kind::POD].map(|kind| seen.list(&kind, namespace));
    let lists = all([services, pods])?;
    let workloads = all(assessed
        .iter()
        .filter(|it| is_workload(&it.body))
        .map(|it| describe(seen, input, it)))?;
    let workloads: Vec<_> = workloads.into_iter().flatten().collect();
    let lives = traffic::lives(lists[1], &workloads);

    let routes = all(lists[0]
        .iter()
        .filter(|live| !live.is_terminating())
        .map(|live| {
            let assessed = by_id.get(&live.id());
            let change = assessed.and_then(|it| Some((&it.body, it.next()?)));
            traffic::route(&Service { live, change }, &lives).map_err(|finding| match assessed {
                Some(it) => it.manifest.blame(finding).into(),
                None => finding.on(live.id()).into(),
            })
        }))?;
    Ok(routes.into_iter().flatten().collect())
}

fn can_move_traffic(it: &Assessed) -> bool {
    let (Some(live), Some(next)) = (&it.live, it.next()) else {
        return false;
    };
    if live.is(&Kind::SERVICE) {
        traffic::routing(live) != traffic::routing(next)
    } else {
        is_workload(live)
            && (traffic::changes_shape(live, next) || matches!(it.verdict, Verdict::Replace(_)))
    }
}

fn describe(seen: &Observed, input: Input, it: &Assessed) -> Reading<Option<Workload>> {
    let live = seen.get(&it.body.target())?;
    let Some(next) = it.next().or(live) else {
        return Ok(None);
    };
    let (relabel, is_replaced) = match &it.verdict {
        Verdict::Replace(swap) => (swap.relabel.clone(), true),
        _ => (LabelPatch::default(), false),
    };
    let rolls = is_replaced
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
    }))
}

/// Refuses a new StatefulSet that would take a Service from one that has left the revision.
pub fn check_renames(seen: &Observed, assessed: &[&Assessed], left: &[Object]) -> Reading<()> {
    let is_new_set = |it: &&&Assessed| {
        it.live.is_none()
            && it.body.is(&Kind::STATEFUL_SET)
            && Options::of(&it.body).volumes != Volumes::Detach
    };
    let pairs = assessed
        .iter()
        .filter(is_new_set)
        .flat_map(|new| left.iter().map(move |old| (old, new)));
    let pairs = pairs.filter(|(old, new)| {
        old.is(&Kind::STATEFUL_SET) && old.namespace() == new.body.namespace()
    });
    all(pairs.map(|(old, new)| {
        let Some(old) = seen.get(&old.target())? else {
            return Ok(());
        };
        let selects = |service: &Object, set: &Object| {
            let selector = labels::read(&service["spec"]["selector"]);
            !selector.is_empty() && labels::includes(&template_labels(set), &selector)
        };
        let passes_over = |live: &&Object| {
            let next = assessed
                .iter()
                .find(|it| it.id() == live.id())
                .and_then(|it| it.next());
            selects(live, old) && selects(next.unwrap_or(live), &new.body)
        };
        match seen
            .list(&Kind::SERVICE, old.namespace())?
            .iter()
            .find(passes_over)
        {
            Some(service) => preflight::rename(seen, old, &new.body, service)
                .map_err(|halt| halt.map_findings(|it| new.manifest.blame(it))),
            None => Ok(()),
        }
    }))?;
    Ok(())
}

/// Ends the hold of a Service that left the revision in the middle of its move.
pub fn let_go(left: &Object) -> Option<Task> {
    traffic::unmark(left).map(|write| Task::groundwork(write, "remove a temporary label"))
}
