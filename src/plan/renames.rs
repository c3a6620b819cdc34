//! Notices a StatefulSet that takes another's place under a new name, and so would serve empty volumes.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Input, assess::Assessed, services::can_move_traffic};
use crate::{
    migrate::preflight,
    model::{
        annotations::Volumes,
        fields, labels,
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
    let lists = all([Kind::SERVICE, Kind::STATEFUL_SET].map(|kind| seen.list(&kind, namespace)))?;
    let by_id: BTreeMap<_, _> = assessed.iter().map(|it| (it.id(), *it)).collect();
    let live: BTreeMap<_, _> = lists[1].iter().map(|it| (it.name(), it)).collect();
    let manager = input.settings.manager();
    let abandoned = lists[1].iter().filter(|set| {
        set.controller().is_none()
            && fields::other_syncs(set, &manager).is_empty()
            && !by_id.contains_key(&set.id())
    });
    let checks = abandoned.flat_map(|old| {
        let has_just_left = input
            .inventory
            .get(&old.id())
            .is_some_and(|it| it.manifest.is_some());
        let services: Vec<_> = lists[0]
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
        let live = &live;
        let succeeds = move |heir: &&&&Assessed| {
            let (new, before) = (&heir.body, live.get(heir.body.name()));
            (has_just_left && before.is_none() && claim_names(old).eq(claim_names(new)))
                || services.iter().any(|(now, next)| {
                    selects(next, new) && !before.is_some_and(|it| selects(now, it))
                })
        };
        heirs.iter().filter(succeeds).map(move |heir| {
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
