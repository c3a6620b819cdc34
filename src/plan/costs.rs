//! Names what a change costs, where Git has asked for that.

use super::assessed::{Assessed, Verdict};
use crate::{
    model::{Restart, prelude::*},
    rollout::pace,
};

pub fn of(seen: &Observed, assessed: &Assessed) -> Reading<Vec<Finding>> {
    if let Some(autoscaler) = assessed.next().filter(|new| new.is(&Kind::AUTOSCALER)) {
        let cost = of_autoscaler(seen, &autoscaler.opened())?;
        return Ok(Vec::from_iter(
            cost.map(|cost| assessed.manifest.blame(cost)),
        ));
    }
    let Some(new) = assessed.next().filter(|new| new.is_workload()) else {
        return Ok(Vec::new());
    };
    let live = assessed.live.as_ref().or(assessed.former.as_ref());
    let (live, new) = (live.map(Object::as_workload), &Workload(new.opened()));
    let outage = match (
        &assessed.verdict,
        live.filter(|live| live.replicas() != Some(0)),
    ) {
        (Verdict::Replace(swap), Some(_)) if !swap.keeps_pods && swap.is_rename() => {
            Some("its change of kind")
        }
        (Verdict::Replace(swap), Some(_)) if !swap.keeps_pods => {
            Some("repot.dev/strategy: recreate")
        }
        (_, Some(live)) if pace::recreates(new) && live.template() != new.template() => {
            Some("its strategy Recreate")
        }
        _ => None,
    };
    let outage = outage.map(|cause| {
        let cause = format!("an outage: {cause} stops all its pods before it starts new ones");
        Reason::Disruption.finding(cause)
    });
    let rolls = live.is_some_and(|live| live.template() != new.template());
    let at_once = pace::at_once(new, live.unwrap_or(new));
    let haste =
        (outage.is_none() && rolls && at_once > 1 && !(new.is_set() && assessed.policy.drives()))
            .then(|| {
                let cause =
                    format!("its maxUnavailable lets Kubernetes restart {at_once} pods at once");
                Reason::Disruption.finding(cause)
            });
    let is_unheld =
        rolls && assessed.policy.restart == Restart::Manual && !new.is_set() && !new.is_on_delete();
    let unheld = is_unheld
        .then(|| Reason::Ignored.finding("restart: manual holds only a StatefulSet's roll"));
    let costs = (outage.into_iter().chain(haste).chain(unheld)).chain(scale_down(seen, live, new)?);
    Ok(costs.map(|cost| assessed.manifest.blame(cost)).collect())
}

/// It scales a set down to its maximum at once.
fn of_autoscaler(seen: &Observed, autoscaler: &Object) -> Reading<Option<Finding>> {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let most = &autoscaler["spec"]["maxReplicas"];
    if target["kind"] != *Kind::STATEFUL_SET.name {
        return Ok(None);
    }
    let set = seen
        .get_if_permitted(&Kind::STATEFUL_SET.at(autoscaler.namespace(), target["name"].text()))?;
    set.map(Object::as_workload).map_or(Ok(None), |set| {
        scale_down(
            seen,
            Some(set),
            &set.edit(|body| body["spec"]["replicas"] = most.clone()),
        )
    })
}

/// The controller deletes the claims of each pod that it scales away, an orphan's too.
fn scale_down(
    seen: &Observed,
    live: Option<&Workload>,
    new: &Workload,
) -> Reading<Option<Finding>> {
    if !new.deletes_claims_when_scaled() {
        return Ok(None);
    }
    let current = live.unwrap_or(new);
    let pods = current.selected(seen)?;
    let has_pod = |ordinal: i64| {
        let name = format!("{}-{ordinal}", new.name());
        pods.iter().any(|pod| pod.name() == name)
    };
    let mut doomed = new.claims(seen)?;
    doomed.retain(|claim| !new.ordinals().contains(&claim.ordinal) && has_pod(claim.ordinal));
    let names = list(doomed.iter().map(|doomed| doomed.claim.name()));
    Ok((!doomed.is_empty()).then(|| {
        let cause = format!("under whenScaled: Delete, the scale-down deletes the claims {names}");
        Reason::ClaimsDeleted.finding(cause)
    }))
}
