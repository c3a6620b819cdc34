//! The guard's decisions. Its revision is a namespace's captured sets, its held Services, and the
//! Services whose selector the sets' writers own.

pub mod admission;
mod holds;

use std::collections::BTreeMap;

use super::{foreign, group};
use crate::{
    migrate::{Journal, classify::Forbidden, journal::Swap, preflight},
    model::{
        annotations::Options,
        finding::Finding,
        guard::{self, CAPTURE, Capture, MANAGER, Notice, NoticeKind},
        next::Next,
        object::{Json, Kind, Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
    },
    traffic,
};
pub use holds::tidy;

#[derive(Default)]
pub struct Plan {
    pub journals: Vec<Journal>,
    /// The releases that wait for no rollout.
    pub releases: Vec<(ObjectId, Next)>,
    /// The sets whose captures cannot be carried out, and why.
    pub blocked: Vec<(Object, Finding)>,
}

/// `captures` are the stored ones, by their digests. One counts only while its set carries that digest.
pub fn plan(
    seen: &Observed,
    namespace: &str,
    captures: &BTreeMap<String, Capture>,
    open: &[Journal],
) -> Reading<Plan> {
    let sets = seen
        .list(&Kind::STATEFUL_SET, namespace)?
        .iter()
        .filter(|it| !it.is_terminating());
    let armed: Vec<_> = sets
        .filter_map(|live| {
            Some((
                live,
                captures
                    .get(live.annotation(CAPTURE)?)
                    .filter(|it| it.set.id() == live.id()),
            ))
        })
        .collect();
    let swaps = all(armed.iter().map(|(live, capture)| {
        let lost = || {
            Finding::new("its captured update is lost")
                .remedy(format!(
                    "remove the annotation {CAPTURE}, and send the update again"
                ))
                .into()
        };
        Halt::catch(capture.ok_or_else(lost).and_then(|it| swap(seen, live, it)))
    }))?;
    let (mut ready, mut blocked) = (Vec::new(), Vec::new());
    for ((live, _), swap) in armed.into_iter().zip(swaps) {
        match swap {
            Ok(swap) => ready.push(swap),
            Err(mut findings) => blocked.push((live.clone(), findings.remove(0))),
        }
    }
    let plan = match Halt::catch(arrange(seen, namespace, &ready, open))? {
        Ok(plan) => plan,
        Err(findings) => {
            blocked.extend(ready.into_iter().map(|it| (it.old, findings[0].clone())));
            arrange(seen, namespace, &[], open)?
        }
    };
    Ok(Plan { blocked, ..plan })
}

fn swap(seen: &Observed, live: &Object, capture: &Capture) -> Reading<Swap> {
    let new = capture.set.edit(|body| {
        if live["spec"]["replicas"].number() != capture.replicas {
            body["spec"]["replicas"] = live["spec"]["replicas"].clone();
        }
    });
    // An earlier capture may have made the forbidden part of this one's change.
    let fields =
        Forbidden::between(live, &new).map_or_else(|| vec!["metadata".to_owned()], |it| it.fields);
    foreign::swap(
        seen,
        live,
        &new,
        fields,
        foreign::options_by_cluster(seen, &new)?,
        MANAGER,
    )
}

fn arrange(seen: &Observed, namespace: &str, swaps: &[Swap], open: &[Journal]) -> Reading<Plan> {
    let sets = seen
        .list(&Kind::STATEFUL_SET, namespace)?
        .iter()
        .filter(|it| !it.is_terminating());
    let described = all(sets.map(|live| {
        let swap = swaps.iter().find(|it| it.old.uid() == live.uid());
        let options = foreign::options_by_cluster(seen, swap.map_or(live, |it| &it.new))?;
        let is_journalled = open.iter().any(|it| it.member(&live.id()).is_some());
        // Without a strategy, nothing is done to the claims of a set that has not been captured.
        let member = group::enrol(
            seen,
            live,
            swap.cloned(),
            Options {
                strategy: None,
                ..options
            },
            open,
        )?;
        Ok((
            member,
            (
                foreign::describe(live, swap, is_journalled, options),
                swap.is_some(),
            ),
        ))
    }))?;
    let (members, described): (Vec<_>, Vec<_>) = described.into_iter().unzip();
    let (captured, others): (Vec<_>, Vec<_>) = described
        .into_iter()
        .partition(|(_, is_captured)| *is_captured);
    let [mut workloads, others]: [Vec<_>; 2] =
        [captured, others].map(|all| all.into_iter().map(|(it, _)| it).collect());
    let pods = seen.list(&Kind::POD, namespace)?;
    foreign::check_selecting(
        seen,
        namespace,
        &[Kind::BUDGET, Kind::NETWORK_POLICY],
        &traffic::lives(pods, &workloads),
    )?;
    workloads.extend(others);
    let (passengers, releases) = holds::decide(
        seen,
        namespace,
        swaps,
        open,
        &traffic::lives(pods, &workloads),
    )?;
    let mut journals = group::gather(MANAGER, &members, passengers, |_| 0);
    journals.sort_by_key(|it| !it.members.iter().any(|it| it.inherits));
    preflight::journals(seen, namespace, &journals, &[])?;
    Ok(Plan {
        journals,
        releases,
        blocked: Vec::new(),
    })
}

/// All that is true of a namespace now, by key. `blocked` and `waits` come from its plan and its journals.
pub fn notices(
    seen: &Observed,
    namespace: &str,
    journals: &[Journal],
    blocked: &[(Object, Finding)],
    waits: &[Finding],
) -> Reading<BTreeMap<String, Notice>> {
    let notice = |state, object: &Object, finding| {
        Ok(Notice::new(
            state,
            object,
            foreign::owner(seen, object)?,
            finding,
        ))
    };
    let members = journals
        .iter()
        .flat_map(|it| &it.members)
        .filter(|it| it.migrates());
    let migrating = all(members.map(|member| {
        let wait = waits
            .iter()
            .find(|it| it.object.as_deref() == Some(&member.target.id()));
        let finding = wait.map_or_else(
            || Finding::new("the guard is replacing it under its pods"),
            |it| Finding {
                cause: format!("the guard waits: {}", it.cause),
                ..it.clone()
            },
        );
        seen.get(&member.target)?
            .or(member.swap.as_ref().map(|it| &it.old))
            .map(|it| notice(NoticeKind::Migrating, it, finding))
            .transpose()
    }))?;
    let blocked = all(blocked
        .iter()
        .map(|(set, why)| notice(NoticeKind::Blocked, set, why.clone())))?;
    let held = all(seen
        .list(&Kind::SERVICE, namespace)?
        .iter()
        .filter_map(|it| {
            Some(notice(
                NoticeKind::Held,
                it,
                holds::explain(&guard::held_selector(it)?),
            ))
        }))?;
    let refusals = guard::notices(seen.get(&guard::board(namespace))?)
        .into_values()
        .filter(|it| it.kind == NoticeKind::Refused);
    let refusals = all(refusals.map(|it| {
        let Some(set) = seen
            .get(&it.object)?
            .filter(|set| set.uid() == it.uid && set.annotation(CAPTURE).is_none())
        else {
            return Ok(None);
        };
        let is_current = it.owner == foreign::owner(seen, set)?.map(guard::Owner::of);
        Ok((is_current && is_guarded(seen, namespace)?).then_some(it))
    }))?;
    let notices = migrating
        .into_iter()
        .chain(refusals)
        .flatten()
        .chain(blocked)
        .chain(held);
    Ok(notices
        .map(|it| (Notice::key(it.kind, &it.object.name), it))
        .collect())
}

fn is_guarded(seen: &Observed, namespace: &str) -> Reading<bool> {
    Ok(seen
        .metadata(&Kind::NAMESPACE.at("", namespace))?
        .is_some_and(|it| it["metadata"]["labels"][guard::LABEL] == "enabled"))
}

/// A digest of what others have asked for. While it stays the same, a plan holds.
pub fn orders(seen: &Observed, namespace: &str) -> Reading<String> {
    let lists = all([Kind::STATEFUL_SET, Kind::SERVICE].map(|kind| seen.list(&kind, namespace)))?;
    let sets = lists[0].iter().map(|it| {
        (
            it.name(),
            it.annotation(CAPTURE),
            it["spec"]["template"]["metadata"]["labels"].to_string(),
        )
    });
    let held = lists[1].iter().filter_map(|it| {
        Some((
            it.name(),
            Some(it.annotation(guard::HELD)?),
            it["metadata"]["annotations"]["repot.dev/services"].to_string(),
        ))
    });
    Ok(crate::model::digest(&(
        sets.chain(held).collect::<Vec<_>>(),
        is_guarded(seen, namespace)?,
    )))
}
