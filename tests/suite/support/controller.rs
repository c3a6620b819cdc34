//! A tenant's namespace, and a controller that runs as `repot manifests` installs it.

use std::{ops::Deref, sync::Mutex};

use lab::{Gitea, Lab, wait_for};
use serde_json::{Value, json};

use super::{Project, Repot, Running, Site, objects::object};

pub const GITSYNCS: &str = "repot.dev/v1alpha1/gitsyncs";

/// Installs the controller's objects, once for each lab. Its pods are simulated like any other.
pub fn install(site: &Site) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock();
    if site
        .ns
        .try_kubectl(&["get", "deployment", "repot", "-n", "repot-system"], "")
        .is_err()
    {
        let manifests = Repot::new(&["manifests", "--image", "repot:test", "--guard"])
            .run()
            .stdout;
        Repot::new(&["apply", "-", "--name", "repot", "-n", "repot-system"])
            .env("KUBECONFIG", site.lab.kubeconfig())
            .stdin(&manifests)
            .run()
            .succeeded();
    }
}

/// A project whose service account `default` is bound to `admin`, and whose Secret `git` has the token.
pub struct Tenant<'a>(Project<'a>);

impl<'a> Deref for Tenant<'a> {
    type Target = Project<'a>;

    fn deref(&self) -> &Project<'a> {
        &self.0
    }
}

impl Tenant<'static> {
    pub fn new(prefix: &str) -> Self {
        Self::on(Lab::shared(), Gitea::shared(), prefix)
    }
}

impl<'a> Tenant<'a> {
    pub fn on(lab: &'a Lab, gitea: &'a Gitea, prefix: &str) -> Self {
        let tenant = Self(Project::on(lab, gitea, prefix));
        install(&tenant.site);
        let account = format!("--serviceaccount={}:default", tenant.namespace());
        tenant.kubectl(&[
            "create",
            "rolebinding",
            "admin",
            "--clusterrole=admin",
            &account,
        ]);
        tenant.secret(
            "git",
            json!({"password": gitea.token(), "token": gitea.token()}),
        );
        tenant
    }

    pub fn namespace(&self) -> &str {
        self.site.ns.name()
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.site.ns.kubectl(arguments, "")
    }

    pub fn secret(&self, name: &str, data: Value) {
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}});
        secret["stringData"] = data;
        self.site.apply_with_kubectl(&[&secret], &["--server-side"]);
    }

    /// A controller of every `GitSync`, with the installation's service account.
    pub fn whole_controller(&self) -> Repot {
        let kubeconfig = self.site.ns.kubeconfig_of("repot-system", "repot");
        Repot::new(&["controller", "--listen", "127.0.0.1:0"]).env("KUBECONFIG", kubeconfig)
    }

    /// A controller of the shard that this tenant's syncs are in.
    pub fn controller(&self) -> Repot {
        self.whole_controller()
            .args(&["--selector", &format!("shard={}", self.namespace())])
    }

    /// A `GitSync` of the repository, with these fields added or replaced. `null` removes one.
    pub fn manifest(&self, name: &str, fields: &Value) -> Value {
        let mut spec = json!({
            "repo": self.repository.url(),
            "interval": "1s",
            "secretRef": {"name": "git"},
            "commitStatus": {"provider": "gitea", "secretRef": {"name": "git"}},
        });
        let map = spec.as_object_mut().unwrap();
        map.extend(fields.as_object().unwrap().clone());
        map.retain(|_, it| !it.is_null());
        let mut sync = object("repot.dev/v1alpha1", "GitSync", name, spec);
        sync["metadata"]["labels"] = json!({"shard": self.namespace()});
        sync
    }

    #[track_caller]
    pub fn declare(&self, name: &str, fields: &Value) {
        self.site
            .apply_with_kubectl(&[&self.manifest(name, fields)], &["--server-side"]);
    }

    /// Declares the sync `app`, and runs a controller until it is ready.
    #[track_caller]
    pub fn start(&self, fields: &Value) -> Running {
        self.declare("app", fields);
        let controller = self.controller().spawn();
        self.wait_until_ready("app");
        controller
    }

    #[track_caller]
    pub fn wait_until_ready(&self, name: &str) {
        self.wait_for_reason(name, "Healthy", "");
    }

    /// Waits until the present spec has a Ready condition with this reason and these words.
    #[track_caller]
    pub fn wait_for_reason(&self, name: &str, reason: &str, words: &str) -> Value {
        let mut last = Value::Null;
        wait_for(&format!("{name} to be {reason}: {words}"), || {
            let sync = self.site.ns.get(GITSYNCS, name)?;
            let ready = &sync["status"]["conditions"][0];
            if last != *ready {
                eprintln!("{name}: {ready}");
                last = ready.clone();
            }
            let is_current = sync["status"]["observedGeneration"] == sync["metadata"]["generation"];
            (is_current && ready["reason"] == reason && ready["message"].as_str()?.contains(words))
                .then_some(sync)
        })
    }

    /// Waits for an Event on a `GitSync` with this reason and these words.
    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, words: &str) {
        wait_for(&format!("the Event {reason}: {words}"), || {
            let mut events = self.site.ns.list("events").into_iter();
            events.find(|it| {
                it["involvedObject"]["kind"] == "GitSync"
                    && it["reason"] == reason
                    && it["message"].as_str().unwrap().contains(words)
            })
        });
    }

    #[track_caller]
    pub fn wait_until_gone(&self, resource: &str, name: &str) {
        wait_for(&format!("{resource} {name} to go"), || {
            self.site.ns.get(resource, name).is_none().then_some(())
        });
    }
}
