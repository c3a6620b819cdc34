//! A server on loopback that answers as a test tells it to, and keeps what it was sent.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::runtime::Runtime;

#[derive(Clone)]
pub struct Received {
    /// Such as `GET /path?query`.
    pub line: String,
    pub headers: HeaderMap,
    pub body: String,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Server {
    pub url: String,
    received: Arc<Mutex<Vec<Received>>>,
    _runtime: Runtime,
}

impl Server {
    pub fn start(answer: impl FnMut(&Received) -> (u16, Value) + Send + 'static) -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"));
        let listener = listener.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (received, answer) = (
            Arc::<Mutex<Vec<_>>>::default(),
            Arc::new(Mutex::new(answer)),
        );
        let kept = received.clone();
        let route = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let line = format!("{method} {uri}");
            let request = Received {
                line,
                headers,
                body,
            };
            let (code, body) = answer.lock()(&request);
            kept.lock().push(request);
            (StatusCode::from_u16(code).unwrap(), body.to_string())
        };
        runtime.spawn(axum::serve(listener, Router::new().fallback(route)).into_future());
        Self {
            url,
            received,
            _runtime: runtime,
        }
    }

    pub fn received(&self) -> Vec<Received> {
        self.received.lock().clone()
    }
}
