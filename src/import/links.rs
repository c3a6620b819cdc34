//! Names the syncs, and puts them in the order that the old tool kept.

use std::collections::{BTreeSet, HashSet};

use serde_json::json;

use super::{
    Draft, Imported,
    contents::{inherit_variables, is_of_flux, is_tools},
};
use crate::model::{digest, marks, prelude::*};

const LONGEST_NAME: usize = 52;

/// A text as the name of a sync.
pub fn label(text: &str) -> String {
    let plain = text
        .to_lowercase()
        .replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
    let plain = plain.trim_matches('-');
    if plain.len() <= LONGEST_NAME {
        return plain.to_owned();
    }
    format!(
        "{}-{:.8}",
        plain[..LONGEST_NAME - 9].trim_end_matches('-'),
        digest(&text)
    )
}

impl Draft {
    fn own_members(&self) -> impl Iterator<Item = &Object> {
        let members = self.members.iter().flatten();
        members.filter(|member| !is_tools(member) && !is_of_flux(member))
    }

    /// Whether it would apply nothing.
    fn is_empty(&self) -> bool {
        self.members
            .as_ref()
            .is_some_and(|members| !members.is_empty())
            && self.own_members().next().is_none()
    }

    /// Whether it can be ready without anything else running.
    fn is_groundwork(&self) -> bool {
        self.own_members().all(|member| {
            matches!(
                member.group_kind(),
                (
                    "rbac.authorization.k8s.io" | "networking.k8s.io" | "apiextensions.k8s.io",
                    _
                ) | (
                    "",
                    "Namespace"
                        | "ConfigMap"
                        | "Secret"
                        | "ServiceAccount"
                        | "ResourceQuota"
                        | "LimitRange"
                )
            )
        })
    }

    /// Takes on what its origin has had from being deployed by `parent`, if it was.
    fn inherit(&mut self, parent: &Self) {
        let mut members = parent.members.iter().flatten();
        let Some(member) = members.find(|member| member.id() == self.origin) else {
            return;
        };
        // A live object, of which the list has no spec, has had its variables filled in.
        let is_open =
            !member["spec"].is_null() && marks::flux(member, "substitute", "disabled").is_none();
        if is_open && !parent.spec["postBuild"].is_null() {
            inherit_variables(self, &parent.spec["postBuild"]);
        }
        if parent.spec["serviceAccountName"].is_string()
            && self.spec["serviceAccountName"].is_null()
        {
            self.pause(&format!(
                "a tenant's {} deploys it, and without a serviceAccountName it would have the controller's rights",
                parent.origin
            ));
        }
    }

    fn deploys(&self, other: &Self) -> bool {
        let mut members = self.members.iter().flatten();
        self.origin != other.origin && members.any(|member| member.id() == other.origin)
    }
}

struct Graph<'a>(&'a [Draft]);

impl Graph<'_> {
    /// The syncs that have to be ready before this one. `seen` ends a cycle.
    fn before(&self, index: usize, seen: &mut BTreeSet<(usize, bool)>) -> Vec<usize> {
        let draft = &self.0[index];
        let mut found = Vec::new();
        if !seen.insert((index, false)) {
            return found;
        }
        for (place, other) in self.0.iter().enumerate() {
            if draft.needs.contains(&other.origin) {
                found.extend(self.standing_for(place, seen));
            } else if other.deploys(draft) {
                // A parent's workloads may be waiting for this very sync.
                if other.is_groundwork() && !other.is_empty() {
                    found.push(place);
                } else {
                    found.extend(self.before(place, seen));
                }
            }
        }
        found
    }

    /// The syncs that are ready when this one's origin would be.
    fn standing_for(&self, index: usize, seen: &mut BTreeSet<(usize, bool)>) -> Vec<usize> {
        let draft = &self.0[index];
        if !seen.insert((index, true)) {
            return Vec::new();
        }
        let mut found = if draft.is_empty() {
            self.before(index, seen)
        } else {
            vec![index]
        };
        for (place, other) in self.0.iter().enumerate() {
            if draft.awaits_members && draft.deploys(other) {
                found.extend(self.standing_for(place, seen));
            }
        }
        found
    }
}

pub fn link(imported: &mut Imported) {
    let drafts = &mut imported.syncs;
    name(drafts);
    for parent in 0..drafts.len() {
        for child in 0..drafts.len() {
            if let Ok([parent, child]) = drafts.get_disjoint_mut([parent, child]) {
                child.inherit(parent);
            }
        }
    }
    let before = |index| Graph(drafts).before(index, &mut BTreeSet::new());
    let order: Vec<BTreeSet<_>> = (0..drafts.len())
        .map(|index| before(index).into_iter().collect())
        .collect();
    let origins: Vec<_> = drafts.iter().map(|draft| draft.origin.clone()).collect();
    for (index, needed) in order.into_iter().enumerate() {
        let own = drafts[index].id.clone();
        for other in needed.into_iter().filter(|other| *other != index) {
            let SyncId { namespace, name } = drafts[other].id.clone();
            let mut dependency = json!({"name": name});
            if namespace != own.namespace {
                dependency["namespace"] = namespace.into();
                drafts[other].push("allowDependents", own.namespace.clone().into());
            }
            drafts[index].push("dependsOn", dependency);
        }
        for absent in drafts[index]
            .needs
            .clone()
            .iter()
            .filter(|needed| !origins.contains(needed))
        {
            drafts[index].pause(&format!(
                "it depends on the {absent}, which is not imported"
            ));
        }
    }
    for empty in drafts.extract_if(.., |draft| draft.is_empty()) {
        let note =
            Reason::Ignored.finding("it needs no sync: it deploys only what steers the old tool");
        imported.notes.push(note.on(empty.origin));
    }
}

/// A name that is taken gets its origin's namespace before it, and then its kind.
fn name(drafts: &mut [Draft]) {
    let mut taken = HashSet::new();
    for draft in drafts.iter_mut().filter(|draft| !draft.is_empty()) {
        let (
            ObjectId {
                kind, namespace, ..
            },
            name,
        ) = (&draft.origin, &draft.id.name);
        let longer = if namespace == name {
            format!("{name}-{kind}")
        } else {
            format!("{namespace}-{name}")
        };
        let choices = [
            name.clone(),
            longer,
            format!("{name}-{:.8}", digest(&draft.origin.to_string())),
        ];
        let mut ids = choices
            .iter()
            .map(|choice| SyncId::new(&draft.id.namespace, &label(choice)));
        if let Some(free) = ids.find(|id| taken.insert(id.clone())) {
            draft.id = free;
        }
    }
}
