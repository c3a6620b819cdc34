//! A run's waits: for the cluster, and for its turn among the syncs.

use std::time::{Duration, Instant};

use super::{ECHO, Run, Stop};
use crate::{
    cluster::{Queue, Trouble},
    model::{Outcome, prelude::*},
};

impl Run<'_> {
    /// Tells whether an object has drifted, which also ends the pause. It lasts longer than the last look took,
    /// whose `cost` the controllers have to share with it.
    pub(super) async fn pause(
        &mut self,
        waits: Vec<Wait>,
        cost: Duration,
        queue: Queue,
    ) -> Result<bool, Stop> {
        let awaits_person = self.executor.progress.waits_for(&waits);
        if let Some(stop) = verdict(&waits) {
            return Err(stop);
        }
        self.tell_of_gate(&waits);
        let progress = &*self.executor.progress;
        self.turn.take_if(|turn| {
            turn.queue != Queue::Reconcile || progress.idle() > Duration::from_secs(1)
        });
        if awaits_person && progress.idle() > ECHO {
            let outcome = Outcome::AwaitingPerson(vec![waits[0].finding.clone()]);
            (self.engine.events)(Event::AwaitsPerson(self.conclusion(outcome)));
        }
        let Some(left) = self.engine.settings.timeout.checked_sub(progress.idle()) else {
            return Err(Stop::Stalled(waits));
        };
        // Another runner's Lease must be seen to expire soon after it does.
        let is_contended = waits.iter().any(|wait| {
            wait.finding
                .object
                .as_ref()
                .is_some_and(|id| id.kind == Kind::LEASE.name)
        });
        let longest = if is_contended {
            left.min(Duration::from_millis(500))
        } else {
            left
        };
        if !waits.is_empty() {
            (self.engine.events)(Event::Waiting(waits));
        }
        let time = progress.pause().max(cost.min(ECHO)).min(longest);
        let is_exposed = self.executor.is_exposed;
        let pause = async {
            // Pods without their controller wait for no other sync, as a read of the drift would.
            if is_exposed {
                tokio::time::sleep(time).await;
            }
            !is_exposed && self.engine.drifts_within(time).await
        };
        let pause_unless_ended = self.interrupt.wait.run_until_cancelled(pause);
        let has_drifted = pause_unless_ended.await.ok_or(Stop::Interrupted)?;
        if self.turn.is_none() && !is_exposed {
            self.take_turn(queue).await?;
        }
        Ok(has_drifted)
    }

    fn tell_of_gate(&self, waits: &[Wait]) {
        let mut findings = waits.iter().map(|wait| &wait.finding);
        let gate = findings.find(|finding| finding.reason.is_of_the_database());
        let gate = gate.filter(|_| self.executor.progress.idle() > ECHO);
        if gate.is_some() || !waits.iter().any(|wait| wait.for_person) {
            (self.engine.events)(Event::Gate(self.render.revision.clone(), gate.cloned()));
        }
    }

    pub(super) async fn take_turn(&mut self, queue: Queue) -> Result<(), Stop> {
        let asked = Instant::now();
        let wait_for_turn = self
            .interrupt
            .wait
            .run_until_cancelled(self.engine.cluster.turn(queue));
        let turn = wait_for_turn.await;
        self.executor.progress.excuse(asked.elapsed());
        self.turn = Some(turn.ok_or(Stop::Interrupted)?);
        Ok(())
    }
}

/// Why the run ends at once, if it waits for nothing that time is likely to bring.
fn verdict(waits: &[Wait]) -> Option<Stop> {
    let has_failed = |wait: &&Wait| wait.finding.reason.is_failure();
    if !waits
        .iter()
        .all(|wait| wait.for_person || has_failed(&wait))
    {
        return None;
    }
    let failures = waits.iter().filter(has_failed);
    let failures: Vec<_> = failures.map(|wait| wait.finding.clone()).collect();
    if !failures.is_empty() {
        return Some(Trouble::Refused(failures).into());
    }
    // A hold may last for days. A sync begins another run when the change may go on.
    waits
        .iter()
        .any(Wait::is_hold)
        .then(|| Stop::Stalled(waits.to_vec()))
}
