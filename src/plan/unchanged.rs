//! The two ways to know without a dry run that an object is as its manifest left it.

use super::{Input, assess::Assessed};
use crate::model::{
    fields::{self, FieldSet, SCRATCH},
    inventory::Seal,
    object::Object,
    observed::{Observed, Reading},
};

/// A stand-in for the object, if a watch has seen no change in it.
pub fn by_watch(input: Input, it: &Assessed) -> Option<Object> {
    let (manifest, entry) = (&it.manifest.object, input.inventory.get(&it.id())?);
    let (seal, look) = (entry.seal.as_ref()?, input.looks.get(&manifest.target())?);
    let is_plain = it.has_matched
        && entry.manifest.as_ref() == Some(&it.digest)
        && !manifest.kind().is_custom()
        && !it.options.paused
        && seal.explains(look, manifest);
    is_plain.then(|| {
        let mut stand_in = manifest.stub();
        stand_in["metadata"]["uid"] = seal.uid.as_str().into();
        Object::new(stand_in)
    })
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
        *seal == Seal::new(&seal.desired, live, manager) && !fields::has_manager(live, SCRATCH)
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
