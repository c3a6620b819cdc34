//! Refuses a migration whose evictions the server would never allow. A budget that is used up is
//! no reason: the roll waits for it.

use std::collections::BTreeMap;

use super::{
    Journal,
    journal::{Member, Swap},
    restarts,
};
use crate::model::{
    finding::{Finding, list},
    labels::{self, Labels, SelectorExt},
    object::{Kind, Object},
    observed::{Observed, Reading, all},
    request::Write,
};

/// `written` are the budgets that the revision writes, each with its wave.
pub fn check(seen: &Observed, journal: &Journal, written: &[(i32, &Object)]) -> Reading<()> {
    let of_member = |(member, swap): (&Member, &Swap)| {
        let mut due = restarts::of_member(seen, member, None)?;
        due.retain(restarts::Due::is_eviction);
        if due.is_empty() {
            return Ok(());
        }
        let live = seen.list(&Kind::BUDGET, swap.old.namespace())?;
        let meanwhile = during(journal, live, written);
        let objections = all(due.iter().map(|due| {
            let labels = swap.relabel.applied_to(&due.pod.labels());
            match selecting(meanwhile.iter().copied(), &labels) {
                names if names.len() > 1 => Ok(Some(overlap(due.pod, &names))),
                // The revision mends that, and until it has, the server says nothing else.
                _ if selecting(live, &due.pod.labels()).len() > 1 => Ok(None),
                _ => try_to_evict(seen, due.pod),
            }
        }))?;
        let first = objections.into_iter().flatten().next();
        first.map_or(Ok(()), |finding| Err(finding.on(swap.old.id()).into()))
    };
    let members = journal.members.iter();
    all(members
        .filter_map(|member| Some((member, member.swap.as_ref()?)))
        .map(of_member))?;
    Ok(())
}

/// The budgets as they are while the journal's pods roll. One that has left Git is pruned only afterwards.
fn during<'a>(
    journal: &'a Journal,
    live: &'a [Object],
    written: &[(i32, &'a Object)],
) -> Vec<&'a Object> {
    let earlier = written.iter().filter(|(wave, _)| *wave <= journal.wave);
    let widened = journal.covers.iter().map(|cover| &cover.first);
    let forms = live
        .iter()
        .chain(earlier.map(|(_, budget)| *budget))
        .chain(widened.filter(|form| form.is(&Kind::BUDGET)));
    let newest: BTreeMap<_, _> = forms.map(|budget| (budget.name(), budget)).collect();
    newest.into_values().collect()
}

fn selecting<'a>(budgets: impl IntoIterator<Item = &'a Object>, pod: &Labels) -> Vec<&'a str> {
    let selects = |budget: &&Object| labels::selector(&budget["spec"]["selector"]).matches(pod);
    let budgets = budgets.into_iter().filter(selects);
    budgets.map(Object::name).collect()
}

fn overlap(pod: &Object, budgets: &[&str]) -> Finding {
    Finding::new(format!(
        "its pod {} could not be evicted, since more than one PodDisruptionBudget selects it: {}",
        pod.name(),
        list(budgets)
    ))
    .remedy("remove all but one of them before this change, or set repot.dev/restart: manual")
}

fn try_to_evict(seen: &Observed, pod: &Object) -> Reading<Option<Finding>> {
    let refusal = seen.dry_run(Write::evict(pod))?.err();
    let lasting = refusal.filter(|refusal| refusal.budget().is_none() && !refusal.is_stale());
    Ok(lasting.map(|refusal| {
        let (pod, message) = (pod.name(), &refusal.message);
        Finding::new(format!("its pod {pod} could not be evicted: {message}"))
            .remedy("allow the eviction, or set repot.dev/restart: manual")
    }))
}
