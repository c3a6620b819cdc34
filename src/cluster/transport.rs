//! One HTTP exchange with the API server.

use std::time::Duration;

use axum::body::Bytes;
use backon::{ExponentialBuilder, Retryable};
use http::{HeaderValue, Method, Request, header};
use kube::{Client, client::Body};
use serde::Serialize;
use serde_json::Value;

use super::{Identity, Reply, Trouble, lease::Fence};
use crate::model::{
    finding::{Finding, root_cause},
    request::{Cause, Refusal},
};

pub const JSON: &str = "application/json";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the 30 seconds that admission webhooks may take.
const TIMEOUT: Duration = Duration::from_secs(40);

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
    pub decode: fn(&[u8]) -> serde_json::Result<Value>,
    /// They are confirmed before each attempt, since a Lease may be lost between two.
    pub fences: Vec<Fence>,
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
            decode: |bytes| serde_json::from_slice(bytes),
            fences: Vec::new(),
        }
    }

    pub fn write(method: Method, content_type: &'static str, body: &impl Serialize) -> Self {
        Self {
            method,
            content_type,
            body: serde_json::to_vec(body).expect("plain data has a JSON form"),
            ..Self::read(JSON)
        }
    }

    fn redact(&self, text: &str) -> String {
        self.secrets
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}

pub struct Answer {
    pub body: Value,
    pub warnings: Vec<String>,
}

enum Failure {
    Fenced(Trouble),
    Silence(String),
    Refusal(Refusal, Option<Duration>),
}

#[derive(Clone)]
pub struct Transport {
    pub client: Client,
    server: String,
    /// The user that every request impersonates.
    pub user: Option<String>,
}

impl Transport {
    pub fn new(identity: &Identity) -> Result<Self, Finding> {
        let mut config = identity.0.clone();
        // kube would retry an eviction that a disruption budget refuses.
        config.default_retry = false;
        config.connect_timeout = Some(CONNECT_TIMEOUT);
        config.headers.push((
            header::USER_AGENT,
            HeaderValue::from_static(concat!("repot/", env!("CARGO_PKG_VERSION"))),
        ));
        let server = config
            .cluster_url
            .to_string()
            .trim_end_matches('/')
            .to_owned();
        let client = Client::try_from(config).map_err(|error| {
            Finding::new(format!("cannot use the kubeconfig: {}", root_cause(&error)))
        })?;
        Ok(Self {
            client,
            server,
            user: None,
        })
    }

    /// Repeats a request that the server was too busy for. Every write is idempotent or has a
    /// precondition, so none can take effect twice.
    pub async fn send(&self, path: &str, call: &Call) -> Reply<Answer> {
        let is_worth_repeating = |failure: &Failure| match failure {
            Failure::Refusal(it, _) => {
                (it.code == 429 || it.code >= 500)
                    && it.budget().is_none()
                    && it.schema_errors().is_none()
                    && !it.is_of_another_version()
            }
            Failure::Fenced(_) | Failure::Silence(_) => false,
        };
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_times(4)
            .with_jitter();
        let exchange = (|| self.exchange(path, call))
            .retry(backoff)
            .when(is_worth_repeating)
            .adjust(|failure, delay| match failure {
                Failure::Refusal(_, Some(asked)) => delay.map(|_| TIMEOUT.min(*asked)),
                _ => delay,
            });
        let passing = |cause: String| Err(Trouble::Passing(Finding::new(cause)));
        match exchange.await {
            Ok(answer) => Ok(Ok(answer)),
            Err(Failure::Fenced(trouble)) => Err(trouble),
            Err(Failure::Silence(cause)) => passing(format!(
                "cannot reach the cluster at {}: {cause}",
                self.server
            )),
            Err(Failure::Refusal(it, _)) => match it.code {
                401 => passing(format!(
                    "the cluster at {} does not accept the credentials",
                    self.server
                )),
                429 | 502 | 504 if it.budget().is_none() => passing(format!(
                    "the cluster at {} is busy: {}",
                    self.server, it.message
                )),
                _ => Ok(Err(it)),
            },
        }
    }

    /// One request and its whole answer, or why there is none.
    pub async fn raw(
        &self,
        request: http::request::Builder,
        body: Vec<u8>,
    ) -> Result<(http::response::Parts, Bytes), String> {
        let request = self
            .user
            .iter()
            .fold(request, |it, user| it.header("Impersonate-User", user));
        let request = request
            .body(Body::from(body))
            .map_err(|error| error.to_string())?;
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            kube::Result::Ok((head, body.collect_bytes().await?))
        };
        let answer = tokio::time::timeout(TIMEOUT, exchange)
            .await
            .map_err(|_| "it does not answer".to_owned())?;
        answer.map_err(|error: kube::Error| root_cause(&error))
    }

    async fn exchange(&self, path: &str, call: &Call) -> Result<Answer, Failure> {
        for fence in &call.fences {
            fence.confirm().await.map_err(Failure::Fenced)?;
        }
        let query = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&call.query)
            .finish();
        let uri = format!(
            "{path}{}?{query}",
            call.subresource
                .map(|it| format!("/{it}"))
                .unwrap_or_default()
        );
        let request = Request::builder()
            .method(&call.method)
            .uri(&uri)
            .header(header::ACCEPT, call.accept)
            .header(header::CONTENT_TYPE, call.content_type);
        let (head, body) = self
            .raw(request, call.body.clone())
            .await
            .map_err(Failure::Silence)?;
        tracing::debug!(method = %call.method, uri, status = head.status.as_u16(), "request");

        let texts = |name| {
            head.headers
                .get_all(name)
                .into_iter()
                .map(|value| String::from_utf8_lossy(value.as_bytes()))
        };
        if head.status.is_success() {
            let body = (call.decode)(&body)
                .map_err(|_| Failure::Silence("its answer is not JSON".to_owned()))?;
            let quoted = texts(header::WARNING)
                .filter_map(|it| serde_json::from_str::<String>(it.splitn(3, ' ').nth(2)?).ok());
            return Ok(Answer {
                body,
                warnings: quoted.map(|it| call.redact(&it)).collect(),
            });
        }
        let mut refusal: Refusal = serde_json::from_slice(&body).unwrap_or_default();
        refusal.code = head.status.as_u16();
        if refusal.message.is_empty() {
            refusal.message = head.status.to_string();
        }
        // The server's own validation of a Secret's fields quotes no value. A webhook may.
        let is_validation = |cause: &Cause| !matches!(&*cause.field, "" | "patch");
        if refusal.message.contains("denied") || !refusal.details.causes.iter().any(is_validation) {
            refusal.message = call.redact(&refusal.message);
            for cause in &mut refusal.details.causes {
                cause.message = call.redact(&cause.message);
            }
        }
        let retry_after = texts(header::RETRY_AFTER)
            .find_map(|it| it.parse().ok())
            .map(Duration::from_secs);
        Err(Failure::Refusal(refusal, retry_after))
    }
}
