//! How one sync signs in to a repository or a forge, whom it trusts, and where it may go.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc, time::Duration};

use reqwest::redirect::Policy;
use rustls::ClientConfig;
use secrecy::SecretString;
use url::Url;

use super::{Credential, Keys, app::App, tls::Tls};
use crate::model::{Finding, Reason, digest, finding::root_cause};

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
    pub(super) docker_config: Option<Credential>,
    tls: Tls,
    pub admit: Admit,
    /// A digest of all that it has taken from a Secret.
    pub(super) fingerprint: String,
    pub(super) secret_name: String,
}

/// What to send over HTTP.
pub struct Login {
    pub username: Option<SecretString>,
    /// Whether Git takes the secret as a bearer token, and not as a password.
    pub is_bearer: bool,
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
            docker_config: find(".dockerconfigjson", "REPOT_REGISTRY_CONFIG")?,
            tls: Tls {
                ca: find("ca.crt", "REPOT_GIT_CA")?,
                certificate: find("tls.crt", "REPOT_GIT_TLS_CERT")?,
                key: find("tls.key", "REPOT_GIT_TLS_KEY")?,
            },
            admit,
            fingerprint: String::new(),
            secret_name: String::new(),
        })
    }

    pub fn from_env() -> Result<Self, Finding> {
        Self::gather(|_, name| Credential::from_env(name), Arc::new(|_| Ok(())))
    }

    pub fn from_secret(keys: Option<&Keys>, admit: Admit) -> Result<Self, Finding> {
        let taken = RefCell::new(BTreeMap::new());
        let get = |key: &str| {
            let (keys, mut taken) = (keys?, taken.borrow_mut());
            taken.extend(keys.data.get_key_value(key));
            keys.get(key)
        };
        let (tls, rest) = (tls_in(get), Self::gather(|key, _| Ok(get(key)), admit)?);
        Ok(Self {
            tls,
            fingerprint: digest(&taken.into_inner()),
            secret_name: keys.map(|keys| keys.owner.clone()).unwrap_or_default(),
            ..rest
        })
    }

    /// The same sync's access to its forge, with this token or else with the GitHub App.
    pub fn to_forge(&self, token: Option<Credential>) -> Self {
        Self {
            token,
            app: self.app.clone(),
            tls: self.tls.clone(),
            ..self.anonymous()
        }
    }

    /// The access that a forge's Secret gives. Without a CA or a client certificate of its own it has the repository's.
    pub fn from_forge_secret(
        keys: &Keys,
        repository: Option<&Keys>,
        admit: Admit,
    ) -> Result<Self, Finding> {
        let own = Self::from_secret(Some(keys), admit)?;
        let password = own.password.filter(|_| own.identity.is_none());
        let bearer = own
            .token
            .filter(|_| password.is_none() && own.app.is_none());
        Ok(Self {
            token: keys.get("token").or(bearer),
            password,
            tls: own.tls.or(tls_in(|key| repository?.get(key))),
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
            docker_config: None,
            tls: Tls {
                certificate: None,
                key: None,
                ..self.tls.clone()
            },
            ..self.clone()
        }
    }

    pub fn has_login(&self) -> bool {
        self.token.is_some() || self.app.is_some() || self.password.is_some()
    }

    /// Whether it holds nothing that a fetch could use.
    pub fn is_empty(&self) -> bool {
        !self.has_login()
            && self.identity.is_none()
            && self.docker_config.is_none()
            && self.tls.is_empty()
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
            (.., Some(password)) => (
                self.username.as_ref().map(Credential::read).transpose()?,
                password.read()?,
                password.origin.clone(),
            ),
            _ => return Ok(None),
        };
        Ok(Some(Login {
            username,
            is_bearer: self.token.is_some(),
            secret,
            origin,
        }))
    }

    /// The token or password as it is now. It asks no GitHub App.
    pub fn secret(&self) -> Option<SecretString> {
        self.token.as_ref().or(self.password.as_ref())?.read().ok()
    }

    /// Tells that the last login was refused, so that a GitHub App asks for another token.
    pub fn refused(&self) {
        self.app.iter().for_each(|app| app.forget());
    }

    pub(super) fn tls(&self) -> Result<ClientConfig, Finding> {
        self.tls.config()
    }

    /// For short requests. The client's own way with a redirect would turn a POST into a GET, which succeeds.
    pub fn async_client(&self) -> Result<reqwest::Client, Finding> {
        let builder = reqwest::Client::builder()
            .user_agent("repot")
            .timeout(Duration::from_secs(10))
            .redirect(Policy::none())
            .tls_backend_preconfigured(self.tls()?);
        builder.build().map_err(|error| {
            Reason::LocalFailure.finding(format!("cannot set up HTTPS: {}", root_cause(&error)))
        })
    }

    /// It follows no redirect by itself.
    pub(super) fn client(&self) -> Result<reqwest::blocking::ClientBuilder, Finding> {
        Ok(reqwest::blocking::Client::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(SILENCE_TIMEOUT)
            .redirect(Policy::none())
            .tls_backend_preconfigured(self.tls()?))
    }
}

/// Flux has two names for each of these keys.
fn tls_in(find: impl Fn(&str) -> Option<Credential>) -> Tls {
    let get = |names: [&str; 2]| names.into_iter().find_map(&find);
    Tls {
        ca: get(["ca.crt", "caFile"]),
        certificate: get(["tls.crt", "certFile"]),
        key: get(["tls.key", "keyFile"]),
    }
}

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub const SILENCE_TIMEOUT: Duration = Duration::from_mins(1);
