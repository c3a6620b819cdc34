//! The replica counts that Git does not decide.

use crate::model::prelude::*;

/// The name of the autoscaler that targets an object whose manifest sets its replicas.
pub fn autoscaler<'a>(
    seen: &'a Observed,
    manifest: &Object,
    planned: &[&'a Object],
) -> Reading<Option<&'a str>> {
    if !manifest.has_replicas() || manifest.namespace().is_empty() {
        return Ok(None);
    }
    let live = Halt::catch(seen.list(&Kind::AUTOSCALER, manifest.namespace()))?.unwrap_or_default();
    let targets_it = |scaler: &&Object| {
        let target = &scaler["spec"]["scaleTargetRef"];
        scaler.namespace() == manifest.namespace()
            && target["kind"] == manifest["kind"]
            && target["name"] == manifest.name()
    };
    let in_revision = planned.iter().copied();
    Ok(in_revision.chain(live).find(targets_it).map(Object::name))
}
