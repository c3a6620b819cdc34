//! Foresees what the garbage collector takes.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use crate::model::{Scope, prelude::*};

/// Owner references may form a circle.
const LONGEST_CHAIN: usize = 8;

pub type Uids<'a> = HashSet<&'a str>;

pub fn uids<'a>(objects: &[&'a Object]) -> Uids<'a> {
    objects.iter().map(|object| object.uid()).collect()
}

/// Whether an object is on its way out, or will be once those with these UIDs are deleted.
pub fn goes(seen: &Observed, object: &Object, deleted: &Uids) -> Reading<bool> {
    goes_within(seen, object, deleted, LONGEST_CHAIN)
}

fn goes_within(seen: &Observed, object: &Object, deleted: &Uids, links: usize) -> Reading<bool> {
    if object.is_terminating() || deleted.contains(object.uid()) {
        return Ok(true);
    }
    let references = object.owners();
    if references.is_empty() || links == 0 {
        return Ok(false);
    }
    let owner_goes = |reference: &Value| {
        let Ok(kind) = Kind::deserialize(reference) else {
            return Ok(false);
        };
        let namespace = match seen.scope(&kind)? {
            Scope::Namespaced => object.namespace(),
            Scope::Cluster => "",
            // The collector leaves alone what it cannot look up.
            Scope::Unknown(_) => return Ok(false),
        };
        match seen.metadata(&kind.at(namespace, reference["name"].text()))? {
            Some(owner) if reference["uid"] == owner.uid() => {
                goes_within(seen, owner, deleted, links - 1)
            }
            _ => Ok(true),
        }
    };
    // An owner that may not be read is taken to stay.
    let verdicts = Halt::catch(all(references.iter().map(owner_goes)))?;
    Ok(verdicts.is_ok_and(|verdicts| !verdicts.contains(&false)))
}
