//! A file of `examples/databases`, with the lab's images in it.

use std::fs;

use lab::Image;
use serde_json::{Value, json};

use super::cluster::Database;
use crate::support::ROOT;

pub const HANDOVER: &str = "repot.dev/handover-command";
pub const READY: &str = "repot.dev/ready-command";

/// The objects of the file. The first is the StatefulSet.
pub struct Recipe(Vec<Value>);

impl Recipe {
    pub fn of<D: Database>() -> Self {
        let text = fs::read_to_string(format!("{ROOT}/examples/databases/{}", D::FILE)).unwrap();
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        for list in ["initContainers", "containers"] {
            let containers = &mut objects[0]["spec"]["template"]["spec"][list];
            for container in containers.as_array_mut().unwrap() {
                let is_busybox = container["image"].as_str().unwrap().starts_with("busybox:");
                let local = if is_busybox { Image::Busybox } else { D::IMAGE };
                container["image"] = local.name().into();
            }
        }
        Self(objects)
    }

    pub fn objects(&self) -> Vec<&Value> {
        self.0.iter().collect()
    }

    pub fn annotation(&self, name: &str) -> &str {
        self.0[0]["metadata"]["annotations"][name].as_str().unwrap()
    }

    pub fn with(mut self, annotation: &str, value: &str) -> Self {
        self.0[0]["metadata"]["annotations"][annotation] = value.into();
        self
    }

    pub fn without_annotations(mut self) -> Self {
        self.0[0]["metadata"]["annotations"] = json!({});
        self
    }

    pub fn moving_to(mut self, class: &str) -> Self {
        self.0[0]["spec"]["volumeClaimTemplates"][0]["spec"]["storageClassName"] = class.into();
        self.with("repot.dev/strategy", "orphan")
            .with("repot.dev/volumes", "move")
    }

    pub fn with_new_template(&self) -> Self {
        let mut objects = self.0.clone();
        objects[0]["spec"]["template"]["metadata"]["annotations"] = json!({"revision": "2"});
        Self(objects)
    }
}
