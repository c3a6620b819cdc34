//! Lets a controller that starts go on where the last one was, as if that had never stopped.
//!
//! A revision that was green, with nothing to note, leaves a checkpoint. If the watches show every object
//! with the look that it had then, no plan could find anything new. Any doubt leads to an ordinary round.

use super::{Engine, Provenance};
use crate::{
    model::{Checkpoint, Conclusion, Looks, Outcome, digest, prelude::*},
    observe::decide,
    plan::settle::{self, Versions},
    state::State,
};

impl Engine {
    /// For the state of a revision that has just been found healthy, with objects at these versions.
    pub(super) fn checkpoint(&self, state: &State, versions: Versions) -> Option<Checkpoint> {
        let looks = state.inventory.entries().map(|entry| entry.look.as_deref());
        Some(Checkpoint {
            digest: self.digest_of(state, looks)?,
            versions,
        })
    }

    fn digest_of<'a>(
        &self,
        state: &State,
        looks: impl Iterator<Item = Option<&'a str>>,
    ) -> Option<String> {
        let is_at_rest =
            state.is_concluded && state.journals.is_empty() && state.permits.is_empty();
        let orders = self.orders.as_ref().filter(|_| is_at_rest)?;
        let looks: Vec<_> = looks.collect::<Option<_>>()?;
        let (program, settings) = (env!("CARGO_PKG_VERSION"), format!("{:?}", self.settings));
        let revision = state.render.as_ref()?.revision.id();
        Some(digest(&(program, orders, settings, revision, looks)))
    }

    /// Gives the outcome of a revision whose checkpoint holds, and follows its objects from now on.
    pub(super) async fn resume(
        &self,
        render: &Render,
        provenance: Provenance<'_>,
    ) -> Option<Outcome> {
        let (detector, monitor) = self.detector.as_ref().zip(self.monitor.as_ref())?;
        let mut state = self.state().await.ok()?;
        let checkpoint = state.checkpoint.take()?;
        if !provenance.is_branch_of(&state) || !state.render.as_ref()?.is_same(render) {
            return None;
        }
        let targets = state.inventory.entries().map(|entry| &entry.target);
        let looks = detector.recall(targets.collect()).await?;
        if self.digest_of(&state, looks.iter().map(|look| Some(&**look)))? != checkpoint.digest {
            return None;
        }
        let unvouched = Looks::new();
        let input = self.input(render, &state, &unvouched);
        let monitored = decide(&self.cluster, |seen| settle::monitored(seen, input));
        monitor.begin(&render.revision, monitored.await.ok()?, checkpoint.versions);
        if !monitor.finds_all_healthy(self).await {
            return None;
        }
        let targets = state.inventory.entries().map(|entry| entry.target.clone());
        detector.expect(targets.zip(looks.into_iter().map(Some)).collect());

        let (revision, outcome) = (&render.revision, Outcome::Healthy(render.objects().count()));
        self.tell_of(&[]);
        (self.events)(Event::Charts(render.charts()));
        (self.events)(Event::Accepted {
            revision: revision.clone(),
            overtaken: None,
        });
        (self.events)(Event::Concluded(Conclusion {
            revision: revision.clone(),
            is_fallback: false,
            outcome: outcome.clone(),
            notes: Vec::new(),
        }));
        Some(outcome)
    }
}
