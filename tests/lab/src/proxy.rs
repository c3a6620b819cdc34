//! A proxy in front of the API server, which makes chosen requests go wrong.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::response::{IntoResponse, Response};
use futures::StreamExt;
use http::StatusCode;
use hyper_util::rt::TokioIo;
use serde_json::json;
use tempfile::NamedTempFile;
use tokio::io::copy_bidirectional;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinHandle;

use crate::Lab;
use crate::api::Api;

/// A request that would change the cluster. Dry runs, reviews and a Lease's renewals are none, except
/// to [`Proxy::of_all`].
#[derive(Clone, Debug)]
pub struct Attempt {
    /// Counted from 0.
    pub number: usize,
    /// The method and the path, such as `DELETE /api/v1/namespaces/a/pods/b`.
    pub line: String,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The request waits for [`Proxy::resume`], and is dropped if its sender dies first.
    HoldRequest,
    /// The write is made, and its reply waits in the same way.
    HoldReply,
    /// The write is made, and the connection breaks.
    LoseReply,
    /// The write is not made, and the reply has this status.
    Refuse(u16),
    /// As `Refuse(429)`, with a `Retry-After` of this many seconds.
    Busy(u64),
    /// If the server forbids the update, its refusal names these fields, as it does from 1.37.
    NameFields(&'static [&'static str]),
}

type Rule = Box<dyn FnMut(&Attempt) -> Option<Fault> + Send>;

struct Ledger {
    rule: Rule,
    attempts: usize,
    struck: Vec<Attempt>,
}

struct Shared {
    api: Api,
    ledger: Mutex<Ledger>,
    resumed: watch::Sender<bool>,
    judges_all: bool,
    cut: watch::Sender<()>,
}

/// Listens on loopback, without TLS, and acts as the user of [`Lab::kubeconfig`]. It stops on drop.
pub struct Proxy {
    kubeconfig: NamedTempFile,
    shared: Arc<Shared>,
    server: JoinHandle<io::Result<()>>,
}

impl Proxy {
    #[track_caller]
    pub fn start(lab: &Lab, rule: impl FnMut(&Attempt) -> Option<Fault> + Send + 'static) -> Self {
        let started = lab
            .runtime
            .block_on(Self::listen(lab, Box::new(rule), false));
        started.expect("cannot start the proxy")
    }

    /// Its rule sees every request but an exec, with the query in its line.
    #[track_caller]
    pub fn of_all(lab: &Lab, rule: impl FnMut(&Attempt) -> Option<Fault> + Send + 'static) -> Self {
        let started = lab
            .runtime
            .block_on(Self::listen(lab, Box::new(rule), true));
        started.expect("cannot start the proxy")
    }

    async fn listen(lab: &Lab, rule: Rule, judges_all: bool) -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let config = json!({
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy"}}],
            "current-context": "proxy",
        });
        let kubeconfig = NamedTempFile::new_in(lab.control_plane.folder.path())?;
        std::fs::write(&kubeconfig, config.to_string())?;
        let ledger = Mutex::new(Ledger {
            rule,
            attempts: 0,
            struck: Vec::new(),
        });
        let shared = Arc::new(Shared {
            api: Api::connect(lab.kubeconfig()).await?,
            ledger,
            resumed: watch::Sender::new(false),
            judges_all,
            cut: watch::Sender::new(()),
        });
        let routes = Router::new().fallback(handle).with_state(shared.clone());
        Ok(Self {
            kubeconfig,
            shared,
            server: tokio::spawn(axum::serve(listener, routes).into_future()),
        })
    }

    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// The attempts whose fault has taken effect.
    pub fn struck(&self) -> Vec<Attempt> {
        self.shared.ledger().struck.clone()
    }

    /// Ends the watches that are open.
    pub fn cut_watches(&self) {
        self.shared.cut.send_replace(());
    }

    /// Lets go of what is held, and holds nothing from now on.
    pub fn resume(&self) {
        self.shared.resumed.send_replace(true);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Shared {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn judge(&self, head: &http::request::Parts, body: &str) -> Option<(Fault, Attempt)> {
        let mut line = format!("{} {}", head.method, head.uri.path());
        let is_dry_run = head.uri.query().is_some_and(|it| it.contains("dryRun"))
            || body.contains(r#""dryRun":["All"]"#);
        let is_renewal = line.starts_with("PATCH") && line.contains("/leases/");
        if self.judges_all {
            line = format!("{} {}", head.method, head.uri);
        } else if head.method.is_safe() || is_dry_run || is_renewal || line.ends_with("reviews") {
            return None;
        }
        let mut ledger = self.ledger();
        let attempt = Attempt {
            number: ledger.attempts,
            line,
            body: body.to_owned(),
        };
        ledger.attempts += 1;
        Some(((ledger.rule)(&attempt)?, attempt))
    }

    async fn relay(&self, head: http::request::Parts, body: &[u8]) -> Response {
        let is_watch = (head.uri.query()).is_some_and(|query| query.contains("watch=true"));
        let mut cut = self.cut.subscribe();
        let until_cut = move |body| {
            let body = Body::new(body);
            if !is_watch {
                return body;
            }
            let cut = async move { cut.changed().await };
            Body::from_stream(body.into_data_stream().take_until(cut))
        };
        let relayed = self
            .api
            .relay(http::Request::from_parts(head, body.to_vec()))
            .await;
        relayed.map_or_else(|_| broken(), |it| it.map(until_cut))
    }

    /// Joins the two connections, if the server agrees to leave HTTP.
    async fn tunnel(&self, mut request: Request) -> Response {
        let client = hyper::upgrade::on(&mut request);
        let mut reply = self.relay(request.into_parts().0, &[]).await;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let server = hyper::upgrade::on(&mut reply);
            tokio::spawn(async move {
                let mut client = TokioIo::new(client.await?);
                let mut server = TokioIo::new(server.await?);
                anyhow::Ok(copy_bidirectional(&mut client, &mut server).await?)
            });
        }
        reply
    }

    async fn hold(&self) {
        let _ = self.resumed.subscribe().wait_for(|resumed| *resumed).await;
    }
}

async fn handle(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    if request.headers().contains_key(http::header::UPGRADE) {
        return shared.tunnel(request).await;
    }
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return broken();
    };
    let Some((fault, attempt)) = shared.judge(&head, &String::from_utf8_lossy(&body)) else {
        return shared.relay(head, &body).await;
    };
    let strike = || shared.ledger().struck.push(attempt);
    match fault {
        Fault::HoldRequest => {
            strike();
            shared.hold().await;
            shared.relay(head, &body).await
        }
        Fault::HoldReply | Fault::LoseReply => {
            let reply = shared.relay(head, &body).await;
            strike();
            if fault == Fault::LoseReply {
                return broken();
            }
            shared.hold().await;
            reply
        }
        Fault::Refuse(code) => {
            strike();
            let status = json!({"kind": "Status", "code": code, "message": "the proxy refuses it"});
            (
                StatusCode::from_u16(code).unwrap_or_default(),
                status.to_string(),
            )
                .into_response()
        }
        Fault::Busy(seconds) => {
            strike();
            let header = [(http::header::RETRY_AFTER, seconds.to_string())];
            (StatusCode::TOO_MANY_REQUESTS, header).into_response()
        }
        Fault::NameFields(fields) => {
            let reply = shared.relay(head, &body).await;
            if reply.status() != StatusCode::UNPROCESSABLE_ENTITY {
                return reply;
            }
            strike();
            name_fields(reply, fields)
                .await
                .unwrap_or_else(|_| broken())
        }
    }
}

async fn name_fields(refusal: Response, fields: &[&str]) -> Result<Response> {
    const IMMUTABLE: &str = r#"Invalid value: {"a":"b: c"}: field is immutable"#;
    let (code, body) = (refusal.status(), refusal.into_body());
    let mut status: serde_json::Value = serde_json::from_slice(&to_bytes(body, usize::MAX).await?)?;
    let cause =
        |field| json!({"reason": "FieldValueInvalid", "field": field, "message": IMMUTABLE});
    status["details"]["causes"] = fields.iter().map(cause).collect();
    let errors: Vec<_> = (fields.iter().map(|field| format!("{field}: {IMMUTABLE}"))).collect();
    let (name, errors) = (&status["details"]["name"], errors.join(", "));
    status["message"] = format!("StatefulSet.apps {name} is invalid: [{errors}]").into();
    Ok((code, status.to_string()).into_response())
}

fn broken() -> Response {
    let failure = futures::stream::once(async { Err::<Vec<u8>, _>(io::Error::other("broken")) });
    Body::from_stream(failure).into_response()
}
