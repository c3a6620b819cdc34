//! A change for each kind of journal, and the writes before which a release was stopped in it.

use lab::{Behaviour, Operator};
use serde_json::{Value, json};

use crate::support::{
    Repot, SETS, Site,
    guard::{example, hasty, with},
    install,
    objects::{annotated, budget, deployment, service},
    redis::Redis,
};

/// A method, a part of the path, and how many such writes come earlier.
pub type Stop = (&'static str, &'static str, usize);

pub struct Case {
    pub name: &'static str,
    /// The revisions that are applied first.
    pub history: Vec<Vec<Value>>,
    pub next: Vec<Value>,
    pub stops: Vec<Stop>,
}

const DELETE_SET: Stop = ("DELETE", "/statefulsets/", 0);
const CREATE_SET: Stop = ("POST", "/statefulsets", 0);
const EVICTION: Stop = ("POST", "/eviction", 0);
pub const NAMES: [&str; 9] = [
    "set",
    "undoing",
    "recreate",
    "held-service",
    "claims",
    "deployment",
    "daemon-set",
    "operator",
    "guard",
];

fn objects(redis: &Redis) -> Vec<Value> {
    redis.objects().into_iter().cloned().collect()
}

fn web(kind: &str, app: &str, image: &str) -> Vec<Value> {
    let mut workload = annotated(&deployment(image), "strategy", "orphan");
    workload["kind"] = kind.into();
    workload["spec"]["replicas"] = 2.into();
    if kind == "DaemonSet" {
        workload["spec"].as_object_mut().unwrap().remove("replicas");
    }
    workload["spec"]["selector"]["matchLabels"]["app"] = app.into();
    workload["spec"]["template"]["metadata"]["labels"]["app"] = app.into();
    vec![workload, service("web", json!({"app": app}))]
}

impl Case {
    pub fn named(name: &'static str) -> Self {
        let redis = Redis::new().spec("replicas", 2);
        let set = |old: &Redis, new: &Redis| (vec![objects(old)], objects(new));
        let workload = |kind| (vec![web(kind, "web", "web:1")], web(kind, "shop", "web:2"));
        let ((history, next), stops) = match name {
            "set" => {
                let old = redis.deleting_claims();
                let (old, new) = (
                    old.with(budget("redis", 1)),
                    old.hardest().with(budget("cache", 1)),
                );
                (
                    set(&old, &new),
                    vec![DELETE_SET, ("PATCH", "/pods/", 3), CREATE_SET, EVICTION],
                )
            }
            "undoing" => (set(&redis, &redis.hardest()), vec![CREATE_SET]),
            "recreate" => {
                let new = redis
                    .select("app", "cache")
                    .annotate("strategy", "recreate");
                (
                    set(&redis, &new),
                    vec![DELETE_SET, CREATE_SET, ("PATCH", "/secrets/repot.app", 1)],
                )
            }
            "held-service" => {
                let new = redis
                    .label("tier", "db")
                    .edit(|new| new.service["spec"]["selector"]["tier"] = "db".into());
                (
                    set(&redis, &new),
                    vec![("PATCH", "/statefulsets/", 0), ("PATCH", "/services/", 1)],
                )
            }
            "claims" => {
                let larger = redis.size("2Gi").orphan();
                let history = vec![
                    objects(&redis),
                    objects(&larger.annotate("volumes", "keep")),
                ];
                (
                    (history, objects(&larger)),
                    vec![("PATCH", "/persistentvolumeclaims/", 1)],
                )
            }
            "deployment" => (
                workload("Deployment"),
                vec![
                    ("DELETE", "/deployments/", 0),
                    ("POST", "/replicasets", 0),
                    ("PATCH", "/services/web", 3),
                ],
            ),
            "daemon-set" => (
                workload("DaemonSet"),
                vec![
                    ("DELETE", "/daemonsets/", 0),
                    ("POST", "/daemonsets", 0),
                    ("PATCH", "/services/web", 3),
                ],
            ),
            "operator" => {
                let old = annotated(&example("dragonfly-storage"), "strategy", "orphan");
                let new = with(
                    &old,
                    "/spec/snapshot/persistentVolumeClaimSpec/resources/requests/storage",
                    "9Gi",
                );
                (
                    (vec![vec![old]], vec![new]),
                    vec![DELETE_SET, CREATE_SET, ("PATCH", "/statefulsets/", 0)],
                )
            }
            _ => (
                set(&redis, &redis.size("2Gi").spec("serviceName", "peers")),
                vec![DELETE_SET, CREATE_SET, EVICTION],
            ),
        };
        Self {
            name,
            history,
            next,
            stops,
        }
    }

    pub fn is_guarded(&self) -> bool {
        self.name == "guard"
    }

    pub fn operator(&self, site: &Site) -> Option<Operator> {
        (self.name == "operator").then(|| site.operator(Behaviour::Dragonfly))
    }

    /// A namespace as it is before the change. Its operator is stopped.
    pub fn deploy(&self) -> Site<'static> {
        let site = Site::new("released");
        let _operator = self.operator(&site);
        for revision in &self.history {
            if self.is_guarded() {
                install(&site);
                site.set_strategy("orphan");
                site.apply_with_kubectl(&Vec::from_iter(revision), &["--server-side"]);
                site.wait_until(SETS, "redis", "/status/readyReplicas", 2);
            } else {
                applying(&site, revision).run().succeeded();
            }
        }
        site
    }
}

pub fn applying(site: &Site, revision: &[Value]) -> Repot {
    hasty(site.applying(&Vec::from_iter(revision)).unplanned())
}
