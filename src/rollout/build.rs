//! Turns intents into journals, for a manifest, a profile and a captured update alike.

use std::collections::{BTreeMap, BTreeSet};

use super::{Intent, Journal, preflight};
use crate::{
    model::{Mover, prelude::*},
    traffic::{TrafficChange, TrafficChanges},
};

/// What the intents of one namespace meet.
pub struct Context<'a> {
    pub manager: &'a str,
    pub namespace: &'a str,
    /// The journals that earlier runs left open.
    pub open: &'a [Journal],
    /// The budgets that are written beside the workloads, each with its wave.
    pub budgets: &'a [(i32, &'a Object)],
    pub mover: &'a Mover,
}

/// One journal for each group of workloads that `traffic` ties together, and for each other workload
/// that needs one. They have passed their preflight.
pub fn build(
    seen: &Observed,
    context: &Context,
    intents: &[Intent],
    traffic: TrafficChanges,
) -> Reading<Vec<Journal>> {
    let awaited: BTreeSet<_> = traffic.iter().flat_map(|(_, ids)| ids).collect();
    let members = all(intents.iter().filter_map(|intent| {
        let blame = |halt: Halt| halt.map_findings(|finding| intent.blame(finding));
        let member = intent.member(seen, context).map_err(blame);
        let grouped = member.map(|(member, needs_journal)| {
            let is_grouped = needs_journal || awaited.contains(&member.target.id());
            is_grouped.then_some((member, needs_journal, intent.policy.wave))
        });
        grouped.transpose()
    }))?;
    let ids = members.iter().map(|(member, ..)| member.target.id());
    let places: BTreeMap<_, usize> = ids.zip(0..).collect();
    let needing = members
        .iter()
        .filter(|(_, needs_journal, _)| *needs_journal);
    let groups = group(needing.map(|(member, ..)| member.target.id()), traffic);
    let journal = |(ids, changes): Group| {
        let mut journal = Journal {
            manager: context.manager.to_owned(),
            wave: i32::MIN,
            ..Journal::default()
        };
        let in_order: BTreeSet<_> = ids.iter().filter_map(|id| places.get(id)).collect();
        for (member, _, wave) in in_order.into_iter().map(|&place| &members[place]) {
            journal.members.push(member.clone());
            journal.wave = journal.wave.max(*wave);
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
