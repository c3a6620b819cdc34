//! Small operators that write as the real ones do, with the real ones' permissions.
//!
//! Each replaces an object whole when a digest in its annotations differs, creates a missing one at
//! once, stops at its first error, and but for the `Ledger`'s, reports no `observedGeneration`.

mod ledger;
mod objects;

use std::time::Duration;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use crate::api::{Api, collection, member, status_code};
use crate::object::Object;
use crate::{Lab, Namespace, wait_for};

pub use ledger::{OnImmutable, Report, Ways};

const DIGEST: &str = "operator.example.com/digest";
const SETS: &str = "apps/v1/statefulsets";
const PERIOD: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Behaviour {
    /// Writes each Service first, and so only once; then its set, with `podLabels` in the selector.
    Druid,
    /// Repeats a forbidden update of its claim templates. It writes each set, and then its Service.
    Redis9,
    /// Drops that change.
    Redis10,
    /// As `Redis9`, with another selector and `serviceName`.
    Redis13,
    /// As `Redis13`, and without the volume.
    Redis13AsLogged,
    /// As `Redis13`, with the claim template but without its mount, as 0.13.0 writes it when persistence is off.
    Redis13Unmounted,
    /// Drops every immutable change, updates `OnDelete`, and labels its first pod as the master.
    Dragonfly,
    /// Has a set for each of its `pools`, whose claims go with it and with a scale-down. It deletes a
    /// set whose update is forbidden or whose pool is gone, in the way that `cascade` names.
    Recreator,
    /// Is like none that repot has a profile for.
    Ledger(Ways),
}

/// It stops on drop.
pub struct Operator(JoinHandle<()>);

impl Drop for Operator {
    fn drop(&mut self) {
        self.0.abort();
        wait_for("the operator to stop", || {
            self.0.is_finished().then_some(())
        });
    }
}

impl Behaviour {
    /// The group, the version, the kind and the plural of its resource.
    fn resource(self) -> [&'static str; 4] {
        match self {
            Self::Druid => ["druid.apache.org", "v1alpha1", "Druid", "druids"],
            Self::Dragonfly => ["dragonflydb.io", "v1alpha1", "Dragonfly", "dragonflies"],
            Self::Ledger(_) => ledger::RESOURCE,
            Self::Recreator => ["recreator.example.com", "v1", "Store", "stores"],
            _ => [
                "redis.redis.opstreelabs.in",
                "v1beta2",
                "RedisCluster",
                "redisclusters",
            ],
        }
    }

    fn access(self) -> Value {
        let [group, version, kind, plural] = self.resource();
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let verbs = [
            "get", "list", "watch", "create", "update", "patch", "delete",
        ];
        let status = format!("{plural}/status");
        let mut resources = vec![plural, &status, "statefulsets", "services", "pods"];
        resources.extend((self != Self::Dragonfly).then_some("persistentvolumeclaims"));
        let subresources = matches!(self, Self::Ledger(_)).then(|| json!({"status": {}}));
        let rbac = "rbac.authorization.k8s.io";
        json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": format!("{plural}.{group}")}, "spec": {
                "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                "versions": [{"name": version, "served": true, "storage": true, "subresources": subresources, "schema": {"openAPIV3Schema": schema}}],
            }},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "operator"}},
            {"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": {"name": "operator"}, "rules": [{"apiGroups": ["", "apps", group], "resources": resources, "verbs": verbs}]},
            {"apiVersion": format!("{rbac}/v1"), "kind": "RoleBinding", "metadata": {"name": "operator"},
                "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "operator"}, "subjects": [{"kind": "ServiceAccount", "name": "operator"}]},
        ]})
    }
}

impl Operator {
    /// Installs its CRD, and runs it in one namespace.
    #[track_caller]
    pub fn start(lab: &Lab, ns: &Namespace, behaviour: Behaviour) -> Self {
        ns.kubectl(
            &["apply", "--server-side", "-f", "-"],
            &behaviour.access().to_string(),
        );
        let api = lab
            .runtime
            .block_on(Api::connect(&ns.kubeconfig_of(ns.name(), "operator")))
            .expect("cannot connect as the operator");
        let [group, version, _, plural] = behaviour.resource();
        let resources = collection(&format!("{group}/{version}/{plural}"), Some(ns.name()));
        wait_for("the operator's CRD and role", || {
            lab.runtime.block_on(api.get(&resources)).ok()
        });
        Self(lab.runtime.spawn(async move {
            loop {
                for resource in api
                    .get(&resources)
                    .await
                    .unwrap_or_default()
                    .items("/items")
                {
                    // It tries again at once, as the real ones do.
                    let _ = reconcile(&api, behaviour, resource).await;
                }
                tokio::time::sleep(PERIOD).await;
            }
        }))
    }
}

async fn reconcile(api: &Api, behaviour: Behaviour, resource: &Value) -> Result<()> {
    if let Behaviour::Ledger(ways) = behaviour {
        return ways.reconcile(api, resource).await;
    }
    let namespace = resource.namespace();
    for mut wanted in behaviour.objects(resource) {
        let is_set = wanted["kind"] == "StatefulSet";
        let plural = if is_set { SETS } else { "services" };
        let path = member(plural, namespace, wanted.name());
        let live = match api.get(&path).await {
            Err(error) if status_code(&error) == Some(404) => Value::Null,
            live => live?,
        };
        let stamp = stamp(&wanted);
        if live["metadata"]["annotations"][DIGEST] == stamp {
            continue;
        }
        if behaviour != Behaviour::Druid {
            wanted["metadata"]["annotations"] = live["metadata"]["annotations"].clone();
        }
        wanted["metadata"]["annotations"][DIGEST] = stamp.into();
        wanted["metadata"]["ownerReferences"] = owner_reference(resource);
        if live.is_null() {
            api.create(&collection(plural, Some(namespace)), &wanted)
                .await?;
            continue;
        }
        for key in behaviour.pinned().iter().filter(|_| is_set) {
            wanted["spec"][key] = live["spec"][key].clone();
        }
        wanted["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        match api.replace(&path, &wanted).await {
            Err(error) if behaviour == Behaviour::Recreator && status_code(&error) == Some(422) => {
                delete_set(api, resource, &live).await?;
            }
            reply => drop(reply?),
        }
    }
    if behaviour == Behaviour::Recreator {
        let wanted = behaviour.objects(resource);
        let sets = api.get(&collection(SETS, Some(namespace))).await?;
        for set in sets.items("/items") {
            if set.text("/metadata/ownerReferences/0/uid") == resource.uid()
                && wanted.iter().all(|object| object.name() != set.name())
            {
                delete_set(api, resource, set).await?;
            }
        }
    }
    if behaviour == Behaviour::Dragonfly {
        let first = member("pods", namespace, &format!("{}-0", resource.name()));
        api.merge(&first, &json!({"metadata": {"labels": {"role": "master"}}}))
            .await?;
    }
    Ok(())
}

async fn delete_set(api: &Api, resource: &Value, set: &Value) -> Result<Value> {
    let cascade = resource["spec"]["cascade"].as_str().unwrap_or("Background");
    let options = json!({"propagationPolicy": cascade, "preconditions": {"uid": set.uid()}});
    api.delete(&member(SETS, resource.namespace(), set.name()), &options)
        .await
}

fn stamp(object: &Value) -> String {
    hex::encode(digest(&SHA256, object.to_string().as_bytes()))
}

fn owner_reference(resource: &Value) -> Value {
    json!([{"apiVersion": resource["apiVersion"], "kind": resource["kind"], "name": resource.name(), "uid": resource.uid(), "controller": true}])
}
