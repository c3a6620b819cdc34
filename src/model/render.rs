//! A revision, and all its objects.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
};

use smol_str::SmolStr;

use super::{Hook, Manifest, ObjectId, Packed, Release, Resolution, Role, digest};

/// The version of the manifests: a commit, or the content of plain files.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Revision {
    Commit(String),
    Content(String),
}

impl Revision {
    pub fn id(&self) -> &str {
        let (Self::Commit(id) | Self::Content(id)) = self;
        id
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Commit(sha) => write!(f, "commit {sha:.8}"),
            Self::Content(digest) => write!(f, "revision {digest:.8}"),
        }
    }
}

/// The secret words of objects that are not Secrets, by their kind and name.
pub type SecretWords = BTreeMap<(SmolStr, SmolStr), Vec<String>>;

/// Every object of one revision.
#[derive(Clone, Debug)]
pub struct Render {
    pub revision: Revision,
    /// The first line of the commit's message.
    pub subject: Option<String>,
    /// The place of objects that name no namespace.
    pub namespace: String,
    pub manifests: Vec<Arc<Packed>>,
    pub releases: Vec<Release>,
    /// The runs of the hooks among the manifests, which are those of no chart.
    pub hooks: Vec<Hook>,
}

impl Render {
    pub fn hooks(&self) -> impl Iterator<Item = &Hook> {
        let of_charts = self.releases.iter().flat_map(|release| &release.hooks);
        of_charts.chain(&self.hooks)
    }

    pub fn all(&self) -> impl Iterator<Item = &Packed> {
        self.manifests.iter().map(Arc::as_ref)
    }

    /// Takes the other's copy of each manifest that they have in common, to save the memory.
    pub fn share(&mut self, other: &Self) {
        let theirs = other.manifests.iter();
        let theirs: HashMap<_, _> = theirs.map(|packed| (packed.json(), packed)).collect();
        for own in &mut self.manifests {
            if let Some(&twin) = theirs.get(own.json())
                && (&twin.origin, &twin.notes, &twin.secrets)
                    == (&own.origin, &own.notes, &own.secrets)
            {
                *own = twin.clone();
            }
        }
    }

    /// The manifests that are applied as objects of the sync.
    pub fn objects(&self) -> impl Iterator<Item = &Packed> {
        self.all().filter(|packed| packed.aside().is_none())
    }

    /// The other manifests.
    pub fn aside(&self) -> impl Iterator<Item = (Manifest, Role)> {
        self.all().filter_map(Packed::aside)
    }

    /// The version that each chart with a range has in it.
    pub fn charts(&self) -> Vec<Resolution> {
        let releases = self.releases.iter();
        releases
            .flat_map(|release| release.charts.clone())
            .collect()
    }

    pub fn secrets(&self) -> SecretWords {
        let manifests = self.all();
        let packed = manifests.filter(|packed| !packed.secrets.is_empty());
        let hooks = self.hooks().map(|hook| hook.manifest.clone());
        let mut secrets = SecretWords::new();
        for manifest in packed.map(Packed::unpack).chain(hooks) {
            let ObjectId { kind, name, .. } = manifest.object.id();
            let words = secrets.entry((kind, name));
            words.or_default().extend(manifest.secrets);
        }
        secrets
    }

    /// Whether its objects were written in the same files and lines as the other's.
    pub fn has_places_of(&self, other: &Self) -> bool {
        let mut pairs = self.manifests.iter().zip(&other.manifests);
        pairs.all(|(a, b)| a.origin == b.origin && a.object.lines == b.object.lines)
    }

    pub fn digest_of_objects(&self) -> String {
        let objects: Vec<_> = self.all().map(|packed| &packed.object).collect();
        digest(&(&self.namespace, objects))
    }

    /// Another path of one commit gives other objects.
    pub fn is_same(&self, other: &Self) -> bool {
        self.revision == other.revision
            && self.namespace == other.namespace
            && self
                .all()
                .map(Packed::json)
                .eq(other.all().map(Packed::json))
    }
}
