//! What must hold after any revision. Each check gives a sentence for each breach.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{CLAIMS, SETS, Site};

/// The objects of a namespace at one moment.
pub struct Cluster(Vec<Value>);

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

/// Every value inside an object, and the object itself, each with its JSON pointer.
pub fn fields(value: &Value) -> Vec<(String, &Value)> {
    let entries = value.as_object().into_iter().flatten();
    let entries = entries.map(|(key, inner)| (key.replace('/', "~1"), inner));
    let numbered = items(value)
        .enumerate()
        .map(|(index, item)| (index.to_string(), item));
    let inside = entries.chain(numbered).flat_map(|(key, inner)| {
        let below = fields(inner).into_iter();
        below.map(move |(pointer, value)| (format!("/{key}{pointer}"), value))
    });
    [(String::new(), value)].into_iter().chain(inside).collect()
}

/// The values that a manifest means.
fn written(manifest: &Value) -> Vec<(String, &Value)> {
    let is_meant = |pointer: &str| {
        ["/spec", "/metadata/name", "/metadata/labels"]
            .iter()
            .any(|part| pointer.starts_with(part))
    };
    let mut values = fields(manifest);
    values.retain(|(pointer, value)| {
        is_meant(pointer)
            && (value.is_number() || value.is_string())
            && **value != ""
            && **value != 0
    });
    values
}

impl Cluster {
    pub fn read(site: &Site) -> Self {
        let resources = [
            SETS,
            "apps/v1/deployments",
            "services",
            CLAIMS,
            "pods",
            "secrets",
        ];
        Self(
            resources
                .iter()
                .flat_map(|resource| site.ns.list(resource))
                .collect(),
        )
    }

    pub fn find(&self, like: &Value) -> Option<&Value> {
        let is_it = |live: &&Value| {
            live["kind"] == like["kind"] && live["metadata"]["name"] == like["metadata"]["name"]
        };
        self.0.iter().find(is_it)
    }

    fn all(&self, kind: &'static str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    fn keeps(&self, object: &Value) -> bool {
        self.find(object).is_some_and(|live| {
            live["metadata"]["uid"] == object["metadata"]["uid"]
                && live["metadata"]["deletionTimestamp"].is_null()
        })
    }

    /// Each claim that a pod mounts, with the part of it that the pod sees.
    fn storage(&self) -> BTreeSet<(String, String)> {
        let mut seen = BTreeSet::new();
        for pod in self.all("Pod").map(|pod| &pod["spec"]) {
            for mount in
                items(&pod["containers"]).flat_map(|container| items(&container["volumeMounts"]))
            {
                let volume = items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"]);
                let claim = volume.unwrap()["persistentVolumeClaim"]["claimName"].as_str();
                seen.extend(claim.map(|claim| (claim.to_owned(), mount["subPath"].to_string())));
            }
        }
        seen
    }

    pub fn storage_left_behind(&self, after: &Self, manifests: &[Value]) -> Vec<String> {
        let spec = &manifests[0]["spec"];
        let (count, start) = (
            spec["replicas"].as_u64(),
            spec["ordinals"]["start"].as_u64().unwrap_or(0),
        );
        // A scale-down writes out fewer replicas than ran, each of which has its pod already.
        let remaining = count.map(|count| start..start + count).filter(|ordinals| {
            let runs = |ordinal| {
                self.all("Pod")
                    .any(|pod| name(pod) == format!("db-{ordinal}"))
            };
            ordinals.clone().count() < self.all("Pod").count() && ordinals.clone().all(runs)
        });
        let is_scaled_away = |claim: &str| match (claim.strip_prefix("data-db-"), &remaining) {
            (Some(ordinal), Some(remaining)) => !remaining.contains(&ordinal.parse().unwrap()),
            _ => false,
        };
        let deleted = self
            .all("PersistentVolumeClaim")
            .filter(|claim| !after.keeps(claim));
        let deleted = deleted.map(name).filter(|claim| !is_scaled_away(claim));
        let (before, now) = (self.storage(), after.storage());
        // A claim that no pod mounts is waiting for one, unless a pod has started on other storage.
        let pods = || after.all("Pod").filter(|pod| !self.keeps(pod));
        let is_replaced = |claim: &str| match claim.strip_prefix("data-") {
            Some(pod) => pods().any(|new| name(new) == pod || !name(new).starts_with("db-")),
            None => pods().next().is_some(),
        };
        let unseen = before.difference(&now);
        let unseen = unseen.filter(|(claim, _)| !is_scaled_away(claim) && is_replaced(claim));
        let mut breaches: Vec<_> = deleted
            .map(|claim| format!("{claim} was deleted"))
            .collect();
        breaches.extend(unseen.map(|(claim, part)| format!("no pod sees {part} of {claim}")));
        let [was, is] = [self, after].map(|cluster| cluster.all("Pod").count());
        let wanted = after
            .find(&manifests[0])
            .map(|live| &live["spec"]["replicas"]);
        if count.is_none() && wanted.is_some_and(|wanted| wanted.as_u64() < Some(was as u64)) {
            breaches.push(format!("{was} pods became {is}, which Git does not write"));
        }
        breaches
    }

    pub fn changes(&self, after: &Self) -> Vec<String> {
        let content = |cluster: &Self| -> BTreeSet<String> {
            let of = |object: &Value| {
                let metadata = &object["metadata"];
                let owners = items(&metadata["managedFields"])
                    .filter(|entry| entry["manager"].to_string().contains("repot"));
                let owners: Vec<_> = owners.collect();
                json!([
                    object["kind"],
                    metadata["uid"],
                    metadata["labels"],
                    owners,
                    object["spec"],
                    object["data"]
                ])
                .to_string()
            };
            cluster.0.iter().map(of).collect()
        };
        let (before, after) = (content(self), content(after));
        let changed = before.symmetric_difference(&after);
        changed
            .map(|object| format!("a refusal changed {object:.400}"))
            .collect()
    }

    /// Where the live objects lack a value of the manifests, or keep one that only the old ones had.
    pub fn differences(&self, old: &[Value], new: &[Value]) -> Vec<String> {
        let mut breaches = Vec::new();
        for (old, new) in old.iter().zip(new).take(2) {
            let mut live = self.find(new).unwrap().clone();
            // A port that kubectl has renumbered is another item of the list, and not Git's.
            if let Some(Value::Array(ports)) = live.pointer_mut("/spec/ports") {
                let is_edited = |port: &Value| port["port"] == 6380;
                let is_written = items(&new["spec"]["ports"]).any(is_edited);
                ports.retain(|port| is_written || !is_edited(port));
            }
            for (pointer, value) in written(new) {
                if live.pointer(&pointer) != Some(value) {
                    breaches.push(format!("{pointer} is not {value}"));
                }
            }
            for (pointer, value) in written(old) {
                let stays = pointer == "/spec/replicas" || *value == "Retain";
                if !stays
                    && new.pointer(&pointer) != Some(value)
                    && live.pointer(&pointer) == Some(value)
                {
                    breaches.push(format!("{pointer} is still {value}"));
                }
            }
        }
        breaches
    }

    pub fn unplanned_restarts(&self, after: &Self, plan: &Value) -> Vec<String> {
        let gone = self.all("Pod").filter(|pod| !after.keeps(pod));
        let workloads = items(&plan["migrations"]).flat_map(|rollout| items(&rollout["workloads"]));
        let planned = workloads.flat_map(|workload| items(&workload["restarts"]));
        let planned: BTreeSet<_> = planned
            .map(|restart| restart["pod"].as_str().unwrap())
            .collect();
        if after.all("StatefulSet").next().is_some() {
            let restarted: BTreeSet<_> = gone
                .filter(|pod| after.find(pod).is_some())
                .map(name)
                .collect();
            let breach = format!("{restarted:?} restarted, and the plan has {planned:?}");
            return (restarted != planned)
                .then_some(breach)
                .into_iter()
                .collect();
        }
        // A Deployment's pods have no names in advance, so its plan tells only whether they roll.
        let mut changes = items(&plan["changes"]);
        let rolls = !planned.is_empty()
            || changes.any(|change| {
                (change["changesPodTemplate"] == true && change["action"] != "replace")
                    || (change["action"] == "prune" && change["object"]["kind"] == "Deployment")
            });
        let has_rolled = gone.count() > 0 && after.all("Pod").any(|pod| !self.keeps(pod));
        let is_down = after.all("Pod").all(|pod| !after.keeps(pod));
        let breach = format!("its pods rolled: {has_rolled}; in the plan: {rolls}");
        (has_rolled != rolls && !is_down)
            .then_some(breach)
            .into_iter()
            .collect()
    }
}
