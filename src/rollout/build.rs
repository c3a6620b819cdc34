//! Turns intents into journals, for a manifest, a profile and a captured update alike.

use std::collections::BTreeSet;

use super::{
    Journal,
    journal::{Member, PodWork, Swap},
    preflight,
    restarts::{self, RestartRules},
};
use crate::{
    model::{Conflicts, Policy, Restart, Services, Strategy, Volumes, prelude::*},
    traffic::{TrafficChange, TrafficChanges, WorkloadChange},
};

/// What someone wants of one workload.
#[derive(Clone, Copy)]
pub struct Intent<'a> {
    /// Its manifest as it is applied, or the live object where someone else writes it.
    pub workload: &'a Workload,
    /// Where Git has it.
    pub written: Option<&'a Manifest>,
    /// Whether the journal applies `workload`.
    pub applies: bool,
    pub swap: Option<&'a Swap>,
    /// What an ordinary apply makes of it, if that changes it.
    pub predicted: Option<&'a Workload>,
    /// Whether its pods may be taken down although it does not migrate.
    pub may_restart: bool,
    pub policy: Policy,
}

/// What the intents of one namespace meet.
pub struct Context<'a> {
    pub manager: &'a str,
    pub namespace: &'a str,
    /// The journals that earlier runs left open.
    pub open: &'a [Journal],
    /// The budgets that are written beside the workloads, each with its wave.
    pub budgets: &'a [(i32, &'a Object)],
}

/// One journal for each group of workloads that `traffic` ties together, and for each other workload
/// that needs one. They have passed their preflight.
pub fn build(
    seen: &Observed,
    context: &Context,
    intents: &[Intent],
    traffic: TrafficChanges,
) -> Reading<Vec<Journal>> {
    let members = all(intents.iter().map(|intent| {
        let member = intent.member(seen, context.open);
        member.map_err(|halt| halt.map_findings(|finding| intent.blame(finding)))
    }))?;
    let needing = members.iter().filter(|(_, needs_journal)| *needs_journal);
    let groups = group(needing.map(|(member, _)| member.target.id()), traffic);
    let journal = |(ids, changes): Group| {
        let mut journal = Journal {
            manager: context.manager.to_owned(),
            wave: i32::MIN,
            ..Journal::default()
        };
        for ((member, _), intent) in members.iter().zip(intents) {
            if ids.contains(&member.target.id()) {
                journal.members.push(member.clone());
                journal.wave = journal.wave.max(intent.policy.wave);
            }
        }
        for change in changes {
            match change {
                TrafficChange::Service(service) => journal.services.push(service),
                TrafficChange::Cover(cover) => journal.covers.push(cover),
                TrafficChange::Prerequisite(prerequisite) => {
                    journal.prerequisites.push(prerequisite);
                }
            }
        }
        journal
    };
    let journals: Vec<_> = groups.into_iter().map(journal).collect();
    preflight::journals(seen, context.namespace, &journals, context.budgets)?;
    Ok(journals)
}

/// Workloads, and what is ordered around their rollout.
type Group = (BTreeSet<ObjectId>, Vec<TrafficChange>);

fn group(needing: impl Iterator<Item = ObjectId>, traffic: TrafficChanges) -> Vec<Group> {
    let mut groups: Vec<Group> = needing.map(|id| ([id].into(), Vec::new())).collect();
    for (change, awaited) in traffic {
        let mut merged = (BTreeSet::from_iter(awaited), vec![change]);
        let tied = groups.extract_if(.., |(ids, _)| !ids.is_disjoint(&merged.0));
        for (ids, others) in tied.collect::<Vec<_>>() {
            merged.0.extend(ids);
            merged.1.extend(others);
        }
        groups.push(merged);
    }
    groups
}

impl<'a> Intent<'a> {
    /// For a workload that someone else writes.
    pub fn foreign(live: &'a Workload, swap: Option<&'a Swap>, policy: Policy) -> Self {
        Self {
            workload: live,
            written: None,
            applies: false,
            swap,
            predicted: None,
            may_restart: false,
            policy,
        }
    }

    fn blame(&self, finding: Finding) -> Finding {
        match self.written {
            Some(manifest) => manifest.blame(finding),
            None => finding.on(self.workload.id()),
        }
    }

    /// What Services see of it, unless it is absent and stays so.
    pub fn change(&self, live: Option<&Workload>, open: &[Journal]) -> Option<WorkloadChange> {
        let replacement = self.swap.map(|swap| &swap.new);
        let next = replacement.or(self.predicted).or(live)?;
        let keeping = self.swap.filter(|swap| swap.keeps_pods);
        Some(WorkloadChange {
            live: live.cloned(),
            next: next.clone(),
            relabel: keeping.map(|swap| swap.relabel.clone()).unwrap_or_default(),
            rolls: self.swap.is_some()
                || live.is_none_or(|live| live.template() != next.template())
                || open
                    .iter()
                    .any(|journal| journal.member(&next.id()).is_some()),
            is_recreated: self.swap.is_some() && keeping.is_none(),
            is_waived: self.policy.services == Services::Immediate,
        })
    }

    /// Its part in a journal, and whether it needs one even if nothing is ordered around it.
    pub fn member(&self, seen: &Observed, open: &[Journal]) -> Reading<(Member, bool)> {
        let (workload, policy) = (self.workload, self.policy);
        let inherited = Journal::migrating(open, &workload.id());
        let keeps_claims = match self.swap {
            Some(swap) => swap.keeps_pods,
            None => inherited.is_some_and(|member| member.updates_claims),
        };
        let is_set = workload.is_set();
        let is_orphan = keeps_claims || policy.strategy() == Strategy::Orphan;
        let updates_claims = is_set && is_orphan && policy.volumes == Volumes::Expand;
        let (old, new) = self
            .swap
            .map_or((workload, workload), |swap| (&swap.old, &swap.new));
        let changes_claims =
            updates_claims && preflight::claims(seen, &old.opened(), &new.opened())?;
        let mut member = Member {
            target: workload.target(),
            manifest: self.applies.then(|| workload.clone()),
            forces: policy.conflicts == Conflicts::Force,
            swap: self.swap.cloned(),
            inherits: inherited.is_some(),
            restart: policy.restart,
            stale_pods: inherited.map_or_else(Vec::new, |member| member.stale_pods.clone()),
            updates_claims,
            pod_work: None,
        };
        if is_set && self.may_restart && !member.migrates() {
            member.pod_work = self.pod_work(seen, changes_claims)?;
        }
        let needs_journal = member.migrates() || changes_claims || member.pod_work.is_some();
        Ok((member, needs_journal))
    }

    /// What repot has to do to the pods of a set that does not migrate.
    fn pod_work(&self, seen: &Observed, changes_claims: bool) -> Reading<Option<PodWork>> {
        let rules = RestartRules::of(self.policy);
        let predicted = self.predicted.map(Workload::opened);
        let Some(current) = seen
            .workload(&self.workload.target())?
            .or(predicted.as_ref())
        else {
            return Ok(None);
        };
        let next = predicted.as_ref().unwrap_or(current);
        let due = Halt::catch(restarts::due(seen, current, next, rules))?.unwrap_or_default();
        Ok(match restarts::pod_work(&due, rules) {
            // Its claims are about to grow, and a file system may follow only at a restart.
            _ if changes_claims && rules.restart == Restart::All => Some(PodWork::Restart),
            // Once it is applied, the next plan sees whether a pod is still in its way.
            Some(PodWork::Mend) if changes_claims || predicted.is_some() => None,
            pod_work => pod_work,
        })
    }
}
