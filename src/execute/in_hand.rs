//! Sees a replica through its move. No plan is made and no run ends while one is held down, so the
//! timeout has to end the hold itself.

use std::time::Duration;

use super::{Executor, Tick, timeline};
use crate::{
    cluster::Trouble,
    model::prelude::*,
    observe::decide,
    rollout::{Journal, moves::hold::Work},
    state::Store,
};

/// The longest pause between two looks, since the replica is down for it.
const PACE: Duration = Duration::from_millis(250);

impl Executor<'_> {
    /// Follows up a step for the replica in hand. Gives the wait that it has to be left with, if any.
    pub(super) async fn tend(
        &mut self,
        store: &mut Store,
        index: usize,
        wait: Wait,
    ) -> Result<Option<Wait>, Trouble> {
        self.progress.waits_for(std::slice::from_ref(&wait));
        if self.progress.hold.get_or_insert_default().idle() > self.settings.timeout {
            let timeout = humantime::format_duration(self.settings.timeout);
            let why = wait
                .finding
                .clone()
                .after(&format!("no progress for {timeout}"));
            return Ok((!self.give_up(store, index, &why).await?).then_some(wait));
        }
        timeline::note_wait(store, index, Some(&wait));
        (self.events)(Event::Waiting(vec![wait]));
        self.publish_now_and_then(store, index).await?;
        tokio::time::sleep(self.progress.pause().min(PACE)).await;
        Ok(None)
    }

    /// A hold would keep a namespace from going. Its permissions go too, so this may be refused.
    pub(super) async fn abandon(&mut self, journal: &Journal) -> Result<(), Trouble> {
        for work in Work::all(journal) {
            let release = async {
                let next = decide(&self.client(), |seen| work.abandon(seen)).await?;
                self.take(&work.member.target.id(), next).await
            };
            match release.await {
                Err(Trouble::Refused(findings)) => {
                    (self.events)(Event::Warning(findings[0].clone()));
                }
                other => drop(other?),
            }
        }
        Ok(())
    }

    /// Tells whether the replica can still go back to its old volumes, which it then does.
    pub(super) async fn give_up(
        &mut self,
        store: &Store,
        index: usize,
        why: &Finding,
    ) -> Result<bool, Trouble> {
        let journal = &store.state.journals[index];
        let mut has_given_up = false;
        for work in Work::all(journal) {
            let next = decide(&self.client(), |seen| work.give_up(seen, why)).await?;
            has_given_up |= !matches!(self.take(&work.member.target.id(), next).await?, Tick::Done);
        }
        Ok(has_given_up)
    }
}
