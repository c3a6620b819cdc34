//! Follows the objects that need no journal until they are healthy.

use serde::Serialize;

use super::assess::{Assessed, Verdict};
use crate::{
    health,
    migrate::roll::{self, Policy},
    model::{
        annotations::{self, Options, Strategy},
        finding::Finding,
        manifest::Manifest,
        next::Next,
        object::ObjectId,
        observed::{Observed, Reading, all},
        settings::Settings,
    },
};

#[derive(Serialize)]
pub struct Expected {
    manifest: Manifest,
    strategy: Strategy,
    /// Whether the plan left it unwritten, because it was paused or being deleted.
    is_held: bool,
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
        let strategy = Options::of(&it.body).strategy.unwrap_or(settings.strategy);
        (it.is_held || (health::has_status(&it.body) && !matches!(it.verdict, Verdict::Spent)))
            .then(|| Self {
                manifest: it.manifest.clone(),
                is_held: it.is_held,
                strategy,
            })
    }

    fn check(&self, seen: &Observed, manager: &str) -> Reading<Option<(Next, Vec<Finding>)>> {
        let manifest = &self.manifest.object;
        let Some(live) = seen.get(&manifest.target())? else {
            return Ok(None);
        };
        let next = match annotations::pause(live, Some(manifest), manager) {
            Some(pause) => Next::Wait(pause),
            None if self.is_held && !live.is_terminating() => return Ok(None),
            None => {
                let policy = Policy {
                    restart: Options::of(manifest).restart,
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

pub fn standing(seen: &Observed, expected: &[Expected], manager: &str) -> Reading<Standing> {
    let checks = all(expected.iter().map(|it| {
        it.check(seen, manager)
            .map_err(|halt| halt.map_findings(|finding| it.manifest.blame(finding)))
    }))?;
    let mut standing = Standing::default();
    for (it, check) in expected.iter().zip(checks) {
        match check {
            None => standing.is_stale = true,
            Some((Next::Done, notes)) => standing.notes.extend(notes),
            Some((next, _)) => standing.open.push((it.manifest.object.id(), next)),
        }
    }
    Ok(standing)
}
