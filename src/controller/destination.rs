//! The cluster that a `GitSync` applies to: the controller's own, or the one of its `kubeConfig`.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;

use super::{
    gitsync::{Invalid, KubeConfig},
    secrets::Secrets,
    worker::Worker,
};
use crate::{
    cluster::{Cluster, Depth, Identity, Trust},
    model::{digest, prelude::*},
    observe::Watches,
    report::log,
    source::Credential,
};

/// The connections and watches that the syncs with one kubeconfig share.
pub struct OtherCluster {
    cluster: Cluster,
    watches: Watches,
}

/// By a digest of the kubeconfig, and of how far it is trusted.
pub type OtherClusters = Mutex<HashMap<String, Weak<OtherCluster>>>;

pub struct Destination {
    /// It has the sync's identity, and writes only while the controller leads.
    pub cluster: Cluster,
    pub watches: Watches,
    /// The holder of the sync's Lease.
    pub runner: String,
    _other: Option<Arc<OtherCluster>>,
}

impl Worker {
    /// `account` is the `serviceAccountName` that reads the kubeconfig, or else acts in the own cluster.
    pub(super) async fn destination(
        &self,
        sync: &Object,
        account: &Value,
        events: &Sink,
    ) -> Result<Destination, Finding> {
        let controller = &self.controller;
        let user = controller.tenancy.user(&self.id, account.as_str());
        let home = self.cluster.apart(user, events.clone());
        let Some(kubeconfig) = kubeconfig(&home, sync).await? else {
            return Ok(Destination {
                cluster: home,
                watches: controller.watches.clone(),
                runner: controller.runner(),
                _other: None,
            });
        };
        let (text, is_tenant) = (
            kubeconfig.read()?,
            self.id.namespace != controller.tenancy.home,
        );
        let key = digest(&(text.expose_secret(), is_tenant));
        let known = controller.others.lock().get(&key).and_then(Weak::upgrade);
        let other = if let Some(known) = known {
            known
        } else {
            let trust = Trust {
                may_use_this_machine: !is_tenant,
                admit: &|url| controller.tenancy.admit(url),
            };
            let identity = Identity::of_text(&kubeconfig.origin, text.expose_secret(), trust);
            let cluster = Cluster::new(&Box::pin(identity).await?, log(None))?;
            let watches = Watches::new(&cluster, false);
            let mut others = controller.others.lock();
            others.retain(|_, other| other.strong_count() > 0);
            let meanwhile = others.get(&key).and_then(Weak::upgrade);
            let other = meanwhile.unwrap_or_else(|| Arc::new(OtherCluster { cluster, watches }));
            others.insert(key, Arc::downgrade(&other));
            other
        };
        Ok(Destination {
            cluster: other
                .cluster
                .apart(None, events.clone())
                .fenced_as(&self.cluster),
            watches: other.watches.clone(),
            // That cluster may have a controller of its own, with the same Lease.
            runner: format!("{}/{}", controller.fingerprint, controller.runner()),
            _other: Some(other),
        })
    }
}

/// For a command: the cluster that holds a sync's state, if its `GitSync` names another than `home`. Whoever
/// has written that kubeconfig gets no say on the user's machine.
pub async fn elsewhere(
    home: &Cluster,
    id: &SyncId,
    events: Sink,
) -> Result<Option<Cluster>, Finding> {
    let target = Kind::GIT_SYNC.at(&id.namespace, &id.name);
    let Ok(Some(sync)) = home.get(&target, Depth::Whole).await? else {
        return Ok(None);
    };
    let connect = async {
        let Some(kubeconfig) = kubeconfig(home, &sync).await? else {
            return Ok(None);
        };
        let trust = Trust {
            may_use_this_machine: false,
            admit: &|_| Ok(()),
        };
        let text = kubeconfig.read()?;
        let identity = Identity::of_text(&kubeconfig.origin, text.expose_secret(), trust);
        Cluster::new(&Box::pin(identity).await?, events).map(Some)
    };
    connect.await.map_err(|problem: Finding| {
        let problem = problem.after(&format!("{id} applies to another cluster"));
        problem.remedy("name that cluster with --context or --kubeconfig")
    })
}

/// It needs nothing else of the spec to be valid.
async fn kubeconfig(home: &Cluster, sync: &Object) -> Result<Option<Credential>, Finding> {
    let written = Option::<KubeConfig>::deserialize(&sync["spec"]["kubeConfig"]);
    let Some(written) = written.map_err(|error| Invalid::new("spec.kubeConfig", error))? else {
        return Ok(None);
    };
    let secret = written.secret();
    let secrets = Secrets::one(home, sync.namespace(), &secret).await;
    let credential = match &written.secret_ref.key {
        Some(key) => secrets.required(&secret, key)?,
        None => match secrets.optional(&secret, "value.yaml")? {
            Some(yaml) => secrets.optional(&secret, "value")?.unwrap_or(yaml),
            None => secrets.required(&secret, "value")?,
        },
    };
    Ok(Some(credential))
}
