//! Puts a StatefulSet's update strategy into the hands of a sync that drives its roll.

use super::managers::{Groundwork, with_taken};
use crate::model::{FieldSet, OWN_STRATEGY, fields, guard, prelude::*};

/// An apply can then change the strategy between `OnDelete` and Git's, since it removes what it
/// drops only where nobody else has a share in it, not even the server's defaults.
pub fn groundwork(set: &Object, manager: &str) -> Option<Groundwork> {
    let mut wanted = FieldSet::at(&["spec", "updateStrategy", "type"]);
    if !set["spec"]["updateStrategy"]["rollingUpdate"].is_null() {
        wanted = wanted.union(FieldSet::at(&["spec", "updateStrategy", "rollingUpdate"]));
    }
    for key in [OWN_STRATEGY, guard::ROLLING] {
        if set.annotation(key).is_some() {
            wanted = wanted.union(FieldSet::at(&["metadata", "annotations", key]));
        }
    }
    let own = fields::applied_entry(set, manager);
    let others = fields::entries(set)
        .iter()
        .filter(|entry| Some(*entry) != own);
    let is_shared = !FieldSet::of_all(others).inside(&wanted).is_empty();
    let is_owned = wanted.minus(&FieldSet::applied_by(set, manager)).is_empty();
    (is_shared || !is_owned).then(|| Groundwork {
        prepared: with_taken(set, &wanted, set, manager),
        words: "take over its update strategy".to_owned(),
    })
}
