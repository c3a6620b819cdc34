//! An operator that repot has no profile for, with each way of writing that real ones have.
//!
//! A `Ledger` has a set for each item of `nodePools`, with its `component`, `replicas`, `diskSize` and
//! `storageClass`. `podLabels` reach every selector.

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::{DIGEST, SETS, objects::set, owner_reference, stamp};
use crate::api::{Api, collection, member, status_code};
use crate::object::Object;

pub(super) const RESOURCE: [&str; 4] = ["ledger.example.com", "v1", "Ledger", "ledgers"];
const CLAIMS: &str = "persistentvolumeclaims";
const IMMUTABLE: [&str; 2] = ["selector", "volumeClaimTemplates"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Ways {
    pub on_immutable: OnImmutable,
    /// Whether it grows the claims, unless the resource has `resizeInUseVolumes: false`. It never shrinks one.
    pub grows_claims: bool,
    /// Without owner references, its sets have only the resource's name.
    pub sets_owner: bool,
    pub report: Report,
}

/// What it does when a set differs in an immutable field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnImmutable {
    /// Keeps the live value, as mariadb-operator and redis-operator do.
    Drop,
    /// Deletes the set with this propagation policy, and tries no update, as Zalando's and `VictoriaMetrics`' do.
    Delete(&'static str),
    /// Deletes it once the update has been refused with a 422, as `OpenSearch`'s does.
    DeleteIfRefused(&'static str),
    /// Deletes it with its pods once the update has not had its effect, for whatever reason.
    DeleteIfUnchanged,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Report {
    Nothing,
    /// A phase, as Zalando's has.
    Phase,
    /// The generation and the phase `expanding` before it acts, for which it takes this many seconds, as `VictoriaMetrics`' has.
    GenerationFirst(u64),
}

impl Ways {
    /// It drops what it cannot update, and says that it has seen it.
    pub const DROPPING: Self = Self {
        on_immutable: OnImmutable::Drop,
        grows_claims: false,
        sets_owner: true,
        report: Report::GenerationFirst(0),
    };

    pub(super) async fn reconcile(self, api: &Api, resource: &Value) -> Result<()> {
        let [group, version, _, plural] = RESOURCE;
        let own = member(
            &format!("{group}/{version}/{plural}"),
            resource.namespace(),
            resource.name(),
        );
        let (path, generation) = (format!("{own}/status"), &resource["metadata"]["generation"]);
        let is_news = resource["status"]["seen"] != *generation;
        let status = |phase: &str| match self.report {
            Report::Phase => json!({"status": {"seen": generation, "phase": phase}}),
            _ => {
                json!({"status": {"seen": generation, "observedGeneration": generation, "updateStatus": phase}})
            }
        };
        if let Report::GenerationFirst(seconds) = self.report
            && is_news
        {
            api.merge(&path, &status("expanding")).await?;
            // A new resource is not kept waiting.
            let seconds = if *generation == 1 { 0 } else { seconds };
            tokio::time::sleep(Duration::from_secs(seconds)).await;
        }
        let stays = resource["metadata"]["deletionTimestamp"].is_null();
        let pools = if stays {
            resource.items("/spec/nodePools")
        } else {
            &[]
        };
        for pool in pools {
            self.reconcile_pool(api, resource, pool).await?;
        }
        let sets = api
            .get(&collection(SETS, Some(resource.namespace())))
            .await?;
        for live in sets.items("/items") {
            if !pools.iter().any(|pool| name(resource, pool) == live.name()) {
                delete(api, live, "Background").await?;
            }
        }
        if self.report != Report::Nothing && resource["status"] != status("Running")["status"] {
            api.merge(&path, &status("Running")).await?;
        }
        Ok(())
    }

    async fn reconcile_pool(self, api: &Api, resource: &Value, pool: &Value) -> Result<()> {
        let (namespace, mut wanted) = (resource.namespace(), self.set(resource, pool));
        let path = member(SETS, namespace, wanted.name());
        let live = match api.get(&path).await {
            Err(error) if status_code(&error) == Some(404) => {
                return api
                    .create(&collection(SETS, Some(namespace)), &wanted)
                    .await
                    .map(drop);
            }
            live => live?,
        };
        if self.grows_claims && resource["spec"]["resizeInUseVolumes"] != false {
            grow_claims(api, &live, &pool["diskSize"]).await?;
        }
        let differs = essence(&live) != essence(&wanted);
        match self.on_immutable {
            _ if !live["metadata"]["deletionTimestamp"].is_null() => return Ok(()),
            OnImmutable::Delete(cascade) if differs => return delete(api, &live, cascade).await,
            OnImmutable::Drop => {
                for key in IMMUTABLE {
                    wanted["spec"][key] = live["spec"][key].clone();
                }
            }
            _ => {}
        }
        let is_written =
            live["metadata"]["annotations"][DIGEST] == wanted["metadata"]["annotations"][DIGEST];
        if is_written && essence(&live) == essence(&wanted) {
            return Ok(());
        }
        wanted["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        match (self.on_immutable, api.replace(&path, &wanted).await) {
            (OnImmutable::DeleteIfRefused(cascade), Err(error))
                if status_code(&error) == Some(422) =>
            {
                delete(api, &live, cascade).await
            }
            (_, Err(error)) if status_code(&error) == Some(409) => Err(error),
            (OnImmutable::DeleteIfUnchanged, reply)
                if !reply
                    .as_ref()
                    .is_ok_and(|stored| essence(stored) == essence(&wanted)) =>
            {
                delete(api, &live, "Background").await
            }
            (_, reply) => reply.map(drop),
        }
    }

    fn set(self, resource: &Value, pool: &Value) -> Value {
        let (name, spec) = (name(resource, pool), &resource["spec"]);
        let mut labels = spec["podLabels"].clone();
        labels["ledger"] = resource.name().into();
        labels["pool"] = pool["component"].clone();
        let requests = json!({"requests": {"storage": pool["diskSize"]}});
        let claim = json!({"accessModes": ["ReadWriteOnce"], "storageClassName": pool["storageClass"], "resources": requests});
        let claims = json!([{"metadata": {"name": "data"}, "spec": claim}]);
        let mut set = set(&name, &labels, &pool["replicas"], &spec["image"], &claims);
        set["spec"]["podManagementPolicy"] = "Parallel".into();
        set["metadata"]["labels"] = json!({"ledger": resource.name()});
        set["metadata"]["annotations"][DIGEST] = stamp(&set).into();
        if self.sets_owner {
            set["metadata"]["ownerReferences"] = owner_reference(resource);
        }
        set
    }
}

fn name(resource: &Value, pool: &Value) -> String {
    format!("{}-{}", resource.name(), pool.text("/component"))
}

/// The immutable fields that the resource decides, without the server's defaults.
fn essence(set: &Value) -> Value {
    let claim = &set["spec"]["volumeClaimTemplates"][0]["spec"];
    json!([
        set["spec"]["selector"],
        claim["resources"],
        claim["storageClassName"]
    ])
}

async fn grow_claims(api: &Api, set: &Value, size: &Value) -> Result<()> {
    let gibibytes = |size: &Value| size.as_str()?.strip_suffix("Gi")?.parse::<u32>().ok();
    for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap_or_default() {
        let path = member(
            CLAIMS,
            set.namespace(),
            &format!("data-{}-{ordinal}", set.name()),
        );
        let claim = api.get(&path).await.unwrap_or_default();
        let present = gibibytes(&claim["spec"]["resources"]["requests"]["storage"]);
        if present.is_some() && present < gibibytes(size) {
            let growth = json!({"spec": {"resources": {"requests": {"storage": size}}}});
            api.merge(&path, &growth).await?;
        }
    }
    Ok(())
}

async fn delete(api: &Api, set: &Value, cascade: &str) -> Result<()> {
    let options = json!({"propagationPolicy": cascade, "preconditions": {"uid": set.uid()}});
    api.delete(&member(SETS, set.namespace(), set.name()), &options)
        .await
        .map(drop)
}
