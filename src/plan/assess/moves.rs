//! Assesses the manifests whose data has to follow them: a renamed workload, and a plain claim that
//! can change only by a copy.

use super::grown;
use crate::{
    model::{
        FORMER_NAME, FieldSet, Policy, Resolved, Strategy, Volumes, WORKLOADS,
        annotations::{self, MOVED_FROM},
        fields,
        prelude::*,
    },
    ownership::adopt,
    plan::{
        assessed::{Assessed, Verdict},
        input::Input,
        resolve::last_manifest,
    },
    rollout::{
        journal::Member,
        moves::{self, Goal, Moves, plain, renames},
        orphans, preflight, replacement, storage,
    },
};

fn earlier<'a>(input: Input<'a>, id: &ObjectId) -> Option<&'a Member> {
    input.journals.iter().find_map(|journal| journal.member(id))
}

/// Whether a manifest has chosen nothing that rules a move out.
fn allows_move(policy: &Policy) -> bool {
    matches!(policy.chosen_strategy, None | Some(Strategy::Orphan))
        && matches!(policy.volumes, Volumes::Expand | Volumes::Move)
}

/// Data moves only under `orphan`. A move that is open goes on without its annotations, and a plain
/// revert, which takes them away, carries the data back.
pub fn settle_policy(input: Input, assessed: &mut Assessed) {
    let entry = input.inventory.get(&assessed.id);
    let is_revert = entry.is_some_and(|entry| entry.previous.as_ref() == Some(&assessed.digest));
    let has_moved = |live: &Object| input.settings.policy(live).volumes == Volumes::Move;
    let is_moving = earlier(input, &assessed.id).is_some_and(|member| {
        (member.migrates() || member.target.kind == Kind::CLAIM)
            && member.moves.as_ref().is_some_and(Moves::copies)
    });
    let policy = &mut assessed.policy;
    let goes_on = is_moving || (is_revert && assessed.live.as_ref().is_some_and(has_moved));
    if goes_on && allows_move(policy) {
        policy.volumes = Volumes::Move;
        // A set's strategy is inherited where its update turns out to be forbidden.
        if assessed.body.is(&Kind::CLAIM) {
            policy.chosen_strategy = Some(Strategy::Orphan);
        }
    } else if policy.volumes == Volumes::Move && policy.strategy() != Strategy::Orphan {
        policy.volumes = Volumes::Expand;
    }
}

/// Tells whether a plain claim is left to a journal, and if so, ends its assessment.
pub fn claim(seen: &Observed, input: Input, assessed: &mut Assessed) -> Reading<bool> {
    if !assessed.body.is(&Kind::CLAIM) {
        return Ok(false);
    }
    let before = earlier(input, &assessed.id).and_then(|member| member.moves.as_ref());
    let live = assessed.live.clone();
    let is_wanted = assessed.policy.volumes == Volumes::Move;
    let is_unsettled = live.as_ref().is_none_or(Object::is_terminating);
    // After its swap, a claim has yet to leave its fields to its manifest.
    let is_swapped = |live: &Object| before.is_some() && fields::has_manager(live, fields::CLAIMS);
    let has_begun = live.as_ref().is_some_and(is_swapped)
        || ((is_wanted || before.is_some() || is_unsettled)
            && plain::has_begun(seen, &assessed.body)?);
    let goal = match live
        .as_ref()
        .filter(|_| is_wanted && (has_begun || !is_unsettled))
    {
        Some(live) => goal(seen, input, assessed, live.as_claim(), before)?,
        None => None,
    };
    if goal.is_none() && !has_begun {
        return Ok(false);
    }
    assessed.moves = Some(
        Moves {
            mover: input.settings.mover.clone(),
            goals: goal
                .iter()
                .map(|goal| (assessed.id.name.to_string(), goal.clone()))
                .collect(),
            renames: Vec::new(),
        }
        .into(),
    );
    if goal.is_none() && !is_unsettled {
        return Ok(false);
    }
    assessed.is_held &= !is_unsettled;
    let mut next = assessed.body.clone();
    if let Some(live) = &live {
        adopt::check(
            seen,
            input.settings,
            &assessed.manifest,
            &assessed.body,
            live,
        )?;
        assessed.keep_approval_of(live, input.settings);
        next = fields::merged(live, &assessed.body.opened());
    }
    assessed.verdict = Verdict::Apply(next);
    Ok(true)
}

/// `None` if the claim needs no copy to become its manifest.
fn goal(
    seen: &Observed,
    input: Input,
    assessed: &mut Assessed,
    live: &Claim,
    before: Option<&Moves>,
) -> Reading<Option<Goal>> {
    let (manifest, manager) = (Claim(assessed.body.opened()), &input.settings.manager());
    let last = last_manifest(seen, input, &assessed.id)?;
    let mut old = last.as_ref().unwrap_or(&manifest)["spec"].clone();
    let has_class = FieldSet::applied_by(live, manager).holds(&["spec", "storageClassName"]);
    old["storageClassName"] = has_class.then(|| live.class()).into();
    let goal = moves::goal_of_claim(seen, &manifest, live, &old, before)?;
    let mut trial = assessed.clone();
    if goal.lowered_to.is_none() {
        grown::leave(seen, input, &mut trial, live)?;
    }
    if !plain::must_move(live, &Claim(trial.body.opened()), &goal) {
        return Ok(None);
    }
    if let Some(sync) = fields::other_syncs(live, manager).first() {
        let cause = format!("it would have to be copied, and the sync {sync} holds it too");
        return Err(Reason::SharedObject
            .finding(cause)
            .remedy("keep it in one sync")
            .into());
    }
    *assessed = trial;
    Ok(Some(goal))
}

/// Tells whether an absent workload takes another's place with its data, and if so, gives it its swap.
pub fn rename(
    seen: &Observed,
    input: Input,
    assessed: &mut Assessed,
    peers: &[Resolved],
) -> Reading<bool> {
    let is_in_git = |target: &Target| peers.iter().any(|peer| *peer.id == target.id());
    let Some(old) = predecessor(seen, input, assessed, &is_in_git)? else {
        let note = annotations::moved_from(&assessed.body).map(|named| {
            let cause = format!("it takes over no data, since {} does not exist", named.id());
            Reason::Ignored.finding(cause)
        });
        assessed.notes.extend(note);
        return Ok(false);
    };
    let (manifest, manager) = (Workload(assessed.body.opened()), &input.settings.manager());
    let blame = |finding| {
        assessed
            .manifest
            .blame_field(&format!("metadata.annotations[{MOVED_FROM}]"), finding)
    };
    check(
        &old,
        &manifest,
        &assessed.policy,
        is_in_git(&old.target()),
        manager,
    )
    .map_err(blame)?;

    adopt::check(
        seen,
        input.settings,
        &assessed.manifest,
        &assessed.body,
        &old,
    )?;
    // A revert has the manifest that the old name last matched, and is no drift.
    (assessed.has_matched, assessed.was_matched_last) = (false, false);
    assessed.keep_approval_of(&old, input.settings);

    let answer = seen.dry_run(Write::apply(&manifest, None, manager))?;
    let keeps_pods = old.is_set() && manifest.is_set();
    let new = fields::with_owners(answer.map_err(Refusal::finding)?)
        .annotated(FORMER_NAME, keeps_pods.then(|| old.name()));
    let new = Workload(new).edit(|body| {
        if !manifest.has_replicas() {
            body["spec"]["replicas"] = old.replicas().unwrap_or(1).into();
        }
    });
    let (field, strategy) = if keeps_pods {
        ("metadata.name", Strategy::Orphan)
    } else {
        ("kind", Strategy::Recreate)
    };
    let policy = assessed.policy.with_strategy(strategy);
    let swap = replacement::swap(seen, &old, new, vec![field.to_owned()], &policy, manager)?;
    let pairs = renames::pairs(&swap);
    let taken = renames::plain_claims(&old, pairs.iter().map(|(old, _)| old));
    if let Some(name) = taken
        .iter()
        .find(|name| is_in_git(&Kind::CLAIM.at(old.namespace(), name)))
    {
        let cause =
            format!("the claim {name} is to give up its volume, and is still in the manifests");
        return Err(Reason::ClaimCannotFollow
            .finding(cause)
            .remedy("remove it in the same commit")
            .into());
    }
    assessed
        .notes
        .extend(preflight::swap(seen, &swap, Volumes::Move, false)?);
    (assessed.former, assessed.verdict) = (Some(old.0), Verdict::Replace(Box::new(swap)));
    Ok(true)
}

/// Refuses a `moved-from` that comes after its workload has begun on volumes of its own.
pub fn check_too_late(seen: &Observed, assessed: &Assessed, live: &Object) -> Reading<()> {
    let named = annotations::moved_from(&assessed.body);
    let named = named.filter(|named| annotations::moved_from(live).as_ref() != Some(named));
    let Some(old) = named.map_or(Ok(None), |named| seen.workload(&named))? else {
        return Ok(());
    };
    let cause = format!(
        "it exists already, so it cannot take the data of {}",
        old.id()
    );
    let remedy = format!("delete it and its own claims first, or remove {MOVED_FROM}");
    Err(Reason::StorageLeftBehind
        .finding(cause)
        .remedy(remedy)
        .into())
}

fn check(
    old: &Workload,
    new: &Workload,
    policy: &Policy,
    is_in_git: bool,
    manager: &str,
) -> Result<(), Finding> {
    let (id, others) = (old.id(), fields::other_syncs(old, manager));
    let is_shared = !(old.is_set() && new.is_set()) && old.ordinals().count() > 1;
    let (cause, remedy) = match () {
        () if policy.volumes != Volumes::Move => (
            format!("it is to take the data of {id}, and is not under volumes: move"),
            "annotate it with repot.dev/strategy: orphan and repot.dev/volumes: move",
        ),
        () if is_in_git => (
            format!("{id} is still in the manifests"),
            "remove it in the same commit",
        ),
        () if !others.is_empty() || old.controller().is_some() => (
            format!("{id} belongs to another sync or to a controller"),
            "move it to this sync first",
        ),
        () if old
            .annotation(FORMER_NAME)
            .is_some_and(|name| name != new.name()) =>
        {
            (
                format!("{id} has yet to finish its own renaming"),
                "let that finish or revert it, and rename it in a later commit",
            )
        }
        () if is_shared => (
            format!("{id} has several replicas, and only one can keep its data across kinds"),
            "scale it to one replica in an earlier commit",
        ),
        () => return Ok(()),
    };
    Err(Reason::StorageLeftBehind.finding(cause).remedy(remedy))
}

/// The workload that the manifest names, or after a plain revert, the one that names the manifest.
fn predecessor(
    seen: &Observed,
    input: Input,
    assessed: &mut Assessed,
    is_in_git: &impl Fn(&Target) -> bool,
) -> Reading<Option<Workload>> {
    if !assessed.body.is_workload() {
        return Ok(None);
    }
    let manifest = Workload(assessed.body.opened());
    let Some(named) = annotations::moved_from(&manifest) else {
        return heir(seen, input, assessed, is_in_git);
    };
    if let Some(live) = seen.workload(&named)? {
        return Ok(Some(live.clone()));
    }
    // It may have been deleted by hand, or by a run whose journal is lost.
    let renamed = || manifest.edit(|body| body["metadata"]["name"] = named.name.as_str().into());
    let last = last_manifest(seen, input, &named.id())?.map(|last| Workload(last.opened()));
    let Some(form) = last.or_else(|| (named.kind == Kind::STATEFUL_SET).then(renamed)) else {
        return Ok(None);
    };
    let stored = storage::stored(seen, manifest.namespace())?;
    let has_data = storage::mounts_any(&form, &stored);
    let pods = orphans::pods(seen, &form)?;
    let count = orphans::count(seen, &form)?;
    let form = orphans::former(&form, &pods).unwrap_or(form).edit(|body| {
        if let Some(count) = count {
            body["spec"]["replicas"] = count.into();
        }
    });
    Ok((has_data || !pods.is_empty()).then_some(form))
}

fn heir(
    seen: &Observed,
    input: Input,
    assessed: &mut Assessed,
    is_in_git: &impl Fn(&Target) -> bool,
) -> Reading<Option<Workload>> {
    let own = assessed.body.target();
    let targets = input.inventory.entries().map(|entry| &entry.target);
    let left = targets.filter(|target| {
        WORKLOADS.contains(&target.kind) && target.namespace == own.namespace && !is_in_git(target)
    });
    let names_it = |live: &&Workload| {
        annotations::moved_from(live) == Some(own.clone())
            || (own.kind == Kind::STATEFUL_SET && live.annotation(FORMER_NAME) == Some(&own.name))
    };
    let heir = all(left.map(|target| seen.workload(target)))?
        .into_iter()
        .flatten()
        .find(names_it);
    let policy = &mut assessed.policy;
    let heir = heir.filter(|_| allows_move(policy));
    if heir.is_some() {
        (policy.chosen_strategy, policy.volumes) = (Some(Strategy::Orphan), Volumes::Move);
    }
    Ok(heir.cloned())
}
