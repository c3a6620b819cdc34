//! Brings the inventory in line with a revision.

use std::collections::HashSet;

use super::{
    assessed::{Assessed, Verdict},
    input::Input,
    spent,
};
use crate::{
    model::{Entry, Inventory, Seal, inventory::look, prelude::*},
    operators,
    rollout::Journal,
};

/// The entries of these objects of which a look has found something to remember.
pub fn learnt(
    seen: &Observed,
    inventory: &Inventory,
    objects: impl IntoIterator<Item = ObjectId>,
    settings: &Settings,
) -> Reading<Vec<Entry>> {
    let entries = objects.into_iter().filter_map(|id| inventory.get(&id));
    let learnt = all(entries.map(|entry| {
        // Whoever judges the object reports what cannot be read.
        let next = Halt::catch(if entry.target.kind == Kind::JOB {
            spent::remembered(seen, entry)
        } else {
            operators::remembered(seen, settings, entry)
        })?;
        Ok(next.unwrap_or_default().filter(|next| next != entry))
    }))?;
    Ok(learnt.into_iter().flatten().collect())
}

pub fn next(input: Input, assessed: &[Assessed], left: &[Object]) -> Inventory {
    let manager = &input.settings.manager();
    let left_ids: Vec<_> = left.iter().map(Object::id).collect();
    let present = assessed.iter().map(|object| &*object.id);
    let kept: HashSet<_> = present.chain(&left_ids).collect();
    let mut inventory = input.inventory.clone();
    inventory.retain(|id| kept.contains(id));
    for object in left {
        let entry = inventory.enter(&object.target());
        (entry.manifest, entry.look) = (None, Some(look(object, manager)));
    }
    for object in assessed {
        let entry = inventory.enter(&object.body.target());
        entry.pending = object.owned.pending.clone().map(Box::new);
        entry.members.clone_from(&object.owned.members);
        if object.look.is_some() {
            entry.look.clone_from(&object.look);
            continue;
        }
        entry.look = object.live.as_ref().map(|live| look(live, manager));
        let manifest = Some(object.digest);
        let is_forbidden = matches!(object.verdict, Verdict::Replace(_) | Verdict::Recreate(_));
        // A revert stays one until it has landed, and attempts to mend an open migration before it
        // do not count.
        if entry.manifest != manifest && !(is_forbidden && entry.previous == manifest) {
            let replaced = std::mem::replace(&mut entry.manifest, manifest);
            if is_forbidden || Journal::migrating(input.journals, &object.id()).is_none() {
                entry.previous = replaced;
            }
        }
        let matches = matches!(object.verdict, Verdict::Unchanged)
            && object.groundwork.is_none()
            && !object.is_held
            && !object.is_left_alone;
        match object.live.as_ref().filter(|_| matches) {
            Some(live) => {
                entry.reseal(Seal::new(object.digest, live, manager).proving(object.is_whole()));
            }
            None => entry.seal = entry.seal.take().map(|seal| seal.proving(false)),
        }
    }
    inventory
}
