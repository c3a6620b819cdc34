//! Names what a change costs, where Git has asked for that.

use super::assessed::{Assessed, Verdict};
use crate::{
    model::{
        Finding, Json, Kind, Object, Observed, Reading, list,
        workload::{self, is_workload, ordinals, template},
    },
    rollout::pace,
};

pub fn of(seen: &Observed, assessed: &Assessed) -> Reading<Vec<Finding>> {
    if let Some(autoscaler) = assessed.next().filter(|new| new.is(&Kind::AUTOSCALER)) {
        let cost = of_autoscaler(seen, &autoscaler.opened())?;
        return Ok(Vec::from_iter(
            cost.map(|cost| assessed.manifest.blame(cost)),
        ));
    }
    let Some(new) = assessed.next().filter(|new| is_workload(new)) else {
        return Ok(Vec::new());
    };
    let (live, new) = (
        assessed.live.as_ref().or(assessed.former.as_ref()),
        &new.opened(),
    );
    let outage = match (
        &assessed.verdict,
        live.filter(|live| live["spec"]["replicas"] != 0),
    ) {
        (Verdict::Replace(swap), Some(_)) if !swap.keeps_pods => {
            Some("repot.dev/strategy: recreate")
        }
        (_, Some(live)) if pace::recreates(new) && template(live) != template(new) => {
            Some("its strategy Recreate")
        }
        _ => None,
    };
    let outage = outage.map(|cause| {
        Finding::new(format!(
            "an outage: {cause} stops all its pods before it starts new ones"
        ))
    });
    let rolls = live.is_some_and(|live| template(live) != template(new));
    let at_once = pace::at_once(new, live.unwrap_or(new));
    let haste = (outage.is_none() && rolls && at_once > 1).then(|| {
        Finding::new(format!(
            "its maxUnavailable lets Kubernetes restart {at_once} pods at once"
        ))
    });
    let costs = (outage.into_iter().chain(haste)).chain(scale_down(seen, live, new)?);
    Ok(costs.map(|cost| assessed.manifest.blame(cost)).collect())
}

/// It scales a set down to its maximum at once.
fn of_autoscaler(seen: &Observed, autoscaler: &Object) -> Reading<Option<Finding>> {
    let (target, most) = (
        &autoscaler["spec"]["scaleTargetRef"],
        &autoscaler["spec"]["maxReplicas"],
    );
    if target["kind"] != *Kind::STATEFUL_SET.name {
        return Ok(None);
    }
    let set = seen
        .get_if_permitted(&Kind::STATEFUL_SET.at(autoscaler.namespace(), target["name"].text()))?;
    set.map_or(Ok(None), |set| {
        scale_down(
            seen,
            Some(set),
            &set.edit(|body| body["spec"]["replicas"] = most.clone()),
        )
    })
}

/// The controller deletes the claims of each pod that it scales away, an orphan's too.
fn scale_down(seen: &Observed, live: Option<&Object>, new: &Object) -> Reading<Option<Finding>> {
    if new["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] != "Delete" {
        return Ok(None);
    }
    let current = live.unwrap_or(new);
    let pods = seen.select(&Kind::POD, new.namespace(), workload::selector(current))?;
    let has_pod = |ordinal: i64| {
        let name = format!("{}-{ordinal}", new.name());
        pods.iter().any(|pod| pod.name() == name)
    };
    let mut doomed = workload::claims(seen, new)?;
    doomed.retain(|claim| !ordinals(new).contains(&claim.ordinal) && has_pod(claim.ordinal));
    let names = list(doomed.iter().map(|doomed| doomed.claim.name()));
    Ok((!doomed.is_empty()).then(|| {
        Finding::new(format!(
            "under whenScaled: Delete, the scale-down deletes the claims {names}"
        ))
    }))
}
