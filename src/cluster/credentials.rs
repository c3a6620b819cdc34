//! What a user of a kubeconfig shows the server, and for how long that holds. The precedence is kubectl's.

use std::{fs, path::PathBuf};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use http::HeaderValue;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, AuthProviderConfig};
use secrecy::ExposeSecret;
use serde_json::Value;

use super::{kubeconfig::Files, plugin};
use crate::model::prelude::*;

/// How often a token's or a certificate's file is read again.
const REREAD: SignedDuration = SignedDuration::from_mins(1);

#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<Certificate>,
}

/// Both are PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

pub struct Grant {
    pub credentials: Credentials,
    /// Without one, they hold until the server refuses them.
    pub expiry: Option<Timestamp>,
}

pub struct User {
    entry: AuthInfo,
    name: String,
    kubeconfigs: Vec<PathBuf>,
}

impl User {
    pub fn new(entry: AuthInfo, name: String, kubeconfigs: Vec<PathBuf>) -> Result<Self, Finding> {
        let has_token = entry.token.is_some() || entry.token_file.is_some();
        let has_password = entry.username.is_some() || entry.password.is_some();
        if (has_token && has_password) || (entry.exec.is_some() && entry.auth_provider.is_some()) {
            let cause = format!("the user {name:?} of the kubeconfig has two ways to sign in");
            let remedy = "remove one";
            return Err(Reason::InvalidKubeconfig.finding(cause).remedy(remedy));
        }
        Ok(Self {
            entry,
            name,
            kubeconfigs,
        })
    }

    /// The `former` credentials stay if their files have gone, or are being written.
    pub async fn sign_in(&self, former: Option<&Credentials>) -> Result<Grant, Finding> {
        let written = self.written().or_else(|why| former.cloned().ok_or(why))?;
        let is_anonymous = written.authorization.is_none() && written.certificate.is_none();
        match (&self.entry.exec, &self.entry.auth_provider) {
            (Some(exec), _) if is_anonymous => plugin::run(exec).await,
            (_, Some(provider)) if written.authorization.is_none() => {
                let (token, expiry) = self.id_token(provider)?;
                Ok(Grant {
                    credentials: Credentials {
                        authorization: Some(bearer(&token)?),
                        ..written
                    },
                    expiry: Some(expiry),
                })
            }
            _ => Ok(Grant {
                credentials: written,
                expiry: Some(Timestamp::now() + REREAD),
            }),
        }
    }

    /// What the entry holds itself, or names the files of.
    fn written(&self) -> Result<Credentials, Finding> {
        let entry = &self.entry;
        let chain = pem(
            "client-certificate",
            entry.client_certificate_data.as_deref(),
            entry.client_certificate.as_deref(),
        )?;
        let certificate = chain.map(|chain| {
            let data = (entry.client_key_data.as_ref()).map(ExposeSecret::expose_secret);
            let key = pem("client-key", data, entry.client_key.as_deref())?;
            let lack = || {
                Reason::InvalidKubeconfig
                    .finding("the kubeconfig has a client-certificate and no client-key")
            };
            key.map(|key| Certificate { chain, key }).ok_or_else(lack)
        });
        Ok(Credentials {
            authorization: self.authorization()?,
            certificate: certificate.transpose()?,
        })
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, Finding> {
        let entry = &self.entry;
        let from_file = entry.token_file.as_ref().map(|path| {
            let token = String::from_utf8_lossy(&read("tokenFile", path)?).into_owned();
            let lack =
                || Reason::InvalidKubeconfig.finding(format!("the tokenFile {path} is empty"));
            (!token.trim().is_empty()).then_some(token).ok_or_else(lack)
        });
        let header = match (from_file, &entry.token, &entry.username) {
            (Some(Ok(token)), ..) => bearer(&token),
            (_, Some(token), _) => bearer(token.expose_secret()),
            (Some(Err(problem)), ..) => Err(problem),
            (None, None, Some(name)) => {
                let password = (entry.password.as_ref()).map_or("", ExposeSecret::expose_secret);
                header("Basic", &STANDARD.encode(format!("{name}:{password}")))
            }
            (None, None, None) => return Ok(None),
        };
        header.map(Some)
    }

    /// The token that the kubeconfig holds by now. To spend its refresh token is left to kubectl, which
    /// stores the next one: an issuer may accept each only once.
    fn id_token(&self, provider: &AuthProviderConfig) -> Result<(String, Timestamp), Finding> {
        let (name, kind) = (&self.name, &provider.name);
        if kind != "oidc" {
            let cause =
                format!("the user {name:?} has the auth-provider {kind}, which kubectl lacks too");
            let remedy = "give it your cloud's exec plugin instead";
            return Err(Reason::InvalidKubeconfig.finding(cause).remedy(remedy));
        }
        let stored = Files::read(&self.kubeconfigs).and_then(|files| files.user(name));
        let is_same_client = |other: &AuthProviderConfig| {
            let mut keys = ["idp-issuer-url", "client-id"].into_iter();
            keys.all(|key| other.config.get(key) == provider.config.get(key))
        };
        let stored = (stored.ok().and_then(|user| user.auth_provider)).filter(is_same_client);
        let mut tokens = (stored.iter().chain([provider]))
            .filter_map(|provider| provider.config.get("id-token"))
            .filter_map(|token| Some((token.clone(), expiry(token)?)));
        let cause = format!("the OIDC id-token of the user {name:?} has expired, or is not valid");
        let remedy = "run kubectl version with this kubeconfig and context, which renews it, or sign in through an exec plugin such as kubelogin";
        let valid = tokens.find(|(_, expiry)| Timestamp::now() < *expiry);
        valid.ok_or_else(|| Reason::CredentialRefused.finding(cause).remedy(remedy))
    }
}

fn expiry(jwt: &str) -> Option<Timestamp> {
    let claims = URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?;
    let seconds = serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()?;
    Timestamp::from_duration(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
}

fn pem(key: &str, data: Option<&str>, path: Option<&str>) -> Result<Option<Vec<u8>>, Finding> {
    let garbled =
        |_| Reason::InvalidKubeconfig.finding(format!("the kubeconfig's {key}-data is not base64"));
    let decoded = data.map(|data| STANDARD.decode(data).map_err(garbled));
    decoded.or_else(|| Some(read(key, path?))).transpose()
}

fn read(key: &str, path: &str) -> Result<Vec<u8>, Finding> {
    fs::read(path).map_err(|error| {
        Reason::InvalidKubeconfig.finding(format!("cannot read the {key} {path}: {error}"))
    })
}

pub fn bearer(token: &str) -> Result<HeaderValue, Finding> {
    header("Bearer", token.trim())
}

fn header(scheme: &str, secret: &str) -> Result<HeaderValue, Finding> {
    let mut value = HeaderValue::try_from(format!("{scheme} {secret}")).map_err(|_| {
        Reason::InvalidKubeconfig.finding("the cluster's token has a control character in it")
    })?;
    value.set_sensitive(true);
    Ok(value)
}
