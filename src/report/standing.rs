//! Folds the stream of events into how a sync stands now.

use std::collections::BTreeMap;

use super::{brief, health, printable};
use crate::model::{
    event::{Event, Migration, Party},
    finding::Finding,
    health::{Health, Phase},
    manifest::Revision,
};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Standing {
    /// The newest revision of the source.
    pub attempted: Option<Revision>,
    /// The newest revision that was healthy.
    pub applied: Option<Revision>,
    /// `None` until the state has been read.
    pub migrations: Option<Vec<Migration>>,
    pub outages: BTreeMap<Party, Finding>,
    /// What is known of the attempted revision.
    verdict: Option<Health>,
    /// What is wrong with the revision that is enforced in its place.
    fallback: Option<Finding>,
}

impl Standing {
    pub fn show(&mut self, event: &Event) {
        match event {
            Event::Started(revision) => {
                (self.attempted, self.verdict) = (Some(revision.clone()), None);
            }
            Event::Held(revision, hold) => {
                (self.attempted, self.verdict) = (Some(revision.clone()), Some(hold.clone()));
            }
            Event::Accepted { .. } => (self.verdict, self.fallback) = (None, None),
            Event::Waiting(waits)
                if self.is_under_way() && !waits.iter().all(|it| it.for_person) =>
            {
                let wait = waits
                    .iter()
                    .find(|it| !it.for_person)
                    .map(|it| printable(&it.finding.headline()));
                self.verdict = wait.map(|it| Health::new(Phase::Reconciling, "Progressing", it));
            }
            Event::Overdue(problem) => {
                self.verdict = Some(Health::new(
                    Phase::Stalled,
                    "TimedOut",
                    printable(&brief(problem)),
                ));
            }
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
                    self.fallback = (!is_ready).then(|| Finding::new(cause));
                } else {
                    self.fallback.take_if(|_| is_ready);
                    self.verdict = Some(verdict);
                }
            }
            Event::Migrations(open) => self.migrations = Some(open.clone()),
            Event::Reachability(party, Some(problem)) => {
                drop(self.outages.insert(*party, problem.clone()));
            }
            Event::Reachability(party, None) => drop(self.outages.remove(party)),
            _ => {}
        }
    }

    /// A failure or a hold stands until there is another verdict, whatever is waited for in between.
    fn is_under_way(&self) -> bool {
        let is_open = |it: &Health| {
            it.phase == Phase::Ready || ["Progressing", "WaitingForYou"].contains(&&*it.reason)
        };
        self.attempted.is_some() && self.verdict.as_ref().is_none_or(is_open)
    }

    /// `None` while work has begun and nothing has come of it.
    pub fn health(&self) -> Option<Health> {
        let outage = |party, reason| {
            self.outages
                .get(&party)
                .map(|it| Health::new(Phase::Stalled, reason, printable(&brief(it))))
        };
        outage(Party::Cluster, "ClusterFailed")
            .or_else(|| outage(Party::Remote, "SourceFailed"))
            .or_else(|| self.verdict.clone())
    }

    /// What is wrong beside that which decides the health.
    pub fn side_problems(&self) -> impl Iterator<Item = &Finding> {
        [Party::Forge, Party::Webhook]
            .into_iter()
            .filter_map(|it| self.outages.get(&it))
            .chain(&self.fallback)
    }
}
