//! The guard's token and certificates, which its replicas share in a Secret, and its registration.
//!
//! A certificate gets a successor at half its life. That one is trusted at once, and served only after
//! another quarter, so no replica ever serves one that the API server does not know.

use std::time::{Duration, SystemTime};

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{CertificateParams, KeyPair};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Guard, review};
use crate::{
    admission::progress::CONDITION,
    cluster::{Depth, Trouble},
    model::{
        guard::{CAPTURE, LABEL, MANAGER, MIGRATING, ROLLING},
        prelude::*,
    },
    source::random_token,
};

/// No claim has to wait for the guard before it gets a volume.
const CONCERNS_THE_GUARD: &str =
    "request.kind.kind != 'PersistentVolumeClaim' || has(oldObject.spec.volumeName)";

/// Nor has a controller to wait for it, unless its object is being migrated.
fn of_a_migration() -> String {
    let has = |map: &str, key: &str| {
        format!("has(oldObject.metadata.{map}) && '{key}' in oldObject.metadata.{map}")
    };
    let tests = [
        "!has(request.subResource) || request.subResource != 'status'".to_owned(),
        has("labels", MIGRATING),
        has("annotations", CAPTURE),
        has("annotations", ROLLING),
        format!(
            "has(oldObject.status.conditions) && oldObject.status.conditions.exists(it, it.type == '{CONDITION}')"
        ),
    ];
    tests.join(" || ")
}

const SERVICE: &str = "repot-guard";
const KEY: &str = "identity.v1";
/// For clocks that are behind this one.
const BACKDATING: Duration = Duration::from_mins(10);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub token: String,
    /// The oldest comes first.
    certificates: Vec<Certificate>,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    host: String,
    expires: SystemTime,
    pub pem: String,
    pub key: String,
}

fn failed(error: impl std::fmt::Display) -> Trouble {
    Trouble::Passing(Reason::LocalFailure.finding(format!("cannot issue a certificate: {error}")))
}

/// The requests that it reviews.
fn rules() -> Value {
    let rules: [(&str, &[&str], &[&str]); 6] = [
        ("apps", &["statefulsets"], &["CREATE", "UPDATE", "DELETE"]),
        (
            "apps",
            &["deployments", "daemonsets"],
            &["CREATE", "UPDATE"],
        ),
        (
            "apps",
            &[
                "statefulsets/status",
                "deployments/status",
                "daemonsets/status",
            ],
            &["UPDATE"],
        ),
        ("", &["services", "persistentvolumeclaims"], &["UPDATE"]),
        ("policy", &["poddisruptionbudgets"], &["UPDATE"]),
        ("networking.k8s.io", &["networkpolicies"], &["UPDATE"]),
    ];
    let rule = |(group, resources, operations)| json!({"apiGroups": [group], "apiVersions": ["v1"], "resources": resources, "operations": operations});
    rules.into_iter().map(rule).collect()
}

impl Certificate {
    fn issue(host: String, lifetime: Duration) -> Result<Self, rcgen::Error> {
        let key = KeyPair::generate()?;
        let mut parameters = CertificateParams::new([host.clone()])?;
        let now = SystemTime::now();
        parameters.not_before = (now - BACKDATING).into();
        parameters.not_after = (now + lifetime).into();
        Ok(Self {
            host,
            expires: now + lifetime,
            pem: parameters.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    fn left(&self) -> Duration {
        self.expires
            .duration_since(SystemTime::now())
            .unwrap_or_default()
    }
}

impl Guard {
    /// Renews the shared identity if that is due, and gives it with the certificate to serve.
    pub(super) async fn identity(&self) -> Result<(Identity, Certificate), Trouble> {
        let target = Kind::SECRET.at(&self.home, &self.name());
        let lifetime = self.certificate_lifetime;
        let live = self.cluster.get(&target, Depth::Whole).await??;
        let stored: Option<Identity> = live.as_ref().and_then(|secret| {
            serde_json::from_slice(&STANDARD.decode(secret["data"][KEY].text()).ok()?).ok()
        });
        let mut identity = match stored.clone() {
            Some(identity) => identity,
            None => Identity {
                token: random_token(),
                certificates: Vec::new(),
            },
        };
        let named = self.url.as_ref().and_then(|url| url.host_str());
        let host = named.map_or_else(
            || format!("{SERVICE}.{}.svc", self.home),
            |host| host.trim_matches(['[', ']']).to_owned(),
        );
        identity
            .certificates
            .retain(|certificate| !certificate.left().is_zero());
        let mut certificates = identity.certificates.iter();
        if !certificates
            .any(|certificate| certificate.host == host && certificate.left() > lifetime / 2)
        {
            identity
                .certificates
                .push(Certificate::issue(host.clone(), lifetime).map_err(failed)?);
        }
        if stored.as_ref() != Some(&identity) {
            let body = json!({
                "type": "repot.dev/guard",
                "data": {KEY: STANDARD.encode(json!(identity).to_string())},
            });
            self.cluster
                .write(&Write::put(&target, live.as_ref(), MANAGER, body))
                .await??;
        }
        let served = identity
            .certificates
            .iter()
            .find(|certificate| certificate.host == host && certificate.left() > lifetime / 4)
            .cloned();
        Ok((
            identity,
            served.ok_or_else(|| failed("it has expired already"))?,
        ))
    }

    /// The registration belongs to the guard's namespace, and goes with it.
    pub(super) async fn register(&self, identity: &Identity) -> Result<(), Trouble> {
        let path = format!("/admit/{}", identity.token);
        let mut client = match &self.url {
            Some(url) => json!({"url": format!("{}{path}", url.as_str().trim_end_matches('/'))}),
            None => json!({"service": {"namespace": self.home, "name": SERVICE, "path": path}}),
        };
        let pems = identity
            .certificates
            .iter()
            .map(|certificate| certificate.pem.as_str());
        client["caBundle"] = STANDARD.encode(pems.collect::<String>()).into();
        let mut namespaces = json!({LABEL: "enabled"});
        if !self.scope.is_empty() {
            namespaces["kubernetes.io/metadata.name"] = self.scope.as_str().into();
        }
        let home = self
            .cluster
            .get(&Kind::NAMESPACE.at("", &self.home), Depth::Metadata)
            .await??;
        let owners: Value = home
            .iter()
            .map(|home| {
                json!({
                    "apiVersion": "v1",
                    "kind": "Namespace",
                    "name": home.name(),
                    "uid": home.uid(),
                })
            })
            .collect();
        let registration = Object::new(json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": format!("{}.{}", self.name(), self.home), "ownerReferences": owners},
            "webhooks": [{
                "name": "guard.repot.dev", "clientConfig": client, "namespaceSelector": {"matchLabels": namespaces},
                "rules": rules(),
                "matchConditions": [
                    {"name": "spares-the-binding-of-claims", "expression": CONCERNS_THE_GUARD},
                    {"name": "spares-the-status-of-others", "expression": of_a_migration()},
                ],
                "failurePolicy": "Ignore", "sideEffects": "NoneOnDryRun", "timeoutSeconds": review::TIMEOUT, "admissionReviewVersions": ["v1"],
            }],
        }));
        let written = self
            .cluster
            .write(&Write::apply(&registration, None, MANAGER))
            .await?;
        written.map(drop).map_err(|refusal| {
            Trouble::Passing(
                Reason::ServerRefused.finding(refusal.message.replace(&identity.token, "***")),
            )
        })
    }
}
