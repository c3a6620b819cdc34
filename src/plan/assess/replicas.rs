//! The replica counts that Git does not decide.

use crate::model::{Halt, Kind, Object, Observed, Reading};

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
