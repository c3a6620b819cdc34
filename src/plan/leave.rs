//! Gives a sync's objects back, so that kubectl or another sync can go on from where it stopped.

use crate::{
    model::{Inventory, Permission, fields, policy, prelude::*},
    ownership::managers,
    traffic,
};

/// The writes that are still to be made. None of them changes a spec.
pub fn leaving(
    seen: &Observed,
    inventory: &Inventory,
    manager: &str,
    skips_paused: bool,
) -> Reading<Vec<Task>> {
    let live = all(inventory
        .entries()
        .map(|entry| seen.metadata(&entry.target)))?;
    let tasks = all(live.into_iter().flatten().map(|live| {
        let is_ours = fields::has_manager(live, manager) || is_touched(live);
        let own =
            traffic::let_go(live).or_else(|| is_ours.then(|| managers::release(live, manager)));
        let tasks: Vec<_> = touched(seen, live.as_workload())?
            .into_iter()
            .map(|object| managers::release(object, manager))
            .chain(own)
            .collect();
        match policy::pause(live, None, manager) {
            Some(_) if skips_paused => Ok(Vec::new()),
            Some(pause) if !tasks.is_empty() => Err(pause.finding.into()),
            _ => Ok(tasks),
        }
    }))?;
    let mut tasks = tasks.concat();
    tasks.sort_by_key(|task| task.write.target.id());
    tasks.dedup_by_key(|task| task.write.target.id());
    Ok(tasks)
}

/// The pods, claims and revisions of a workload that a migration has patched. It may have changed
/// their labels and owners, so only their names tell whose they are.
fn touched<'a>(seen: &'a Observed, workload: &Workload) -> Reading<Vec<&'a Object>> {
    if !workload.is_workload() {
        return Ok(Vec::new());
    }
    let namespace = workload.namespace();
    let kinds = [
        (Kind::POD, "", "pods"),
        (Kind::CLAIM, "", "persistentvolumeclaims"),
        (Kind::REVISION, "apps", "controllerrevisions"),
    ];
    let lists = all(kinds.into_iter().map(|(kind, group, resource)| {
        if !seen.allows(Permission {
            verb: "patch",
            group,
            resource,
            namespace: namespace.to_owned(),
        })? {
            return Ok(&[][..]);
        }
        Ok(Halt::catch(seen.list(&kind, namespace))?.unwrap_or_default())
    }))?;
    let objects = lists.into_iter().flatten();
    let candidates = objects.filter(|object| is_touched(object));
    let own = all(candidates.map(|part| Ok(belongs(seen, part, workload)?.then_some(part))))?;
    Ok(own.into_iter().flatten().collect())
}

fn belongs(seen: &Observed, part: &Object, owner: &Object) -> Reading<bool> {
    if part.is(&Kind::POD) {
        return Ok(owner.as_workload().runs(part.as_pod()));
    }
    let (stem, _) = part.name().rsplit_once('-').unwrap_or_default();
    if part.is(&Kind::REVISION) {
        return Ok(stem == owner.name());
    }
    // Its template may have gone since. But `data-my-db-0` has the name of the set `db` too.
    if !owner.is(&Kind::STATEFUL_SET) || !stem.ends_with(&format!("-{}", owner.name())) {
        return Ok(false);
    }
    let is_its_maker = |set: &&Workload| {
        let mut templates = set.claim_templates().iter();
        templates.any(|template| set.claim_stem(template) == stem)
    };
    let sets = Halt::catch(seen.stateful_sets(owner.namespace()))?;
    let maker = sets.unwrap_or_default().iter().find(is_its_maker);
    Ok(maker.is_none_or(|maker| maker.name() == owner.name()))
}

fn is_touched(object: &Object) -> bool {
    fields::entries(object).iter().any(fields::is_migration)
}
