//! The manifests that install the controller. They are those of `deploy/base`.

use serde_json::{Value, json};

use super::gitsync;
use crate::{
    model::{Json, Object},
    render,
};

const NAMESPACE: &str = include_str!("../../deploy/base/namespace.yaml");
const CONTROLLER: &str = include_str!("../../deploy/base/controller.yaml");
const GUARD: &str = include_str!("../../deploy/guard/guard.yaml");
const CLUSTER_RBAC: &str = include_str!("../../deploy/base/cluster-rbac.yaml");
const NAMESPACE_RBAC: &str = include_str!("../../deploy/base/namespace-rbac.yaml");

pub struct Installation {
    pub namespace: Option<String>,
    pub image: Option<String>,
    /// Whether the controller is confined to its namespace.
    pub is_namespace_only: bool,
    pub has_guard: bool,
}

impl Installation {
    pub fn objects(&self) -> Vec<Object> {
        let (crd, texts) = if self.is_namespace_only {
            (None, &[NAMESPACE_RBAC, CONTROLLER][..])
        } else {
            (
                Some(gitsync::crd()),
                &[NAMESPACE, CLUSTER_RBAC, CONTROLLER][..],
            )
        };
        let installed = texts.iter().chain(self.has_guard.then_some(&GUARD));
        let objects = installed.flat_map(|text| render::built_in(text));
        crd.into_iter()
            .chain(objects.map(|object| object.edit(|body| self.adapt(body))))
            .collect()
    }

    fn adapt(&self, body: &mut Value) {
        let own_name = (body["kind"] == "Namespace").then_some("/metadata/name");
        for pointer in [
            "/metadata/namespace",
            "/subjects/0/namespace",
            "/spec/rules/0/subjects/0/serviceAccount/namespace",
        ]
        .into_iter()
        .chain(own_name)
        {
            if let (Some(place), Some(namespace)) = (body.pointer_mut(pointer), &self.namespace) {
                *place = json!(namespace);
            }
        }
        let confinement = format!("--watch-namespace={}", body["metadata"]["namespace"].text());
        if let Some(container) = body.pointer_mut("/spec/template/spec/containers/0") {
            if let Some(image) = &self.image {
                container["image"] = json!(image);
            }
            if let Some(arguments) = container["args"]
                .as_array_mut()
                .filter(|_| self.is_namespace_only)
            {
                arguments.push(confinement.into());
            }
        }
    }
}
