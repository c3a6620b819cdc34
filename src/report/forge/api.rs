//! Speaks to one forge: signs in, keeps to its limits, and reads its answers.

use std::time::{Duration, SystemTime};

use reqwest::{Client, Method, RequestBuilder, Response, StatusCode};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::time::Instant;

use super::{Contract, Status, limits};
use crate::{
    model::finding::{Finding, root_cause},
    source::{Access, Login},
};

const LONGEST_ANSWER: usize = 4 << 20;

pub struct Api {
    pub contract: Box<dyn Contract>,
    access: Access,
    /// It is made anew after a failure, so that a new CA is picked up.
    client: Option<Client>,
}

pub struct Failure {
    pub problem: Finding,
    /// Whether waiting may help.
    pub is_passing: bool,
}

impl From<Finding> for Failure {
    fn from(problem: Finding) -> Self {
        Self {
            problem,
            is_passing: false,
        }
    }
}

impl Api {
    pub fn new(contract: Box<dyn Contract>, access: Access) -> Self {
        Self {
            contract,
            access,
            client: None,
        }
    }

    pub async fn newest(&mut self, sha: &str) -> Result<Option<Status>, Failure> {
        let client = self.take_client()?;
        let answer = self.send(self.contract.read(&client, sha)).await?;
        self.client = Some(client);
        Ok(self.contract.newest(&answer))
    }

    pub async fn post(&mut self, sha: &str, status: &Status) -> Result<(), Failure> {
        let client = self.take_client()?;
        self.send(self.contract.post(&client, sha, status)).await?;
        self.client = Some(client);
        Ok(())
    }

    fn take_client(&mut self) -> Result<Client, Finding> {
        if let Some(client) = self.client.take() {
            return Ok(client);
        }
        // A redirect would turn a POST into a GET, which succeeds.
        Client::builder()
            .user_agent("repot")
            .timeout(Duration::from_secs(10))
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_merge(self.access.authorities()?)
            .build()
            .map_err(|error| Finding::new(format!("cannot set up HTTPS: {}", root_cause(&error))))
    }

    async fn login(&self) -> Result<Login, Finding> {
        let access = self.access.clone();
        let login = tokio::task::spawn_blocking(move || access.login()).await;
        login
            .unwrap_or(Ok(None))?
            .ok_or_else(|| Finding::new("commit statuses have no token"))
    }

    /// The errors quote no answer, since a forge may repeat the token in one.
    async fn send(&self, request: RequestBuilder) -> Result<Value, Failure> {
        let login = self.login().await?;
        let (client, request) = self.contract.authorize(request, &login).build_split();
        let request = request.map_err(|_| {
            Finding::new(format!(
                "cannot post the commit status: {} is not a valid token",
                login.origin
            ))
        })?;
        let (site, is_post) = (
            request.url().origin().ascii_serialization(),
            request.method() == Method::POST,
        );
        let failed = |cause: &str, is_passing| Failure {
            problem: Finding::new(format!("cannot post the commit status to {site}: {cause}")),
            is_passing,
        };
        let limited = || {
            failed(
                "it limits the rate; the status follows when it allows",
                true,
            )
        };

        let mut turn = limits::turn(&site, login.secret.expose_secret()).await;
        if turn.held_until > Instant::now() {
            return Err(limited());
        }
        if is_post {
            tokio::time::sleep_until(turn.next_post).await;
        }
        let answer = async {
            let response = client.execute(request).await?;
            Ok::<_, reqwest::Error>((
                response.status(),
                response.headers().clone(),
                text(response).await?,
            ))
        };
        let answer = answer.await;
        if is_post {
            turn.next_post = Instant::now() + self.contract.pace();
        }
        let (code, headers, body) = answer.map_err(|error| failed(&root_cause(&error), true))?;
        let hold = limits::hold(code, &headers, &body, SystemTime::now());
        turn.held_until = Instant::now() + hold.unwrap_or_default();

        match code {
            // Azure DevOps answers a bad token with 203 and a page to sign in on.
            StatusCode::UNAUTHORIZED | StatusCode::NON_AUTHORITATIVE_INFORMATION => {
                self.access.refused();
                Err(failed(
                    &format!("it does not accept {}", login.origin),
                    false,
                ))
            }
            StatusCode::NO_CONTENT => Ok(Value::Null),
            _ if code.is_success() => serde_json::from_str(&body)
                .map_err(|_| failed("its answer is not JSON; check the API URL", false)),
            _ if self.contract.is_harmless(is_post, code, &body) => Ok(Value::Null),
            _ if hold.is_some() && code.is_client_error() => Err(limited()),
            StatusCode::FORBIDDEN | StatusCode::NOT_FOUND => Err(failed(
                &format!(
                    "{code}; check the API URL, and that the token may write to the repository"
                ),
                false,
            )),
            _ => Err(failed(
                &code.to_string(),
                code.is_server_error() || code == StatusCode::CONFLICT,
            )),
        }
    }
}

async fn text(mut response: Response) -> reqwest::Result<String> {
    let mut bytes = Vec::new();
    while bytes.len() < LONGEST_ANSWER
        && let Some(chunk) = response.chunk().await?
    {
        bytes.extend(chunk);
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
