//! What a long-running repot serves: health checks, metrics, push webhooks and the page.

pub mod page;
mod proof;
mod webhook;

use std::{net::SocketAddr, sync::Arc};

use axum::{Router, http::StatusCode, routing::get};
use secrecy::SecretString;
use tokio::net::TcpListener;

use crate::{model::prelude::*, report::Metrics};

/// The process behind the routes.
pub trait Host: Send + Sync + 'static {
    /// The error says what it is waiting for.
    fn readiness(&self) -> Result<(), &'static str>;
    fn takes_webhooks(&self, sync: &SyncId) -> bool;
    fn webhook_token(
        &self,
        sync: &SyncId,
    ) -> impl Future<Output = Result<SecretString, Finding>> + Send;
    /// Has the sync fetch soon.
    fn ring(&self, sync: &SyncId) -> impl Future<Output = Result<(), Finding>> + Send;
}

/// Serves in the background, and gives the address that it has bound.
pub async fn serve(
    address: &str,
    host: Arc<impl Host>,
    metrics: Metrics,
) -> Result<SocketAddr, Finding> {
    let (listener, bound) = bind(address).await?;
    let hook = webhook::route(host.clone(), metrics.clone());
    let ready = async move || {
        host.readiness()
            .map(|()| "ok\n")
            .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")))
    };
    let metrics = async move || {
        let text = metrics
            .text()
            .map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()));
        text.map(|text| {
            (
                [(http::header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
                text,
            )
        })
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics))
        .route("/hooks/{namespace}/{name}", hook);
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(bound)
}

/// `:PORT` means every address.
pub async fn bind(address: &str) -> Result<(TcpListener, SocketAddr), Finding> {
    let failed = |error: std::io::Error| {
        Reason::LocalFailure.finding(format!("cannot listen on {address}: {error}"))
    };
    let any_host = address
        .strip_prefix(':')
        .map(|port| format!("0.0.0.0:{port}"));
    let listener = TcpListener::bind(any_host.as_deref().unwrap_or(address))
        .await
        .map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    Ok((listener, bound))
}
