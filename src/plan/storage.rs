//! Finds the earlier form of each workload, or the one whose place it takes, for the storage check.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    Input,
    assess::Assessed,
    group, resolve,
    services::{by_namespace, can_move_traffic},
};
use crate::{
    migrate::{
        orphans,
        storage::{self, Consent},
    },
    model::{
        annotations::Volumes,
        finding::Finding,
        labels,
        object::{Kind, Object, ObjectId},
        observed::{Halt, Observed, Reading, all},
        workload::{self, is_workload, ordinals, template_labels},
    },
};

/// Checks a workload against its own earlier form.
pub fn check(seen: &Observed, input: Input, assessed: &Assessed) -> Reading<Vec<Finding>> {
    let Some(new) = assessed.next().filter(|new| is_workload(new)) else {
        return Ok(Vec::new());
    };
    let (mut new, entry) = (new.opened(), input.inventory.get(&assessed.id));
    let writes_replicas = !assessed.manifest.object.opened()["spec"]["replicas"].is_null();
    let live = assessed.live.as_ref().filter(|live| !live.uid().is_empty());
    let standing = live.or(assessed.former.as_ref());
    let Some(old) = standing.map_or_else(
        || remains(seen, input, assessed, &new),
        |old| Ok(Some(old.clone())),
    )?
    else {
        return Ok(Vec::new());
    };
    // A count that was raised to reach the old claims would hide that the ordinals have moved.
    if standing.is_none() && !writes_replicas && ordinals(&old).start != ordinals(&new).start {
        new = new.edit(|body| body["spec"]["replicas"] = old["spec"]["replicas"].clone());
    }
    let new = &new;
    let check = |volumes| {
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
        Err(Halt::Refuse(_)) if is_revert && may_go_back(seen, input, &old, new)? => {
            check(Volumes::Detach)
        }
        checked => checked,
    }
}

/// The earlier form of an absent workload: its last manifest, or what its pods or claims tell.
fn remains(
    seen: &Observed,
    input: Input,
    assessed: &Assessed,
    new: &Object,
) -> Reading<Option<Object>> {
    let entry = input.inventory.get(&assessed.id);
    let is_unchanged = entry.is_some_and(|entry| entry.manifest.as_ref() == Some(&assessed.digest));
    let last = match entry {
        Some(_) if !is_unchanged => last_manifest(seen, input, &assessed.id)?,
        _ => None,
    };
    if !new.is(&Kind::STATEFUL_SET) {
        return Ok(last);
    }
    let pods = Halt::catch(orphans::pods(seen, new))?.unwrap_or_default();
    let form = match (&last, pods.first()) {
        (Some(last), _) => last.clone(),
        (None, Some(pod)) => orphans::as_run_by(new, pod),
        (None, None) if is_unchanged => return Ok(None),
        (None, None) => new.clone(),
    };
    let claims = Halt::catch(workload::claims(seen, &form))?.unwrap_or_default();
    let running = pods
        .iter()
        .filter_map(|pod| workload::ordinal(new.name(), pod.name()));
    let claimed = claims.iter().map(|claim| claim.ordinal);
    let Some(span) = orphans::span(&running).or_else(|| orphans::span(&claimed)) else {
        return Ok(last);
    };
    // The lowest pod or claim may have been deleted, so a gap before them moves no ordinal that they keep.
    let start = match last {
        Some(last) => ordinals(&last).start,
        None if ordinals(new).contains(&span.start) && ordinals(new).end >= span.end => {
            ordinals(new).start
        }
        None => span.start,
    };
    Ok(Some(form.edit(|body| {
        body["spec"]["ordinals"] = json!({"start": start});
        body["spec"]["replicas"] = (span.end - start).max(0).into();
    })))
}

/// A revert takes away the annotation that would allow it. It may drop what a migration that is
/// still open has added, or claims on which no pod is ready.
fn may_go_back(seen: &Observed, input: Input, old: &Object, new: &Object) -> Reading<bool> {
    if ordinals(old).start != ordinals(new).start {
        return Ok(false);
    }
    if group::predecessor(input.journals, &old.id()).is_some() {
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

/// An object's manifest in the revision before this one.
pub fn last_manifest(seen: &Observed, input: Input, id: &ObjectId) -> Reading<Option<Object>> {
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
/// Under `volumes: detach` it gives a note.
pub fn check_successions(
    seen: &Observed,
    input: Input,
    assessed: &[Assessed],
) -> Reading<Vec<Finding>> {
    let namespaces = by_namespace(assessed);
    let notes = namespaces
        .iter()
        .map(|(namespace, assessed)| successions(seen, input, namespace, assessed));
    Ok(all(notes)?.concat())
}

fn successions(
    seen: &Observed,
    input: Input,
    namespace: &str,
    assessed: &[&Assessed],
) -> Reading<Vec<Finding>> {
    let moves_a_service = assessed
        .iter()
        .any(|it| it.body.is(&Kind::SERVICE) && (can_move_traffic(it) || it.live.is_none()));
    let is_heir = |it: &&Assessed| {
        is_workload(&it.body) && (moves_a_service || it.live.is_none() || can_move_traffic(it))
    };
    let heirs: Vec<_> = assessed.iter().copied().filter(is_heir).collect();
    if heirs.is_empty() {
        return Ok(Vec::new());
    }
    let by_id: BTreeMap<_, _> = assessed.iter().map(|it| (it.id(), *it)).collect();
    let predecessors = predecessors(seen, input, namespace, &by_id, &heirs)?;
    if predecessors.is_empty() {
        return Ok(Vec::new());
    }
    let claims = storage::stored(seen, namespace)?;
    let befores = all(heirs.iter().map(|heir| seen.get(&heir.body.target())))?;
    let forms: Vec<_> = heirs.iter().map(|heir| heir.body.opened()).collect();
    let services = seen.list(&Kind::SERVICE, namespace)?;
    let with_next = |live| {
        (
            live,
            by_id
                .get(&Object::id(live))
                .and_then(|it| it.next())
                .unwrap_or(live),
        )
    };

    let notes = predecessors.iter().map(|old| {
        let served = services.iter().filter(|live| selects(live, &old.form));
        let served: Vec<_> = served.map(with_next).collect();
        let succeeds =
            |index: &usize| old.is_succeeded_by(&forms[*index], befores[*index], &served);
        let successors: Vec<_> = (0..heirs.len()).filter(succeeds).collect();
        // That a bystander, such as a backup, mounts the claims gives the Service nothing.
        let seers: Vec<_> = successors.iter().map(|index| &forms[*index]).collect();
        let lost = storage::unseen(&claims, &old.form, &seers);
        let heirs = successors
            .iter()
            .map(|index| heirs[*index])
            .filter(|_| !lost.is_empty());
        all(heirs.map(|heir| match heir.options.volumes {
            Volumes::Detach => Ok(heir.manifest.blame(storage::detached(&lost))),
            _ => Err(heir
                .manifest
                .blame(storage::refuse_successor(&old.form, &heir.body, &lost))
                .into()),
        }))
    });
    Ok(all(notes)?.concat())
}

impl Predecessor {
    /// `served` has each Service of this one, as it is and as it will be.
    fn is_succeeded_by(
        &self,
        new: &Object,
        before: Option<&Object>,
        served: &[(&Object, &Object)],
    ) -> bool {
        let (volumes, is_set) = (storage::volumes(new), new.is(&Kind::STATEFUL_SET));
        let gains_a_service = served.iter().any(|(now, next)| {
            // A Deployment may run beside someone else's workload, as a canary does.
            let displaces = !volumes.is_empty() && !selects(next, &self.form);
            selects(next, new)
                && !before.is_some_and(|before| selects(now, before))
                && (self.was_ours || is_set || displaces)
        });
        let has_its_templates =
            is_set && self.form.is(&Kind::STATEFUL_SET) && volumes == storage::volumes(&self.form);
        let is_alike =
            has_its_templates || new["spec"]["selector"] == self.form["spec"]["selector"];
        let takes_its_place =
            (self.was_ours && new.name() == self.form.name()) || (self.has_just_left && is_alike);
        gains_a_service || (before.is_none() && takes_its_place)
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
