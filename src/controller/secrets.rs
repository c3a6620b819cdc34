//! The Secrets and `ConfigMap`s that a `GitSync` names, read with its own identity.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use indexmap::{IndexMap, IndexSet};
use secrecy::ExposeSecret;

use super::gitsync::{KubeConfig, SecretRef, Spec};
use crate::{
    cluster::{Cluster, Depth, Queue},
    model::{labels, prelude::*},
    observe::ChangeDetector,
    source::{
        Access, Admit, Credential, Keys,
        git::{Address, Signers},
        oci,
    },
};

/// No watch tells when a permission is granted.
const RETRY: Duration = Duration::from_secs(5);

/// Each Secret, unless it is absent or could not be read.
pub struct Secrets {
    namespace: String,
    read: IndexMap<Target, Result<Option<Contents>, Finding>>,
}

/// What is kept of a Secret, of which each sync has its own copy.
struct Contents {
    version: SmolStr,
    data: Labels,
}

impl Contents {
    fn of(secret: &Object) -> Self {
        Self {
            version: secret.resource_version().into(),
            data: labels::read(&secret["data"]),
        }
    }
}

impl Secrets {
    pub async fn of(cluster: &Cluster, id: &SyncId, spec: &Spec) -> Self {
        let charts = spec.helm.iter().chain(spec.charts.iter().flatten());
        let kubeconfig = spec.kube_config.as_ref().map(KubeConfig::secret);
        let named = (spec.secret_ref.iter())
            .chain(spec.commit_status.iter().map(|status| &status.secret_ref))
            .chain(spec.verify.iter().map(|verify| &verify.secret_ref))
            .chain(charts.flat_map(|chart| &chart.secret_ref))
            .chain(spec.decryption.iter().map(|keys| &keys.secret_ref))
            .chain(spec.webhook.iter().map(|webhook| &webhook.secret_ref))
            .chain((spec.notify.iter().flatten()).map(|receiver| &receiver.secret_ref))
            .chain(&kubeconfig);
        let mut targets: Vec<_> = named
            .map(|secret| Kind::SECRET.at(&id.namespace, &secret.name))
            .collect();
        let of_renders = spec.renderer(id.clone(), "").references();
        targets.extend(of_renders.iter().map(|data| data.target(&id.namespace)));
        Self::read_all(cluster, &id.namespace, targets).await
    }

    pub async fn one(cluster: &Cluster, namespace: &str, secret: &SecretRef) -> Self {
        Self::read_all(
            cluster,
            namespace,
            vec![Kind::SECRET.at(namespace, &secret.name)],
        )
        .await
    }

    async fn read_all(cluster: &Cluster, namespace: &str, targets: Vec<Target>) -> Self {
        let mut read = IndexMap::new();
        for target in IndexSet::<Target>::from_iter(targets) {
            let object = match cluster.get(&target, Depth::Whole).await {
                Ok(answer) => answer.map_err(|refusal| refusal.finding()),
                Err(trouble) => Err(trouble.into()),
            };
            read.insert(target, object.map(|found| found.as_ref().map(Contents::of)));
        }
        read.shrink_to_fit();
        Self {
            namespace: namespace.to_owned(),
            read,
        }
    }

    pub fn access(&self, spec: &Spec, admit: Admit) -> Result<Access, Finding> {
        let stored_keys = spec.secret_ref.as_ref().map(|secret| self.keys(secret));
        let keys = stored_keys.transpose()?;
        let access = Access::from_secret(keys.as_ref(), admit)?;
        if let Some(secret) = spec.secret_ref.as_ref().filter(|_| access.is_empty()) {
            let address = Address::remote(&spec.repo).and_then(Result::ok);
            let is_ssh = address
                .is_some_and(|address| address.url().is_some_and(|url| url.scheme() == "ssh"));
            self.required(secret, if is_ssh { "identity" } else { "password" })?;
        }
        Ok(access)
    }

    pub fn signers(&self, spec: &Spec) -> Result<Option<Signers>, Finding> {
        spec.verify
            .as_ref()
            .map(|verify| Signers::from_secret(&self.keys(&verify.secret_ref)?))
            .transpose()
    }

    /// The login of each chart repository that has one.
    pub fn helm_logins(&self, spec: &Spec) -> Result<Vec<(String, [Credential; 2])>, Finding> {
        let login = |repo: &str, secret| match self.optional(secret, ".dockerconfigjson")? {
            Some(config) => oci::login_in(&config, repo.split('/').nth(2).unwrap_or_default()),
            None => Ok([
                self.required(secret, "username")?,
                self.required(secret, "password")?,
            ]),
        };
        let charts = spec.helm.iter().chain(spec.charts.iter().flatten());
        let named = charts.filter_map(|chart| {
            Some((
                chart.repo.clone().unwrap_or_default(),
                chart.secret_ref.as_ref()?,
            ))
        });
        named
            .map(|(repo, secret)| login(&repo, secret).map(|login| (repo, login)))
            .collect()
    }

    pub fn age_keys(&self, spec: &Spec) -> Result<Option<Credential>, Finding> {
        spec.decryption
            .as_ref()
            .map(|decryption| self.joined(&decryption.secret_ref, ".agekey"))
            .transpose()
    }

    pub fn keys(&self, secret: &SecretRef) -> Result<Keys, Finding> {
        let data = self.data(secret)?.iter();
        Ok(Keys {
            owner: self.target(&secret.name).id().to_string(),
            data: data
                .map(|(key, value)| (key.clone(), STANDARD.decode(value).unwrap_or_default()))
                .collect(),
        })
    }

    pub fn optional(&self, secret: &SecretRef, key: &str) -> Result<Option<Credential>, Finding> {
        let credential = self.data(secret)?.get(key).map(|value| {
            let origin = format!("the key {key} of {}", self.target(&secret.name).id());
            Credential::new(origin, &STANDARD.decode(value).unwrap_or_default())
        });
        credential
            .map(|credential| credential.read().map(|_| credential))
            .transpose()
    }

    pub fn required(&self, secret: &SecretRef, key: &str) -> Result<Credential, Finding> {
        let others = list(self.data(secret)?.keys());
        let has = if others.is_empty() {
            "none".to_owned()
        } else {
            others
        };
        self.optional(secret, key)?.ok_or_else(|| {
            Reason::InvalidCredential
                .finding(format!("it has no key {key}"))
                .on(self.target(&secret.name).id())
                .remedy(format!("add it; the keys there are: {has}"))
        })
    }

    /// The values of all the keys with an ending, one on a line.
    fn joined(&self, secret: &SecretRef, ending: &str) -> Result<Credential, Finding> {
        let mut text = String::new();
        for key in self
            .data(secret)?
            .keys()
            .filter(|key| key.ends_with(ending))
        {
            text.extend([self.required(secret, key)?.read()?.expose_secret(), "\n"]);
        }
        if text.is_empty() {
            return self.required(secret, &format!("*{ending}"));
        }
        Ok(Credential::new(
            self.target(&secret.name).id().to_string(),
            text.as_bytes(),
        ))
    }

    /// Waits until another read gives other contents.
    pub async fn changed(&self, cluster: &Cluster, detector: &ChangeDetector) {
        let mut newest = None::<Self>;
        loop {
            let known = newest.as_ref().unwrap_or(self);
            let version = |secret: &Option<Contents>| Some(secret.as_ref()?.version.clone());
            let readable = known.read.iter().filter_map(|(target, secret)| {
                Some((target.clone(), version(secret.as_ref().ok()?)))
            });
            detector.expect(readable.collect());
            let patience = if known.read.values().all(Result::is_ok) {
                Duration::MAX
            } else {
                RETRY
            };
            let _ = tokio::time::timeout(patience, detector.changed()).await;

            let _turn = cluster.turn(Queue::Errand).await;
            let again = Self::read_all(
                cluster,
                &self.namespace,
                self.read.keys().cloned().collect(),
            )
            .await;
            let data = |secret: &Option<Contents>| Some(secret.as_ref()?.data.clone());
            // A failure to read again is no reason to drop what works.
            let differs = |(old, new): (&Result<_, _>, &Result<_, _>)| {
                new.as_ref()
                    .is_ok_and(|new| old.as_ref().ok().map(data) != Some(data(new)))
            };
            if self.read.values().zip(again.read.values()).any(differs) {
                return;
            }
            newest = Some(again);
        }
    }

    fn data(&self, secret: &SecretRef) -> Result<&Labels, Finding> {
        let target = self.target(&secret.name);
        let id = target.id();
        match &self.read[&target] {
            Ok(Some(secret)) => Ok(&secret.data),
            Ok(None) => Err(Reason::InvalidCredential
                .finding("it does not exist")
                .on(id)
                .remedy("create it, or correct the secretRef")),
            Err(problem) => Err(problem.clone().on(id)),
        }
    }

    fn target(&self, name: &str) -> Target {
        Kind::SECRET.at(&self.namespace, name)
    }
}
