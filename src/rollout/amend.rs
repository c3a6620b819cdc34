//! The ways in which a journal gives way to another: revised, brought to a safe point, or reversed.

use super::{
    Journal, classify, drive,
    journal::{Member, Swap},
    orphans, replacement, replica_sets, scratch,
    swap::Occupant,
};
use crate::{
    model::{Predictor, guard::CAPTURE, prelude::*},
    traffic::Cover,
};

/// The journal with its swaps built anew, if the cluster has changed under any of them.
pub fn revised(journal: &Journal, seen: &Observed) -> Reading<Option<Journal>> {
    let (manager, mut revised) = (&journal.manager, journal.clone());
    for member in &mut revised.members {
        let Some(swap) = &mut member.swap else {
            continue;
        };
        if let Occupant::Old(live) = swap.occupant(seen, manager)?
            && swap.is_outdated_by(live)
        {
            // Someone has made the old object again, perhaps after its pods were relabelled.
            revised.has_begun |= live.uid() != swap.old.uid();
            *swap = rebuilt(swap, live, member.manifest.as_ref(), seen, manager)?;
        }
        // Someone may have scaled the set, and deleted it, while repot was away.
        let is_written = |manifest: &Workload| manifest.has_replicas();
        if swap.new.is_set()
            && !member.manifest.as_ref().is_some_and(is_written)
            && matches!(swap.occupant(seen, manager)?, Occupant::Absent)
            && let Some(count) = orphans::count_since(seen, &swap.new)?
        {
            swap.new.0.body_mut()["spec"]["replicas"] = count.into();
        }
        swap.replica_sets = replica_sets::swaps(seen, swap, manager)?;
    }
    Ok((revised != *journal).then_some(revised))
}

/// It keeps the retention policy that was first journalled, so that the `Retain` of this migration
/// does not leak into the replacement.
fn rebuilt(
    swap: &Swap,
    live: &Workload,
    manifest: Option<&Workload>,
    seen: &Observed,
    manager: &str,
) -> Reading<Swap> {
    let new = if swap.is_rename() {
        let is_counted = manifest.is_some_and(|manifest| manifest.has_replicas());
        let counter = if is_counted { &swap.new } else { live };
        classify::copy(counter, &swap.new, &["spec.replicas".to_owned()])
    } else if let Some(manifest) = manifest {
        let forbidden = classify::Forbidden {
            fields: swap.fields.clone(),
            intended: swap.new.0.clone(),
        };
        let predictor = Predictor::new(live, manager);
        let new = replacement::build(seen, predictor, manifest, &forbidden)?;
        let new = Workload(scratch::restored(&new, &swap.new.portable()));
        if swap.new.is_driven() {
            drive::replacement(&new, &swap.new.own_strategy(), manager, true).0
        } else {
            new.0
        }
    } else {
        let is_scaled = live.replicas() != swap.old.replicas();
        let new = classify::copy(
            if is_scaled { live } else { &swap.new },
            &swap.new,
            &["spec.replicas".to_owned()],
        );
        // An update that the guard has captured since must outlive the old object.
        let newer = live.annotation(CAPTURE);
        if newer == swap.old.annotation(CAPTURE) {
            new
        } else {
            new.annotated(CAPTURE, newer)
        }
    };
    Ok(Swap {
        old: Workload(scratch::restored(live, &swap.old)),
        new: Workload(new),
        ..swap.clone()
    })
}

/// Closes the swaps of a journal that is not in its critical steps, so that another can take its
/// place. Those that have not begun are taken back, which may need a write first.
pub fn at_safe_point(journal: &Journal, seen: &Observed) -> Reading<Result<Journal, Write>> {
    let mut safe = journal.clone();
    for member in &mut safe.members {
        let Some(swap) = &member.swap else { continue };
        match swap.occupant(seen, &journal.manager)? {
            Occupant::Old(live) => match scratch::put_back(live, &swap.old) {
                Some(write) => return Ok(Err(write)),
                None => member.swap = None,
            },
            _ => *member = member.after_swap(),
        }
    }
    Ok(Ok(safe))
}

/// The journal that restores the labels, the Services and the old workloads after a refusal.
pub fn reversed(journal: &Journal, refusal: &Finding, seen: &Observed) -> Reading<Journal> {
    let all_members = journal.members.iter();
    let members = all_members.filter_map(|member| Some((member, member.swap.as_ref()?)));
    let members = all(members.map(|(member, swap)| {
        Ok(Member {
            manifest: None,
            swap: Some(reverse(swap, seen, &journal.manager)?),
            ..member.clone()
        })
    }))?;
    Ok(Journal {
        manager: journal.manager.clone(),
        wave: journal.wave,
        members,
        services: all(journal
            .services
            .iter()
            .map(|service| service.reversed(seen, &journal.manager)))?,
        covers: journal.covers.iter().map(Cover::reversed).collect(),
        prerequisites: Vec::new(),
        has_begun: true,
        undoing: Some(refusal.headline()),
    })
}

/// The swap that brings the old object back, from wherever this one has got to.
fn reverse(swap: &Swap, seen: &Observed, manager: &str) -> Reading<Swap> {
    let (old, fields) = match swap.occupant(seen, manager)? {
        Occupant::Old(live) => (live.clone(), Vec::new()),
        Occupant::Replaced(live) => (live.clone(), swap.fields.clone()),
        Occupant::Terminating | Occupant::Absent => (swap.new.clone(), swap.fields.clone()),
    };
    let inner = swap.replica_sets.iter();
    let mut replica_sets = all(inner.map(|swap| reverse(swap, seen, manager)))?;
    replica_sets.retain(|swap| !swap.fields.is_empty());
    let relabel = swap.relabel.undo(&swap.old.template_labels());
    Ok(Swap {
        old,
        new: swap.old.clone(),
        fields,
        relabel,
        keeps_pods: true,
        stale_pods: Vec::new(),
        replica_sets,
        ..swap.clone()
    })
}
