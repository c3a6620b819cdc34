//! Tells a webhook or a chat of a failure, a closed gate and a finished migration.

mod news;

use std::{sync::Arc, time::Duration};

use backon::{ExponentialBuilder, Retryable};
use hmac::{Hmac, KeyInit, Mac};
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use reqwest::{Client, StatusCode, header::CONTENT_TYPE};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::Sha256;
use tokio::sync::mpsc;
use url::Url;

use self::news::Item;
use super::cut;
use crate::{
    model::{Party, prelude::*},
    source::{Access, Credential, explain},
};

pub use news::Desk;

/// How many wait for a receiver that is down. Any more are dropped.
const BACKLOG: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Generic,
    Slack,
}

pub struct Receiver {
    /// It is a secret, as a chat's is all that it takes to post there.
    url: Url,
    format: Format,
    key: Option<SecretString>,
    client: Client,
}

struct Failure {
    cause: String,
    may_pass: bool,
}

impl Receiver {
    pub fn new(
        format: Format,
        address: &Credential,
        key: Option<&Credential>,
        access: &Access,
    ) -> Result<Self, Finding> {
        let url = Url::parse(address.read()?.expose_secret()).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let cause = format!("{} is not an HTTP or HTTPS URL", address.origin);
        let url = url.ok_or_else(|| Reason::InvalidCredential.finding(cause))?;
        (access.admit)(&url)?;
        Ok(Self {
            url,
            format,
            key: key.map(Credential::read).transpose()?,
            client: access.async_client()?,
        })
    }

    fn body(&self, sync: &SyncId, cluster: &str, item: &Item) -> String {
        let revision = item.revision.as_ref();
        if self.format == Format::Generic {
            return json!({
                "version": 1,
                "event": item.topic,
                "cluster": cluster,
                "sync": sync.to_string(),
                "revision": revision.map(Revision::id),
                "reason": item.reason,
                "message": item.message,
                "time": format!("{:.0}", Timestamp::now()),
            })
            .to_string();
        }
        let at = revision
            .map(|revision| format!(" at {revision}"))
            .unwrap_or_default();
        let text = format!(
            "{sync} {}{at}: {}",
            item.topic.words(),
            cut(&item.message, 3000)
        );
        // Slack reads a mention or a link in angle brackets.
        let text = text
            .replace('&', "&amp;")
            .replace('<', "&lt;")
            .replace('>', "&gt;");
        json!({"text": text, "mrkdwn": false}).to_string()
    }

    async fn post(&self, body: &str) -> Result<(), Failure> {
        let mut request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json");
        if let Some(key) = &self.key {
            let mac = Hmac::<Sha256>::new_from_slice(key.expose_secret().as_bytes());
            let mac = mac.expect("a key may have any length").chain_update(body);
            let signature = hex::encode(mac.finalize().into_bytes());
            request = request.header("X-Signature", format!("sha256={signature}"));
        }
        let answer = request.body(body.to_owned()).send().await;
        let status = answer
            .map_err(|error| Failure {
                cause: explain(&error.without_url()),
                may_pass: true,
            })?
            .status();
        status.is_success().then_some(()).ok_or_else(|| Failure {
            cause: status.to_string(),
            may_pass: status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
        })
    }

    async fn deliver(&self, body: &str) -> Result<(), Finding> {
        let delays = ExponentialBuilder::new()
            .with_max_delay(Duration::from_mins(1))
            .with_max_times(8);
        let delivery = (|| self.post(body))
            .retry(delays)
            .when(|failure| failure.may_pass);
        delivery.await.map_err(|Failure { cause, .. }| {
            let site = self.url.origin().ascii_serialization();
            Reason::NotNotified.finding(format!("a notification to {site} is lost: {cause}"))
        })
    }
}

/// Each receiver gets its news in order, for as long as the sink is kept and then what is left. Their own
/// troubles go to `events`.
pub fn sink(
    receivers: Vec<Result<Receiver, Finding>>,
    desk: Arc<Mutex<Desk>>,
    sync: &SyncId,
    cluster: &str,
    events: &Sink,
) -> Sink {
    desk.lock().begin_again();
    let problems: Vec<_> = (receivers.iter())
        .map(|receiver| receiver.as_ref().err().cloned())
        .collect();
    events(Event::Reachability(
        Party::Receiver,
        problems.iter().flatten().next().cloned(),
    ));
    let problems = Arc::new(Mutex::new(problems));
    let start = |(index, receiver): (usize, Result<Receiver, Finding>)| {
        let (receiver, (queue, mut bodies)) =
            (Arc::new(receiver.ok()?), mpsc::channel::<String>(BACKLOG));
        let (own, problems, events) = (receiver.clone(), problems.clone(), events.clone());
        tokio::spawn(async move {
            while let Some(body) = bodies.recv().await {
                let problem = own.deliver(&body).await.err();
                let mut problems = problems.lock();
                problems[index] = problem;
                let any = problems.iter().flatten().next().cloned();
                events(Event::Reachability(Party::Receiver, any));
            }
        });
        Some((receiver, queue))
    };
    let queues: Vec<_> = receivers
        .into_iter()
        .enumerate()
        .filter_map(start)
        .collect();
    let (sync, cluster) = (sync.clone(), cluster.to_owned());
    Arc::new(move |event| {
        let Some(item) = desk.lock().read(&event) else {
            return;
        };
        for (receiver, queue) in &queues {
            // A full queue has a failure to report soon.
            let _ = queue.try_send(receiver.body(&sync, &cluster, &item));
        }
    })
}
