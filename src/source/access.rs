//! How one sync signs in to a repository or a forge, whom it trusts, and where it may go.

use std::sync::Arc;

use reqwest::Certificate;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{Credential, Keys, app::App};
use crate::model::finding::Finding;

/// Refuses the hosts that a sync may not reach.
pub type Admit = Arc<dyn Fn(&Url) -> Result<(), Finding> + Send + Sync>;

#[derive(Clone)]
pub struct Access {
    username: Option<Credential>,
    /// Over SSH it is the passphrase of `identity`.
    pub(super) password: Option<Credential>,
    token: Option<Credential>,
    app: Option<Arc<App>>,
    pub(super) identity: Option<Credential>,
    pub(super) known_hosts: Option<Credential>,
    ca: Option<Credential>,
    pub admit: Admit,
}

/// What to send over HTTP. Without a user, the secret is a bearer token.
pub struct Login {
    pub username: Option<SecretString>,
    pub secret: SecretString,
    /// Where the user has put it.
    pub origin: String,
}

impl Access {
    /// `find` is given Flux's name for a key, and the variable that stands for it.
    fn gather(
        find: impl Fn(&str, &str) -> Result<Option<Credential>, Finding>,
        admit: Admit,
    ) -> Result<Self, Finding> {
        Ok(Self {
            username: find("username", "REPOT_GIT_USERNAME")?,
            password: find("password", "REPOT_GIT_PASSWORD")?,
            token: find("bearerToken", "REPOT_GIT_BEARER_TOKEN")?,
            app: App::gather(&find)?.map(Arc::new),
            identity: find("identity", "REPOT_GIT_IDENTITY")?,
            known_hosts: find("known_hosts", "REPOT_GIT_KNOWN_HOSTS")?,
            ca: find("ca.crt", "REPOT_GIT_CA")?,
            admit,
        })
    }

    pub fn from_env() -> Result<Self, Finding> {
        Self::gather(|_, name| Credential::from_env(name), Arc::new(|_| Ok(())))
    }

    pub fn from_secret(keys: Option<&Keys>, admit: Admit) -> Result<Self, Finding> {
        let get = |key: &str| keys?.get(key);
        let mut access = Self::gather(|key, _| Ok(get(key)), admit)?;
        access.ca = access.ca.or(get("caFile"));
        Ok(access)
    }

    /// The same sync's access to its forge, with this token or else with the GitHub App.
    pub fn to_forge(&self, token: Option<Credential>) -> Self {
        Self {
            token,
            app: self.app.clone(),
            ..self.anonymous()
        }
    }

    /// The access that a forge's Secret gives. Without a CA of its own it trusts the repository's.
    pub fn from_forge_secret(
        keys: &Keys,
        repository: Option<&Keys>,
        admit: Admit,
    ) -> Result<Self, Finding> {
        let own = Self::from_secret(Some(keys), admit)?;
        let inherited = repository.and_then(|it| it.get("ca.crt").or(it.get("caFile")));
        Ok(Self {
            token: keys.get("token"),
            password: own.password.filter(|_| own.identity.is_none()),
            ca: own.ca.or(inherited),
            ..own
        })
    }

    /// The same trust and limits, and no credentials.
    pub(super) fn anonymous(&self) -> Self {
        Self {
            username: None,
            password: None,
            token: None,
            app: None,
            identity: None,
            ..self.clone()
        }
    }

    pub fn has_login(&self) -> bool {
        self.token.is_some() || self.app.is_some() || self.password.is_some()
    }

    /// Whether it holds nothing that a fetch could use.
    pub fn is_empty(&self) -> bool {
        !self.has_login() && self.identity.is_none() && self.ca.is_none()
    }

    /// Blocks while a GitHub App asks for a token.
    pub fn login(&self) -> Result<Option<Login>, Finding> {
        let (username, secret, origin) = match (&self.token, &self.app, &self.password) {
            (Some(token), ..) => (None, token.read()?, token.origin.clone()),
            (_, Some(app), _) => (
                Some("x-access-token".into()),
                app.token(self)?,
                "the token of the GitHub App".to_owned(),
            ),
            (.., Some(password)) => {
                let username = self.username.as_ref().map(Credential::read).transpose()?;
                (
                    username.or(Some("git".into())),
                    password.read()?,
                    password.origin.clone(),
                )
            }
            _ => return Ok(None),
        };
        Ok(Some(Login {
            username,
            secret,
            origin,
        }))
    }

    /// Tells that the last login was refused, so that a GitHub App asks for another token.
    pub fn refused(&self) {
        self.app.iter().for_each(|it| it.forget());
    }

    /// The authorities that this sync trusts beside the system's.
    pub fn authorities(&self) -> Result<Vec<Certificate>, Finding> {
        let Some(ca) = &self.ca else {
            return Ok(Vec::new());
        };
        Certificate::from_pem_bundle(ca.read()?.expose_secret().as_bytes())
            .ok()
            .filter(|it| !it.is_empty())
            .ok_or_else(|| {
                Finding::new(format!("{} holds no certificate", ca.origin))
                    .remedy("give the authority's certificate as PEM")
            })
    }

    pub(super) fn client(&self) -> Result<reqwest::blocking::ClientBuilder, Finding> {
        Ok(reqwest::blocking::Client::builder()
            .connect_timeout(super::git::CONNECT_TIMEOUT)
            .timeout(super::git::SILENCE_TIMEOUT)
            .tls_certs_merge(self.authorities()?))
    }
}
