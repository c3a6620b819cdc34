//! The objects that a sync has written, and how to tell without reading them that nothing changed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
    sync::Arc,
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

/// A plan changes a copy, which shares the entries that it leaves as they are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Vec<Arc<Entry>>")]
pub struct Objects(BTreeMap<Arc<ObjectId>, Known>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Known {
    entry: Arc<Entry>,
    /// The object's [`look`] when this run last saw it, unless it was absent.
    look: Option<SmolStr>,
}

impl Inventory {
    pub fn get(&self, id: &ObjectId) -> Option<&Entry> {
        Some(&self.objects.0.get(id)?.entry)
    }

    /// The same id, as the inventory's own copy if it has one.
    pub fn share(&self, id: ObjectId) -> Arc<ObjectId> {
        let own = self.objects.0.get_key_value(&id);
        own.map_or_else(|| id.into(), |(own, _)| own.clone())
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.objects.0.values().map(|known| &*known.entry)
    }

    /// Each object with its [`look`] when this run last saw it, unless it was absent.
    pub fn looks(&self) -> impl Iterator<Item = (&Target, Option<&SmolStr>)> {
        (self.objects.0.values()).map(|known| (&known.entry.target, known.look.as_ref()))
    }

    /// Changes the entry of an object, which is made if there is none.
    pub fn enter(&mut self, target: &Target, change: impl FnOnce(&mut Entry)) {
        self.known(target, change);
    }

    /// As `enter`, for an object that has been seen with this look, or as absent.
    pub fn saw(&mut self, target: &Target, look: Option<SmolStr>, change: impl FnOnce(&mut Entry)) {
        self.known(target, change).look = look;
    }

    fn known(&mut self, target: &Target, change: impl FnOnce(&mut Entry)) -> &mut Known {
        let blank = || Entry {
            target: target.clone(),
            seal: None,
            manifest: None,
            previous: None,
            pending: None,
            members: Vec::new(),
            run: None,
        };
        let place = self.objects.0.entry(target.id().into());
        let known = place.or_insert_with(|| Known::unseen(blank().into()));
        let mut entry = Entry::clone(&known.entry);
        entry.target.clone_from(target);
        change(&mut entry);
        if entry != *known.entry {
            known.entry = entry.into();
        }
        known
    }

    pub fn settle(&mut self) {
        for known in self.objects.0.values_mut() {
            let entry = Arc::make_mut(&mut known.entry);
            entry.pending = None;
            entry.members.retain(|member| member.is_owned);
        }
    }

    pub fn retain(&mut self, keep: impl Fn(&ObjectId) -> bool) {
        self.objects.0.retain(|id, _| keep(id));
    }
}

impl Known {
    fn unseen(entry: Arc<Entry>) -> Self {
        Self { entry, look: None }
    }
}

impl From<Vec<Arc<Entry>>> for Objects {
    fn from(entries: Vec<Arc<Entry>>) -> Self {
        let keyed = |entry: Arc<Entry>| (entry.target.id().into(), Known::unseen(entry));
        Self(entries.into_iter().map(keyed).collect())
    }
}

impl Serialize for Objects {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.values().map(|known| &known.entry))
    }
}

#[test]
fn a_copy_shares_only_the_entries_that_it_leaves_as_they_are() {
    let [kept, changed] = ["kept", "changed"].map(|name| Kind::SECRET.at("ns", name));
    let mut stored = Inventory::default();
    for target in [&kept, &changed] {
        stored.enter(target, |entry| entry.pending = Some(Box::default()));
    }
    let mut next = stored.clone();
    next.saw(&kept, Some("look".into()), |_| {});
    next.enter(&changed, |entry| entry.run = Some(JobRun::Running));
    let is_shared = |id: ObjectId| std::ptr::eq(stored.get(&id).unwrap(), next.get(&id).unwrap());
    assert!(is_shared(kept.id()) && !is_shared(changed.id()));
    next.settle();
    assert!(next.entries().all(|entry| entry.pending.is_none()));
    assert!((stored.entries()).all(|entry| entry.pending.is_some() && entry.run.is_none()));
    assert!(stored.looks().all(|(_, look)| look.is_none()));
}
