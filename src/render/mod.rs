//! Turns files into the objects of a revision: plain ones as kubectl reads them, and the rest through
//! Kustomize, Helm and SOPS.

mod copies;
mod env;
mod files;
mod helm;
mod hooks;
mod ignores;
mod job;
mod kustomize;
mod lfs;
mod manifest;
mod profiles;
mod program;
mod release;
mod scalar;
mod secrets;
mod sops;
mod stage;
mod steady;
mod yaml;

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
use tokio_util::sync::CancellationToken;

use self::job::Job;
use crate::{
    cluster::Cluster,
    model::{
        Finding, Helm, Hooks, Manifest, Object, Packed, Release, Render, Revision, SyncId, digest,
    },
    source::{Admit, Credential},
};

pub use files::{Input, is_read};
pub use profiles::profiles;
pub use program::Limits;

/// One sync's way of rendering.
pub struct Renderer {
    pub sync: SyncId,
    /// The place of objects that name no namespace.
    pub namespace: String,
    pub helm: Helm,
    /// A username and a password, for the host of `helm.repo`.
    pub login: Option<[Credential; 2]>,
    pub age_keys: Option<Credential>,
    /// Without one, a chart is rendered once, for a first install, and its lookups find nothing.
    pub cluster: Option<Cluster>,
    pub is_tenant: bool,
    pub admit: Admit,
    pub limits: Limits,
    /// The newest render, which may not have been stored.
    last: Mutex<Option<(Arc<Render>, Files)>>,
    cache: OnceLock<TempDir>,
    /// The chart repositories that are being asked, or have hung.
    unanswered: Mutex<BTreeSet<String>>,
}

/// The place among the manifests of each plain file's, by a digest of the file.
type Files = HashMap<String, Range<usize>>;

#[derive(Default)]
struct Rendered {
    manifests: Vec<Manifest>,
    files: Files,
    releases: Vec<Release>,
    notices: Vec<Finding>,
    /// The releases that a chart would be a second copy of, each with its refusal.
    originals: Vec<(String, Finding)>,
}

impl Rendered {
    fn extend(&mut self, other: Self) {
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
            login: None,
            age_keys: None,
            cluster: None,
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

    /// Also tells what was skipped. Without a commit, the revision is the content. With a cluster, it must not
    /// be called on a thread of the runtime.
    pub fn render(
        &self,
        input: &Input,
        commit: Option<(Revision, String)>,
    ) -> Result<(Arc<Render>, Vec<Finding>), Vec<Finding>> {
        self.render_until(input, commit, &CancellationToken::new())
    }

    /// As `render`. Its programs are ended when `stop` is cancelled.
    pub fn render_until(
        &self,
        input: &Input,
        commit: Option<(Revision, String)>,
        stop: &CancellationToken,
    ) -> Result<(Arc<Render>, Vec<Finding>), Vec<Finding>> {
        let finished = Job::new(self, input, stop).finish();
        if !stop.is_cancelled() {
            self.unanswered.lock().clear();
        }
        let Rendered {
            manifests,
            files,
            releases,
            notices,
            ..
        } = finished?;
        let (commit, subject) = commit.unzip();
        let revision = commit.unwrap_or_else(|| {
            Revision::Content(digest(
                &manifests.iter().map(|it| &it.object).collect::<Vec<_>>(),
            ))
        });
        let hooks = match self.helm.hooks {
            Some(Hooks::Skip) => Vec::new(),
            _ => hooks::among(&manifests, &releases),
        };
        let mut manifests: Vec<_> = manifests.into_iter().map(Manifest::pack).collect();
        manifests.shrink_to_fit();
        let render = Arc::new(Render {
            revision,
            subject,
            namespace: self.namespace.clone(),
            manifests,
            releases,
            hooks,
        });
        *self.last.lock() = Some((render.clone(), files));
        Ok((render, notices))
    }

    /// Whether each range of a render still gives the same version of its chart, and which could not be resolved.
    pub fn is_current(&self, render: &Render, stop: &CancellationToken) -> (bool, Vec<Finding>) {
        self.unanswered.lock().clear();
        // It reads no file.
        let job = Job::new(self, &Input::Stdin, stop);
        let charts = render.charts();
        let is_current = (charts.iter()).all(|chart| job.refresh(chart.clone()) == *chart);
        (is_current, job.notices.take())
    }

    /// What a file with this digest gave last time, before any decrypted words were listed in it.
    fn remembered(&self, file: &str) -> Option<Vec<Manifest>> {
        let last = self.last.lock();
        let (render, files) = last.as_ref()?;
        let manifests = render.manifests[files.get(file)?.clone()].iter();
        let unpack = |it: &Packed| {
            let mut manifest = it.unpack();
            manifest.secrets.clear();
            manifest
        };
        Some(manifests.map(unpack).collect())
    }

    fn cache(&self) -> Result<&Path, Finding> {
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

/// Ends the renders that the end of the process cuts short, and removes their folders, which may hold plaintext.
pub fn clean_up() {
    program::end_all();
    stage::remove_homes();
}

/// The objects of a text that is part of the program.
pub fn built_in(text: &str) -> Vec<Object> {
    let (mut manifests, mut problems) = (Vec::new(), Vec::new());
    for document in yaml::documents("", text).expect("a built-in text is YAML") {
        manifest::collect("", document, &mut manifests, &mut problems);
    }
    assert_eq!(problems, [], "a built-in text holds manifests");
    manifests.into_iter().map(|it| it.object).collect()
}

#[test]
fn a_render_that_remembers_files_equals_a_fresh_one() {
    let folder = TempDir::new().unwrap();
    let maps = |names: &str| {
        let map =
            |it| format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: m{it}}}}}\n");
        names.chars().map(map).collect::<String>()
    };
    let (new, input) = (
        || Renderer::new(SyncId::new("a", "a"), "a"),
        Input::Path(folder.path().into()),
    );
    let result = |renderer: &Renderer| {
        let rendered = renderer.render(&input, None);
        serde_json::json!(rendered.as_ref().map(|(it, notices)| (&**it, notices)))
    };
    let remembering = new();
    for (name, text) in [
        ("c.yaml", maps("12")),
        ("values.yaml", "a: b".to_owned()),
        ("a.yaml", maps("345")),
        ("a.yaml", maps("6")),
        ("b.yaml", maps("12")),
        ("c.yaml", String::new()),
        ("b.yaml", format!("\n{}", maps("12"))),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
        assert_eq!(result(&remembering), result(&new()), "{name}");
    }
}
