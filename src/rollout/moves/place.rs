//! Where a mover runs. A new volume may be made there, and an old one may be reachable only there.

use serde_json::{Value, json};

use crate::model::{labels, prelude::*};

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

#[derive(Clone, Copy)]
pub struct Place<'a> {
    /// Without one, it is wherever a pod like `model` can run.
    pub node: Option<&'a str>,
    /// The spec of a pod that mounts the replica's claims.
    pub model: &'a Value,
}

/// Whether a pod of the spec `next` can run where this one does.
pub fn stays(pod: &Pod, next: &Value) -> bool {
    let selectors = [&pod["spec"], next].map(|spec| labels::read(&spec["nodeSelector"]));
    let required = |spec: &Value| spec["affinity"]["nodeAffinity"][REQUIRED].clone();
    labels::includes(&selectors[0], &selectors[1])
        && [Value::Null, required(&pod["spec"])].contains(&required(next))
}

impl<'a> Place<'a> {
    /// Beside the replica's pod, unless its next one is to run elsewhere.
    pub fn of(pod: Option<&'a Pod>, next: &'a Value) -> Self {
        let pod = pod.filter(|pod| pod.node().is_some() && stays(pod, next));
        Self {
            node: pod.and_then(Pod::node),
            model: pod.map_or(next, |pod| &pod["spec"]),
        }
    }

    /// With `nodeName` it would pass by the scheduler, which a class that waits for its first consumer needs.
    pub fn affinity(&self, replica: &str) -> Value {
        if let Some(node) = self.node {
            let field = json!({"key": "metadata.name", "operator": "In", "values": [node]});
            return json!({"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchFields": [field]}]}}});
        }
        let affinity = &self.model["affinity"];
        let others = json!({"key": "statefulset.kubernetes.io/pod-name", "operator": "NotIn", "values": [replica]});
        let mut terms = affinity["podAntiAffinity"][REQUIRED].items().to_vec();
        terms.retain(|term| term["labelSelector"].is_object());
        for term in &mut terms {
            let own = term["labelSelector"]["matchExpressions"].items().iter();
            let expressions: Value = own.chain([&others]).cloned().collect();
            term["labelSelector"]["matchExpressions"] = expressions;
        }
        json!({"nodeAffinity": affinity["nodeAffinity"], "podAntiAffinity": {REQUIRED: terms}})
    }

    pub fn tolerations(&self) -> Vec<Value> {
        let cordon = json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"});
        let own = self.model["tolerations"].items().iter().cloned();
        own.chain(self.node.map(|_| cordon)).collect()
    }
}
