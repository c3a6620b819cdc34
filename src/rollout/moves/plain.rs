//! Moves a claim that Git writes itself, while the pods that mount it are down.
//!
//! Their controllers would replace them at once, so the claim is deleted first, and the last copy
//! reads the old volume through the claim that keeps it.

use serde_json::{Value, json};

use super::{
    Goal, Moves, copies,
    exchange::{self, Exchange, Opening},
    fit::{self, Misfit, Replica},
    hold::{self, Work},
    is_trace,
    mover::{Job, Pass},
    place::Place,
    replicas,
    stock::Stock,
    volumes::{self, Volume},
};
use crate::model::{
    LabelPatch,
    fields::{self, CLAIMS},
    guard::CAPTURE,
    labels,
    prelude::*,
};

/// Whether a claim has to be copied to become its manifest.
pub fn must_move(live: &Claim, manifest: &Claim, goal: &Goal) -> bool {
    fit::successor(live, &manifest["spec"], goal).is_some()
}

/// Whether a move of the claim has left anything behind. A sync may have no permission to list claims.
pub fn has_begun(seen: &Observed, manifest: &Object) -> Reading<bool> {
    let claims = Halt::catch(seen.claims(manifest.namespace()))?.unwrap_or_default();
    Ok(claims
        .iter()
        .any(|claim| is_trace(claim, manifest.as_workload())))
}

/// The claim as a replica of its own, unless it fits.
pub(super) fn replica<'a>(
    stock: Stock<'a>,
    manifest: &Object,
    moves: &Moves,
) -> Option<Replica<'a>> {
    let claim = stock.claim(manifest.name())?;
    let spec = fit::successor(claim, &manifest["spec"], moves.goals.get(claim.name())?)?;
    Some(Replica {
        name: claim.name().to_owned(),
        ordinal: 0,
        misfits: vec![Misfit {
            claim,
            spec,
            annotations: manifest.annotations(),
        }],
    })
}

/// The spec of the newest pod that mounts the claim, which tells where the next ones will run.
pub(super) fn model<'a>(stock: Stock<'a>, claim: &Claim) -> &'a Value {
    let pods = stock.mounting(claim).into_iter();
    let newest = pods.max_by_key(|pod| {
        (
            hold::comes_back(pod),
            pod["metadata"]["creationTimestamp"].time(),
        )
    });
    newest.map_or(&Value::Null, |pod| &pod["spec"])
}

/// The steps up to the hold.
pub fn next(seen: &Observed, work: Work, manifest: &Object) -> Reading<Next> {
    let Some(stock) = work.stock(seen)? else {
        return Ok(Next::Done);
    };
    let replica = replica(stock, manifest, work.moves);
    finish!(copies::tidy(stock, replica.as_slice()));
    let Some(replica) = &replica else {
        return Ok(Next::Done);
    };
    let misfit = &replica.misfits[0];
    let mut writers = stock.writers(misfit.claim).into_iter();
    let beside = writers.find(|pod| pod.phase() == "Running");
    let model = model(stock, misfit.claim);
    finish!(replicas::warm_copy(
        stock, work.moves, replica, beside, model
    )?);
    finish!(Next::from(closed_gate(stock, work, misfit.claim)?));
    finish!(replicas::freshen(stock, replica)?);
    let opening = Opening::Undecided(Place::of(beside, model).node);
    let keeper = exchange::keeper(stock, misfit, opening, work.manager);
    Ok(exchange::open(&[keeper], &replica.name))
}

fn closed_gate(stock: Stock, work: Work, claim: &Claim) -> Reading<Option<Wait>> {
    match (kept_up(stock, claim)?, &work.member.terms.permit) {
        (None, Some(permit)) => permit.wait(stock.seen),
        (wait, _) => Ok(wait),
    }
}

/// Once the claim is deleted all its pods have to go, so each budget must allow that of all at once.
pub(super) fn kept_up(stock: Stock, claim: &Claim) -> Reading<Option<Wait>> {
    let (seen, id) = (stock.seen, stock.owner.id());
    if let Some(wait) = volumes::obstructed(stock, claim) {
        return Ok(Some(wait));
    }
    let mut pods = stock.writers(claim);
    pods.retain(|pod| pod.is_active());
    if let Some(pod) = pods.iter().find(|pod| !hold::comes_back(pod)) {
        let cause = format!(
            "it moves once {} has ended, which nothing would start again",
            pod.name()
        );
        return Ok(Some(Wait::new(id, cause).with_reason(Reason::ClaimShared)));
    }
    for budget in seen.list(&Kind::BUDGET, claim.namespace())? {
        let selector = labels::selector(&budget["spec"]["selector"]);
        let covered = pods
            .iter()
            .filter(|pod| pod.is_ready() && selector.matches(&pod.labels()));
        let allowed = budget["status"]["disruptionsAllowed"].number();
        let needed = covered.count();
        if usize::try_from(allowed).is_ok_and(|allowed| allowed < needed) {
            let cause = format!(
                "its {needed} pods have to stop together, and the budget {} allows {allowed}",
                budget.name()
            );
            let finding = Reason::BudgetExhausted.finding(cause).on(id);
            return Ok(Some(
                finding.remedy("loosen the budget for the move").into(),
            ));
        }
    }
    let answers = all(pods.iter().map(|pod| seen.dry_run(Write::evict(pod))))?;
    let wait =
        Wait::new(id, "one of its pods cannot be evicted").with_reason(Reason::EvictionRefused);
    let refusal = answers.into_iter().find_map(Result::err);
    Ok(refusal.map(|refusal| wait.because([refusal.message.clone()])))
}

/// Takes the claim's pods down and copies what has changed, until the exchange has its outcome.
pub(super) fn last_copy<'a>(stock: Stock<'a>, work: Work, exchange: Exchange<'a>) -> Reading<Next> {
    let copy = exchange.copy(stock).filter(|copy| !copy.is_terminating());
    let Some(copy) = copy.filter(|copy| !copies::has_failed(copy)) else {
        return Ok(exchange.choose_original("its copy has failed"));
    };
    if work.is_paused(stock) || !work.moves.copies() {
        return Ok(exchange.choose_original("its move is paused or no longer wanted"));
    }
    let old = Volume::read(stock, exchange.kept.volume())?;
    finish!(old.retain());
    if let Some(claim) = exchange.original(stock) {
        if !claim.is_terminating() {
            // The gates are asked again, since the exchange may be older than a crash.
            if let Some(wait) = closed_gate(stock, work, claim)? {
                return Ok(exchange.choose_original(&wait.finding.cause));
            }
            finish!(hold::hold(claim));
            let words = format!(
                "delete the claim {}, so that no pod starts on it",
                claim.name()
            );
            return Ok(Next::write(
                Write::delete_unchanged(claim, "Background"),
                words,
            ));
        }
        finish!(hold::take_writers_down(stock, claim)?);
    }
    finish!(old.bind(exchange.kept)?);
    let job = Job {
        replica: exchange.name(),
        pass: Pass::Last(exchange.kept.uid().to_owned()),
        pairs: vec![(exchange.kept, copy)],
        place: Place {
            node: exchange.node(),
            model: (exchange.original(stock)).map_or(&Value::Null, |claim| model(stock, claim)),
        },
        mover: &work.moves.mover,
    };
    finish!(job.run(stock)?);
    if !copy.is_bound() {
        return Ok(stock.wait(format!("the claim {} is not bound yet", copy.name())));
    }
    Ok(exchange.choose_copy(copy))
}

pub const OWN: &str = "leave its fields to its manifest";

/// A field that the claim was created with could otherwise neither change nor go without force.
pub fn leave_fields(claim: &Object) -> Next {
    let entries = fields::entries(claim).iter();
    let others: Vec<_> = entries
        .filter(|entry| entry["manager"] != CLAIMS)
        .cloned()
        .collect();
    let patch = json!({"metadata": {"managedFields": fields::for_patch(&others)}});
    Next::writes(
        fields::has_manager(claim, CLAIMS).then(|| Write::patch_unchanged(claim, patch)),
        OWN,
    )
}

pub const HAND_BACK: &str = "give it the metadata and the owners of the captured update";

/// The mark of the capture goes last, so it tells that this is not done.
pub fn hand_back(live: &Claim, captured: &Claim) -> Next {
    if live
        .annotation(CAPTURE)
        .is_none_or(|digest| captured.annotation(CAPTURE) != Some(digest))
    {
        return Next::Done;
    }
    let [present, wanted] = [live, captured].map(|claim| exchange::heritage(claim, ""));
    let [labels, annotations] = ["labels", "annotations"].map(|field| {
        LabelPatch::between(
            &labels::read(&present[field]),
            &labels::read(&wanted[field]),
        )
    });
    let metadata = if labels.is_empty() && annotations.is_empty() {
        json!({"annotations": {CAPTURE: null}, "managedFields": fields::for_patch(fields::entries(captured))})
    } else {
        json!({"labels": labels, "annotations": annotations})
    };
    Next::write(
        Write::patch_unchanged(live, json!({"metadata": metadata})),
        HAND_BACK,
    )
}
