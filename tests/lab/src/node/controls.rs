//! What a test can see of the node, and have it do, in its own namespace.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use serde_json::Value;
use tokio::sync::watch;

use super::programs::{Hook, Program, Run};
use super::{lock, volumes};
use crate::object::Object;
use crate::{Namespace, rsync_program};

/// The node's state for one namespace.
#[derive(Default)]
pub(super) struct Tenant {
    /// Signals each change that may let a waiting pod go on.
    pub news: watch::Sender<()>,
    pub scheduling: tokio::sync::Mutex<()>,
    pub is_lost: watch::Sender<bool>,
    /// By image.
    pub programs: Mutex<HashMap<String, Program>>,
    pub hook: Mutex<Option<Hook>>,
}

impl Tenant {
    pub async fn until_reachable(&self) {
        let mut is_lost = self.is_lost.subscribe();
        let reachable = is_lost.wait_for(|is_lost| !is_lost).await;
        reachable.expect("the tenant holds the sender");
    }
}

impl Namespace<'_> {
    /// The folder of the volume that the claim is bound to now. Panics if there is none.
    #[track_caller]
    pub fn volume(&self, claim: &str) -> PathBuf {
        let found = self.get("persistentvolumeclaims", claim);
        let Some(bound) = found.filter(Object::is_bound) else {
            panic!("there is no bound claim {claim}");
        };
        let folder = volumes::open(&self.lab.node, bound.text("/spec/volumeName"));
        folder.expect("cannot create a volume's folder")
    }

    /// From now on a pod with this image runs `program` with its container's `args`, once, as a
    /// local process with rsync on its `PATH`. An argument that is the `mountPath` of a claim, or
    /// the `terminationMessagePath`, is replaced by a real path. No mount is read-only.
    #[track_caller]
    pub fn run_image(&self, image: &str, program: &Path) {
        let program = Program {
            file: program.to_owned(),
            rsync: rsync_program().expect("cannot find rsync"),
        };
        lock(&self.tenant().programs).insert(image.to_owned(), program);
    }

    /// Decides how each pod of [`Self::run_image`] runs, in place of any earlier hook. The hook
    /// may block: the pod is in `ContainerCreating` meanwhile.
    pub fn on_run(&self, hook: impl Fn(&Value) -> Run + Send + Sync + 'static) {
        *lock(&self.tenant().hook) = Some(Arc::new(hook));
    }

    /// Until [`Self::regain_node`], no pod on the node gets a status, is stopped or has its log
    /// served. Programs run on, and new pods are still bound to the node.
    pub fn lose_node(&self) {
        self.tenant().is_lost.send_replace(true);
    }

    pub fn regain_node(&self) {
        self.tenant().is_lost.send_replace(false);
    }

    fn tenant(&self) -> Arc<Tenant> {
        self.lab.node.tenant(self.name())
    }
}
