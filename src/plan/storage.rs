//! Finds the earlier form of each workload, or the one whose place it takes, for the storage check.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    Input,
    assess::{Assessed, Verdict},
    resolve,
    services::can_move_traffic,
};
use crate::{
    migrate::storage::{self, Consent},
    model::{
        annotations::Volumes,
        finding::Finding,
        labels,
        object::{Kind, Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
        workload::{self, is_workload, template_labels},
    },
};

/// Checks a workload against its own earlier form. That of an absent one is its last manifest.
pub fn check(seen: &Observed, input: Input, assessed: &Assessed) -> Reading<Option<Finding>> {
    let Some(new) = assessed.next().filter(|new| is_workload(new)) else {
        return Ok(None);
    };
    let new = &new.opened();
    let entry = input.inventory.get(&assessed.id);
    let has_changed = entry.is_some_and(|entry| entry.manifest.as_ref() != Some(&assessed.digest));
    let old = match assessed.live.as_ref().filter(|live| !live.uid().is_empty()) {
        Some(live) => Some(live.clone()),
        None if has_changed => last_manifest(seen, input, &assessed.id)?
            .map(|old| old.edit(|body| body["spec"]["replicas"] = new["spec"]["replicas"].clone())),
        None => None,
    };
    let Some(old) = old else { return Ok(None) };
    let check = |volumes| {
        let writes_replicas = !assessed.body.opened()["spec"]["replicas"].is_null();
        storage::check(
            seen,
            &old,
            new,
            Consent {
                volumes,
                writes_replicas,
            },
        )
    };
    let is_revert = entry.is_some_and(|entry| entry.previous.as_ref() == Some(&assessed.digest));
    match check(assessed.options.volumes) {
        Err(Halt::Refuse(_)) if is_revert && may_go_back(seen, assessed, &old, new)? => {
            check(Volumes::Detach)
        }
        checked => checked,
    }
}

/// A revert takes away the annotation that would allow it. It may drop what a migration has added,
/// or claims on which no pod is ready.
fn may_go_back(seen: &Observed, assessed: &Assessed, old: &Object, new: &Object) -> Reading<bool> {
    if workload::ordinals(old).start != workload::ordinals(new).start {
        return Ok(false);
    }
    if matches!(assessed.verdict, Verdict::Replace(_)) {
        return Ok(true);
    }
    let lost = storage::unseen(&storage::stored(seen, old.namespace())?, old, &[new]);
    let pods = seen.select(&Kind::POD, old.namespace(), workload::selector(old))?;
    let has_new_storage = |pod: &&Object| {
        let form = old.edit(|body| body["spec"]["template"]["spec"] = pod["spec"].clone());
        !storage::unseen(&lost, &form, &[new]).is_empty()
    };
    let mut users = pods.iter().filter(has_new_storage);
    Ok(!pods.is_empty() && !users.any(workload::is_ready))
}

fn last_manifest(seen: &Observed, input: Input, id: &ObjectId) -> Reading<Option<Object>> {
    let Some(enforced) = input.enforced else {
        return Ok(None);
    };
    let of_kind = enforced
        .manifests
        .iter()
        .filter(|packed| packed.json().contains(&id.name))
        .filter(|packed| packed.kind().is_some_and(|kind| kind.name == id.kind));
    let placed =
        all(of_kind
            .map(|packed| resolve::placed(seen, &packed.unpack().object, &enforced.namespace)))?;
    Ok(placed.into_iter().find(|object| object.id() == *id))
}

/// A workload that is not in the revision, and may hold data.
struct Predecessor {
    form: Object,
    /// Whether the sync had it, and whether it had it until this revision.
    was_ours: bool,
    has_just_left: bool,
}

/// Refuses a workload that takes the name, the Service or the place of another, but not its storage.
pub fn check_successions(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<()> {
    let moves_a_service = assessed
        .iter()
        .any(|it| it.body.is(&Kind::SERVICE) && (can_move_traffic(it) || it.live.is_none()));
    let workloads: Vec<_> = assessed.iter().filter(|it| is_workload(&it.body)).collect();
    let is_heir = |it: &&Assessed| {
        it.options.volumes != Volumes::Detach
            && (moves_a_service || it.live.is_none() || can_move_traffic(it))
    };
    let heirs: Vec<_> = workloads.iter().map(|it| **it).filter(is_heir).collect();
    if heirs.is_empty() {
        return Ok(());
    }
    let by_id: BTreeMap<_, _> = assessed.iter().map(|it| (it.id(), *it)).collect();
    let predecessors = predecessors(seen, input, namespace, &by_id, &heirs)?;
    if predecessors.is_empty() {
        return Ok(());
    }
    let claims = storage::stored(seen, namespace)?;
    let befores = all(heirs.iter().map(|heir| seen.get(&heir.body.target())))?;
    let services: Vec<_> = seen.list(&Kind::SERVICE, namespace)?.iter().collect();
    let successors: Vec<_> = workloads.iter().map(|it| it.body.opened()).collect();
    let successors: Vec<_> = successors.iter().collect();

    let mut refusals = Vec::new();
    for old in &predecessors {
        let lost = storage::unseen(&claims, &old.form, &successors);
        let served = services.iter().filter(|live| selects(live, &old.form));
        let served: Vec<_> = served
            .map(|live| {
                (
                    *live,
                    by_id
                        .get(&live.id())
                        .and_then(|it| it.next())
                        .unwrap_or(live),
                )
            })
            .collect();
        for (heir, before) in heirs.iter().zip(&befores).filter(|_| !lost.is_empty()) {
            if old.is_succeeded_by(&heir.body.opened(), *before, &served) {
                let refusal = storage::refuse_successor(&old.form, &heir.body, &lost);
                refusals.push(heir.manifest.blame(refusal));
            }
        }
    }
    if refusals.is_empty() {
        Ok(())
    } else {
        Err(Halt::Refuse(refusals))
    }
}

impl Predecessor {
    /// `served` has each Service of this one, as it is and as it will be.
    fn is_succeeded_by(
        &self,
        new: &Object,
        before: Option<&Object>,
        served: &[(&Object, &Object)],
    ) -> bool {
        let volumes = storage::volumes(new);
        let gains_a_service = served.iter().any(|(now, next)| {
            selects(next, new) && !before.is_some_and(|before| selects(now, before))
        });
        let is_alike = volumes == storage::volumes(&self.form)
            || new["spec"]["selector"] == self.form["spec"]["selector"];
        let takes_its_place =
            (self.was_ours && new.name() == self.form.name()) || (self.has_just_left && is_alike);
        (gains_a_service && (self.was_ours || !volumes.is_empty() || new.is(&Kind::STATEFUL_SET)))
            || (before.is_none() && takes_its_place)
    }
}

fn predecessors(
    seen: &Observed,
    input: Input,
    namespace: &str,
    revision: &BTreeMap<ObjectId, &Assessed>,
    heirs: &[&Assessed],
) -> Reading<Vec<Predecessor>> {
    let manager = input.settings.manager();
    // A sync may have permissions for its own kinds alone.
    let strays = all(workload::KINDS
        .iter()
        .map(|kind| Halt::catch(seen.strays(kind, namespace, &manager))))?;
    let strays = strays.into_iter().flatten().flatten().map(Object::target);
    let held = input.inventory.entries().map(|entry| &entry.target);
    let held = held.filter(|it| it.namespace == namespace && workload::KINDS.contains(&it.kind));
    let outside: BTreeMap<_, _> = strays
        .chain(held.cloned())
        .map(|target| (target.id(), target))
        .filter(|(id, _)| !revision.contains_key(id))
        .collect();
    let mut forms: Vec<_> = all(outside.iter().map(|(id, target)| match seen.get(target)? {
        Some(live) => Ok(Some(live.clone())),
        None => last_manifest(seen, input, id),
    }))?
    .into_iter()
    .flatten()
    .collect();
    for heir in heirs.iter().filter(|heir| heir.live.is_none()) {
        let mut traces = traces(seen, &heir.body.opened())?;
        traces.retain(|set| !outside.contains_key(&set.id()) && !revision.contains_key(&set.id()));
        forms.extend(traces);
    }
    forms.retain(|form| !storage::volumes(form).is_empty());
    let predecessor = |form: Object| {
        let entry = input.inventory.get(&form.id());
        Predecessor {
            was_ours: entry.is_some(),
            has_just_left: entry.is_some_and(|entry| entry.manifest.is_some()),
            form,
        }
    };
    Ok(forms.into_iter().map(predecessor).collect())
}

/// The sets of which only claims are left, where a new set has none of its own. A claim has the name
/// of its set, and the labels of its selector.
fn traces(seen: &Observed, new: &Object) -> Reading<Vec<Object>> {
    let Some(template) = workload::claim_templates(new).first() else {
        return Ok(Vec::new());
    };
    let claims = Halt::catch(storage::stored(seen, new.namespace()))?.unwrap_or_default();
    if claims
        .iter()
        .any(|claim| storage::is_mounted_by(claim, new))
    {
        return Ok(Vec::new());
    }
    let prefix = format!(
        "{}-",
        template["metadata"]["name"].as_str().unwrap_or_default()
    );
    let trace = |claim: &&Object| {
        let (name, _) = claim.name().strip_prefix(&prefix)?.rsplit_once('-')?;
        let set = new.edit(|body| {
            body["metadata"]["name"] = name.into();
            body["spec"]["template"]["metadata"]["labels"] = json!(claim.labels());
        });
        Some((name.to_owned(), set))
    };
    let sets: BTreeMap<_, _> = claims.iter().filter_map(trace).collect();
    let absent = all(sets.into_values().map(|set| {
        let is_absent = seen.metadata(&set.target())?.is_none();
        Ok(is_absent.then_some(set))
    }))?;
    Ok(absent.into_iter().flatten().collect())
}

fn selects(service: &Object, workload: &Object) -> bool {
    let selector = labels::read(&service["spec"]["selector"]);
    !selector.is_empty() && labels::includes(&template_labels(workload), &selector)
}
