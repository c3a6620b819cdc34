//! The kubelet's `/exec`, in the WebSocket protocol `v4.channel.k8s.io`. It runs no process.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::Router;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use futures::{SinkExt, StreamExt};
use http::StatusCode;
use http::header::{ACCEPT, CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY};
use http::header::{SEC_WEBSOCKET_PROTOCOL, UPGRADE};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use reqwest::Url;
use serde_json::{Value, json};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::Role;

use super::lock;

const PROTOCOL: &str = "v4.channel.k8s.io";
const STDOUT: u8 = 1;
const STATUS: u8 = 3;
const NOT_FOUND: i32 = 127;

/// A command that a client asks a pod to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exec {
    pub pod: String,
    pub container: String,
    pub command: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Prints the text on stdout, and exits with the code.
    Exit(i32, String),
    /// Prints nothing, until the client hangs up.
    Hang,
    /// Prints on stdout, until the client hangs up.
    Flood,
}

type Handler = Arc<dyn Fn(&Exec) -> Reply + Send + Sync>;
type Socket = WebSocketStream<TokioIo<Upgraded>>;

/// Who answers the commands of each namespace.
#[derive(Clone, Default)]
pub(crate) struct Handlers(Arc<Mutex<HashMap<String, Handler>>>);

impl Handlers {
    pub fn set(&self, namespace: &str, handler: Handler) {
        lock(&self.0).insert(namespace.to_owned(), handler);
    }

    async fn reply(&self, namespace: &str, exec: Exec) -> Result<Reply> {
        let Some(handler) = lock(&self.0).get(namespace).cloned() else {
            return Ok(Reply::Exit(NOT_FOUND, String::new()));
        };
        Ok(tokio::task::spawn_blocking(move || handler(&exec)).await?)
    }
}

pub(super) fn routes(handlers: Handlers) -> Router {
    Router::new()
        .route("/exec/{namespace}/{pod}/{container}", get(accept))
        .with_state(handlers)
}

async fn accept(
    State(handlers): State<Handlers>,
    Path((namespace, pod, container)): Path<(String, String, String)>,
    mut request: Request,
) -> Response {
    let headers = request.headers();
    // As a real kubelet does.
    if headers.get(ACCEPT).is_some_and(|wanted| wanted != "*/*") {
        return StatusCode::NOT_ACCEPTABLE.into_response();
    }
    let is_v4 = (headers.get(SEC_WEBSOCKET_PROTOCOL)).is_some_and(|offer| offer == PROTOCOL);
    let (true, Some(key)) = (is_v4, headers.get(SEC_WEBSOCKET_KEY)) else {
        let refusal = format!("the simulated node speaks only {PROTOCOL} over WebSocket");
        return (StatusCode::BAD_REQUEST, refusal).into_response();
    };
    let agreement = [
        (CONNECTION, "Upgrade".to_owned()),
        (UPGRADE, "websocket".to_owned()),
        (SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes())),
        (SEC_WEBSOCKET_PROTOCOL, PROTOCOL.to_owned()),
    ];
    let exec = Exec {
        pod,
        container,
        command: command(request.uri().query()),
    };
    let upgrade = hyper::upgrade::on(&mut request);
    tokio::spawn(async move { converse(upgrade, handlers.reply(&namespace, exec)).await });
    (StatusCode::SWITCHING_PROTOCOLS, agreement).into_response()
}

fn command(query: Option<&str>) -> Vec<String> {
    let mut url = Url::parse("exec:").expect("a scheme alone is a URL");
    url.set_query(query);
    let words = url.query_pairs().filter(|(key, _)| key == "command");
    words.map(|(_, word)| word.into_owned()).collect()
}

async fn converse(upgrade: OnUpgrade, reply: impl Future<Output = Result<Reply>>) -> Result<()> {
    let connection = TokioIo::new(upgrade.await?);
    let mut socket = Socket::from_raw_socket(connection, Role::Server, None).await;
    send(&mut socket, STDOUT, "").await?;
    match reply.await? {
        Reply::Exit(code, output) => {
            if !output.is_empty() {
                send(&mut socket, STDOUT, &output).await?;
            }
            send(&mut socket, STATUS, &status(code).to_string()).await?;
            socket.close(None).await?;
        }
        Reply::Hang => while socket.next().await.transpose()?.is_some() {},
        Reply::Flood => {
            let lines = "flood\n".repeat(4096);
            loop {
                send(&mut socket, STDOUT, &lines).await?;
            }
        }
    }
    Ok(())
}

async fn send(socket: &mut Socket, channel: u8, text: &str) -> Result<()> {
    let frame = [&[channel], text.as_bytes()].concat();
    Ok(socket.send(Message::binary(frame)).await?)
}

fn status(code: i32) -> Value {
    if code == 0 {
        return json!({"metadata": {}, "status": "Success"});
    }
    json!({
        "metadata": {},
        "status": "Failure",
        "message": format!("the command exited with {code}"),
        "reason": "NonZeroExitCode",
        "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
    })
}
