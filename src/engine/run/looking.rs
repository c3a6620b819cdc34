//! A look at the objects that a run waits for, and what is remembered of it.

use super::Run;
use crate::{
    cluster::Trouble,
    model::prelude::*,
    observe::decide,
    plan::{self, settle::Expected},
    state::Store,
};

impl Run<'_> {
    /// Has `judge` judge the objects. What the same answers show, and no later look might, is stored
    /// whatever the judgement.
    pub(super) async fn look<T>(
        &self,
        store: &mut Store,
        expected: &[Expected],
        judge: impl Fn(&Observed) -> Reading<T>,
    ) -> Result<T, Trouble> {
        let (cluster, settings) = (&self.engine.cluster, &self.engine.settings);
        let inventory = &store.state.inventory;
        let (judgement, learnt) = decide(cluster, |seen| {
            let judgement = Halt::catch(judge(seen))?;
            let objects = expected.iter().map(Expected::id);
            Ok((judgement, plan::learnt(seen, inventory, objects, settings)?))
        })
        .await?;
        if !learnt.is_empty() {
            for next in learnt {
                let inventory = &mut store.state.inventory;
                inventory.enter(&next.target, |entry| entry.clone_from(&next));
            }
            store.save().await?;
        }
        judgement.map_err(Trouble::Refused)
    }
}
