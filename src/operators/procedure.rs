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
    let permits = all(workloads.iter().map(|workload| {
        let present = policy(seen, settings, workload, live)?.procedure;
        let procedure = policy(seen, settings, workload, next)?
            .procedure
            .keeping_approval(&present);
        Ok(Permit::of_resource(
            live,
            next,
            &procedure,
            &settings.manager(),
        ))
    }))?;
    let permits = permits.into_iter();
    Ok(permits
        .filter(Permit::is_needed)
        .max_by_key(|permit| permit.needs_approval))
}

/// Names the sets whose settings have no say in the order of a roll, since Kubernetes begins it at the operator's write.
pub fn undriven(seen: &Observed, settings: &Settings, resource: &Object) -> Reading<Vec<Finding>> {
    let mut notes = Vec::new();
    for set in children(seen, resource, &[Kind::STATEFUL_SET])? {
        if set.is_on_delete() || !policy(seen, settings, set, resource)?.drives() {
            continue;
        }
        let namespace = Halt::catch(seen.metadata(&Kind::NAMESPACE.at("", set.namespace())))?;
        if namespace
            .unwrap_or_default()
            .is_none_or(|namespace| namespace.label(guard::LABEL) != "enabled")
        {
            let id = set.id();
            let cause = format!(
                "if its operator changes the pods of {id}, Kubernetes rolls them, past every gate"
            );
            let remedy = "guard its namespace, or have the operator set OnDelete and add repot.dev/restart: auto";
            notes.push(Reason::Disruption.finding(cause).remedy(remedy));
        }
    }
    Ok(notes)
}
