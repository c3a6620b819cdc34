//! What the server would make of a manifest, also where another write has to come first.

use super::{
    FieldSet,
    fields::{self, SCRATCH},
    json::{at, put},
    prelude::*,
};

const REPLICAS: &str = "spec.replicas";

/// Asks about applies to one object.
#[derive(Clone, Copy)]
pub struct Predictor<'a> {
    pub live: &'a Object,
    /// The object after the write that clears the way for the apply, if one has to.
    pub prepared: Option<&'a Object>,
    pub manager: &'a str,
}

impl<'a> Predictor<'a> {
    pub fn new(live: &'a Object, manager: &'a str) -> Self {
        Self {
            live,
            prepared: None,
            manager,
        }
    }

    /// The object that the apply meets.
    pub fn base(&self) -> &'a Object {
        self.prepared.unwrap_or(self.live)
    }

    /// What an apply of `manifest` would leave, or why the server would refuse it.
    ///
    /// A dry run cannot follow another. So for a prepared object the merge is made here, and the
    /// server validates it and fills in its defaults as a patch.
    pub fn apply<'s>(
        &self,
        seen: &'s Observed,
        manifest: &Object,
    ) -> Reading<Result<&'s Object, &'s Refusal>> {
        let answer = seen.dry_run(Write::apply(manifest, None, self.manager))?;
        let Some(prepared) = self.prepared else {
            return Ok(answer);
        };
        let merged = match answer {
            Ok(predicted) => predicted.clone(),
            Err(refusal) if refusal.may_be_of_the_merge() => fields::merged(prepared, manifest),
            Err(_) => return Ok(answer),
        };
        let outcome = merged.edit(|body| {
            FieldSet::dropped(prepared, manifest, self.manager).remove_from(body);
            if at(manifest, REPLICAS).is_null() && !at(prepared, REPLICAS).is_null() {
                put(body, REPLICAS, at(prepared, REPLICAS));
            }
        });
        if answer == Ok(&outcome) {
            return Ok(answer);
        }
        let owners = &prepared["metadata"]["managedFields"];
        let outcome = outcome.edit(|body| body["metadata"]["managedFields"] = owners.clone());
        let patch = fields::patch_between(self.live, &outcome);
        seen.dry_run(Write::patch(self.live, SCRATCH, patch))
    }
}
