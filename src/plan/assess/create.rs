//! Assesses a manifest whose object is absent.

use super::answer;
use crate::{
    model::{Strategy, fields, prelude::*},
    plan::{
        assessed::{Assessed, Verdict},
        input::Input,
    },
    rollout::{classify::Forbidden, orphans, preflight, replacement},
};

pub fn assess(
    seen: &Observed,
    input: Input,
    assessed: &mut Assessed,
    is_autoscaled: bool,
) -> Reading<()> {
    let manager = &input.settings.manager();
    match seen.creation(&assessed.body, manager)? {
        Err(refusal) => {
            assessed.verdict = Verdict::Refused(Box::new(refusal.clone()));
            return Ok(());
        }
        Ok(Some(created)) => {
            let notes = answer::check(seen, input, assessed, None, created)?;
            assessed.notes.extend(notes);
        }
        Ok(None) => {}
    }
    assessed.verdict = Verdict::Apply(assessed.body.clone());
    if assessed.body.is(&Kind::DEPLOYMENT) {
        deployment(seen, assessed, manager, is_autoscaled)
    } else if assessed.body.is(&Kind::STATEFUL_SET) {
        set(seen, input, assessed, is_autoscaled)
    } else {
        Ok(())
    }
}

/// It adopts the ReplicaSets that have outlived it, and rolls or scales them as an update would.
fn deployment(
    seen: &Observed,
    assessed: &mut Assessed,
    manager: &str,
    is_autoscaled: bool,
) -> Reading<()> {
    let manifest = Workload(assessed.body.opened());
    let Some(former) = Halt::catch(orphans::deployment(seen, &manifest))?.unwrap_or_default()
    else {
        return Ok(());
    };
    let count = &former["spec"]["replicas"];
    if !manifest.has_replicas() || is_autoscaled {
        assessed.body = manifest
            .edit(|body| body["spec"]["replicas"] = count.clone())
            .0;
        assessed.notes.push(Reason::Advice.finding(format!(
            "it was created with {count} replicas, for the pods that had outlived it"
        )));
    }
    let answer = seen.dry_run(Write::apply(&assessed.body, None, manager))?;
    assessed.verdict = Verdict::Apply(fields::with_owners(answer.map_err(Refusal::finding)?));
    assessed.former = Some(former.0);
    Ok(())
}

fn set(seen: &Observed, input: Input, assessed: &mut Assessed, is_autoscaled: bool) -> Reading<()> {
    let (manifest, manager) = (Workload(assessed.body.opened()), &input.settings.manager());
    let is_written = manifest.has_replicas() && !is_autoscaled;
    let count = if is_written {
        None
    } else {
        Halt::catch(orphans::count(seen, &manifest))?.unwrap_or_default()
    };
    let counted = |set: &Workload| match count {
        Some(count) => set.edit(|body| body["spec"]["replicas"] = count.into()),
        None => set.clone(),
    };
    assessed.notes.extend(count.map(|count| {
        Reason::Advice.finding(format!(
            "it was created with {count} replicas, for the pods and claims that had outlived it"
        ))
    }));
    let pods = Halt::catch(orphans::pods(seen, &manifest))?.unwrap_or_default();
    let new = if pods.is_empty() {
        counted(assessed.body.as_workload())
    } else {
        // Its defaults tell which of the pods will restart.
        let answer = seen.dry_run(Write::apply(&manifest, None, manager))?;
        counted(fields::with_owners(answer.map_err(Refusal::finding)?).as_workload())
    };
    let Some(former) = orphans::former(&new.opened(), &pods) else {
        assessed.body = counted(assessed.body.as_workload()).0;
        assessed.verdict = Verdict::Apply(new.0);
        return Ok(());
    };
    if is_autoscaled {
        assessed.body = manifest.edit(|body| body["spec"].forget("replicas")).0;
    }
    take_in(seen, input, assessed, former, new, &pods)
}

/// A new set adopts only the pods that its selector matches. The others keep their names, and so
/// keep it from making its own. They need the rest of a migration whose set is already deleted.
fn take_in(
    seen: &Observed,
    input: Input,
    assessed: &mut Assessed,
    former: Workload,
    new: Workload,
    pods: &[&Pod],
) -> Reading<()> {
    let strategy = assessed.policy.strategy();
    let forbidden = Forbidden::between(&former, &new);
    let (Strategy::Orphan | Strategy::Recreate, Some(forbidden)) = (strategy, forbidden) else {
        let cause = format!(
            "its selector misses pods that have its name and no controller: {}",
            list(pods.iter().map(|pod| pod.name()))
        );
        let remedy = "keep the selector that they have, or annotate it with repot.dev/strategy: orphan to relabel them";
        let finding = Reason::SelectorMissesPods.finding(cause);
        return Err(finding.remedy(remedy).into());
    };
    let policy = &assessed.policy;
    let manager = &input.settings.manager();
    let swap = replacement::swap(seen, &former, new, forbidden.fields, policy, manager)?;
    assessed
        .notes
        .extend(preflight::swap(seen, &swap, policy.volumes, false)?);
    (assessed.live, assessed.verdict) = (Some(former.0), Verdict::Replace(Box::new(swap)));
    Ok(())
}
