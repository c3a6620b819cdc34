//! The steps that exchange one object for its replacement, each with its test for done.

use std::fmt;

use serde_json::{Value, json};

use super::{classify, journal::Swap};
use crate::model::{
    fields::{self, FieldSet, SCRATCH},
    finding::list,
    next::Next,
    object::{Json, Kind, Object},
    observed::{Observed, Reading},
    request::Write,
    workload,
};

const RETENTION: &str = "persistentVolumeClaimRetentionPolicy";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Retain,
    Free,
    Orphan,
    Relabel,
    Create,
    Own,
    Adopt,
}

impl fmt::Display for Part {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Retain => "retain its claims when it is deleted",
            Self::Free => "free its claims of their owner",
            Self::Orphan => "delete it and keep its pods",
            Self::Relabel => "relabel its pods for the new selector",
            Self::Create => "create its replacement",
            Self::Own => "restore the ownership of its fields",
            Self::Adopt => "wait until it has adopted its pods",
        })
    }
}

/// What holds the object's name in the cluster.
#[derive(Clone, Copy)]
pub enum Standing<'a> {
    /// The old object, or another that is no replacement.
    Old(&'a Object),
    Terminating,
    Absent,
    Replaced(&'a Object),
}

impl Swap {
    pub fn standing<'a>(&self, seen: &'a Observed, manager: &str) -> Reading<Standing<'a>> {
        let Some(live) = seen.get(&self.old.target())? else {
            return Ok(Standing::Absent);
        };
        let is_replacement = || {
            fields::has_manager(live, manager)
                || fields::entries(live).iter().any(|it| {
                    it["manager"] == SCRATCH && FieldSet::of(it).holds(&["spec", "selector"])
                })
                || classify::structure(live) == classify::structure(&self.new)
        };
        Ok(match live {
            _ if live.is_terminating() => Standing::Terminating,
            // With nothing to exchange, an object only has to be put back as it was.
            _ if self.fields.is_empty() => Standing::Replaced(live),
            _ if live.uid() != self.old.uid() && is_replacement() => Standing::Replaced(live),
            _ => Standing::Old(live),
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

    pub fn next(&self, part: Part, seen: &Observed, manager: &str) -> Reading<Next> {
        let words = part.to_string();
        Ok(match (part, self.standing(seen, manager)?) {
            (Part::Retain, Standing::Old(live))
                if live["spec"][RETENTION]["whenDeleted"] == "Delete" =>
            {
                Next::write(
                    Write::patch(
                        live,
                        SCRATCH,
                        json!({"spec": {RETENTION: {"whenDeleted": "Retain"}}}),
                    ),
                    words,
                )
            }
            // A controller that is still at work under the old policy would claim the claims again.
            (Part::Retain, Standing::Old(live)) if !live.is_observed() => Next::wait(
                live.id(),
                "its controller has not seen that claims are to be retained",
            ),
            (Part::Free, Standing::Old(live)) => {
                let claims = seen.list(&Kind::CLAIM, live.namespace())?;
                Next::writes(claims.iter().filter_map(|claim| disown(claim, live)), words)
            }
            // This is the same reading in which the steps above held, so its version guards them.
            (Part::Orphan, Standing::Old(live)) => {
                Next::write(Write::delete_unchanged(live, "Orphan"), words)
            }
            (Part::Orphan, Standing::Terminating) => {
                Next::wait(self.old.id(), "the garbage collector is releasing its pods")
            }
            (Part::Relabel, _) if !self.relabel.is_empty() => {
                let mut orphans = self.orphans(seen, &Kind::POD, &self.old)?;
                if self.relabels_revisions {
                    orphans.extend(self.orphans(seen, &Kind::REVISION, &self.old)?);
                }
                orphans.retain(|it| self.relabel.would_change(&it.labels()));
                let patch = json!({"metadata": {"labels": self.relabel}});
                Next::writes(
                    orphans
                        .iter()
                        .map(|it| Write::patch(it, SCRATCH, patch.clone())),
                    words,
                )
            }
            (Part::Create, Standing::Absent) => {
                Next::write(Write::create(&self.new.portable(), SCRATCH), words)
            }
            (Part::Own, Standing::Replaced(live)) => Next::writes(put_back(live, &self.new), words),
            (Part::Adopt, _) => {
                let mut strays = self.orphans(seen, &Kind::POD, &self.new)?;
                strays.retain(|pod| !pod.is_terminating());
                match strays.as_slice() {
                    [] => Next::Done,
                    _ => Next::wait(
                        self.new.id(),
                        format!(
                            "it has not adopted {}",
                            list(strays.iter().map(|it| it.name()))
                        ),
                    ),
                }
            }
            _ => Next::Done,
        })
    }

    /// The ownerless pods or revisions that `workload` would adopt.
    fn orphans<'a>(
        &self,
        seen: &'a Observed,
        kind: &Kind,
        workload: &Object,
    ) -> Reading<Vec<&'a Object>> {
        let name = self.old.name();
        let is_named_for_it = |it: &Object| {
            if it.is(&Kind::POD) {
                workload::ordinal(name, it.name()).is_some()
            } else {
                it.name()
                    .rsplit_once('-')
                    .is_some_and(|(stem, _)| stem == name)
            }
        };
        let selected = seen.select(kind, self.old.namespace(), workload::selector(workload))?;
        Ok(selected
            .iter()
            .filter(|it| it.controller().is_none() && is_named_for_it(it))
            .collect())
    }

    /// The swap that brings the old object back, from wherever this one has got to.
    pub fn reversed(&self, standing: Standing) -> Self {
        let (old, fields) = match standing {
            Standing::Old(live) => (live.clone(), Vec::new()),
            Standing::Replaced(live) => (live.clone(), self.fields.clone()),
            Standing::Terminating | Standing::Absent => (self.new.clone(), self.fields.clone()),
        };
        let relabel = self.relabel.undo(&workload::template_labels(&self.old));
        Self {
            old,
            new: self.old.clone(),
            fields,
            relabel,
            relabels_revisions: self.relabels_revisions,
            stale_pods: Vec::new(),
        }
    }
}

fn disown(claim: &Object, set: &Object) -> Option<Write> {
    let owners = claim["metadata"]["ownerReferences"].items();
    let others: Vec<_> = owners
        .iter()
        .filter(|owner| owner["uid"] != set.uid())
        .collect();
    (others.len() < owners.len())
        .then(|| Write::patch_unchanged(claim, json!({"metadata": {"ownerReferences": others}})))
}

/// The write that ends the scratch manager's part in an object, if it has one. The server gives a
/// changed field to whoever changes it, so where the retention policy differs this takes two rounds.
pub fn put_back(live: &Object, model: &Object) -> Option<Write> {
    fields::has_manager(live, SCRATCH).then(|| {
        let restored = restored(live, model);
        let mut patch =
            json!({"metadata": {"managedFields": fields::for_patch(fields::entries(&restored))}});
        if restored["spec"] != live["spec"] {
            patch["spec"][RETENTION] = restored["spec"][RETENTION].clone();
        }
        Write::patch_unchanged(live, patch)
    })
}

/// `live` with the retention policy and the owners of `model`, and any owner that has come since.
pub fn restored(live: &Object, model: &Object) -> Object {
    let (scratch, mut entries): (Vec<Value>, Vec<Value>) = fields::entries(live)
        .iter()
        .cloned()
        .partition(|it| it["manager"] == SCRATCH);
    let borrowed = scratch
        .iter()
        .fold(FieldSet::default(), |all, it| all.union(FieldSet::of(it)));
    for original in fields::entries(model)
        .iter()
        .filter(|it| it["manager"] != SCRATCH && it["subresource"] != "status")
    {
        let present = entries
            .iter()
            .position(|it| fields::same_writer(it, original))
            .map(|at| entries.remove(at));
        let others = entries.iter().filter(|it| {
            !fields::entries(model)
                .iter()
                .any(|old| fields::same_writer(old, it))
        });
        let taken = others.fold(FieldSet::default(), |all, it| all.union(FieldSet::of(it)));
        let set = FieldSet::of(original)
            .minus(&taken)
            .union(present.as_ref().map(FieldSet::of).unwrap_or_default());
        entries.extend(fields::with_set(original, &set));
    }
    live.edit(|body| {
        body["metadata"]["managedFields"] = entries.into();
        let policy = &model["spec"][RETENTION]["whenDeleted"];
        if borrowed.holds(&["spec", RETENTION]) && !policy.text().is_empty() {
            body["spec"][RETENTION]["whenDeleted"] = policy.clone();
        }
    })
}
