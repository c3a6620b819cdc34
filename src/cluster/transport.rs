//! One HTTP exchange with the API server.

use std::{borrow::Cow, sync::Arc, time::Duration};

use axum::body::Bytes;
use backon::{BackoffBuilder, ExponentialBuilder};
use http::{Method, Request, Response, StatusCode, header, response::Parts};
use hyper::upgrade::Upgraded;
use kube::client::Body;
use serde::Serialize;
use serde_json::Value;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;

use super::{
    Identity, Reply, Trouble,
    connection::{Connection, Session},
    dial::Proxy,
    lease::Fence,
};
use crate::model::{Cause, Mask, finding::root_cause, prelude::*, refusal::BUDGET};

pub const JSON: &str = "application/json";

const AGENT: &str = concat!("repot/", env!("CARGO_PKG_VERSION"));
/// Longer than the 30 seconds that admission webhooks may take.
const TIMEOUT: Duration = Duration::from_secs(40);

/// How a request waits for a server that is busy.
#[derive(Clone, Copy)]
pub enum Retry {
    /// It changes nothing, so it grows no staler for the wait.
    Read,
    /// It rests on a plan, which is soon better made again.
    Write,
    /// It must get through before the Lease expires, whatever wait the server asks for.
    Lease,
}

impl Retry {
    fn repeats(self, code: u16) -> usize {
        match (self, code) {
            (Self::Read, 429) => 10,
            _ => 4,
        }
    }

    fn longest_wait(self) -> Duration {
        match self {
            Self::Read | Self::Write => TIMEOUT,
            Self::Lease => Duration::from_secs(1),
        }
    }
}

pub struct Call {
    pub method: Method,
    pub subresource: Option<&'static str>,
    pub query: Vec<(&'static str, String)>,
    pub accept: &'static str,
    pub content_type: &'static str,
    pub body: Vec<u8>,
    /// Texts that the server's words must not repeat.
    pub secrets: Vec<String>,
    /// Whether the server's warnings concern the user.
    pub warns: bool,
    /// They are confirmed before each attempt, since a Lease may be lost between two.
    pub fences: Vec<Fence>,
    pub retry: Retry,
    /// The subprotocol, if the call opens a WebSocket.
    pub websocket: Option<&'static str>,
}

impl Call {
    pub fn read(accept: &'static str) -> Self {
        Self {
            method: Method::GET,
            subresource: None,
            query: Vec::new(),
            accept,
            content_type: JSON,
            body: Vec::new(),
            secrets: Vec::new(),
            warns: false,
            fences: Vec::new(),
            retry: Retry::Read,
            websocket: None,
        }
    }

    pub fn write(method: Method, content_type: &'static str, body: &impl Serialize) -> Self {
        Self {
            method,
            content_type,
            body: serde_json::to_vec(body).expect("plain data has a JSON form"),
            retry: Retry::Write,
            ..Self::read(JSON)
        }
    }

    fn uri(&self, path: &str) -> String {
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&self.query)
            .finish();
        match self.subresource {
            Some(subresource) => format!("{path}/{subresource}?{query}"),
            None => format!("{path}?{query}"),
        }
    }

    fn redact(&self, text: &str) -> String {
        Mask::new(&self.secrets).hide(text)
    }
}

pub fn tree(body: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(body)
}

pub struct Payload<T> {
    pub body: T,
    pub warnings: Vec<String>,
}

pub enum Failure {
    Trouble(Trouble),
    /// With the wait that the server has asked for.
    Refusal(Refusal, Option<Duration>),
}

impl From<Finding> for Failure {
    fn from(problem: Finding) -> Self {
        Self::Trouble(Trouble::Passing(problem))
    }
}

#[derive(Clone)]
pub struct Transport {
    connection: Arc<Connection>,
    /// Its address, and that of the proxy on the way.
    server: String,
    /// The user that every request impersonates.
    pub user: Option<String>,
}

impl Transport {
    pub fn new(identity: &Identity) -> Result<Self, Finding> {
        let connection = identity.connection.clone();
        let address = |uri: &http::Uri| uri.to_string().trim_end_matches('/').to_owned();
        let server = address(&connection.config.cluster_url);
        let server = match Proxy::of(&connection.config)? {
            Some(proxy) => format!("{server} through the proxy {}", address(&proxy.address)),
            None => server,
        };
        Ok(Self {
            connection,
            server,
            user: None,
        })
    }

    pub async fn send(&self, path: &str, call: &Call) -> Reply<Payload<Value>> {
        self.send_and_read(path, call, tree).await
    }

    pub async fn send_and_read<T>(
        &self,
        path: &str,
        call: &Call,
        read: impl FnOnce(&[u8]) -> serde_json::Result<T>,
    ) -> Reply<Payload<T>> {
        // In a box, its state does not swell that of every caller.
        let (head, body) = match Box::pin(self.insist(&call.uri(path), call)).await {
            Ok(answer) => answer,
            Err(Failure::Trouble(trouble)) => return Err(trouble),
            Err(Failure::Refusal(refusal, _)) => {
                let is_busy = matches!(refusal.code, 429 | 502 | 504) && refusal.budget().is_none();
                if !is_busy {
                    return Ok(Err(refusal));
                }
                return Err(Trouble::Passing(Reason::ClusterBusy.finding(format!(
                    "the cluster at {} is busy: {}",
                    self.server, refusal.message
                ))));
            }
        };
        let body = read(&body)
            .map_err(|_| Trouble::Passing(self.unreachable("its answer is not JSON")))?;
        let quoted = texts(&head, header::WARNING)
            .filter_map(|text| serde_json::from_str::<String>(text.splitn(3, ' ').nth(2)?).ok());
        Ok(Ok(Payload {
            body,
            warnings: quoted.map(|warning| call.redact(&warning)).collect(),
        }))
    }

    /// Another program's read and its whole answer, whatever its status.
    pub async fn relay(&self, uri: &str, accept: &str) -> Result<(Parts, Bytes), Finding> {
        let call = Call::read(JSON);
        let mut waits = waits();
        loop {
            let (head, body) = self.exchange(uri, accept, &call).await?;
            let failure = (!head.status.is_success()).then(|| refusal(&head, &body, &call));
            let Some(wait) = failure.and_then(|failure| waits(&failure, call.retry)) else {
                return Ok((head, body));
            };
            tokio::time::sleep(wait).await;
        }
    }

    /// One try at an answer that goes on and on.
    pub async fn stream(&self, path: &str, call: &Call) -> Result<Body, Failure> {
        let opened = self.open(&call.uri(path), call.accept, call).await;
        let (head, body) = opened.map_err(Failure::Trouble)?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let body = self.in_time(body.collect_bytes()).await?;
        Err(refusal(&head, &body, call))
    }

    /// One try at a WebSocket.
    pub async fn upgrade(&self, path: &str, call: &Call) -> Result<Upgraded, Failure> {
        let opened = self.open(&call.uri(path), call.accept, call).await;
        let response = opened.map_err(Failure::Trouble)?;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let upgraded = hyper::upgrade::on(response).await;
            return Ok(upgraded.map_err(|error| self.unreachable(&root_cause(&error)))?);
        }
        let (head, body) = response.into_parts();
        let body = self.in_time(body.collect_bytes()).await?;
        Err(refusal(&head, &body, call))
    }

    /// Repeats a request that the server was too busy for. Every write is idempotent or has a
    /// precondition, so none can take effect twice.
    async fn insist(&self, uri: &str, call: &Call) -> Result<(Parts, Bytes), Failure> {
        let mut waits = waits();
        loop {
            let exchange = self.exchange(uri, call.accept, call).await;
            let (head, body) = exchange.map_err(Failure::Trouble)?;
            if head.status.is_success() {
                return Ok((head, body));
            }
            let failure = refusal(&head, &body, call);
            tokio::time::sleep(waits(&failure, call.retry).ok_or(failure)?).await;
        }
    }

    async fn exchange(
        &self,
        uri: &str,
        accept: &str,
        call: &Call,
    ) -> Result<(Parts, Bytes), Trouble> {
        let (head, body) = self.open(uri, accept, call).await?.into_parts();
        let body = self.in_time(body.collect_bytes()).await;
        Ok((head, body.map_err(Trouble::Passing)?))
    }

    /// Tries once more if the credentials are refused and there are newer ones.
    async fn open(&self, uri: &str, accept: &str, call: &Call) -> Result<Response<Body>, Trouble> {
        let connection = &self.connection;
        for is_last in [false, true] {
            // In this order, since the Lease may be lost during a slow sign-in.
            let session = connection.session().await.map_err(Trouble::Passing)?;
            for fence in &call.fences {
                fence.confirm().await?;
            }
            let response = self.request(&session, uri, accept, call).await;
            let response = response.map_err(Trouble::Passing)?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            if is_last || !connection.renew(&session).await.map_err(Trouble::Passing)? {
                break;
            }
        }
        let cause = format!(
            "the cluster at {} does not accept the credentials",
            self.server
        );
        Err(Trouble::Passing(Reason::CredentialRefused.finding(cause)))
    }

    async fn request(
        &self,
        session: &Session,
        uri: &str,
        accept: &str,
        call: &Call,
    ) -> Result<Response<Body>, Finding> {
        let mut request = Request::builder()
            .method(&call.method)
            .uri(uri)
            .header(header::USER_AGENT, AGENT)
            .header(header::ACCEPT, accept)
            .header(header::CONTENT_TYPE, call.content_type);
        if let Some(user) = &self.user {
            request = request.header("Impersonate-User", user);
        }
        if let Some(subprotocol) = call.websocket {
            request = request
                .header(header::CONNECTION, "Upgrade")
                .header(header::UPGRADE, "websocket")
                .header(header::SEC_WEBSOCKET_VERSION, "13")
                .header(header::SEC_WEBSOCKET_KEY, generate_key())
                .header(header::SEC_WEBSOCKET_PROTOCOL, subprotocol);
        }
        let request = (request.body(Body::from(call.body.clone())))
            .map_err(|error| self.unreachable(&error.to_string()))?;
        let response = self.in_time(session.send(request)).await?;
        // A command may hold a password.
        let uri = call.websocket.and(uri.split('?').next()).unwrap_or(uri);
        tracing::debug!(method = %call.method, uri, status = response.status().as_u16(), "request");
        Ok(response)
    }

    async fn in_time<T>(&self, work: impl Future<Output = kube::Result<T>>) -> Result<T, Finding> {
        tokio::time::timeout(TIMEOUT, work)
            .await
            .map_err(|_| self.unreachable("it does not answer"))?
            .map_err(|error| self.unreachable(&root_cause(&error)))
    }

    fn unreachable(&self, cause: &str) -> Finding {
        let cause = format!("cannot reach the cluster at {}: {cause}", self.server);
        Reason::ClusterUnreachable.finding(cause)
    }
}

/// The wait after each failure of one request, for as long as it is worth repeating.
fn waits() -> impl FnMut(&Failure, Retry) -> Option<Duration> {
    let backoff = ExponentialBuilder::new()
        .with_min_delay(Duration::from_millis(100))
        .with_max_delay(Duration::from_secs(1))
        .without_max_times();
    let mut delays = backoff.with_jitter().build().enumerate();
    move |failure, retry| {
        let Failure::Refusal(refusal, asked) = failure else {
            return None;
        };
        let (repeats, delay) = delays.next()?;
        let is_worth_repeating = (refusal.code == 429 || refusal.code >= 500)
            && refusal.budget().is_none()
            && refusal.schema_errors().is_none()
            && !refusal.is_of_another_version()
            && repeats < retry.repeats(refusal.code);
        is_worth_repeating.then(|| asked.unwrap_or(delay).min(retry.longest_wait()))
    }
}

fn texts(head: &Parts, name: header::HeaderName) -> impl Iterator<Item = Cow<'_, str>> {
    let values = head.headers.get_all(name).into_iter();
    values.map(|value| String::from_utf8_lossy(value.as_bytes()))
}

fn refusal(head: &Parts, body: &[u8], call: &Call) -> Failure {
    let mut refusal: Refusal = serde_json::from_slice(body).unwrap_or_default();
    refusal.code = head.status.as_u16();
    if refusal.message.is_empty() {
        refusal.message = head.status.to_string();
    }
    // A webhook that guards evictions says "not now" as a budget does, but gives no cause.
    if (call.subresource, refusal.code) == (Some("eviction"), 429) && refusal.is_of_webhook() {
        refusal.details.causes.push(Cause {
            reason: BUDGET.to_owned(),
            message: refusal.message.clone(),
            ..Cause::default()
        });
    }
    // The server's own validation of a Secret's fields quotes no value. A webhook may.
    let names_a_field = |cause: &Cause| !matches!(&*cause.field, "" | "patch");
    if !(refusal.is_validation() && refusal.details.causes.iter().any(names_a_field)) {
        refusal.message = call.redact(&refusal.message);
        for cause in &mut refusal.details.causes {
            cause.message = call.redact(&cause.message);
        }
    }
    let retry_after = texts(head, header::RETRY_AFTER)
        .find_map(|text| text.parse().ok())
        .map(Duration::from_secs);
    Failure::Refusal(refusal, retry_after)
}

#[test]
fn a_webhook_that_puts_an_eviction_off_counts_as_a_budget() {
    let webhook = r#"admission webhook "zones" denied the request: zone b is down"#;
    for (subresource, message, is_budget) in [
        (Some("eviction"), webhook, true),
        (Some("eviction"), "Too many requests", false),
        (None, webhook, false),
    ] {
        let (head, ()) = Response::builder()
            .status(429)
            .body(())
            .unwrap()
            .into_parts();
        let body = serde_json::json!({"message": message}).to_string();
        let call = Call {
            subresource,
            ..Call::read(JSON)
        };
        let Failure::Refusal(refusal, _) = refusal(&head, body.as_bytes(), &call) else {
            panic!("no refusal");
        };
        assert_eq!(refusal.budget(), is_budget.then_some(message));
    }
}
