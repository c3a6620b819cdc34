//! The connections to the API server, whose credentials are renewed when they expire or are refused.

use std::{sync::Arc, time::Duration};

use http::{Request, Response, header};
use k8s_openapi::jiff::Timestamp;
use kube::{Client, Config, client::Body};
use tokio::{sync::Mutex, time::Instant};

use super::{
    credentials::{Grant, User},
    dial,
};
use crate::model::Finding;

/// How long the outcome of a sign-in stands at least, so that a burst of requests runs a plugin once.
const FRESH: Duration = Duration::from_secs(1);

pub struct Connection {
    pub config: Config,
    user: User,
    latest: Mutex<Latest>,
}

struct Latest {
    session: Arc<Session>,
    /// Whether the server has refused that session.
    is_refused: bool,
    /// Why no other has taken its place.
    failure: Option<Finding>,
    tried: Instant,
}

/// One set of credentials, on connections that have shown its certificate.
pub struct Session {
    client: Client,
    grant: Grant,
}

impl Connection {
    pub async fn open(config: Config, user: User) -> Result<Self, Finding> {
        let grant = user.sign_in(None).await?;
        let client = dial::client(&config, grant.credentials.certificate.as_ref())?;
        Ok(Self::with(config, user, Session { client, grant }))
    }

    fn with(config: Config, user: User, session: Session) -> Self {
        let latest = Mutex::new(Latest {
            session: Arc::new(session),
            is_refused: false,
            failure: None,
            tried: Instant::now(),
        });
        Self {
            config,
            user,
            latest,
        }
    }

    /// It may take as long as a person needs to sign in.
    pub async fn session(&self) -> Result<Arc<Session>, Finding> {
        let latest = &mut *self.latest.lock().await;
        let expiry = latest.session.grant.expiry;
        let is_spent = latest.is_refused || expiry.is_some_and(|time| time <= Timestamp::now());
        if is_spent && latest.tried.elapsed() >= FRESH {
            // In a box, its state takes no memory in the requests that do not sign in.
            match Box::pin(self.successor(&latest.session)).await {
                Ok(next) => {
                    latest.session = Arc::new(next);
                    (latest.is_refused, latest.failure) = (false, None);
                }
                Err(problem) => latest.failure = Some(problem),
            }
            latest.tried = Instant::now();
        }
        let failure = latest.failure.clone();
        failure.map_or_else(|| Ok(latest.session.clone()), Err)
    }

    /// Notes that the server has refused a session, and tells whether there are other credentials to try.
    pub async fn renew(&self, refused: &Arc<Session>) -> Result<bool, Finding> {
        let due = {
            let mut latest = self.latest.lock().await;
            let is_latest = Arc::ptr_eq(&latest.session, refused);
            latest.is_refused |= is_latest;
            is_latest.then_some(latest.tried + FRESH)
        };
        if let Some(due) = due {
            tokio::time::sleep_until(due).await;
        }
        Ok(self.session().await?.grant.credentials != refused.grant.credentials)
    }

    async fn successor(&self, former: &Session) -> Result<Session, Finding> {
        let credentials = &former.grant.credentials;
        let grant = self.user.sign_in(Some(credentials)).await?;
        let client = if grant.credentials.certificate == credentials.certificate {
            former.client.clone()
        } else {
            dial::client(&self.config, grant.credentials.certificate.as_ref())?
        };
        Ok(Session { client, grant })
    }
}

impl Session {
    pub async fn send(&self, mut request: Request<Body>) -> kube::Result<Response<Body>> {
        let authorization = self.grant.credentials.authorization.clone();
        let header = authorization.map(|value| (header::AUTHORIZATION, value));
        request.headers_mut().extend(header);
        self.client.send(request).await
    }
}

#[cfg(test)]
impl Connection {
    /// One whose requests all go to this client.
    pub async fn through(client: Client) -> Self {
        let user = User::new(kube::config::AuthInfo::default(), String::new(), Vec::new()).unwrap();
        let grant = user.sign_in(None).await.unwrap();
        Self::with(
            Config::new(http::Uri::from_static("http://model")),
            user,
            Session { client, grant },
        )
    }
}
