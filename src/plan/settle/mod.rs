//! Follows the objects that need no journal until they are healthy.

mod monitored;

use std::sync::Arc;

use super::{
    assessed::{Assessed, Verdict},
    spent::Spent,
};
use crate::{
    health,
    model::{Hints, Policy, WORKLOADS, marks, policy, prelude::*},
    operators::{self, Owned},
    rollout::{restarts::By, roll},
};

pub use monitored::{Diagnosis, Monitored, monitored};

pub struct Expected {
    manifest: Arc<Manifest>,
    policy: Policy,
    /// Whether the plan left it unfinished: it was paused, being deleted or recreated, or it was created with
    /// a count that the sync has yet to give up.
    is_unfinished: bool,
    spent: Option<Spent>,
    owned: Arc<Owned>,
}

#[derive(Default)]
pub struct Readiness {
    /// The objects that are not healthy yet, and what each needs.
    pub open: Vec<(ObjectId, Next)>,
    /// Whether an object has gone or is no longer paused, so that it needs a new plan.
    pub is_stale: bool,
    pub notes: Vec<Finding>,
    /// What the healthy objects were judged by.
    pub versions: Versions,
    /// The claims of the StatefulSets among those.
    pub claims: Versions,
}

impl Expected {
    pub(super) fn of(object: &Assessed, settings: &Settings) -> Option<Self> {
        // A sync whose own `GitSync` is in Git would wait for itself.
        let is_own = object.id()
            == Kind::GIT_SYNC
                .at(&settings.id.namespace, &settings.id.name)
                .id();
        let spent = match &object.verdict {
            Verdict::Spent(spent) => Some(spent.clone()),
            _ => None,
        };
        let has_status = health::has_status(&object.body)
            && spent.as_ref().is_none_or(Spent::is_open)
            && !is_own
            && marks::unchecked_health(&object.body).is_none()
            && object.owned.journals.is_empty();
        let needs_another_plan = object.is_held || matches!(object.verdict, Verdict::Recreate(_));
        (needs_another_plan || has_status).then(|| Self {
            manifest: object.manifest.clone(),
            is_unfinished: needs_another_plan
                || (object.live.is_none() && object.body != object.manifest.object),
            spent,
            owned: object.owned.clone(),
            policy: object.policy.clone(),
        })
    }

    /// The object and the workloads that it owns, if its health can change.
    fn judged(&self, seen: &Observed) -> Reading<Vec<Object>> {
        let manifest = &self.manifest.object;
        if !health::can_relapse(manifest) {
            return Ok(Vec::new());
        }
        let Some(live) = &seen.get(&manifest.target())?.map(Object::opened) else {
            return Ok(Vec::new());
        };
        let mut objects = vec![live];
        if live.kind().is_custom() {
            let children = operators::children(seen, live, &WORKLOADS)?;
            objects.extend(children.into_iter().map(|child| &child.0));
        }
        Ok(objects.into_iter().cloned().collect())
    }

    pub fn id(&self) -> ObjectId {
        self.manifest.object.id()
    }

    fn check(&self, seen: &Observed, settings: &Settings) -> Reading<Option<(Next, Vec<Finding>)>> {
        let manifest = &self.manifest.object;
        if let Some(spent) = &self.spent {
            let next = spent.check(seen, &manifest.target())?;
            return Ok(next.map(|next| (next, Vec::new())));
        }
        let Some(live) = &seen.get(&manifest.target())?.map(Object::opened) else {
            return Ok(None);
        };
        let hold = self
            .owned
            .hold
            .as_ref()
            .map_or(Ok(None), |permit| permit.wait(seen))?;
        let next = match policy::pause(live, Some(manifest), &settings.manager()).or(hold) {
            Some(wait) => Next::Wait(wait),
            None if self.is_unfinished && !live.is_terminating() => return Ok(None),
            None if live.kind().is_custom() && !live.is_terminating() => {
                return operators::verdict::check(seen, settings, live, &self.owned).map(Some);
            }
            None => roll::follow(seen, live, &self.policy, By::You)?,
        };
        let notes = if matches!(next, Next::Done) {
            health::notes(seen, live)?
        } else {
            Vec::new()
        };
        Ok(Some((next, notes)))
    }
}

pub fn readiness(
    seen: &Observed,
    expected: &[Expected],
    settings: &Settings,
) -> Reading<Readiness> {
    seen.hints.get_or_init(|| {
        Hints {
            known: (expected.iter())
                .map(|it| it.manifest.object.clone())
                .collect(),
            ..Hints::default()
        }
        .into()
    });
    let mut readiness = Readiness::default();
    all(expected.iter().map(|object| {
        match object.manifest.blaming(object.check(seen, settings))? {
            None | Some((Next::Replan, _)) => readiness.is_stale = true,
            Some((Next::Done, notes)) => {
                readiness.notes.extend(notes);
                for judged in object.judged(seen)? {
                    readiness.note_versions(seen, &judged)?;
                }
            }
            Some((next, _)) => readiness.open.push((object.id(), next)),
        }
        Ok(())
    }))?;
    Ok(readiness)
}

impl Readiness {
    fn note_versions(&mut self, seen: &Observed, judged: &Object) -> Reading<()> {
        self.versions.push(version(judged));
        if judged.is(&Kind::STATEFUL_SET) {
            let claims = Halt::catch(judged.as_workload().all_claims(seen))?;
            let claims = claims.into_iter().flatten();
            self.claims.extend(claims.map(|used| version(used.claim)));
        }
        Ok(())
    }
}

/// Objects, each with the `resourceVersion` that was judged.
pub type Versions = Vec<(Target, SmolStr)>;

fn version(object: &Object) -> (Target, SmolStr) {
    (object.target(), object.resource_version().into())
}
