//! A StatefulSet with its pods and claims, for table tests of pure decisions.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{Answer, Command, End, Query, Ran, Setting, json::put, prelude::*};

pub struct Scene {
    pub set: Workload,
    /// Everything, the set included.
    pub objects: Vec<Object>,
}

impl Scene {
    /// `pods` has a word for each ordinal, whose parts are joined by `+`:
    ///
    /// | Part | The pod |
    /// |---|---|
    /// | `ok` | Is up to date and ready |
    /// | `old` | Has an earlier template |
    /// | `renamed` | Has an earlier `serviceName` |
    /// | `bare` | Lacks the volume |
    /// | `unready`, `failing` | Runs without being ready; is in a crash loop |
    /// | `leads`, `lags`, `mute` | Has the label `role=leader`, and says so; has not caught up; gives no clear answer |
    /// | `sidecar` | Fails only in a sidecar |
    /// | `absent` | Does not exist |
    /// | `growing`, `small` | Has a claim that is on its way to the template's size; that is not |
    ///
    /// `fields` maps paths in the set, such as `spec.replicas`, to their values.
    pub fn new(pods: &str, fields: &Value) -> Self {
        let count = pods.split(' ').count();
        let container =
            json!({"name": "db", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
        let mut set = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"namespace": "ns", "name": "db", "uid": "set", "generation": 1},
            "spec": {
                "replicas": count,
                "serviceName": "db",
                "selector": {"matchLabels": {"app": "db"}},
                "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}},
                "template": {"metadata": {"labels": {"app": "db"}}, "spec": {"containers": [container]}},
                "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "2Gi"}}}}],
            },
            "status": {"observedGeneration": 1, "updateRevision": "new", "availableReplicas": count},
        });
        for (path, value) in fields.as_object().unwrap() {
            put(&mut set, path, value);
        }
        let set = Workload(Object::new(set));
        let mut objects = vec![set.0.clone()];
        for (ordinal, word) in pods.split(' ').enumerate() {
            let has = |part: &str| word.split('+').any(|other| other == part);
            objects.push(claim(ordinal, has));
            objects
                .extend((!has("absent")).then(|| pod(ordinal, has).annotated("parts", Some(word))));
        }
        Self { set, objects }
    }

    /// Runs a decision to its result, or to its findings.
    pub fn decide<T>(&self, decision: impl Fn(&Observed) -> Reading<T>) -> Result<T, Vec<Finding>> {
        let mut seen = Observed::default();
        loop {
            match decision(&seen) {
                Ok(result) => return Ok(result),
                Err(Halt::Refuse(findings)) => return Err(findings),
                Err(Halt::Ask(queries)) => {
                    for query in queries {
                        seen.record(query.clone(), self.answer(&query));
                    }
                }
            }
        }
    }

    fn run(&self, command: &Command) -> Ran {
        let pod = self.objects.iter().find(|pod| pod.uid() == command.uid);
        let has = |part| pod.unwrap().annotation("parts").unwrap().contains(part);
        let code = match command.setting {
            _ if has("mute") => 2,
            Setting::LeaderCommand => i32::from(!has("leads")),
            _ => i32::from(has("lags")),
        };
        Ran {
            end: End::Exit(code),
            output: String::new(),
        }
    }

    fn answer(&self, query: &Query) -> Answer {
        let kind = match query {
            Query::Now => return Answer::Time(Timestamp::UNIX_EPOCH),
            Query::Command(command) => return Answer::Ran(self.run(command)),
            Query::List(listing) => &listing.kind,
            _ => &query.target().expect("a scene can only be read").kind,
        };
        query.answer(self.objects.iter().filter(|object| object.is(kind)))
    }
}

fn pod(ordinal: usize, has: impl Fn(&str) -> bool) -> Object {
    let either = |part, yes: Value, no: Value| if has(part) { yes } else { no };
    let name = format!("db-{ordinal}");
    let volume =
        json!({"name": "data", "persistentVolumeClaim": {"claimName": format!("data-{name}")}});
    let ready = if has("unready") || has("failing") {
        "False"
    } else {
        "True"
    };
    let state = either(
        "failing",
        json!({"waiting": {"reason": "CrashLoopBackOff"}}),
        json!({}),
    );
    Object::new(json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": "ns",
            "name": name,
            "uid": name,
            "labels": {"app": "db", "role": either("leads", json!("leader"), json!("follower")), "controller-revision-hash": either("old", json!("old"), json!("new"))},
            "ownerReferences": [{"kind": "StatefulSet", "uid": "set", "controller": true}],
        },
        "spec": {
            "containers": [{"name": "db"}],
            "subdomain": either("renamed", json!("former"), json!("db")),
            "volumes": either("bare", json!([]), json!([volume])),
        },
        "status": {
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": ready, "lastTransitionTime": Timestamp::UNIX_EPOCH}],
            "containerStatuses": [{"state": state}, {"name": "db", "state": either("sidecar", json!({"running": {}}), json!({}))}],
        },
    }))
}

fn claim(ordinal: usize, has: impl Fn(&str) -> bool) -> Object {
    let size = |is_small| json!({"storage": if is_small { "1Gi" } else { "2Gi" }});
    let name = format!("data-db-{ordinal}");
    Object::new(json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": "ns", "name": name, "uid": name},
        "spec": {"volumeName": name, "resources": {"requests": size(has("small"))}},
        "status": {"phase": "Bound", "capacity": size(has("small") || has("growing"))},
    }))
}
