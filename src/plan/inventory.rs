//! Brings the inventory in line with a revision.

use std::collections::HashSet;

use super::{
    assessed::{Assessed, Verdict},
    hooks::Ledger,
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

/// What the inventory to store before the first write is made from. It needs no answers, and so is made once they
/// have given up their memory.
pub struct NextInventory {
    pub(super) assessed: Vec<Assessed>,
    pub(super) left: Vec<Object>,
    /// The workloads of lost migrations. They lose their seals, so that each later plan looks for their Leases too.
    pub(super) suspects: Vec<Target>,
    /// The objects that the sync takes over from a Helm release, though the revision lacks them.
    pub(super) strays: Vec<Target>,
    pub(super) hooks: Ledger,
}

impl NextInventory {
    pub fn make(self, input: Input) -> Inventory {
        let mut inventory = in_line(input, &self.assessed, &self.left);
        for target in &self.suspects {
            inventory.enter(target, |entry| entry.seal = None);
        }
        for target in &self.strays {
            inventory.enter(target, |_| {});
        }
        inventory.hooks = self.hooks;
        inventory
    }
}

fn in_line(input: Input, assessed: &[Assessed], left: &[Object]) -> Inventory {
    let manager = &input.settings.manager();
    let left_ids: Vec<_> = left.iter().map(Object::id).collect();
    let present = assessed.iter().map(|object| &*object.id);
    let kept: HashSet<_> = present.chain(&left_ids).collect();
    let mut inventory = input.inventory.clone();
    inventory.retain(|id| kept.contains(id));
    for object in left {
        let look = Some(look(object, manager));
        inventory.saw(&object.target(), look, |entry| entry.manifest = None);
    }
    for object in assessed {
        let of_live = || object.live.as_ref().map(|live| look(live, manager));
        let look = object.look.clone().or_else(of_live);
        inventory.saw(&object.body.target(), look, |entry| {
            entry.pending = object.owned.pending.clone().map(Box::new);
            entry.members.clone_from(&object.owned.members);
            if object.look.is_none() {
                note_verdict(entry, object, input.journals, manager);
            }
        });
    }
    inventory
}

fn note_verdict(entry: &mut Entry, object: &Assessed, journals: &[Journal], manager: &str) {
    let manifest = Some(object.digest);
    let is_forbidden = matches!(object.verdict, Verdict::Replace(_) | Verdict::Recreate(_));
    // A revert stays one until it has landed, and attempts to mend an open migration before it
    // do not count.
    if entry.manifest != manifest && !(is_forbidden && entry.previous == manifest) {
        let replaced = std::mem::replace(&mut entry.manifest, manifest);
        if is_forbidden || Journal::migrating(journals, &object.id()).is_none() {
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
