//! A GitHub App, which trades a signed claim for a token that lasts an hour.

use std::{io::Read, time::Duration};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use ring::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::{Access, Credential, explain};
use crate::model::prelude::*;

/// A token is not used in its last minutes, so that it outlasts a fetch.
const MARGIN: SignedDuration = SignedDuration::from_mins(5);
const LONGEST_ANSWER: u64 = 1 << 20;
/// It holds for the whole answer, and not for each of its bytes.
const LONGEST_REQUEST: Duration = Duration::from_secs(30);

pub struct App {
    id: Credential,
    installation: Credential,
    key: Credential,
    base_url: Option<Credential>,
    token: Mutex<Option<(SecretString, Timestamp)>>,
}

#[derive(Deserialize)]
struct Grant {
    token: String,
    expires_at: Timestamp,
}

impl App {
    pub fn gather(
        find: impl Fn(&str, &str) -> Result<Option<Credential>, Finding>,
    ) -> Result<Option<Self>, Finding> {
        let names = [
            ("githubAppID", "REPOT_GITHUB_APP_ID"),
            (
                "githubAppInstallationID",
                "REPOT_GITHUB_APP_INSTALLATION_ID",
            ),
            ("githubAppPrivateKey", "REPOT_GITHUB_APP_PRIVATE_KEY"),
        ];
        let [id, installation, key] = names.map(|(key, variable)| find(key, variable));
        match [id?, installation?, key?] {
            [None, None, None] => Ok(None),
            [Some(id), Some(installation), Some(key)] => Ok(Some(Self {
                id,
                installation,
                key,
                base_url: find("githubAppBaseURL", "REPOT_GITHUB_APP_BASE_URL")?,
                token: Mutex::default(),
            })),
            parts => {
                let (key, variable) = names[parts.iter().take_while(|part| part.is_some()).count()];
                Err(Reason::InvalidCredential
                    .finding("the GitHub App is incomplete")
                    .remedy(format!("set the key {key} of its Secret, or {variable}")))
            }
        }
    }

    pub fn token(&self, access: &Access) -> Result<SecretString, Finding> {
        let mut known = self.token.lock();
        if let Some((token, expiry)) = &*known
            && Timestamp::now().duration_until(*expiry) > MARGIN
        {
            return Ok(token.clone());
        }
        let grant = self.ask(access)?;
        Ok(known
            .insert((grant.token.into(), grant.expires_at))
            .0
            .clone())
    }

    pub fn forget(&self) {
        *self.token.lock() = None;
    }

    /// The errors quote no answer, which may hold a token.
    fn ask(&self, access: &Access) -> Result<Grant, Finding> {
        let url = self.url()?;
        (access.admit)(&url)?;
        let site = url.origin().ascii_serialization();
        let failed = |cause: &str| {
            Reason::CredentialRefused
                .finding(format!("the GitHub App gets no token from {site}: {cause}"))
        };
        let (client, claim) = (access.client()?, self.claim()?);
        let client = client.user_agent("repot").build();
        let response = client
            .map(|client| client.post(url).bearer_auth(claim).timeout(LONGEST_REQUEST))
            .and_then(|request| request.body("").send())
            .map_err(|error| failed(&explain(&error)))?;
        match response.status().as_u16() {
            200 | 201 => serde_json::from_reader(response.take(LONGEST_ANSWER))
                .map_err(|_| failed("its answer holds none").remedy("check the App's base URL")),
            401 => Err(failed(&format!("it does not accept {}", self.key.origin))
                .remedy(format!("check that key, {} and the clock", self.id.origin))),
            404 => Err(failed("it knows no such installation").remedy(format!(
                "check {} and the App's base URL",
                self.installation.origin
            ))),
            _ => Err(failed(&response.status().to_string())),
        }
    }

    fn url(&self) -> Result<Url, Finding> {
        let installation: u64 =
            (self.installation.read()?.expose_secret().parse()).map_err(|_| {
                Reason::InvalidCredential
                    .finding(format!("{} is not a number", self.installation.origin))
            })?;
        let base = self.base_url.as_ref().map(Credential::read).transpose()?;
        let base = base.as_ref().map_or("https://api.github.com", |url| {
            url.expose_secret().trim_end_matches('/')
        });
        Url::parse(&format!(
            "{base}/app/installations/{installation}/access_tokens"
        ))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| {
            Reason::InvalidCredential
                .finding("the GitHub App's base URL is not a URL")
                .remedy("write it as https://HOST/api/v3")
        })
    }

    /// A JSON Web Token, dated back for the sake of clocks that differ.
    fn claim(&self) -> Result<String, Finding> {
        let now = Timestamp::now().as_second();
        let parts = [
            json!({"alg": "RS256", "typ": "JWT"}),
            json!({"iat": now - 60, "exp": now + 480, "iss": self.id.read()?.expose_secret()}),
        ];
        let text = parts
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let pem = self.key.read()?;
        let signature = sign(pem.expose_secret(), &text).ok_or_else(|| {
            Reason::InvalidCredential
                .finding(format!("{} is not an RSA private key", self.key.origin))
                .remedy("use the PEM file that GitHub made for the App")
        })?;
        Ok(format!("{text}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

fn sign(pem: &str, text: &str) -> Option<Vec<u8>> {
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()).ok()?,
        key => RsaKeyPair::from_pkcs8(key.secret_der()).ok()?,
    };
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(
        &RSA_PKCS1_SHA256,
        &SystemRandom::new(),
        text.as_bytes(),
        &mut signature,
    )
    .ok()?;
    Some(signature)
}
