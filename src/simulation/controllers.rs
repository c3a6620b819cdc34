//! A model of the controllers and the node. Each controller acts on a cache that lags at random.

use fastrand::Rng;
use serde_json::{Value, json};

use super::server::Server;
use crate::{
    model::{digest, labels, ordinal, prelude::*},
    rollout::roll,
};

#[derive(Default)]
pub struct Controllers {
    sets: Vec<Object>,
    pods: Vec<Object>,
    services: Vec<Object>,
}

impl Controllers {
    /// Lets one of them take a step.
    pub fn step(&mut self, server: &mut Server, rng: &mut Rng) {
        match rng.u8(..10) {
            0 => self.sets = server.all(&Kind::STATEFUL_SET),
            1 => self.pods = server.all(&Kind::POD),
            2 => self.services = server.all(&Kind::SERVICE),
            3 | 4 => self.slice(server),
            5 => collect(server),
            6 => run_node(server),
            _ => self.sets.iter().for_each(|set| run_set(server, set)),
        }
    }

    fn slice(&self, server: &mut Server) {
        for slice in server.all(&Kind::ENDPOINT_SLICE) {
            server.objects.remove(&slice.id());
        }
        for service in &self.services {
            let selector = labels::read(&service["spec"]["selector"]);
            let listed = self.pods.iter().filter(|pod| {
                pod.as_pod().is_ready() && labels::includes(&pod.labels(), &selector)
            });
            let mut labels = json!(service.labels());
            labels["kubernetes.io/service-name"] = service.name().into();
            labels["endpointslice.kubernetes.io/managed-by"] =
                "endpointslice-controller.k8s.io".into();
            server.store(&Object::new(json!({
                "apiVersion": "discovery.k8s.io/v1",
                "kind": "EndpointSlice",
                "metadata": {"name": service.name(), "namespace": "ns", "labels": labels},
                "endpoints": listed.map(|pod| json!({"targetRef": {"uid": pod.uid()}})).collect::<Value>(),
            })));
        }
    }
}

fn collect(server: &mut Server) {
    for object in server.objects.clone().into_values() {
        let owner = object.controller().map(|reference| {
            server
                .objects
                .values()
                .find(|owner| reference["uid"] == owner.uid())
        });
        match owner {
            Some(None) => drop(server.objects.remove(&object.id())),
            Some(Some(owner)) if owner["metadata"]["finalizers"][0] == "Orphan" => {
                server.patch(&object, &json!({"metadata": {"ownerReferences": null}}));
            }
            _ => {}
        }
    }
    server
        .objects
        .retain(|_, object| !object.is_terminating() || object.is(&Kind::POD));
}

fn run_node(server: &mut Server) {
    server
        .objects
        .retain(|_, object| !(object.is_terminating() && object.is(&Kind::POD)));
    for pod in server.all(&Kind::POD) {
        server.patch(&pod, &json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}));
    }
    for claim in server.all(&Kind::CLAIM) {
        server.patch(&claim, &json!({"status": {"phase": "Bound", "capacity": claim["spec"]["resources"]["requests"]}}));
    }
}

fn run_set(server: &mut Server, set: &Object) {
    let owner = json!([{"kind": "StatefulSet", "uid": set.uid(), "controller": true}]);
    let own = |owners: &Value| json!({"metadata": {"ownerReferences": owners}});
    // It checks that the set still stands before it adopts a pod, but not before it takes a claim.
    let deletes_claims =
        set["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
    for claim in server
        .all(&Kind::CLAIM)
        .iter()
        .filter(|claim| deletes_claims && claim.controller().is_none())
    {
        server.patch(claim, &own(&owner));
    }
    if !server
        .objects
        .get(&set.id())
        .is_some_and(|live| live.uid() == set.uid() && !live.is_terminating())
    {
        return;
    }
    for pod in server
        .all(&Kind::POD)
        .iter()
        .filter(|pod| ordinal(set.name(), pod.name()).is_some())
    {
        match (
            set.as_workload().selector().matches(&pod.labels()),
            pod.controller(),
        ) {
            (true, None) => server.patch(pod, &own(&owner)),
            (false, Some(_)) if pod.is_controlled_by(set) => server.patch(pod, &own(&Value::Null)),
            _ => {}
        }
    }
    let revision = digest(set.as_workload().template());
    let ready = server
        .all(&Kind::POD)
        .iter()
        .filter(|pod| pod.is_controlled_by(set) && pod.as_pod().is_ready())
        .count();
    server.patch(set, &json!({"status": {"observedGeneration": set["metadata"]["generation"], "updateRevision": revision, "availableReplicas": ready}}));

    let mut outdated = None;
    for ordinal in set.as_workload().ordinals() {
        let wanted = roll::pod(set.as_workload(), ordinal, &revision);
        let volumes = wanted["spec"]["volumes"].items();
        match server.objects.get(&wanted.id()) {
            None => {
                for (template, volume) in set.as_workload().claim_templates().iter().zip(volumes) {
                    let metadata = json!({"name": volume["persistentVolumeClaim"]["claimName"], "namespace": "ns"});
                    let claim = Object::new(
                        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": template["spec"]}),
                    );
                    if !server.objects.contains_key(&claim.id()) {
                        server.store(&claim);
                    }
                }
                let created = json!([{"manager": "controller", "fieldsV1": {
                    "f:spec": {"f:restartPolicy": {}},
                    "f:metadata": {"f:labels": wanted.labels().keys().map(|key| (format!("f:{key}"), json!({}))).collect::<Value>()},
                }}]);
                return server.store(&wanted.edit(|body| {
                    body["metadata"]["ownerReferences"] = owner;
                    body["metadata"]["managedFields"] = created;
                }));
            }
            // It goes no further than a pod that is not ready, or that it cannot give a volume.
            Some(pod)
                if !pod.is_controlled_by(set)
                    || !pod.as_pod().is_ready()
                    || !volumes
                        .iter()
                        .all(|volume| pod["spec"]["volumes"].items().contains(volume)) =>
            {
                return;
            }
            Some(pod) if pod.as_pod().revision() != revision => outdated = Some(pod.clone()),
            Some(_) => {}
        }
    }
    if let Some(pod) = outdated {
        server.patch(&pod, &json!({"metadata": {"deletionTimestamp": "now"}}));
    }
}
