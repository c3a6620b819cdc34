//! Backs off from an object that someone changes as often as repot restores it.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use crate::{
    model::{Effect, prelude::*},
    plan::{Followup, Plan},
};

/// How many repairs in a row are made at once.
const PROMPT: u32 = 3;
/// A repair that holds for this long ends the row.
const CALM: Duration = Duration::from_secs(20);
const LONGEST: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Fights(BTreeMap<ObjectId, Row>);

struct Row {
    repairs: u32,
    last: Instant,
    drift: Finding,
    /// Whether the object differs, and its repair is not due yet.
    is_put_off: bool,
}

impl Row {
    fn due(&self) -> Instant {
        let doublings = self.repairs.checked_sub(PROMPT);
        self.last
            + doublings.map_or(Duration::ZERO, |count| {
                LONGEST.min(Duration::from_secs(2 << count.min(10)))
            })
    }

    fn is_fight(&self) -> bool {
        self.is_put_off || self.repairs > PROMPT
    }
}

impl Fights {
    /// Takes out of a plan the repairs that are not due.
    pub fn temper(&mut self, plan: &mut Plan) {
        let put_off = self.temper_stages(&mut plan.stages);
        if let Followup::Finish { expected, .. } = &mut plan.followup {
            expected.retain(|object| !put_off.contains(&object.id()));
        }
    }

    /// Gives the objects whose repairs it has taken out.
    pub fn temper_stages(&mut self, stages: &mut [Vec<Task>]) -> BTreeSet<ObjectId> {
        let now = Instant::now();
        self.0
            .retain(|_, row| std::mem::take(&mut row.is_put_off) || now < row.last + CALM);
        let mut put_off = BTreeSet::new();
        for task in stages.iter().flatten() {
            let id = task.write.target.id();
            let Some(drift) = drift(task) else {
                self.0.remove(&id);
                continue;
            };
            let first = || Row {
                repairs: 0,
                last: now,
                drift: drift.clone(),
                is_put_off: false,
            };
            let row = self.0.entry(id.clone()).or_insert_with(first);
            row.drift.clone_from(drift);
            row.is_put_off = now < row.due();
            if row.is_put_off {
                put_off.insert(id);
            } else {
                (row.repairs, row.last) = (row.repairs + 1, now);
            }
        }
        for stage in stages {
            stage.retain(|task| !put_off.contains(&task.write.target.id()));
        }
        put_off
    }

    /// When a repair is due, or a fight is over.
    pub fn next_look(&self) -> Option<Instant> {
        let fights = self.0.values().filter(|row| row.is_fight());
        let times = fights.map(|row| {
            if row.is_put_off {
                row.due()
            } else {
                row.last + CALM
            }
        });
        // A time that has passed without a plan must not wake anyone again.
        times
            .min()
            .map(|time| time.max(Instant::now() + Duration::from_millis(500)))
    }

    pub fn is_due(&self) -> bool {
        self.0
            .values()
            .any(|row| row.is_put_off && row.due() <= Instant::now())
    }

    pub fn findings(&self) -> Vec<Finding> {
        const AGAIN: &str = "again after each repair, so repot restores it less and less often";
        const REMEDY: &str =
            "stop the other writer, take the field out of Git, or set repot.dev/conflicts: yield";
        let describe = |row: &Row| {
            let fight = row.drift.clone().with_reason(Reason::Fight).remedy(REMEDY);
            fight.with_cause(format!("{}, {AGAIN}", row.drift.cause))
        };
        let rows = self.0.values();
        rows.filter(|row| row.is_fight()).map(describe).collect()
    }
}

/// What makes a task a repair.
fn drift(task: &Task) -> Option<&Finding> {
    match &task.effect {
        Effect::Apply { drift, .. } => drift.as_deref(),
        Effect::Recreate(creation) => drift(creation),
        _ => None,
    }
}
