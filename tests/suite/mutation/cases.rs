//! The manifests, and what happens to them.

use std::fmt;

use lab::wait_for;
use serde_json::{Value, json};

use super::invariants::{Cluster, fields};
use crate::support::{SETS, Site, objects::object};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum App {
    /// A `StatefulSet` and its Service.
    Database,
    /// A Deployment and its claim.
    Files,
}

/// What someone does with kubectl before the commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Earlier {
    Nothing,
    Edit,
    Scale,
    OrphanDelete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mutation {
    Blank,
    Drop,
    Empty,
    Rename,
    /// The field as `kubectl get` gives it.
    Export,
}

pub struct Case {
    pub app: App,
    pub earlier: Earlier,
    pub strategy: &'static str,
    object: usize,
    pointer: String,
    mutation: Mutation,
}

fn pod(label: &str) -> Value {
    let container = json!({
        "name": "main",
        "image": "db:1",
        "env": [{"name": "LEVEL", "value": "info"}],
        "ports": [{"name": "db", "containerPort": 6379}],
        "readinessProbe": {"tcpSocket": {"port": "db"}},
        "resources": {"limits": {"memory": "1Gi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data", "subPath": "live"}],
    });
    json!({"metadata": {"labels": {"app": label}}, "spec": {"serviceAccountName": "db", "containers": [container]}})
}

impl App {
    /// The workload comes first. No value that can be dropped is a default.
    pub fn manifests(self, earlier: Earlier) -> Vec<Value> {
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let account =
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "db"}});
        let selector = json!({"matchLabels": {"app": "db"}});
        if self == Self::Files {
            let mut template = pod("db");
            template["spec"]["volumes"] =
                json!([{"name": "data", "persistentVolumeClaim": {"claimName": "files"}}]);
            let strategy = json!({"rollingUpdate": {"maxSurge": 2}});
            let spec = json!({"replicas": 2, "selector": selector, "strategy": strategy, "template": template});
            return vec![
                object("apps/v1", "Deployment", "db", spec),
                object("v1", "PersistentVolumeClaim", "files", claim),
                account,
            ];
        }
        // By hand, an orphan delete can itself lose claims that would go with the set.
        let when_deleted = if earlier == Earlier::OrphanDelete {
            "Retain"
        } else {
            "Delete"
        };
        let set = json!({
            "replicas": 2,
            "ordinals": {"start": 1},
            "serviceName": "db",
            "podManagementPolicy": "Parallel",
            "selector": selector,
            "persistentVolumeClaimRetentionPolicy": {"whenDeleted": when_deleted, "whenScaled": "Delete"},
            "template": pod("db"),
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
        });
        let ports = json!([{"name": "db", "port": 6379, "targetPort": "db"}]);
        let service = json!({"clusterIP": "None", "selector": {"app": "db"}, "ports": ports});
        vec![
            object("apps/v1", "StatefulSet", "db", set),
            object("v1", "Service", "db", service),
            account,
        ]
    }
}

impl Earlier {
    pub fn happen(self, site: &Site, app: App) {
        let (resource, workload) = match app {
            App::Database => (SETS, "statefulset/db"),
            App::Files => ("apps/v1/deployments", "deployment/db"),
        };
        let kubectl = |words: &[&str]| drop(site.ns.kubectl(words, ""));
        let count = match self {
            Self::Nothing => return,
            Self::Edit => {
                kubectl(&["set", "env", workload, "LEVEL=debug"]);
                let port = r#"[{"op": "replace", "path": "/spec/ports/0/port", "value": 6380}]"#;
                match app {
                    App::Database => {
                        kubectl(&["patch", "service", "db", "--type=json", "-p", port]);
                    }
                    App::Files => kubectl(&["label", "pvc", "files", "backup=daily"]),
                }
                2
            }
            Self::Scale | Self::OrphanDelete => {
                kubectl(&["scale", workload, "--replicas=3"]);
                3
            }
        };
        wait_for("the workload to settle", || {
            let live = site.get(resource, "db");
            let status = &live["status"];
            let counts = ["replicas", "updatedReplicas", "availableReplicas"];
            (status["observedGeneration"] == live["metadata"]["generation"]
                && counts.iter().all(|key| status[key] == count)
                && site.ns.list("pods").len() == count)
                .then_some(())
        });
        if self == Self::OrphanDelete {
            site.ns.delete(resource, "db", "Orphan");
            wait_for("it to go", || {
                site.ns.get(resource, "db").is_none().then_some(())
            });
        }
    }
}

/// Each mutation of each field, once as it is and once after something that the seed chooses.
/// Three seeds in a row give each every one of those.
pub fn all(seed: u64) -> Vec<Case> {
    let earliers = [Earlier::Edit, Earlier::Scale, Earlier::OrphanDelete];
    let mut earliers = earliers.into_iter().cycle().skip((seed % 3) as usize);
    let (mut rng, mut cases) = (fastrand::Rng::with_seed(seed), Vec::new());
    for (app, object) in [App::Database, App::Files]
        .into_iter()
        .flat_map(|app| [(app, 0), (app, 1)])
    {
        let manifest = &app.manifests(Earlier::Nothing)[object];
        for (pointer, value) in fields(manifest) {
            for mutation in Mutation::of(&pointer, value) {
                for earlier in [Earlier::Nothing, earliers.next().unwrap()] {
                    let (strategy, pointer) = (
                        ["orphan", "orphan", "block"][rng.usize(..3)],
                        pointer.clone(),
                    );
                    cases.push(Case {
                        app,
                        earlier,
                        strategy,
                        object,
                        pointer,
                        mutation,
                    });
                }
            }
        }
    }
    cases
}

impl Mutation {
    fn of(pointer: &str, value: &Value) -> Vec<Self> {
        let is_item = pointer.ends_with("/0");
        let applies = |mutation: &Self| match mutation {
            Self::Export => value.is_object() || value.is_array(),
            _ if ["", "/apiVersion", "/kind"].contains(&pointer) => false,
            Self::Blank => !is_item,
            Self::Drop | Self::Empty => true,
            Self::Rename => value.is_string() || value.is_number(),
        };
        let all = [
            Self::Blank,
            Self::Drop,
            Self::Empty,
            Self::Rename,
            Self::Export,
        ];
        all.into_iter().filter(applies).collect()
    }
}

impl Case {
    pub fn manifests(&self, cluster: &Cluster) -> Vec<Value> {
        let mut manifests = self.app.manifests(self.earlier);
        let manifest = &mut manifests[self.object];
        let exported = cluster
            .find(manifest)
            .and_then(|live| live.pointer(&self.pointer))
            .cloned();
        let value = manifest.pointer_mut(&self.pointer).unwrap();
        *value = match (self.mutation, &*value) {
            (Mutation::Blank | Mutation::Drop, _) => Value::Null,
            (Mutation::Export, _) => exported.unwrap_or(value.clone()),
            (Mutation::Empty, Value::Object(_)) => json!({}),
            (Mutation::Empty, Value::Array(_)) => json!([]),
            (Mutation::Empty, Value::Number(_)) => json!(0),
            (Mutation::Empty, _) => json!(""),
            (Mutation::Rename, Value::String(text)) => json!(format!("{text}x")),
            (Mutation::Rename, number) => json!(number.as_i64().unwrap() + 1),
        };
        if self.mutation == Mutation::Drop {
            let (parent, key) = self.pointer.rsplit_once('/').unwrap();
            match manifest.pointer_mut(parent).unwrap() {
                Value::Array(items) => items.clear(),
                map => drop(map.as_object_mut().unwrap().remove(key)),
            }
        }
        // A label is renamed wherever it stands, as by a template's helper.
        if self.mutation == Mutation::Rename && self.pointer == "/spec/selector/matchLabels/app" {
            let text = json!(manifests).to_string();
            return serde_json::from_str(&text.replace(r#""app":"db""#, r#""app":"dbx""#)).unwrap();
        }
        manifests
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = self.app.manifests(self.earlier)[self.object]["kind"].take();
        let Self {
            earlier,
            strategy,
            pointer,
            mutation,
            ..
        } = self;
        write!(
            f,
            "{mutation:?} {}{pointer} after {earlier:?} under {strategy}",
            kind.as_str().unwrap()
        )
    }
}
