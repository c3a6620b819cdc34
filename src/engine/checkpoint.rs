//! Lets a controller that starts go on where the last one was, as if that had never stopped.
//!
//! A revision that was green, with nothing to note, leaves a checkpoint. It holds while the watches show every
//! object with the look that it had then, every claim unchanged, and all that has changed is healthy. Any doubt
//! leads to an ordinary round.

use super::{Engine, Provenance};
use crate::{
    model::{Checkpoint, Conclusion, Looks, Outcome, digest, prelude::*},
    observe::decide,
    plan::settle::{self, Versions},
    state::State,
};

/// A stored revision whose checkpoint has held.
pub struct Resumed {
    /// With the digest of its objects.
    render: (Revision, String),
    address: Option<(String, String)>,
    claims: Versions,
}

impl Engine {
    /// For the state of a revision that has just been found healthy, with objects and claims at these versions.
    pub(super) fn checkpoint(
        &self,
        state: &State,
        (versions, claims): (Versions, Versions),
    ) -> Option<Checkpoint> {
        let looks = state
            .inventory
            .looks()
            .map(|(_, look)| look.map(SmolStr::as_str));
        Some(Checkpoint {
            digest: self.digest_of(state, looks)?,
            versions,
            claims,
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
        let settings = format!("{:?}", self.settings);
        let revision = state.render.as_ref()?.revision.id();
        Some(digest(&(orders, settings, revision, looks)))
    }

    /// Follows the stored revision's objects from now on, if its checkpoint holds, and tells whether it does.
    pub async fn resume(&mut self, state: State) -> bool {
        let resumed = self.check(state).await;
        self.was_healthy = resumed.is_some();
        self.last = resumed.as_ref().map(|resumed| resumed.render.clone());
        *self.resumed.lock() = resumed;
        self.was_healthy
    }

    async fn check(&self, mut state: State) -> Option<Resumed> {
        let (detector, monitor) = self.detector.as_ref().zip(self.monitor.as_ref())?;
        let (checkpoint, render) = state.checkpoint.take().zip(state.render.as_ref())?;
        let targets = || state.inventory.entries().map(|entry| &entry.target);
        let looks = detector.recall(targets().collect()).await?;
        if self.digest_of(&state, looks.iter().map(|look| Some(&**look)))? != checkpoint.digest {
            return None;
        }
        let unvouched = Looks::new();
        let input = self.input(render, &state, &unvouched);
        let monitored = decide(&self.cluster, |seen| settle::monitored(seen, input));
        monitor.begin(&render.revision, monitored.await.ok()?, checkpoint.versions);
        (monitor.finds_all_well(self, &checkpoint.claims).await).then_some(())?;
        detector.expect(
            targets()
                .cloned()
                .zip(looks.into_iter().map(Some))
                .collect(),
        );
        Some(Resumed {
            render: (render.revision.clone(), render.digest_of_objects()),
            address: state.source.zip(state.reference),
            claims: checkpoint.claims,
        })
    }

    /// Gives the verdict on the revision that has been resumed, if it is this one and nothing has happened since.
    pub(super) async fn confirm(
        &self,
        render: &Render,
        provenance: Provenance<'_>,
    ) -> Option<Outcome> {
        let resumed = self.resumed.lock().take()?;
        let (detector, monitor) = self.detector.as_ref().zip(self.monitor.as_ref())?;
        let (revision, is_fallback) = (&render.revision, matches!(provenance, Provenance::State));
        let holds = Some(&resumed.render) == self.last.as_ref()
            && (is_fallback || provenance.address() == resumed.address)
            && !detector.has_changed().await
            && monitor.finds_all_well(self, &resumed.claims).await;
        let outcome = holds.then(|| Outcome::Healthy(render.objects().count()))?;
        // The source has yet to have its say.
        *self.resumed.lock() = Some(resumed).filter(|_| is_fallback);
        (self.events)(Event::Charts(render.charts()));
        (self.events)(Event::Accepted {
            revision: revision.clone(),
            overtaken: None,
        });
        (self.events)(Event::Concluded(Conclusion {
            revision: revision.clone(),
            is_fallback,
            outcome: outcome.clone(),
            notes: Vec::new(),
        }));
        Some(outcome)
    }
}
