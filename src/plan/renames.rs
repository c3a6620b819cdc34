//! Notices a StatefulSet that takes another's place under a new name, and so would serve empty volumes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Input, assess::Assessed, services::can_move_traffic};
use crate::{
    migrate::preflight,
    model::{
        annotations::Volumes,
        labels,
        object::{Kind, Object},
        observed::{Observed, Reading, all},
        workload::{claim_templates, template_labels},
    },
};

/// Refuses a StatefulSet that would begin to serve where one that is not in the revision does, or
/// that comes just as one with the same claim templates leaves.
pub fn check(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<()> {
    let moves_a_service = assessed
        .iter()
        .any(|it| it.body.is(&Kind::SERVICE) && can_move_traffic(it));
    let heirs: Vec<_> = assessed
        .iter()
        .filter(|it| it.body.is(&Kind::STATEFUL_SET) && it.options.volumes != Volumes::Detach)
        .filter(|it| moves_a_service || it.live.is_none())
        .collect();
    if heirs.is_empty() {
        return Ok(());
    }
    let by_id: BTreeMap<_, _> = assessed.iter().map(|it| (it.id(), *it)).collect();
    let strays = seen.strays(&Kind::STATEFUL_SET, namespace, &input.settings.manager())?;
    let abandoned = strays.iter().filter(|it| !by_id.contains_key(&it.id()));
    let abandoned = all(abandoned.map(|it| seen.get(&it.target())))?;
    if abandoned.is_empty() {
        return Ok(());
    }
    let befores = all(heirs.iter().map(|it| seen.get(&it.body.target())))?;
    let services = seen.list(&Kind::SERVICE, namespace)?;
    let checks = abandoned.into_iter().flatten().flat_map(|old| {
        let has_just_left = input
            .inventory
            .get(&old.id())
            .is_some_and(|it| it.manifest.is_some());
        let services: Vec<_> = services
            .iter()
            .filter(|it| selects(it, old))
            .map(|live| {
                (
                    live,
                    by_id
                        .get(&live.id())
                        .and_then(|it| it.next())
                        .unwrap_or(live),
                )
            })
            .collect();
        let succeeds = move |(heir, before): &(&&&Assessed, Option<&Object>)| {
            let new = &heir.body;
            (has_just_left && before.is_none() && claim_names(old).eq(claim_names(new)))
                || services.iter().any(|(now, next)| {
                    selects(next, new) && !before.is_some_and(|it| selects(now, it))
                })
        };
        heirs
            .iter()
            .zip(befores.iter().copied())
            .filter(succeeds)
            .map(move |(heir, _)| {
                preflight::rename(seen, old)
                    .map_err(|halt| halt.map_findings(|it| heir.manifest.blame(it)))
            })
    });
    all(checks).map(drop)
}

fn selects(service: &Object, set: &Object) -> bool {
    let selector = labels::read(&service["spec"]["selector"]);
    !selector.is_empty() && labels::includes(&template_labels(set), &selector)
}

fn claim_names(set: &Object) -> impl Iterator<Item = &Value> {
    claim_templates(set)
        .iter()
        .map(|it| &it["metadata"]["name"])
}
