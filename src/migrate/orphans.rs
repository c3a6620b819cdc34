//! What an absent StatefulSet has left: the pods and claims that carry its name.

use kube::core::Expression;
use serde_json::json;

use super::scratch::RETENTION;
use crate::{
    model::{
        labels::{Labels, SelectorExt},
        object::{Kind, Object},
        observed::{Observed, Reading},
        workload::{self, ordinals},
    },
    traffic::{IDENTITY, MARK},
};

/// They are found by name, since their labels are those of whichever selector the set last had.
pub fn pods<'a>(seen: &'a Observed, set: &Object) -> Reading<Vec<&'a Object>> {
    let of_any_set = Expression::Exists(IDENTITY[1].to_owned());
    let pods = seen.select(&Kind::POD, set.namespace(), of_any_set.into())?;
    let is_orphan = |pod: &&Object| pod.controller().is_none() && workload::runs(set, pod);
    Ok(pods
        .iter()
        .filter(is_orphan)
        .filter(|pod| !pod.is_terminating())
        .collect())
}

/// The count that the set needs to keep its pods and claims, if that is more than it has.
pub fn count(seen: &Observed, set: &Object) -> Reading<Option<i64>> {
    let claims = workload::claims(seen, set)?;
    reaching(seen, set, claims.iter().map(|claim| claim.ordinal))
}

/// As `count`, for a set whose own count is known. Under `whenScaled: Retain` its claims may then
/// be those of an earlier scale-down.
pub fn count_since(seen: &Observed, set: &Object) -> Reading<Option<i64>> {
    if set["spec"][RETENTION]["whenScaled"] == "Delete" {
        return count(seen, set);
    }
    reaching(seen, set, std::iter::empty())
}

fn reaching(
    seen: &Observed,
    set: &Object,
    claimed: impl Iterator<Item = i64>,
) -> Reading<Option<i64>> {
    let pods = pods(seen, set)?.into_iter();
    let running = pods.filter_map(|pod| workload::ordinal(set.name(), pod.name()));
    let (last, wanted) = (running.chain(claimed).max(), ordinals(set));
    Ok(last
        .filter(|last| *last >= wanted.end)
        .map(|last| last + 1 - wanted.start))
}

/// The set with the labels that its orphans share, if its own selector misses any of them.
pub fn former(set: &Object, pods: &[&Object]) -> Option<Object> {
    let selector = workload::selector(set);
    let missed = pods.iter().find(|pod| !selector.matches(&pod.labels()))?;
    let mut shared: Labels = missed.labels();
    shared.retain(|key, value| {
        let is_given = IDENTITY.contains(&key.as_str())
            || key == "controller-revision-hash"
            || key.starts_with(MARK);
        !is_given && pods.iter().all(|pod| pod.labels().get(key) == Some(value))
    });
    Some(set.portable().edit(|body| {
        body["spec"]["selector"] = json!({"matchLabels": shared});
        body["spec"]["template"]["metadata"]["labels"] = json!(shared);
    }))
}
