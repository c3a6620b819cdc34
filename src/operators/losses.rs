//! What a custom resource has lost of the workloads, pods and volumes that it had.
//!
//! A record moves on only while nothing is lost, so a loss is found again by every later run.

use std::collections::BTreeMap;

use super::{
    owned::policy,
    survey::{children, is_child},
};
use crate::{
    health::rollout::Rollout,
    model::{
        OwnedWorkload, Pending, SetBefore, Strategy, Volumes, WORKLOADS,
        fields::{self, KEPT},
        prelude::*,
    },
};

const DETACH: &str = "or accept that with repot.dev/volumes: detach on the resource";
const EDIT: &str = "change the resource's manifest, if only by an annotation";

#[derive(Default)]
pub struct Losses {
    /// The records to keep.
    pub members: Vec<OwnedWorkload>,
    pub pending: Option<Pending>,
    /// The workloads that are absent, and that the operator may yet bring back.
    pub vanished: Vec<Finding>,
    pub failures: Vec<Finding>,
    pub notes: Vec<Finding>,
}

/// A resource, and the workloads that it owns now.
struct Family<'a> {
    seen: &'a Observed,
    settings: &'a Settings,
    resource: &'a Object,
    children: Vec<&'a Workload>,
}

impl Losses {
    pub fn read(
        seen: &Observed,
        settings: &Settings,
        resource: &Object,
        known: &[OwnedWorkload],
        pending: Option<&Pending>,
    ) -> Reading<Self> {
        let children = children(seen, resource, &WORKLOADS)?;
        let current = all(children.iter().map(|child| member(seen, resource, child)))?;
        let family = Family {
            seen,
            settings,
            resource,
            children,
        };
        let mut review = Self {
            pending: pending.cloned(),
            ..Self::default()
        };
        for known in known {
            let Ok(listed) = Halt::catch(seen.list(&known.target.kind, resource.namespace()))?
            else {
                review.members.push(known.clone());
                continue;
            };
            match listed
                .iter()
                .find(|live| live.target() == known.target && !live.is_terminating())
            {
                Some(live) => review.judge_present(&family, known, live.as_workload())?,
                None => review.judge_absent(&family, known),
            }
        }
        for (member, child) in current.into_iter().zip(&family.children) {
            if !child.is_terminating() && known.iter().all(|known| known.target != member.target) {
                review.members.push(member);
            }
        }
        review.judge_retired(&family)?;
        Ok(review)
    }

    pub fn has_vanished(&self, member: &OwnedWorkload) -> bool {
        let id = member.target.id();
        self.vanished
            .iter()
            .any(|finding| finding.object.as_deref() == Some(&id))
    }

    fn judge_present(
        &mut self,
        family: &Family,
        known: &OwnedWorkload,
        live: &Workload,
    ) -> Reading<()> {
        let (seen, settings, resource) = (family.seen, family.settings, family.resource);
        let mut now = member(seen, resource, live)?;
        if !live.is(&Kind::STATEFUL_SET) {
            self.members.push(now);
            return Ok(());
        }
        let rollout = Rollout::read(seen, live)?;
        let policy = policy(seen, settings, live, resource)?;
        let pending = self.pending.as_mut();
        if let Some(before) = pending.and_then(|pending| pending.sets.get_mut(live.name())) {
            before.has_lost_pods |= has_lost_pods(seen, &rollout, before)?;
            if before.has_lost_pods {
                let cause = "its pods were lost: its operator took them down together";
                let finding = Reason::PodsLost.finding(cause).on(live.id());
                if policy.strategy() == Strategy::Recreate {
                    self.notes.push(finding);
                } else {
                    self.failures
                        .push(finding.remedy(format!("check its data, and then {EDIT}")));
                }
            }
        }
        // Outside a change, one who deletes a claim of a set that stays means to renew that replica.
        let is_at_stake = self.pending.is_some() || known.uid != now.uid;
        let mut lost = lost_volumes(known, &now, live);
        if !lost.is_empty() {
            // A move keeps each old volume, or gives it to a claim of the set's new template.
            let claims = seen.claims(live.namespace())?;
            let has_moved = |name: &String| {
                let mut holders = claims
                    .iter()
                    .filter(|claim| claim.volume() == known.volumes[name]);
                holders.any(|claim| {
                    fields::has_manager(claim, KEPT) || now.volumes.contains_key(claim.name())
                })
            };
            lost.retain(|name| !has_moved(name));
        }
        if is_at_stake && !lost.is_empty() && policy.volumes != Volumes::Detach {
            let cause = format!(
                "its claims were lost, and its pods no longer have the volumes of {}",
                list(lost)
            );
            let remedy = format!("bind claims of those names to the old volumes, {DETACH}");
            let finding = Reason::ClaimsLost.finding(cause);
            self.failures.push(finding.remedy(remedy).on(live.id()));
            self.members.push(known.clone());
            return Ok(());
        }
        // The garbage collector may yet take the claims that name the former set as their owner.
        let owners = rollout.claims.iter().flat_map(|used| used.claim.owners());
        if owners.into_iter().any(|owner| owner["uid"] == known.uid) {
            now.uid.clone_from(&known.uid);
        }
        self.members.push(now);
        Ok(())
    }

    fn judge_absent(&mut self, family: &Family, known: &OwnedWorkload) {
        let is_succeeded = |pending| {
            known.volumes.is_empty() && family.newcomer(&known.target.kind, pending).is_some()
        };
        let is_meant = self.pending.as_ref().is_some_and(|pending| {
            is_succeeded(pending) || pending.dispensable.contains(known.target.name.as_str())
        });
        let was_there = |pending: &Pending| pending.workloads.contains_key(&known.uid);
        if let Some(pending) = self.pending.as_mut().filter(|_| is_meant) {
            pending.retired.push(known.clone());
        } else if self.pending.as_ref().is_some_and(was_there) || !family.can_spare(known) {
            let detach = match known.volumes.len() {
                0 => "",
                _ => ", and set repot.dev/volumes: detach",
            };
            let finding =
                Reason::PodsLost.finding(format!("it has vanished from {}", family.resource.id()));
            let remedy = format!(
                "have its operator create it again; or if it is meant to be gone, {EDIT}{detach}"
            );
            self.vanished
                .push(finding.remedy(remedy).on(known.target.id()));
            self.members.push(known.clone());
        }
    }

    fn judge_retired(&mut self, family: &Family) -> Reading<()> {
        let Some(pending) = &mut self.pending else {
            return Ok(());
        };
        let retired = std::mem::take(&mut pending.retired);
        let newcomer = family.newcomer(&Kind::STATEFUL_SET, pending);
        for known in retired {
            let is_back =
                |child: &&&Workload| child.target() == known.target && !child.is_terminating();
            // One that is back was not meant to go, and is judged as any other.
            if let Some(live) = family.children.iter().find(is_back) {
                self.members.retain(|member| member.target != known.target);
                self.judge_present(family, &known, live)?;
                continue;
            }
            let (id, claims) = (known.target.id(), list(known.volumes.keys()));
            let cause = format!("its operator has removed {id}, and no pod mounts {claims}");
            match newcomer {
                _ if claims.is_empty() => {}
                Some(new) if !family.detaches()? => {
                    let cause = format!("{cause}, while {} starts on empty volumes", new.id());
                    let remedy = format!("keep the old name, {DETACH}");
                    self.failures
                        .push(Reason::StorageLeftBehind.finding(cause).remedy(remedy));
                }
                _ => self.notes.push(
                    Reason::StorageLeftBehind
                        .finding(cause)
                        .remedy("delete those claims when they are not needed"),
                ),
            }
            if let Some(pending) = &mut self.pending {
                pending.retired.push(known);
            }
        }
        Ok(())
    }
}

impl Family<'_> {
    fn detaches(&self) -> Reading<bool> {
        let policy = policy(self.seen, self.settings, self.resource, self.resource)?;
        Ok(policy.volumes == Volumes::Detach)
    }

    /// Some operators add and remove stateless workloads of their own accord, and report on the whole.
    fn can_spare(&self, member: &OwnedWorkload) -> bool {
        let kind = &member.target.kind;
        *kind != Kind::STATEFUL_SET
            && self.resource.true_condition("Ready").is_some()
            && self.children.iter().any(|child| child.is(kind))
    }

    /// A workload that has come with the change.
    fn newcomer(&self, kind: &Kind, pending: &Pending) -> Option<&Workload> {
        self.children.iter().copied().find(|child| {
            child.is(kind)
                && !pending.workloads.contains_key(child.uid())
                && !pending.sets.contains_key(child.name())
        })
    }
}

/// A workload as it is now.
pub fn member(seen: &Observed, resource: &Object, live: &Workload) -> Reading<OwnedWorkload> {
    let mut volumes = BTreeMap::new();
    for used in live.claims(seen)? {
        let volume = used.claim.volume();
        if !volume.is_empty() && live.ordinals().contains(&used.ordinal) {
            volumes.insert(used.claim.name().to_owned(), volume.to_owned());
        }
    }
    Ok(OwnedWorkload {
        target: live.target(),
        uid: live.uid().to_owned(),
        volumes,
        is_owned: is_child(live, resource),
    })
}

/// The claims that no longer give a replica its volume, apart from those that a scale-down has passed.
fn lost_volumes<'a>(
    known: &'a OwnedWorkload,
    now: &OwnedWorkload,
    set: &Workload,
) -> Vec<&'a String> {
    let is_scaled_away = |claim: &str| {
        let mut parts = claim.rsplit('-');
        let ordinal = parts.next().and_then(|digits| digits.parse().ok());
        ordinal >= Some(set.ordinals().end)
    };
    let lost =
        (known.volumes.iter()).filter(|(claim, volume)| now.volumes.get(*claim) != Some(volume));
    lost.map(|(claim, _)| claim)
        .filter(|claim| !is_scaled_away(claim))
        .collect()
}

/// A roll too ends with none of the old pods. But it leaves the revisions, and a ready pod at all times.
fn has_lost_pods(seen: &Observed, rollout: &Rollout, before: &SetBefore) -> Reading<bool> {
    let set = rollout.set;
    let selected = set.selected(seen)?;
    let survives = |pod: &Pod| before.pods.contains(pod.uid()) && !pod.is_terminating();
    if before.pods.is_empty() || set.ordinals().is_empty() || selected.iter().any(survives) {
        return Ok(false);
    }
    if set.uid() != before.uid
        && let Some((name, uid)) = &before.revision
    {
        let revision = seen.metadata(&Kind::REVISION.at(set.namespace(), name))?;
        if revision.is_none_or(|revision| revision.uid() != uid) {
            return Ok(true);
        }
    }
    // Under `OnDelete` it may be a person who deletes them. Orphans may have the labels of the former set.
    let could_roll = before.pods.len() > 1 && set.ordinals().count() > 1;
    let is_on_delete = set.is_on_delete();
    if !could_roll
        || (is_on_delete && set.uid() == before.uid)
        || rollout.pods.values().any(|pod| pod.is_ready())
    {
        return Ok(false);
    }
    let pods = seen.pods(set.namespace())?;
    let mut named = pods.iter().filter(|pod| set.ordinal_of(pod).is_some());
    Ok(!named.any(|pod| survives(pod) || pod.is_ready()))
}
