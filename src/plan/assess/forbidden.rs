//! Applies an object's strategy to an update that Kubernetes forbids.

use crate::{
    model::{Finding, Json, Object, Observed, Policy, Predictor, Reading, Strategy, workload},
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
    it: &mut Assessed,
    predictor: Predictor,
    forbidden: &Forbidden,
) -> Reading<Verdict> {
    let (policy, Predictor { live, manager, .. }) = (it.policy, predictor);
    let is_workload = workload::is_workload(live);
    // A plain revert takes away the annotation that came with the change, and must still land.
    let previous = input
        .inventory
        .get(&it.id())
        .and_then(|entry| entry.previous.as_ref());
    let is_revert = previous == Some(&it.digest);
    let inherited = match Policy::of(live).chosen_strategy.filter(|_| is_revert) {
        Some(Strategy::Orphan | Strategy::Recreate) if is_workload => Some(Strategy::Orphan),
        other => other.filter(|it| *it == Strategy::Recreate),
    };

    match policy
        .chosen_strategy
        .or(inherited)
        .unwrap_or(policy.default_strategy)
    {
        strategy @ (Strategy::Orphan | Strategy::Recreate) if is_workload => {
            let swap = replacement::swap(
                seen,
                live,
                replacement::build(seen, predictor, &it.body, forbidden)?,
                forbidden.fields.clone(),
                policy.with_strategy(strategy),
                manager,
            )?;
            it.notes
                .extend(preflight::swap(seen, &swap, policy.volumes, is_revert)?);
            Ok(Verdict::Replace(Box::new(swap)))
        }
        Strategy::Recreate if !recreate::is_excluded(live) => {
            // Nothing of another manager's outlives the deletion, so nothing can be left to one.
            (it.body, it.notes) = (it.manifest.object.clone(), Vec::new());
            recreate::deletion(seen, live, &it.body, manager).map(Verdict::Recreate)
        }
        Strategy::Ignore => ignore(seen, it, predictor, forbidden),
        Strategy::Block | Strategy::Orphan | Strategy::Recreate => {
            let cause = format!("Kubernetes forbids changing {}", forbidden.names());
            let finding = Finding::new(cause).remedy(remedy(it, live, is_revert));
            Err(blame(it, live, forbidden, finding).into())
        }
    }
}

fn remedy(assessed: &Assessed, live: &Object, is_revert: bool) -> String {
    const ANNOTATE: &str = "annotate it with repot.dev/strategy:";
    const IGNORE: &str = "ignore to keep the live value";
    let is_workload = workload::is_workload(live);
    // An annotation wins over a rule, and both win over the flag, which cannot be `recreate`.
    let follows_the_flag = is_workload && assessed.policy.chosen_strategy.is_none();
    if is_revert && follows_the_flag {
        return format!(
            "this undoes a migration, so it needs the same strategy: give --strategy orphan again, or {ANNOTATE} orphan"
        );
    }
    let ways = if is_workload {
        format!("{ANNOTATE} orphan to replace it under its running pods, or {IGNORE}")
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
    it: &mut Assessed,
    predictor: Predictor,
    forbidden: &Forbidden,
) -> Reading<Verdict> {
    let Predictor { live, manager, .. } = predictor;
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
    let predicted = match predictor.apply(seen, &pinned)? {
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
