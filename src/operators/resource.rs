//! What a revision does about one custom resource.

use super::{
    change::Change,
    lag::Lag,
    losses::Losses,
    migration::Migration,
    owned::{Owned, policy},
    procedure::{permit, undriven},
    shelter,
    survey::Survey,
    verdict,
};
use crate::{
    model::{Entry, Policy, Strategy, prelude::*},
    rollout::{Journal, permit::Permit},
};

pub struct Resource<'a> {
    pub written: &'a Manifest,
    /// The manifest as it is applied.
    pub body: &'a Object,
    pub live: Option<&'a Object>,
    /// What the revision makes of it, if it changes it.
    pub next: Option<&'a Object>,
    /// Whether a change only undoes drift.
    pub is_repair: bool,
    pub wave: i32,
}

impl Resource<'_> {
    /// Adds to what is stored of its workloads. `open` are the journals of earlier runs.
    pub fn plan(
        &self,
        seen: &Observed,
        settings: &Settings,
        open: &[Journal],
        mut owned: Owned,
    ) -> Reading<Owned> {
        match (self.live, self.next) {
            (None, Some(_)) => {
                let pending = owned.pending.get_or_insert_default();
                pending.since = seen.now()?.as_millisecond();
                pending.workloads.clear();
            }
            (Some(live), Some(next)) if live.portable() != next.portable() => {
                if let Some(permit) = owned.permit.as_ref().filter(|_| self.changes_spec())
                    && self.written.blaming(permit.wait(seen))?.is_some()
                {
                    owned.hold = Some(permit.clone());
                }
                if self.changes_spec() {
                    owned.notes = undriven(seen, settings, next)?;
                }
                if owned.hold.is_some() {
                    return Ok(owned);
                }
                let change = Change {
                    live,
                    next,
                    manifest: self.body,
                    is_repair: self.is_repair,
                };
                return self.written.blaming(change.prepare(seen, settings, owned));
            }
            _ => match Halt::catch(self.journals(seen, settings, open, &owned))? {
                Ok(journals) => owned.take_on(journals),
                Err(refusals) => owned.refusals = refusals,
            },
        }
        Ok(owned)
    }

    /// That of its change, from before the write until its operator has carried it out.
    pub fn permit(
        &self,
        seen: &Observed,
        settings: &Settings,
        owned: &Owned,
    ) -> Reading<Option<Permit>> {
        if let Some((live, next)) = self.live.zip(self.next).filter(|_| self.changes_spec()) {
            return permit(seen, settings, live, next);
        }
        let live = owned
            .pending
            .as_ref()
            .map_or(Ok(None), |_| seen.get(&self.body.target()))?;
        let Some(live) = live else { return Ok(None) };
        let Some(permit) = permit(seen, settings, live, live)? else {
            return Ok(None);
        };
        let verdict = Halt::catch(verdict::check(seen, settings, live, owned))?;
        Ok((!matches!(verdict, Ok((Next::Done, _)))).then_some(permit))
    }

    fn changes_spec(&self) -> bool {
        let both = self.live.zip(self.next).filter(|_| !self.is_repair);
        both.is_some_and(|(live, next)| live["spec"] != next["spec"])
    }

    /// What fails the revision, as far as that is known before it is applied.
    pub fn failures(
        &self,
        seen: &Observed,
        settings: &Settings,
        owned: &Owned,
    ) -> Reading<Vec<Finding>> {
        let mut failures = owned.refusals.clone();
        // A change may mend a loss.
        if let Some(live) = self
            .live
            .filter(|_| self.next.is_none() && !owned.members.is_empty())
        {
            let review =
                Losses::read(seen, settings, live, &owned.members, owned.pending.as_ref())?;
            let lost = review.failures.into_iter().chain(review.vanished);
            failures.extend(lost.map(|finding| self.written.blame(finding)));
        }
        Ok(failures)
    }

    /// What a change brings for its claims, and the forbidden changes that are foreseen in its sets.
    pub fn outlook(
        &self,
        seen: &Observed,
        settings: &Settings,
        owned: &Owned,
    ) -> Reading<Vec<Finding>> {
        let mut notes = Vec::from_iter(shelter::outlook(owned));
        if let Some(next) = self.next.filter(|_| self.live.is_some()) {
            let survey = Survey::read(seen, settings, next, owned.pending.as_ref())?;
            notes.extend(all(survey.lagging.iter().map(|lag| {
                Ok(foreseen(lag, &policy(seen, settings, lag.set, next)?))
            }))?);
            let unseen = survey.demand.unseen(seen, &survey.workloads)?;
            notes.extend(unseen.into_iter().filter_map(verdict::doubt));
        }
        let blamed = notes.into_iter().map(|note| self.written.blame(note));
        Ok(blamed.collect())
    }

    fn journals(
        &self,
        seen: &Observed,
        settings: &Settings,
        open: &[Journal],
        owned: &Owned,
    ) -> Reading<Vec<Journal>> {
        let Some(resource) = seen.get(&self.body.target())? else {
            return Ok(Vec::new());
        };
        let migration = Migration {
            seen,
            settings,
            survey: &Survey::read(seen, settings, resource, owned.pending.as_ref())?,
            open,
            wave: self.wave,
        };
        migration.journals(owned)
    }
}

fn foreseen(lag: &Lag, policy: &Policy) -> Finding {
    let (id, fields) = (lag.set.id(), lag.names());
    let (cause, unless) = match &lag.fields {
        Some(_) if !lag.is_unwritable => (
            format!("it changes {fields} of {id}, which Kubernetes forbids"),
            "unless its operator replaces the set",
        ),
        _ => (
            format!("it changes {fields} of {id}"),
            "unless its operator does that",
        ),
    };
    let failure =
        Reason::AwaitsOperator.finding(format!("{cause}; {unless}, the revision will fail"));
    match (policy.strategy(), lag.obstacle(policy, false)) {
        (Strategy::Ignore, _) => {
            Reason::AwaitsOperator.finding(format!("{cause}, and which may be ignored"))
        }
        // Most operators carry a label to their pods.
        _ if lag.is_unwritable => failure,
        (_, Some(Finding { remedy, .. })) => Finding { remedy, ..failure },
        (Strategy::Orphan, None) => Reason::AwaitsOperator
            .finding(format!("{cause}; {unless}, repot will, and keep its pods")),
        _ => failure.remedy("annotate it with repot.dev/strategy: orphan"),
    }
}

/// The entry of a custom resource, with what has become of its workloads.
pub fn remembered(seen: &Observed, settings: &Settings, entry: &Entry) -> Reading<Option<Entry>> {
    if !entry.target.kind.is_custom() {
        return Ok(None);
    }
    let Some(resource) = seen.get(&entry.target)? else {
        return Ok(None);
    };
    let review = Losses::read(
        seen,
        settings,
        resource,
        &entry.members,
        entry.pending.as_deref(),
    )?;
    Ok(Some(Entry {
        members: review.members,
        pending: review.pending.map(Box::new),
        ..entry.clone()
    }))
}
