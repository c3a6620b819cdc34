//! Gathers into journals the workloads and Services whose changes have to be ordered.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Input,
    assess::{Assessed, Verdict},
    services::{self, Passenger},
};
use crate::{
    migrate::{
        Journal,
        journal::{Errand, Member, Swap},
        preflight,
        restarts::{self, Policy},
    },
    model::{
        annotations::{Conflicts, Options, Restart, Strategy, Volumes},
        object::{Kind, Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
        workload::is_workload,
    },
};

/// The revision's journals, which have passed their preflight. In each wave, those that carry on
/// an open one come first.
pub fn journals(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Journal>> {
    let namespaces = services::by_namespace(assessed);
    let mut journals = all(namespaces.iter().map(|(namespace, assessed)| {
        let journals = of_namespace(seen, input, namespace, assessed)?;
        let budgets = assessed.iter().filter(|entry| entry.body.is(&Kind::BUDGET));
        let written = budgets.filter_map(|entry| Some((entry.options.wave, entry.next()?)));
        preflight::journals(seen, namespace, &journals, &written.collect::<Vec<_>>())?;
        Ok(journals)
    }))?
    .concat();
    journals.extend(assessed.iter().flat_map(|it| it.owned.journals.clone()));
    journals.sort_by_key(|journal| (journal.wave, !carries_on(input, journal)));
    super::waves::sequence(journals, assessed)
}

fn of_namespace(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<Vec<Journal>> {
    let passengers = services::passengers(seen, input, namespace, assessed)?;
    let workloads = assessed.iter().filter(|it| is_workload(&it.body));
    let members = all(workloads.map(|it| {
        member(seen, input, it)
            .map_err(|halt| halt.map_findings(|finding| it.manifest.blame(finding)))
    }))?;

    let waves: BTreeMap<_, _> = assessed
        .iter()
        .map(|it| (it.id(), it.options.wave))
        .collect();
    let wave = |id: &ObjectId| waves.get(id).copied().unwrap_or_default();
    Ok(gather(
        &input.settings.manager(),
        &members,
        passengers,
        wave,
    ))
}

/// One journal for each set of workloads that passengers tie together. Each workload comes with whether it
/// needs a journal even if nothing waits for it.
pub fn gather(
    manager: &str,
    members: &[(Member, bool)],
    passengers: Vec<(Passenger, Vec<ObjectId>)>,
    wave: impl Fn(&ObjectId) -> i32,
) -> Vec<Journal> {
    let needing = members.iter().filter(|(_, needs_journal)| *needs_journal);
    let mut groups: Vec<(BTreeSet<ObjectId>, Vec<Passenger>)> = needing
        .map(|(it, _)| ([it.target.id()].into(), Vec::new()))
        .collect();
    for (passenger, awaited) in passengers {
        let mut merged = (BTreeSet::from_iter(awaited), vec![passenger]);
        for (ids, others) in groups
            .extract_if(.., |(ids, _)| !ids.is_disjoint(&merged.0))
            .collect::<Vec<_>>()
        {
            merged.0.extend(ids);
            merged.1.extend(others);
        }
        groups.push(merged);
    }
    let journal = |(ids, passengers): (BTreeSet<ObjectId>, Vec<Passenger>)| {
        let members = members
            .iter()
            .map(|(it, _)| it)
            .filter(|it| ids.contains(&it.target.id()))
            .cloned()
            .collect();
        let (mut services, mut covers, mut priors) = (Vec::new(), Vec::new(), Vec::new());
        for passenger in passengers {
            match passenger {
                Passenger::Service(it) => services.push(it),
                Passenger::Cover(it) => covers.push(it),
                Passenger::Prior(it) => priors.push(it),
            }
        }
        Journal {
            manager: manager.to_owned(),
            wave: ids.iter().map(&wave).max().unwrap_or_default(),
            members,
            services,
            covers,
            priors,
            has_begun: false,
            undoing: None,
        }
    };
    groups.into_iter().map(journal).collect()
}

pub fn carries_on(input: Input, journal: &Journal) -> bool {
    let is_open = |id: ObjectId| input.journals.iter().any(|it| it.member(&id).is_some());
    journal.members.iter().any(|it| is_open(it.target.id()))
}

/// The workload's part in an open migration.
pub fn predecessor<'a>(open: &'a [Journal], id: &ObjectId) -> Option<&'a Member> {
    open.iter()
        .find_map(|journal| journal.member(id))
        .filter(|member| member.migrates())
}

pub fn member(seen: &Observed, input: Input, it: &Assessed) -> Reading<(Member, bool)> {
    let swap = match &it.verdict {
        Verdict::Replace(swap) => Some((**swap).clone()),
        _ => None,
    };
    let options = Options {
        strategy: it.options.strategy.or(Some(input.settings.strategy)),
        ..it.options
    };
    let mut enrolled = enrol(seen, &it.body, swap, options, input.journals)?;
    if !it.is_held && matches!(it.verdict, Verdict::Unchanged | Verdict::Apply(_)) {
        enrolled = with_restarts(seen, enrolled, it.next(), options)?;
    }
    let (member, needs_journal) = enrolled;
    Ok((
        Member {
            manifest: (!it.is_left_alone).then(|| it.body.clone()),
            ..member
        },
        needs_journal,
    ))
}

/// Gives a set whose pods repot has to take down a journal for that. `predicted` is its next form,
/// if it changes.
pub fn with_restarts(
    seen: &Observed,
    (mut member, needs_journal): (Member, bool),
    predicted: Option<&Object>,
    options: Options,
) -> Reading<(Member, bool)> {
    if member.migrates() || member.target.kind != Kind::STATEFUL_SET {
        return Ok((member, needs_journal));
    }
    let policy = Policy::of(options);
    let predicted = predicted.map(Object::opened);
    let Some(current) = seen.get(&member.target)?.or(predicted.as_ref()) else {
        return Ok((member, needs_journal));
    };
    let next = predicted.as_ref().unwrap_or(current);
    let due = Halt::catch(restarts::due(seen, current, next, policy))?.unwrap_or_default();
    member.errand = match restarts::errand(&due, policy) {
        // Its claims are about to grow, and a file system may follow only at a restart.
        _ if needs_journal && options.restart == Restart::All => Some(Errand::Restart),
        // Once it is applied, the next plan sees whether a pod is still in its way.
        Some(Errand::Mend) if needs_journal || predicted.is_some() => None,
        errand => errand,
    };
    let needs_journal = needs_journal || member.errand.is_some();
    Ok((member, needs_journal))
}

/// A workload's part in a journal, without a manifest, and whether it needs one even if no Service waits for it.
pub fn enrol(
    seen: &Observed,
    workload: &Object,
    swap: Option<Swap>,
    options: Options,
    open: &[Journal],
) -> Reading<(Member, bool)> {
    let inherited = predecessor(open, &workload.id());
    let migrates = swap.is_some() || inherited.is_some();
    let is_orphan = swap
        .as_ref()
        .map_or(inherited.is_some_and(|it| it.updates_claims), |it| {
            it.keeps_pods
        })
        || options.strategy == Some(Strategy::Orphan);
    let updates_claims =
        is_orphan && options.volumes == Volumes::Expand && workload.is(&Kind::STATEFUL_SET);
    let (old, new) = swap
        .as_ref()
        .map_or((workload, workload), |swap| (&swap.old, &swap.new));
    let changes_claims = updates_claims && preflight::claims(seen, &old.opened(), &new.opened())?;
    let member = Member {
        target: workload.target(),
        manifest: None,
        forces: options.conflicts == Conflicts::Force,
        swap,
        inherits: inherited.is_some(),
        restart: options.restart,
        stale_pods: inherited
            .map(|member| member.stale_pods.clone())
            .unwrap_or_default(),
        updates_claims,
        errand: None,
    };
    Ok((member, migrates || changes_claims))
}
