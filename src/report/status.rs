//! Folds the stream of events into how a sync stands now.

use std::collections::BTreeMap;

use super::{health, printable, relapse, stalled};
use crate::model::{Health, Migration, Outcome, Party, Phase, Relapse, Resolution, prelude::*};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct SyncStatus {
    /// The newest revision of the source.
    pub attempted: Option<Revision>,
    /// The newest revision that was healthy.
    pub applied: Option<Revision>,
    /// `None` until the state has been read.
    pub migrations: Option<Vec<Migration>>,
    /// `None` until a revision has been planned.
    pub charts: Option<Vec<Resolution>>,
    pub outages: BTreeMap<Party, Finding>,
    pub relapse: Relapse,
    /// What is known of the attempted revision.
    verdict: Option<Health>,
    /// What is wrong with the revision that is enforced in its place.
    fallback: Option<Finding>,
}

impl SyncStatus {
    pub fn show(&mut self, event: &Event) {
        if ends_relapse(event) {
            self.relapse = Relapse::default();
        }
        match event {
            Event::Started(revision) => {
                (self.attempted, self.verdict) = (Some(revision.clone()), None);
            }
            Event::Held(revision, hold) => {
                (self.attempted, self.verdict) = (Some(revision.clone()), Some(hold.clone()));
            }
            Event::Accepted { .. } => (self.verdict, self.fallback) = (None, None),
            Event::Waiting(waits)
                if self.is_under_way() && !waits.iter().all(|wait| wait.for_person) =>
            {
                let first = waits.iter().find(|wait| !wait.for_person);
                let wait = first.map(|wait| printable(&wait.finding.headline()));
                self.verdict =
                    wait.map(|cause| Health::new(Phase::Reconciling, "Progressing", cause));
            }
            // While the newest commit is refused, runs follow each other, and each waits for the last good one.
            Event::Waiting(waits) if self.is_refused() && self.fallback.is_none() => {
                self.fallback = waits.first().map(|wait| wait.finding.clone());
            }
            Event::Overdue(problem) => self.verdict = Some(stalled("TimedOut", problem)),
            Event::Concluded(conclusion) | Event::AwaitsPerson(conclusion) => {
                let verdict = health(conclusion);
                let is_ready = verdict.phase == Phase::Ready;
                if is_ready {
                    self.applied = Some(conclusion.revision.clone());
                }
                if conclusion.is_fallback {
                    let cause = format!(
                        "{}, the last that passed: {}",
                        conclusion.revision, verdict.message
                    );
                    self.fallback = (!is_ready).then(|| Reason::Unhealthy.finding(cause));
                } else {
                    self.fallback.take_if(|_| is_ready);
                    self.verdict = Some(verdict);
                }
            }
            Event::Relapsed(relapse) => self.relapse.clone_from(relapse),
            Event::Charts(charts) => self.charts = Some(charts.clone()),
            Event::Migrations(open) => self.migrations = Some(open.clone()),
            Event::Reachability(party, Some(problem)) => {
                drop(self.outages.insert(*party, problem.clone()));
            }
            Event::Reachability(party, None) => drop(self.outages.remove(party)),
            _ => {}
        }
    }

    fn is_refused(&self) -> bool {
        let verdict = self.verdict.as_ref();
        self.applied.is_some() && verdict.is_some_and(|verdict| verdict.reason == "NotApplied")
    }

    /// A failure or a hold stands until there is another verdict, whatever is waited for in between.
    fn is_under_way(&self) -> bool {
        let is_open = |health: &Health| {
            health.phase == Phase::Ready
                || ["Progressing", "WaitingForYou"].contains(&&*health.reason)
        };
        self.attempted.is_some() && self.verdict.as_ref().is_none_or(is_open)
    }

    /// `None` while work has begun and nothing has come of it.
    pub fn health(&self) -> Option<Health> {
        let relapse = relapse(&self.relapse).filter(|_| self.is_green());
        relapse.or_else(|| self.health_of_revision())
    }

    fn is_green(&self) -> bool {
        (self.health_of_revision()).is_some_and(|health| health.phase == Phase::Ready)
    }

    fn health_of_revision(&self) -> Option<Health> {
        let outage = |party, reason| Some(stalled(reason, self.outages.get(&party)?));
        outage(Party::Cluster, "ClusterFailed")
            .or_else(|| outage(Party::Remote, "SourceFailed"))
            .or_else(|| self.verdict.clone())
    }

    /// What is wrong beside that which decides the health.
    pub fn side_problems(&self) -> impl Iterator<Item = &Finding> {
        [
            Party::Forge,
            Party::Webhook,
            Party::Planner,
            Party::Receiver,
        ]
        .into_iter()
        .filter_map(|party| self.outages.get(&party))
        .chain(&self.fallback)
        .chain(self.relapse.findings.iter().filter(|_| !self.is_green()))
    }
}

/// Whether there is newer word on the enforced revision, or nobody follows its health any more.
fn ends_relapse(event: &Event) -> bool {
    match event {
        Event::Accepted { .. } => true,
        Event::Held(_, hold) => hold.phase == Phase::Paused,
        Event::Concluded(conclusion) => {
            !matches!(conclusion.outcome, Outcome::Failed { partial: false, .. })
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Conclusion, Wait};

    #[test]
    fn ill_health_decides_a_green_sync_and_is_named_beside_a_refused_commit() {
        let revision = || Revision::Content("a".to_owned());
        let verdict = |outcome, is_fallback| {
            Event::Concluded(Conclusion {
                revision: revision(),
                is_fallback,
                outcome,
                notes: Vec::new(),
            })
        };
        let refusal = Outcome::Failed {
            problems: Vec::new(),
            partial: false,
        };
        let relapse = Relapse {
            objects: 1,
            findings: vec![Reason::Unhealthy.finding("down")],
            is_stalled: false,
        };
        let mut status = SyncStatus::default();
        for (event, reason, beside) in [
            (verdict(Outcome::Healthy(1), false), "Healthy", 0),
            (Event::Relapsed(relapse), "Unhealthy", 0),
            (verdict(refusal, false), "NotApplied", 1),
            (verdict(Outcome::Healthy(1), true), "NotApplied", 0),
            (
                Event::Waiting(vec![Wait::from(Reason::Unhealthy.finding("down"))]),
                "NotApplied",
                1,
            ),
            (verdict(Outcome::Healthy(1), false), "Healthy", 0),
        ] {
            status.show(&event);
            let health = status.health().unwrap();
            let shown = (&*health.reason, status.side_problems().count());
            assert_eq!(shown, (reason, beside), "{event:?}");
        }
    }
}
