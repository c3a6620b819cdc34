//! Finds the Services, budgets and policies that a revision's rollouts concern, those outside the
//! revision included.

use std::collections::BTreeMap;

use super::{
    Input, Task,
    assess::{Assessed, Verdict},
};
use crate::{
    migrate::preflight,
    model::{
        annotations::{Services, Volumes},
        fields, labels,
        object::{Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        workload::{claim_templates, is_workload, template, template_labels},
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

/// Refuses a StatefulSet that would begin to serve where one that is not in the revision does, or
/// that comes just as one with the same claim templates leaves.
pub fn check_renames(seen: &Observed, input: Input, assessed: &[&Assessed]) -> Reading<()> {
    let changed = |live: &Object| {
        assessed
            .iter()
            .find(|it| it.id() == live.id())
            .and_then(|it| it.next())
    };
    let selects = |service: &Object, set: &Object| {
        let selector = labels::read(&service["spec"]["selector"]);
        !selector.is_empty() && labels::includes(&template_labels(set), &selector)
    };
    let is_abandoned = |set: &&Object| {
        set.controller().is_none()
            && fields::other_syncs(set, &input.settings.manager()).is_empty()
            && !assessed.iter().any(|it| it.id() == set.id())
    };
    let moves_a_service = assessed
        .iter()
        .any(|it| it.body.is(&Kind::SERVICE) && can_move_traffic(it));
    let heirs = assessed
        .iter()
        .filter(|it| it.body.is(&Kind::STATEFUL_SET) && it.options.volumes != Volumes::Detach);
    all(heirs
        .filter(|it| moves_a_service || it.live.is_none())
        .map(|heir| {
            let (new, namespace) = (&heir.body, heir.body.namespace());
            let lists =
                all([Kind::SERVICE, Kind::STATEFUL_SET].map(|kind| seen.list(&kind, namespace)))?;
            let before = lists[1].iter().find(|it| it.name() == new.name());
            let gains = |live: &&Object| {
                selects(changed(live).unwrap_or(live), new)
                    && !before.is_some_and(|it| selects(live, it))
            };
            let pairs = lists[0].iter().filter(gains).flat_map(|service| {
                lists[1]
                    .iter()
                    .filter(is_abandoned)
                    .map(move |old| (service, old))
            });
            let has_just_left = |old: &&Object| {
                input
                    .inventory
                    .get(&old.id())
                    .is_some_and(|it| it.manifest.is_some())
            };
            let names = |set: &Object| {
                claim_templates(set)
                    .iter()
                    .map(|it| it["metadata"]["name"].clone())
                    .collect::<Vec<_>>()
            };
            let lookalikes = lists[1]
                .iter()
                .filter(is_abandoned)
                .filter(has_just_left)
                .filter(|old| before.is_none() && names(old) == names(new));
            let forebear = pairs
                .filter(|(service, old)| selects(service, old))
                .map(|(_, old)| old)
                .chain(lookalikes);
            let checks = forebear
                .map(|old| (old.name(), old))
                .collect::<BTreeMap<_, _>>()
                .into_values()
                .map(|old| preflight::rename(seen, old));
            all(checks).map_err(|halt| halt.map_findings(|it| heir.manifest.blame(it)))
        }))?;
    Ok(())
}

/// Ends the hold of a Service that left the revision in the middle of its move.
pub fn let_go(left: &Object) -> Option<Task> {
    traffic::unmark(left).map(|write| Task::groundwork(write, "remove a temporary label"))
}
