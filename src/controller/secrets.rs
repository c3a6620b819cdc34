//! The Secrets that a `GitSync` names, read with its own identity.

use std::{collections::BTreeMap, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::gitsync::{SecretRef, Spec};
use crate::{
    cluster::{Cluster, Depth, Queue, Turn},
    model::{Finding, Kind, Object, Target, labels, list},
    observe::ChangeDetector,
    source::{
        Access, Admit, Credential, Keys,
        git::{Address, Signers},
    },
};

/// No watch tells when a permission is granted.
const RETRY: Duration = Duration::from_secs(5);

/// Each Secret, unless it is absent or could not be read.
pub struct Secrets {
    namespace: String,
    read: BTreeMap<String, Result<Option<Object>, Finding>>,
}

impl Secrets {
    pub async fn of(cluster: &Cluster, namespace: &str, spec: &Spec) -> Self {
        let forge = spec.commit_status.iter().map(|it| &it.secret_ref);
        let named = spec
            .secret_ref
            .iter()
            .chain(forge)
            .chain(spec.verify.iter().map(|it| &it.secret_ref))
            .chain(spec.helm.iter().flat_map(|it| &it.secret_ref))
            .chain(spec.decryption.iter().map(|it| &it.secret_ref))
            .chain(spec.webhook.iter().map(|it| &it.secret_ref));
        Self::read(
            cluster,
            namespace,
            named.map(|it| it.name.clone()).collect(),
        )
        .await
    }

    pub async fn read(cluster: &Cluster, namespace: &str, names: Vec<String>) -> Self {
        let mut read = BTreeMap::new();
        for name in names {
            let secret = match cluster
                .get(&Kind::SECRET.at(namespace, &name), Depth::Whole)
                .await
            {
                Ok(answer) => answer.map_err(|it| it.finding()),
                Err(trouble) => Err(trouble.into()),
            };
            read.insert(name, secret);
        }
        Self {
            namespace: namespace.to_owned(),
            read,
        }
    }

    pub fn access(&self, spec: &Spec, address: &Address, admit: Admit) -> Result<Access, Finding> {
        let keys = spec
            .secret_ref
            .as_ref()
            .map(|it| self.keys(it))
            .transpose()?;
        let access = Access::from_secret(keys.as_ref(), admit)?;
        if let Some(secret) = spec.secret_ref.as_ref().filter(|_| access.is_empty()) {
            let is_ssh = address.url().is_some_and(|it| it.scheme() == "ssh");
            self.required(secret, if is_ssh { "identity" } else { "password" })?;
        }
        Ok(access)
    }

    pub fn signers(&self, spec: &Spec) -> Result<Option<Signers>, Finding> {
        spec.verify
            .as_ref()
            .map(|it| Signers::from_secret(&self.keys(&it.secret_ref)?))
            .transpose()
    }

    pub fn helm_login(&self, spec: &Spec) -> Result<Option<[Credential; 2]>, Finding> {
        let secret = spec.helm.as_ref().and_then(|it| it.secret_ref.as_ref());
        secret
            .map(|it| {
                Ok([
                    self.required(it, "username")?,
                    self.required(it, "password")?,
                ])
            })
            .transpose()
    }

    pub fn age_keys(&self, spec: &Spec) -> Result<Option<Credential>, Finding> {
        spec.decryption
            .as_ref()
            .map(|it| self.joined(&it.secret_ref, ".agekey"))
            .transpose()
    }

    pub fn keys(&self, secret: &SecretRef) -> Result<Keys, Finding> {
        let data = labels::read(self.data(secret)?).into_iter();
        Ok(Keys {
            owner: self.target(&secret.name).id().to_string(),
            data: data
                .map(|(key, it)| (key, STANDARD.decode(it).unwrap_or_default()))
                .collect(),
        })
    }

    pub fn optional(&self, secret: &SecretRef, key: &str) -> Result<Option<Credential>, Finding> {
        let credential = self.data(secret)?[key].as_str().map(|value| {
            let origin = format!("the key {key} of {}", self.target(&secret.name).id());
            Credential::new(origin, &STANDARD.decode(value).unwrap_or_default())
        });
        credential.map(|it| it.read().map(|_| it)).transpose()
    }

    pub fn required(&self, secret: &SecretRef, key: &str) -> Result<Credential, Finding> {
        let others = list(labels::read(self.data(secret)?).into_keys());
        let has = if others.is_empty() {
            "none".to_owned()
        } else {
            others
        };
        self.optional(secret, key)?.ok_or_else(|| {
            Finding::new(format!("it has no key {key}"))
                .on(self.target(&secret.name).id())
                .remedy(format!("add it; the keys there are: {has}"))
        })
    }

    /// The values of all the keys with an ending, one on a line.
    fn joined(&self, secret: &SecretRef, ending: &str) -> Result<Credential, Finding> {
        let mut text = String::new();
        for key in labels::read(self.data(secret)?)
            .keys()
            .filter(|it| it.ends_with(ending))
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
            let version =
                |it: &Option<Object>| it.as_ref().map(|it| it.resource_version().to_owned());
            let readable = known
                .read
                .iter()
                .filter_map(|(name, it)| Some((self.target(name), version(it.as_ref().ok()?))));
            detector.expect(readable.collect());
            let patience = if known.read.values().all(Result::is_ok) {
                Duration::MAX
            } else {
                RETRY
            };
            let _ = tokio::time::timeout(patience, detector.changed()).await;

            let _turn = Turn::take(Queue::Errand).await;
            let again = Self::read(
                cluster,
                &self.namespace,
                self.read.keys().cloned().collect(),
            )
            .await;
            let data = |it: &Option<Object>| it.as_ref().map(|it| it["data"].clone());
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

    fn data(&self, secret: &SecretRef) -> Result<&Value, Finding> {
        let id = self.target(&secret.name).id();
        match &self.read[&secret.name] {
            Ok(Some(secret)) => Ok(&secret["data"]),
            Ok(None) => Err(Finding::new("it does not exist")
                .on(id)
                .remedy("create it, or correct the secretRef")),
            Err(problem) => Err(problem.clone().on(id)),
        }
    }

    fn target(&self, name: &str) -> Target {
        Kind::SECRET.at(&self.namespace, name)
    }
}
