//! One test's view of the cluster.

use std::io::{Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use crate::api::{collection, member, status_code};
use crate::object::Object;
use crate::process::run;
use crate::{Exec, Lab, Reply, Request, Witness, audit};

/// A namespace, handled as the lab's own user: nothing done here shows in [`Self::requests`].
///
/// A `resource` is `pods` in the core group, and `apps/v1/statefulsets` in any other.
pub struct Namespace<'a> {
    pub(crate) lab: &'a Lab,
    name: String,
    /// The length of the audit log before the namespace existed.
    log_start: u64,
}

impl<'a> Namespace<'a> {
    pub(crate) fn new(lab: &'a Lab, name: String, log_start: u64) -> Self {
        Self {
            lab,
            name,
            log_start,
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The whole object, with its `managedFields`.
    #[track_caller]
    pub fn get(&self, resource: &str, name: &str) -> Option<Value> {
        let path = member(resource, &self.name, name);
        match self.lab.runtime.block_on(self.lab.api.get(&path)) {
            Err(error) if status_code(&error) == Some(404) => None,
            answer => Some(answer.expect("cannot get")),
        }
    }

    /// Sorted by name, and each as [`Self::get`] would give it.
    #[track_caller]
    pub fn list(&self, resource: &str) -> Vec<Value> {
        let path = collection(resource, Some(&self.name));
        let answer = self.lab.runtime.block_on(self.lab.api.get(&path));
        let list = answer.expect("cannot list");
        let mut items = list.items("/items").to_vec();
        for item in items.iter_mut().filter(|item| item["kind"].is_null()) {
            item["apiVersion"] = list["apiVersion"].clone();
            item["kind"] = list.text("/kind").strip_suffix("List").into();
        }
        items.sort_by(|a, b| a.name().cmp(b.name()));
        items
    }

    /// Sends a JSON merge patch as the field manager `someone-else`.
    #[track_caller]
    #[expect(
        clippy::needless_pass_by_value,
        reason = "callers write `json!` in place"
    )]
    pub fn patch(&self, resource: &str, name: &str, merge_patch: Value) -> Value {
        let path = member(resource, &self.name, name) + "?fieldManager=someone-else";
        let request = self.lab.api.merge(&path, &merge_patch);
        self.lab.runtime.block_on(request).expect("cannot patch")
    }

    /// `propagation` is `Background`, `Foreground` or `Orphan`. Does not wait for the object to go.
    #[track_caller]
    pub fn delete(&self, resource: &str, name: &str, propagation: &str) {
        let path = member(resource, &self.name, name);
        let options = json!({"propagationPolicy": propagation});
        let request = self.lab.api.delete(&path, &options);
        self.lab.runtime.block_on(request).expect("cannot delete");
    }

    /// Sends a request that a [`crate::Proxy`] has seen. A `PATCH` is an apply if its query has `force`.
    pub fn send(&self, line: &str, body: &Value) -> Result<Value> {
        let (method, path) = line.split_once(' ').unwrap_or_default();
        let media_type = match method {
            "PATCH" if path.contains("force=") => "application/apply-patch+yaml",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = self
            .lab
            .api
            .json(method.parse()?, path, media_type, Some(body));
        self.lab.runtime.block_on(request)
    }

    /// Runs the real kubectl in this namespace and the current directory, and returns its output.
    #[track_caller]
    pub fn kubectl(&self, args: &[&str], stdin: &str) -> String {
        self.try_kubectl(args, stdin).expect("kubectl failed")
    }

    pub fn try_kubectl(&self, args: &[&str], stdin: &str) -> Result<String> {
        let control_plane = &self.lab.control_plane;
        // A file, unlike a pipe, takes any amount of input before the output is read.
        let mut input = tempfile::tempfile_in(control_plane.folder.path())?;
        input.write_all(stdin.as_bytes())?;
        input.rewind()?;
        // Its cache follows HOME, which is the lab's folder.
        run(control_plane
            .folder
            .command(&control_plane.kubectl)
            .current_dir(std::env::current_dir()?)
            .env("KUBECONFIG", &control_plane.own_kubeconfig)
            .args(["-n", &self.name])
            .args(args)
            .stdin(input))
    }

    /// Answers `pods/exec` in this namespace, in place of any earlier handler. Without one, every
    /// command exits with 127. The handler may block, and is asked whatever state the pod is in.
    pub fn on_exec(&self, handler: impl Fn(&Exec) -> Reply + Send + Sync + 'static) {
        self.lab.exec_handlers.set(&self.name, Arc::new(handler));
    }

    /// A kubeconfig like a pod's: with a token of that service account, and with its namespace.
    #[track_caller]
    pub fn kubeconfig_of(&self, namespace: &str, account: &str) -> PathBuf {
        let token = self.kubectl(
            &[
                "create",
                "token",
                account,
                "-n",
                namespace,
                "--duration=24h",
            ],
            "",
        );
        let written = (|| {
            let mut config: Value = serde_json::from_slice(&std::fs::read(self.lab.kubeconfig())?)?;
            config["users"][0]["user"]["token"] = token.trim().into();
            config["contexts"][0]["context"]["namespace"] = namespace.into();
            let file = format!("{}.{namespace}.{account}.kubeconfig", self.name);
            self.lab
                .control_plane
                .folder
                .write(&file, config.to_string())
        })();
        written.expect("cannot write a kubeconfig")
    }

    /// What was asked in this namespace with a handed-out kubeconfig, in the order of the answers.
    #[track_caller]
    pub fn requests(&self) -> Vec<Request> {
        audit::requests(
            &self.lab.control_plane.audit_log,
            self.log_start,
            Some(&self.name),
        )
        .expect("cannot read the audit log")
    }

    /// Starts recording. Unless the controllers are stalled, it first lets the EndpointSlices
    /// catch up with the ready pods, so that their lag is not taken for a disruption.
    #[track_caller]
    pub fn witness(&self) -> Witness {
        Witness::start(self.lab, &self.name)
    }
}
