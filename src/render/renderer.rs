//! A sync's settings for its renders, and what it remembers from one to the next.

use std::{
    collections::{BTreeSet, HashMap},
    fs::Permissions,
    ops::Range,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::{Arc, OnceLock},
    time::Duration,
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use tempfile::TempDir;

use super::{Limits, stage};
use crate::{
    cluster::Cluster,
    model::{DataRef, Helm, Packed, Release, Shaping, ValuesRef, prelude::*},
    source::{Admit, Credential},
};

/// One sync's way of rendering.
pub struct Renderer {
    pub sync: SyncId,
    /// The place of objects that name no namespace.
    pub namespace: String,
    pub helm: Helm,
    pub charts: Vec<Helm>,
    pub shaping: Shaping,
    /// Changes each document of a file or a kustomization before it is checked, in place of the variables.
    pub preparation: Option<Preparation>,
    /// A username and a password, for the host of each of these chart repositories.
    pub logins: Vec<(String, [Credential; 2])>,
    pub age_keys: Option<Credential>,
    /// Without one, a chart is rendered once, for a first install, and its lookups find nothing.
    pub cluster: Option<Cluster>,
    /// The cluster with the `ConfigMap`s and Secrets that the settings name.
    pub home: Option<Cluster>,
    pub is_tenant: bool,
    pub admit: Admit,
    pub limits: Limits,
    /// The newest render, which may not have been stored.
    pub(super) last: Mutex<Option<Last>>,
    pub(super) cache: OnceLock<TempDir>,
    /// The chart repositories that are being asked, or have hung.
    pub(super) unanswered: Mutex<BTreeSet<String>>,
}

pub type Preparation = Box<dyn Fn(&mut serde_json::Value) + Send + Sync>;

/// The place among the manifests of each plain file's, by a digest of the file.
pub type Files = HashMap<String, Range<usize>>;

/// The `ConfigMap`s and Secrets that a render has read, each with a digest of its data.
pub type Taken = Vec<(DataRef, String)>;

pub struct Last {
    pub render: Arc<Render>,
    pub files: Files,
    pub taken: Option<Taken>,
}

#[derive(Default)]
pub struct Rendered {
    pub(super) taken: Option<Taken>,
    pub(super) manifests: Vec<Manifest>,
    pub(super) files: Files,
    pub(super) releases: Vec<Release>,
    pub(super) notices: Vec<Finding>,
    /// The releases that a chart would be a second copy of, each with its refusal.
    pub(super) originals: Vec<(String, Finding)>,
}

impl Rendered {
    pub(super) fn extend(&mut self, other: Self) {
        let offset = self.manifests.len();
        for (file, place) in other.files {
            self.files
                .insert(file, place.start + offset..place.end + offset);
        }
        self.manifests.extend(other.manifests);
        self.releases.extend(other.releases);
        self.notices.extend(other.notices);
        self.originals.extend(other.originals);
    }
}

impl Renderer {
    pub fn new(sync: SyncId, namespace: &str) -> Self {
        Self {
            sync,
            namespace: namespace.to_owned(),
            helm: Helm::default(),
            charts: Vec::new(),
            shaping: Shaping::default(),
            preparation: None,
            logins: Vec::new(),
            age_keys: None,
            cluster: None,
            home: None,
            is_tenant: false,
            admit: Arc::new(|_| Ok(())),
            limits: Limits {
                time: Duration::from_mins(2),
                memory: ByteSize::mib(768),
            },
            last: Mutex::default(),
            cache: OnceLock::new(),
            unanswered: Mutex::default(),
        }
    }

    pub(super) fn all_charts(&self) -> impl Iterator<Item = &Helm> {
        std::iter::once(&self.helm).chain(&self.charts)
    }

    /// The `ConfigMap`s and Secrets that a render reads.
    pub fn references(&self) -> Vec<DataRef> {
        let values = (self.all_charts()).flat_map(|chart| chart.values_from.iter().flatten());
        let variables = self.shaping.post_build.substitute_from.iter().flatten();
        (values.map(ValuesRef::source).chain(variables.cloned())).collect()
    }

    /// What a file with this digest gave last time, before any decrypted words were listed in it.
    pub(super) fn remembered(&self, file: &str) -> Option<Vec<Manifest>> {
        let last = self.last.lock();
        let Last { render, files, .. } = last.as_ref()?;
        let manifests = render.manifests[files.get(file)?.clone()].iter();
        let unpack = |packed: &Arc<Packed>| {
            let mut manifest = packed.unpack();
            manifest.secrets.clear();
            manifest.shelve();
            manifest
        };
        Some(manifests.map(unpack).collect())
    }

    pub(super) fn cache(&self) -> Result<&Path, Finding> {
        if let Some(cache) = self.cache.get() {
            return Ok(cache.path());
        }
        let new = tempfile::Builder::new()
            .prefix("repot-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(stage::unwritable)?;
        Ok(self.cache.get_or_init(|| new).path())
    }
}
