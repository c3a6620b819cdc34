//! Applies an object's strategy to an update that Kubernetes forbids.

use super::{
    Input,
    assess::{Assessed, Verdict},
};
use crate::{
    migrate::{
        classify::{self, Forbidden},
        preflight, replacement,
    },
    model::{
        annotations::{Options, Strategy, Volumes},
        finding::Finding,
        object::{Json, Kind, Object},
        observed::{Observed, Reading},
        request::Write,
        workload,
    },
};

pub fn decide(
    seen: &Observed,
    input: Input,
    it: &mut Assessed,
    live: &Object,
    forbidden: &Forbidden,
) -> Reading<Verdict> {
    let (options, manager) = (Options::of(&it.body), &input.settings.manager());
    // A plain revert takes away the annotation that came with the change, and must still land.
    let before = input
        .inventory
        .get(&it.id())
        .and_then(|entry| entry.migrated_from.as_ref());
    let is_revert = before == Some(&classify::structure(&forbidden.intended));
    let inherited = Options::of(live)
        .strategy
        .filter(|it| is_revert && *it == Strategy::Orphan);

    match options
        .strategy
        .or(inherited)
        .unwrap_or(input.settings.strategy)
    {
        Strategy::Orphan if live.is(&Kind::STATEFUL_SET) => {
            let swap = replacement::swap(seen, live, &it.body, forbidden, manager)?;
            it.notes.extend(preflight::swap(
                seen,
                &swap,
                if is_revert {
                    Volumes::Detach
                } else {
                    options.volumes
                },
            )?);
            Ok(Verdict::Replace(Box::new(swap)))
        }
        Strategy::Ignore => ignore(seen, it, live, forbidden, manager),
        Strategy::Block | Strategy::Orphan => {
            let remedy = if live.is(&Kind::STATEFUL_SET) {
                "annotate it with repot.dev/strategy: orphan to replace it under its running pods, or ignore to keep the live value"
            } else {
                "give it a new name, or annotate it with repot.dev/strategy: ignore to keep the live value"
            };
            let finding =
                Finding::new(format!("Kubernetes forbids changing {}", forbidden.names()));
            Err(blame(it, live, forbidden, finding.remedy(remedy)).into())
        }
    }
}

fn ignore(
    seen: &Observed,
    it: &mut Assessed,
    live: &Object,
    forbidden: &Forbidden,
    manager: &str,
) -> Reading<Verdict> {
    let blocked = |reason: &str| {
        let finding = Finding::new(format!(
            "the rest depends on the ignored change of {}: {reason}",
            forbidden.names()
        ));
        Err(blame(
            it,
            live,
            forbidden,
            finding.remedy("revert that change, or choose another repot.dev/strategy"),
        )
        .into())
    };
    // Before 1.34 the server accepts a set whose pods mount a volume that does not exist.
    let mounts = workload::containers(workload::template(&it.body))
        .flat_map(|container| container["volumeMounts"].items());
    let dropped = classify::stand_in_volumes(live, &it.body);
    if let Some(name) = mounts
        .map(|mount| mount["name"].text())
        .find(|name| dropped.contains(name))
    {
        return blocked(&format!("its pods mount the new claim template {name}"));
    }
    let pinned = classify::copy(live, &it.body, &forbidden.fields);
    let predicted = match seen.dry_run(Write::apply(&pinned, None, manager))? {
        Ok(predicted) => predicted,
        Err(refusal) => return blocked(&refusal.message),
    };
    let note = Finding::new(format!("ignored the change of {}", forbidden.names()));
    it.notes.push(blame(
        it,
        live,
        forbidden,
        note.remedy("revert it, or choose another repot.dev/strategy"),
    ));
    it.body = pinned;
    Ok(Verdict::of(live, predicted, manager))
}

fn blame(it: &Assessed, live: &Object, forbidden: &Forbidden, finding: Finding) -> Finding {
    it.manifest.blame_field(
        &forbidden.fields[0],
        finding.details(forbidden.changes(live)),
    )
}
