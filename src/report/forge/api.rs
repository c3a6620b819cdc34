//! Speaks to one forge: signs in, keeps to its limits, and reads its answers.

use std::time::SystemTime;

use reqwest::{Client, Method, RequestBuilder, Response, StatusCode, header::HeaderMap};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use tokio::time::Instant;
use url::Url;

use super::{
    contract::{Contract, Page, Status},
    limits,
};
use crate::{
    model::{finding::root_cause, prelude::*},
    source::{Access, Login, MOST_REDIRECTS, Redirect, tls_fault},
};

const LONGEST_ANSWER: usize = 4 << 20;
const MOST_PAGES: usize = 100;
/// How often a request is sent that is refused for its token or its path, which someone may be mending.
const TRIES: u8 = 5;

pub struct Api {
    pub contract: Box<dyn Contract>,
    /// The repository in the API, as the contract knows it.
    base: String,
    access: Access,
    purpose: &'static str,
    /// It is made anew after a failure, so that a new CA is picked up and a renamed repository looked for again.
    route: Option<Route>,
}

struct Route {
    client: Client,
    /// Where the repository is by now.
    base: String,
}

struct ApiResponse {
    code: StatusCode,
    headers: HeaderMap,
    body: String,
    asks_for_silence: bool,
}

pub struct Failure {
    pub problem: Finding,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Waiting may help.
    Passing,
    /// A credential or a certificate is wrong, and the forge has not seen the request.
    Unsent,
    /// The forge has said no, and it is worth so many tries in all.
    Refused(u8),
}

impl From<Finding> for Failure {
    fn from(problem: Finding) -> Self {
        Self {
            problem,
            kind: Kind::Unsent,
        }
    }
}

impl Api {
    pub fn new(
        contract: Box<dyn Contract>,
        base: String,
        access: Access,
        purpose: &'static str,
    ) -> Self {
        Self {
            contract,
            base,
            access,
            purpose,
            route: None,
        }
    }

    pub fn secret(&self) -> Option<SecretString> {
        self.access.secret()
    }

    /// A server may have smaller pages than it is asked for, or none, so only an empty or repeated one is the end.
    pub async fn newest(&mut self, sha: &str) -> Result<Option<Status>, Failure> {
        let (mut route, mut all) = (self.take_route()?, Vec::new());
        for number in 1..=MOST_PAGES {
            let page = Page {
                number,
                skipped: all.len(),
            };
            let request = self.contract.read(&route.client, sha, page);
            let answer = self.send(&mut route, request).await?;
            let entries = self.contract.entries(&answer);
            if all.ends_with(entries) {
                break;
            }
            all.extend_from_slice(entries);
            // After a full page, a newer status of this context may follow.
            if entries.len() < Page::SIZE && self.contract.newest(&all).is_some() {
                break;
            }
        }
        self.route = Some(route);
        Ok(self.contract.newest(&all))
    }

    pub async fn post(&mut self, sha: &str, status: &Status) -> Result<Value, Failure> {
        let mut route = self.take_route()?;
        let request = self.contract.post(&route.client, sha, status);
        let answer = self.send(&mut route, request).await?;
        self.route = Some(route);
        Ok(answer)
    }

    /// Any other request, for a path in the repository.
    pub async fn call(
        &mut self,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, Finding> {
        let mut route = self.take_route()?;
        let request = route
            .client
            .request(method, format!("{}/{path}", self.base));
        let answer = self.send(
            &mut route,
            body.into_iter().fold(request, RequestBuilder::json),
        );
        let answer = answer.await.map_err(|failure| failure.problem)?;
        self.route = Some(route);
        Ok(answer)
    }

    fn take_route(&mut self) -> Result<Route, Finding> {
        if let Some(route) = self.route.take() {
            return Ok(route);
        }
        Ok(Route {
            client: self.access.async_client()?,
            base: self.base.clone(),
        })
    }

    async fn login(&self) -> Result<Login, Finding> {
        let access = self.access.clone();
        let login = tokio::task::spawn_blocking(move || access.login()).await;
        login
            .unwrap_or(Ok(None))?
            .ok_or_else(|| Reason::InvalidCredential.finding("commit statuses have no token"))
    }

    fn failure(&self, cause: &str, kind: Kind) -> Failure {
        let parts = self.base.splitn(4, '/');
        let site = parts.take(3).collect::<Vec<_>>().join("/");
        Failure {
            problem: Reason::StatusNotPosted
                .finding(format!("cannot {} to {site}: {cause}", self.purpose)),
            kind,
        }
    }

    fn limited(&self) -> Failure {
        self.failure(
            "it limits the rate; the status follows when it allows",
            Kind::Passing,
        )
    }

    fn unaccepted(&self, login: &Login) -> Failure {
        self.access.refused();
        self.failure(
            &format!("it does not accept {}", login.origin),
            Kind::Refused(TRIES),
        )
    }

    /// Sends the same request again to where a renamed repository is.
    async fn send(&self, route: &mut Route, request: RequestBuilder) -> Result<Value, Failure> {
        let login = self.login().await?;
        let authorized = self.contract.authorize(request, &login);
        let request = authorized.build().map_err(|_| {
            Reason::InvalidCredential.finding(format!(
                "cannot {}: {} is not a valid token",
                self.purpose, login.origin
            ))
        })?;
        let tail = request.url().as_str().trim_start_matches(&self.base);
        let refused = |cause: &str| self.failure(cause, Kind::Refused(TRIES));
        for _ in 0..=MOST_REDIRECTS {
            let mut copy = request.try_clone().expect("its body is no stream");
            *copy.url_mut() = Url::parse(&format!("{}{tail}", route.base))
                .map_err(|error| refused(&error.to_string()))?;
            let answer = self.exchange(&route.client, copy, &login).await?;
            match Redirect::of(
                answer.code,
                &answer.headers,
                &route.base,
                tail,
                &self.access.admit,
            ) {
                None => return self.read(&answer, request.method() == Method::POST, &login),
                Some(Redirect::Moved(moved)) => route.base = moved,
                Some(Redirect::SignIn) => return Err(self.unaccepted(&login)),
                Some(Redirect::Refused(cause)) => return Err(refused(&cause)),
            }
        }
        Err(refused("its redirects form a loop"))
    }

    async fn exchange(
        &self,
        client: &Client,
        request: reqwest::Request,
        login: &Login,
    ) -> Result<ApiResponse, Failure> {
        let site = request.url().origin().ascii_serialization();
        let is_post = request.method() == Method::POST;
        let mut turn = limits::turn(&site, login.secret.expose_secret()).await;
        if turn.held_until > Instant::now() {
            return Err(self.limited());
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
        let (code, headers, body) = answer.map_err(|error| match tls_fault(&error) {
            Some(fault) => self.failure(&fault, Kind::Unsent),
            None => self.failure(&root_cause(&error), Kind::Passing),
        })?;
        let hold = limits::hold(code, &headers, &body, SystemTime::now());
        turn.held_until = Instant::now() + hold.unwrap_or_default();
        Ok(ApiResponse {
            code,
            headers,
            body,
            asks_for_silence: hold.is_some(),
        })
    }

    /// The errors quote no answer, since a forge may repeat the token in one.
    fn read(&self, answer: &ApiResponse, is_post: bool, login: &Login) -> Result<Value, Failure> {
        let (code, refused) = (answer.code, Kind::Refused(TRIES));
        let (cause, kind) = match code.as_u16() {
            // Azure DevOps answers a bad token with 203 or 302, and a page to sign in on.
            401 | 203 | 302 => return Err(self.unaccepted(login)),
            204 => return Ok(Value::Null),
            200..300 => match serde_json::from_str(&answer.body) {
                Ok(value) => return Ok(value),
                Err(_) => (
                    "its answer is not JSON; check the API URL".to_owned(),
                    refused,
                ),
            },
            _ if self.contract.is_harmless(is_post, code, &answer.body) => return Ok(Value::Null),
            400..500 if answer.asks_for_silence => return Err(self.limited()),
            403 | 404 => (
                format!(
                    "{code}; check the API URL, and that the token may write to the repository"
                ),
                refused,
            ),
            400 | 413 | 422 => (code.to_string(), Kind::Refused(1)),
            408 | 409 | 500.. => (code.to_string(), Kind::Passing),
            _ => (code.to_string(), refused),
        };
        Err(self.failure(&cause, kind))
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
