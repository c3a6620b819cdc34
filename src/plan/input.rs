//! What a plan is made from.

use serde_json::json;

use crate::{
    model::{Inventory, Looks, prelude::*},
    rollout::Journal,
};

/// What a plan is made from, beside the cluster.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub render: &'a Render,
    /// The revision before it, whose secrets the live objects may still hold.
    pub enforced: Option<&'a Render>,
    pub inventory: &'a Inventory,
    /// The journals that earlier runs left open.
    pub journals: &'a [Journal],
    pub settings: &'a Settings,
    /// Whether the revision came by a force-push, or from another source than the last.
    pub is_rewritten: bool,
    pub looks: &'a Looks,
}

impl Input<'_> {
    /// Whether a journal has a workload of one that is open.
    pub(super) fn carries_on(self, journal: &Journal) -> bool {
        let is_open = |id: ObjectId| self.journals.iter().any(|open| open.member(&id).is_some());
        let mut members = journal.members.iter();
        members.any(|member| is_open(member.target.id()))
    }

    pub(super) fn is_home(self, object: &Object) -> bool {
        object.is(&Kind::NAMESPACE) && object.name() == self.settings.id.namespace
    }

    /// The revision with the sync's own namespace in it.
    pub(super) fn with_home(self) -> Render {
        let mut render = self.render.clone();
        if !render
            .objects()
            .any(|packed| self.is_home(&packed.unpack().object))
        {
            let object = Object::new(json!({
                "apiVersion": "v1",
                "kind": "Namespace",
                "metadata": {"name": self.settings.id.namespace},
            }));
            render.manifests.push(
                Manifest::new(object, Origin::file("--namespace"))
                    .pack()
                    .into(),
            );
        }
        render
    }
}
