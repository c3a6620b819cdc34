//! Refuses a rollout whose evictions the server would never allow. A budget that is used up is
//! no reason: the roll waits for it.

use std::collections::BTreeMap;

use super::{
    Journal,
    journal::{Member, PodWork},
    restarts::{self, Due},
};
use crate::{
    health::rollout::Rollout,
    model::{labels, prelude::*},
};

/// `written` are the budgets that the revision writes, each with its wave.
pub fn check(seen: &Observed, journal: &Journal, written: &[(i32, &Object)]) -> Reading<()> {
    let of_member = |member: &Member| {
        let pods = evicted(seen, member)?;
        if pods.is_empty() {
            return Ok(());
        }
        let live = seen.list(&Kind::BUDGET, &member.target.namespace)?;
        let meanwhile = during(journal, live, written);
        let objections = all(pods.into_iter().map(|pod| {
            let relabel = member.swap.iter().map(|swap| &swap.relabel);
            let labels = relabel.fold(pod.labels(), |labels, patch| patch.applied_to(&labels));
            match selecting(meanwhile.iter().copied(), &labels) {
                names if names.len() > 1 => Ok(Some(overlap(member, pod, &names))),
                // The revision mends that, and until it has, the server says nothing else.
                _ if selecting(live, &pod.labels()).len() > 1 => Ok(None),
                _ => try_to_evict(seen, pod),
            }
        }))?;
        let first = objections.into_iter().flatten().next();
        first.map_or(Ok(()), |finding| Err(finding.on(member.target.id()).into()))
    };
    all(journal.members.iter().map(of_member))?;
    Ok(())
}

/// The pods that a member may evict. A migration that is under way is past its preflight.
fn evicted<'a>(seen: &'a Observed, member: &Member) -> Reading<Vec<&'a Pod>> {
    if member.swap.is_some() {
        let due = restarts::of_member(seen, member, None)?.into_iter();
        return Ok(due.filter(Due::is_eviction).map(|due| due.pod).collect());
    }
    // Which of them are due shows only once the set or its claims have been written.
    match seen.workload(&member.target)? {
        Some(set) if member.pod_work == Some(PodWork::Restart) => {
            let rollout = Rollout::read(seen, set)?;
            Ok(rollout.wanted().map(|(_, pod)| pod).collect())
        }
        _ => Ok(Vec::new()),
    }
}

/// The budgets as they are while the journal's pods roll. One that has left Git is pruned only afterwards.
fn during<'a>(
    journal: &'a Journal,
    live: &'a [Object],
    written: &[(i32, &'a Object)],
) -> Vec<&'a Object> {
    let earlier = written.iter().filter(|(wave, _)| *wave <= journal.wave);
    let widened = journal.covers.iter().map(|cover| &cover.first);
    let budgets = live.iter().chain(earlier.map(|(_, budget)| *budget));
    let forms = budgets.chain(widened.filter(|form| form.is(&Kind::BUDGET)));
    let newest: BTreeMap<_, _> = forms.map(|budget| (budget.name(), budget)).collect();
    newest.into_values().collect()
}

fn selecting<'a>(budgets: impl IntoIterator<Item = &'a Object>, pod: &Labels) -> Vec<&'a str> {
    let selects = |budget: &&Object| labels::selector(&budget["spec"]["selector"]).matches(pod);
    let budgets = budgets.into_iter().filter(selects);
    budgets.map(Object::name).collect()
}

fn overlap(member: &Member, pod: &Pod, budgets: &[&str]) -> Finding {
    let cause = format!(
        "its pod {} could not be evicted, since more than one PodDisruptionBudget selects it: {}",
        pod.name(),
        list(budgets)
    );
    let remedy = match member.moves {
        Some(_) => "remove all but one of them before this change, and keep the name of that one",
        None => "remove all but one of them before this change, or set repot.dev/restart: manual",
    };
    Reason::EvictionRefused.finding(cause).remedy(remedy)
}

fn try_to_evict(seen: &Observed, pod: &Pod) -> Reading<Option<Finding>> {
    let refusal = seen.dry_run(Write::evict(pod))?.err();
    let lasting = refusal.filter(|refusal| refusal.budget().is_none() && !refusal.is_stale());
    Ok(lasting.map(|refusal| {
        let (pod, message) = (pod.name(), &refusal.message);
        Reason::EvictionRefused
            .finding(format!("its pod {pod} could not be evicted: {message}"))
            .remedy("allow the eviction, or set repot.dev/restart: manual")
    }))
}
