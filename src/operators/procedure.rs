//! What restart settings mean for a custom resource, whose operator decides which pods a change restarts.

use super::{owned::policy, survey::children};
use crate::{
    model::{WORKLOADS, guard, prelude::*},
    rollout::permit::Permit,
};

/// Any change of its spec may restart pods, if it has workloads.
pub fn permit(
    seen: &Observed,
    settings: &Settings,
    live: &Object,
    next: &Object,
) -> Reading<Option<Permit>> {
    let workloads = children(seen, live, &WORKLOADS)?;
    let policies = all(workloads
        .iter()
        .map(|workload| policy(seen, settings, workload, next)))?;
    let permits = policies
        .iter()
        .map(|policy| Permit::of_resource(live, next, &policy.procedure, &settings.manager()));
    Ok(permits
        .filter(Permit::is_needed)
        .max_by_key(|permit| permit.needs_approval))
}

/// Names the sets whose settings have no say in the order of a roll, since Kubernetes begins it at the operator's write.
pub fn undriven(seen: &Observed, settings: &Settings, resource: &Object) -> Reading<Vec<Finding>> {
    let sets = children(seen, resource, &[Kind::STATEFUL_SET])?;
    let notes = all(sets.iter().filter(|set| !set.is_on_delete()).map(|set| {
        let namespace = Halt::catch(seen.metadata(&Kind::NAMESPACE.at("", set.namespace())))?;
        let is_guarded = |namespace: &Object| namespace.label(guard::LABEL) == "enabled";
        let is_lost = policy(seen, settings, set, resource)?.drives() && !namespace.unwrap_or_default().is_some_and(is_guarded);
        let cause = format!("if its operator changes the pods of {}, Kubernetes rolls them, past every gate", set.id());
        let remedy = "guard its namespace, or have the operator set OnDelete and add repot.dev/restart: auto";
        Ok(is_lost.then(|| Reason::Disruption.finding(cause).remedy(remedy)))
    }))?;
    Ok(notes.into_iter().flatten().collect())
}
