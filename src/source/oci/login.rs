//! Logins in the form of Docker's `config.json`, as an image pull Secret has them.

use secrecy::ExposeSecret;
use serde_json::Value;

use crate::{
    model::{prelude::*, secret},
    source::Credential,
};

const DOCKER_HUB: [&str; 3] = ["docker.io", "registry-1.docker.io", "index.docker.io"];

/// The username and the password for a host, with its port if it has one.
pub fn login_in(config: &Credential, host: &str) -> Result<[Credential; 2], Finding> {
    let origin = &config.origin;
    let content: Value = serde_json::from_str(config.read()?.expose_secret())
        .map_err(|_| Reason::InvalidCredential.finding(format!("{origin} is not JSON")))?;
    let is_for_it = |key: &str| {
        let bare = key.rsplit("://").next().unwrap_or(key);
        let named = bare.split('/').next().unwrap_or(bare);
        named == host || [named, host].iter().all(|name| DOCKER_HUB.contains(name))
    };
    let mut entries = content["auths"].as_object().into_iter().flatten();
    let Some((_, entry)) = entries.find(|(key, _)| is_for_it(key)) else {
        return Err(Reason::InvalidCredential.finding(format!("{origin} has no login for {host}")));
    };
    let joined = secret::decode(entry["auth"].text()).unwrap_or_default();
    let joined = String::from_utf8_lossy(&joined);
    let apart = (entry["username"].text(), entry["password"].text());
    let parts: [&str; 2] = joined.split_once(':').unwrap_or(apart).into();
    Ok(parts.map(|part| Credential::new(origin.clone(), part.as_bytes())))
}
