//! The guard's HTTPS server.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::Path,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::{get, post},
};
use axum_server::tls_rustls::RustlsConfig;
use parking_lot::Mutex;
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::{Guard, refusals::Refusals, review::Review};
use crate::{
    cluster::Trouble,
    http,
    model::{Party, prelude::*},
    report::log,
};

/// Two objects of the largest size that the API server takes.
const LARGEST: usize = 8 << 20;

struct Server {
    guard: Arc<Guard>,
    token: Mutex<String>,
    refusals: Refusals,
}

/// Serves in the background, and keeps itself registered. Gives the address that it has bound.
pub async fn serve(guard: &Arc<Guard>, address: &str) -> Result<SocketAddr, Finding> {
    let (listener, bound) = http::bind(address).await?;
    // A replica that starts beside this one may store its identity first.
    let (identity, certificate) = match guard.identity().await {
        Err(Trouble::Refused(_)) => guard.identity().await?,
        other => other?,
    };
    let unusable = |error: std::io::Error| {
        Reason::LocalFailure.finding(format!("cannot serve HTTPS: {error}"))
    };
    let tls = RustlsConfig::from_pem(certificate.pem.into(), certificate.key.into())
        .await
        .map_err(unusable)?;
    let server = Arc::new(Server {
        guard: guard.clone(),
        token: Mutex::new(identity.token.clone()),
        refusals: Refusals::default(),
    });
    let shared = server.clone();
    let routes = Router::new().route("/healthz", get(async || "ok\n")).route(
        "/admit/{token}",
        post(move |Path(token): Path<String>, body: Body| async move {
            shared
                .admit(&token, body)
                .await
                .map(|review| ([(CONTENT_TYPE, "application/json")], review.to_string()))
        }),
    );
    let listener = listener.into_std().map_err(unusable)?;
    tokio::spawn(
        axum_server::from_tcp_rustls(listener, tls.clone())
            .map_err(unusable)?
            .serve(routes.into_make_service()),
    );
    guard.register(&identity).await?;
    tokio::spawn(async move {
        let (guard, events) = (&server.guard, log(None));
        let period = (guard.certificate_lifetime / 16).min(Duration::from_mins(1));
        while guard
            .stop
            .run_until_cancelled(tokio::time::sleep(period))
            .await
            .is_some()
        {
            guard.cluster.forget_kinds().await;
            let renewed = async {
                let (identity, certificate) = guard.identity().await?;
                guard.register(&identity).await?;
                *server.token.lock() = identity.token;
                tls.reload_from_pem(certificate.pem.into(), certificate.key.into())
                    .await
                    .map_err(unusable)
            };
            events(Event::Reachability(Party::Cluster, renewed.await.err()));
        }
    });
    Ok(bound)
}

impl Server {
    async fn admit(&self, token: &str, body: Body) -> Result<Value, StatusCode> {
        if !bool::from(token.as_bytes().ct_eq(self.token.lock().as_bytes())) {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let body = axum::body::to_bytes(body, LARGEST)
            .await
            .map_err(|_| StatusCode::PAYLOAD_TOO_LARGE)?;
        let review: Value = serde_json::from_slice(&body).map_err(|_| StatusCode::BAD_REQUEST)?;
        Ok(Review {
            guard: &self.guard,
            refusals: &self.refusals,
            request: &review["request"],
        }
        .respond()
        .await)
    }
}
