//! The ways in which forges prove a webhook's token. Every comparison takes constant time.

use base64::{Engine, engine::general_purpose::STANDARD};
use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use k8s_openapi::jiff::Timestamp;
use secrecy::{ExposeSecret, SecretString};
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

/// How far a signed time may be from this machine's, in seconds.
const SKEW: u64 = 300;

pub enum Proof {
    /// The request held the token itself.
    Token,
    /// It holds if the body's MAC is one of these.
    Signature(Box<Hmac<Sha256>>, Vec<Vec<u8>>),
}

impl Proof {
    /// `None` where the headers alone show that there is none.
    pub fn offered(headers: &HeaderMap, token: &SecretString) -> Option<Self> {
        let token = token.expose_secret();
        let header = |name: &str| headers.get(name)?.to_str().ok();
        let mac = |key: &[u8]| Hmac::new_from_slice(key).ok().map(Box::new);
        // Digests, so that the time does not give away the length either.
        let is_token =
            |offer: &[u8]| bool::from(Sha256::digest(offer).ct_eq(&Sha256::digest(token)));

        // GitHub, Gitea and Forgejo; then Bitbucket, in whose header GitHub puts a SHA-1.
        let hub = || {
            let signature = header("x-hub-signature-256")
                .or(header("x-hub-signature"))?
                .strip_prefix("sha256=")?;
            Some(Self::Signature(
                mac(token.as_bytes())?,
                vec![hex::decode(signature).ok()?],
            ))
        };
        // GitLab's signing token follows the Standard Webhooks specification.
        let standard = || {
            let (id, time) = (header("webhook-id")?, header("webhook-timestamp")?);
            let is_recent = time
                .parse::<i64>()
                .ok()?
                .abs_diff(Timestamp::now().as_second())
                <= SKEW;
            let mut mac = mac(&STANDARD.decode(token.strip_prefix("whsec_")?).ok()?)?;
            mac.update(format!("{id}.{time}.").as_bytes());
            let signatures = header("webhook-signature")?
                .split(' ')
                .filter_map(|word| STANDARD.decode(word.strip_prefix("v1,")?).ok());
            is_recent.then(|| Self::Signature(mac, signatures.collect()))
        };
        let gitlab = || is_token(headers.get("x-gitlab-token")?.as_bytes()).then_some(Self::Token);
        let azure = || {
            let pair = STANDARD
                .decode(header("authorization")?.strip_prefix("Basic ")?)
                .ok()?;
            is_token(pair.splitn(2, |byte| *byte == b':').nth(1)?).then_some(Self::Token)
        };
        gitlab().or_else(azure).or_else(standard).or_else(hub)
    }

    pub fn update(&mut self, body: &[u8]) {
        if let Self::Signature(mac, _) = self {
            mac.update(body);
        }
    }

    pub fn holds(self) -> bool {
        match self {
            Self::Token => true,
            Self::Signature(mac, signatures) => signatures
                .iter()
                .any(|signature| mac.clone().verify_slice(signature).is_ok()),
        }
    }
}
