//! What the tests share: the program, and a Redis to try it on.

mod controller;
pub mod database;
pub mod forge;
pub mod guard;
pub mod http;
pub mod ledger;
pub mod moving;
pub mod objects;
pub mod page;
mod planned;
mod project;
pub mod redis;
mod repot;
mod server;
pub mod tools;
pub mod volumes;

pub use controller::{GITSYNCS, Tenant, install};
use lab::{Fault, Lab, Namespace, Proxy, Request, wait_for};
use objects::object;
pub use project::Project;
use redis::Redis;
pub use repot::{Output, Repot, Running};
use serde_json::{Value, json};
pub use server::Server;

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const SETS: &str = "apps/v1/statefulsets";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const LEASES: &str = "coordination.k8s.io/v1/leases";

/// A namespace, and a sync named `app` in it.
pub struct Site<'a> {
    pub lab: &'a Lab,
    pub ns: Namespace<'a>,
}

impl Site<'static> {
    pub fn new(prefix: &str) -> Self {
        Self::on(Lab::shared(), prefix)
    }
}

impl<'a> Site<'a> {
    pub fn on(lab: &'a Lab, prefix: &str) -> Self {
        Self {
            lab,
            ns: lab.namespace(prefix),
        }
    }

    pub fn repot(&self, arguments: &[&str]) -> Repot {
        Repot::new(arguments)
            .env("KUBECONFIG", self.lab.kubeconfig())
            .args(&["-n", self.ns.name()])
    }

    /// `repot apply` of a folder that holds `app.yaml`.
    pub fn applying_text(&self, text: &str) -> Repot {
        self.repot(&["apply", ".", "--name", "app"])
            .file("app.yaml", text)
    }

    /// Checks what must hold at the end of every migration.
    #[track_caller]
    pub fn assert_is(&self, redis: &Redis) {
        let set = self.get(SETS, "redis");
        assert_eq!(
            self.get("services", "redis")["spec"]["selector"],
            redis.service["spec"]["selector"]
        );
        for key in ["selector", "serviceName"] {
            assert_eq!(set["spec"][key], redis.set["spec"][key]);
        }
        let policy = |set: &Value| {
            set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
        };
        assert_eq!(policy(&set), policy(&redis.set));
        assert!(!managers(&set).contains(&"repot/scratch"));
        assert!(
            !self
                .column("services", "/metadata/name")
                .iter()
                .any(|name| name.to_string().contains("repot"))
        );
    }

    /// Runs repot until it is about to send the first write whose method and path hold these words.
    #[track_caller]
    pub fn hold_at(&self, repot: Repot, [method, path]: [&'static str; 2]) -> (Running, Proxy) {
        let proxy = Proxy::start(self.lab, move |it| {
            (it.line.starts_with(method) && it.line.contains(path)).then_some(Fault::HoldRequest)
        });
        let mut repot = repot.env("KUBECONFIG", proxy.kubeconfig()).spawn();
        wait_for(&format!("repot to {method} {path}"), || {
            assert_eq!(repot.output().code, None);
            proxy.struck().pop()
        });
        (repot, proxy)
    }

    /// Kills repot, and spares the next run the wait for its Lease.
    pub fn crash(&self, repot: Running) {
        drop(repot);
        self.ns
            .kubectl(&["delete", "lease", "repot.app", "--ignore-not-found"], "");
    }

    #[track_caller]
    pub fn apply_with_kubectl(&self, objects: &[&Value], flags: &[&str]) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        self.ns
            .kubectl(&[&["apply", "-f", "-"], flags].concat(), &list.to_string());
    }

    /// The names of a resource's objects, apart from those that every namespace has.
    pub fn names(&self, resource: &str) -> Vec<Value> {
        let mut names = self.column(resource, "/metadata/name");
        names.retain(|it| it != "kube-root-ca.crt" && it != "default");
        names
    }

    /// Creates an object as someone else.
    #[track_caller]
    pub fn create(&self, object: &Value) {
        self.ns.kubectl(&["create", "-f", "-"], &object.to_string());
    }

    #[track_caller]
    pub fn wait_until(&self, resource: &str, name: &str, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_for(&format!("{pointer} of {name} to be {value}"), || {
            (self.ns.get(resource, name)?.pointer(pointer)? == &value).then_some(())
        });
    }

    /// Ends the pod of a Job with this image, as its container would.
    #[track_caller]
    pub fn end_job(&self, image: &str, phase: &str) {
        let is_running = |pod: &Value| {
            pod["spec"]["containers"][0]["image"] == image && pod["status"]["phase"] == "Running"
        };
        let pod = wait_for("the Job's pod", || {
            self.ns.list("pods").into_iter().find(is_running)
        });
        let patch = json!({"status": {"phase": phase}}).to_string();
        self.ns.kubectl(
            &[
                "patch",
                "pod",
                pod["metadata"]["name"].as_str().unwrap(),
                "--subresource=status",
                "-p",
                &patch,
            ],
            "",
        );
    }

    /// Has an admission policy refuse an operation with the result of a CEL expression. The probe is
    /// a kubectl command that it refuses. Without one, the caller has to wait for the policy.
    #[track_caller]
    pub fn forbid(&self, operation: &str, resource: &str, message: &str, probe: &[&str]) {
        let (name, version) = (self.ns.name(), "admissionregistration.k8s.io/v1");
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": [operation], "resources": [resource]});
        let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": name}});
        let policy = json!({
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": namespace},
            "validations": [{"expression": "false", "messageExpression": message}],
        });
        self.create(&object(version, "ValidatingAdmissionPolicy", name, policy));
        self.create(&object(
            version,
            "ValidatingAdmissionPolicyBinding",
            name,
            json!({"policyName": name, "validationActions": ["Deny"]}),
        ));
        if probe.is_empty() {
            return;
        }
        wait_for("the policy", || {
            self.ns
                .try_kubectl(&[probe, &["--dry-run=server"]].concat(), "")
                .err()
        });
    }

    pub fn evictions(&self) -> Vec<String> {
        self.writes()
            .into_iter()
            .filter(|it| it.subresource == "eviction")
            .map(|it| it.name)
            .collect()
    }

    /// Applies what must be refused, and checks that nothing was written.
    #[track_caller]
    pub fn refuse(&self, objects: &[&Value]) -> Output {
        self.refuse_run(self.applying(objects))
    }

    #[track_caller]
    pub fn refuse_run(&self, repot: Repot) -> Output {
        let before = self.writes().len();
        let output = repot.run().failed();
        assert_eq!(self.writes()[before..], [], "{output}");
        output
    }

    /// The writes that took effect, apart from those to Leases.
    pub fn writes(&self) -> Vec<Request> {
        let mut requests = self.ns.requests();
        requests.retain(|it| {
            !it.dry_run
                && it.code < 300
                && it.resource != "leases"
                && !["get", "list", "watch"].contains(&&*it.verb)
        });
        requests
    }

    #[track_caller]
    pub fn get(&self, resource: &str, name: &str) -> Value {
        self.ns
            .get(resource, name)
            .unwrap_or_else(|| panic!("there is no {resource} {name}"))
    }

    /// One field of every object of a resource, in the order of their names.
    pub fn column(&self, resource: &str, pointer: &str) -> Vec<Value> {
        self.ns
            .list(resource)
            .iter()
            .map(|it| it.pointer(pointer).cloned().unwrap_or_default())
            .collect()
    }

    pub fn uids(&self, resource: &str) -> Vec<Value> {
        self.column(resource, "/metadata/uid")
    }

    pub fn capacities(&self) -> Vec<Value> {
        self.column(CLAIMS, "/status/capacity/storage")
    }

    pub fn manager(&self) -> String {
        format!("repot/{}/app", self.ns.name())
    }
}

pub fn documents(objects: &[&Value]) -> String {
    objects
        .iter()
        .map(|it| format!("{it:#}\n"))
        .collect::<Vec<_>>()
        .join("---\n")
}

/// The managers of an object's fields, apart from its status.
pub fn managers(object: &Value) -> Vec<&str> {
    let entries = object["metadata"]["managedFields"]
        .as_array()
        .unwrap()
        .iter();
    let mut names: Vec<_> = entries
        .filter(|it| it["subresource"] != "status")
        .map(|it| it["manager"].as_str().unwrap())
        .collect();
    names.sort_unstable();
    names
}
