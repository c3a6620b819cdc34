//! Promise 1: no change leaves behind storage that a replica saw.
//!
//! It compares two forms of a workload as the server has them or would have them, so how a manifest
//! spelled the change does not matter.

use super::mounts::{Mount, Source, View};
use crate::model::{Volumes, ordinal, prelude::*};

const DETACH: &str = "or set repot.dev/volumes: detach to start on empty volumes";

/// What the author of a change has asked for by name.
#[derive(Clone, Copy)]
pub struct Consent {
    pub volumes: Volumes,
    /// Whether the replica count is written out.
    pub writes_replicas: bool,
}

/// The names of the volumes in which a workload keeps data.
pub fn volumes(workload: &Workload) -> Vec<&str> {
    let is_claim = |mount: &Mount| matches!(mount.source, Source::Claim(_) | Source::Template(_));
    let mounts = View::of(&[workload]).mounts.into_iter().filter(is_claim);
    let mut names: Vec<_> = mounts.map(|mount| mount.volume).collect();
    names.sort_unstable();
    names.dedup();
    names
}

/// The claims that can hold data: they have had a volume, and nobody has deleted them.
pub fn stored<'a>(seen: &'a Observed, namespace: &str) -> Reading<Vec<&'a Claim>> {
    let has_volume = |claim: &&Claim| !claim.volume().is_empty();
    let claims = seen.claims(namespace)?.iter();
    let lasting = claims.filter(|claim| !claim.is_terminating());
    Ok(lasting.filter(has_volume).collect())
}

pub fn mounts_any(workload: &Workload, claims: &[&Claim]) -> bool {
    let view = View::of(&[workload]);
    claims.iter().any(|claim| view.shows(claim))
}

/// The claims of which `old` sees something that none of `successors` does.
pub fn unseen<'a>(
    claims: &[&'a Claim],
    old: &Workload,
    successors: &[&Workload],
) -> Vec<&'a Claim> {
    let (before, after) = (View::of(&[old]), View::of(successors));
    let is_lost = |claim: &&Claim| before.lost(&after, |source| source.is(claim)).is_some();
    claims.iter().copied().filter(is_lost).collect()
}

/// Refuses a change that leaves storage behind without consent. With consent, it gives the notes.
pub fn check(
    seen: &Observed,
    old: &Workload,
    new: &Workload,
    consent: Consent,
) -> Reading<Vec<Finding>> {
    let (before, after) = (View::of(&[old]), View::of(&[new]));
    let detaches = consent.volumes == Volumes::Detach;
    let mut notes = Vec::new();
    if let Some((mount, volume)) = before.lost_inline(&after) {
        if !detaches {
            return Err(refuse(mount, &after, volume).into());
        }
        notes.push(Reason::StorageLeftBehind.finding(format!(
            "its data stays in {volume}, and is no longer at {}",
            mount.path
        )));
    }

    let (from, to) = (old.ordinals(), new.ordinals());
    let keeps_replicas = from.start == to.start && (from.end <= to.end || consent.writes_replicas);
    let stays = |mount: &Mount| mount.source == Source::Other || after.mounts.contains(mount);
    if volumes(old).is_empty() || (keeps_replicas && before.mounts.iter().all(stays)) {
        return Ok(notes);
    }
    let claims = stored(seen, old.namespace())?;
    let lost = unseen(&claims, old, &[new]);
    let first = lost
        .first()
        .and_then(|claim| before.lost(&after, |source| source.is(claim)));
    if let Some(mount) = first.filter(|_| !detaches) {
        return Err(refuse(mount, &after, &names(&lost)).into());
    }
    let stranded = stranded(&claims, old, new, consent);
    let deletes = new.deletes_claims_when_scaled();
    if !stranded.is_empty() && (deletes || !detaches) {
        return Err(refuse_stranding(&stranded, old, new, deletes).into());
    }
    let (moved, mut unmounted): (Vec<_>, Vec<_>) =
        lost.into_iter().partition(|claim| after.shows(claim));
    unmounted.extend(stranded);
    notes.extend((!unmounted.is_empty()).then(|| detached(&unmounted)));
    notes.extend((!moved.is_empty()).then(|| {
        Reason::StorageLeftBehind.finding(format!(
            "claims stay, and their data is no longer where its pods had it: {}",
            names(&moved)
        ))
    }));
    Ok(notes)
}

pub fn detached(claims: &[&Claim]) -> Finding {
    let cause = format!("claims stay, and no pod mounts them: {}", names(claims));
    Reason::StorageLeftBehind.finding(cause)
}

/// The claims of the replicas that go, unless that is a scale-down which Git writes out.
fn stranded<'a>(
    claims: &[&'a Claim],
    old: &Workload,
    new: &Workload,
    consent: Consent,
) -> Vec<&'a Claim> {
    let (from, to) = (old.ordinals(), new.ordinals());
    let templates = old.claim_templates();
    let stems: Vec<_> = templates
        .iter()
        .map(|claim| old.claim_stem(claim))
        .collect();
    let ordinal = |claim: &Claim| stems.iter().find_map(|stem| ordinal(stem, claim.name()));
    let has_data = |replica: i64| claims.iter().any(|claim| ordinal(claim) == Some(replica));
    let is_scale_down = consent.writes_replicas
        && to.end - to.start < from.end - from.start
        && to
            .clone()
            .all(|replica| from.contains(&replica) || has_data(replica));
    // A set that is scaled to zero still has its data, from its first ordinal on.
    let had = |replica: i64| {
        from.contains(&replica)
            || (from.is_empty() && from.start != to.start && replica == from.start)
    };
    let goes = |claim: &&Claim| ordinal(claim).is_some_and(|n| had(n) && !to.contains(&n));
    let going = claims.iter().copied().filter(goes);
    going.filter(|_| !is_scale_down).collect()
}

fn refuse_stranding(claims: &[&Claim], old: &Workload, new: &Workload, deletes: bool) -> Finding {
    let (from, to) = (old.ordinals(), new.ordinals());
    let (change, keep) = if from.start == to.start {
        let count = from.end - from.start;
        (
            format!(
                "its replicas would fall from {count} to {}, which is not written out",
                to.end - to.start
            ),
            format!("write spec.replicas: {count}, or the lower count that you mean"),
        )
    } else {
        (
            format!(
                "its ordinals would start at {} in place of {}",
                to.start, from.start
            ),
            format!("keep spec.ordinals.start: {}", from.start),
        )
    };
    let (fate, first) = if deletes {
        (
            ", and whenScaled: Delete would delete them",
            ", together with whenScaled: Retain",
        )
    } else {
        ("", "")
    };
    Reason::StorageLeftBehind
        .finding(format!(
            "{change}, so its pods would lose the volumes {}{fate}",
            names(claims)
        ))
        .remedy(format!("{keep}, {DETACH}{first}"))
}

/// `volumes` are the names of what the mount shows.
fn refuse(mount: &Mount, after: &View, volumes: &str) -> Finding {
    let Mount {
        volume,
        path,
        container,
        ..
    } = mount;
    let mut mounts = after.mounts.iter();
    let is_elsewhere = mounts.any(|other| other.source == mount.source);
    let (change, keep) = match (&mount.source, after.at(mount).next()) {
        (source, Some(other)) if other.source == *source => (
            format!("with another subPath at {path}"),
            match mount.sub_path.join("/") {
                whole if whole.is_empty() => "keep the mount without a subPath".to_owned(),
                part => format!("keep the subPath {part}"),
            },
        ),
        (Source::Template(_), _) if !is_elsewhere => (
            format!("without the claim template {volume} and its mount at {path} in {container}"),
            format!("set repot.dev/volumes: move if it is only renamed, keep the name {volume}"),
        ),
        (Source::Claim(claim), Some(_)) => (
            format!("since another volume would take the place of {claim} at {path}"),
            format!("keep the claim {claim} there"),
        ),
        (_, Some(_)) => (
            format!("since another volume would take the place of {volume} at {path}"),
            "keep that volume there".to_owned(),
        ),
        (_, None) => (
            format!("without the mount of {volume} at {path} in {container}"),
            "keep that mount".to_owned(),
        ),
    };
    let cause = format!("{change}, its pods would lose the volumes {volumes}");
    let remedy = format!("{keep}, {DETACH}");
    Reason::StorageLeftBehind.finding(cause).remedy(remedy)
}

/// Refuses a workload that takes the place of `old`, whose `claims` it does not see.
pub fn refuse_successor(old: &Workload, new: &Workload, claims: &[&Claim]) -> Finding {
    let kind = old.kind().name;
    let mut keep = if old.name() == new.name() {
        format!("keep it a {kind}, or mount those claims")
    } else {
        format!("keep the name {}", old.name())
    };
    if [old, new].iter().any(|workload| workload.is_set())
        && ![old, new]
            .iter()
            .any(|workload| workload.is(&Kind::DAEMON_SET))
    {
        let name = old.name();
        keep = format!(
            "set repot.dev/moved-from: {kind}/{name} with volumes: move and strategy: orphan to take the data along, {keep}"
        );
    }
    Reason::StorageLeftBehind
        .finding(format!(
            "it would serve volumes of its own, while the data stays with the {kind} {} in {}",
            old.name(),
            names(claims)
        ))
        .remedy(format!("{keep}, {DETACH}"))
}

fn names(claims: &[&Claim]) -> String {
    list(claims.iter().map(|claim| claim.name()))
}
