//! The steps that exchange one workload for its replacement, each with its test for done.

use serde_json::{Value, json};

use super::{classify, journal::Swap, scratch};
use crate::model::{
    FieldSet, LabelPatch, RETENTION,
    fields::{self, SCRATCH},
    prelude::*,
};

/// While a DaemonSet's pod has this label, its successor may take the pod to be up to date.
const GENERATION: &str = "pod-template-generation";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Retain,
    Free,
    Delete,
    DeletePods,
    Relabel,
    Create,
    Own,
    Adopt,
}

/// What holds the object's name in the cluster.
#[derive(Clone, Copy)]
pub enum Occupant<'a> {
    /// The old object, or another that is no replacement.
    Old(&'a Workload),
    Terminating,
    Absent,
    Replaced(&'a Workload),
}

impl Swap {
    pub fn occupant<'a>(&self, seen: &'a Observed, manager: &str) -> Reading<Occupant<'a>> {
        let Some(live) = seen.workload(&self.old.target())? else {
            let new = seen.workload(&self.new.target())?;
            return Ok(new.map_or(Occupant::Absent, Occupant::Replaced));
        };
        // What an operator creates is what it wants, and it would win every further race too.
        let is_replacement = || {
            self.old.controller().is_some()
                || fields::has_manager(live, manager)
                || fields::entries(live).iter().any(|entry| {
                    entry["manager"] == SCRATCH && FieldSet::of(entry).holds(&["spec", "selector"])
                })
                || classify::structure(live) == classify::structure(&self.new)
        };
        Ok(match live {
            _ if live.is_terminating() => Occupant::Terminating,
            // With nothing to exchange, an object only has to be put back as it was.
            _ if self.fields.is_empty() => Occupant::Replaced(live),
            _ if self.is_rename() => Occupant::Old(live),
            _ if live.uid() != self.old.uid() && is_replacement() => Occupant::Replaced(live),
            _ => Occupant::Old(live),
        })
    }

    /// Whether someone has changed the old object since its replacement was built.
    pub fn is_outdated_by(&self, live: &Object) -> bool {
        let content = |object: &Object| {
            object
                .portable()
                .edit(|body| body["spec"].forget(RETENTION))
        };
        live.uid() != self.old.uid() || content(live) != content(&self.old)
    }

    /// Whether this swap has that part at all.
    pub fn has(&self, part: Part) -> bool {
        let is_set = self.old.is_set();
        match part {
            Part::Retain | Part::Free => is_set,
            Part::DeletePods => is_set && !self.keeps_pods,
            Part::Relabel => {
                !self.label_changes().is_empty()
                    && !self.old.is(&Kind::DEPLOYMENT)
                    && self.orphans_dependents()
            }
            Part::Adopt => self.keeps_pods,
            Part::Delete | Part::Create | Part::Own => true,
        }
    }

    pub fn words(&self, part: Part) -> &'static str {
        match part {
            Part::Retain => "retain its claims when it is deleted",
            Part::Free => "free its claims of their owner",
            Part::Delete if self.orphans_dependents() => "delete it and keep its pods",
            Part::Delete => "delete it with its pods",
            Part::DeletePods => "delete its pods and keep their claims",
            Part::Relabel if self.keeps_pods => "relabel its pods for the new selector",
            Part::Relabel => "relabel its revisions for the new selector",
            Part::Create => "create its replacement",
            Part::Own => "restore the ownership of its fields",
            Part::Adopt => "wait until it has adopted its pods",
        }
    }

    /// The garbage collector would take a StatefulSet's claims with its pods.
    fn orphans_dependents(&self) -> bool {
        self.keeps_pods || self.old.is_set()
    }

    fn label_changes(&self) -> LabelPatch {
        if self.old.is(&Kind::DAEMON_SET) {
            self.relabel.clone().with(GENERATION, None)
        } else {
            self.relabel.clone()
        }
    }

    /// The write that a pod or a revision still needs, if any.
    pub fn relabelling(&self, orphan: &Object) -> Option<Write> {
        let changes = self.label_changes();
        changes
            .would_change(&orphan.labels())
            .then(|| Write::patch(orphan, SCRATCH, json!({"metadata": {"labels": changes}})))
    }

    pub fn next(&self, part: Part, seen: &Observed, manager: &str) -> Reading<Next> {
        let words = self.words(part);
        Ok(match (part, self.occupant(seen, manager)?) {
            (Part::Retain, Occupant::Old(live)) if live.takes_claims_along() => {
                let patch = json!({"spec": {RETENTION: {"whenDeleted": "Retain"}}});
                Next::write(Write::patch(live, SCRATCH, patch), words)
            }
            // A controller that is still at work under the old policy would claim the claims again.
            (Part::Retain, Occupant::Old(live)) if !live.is_observed() => Next::wait(
                live.id(),
                "its controller has not seen that claims are to be retained",
            ),
            (Part::Free, Occupant::Old(live)) => {
                let claims = seen.claims(live.namespace())?;
                let free = |claim: &Claim| disown(claim, |owner| owner["uid"] == live.uid());
                Next::writes(claims.iter().filter_map(free), words)
            }
            // This is the same reading in which the steps above held, so its version guards them.
            (Part::Delete, Occupant::Old(live)) => {
                let propagation = if self.orphans_dependents() {
                    "Orphan"
                } else {
                    "Foreground"
                };
                Next::write(Write::delete_unchanged(live, propagation), words)
            }
            (Part::Delete, Occupant::Terminating) => Next::wait(
                self.old.id(),
                "the garbage collector has not finished with its pods",
            ),
            (Part::DeletePods, Occupant::Absent) => self.delete_pods(seen)?,
            (Part::Relabel, _) => {
                let mut orphans = self.orphans(seen, &Kind::POD, &self.old)?;
                if self.relabels_revisions {
                    orphans.extend(self.orphans(seen, &Kind::REVISION, &self.old)?);
                }
                Next::writes(
                    orphans.iter().filter_map(|pod| self.relabelling(pod)),
                    words,
                )
            }
            (Part::Create, Occupant::Absent) => {
                Next::write(Write::create(&self.new.portable(), SCRATCH), words)
            }
            (Part::Own, Occupant::Replaced(live)) => {
                Next::writes(scratch::put_back(live, &self.new), words)
            }
            // The Deployment's controller must know of a ReplicaSet before it could make its own.
            (Part::Adopt, Occupant::Replaced(live))
                if live.is(&Kind::REPLICA_SET) && !live.is_observed() =>
            {
                Next::wait(live.id(), "its controller has not seen it")
            }
            (Part::Adopt, _) => self.adoption(seen)?,
            _ => Next::Done,
        })
    }

    fn adoption(&self, seen: &Observed) -> Reading<Next> {
        let kind = if self.old.is(&Kind::DEPLOYMENT) {
            Kind::REPLICA_SET
        } else {
            Kind::POD
        };
        let mut strays = self.orphans(seen, &kind, &self.new)?;
        let is_former = |stray: &Object| self.new.former_ordinal_of(stray.as_pod()).is_some();
        strays.retain(|stray| stray.as_pod().is_active() && !is_former(stray));
        let names = list(strays.iter().map(|stray| stray.name()));
        let wait = Wait::new(self.new.id(), format!("it has not adopted {names}"));
        Ok((!strays.is_empty()).then_some(wait).into())
    }

    fn delete_pods(&self, seen: &Observed) -> Reading<Next> {
        // A scale-down hands a claim to its pod, and the replacement may want that ordinal again.
        let claims = self.new.claims(seen)?.into_iter();
        let wanted = claims.filter(|used| self.new.ordinals().contains(&used.ordinal));
        let freed: Vec<_> = wanted
            .filter_map(|used| disown(used.claim, |owner| owner["kind"] == "Pod"))
            .collect();
        if !freed.is_empty() {
            return Ok(Next::writes(freed, "free its claims of their pods"));
        }
        let pods = self.orphans(seen, &Kind::POD, &self.old)?;
        Ok(
            match Next::writes(
                pods.iter()
                    .filter(|pod| !pod.is_terminating())
                    .map(|pod| Write::delete(pod)),
                self.words(Part::DeletePods),
            ) {
                Next::Done if !pods.is_empty() => Next::wait(
                    self.old.id(),
                    format!(
                        "pods are terminating: {}",
                        list(pods.iter().map(|pod| pod.name()))
                    ),
                ),
                next => next,
            },
        )
    }

    /// The ownerless objects of a kind that `workload` would adopt.
    pub fn orphans<'a>(
        &self,
        seen: &'a Observed,
        kind: &Kind,
        workload: &Workload,
    ) -> Reading<Vec<&'a Object>> {
        // Of the controllers, only a StatefulSet's goes by names. Its revisions may be a neighbour's.
        let is_named_for_it = |object: &Object| match (self.old.is_set(), object.is(&Kind::POD)) {
            (false, _) => true,
            (true, true) => [&self.old, &self.new]
                .iter()
                .any(|set| set.ordinal_of(object.as_pod()).is_some()),
            (true, false) => object
                .name()
                .rsplit_once('-')
                .is_some_and(|(stem, _)| stem == self.old.name()),
        };
        let selected = seen.select(kind, self.old.namespace(), workload.selector())?;
        Ok(selected
            .iter()
            .filter(|object| object.controller().is_none() && is_named_for_it(object))
            .collect())
    }
}

fn disown(claim: &Claim, is_dropped: impl Fn(&Value) -> bool) -> Option<Write> {
    let owners = claim.owners();
    let others: Vec<_> = owners.iter().filter(|owner| !is_dropped(owner)).collect();
    (others.len() < owners.len())
        .then(|| Write::patch_unchanged(claim, json!({"metadata": {"ownerReferences": others}})))
}
