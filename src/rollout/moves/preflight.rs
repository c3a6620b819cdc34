//! Refuses, before any write, a move that could not end well.

use super::{
    copies,
    exchange::{self, Opening},
    fit::{self, Replica},
    forecast::Outline,
    mover::{self, Job, Pass},
    place::Place,
    rebind,
    stock::{Stock, is_claim_of},
    volumes::{self, Volume},
};
use crate::{
    model::{
        Restart,
        fields::{CLAIMS, PODS},
        prelude::*,
    },
    rollout::{permissions::Right, restarts::By},
};

const KEEP: &str = "or set repot.dev/volumes: keep to change new claims only";

/// What its steps do in the namespace.
pub const RIGHTS: [Right; 7] = [
    ("create", "", "persistentvolumeclaims"),
    ("patch", "", "persistentvolumeclaims"),
    ("delete", "", "persistentvolumeclaims"),
    ("create", "", "pods"),
    ("patch", "", "pods"),
    ("delete", "", "pods"),
    ("create", "", "pods/eviction"),
];

fn refuse(cause: String, remedy: impl Into<String>) -> Reading<()> {
    Err(Reason::ClaimCannotFollow
        .finding(cause)
        .remedy(remedy)
        .into())
}

pub fn check(outline: &Outline) -> Reading<()> {
    let misfits = outline.replicas.iter().flat_map(|replica| &replica.misfits);
    let renamed = outline.rebindings.iter().map(|rebinding| rebinding.source);
    let mut claims: Vec<_> = misfits.map(|misfit| misfit.claim).chain(renamed).collect();
    claims.retain(|claim| claim.is_bound() && !claim.is_terminating());
    let checks = || {
        if claims.is_empty() {
            return Ok(());
        }
        restarts(outline)?;
        plain_claim(outline)?;
        all(claims.iter().map(|claim| volume(outline, claim))).map_err(only_first)?;
        names(outline)?;
        strangers(outline)?;
        let copies = outline
            .replicas
            .iter()
            .map(|replica| copy(outline, replica));
        all(copies).map(drop).map_err(only_first)
    };
    checks()
        .map_err(|halt| halt.map_findings(|finding| finding.on(outline.work.member.target.id())))
}

/// The replicas of a set fail alike.
fn only_first(halt: Halt) -> Halt {
    match halt {
        Halt::Refuse(mut findings) => findings.swap_remove(0).into(),
        ask @ Halt::Ask(_) => ask,
    }
}

/// A volume is free only between two pods, so nobody else can be left to restart them.
/// An operator chooses `OnDelete` to hand over before each restart, which an eviction would skip.
fn restarts(outline: &Outline) -> Reading<()> {
    let (set, restart) = (outline.stock.owner, outline.work.member.restart);
    let is_left = set.own_strategy()["type"] == "OnDelete";
    if set.is_set() && (restart == Restart::Manual || (is_left && restart != Restart::Auto)) {
        let by = match set.controller() {
            Some(_) if is_left => By::Operator,
            _ => By::You,
        };
        return refuse(
            format!(
                "a move has to restart its pods, and those restarts are left to {}",
                by.words()
            ),
            "set repot.dev/restart: auto, with repot.dev/approval: required to choose the moment",
        );
    }
    Ok(())
}

/// A set would make its claim anew from the template, and its replicas must move one at a time.
fn plain_claim(outline: &Outline) -> Reading<()> {
    let Stock { seen, owner, .. } = outline.stock;
    if !owner.is(&Kind::CLAIM) {
        return Ok(());
    }
    let sets = Halt::catch(seen.stateful_sets(owner.namespace()))?.unwrap_or_default();
    let Some(set) = sets.iter().find(|set| is_claim_of(set, owner.name())) else {
        return Ok(());
    };
    let cause = format!(
        "it is a claim of a template of {}, and moves only with that",
        set.id()
    );
    refuse(
        cause,
        "change the template under repot.dev/volumes: move, and leave the claim out of the manifests",
    )
}

fn volume(outline: &Outline, claim: &Claim) -> Reading<()> {
    let obstacles = volumes::obstacles(claim).into_iter();
    let held = list(obstacles.filter(|name| !volumes::PASSING.contains(name)));
    if !held.is_empty() {
        let cause = format!(
            "the finalizer {held} would keep the claim {} from making way",
            claim.name()
        );
        let finding = Reason::FinalizerHolds.finding(cause);
        return Err(finding
            .remedy("have the finalizer's owner remove it first")
            .into());
    }
    let trial = Volume::read(outline.stock, claim.volume()).and_then(|volume| {
        match outline.stock.seen.dry_run(volume.retention())? {
            Err(refusal) if !refusal.is_stale() => Err(refusal.finding().into()),
            _ => Ok(()),
        }
    });
    trial.map_err(|halt| {
        halt.map_findings(|finding| {
            let finding = finding.after("a move has to read and patch PersistentVolumes");
            match finding.reason {
                Reason::PermissionMissing => {
                    finding.remedy("bind the ClusterRole repot-move to the user that repot runs as")
                }
                _ => finding,
            }
        })
    })
}

fn names(outline: &Outline) -> Reading<()> {
    let (stock, work) = (outline.stock, outline.work);
    let trials = outline
        .rebindings
        .iter()
        .map(|rebinding| match stock.claim(&rebinding.name) {
            Some(claim) if rebinding.is_begun_by(claim) => Ok(()),
            Some(_) => Err(rebind::taken(rebinding).into()),
            None => try_creation(outline, rebinding.creation(stock.owner, work.manager)).map(drop),
        });
    all(trials).map(drop).map_err(only_first)
}

/// The quotas on claims are added up elsewhere.
fn try_creation<'a>(outline: &Outline<'a>, write: Write) -> Reading<Option<&'a Object>> {
    let name = write.target.name.clone();
    match outline.stock.seen.dry_run(write)? {
        Err(refusal) if refusal.code == 409 || refusal.is_quota() => Ok(None),
        Err(refusal) => Err(refusal
            .finding()
            .after(&format!("the claim {name} cannot be created"))
            .into()),
        Ok(answer) => Ok(Some(answer)),
    }
}

fn copy(outline: &Outline, replica: &Replica) -> Reading<()> {
    let (stock, work) = (outline.stock, outline.work);
    let mut copies = Vec::new();
    for misfit in &replica.misfits {
        let (name, copy) = (misfit.claim.name(), misfit.new_copy());
        if [&misfit.claim["spec"], &misfit.spec]
            .iter()
            .any(|spec| spec["volumeMode"] == "Block")
        {
            let cause = format!(
                "the claim {name} would have to be copied, and a raw block volume has no files"
            );
            return refuse(
                cause,
                format!("copy it with the database's own tools, {KEEP}"),
            );
        }
        if let Some(holder) = holder(stock, &copy)? {
            let cause = format!(
                "the claim {name} would have to be copied, and its volumeName is that of the claim {holder}"
            );
            return refuse(cause, "remove the volumeName, or name an unused volume");
        }
        if stock
            .claim(copy.name())
            .is_some_and(|other| copies::original_name(other).is_none())
        {
            return refuse(
                format!("the claim {} has the name of a copy", copy.name()),
                "delete it first",
            );
        }
        try_creation(
            outline,
            Write::create(
                &exchange::keeper(stock, misfit, Opening::Undecided(None), work.manager),
                CLAIMS,
            ),
        )?;
        let answer = try_creation(outline, Write::create(&copy, CLAIMS))?;
        // A copy that does not fit either would be copied again, without end.
        let goal = fit::Goal {
            class: Some(copy.class().to_owned()),
            ..fit::Goal::default()
        };
        let bound =
            answer.map(|answer| answer.edit(|body| body["spec"]["volumeName"] = "any".into()));
        if bound
            .is_some_and(|claim| fit::successor(claim.as_claim(), &misfit.spec, &goal).is_some())
        {
            let cause = format!(
                "admission would give the copy of {name} another class, size or access mode"
            );
            return refuse(cause, "write the values that it gives");
        }
        copies.push(copy);
    }
    mover(outline, replica, &copies)
}

/// The other claim that has, or is promised, the volume which a copy names.
fn holder<'a>(stock: Stock<'a>, copy: &Claim) -> Reading<Option<&'a str>> {
    if copy.volume().is_empty() {
        return Ok(None);
    }
    let volume = stock.seen.get(&Kind::VOLUME.at("", copy.volume()))?;
    let holder = volume.and_then(|volume| volume["spec"]["claimRef"]["name"].as_str());
    let is_in_passage = |name: &str| {
        let mut exchanges = stock.claims.iter().filter_map(exchange::Exchange::read);
        exchanges.any(|exchange| exchange.name() == name)
    };
    Ok(holder.filter(|name| *name != copy.name() && !is_in_passage(name)))
}

/// Where all pods stop at once, no gate can keep them up until another has left their claim.
fn strangers(outline: &Outline) -> Reading<()> {
    let swap = outline.work.member.swap.as_ref();
    let Some(swap) = swap.filter(|swap| !swap.keeps_pods) else {
        return Ok(());
    };
    for rebinding in &outline.rebindings {
        let mut pods = outline.stock.writers(rebinding.source).into_iter();
        if let Some(pod) = pods.find(|pod| !swap.old.runs(pod)) {
            let (claim, pod) = (rebinding.source.name(), pod.name());
            let cause = format!("the claim {claim} is to give up its volume, and {pod} mounts it");
            return refuse(cause, "remove that pod in an earlier commit");
        }
    }
    Ok(())
}

fn mover(outline: &Outline, replica: &Replica, copies: &[Claim]) -> Reading<()> {
    let (stock, mover) = (outline.stock, &outline.work.moves.mover);
    if mover.image.is_none() {
        let finding = Reason::MoverRefused
            .finding("its claims have to be copied, and repot does not know its own image");
        return Err(finding
            .remedy("give --mover-image, or moverImage in the GitSync")
            .into());
    }
    let job = Job {
        replica: &replica.name,
        pass: Pass::Last(String::new()),
        pairs: replica
            .misfits
            .iter()
            .map(|misfit| misfit.claim)
            .zip(copies)
            .collect(),
        place: Place::of(None, outline.model(replica)),
        mover,
    };
    // One mover at a time needs room in a quota.
    let has_room = stock
        .pods
        .iter()
        .any(|pod| mover::is_one(pod) && !pod.has_ended());
    match stock.seen.dry_run(Write::create(&job.pod(), PODS))? {
        Err(refusal) if refusal.code != 409 && !(refusal.is_quota() && has_room) => {
            let remedy = "allow that pod in an earlier commit: it runs as root, within the baseline Pod Security Standard";
            let finding = Reason::MoverRefused.finding(format!(
                "the pod that copies its data is refused: {}",
                refusal.message
            ));
            Err(finding.remedy(remedy).into())
        }
        _ => Ok(()),
    }
}
