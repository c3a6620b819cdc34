//! Keeps claims from going with their set, while an operator reacts to a change. Some operators
//! answer a forbidden update by deleting the set, and nothing tells which.
//!
//! The garbage collector takes a claim only when all its owners are gone, so for that time the claim
//! is made its own owner too. Unlike the set's retention policy, no operator or controller undoes that.

use serde_json::{Value, json};

use super::{
    owned::{Owned, policy},
    patience::BRIEF,
    survey::{Survey, is_child, relatives},
};
use crate::{
    health::rollout::Rollout,
    model::{Entry, Inventory, Pending, Strategy, fields::CLAIMS, ordinal, prelude::*},
};

const SHELTER: &str = "keep it from going with its StatefulSet, while an operator reacts";
const GIVE_BACK: &str = "give its claims back to their StatefulSets";

/// The StatefulSets that a resource owns, and others that its operator may delete with their claims.
pub fn sets<'a>(seen: &'a Observed, resource: &Object) -> Reading<Vec<&'a Workload>> {
    relatives(seen, resource, Workload::takes_claims_along)
}

fn exposed_claims<'a>(seen: &'a Observed, sets: &[&'a Workload]) -> Reading<Vec<&'a Claim>> {
    let claims = all(sets.iter().map(|set| {
        let claims = set.claims(seen)?.into_iter().map(|used| used.claim);
        Ok(claims.filter(|claim| set.takes_claims_along() || claim.is_owned_by(set)))
    }))?;
    Ok(claims.into_iter().flatten().collect())
}

fn is_sheltered(claim: &Claim) -> bool {
    claim.is_owned_by(claim)
}

/// The claims that would go with these sets, and the writes that they still need.
pub fn prepare(seen: &Observed, sets: &[&Workload]) -> Reading<(Vec<Target>, Vec<Task>)> {
    let claims = exposed_claims(seen, sets)?;
    let unsheltered = claims.iter().filter(|claim| !is_sheltered(claim));
    let tasks = all(unsheltered.map(|claim| shelter(seen, claim)))?;
    Ok((claims.iter().map(|claim| claim.target()).collect(), tasks))
}

fn shelter(seen: &Observed, claim: &Claim) -> Reading<Task> {
    let mut body = claim.stub();
    body["metadata"]["ownerReferences"] = json!([{
        "apiVersion": "v1", "kind": Kind::CLAIM.name, "name": claim.name(), "uid": claim.uid(),
    }]);
    let write = Write::apply(&Object::new(body), None, CLAIMS);
    match seen.dry_run(write.clone())? {
        Err(refusal) if !refusal.is_stale() => {
            let cause = format!(
                "if its operator answers the change by deleting the StatefulSet, the claim {} goes too, and repot cannot prevent that: {}",
                claim.name(),
                refusal.message
            );
            let remedy = "let repot patch claims; or first have the set retain them, outside Git, with whenDeleted: Retain";
            Err(Reason::ClaimsDeleted.finding(cause).remedy(remedy).into())
        }
        _ => Ok(Task::groundwork(write, SHELTER)),
    }
}

/// The plan's words for the shelter.
pub fn outlook(owned: &Owned) -> Option<Finding> {
    let pending = owned.pending.as_ref()?;
    let claims = list(owned.precautions.iter().map(|task| &task.write.target.name));
    let exception = if pending.lowers_count {
        "; a scale-down under whenScaled: Delete still deletes its claims"
    } else {
        ""
    };
    let cause = format!(
        "repot will first keep {claims} from going with their StatefulSet, until its operator has reacted{exception}"
    );
    (!claims.is_empty()).then(|| Reason::Preparation.finding(cause))
}

/// Whether a resource has claims that would go with their set.
pub fn is_needed(seen: &Observed, resource: &Object) -> Reading<bool> {
    Ok(!exposed_claims(seen, &sets(seen, resource)?)?.is_empty())
}

/// Ends the shelter, once the operator has done whatever it will do.
pub fn end(seen: &Observed, settings: &Settings, survey: &Survey) -> Reading<Next> {
    let unknown = Pending::default();
    let pending = survey.pending.unwrap_or(&unknown);
    let mut claims = still_sheltered(seen, pending)?;
    // A state that was lost has not taken the marks with it.
    for set in &survey.workloads {
        let used = set.claims(seen)?.into_iter().map(|used| used.claim);
        claims.extend(
            used.filter(|claim| {
                is_sheltered(claim) && !pending.sheltered.contains(&claim.target())
            }),
        );
    }
    if claims.is_empty() {
        return Ok(Next::Done);
    }
    if let Some(wait) = reaction(seen, settings, survey, pending)? {
        return Ok(Next::Wait(wait));
    }
    let writes = all(claims.iter().map(|claim| give_back(seen, claim, pending)))?;
    Ok(Next::writes(writes, GIVE_BACK))
}

/// Ends the shelter for the resources that have no manifest in the `next` inventory.
pub fn abandoned(seen: &Observed, stored: &Inventory, next: &Inventory) -> Reading<Vec<Task>> {
    let has_left = |entry: &&Entry| {
        let next = next.get(&entry.target.id());
        next.is_none_or(|next| next.manifest.is_none())
    };
    let entries = stored.entries().filter(|entry| entry.pending.is_some());
    let changes = entries.filter(has_left).flat_map(|entry| &entry.pending);
    let writes = all(changes.map(|pending| {
        let claims = still_sheltered(seen, pending)?;
        all(claims.iter().map(|claim| give_back(seen, claim, pending)))
    }))?;
    let task = |write| Task::groundwork(write, "give it back to its StatefulSet");
    Ok(writes.into_iter().flatten().map(task).collect())
}

fn still_sheltered<'a>(seen: &'a Observed, pending: &Pending) -> Reading<Vec<&'a Claim>> {
    let claims = all(pending.sheltered.iter().map(|target| {
        let listed = seen.claims(&target.namespace)?;
        Ok(listed.iter().find(|claim| claim.name() == target.name))
    }))?;
    let existing = claims.into_iter().flatten();
    Ok(existing.filter(|claim| is_sheltered(claim)).collect())
}

/// What the operator may yet do to a set.
fn reaction(
    seen: &Observed,
    settings: &Settings,
    survey: &Survey,
    pending: &Pending,
) -> Reading<Option<Wait>> {
    let resource = survey.resource;
    let (mut has_reacted, mut is_awaited) = (false, false);
    for set in seen.stateful_sets(resource.namespace())? {
        let Some(before) = pending.sets.get(set.name()) else {
            continue;
        };
        let rollout = Rollout::read(seen, set)?;
        if set.uid() != before.uid || set.generation() != before.generation {
            has_reacted = true;
            match rollout.wait() {
                None => continue,
                wait => return Ok(wait),
            }
        }
        // An operator may report the change as seen before it acts on it.
        let linger = if is_child(set, resource) {
            BRIEF.min(survey.patience())
        } else {
            survey.patience()
        };
        if !survey.is_quiet_for(seen, linger)? {
            return Ok(Some(Wait::new(set.id(), "its operator may yet change it")));
        }
        // A claim may have been larger than its template before, as an autoresizer leaves it.
        has_reacted |= rollout.claims.iter().any(|used| {
            let (then, now) = (before.sizes.get(used.claim.name()), used.claim.requested());
            then.is_some_and(|then| *then != now.to_string())
        });
        is_awaited |= policy(seen, settings, set, resource)?.strategy() != Strategy::Ignore;
    }
    // However late it comes to such a change, it may answer by deleting the set.
    let pointers = pending.immutable.keys();
    let mut fields: Vec<_> = pointers
        .map(|pointer| pointer[1..].replace('/', "."))
        .collect();
    if fields.is_empty() {
        fields.extend(survey.lagging.iter().flat_map(|lag| lag.sources.clone()));
    }
    let is_owed = is_awaited && !has_reacted && !fields.is_empty();
    Ok(is_owed.then(|| {
        let fields = list(fields);
        Reason::AwaitsOperator
            .finding(format!(
                "its operator has yet to carry {fields} to a StatefulSet or its claims"
            ))
            .remedy(
                "see that the operator runs, revert the change, or set repot.dev/strategy: ignore",
            )
            .on(resource.id())
            .into()
    }))
}

fn give_back(seen: &Observed, claim: &Claim, pending: &Pending) -> Reading<Write> {
    let sets = seen.stateful_sets(claim.namespace())?;
    // The collector may not have come to a set that is gone, and would take the claim for it.
    let stays = |owner: &&Value| {
        let is_present = |set: &Workload| owner["uid"] == set.uid() && !set.is_terminating();
        owner["uid"] != claim.uid()
            && (owner["kind"] != "StatefulSet" || sets.iter().any(is_present))
    };
    let owners: Vec<_> = claim.owners().iter().filter(stays).collect();
    let is_spent = |set: &Workload| is_scaled_away(claim, set, pending);
    Ok(
        if owners.is_empty() && !claim.is_terminating() && sets.iter().any(is_spent) {
            Write::delete_unchanged(claim, "Background")
        } else {
            Write::patch_unchanged(claim, json!({"metadata": {"ownerReferences": owners}}))
        },
    )
}

/// Whether a count that Git writes out has scaled the set down past the claim, under
/// `whenScaled: Delete`. But for the shelter, Kubernetes would have deleted it.
fn is_scaled_away(claim: &Claim, set: &Workload, pending: &Pending) -> bool {
    let recorded = pending.sets.get(set.name());
    let Some(before) = recorded.filter(|before| before.uid == set.uid()) else {
        return false;
    };
    let (now, templates) = (set.ordinals(), set.claim_templates());
    let mut ordinals = templates
        .iter()
        .filter_map(|template| ordinal(&set.claim_stem(template), claim.name()));
    pending.lowers_count
        && set.deletes_claims_when_scaled()
        && now.start == before.ordinals.start
        && ordinals.any(|ordinal| before.ordinals.contains(&ordinal) && !now.contains(&ordinal))
}
