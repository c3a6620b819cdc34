//! The `ConfigMap`s and Secrets from which a render takes values.

use std::collections::BTreeMap;

use super::job::Job;
use crate::{
    cluster::Depth,
    model::{DataKind, DataRef, digest, labels, prelude::*, secret},
};

impl Job<'_> {
    /// The text under each key. One that may be absent, and is, has none.
    pub(super) fn data(&self, reference: &DataRef) -> Result<BTreeMap<String, String>, Finding> {
        let data = self.read_data(reference)?;
        if let Some(taken) = &mut *self.taken.borrow_mut() {
            taken.push((reference.clone(), digest(&data)));
        }
        Ok(data)
    }

    fn read_data(&self, reference: &DataRef) -> Result<BTreeMap<String, String>, Finding> {
        let target = reference.target(&self.renderer.sync.namespace);
        let invalid = |cause| Reason::InvalidSettings.finding(cause).on(target.id());
        let Some(cluster) = &self.renderer.home else {
            return Err(invalid("its values cannot be read without a cluster")
                .remedy("use `repot plan`, which reads it"));
        };
        let live = Self::wait(cluster.get(&target, Depth::Whole))?;
        let live = match live.map_err(|refusal| refusal.finding().on(target.id()))? {
            Some(live) => live,
            None if reference.optional == Some(true) => return Ok(BTreeMap::new()),
            None => {
                return Err(
                    invalid("the sync takes values from it, and it does not exist")
                        .remedy("create it, or mark the reference as optional"),
                );
            }
        };
        let text = |stored: String| {
            let bytes = match reference.kind {
                DataKind::ConfigMap => stored.into_bytes(),
                DataKind::Secret => secret::decode(&stored).unwrap_or_default(),
            };
            encoding_rs::UTF_8.decode(&bytes).0.into_owned()
        };
        let data = labels::read(&live["data"]).into_iter();
        Ok(data.map(|(key, stored)| (key, text(stored))).collect())
    }
}
