//! Takes one replica of a set through its copy: warm, held down, and the last copy.

use k8s_openapi::jiff::SignedDuration;
use serde_json::Value;

use super::{
    Moves, copies,
    exchange::{self, Opening},
    fit::{self, Replica},
    hold::{self, Work},
    mover::{self, Job, Pass},
    place::{self, Place},
    rebind, stages,
    stock::Stock,
    volumes,
};
use crate::{
    health::rollout::Rollout,
    model::{Action, prelude::*},
    rollout::{
        claims, gates,
        restarts::{Due, RestartRules},
        roll,
    },
};

/// A warm copy that is older is brought up to date before its replica goes down.
const FRESH: SignedDuration = SignedDuration::from_mins(15);

/// The ordinals whose claims are to be copied now.
pub fn moving(seen: &Observed, set: &Workload, moves: Option<&Moves>) -> Reading<Vec<i64>> {
    let replicas = moves.map_or(Ok(Vec::new()), |moves| fit::replicas(seen, set, moves))?;
    let is_bound =
        |replica: &&Replica| replica.misfits.iter().all(|misfit| misfit.claim.is_bound());
    Ok(replicas
        .iter()
        .filter(is_bound)
        .map(|replica| replica.ordinal)
        .collect())
}

fn replica_of<'a>(stock: Stock<'a>, moves: &Moves, pod: &Pod) -> Reading<Option<Replica<'a>>> {
    let mut replicas = fit::replicas(stock.seen, stock.owner, moves)?.into_iter();
    Ok(replicas.find(|replica| replica.name == pod.name()))
}

/// Why a replica's data cannot be copied while its pod runs. `model` is the spec of its next pod.
pub(super) fn why_cold(replica: &Replica, pod: &Pod, model: &Value) -> Option<&'static str> {
    if is_exclusive(replica) {
        return Some("only one pod may mount its volume");
    }
    (!place::stays(pod, model)).then_some("its pod is to run on other nodes")
}

fn is_exclusive(replica: &Replica) -> bool {
    let mut access =
        (replica.misfits.iter()).flat_map(|misfit| misfit.claim["spec"]["accessModes"].items());
    access.any(|mode| mode == "ReadWriteOncePod")
}

/// `Done` once the data of a pod that runs has been copied, or where that cannot be.
pub(super) fn warm_copy(
    stock: Stock,
    moves: &Moves,
    replica: &Replica,
    pod: Option<&Pod>,
    model: &Value,
) -> Reading<Next> {
    finish!(replica.create_copies(stock));
    if pod.and_then(Pod::node).is_none() || is_exclusive(replica) {
        // No replica goes down for a volume that never comes.
        let pairs = replica.pairs(stock).into_iter();
        let unbound = pairs.filter(|(_, copy)| !copy.is_bound());
        let causes = all(unbound.map(|(_, copy)| claims::why_unbound(stock.seen, copy)))?;
        return Ok(causes
            .into_iter()
            .flatten()
            .next()
            .map_or(Next::Done, |cause| stock.wait(cause)));
    }
    let job = Job {
        replica: &replica.name,
        pass: Pass::Warm,
        pairs: replica.pairs(stock),
        place: Place::of(pod, model),
        mover: &moves.mover,
    };
    job.run(stock)
}

/// Has a warm copy that has waited long at a gate run again.
pub(super) fn freshen(stock: Stock, replica: &Replica) -> Reading<Next> {
    let pod = stock.pod(&mover::name(&replica.name));
    let now = stock.seen.now()?;
    let is_old =
        |pod: &&Pod| mover::finished_at(pod).is_some_and(|end| now.duration_since(end) > FRESH);
    let deletion = pod.filter(is_old).map(|pod| Write::delete(pod));
    Ok(Next::writes(
        deletion,
        format!("bring the warm copy of {} up to date", replica.name),
    ))
}

/// All that comes before a pod's handover. Another pod that writes to its claims would never be held.
pub fn prepare(seen: &Observed, set: &Workload, moves: &Moves, pod: &Pod) -> Reading<Next> {
    let stock = Stock::read(seen, set)?;
    let Some(replica) = replica_of(stock, moves, pod)? else {
        return Ok(Next::Done);
    };
    let warm = warm_copy(stock, moves, &replica, Some(pod), &set.template()["spec"])?;
    finish!(stages::told_with(stock, moves, warm)?);
    let claims: Vec<_> = replica.misfits.iter().map(|misfit| misfit.claim).collect();
    Ok(volumes::await_freedom(stock, pod, &claims))
}

/// Puts the hold on a pod that is about to be evicted. No pod waits for a budget with a hold on it.
pub fn hold_back(seen: &Observed, set: &Workload, moves: &Moves, due: Due) -> Reading<Next> {
    if let Some(finding) = gates::budget(seen, set, due)? {
        let next = format!("{} is next to move", due.pod.name());
        return Ok(Next::Wait(finding.after(&next).into()));
    }
    let stock = Stock::read(seen, set)?;
    if let Some(replica) = replica_of(stock, moves, due.pod)? {
        finish!(freshen(stock, &replica)?);
    }
    Ok(hold::hold(due.pod))
}

/// The next step for a pod that has a hold on it.
pub(super) fn held(stock: Stock, work: Work, pod: &Pod, goes_on: bool) -> Reading<Next> {
    let (seen, set) = (stock.seen, stock.owner);
    let Some(replica) = replica_of(stock, work.moves, pod)? else {
        return Ok(hold::release(pod));
    };
    let pairs = replica.pairs(stock);
    let is_sound = pairs.len() == replica.misfits.len()
        && !pairs.iter().any(|(_, copy)| copies::has_failed(copy));
    if !goes_on || !is_sound || !pod.is_controlled_by(set) {
        finish!(mover::remove(stock, pairs.iter().map(|(_, copy)| *copy)));
        return Ok(hold::release(pod));
    }
    if !pod.is_terminating() {
        // The gates are asked again, since the hold may be older than a crash.
        let next = roll::next(
            seen,
            set,
            RestartRules::of_member(&work.member.after_swap()),
        )?;
        let evicts_it = |write: &Write| {
            matches!(write.action, Action::Evict(_) | Action::Delete(_))
                && write.target == pod.target()
        };
        return Ok(match &next {
            Next::Write(writes, _) if writes.iter().any(evicts_it) => next,
            _ => hold::release(pod),
        });
    }
    // An ordered set creates no pod above one that is down.
    let missing = Rollout::read(seen, set)?
        .missing()
        .find(|ordinal| *ordinal > replica.ordinal);
    if let Some(ordinal) = missing.filter(|_| set.is_ordered() && set.is_observed()) {
        return roll::create_pod(seen, set, ordinal);
    }
    last_copy(stock, work, &replica)
}

fn last_copy(stock: Stock, work: Work, replica: &Replica) -> Reading<Next> {
    for misfit in &replica.misfits {
        finish!(stock.await_writers(misfit.claim)?);
    }
    let pairs = replica.pairs(stock);
    let stillness = pairs.iter().map(|(claim, _)| stock.stillness(claim));
    let job = Job {
        replica: &replica.name,
        pass: Pass::Last(stillness.collect()),
        pairs,
        place: Place::of(stock.pod(&replica.name), &stock.owner.template()["spec"]),
        mover: &work.moves.mover,
    };
    finish!(job.run(stock)?);
    // The claims were read before the mover, and one that binds late may not show its volume yet.
    if let Some((_, copy)) = job.pairs.iter().find(|(_, copy)| !copy.is_bound()) {
        return Ok(stock.wait(format!("the claim {} is not bound yet", copy.name())));
    }
    let copied = replica.misfits.iter().zip(&job.pairs);
    let keepers = copied.map(|(misfit, (_, copy))| {
        exchange::keeper(stock, misfit, Opening::Copied(copy), work.manager)
    });
    Ok(exchange::open(&keepers.collect::<Vec<_>>(), &replica.name))
}

/// Clears away what an earlier revision has begun and this one does not want.
pub fn tidy(seen: &Observed, set: &Workload, moves: &Moves) -> Reading<Next> {
    let stock = Stock::read(seen, set)?;
    finish!(rebind::tidy(stock));
    finish!(renew_empty_claims(stock, moves)?);
    Ok(copies::tidy(stock, &fit::replicas(seen, set, moves)?))
}

/// A claim that waits for a volume of another class than its template's has no data, and may wait for ever.
fn renew_empty_claims(stock: Stock, moves: &Moves) -> Reading<Next> {
    let (seen, set) = (stock.seen, stock.owner);
    if !moves.copies() {
        return Ok(Next::Done);
    }
    for used in set.claims(seen)? {
        let goal = moves.goals.get(used.template.name());
        let class = goal.and_then(|goal| goal.class.as_deref());
        if used.claim.volume().is_empty() && class.is_some_and(|class| class != used.claim.class())
        {
            let words = format!(
                "delete the claim {}, which never had a volume",
                used.claim.name()
            );
            return Ok(Next::write(
                Write::delete_unchanged(used.claim, "Background"),
                words,
            ));
        }
    }
    let waiting = stock
        .pods
        .iter()
        .filter(|pod| pod.is_controlled_by(set) && pod.is_active() && pod.node().is_none());
    let absent = claims::absent(seen, set, waiting.filter_map(|pod| set.ordinal_of(pod)))?;
    if let Some(claim) = absent
        .iter()
        .find(|claim| stock.claim(claim.name()).is_some())
    {
        return Ok(stock.wait(format!("the claim {} has yet to go", claim.name())));
    }
    Ok(Next::writes(
        absent.iter().map(claims::create),
        "create the claims that its pending pods lack",
    ))
}

/// Moves the claims of scaled-down ordinals, one replica at a time.
pub fn move_idle(seen: &Observed, set: &Workload, work: Work) -> Reading<Next> {
    let stock = Stock::read(seen, set)?;
    let replicas = fit::replicas(seen, set, work.moves)?;
    let Some(replica) = replicas.first() else {
        return Ok(Next::Done);
    };
    if set.ordinals().contains(&replica.ordinal) {
        return Ok(stock.wait(format!("the claims of {} have yet to move", replica.name)));
    }
    finish!(replica.create_copies(stock));
    stages::told_with(stock, work.moves, last_copy(stock, work, replica)?)
}
