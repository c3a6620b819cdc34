//! What decisions read of a pod.

use k8s_openapi::jiff::Timestamp;

use super::Pod;
use crate::model::{Json, json::containers};

impl Pod {
    pub fn phase(&self) -> &str {
        self["status"]["phase"].text()
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.phase(), "Succeeded" | "Failed")
    }

    /// Whether it is neither on its way out nor finished.
    pub fn is_active(&self) -> bool {
        !self.is_terminating() && !self.has_ended()
    }

    pub fn is_ready(&self) -> bool {
        self.is_active() && self.true_condition("Ready").is_some()
    }

    pub fn ready_since(&self) -> Option<Timestamp> {
        self.true_condition("Ready")?["lastTransitionTime"].time()
    }

    /// The name of the `ControllerRevision` that it was made from.
    pub fn revision(&self) -> &str {
        self.label("controller-revision-hash")
    }

    pub fn node(&self) -> Option<&str> {
        self["spec"]["nodeName"].as_str()
    }

    pub fn subdomain(&self) -> &str {
        self["spec"]["subdomain"].text()
    }

    pub fn is_running(&self, container: &str) -> bool {
        let lists = ["containerStatuses", "initContainerStatuses"].into_iter();
        let mut statuses = lists.flat_map(|key| self["status"][key].items());
        statuses.any(|status| status["name"] == container && status["state"]["running"].is_object())
    }

    /// The one that `kubectl exec` chooses.
    pub fn default_container(&self) -> &str {
        let containers = self["spec"]["containers"].items().iter();
        let mut names = containers.map(|container| container["name"].text());
        let chosen = self.annotation("kubectl.kubernetes.io/default-container");
        let known = chosen.filter(|chosen| names.any(|name| name == *chosen));
        known.unwrap_or(self["spec"]["containers"][0]["name"].text())
    }

    /// The names of the Secrets that its containers get, as variables or as files.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let variables = containers(self).flat_map(|container| {
            let single = container["env"].items().iter();
            let whole = container["envFrom"].items().iter();
            (single.map(|variable| &variable["valueFrom"]["secretKeyRef"]["name"]))
                .chain(whole.map(|source| &source["secretRef"]["name"]))
        });
        let files = self["spec"]["volumes"].items().iter().flat_map(|volume| {
            let projected = volume["projected"]["sources"].items().iter();
            (projected.map(|source| &source["secret"]["name"]))
                .chain([&volume["secret"]["secretName"]])
        });
        variables.chain(files).filter_map(serde_json::Value::as_str)
    }

    /// Whether one of its volumes is this claim.
    pub fn has_claim(&self, name: &str) -> bool {
        let mut volumes = self["spec"]["volumes"].items().iter();
        volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == name)
    }
}
