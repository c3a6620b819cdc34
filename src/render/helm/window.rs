//! A view of the cluster for Helm's `lookup`: on loopback, for reading only, and as the sync.
//! So Helm gets no credential, and whatever the kubeconfig needs to sign in stays with repot.

use std::sync::Arc;

use axum::{
    Router,
    body::Bytes,
    extract::Request,
    http::{
        StatusCode,
        header::{ACCEPT, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::get,
};
use base64::{Engine, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    cluster::Cluster,
    model::{prelude::*, secret},
    source::random_token,
};

pub struct Window {
    pub kubeconfig: String,
    /// The words of the Secrets that were read through it.
    pub words: Arc<Mutex<Vec<String>>>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

/// With `has_decoys`, each Secret has other values than in the cluster.
pub async fn open(cluster: Cluster, has_decoys: bool) -> Result<Window, Finding> {
    let failed =
        |error| Reason::LocalFailure.finding(format!("cannot listen on loopback: {error}"));
    let listener = TcpListener::bind("127.0.0.1:0").await.map_err(failed)?;
    let token = random_token();
    let server = format!("http://{}/{token}", listener.local_addr().map_err(failed)?);
    let words = Arc::<Mutex<Vec<String>>>::default();
    let read = words.clone();
    let relay = async move |request: Request| {
        let uri = request.uri().to_string();
        let accept = request.headers().get(ACCEPT).cloned();
        match cluster.relay(&uri, accept).await {
            Ok((head, body)) => (
                head.status,
                head.headers
                    .get(CONTENT_TYPE)
                    .cloned()
                    .map(|value| [(CONTENT_TYPE, value)]),
                inspected(&uri, body, &read, has_decoys),
            )
                .into_response(),
            Err(cause) => (StatusCode::BAD_GATEWAY, cause).into_response(),
        }
    };
    let routes = Router::new().nest(
        &format!("/{token}"),
        Router::new().route("/{*path}", get(relay)),
    );
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "sync",
        "clusters": [{"name": "sync", "cluster": {"server": server}}],
        "contexts": [{"name": "sync", "context": {"cluster": "sync"}}],
    });
    Ok(Window {
        kubeconfig: kubeconfig.to_string(),
        words,
        _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())),
    })
}

/// Notes the words of the Secrets in an answer, or else gives them decoys.
fn inspected(uri: &str, body: Bytes, words: &Mutex<Vec<String>>, has_decoys: bool) -> Bytes {
    if !uri.contains("/secrets") {
        return body;
    }
    let mut answer: Value = serde_json::from_slice(&body).unwrap_or_default();
    let secrets = match answer["kind"].text() {
        "Secret" => std::slice::from_mut(&mut answer),
        "SecretList" => answer["items"]
            .as_array_mut()
            .map(Vec::as_mut_slice)
            .unwrap_or_default(),
        _ => return body,
    };
    if has_decoys {
        secrets.iter_mut().for_each(disguise);
        return answer.to_string().into();
    }
    let values = secrets.iter().flat_map(secret::values);
    words
        .lock()
        .extend(values.flat_map(|value| secret::with_fields(&value)));
    body
}

fn disguise(secret: &mut Value) {
    let data = secret.get_mut("data").and_then(Value::as_object_mut);
    for value in data.into_iter().flat_map(|data| data.values_mut()) {
        let bytes = secret::decode(value.text()).unwrap_or_default();
        *value = STANDARD.encode(decoy(&bytes)).into();
    }
    // kubectl keeps a copy of the values there.
    if let Some(annotations) = secret.pointer_mut("/metadata/annotations") {
        annotations.forget("kubectl.kubernetes.io/last-applied-configuration");
    }
}

/// Another value of the same shape, so that a number stays a number, a URL a URL, and JSON keeps its keys.
fn decoy(value: &[u8]) -> Vec<u8> {
    fn inside(value: &mut Value) {
        match value {
            Value::Object(map) => map.values_mut().for_each(inside),
            Value::Array(items) => items.iter_mut().for_each(inside),
            Value::String(text) => *text = String::from_utf8_lossy(&decoy(text.as_bytes())).into(),
            Value::Number(number) => *number = (number.as_u64().unwrap_or_default() ^ 1).into(),
            _ => {}
        }
    }
    if let Ok(mut json @ Value::Object(_)) = serde_json::from_slice(value) {
        inside(&mut json);
        return json.to_string().into_bytes();
    }
    let next = |byte: &u8| match byte {
        b'z' => b'a',
        b'Z' => b'A',
        b'9' => b'1',
        _ if byte.is_ascii_alphanumeric() => byte + 1,
        _ => *byte,
    };
    let decoy: Vec<_> = value.iter().map(next).collect();
    if decoy == value {
        vec![b'x'; value.len()]
    } else {
        decoy
    }
}
