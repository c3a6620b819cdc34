//! What the tests share: the program, and a Redis to try it on.

pub mod redis;
mod repot;

use lab::{Lab, Namespace, Request};
pub use repot::{Output, Repot};
use serde_json::Value;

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

    pub fn applying(&self, objects: &[&Value]) -> Repot {
        self.applying_text(&documents(objects))
    }

    #[track_caller]
    pub fn apply(&self, objects: &[&Value]) -> Output {
        self.applying(objects).run().succeeded()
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
