//! Follows the objects that need no journal until they are healthy.

use super::{
    assess::{Assessed, Verdict},
    owned::{self, Owned},
};
use crate::{
    health,
    migrate::roll::{self, Policy},
    model::{
        annotations::{self, Restart, Strategy},
        finding::Finding,
        manifest::Manifest,
        next::Next,
        object::{Kind, ObjectId},
        observed::{Observed, Reading, all},
        settings::Settings,
    },
};

pub struct Expected {
    manifest: Manifest,
    strategy: Strategy,
    restart: Restart,
    /// Whether the plan left it unwritten, because it was paused or being deleted.
    is_held: bool,
    owned: Owned,
}

#[derive(Default)]
pub struct Standing {
    /// The objects that are not healthy yet, and what each needs.
    pub open: Vec<(ObjectId, Next)>,
    /// Whether an object has gone or is no longer paused, so that it needs a new plan.
    pub is_stale: bool,
    pub notes: Vec<Finding>,
}

impl Expected {
    pub(super) fn of(it: &Assessed, settings: &Settings) -> Option<Self> {
        // A sync whose own `GitSync` is in Git would wait for itself.
        let is_own = it.id()
            == Kind::GIT_SYNC
                .at(&settings.id.namespace, &settings.id.name)
                .id();
        let has_status = health::has_status(&it.body)
            && !matches!(it.verdict, Verdict::Spent)
            && !is_own
            && it.owned.journals.is_empty();
        (it.is_held || has_status).then(|| Self {
            manifest: it.manifest.clone(),
            is_held: it.is_held,
            owned: it.owned.clone(),
            strategy: it.options.strategy.unwrap_or(settings.strategy),
            restart: it.options.restart,
        })
    }

    pub fn id(&self) -> ObjectId {
        self.manifest.object.id()
    }

    fn check(&self, seen: &Observed, settings: &Settings) -> Reading<Option<(Next, Vec<Finding>)>> {
        let manifest = &self.manifest.object;
        let Some(live) = seen.get(&manifest.target())? else {
            return Ok(None);
        };
        let next = match annotations::pause(live, Some(manifest), &settings.manager()) {
            Some(pause) => Next::Wait(pause),
            None if self.is_held && !live.is_terminating() => return Ok(None),
            None if live.kind().is_custom() && !live.is_terminating() => {
                return owned::verdict::check(seen, settings, live, &self.owned).map(Some);
            }
            None => {
                let policy = Policy {
                    restart: self.restart,
                    evicts: self.strategy == Strategy::Orphan,
                    stale_pods: &[],
                };
                roll::next(seen, live, policy)?
            }
        };
        let notes = if matches!(next, Next::Done) {
            health::notes(seen, live)?
        } else {
            Vec::new()
        };
        Ok(Some((next, notes)))
    }
}

pub fn standing(seen: &Observed, expected: &[Expected], settings: &Settings) -> Reading<Standing> {
    let checks = all(expected.iter().map(|it| {
        it.check(seen, settings)
            .map_err(|halt| halt.map_findings(|finding| it.manifest.blame(finding)))
    }))?;
    let mut standing = Standing::default();
    for (it, check) in expected.iter().zip(checks) {
        match check {
            None | Some((Next::Replan, _)) => standing.is_stale = true,
            Some((Next::Done, notes)) => standing.notes.extend(notes),
            Some((next, _)) => standing.open.push((it.id(), next)),
        }
    }
    Ok(standing)
}
