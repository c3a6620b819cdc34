//! Finds the workloads whose place another takes, for the storage check.

use std::collections::BTreeMap;

use serde_json::json;

use super::{
    assessed::{Assessed, by_namespace},
    input::Input,
    resolve::last_manifest,
};
use crate::{
    model::{Volumes, WORKLOADS, annotations, labels, prelude::*},
    rollout::storage,
};

/// A workload that is not in the revision, and may hold data.
struct Predecessor {
    form: Workload,
    /// Whether the sync had it, and whether it had it until this revision.
    was_ours: bool,
    has_just_left: bool,
}

/// Refuses a workload that takes the name, the Service or the place of another, but not its storage.
/// Under `volumes: detach` it gives a note.
pub fn check(seen: &Observed, input: Input, assessed: &[Assessed]) -> Reading<Vec<Finding>> {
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
    let moves_a_service = assessed.iter().any(|object| {
        object.body.is(&Kind::SERVICE) && (object.can_move_traffic() || object.live.is_none())
    });
    let is_heir = |object: &&Assessed| {
        object.body.is_workload()
            && (moves_a_service || object.live.is_none() || object.can_move_traffic())
    };
    let heirs: Vec<_> = assessed.iter().copied().filter(is_heir).collect();
    // Without a claim there is no storage to leave behind.
    let has_none = |claims: Vec<&Claim>| claims.is_empty();
    if heirs.is_empty() || Halt::catch(storage::stored(seen, namespace))?.is_ok_and(has_none) {
        return Ok(Vec::new());
    }
    let by_id: BTreeMap<_, _> = assessed
        .iter()
        .map(|object| (object.id(), *object))
        .collect();
    let predecessors = predecessors(seen, input, namespace, &by_id, &heirs)?;
    if predecessors.is_empty() {
        return Ok(Vec::new());
    }
    let claims = storage::stored(seen, namespace)?;
    let befores = all(heirs.iter().map(|heir| seen.workload(&heir.body.target())))?;
    let opened = heirs.iter().map(|heir| Workload(heir.body.opened()));
    let forms: Vec<_> = opened.collect();
    let services = seen.services(namespace)?;
    let next_form = |live: &Service| by_id.get(&live.id())?.next().map(Object::as_service);

    let notes = predecessors.iter().map(|old| {
        let served = services.iter().filter(|live| selects(live, &old.form));
        let served: Vec<_> = served
            .map(|live| (live, next_form(live).unwrap_or(live)))
            .collect();
        let succeeds = |index: &usize| {
            old.is_succeeded_by(&forms[*index], befores[*index], &served)
                || (old.has_just_left && misnamed(heirs[*index]).is_some())
        };
        let successors: Vec<_> = (0..heirs.len()).filter(succeeds).collect();
        // That a bystander, such as a backup, mounts the claims gives the Service nothing.
        let seers: Vec<_> = successors.iter().map(|index| &forms[*index]).collect();
        let lost = storage::unseen(&claims, &old.form, &seers);
        let succeeding = successors.iter().map(|index| heirs[*index]);
        let heirs = succeeding.filter(|_| !lost.is_empty());
        all(heirs.map(|heir| {
            if heir.policy.volumes == Volumes::Detach {
                return Ok(heir.manifest.blame(storage::detached(&lost)));
            }
            let mut refusal = storage::refuse_successor(&old.form, heir.body.as_workload(), &lost);
            if let Some(named) = misnamed(heir) {
                refusal = refusal.after(&format!("{} does not exist", named.id()));
            }
            Err(heir.manifest.blame(refusal).into())
        }))
    });
    Ok(all(notes)?.concat())
}

/// The workload that a new one wants to follow, if there is none of that name.
fn misnamed(heir: &Assessed) -> Option<Target> {
    annotations::moved_from(&heir.body).filter(|_| heir.live.is_none() && heir.former.is_none())
}

impl Predecessor {
    /// `served` has each Service of this one, as it is and as it will be.
    fn is_succeeded_by(
        &self,
        new: &Workload,
        before: Option<&Workload>,
        served: &[(&Service, &Service)],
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
    let strays = all(WORKLOADS
        .iter()
        .map(|kind| Halt::catch(seen.strays(kind, namespace, &manager))))?;
    let strays = strays.into_iter().flatten().flatten().map(Object::target);
    let held = input.inventory.entries().map(|entry| &entry.target);
    let held =
        held.filter(|target| target.namespace == namespace && WORKLOADS.contains(&target.kind));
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
    .map(Workload)
    .collect();
    for heir in heirs
        .iter()
        .filter(|heir| heir.live.is_none() && heir.former.is_none())
    {
        let mut traces = traces(seen, heir.body.opened().as_workload())?;
        traces.retain(|set| !outside.contains_key(&set.id()) && !revision.contains_key(&set.id()));
        forms.extend(traces);
    }
    // The storage of one that is renamed has been held against its heir's.
    let is_renamed = |form: &Workload| {
        let mut formers = heirs.iter().filter_map(|heir| heir.former.as_ref());
        formers.any(|former| former.id() == form.id())
    };
    forms.retain(|form| !storage::volumes(form).is_empty() && !is_renamed(form));
    let predecessor = |form: Workload| {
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
fn traces(seen: &Observed, new: &Workload) -> Reading<Vec<Workload>> {
    let Some(template) = new.claim_templates().first() else {
        return Ok(Vec::new());
    };
    let claims = Halt::catch(storage::stored(seen, new.namespace()))?.unwrap_or_default();
    if storage::mounts_any(new, &claims) {
        return Ok(Vec::new());
    }
    let prefix = format!("{}-", template.name());
    let by_set = claims.iter().filter_map(|claim| {
        let (set, _) = claim.name().strip_prefix(&prefix)?.rsplit_once('-')?;
        Some((set, claim))
    });
    let by_set: BTreeMap<_, _> = by_set.collect();
    let absent = all(by_set.into_iter().map(|(name, claim)| {
        let is_absent = seen
            .metadata(&new.kind().at(new.namespace(), name))?
            .is_none();
        Ok(is_absent.then(|| {
            new.edit(|body| {
                body["metadata"]["name"] = name.into();
                body["spec"]["template"]["metadata"]["labels"] = json!(claim.labels());
            })
        }))
    }))?;
    Ok(absent.into_iter().flatten().collect())
}

fn selects(service: &Service, workload: &Workload) -> bool {
    let selector = service.selector();
    !selector.is_empty() && labels::includes(&workload.template_labels(), &selector)
}
