//! Turns an intent into its part in a journal.

use super::{
    Context, Journal, drive,
    intent::Intent,
    journal::{Member, PodWork, Swap, Terms},
    moves::Moves,
    preflight,
    restarts::{self, RestartRules},
    terms,
};
use crate::model::{Conflicts, Restart, Setting, Strategy, Volumes, prelude::*};

impl Intent<'_> {
    /// Also tells whether it needs a journal even if nothing is ordered around it.
    pub fn member(&self, seen: &Observed, context: &Context) -> Reading<(Member, bool)> {
        let (workload, policy, id) = (self.workload, self.policy, self.workload.id());
        let Context { open, manager, .. } = *context;
        let earlier = open.iter().find_map(|journal| journal.member(&id));
        let inherited = Journal::migrating(open, &id);
        let keeps_claims = match self.swap {
            Some(swap) => swap.keeps_pods,
            None => inherited.is_some_and(|member| member.updates_claims),
        };
        let is_set = workload.is_set();
        let is_orphan = keeps_claims || policy.strategy() == Strategy::Orphan;
        let updates_claims =
            is_set && is_orphan && matches!(policy.volumes, Volumes::Expand | Volumes::Move);
        let moves = self.moves(seen, earlier, is_orphan, context)?;
        let (old, new) = self
            .swap
            .map_or((workload, workload), |swap| (&swap.old, &swap.new));
        let changes_claims = updates_claims
            && preflight::claims(seen, &old.opened(), &new.opened(), moves.as_ref())?;
        let copies = moves.as_ref().is_some_and(Moves::copies);
        let terms = if self.may_restart || self.swap.is_some() || inherited.is_some() || copies {
            let earlier = earlier.map(|member| &member.terms);
            terms::of(seen, self, earlier, changes_claims, copies, manager)?
        } else {
            Terms::default()
        };
        let mut member = Member {
            target: workload.target(),
            manifest: self.applies.then(|| workload.clone()),
            forces: policy.conflicts == Conflicts::Force,
            swap: self.swap.cloned(),
            inherits: inherited.is_some(),
            restart: policy.restart,
            stale_pods: inherited.map_or_else(Vec::new, |member| member.stale_pods.clone()),
            updates_claims,
            pod_work: None,
            terms,
            moves,
        };
        if let (Some(swap), Some(own)) = (&mut member.swap, &member.terms.drives) {
            swap.new = drive::replacement(&swap.new, own, manager, self.applies);
        }
        if copies && !member.migrates() {
            member.pod_work = Some(PodWork::Restart);
        } else if is_set && self.may_restart && !member.migrates() {
            member.pod_work = self.pod_work(seen, &member.terms, earlier, changes_claims)?;
        }
        let has_terms = member.terms.holds_write || member.terms.drives.is_some();
        let has_work = changes_claims || member.pod_work.is_some() || member.moves.is_some();
        let needs_journal = member.migrates() || has_work || has_terms;
        if let Some((_, fault)) = member.terms.procedure.fault().filter(|_| needs_journal) {
            return Err(fault.into());
        }
        Ok((member, needs_journal))
    }

    fn moves(
        &self,
        seen: &Observed,
        earlier: Option<&Member>,
        is_orphan: bool,
        context: &Context,
    ) -> Reading<Option<Moves>> {
        let is_concerned = self.may_restart || self.swap.is_some() || earlier.is_some();
        let may_have_any = self.workload.is_set()
            || self.swap.is_some_and(Swap::is_rename)
            || earlier.is_some_and(|member| member.moves.is_some());
        if self.workload.is(&Kind::CLAIM) || !is_concerned || !may_have_any {
            return Ok(self.moves.cloned());
        }
        let is_wanted = is_orphan && self.policy.volumes == Volumes::Move;
        Moves::of_workload(seen, self, earlier, is_wanted, context)
    }

    /// What repot has to do to the pods of a set that does not migrate.
    fn pod_work(
        &self,
        seen: &Observed,
        terms: &Terms,
        earlier: Option<&Member>,
        changes_claims: bool,
    ) -> Reading<Option<PodWork>> {
        let rules = RestartRules::of(self.policy);
        // A roll is not over before its last pod has caught up.
        let goes_on = earlier
            .is_some_and(|earlier| earlier.evicts() && earlier.terms.drives.is_none())
            && terms.procedure.has(Setting::ReadyCommand);
        if rules.restart != Restart::Manual && (terms.drives.is_some() || goes_on) {
            return Ok(Some(PodWork::Restart));
        }
        let predicted = self.predicted.map(Workload::opened);
        let live = seen
            .workload(&self.workload.target())?
            .map(Workload::opened);
        let Some(current) = live.as_ref().or(predicted.as_ref()) else {
            return Ok(None);
        };
        let next = predicted.as_ref().unwrap_or(current);
        let due = Halt::catch(restarts::due(seen, current, next, rules))?.unwrap_or_default();
        Ok(match restarts::pod_work(&due, rules) {
            // Its claims are about to grow, and a file system may follow only at a restart.
            _ if changes_claims && rules.restart == Restart::All => Some(PodWork::Restart),
            // Once it is applied, the next plan sees whether a pod is still in its way.
            Some(PodWork::Mend) if changes_claims || predicted.is_some() => None,
            pod_work => pod_work,
        })
    }
}
