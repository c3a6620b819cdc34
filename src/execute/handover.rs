//! Runs a leader's handover-command, and not again while it may yet take effect.

use std::time::{Duration, Instant};

use super::{Executor, Tick};
use crate::{
    cluster::Trouble,
    model::{Command, End, prelude::*},
    observe::decide,
};

const AFTER_A_FAILURE: Duration = Duration::from_secs(15);

impl Executor<'_> {
    /// `wait` is that of the closed gate.
    pub(super) async fn hand_over(
        &mut self,
        subject: &ObjectId,
        command: Command,
        wait: Wait,
    ) -> Result<Tick, Trouble> {
        if let Some((again, wait)) = self.progress.handovers.get(&command)
            && Instant::now() < *again
        {
            return Ok(Tick::Waiting(wait.clone()));
        }
        let pod = &command.pod.name;
        let words = format!("have {pod} hand over");
        self.progress.wrote(subject, &words);
        (self.events)(Event::Acted(subject.clone(), words));
        let ran = self.client().exec(&command).await?;
        let (rest, wait) = if ran.end == End::Exit(0) {
            (self.settings.timeout, wait)
        } else {
            let failure = decide(self.cluster, |seen| {
                ran.finding(seen, &command, Reason::HandoverFailed)
            })
            .await?;
            let remedy = "mend the command, or hand over yourself";
            (
                AFTER_A_FAILURE,
                failure.remedy(remedy).on(subject.clone()).into(),
            )
        };
        self.progress
            .handovers
            .insert(command, (Instant::now() + rest, wait));
        Ok(Tick::Moved)
    }
}
