//! The replica counts that Git does not decide.

use crate::model::{
    object::{Json, Kind, Object},
    observed::{Halt, Observed, Reading},
    workload,
};

/// The name of the autoscaler that targets an object whose manifest sets its replicas.
pub fn autoscaler<'a>(
    seen: &'a Observed,
    manifest: &Object,
    planned: &[&'a Object],
) -> Reading<Option<&'a str>> {
    if manifest["spec"]["replicas"].is_null() || manifest.namespace().is_empty() {
        return Ok(None);
    }
    let live = Halt::catch(seen.list(&Kind::AUTOSCALER, manifest.namespace()))?.unwrap_or_default();
    let targets_it = |it: &&Object| {
        let target = &it["spec"]["scaleTargetRef"];
        it.namespace() == manifest.namespace()
            && target["kind"] == manifest["kind"]
            && target["name"] == manifest.name()
    };
    Ok(planned
        .iter()
        .copied()
        .chain(live)
        .find(targets_it)
        .map(Object::name))
}

/// The count that an absent StatefulSet needs to keep the pods that someone orphaned, where its
/// manifest would scale them down unasked, and under `whenScaled: Delete` lose their claims.
pub fn of_orphans(seen: &Observed, set: &Object, is_autoscaled: bool) -> Reading<Option<i64>> {
    let written = set["spec"]["replicas"].as_i64();
    if !set.is(&Kind::STATEFUL_SET) || (written.is_some() && !is_autoscaled) {
        return Ok(None);
    }
    let pods = Halt::catch(seen.select(&Kind::POD, set.namespace(), workload::selector(set)))?
        .unwrap_or_default();
    let ordinals = pods
        .iter()
        .filter(|pod| pod.controller().is_none() && !pod.is_terminating())
        .filter_map(|pod| {
            pod.name()
                .strip_prefix(set.name())?
                .strip_prefix('-')?
                .parse::<i64>()
                .ok()
        });
    let count = ordinals
        .max()
        .map(|last| last + 1 - set["spec"]["ordinals"]["start"].number());
    Ok(count.filter(|count| *count > written.unwrap_or(1)))
}
