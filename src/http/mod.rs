//! The health checks of a long-running repot.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use axum::{Router, http::StatusCode, routing::get};
use tokio::net::TcpListener;

use crate::model::{event::Event, finding::Finding};

/// Whether a revision has had a verdict. A red one counts: it is Git that is wrong then, not repot.
#[derive(Clone, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn show(&self, event: &Event) {
        self.0
            .fetch_or(matches!(event, Event::Concluded(_)), Ordering::Relaxed);
    }
}

/// Serves in the background, and gives the address that it has bound.
pub async fn serve(address: &str, readiness: Readiness) -> Result<SocketAddr, Finding> {
    let failed =
        |error: std::io::Error| Finding::new(format!("cannot listen on {address}: {error}"));
    let any_host = address
        .strip_prefix(':')
        .map(|port| format!("0.0.0.0:{port}"));
    let listener = TcpListener::bind(any_host.as_deref().unwrap_or(address))
        .await
        .map_err(failed)?;
    let bound = listener.local_addr().map_err(failed)?;
    let ready = async move || {
        if readiness.0.load(Ordering::Relaxed) {
            (StatusCode::OK, "ok\n")
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "no revision has a verdict yet\n",
            )
        }
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready));
    tokio::spawn(axum::serve(listener, routes).into_future());
    Ok(bound)
}
