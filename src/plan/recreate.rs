//! Deletes and creates an object that is no workload, in its place among the stages.
//!
//! This needs no journal: once the object is gone, any plan of the revision creates it.

use crate::model::prelude::*;

/// Whether an object holds data or defines other objects, or might.
pub fn is_excluded(object: &Object) -> bool {
    object.kind().is_custom()
        || [Kind::CLAIM, Kind::VOLUME, Kind::NAMESPACE, Kind::CRD]
            .iter()
            .any(|kind| object.is(kind))
}

/// The deletion, once it and the creation have passed their dry runs.
pub fn deletion(seen: &Observed, live: &Object, body: &Object, manager: &str) -> Reading<Write> {
    let finalizers = live.finalizers();
    let holding: Vec<_> = finalizers
        .filter(|name| *name != "service.kubernetes.io/load-balancer-cleanup")
        .collect();
    if !holding.is_empty() {
        let cause = format!("the finalizer {} would hold its deletion", list(holding));
        let remedy = "have the finalizer's owner remove it first";
        return Err(Reason::FinalizerHolds.finding(cause).remedy(remedy).into());
    }
    if let Err(refusal) = seen.dry_run(Write::create(body, manager))?
        && !is_in_its_own_way(refusal, live)
    {
        let cause = format!("its replacement is not valid: {}", refusal.message);
        return Err(Reason::InvalidReplacement.finding(cause).into());
    }
    let has_pods = [Kind::JOB, Kind::REPLICA_SET, Kind::REPLICATION_CONTROLLER]
        .iter()
        .any(|kind| live.is(kind));
    let deletion = Write::delete_as(live, if has_pods { "Foreground" } else { "Background" });
    seen.dry_run(deletion.clone())?.map_err(Refusal::finding)?;
    Ok(deletion)
}

/// Whether a creation was refused only for a name, an address, a port or a place in a quota that
/// the old object will give up.
pub fn is_in_its_own_way(refusal: &Refusal, live: &Object) -> bool {
    let ports = live
        .as_service()
        .ports()
        .iter()
        .map(|port| &port["nodePort"])
        .chain([&live["spec"]["healthCheckNodePort"]]);
    let held: Vec<_> = ports
        .map(|port| format!(": {port}:"))
        .chain(
            live["spec"]["clusterIPs"]
                .items()
                .iter()
                .map(ToString::to_string),
        )
        .collect();

    let freed = |resource: &str| match resource {
        "services.loadbalancers" => usize::from(live["spec"]["type"] == "LoadBalancer"),
        "services.nodeports" => {
            let live_ports = live.as_service().ports().iter();
            live_ports
                .filter(|port| !port["nodePort"].is_null())
                .count()
        }
        _ => usize::from(
            resource.starts_with("count/")
                || resource == format!("{}s", live.kind().name.to_lowercase()),
        ),
    };
    let causes = &refusal.details.causes;
    refusal.code == 409
        || refusal.fits_quota(freed)
        || (!causes.is_empty() && causes.iter().all(|cause| cause.is_allocation_of(&held)))
}
