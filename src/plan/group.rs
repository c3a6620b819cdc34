//! Gathers into journals the workloads and Services whose changes have to be ordered.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Input,
    assess::{Assessed, Verdict},
    services,
};
use crate::{
    migrate::{Journal, journal::Member, preflight},
    model::{
        annotations::{Options, Strategy, Volumes},
        object::{Kind, Object, ObjectId},
        observed::{Observed, Reading, all},
        workload::is_workload,
    },
    traffic::Move,
};

/// The revision's journals, which have passed their preflight. Those that carry on an open one come first.
pub fn journals(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
    left: &[Object],
) -> Reading<Vec<Journal>> {
    let mut namespaces = BTreeMap::<&str, Vec<&Assessed>>::new();
    for it in assessed
        .iter()
        .filter(|it| is_workload(&it.body) || it.body.is(&Kind::SERVICE))
    {
        namespaces.entry(it.body.namespace()).or_default().push(it);
    }
    let mut journals = all(namespaces.iter().map(|(namespace, assessed)| {
        services::check_renames(seen, assessed, left)?;
        let journals = of_namespace(seen, input, namespace, assessed)?;
        preflight::journals(seen, namespace, &journals)?;
        Ok(journals)
    }))?
    .concat();
    journals.sort_by_key(|journal| {
        !journal
            .members
            .iter()
            .any(|it| predecessor(input, &it.target.id()).is_some())
    });
    Ok(journals)
}

fn of_namespace(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<Vec<Journal>> {
    let moves = services::moves(seen, input, namespace, assessed)?;
    let workloads = assessed.iter().filter(|it| is_workload(&it.body));
    let members = all(workloads.map(|it| {
        member(seen, input, it)
            .map_err(|halt| halt.map_findings(|finding| it.manifest.blame(finding)))
    }))?;

    let needing = members.iter().filter(|(_, needs_journal)| *needs_journal);
    let mut groups: Vec<(BTreeSet<ObjectId>, Vec<Move>)> = needing
        .map(|(it, _)| ([it.target.id()].into(), Vec::new()))
        .collect();
    for (service, awaited) in moves {
        let mut merged = (BTreeSet::from_iter(awaited), vec![service]);
        for (ids, services) in groups
            .extract_if(.., |(ids, _)| !ids.is_disjoint(&merged.0))
            .collect::<Vec<_>>()
        {
            merged.0.extend(ids);
            merged.1.extend(services);
        }
        groups.push(merged);
    }
    let journal = |(ids, services): (BTreeSet<ObjectId>, Vec<Move>)| Journal {
        manager: input.settings.manager(),
        members: members
            .iter()
            .map(|(it, _)| it)
            .filter(|it| ids.contains(&it.target.id()))
            .cloned()
            .collect(),
        services,
        undoing: None,
    };
    Ok(groups.into_iter().map(journal).collect())
}

fn predecessor<'a>(input: Input<'a>, id: &ObjectId) -> Option<&'a Member> {
    input
        .journals
        .iter()
        .find_map(|journal| journal.member(id))
        .filter(|member| member.migrates())
}

/// A workload's part in a journal, and whether it needs one even if no Service waits for it.
fn member(seen: &Observed, input: Input, it: &Assessed) -> Reading<(Member, bool)> {
    let (options, inherited) = (Options::of(&it.body), predecessor(input, &it.id()));
    let swap = match &it.verdict {
        Verdict::Replace(swap) => Some((**swap).clone()),
        _ => None,
    };
    let migrates = swap.is_some() || inherited.is_some();
    let is_orphan =
        migrates || options.strategy.unwrap_or(input.settings.strategy) == Strategy::Orphan;
    let updates_claims =
        is_orphan && options.volumes == Volumes::Expand && it.body.is(&Kind::STATEFUL_SET);

    let (old, new) = swap
        .as_ref()
        .map_or((&it.body, &it.body), |swap| (&swap.old, &swap.new));
    let changes_claims = updates_claims && preflight::claims(seen, old, new)?;
    let stale_pods = inherited
        .map(|member| member.stale_pods.clone())
        .unwrap_or_default();
    let (target, manifest) = (it.body.target(), Some(it.body.clone()));
    let member = Member {
        target,
        manifest,
        swap,
        inherits: inherited.is_some(),
        restart: options.restart,
        stale_pods,
        updates_claims,
    };
    Ok((member, migrates || changes_claims))
}
