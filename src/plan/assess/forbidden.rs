//! Applies an object's strategy to an update that Kubernetes forbids.

use crate::{
    model::{Policy, Predictor, Strategy, json::containers, prelude::*},
    plan::{
        assessed::{Assessed, Verdict},
        input::Input,
        recreate,
    },
    rollout::{
        classify::{self, Forbidden},
        preflight, replacement,
    },
};

pub fn decide(
    seen: &Observed,
    input: Input,
    object: &mut Assessed,
    predictor: Predictor,
    forbidden: &Forbidden,
) -> Reading<Verdict> {
    let (policy, Predictor { live, manager, .. }) = (object.policy.clone(), predictor);
    let is_workload = live.is_workload();
    // A plain revert takes away the annotation that came with the change, and must still land.
    let previous = input
        .inventory
        .get(&object.id())
        .and_then(|entry| entry.previous.as_ref());
    let is_revert = previous == Some(&object.digest);
    let inherited = match Policy::of(live).chosen_strategy.filter(|_| is_revert) {
        Some(Strategy::Orphan | Strategy::Recreate) if is_workload => Some(Strategy::Orphan),
        other => other.filter(|strategy| *strategy == Strategy::Recreate),
    };

    let chosen = policy.chosen_strategy.or(inherited);
    match chosen.unwrap_or(policy.default_strategy) {
        strategy @ (Strategy::Orphan | Strategy::Recreate) if is_workload => {
            let swap = replacement::swap(
                seen,
                live.as_workload(),
                replacement::build(seen, predictor, object.body.as_workload(), forbidden)?,
                forbidden.fields.clone(),
                &policy.with_strategy(strategy),
                manager,
            )?;
            object
                .notes
                .extend(preflight::swap(seen, &swap, policy.volumes, is_revert)?);
            Ok(Verdict::Replace(Box::new(swap)))
        }
        Strategy::Recreate if !recreate::is_excluded(live) => {
            // Nothing of another manager's outlives the deletion, so nothing can be left to one.
            (object.body, object.notes) = (object.manifest.object.clone(), Vec::new());
            recreate::deletion(seen, live, &object.body, manager)
                .map(|deletion| Verdict::Recreate(deletion.into()))
        }
        Strategy::Ignore => ignore(seen, object, predictor, forbidden),
        Strategy::Block | Strategy::Orphan | Strategy::Recreate => {
            let finding = Reason::UpdateForbidden
                .finding(format!("Kubernetes forbids changing {}", forbidden.names()))
                .remedy(remedy(object, live, is_revert));
            Err(blame(object, live, forbidden, finding).into())
        }
    }
}

fn remedy(assessed: &Assessed, live: &Object, is_revert: bool) -> String {
    const ANNOTATE: &str = "annotate it with repot.dev/strategy:";
    const IGNORE: &str = "ignore to keep the live value";
    let is_workload = live.is_workload();
    // An annotation wins over a rule, and both win over the flag, which cannot be `recreate`.
    let follows_the_flag = is_workload && assessed.policy.chosen_strategy.is_none();
    if is_revert && follows_the_flag {
        return format!(
            "this undoes a migration, so it needs the same strategy: give --strategy orphan again, or {ANNOTATE} orphan"
        );
    }
    let ways = if is_workload {
        format!("{ANNOTATE} orphan to replace it under its running pods, or {IGNORE}")
    } else if live.is(&Kind::CLAIM) {
        format!(
            "a claim is never recreated, so {ANNOTATE} orphan and repot.dev/volumes: move to copy its data, give it a new name, or {ANNOTATE} {IGNORE}"
        )
    } else if recreate::is_excluded(live) {
        format!("this kind is never recreated, so give it a new name, or {ANNOTATE} {IGNORE}")
    } else {
        format!("{ANNOTATE} recreate to delete and create it, or {IGNORE}")
    };
    let is_rendered = assessed.manifest.origin.line.is_none();
    if !is_rendered
        || Policy::of(&assessed.manifest.object)
            .chosen_strategy
            .is_some()
    {
        ways
    } else if follows_the_flag {
        format!("{ways}; --strategy or a rule does the same")
    } else {
        format!("{ways}; a rule in a GitSync or in --spec does the same")
    }
}

fn ignore(
    seen: &Observed,
    object: &mut Assessed,
    predictor: Predictor,
    forbidden: &Forbidden,
) -> Reading<Verdict> {
    let Predictor { live, manager, .. } = predictor;
    let blocked = |reason: &str| {
        let finding = Reason::UpdateForbidden.finding(format!(
            "the rest depends on the ignored change of {}: {reason}",
            forbidden.names()
        ));
        Err(blame(
            object,
            live,
            forbidden,
            finding.remedy("revert that change, or choose another repot.dev/strategy"),
        )
        .into())
    };
    // Before 1.34 the server accepts a set whose pods mount a volume that does not exist.
    let mounts = containers(object.body.as_workload().template())
        .flat_map(|container| container["volumeMounts"].items());
    let dropped = classify::stand_in_volumes(live.as_workload(), object.body.as_workload());
    if let Some(name) = mounts
        .map(|mount| mount["name"].text())
        .find(|name| dropped.contains(name))
    {
        return blocked(&format!("its pods mount the new claim template {name}"));
    }
    let pinned = classify::copy(live, &object.body, &forbidden.fields);
    let predicted = match predictor.apply(seen, &pinned)? {
        Ok(predicted) => predicted,
        Err(refusal) => return blocked(&refusal.message),
    };
    let note = Reason::Ignored.finding(format!("ignored the change of {}", forbidden.names()));
    object.notes.push(blame(
        object,
        live,
        forbidden,
        note.remedy("revert it, or choose another repot.dev/strategy"),
    ));
    object.body = pinned;
    Ok(Verdict::of(live, predicted, manager))
}

fn blame(object: &Assessed, live: &Object, forbidden: &Forbidden, finding: Finding) -> Finding {
    object.manifest.blame_field(
        &forbidden.fields[0],
        finding.details(forbidden.changes(live)),
    )
}
