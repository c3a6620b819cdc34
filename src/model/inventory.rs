//! The objects that a sync has written, and how to tell without reading them that nothing changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use serde::{Deserialize, Serialize, Serializer};

use super::{
    Digest, Expectation, FieldSet, HookState, JobRun, annotations::PREFIX, fields, prelude::*,
};

/// The record that a live object once matched a manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seal {
    pub uid: SmolStr,
    /// A digest of the manifest.
    pub desired: Digest,
    /// A digest of the set of fields that the sync owns. Whoever edits or removes one of those
    /// fields takes it out of the set, so an equal set proves that the object still matches.
    ///
    /// It is absent from just before a write, and where part of the manifest was left out.
    pub owned: Option<Digest>,
}

impl Seal {
    /// `live` needs only its metadata.
    pub fn new(desired: Digest, live: &Object, manager: &str) -> Self {
        Self {
            uid: live.uid().into(),
            desired,
            owned: Some(FieldSet::digest(live, manager)),
        }
    }

    /// Whether an object with this look is as the manifest left it, with nothing about it to report.
    pub fn explains(&self, look: &str, manifest: &Object) -> bool {
        self.owned
            .is_some_and(|owned| look == look_of(&self.uid, manifest, owned, None))
    }

    pub fn proving(self, is_proof: bool) -> Self {
        Self {
            owned: self.owned.filter(|_| is_proof),
            ..self
        }
    }
}

/// A digest of all that a plan reads in the metadata of an unchanged object. While it stays the
/// same, another plan would find nothing new.
pub fn look(live: &Object, manager: &str) -> SmolStr {
    let marks = (
        live.is_terminating(),
        fields::has_manager(live, fields::SCRATCH),
        fields::added_by_hand(live, manager),
        fields::other_syncs(live, manager),
        super::marks::ignored(live).is_some(),
    );
    let is_marked = marks != (false, false, Vec::new(), Vec::new(), false);
    look_of(
        live.uid(),
        live,
        FieldSet::digest(live, manager),
        is_marked.then(|| Digest::of(&marks)),
    )
}

fn look_of(uid: &str, object: &Object, owned: Digest, marks: Option<Digest>) -> SmolStr {
    let mut annotations = object.annotations();
    annotations.retain(|key, _| key.starts_with(PREFIX));
    Digest::of(&(uid, annotations, owned, marks)).inline()
}

/// The looks that a watch vouches for.
pub type Looks = HashMap<Target, SmolStr>;

/// How the objects of a green revision were.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// Of their looks, and of all else that a plan rests on.
    pub digest: String,
    /// The `resourceVersion` at which each was judged whose health can change.
    pub versions: Vec<(Target, SmolStr)>,
    /// The same of their claims.
    pub claims: Vec<(Target, SmolStr)>,
}

/// A change of a custom resource, and what its operator had made before it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pending {
    /// In milliseconds since 1970.
    pub since: i64,
    /// The generation of each workload, by its UID.
    pub workloads: BTreeMap<String, i64>,
    /// The StatefulSets, by their names.
    pub sets: BTreeMap<String, SetBefore>,
    /// The claims that are kept from going with their set.
    pub sheltered: Vec<Target>,
    /// The changed fields whose old value stands in an immutable field of those sets, with that value.
    pub immutable: BTreeMap<String, String>,
    /// Whether the manifest writes out a lower number than the resource had.
    pub lowers_count: bool,
    /// The names of the workloads that the change may take away.
    pub dispensable: BTreeSet<String>,
    /// Those that it has taken away.
    pub retired: Vec<OwnedWorkload>,
    /// Where the changed values have to arrive.
    pub expectations: Vec<Expectation>,
    /// Whether those cover the whole change, so that nothing else is to be waited for.
    pub is_foreseen: bool,
    /// When the operator had last written the resource's status, in seconds since 1970.
    pub reported: Option<i64>,
    /// The UID of each set, by its name, that repot has set out to replace for those expectations.
    pub replaced: BTreeMap<String, String>,
}

/// A StatefulSet before a change of its custom resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetBefore {
    pub uid: String,
    pub generation: i64,
    pub ordinals: Range<i64>,
    /// The UIDs of its ready pods.
    pub pods: BTreeSet<String>,
    /// The name and the UID of a ControllerRevision, which outlives the set only if the pods do.
    pub revision: Option<(String, String)>,
    /// Whether its pods have since been seen to be lost.
    pub has_lost_pods: bool,
    /// The size that each of its claims asked for.
    pub sizes: BTreeMap<String, String>,
}

/// A workload that an operator has made for a custom resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedWorkload {
    pub target: Target,
    pub uid: String,
    /// The volume of each claim in use.
    pub volumes: BTreeMap<String, String>,
    /// Whether the resource is its owner. Any other is followed only through one change.
    pub is_owned: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub target: Target,
    /// Absent until the object is first known to match a manifest.
    pub seal: Option<Seal>,
    /// A digest of its manifest, for as long as it has one.
    pub manifest: Option<Digest>,
    /// A digest of the manifest before that one, by which a revert is known.
    pub previous: Option<Digest>,
    /// Set from a change of a custom resource until the revision is healthy.
    pub pending: Option<Box<Pending>>,
    /// A custom resource's workloads, as they last were with nothing lost.
    pub members: Vec<OwnedWorkload>,
    /// The result of the Job that the seal names.
    pub run: Option<JobRun>,
    /// The object's [`look`] when this run last saw it, unless it was absent.
    pub look: Option<SmolStr>,
}

impl Entry {
    /// A new Job owes its result from the moment that it counts as having run.
    pub fn reseal(&mut self, seal: Seal) {
        let is_new = self.seal.as_ref().is_none_or(|old| old.uid != seal.uid);
        if is_new && self.target.kind == Kind::JOB {
            self.run = Some(JobRun::Running);
        }
        self.seal = Some(seal);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub objects: Objects,
    /// The hooks of the enforced revision that have begun, by their keys.
    pub hooks: BTreeMap<String, HookState>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Vec<Entry>")]
pub struct Objects(BTreeMap<ObjectId, Entry>);

impl Inventory {
    pub fn get(&self, id: &ObjectId) -> Option<&Entry> {
        self.objects.0.get(id)
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.objects.0.values()
    }

    /// The entry of an object, which is made if there is none.
    pub fn enter(&mut self, target: &Target) -> &mut Entry {
        let blank = || Entry {
            target: target.clone(),
            seal: None,
            manifest: None,
            previous: None,
            pending: None,
            members: Vec::new(),
            run: None,
            look: None,
        };
        let entry = self.objects.0.entry(target.id()).or_insert_with(blank);
        entry.target.clone_from(target);
        entry
    }

    pub fn settle(&mut self) {
        for entry in self.objects.0.values_mut() {
            entry.pending = None;
            entry.members.retain(|member| member.is_owned);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&ObjectId) -> bool) {
        self.objects.0.retain(|id, _| keep(id));
    }
}

impl From<Vec<Entry>> for Objects {
    fn from(entries: Vec<Entry>) -> Self {
        let keyed = entries.into_iter().map(|entry| (entry.target.id(), entry));
        Self(keyed.collect())
    }
}

impl Serialize for Objects {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values())
    }
}
