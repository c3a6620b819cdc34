//! A view of the cluster for Helm's `lookup`: on loopback, for reading only, and as the sync.
//! So Helm gets no credential, and whatever the kubeconfig needs to sign in stays with repot.

use axum::{
    Router,
    extract::Request,
    http::{
        StatusCode,
        header::{ACCEPT, CONTENT_TYPE},
    },
    response::IntoResponse,
    routing::get,
};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{cluster::Cluster, model::finding::Finding, source::random_token};

pub struct Window {
    pub kubeconfig: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

pub async fn open(cluster: Cluster) -> Result<Window, Finding> {
    let failed = |error| Finding::new(format!("cannot listen on loopback: {error}"));
    let (listener, token) = (
        TcpListener::bind("127.0.0.1:0").await.map_err(failed)?,
        random_token(),
    );
    let server = format!("http://{}/{token}", listener.local_addr().map_err(failed)?);
    let relay = async move |request: Request| {
        let (uri, accept) = (
            request.uri().to_string(),
            request.headers().get(ACCEPT).cloned(),
        );
        match cluster.relay(&uri, accept).await {
            Ok((head, body)) => (
                head.status,
                head.headers
                    .get(CONTENT_TYPE)
                    .cloned()
                    .map(|it| [(CONTENT_TYPE, it)]),
                body,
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
        _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, routes).into_future())),
    })
}
