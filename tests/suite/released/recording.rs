//! The writes of a release, and how they are made again in another namespace.

use std::{
    collections::BTreeMap,
    fs,
    io::{Read, Write},
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use lab::{Attempt, Fault, Port, Proxy, wait_for};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use sha2::{Digest, Sha256};

use super::cases::{Case, applying};
use crate::support::{CLAIMS, ROOT, SETS, Site};

const RESOURCES: [&str; 9] = [
    SETS,
    CLAIMS,
    "pods",
    "services",
    "policy/v1/poddisruptionbudgets",
    "apps/v1/deployments",
    "apps/v1/replicasets",
    "apps/v1/daemonsets",
    "apps/v1/controllerrevisions",
];
const CAPTURE: &str = "repot-capture.";

#[derive(Serialize, Deserialize)]
pub struct Recording {
    namespace: String,
    /// The name and the UID of each object before the first write, by resource.
    objects: BTreeMap<String, Vec<[String; 2]>>,
    /// The writes from each stop to the next.
    pub parts: Vec<Vec<Sent>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Sent {
    line: String,
    body: Value,
    /// The key of a Secret that holds one of repot's records, and that record as it was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<(String, Box<RawValue>)>,
}

/// Independent of repot's own, as a released program is.
fn digest(json: &str) -> String {
    hex::encode(&Sha256::digest(json)[..4])
}

fn path(format: u32, name: &str) -> String {
    format!("{ROOT}/tests/fixtures/journals-{format}/{name}.json")
}

fn objects(site: &Site) -> BTreeMap<String, Vec<[String; 2]>> {
    let identify = |object: &Value| {
        ["name", "uid"].map(|key| object["metadata"][key].as_str().unwrap().to_owned())
    };
    let mut resources = RESOURCES.to_vec();
    if !site.names(SETS).is_empty() && site.column(SETS, "/metadata/ownerReferences")[0].is_array()
    {
        resources.push("dragonflydb.io/v1alpha1/dragonflies");
    }
    let list = |resource: &str| {
        (
            resource.to_owned(),
            site.ns.list(resource).iter().map(identify).collect(),
        )
    };
    resources.into_iter().map(list).collect()
}

impl Sent {
    fn of(attempt: &Attempt) -> Self {
        let (mut body, mut record): (Value, _) =
            (serde_json::from_str(&attempt.body).unwrap(), None);
        for holder in ["/metadata", "/preconditions"] {
            if let Some(Value::Object(holder)) = body.pointer_mut(holder) {
                holder.remove("resourceVersion");
            }
        }
        for key in ["state", "capture.v1"] {
            let Some(encoded) = body.pointer_mut(&format!("/data/{key}")) else {
                continue;
            };
            let (bytes, mut text) = (
                BASE64_STANDARD
                    .decode(encoded.take().as_str().unwrap())
                    .unwrap(),
                String::new(),
            );
            if GzDecoder::new(&bytes[..])
                .read_to_string(&mut text)
                .is_err()
            {
                text = String::from_utf8(bytes).unwrap();
            }
            record = Some((key.to_owned(), RawValue::from_string(text).unwrap()));
        }
        Self {
            line: attempt.line.clone(),
            body,
            record,
        }
    }

    fn is_state(&self) -> bool {
        self.record.as_ref().is_some_and(|(key, _)| key == "state")
    }

    /// The short digest of each Service's move, which names its temporary labels.
    fn moves(&self) -> Vec<String> {
        #[derive(Deserialize)]
        struct State {
            journals: Vec<Journal>,
        }
        #[derive(Deserialize)]
        struct Journal {
            services: Vec<Box<RawValue>>,
        }
        let state: State = serde_json::from_str(self.record.as_ref().unwrap().1.get()).unwrap();
        let moves = state.journals.iter().flat_map(|journal| &journal.services);
        moves.map(|service| digest(service.get())).collect()
    }

    fn translated(&self, words: &[[String; 2]]) -> Self {
        let text = serde_json::to_string(self).unwrap();
        let text = words
            .iter()
            .fold(text, |text, [old, new]| text.replace(old, new));
        serde_json::from_str(&text).unwrap()
    }

    /// Creates the state's Secret, or takes the place of the one that the deployment left.
    fn store(mut self, site: &Site) {
        let label = self.body["metadata"]["labels"]["repot.dev/state-of"]
            .as_str()
            .unwrap();
        let name = format!("repot.{label}");
        let (_, path) = self.line.split_once(' ').unwrap();
        let (namespace, _) = path.split_once("/secrets").unwrap();
        self.line = format!("PATCH {namespace}/secrets/{name}?fieldManager=repot/state&force=true");
        self.body["metadata"] = json!({"name": name, "labels": self.body["metadata"]["labels"]});
        (self.body["apiVersion"], self.body["kind"]) = ("v1".into(), "Secret".into());
        self.send(site);
    }

    fn send(mut self, site: &Site) {
        if let Some((key, record)) = &self.record {
            let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
            packed.write_all(record.get().as_bytes()).unwrap();
            let bytes = if self.is_state() {
                packed.finish().unwrap()
            } else {
                record.get().into()
            };
            self.body["data"][key] = BASE64_STANDARD.encode(bytes).into();
        }
        site.ns.send(&self.line, &self.body).unwrap();
        let (method, path) = self.line.split_once(' ').unwrap();
        let (path, _) = path.split_once('?').unwrap();
        if let Some((_, digest)) = path.split_once(CAPTURE) {
            let annotation =
                json!({"metadata": {"annotations": {"guard.repot.dev/capture": digest}}});
            site.ns.patch(SETS, "redis", annotation);
        }
        // The release waited for the controllers between its writes.
        let path = match method {
            "POST" => format!("{path}/{}", self.body["metadata"]["name"].as_str().unwrap()),
            _ => path.to_owned(),
        };
        wait_for(&self.line, || {
            let live = site.ns.send(&format!("GET {path}"), &Value::Null);
            let is_observed = |live: &Value| {
                !path.contains("/apps/")
                    || live["status"]["observedGeneration"] == live["metadata"]["generation"]
            };
            live.map_or(true, |live| method != "DELETE" && is_observed(&live))
                .then_some(())
        });
    }
}

impl Recording {
    pub fn read(format: u32, name: &str) -> Self {
        serde_json::from_slice(&fs::read(path(format, name)).unwrap()).unwrap()
    }

    /// Makes the writes of the first so many parts, and stores the state that the release had by then.
    pub fn replay(&self, site: &Site, parts: usize) {
        let namespaces = [&self.namespace, site.ns.name()];
        let mut words = vec![
            namespaces.map(str::to_owned),
            namespaces.map(|name| digest(&json!(name).to_string())),
        ];
        for (resource, live) in objects(site) {
            let pairs = self.objects[&resource].iter().zip(live);
            words.extend(
                pairs.flat_map(|(old, new)| {
                    [0, 1].map(|part| [old[part].clone(), new[part].clone()])
                }),
            );
        }
        // A name may be part of a longer one, and the namespace part of any.
        words.sort_by_key(|[old, _]| std::cmp::Reverse(old.len()));
        let writes = self.parts[..parts].concat();
        let states: Vec<_> = writes.iter().filter(|sent| sent.is_state()).collect();
        for state in &states {
            let moves = state
                .moves()
                .into_iter()
                .zip(state.translated(&words).moves());
            words.extend(moves.map(<[_; 2]>::from).collect::<Vec<_>>());
        }
        for sent in writes.iter().filter(|sent| !sent.is_state()) {
            if let Some((_, rest)) = sent.line.split_once(CAPTURE) {
                words.push([rest[..8].to_owned(), digest(site.ns.name())]);
            }
            // The UID of an object that an earlier write has created.
            let uid = sent
                .body
                .pointer("/metadata/uid")
                .or(sent.body.pointer("/preconditions/uid"));
            if let Some(uid) = uid
                .and_then(Value::as_str)
                .filter(|uid| words.iter().all(|[old, _]| old != uid))
            {
                let line = sent.translated(&words).line;
                let path = line.split([' ', '?']).nth(1).unwrap();
                let created = site.ns.send(&format!("GET {path}"), &Value::Null).unwrap();
                words.push([uid, created["metadata"]["uid"].as_str().unwrap()].map(str::to_owned));
            }
            sent.translated(&words).send(site);
        }
        states.last().unwrap().translated(&words).store(site);
    }

    /// Runs the program up to the last stop of a case, and keeps what it wrote.
    pub fn record(format: u32, case: &Case) {
        let site = case.deploy();
        let (namespace, objects) = (site.ns.name().to_owned(), objects(&site));
        let parts = Arc::new(Mutex::new(vec![Vec::<Sent>::new()]));
        let (shared, stops, is_undoing) =
            (parts.clone(), case.stops.clone(), case.name == "undoing");
        let (own, mut lines) = (namespace.clone(), Vec::<String>::new());
        let proxy = Proxy::of_all(site.lab, move |attempt| {
            let (line, parts) = (&attempt.line, &mut *shared.lock().unwrap());
            let is_idle = [
                "GET ",
                "dryRun",
                "/leases",
                "reviews",
                "/events",
                "webhookconfigurations",
                "/configmaps",
            ]
            .iter()
            .any(|part| line.contains(part));
            let is_record = attempt.body.contains("repot.dev/state") || line.contains(CAPTURE);
            if is_idle || attempt.body.contains("dryRun") || !(line.contains(&own) || is_record) {
                return None;
            }
            if is_undoing && line.starts_with("POST") && attempt.body.contains("peers") {
                return Some(Fault::Refuse(403));
            }
            let Some(&(method, place, earlier)) = stops.get(parts.len() - 1) else {
                return Some(Fault::HoldRequest);
            };
            let is_such = |line: &String| line.starts_with(method) && line.contains(place);
            if is_such(line) && lines.iter().filter(|line| is_such(line)).count() >= earlier {
                parts.push(Vec::new());
            }
            lines.push(line.clone());
            let (sent, part) = (Sent::of(attempt), parts.last_mut().unwrap());
            // A write is sent again after a conflict, and a part needs only its last state.
            part.pop_if(|last| {
                (&last.line, &last.body) == (&sent.line, &sent.body) && !sent.is_state()
            });
            part.retain(|other| {
                !(sent.is_state() && other.is_state() && other.moves() == sent.moves())
            });
            part.push(sent);
            (parts.len() > stops.len()).then_some(Fault::HoldRequest)
        });
        let port = Port::reserve().unwrap();
        let program = if case.is_guarded() {
            site.guard(&port, &port).args(&["-n", "repot-system"])
        } else {
            applying(&site, &case.next)
        };
        let _running = program.env("KUBECONFIG", proxy.kubeconfig()).spawn();
        if case.is_guarded() {
            site.wait_for_guard();
            site.apply_with_kubectl(&Vec::from_iter(&case.next), &["--server-side"]);
        }
        wait_for("the last stop", || {
            (parts.lock().unwrap().len() > case.stops.len()).then_some(())
        });
        let parts = parts.lock().unwrap()[..case.stops.len()].to_vec();
        let text = serde_json::to_string(&Self {
            namespace,
            objects,
            parts,
        })
        .unwrap();
        fs::write(
            path(format, case.name),
            text.replace(r#"{"line""#, "\n{\"line\"") + "\n",
        )
        .unwrap();
    }
}
