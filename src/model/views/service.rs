//! What decisions read of a Service.

use serde_json::Value;

use super::Service;
use crate::model::{Json, Labels, labels};

impl Service {
    pub fn selector(&self) -> Labels {
        labels::read(&self["spec"]["selector"])
    }

    pub fn ports(&self) -> &[Value] {
        self["spec"]["ports"].items()
    }

    /// It then has no endpoints, whatever its selector says.
    pub fn is_external_name(&self) -> bool {
        self["spec"]["type"] == "ExternalName"
    }

    pub fn is_headless(&self) -> bool {
        self["spec"]["clusterIP"] == "None"
    }

    /// The ports that it holds on every node.
    pub fn node_ports(&self) -> impl Iterator<Item = i64> {
        let ports = self.ports().iter().map(|port| &port["nodePort"]);
        let all = ports.chain([&self["spec"]["healthCheckNodePort"]]);
        all.map(Json::number).filter(|port| *port != 0)
    }
}
