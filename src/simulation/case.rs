//! Random pairs of an old and a new revision.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::model::prelude::*;

pub struct Case {
    pub old: Render,
    pub new: Render,
    /// The labels of another workload's pod.
    pub stranger: Labels,
    /// The count that someone else gives the set. Git sets none.
    pub replicas: i64,
}

#[derive(Clone)]
struct Draft {
    labels: Labels,
    /// The keys that the set, the budget and each Service select by.
    selected: Vec<Vec<String>>,
    service_name: &'static str,
    claims: Vec<(&'static str, &'static str)>,
    image: &'static str,
    retention: &'static str,
}

fn some_keys(labels: &Labels, rng: &mut Rng) -> Vec<String> {
    let first = rng.choice(labels.keys()).unwrap();
    labels
        .keys()
        .filter(|key| *key == first || rng.bool())
        .cloned()
        .collect()
}

impl Case {
    pub fn random(rng: &mut Rng) -> Self {
        let labels = |rng: &mut Rng, values: [&str; 2]| -> Labels {
            let pair = |key: &str| {
                (key == "app" || rng.bool())
                    .then(|| (key.to_owned(), values[usize::from(rng.bool())].to_owned()))
            };
            ["app", "tier", "version"]
                .into_iter()
                .filter_map(pair)
                .collect()
        };
        let first = labels(rng, ["1", "1"]);
        let selected = (0..rng.usize(3..6))
            .map(|_| some_keys(&first, rng))
            .collect();
        let retention = if rng.bool() { "Delete" } else { "Retain" };
        let old = Draft {
            labels: first,
            selected,
            service_name: "a",
            claims: vec![("data", "1Gi")],
            image: "db:1",
            retention,
        };

        let mut new = old.clone();
        if rng.u8(..4) > 0 {
            new.labels = labels(rng, ["1", "2"]);
        }
        for keys in &mut new.selected {
            if rng.bool() || !keys.iter().all(|key| new.labels.contains_key(key)) {
                *keys = some_keys(&new.labels, rng);
            }
        }
        let mut sometimes = || rng.u8(..3) == 0;
        new.service_name = if sometimes() { "b" } else { "a" };
        new.image = if sometimes() { "db:2" } else { "db:1" };
        new.claims[0].1 = if sometimes() { "2Gi" } else { "1Gi" };
        new.claims.extend(sometimes().then_some(("log", "1Gi")));
        let stranger = labels(rng, ["1", "3"])
            .into_iter()
            .chain([("app".to_owned(), "other".to_owned())])
            .collect();
        Self {
            old: old.render(&json!({})),
            new: new.render(&json!({"repot.dev/strategy": "orphan"})),
            stranger,
            replicas: rng.i64(2..5),
        }
    }
}

impl Draft {
    fn render(&self, annotations: &Value) -> Render {
        let selector = |index: usize| {
            self.selected[index]
                .iter()
                .map(|key| (key, self.labels[key].as_str()))
                .collect::<Value>()
        };
        let claim = |(name, size): &(&str, &str)| json!({"metadata": {"name": name}, "spec": {"resources": {"requests": {"storage": size}}}});
        let set = json!({
            "apiVersion": "apps/v1",
            "kind": "StatefulSet",
            "metadata": {"name": "db", "annotations": annotations},
            "spec": {
                "selector": {"matchLabels": selector(0)},
                "serviceName": self.service_name,
                "persistentVolumeClaimRetentionPolicy": {"whenDeleted": self.retention},
                "volumeClaimTemplates": self.claims.iter().map(claim).collect::<Value>(),
                "template": {"metadata": {"labels": self.labels}, "spec": {"containers": [{"name": "db", "image": self.image}]}},
            },
        });
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "db"}, "spec": {"selector": {"matchLabels": selector(1)}}});
        let services = (2..self.selected.len()).map(|index| {
            let spec = json!({"selector": selector(index), "ports": [{"port": 80, "targetPort": 80}]});
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": format!("db-{index}")}, "spec": spec})
        });
        let manifest = |body| Manifest::new(Object::new(body), Origin::file("case")).pack();
        Render {
            revision: Revision::Content(annotations.to_string()),
            namespace: "ns".to_owned(),
            releases: Vec::new(),
            hooks: Vec::new(),
            subject: None,
            manifests: [set, budget]
                .into_iter()
                .chain(services)
                .map(|object| manifest(object).into())
                .collect(),
        }
    }
}
