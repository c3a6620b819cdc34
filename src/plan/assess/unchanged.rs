//! The two ways to know without a dry run that an object is as its manifest left it.

use crate::{
    model::{
        Entry, FieldSet, Seal,
        fields::{self, SCRATCH},
        prelude::*,
    },
    plan::{assessed::Assessed, input::Input},
};

/// The object's look, if that shows no change and nothing to report. A watch may spare the read.
pub fn by_look<'a>(
    seen: &'a Observed,
    input: Input<'a>,
    object: &Assessed,
    entry: &Entry,
    manager: &str,
) -> Reading<Option<&'a str>> {
    let manifest = &object.manifest.object;
    let is_plain = object.has_matched
        && entry.manifest.as_ref() == Some(&object.digest)
        && !entry.target.kind.is_custom()
        && !object.policy.paused;
    let Some(seal) = entry
        .seal
        .as_ref()
        .filter(|seal| is_plain && seal.owned.is_some())
    else {
        return Ok(None);
    };
    let look = match input.looks.get(&entry.target) {
        Some(look) => Some(look.as_str()),
        // An adoption that has been cut short goes on from the old tool's annotations.
        None if input.settings.adopt => None,
        None => seen.look(&entry.target, manager)?,
    };
    Ok(look.filter(|look| seal.explains(look, manifest)))
}

/// The object's metadata, if that proves it to be as this manifest left it.
pub fn by_seal<'a>(
    seen: &'a Observed,
    seal: &Seal,
    manifest: &Object,
    manager: &str,
) -> Reading<Option<&'a Object>> {
    if seal.owned.is_none() {
        return Ok(None);
    }
    let holds = |live: &&Object| {
        *seal == Seal::new(seal.desired, live, manager) && !fields::has_manager(live, SCRATCH)
    };
    if !manifest.kind().is_custom() {
        return Ok(seen.metadata(&manifest.target())?.filter(holds));
    }
    // A changed CRD can drop a field without a write, and so without a trace in the metadata.
    let is_whole = |live: &&Object| {
        let owned = FieldSet::applied_by(live, manager).within(manifest);
        owned.clone().within(live) == owned
    };
    Ok(seen.get(&manifest.target())?.filter(holds).filter(is_whole))
}
